"""Numbers that carry their first two derivatives, so that ln Z also gives <E> = -∂ ln Z/∂β and Var E = ∂² ln Z/∂β²."""

from typing import Any

import numpy as np


class Jet:
    # NumPy then leaves `array * jet` to this class.
    __array_ufunc__ = None

    def __init__(self, value: Any, first: Any = 0.0, second: Any = 0.0) -> None:
        self.value, self.first, self.second = np.broadcast_arrays(value, first, second)

    def __add__(self, other: Any) -> Jet:
        other = other if isinstance(other, Jet) else Jet(other)
        return Jet(self.value + other.value, self.first + other.first, self.second + other.second)

    def __mul__(self, other: Any) -> Jet:
        other = other if isinstance(other, Jet) else Jet(other)
        return Jet(
            self.value * other.value,
            self.value * other.first + self.first * other.value,
            self.value * other.second + 2 * self.first * other.first + self.second * other.value,
        )

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Jet:
        return self + other * -1

    def __rsub__(self, other: Any) -> Jet:
        return self * -1 + other

    def __getitem__(self, index: Any) -> Jet:
        return Jet(self.value[index], self.first[index], self.second[index])

    def sum(self) -> Jet:
        return Jet(self.value.sum(), self.first.sum(), self.second.sum())

    def exp(self) -> Jet:
        value = np.exp(self.value)
        return Jet(value, value * self.first, value * (self.second + self.first**2))

    def log(self) -> Jet:
        slope = self.first / self.value
        return Jet(np.log(self.value), slope, self.second / self.value - slope**2)

    def sqrt(self) -> Jet:
        return (0.5 * self.log()).exp()

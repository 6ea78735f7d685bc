"""Deep belief networks."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from boltzsim.core.arguments import one_temperature
from boltzsim.core.errors import InputError
from boltzsim.core.threads import serial_blas
from boltzsim.models.base import Model
from boltzsim.models.names import Names
from boltzsim.models.rbm import RBM


class DBN(Model):
    """A stack of RBMs, bottom first. The top one is undirected; each one below draws its visible layer from above."""

    rbms: tuple[RBM, ...]

    def __init__(self, rbms: Iterable[RBM]) -> None:
        layers = tuple(rbms) if np.iterable(rbms) else ()
        if not layers or not all(isinstance(layer, RBM) for layer in layers):
            raise InputError("rbms must be a non-empty sequence of RBMs, bottom layer first")
        for k in range(1, len(layers)):
            if layers[k].n_visible != layers[k - 1].n_hidden:
                raise InputError(
                    f"rbms[{k}] has {layers[k].n_visible} visible units, but rbms[{k - 1}] below it has "
                    f"{layers[k - 1].n_hidden} hidden units"
                )
        self._define(rbms=layers)

    @property
    def n_visible(self) -> int:
        return self.rbms[0].n_visible

    def names(self, part: slice = slice(None)) -> Names:
        """Those of the bottom layer's units."""
        return self.rbms[0].names(slice(self.n_visible))[part]

    def transform(self, v: ArrayLike, *, kT: float) -> np.ndarray:
        """Features of the 0/1 rows `v`: the top layer's probabilities, each layer fed with those of the one below."""
        from scipy.special import expit

        kT = one_temperature(kT)
        features = self.rbms[0].p_hidden(v, kT=kT)
        with serial_blas, np.errstate(over="ignore"):
            for rbm in self.rbms[1:]:
                features = expit((features @ rbm.weights.T + rbm.hidden_bias) / kT)
        return features

    def __repr__(self) -> str:
        return f"<DBN: layers of {', '.join(map(str, [self.n_visible, *(rbm.n_hidden for rbm in self.rbms)]))} units>"

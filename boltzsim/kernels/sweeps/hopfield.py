"""Asynchronous dynamics at kT = 0. The shared sweeps cannot give them: they round to float32, where exact ties must
stay ties, and they break a tie by chance, where a Hopfield unit keeps its value."""

import numpy as np

from boltzsim.kernels.simd.jit import kernel


@kernel
def settle(
    couplings: np.ndarray, spins: np.ndarray, fields: np.ndarray, order: np.ndarray, tie: float, moved: np.ndarray
) -> None:
    """One sweep in `order` over each row that `moved` last time. A spin follows its field, unless that is within `tie`
    of 0, so every flip lowers the energy and the dynamics end."""
    for row in range(len(spins)):
        if not moved[row]:
            continue
        moved[row], own = False, fields[row]
        for unit in order:
            if spins[row, unit] * own[unit] < -tie:
                spins[row, unit] = -spins[row, unit]
                moved[row], step, bonds = True, 2.0 * spins[row, unit], couplings[unit]
                for other in range(np.uint64(len(own))):
                    own[other] += step * bonds[other]

"""Recombination of two low states of a sparse model, region by region (Houdayer and Martin 1999)."""

import numpy as np

from boltzsim.kernels.simd.jit import kernel


@kernel
def recombine(
    starts: np.ndarray,
    neighbours: np.ndarray,
    couplings: np.ndarray,
    fields: np.ndarray,
    spins: np.ndarray,
    partner: np.ndarray,
    kinds: np.ndarray,
    queue: np.ndarray,
) -> float:
    """Flip each connected region where `spins` differ from `partner`, or from its reverse, if the energy then falls.

    Returns the change in energy. `kinds` and `queue` are scratch space for each unit.
    """
    for unit in range(len(spins)):
        kinds[unit] = spins[unit] * partner[unit]
    change = 0.0
    for first in range(len(spins)):
        kind = kinds[first]
        # A unit's kind is doubled once it has been reached.
        if abs(kind) != 1:
            continue
        queue[0], kinds[first] = first, 2 * kind
        done, size, hold = 0, 1, 0.0
        while done < size:
            unit = queue[done]
            local = fields[unit]
            for k in range(starts[unit], starts[unit + 1]):
                other = neighbours[k]
                if kinds[other] == kind:
                    queue[size], kinds[other] = other, 2 * kind
                    size += 1
                local += couplings[k] * spins[other] * (kinds[other] * kind < 0)
            hold += local * spins[unit]
            done += 1
        if hold < 0:
            change += 2 * hold
            for unit in queue[:size]:
                spins[unit] = -spins[unit]
    return change

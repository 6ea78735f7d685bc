"""The compiled loop of annealed importance sampling, in either direction."""

from typing import Any

import numpy as np

from boltzsim.kernels.simd.jit import kernel
from boltzsim.kernels.simd.vectors import align_stack
from boltzsim.kernels.sweeps.block import Block, advance


@kernel
def anneal(
    kernel: Any,
    block: Block,
    betas: np.ndarray,
    reference_weights: np.ndarray,
    done: int,
    log_weight: np.ndarray,
    slots: np.ndarray,
    trace: np.ndarray,
    first_chain: int,
) -> None:
    """Move from the first of `betas` and `reference_weights` through the others, with one sweep at each.

    `log_weight` has an entry for each replica in use. Where `slots` is not negative, the weights are copied to that
    row of `trace`, from column `first_chain`. `done` counts the sweeps that were made before.
    """
    align_stack()
    for step in range(1, len(betas)):
        beta_change = betas[step] - betas[step - 1]
        weight_change = reference_weights[step] - reference_weights[step - 1]
        for replica in range(len(log_weight)):
            overlap = block.reference_overlap[replica]
            log_weight[replica] += weight_change * overlap - beta_change * block.energy[replica]
            block.beta[replica], block.reference_weight[replica] = betas[step], reference_weights[step]
        if slots[step] >= 0:
            for replica in range(len(log_weight)):
                trace[slots[step], first_chain + replica] = log_weight[replica]
        advance(kernel, block, done + step - 1)

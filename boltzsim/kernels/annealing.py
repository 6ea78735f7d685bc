"""The compiled loop of annealed importance sampling, in either direction."""

from typing import Any

import numpy as np

from boltzsim.kernels.chains import Block, advance
from boltzsim.kernels.jit import kernel
from boltzsim.kernels.lanes import align_stack


@kernel
def anneal(
    kernel: Any,
    block: Block,
    betas: np.ndarray,
    pulls: np.ndarray,
    done: int,
    log_weight: np.ndarray,
    slots: np.ndarray,
    trace: np.ndarray,
    first_chain: int,
) -> None:
    """Move from the first of `betas` and `pulls` through the others, with one sweep at each.

    `log_weight` has an entry for each replica in use. Where `slots` is not negative, the weights are copied to that
    row of `trace`, from column `first_chain`. `done` counts the sweeps that were made before.
    """
    align_stack()
    for step in range(1, len(betas)):
        cooling, pulling = betas[step] - betas[step - 1], pulls[step] - pulls[step - 1]
        for replica in range(len(log_weight)):
            log_weight[replica] += pulling * block.alignment[replica] - cooling * block.energy[replica]
            block.beta[replica], block.pull[replica] = betas[step], pulls[step]
        if slots[step] >= 0:
            for replica in range(len(log_weight)):
                trace[slots[step], first_chain + replica] = log_weight[replica]
        advance(kernel, block, done + step - 1)

"""How fast chains forget, unit by unit: the autocorrelation time τ from the variance of block means (Sokal 1997).

A mean over L draws has the variance σ² τ / L once L is well over τ. The series are every unit, the energy, the
magnetization and the overlaps with known phases, and the slowest of them speaks for all.
"""

import numpy as np

from boltzsim.core.threads import serial_blas
from boltzsim.estimates.problem import SamplingProblem
from boltzsim.samplers.replicas import Replicas

BLOCK_DRAWS = 32
_BLOCKS_IN_ALL = 128
_BATCH_BYTES = 2**24


def pilot_draws(chains: int) -> int:
    return BLOCK_DRAWS * max(2, _BLOCKS_IN_ALL // chains)


def pilot(
    problem: SamplingProblem, replicas: Replicas, rungs: np.ndarray, thin: int, directions: np.ndarray
) -> dict[str, np.ndarray]:
    """Run the chains for `pilot_draws` draws, `thin` sweeps apart. Gives the evidence of their mixing at each rung."""
    system, chains, n_blocks = problem.system, replicas.n_ladders, pilot_draws(replicas.n_ladders) // BLOCK_DRAWS
    columns = np.vstack([directions, np.ones(problem.n_free)]).astype(np.float32).T
    batch = int(
        2 ** np.clip(np.log2(_BATCH_BYTES / (len(rungs) * chains * system.n_units)) // 1, 0, np.log2(BLOCK_DRAWS))
    )
    units = np.zeros((n_blocks, len(rungs), chains, problem.n_free), np.int8)
    totals = []
    for done in range(0, n_blocks * BLOCK_DRAWS, batch):
        record = replicas.new_record(rungs, batch, thin, states=batch)
        replicas.sweep(batch * thin, record, problem.deadline.check)
        spins = system.free_part(record.state)
        with serial_blas:
            overlaps = spins.astype(np.float32) @ columns
        if system.symmetric:
            # A state and its mirror image count as one, since either is given out at random.
            signs = np.where(overlaps[..., :1] == 0, spins[..., :1], np.sign(overlaps[..., :1])).astype(np.int8)
            spins, overlaps = spins * signs, abs(overlaps)
        units[done // BLOCK_DRAWS] += spins.sum(axis=2, dtype=np.int8)
        totals.append(np.concatenate([record.energy[..., None], overlaps], axis=3))
    series = np.concatenate(totals, axis=2)
    series -= series.mean(axis=(1, 2), keepdims=True)
    # The energy of a state that never changes still moves by its rounding.
    spread = series.var(axis=(1, 2)) + 1e-9 * problem.n_free
    total_means = np.moveaxis(series.reshape(*series.shape[:2], n_blocks, BLOCK_DRAWS, -1).mean(axis=3), 2, 0)
    unit_means = units / np.float32(BLOCK_DRAWS)
    unit_spread = np.maximum(1 - unit_means.mean(axis=(0, 2), dtype=np.float64) ** 2, 1e-9)

    def slowest(ratio: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.maximum(ratio.max(axis=1), other.max(axis=1))

    by_block = slowest(total_means.var(axis=(0, 2)) / spread, unit_means.var(axis=(0, 2)) / unit_spread)
    by_chain = slowest(total_means.mean(axis=0).var(axis=1) / spread, unit_means.mean(axis=0).var(axis=1) / unit_spread)
    # The cube root of a ratio of variances is close to normal (Wilson and Hilferty 1931).
    ratio = n_blocks * by_chain / np.maximum(by_block, 1 / BLOCK_DRAWS)
    return {"time_per_block": by_block, "chain_spread": (np.cbrt(ratio) - 1) * np.sqrt(4.5 * (chains - 1))}


def sweeps_between_draws(time_per_block: float, thin: int) -> int:
    """Twice the autocorrelation time, which leaves a correlation of under 2%."""
    return int(np.ceil(2 * max(time_per_block * BLOCK_DRAWS, 1) * thin))

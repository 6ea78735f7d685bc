"""The compiled loop of Gibbs sampling and parallel tempering. Gibbs sampling is a ladder of one rung."""

from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.simd.jit import helper, kernel
from boltzsim.kernels.simd.vectors import align_stack, aligned, aligned_zeros
from boltzsim.kernels.sweeps.block import Block, advance, copy_state, sum_spins


class Rungs(NamedTuple):
    """The ladders of one block, each from hot to cold. Replicas swap temperatures, never states."""

    holder: np.ndarray  # int32 (ladder, rung): the replica that is there
    streams: np.ndarray  # uint64 for each ladder: the state of its SplitMix64 generator
    rejections: np.ndarray  # float64 (ladder, rung): summed chances of refusing a swap with the next rung
    arrivals: np.ndarray  # int64 (ladder, rung): replicas that came down to here since they were last at the hot end
    round_trips: np.ndarray  # int64 for each ladder
    deepest: np.ndarray  # int32 for each replica: its coldest rung since the hot end, or -1 if it was never there
    highest: np.ndarray  # int32 for each replica: its hottest rung so far

    @staticmethod
    def new(n_ladders: int, n_rungs: int, seeds: np.ndarray) -> Rungs:
        holder = aligned(np.arange(n_ladders * n_rungs).reshape(n_ladders, n_rungs), np.int32)
        tallies = aligned(holder * 0.0), aligned(holder * 0, np.int64), aligned_zeros(n_ladders, np.int64)
        rung = holder.ravel() % n_rungs
        return Rungs(holder, aligned(seeds), *tallies, aligned(np.where(rung, -1, 0), np.int32), aligned(rung))


class Record(NamedTuple):
    """What to keep of each draw. The series are (rung, ladder, draw); one with no draws is not recorded."""

    rungs: np.ndarray  # int64: those of `energy`
    watched: np.ndarray  # int64: those of `magnetization` and `state`
    first_sweep: int  # draw d follows sweep number first_sweep + d * thin, counted from 0
    thin: int
    state_thin: int  # one state is kept for this many draws, the last
    energy: np.ndarray  # float64
    magnetization: np.ndarray  # float64
    state: np.ndarray  # int8, with a last axis of units
    low: int  # how a spin of -1 is written
    places: np.ndarray  # uint32: each unit's site times the lanes
    counted: np.ndarray  # int8 for each site: -1 if it is part of the magnetization
    held_sum: int  # of the visible spins that are clamped
    n_visible: int
    scale: float = 1.0  # energies are written as scale * energy + offset
    offset: float = 0.0


@helper
def _next_uniform(streams: np.ndarray, ladder: int) -> float:
    streams[ladder] += np.uint64(0x9E3779B97F4A7C15)
    z = streams[ladder]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@helper
def _note_move(rungs: Rungs, ladder: int, replica: int, rung: int) -> None:
    rungs.highest[replica] = min(rungs.highest[replica], rung)
    if rung == 0:
        rungs.round_trips[ladder] += rungs.deepest[replica] == rungs.holder.shape[1] - 1
        rungs.deepest[replica] = 0
    elif rungs.deepest[replica] == rung - 1:
        rungs.deepest[replica] = rung
        rungs.arrivals[ladder, rung] += 1


@helper
def _swap(block: Block, rungs: Rungs, parity: int) -> None:
    """Offer a swap to every even pair of rungs, or to every odd one."""
    beta, weight = block.beta, block.reference_weight
    for ladder in range(len(rungs.holder)):
        for rung in range(parity, rungs.holder.shape[1] - 1, 2):
            hot, cold = rungs.holder[ladder, rung], rungs.holder[ladder, rung + 1]
            log_ratio = (beta[cold] - beta[hot]) * (block.energy[cold] - block.energy[hot])
            log_ratio -= (weight[cold] - weight[hot]) * (block.reference_overlap[cold] - block.reference_overlap[hot])
            chance = np.exp(max(min(log_ratio, 0.0), -700.0))
            rungs.rejections[ladder, rung] += 1 - chance
            if _next_uniform(rungs.streams, ladder) < chance:
                beta[hot], beta[cold] = beta[cold], beta[hot]
                weight[hot], weight[cold] = weight[cold], weight[hot]
                rungs.holder[ladder, rung], rungs.holder[ladder, rung + 1] = cold, hot
                _note_move(rungs, ladder, cold, rung)
                _note_move(rungs, ladder, hot, rung + 1)


@helper
def _keep(block: Block, rungs: Rungs, record: Record, first_ladder: int, sums: np.ndarray, draw: int) -> None:
    # Unsigned indices spare numba its test for negative ones, which small models would feel.
    ladders, rows, column = np.uint64(len(rungs.holder)), np.uint64(first_ladder), np.uint64(draw)
    for slot in range(np.uint64(len(record.rungs))):
        rung = np.uint64(record.rungs[slot])
        for ladder in range(ladders):
            replica = np.uint32(rungs.holder[ladder, rung])
            record.energy[slot, rows + ladder, column] = record.scale * block.energy[replica] + record.offset
    if record.magnetization.shape[2]:
        sum_spins(block, record.counted, sums)
        for slot in range(np.uint64(len(record.watched))):
            rung = np.uint64(record.watched[slot])
            for ladder in range(ladders):
                spin_sum = sums[np.uint32(rungs.holder[ladder, rung])] + record.held_sum
                record.magnetization[slot, rows + ladder, column] = spin_sum / record.n_visible
    if record.state.shape[2] and (draw + 1) % record.state_thin == 0:
        for slot in range(len(record.watched)):
            for ladder in range(len(rungs.holder)):
                state = record.state[slot, first_ladder + ladder, draw // record.state_thin]
                copy_state(block, rungs.holder[ladder, record.watched[slot]], record.places, record.low, state)


@kernel
def run_ladders(
    kernel: Any,
    block: Block,
    rungs: Rungs,
    swapping: bool,
    record: Record,
    first_ladder: int,
    sums: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Make the sweeps numbered from `start` to `stop`. `sums` is int32 scratch for each replica."""
    align_stack()
    draw = max(0, -((record.first_sweep - start) // record.thin))
    for done in range(start, stop):
        advance(kernel, block, done)
        if swapping:
            _swap(block, rungs, done % 2)
        if done == record.first_sweep + draw * record.thin and draw < record.energy.shape[2]:
            _keep(block, rungs, record, first_ladder, sums, draw)
            draw += 1

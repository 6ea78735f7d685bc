"""RBM training on weights that change at every update, so that no inputs can be kept.

States are packed bits, and every product adds the rows of a matrix for the units that are on, which beats BLAS on all
but the densest data. Each sum runs in a fixed order, so it does not matter how rows are shared between threads.
Rows of floats are padded to a multiple of LANES, and rows of bits to as many bits.
"""

from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.simd.bits import append_set_bits
from boltzsim.kernels.simd.jit import helper, kernel
from boltzsim.kernels.simd.randomness import close_stream, draw, exp2, log2, open_stream, uniform, unlikely_odds
from boltzsim.kernels.simd.vectors import LANES, bitmask, from_bitmask, load, select, splat, store, total
from boltzsim.kernels.sweeps.rules import heat_bath

_LOG2_E = 1 / np.log(2)


class Lists(NamedTuple):
    """For each row, the positions that are on."""

    items: np.ndarray  # uint32 (row, position), with LIST_SLACK more than can be on
    lengths: np.ndarray  # uint32


class Layer(NamedTuple):
    """One layer of a batch of rows."""

    size: int
    bits: np.ndarray  # uint8 (row, byte)
    on: Lists
    values: np.ndarray  # float32 (row, unit): inputs, or what was made from them
    weights: np.ndarray  # float32 (unit of the other layer, unit)
    biases: np.ndarray  # float32


@helper
def _list_bits(layer: Layer, start: int, stop: int) -> None:
    for row in range(start, stop):
        bits, items, length = layer.bits[row], layer.on.items[row], 0
        for at in range(np.uint64(len(bits))):
            length = append_set_bits(items, length, bits[at], 8 * np.int64(at))
        layer.on.lengths[row] = length


def _panel_adder(width: int) -> Any:
    """A panel of columns stays in registers while rows are added, and in cache while the lists pass."""

    @helper
    def add_panel(lists: Lists, table: np.ndarray, base: np.ndarray, out: np.ndarray, span: Any, column: int) -> None:
        stride = table.shape[1]
        for row in range(span[0], span[1]):
            sums, items = load(base, column, width), lists.items[row]
            for k in range(np.uint64(lists.lengths[row])):
                sums += load(table, np.int64(items[k]) * stride + column, width)
            store(out, row * out.shape[1] + column, sums)

    return add_panel


_add_128, _add_32, _add_16 = map(_panel_adder, (128, 32, 16))


@kernel
def add_rows(lists: Lists, table: np.ndarray, base: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    """Each row of `out` from `start` to `stop` becomes `base` plus the listed rows of `table`."""
    column = 0
    while column < len(base):
        left = len(base) - column
        if left >= 128:
            _add_128(lists, table, base, out, (start, stop), column)
            column += 128
        elif left >= 32:
            _add_32(lists, table, base, out, (start, stop), column)
            column += 32
        else:
            _add_16(lists, table, base, out, (start, stop), column)
            column += 16


@helper
def _real_units(layer: Layer, unit: int) -> Any:
    """Which of the LANES units from `unit` on are not padding."""
    return np.uint64(0xFFFF >> max(0, unit + LANES - layer.size))


@helper
def _redraw(source: Layer, target: Layer, streams: np.ndarray, start: int, stop: int) -> None:
    add_rows(source.on, target.weights, target.biases, target.values, start, stop)
    for row in range(start, stop):
        stream, inputs, bits = open_stream(streams, row), target.values[row], target.bits[row]
        for unit in range(0, target.size, LANES):
            random_bits, stream = draw(stream)
            on = bitmask(heat_bath(load(inputs, unit, LANES) * _LOG2_E, random_bits) > 0.0) & _real_units(target, unit)
            bits[np.uint64(unit >> 3)], bits[np.uint64((unit >> 3) + 1)] = on, on >> np.uint64(8)
        close_stream(streams, row, stream)
    _list_bits(target, start, stop)


@kernel
def sweep_rows(
    visible: Layer, hidden: Layer, streams: np.ndarray, shares: np.ndarray, start: int, stop: int, sweeps: int
) -> None:
    """Make sweeps from the visible bits, then leave P(h = 1 | v) times the row's share in `hidden.values`."""
    _list_bits(visible, start, stop)
    for _ in range(sweeps):
        _redraw(visible, hidden, streams, start, stop)
        _redraw(hidden, visible, streams, start, stop)
    add_rows(visible.on, hidden.weights, hidden.biases, hidden.values, start, stop)
    for row in range(start, stop):
        values = hidden.values[row]
        for unit in range(0, hidden.size, LANES):
            log2_odds = load(values, unit, LANES) * _LOG2_E
            odds = unlikely_odds(log2_odds)
            on = select(log2_odds > 0.0, 1.0, odds) * shares[row] / (odds + 1.0)
            store(values, unit, select(from_bitmask(_real_units(hidden, unit), LANES), on, 0.0))


class Mixture(NamedTuple):
    """Scratch for the distribution q(h), the mean of P(h | v) over the rows of a batch. All float32."""

    inputs: np.ndarray  # (hidden unit, row of the batch)
    offsets: np.ndarray  # minus the log normaliser of each row of the batch, and hugely negative in the padding
    terms: np.ndarray  # (row of the table, row of the batch): ln P(h | v)
    scores: np.ndarray  # for each row of the table: ln P(h) - ln q(h), up to a constant


@helper
def _log_normaliser(layer: Layer, row: int) -> float:
    """Σ ln(1 + exp(input))."""
    sums = splat(0.0, np.float32, LANES)
    for unit in range(0, layer.size, LANES):
        log2_odds = load(layer.values[row], unit, LANES) * _LOG2_E
        term = log2(unlikely_odds(log2_odds) + 1.0) + select(log2_odds > 0.0, log2_odds, 0.0)
        sums += select(from_bitmask(_real_units(layer, unit), LANES), term, 0.0)
    return total(sums) / _LOG2_E


@helper
def _log_sum_exp(terms: np.ndarray, size: int) -> float:
    peak = terms[0]
    for at in range(np.uint64(size)):
        peak = terms[at] if terms[at] > peak else peak
    sums = splat(0.0, np.float32, LANES)
    for start in range(0, size, LANES):
        sums += exp2((load(terms, start, LANES) - peak) * _LOG2_E)
    return peak + np.log(total(sums))


@kernel
def jump_chains(visible: Layer, hidden: Layer, streams: np.ndarray, mixture: Mixture, batch_size: int) -> None:
    """A sweep with a Metropolis-Hastings step in the middle, which offers each chain hidden units drawn from q(h).

    That takes chains between the modes of the data in their true proportions, which Gibbs sweeps alone may never do.
    The first `batch_size` rows are the batch, in random order. They are overwritten.
    """
    n_rows = len(visible.bits)
    _list_bits(visible, 0, n_rows)
    _redraw(visible, hidden, streams, 0, n_rows)
    for row in range(batch_size):
        mixture.offsets[row] = -_log_normaliser(hidden, row)
        for unit in range(hidden.size):
            mixture.inputs[unit, row] = hidden.values[row, unit]
    add_rows(hidden.on, mixture.inputs, mixture.offsets, mixture.terms, 0, n_rows)
    _redraw(hidden, visible, streams, 0, n_rows)
    for row in range(n_rows):
        score = _log_normaliser(visible, row) - _log_sum_exp(mixture.terms[row], len(mixture.offsets))
        for k in range(hidden.on.lengths[row]):
            score += hidden.biases[hidden.on.items[row, k]]
        mixture.scores[row] = score
    for row in range(batch_size, n_rows):
        random_bits, stream = draw(open_stream(streams, row))
        close_stream(streams, row, stream)
        offer = row % batch_size
        if bitmask(log2(uniform(random_bits)) < (mixture.scores[offer] - mixture.scores[row]) * _LOG2_E) & np.uint64(1):
            for at in range(visible.bits.shape[1]):
                visible.bits[row, at] = visible.bits[offer, at]


@kernel
def tally_rows(
    visible: Layer, hidden: Layer, shares: np.ndarray, by_unit: Lists, gaps: np.ndarray, hidden_means: np.ndarray
) -> None:
    """After `sweep_rows`: list the rows in which each visible unit is on, and sum each unit over the rows.

    The data's rows come first and have positive shares, and the chains' have negative ones. `gaps` gets the sums
    over all rows, and `hidden_means` those over the data's.
    """
    split = len(visible.biases)
    by_unit.lengths[:] = 0
    gaps[:split] = 0
    for row in range(len(shares)):
        items, share = visible.on.items[row], shares[row]
        for k in range(np.uint64(visible.on.lengths[row])):
            unit = items[k]
            by_unit.items[unit, by_unit.lengths[unit]] = row
            by_unit.lengths[unit] += 1
            gaps[unit] += share
    for column in range(0, hidden.size, LANES):
        sums = splat(0.0, np.float32, LANES)
        for row in range(len(shares)):
            sums += load(hidden.values[row], column, LANES)
            if shares[row] > 0:
                store(hidden_means, column, sums)
        store(gaps, split + column, sums)

"""Block Gibbs sweeps and the gradient of an RBM, on weights that change at every update.

The shared sweeps keep each unit's input, which new weights outdate. An update on them costs several times as much (the
table "sweeps" of the learning benchmark), so training has its own.

States are packed bits, and every product adds the rows of a matrix for the units that are on, which beats BLAS on all
but the densest data. Each sum runs in a fixed order, so it does not matter how rows are shared between threads.
Rows of floats are padded to a multiple of LANES, and rows of bits to as many bits.
"""

from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.learning.adam import Optimizer, float_rows, padded
from boltzsim.kernels.simd.bits import LIST_SLACK, append_set_bits
from boltzsim.kernels.simd.jit import helper, kernel
from boltzsim.kernels.simd.randomness import (
    STREAM_SHAPE,
    close_stream,
    draw,
    exp2,
    log2,
    open_stream,
    seed_words,
    uniform,
    unlikely_odds,
)
from boltzsim.kernels.simd.vectors import (
    LANES,
    aligned,
    aligned_zeros,
    bitmask,
    from_bitmask,
    load,
    select,
    splat,
    store,
    total,
)
from boltzsim.kernels.sweeps.rules import heat_bath

_LOG2_E = 1 / np.log(2)


class Lists(NamedTuple):
    """For each row, the positions that are on."""

    items: np.ndarray  # uint32 (row, position), with LIST_SLACK more than can be on
    lengths: np.ndarray  # uint32


class BatchLayer(NamedTuple):
    """One layer of a batch of rows."""

    size: int
    bits: np.ndarray  # uint8 (row, byte)
    on: Lists
    values: np.ndarray  # float32 (row, unit): inputs, or what was made from them
    weights: np.ndarray  # float32 (unit of the other layer, unit)
    biases: np.ndarray  # float32


@helper
def _list_bits(layer: BatchLayer, start: int, stop: int) -> None:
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
def _real_units(layer: BatchLayer, unit: int) -> Any:
    """Which of the LANES units from `unit` on are not padding."""
    return np.uint64(0xFFFF >> max(0, unit + LANES - layer.size))


@helper
def _redraw(source: BatchLayer, target: BatchLayer, streams: np.ndarray, start: int, stop: int) -> None:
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
def block_gibbs(
    visible: BatchLayer, hidden: BatchLayer, streams: np.ndarray, shares: np.ndarray, start: int, stop: int, sweeps: int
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
def _log_normaliser(layer: BatchLayer, row: int) -> float:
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
def jump_chains(
    visible: BatchLayer, hidden: BatchLayer, streams: np.ndarray, mixture: Mixture, batch_size: int
) -> None:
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
def sum_over_rows(
    visible: BatchLayer,
    hidden: BatchLayer,
    shares: np.ndarray,
    by_unit: Lists,
    gaps: np.ndarray,
    hidden_means: np.ndarray,
) -> None:
    """After `block_gibbs`: list the rows in which each visible unit is on, and sum each unit over the rows.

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


def _lists(n_rows: int, longest: int) -> Lists:
    return Lists(aligned_zeros((n_rows, longest + LIST_SLACK), np.uint32), aligned_zeros(n_rows, np.uint32))


class RbmChains:
    """A batch of data and `n_chains` chains, as rows of one table, under the weights in an `optimizer`."""

    def __init__(self, optimizer: Optimizer, batch_size: int, n_chains: int, rng: np.random.Generator) -> None:
        self._optimizer, self._batch_size, self._n_chains = optimizer, batch_size, n_chains
        (n_visible, n_hidden), n_rows, vectors = optimizer.shape, batch_size + n_chains, optimizer.vectors

        def layer(size: int, weights: np.ndarray, biases: np.ndarray) -> BatchLayer:
            bits = aligned_zeros((n_rows, padded(size) // 8), np.uint8)
            return BatchLayer(size, bits, _lists(n_rows, size), float_rows(n_rows, size), weights, biases)

        self._visible = layer(n_visible, optimizer.matrices.transposed, vectors.biases[: vectors.right])
        self._hidden = layer(n_hidden, optimizer.matrices.weights, vectors.biases[vectors.right :])
        self._by_unit, self._zeros = _lists(n_visible, n_rows), np.zeros_like(self._hidden.biases)
        self._shares = np.repeat([1 / batch_size, -1 / n_chains], [batch_size, n_chains]).astype(np.float32)
        self.streams = aligned(seed_words(rng, (n_rows, *STREAM_SHAPE)))
        # The visible states, to be read and written as np.packbits(rows, axis=1, bitorder="little").
        self.batch, self.chains = np.split(self._visible.bits[:, : -(-n_visible // 8)], [batch_size])
        self._mixture: Mixture | None = None

    def jump(self) -> None:
        """`jump_chains`, which uses up the batch."""
        size, n_rows = self._batch_size, len(self._shares)
        self._mixture = self._mixture or Mixture(
            float_rows(self._hidden.size, size),
            np.full(padded(size), -1e30, np.float32),
            float_rows(n_rows, size),
            np.zeros(n_rows, np.float32),
        )
        jump_chains(self._visible, self._hidden, self.streams, self._mixture, size)

    def set_gradient(self, sweeps: int) -> None:
        """Sweep the chains, and give the optimizer the mean of v P(h | v) over the batch minus that over them."""
        optimizer, size, n_chains = self._optimizer, self._batch_size, self._n_chains
        table, vectors = (self._visible, self._hidden, self.streams, self._shares), optimizer.vectors

        def sweep(start: int, stop: int) -> None:
            block_gibbs(*table, start * size // n_chains, stop * size // n_chains, 0)
            block_gibbs(*table, size + start, size + stop, sweeps)

        optimizer.in_parts(sweep, n_chains)
        sum_over_rows(*table[:2], self._shares, self._by_unit, vectors.gaps, vectors.means[vectors.right :])
        product = self._by_unit, self._hidden.values, self._zeros, optimizer.matrices.gaps
        optimizer.in_parts(lambda start, stop: add_rows(*product, start, stop), self._visible.size)

"""Sweeps for dense and bipartite couplings that pay only for the units that flip.

Each replica keeps the local field of every unit in `block.inputs`, and a flip adds one row of couplings to them. The
lanes run along the units. Couplings are cut into pieces of WIDE rows and TILE columns, which stay in cache while every
replica of the block passes. The flips of WIDE units are a bit mask in `block.scratch`.
"""

from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.simd.jit import helper
from boltzsim.kernels.simd.randomness import close_stream, draw_64, open_stream
from boltzsim.kernels.simd.vectors import (
    aligned_zeros,
    bitmask,
    fma,
    from_bitmask,
    load,
    lowest_bit,
    select,
    splat,
    store,
)
from boltzsim.kernels.sweeps.block import (
    WIDE,
    Block,
    drawn_ahead,
    implements,
    offer_of,
    redrawn,
    refresh,
    row_barriers,
    row_dot,
    row_odds,
    spins_at,
    sweep,
)
from boltzsim.kernels.sweeps.layout import Couplings, Layout, LayoutKind, Work

TILE = 2 * WIDE

_ONE = np.uint64(1)
_SIGNS = np.array([-1.0, 1.0], np.float32)
_TYPICAL_FLIP_RATE = 0.3


class UnitRange(NamedTuple):
    """Units that are redrawn in turn, and how they act on the units from site `target` on."""

    first_site: int
    size: int
    target: int
    steps: np.ndarray  # float32 (tile, unit, TILE): 2J, what a unit adds to the inputs as it turns on


class Dense(NamedTuple):
    layer: UnitRange
    fields: np.ndarray  # float32 for each site
    resting: np.ndarray  # float32 for each site: its input when all spins are -1


class Bipartite(NamedTuple):
    first: UnitRange
    second: UnitRange
    fields: np.ndarray
    resting: np.ndarray


def _tiles(n_units: int) -> int:
    return -(-n_units // TILE)


def _dense_cycles(n_units: int, replicas: int) -> float:
    """Estimated CPU cycles for one sweep of all replicas."""
    return replicas * (150 + n_units * (3 + _TYPICAL_FLIP_RATE * (35 + 6 * _tiles(n_units))))


def _bipartite_cycles(n_first: int, n_second: int, replicas: int) -> float:
    rows = n_first * _tiles(n_second) + n_second * _tiles(n_first)
    return replicas * (200 + 1.5 * (n_first + n_second) + 7 * _TYPICAL_FLIP_RATE * rows)


def _layer(couplings: np.ndarray, first_site: int, target: int) -> UnitRange:
    steps = aligned_zeros((_tiles(couplings.shape[1]), len(couplings), TILE), np.float32)
    for index, tile in enumerate(steps):
        columns = couplings[:, index * TILE : (index + 1) * TILE]
        np.multiply(columns, 2, out=tile[:, : columns.shape[1]])
    return UnitRange(first_site, len(couplings), target, steps)


def _layout(kind: Any, layers: list[UnitRange], sites: np.ndarray, fields: np.ndarray, totals: np.ndarray) -> Layout:
    n_sites = sum(len(layer.steps) for layer in layers) * TILE + WIDE
    by_site, resting = aligned_zeros((2, n_sites), np.float32)
    by_site[sites], resting[sites] = fields, fields - totals
    arrays = kind(*layers, by_site, resting)
    return Layout(
        arrays,
        sites.astype(np.uint32),
        n_sites,
        constants=n_sites - WIDE,
        lanes=1,
        block_size=64,
        keeps_inputs=True,
        scratch_per_replica=2 * n_sites // WIDE,
    )


def _dense_layout(couplings: np.ndarray, fields: np.ndarray) -> Layout:
    """For a dense, symmetric matrix."""
    totals = couplings.sum(axis=1, dtype=np.float64)
    return _layout(Dense, [_layer(couplings, 0, 0)], np.arange(len(fields)), fields, totals)


def _bipartite_layout(across: np.ndarray, fields: np.ndarray, in_second: np.ndarray) -> Layout:
    """For couplings `across`, of shape (first layer, second layer). `in_second` says which layer each unit is in."""
    split = _tiles(len(across)) * TILE
    sites, totals = np.empty(len(fields), np.intp), np.empty(len(fields))
    sites[~in_second], sites[in_second] = np.arange(across.shape[0]), split + np.arange(across.shape[1])
    totals[~in_second], totals[in_second] = across.sum(axis=1, dtype=np.float64), across.sum(axis=0, dtype=np.float64)
    return _layout(Bipartite, [_layer(across, 0, split), _layer(across.T, split, 0)], sites, fields, totals)


def _cycles_if_dense(couplings: Couplings, work: Work) -> float:
    n = len(couplings)
    return _dense_cycles(n, work.replicas) if n and (n <= 1024 or 32 * couplings.graph.nnz >= n * n) else np.inf


def _cycles_if_bipartite(couplings: Couplings, work: Work) -> float:
    first, second = len(couplings) - couplings.colours.sum(), couplings.colours.sum()
    applies = couplings.n_colours == 2 and 32 * couplings.graph.nnz >= int(first) * int(second)
    return _bipartite_cycles(int(first), int(second), work.replicas) if applies else np.inf


def _from_two_colours(couplings: Couplings) -> Layout:
    second = couplings.colours == 1
    return _bipartite_layout(couplings.graph[~second][:, second].toarray(), couplings.fields, second)


DENSE = LayoutKind(_cycles_if_dense, lambda couplings: _dense_layout(couplings.graph.toarray(), couplings.fields))
BIPARTITE = LayoutKind(_cycles_if_bipartite, _from_two_colours)


def layout_of_weights(weights: np.ndarray, biases: np.ndarray, replicas: int) -> tuple[Layout, float]:
    """For 0/1 units under a full matrix, all to all or from the first layer to the second; and its cycles a sweep."""
    couplings, (n_first, n_second) = weights / 4, weights.shape
    if n_first == len(biases):
        return _dense_layout(couplings, biases / 2 + couplings.sum(axis=1)), _dense_cycles(n_first, replicas)
    fields = biases / 2 + np.concatenate([couplings.sum(axis=1), couplings.sum(axis=0)])
    layout = _bipartite_layout(couplings, fields, np.arange(len(biases)) >= n_first)
    return layout, _bipartite_cycles(n_first, n_second, replicas)


@helper
def _real_units(layer: UnitRange, unit: int) -> Any:
    """Which of the WIDE units from `unit` on are not padding."""
    return ~np.uint64(0) >> np.uint64(max(0, unit + WIDE - layer.size))


@helper
def _masks_at(block: Block, replica: int, site: int) -> int:
    """Where the masks of the flipped units, and of those now on, are kept."""
    return 2 * (site // WIDE * len(block.spins) + replica)


@helper
def _note_flips(block: Block, replica: int, site: int, flipped: Any, on: Any) -> None:
    at = _masks_at(block, replica, site)
    block.scratch[at], block.scratch[at + 1] = flipped, on
    store(
        block.spins, replica * block.spins.shape[1] + site, select(from_bitmask(on, WIDE), splat(1, np.int8, WIDE), -1)
    )


@helper
def _pass_on(layer: UnitRange, block: Block, unit: int, tile: int) -> None:
    """Add the noted flips of WIDE units to one tile of every replica's inputs."""
    rows = (tile * layer.size + unit) * TILE
    for replica in range(len(block.spins)):
        masks = np.uint64(_masks_at(block, replica, layer.first_site + unit))
        flipped, on = block.scratch[masks], block.scratch[masks + _ONE]
        if flipped:
            at = replica * block.inputs.shape[1] + layer.target + tile * TILE
            inputs = load(block.inputs, at, TILE)
            while flipped:
                bit = lowest_bit(flipped)
                inputs = fma(_SIGNS[(on >> bit) & _ONE], load(layer.steps, rows + np.int64(bit) * TILE, TILE), inputs)
                flipped &= flipped - _ONE
            store(block.inputs, at, inputs)


@helper
def _pass_on_layer(layer: UnitRange, block: Block) -> None:
    for tile in range(len(layer.steps)):
        for unit in range(0, layer.size, WIDE):
            _pass_on(layer, block, unit, tile)


@helper
def _redraw_layer(layer: UnitRange, block: Block) -> None:
    """For units that are not coupled to each other."""
    for replica in range(len(block.spins)):
        stream, offered = open_stream(block.streams, replica), offer_of(block, replica)
        for unit in range(0, layer.size, WIDE):
            site = layer.first_site + unit
            bits, stream = draw_64(stream)
            local = load(block.inputs[replica], site, WIDE)
            odds = row_odds(block, replica, site, local)
            on = bitmask(redrawn(block, block.spins[replica], site, odds, offered, bits) > 0.0)
            flipped = (on ^ bitmask(spins_at(block, replica, site) > 0)) & _real_units(layer, unit)
            _note_flips(block, replica, site, flipped, on)
        close_stream(block.streams, replica, stream)
    _pass_on_layer(layer, block)


@helper
def _redraw_in_turn(layer: UnitRange, block: Block, replica: int, unit: int) -> None:
    """For WIDE units that are: with their noise drawn ahead, one comparison finds the next that flips."""
    bits, stream = draw_64(open_stream(block.streams, replica))
    close_stream(block.streams, replica, stream)
    barrier = row_barriers(block, replica, unit, drawn_ahead(block, replica, unit, bits))
    local = load(block.inputs[replica], unit, WIDE)
    rows = (unit // TILE * layer.size + unit) * TILE + unit % TILE
    before, ahead, flipped = bitmask(spins_at(block, replica, unit) > 0), _real_units(layer, unit), np.uint64(0)
    wanted = (bitmask(local > barrier) ^ before) & ahead
    while wanted:
        bit = lowest_bit(wanted)
        local = fma(_SIGNS[(~before >> bit) & _ONE], load(layer.steps, rows + np.int64(bit) * TILE, WIDE), local)
        flipped |= _ONE << bit
        ahead &= ~(wanted ^ (wanted - _ONE))
        wanted = (bitmask(local > barrier) ^ before) & ahead
    _note_flips(block, replica, unit, flipped, before ^ flipped)


@helper
def _rest(resting: np.ndarray, block: Block) -> None:
    for replica in range(len(block.spins)):
        for site in range(0, len(resting), WIDE):
            store(block.inputs[replica], site, load(resting, site, WIDE))


@helper
def _wake(layer: UnitRange, block: Block) -> None:
    """Add to the inputs what the layer's units that are on contribute."""
    for replica in range(len(block.spins)):
        for unit in range(0, layer.size, WIDE):
            on = bitmask(spins_at(block, replica, layer.first_site + unit) > 0)
            _note_flips(block, replica, layer.first_site + unit, on & _real_units(layer, unit), on)
    _pass_on_layer(layer, block)


@helper
def _dense_energies(graph: Dense, block: Block) -> None:
    for replica in range(len(block.spins)):
        coupled = row_dot(block, replica, block.inputs, replica * block.inputs.shape[1], 0, graph.layer.size)
        block.energy[replica] = -0.5 * (coupled + row_dot(block, replica, graph.fields, 0, 0, graph.layer.size))


@helper
def _bipartite_energies(graph: Bipartite, block: Block) -> None:
    split, stop = graph.second.first_site, graph.second.first_site + graph.second.size
    for replica in range(len(block.spins)):
        coupled = row_dot(block, replica, block.inputs, replica * block.inputs.shape[1], split, stop)
        block.energy[replica] = -coupled - row_dot(block, replica, graph.fields, 0, 0, graph.first.size)


@implements(sweep, Dense)
def _dense_sweep(kernel: Dense, block: Block) -> None:
    for unit in range(0, kernel.layer.size, WIDE):
        for replica in range(len(block.spins)):
            _redraw_in_turn(kernel.layer, block, replica, unit)
        for tile in range(len(kernel.layer.steps)):
            _pass_on(kernel.layer, block, unit, tile)
    _dense_energies(kernel, block)


@implements(refresh, Dense)
def _dense_refresh(kernel: Dense, block: Block) -> None:
    _rest(kernel.resting, block)
    _wake(kernel.layer, block)
    _dense_energies(kernel, block)


@implements(sweep, Bipartite)
def _bipartite_sweep(kernel: Bipartite, block: Block) -> None:
    _redraw_layer(kernel.second, block)
    _redraw_layer(kernel.first, block)
    _bipartite_energies(kernel, block)


@implements(refresh, Bipartite)
def _bipartite_refresh(kernel: Bipartite, block: Block) -> None:
    _rest(kernel.resting, block)
    _wake(kernel.first, block)
    _wake(kernel.second, block)
    _bipartite_energies(kernel, block)

"""Variable elimination: step v sums out one spin, and leaves a table over the spins of its scope for its parent.

Bit b of a table's index is the spin `scopes[starts[v] + b]`, with 1 for up. A scope lists its spins from the last
eliminated to the first, so its top bit is the parent's spin. Tables are worked on in chunks of 2**CHUNK_BITS entries.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from boltzsim.kernels.graphs.min_fill import Order
from boltzsim.kernels.simd.doubles import WIDTH, decay, log1p, magnitude, permute
from boltzsim.kernels.simd.jit import helper, kernel
from boltzsim.kernels.simd.vectors import aligned_zeros, fma, load, select, splat, store

CHUNK_BITS = 9
CHUNK = 2**CHUNK_BITS
NONE = -1
ANGLES_AT_ONCE = WIDTH

_LANE_BITS = 3
_LANES = np.arange(WIDTH)
_VARIANCE = 2
_COMPLEX = 2 * WIDTH
# Scratch space holds a chunk with the spin down and one with it up for each of three rows, and then the local fields.
_FIELDS = 6 * CHUNK


class Tree(NamedTuple):
    units: np.ndarray
    starts: np.ndarray
    scopes: np.ndarray
    couplings: np.ndarray  # between the step's spin and each of its scope
    first_child: np.ndarray
    next_sibling: np.ndarray
    masks: np.ndarray  # which bits of the parent's index make up the step's own, below its top bit
    slots: np.ndarray  # where the step's table lies; tables that are not needed at once share space
    records: np.ndarray  # entries in all the tables before the step's
    size: int = 0  # of the space for the tables


class Pass(NamedTuple):
    """One pass of elimination. An infinite `beta` maximizes where others sum."""

    beta: float
    penalties: np.ndarray  # [unit]: the energy of the spin down and up
    tables: np.ndarray  # a row of log weights and, if there are three, the mean and variance of the energy summed
    shifts: np.ndarray  # [row, step]: each table's first entry, which is taken off two rows to keep them small
    chances: np.ndarray  # gets P(up | scope) for all tables' entries from number `chances_from` on
    chances_from: int


def tree_of(order: Order) -> Tree:
    n, steps, widths = len(order.units), np.argsort(order.units), np.diff(order.starts)
    scopes = sp.csr_array((order.couplings.copy(), n - 1 - steps[order.scopes], order.starts), shape=(n, n))
    scopes.sort_indices()
    children, siblings, slots, next_free = np.full((4, n), NONE)
    masks, records = np.zeros(n, np.int64), np.concatenate([[0], (1 << widths).cumsum()])
    sorted_units = order.units[n - 1 - scopes.indices]
    tree = Tree(order.units, order.starts, sorted_units, scopes.data, children, siblings, masks, slots, records)
    return tree._replace(size=_link(tree, steps, np.full(widths.max() + 1, NONE), next_free))


def new_tables(n_rows: int, n_entries: int) -> np.ndarray:
    """Space for a `Pass`'s tables or chances. A vector may reach past the last entry."""
    return aligned_zeros((n_rows, n_entries + WIDTH), float)


def sum_out(tree: Tree, state: Pass, job: tuple[int, int, int, int]) -> None:
    """Do steps `first` to `last` of `job = (first, last, share, n_shares)`, and of each only that share."""
    _sum_out(tree, state, job, aligned_zeros(_FIELDS + CHUNK, float), _places())


def spread_marginals(tree: Tree, first: int, last: int, chances: np.ndarray, marginals: np.ndarray, means: Any) -> None:
    """Go back over steps `first` to `last`, handing each child the distribution of its scope, and fill in `means`."""
    _spread_marginals(tree, first, last, chances, marginals, means, _places())


def characteristic_function(tree: Tree, chances: np.ndarray, counted: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """<exp(iθk)> for `ANGLES_AT_ONCE` angles θ, where k is the number of `counted` spins that are up."""
    phases = np.array([[np.cos(turn), np.sin(turn)] for turn in (0 * angles, angles)])
    result = phases[0].copy()
    scratch = aligned_zeros(_COMPLEX * tree.size, float), aligned_zeros(2 * _COMPLEX * CHUNK, float), _places()
    _mean_phases(tree, chances, counted.astype(np.int64), phases, result, scratch)
    return result[0] + 1j * result[1]


def _places() -> np.ndarray:
    return np.empty(CHUNK + 1, np.int64)


@kernel
def _link(tree: Tree, steps: np.ndarray, free_slots: np.ndarray, next_free: np.ndarray) -> int:
    """Fill in the children, masks and slots, given the step of each unit. Returns the size of the tables' space."""
    size = 0
    for v in range(len(tree.units)):
        width = tree.starts[v + 1] - tree.starts[v]
        owner = free_slots[width]
        if owner == NONE:
            tree.slots[v] = size
            size += max(1 << width, WIDTH)
        else:
            tree.slots[v] = tree.slots[owner]
            free_slots[width] = next_free[owner]
        child = tree.first_child[v]
        while child != NONE:
            at = tree.starts[child]
            for bit in range(width):
                if tree.scopes[tree.starts[v] + bit] == tree.scopes[at]:
                    tree.masks[child] |= 1 << bit
                    at += 1
            child_width = tree.starts[child + 1] - tree.starts[child]
            next_free[child], free_slots[child_width] = free_slots[child_width], child
            child = tree.next_sibling[child]
        if width:
            parent = steps[tree.scopes[tree.starts[v + 1] - 1]]
            tree.next_sibling[v], tree.first_child[parent] = tree.first_child[parent], v
        else:
            next_free[v], free_slots[0] = free_slots[0], v
    return size + WIDTH


@helper
def _locate(tree: Tree, child: int, chunk: int, first_bit: int, n_bits: int, places: np.ndarray) -> int:
    """Where in the child's table to find every 2**first_bit-th entry of a chunk of 2**n_bits, for the spin down.

    Returns how much further the entries for the spin up lie.
    """
    mask, stride = tree.masks[child], 1
    places[0] = tree.slots[child]
    for bit in range(n_bits):
        step = stride * (mask >> bit & 1)
        stride += step
        if bit >= first_bit:
            filled = 1 << (bit - first_bit)
            for k in range(filled):
                places[filled + k] = places[k] + step
    mask >>= n_bits
    offset = 0
    while mask:
        offset += stride * (mask & chunk & 1)
        stride <<= mask & 1
        mask, chunk = mask >> 1, chunk >> 1
    places[CHUNK] = offset
    return stride


@helper
def _lane_pattern(mask: int) -> Any:
    """Which of the child's entries, counted from the first lane's, each lane needs."""
    lanes = load(_LANES, 0, WIDTH)
    pattern, stride = lanes & 0, 1
    for bit in range(_LANE_BITS):
        step = stride * (mask >> bit & 1)
        pattern += (lanes >> bit & 1) * step
        stride += step
    return pattern


@helper
def _tabulate_fields(couplings: np.ndarray, n_bits: int, scratch: np.ndarray) -> None:
    """The field on a step's spin from the lowest bits of its scope, for each entry of a chunk."""
    fields = splat(0.0, np.float64, WIDTH)
    for bit in range(min(len(couplings), _LANE_BITS)):
        coupling = splat(couplings[bit], np.float64, WIDTH)
        fields += select((load(_LANES, 0, WIDTH) >> bit & 1) == 1, coupling, 0.0 - coupling)
    store(scratch, _FIELDS, fields)
    for bit in range(_LANE_BITS, n_bits):
        for k in range(_FIELDS, _FIELDS + (1 << bit), WIDTH):
            fields = load(scratch, k, WIDTH)
            store(scratch, k, fields - couplings[bit])
            store(scratch, k + (1 << bit), fields + couplings[bit])


@helper
def _add_child(
    mask: int, half: int, places: np.ndarray, tables: np.ndarray, shifts: np.ndarray, size: int, scratch: np.ndarray
) -> None:
    """Add a child's entries, as found by `_locate`, to the chunk's."""
    pattern = _lane_pattern(mask)
    for row in range(len(tables)):
        shift = 0.0 if row == _VARIANCE else shifts[row]
        offset = row * tables.shape[1] + places[CHUNK]
        for k in range(size >> _LANE_BITS):
            source, target = places[k] + offset, 2 * row * CHUNK + k * WIDTH
            down = permute(load(tables, source, WIDTH), pattern) - shift
            up = permute(load(tables, source + half, WIDTH), pattern) - shift
            store(scratch, target, load(scratch, target, WIDTH) + down)
            store(scratch, target + CHUNK, load(scratch, target + CHUNK, WIDTH) + up)


@kernel
def _sum_out(tree: Tree, state: Pass, job: tuple[int, int, int, int], scratch: np.ndarray, places: np.ndarray) -> None:
    _, penalties, tables, shifts, chances, chances_from = state
    beta, maximize = (1.0, True) if state.beta == np.inf else (state.beta, False)
    first, last, share, n_shares = job
    n_rows, row_size = tables.shape
    for v in range(first, last):
        start, width = tree.starts[v], tree.starts[v + 1] - tree.starts[v]
        n_bits = max(min(width, CHUNK_BITS), _LANE_BITS)
        size, n_chunks = 1 << n_bits, 1 << max(width - n_bits, 0)
        _tabulate_fields(tree.couplings[start : start + width], n_bits, scratch)
        if_down, if_up = penalties[tree.units[v], 0], penalties[tree.units[v], 1]

        for chunk in range(n_chunks * share // n_shares, n_chunks * (share + 1) // n_shares):
            chunk_field = 0.0
            for bit in range(n_bits, width):
                chunk_field += tree.couplings[start + bit] * (2 * (chunk >> (bit - n_bits) & 1) - 1)
            for row in range(n_rows):
                factor = -beta if row == 0 else 2.0 - row
                for k in range(0, size, WIDTH):
                    fields = load(scratch, _FIELDS + k, WIDTH) + chunk_field
                    store(scratch, 2 * row * CHUNK + k, (if_down + fields) * factor)
                    store(scratch, (2 * row + 1) * CHUNK + k, (if_up - fields) * factor)

            child = tree.first_child[v]
            while child != NONE:
                half = _locate(tree, child, chunk, _LANE_BITS, n_bits, places)
                _add_child(tree.masks[child], half, places, tables, shifts[:, child], size, scratch)
                child = tree.next_sibling[child]

            target, record = tree.slots[v] + chunk * size, tree.records[v] + chunk * size - chances_from
            for k in range(0, size, WIDTH):
                down, up = load(scratch, k, WIDTH), load(scratch, CHUNK + k, WIDTH)
                rises = up > down
                larger, odds = select(rises, up, down), splat(0.0, np.float64, WIDTH)
                if not maximize:
                    odds = decay(magnitude(up - down))
                    larger += log1p(odds)
                store(tables, target + k, larger)
                if record < 0 and n_rows == 1:
                    continue
                likelier = 1.0 / (1.0 + odds)
                p_down, p_up = select(rises, odds * likelier, likelier), select(rises, likelier, odds * likelier)
                if record >= 0:
                    store(chances, record + k, p_up)
                if n_rows > 1:
                    down, up = load(scratch, 2 * CHUNK + k, WIDTH), load(scratch, 3 * CHUNK + k, WIDTH)
                    gap = up - down
                    store(tables, row_size + target + k, select(rises, up - p_down * gap, down + p_up * gap))
                    within = p_down * load(scratch, 4 * CHUNK + k, WIDTH) + p_up * load(scratch, 5 * CHUNK + k, WIDTH)
                    store(tables, 2 * row_size + target + k, fma(p_down * gap, p_up * gap, within))
            if chunk == 0:
                for row in range(n_rows):
                    shifts[row, v] = tables[row, target]


@kernel
def draw_spins(tree: Tree, first: int, last: int, chances: np.ndarray, uniforms: np.ndarray, spins: np.ndarray) -> None:
    """Draw the spins of steps `first` to `last`, given those of all later steps, in each row of `spins`."""
    for v in range(last - 1, first - 1, -1):
        scope = tree.scopes[tree.starts[v] : tree.starts[v + 1]]
        for row in range(len(spins)):
            entry = tree.records[v] - tree.records[first]
            for bit in range(len(scope)):
                entry += (spins[row, scope[bit]] > 0) << bit
            spins[row, tree.units[v]] = 2 * (uniforms[v - first, row] < chances[entry]) - 1


@kernel
def _spread_marginals(
    tree: Tree, first: int, last: int, chances: np.ndarray, marginals: np.ndarray, means: np.ndarray, places: np.ndarray
) -> None:
    for v in range(last - 1, first - 1, -1):
        width = tree.starts[v + 1] - tree.starts[v]
        n_bits = min(width, CHUNK_BITS)
        if width == 0:
            marginals[tree.slots[v]] = 1.0
        child = tree.first_child[v]
        while child != NONE:
            for k in range(1 << (tree.starts[child + 1] - tree.starts[child])):
                marginals[tree.slots[child] + k] = 0.0
            child = tree.next_sibling[child]
        mean = 0.0
        for chunk in range(1 << (width - n_bits)):
            own = marginals[tree.slots[v] + (chunk << n_bits) :]
            p_up = chances[tree.records[v] - tree.records[first] + (chunk << n_bits) :]
            summed = 0.0
            for k in range(1 << n_bits):
                summed += own[k] * (2 * p_up[k] - 1)
            mean += summed
            child = tree.first_child[v]
            while child != NONE:
                half = _locate(tree, child, chunk, 0, n_bits, places)
                down, up = marginals[places[CHUNK] :], marginals[places[CHUNK] + half :]
                for k in range(1 << n_bits):
                    down[np.uint64(places[k])] += own[k] * (1 - p_up[k])
                    up[np.uint64(places[k])] += own[k] * p_up[k]
                child = tree.next_sibling[child]
        means[tree.units[v]] = mean


@helper
def _multiply(numbers: np.ndarray, at: int, factors: np.ndarray, factor_at: int) -> None:
    """Complex vectors, each stored as its real parts and then its imaginary ones."""
    a, b = load(numbers, _COMPLEX * at, WIDTH), load(numbers, _COMPLEX * at + WIDTH, WIDTH)
    c, d = load(factors, _COMPLEX * factor_at, WIDTH), load(factors, _COMPLEX * factor_at + WIDTH, WIDTH)
    store(numbers, _COMPLEX * at, a * c - b * d)
    store(numbers, _COMPLEX * at + WIDTH, a * d + b * c)


@kernel
def _mean_phases(tree: Tree, chances: np.ndarray, counted: np.ndarray, phases: Any, result: Any, space: Any) -> None:
    """Multiply `result` by the mean of z^k, for the vector z = phases[1]. phases[0] is 1."""
    tables, scratch, places = space
    for v in range(len(tree.units)):
        width = tree.starts[v + 1] - tree.starts[v]
        n_bits = min(width, CHUNK_BITS)
        if_down, if_up = load(phases, 0, _COMPLEX), load(phases, _COMPLEX * counted[tree.units[v]], _COMPLEX)
        for chunk in range(1 << (width - n_bits)):
            for k in range(1 << n_bits):
                p_up = chances[tree.records[v] + (chunk << n_bits) + k]
                store(scratch, 2 * k * _COMPLEX, if_down * (1 - p_up))
                store(scratch, (2 * k + 1) * _COMPLEX, if_up * p_up)
            child = tree.first_child[v]
            while child != NONE:
                half = _locate(tree, child, chunk, 0, n_bits, places)
                for k in range(1 << n_bits):
                    _multiply(scratch, 2 * k, tables, places[k] + places[CHUNK])
                    _multiply(scratch, 2 * k + 1, tables, places[k] + places[CHUNK] + half)
                child = tree.next_sibling[child]
            for k in range(1 << n_bits):
                summed = load(scratch, 2 * k * _COMPLEX, _COMPLEX) + load(scratch, (2 * k + 1) * _COMPLEX, _COMPLEX)
                store(tables, _COMPLEX * (tree.slots[v] + (chunk << n_bits) + k), summed)
        if width == 0:
            _multiply(result, 0, tables, tree.slots[v])

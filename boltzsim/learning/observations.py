"""Data as training sees it: distinct rows with weights, so that neither their order nor repeats matter."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from boltzsim.core.arguments import real_array
from boltzsim.core.errors import InputError
from boltzsim.learning.parameters import Moments
from boltzsim.learning.sums import TERMS_AT_ONCE

OFTEN = 5  # A row that is seen fewer times may owe them to copying, and not to its probability.
_TOO_FEW_TO_HOLD_OUT = 8
_MOST_SYMMETRIC_PATTERNS = 256
_EXPECTED_BY_CHANCE = 10  # Where this many are expected, none occurs once in 20,000 pairs.
_FEWEST_REDRAWN, _MOST_REDRAWN = 2**10, 2**17


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct 0/1 rows in a fixed order, and which of them each row is."""
    packed = np.ascontiguousarray(np.packbits(rows, axis=1))
    _, first, inverse = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return rows[first], inverse


def _is_list_of_patterns(rows: np.ndarray, counts: np.ndarray) -> bool:
    """Whether distinct rows with these counts are too few, or too regular, to be treated as a random sample."""
    if counts.sum() <= _TOO_FEW_TO_HOLD_OUT or counts.min() == counts.max() >= OFTEN:
        return True
    if len(rows) > _MOST_SYMMETRIC_PATTERNS or rows.shape[1] < 3:
        return False
    # In a constructed set, such as bars and stripes, every column meets the others in the same way.
    on = rows.astype(np.float64)
    if np.ptp(counts @ on):
        return False
    meetings = np.sort(on.T @ (counts[:, None] * on), axis=1)
    return bool((meetings == meetings[0]).all())


@dataclass(frozen=True)
class Observations:
    """Distinct 0/1 `rows`, the number of times each was seen, and `weights` that add up to 1.

    `is_sample` is False for data that are themselves the distribution to learn: a list of patterns, or every
    state with its probability.
    """

    rows: np.ndarray
    counts: np.ndarray
    weights: np.ndarray
    is_sample: bool = True

    @classmethod
    def of(cls, rows: np.ndarray, sample_weight: Any = None) -> Observations:
        """Whole weights count as repeats of their row; others weigh one observation each."""
        given = np.ones(len(rows)) if sample_weight is None else _checked_weights(sample_weight, len(rows))
        are_counts = bool((given == np.round(given)).all() and given.max() < 2**53 / len(rows))
        distinct, inverse = distinct_rows(rows)
        counts = np.bincount(inverse, given if are_counts else given > 0).astype(np.int64)
        weights = np.bincount(inverse, given if are_counts else given / given.max())
        # A sample that is merely listed several times over holds no more than it does once.
        if counts[counts > 0].min() < OFTEN:
            counts //= np.gcd.reduce(counts)
        lists_all_states = not are_counts and len(rows) == len(distinct) == 2 ** rows.shape[1]
        is_list = lists_all_states or _is_list_of_patterns(distinct[counts > 0], counts[counts > 0])
        return cls._kept(distinct, counts, weights, not is_list)

    @classmethod
    def _kept(cls, rows: np.ndarray, counts: np.ndarray, weights: np.ndarray, is_sample: bool = True) -> Observations:
        seen = slice(None) if weights.all() else weights > 0
        return cls(rows[seen], counts[seen], weights[seen] / weights.sum(), is_sample)

    @cached_property
    def size(self) -> float:
        """The effective number of independent observations."""
        return float(1 / (self.weights**2 / self.counts).sum()) if self.is_sample else np.inf

    @cached_property
    def means(self) -> np.ndarray:
        return np.einsum("i,ij->j", self.weights, self.rows)

    @cached_property
    def moments(self) -> Moments:
        return Moments.of_products(np.asarray(sum(rows.T * weights @ rows for rows, weights in self.blocks())))

    @cached_property
    def constant_columns(self) -> np.ndarray:
        return np.flatnonzero(self.rows.min(axis=0) == self.rows.max(axis=0))

    @cached_property
    def missing_patterns(self) -> np.ndarray:
        """Rows (i, j, value of i, value of j), for each two changing columns that never show those values together."""
        both, means = self.moments
        shares = np.array([[both, means[:, None] - both], [means - both, 1 - means[:, None] - means + both]])
        pairs = np.triu(np.ones(both.shape, bool), 1)
        pairs[self.constant_columns] = pairs[:, self.constant_columns] = False
        first_off, second_off, i, j = np.nonzero(pairs & (shares < 1e-13))
        return np.column_stack([i, j, 1 - first_off, 1 - second_off])

    @cached_property
    def exclusions(self) -> np.ndarray:
        """Which pairs of columns are never on together, and not by chance, as in a one-hot group.

        A rare column counts if it shares such a partner with the other.
        """
        never = (
            (self.moments.pairs == 0) & (np.outer(self.means, self.means) > 0) & ~np.eye(len(self.means), dtype=bool)
        )
        sure = (never & (self.size * np.outer(self.means, self.means) > _EXPECTED_BY_CHANCE)).astype(np.float32)
        return never & (sure + sure @ sure > 0)

    def blocks(self, terms: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Float rows with their weights, in blocks that stay in cache when each row takes `terms` more numbers."""
        step = max(1, TERMS_AT_ONCE // (min(self.rows.shape[1], 256) + terms))
        for start in range(0, len(self.rows), step):
            yield self.rows[start : start + step].astype(np.float64), self.weights[start : start + step]

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """The indices of `n` rows in random order, each as near to its expected number of times as can be."""
        ends = np.cumsum(self.weights)
        drawn = np.searchsorted(ends, (np.arange(n) + rng.random()) * (ends[-1] / n), side="right")
        return rng.permutation(np.minimum(drawn, len(ends) - 1))

    def split(self, share: float, rng: np.random.Generator) -> tuple[Observations, Observations]:
        """The rest of the observations, and a random `share` of them. The copies of a rare row stay together."""
        held = np.zeros_like(self.counts)
        while not 0 < held.sum() < self.counts.sum():
            whole = self.counts * (rng.random(len(held)) < share)
            held = np.where(self.counts < OFTEN, whole, rng.binomial(self.counts, share))
        rest = self.counts - held
        each = self.weights / self.counts
        return self._kept(self.rows, rest, rest * each), self._kept(self.rows, held, held * each)

    def redrawn(self, draw: Callable[[np.ndarray], np.ndarray]) -> Observations:
        """What a random function of rows makes of each observation."""
        wanted = (
            self.counts * min(1, _MOST_REDRAWN / self.counts.sum())
            if self.is_sample
            else self.weights * _FEWEST_REDRAWN
        )
        copies = np.ceil(wanted).astype(np.intp)
        sources = np.arange(len(copies)).repeat(copies)
        drawn = np.concatenate([draw(self.rows[part]) for part in np.array_split(sources, len(sources) // 1024 + 1)])
        rows, inverse = distinct_rows(drawn)
        return self._kept(
            rows, np.bincount(inverse), np.bincount(inverse, (self.weights / copies)[sources]), self.is_sample
        )


def _checked_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    weights = real_array(sample_weight, "sample_weight")
    if weights.shape != (n_rows,):
        raise InputError(f"sample_weight must have shape ({n_rows},), one entry for each row, not {weights.shape}")
    if weights.min() < 0:
        raise InputError(f"sample_weight must be 0 or more, but that of row {weights.argmin()} is {weights.min():g}")
    if not weights.any():
        raise InputError("sample_weight is 0 for every row")
    return weights

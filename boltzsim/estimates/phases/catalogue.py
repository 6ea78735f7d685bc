"""The known phases in a band of temperatures: groups of modes whose chains cannot be told apart.

Mean-field theory has many minima that are no phases. So a chain runs from each mode for a while, and two chains are in
one phase unless their states, projected on the difference of their means, fall into two separate clouds (Fisher 1936).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boltzsim.core.threads import serial_blas
from boltzsim.estimates.phases.find_modes import Modes, ModeSearch, annealing_seconds, mode_key
from boltzsim.estimates.problem import SamplingProblem
from boltzsim.samplers.replicas import independent_spins

# Temperatures within this ratio share their phases, unless that would make more bands than this.
_BAND_RATIO, _MOST_BANDS = 1.3, 12
_SNAPSHOTS, _MOST_KEPT_STATES = 12, 64
_RELAXING_SECONDS, _FEWEST_CHAINS = 0.15, 32
# Extra chains start from the best modes with this share of the units redrawn, to show which groups can sit otherwise.
_SHAKEN = 0.25
# Clouds are separate if their centres are this many widths apart. The geometric mean of the two widths keeps a broad
# cloud from passing for a narrow one. No width is under that of about one flipped unit.
_SEPARATION, _LEAST_WIDTH = 6, 1.5
# A planted state may lie this much lower than the lowest energy that a short search finds, relatively.
_HIDDEN_DEPTH = 0.15
# The search for it goes on to this level (two seconds of a core), or until annealing has met its best this often.
_THOROUGH_LEVEL, _REPEATS = 5, 6


@dataclass(frozen=True)
class Phase:
    key: bytes  # stays the same from level to level
    states: np.ndarray  # some of its chains' ±1 states
    hits: float  # as for its modes
    stiff: np.ndarray  # the units that some of its chains held up throughout, and others down


class Catalogue:
    """Each level of the search adds to the one before, and depends only on the seed."""

    def __init__(self, problem: SamplingProblem, band: slice, share: float, colder: Catalogue | None) -> None:
        self.problem, self.band, self._share, self._colder = problem, band, share, colder
        self.beta = float(problem.target_betas[band][-1])
        self._modes: list[Modes] = []
        self._phases: dict[int, list[Phase]] = {}

    @cached_property
    def _search(self) -> ModeSearch:
        return ModeSearch(self.problem, self.beta, self._share)

    def modes(self, level: int) -> Modes:
        while (done := len(self._modes)) <= level:
            hints = self._colder.modes(0) if self._colder else None
            rng = self.problem.generator("modes", self.band.stop, done)
            self._modes.append(self._search.deepened(self._modes[-1] if done else None, done, hints, rng))
        return self._modes[level]

    def seconds_to_deepen(self, level: int) -> float:
        return self._share * annealing_seconds(level + 1) + 0.01

    @property
    def directions(self) -> np.ndarray:
        """Along which slow motion is likeliest."""
        return np.where(self.modes(0).means[:8] < 0, -1, 1)

    def likely_states(self) -> np.ndarray:
        """Draws of all units from the best mode."""
        means = np.resize(self.modes(0).means[0], (_MOST_KEPT_STATES, self.problem.n_free))
        is_up = self.problem.generator("likely states").uniform(-1, 1, means.shape) < means
        return self.problem.system.completed(np.where(is_up, 1, -1).astype(np.int8))

    def thorough_level(self, level: int, log_z: float) -> int:
        """The level at which to stop looking for a deep state with a small basin, which dense models can have."""
        while level < _THOROUGH_LEVEL and not self.problem.is_sparse:
            energies = self.modes(level).annealed
            lowest = energies.min()
            is_repeated = np.count_nonzero(energies <= lowest + 1e-5 * abs(lowest)) >= _REPEATS
            if is_repeated or -self.beta * lowest * (1 + _HIDDEN_DEPTH) < log_z - 10:
                break
            level += 1
        return level

    def phases(self, level: int) -> list[Phase]:
        """With the best mean-field bound first, and last any that only chains from random states fell into."""
        if level not in self._phases:
            modes, rng = self.modes(level), self.problem.generator("phases", self.band.stop, level)
            snapshots = self._relaxed(modes.means, rng)
            extra = len(snapshots) - len(modes.means)
            keys = [mode_key(means, self.problem.system.symmetric) for means in modes.means]
            keys += [mode_key(states[-1], self.problem.system.symmetric) for states in snapshots[len(keys) :]]
            hits, self._phases[level] = np.append(modes.hits, np.zeros(extra)), []
            for members, signs in _clouds(snapshots, self.problem.system.symmetric):
                own = snapshots[members] * signs[:, None, None]
                sums = own.sum(axis=1, dtype=np.int8)
                stiff = (sums.max(axis=0) == _SNAPSHOTS) & (sums.min(axis=0) == -_SNAPSHOTS)
                # A lone unit is redrawn at every sweep, and only seemed to be held.
                stiff &= stiff.sum() > 1 and self.problem.system.graph @ stiff != 0
                states = own[:, ::-1].swapaxes(0, 1).reshape(-1, own.shape[2])
                kept = rng.permutation(states[: max(len(own), _MOST_KEPT_STATES)])[:_MOST_KEPT_STATES]
                self._phases[level].append(Phase(keys[members[0]], kept, max(hits[members].sum(), 1), stiff))
        return self._phases[level]

    def _relaxed(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """States (chain, snapshot, unit) of a chain from each mode, then of shaken ones, then of four random ones."""
        problem = self.problem
        shaken = np.resize(means[:4], (max(_FEWEST_CHAINS - 4 - len(means), 12), problem.n_free))
        means = np.vstack([means, shaken * (rng.random(shaken.shape) > _SHAKEN)])
        starts = np.where(rng.uniform(-1, 1, means.shape) < means, 1, -1)
        replicas = problem.replicas(np.full((len(starts) + 4, 1), self.beta), rng)
        replicas.set_states(np.vstack([starts, independent_spins(rng, 4, problem.n_free, None)]))
        thin = int(np.clip(self._share * _RELAXING_SECONDS / (18 * replicas.sweep_seconds), 2, 10))
        replicas.sweep(6 * thin, between=problem.deadline.check)
        record = replicas.new_record([0], _SNAPSHOTS, thin, states=_SNAPSHOTS)
        replicas.sweep(_SNAPSHOTS * thin, record, problem.deadline.check)
        snapshots = problem.system.free_part(record.state[0])
        if problem.system.symmetric:
            snapshots *= np.where((snapshots * snapshots[:, :1]).sum(axis=2, dtype=np.int32) < 0, -1, 1).astype(
                np.int8
            )[..., None]
        return snapshots


def _clouds(snapshots: np.ndarray, symmetric: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    """The chains of each phase, and the signs that align them with its first."""
    # The first half of a chain gives its mean and the second its cloud, so that noise does not look like distance.
    early, late = np.split(snapshots.astype(np.float32), 2, axis=1)
    with serial_blas:
        projections = (late.reshape(-1, late.shape[2]) @ early.mean(axis=1).T).reshape(*late.shape[:2], -1)
    on_own, left, clouds = np.einsum("ksk->ks", projections), np.arange(len(late)), []
    while len(left):
        on_first, first_on = projections[left, :, left[0]], projections[left[0]][:, left].T
        signs = np.where(symmetric & (on_first.sum(axis=1) < 0), -1, 1).astype(np.int8)
        first, other = on_own[left[0]] - signs[:, None] * first_on, signs[:, None] * on_first - on_own[left]
        widths = np.sqrt(np.maximum(np.std([first, other], axis=2, ddof=1), _LEAST_WIDTH).prod(axis=0))
        same = first.mean(axis=1) - other.mean(axis=1) <= _SEPARATION * widths
        same[0] = True
        clouds.append((left[same], signs[same]))
        left = left[~same]
    return clouds


def catalogues_of(problem: SamplingProblem) -> list[Catalogue]:
    """One for each band, the hottest first."""
    betas, ends = problem.target_betas, [len(problem.target_betas)]
    ratio = max(_BAND_RATIO, (betas[-1] / max(betas[0], problem.system.typical_beta / 30)) ** (1 / _MOST_BANDS))
    while ends[-1]:
        is_hot = betas[ends[-1] - 1] < problem.system.typical_beta / 30
        ends.append(0 if is_hot else int(np.searchsorted(betas, betas[ends[-1] - 1] / ratio)))
    found: list[Catalogue] = []
    for stop, start in zip(ends, ends[1:], strict=False):
        found.append(Catalogue(problem, slice(start, stop), 0.25 if found else 1.0, found[-1] if found else None))
    return found[::-1]

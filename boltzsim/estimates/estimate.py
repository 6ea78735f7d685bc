"""What a round has established: Z = Z_rest + Σ Z_k over the strata k, and the means under those weights."""

from dataclasses import dataclass, field

import numpy as np

from boltzsim.estimates.jackknife import Sums, standard_error
from boltzsim.estimates.phases.catalogue import Catalogue
from boltzsim.estimates.phases.cells import OUTSIDE, Weighing
from boltzsim.estimates.phases.strata import Split
from boltzsim.estimates.population import Population


@dataclass
class Part:
    """A stratum, at the temperatures where it is one."""

    catalogue: Catalogue
    split: Split
    weighing: Weighing
    leader: int
    targets: np.ndarray
    population: Population

    def counts(self, target: int, spins: np.ndarray) -> np.ndarray:
        return self.split.counts(target - self.catalogue.band.start, spins, self.leader)


def in_rest(parts: list[Part], target: int, spins: np.ndarray) -> np.ndarray:
    """Which rows lie in no stratum."""
    for part in parts:
        if target in part.targets:
            return part.split.counts(target - part.catalogue.band.start, spins, OUTSIDE)
    return np.ones(len(spins), bool)


@dataclass
class Estimate:
    """What is known after a round, in the system's units. Arrays run along the temperatures."""

    log_z: np.ndarray  # replicates
    problems: np.ndarray  # the reason of the check that failed, or ""
    systematic_error: np.ndarray  # of ln Z, beyond what the replicates show
    shortfall: np.ndarray  # how many times the work so far the failed checks seem to need
    lower: np.ndarray  # a bound on ln Z that holds however badly the chains mixed
    unchecked: np.ndarray  # the share of Z that was not checked, and the share of a variance
    shares: np.ndarray  # replicates, (replicate, part, temperature): of the rest, then of each stratum
    rounding: np.ndarray
    rest: Population
    parts: list[Part]
    stiff: np.ndarray  # (temperature, free unit): those that a chain can be stuck on
    independent: np.ndarray  # the independent chains behind the means
    method_passes: np.ndarray  # whether the method itself passes its checks, outside the strata
    may_overshoot: bool  # as for the method's report
    means: Sums = field(default_factory=dict)  # replicates of what was measured
    draws: np.ndarray = field(default_factory=lambda: np.ones((2, 1)))  # of totals and of states, behind the means

    @property
    def error(self) -> np.ndarray:
        return np.hypot(standard_error(self.log_z), self.systematic_error)

    def in_rest(self, target: int, spins: np.ndarray) -> np.ndarray:
        return in_rest(self.parts, target, spins)

    @property
    def passed(self) -> np.ndarray:
        return self.problems == ""

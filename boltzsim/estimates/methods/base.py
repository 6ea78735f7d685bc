"""What a sampled method must provide. It runs in rounds of growing size, which depend on the seed and not the clock."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from boltzsim.estimates.jackknife import Sums
from boltzsim.estimates.phases.catalogue import Catalogue
from boltzsim.estimates.population import Population
from boltzsim.estimates.problem import SamplingProblem

# Takes from a population its states in the phases that are weighed apart.
Outside = Callable[[Population], Population]
# Endless batches of independent ±1 rows over the free units.
Stream = Iterator[np.ndarray]


@dataclass
class Report:
    """What a method knows of the states outside those phases. Arrays run along the temperatures."""

    log_z: np.ndarray  # replicates
    population: Population  # whose weights add up to that Z
    evidence: dict[str, Any]  # for the checks
    independent: np.ndarray  # how many of its states have independent histories
    plausible_log_z: np.ndarray  # how high ln Z may be if a check fails
    shortfall: np.ndarray | float = 1.5  # how many times the work so far the checks seem to need
    systematic_error: np.ndarray | float = 0.0  # of ln Z, beyond what the replicates show
    lower: np.ndarray | float = -np.inf  # a bound on the whole ln Z that holds however badly the chains mixed
    may_overshoot: bool = True  # whether, if a check fails, it can overrate a phase by more than its error


class Method(ABC):
    name: str
    gives_log_z = True
    # Whether its chains pass between phases, so that their shares of the chains are their weights.
    weighs_phases = True
    # Whether it has just thrown its rounds away, to go on at better temperatures; and whether it ever does.
    restarted = may_restart = False
    # Whether it could be misled by a deep state that only a long search finds.
    needs_search = True
    # With more phases than this, its chains are too few to show what strata leave out.
    most_phases = np.inf
    # No method finishes in much less than this many times its first round.
    least_work = 20.0
    length: int  # sweeps that each chain has had to settle
    work: float  # sweeps of single chains in the last round

    def __init__(self, problem: SamplingProblem, catalogues: list[Catalogue]) -> None:
        self.problem, self.catalogues = problem, catalogues

    @property
    @abstractmethod
    def next_seconds(self) -> float:
        """The next round's work, in estimated seconds of one core."""

    @abstractmethod
    def run_round(self, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def report(self, outside: Outside) -> Report: ...

    def own_means(self) -> tuple[Sums, np.ndarray] | None:
        """As `Accumulator.means`, if the method measures as it goes. Otherwise its states are swept on and measured."""
        return None

    def stream(self, wanted: int, rng: np.random.Generator) -> Stream:
        """Independent states at the only temperature, of which about `wanted` will be taken."""
        raise NotImplementedError(f"{self.name} gives no independent states")

"""Plain Gibbs chains at the temperatures asked for, for samples and averages where ln Z is known or not needed.

Chains start in every known phase and from random states. If they all come to agree, unit by unit, then no barrier
between those starts is left, and their states follow the model (Gelman and Rubin 1992).
"""

import numpy as np

from boltzsim.estimates.independent import thinned
from boltzsim.estimates.jackknife import GROUPS
from boltzsim.estimates.methods.base import Method, Outside, Report, Stream
from boltzsim.estimates.mixing import BLOCK_DRAWS, pilot, pilot_draws, sweeps_between_draws
from boltzsim.estimates.phases.catalogue import Catalogue
from boltzsim.estimates.population import Population, pack
from boltzsim.estimates.problem import SamplingProblem

_MOST_CHAINS = 8 * GROUPS


class Gibbs(Method):
    name = "gibbs"
    least_work = 2.0  # Where plain chains will do, the first round often shows it.
    gives_log_z = False

    def __init__(self, problem: SamplingProblem, catalogues: list[Catalogue]) -> None:
        super().__init__(problem, catalogues)
        self.length, self._thin, self._chains, self._level = 0, 1, GROUPS, -1

    @property
    def next_seconds(self) -> float:
        replicas = self._chains * len(self.problem.target_betas)
        return 2 * self._thin * pilot_draws(self._chains) * self.problem.sweep_seconds(replicas)

    def _start(self, rng: np.random.Generator) -> None:
        """The deepest search that the system calls for comes first, since no ln Z will expose a missed phase."""
        problem, starts = self.problem, []
        for catalogue in self.catalogues:
            phases = catalogue.phases(catalogue.thorough_level(0, catalogue.modes(0).log_z_guess))
            starts += [np.array([phase.states[-1] for phase in phases])] * (catalogue.band.stop - catalogue.band.start)
        self._chains = min(GROUPS * (1 + max(map(len, starts)) // GROUPS), _MOST_CHAINS)
        self._replicas = problem.replicas(np.tile(problem.target_betas, (self._chains, 1)), rng, swapping=False)
        spins = np.stack([np.resize(rows, (self._chains, problem.n_free)) for rows in starts], axis=1)
        spins[-GROUPS // 4 :] = 2 * rng.integers(2, size=spins[-GROUPS // 4 :].shape, dtype=np.int8) - 1
        self._replicas.set_states(spins.reshape(-1, problem.n_free))
        self._replicas.sweep(BLOCK_DRAWS, between=problem.deadline.check)

    def run_round(self, rng: np.random.Generator) -> None:
        if not self.length:
            self._start(rng)
        problem, replicas, rungs = self.problem, self._replicas, np.arange(len(self.problem.target_betas))
        self._evidence = pilot(problem, replicas, rungs, self._thin, self.catalogues[-1].directions)
        self._spacing = sweeps_between_draws(self._evidence["time_per_block"][0], self._thin)
        self.length, self.work = replicas.done, self._thin * pilot_draws(self._chains) * replicas.betas.size
        self._thin *= 2
        energy = replicas.energies().T
        packed = pack(problem.system.free_part(replicas.states(rungs)))
        self._population = Population(np.full(energy.shape, -np.log(self._chains)), energy, packed)

    def report(self, outside: Outside) -> Report:
        population, time = self._population, self._evidence["time_per_block"]
        chains = np.full(len(time), float(self._chains))
        # Chains that are stuck look the same however long they run.
        return Report(population.log_z, population, self._evidence, chains, 0 * time, 1.5 + 100 * time**3)

    def stream(self, wanted: int, rng: np.random.Generator) -> Stream:
        return thinned(self.problem, self._replicas, self._spacing, wanted)

"""The ground state of a model without frustration (Toulouse, Commun. Phys. 2, 115, 1977), however large.

A state with J_ij s_i s_j >= 0 on every bond and h_i s_i >= 0 on every site minimizes each term of the energy. If there
is one, aligning each spin with its neighbours along a spanning tree finds it or its reverse.
"""

from typing import Self

import numpy as np

from boltzsim.exact.solver import Problem, Request, Runner, Solver
from boltzsim.kernels.graphs.walks import aligned_spins


class Unfrustrated(Solver):
    name, size, tasks = "alignment", "no bond is frustrated", ("ground",)
    seconds, memory, unrivalled = 0.0, 0.0, True

    def __init__(self, problem: Problem, spins: np.ndarray) -> None:
        super().__init__(problem)
        self._spins = spins

    @classmethod
    def offer(cls, problem: Problem, request: Request, seconds_to_beat: float) -> Self | None:
        graph, spins = problem.graph, aligned_spins(problem.graph, problem.walk[0])
        if (graph.data * spins[graph.indices] * spins.repeat(problem.degrees) < 0).any():
            return None
        return next((cls(problem, state) for state in (spins, -spins) if (state * problem.fields >= 0).all()), None)

    def _ground(self, run: Runner) -> np.ndarray:
        return self._spins

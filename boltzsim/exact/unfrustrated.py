"""A state that satisfies every bond and every field is a ground state, however large the model."""

import numpy as np

from boltzsim.exact.solver import Problem, Runner, Solver
from boltzsim.kernels.graphs.walks import aligned_spins


def satisfying_spins(problem: Problem) -> np.ndarray | None:
    """Such a state of a connected problem, if it has one."""
    graph, spins = problem.graph, aligned_spins(problem.graph, problem.walk[0])
    if (graph.data * spins[graph.indices] * spins.repeat(problem.degrees) < 0).any():
        return None
    return next((state for state in (spins, -spins) if (state * problem.fields >= 0).all()), None)


class Unfrustrated(Solver):
    name, size = "alignment", "no bond is frustrated"
    seconds = memory = 0.0
    can_sample = False

    def __init__(self, problem: Problem, spins: np.ndarray) -> None:
        super().__init__(problem)
        self._spins = spins

    def _ground(self, run: Runner) -> np.ndarray:
        return self._spins

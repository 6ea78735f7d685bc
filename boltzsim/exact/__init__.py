"""Exact solvers. `choose` picks the cheapest for a model and a task, or refuses with the cost."""

from boltzsim.exact.choice import choose
from boltzsim.exact.solver import Problem, Solver, TooCostly

__all__ = ["Problem", "Solver", "TooCostly", "choose"]

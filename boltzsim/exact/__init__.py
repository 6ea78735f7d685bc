"""Exact solvers. `choose` picks the cheapest for a model and a task, or refuses with the cost."""

from boltzsim.exact.choice import choose
from boltzsim.exact.solver import Solver, TooCostly

__all__ = ["Solver", "TooCostly", "choose"]

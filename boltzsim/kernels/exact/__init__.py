"""The inner loops of the exact solvers."""

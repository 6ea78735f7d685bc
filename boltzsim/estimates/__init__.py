"""The questions, `log_z`, `thermodynamics` and `sample`: they choose a method, and check its answer."""

"""Monte Carlo sweeps: a file for each memory layout, and the compiled loops that drive them."""

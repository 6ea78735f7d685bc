"""Gibbs sampling, tempering and annealing on one replica interface. They do exactly what is asked."""

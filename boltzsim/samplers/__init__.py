"""Gibbs sampling, tempering and annealing on one chain contract. They do exactly what is asked."""

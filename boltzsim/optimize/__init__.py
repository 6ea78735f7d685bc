"""Searches for low energies: ground states, and recall in a Hopfield net."""

"""Colourings, searches and orderings of a graph in CSR form."""

"""A function run over a grid of parameters: serially, in a pool or on a cluster, and stored as it goes."""

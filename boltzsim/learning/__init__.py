"""Training, likelihoods and comparisons of models."""

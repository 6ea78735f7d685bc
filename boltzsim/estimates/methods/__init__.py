"""The sampled methods. Each runs and tunes itself; `estimates.checks` judges it."""

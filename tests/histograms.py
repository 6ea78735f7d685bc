"""Whole state histograms against enumeration. Each comparison is a false alarm with probability FALSE_ALARM."""

import naive
import numpy as np
from scipy.stats import chi2, norm

import boltzsim as bs

FALSE_ALARM = 1e-5


def p_value(model, kT, states):
    """Pearson's test of independent states, with the rare ones pooled."""
    expected = naive.probabilities(model, kT) * len(states)
    counts = np.bincount(naive.state_index(states), minlength=len(expected))
    rare = expected < 10
    expected, counts = (np.append(column[~rare], column[rare].sum() + 1e-9) for column in (expected, counts))
    return chi2.sf(((counts - expected) ** 2 / np.maximum(expected, 10)).sum(), len(expected) - 1)


def gibbs_p_value(model, kT, **options):
    states = bs.gibbs(model, kT=kT, chains=8000, warmup=150, draws=1, seed=1, **options).state.values[:, 0]
    return p_value(model, kT, states)


def tempering_p_value(model, ladder, **options):
    """The worst rung's, corrected for their number."""
    run = bs.parallel_tempering(model, kT=ladder, ladder=ladder, chains=5000, warmup=100, draws=1, seed=2, **options)
    return len(ladder) * min(p_value(model, kT, run.state.sel(kT=kT).values[:, 0]) for kT in ladder)


def ais_p_value(model, kT, **options):
    """The weight that lands on a state must be its Boltzmann factor. The worst of the common ones and their sum."""
    run = bs.ais(model, kT=kT, chains=20_000, steps=4, seed=3, **options)
    chances = naive.probabilities(model, kT)
    common = np.flatnonzero(chances > 0.01)
    weights = np.exp(run.log_weight.values - naive.log_z(model, kT))
    landed = np.column_stack([weights[:, None] * (naive.state_index(run.last_state)[:, None] == common), weights])
    scores = (landed.mean(axis=0) - [*chances[common], 1]) / (landed.std(axis=0) / np.sqrt(len(weights)))
    return 2 * len(scores) * norm.sf(abs(scores).max())

"""Keeps a Boltzmann machine from growing a mode that its chains never visit.

Scouts are chains that keep restarting from random states, and so fall into whatever modes there are. Each offers one
state, drawn from q_k: independent units with the scout's inputs. These and the N chains are pooled by multiple
importance sampling (Veach and Guibas 1995), in which a state x weighs 1 / (N + Σ_k q_k(x) / p(x)). A mode that no chain
is in then enters the gradient with its own weight, at every update, as soon as that stops being negligible.
"""

import numpy as np

from boltzsim.learning.parameters import Parameters
from boltzsim.learning.sums import softplus


def pooled(
    parameters: Parameters, chains: np.ndarray, scouts: np.ndarray, entropy: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The chains and the scouts' offers, with their shares. `entropy` is that of the chains' own phases."""
    weights, biases = parameters.weights.astype(np.float32), parameters.biases.astype(np.float32)
    inputs = scouts.astype(np.float32) @ weights + biases
    states = np.vstack([chains, rng.logistic(size=inputs.shape) < inputs], dtype=np.float32)
    log_p = np.einsum("ij,ij->i", states @ (weights / 2), states) + states @ biases
    log_ratios = states @ inputs.T - softplus(inputs).sum(axis=1) - log_p[:, None]
    # ln Z is the entropy plus the mean of -E. That entropy may be stale, but q / p cannot average over 1 in the chains.
    peak = log_ratios[: len(chains)].max()
    highest = -peak - np.log(np.exp(np.maximum(log_ratios[: len(chains)] - peak, -60)).mean())
    log_ratios += min(entropy + log_p[: len(chains)].mean(), highest)
    shares = 1 / (len(chains) + np.exp(np.clip(log_ratios, -30, 30)).sum(axis=1))
    return states, shares / shares.sum()

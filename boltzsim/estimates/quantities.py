"""From means to the quantities that users see, with errors."""

import numpy as np

from boltzsim.estimates.accumulators import Probe
from boltzsim.estimates.jackknife import Estimate, Sums, standard_error
from boltzsim.estimates.problem import Question
from boltzsim.models.parameters import BINARY

THERMAL = ("energy", "entropy", "heat_capacity")
MAGNETIC = ("magnetization", "abs_magnetization", "susceptibility", "binder")

# Values and standard errors, with the temperatures along the first axis.
Quantities = dict[str, tuple[np.ndarray, np.ndarray]]


def unknown(probe: Probe, n_kT: int) -> Quantities:
    """NaN for everything that the probe measures."""
    n_units = probe.model.n_units
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(THERMAL + MAGNETIC, ()) | {"unit_mean": (n_units,)}
    if probe.correlations:
        shapes["correlation"] = (n_units, n_units)
    for name, shape in probe.shapes.items():
        shapes[name] = shapes[f"{name}_variance"] = shape
    return {name: (np.full((n_kT, *shape), np.nan), np.full((n_kT, *shape), np.nan)) for name, shape in shapes.items()}


def thermal_quantities(question: Question, estimate: Estimate) -> Quantities:
    """Energy, entropy and heat capacity at each stop."""
    system, betas, energy = question.system, question.stops, estimate.means["energy"]
    capacity = betas**2 * np.maximum(estimate.means["energy2"] - energy**2, 0)
    # An excitation too rare to turn up in the draws would still move the means by about this many kT.
    draws = estimate.draws[0]
    unseen = np.log(draws) / draws
    shift = np.hypot(unseen, question.rounding)
    entropy_error = np.hypot(standard_error(estimate.log_z + betas * energy), np.hypot(estimate.doubt, shift))
    return {
        "energy": (
            system.scale * energy[0] + system.offset,
            system.scale * np.hypot(standard_error(energy), shift / betas),
        ),
        "entropy": (estimate.log_z[0] + betas * energy[0], entropy_error),
        "heat_capacity": (capacity[0], np.hypot(standard_error(capacity), unseen * np.log(draws))),
    }


def state_values(probe: Probe, means: Sums, kT: np.ndarray, symmetric: bool) -> Sums:
    """Whatever follows from the given means of ±1 spins. Their last axes are (kT, ...); any before are kept."""
    model, values = probe.model, {}
    if "m" in means:
        values["magnetization"] = means["m"] * (not symmetric)
    if "m2" in means:
        values["abs_magnetization"] = means["abs_m"]
        values["susceptibility"] = model.n_visible * np.maximum(means["m2"] - means["abs_m"] ** 2, 0) / kT
        with np.errstate(invalid="ignore", divide="ignore"):
            values["binder"] = 1 - means["m4"] / (3 * means["m2"] ** 2)
    if "unit_mean" in means:
        spins = means["unit_mean"] * (not symmetric)
        values["unit_mean"] = (1 + spins) / 2 if model.values == BINARY else spins
        if "correlation" in means:
            pairs = means["correlation"]
            values["correlation"] = (
                (1 + spins[..., :, None] + spins[..., None, :] + pairs) / 4 if model.values == BINARY else pairs
            )
    for name in probe.shapes:
        if (mean := means.get(f"observed {name}")) is not None:
            values[name], values[f"{name}_variance"] = mean, np.maximum(means[f"squared {name}"] - mean**2, 0)
    return values


def state_quantities(
    probe: Probe, means: Sums, draws: tuple[float, float], kT: np.ndarray, symmetric: bool
) -> Quantities:
    """The same from replicates. No error is below what one more draw, of another value, would change."""
    n_visible = probe.model.n_visible
    one_flip = 2 / n_visible / max(draws[0], 1)
    unseen = {
        "magnetization": one_flip * (not symmetric),
        "abs_magnetization": one_flip,
        "susceptibility": 2 * one_flip / kT,
    }
    unseen |= {"binder": one_flip / n_visible, "unit_mean": 2 / draws[1] * (not symmetric), "correlation": 2 / draws[1]}
    values = state_values(probe, means, kT, symmetric)
    return {name: (value[0], np.hypot(standard_error(value), unseen.get(name, 0))) for name, value in values.items()}

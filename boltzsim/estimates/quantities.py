"""From means to the quantities that users see, with their errors.

Heat capacity is var(E) / kT², entropy ln Z + ⟨E⟩ / kT, susceptibility n var(|m|) / kT, and Binder's cumulant (1981)
1 - ⟨m⁴⟩ / 3⟨m²⟩². The jackknife cannot know of what was never drawn, so each error also allows for one more draw that
is unlike the others. Where chains can get stuck, that is one more chain.
"""

import numpy as np

from boltzsim.estimates.accumulators import Measurements
from boltzsim.estimates.estimate import Estimate
from boltzsim.estimates.jackknife import Sums, standard_error
from boltzsim.estimates.problem import SamplingProblem
from boltzsim.models.parameters import BINARY

THERMAL = ("energy", "entropy", "heat_capacity")
MAGNETIC = ("magnetization", "abs_magnetization", "susceptibility", "binder")
# An event that is expected 14 times fails to turn up once in a million runs. With this allowance, that is 6 errors.
_UNSEEN_EVENTS = 2.4
# Values and standard errors, with the temperatures along the first axis.
Quantities = dict[str, tuple[np.ndarray, np.ndarray]]


def unknown(measurements: Measurements, n_kT: int) -> Quantities:
    """NaN for everything that is measured."""
    n_units = measurements.model.n_units
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(THERMAL + MAGNETIC, ()) | {"unit_mean": (n_units,)}
    if measurements.correlations:
        shapes["correlation"] = (n_units, n_units)
    for name, shape in measurements.shapes.items():
        shapes[name] = shapes[f"{name}_variance"] = shape
    return {name: (np.full((n_kT, *shape), np.nan), np.full((n_kT, *shape), np.nan)) for name, shape in shapes.items()}


def heat_capacity_of(problem: SamplingProblem, estimate: Estimate) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Its value, its error, and the part of that error that more draws are sure to shrink."""
    capacity = problem.target_betas**2 * np.maximum(estimate.means["energy2"] - estimate.means["energy"] ** 2, 0)
    # An excitation that turns up once in N draws has an energy of about ln N.
    draws = _fresh_draws(estimate)
    measured = np.hypot(standard_error(capacity), estimate.unchecked[1] * capacity[0])
    return capacity[0], np.hypot(measured, np.log(draws) ** 2 / draws), measured


def _fresh_draws(estimate: Estimate) -> np.ndarray:
    draws = estimate.draws[0]
    return np.maximum(np.where(estimate.stiff.any(axis=1), np.minimum(estimate.independent, draws), draws), np.exp(2))


def observed_allowance(estimate: Estimate) -> np.ndarray:
    """For an observable's mean, in its standard deviations, and for its variance, relatively."""
    return 1 / np.minimum(_fresh_draws(estimate), estimate.draws[1]) + estimate.unchecked[1]


def thermal_quantities(problem: SamplingProblem, estimate: Estimate) -> Quantities:
    system, betas, energy = problem.system, problem.target_betas, estimate.means["energy"]
    (capacity, capacity_error, _), draws = heat_capacity_of(problem, estimate), _fresh_draws(estimate)
    unchecked = np.sqrt(estimate.unchecked.prod(axis=0) * capacity)
    shift = np.linalg.norm([np.log(draws) / draws, problem.rounding, unchecked], axis=0)
    entropy = estimate.log_z + betas * energy
    return {
        "energy": (
            system.scale * energy[0] + system.offset,
            system.scale * np.hypot(standard_error(energy), shift / betas),
        ),
        "entropy": (entropy[0], np.linalg.norm([standard_error(entropy), estimate.systematic_error, shift], axis=0)),
        "heat_capacity": (capacity, capacity_error),
    }


def state_values(measurements: Measurements, means: Sums, kT: np.ndarray, symmetric: bool) -> Sums:
    """Whatever follows from the given means of ±1 spins. Their last axes are (kT, ...); any before are kept."""
    model, values = measurements.model, {}
    if "m" in means:
        values["magnetization"] = means["m"] * (not symmetric)
    if "m2" in means:
        values["abs_magnetization"] = means["abs_m"]
        values["susceptibility"] = (
            model.n_visible * means.get("abs_m_variance", np.maximum(means["m2"] - means["abs_m"] ** 2, 0)) / kT
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            values["binder"] = 1 - means["m4"] / means["m2"] / means["m2"] / 3
    if "unit_mean" in means:
        spins = means["unit_mean"] * (not symmetric)
        values["unit_mean"] = (1 + spins) / 2 if model.values == BINARY else spins
        if "correlation" in means:
            pairs = means["correlation"]
            values["correlation"] = (
                (1 + spins[..., :, None] + spins[..., None, :] + pairs) / 4 if model.values == BINARY else pairs
            )
    for name in measurements.shapes:
        if (mean := means.get(f"observed {name}")) is not None:
            values[name], values[f"{name}_variance"] = mean, np.maximum(means[f"squared {name}"] - mean**2, 0)
    return values


def in_own_units(measurements: Measurements, quantities: Quantities) -> Quantities:
    """Undo the centring of the observables."""
    for name in measurements.shapes.keys() & quantities.keys():
        size = measurements.sizes[name]
        (value, error) = quantities[name]
        (variance, spread) = quantities[f"{name}_variance"]
        with np.errstate(over="ignore"):
            quantities[name] = measurements.centres[name] + size * value, size * error
            quantities[f"{name}_variance"] = size * variance * size, size * spread * size
    return quantities


def _effective_states(estimate: Estimate) -> np.ndarray:
    """How many independent states each unit's mean is worth, (kT, unit): by its own error, or the typical unit's."""
    means, draws = estimate.means["unit_mean"], estimate.draws[1][:, None]
    variance = 1 - means[0] ** 2
    own = np.where(variance * draws > 40, variance / np.maximum(standard_error(means) ** 2, 1e-300), draws).clip(
        1, draws
    )
    return np.minimum(own, np.median(own, axis=1, keepdims=True))


def state_quantities(problem: SamplingProblem, estimate: Estimate) -> Quantities:
    """The same from replicates."""
    measurements, system = problem.measurements, problem.system
    assert measurements is not None
    kT, n, asymmetric = system.scale / problem.target_betas, system.n_visible, not system.symmetric
    values = state_values(measurements, estimate.means, np.ones(1), system.symmetric)
    stiff = np.zeros((len(kT), system.n_units), bool)
    stiff[:, system.free] = estimate.stiff
    chains, (share, far_share) = np.maximum(estimate.independent, 1), estimate.unchecked

    # The unlike draw has one unit flipped, and the unlike chain about the root of the number of stiff ones.
    flips = np.sqrt(stiff[:, :n].sum(axis=1))
    spread = np.sqrt(np.maximum(estimate.means["m2"][0] - estimate.means["m"][0] ** 2 * asymmetric, 0))
    abs_spread, mean_share = np.sqrt(values["susceptibility"][0] / n), np.sqrt(share * far_share)
    shift = 2 / n * (1 / estimate.draws[0] + flips / chains)
    squared = 4 / n**2 * (1 / estimate.draws[0] + flips**2 / chains)
    unseen = np.maximum((system.held == 0) * _UNSEEN_EVENTS / _effective_states(estimate), stiff / chains[:, None])
    units = 2 * (unseen + (system.held == 0) * share[:, None])
    units *= np.ptp(measurements.model.values) / 2
    m2 = np.maximum(estimate.means["m2"][0], 1e-300)
    allowances = {
        "magnetization": (shift + mean_share * spread) * asymmetric,
        "abs_magnetization": shift + mean_share * abs_spread,
        "susceptibility": n * (squared + far_share * abs_spread**2),
        "binder": np.minimum((squared + far_share * abs_spread**2) / m2, 1) + share / 3,
        "unit_mean": units * asymmetric,
    }
    if "correlation" in values:
        allowances["correlation"] = np.maximum(units[:, :, None], units[:, None, :])
    for name, shape in measurements.shapes.items():
        rare = observed_allowance(estimate).reshape(-1, *(1,) * len(shape))
        variance = values[f"{name}_variance"][0]
        allowances[name], allowances[f"{name}_variance"] = rare * np.sqrt(variance), rare * variance
    found = {name: (value[0], np.hypot(standard_error(value), allowances[name])) for name, value in values.items()}
    found["susceptibility"] = found["susceptibility"][0] / kT, found["susceptibility"][1] / kT
    return in_own_units(measurements, found)

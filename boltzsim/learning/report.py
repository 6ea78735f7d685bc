"""The verdict on a fit, from its measured likelihood and moments, and the words that go with it."""

from typing import NamedTuple

import numpy as np

from boltzsim.core.results import CONVERGED, FAILED, IMPRECISE
from boltzsim.learning.objectives import pseudo_likelihood
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Moments, Parameters
from boltzsim.learning.settings import SAMPLED_METHODS, Settings
from boltzsim.learning.verification import Measured
from boltzsim.models.parameters import Labels

# Limits on the largest derivative of the penalised likelihood, which without a penalty is the moment gap.
_EXACT_TOLERANCE, _SAMPLED_TOLERANCE = 1e-3, 1e-2
_WRONG = 0.15  # A model whose mean or mean product is this far off describes other data.
_ERRORS, _MOST_EXCUSED = 4, 0.02  # Noise excuses this many errors, but not a gap of any size.
_WORDS = {
    (1, 1): "on together",
    (0, 0): "off together",
    (1, 0): "on and off respectively",
    (0, 1): "off and on respectively",
}


class Report(NamedTuple):
    method_used: str
    l1: float
    l2: float
    best_update: int
    moment_gap: float
    moment_gap_err: float
    converged: bool
    status: str
    reason: str


def _slopes(gaps: Moments, parameters: Parameters, settings: Settings, constant: np.ndarray) -> Moments:
    """The sizes of the penalised objective's derivatives, leaving out the units of constant columns."""
    weights, l1 = parameters.weights, settings.l1
    pairs, means = gaps.pairs - settings.l2 * weights, abs(gaps.means)
    pairs = abs(pairs - np.where(weights, l1 * np.sign(weights), np.clip(pairs, -l1, l1)))
    pairs[constant] = means[constant] = 0
    if not parameters.restricted:
        pairs[:, constant] = 0
    return Moments(pairs, means)


def advice(settings: Settings) -> str:
    if settings.method == "pseudolikelihood":
        return 'the pseudo-likelihood does not weigh modes, so try method="auto"'
    if settings.method in ("cd", "tempering"):
        return 'try method="auto", or more updates'
    return "try more updates, or leave them out and give a time_limit" + ', with method="auto"' * (
        settings.method == "pcd"
    )


def verdict(measured: Measured, data: Observations, settings: Settings) -> tuple[str, str]:
    """The status, and its reason."""
    slopes = _slopes(measured.gaps, measured.parameters, settings, data.constant_columns)
    noise = Moments(*(_ERRORS * errors for errors in measured.gap_errors))

    def beyond(allowed: Moments) -> float:
        return max(part.max(initial=0) for part in slopes.plus(allowed, -1))

    if beyond(noise) > _WRONG:
        return FAILED, f"a moment of the model is {measured.gaps.worst():.2g} away from the data's; {advice(settings)}"
    if measured.missed > _ERRORS * measured.log_likelihood_err:
        return FAILED, "a narrow mode that no chain finds holds most of the weight; try a larger l2"
    if measured.unchecked:
        return (
            IMPRECISE,
            f"{measured.unchecked}, so moment_gap is rough and a mode may be hidden; a time_limit allows a check",
        )
    excess, tolerance = beyond(Moments(*(np.minimum(part, _MOST_EXCUSED) for part in noise))), _EXACT_TOLERANCE
    if settings.method == "pseudolikelihood":
        own = pseudo_likelihood(data)(measured.parameters)[1]
        excess = (slopes := _slopes(own, measured.parameters, settings, data.constant_columns)).worst()
    elif settings.method in SAMPLED_METHODS:
        # Two standard errors of the data's own least certain moment.
        tolerance = max(_SAMPLED_TOLERANCE, data.size**-0.5)
    if excess > tolerance >= beyond(noise) and settings.method != "pseudolikelihood":
        error = measured.gap_errors.worst()
        return IMPRECISE, f"the check, with errors of {error:.2g}, is too coarse to tell; a time_limit refines it"
    if excess > tolerance:
        more = "try more updates" if settings.method == "pseudolikelihood" else advice(settings)
        return IMPRECISE, f"the gradient is still {slopes.worst():.3g}, over {tolerance:.3g}; {more}"
    return CONVERGED, ""


def infinite_couplings(shape: Parameters, data: Observations, labels: Labels) -> str:
    """Words for the pairs whose maximum-likelihood coupling does not exist, if there are any."""
    if shape.restricted or not len(missing := data.missing_patterns):
        return ""
    i, j, a, b = missing[0].tolist()
    names = labels or range(shape.n_visible)
    others = len(np.unique(missing[:, :2], axis=0)) - 1
    never = f"units {names[i]!r} and {names[j]!r} are never {_WORDS[a, b]}"
    more = f" (nor for {others:,} more {'pair' if others == 1 else 'pairs'})" if others else ""
    return f"{never}, so no finite coupling between them fits the data{more}"


def report_on(
    measured: Measured, status: str, reason: str, update: int, data: Observations, settings: Settings, labels: Labels
) -> Report:
    """Adds the notes on the data to a verdict."""
    notes, l1, l2 = [reason] * bool(reason), float(np.max(settings.l1)), float(np.ravel(settings.l2)[0])
    if infinite := infinite_couplings(measured.parameters, data, labels):
        status = IMPRECISE if status == CONVERGED and not (l1 or l2) else status
        notes.append(
            f"{infinite}: " + ("the penalty sets its size" if l1 or l2 else "its size is arbitrary without l2")
        )
    if np.ndim(settings.l2):
        notes.append(
            f"{data.exclusions.sum() // 2:,} pairs of columns that exclude each other have only a weak penalty"
        )
    if not data.is_sample and len(data.rows) < 2**measured.parameters.n_visible:
        notes.append("the rows were taken for patterns to learn by heart, not for a sample")
    if len(constant := data.constant_columns):
        named = ", ".join(repr(labels[column] if labels else int(column)) for column in constant[:5])
        notes.append(f"constant columns, which say nothing of their couplings: {named}{', ...' * (len(constant) > 5)}")
    gap, error = measured.gaps.worst(), measured.gap_errors.worst()
    return Report(settings.method, l1, l2, update, gap, error, status == CONVERGED, status, "; ".join(notes))

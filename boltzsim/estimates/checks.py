"""Every check that an estimate must pass, and the one table of their thresholds.

A check is a pure function from numbers to a verdict: true at each temperature where it fails. A method only reports
evidence, as arrays by name, and `judge` applies each check whose arguments are all among it.
"""

from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any

import numpy as np

# Thresholds. The rates of false alarms are for one temperature and round, with errors from 32 groups.
AGREEMENT = 3.5  # Two estimates agree within this many errors of their difference. False alarms: 1 in 2,000.
EFFECTIVE_SHARE = 0.3  # The least effective sample size of annealing weights: a variance of 1.2 in their logarithms.
EARLIER_EFFECTIVE_SHARE = 0.1  # The same for the round before, which was about half as long.
FEWEST_EFFECTIVE_CHAINS = 16  # Fewer fill too few of the 32 groups for their spread to be an error.
FEWEST_PASSES = 8  # Hot-to-cold passes of each ladder, however short it is. All 16 then bring over 100 fresh states.
TIMES_PER_GROUP = 6  # A stretch of chain lasts this many autocorrelation times, so neighbours correlate under 10%.
TIMES_PER_PILOT = 4  # The same for a block of a pilot run. A time that fits so often is underestimated by under 15%.
BETWEEN_CHAINS = 5.0  # Chains differ by under this many normal errors. False alarms: 1 in 300 for 10,000 units.
LARGEST_UNCHECKED_SHARE = 0.1  # Of Z or of a variance. Up to here an unchecked part counts, in full, as error.
COARSEST_ROUNDING = 0.02  # In kT: float32's rounding of one term, which moves a probability by as much.
COARSEST_EXACT_ROUNDING = 1e-8  # The same for float64, in a value that is called exact.

CHECKS: dict[Callable[..., Any], str] = {}


def check(reason: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        CHECKS[function], function.needs = reason, tuple(signature(function).parameters)
        return function

    return register


def judge(evidence: Mapping[str, Any], n_temperatures: int) -> np.ndarray:
    """For each temperature, the reason of the first check that fails, or ""."""
    problems = np.full(n_temperatures, "", object)
    for function, reason in CHECKS.items():
        needs = function.needs  # type: ignore[attr-defined]
        if all(name in evidence for name in needs):
            with np.errstate(invalid="ignore"):
                problems[function(*(evidence[name] for name in needs)) & (problems == "")] = reason
    return problems


def exceeds(difference: Any, *errors: Any) -> Any:
    """Whether a difference is too far above 0 for these independent errors."""
    return difference > AGREEMENT * np.sqrt(sum(np.square(error) for error in errors))


# Annealing weights


@check(f"the effective sample size of the annealing weights is under {EFFECTIVE_SHARE:.0%} of the chains")
def uneven_weights(effective_chains: Any, chains: Any) -> Any:
    return effective_chains < np.maximum(EFFECTIVE_SHARE * chains, FEWEST_EFFECTIVE_CHAINS)


@check("the annealing weights were still very uneven in the round before, so the last may only have been lucky")
def uneven_earlier_weights(earlier_effective_chains: Any, earlier_chains: Any) -> Any:
    return earlier_effective_chains < EARLIER_EFFECTIVE_SHARE * earlier_chains


# Tempering ladders


@check("too few replicas came down the ladder from the hot end")
def too_few_passes(passes: Any, rungs: Any) -> Any:
    """Each ladder completes at least as many hot-to-cold passes as it has rungs."""
    return passes < np.maximum(rungs, FEWEST_PASSES)


@check("some replicas never reached the hot end of the ladder")
def stuck_replicas(stuck_share: Any) -> Any:
    return stuck_share > 0


# Chains at fixed temperatures


@check("chains that started hot and chains that started cold disagree")
def hysteresis(hot_minus_cold: Any, hot_minus_cold_error: Any) -> Any:
    return exceeds(abs(hot_minus_cold), hot_minus_cold_error)


@check("the chains relax too slowly at some temperature")
def slow_relaxation(time_per_group: Any) -> Any:
    """`time_per_group` is the autocorrelation time over the length of a group's stretch."""
    return TIMES_PER_GROUP * time_per_group > 1


@check("chains from different starts disagree, on some unit or on a total")
def unmixed_chains(time_per_block: Any, chain_spread: Any) -> Any:
    """`chain_spread` is how much more the chains' means differ than that time explains, as a normal score."""
    return (TIMES_PER_PILOT * time_per_block > 1) | (chain_spread > BETWEEN_CHAINS)


# Every method


@check("there was no time to confirm the last round by another")
def unconfirmed(confirming_rounds: Any) -> Any:
    return confirming_rounds < 1


@check("the estimate still drifts from round to round")
def drift(change: Any, change_error: Any) -> Any:
    return exceeds(abs(change), change_error)


# The sum over the phases


@check("a phase that the chains miss could not be weighed")
def unweighed_phase(unweighed_share: Any) -> Any:
    return unweighed_share > LARGEST_UNCHECKED_SHARE


@check("the chains miss more phases than could be found")
def unfound_phases(unfound_share: Any) -> Any:
    return unfound_share > LARGEST_UNCHECKED_SHARE


@check("two chains cannot show what the runs of so many phases leave out, so use another method")
def too_many_phases(stratified_phases: Any, most_phases: Any) -> Any:
    return stratified_phases > most_phases


@check("the phases' own runs find less weight than chains that passed their checks")
def underweighed_phases(surplus: Any, surplus_error: Any) -> Any:
    """`surplus` is the method's own ln Z less the sum over the strata and the rest. It can only have missed some."""
    return exceeds(surplus, surplus_error)


@check("a single chain holds all the weight")
def no_error(log_z: Any, error: Any) -> Any:
    return ~np.isfinite(log_z + error)


@check("the estimate lies under a rigorous lower bound, so the chains missed a deep mode")
def under_lower_bound(log_z: Any, error: Any, lower: Any) -> Any:
    return exceeds(lower - log_z, error)


@check("the chains miss a phase that matters, and an observable that combines chains cannot be weighed by phase")
def joint_observable(combines_chains: Any, stratified: Any) -> Any:
    return combines_chains & stratified


@check("two methods that passed their own checks disagree")
def methods_disagree(rival_gap: Any, rival_error: Any) -> Any:
    return exceeds(abs(rival_gap), rival_error)

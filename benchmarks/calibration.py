"""Are the errors honest? Every quantity that is shown, against its true value: `python -m benchmarks.calibration`.

A score is the miss over the error. Of the unit means and the correlations, each case gives a few at random and also its
worst, which counts only towards the worst score.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

import boltzsim as bs
from benchmarks import held_out_zoo, phase_zoo, zoo
from benchmarks.harness import print_machine, print_table
from benchmarks.phase_zoo import Case, solved
from boltzsim.core.clock import clock

METHODS = ("sampling", "ais", "tempering", "integration")
FAMILIES = {
    family.__name__: family
    for family in (*zoo.FAMILIES, *phase_zoo.FAMILIES, *phase_zoo.LARGE_FAMILIES, *held_out_zoo.FAMILIES)
}
_COLUMNS = [
    "family",
    "number",
    "units",
    "method",
    "call",
    "status",
    "method_used",
    "rounds",
    "reason",
    "seconds",
    "broken",
    "quantity",
    "score",
    "worst",
]
_PICKED, _STATES = 4, 400


def case_of(family: str, number: int) -> Case:
    rng = np.random.default_rng([number, *family.encode()])
    made = FAMILIES[family](rng, number)
    return made if isinstance(made, Case) else solved(made, zoo.temperature(FAMILIES[family], made, number))


def _scores(miss, error, rng):
    """Values that are known without error, by symmetry say, are left out."""
    miss, error = (np.broadcast_to(values, np.shape(error)).ravel() for values in (miss, error))
    scores = abs(miss[error > 0]) / error[error > 0] if (abs(miss[error == 0]) < 1e-6).all() else np.array([np.inf])
    return (rng.choice(scores, min(_PICKED, len(scores)), replace=False), scores.max()) if len(scores) else ([], 0)


def _averages(case, rng, **options):
    found = bs.thermodynamics(case.model, kT=case.kT, correlations="correlation" in case.truth, **options)
    truths = {name: found[value].item() if isinstance(value, str) else value for name, value in case.truth.items()}
    return found, {
        name: _scores(found[name].values - truth, found[f"{name}_err"].values, rng) for name, truth in truths.items()
    }


def _log_z(case, rng, **options):
    found = bs.log_z(case.model, kT=case.kT, **options)
    scores = {"log_z alone": _scores(found.log_z.item() - case.truth["log_z"], found.log_z_err.values, rng)}
    return found.assign(broken=found.log_z_lower > case.truth["log_z"] + 1e-9), scores


def _frequencies(case, rng, **options):
    """Of the units that are on, by the normal score of their exact binomial tails."""
    from scipy.stats import binom, norm

    found, (low, high) = bs.sample(case.model, kT=case.kT, n=_STATES, **options), case.model.values
    chances, counts = (
        np.clip((case.truth["unit_mean"] - low) / (high - low), 0, 1),
        (found.state.values == high).sum(axis=0),
    )
    n, part = found.sizes["sample"], rng.uniform(0.001, 0.999, len(counts))
    tails = np.minimum(
        *(
            tail + share * binom.pmf(counts, n, chances)
            for tail, share in [(binom.cdf(counts - 1, n, chances), part), (binom.sf(counts, n, chances), 1 - part)]
        )
    )
    return found, {"frequencies": _scores(norm.isf(tails), np.ones(len(tails)), rng)}


def _likelihood(case, rng, **options):
    """Of a few states that Gibbs chains reach, against the model's own energy."""
    model, kT = case.model, case.kT
    rows = bs.gibbs(model, kT=kT, draws=1, warmup=50, seed=0, progress=False).state.values[:, 0, : model.n_visible]
    found = bs.log_likelihood(model, rows, kT=kT, **options)
    weights = -(model.free_energy(rows, kT=kT) if model.n_hidden else model.energy(rows)) / kT
    miss = found.mean_log_likelihood.item() - weights.mean() + case.truth["log_z"]
    return found, {"likelihood": _scores(miss, found.log_z_err.values, rng)}


def _divergence(case, rng, **options):
    """From the uniform distribution, which is n ln 2 less the entropy."""
    n = case.model.n_units
    found = bs.kl_divergence(case.model, bs.Ising(0 * case.model.to_ising().graph), kT=case.kT, **options)
    return found, {"kl": _scores(found.kl.item() - n * np.log(2) + case.truth["entropy"], found.kl_err.values, rng)}


def _calls(case, method):
    yield "thermodynamics", _averages
    if "log_z" in case.truth:
        yield "log_z", _log_z
        if "unit_mean" in case.truth and method != "integration":
            yield "sample", _frequencies
        if not case.model.n_hidden or isinstance(case.model, bs.RBM):
            yield "log_likelihood", _likelihood
        if not case.model.n_hidden:
            yield "kl_divergence", _divergence


def trials(key, methods, calls, **options) -> list[dict]:
    """A row for each quantity of each call that was answered, and one with no quantity for each call."""
    warnings.simplefilter("ignore")
    (family, number), rows = key, []
    case = case_of(family, number)
    for index, method in enumerate(methods):
        for call, run in filter(lambda pair: pair[0] in calls, _calls(case, method)):
            rng, start = np.random.default_rng([number, index, *call.encode()]), clock.now()
            found, scores = run(case, rng, method=method, seed=int(rng.integers(2**31)), progress=False, **options)
            row = {"family": family, "number": number, "units": case.model.n_units, "method": method, "call": call}
            row |= {name: found[name].item() for name in ("status", "method_used", "rounds", "reason")}
            rows.append(row | {"seconds": clock.now() - start, "broken": bool(found.get("broken", False))})
            for quantity, (picked, worst) in scores.items() if row["status"] != "failed" else ():
                rows += [row | {"quantity": quantity, "score": score, "worst": worst} for score in picked]
    return rows


def summary(table: pd.DataFrame) -> None:
    scored, calls = (
        table.dropna(subset="quantity"),
        table[table.quantity.isna()].assign(answered=lambda calls: calls.status != "failed"),
    )
    header = ["Method", "Quantity", "Values", "Within 1 error", "Within 1.96", "Beyond 4", "Worst"]
    print_table(
        header,
        (
            [
                *key,
                len(z := group.score),
                *(f"{share.mean():.1%}" for share in (z <= 1, z <= 1.96, z > 4)),
                f"{group.worst.max():.1f}",
            ]
            for key, group in scored.groupby(["method", "quantity"])
        ),
    )
    print_table(
        [
            "Method",
            "Call",
            "Cases",
            "Answered",
            "Of up to 1,000 units",
            "Converged",
            "Bounds broken",
            "Median s",
            "Longest s",
        ],
        (
            [
                *key,
                len(group),
                *(
                    f"{share.mean():.1%}"
                    for share in (
                        group.answered,
                        group.answered[group.units <= 1000],
                        group.status == "converged",
                    )
                ),
                group.broken.sum(),
                f"{group.seconds.median():.2f}",
                f"{group.seconds.max():.1f}",
            ]
            for key, group in calls.groupby(["method", "call"])
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", default=list(FAMILIES), choices=list(FAMILIES), metavar="FAMILY")
    parser.add_argument("--each", type=int, default=20, help="cases of each family")
    parser.add_argument("--first", type=int, default=0, help="the first case's number; others give a fresh set")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument(
        "--calls", nargs="+", default=["thermodynamics", "log_z", "sample", "log_likelihood", "kl_divergence"]
    )
    parser.add_argument("--limit", type=float, default=10, help="seconds of one core for each call")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--csv", help="where to write every score")
    options = parser.parse_args()
    print_machine()
    keys = [
        (family, number) for number in range(options.first, options.first + options.each) for family in options.families
    ]
    run = partial(trials, methods=options.methods, calls=options.calls, time_limit=options.limit, threads=1)
    rows = []
    with ProcessPoolExecutor(options.processes) as pool:
        for found in pool.map(run, keys):
            rows += found
            if options.csv:
                pd.DataFrame(found, columns=_COLUMNS).to_csv(
                    options.csv, index=False, mode="a" if rows != found else "w", header=rows == found
                )
    summary(pd.DataFrame(rows, columns=_COLUMNS))


if __name__ == "__main__":
    main()

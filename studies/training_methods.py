"""Which gradient trains the best RBM: CD-1, CD-10, persistent chains, mode jumps, tempering, or the exact one?

The RBM is small enough for its likelihood to be summed exactly. Every method starts from the same weights, and gets
the same optimiser and number of updates, with no penalty, at each of several learning rates.
"""

import itertools
import warnings
from functools import partial

import numpy as np
import xarray as xr
from common import Study, named, panels, table

import boltzsim as bs

METHODS = {
    "CD-1": {"method": "cd", "k": 1},
    "CD-10": {"method": "cd", "k": 10},
    "persistent": {"method": "pcd"},
    "persistent, with jumps": {"method": "jumps"},
    "tempering": {"method": "tempering"},
    "exact": {"method": "exact"},
}


def bars_and_stripes():
    """All 30 patterns, to train and to test on. No model can score above -ln 30 = -3.401."""
    bars = np.array([np.tile(columns, (4, 1)) for columns in itertools.product([0, 1], repeat=4)])
    patterns = np.unique(np.concatenate([bars, bars.swapaxes(1, 2)]).reshape(-1, 16), axis=0)
    return patterns, patterns


def distant_modes():
    """Four random prototypes of 24 bits, unequally common, with 2% of the bits flipped. Chains rarely cross over."""
    rng = np.random.default_rng(0)
    rows = rng.integers(2, size=(4, 24))[rng.choice(4, 4000, p=[0.55, 0.25, 0.15, 0.05])]
    return np.split(rows ^ (rng.random(rows.shape) < 0.02), 2)


def train(data, gradient, rate, repeat, seed, updates):
    training, test = data
    start = bs.RBM(np.random.default_rng(repeat).normal(0, 0.1, (10, training.shape[1])), 0, 0)
    settings = {"optimizer": "adam", "learning_rate": rate, "updates": updates, "l2": 0, "restarts": 1, "seed": seed}
    # Some of these fits are meant to fail, and the study counts them.
    with warnings.catch_warnings(action="ignore", category=bs.WithheldWarning):
        rbm, history = bs.fit(start, training, kT=1, **gradient, **settings)
    final = bs.log_likelihood(rbm, test, kT=1, method="exact").mean_log_likelihood.item()
    return xr.Dataset(
        {"curve": history.train_log_likelihood, "final": final, "failed": int(history.status == "failed")}
    )


def main():
    study = Study(__doc__, "rows of 0/1 to learn, in place of the two built-in sets")
    updates, rates, repeats = (300, [0.02, 0.2], 2) if study.quick else (5000, [0.001, 0.003, 0.01, 0.03, 0.1, 0.3], 6)
    if study.data_file:
        data = {study.data_file.stem: study.read_data()}
    else:
        data = {"bars and stripes": bars_and_stripes(), "distant modes": distant_modes()}
    grid = {"data": data, "gradient": METHODS, "rate": rates, "repeat": range(repeats)}
    result = study.scan(partial(train, updates=updates), grid)

    # The rate is chosen without the test rows.
    best = result.curve.isel(update=-1, drop=True).mean("repeat", skipna=False).idxmax("rate")
    late = slice(updates // 10, None)  # The first steep rise would hide the differences.
    shown = result.assign(curve=result.curve.sel(rate=best).drop_vars("rate")).sel(update=late)
    named(shown, rate="learning rate", final="final test log-likelihood", curve="training log-likelihood, best rate")
    figure, axes = panels(len(data), 2, (4.8, 3.1), squeeze=False)
    bs.plot(shown, ["final", "curve"], average="repeat", rows="data", axes=axes)
    for row, name in zip(axes, data, strict=True):
        scores = shown.final.sel(data=name).mean("repeat", skipna=False)
        top, span = scores.max().item(), (scores.max() - scores.max("rate").min()).item() + 0.1
        for each in row:  # Runs that collapse leave the frame.
            each.set_ylim(max(each.get_ylim()[0], top - 2.5 * span))
        row[0].set(xscale="log", ylim=(None, top + span / 10))
        row[0].set_xticks(rates, map(str, rates))
        row[0].minorticks_off()
    study.save(figure, f"An RBM with 10 hidden units, over {repeats} starts")
    print(f"\nTest log-likelihood per row at the best rate\n{table(result.final.sel(rate=best).T, 'repeat')}")
    print(f"\nThe best rate\n{best.T.to_pandas().to_string()}")
    failures = result.failed.mean(["rate", "repeat"]).T.to_pandas().round(2)
    print(f"\nThe share of fits that failed their check, over all rates\n{failures.to_string()}")


if __name__ == "__main__":
    main()

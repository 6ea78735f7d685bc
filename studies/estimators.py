"""What does an error in ln Z cost, by AIS and by tempering, and are the stated errors true?

Each of the four kinds of model is taken at a size that can still be summed exactly. `log_z` is asked for ever smaller
errors, and its estimates are set against the exact value and the processor time that they took.
"""

import time

import numpy as np
import xarray as xr
from common import Study, panels
from matplotlib.ticker import LogLocator

import boltzsim as bs

STYLES = {"ais": {"color": "#0072B2", "marker": "o"}, "tempering": {"color": "#D55E00", "marker": "s"}}


def problems():
    """Each model with its temperature and its exact ln Z."""
    rng = np.random.default_rng(0)
    dense = bs.Ising.sherrington_kirkpatrick(26, seed=1, field=rng.normal(0, 0.2, 26))
    cases = {
        "Ising: open 14 × 14 glass": (bs.Ising.spin_glass((14, 14), seed=1, boundary="open"), 0.8),
        "Hopfield: 26 units, 3 patterns": (bs.Hopfield(rng.choice([-1, 1], (3, 26))), 0.3),
        "BM: 26 units, all joined": (dense.to_boltzmann_machine(), 0.3),
        "RBM: 100 × 16": (bs.RBM(rng.normal(0, 0.7, (16, 100)), rng.normal(0, 1, 100), 0), 1.0),
    }
    return {
        name: (model, kT, bs.log_z(model, kT=kT, method="exact").log_z.item()) for name, (model, kT) in cases.items()
    }


def estimate(problem, estimator, tol, repeat, seed):
    model, kT, exact = problem
    options = {"kT": kT, "method": estimator, "seed": seed, "threads": 1}
    bs.log_z(model, tol=1, **options)  # So that compilation is not timed.
    start = time.thread_time()
    z = bs.log_z(model, tol=tol, **options)
    return {"seconds": time.thread_time() - start, "error": z.log_z - exact, "stated": z.log_z_err, "status": z.status}


def draw(summary):
    figure, grid = panels(2, 2, (4.4, 2.9), sharex=True, sharey=True)
    for axes, problem in zip(grid.flat, summary.problem.values, strict=True):
        for method, style in STYLES.items():
            line = summary.sel(problem=problem, estimator=method)
            axes.loglog(line.seconds, line.error, label=f"{method}: true error", markersize=4, **style)
            axes.loglog(line.seconds, line.stated, ":", color=style["color"], label=f"{method}: stated error")
            if (withheld := line.seconds[line.error.isnull()]).size:
                on_edge = {"transform": axes.get_xaxis_transform(), "color": style["color"]}
                axes.plot(withheld, 0 * withheld + 0.03, "x", label=f"{method}: some withheld", **on_edge)
        axes.set_title(problem, fontsize="medium")
        axes.set(xlabel="processor seconds", ylabel="root-mean-square error of ln Z")
        axes.minorticks_off()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set(major_locator=LogLocator(subs=[1, 2, 5]), major_formatter="{x:g}")
        axes.label_outer()
    return figure


def main():
    study = Study(__doc__)
    tols, repeats = ([0.1, 0.04], 3) if study.quick else ([0.1, 0.05, 0.025, 0.0125], 20)
    grid = {"problem": problems(), "estimator": list(STYLES), "tol": tols, "repeat": range(repeats)}
    result = study.scan(estimate, grid)

    summary = np.sqrt((result[["error", "stated"]] ** 2).mean("repeat", skipna=False))
    summary["seconds"] = result.seconds.mean("repeat")
    study.save(draw(summary), f"Error against cost, over {repeats} seeds", columns=4)
    scores, each = result.error / result.stated, ["tol", "repeat"]
    report = {
        f"seconds at tol={tols[-1]}": summary.seconds.isel(tol=-1, drop=True),
        "error there": summary.error.isel(tol=-1, drop=True),
        "rms error / stated": np.sqrt((scores**2).mean(each, skipna=False)),
        "worst": abs(scores).max(each),
        "withheld": (result.status == "failed").sum(each),
    }
    print(xr.Dataset(report).to_dataframe().round(4).to_string())


if __name__ == "__main__":
    main()

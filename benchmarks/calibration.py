"""Are the errors of `log_z` honest? Sampled values against exact ones: `python -m benchmarks.calibration`."""

import argparse
import warnings

import pandas as pd

import boltzsim as bs
from benchmarks.harness import print_machine, print_table
from benchmarks.zoo import specimen
from boltzsim.core.clock import clock

METHODS = ("ais", "tempering", "integration", "sampling")


def trials(indices, methods, limits, threads=None) -> pd.DataFrame:
    rows = []
    for index in indices:
        family, model, kT = specimen(index)
        truth = bs.log_z(model, kT=kT, method="exact", progress=False).log_z.item()
        for number, (method, limit) in enumerate((method, limit) for method in methods for limit in limits):
            options = {"method": method, "time_limit": limit, "seed": 100 * index + number, "threads": threads}
            start = clock.now()
            with warnings.catch_warnings(action="ignore", category=bs.WithheldWarning):
                found = bs.log_z(model, kT=kT, progress=False, **options)
            row = {"index": index, "family": family, "units": model.n_units, "method": method, "limit": limit}
            row |= {"seconds": clock.now() - start, "miss": found.log_z.item() - truth}
            row |= {name: found[name].item() for name in ("log_z_err", "method_used", "rounds", "reason")}
            rows.append(row | {"bound_broken": found.log_z_lower.item() > truth})
    table = pd.DataFrame(rows)
    return table.assign(z=(table.miss / table.log_z_err).abs())


def summary(method, limit, table) -> list[str]:
    z, small = table.z.dropna(), table[table.units <= 200]
    shares = (table.z.notna(), small.z.notna(), z <= 1, z <= 1.96, z > 4)
    return [
        method,
        f"{limit:g} s",
        *(f"{share.mean():.1%}" for share in shares),
        f"{z.max():.1f}",
        table.bound_broken.sum(),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=330)
    parser.add_argument("--first", type=int, default=0, help="the first model's index; others give a fresh set")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--limits", nargs="+", type=float, default=[0.2, 2])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--csv", help="where to write every trial")
    options = parser.parse_args()
    print_machine()
    table = trials(
        range(options.first, options.first + options.models), options.methods, options.limits, options.threads
    )
    if options.csv:
        table.to_csv(options.csv, index=False)
    header = ["Method", "Limit", "Answered", "Of up to 200 units", "Within 1 error", "Within 1.96", "Beyond 4", "Worst"]
    groups = table.groupby(["method", "limit"], sort=False)
    print_table([*header, "Bound broken"], (summary(*key, group) for key, group in groups))


if __name__ == "__main__":
    main()

"""All the benchmarks, or one: `python -m benchmarks [SUITE [WORD ...]]`. Words pick the cases that contain them."""

import sys
import warnings
from importlib import import_module

from benchmarks.harness import print_machine

SUITES = ("sampling", "scaling", "calls", "estimates", "exact", "ground", "learning", "reading", "scanning")

if __name__ == "__main__":
    names, words = sys.argv[1:2] or SUITES, sys.argv[2:]
    if not set(names) <= set(SUITES):
        raise SystemExit(f"{__doc__}\nThe suites are {', '.join(SUITES)}.")
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="peapods|numpy")
    print_machine()
    for name in names:
        print(f"\n## {name}")
        import_module(f"benchmarks.{name}").main(words)

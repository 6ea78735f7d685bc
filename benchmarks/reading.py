"""Seconds and peak memory to read large files, at a quarter of the size and in full, and to refuse oversized ones.

Run as `python -m benchmarks reading`. Each file is read in a fresh process; imports are not counted.
"""

import gzip
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import boltzsim as bs


def write_edges(path, share):
    bs.write_model(bs.Ising.spin_glass((round(2500 * share), 1000), seed=0), path, "maxcut")


def table_writer(width, separator, words, numbered=False):
    def write(path, share):
        rows = np.random.default_rng(0).choice(words, (100_000 // width + 1, width))
        lines = [separator.join(row) + "\n" for row in rows]
        text = "".join(f"{k + 1},{line}" for k, line in enumerate(lines)) if numbered else "".join(lines)
        path.write_text(text * round(share * 1e8 / len(text)))

    return write


def write_bomb(path, share):
    path.write_bytes(gzip.compress(b"0,1\n" * 2**22) * round(600 * share))


def write_huge_header(path, share):
    path.write_text(f"{round(share * 10**12)} 1\n1 2 1\n")


# The writer, and the format of a model, or None for data.
CASES = {
    "edge list, 5 million lines": (write_edges, "maxcut"),
    "100 MB of 0/1, 784 columns": (table_writer(784, ",", ["0", "1"]), None),
    "100 MB of 0/1, no separator": (table_writer(9, "", ["0", "1"]), None),
    "100 MB of ±1, 16 columns": (table_writer(16, " ", ["-1", "1"]), None),
    "100 MB of ±1, 200,000 columns": (table_writer(200_000, " ", ["-1", "1"]), None),
    "100 MB of ±1, 3 columns": (table_writer(3, " ", ["-1", "1"]), None),
    "100 MB of 0/1, row numbers": (table_writer(5, ",", ["0", "1"], numbered=True), None),
    "100 MB of true/false": (table_writer(100, ";", ["False", "True"]), None),
    "100 MB of yes/no, 20 columns": (table_writer(20, ",", ["no", "yes"]), None),
    "gzip of 10 GB": (write_bomb, None),
    "header of 10^12 units": (write_huge_header, "maxcut"),
}


def measure(path, format):
    read_model, read_data = bs.read_model, bs.read_data
    start, outcome = time.perf_counter(), "read"
    try:
        read_model(path, format) if format else read_data(path)
    except bs.InputError:
        outcome = "refused"
    seconds = time.perf_counter() - start
    return f"{outcome:>7} {seconds:5.2f} s {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:6.0f} MB"


def main(_words):
    context = multiprocessing.get_context("forkserver")
    print(f"{'':30}{'a quarter':>26}{'in full':>28}")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        path = Path(folder) / "file"
        for name, (write, format) in CASES.items():
            figures = []
            for share in (0.25, 1):
                write(path, share)
                figures.append(pool.submit(measure, path, format).result())
            print(f"{name:30}{figures[0]:>26}{figures[1]:>28}", flush=True)

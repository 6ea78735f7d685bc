"""Each command, as a user types it."""

import errno
import re
import subprocess
import sys
from pathlib import Path

import naive
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import boltzsim as bs

VOTES = "id,Ann,Bo,Cy\n" + "".join(f"{k + 1},{k % 2},{k % 2},{k % 3 % 2}\n" for k in range(60))


def test_help_needs_no_heavy_library():
    script = (
        "import atexit, runpy, sys; atexit.register(lambda: print('numpy' in sys.modules));"
        "runpy.run_module('boltzsim', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "likelihood" in done.stdout and done.stdout.endswith("False\n")


def test_logz_prints_stores_and_shows_an_exact_value(run):
    done = run("logz ising:4x4 --kT 1 --out z.h5")
    assert done.status == 0 and re.search(r"ln Z +32\.698721\d\d\n", done.out) and "exact" in done.out
    with xr.open_dataset("z.h5") as stored:
        assert stored["log_z"].shape == () and float(stored["log_z"]) == pytest.approx(32.698721, abs=1e-6)
    assert "32.698721" in run("show z.h5").out
    assert run("show z.h5 --json").json[0]["status"] == "exact"
    rows = run("logz z.h5 --kT 2.5,1 --json").json
    assert [(row["kT"], round(row["log_z"], 6), row["log_z_err"]) for row in rows] == [
        (2.5, 14.561093, 0),
        (1, 32.698721, 0),
    ]


def test_starts_come_from_a_data_file(run):
    Path("starts.txt").write_text("1 1 1 1\n-1 -1 -1 -1\n")
    assert run("logz ising:4 --kT 1 --starts starts.txt --out z.h5").status == 0
    assert '"starts": 2' in run("show z.h5").out


def test_a_sampled_value_comes_with_its_error_and_a_seed_that_repeats_it(run):
    line = "logz ising:4x4 --kT 2.5 --method ais --tol 0.1"
    done = run(f"{line} --seed 1 --threads 1")
    value, error = map(float, re.search(r"ln Z +(\S+) ± (\S+)", done.out).groups())
    assert abs(value - 14.561093) < 4 * error <= 0.4 and "seed: 1\n" in done.out
    (first,) = run(f"{line} --json").json
    assert run(f"{line} --json --seed {first['seed']} --rounds {first['rounds']}").json[0]["log_z"] == first["log_z"]


def test_a_withheld_value_exits_with_3_and_gives_its_reason(run):
    line = "logz glass:10x10x10 --kT 0.05 --method tempering --time-limit 0.05 --seed 0"
    done = run(f"{line} --json --out z.h5")
    (row,) = done.json
    assert (done.status, row["status"], row["log_z"]) == (3, "failed", None)
    shown = run("show z.h5").out
    assert re.search("ln Z +withheld", shown) and row["reason"] in shown and "nan" not in shown


def test_thermo(run):
    rows = run("thermo ising:4x4 --kT 1:2.5:2 --json --correlations --out t.csv").json
    assert [row["heat_capacity"] for row in rows] == pytest.approx([0.374550, 13.000244], abs=1e-6)
    assert np.shape(rows[0]["correlation"]) == (16, 16)
    assert Path("t.csv").read_text().count("\n") == 3
    assert re.search(r"\n *2\.5 .* -22\.06586\d{3} .* 13\.00024\d{3} ", run("thermo ising:4x4 --kT 1,2.5").out)


def test_samples_are_printed_as_a_data_file_and_clamps_hold(run):
    bs.write_model(bs.Ising.lattice(3, labels=["x10", "x2", "x1"]), "ring.h5")
    done = run("sample ring.h5 --kT 9 -n 40 --clamp x2=-1 --seed 0")
    Path("rows.csv").write_text(done.out)
    rows = bs.read_data("rows.csv")
    assert rows.shape == (40, 3) and set(rows["x2"]) == {-1} and set(rows["x1"]) == {-1, 1}
    assert run("sample ring.h5 --kT 9 -n 40 --clamp x2=-1 --seed 0 --json").json[0]["state"] == rows.values.tolist()
    assert run("sample ising:3 --kT 9 -n 5 --clamp 2=1 --out rows.h5").status == 0
    assert set(bs.read_data("rows.h5")[:, 2]) == {1}


def test_ground_gives_the_cut_or_the_maximum_in_the_files_own_terms(run):
    Path("graph").write_text("3 3\n1 2 5\n2 3 -1\n1 3 2\n")
    assert re.search(
        r"cut +7\n(?s:.*)state: (1 -1 -1|-1 1 1)\n", run("ground graph --format maxcut --target-cut 7").out
    )
    assert run("ground graph --format maxcut --negate --json --out g.csv").json[0]["cut"] == 0
    assert len(set(pd.read_csv("g.csv")["state"])) == 1
    Path("q.qubo").write_text("p qubo 0 2 2 1\n0 0 3\n1 1 4\n0 1 -8\n")
    (row,) = run("ground q.qubo --negate --json").json
    assert (row["maximum"], row["energy"], row["state"], row["proven"]) == (4, -4, [0, 1], True)


def test_fit_then_likelihood(run):
    Path("votes.csv").write_text(VOTES)
    done = run("fit votes.csv --kT 2 --n-hidden 2 --updates 200 --seed 0 --out fit.h5")
    rbm, history = bs.load("fit.h5")
    assert done.status == 0 and (rbm.labels[:3], rbm.n_hidden) == (("Ann", "Bo", "Cy"), 2)
    assert rbm == bs.fit(bs.RBM, bs.read_data("votes.csv"), kT=2, n_hidden=2, updates=200, seed=0)[0]
    marginal = naive.probabilities(rbm, 2).reshape(4, 8).sum(axis=0)
    expected = np.log(marginal[naive.state_index(bs.read_data("votes.csv"))]).mean()
    assert run("likelihood fit.h5 votes.csv --kT 2 --json").json[0]["mean_log_likelihood"] == pytest.approx(expected)
    assert f"{expected:.8f}" in run("likelihood fit.h5 votes.csv --kT 2").out
    assert "<RBM: 3 visible, 2 hidden>" in run("show fit.h5").out


@pytest.mark.parametrize(
    ("options", "described"),
    [("--model bm --drop Bo", "2 visible, 0 hidden"), ("--model dbn --n-hidden 3,2 --validation votes.csv", "3, 3, 2")],
)
def test_fit_of_the_other_models(run, options, described):
    Path("votes.csv").write_text(VOTES)
    assert run(f"fit votes.csv --kT 1 --updates 50 --seed 0 {options} --out fit.h5 --json").json
    assert described in run("show fit.h5").out
    assert run("fit votes.csv --kT 1 --updates 5 --model fit.h5" + " --drop Bo" * ("Bo" in options)).status == 0


def test_compare_stores_both_models_and_plots(run):
    Path("votes.csv").write_text(VOTES)
    rows = run("compare votes.csv --kT 0.5:2:4 --updates 200 --seed 0 --out c.h5 --json").json
    assert [(row["model"], row["kT"]) for row in rows] == [(m, kT) for m in ("BM", "RBM") for kT in (0.5, 1, 1.5, 2)]
    models = bs.load("c.h5", "model")
    assert [row["log_z"] for row in rows] == pytest.approx(
        [naive.log_z(models[row["model"]], row["kT"]) for row in rows]
    )
    assert '"training_rows": 48, "test_rows": 12' in run("show c.h5").out
    assert run("logz c.h5 --name RBM --kT 2 --json").json[0]["log_z"] == pytest.approx(rows[-1]["log_z"])
    assert run("plot c.h5").status == 0 and Path("c.png").read_bytes().startswith(b"\x89PNG")
    assert run("plot c.h5").status == 2
    assert run("plot c.h5 --out c.svg").status == 0 and "<svg" in Path("c.svg").read_text()


def test_convert(run):
    assert run("convert glass:3x3 g.txt.gz --to maxcut").status == 0
    assert run("convert g.txt.gz g.bqm --from maxcut").status == 0
    assert bs.read_model("g.bqm") == bs.Ising.spin_glass((3, 3), seed=0)
    assert run("convert g.bqm --out g.qubo --drop-offset").status == 0
    assert run("show g.qubo --json").json[0] | {"model": ""} == {
        "model": "", "class": "BoltzmannMachine", "n_units": 9, "n_visible": 9, "n_hidden": 0,
    }  # fmt: skip
    bs.save(naive.small_models()["rbm"], "rbm.h5")
    assert run("convert rbm.h5 rbm.qubo").err.startswith("warning: 'qubo' does not mark hidden units")


def test_show_takes_sampler_runs_and_scans_and_prints_labels_as_text(run):
    bs.save(bs.gibbs(bs.Ising.lattice(4), kT=[2, 3], draws=50, seed=0), "run.h5")
    assert re.search(r"kT +R-hat +ESS\n +2 +[\d.]+ +[\d.]+\n +3 ", run("show run.h5").out)

    def point(name, seed):
        return bs.log_z(bs.Ising.lattice((4, 4)), kT=[1, 2.5], seed=seed)

    bs.scan(point, {"name": ["[bold]a", "b\x1b[2J"]}, out="scan.h5", seed=0)
    shown = run("show scan.h5").out
    assert re.search(r"\[bold\]a +2\.5 +14\.561093", shown) and "b\\x1b[2J" in shown and "\x1b" not in shown
    assert run("convert scan.h5 scan.csv").status == 0 and len(run("show scan.h5 --json").json) == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("logz ising:4x4 --kT 0", "above 0"),
        ("logz ising:4x4 --kT nan", "finite"),
        ("logz ising:4x4 --kT 1:4", "START:STOP:COUNT"),
        ("logz ising:4x4 --kT 1 --method magic", "method must be one of"),
        ("logz ising:4x4 --kT 1 --threads 0", "threads"),
        ("logz ising:4by4 --kT 1", "size of ising"),
        ("logz ising:4x4,seed=1 --kT 1", "not 'seed'"),
        ("logz ising:4x4 --kT 1 --negate", "built-in"),
        ("logz potts:4x4 --kT 1", "neither a file nor a built-in"),
        ("logz ising:1000000x1000000 --kT 1", "over the limit"),
        ("logz sk:500 --kT 1 --method exact", "exact"),
        ("logz absent.uai --kT 1", "absent.uai: cannot be read"),
        ("logz cut.uai --kT 1", "truncated"),
        ("thermo old.h5 --kT 1", "is an input"),
        ("sample ising:64x64 --kT 1 -n 100000000000", "limit"),
        ("sample ising:4 --kT 1 -n 1 --clamp 9=1", "9"),
        ("ground ising:4 --target-cut 3", "maxcut"),
        ("fit cut.uai --kT 1 --n-hidden 2", "cut.uai"),
        ("fit votes.csv --kT 1", "needs --n-hidden"),
        ("compare votes.csv --kT 1 --method magic", "method must be one of"),
        ("fit votes.csv --kT 1 --model cnn", "rbm, bm, dbn"),
        ("likelihood ising:4 votes.csv --kT 1", "3"),
        ("compare votes.csv --kT 1 --test-fraction 1", "at least 2"),
        ("compare votes.csv --kT=-1", "above 0"),
        ("convert ising:4 --to qubo", "offset"),
        ("plot votes.csv", "must name a figure"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_the_output_as_it_was(run, line, message):
    files = {"votes.csv": VOTES, "cut.uai": "MARKOV\n2\n2", "old.h5": "old"}
    for name, text in files.items():
        Path(name).write_text(text)
    done = run(f"{line} --out old.h5")
    assert (done.status, done.out) == (2, "") and re.fullmatch(f"error: .*{message}.*\n", done.err)
    assert {path.name: path.read_text() for path in Path().iterdir()} == files


@pytest.mark.parametrize("out", ["absent/z.h5", ".", "z.json"])
def test_the_output_is_checked_before_the_work(run, monkeypatch, out):
    monkeypatch.setattr(bs, "log_z", pytest.fail)
    assert run(f"logz ising:4 --kT 1 --out {out}").status == 2


def test_a_full_disk_does_not_cost_the_printed_result(run, monkeypatch):
    def save(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(bs, "save", save)
    done = run("logz ising:4x4 --kT 1 --out z.h5")
    assert done.status == 1 and "32.698721" in done.out and re.fullmatch("error: .*No space left.*\n", done.err)


def test_a_failed_fit_exits_with_3_and_is_not_ranked(run):
    rows = np.random.default_rng(0).integers(2, size=(400, 1)) ^ (np.random.default_rng(1).random((400, 8)) < 0.02)
    np.savetxt("twins.csv", rows, "%d", ",")
    failed = run("fit twins.csv --kT 1 --model bm --method pcd --updates 1 --seed 0 --out fit.h5")
    assert failed.status == 3 and "failed" in failed.out and bs.load("fit.h5").history.status == "failed"
    assert run("fit twins.csv --kT 1 --model bm --time-limit 20 --seed 0").status == 0
    compared = run("compare twins.csv --kT 1 --updates 1 --seeds 1 --seed 0")
    assert compared.status == 3 and "withheld" in compared.out and "nothing is ranked" in compared.out
    sound = run("compare twins.csv --kT 1 --updates 300 --seeds 2 --seed 0")
    assert sound.status == 0 and "± over seeds" in sound.out and "nats" in sound.out

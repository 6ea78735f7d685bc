import arviz as az
import matplotlib
import matplotlib.pyplot as plt
import pytest

import boltzsim as bs


@pytest.mark.parametrize(("sampler", "kT"), [("gibbs", 3.0), ("parallel_tempering", [2.0, 3.0])])
def test_arviz_summarises_and_plots_a_result_as_it_is(sampler, kT):
    ring = bs.Ising.lattice(4, labels=["x10", "x2", "x1", "y"])
    run = getattr(bs, sampler)(ring, kT=kT, chains=4, draws=200, warmup=100, seed=0)
    summary = az.summary(run, round_to=6)
    energies = summary["mean"][[name.startswith("energy") for name in summary.index]]
    assert energies.astype(float).tolist() == pytest.approx(
        run["energy"].mean(["chain", "draw"]).values.ravel(), abs=1e-3
    )
    assert any("x10" in name for name in summary.index)

    matplotlib.use("agg")
    az.plot_trace(run, var_names=["energy"])
    assert any(len(line.get_ydata()) == 200 for axes in plt.gcf().axes for line in axes.lines)
    plt.close("all")

import naive
import networkx as nx
import pytest

import boltzsim as bs
from boltzsim.interop.networkx import from_networkx, to_networkx


def test_two_spins_have_the_energies_worked_out_on_paper():
    graph = nx.MultiGraph()
    graph.add_nodes_from([("x10", {"h": 0.5}), "x2"])
    graph.add_weighted_edges_from([("x2", "x10", 1.5), ("x10", "x2", 0.5)])
    model = from_networkx(graph, field="h")
    assert model.labels == ("x10", "x2")
    assert model.energy(naive.all_states(model)).tolist() == [-1.5, 1.5, 2.5, -2.5]
    assert from_networkx(graph, field="h", negate=True).energy(naive.all_states(model)).tolist() == [
        1.5,
        -1.5,
        -2.5,
        2.5,
    ]


def test_an_unweighted_grid_is_the_lattice():
    model = from_networkx(nx.grid_2d_graph(3, 4, periodic=True), field=0.2)
    assert model == bs.Ising.lattice((3, 4), field=0.2, labels=[str((i, j)) for i in range(3) for j in range(4)])


def test_a_model_keeps_every_energy_as_a_graph():
    rbm = naive.small_models()["rbm"]
    graph, states = to_networkx(rbm), naive.all_states(rbm)
    energies = from_networkx(graph, field="field").energy(2 * states - 1) + graph.graph["offset"]
    assert energies == pytest.approx(naive.energy(rbm, states))


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (nx.DiGraph([(0, 1)]), {}, "directed"),
        (nx.Graph([(0, 1), (0, 0)]), {}, "node 0 has an edge to itself"),
        (nx.Graph([(0, 1, {"weight": 2}), (1, 2)]), {}, r"edge \(1, 2\) has None"),
        (nx.Graph([(0, 1)]), {"coupling": "J"}, "'J' must give a number"),
        (nx.Graph([(0, 1)]), {"field": "h"}, "no node has"),
        (nx.Graph([(0, 1)]), {"coupling": float("nan")}, "finite"),
        (nx.Graph(), {}, "no units"),
        ([(0, 1)], {}, "expected a networkx graph"),
    ],
)
def test_an_unclear_graph_is_refused(graph, options, message):
    with pytest.raises(bs.InputError, match=message):
        from_networkx(graph, **options)

"""Models from networkx graphs, and back."""

from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np

from boltzsim.core.arguments import real_array
from boltzsim.core.errors import InputError, require_extra
from boltzsim.io.terms import Terms, labels_from
from boltzsim.models import EnergyModel, Ising, require_energy_model


def from_networkx(
    graph: Any, coupling: str | float = "weight", field: str | float = 0, *, negate: bool = False
) -> Ising:
    """Spins on the nodes of an undirected graph, in its order, with E = -Σ J s s - Σ h s.

    `coupling` is J: one number, or the name of an edge attribute. If no edge has a "weight", every J is 1. Parallel
    edges add up. `field` is h: one number, or the name of a node attribute, 0 where a node lacks it. `negate=True`
    gives E = +Σ J s s + Σ h s, whose ground state is a maximum cut. Nodes become labels: as they are if all strings or
    all integers, and otherwise as text.
    """
    if not hasattr(graph, "is_directed"):
        raise InputError(f"expected a networkx graph, not {type(graph).__name__}")
    if graph.is_directed():
        raise InputError("the graph is directed, but couplings are symmetric; decide with graph.to_undirected()")
    unit_of = {node: unit for unit, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    if (loop := next((u for u, v, _ in edges if u == v), None)) is not None:
        raise InputError(f"node {loop!r} has an edge to itself; remove it, or make it a field")
    if coupling == "weight" and not any("weight" in data for _, _, data in edges):
        coupling = 1
    if isinstance(field, str) and not any(field in data for _, data in graph.nodes(data=True)):
        raise InputError(f"no node has the attribute {field!r}")
    couplings = _values(coupling, [((u, v), data) for u, v, data in edges], "edge", None)
    fields = _values(field, list(graph.nodes(data=True)), "node", 0)
    first, second = np.array([(unit_of[u], unit_of[v]) for u, v, _ in edges], np.int64).reshape(-1, 2).T
    sign = 1 if negate else -1
    return (
        Terms(False, sign * fields, first, second, sign * couplings, 0.0, labels_from(list(graph))).model().to_ising()
    )


def _values(source: str | float, items: list[tuple[Hashable, dict]], what: str, default: float | None) -> np.ndarray:
    values = [data.get(source, default) if isinstance(source, str) else source for _, data in items]
    for (item, _), value in zip(items, values, strict=True):
        if not isinstance(value, Real):
            raise InputError(f"{source!r} must give a number for each {what}, but {what} {item!r} has {value!r}")
    return real_array(values, f"the {what} values")


def to_networkx(model: EnergyModel) -> Any:
    """The model as spins: J is each edge's "weight", h each node's "field", and the offset `graph.graph["offset"]`."""
    terms, units = Terms.of(model, binary=False), require_energy_model(model).units
    graph = require_extra("networkx", "networkx").Graph(offset=terms.offset)
    graph.add_nodes_from(
        (unit, {"field": h}) for unit, h in zip(units.tolist(), (0.0 - terms.linear).tolist(), strict=True)
    )
    edges = units[terms.first].tolist(), units[terms.second].tolist(), (-terms.quadratic).tolist()
    graph.add_weighted_edges_from(zip(*edges, strict=True))
    return graph

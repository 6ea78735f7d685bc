"""A model as the kernels see it, and the choice of kernel by the shape of its couplings."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from boltzsim.core.errors import InputError
from boltzsim.kernels.banded import LARGEST_WHOLE_FIELD
from boltzsim.kernels.bands import Bands
from boltzsim.kernels.chains import Layout
from boltzsim.kernels.clusters import cluster_cycles, clustered_layout
from boltzsim.kernels.colouring import colours_of, signs_along_tree
from boltzsim.kernels.flips import bipartite_cycles, bipartite_layout, dense_cycles, dense_layout
from boltzsim.kernels.gathered import Groups
from boltzsim.kernels.lanes import LANES
from boltzsim.kernels.sparse import sparse_cycles, sparse_layout
from boltzsim.kernels.tiny import MOST_TINY_UNITS, tiny_cycles, tiny_layout
from boltzsim.models import EnergyModel, require_energy_model

# Past this mean number of neighbours a graph is no lattice, and its bands are not looked for.
_LATTICE_DEGREE = 32

_CYCLES_PER_SECOND = 3e9
_CLUSTERED = "clustered "


class System:
    """The free units of a model as ±1 spins, with parameters of about 1.

    The model's energy is `scale * E + offset`, where E comes from `graph` and `fields`.
    """

    def __init__(self, model: EnergyModel, held: np.ndarray | None = None) -> None:
        """`held` is ±1 for each clamped unit and 0 for each free one."""
        self.n_units, self.n_visible = model.n_units, model.n_visible
        self.held = np.zeros(model.n_units, np.int8) if held is None else held
        self.free = np.flatnonzero(self.held == 0)
        graph, fields, self.offset = free_parameters(model, self.held)
        self.scale, self.whole = _unit_of(graph, fields)
        self.graph = sp.csr_array(
            ((graph.data / self.scale).astype(np.float32), graph.indices, graph.indptr), graph.shape
        )
        self.fields = fields / self.scale
        self._layouts: dict[str, Layout] = {}

    @staticmethod
    def of(model: Any, clamp: Mapping[Any, Any] | None = None) -> "System":
        """The system of a checked model and clamp. Without a clamp it is kept, since models never change."""
        model = require_energy_model(model)
        if (held := held_spins(model, clamp)).any():
            return System(model, held)
        if "_system" not in vars(model):
            vars(model)["_system"] = System(model)
        return vars(model)["_system"]

    @property
    def symmetric(self) -> bool:
        """Whether reversing every spin leaves the distribution as it is."""
        return len(self.free) == self.n_units and not self.fields.any()

    def betas(self, kT: np.ndarray) -> np.ndarray:
        """1 / kT in the system's units, as a flat array."""
        return np.clip(self.scale / np.atleast_1d(kT), 1e-200, 1e200)

    def free_part(self, spins: np.ndarray) -> np.ndarray:
        return spins if len(self.free) == self.n_units else spins[..., self.free]

    @cached_property
    def squares(self) -> tuple[float, float]:
        """The sums of the squared couplings, each once, and of the squared fields."""
        return float(np.square(self.graph.data).sum(dtype=np.float64)) / 2, float(np.square(self.fields).sum())

    @cached_property
    def frustration(self) -> float:
        """The share of the couplings, by size, that are unsatisfied when a spanning tree's are all satisfied."""
        signs = signs_along_tree(self.graph)
        sizes = abs(self.graph.data).sum(dtype=np.float64)
        return float(1 - np.sum(signs * (self.graph @ signs), dtype=np.float64) / sizes) / 2

    @cached_property
    def colours(self) -> np.ndarray:
        return colours_of(self.graph)

    @cached_property
    def n_colours(self) -> int:
        return int(self.colours.max(initial=0)) + 1

    @cached_property
    def _bands(self) -> Bands:
        return Bands(self.graph, self.colours)

    @cached_property
    def _groups(self) -> Groups:
        return Groups(self.graph, self.colours)

    def costs(self, replicas: int, *, cluster: bool = False, pulled: bool = False) -> dict[str, float]:
        """Estimated CPU cycles for a sweep of all replicas, by each kernel that applies."""
        n, entries = len(self.free), self.graph.nnz
        costs = {}
        if n and entries <= _LATTICE_DEGREE * n:
            costs["banded"] = self._bands.cycles(replicas, whole=False)
            if self.whole and not pulled:
                costs["whole"] = self._bands.cycles(replicas, whole=True)
        # Groups are not worth finding where lanes of replicas are sure to be full, or where bands do well.
        if n and (cluster or replicas < LANES) and costs.get("banded", np.inf) > replicas * (n + entries) / 2:
            costs["gathered"] = self._groups.cycles(replicas)
        if n and cluster:
            added = cluster_cycles(n, entries, replicas)
            return {f"{_CLUSTERED}{name}": 1.7 * cost + added for name, cost in costs.items()}
        costs["sparse"] = sparse_cycles(n, entries, self.n_colours, replicas)
        if 0 < n <= MOST_TINY_UNITS:
            costs["tiny"] = tiny_cycles(n, self.n_colours, replicas)
        if n and (n <= 1024 or 32 * entries >= n * n):
            costs["dense"] = dense_cycles(n, replicas)
        if self.n_colours == 2:
            second = int(self.colours.sum())
            if 32 * entries >= second * (n - second):
                costs["bipartite"] = bipartite_cycles(n - second, second, replicas)
        return costs

    def sweep_seconds(self, replicas: int, *, cluster: bool = False, pulled: bool = False) -> float:
        """Estimated seconds of one core for a sweep of all replicas, by the best kernel."""
        return (min(self.costs(replicas, cluster=cluster, pulled=pulled).values()) + 10 * replicas) / _CYCLES_PER_SECOND

    def layout(self, name: str) -> Layout:
        if name not in self._layouts:
            self._layouts[name] = self._build(name)
        return self._layouts[name]

    def _build(self, name: str) -> Layout:
        if name == "sparse":
            return sparse_layout(self.graph, self.fields, self.colours)
        if name == "gathered":
            return self._groups.layout(self.fields)
        if name.startswith(_CLUSTERED):
            return clustered_layout(self.layout(name.removeprefix(_CLUSTERED)), self.graph, self.fields)
        if name == "tiny":
            return tiny_layout(self.graph.toarray(), self.fields)
        if name == "dense":
            return dense_layout(self.graph.toarray(), self.fields)
        if name == "bipartite":
            second = self.colours == 1
            return bipartite_layout(self.graph[~second][:, second].toarray(), self.fields, second)
        return self._bands.layout(self.fields, whole=name == "whole")


def free_parameters(model: EnergyModel, held: np.ndarray) -> tuple[Any, np.ndarray, float]:
    """The Ising couplings, fields and offset of the units that are not `held`."""
    ising = model.to_ising()
    if not held.any():
        return ising.graph, ising.fields, ising.offset
    free, from_held = np.flatnonzero(held == 0), ising.graph @ held
    offset = ising.offset - float(np.sum(held * (ising.fields + from_held / 2)))
    return ising.graph[free][:, free], (ising.fields + from_held)[free], offset


def _unit_of(graph: Any, fields: np.ndarray) -> tuple[float, bool]:
    """What to divide the parameters by, and whether that makes them whole numbers that the byte kernel can take."""
    sizes, field_sizes = np.abs(graph.data), np.abs(fields)
    largest = float(max(sizes.max(initial=0), field_sizes.max(initial=0)))
    if largest == 0:
        return 1.0, True
    smallest = float(min(sizes.min(initial=largest), field_sizes.min(initial=largest, where=field_sizes > 0)))
    if largest <= LARGEST_WHOLE_FIELD * smallest and not any((part / smallest % 1).any() for part in (sizes, fields)):
        strongest = (abs(graph).sum(axis=1) + field_sizes).max()
        return smallest, round(strongest / smallest) <= LARGEST_WHOLE_FIELD
    return largest, False


def held_spins(model: EnergyModel, clamp: Mapping[Any, Any] | None) -> np.ndarray:
    """±1 for each unit that `clamp` names, by label if the model has labels and else by index; 0 for the others."""
    held = np.zeros(model.n_units, np.int8)
    if clamp is None:
        return held
    if not hasattr(clamp, "items"):
        raise InputError(f"clamp must map units to their values, as in {{0: 1}}, not be a {type(clamp).__name__}")
    by_label = {label: index for index, label in enumerate(model.labels or ())}
    for unit, value in clamp.items():
        indexed = not by_label and isinstance(unit, int | np.integer) and 0 <= unit < model.n_units
        if not indexed and unit not in by_label:
            known = f"its labels start {model.labels[:3]}" if model.labels else f"they are 0 to {model.n_units - 1}"
            raise InputError(f"clamp names the unit {unit!r}, which the model does not have: {known}")
        if np.ndim(value) or value not in model.values:
            raise InputError(f"clamp sets unit {unit!r} to {value!r}, but its values are {model.values}")
        held[by_label.get(unit, unit)] = 1 if value == 1 else -1
    return held

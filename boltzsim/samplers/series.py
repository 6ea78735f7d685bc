"""The draws that `gibbs` and `parallel_tempering` record (energy, magnetization, states, observables), as a result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boltzsim.core.limits import require_memory
from boltzsim.models import EnergyModel
from boltzsim.samplers.diagnostics import Summary, worst_mixing
from boltzsim.samplers.observers import BATCH_BYTES, Observables, Observer, first_batch_size
from boltzsim.samplers.replicas import Record, Replicas
from boltzsim.samplers.system import System

# Elements of an array-valued observable that R-hat and ESS look at.
_MOST_ELEMENTS = 32


class Series:
    """Draws of `chains` chains at each of `n_kT` temperatures. Arrays are (kT, chain, draw, ...)."""

    def __init__(
        self, model: EnergyModel, n_kT: int, chains: int, draws: int, thin: int, states: bool, observe: Observables
    ) -> None:
        self.shape, self.thin, self.low, self.filled = (n_kT, chains, draws), thin, model.values[0], 0
        self._draw_bytes = n_kT * chains * model.n_units
        require_memory(
            draws * (self._draw_bytes * states + 16 * n_kT * chains + 8),
            f"a result of {n_kT * chains:,} chains, {draws:,} draws and {model.n_units:,} units",
            "pass states=False (observe= records what you need), or fewer draws with a larger thin",
        )
        self.arrays = {"energy": np.empty(self.shape), "magnetization": np.empty(self.shape)}
        if states:
            self.arrays["state"] = np.empty((*self.shape, model.n_units), np.int8)
        self.observers = [Observer(name, function) for name, function in observe.items()]
        self._observed: dict[str, np.ndarray] = {}

    def try_observers(self, state: np.ndarray) -> None:
        """Let a faulty function fail now, on copies of one state, and not after a long warm-up."""
        chains = self.shape[1]
        for observer in self.observers:
            observer(np.tile(state, (chains, first_batch_size(chains), 1)))

    def fill(
        self, system: System, replicas: Replicas, rungs: np.ndarray, warmup: int, between: Callable[[], None]
    ) -> None:
        """Make the remaining draws. Draw 0 comes `thin` sweeps after sweep number `warmup` of `ladders`."""
        _, chains, draws = self.shape
        units: dict[str, Any] = {"scale": system.scale, "offset": float(system.offset), "low": self.low}

        def as_kernel_writes(array: np.ndarray) -> np.ndarray:
            return array.reshape(len(rungs), replicas.n_ladders, *array.shape[2:])

        if not self.observers:

            def note_progress() -> None:
                self.filled = (replicas.done - warmup) // self.thin
                between()

            arrays: dict[str, Any] = {name: as_kernel_writes(array) for name, array in self.arrays.items()}
            record = replicas.new_record(rungs, 0, self.thin)
            record = record._replace(first_sweep=warmup + self.thin - 1, **units, **arrays)
            replicas.sweep(warmup + draws * self.thin - replicas.done, record, note_progress)
            return

        in_a_second = int(1 / (self.thin * replicas.sweep_seconds))
        batch = max(min(BATCH_BYTES // self._draw_bytes, in_a_second), 1)
        while self.filled < draws:
            size = min(batch, draws - self.filled, batch if self.filled else first_batch_size(chains))
            record = replicas.new_record(rungs, size, self.thin, magnetization=True, states=size)
            # A checkpoint inside a batch would lose its states, so `between` waits for the end of it.
            replicas.sweep(size * self.thin, record._replace(**units))
            self._take(record, slice(self.filled, self.filled + size))
            self.filled += size
            between()

    def _take(self, record: Record, span: slice) -> None:
        for name, array in self.arrays.items():
            array[:, :, span] = getattr(record, name).reshape(*self.shape[:2], -1, *array.shape[3:])
        batches = record.state.reshape(*self.shape[:2], *record.state.shape[2:])
        for observer in self.observers:
            values = np.stack([np.moveaxis(observer(batch), observer.draw_axis or 0, 0) for batch in batches], axis=1)
            if (kept := self._observed.get(observer.name)) is None:
                size = self.shape[2] * values[0].nbytes
                require_memory(size, f"the values of observe[{observer.name!r}]", "return fewer, or thin the run")
                kept = np.zeros((self.shape[2], *values.shape[1:]), values.dtype)
            self._observed[observer.name] = kept = kept.astype(np.result_type(kept, values), copy=False)
            kept[span] = values

    def snapshot(self) -> dict[str, np.ndarray]:
        arrays = {f"series_{name}": array[:, :, : self.filled] for name, array in self.arrays.items()}
        for index, observer in enumerate(self.observers if self.filled else []):
            arrays[f"observed_{index}"] = self._observed[observer.name][: self.filled]
            arrays[f"draw_axis_{index}"] = np.array(observer.draw_axis)
        return arrays

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.filled = arrays["series_energy"].shape[2]
        for name, array in self.arrays.items():
            array[:, :, : self.filled] = arrays[f"series_{name}"]
        for index, observer in enumerate(self.observers if self.filled else []):
            saved, observer.draw_axis = arrays[f"observed_{index}"], int(arrays[f"draw_axis_{index}"])
            self._observed[observer.name] = np.zeros((self.shape[2], *saved.shape[1:]), saved.dtype)
            self._observed[observer.name][: self.filled] = saved

    def labelled(self, system: System, round_trips: int = 0) -> tuple[dict[str, Any], dict[str, Any]]:
        """The result's variables and coordinates. ArviZ accepts only variables that have both chain and draw."""
        n_kT, chains, draws = self.shape
        dims = ("kT", "chain", "draw")
        variables = {name: ((*dims, "unit")[: array.ndim], array) for name, array in self.arrays.items()}
        coords: dict[str, Any] = {"chain": (("chain",), np.arange(chains)), "draw": (("draw",), np.arange(draws))}
        others = [np.empty((n_kT, 0, chains, draws))]
        for observer in self.observers:
            values = np.moveaxis(self._observed[observer.name], 0, 1 + (observer.draw_axis or 0))
            names = observer.dims(values.shape[1:], chains)
            (variables if "chain" in names else coords)[observer.name] = (("kT", *names), values)
            flat = values.reshape(n_kT, values.shape[1] if observer.draw_axis else 1, draws, -1)
            others.append(np.moveaxis(flat[..., :: max(1, -(-flat.shape[3] // _MOST_ELEMENTS))], 3, 1))
        mixing = [
            worst_mixing(
                Summary(self.arrays["energy"][k], origin=system.offset, unit=system.scale),
                Summary(self.arrays["magnetization"][k], mirrored=system.symmetric),
                [Summary.of_any_size(series) for group in others for series in group[k]],
                round_trips,
            )
            for k in range(n_kT)
        ]
        coords["r_hat"], coords["ess"] = ((("kT",), column) for column in np.transpose(mixing))
        return variables, coords

"""One run of `gibbs` or `parallel_tempering`: check the arguments, tune and run the ladders, label the draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from boltzsim.checkpoints import Checkpoint
from boltzsim.core import results
from boltzsim.core.arguments import one_of, temperatures, whole_number
from boltzsim.core.errors import InputError
from boltzsim.core.progress import progress_bar
from boltzsim.core.seeds import generator
from boltzsim.core.threads import Workers
from boltzsim.models import EnergyModel
from boltzsim.models.conditional import clamp_items
from boltzsim.models.names import states_at_temperatures
from boltzsim.samplers.observers import Observables, checked_observables
from boltzsim.samplers.replicas import RULES, Replicas
from boltzsim.samplers.series import Series
from boltzsim.samplers.spacing import Spacing
from boltzsim.samplers.system import System

_RESULT_NAMES = (
    *("kT", "chain", "draw", "unit", "rung", "pair", "energy", "magnetization", "state", "last_state"),
    *("r_hat", "ess", "ladder", "swap_rate", "round_trips"),
)

# The ladder is re-spaced after these shares of the warm-up; the last half lets the replicas settle on it.
_TUNING_POINTS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
_FEWEST_TUNING_SWEEPS = 8


@dataclass
class ChainRun:
    """The checked arguments that both samplers share."""

    model: EnergyModel
    system: System
    kT: np.ndarray
    chains: int
    warmup: int
    init: np.ndarray | None  # ±1, (kT, chain, unit)
    observe: Observables
    series: Series
    settings: dict[str, Any]

    @staticmethod
    def checked(
        model: EnergyModel,
        kT: Any,
        chains: int | None,
        default_chains: int,
        draws: int,
        warmup: int,
        thin: int,
        init: Any,
        clamp: Mapping[Any, int] | None,
        observe: Any,
        states: bool,
        cluster: bool,
        rule: str,
    ) -> ChainRun:
        kT, observe = temperatures(kT), checked_observables(observe, _RESULT_NAMES)
        draws = whole_number(draws, "draws")
        warmup = whole_number(warmup, "warmup", 0)
        thin = whole_number(thin, "thin")
        system = System.checked(model, kT, clamp)
        spins = None if init is None else model.to_spins(states_at_temperatures(init, kT), "init")
        if chains is None:
            chains = spins.shape[-2] if spins is not None and spins.ndim > 1 else default_chains
        chains = whole_number(chains, "chains")
        series = Series(model, kT.size, chains, draws, thin, states, observe)
        if spins is not None:
            full = (kT.size, chains, model.n_units)
            if spins.ndim > 3 or any(
                given not in (1, n) for given, n in zip(spins.shape[::-1], full[::-1], strict=False)
            ):
                raise InputError(f"init has shape {spins.shape}, but (kT, chain, unit) is {full}")
            spins = np.broadcast_to(spins, full)
        settings = {"kT": kT, "chains": chains, "draws": draws, "warmup": warmup, "thin": thin, "states": bool(states)}
        settings |= {"cluster": bool(cluster), "init": "random" if init is None else "given", "observe": list(observe)}
        settings |= {"clamp": clamp_items(clamp), "rule": one_of(rule, "rule", RULES)}
        return ChainRun(model, system, kT, chains, warmup, spins, observe, series, settings)

    def sample(
        self,
        name: str,
        betas: np.ndarray,
        targets: np.ndarray | None,
        tune: Callable[[Spacing], np.ndarray] | None,
        seed: int | None,
        checkpoint: Any,
        threads: int | None,
        progress: bool | None,
    ) -> tuple[Replicas, dict[str, Any], dict[str, Any], int]:
        """Warm up and draw at the rungs `targets`, or at the only rung for None."""
        system, series = self.system, self.series
        identity = {"call": name, "model": self.model, "start": self.init, "functions": dict(self.observe)}
        store = Checkpoint(checkpoint, self.settings | identity, seed)
        points = [int(share * self.warmup) for share in _TUNING_POINTS if tune]
        stage_starts = [0, *(point for point in points if point >= _FEWEST_TUNING_SWEEPS)]
        total = self.warmup + series.shape[2] * series.thin

        with Workers(threads) as workers, progress_bar(progress, name) as report:

            def new_replicas(betas: np.ndarray) -> Replicas:
                moves = {name: self.settings[name] for name in ("cluster", "rule")}
                return Replicas(system, betas, generator(store.seed, stage), workers, **moves)

            def snapshot() -> dict[str, np.ndarray]:
                return replicas.snapshot() | series.snapshot() | {"stage": np.array(stage)}

            def between() -> None:
                report((stage_starts[stage] + replicas.done) / total)
                store.save_if_due(snapshot)

            saved = store.restore()
            stage = int(saved["stage"]) if saved else 0
            replicas = new_replicas(saved["betas"] if saved else betas)
            if saved:
                replicas.restore(saved)
                series.restore(saved)
            else:
                self._start(replicas, targets, generator(store.seed, len(_TUNING_POINTS) + 1))

            while tune and stage + 1 < len(stage_starts):
                replicas.sweep(stage_starts[stage + 1] - stage_starts[stage] - replicas.done, between=between)
                old, stage = replicas, stage + 1
                replicas = new_replicas(tune(Spacing.from_rejections(system, old.betas[0], old.rejection_rates())))
                replicas.start_near(old.states(range(old.n_rungs)), old.betas[0])
            settling = self.warmup - stage_starts[stage]
            if replicas.done <= settling:
                replicas.sweep(settling - replicas.done, between=between)
                replicas.reset_tallies()

            rungs = np.zeros(1, np.intp) if targets is None else np.searchsorted(replicas.betas[0], targets)
            series.fill(system, replicas, rungs, settling, between)
            if checkpoint is not None:
                store.save(snapshot())
            last = self.model.from_spins(replicas.states(rungs)).reshape(self.kT.size, self.chains, -1)

        fresh_arrivals = int(replicas.tally("round_trips").min()) if replicas.betas[0, 0] == 0 else 0
        variables, coords = series.labelled(system, fresh_arrivals)
        return replicas, variables, coords | {"last_state": (("kT", "chain", "unit"), last)}, store.seed

    def _start(self, replicas: Replicas, targets: np.ndarray | None, rng: np.random.Generator) -> None:
        if self.init is None:
            replicas.draw_from_reference(rng)
        elif targets is None:
            replicas.set_states(self.system.free_part(self.init.reshape(replicas.n_ladders, -1)))
        else:
            replicas.start_near(self.init[np.argsort(targets)], np.sort(targets))
        if self.observe and self.warmup * replicas.sweep_seconds > 1:
            self.series.try_observers(self.model.from_spins(replicas.states())[0, 0])

    def result(self, name: str, variables: dict[str, Any], coords: dict[str, Any], seed: int) -> xr.Dataset:
        units = self.model.units
        return results.build(name, variables, coords=coords, kT=self.kT, units=units, seed=seed, settings=self.settings)

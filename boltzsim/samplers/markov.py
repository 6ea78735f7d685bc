"""`gibbs` and `parallel_tempering`: check the arguments, run the ladders, label the draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim import results
from boltzsim.arguments import temperatures, whole_number
from boltzsim.checkpoints import Checkpoint
from boltzsim.errors import InputError
from boltzsim.models import EnergyModel
from boltzsim.runtime import Workers, generator, progress_bar
from boltzsim.samplers.ladders import Ladders
from boltzsim.samplers.observers import Observables, checked_observables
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


def gibbs(
    model: EnergyModel,
    *,
    kT: ArrayLike,
    chains: int | None = None,
    draws: int = 1000,
    warmup: int = 1000,
    thin: int = 1,
    init: ArrayLike | None = None,
    clamp: Mapping[Any, int] | None = None,
    observe: Observables | None = None,
    states: bool = True,
    cluster: bool = False,
    seed: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Run independent heat-bath chains at each `kT`, for `warmup + draws * thin` sweeps.

    `chains` is 8 by default, or as many as `init` has. `init` is one state, one for each chain, or one for each kT and
    chain, in the model's coding; by default chains start at random. `clamp` maps units to the values that they keep.
    `observe` maps names to functions of (chain, draw, unit) batches, whose values are recorded. `cluster=True` adds a
    Swendsen-Wang update to each sweep. With `checkpoint`, a run that is started again goes on from that file.

    The result has `energy` and `magnetization` (chain, draw), `state` unless `states=False`, and the coordinates
    `last_state`, `r_hat` and `ess`. Frozen chains get an R-hat of infinity.
    """
    run = _Run.checked(model, kT, chains, 8, draws, warmup, thin, init, clamp, observe, states, cluster)
    betas = np.repeat(run.system.betas(run.kT), run.chains)[:, None]
    _, variables, coords, seed = run.sample("gibbs", betas, None, None, seed, checkpoint, threads, progress)
    return run.result("gibbs", variables, coords, seed)


def parallel_tempering(
    model: EnergyModel,
    *,
    kT: ArrayLike,
    ladder: ArrayLike | None = None,
    chains: int | None = None,
    draws: int = 1000,
    warmup: int = 1000,
    thin: int = 1,
    init: ArrayLike | None = None,
    clamp: Mapping[Any, int] | None = None,
    observe: Observables | None = None,
    states: bool = True,
    cluster: bool = False,
    seed: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Run `chains` independent ladders (4 by default) of non-reversible parallel tempering, and record each `kT`.

    By default the ladder runs from infinite temperature through every `kT`, and is tuned for equal swap rates during
    the first half of the warm-up. `ladder` fixes its temperatures, among which every `kT` must be, or as a whole number
    only how many there are. The other arguments, and the result, are those of `gibbs`. It also has the coordinates
    `ladder` (rung), hot end first, `swap_rate` (pair) and `round_trips` (chain), counted after the warm-up.
    """
    run = _Run.checked(model, kT, chains, 4, draws, warmup, thin, init, clamp, observe, states, cluster)
    targets = run.system.betas(run.kT)
    stops, tune = np.unique(targets), None
    if ladder is None or isinstance(ladder, int | np.integer):
        rungs = None if ladder is None else whole_number(ladder, "ladder, as a number of rungs,", len(stops) + 1)

        def tune(spacing: Spacing) -> np.ndarray:
            return np.tile(spacing.ladder(stops, rungs), (run.chains, 1))

        betas = tune(Spacing.guess(run.system, stops[-1]))
    else:
        betas = np.tile(_fixed_ladder(ladder, run), (run.chains, 1))
    run.settings["ladder"] = None if ladder is None else np.where(np.isinf(ladder), None, ladder).tolist()  # type: ignore[call-overload]
    name = "parallel_tempering"
    ladders, variables, coords, seed = run.sample(name, betas, targets, tune, seed, checkpoint, threads, progress)
    with np.errstate(divide="ignore"):
        rung_kT = run.system.scale / ladders.betas[0]
    rung_kT[np.searchsorted(ladders.betas[0], targets)] = run.kT
    coords["ladder"] = (("rung",), rung_kT)
    coords["swap_rate"] = (("pair",), 1 - ladders.rejection_rates())
    coords["round_trips"] = (("chain",), ladders.tally("round_trips"))
    return run.result(name, variables, coords, seed)


def _fixed_ladder(ladder: ArrayLike, run: "_Run") -> np.ndarray:
    """Scaled betas, hot end first. Infinity is allowed, so that a tuned ladder can be passed back."""
    given = np.atleast_1d(np.asarray(ladder, dtype=object))
    finite = temperatures(given[given != np.inf] if given.ndim == 1 else given, "ladder")
    for kT in np.atleast_1d(run.kT):
        if not (same := np.isclose(finite, kT, rtol=1e-9, atol=0)).any():
            raise InputError(f"kT = {kT:g} is not on the ladder; add it there, or leave ladder out to have one tuned")
        finite[same] = kT
    return np.unique(np.concatenate([[0.0] * (len(finite) < len(given)), run.system.betas(finite)]))


@dataclass
class _Run:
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
    ) -> "_Run":
        kT, observe = temperatures(kT), checked_observables(observe, _RESULT_NAMES)
        draws, warmup, thin = (
            whole_number(draws, "draws"),
            whole_number(warmup, "warmup", 0),
            whole_number(thin, "thin"),
        )
        system = System.of(model, clamp)
        spins = None if init is None else model.to_spins(init, "init")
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
        settings["clamp"] = None if clamp is None else list(clamp.items())
        return _Run(model, system, kT, chains, warmup, spins, observe, series, settings)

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
    ) -> tuple[Ladders, dict[str, Any], dict[str, Any], int]:
        """Warm up and draw at the rungs `targets`, or at the only rung for None."""
        system, series = self.system, self.series
        identity = {"call": name, "model": self.model, "start": self.init, "functions": dict(self.observe)}
        store = Checkpoint(checkpoint, self.settings | identity, seed)
        points = [int(share * self.warmup) for share in _TUNING_POINTS if tune]
        stage_starts = [0, *(point for point in points if point >= _FEWEST_TUNING_SWEEPS)]
        total = self.warmup + series.shape[2] * series.thin

        with Workers(threads) as workers, progress_bar(progress, name) as report:

            def new_ladders(betas: np.ndarray) -> Ladders:
                return Ladders(system, betas, generator(store.seed, stage), workers, cluster=self.settings["cluster"])

            def snapshot() -> dict[str, np.ndarray]:
                return ladders.snapshot() | series.snapshot() | {"stage": np.array(stage)}

            def between() -> None:
                report((stage_starts[stage] + ladders.done) / total)
                store.save_if_due(snapshot)

            saved = store.restore()
            stage = int(saved["stage"]) if saved else 0
            ladders = new_ladders(saved["betas"] if saved else betas)
            if saved:
                ladders.restore(saved)
                series.restore(saved)
            else:
                self._start(ladders, targets, generator(store.seed, len(_TUNING_POINTS) + 1))

            while tune and stage + 1 < len(stage_starts):
                ladders.run(stage_starts[stage + 1] - stage_starts[stage] - ladders.done, between=between)
                old, stage = ladders, stage + 1
                ladders = new_ladders(tune(Spacing.from_rejections(system, old.betas[0], old.rejection_rates())))
                ladders.start_from(old.spins(np.arange(old.n_rungs)), old.betas[0])
            settling = self.warmup - stage_starts[stage]
            if ladders.done <= settling:
                ladders.run(settling - ladders.done, between=between)
                ladders.forget()

            rungs = np.zeros(1, np.intp) if targets is None else np.searchsorted(ladders.betas[0], targets)
            series.fill(ladders, rungs, settling, between)
            if checkpoint is not None:
                store.save(snapshot())
            last = self.model.from_spins(ladders.spins(rungs)).reshape(self.kT.size, self.chains, -1)

        fresh_arrivals = int(ladders.tally("round_trips").min()) if ladders.betas[0, 0] == 0 else 0
        variables, coords = series.labelled(system, fresh_arrivals)
        return ladders, variables, coords | {"last_state": (("kT", "chain", "unit"), last)}, store.seed

    def _start(self, ladders: Ladders, targets: np.ndarray | None, rng: np.random.Generator) -> None:
        if self.init is None:
            ladders.chains.start_independent(rng)
        elif targets is None:
            ladders.chains.start_from(self.system.free_part(self.init.reshape(ladders.n_ladders, -1)))
        else:
            ladders.start_from(self.init[np.argsort(targets)], np.sort(targets))
        if self.observe and self.warmup * ladders.chains.sweep_seconds > 1:
            self.series.try_observers(self.model.from_spins(ladders.chains.spins(np.zeros(1, np.intp)))[0])

    def result(self, name: str, variables: dict[str, Any], coords: dict[str, Any], seed: int) -> xr.Dataset:
        units = self.model.units
        return results.build(name, variables, coords=coords, kT=self.kT, units=units, seed=seed, settings=self.settings)

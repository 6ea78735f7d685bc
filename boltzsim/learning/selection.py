"""Choices that take several runs: the penalty, on held-out rows, and the best of several starts."""

from dataclasses import replace
from functools import cache

import numpy as np

from boltzsim.learning.settings import Settings, default_updates, is_plentiful
from boltzsim.learning.training import TRAIN, VALIDATION, Trainer, TrainingRun, TrainingTask

# Penalties are Gaussian priors on each weight: l2 is the prior's precision over the number of observations.
_WEAK_PRECISION = 0.01
_BARELY_FINITE = 1e-6  # An l2 that keeps the weights finite where the data are to be learnt by heart.
_FIRST_PRECISION, _RATIO, _RUNGS = 2.0, 4.0, range(-4, 8)

_OFTEN = 5
_HELD_OUT = 0.2
_AS_GOOD_AS_PERFECT = 0.003

_SPLITS, _TRIALS, _STARTS = range(3)


def choose_l2(trainer: Trainer, task: TrainingTask, settings: Settings, layer: int) -> float:
    shape, data = task.shape, task.data
    may_run_away = shape.n_hidden or len(data.missing_patterns)
    # Where no row is rare, hardly any is still unseen (Good and Turing), and there is nothing to generalise to.
    if not data.is_sample or data.counts.min() >= _OFTEN:
        return _BARELY_FINITE if len(data.rows) < 2**shape.n_visible and may_run_away else 0.0
    if is_plentiful(shape, data):
        return _WEAK_PRECISION / data.size if may_run_away else 0.0

    tasks = [task]
    if task.validation is None:
        rng, n_splits = trainer.rng(layer, _SPLITS), int(np.clip(600 / data.size, 1, 4))
        tasks = [TrainingTask(shape, *data.split(_HELD_OUT, rng), task.start) for _ in range(n_splits)]
    updates = min(settings.updates, default_updates(shape, data, settings.method, settings.optimizer) // 2)

    @cache
    def score(rung: int) -> float:
        total = 0.0
        for index, trial in enumerate(tasks):
            tried = replace(settings, updates=updates, l2=_FIRST_PRECISION * _RATIO**rung / trial.data.size)
            run = trainer.run(
                trial, tried, trainer.rng(layer, _TRIALS, index), f"trying l2={tried.l2:.2g}", curve=False
            )
            total += run.kept[VALIDATION]
        return total

    rung, step = (1, 1) if score(1) > score(0) else (0, -1)
    while rung + step in _RUNGS and score(rung + step) > score(rung):
        rung += step
    peak = float(rung)
    if rung + step in _RUNGS and (bend := 2 * score(rung) - score(rung - 1) - score(rung + 1)) > 0:
        peak += (score(rung + 1) - score(rung - 1)) / (2 * bend)
    return _FIRST_PRECISION * _RATIO**peak / data.size


def default_restarts(task: TrainingTask, settings: Settings) -> int:
    """L-BFGS stops in the first local optimum, of which a few sharp patterns make many. Sampling noise moves on."""
    if task.start or not task.shape.n_hidden or settings.optimizer != "lbfgs":
        return 1
    return int(np.clip(2000 / len(task.data.rows), 1, 24))


def best_of(trainer: Trainer, task: TrainingTask, settings: Settings, restarts: int, layer: int) -> TrainingRun:
    """The run with the best validation score, or else with the best penalised likelihood."""
    perfect = float(task.data.weights @ np.log(task.data.weights))
    best: tuple[float, TrainingRun] | None = None
    for start in range(restarts):
        note = f"start {start + 1} of {restarts}" if restarts > 1 else ""
        run = trainer.run(task, settings, trainer.rng(layer, _STARTS, start), note, ranked=restarts > 1)
        penalised = run.kept[TRAIN] - run.parameters.penalty(settings.l1, settings.l2)
        score = penalised if task.validation is None else run.kept[VALIDATION]
        best = (score, run) if best is None or score > best[0] else best
        if run.kept[TRAIN] > perfect - _AS_GOOD_AS_PERFECT:
            break
    assert best is not None
    return best[1]

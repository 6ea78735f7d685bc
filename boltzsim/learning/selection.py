"""Choices that take several runs: the penalty, on held-out rows, and the best of several starts."""

from dataclasses import replace
from functools import cache

import numpy as np

from boltzsim.learning.observations import Observations
from boltzsim.learning.settings import Settings, default_updates
from boltzsim.learning.training import TRAIN, VALIDATION, Run, Task, Trainer

# Penalties are Gaussian priors on each weight: l2 is the prior's precision over the number of observations.
_WEAK_PRECISION = 0.01
_FIRST_PRECISION, _RATIO, _RUNGS = 2.0, 4.0, range(-4, 8)

# Observations for each parameter past which maximum likelihood overfits too little to be worth a search.
_PLENTY_VISIBLE, _PLENTY_HIDDEN = 2, 10
_OFTEN = 5
_HELD_OUT = 0.2
_AS_GOOD_AS_PERFECT = 0.003

_SPLITS, _TRIALS, _STARTS = range(3)


def missing_patterns(data: Observations) -> list[tuple[int, int, int, int]]:
    """(i, j, value of i, value of j) for each pair of changing columns that never shows those two values together."""
    both, means = data.products, data.products.diagonal()
    shares = [[1 - means[:, None] - means + both, means - both], [means[:, None] - both, both]]
    pairs = np.triu(np.ones(both.shape, bool), 1)
    pairs[data.constant_columns] = pairs[:, data.constant_columns] = False
    return [(i, j, a, b) for a in (1, 0) for b in (1, 0) for i, j in np.argwhere(pairs & (shares[a][b] < 1e-13))]


def choose_l2(trainer: Trainer, task: Task, settings: Settings, layer: int) -> float:
    shape, data = task.shape, task.data
    # Where no row is rare, hardly any is still unseen (Good and Turing), and there is nothing to generalise to.
    if not data.is_sample or data.counts.min() >= _OFTEN:
        return 0.0
    if shape.n_hidden and data.size >= _PLENTY_HIDDEN * shape.n_parameters:
        return _WEAK_PRECISION / data.size
    if not shape.n_hidden and data.size >= _PLENTY_VISIBLE * shape.n_parameters:
        return _WEAK_PRECISION / data.size if missing_patterns(data) else 0.0

    tasks = [task]
    if task.validation is None:
        rng, n_splits = trainer.rng(layer, _SPLITS), int(np.clip(600 / data.size, 1, 4))
        tasks = [Task(shape, *data.split(_HELD_OUT, rng), task.start) for _ in range(n_splits)]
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


def default_restarts(task: Task, settings: Settings) -> int:
    """L-BFGS stops in the first local optimum, of which a few sharp patterns make many. Sampling noise moves on."""
    if task.start or not task.shape.n_hidden or settings.optimizer != "lbfgs":
        return 1
    return int(np.clip(2000 / len(task.data.rows), 1, 24))


def best_of(trainer: Trainer, task: Task, settings: Settings, restarts: int, layer: int) -> Run:
    """The run with the best validation score, or else with the best penalised likelihood."""
    perfect = float(task.data.weights @ np.log(task.data.weights))
    best: tuple[float, Run] | None = None
    for start in range(restarts):
        note = f"start {start + 1} of {restarts}" if restarts > 1 else ""
        run = trainer.run(task, settings, trainer.rng(layer, _STARTS, start), note, ranked=restarts > 1)
        penalised = run.kept[TRAIN] - run.machine.penalty(settings.l1, settings.l2)
        score = penalised if task.validation is None else run.kept[VALIDATION]
        best = (score, run) if best is None or score > best[0] else best
        if run.kept[TRAIN] > perfect - _AS_GOOD_AS_PERFECT:
            break
    assert best is not None
    return best[1]

"""The one training loop, with its records, early stopping and checkpoints."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from boltzsim.checkpoints import Checkpoint
from boltzsim.core.errors import InputError
from boltzsim.core.seeds import generator
from boltzsim.core.threads import Workers
from boltzsim.learning.gradients import Arrays, learner_for
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Parameters
from boltzsim.learning.scoring import Scorer
from boltzsim.learning.settings import Settings, start_spread

CURVES = ("update", "pseudo_likelihood", "train_log_likelihood", "validation_log_likelihood")
UPDATE, PSEUDO, TRAIN, VALIDATION = range(len(CURVES))

_HIDDEN_ON_AT_FIRST = 24  # A large layer that starts sparse stays so, and then both scores better and runs faster.
_RECORDS = 16
_PATIENCE = 4
_UPDATES_BETWEEN_CHECKS = 64
_RUNAWAY_WEIGHT = 1e3  # in units of kT; odds of e**1000 describe no data


class TrainingTask(NamedTuple):
    """What a run learns from, and from where. Without `start` it begins afresh in the given `shape`."""

    shape: Parameters
    data: Observations
    validation: Observations | None = None
    start: Parameters | None = None


class TrainingRun(NamedTuple):
    parameters: Parameters
    records: np.ndarray  # (record, curve); NaN where a curve is not measured

    @property
    def kept(self) -> np.ndarray:
        """The record of `parameters`."""
        return self.records[_best(self.records)]


def _best(records: np.ndarray) -> int:
    return len(records) - 1 if np.isnan(records[0, VALIDATION]) else int(records[:, VALIDATION].argmax())


def _overfits(records: np.ndarray) -> bool:
    """Whether the latest records all fit the data better than the best one does, and the validation rows worse."""
    best = _best(records)
    return len(records) - best > _PATIENCE and bool((records[-_PATIENCE:, TRAIN] > records[best, TRAIN]).all())


def fresh_start(
    shape: Parameters,
    visible_means: np.ndarray,
    spread: float,
    rng: np.random.Generator,
    hidden_on: float = _HIDDEN_ON_AT_FIRST,
) -> Parameters:
    """Independent units with the data's means, and random weights to the hidden ones that tell them apart."""
    hidden_mean = hidden_on / max(shape.n_hidden, 2 * hidden_on)
    means = np.append(np.clip(visible_means, 1e-3, 1 - 1e-3), np.full(shape.n_hidden, hidden_mean))
    weights = rng.normal(0, spread, shape.weights.shape)
    if not shape.restricted:
        weights[:, : shape.n_visible] = 0
        weights = np.triu(weights, 1) + np.triu(weights, 1).T
    parameters = shape._replace(weights=weights)
    return parameters._replace(biases=np.log(means / (1 - means)) - parameters.inputs(means))


def pin_constant_columns(parameters: Parameters, data: Observations) -> Parameters:
    """Free each unit that never changes from the others, and give its unseen value half an observation."""
    if not len(columns := data.constant_columns):
        return parameters
    states = np.zeros(parameters.n_units)
    states[columns] = data.rows[0, columns]
    weights, biases = parameters.weights.copy(), parameters.biases + parameters.inputs(states)
    weights[columns] = 0
    if not parameters.restricted:
        weights[:, columns] = 0
    biases[columns] = (2 * states[columns] - 1) * np.log(2 * min(data.size, 1e6) + 1)
    return parameters._replace(weights=weights, biases=biases)


class Trainer:
    """Makes the runs of one fit in turn. The checkpoint holds each finished run, and the state of the current one."""

    def __init__(self, checkpoint: Checkpoint, workers: Workers, report: Callable[..., None]) -> None:
        self.workers, self._checkpoint, self._report = workers, checkpoint, report
        stored = checkpoint.restore() or {}
        self._finished = {name: array for name, array in stored.items() if name.startswith("finished")}
        self._resumed = {name: array for name, array in stored.items() if name not in self._finished}
        self._n_runs = 0

    def rng(self, *purpose: int) -> np.random.Generator:
        return generator(self._checkpoint.seed, *purpose)

    def finish(self) -> None:
        self._checkpoint.save(self._finished)

    def run(
        self,
        task: TrainingTask,
        settings: Settings,
        rng: np.random.Generator,
        note: str,
        *,
        curve: bool = True,
        ranked: bool = False,
    ) -> TrainingRun:
        """Train once. Without `curve`, only the end is scored; if `ranked`, the likelihood is, even if not exactly."""
        names = [f"finished{self._n_runs}_{part}" for part in ("weights", "biases", "records")]
        self._n_runs += 1
        if names[0] not in self._finished:
            parameters, records = self._train(task, settings, rng, note, curve, ranked)
            self._finished.update(zip(names, (parameters.weights, parameters.biases, records), strict=True))
        weights, biases, records = (self._finished[name] for name in names)
        return TrainingRun(task.shape._replace(weights=weights, biases=biases), records)

    def _train(
        self, task: TrainingTask, settings: Settings, rng: np.random.Generator, note: str, curve: bool, ranked: bool
    ) -> TrainingRun:
        start = task.start or fresh_start(
            task.shape, task.data.means, start_spread(task.shape, settings.method, settings.updates), rng
        )
        # Closer together at first, where the curve is steep.
        marks = {round(settings.updates * (k / _RECORDS) ** 2) for k in range(0 if curve else _RECORDS, _RECORDS + 1)}
        sweeps = settings.updates * settings.chains // (2 * len(marks))
        scorer = Scorer(start, task.data, sweeps, int(rng.integers(2**53)), self.workers)
        learner = learner_for(start, task.data, settings, rng, self.workers)
        done, best, records = 0, start, np.empty((0, len(CURVES)))
        if stored := self._resumed:
            learner.restore(stored)
            done, records = int(stored["done"]), stored["records"]
            best = start._replace(weights=stored["best_weights"], biases=stored["best_biases"])
            self._resumed = {}

        def state() -> Arrays:
            own: dict[str, Any] = {
                "done": done,
                "records": records,
                "best_weights": best.weights,
                "best_biases": best.biases,
            }
            return self._finished | learner.snapshot() | own

        while True:
            ended = done == settings.updates
            if not ended and (done not in marks or done in records[:, UPDATE]):
                stop = min(done + _UPDATES_BETWEEN_CHECKS, *(mark for mark in marks if mark > done))
                while done < stop and not (ended := not learner.update(done, done / settings.updates)):
                    done += 1
                    self._checkpoint.save_if_due(state)
                self._report(done / settings.updates, note)
            parameters = learner.parameters()
            require_bounded(parameters, start, done, settings)
            if (ended or done in marks) and done not in records[:, UPDATE]:
                parameters = parameters if task.start else pin_constant_columns(parameters, task.data)
                records = np.vstack([records, _record(done, parameters, task, scorer, curve, ranked and ended)])
                best = parameters if _best(records) == len(records) - 1 else best
            if ended or (len(records) and _overfits(records)):
                return TrainingRun(best, records)


def _record(
    done: int, parameters: Parameters, task: TrainingTask, scorer: Scorer, curve: bool, ranked: bool
) -> np.ndarray:
    record = np.array([done, scorer.pseudo_likelihood(parameters) if curve else np.nan, np.nan, np.nan])
    if task.validation is not None:
        record[[TRAIN, VALIDATION]] = scorer.log_likelihoods(parameters, task.data, task.validation)
    elif scorer.is_exact or ranked:
        (record[TRAIN],) = scorer.log_likelihoods(parameters, task.data)
    return record


def require_bounded(parameters: Parameters, start: Parameters, done: int, settings: Settings) -> None:
    largest = _RUNAWAY_WEIGHT + 10 * np.abs(start.weights).max(initial=0)
    if not (np.abs(parameters.weights).max(initial=0) <= largest and np.isfinite(parameters.biases).all()):
        advice = "a larger l2" if settings.optimizer == "lbfgs" else f"a learning_rate below {settings.learning_rate:g}"
        raise InputError(f"the fit diverged: by update {done:,} a weight had passed {largest:,.0f} kT; try {advice}")

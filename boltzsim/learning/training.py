"""The one training loop, with its records, early stopping and checkpoints."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from boltzsim.checkpoints import Checkpoint
from boltzsim.core.clock import Deadline
from boltzsim.core.errors import InputError
from boltzsim.core.seeds import generator
from boltzsim.core.threads import Workers
from boltzsim.learning.gradients import Arrays, learner_for
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Parameters
from boltzsim.learning.phases import FEWEST_CHAINS, FEWEST_STEPS, weigh_phases
from boltzsim.learning.scoring import Scorer, can_rank
from boltzsim.learning.settings import Defaults, Settings, start_spread, sweep_seconds, training_seconds

CURVES = ("update", "pseudo_likelihood", "train_log_likelihood", "validation_log_likelihood")
UPDATE, PSEUDO, TRAIN, VALIDATION = range(len(CURVES))

_HIDDEN_ON_AT_FIRST = 24  # A large layer that starts sparse stays so, and then both scores better and runs faster.
_RECORDS = 16
_PATIENCE = 4
_TRIAL_PROBES = 24_000
_SECONDS_TO_PREPARE_A_SEARCH = 0.02
_UPDATES_BETWEEN_CHECKS = 64
_RUNAWAY_WEIGHT = 1e3  # in units of kT; odds of e**1000 describe no data


class TrainingTask(NamedTuple):
    """What a run learns from, and from where. Without `start` it begins afresh in the given `shape`."""

    shape: Parameters
    data: Observations
    validation: Observations | None = None
    start: Parameters | None = None
    is_fresh: bool = True  # whether the fit that this run belongs to began so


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


def share_of(deadline: Deadline, share: float) -> Deadline:
    return Deadline(max(deadline.remaining, 1e-3) * share)


class Trainer:
    """Makes the runs of one fit in turn.

    The checkpoint holds the kept run and the report of each settled layer, the finished runs of the next layer, and
    the state of the current run.
    """

    def __init__(self, checkpoint: Checkpoint, workers: Workers, report: Callable[..., None]) -> None:
        self.workers, self._checkpoint, self._report = workers, checkpoint, report
        stored = checkpoint.restore() or {}
        self._finished = {name: array for name, array in stored.items() if name.startswith(("finished", "report"))}
        self._resumed = {name: array for name, array in stored.items() if name not in self._finished}
        self._n_runs = 0

    def rng(self, *purpose: int) -> np.random.Generator:
        return generator(self._checkpoint.seed, *purpose)

    def layer(
        self, index: int, shape: Parameters, fit: Callable[[], tuple[TrainingRun, Any]]
    ) -> tuple[TrainingRun, Any]:
        """The run that `fit` keeps and its report, as a list; from the checkpoint if they are there."""
        if f"report{index}" not in self._finished:
            run, report = fit()
            for stale in range(index, self._n_runs):
                for name in _names(stale):
                    del self._finished[name]
            self._keep(index, run)
            self._finished[f"report{index}"] = np.array(json.dumps(report))
            self._checkpoint.save(self._finished)
        self._n_runs = index + 1
        return self._kept(index, shape), json.loads(self._finished[f"report{index}"].item())

    def run(
        self,
        task: TrainingTask,
        settings: Settings,
        rng: np.random.Generator,
        note: str,
        deadline: Deadline,
        *,
        is_trial: bool = False,
    ) -> TrainingRun:
        """Train once. Of a trial, only the end is scored, and only on the validation rows."""
        index, self._n_runs = self._n_runs, self._n_runs + 1
        if _names(index)[0] not in self._finished:
            self._keep(index, self._train(task, settings, rng, note, deadline, is_trial))
        return self._kept(index, task.shape)

    def _keep(self, index: int, run: TrainingRun) -> None:
        self._finished.update(zip(_names(index), (*run.parameters[:2], run.records), strict=True))

    def _kept(self, index: int, shape: Parameters) -> TrainingRun:
        weights, biases, records = (self._finished[name] for name in _names(index))
        return TrainingRun(shape.with_values(weights, biases), records.copy())

    def _train(
        self,
        task: TrainingTask,
        settings: Settings,
        rng: np.random.Generator,
        note: str,
        deadline: Deadline,
        is_trial: bool,
    ) -> TrainingRun:
        start = task.start or fresh_start(task.shape, task.data.means, start_spread(task.shape, settings), rng)
        # Closer together at first, where the curve is steep.
        marks = np.unique(np.round(settings.updates * np.linspace(is_trial, 1, _RECORDS + 1) ** 2))
        seconds = min(training_seconds(start, task.data, settings), deadline.limit)
        scorer = Scorer(start, task.data, seconds / len(marks), int(rng.integers(2**53)), self.workers)
        searches, search_seed = _n_searches(start, settings, seconds), int(rng.integers(2**53))
        learner: Any = learner_for(start, task.data, settings, rng, self.workers)
        done, searched, best, records = 0, 0, start, np.empty((0, len(CURVES)))
        if stored := self._resumed:
            learner.restore(stored)
            done, searched, records = int(stored["done"]), int(stored["searched"]), stored["records"]
            best, self._resumed = start.with_values(stored["best_weights"], stored["best_biases"]), {}

        def state() -> Arrays:
            own: dict[str, Any] = {"done": done, "searched": searched, "records": records}
            return (
                self._finished | learner.snapshot() | own | {"best_weights": best.weights, "best_biases": best.biases}
            )

        next_mark = float(marks[marks > records[:, UPDATE].max(initial=-1)].min(initial=np.inf))
        has_more = True
        while True:
            # In updates. Under a time limit the schedule follows the clock, wherever that is further on.
            position = max(done, settings.updates * deadline.elapsed / deadline.limit if done else 0)
            ended = position >= settings.updates or not has_more
            if ended or position >= next_mark or done % _UPDATES_BETWEEN_CHECKS == 0:
                require_bounded(parameters := learner.parameters(), start, done, settings)
                self._report(min(position / settings.updates, 1), note)
            if (ended or position >= next_mark) and done not in records[:, UPDATE]:
                parameters = pin_constant_columns(parameters, task.data) if task.is_fresh else parameters
                is_ranked = ended and settings.restarts > 1
                records = np.vstack([records, _record(done, parameters, task, settings, scorer, is_trial, is_ranked)])
                best = parameters if _best(records) == len(records) - 1 else best
                next_mark, ended = float(marks[marks > position].min(initial=np.inf)), ended or _overfits(records)
            if ended:
                return TrainingRun(best, records)
            if searched < searches and searched * settings.updates <= position * searches:
                require_bounded(parameters := learner.parameters(), start, done, settings)
                search_rng, searched = generator(search_seed, searched), searched + 1
                learner.heed(weigh_phases(parameters, task.data, 0, FEWEST_STEPS, search_rng, self.workers), search_rng)
            if has_more := learner.update(done, position / settings.updates):
                done += 1
                self._checkpoint.save_if_due(state)


def _names(run: int) -> list[str]:
    return [f"finished{run}_{part}" for part in ("weights", "biases", "records")]


def _n_searches(shape: Parameters, settings: Settings, seconds: float) -> int:
    """How often a run with persistent chains looks for modes. A Boltzmann machine's scouts need it at least once."""
    if settings.method not in ("pcd", "jumps", "tempering"):
        return 0
    each = _SECONDS_TO_PREPARE_A_SEARCH + 2 * FEWEST_CHAINS * FEWEST_STEPS * sweep_seconds(shape)
    affordable = int(Defaults.search_share * seconds / each)
    # One search, at the start of an RBM's training, would find nothing.
    return min(affordable * (affordable > 1) if shape.restricted else max(affordable, 1), 4 * _RECORDS)


def _record(
    done: int,
    parameters: Parameters,
    task: TrainingTask,
    settings: Settings,
    scorer: Scorer,
    is_trial: bool,
    is_ranked: bool,
) -> np.ndarray:
    record, held = np.array([done, np.nan, np.nan, np.nan]), task.validation
    if is_trial and held is not None:
        record[VALIDATION] = (
            scorer.log_likelihoods(parameters, held)[0]
            if can_rank(parameters, task.data, settings)
            else scorer.pseudo_likelihood(parameters, held, _TRIAL_PROBES)
        )
        return record
    record[PSEUDO] = scorer.pseudo_likelihood(parameters, task.data)
    if held is not None:
        record[[TRAIN, VALIDATION]] = scorer.log_likelihoods(parameters, task.data, held)
    elif scorer.is_exact or is_ranked:
        (record[TRAIN],) = scorer.log_likelihoods(parameters, task.data)
    return record


def require_bounded(parameters: Parameters, start: Parameters, done: int, settings: Settings) -> None:
    largest = _RUNAWAY_WEIGHT + 10 * np.abs(start.weights).max(initial=0)
    if not (np.abs(parameters.weights).max(initial=0) <= largest and np.isfinite(parameters.biases).all()):
        advice = "a larger l2" if settings.optimizer == "lbfgs" else f"a learning_rate below {settings.learning_rate:g}"
        raise InputError(f"the fit diverged: by update {done:,} a weight had passed {largest:,.0f} kT; try {advice}")

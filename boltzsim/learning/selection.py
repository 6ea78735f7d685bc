"""Choices that take several runs: the penalty, on held-out rows, and the best of several starts."""

from dataclasses import replace

import numpy as np

from boltzsim.core.clock import Deadline
from boltzsim.learning.observations import OFTEN
from boltzsim.learning.parameters import Parameters
from boltzsim.learning.scoring import can_rank
from boltzsim.learning.settings import SAMPLED_METHODS, Defaults, Settings, sparing_exclusions
from boltzsim.learning.training import TRAIN, VALIDATION, Trainer, TrainingRun, TrainingTask, share_of

_BARELY_FINITE = 1e-6  # An l2 that keeps the weights finite where the data are to be learnt by heart.
_HELD_OUT, _MOST_FOLDS, _ROWS_IN_ALL_FOLDS = 0.2, 4, 600
_STRENGTHS = range(-4, 8)
_MOST_TRIALS, _TRIALS_IN_THE_START = 8, 4  # The shared start is as long as this many trials.
# Sampled trials are noisy by about this many nats a row, which must not carry the choice far from the usual strengths.
_DOUBT = 0.02
_SHORTEST_TRIAL = {"lbfgs": 6, "adam": 50, "momentum": 50}
# Many passes carve modes around single rows, whose weights can be neither put right nor checked. The pseudo-likelihood
# shows nothing of that, so where it ranks the trials the penalty is raised until their score has lost this share.
_MANY_PASSES, _SCORE_GIVEN_UP = 100, 0.05
_AS_GOOD_AS_PERFECT = 0.003

_SPLITS, _TRIALS, _STARTS = range(3)


def _penalised(settings: Settings, task: TrainingTask, kind: str, strength: float) -> Settings:
    """A Laplace ("l1") or normal ("l2") prior on each weight, with the precision 2 × 4^strength."""
    precision, size = 2 * 4.0**strength, task.data.size
    l1, l2 = (np.sqrt(2 * precision) / size, 0.0) if kind == "l1" else (0.0, precision / size)
    l1, l2 = sparing_exclusions(l1, l2, task.shape, task.data)
    return replace(settings, l1=l1, l2=l2)


def with_penalty(
    trainer: Trainer, task: TrainingTask, settings: Settings, layer: int, deadline: Deadline
) -> tuple[Settings, Parameters | None]:
    """The settings with a penalty, and the parameters to go on from: those of the best trial, if there were any."""
    shape, data = task.shape, task.data
    may_run_away = shape.n_hidden or len(data.missing_patterns)
    # Where no row is rare, hardly any is still unseen (Good 1953), and there is nothing to generalise to.
    if not data.is_sample or data.counts.min() >= OFTEN:
        return replace(
            settings, l2=_BARELY_FINITE * bool(len(data.rows) < 2**shape.n_visible and may_run_away)
        ), task.start
    if shape.n_parameters / (2 * data.size) <= Defaults.harmless_overfit:
        return replace(settings, l2=Defaults.weak_precision / data.size * bool(may_run_away)), task.start
    updates = settings.updates
    if settings.optimizer == "lbfgs" and not shape.n_hidden:
        updates = min(updates, Defaults.exact_gradients[0])
    length = int(Defaults.trial_share * updates / (_MOST_TRIALS + _TRIALS_IN_THE_START))
    # A fit that is too short for trials is also too short to overfit much.
    if length < _SHORTEST_TRIAL[settings.optimizer]:
        return _penalised(settings, task, "l2", 0), task.start
    is_long = settings.updates * settings.batch_size > _MANY_PASSES * data.size
    kind, strength, start = _best_prior(trainer, task, replace(settings, updates=length), is_long, layer, deadline)
    return _penalised(settings, task, kind, strength), start


def _best_prior(
    trainer: Trainer, task: TrainingTask, settings: Settings, is_long: bool, layer: int, deadline: Deadline
) -> tuple[str, float, Parameters]:
    """Climbs the held-out score along L2 and then along L1. Each trial goes on from one shared start."""
    folds = [task]
    if task.validation is None:
        rng, n_folds = trainer.rng(layer, _SPLITS), int(np.clip(_ROWS_IN_ALL_FOLDS / task.data.size, 1, _MOST_FOLDS))
        splits = [task.data.split(_HELD_OUT, rng) for _ in range(n_folds)]
        folds = [task._replace(data=rest, validation=held) for rest, held in splits]
    seconds = deadline.limit / len(folds) / (_MOST_TRIALS + _TRIALS_IN_THE_START)

    def trial(index: int, kind: str, strength: float, length: int = 1) -> TrainingRun:
        tried = replace(_penalised(settings, folds[index], kind, strength), updates=length * settings.updates)
        rng = trainer.rng(layer, _TRIALS, index, length)
        return trainer.run(folds[index], tried, rng, f"trying {kind}", Deadline(length * seconds), is_trial=True)

    starts = [trial(index, "l2", 0, _TRIALS_IN_THE_START) for index in range(len(folds))]
    folds = [fold._replace(start=run.parameters) for fold, run in zip(folds, starts, strict=True)]
    is_sampled = settings.method in SAMPLED_METHODS
    by_likelihood = can_rank(task.shape, task.data, settings)
    scores: dict[tuple[str, int], float] = {}
    models: dict[tuple[str, int], Parameters] = {}

    def score(kind: str, strength: int, most_trials: int) -> float:
        if (kind, strength) not in scores and len(scores) < most_trials and strength in _STRENGTHS:
            runs = [trial(index, kind, strength) for index in range(len(folds))]
            if is_sampled and by_likelihood:
                # Chains that fall into a mode together can wreck any short run, which says nothing of its penalty.
                runs = [max(pair, key=lambda run: run.kept[VALIDATION]) for pair in zip(runs, starts, strict=True)]
            doubt = _DOUBT * (strength - 0.5) ** 2 * is_sampled
            scores[kind, strength] = np.mean([run.kept[VALIDATION] for run in runs]) - doubt
            models[kind, strength] = runs[0].parameters
        return scores.get((kind, strength), -np.inf)

    strength = 0
    # The pseudo-likelihood is blind to the weights of modes, so it cannot see what L1's few large weights cost.
    for kind, most in [("l2", _MOST_TRIALS - 3), ("l1", _MOST_TRIALS)][: 1 + by_likelihood]:
        step = 1 if score(kind, strength, most) < score(kind, strength + 1, most) else -1
        while score(kind, strength + step, most) > score(kind, strength, most):
            strength += step
    kind, strength = max(scores, key=scores.__getitem__)
    if is_long and not by_likelihood:
        least = (1 + _SCORE_GIVEN_UP) * scores[kind, strength]
        while (worse := score(kind, strength + 1, _MOST_TRIALS)) > least:
            strength += 1
        return (
            kind,
            strength + (scores[kind, strength] - least) / (scores[kind, strength] - worse),
            models[kind, strength],
        )
    weaker, best, stronger = (score(kind, strength + step, 0) for step in (-1, 0, 1))
    # The top of the parabola through the three.
    top = (stronger - weaker) / (2 * bend) if 0 < (bend := 2 * best - weaker - stronger) < np.inf else 0
    return kind, strength + top, models[kind, strength]


def best_of(trainer: Trainer, task: TrainingTask, settings: Settings, layer: int, deadline: Deadline) -> TrainingRun:
    """The start with the best validation score, or else with the best penalised likelihood."""
    perfect, restarts = float(task.data.weights @ np.log(task.data.weights)), settings.restarts
    runs: list[TrainingRun] = []
    for start in range(restarts):
        note, rng = f"start {start + 1} of {restarts}" * (restarts > 1), trainer.rng(layer, _STARTS, start)
        runs.append(
            trainer.run(
                task._replace(start=None) if start and task.is_fresh else task,
                settings,
                rng,
                note,
                share_of(deadline, 1),
            )
        )
        if runs[-1].kept[TRAIN] > perfect - _AS_GOOD_AS_PERFECT or deadline.remaining <= 0:
            break
    if task.validation is not None:
        return max(runs, key=lambda run: run.kept[VALIDATION])
    return max(runs, key=lambda run: run.kept[TRAIN] - run.parameters.penalty(settings.l1, settings.l2))

"""The steps of fitting one model, or one layer of a DBN: choose a penalty, train, verify, and if need be train on."""

from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from boltzsim.core.clock import Deadline
from boltzsim.core.results import CONVERGED, FAILED, IMPRECISE
from boltzsim.learning.report import Report, advice, report_on, verdict
from boltzsim.learning.selection import best_of, with_penalty
from boltzsim.learning.settings import SAMPLED_METHODS, Settings, resolve
from boltzsim.learning.training import TRAIN, UPDATE, Trainer, TrainingRun, TrainingTask, share_of
from boltzsim.learning.verification import Measured, independent_units, verified
from boltzsim.models.parameters import Labels

_CHECKS, _SEQUELS = 3, 5
_TIME_FOR_TRIALS, _TIME_FOR_TRAINING = 0.2, 0.7  # shares of what is left of a time limit
_RESCUES = 2  # further runs for a failed fit that has no time limit
_STRONGER = 4  # Narrow modes rest on large weights, so a run after one gets a prior of this many times the precision.
_NOISE_OF_TRAINING = 0.05  # Nats a row by which a sound fit to data without structure may trail independent units.


class _Candidate(NamedTuple):
    measured: Measured
    status: str
    reason: str
    update: int
    settings: Settings


def fit_layer(
    trainer: Trainer, task: TrainingTask, options: Settings, labels: Labels, layer: int, deadline: Deadline
) -> tuple[TrainingRun, Report]:
    data, settings = task.data, resolve(options, task.shape, task.data, is_fresh=task.is_fresh)
    if options.l1 is None and options.l2 is None:
        settings, start = with_penalty(trainer, task, settings, layer, share_of(deadline, _TIME_FOR_TRIALS))
        task = task._replace(start=start)
    began, baseline = deadline.elapsed, independent_units(task.shape, data)
    run = best_of(trainer, task, settings, layer, share_of(deadline, _TIME_FOR_TRAINING))
    records, first, candidates = run.records, 0, []

    def merit(candidate: _Candidate) -> tuple[bool, int, float]:
        measured, rank = candidate.measured, (FAILED, IMPRECISE, CONVERGED).index(candidate.status)
        penalised = measured.log_likelihood - measured.parameters.penalty(settings.l1, settings.l2)
        return _deficit(measured, baseline) <= 0, rank, penalised - 2 * measured.log_likelihood_err

    for sequel in count():
        measured = verified(
            run.parameters, data, settings, trainer.rng(layer, _CHECKS, sequel), trainer.workers, deadline
        )
        update = first + int(run.kept[UPDATE])
        candidates.append(_Candidate(measured, *verdict(measured, data, settings), update, settings))
        if not measured.log_likelihood_err:
            records[records[:, UPDATE] == candidates[-1].update, TRAIN] = measured.log_likelihood
        best = max(candidates, key=merit)
        if np.isfinite(deadline.limit):
            goes_on = best.status != CONVERGED and deadline.remaining > (deadline.elapsed - began) / 2
        else:
            is_wrong = best.status == FAILED or _deficit(best.measured, baseline) > _NOISE_OF_TRAINING
            goes_on = is_wrong and sequel < _RESCUES
        is_cut = settings.method in SAMPLED_METHODS or run.records[-1, UPDATE] == settings.updates
        if not (goes_on and is_cut) or options.updates or task.validation is not None:
            break
        # Smaller steps move the phases' weights less from one update to the next.
        longer = 1 + np.isfinite(deadline.limit)
        settings = replace(settings, learning_rate=settings.learning_rate / 3, updates=int(longer) * settings.updates)
        if measured.missed and options.l1 is None and options.l2 is None:
            settings = replace(settings, l2=_STRONGER * settings.l2, l1=_STRONGER**0.5 * settings.l1)
        began, first, rng = deadline.elapsed, int(records[-1, UPDATE]), trainer.rng(layer, _SEQUELS, sequel)
        run = trainer.run(
            task._replace(start=measured.parameters), settings, rng, "going on", share_of(deadline, _TIME_FOR_TRAINING)
        )
        records = np.vstack([records, run.records[1:] + first * (np.arange(records.shape[1]) == UPDATE)])

    measured, status, reason, update, settings = best
    if task.validation is not None and update < records[-1, UPDATE]:
        early = f"stopped early: the validation rows scored best at update {update:,}"
        reason = f"{reason}; {early}" if status == FAILED or measured.unchecked else early
    if (deficit := _deficit(measured, baseline)) > 0:
        measured, update = baseline, 0
        # With hidden units a zero gradient there proves nothing: it is a saddle point.
        if status != CONVERGED and task.shape.n_hidden:
            status, reason = (
                IMPRECISE,
                f"the trained model was no better than independent units, which are given; {advice(settings)}",
            )
        else:
            status, reason = verdict(baseline, data, settings)
        if deficit > _NOISE_OF_TRAINING:
            slower = f"try a learning_rate below {settings.learning_rate:g}"
            status, reason = FAILED, f"the trained model was {deficit:.3g} nats a row worse than independent units, "
            reason += f"which are given in its place; {slower if options.learning_rate else advice(settings)}"
    report = report_on(measured, status, reason, update, data, settings, labels)
    return TrainingRun(measured.parameters, records), report


def _deficit(measured: Measured, baseline: Measured) -> float:
    """By how much a model is, beyond doubt, worse than independent units."""
    return baseline.log_likelihood - measured.log_likelihood - 3 * measured.log_likelihood_err - 1e-9

"""Each check has a run that it alone withholds: the run is answered once the check is taken out.

Where no small model trips one check before all others, a fault is planted in what a sound run reports.
"""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import boltzsim as bs
from boltzsim.estimates import checks, search
from boltzsim.estimates.estimator import Estimator
from boltzsim.estimates.methods.ais import Annealing
from boltzsim.estimates.phases.strata import Strata

WARM = bs.Ising.spin_glass((5, 5), seed=1, field=0.2)
SOUND_ROUNDS = {"ais": 4, "tempering": 6, "integration": 9, "gibbs": 3}


def warm_run(method):
    if method == "gibbs":
        return bs.sample(WARM, kT=3, n=10, method=method, rounds=SOUND_ROUNDS[method], seed=1)
    return bs.log_z(WARM, kT=3, method=method, rounds=SOUND_ROUNDS[method], seed=1)


def with_evidence(method, **faults):
    """Some of the method's evidence is replaced."""

    def run(monkeypatch):
        kind = search.METHOD_CLASSES[method]
        sound = kind.report

        def report(self, outside):
            found = sound(self, outside)
            assert faults.keys() <= found.evidence.keys()
            return replace(found, evidence=found.evidence | {name: np.array([bad]) for name, bad in faults.items()})

        monkeypatch.setattr(kind, "report", report)
        # Otherwise the phase's own run would answer in the method's place.
        monkeypatch.setattr(Strata, "update", lambda *arguments: None)
        return warm_run(method)

    return run


def with_phases(name):
    """Half of Z seems to lie in phases of this kind."""

    def run(monkeypatch):
        sound = Strata._split

        def split(self, *arguments):
            found = sound(self, *arguments)
            return replace(found, **{name: getattr(found, name) + 0.5})

        monkeypatch.setattr(Strata, "_split", split)
        return warm_run("ais")

    return run


def shift_log_z(monkeypatch, shift):
    sound = Annealing.report

    def report(self, outside):
        found = sound(self, outside)
        return replace(found, log_z=found.log_z + shift)

    monkeypatch.setattr(Annealing, "report", report)
    monkeypatch.setattr(Strata, "update", lambda *arguments: None)


def with_log_z_shifted(shift):
    def run(monkeypatch):
        shift_log_z(monkeypatch, shift)
        return warm_run("ais")

    return run


def with_a_biased_rival(monkeypatch):
    def in_turn(attempts, pending, deadline):
        return next((each for each in attempts if each.estimator.rounds < SOUND_ROUNDS[each.estimator.name]), None)

    shift_log_z(monkeypatch, 1.0)
    monkeypatch.setattr(search, "_next", in_turn)
    return bs.log_z(WARM, kT=3, method="sampling", tol=1e-6, seed=1)


def with_a_stratum(monkeypatch, lost=0.0):
    """The one phase is counted apart, and its own run finds too little by `lost` nats."""
    split, parts_of = Strata._split, Estimator._parts_of

    def all_strata(self, *arguments):
        found = split(self, *arguments)
        return replace(found, is_stratum=np.ones_like(found.is_stratum))

    def lightened(self, strata):
        parts = parts_of(self, strata)
        for part in parts:
            part.population = replace(part.population, log_weight=part.population.log_weight - lost)
        return parts

    monkeypatch.setattr(Strata, "_split", all_strata)
    monkeypatch.setattr(Estimator, "_parts_of", lightened)


def with_a_light_stratum(monkeypatch):
    with_a_stratum(monkeypatch, 0.7)
    return warm_run("tempering")


def with_a_phase_too_many(monkeypatch):
    with_a_stratum(monkeypatch)
    monkeypatch.setattr(Annealing, "most_phases", 0)
    return warm_run("ais")


def overlap_across_a_stratum(monkeypatch):
    with_a_stratum(monkeypatch)
    overlap = {"q": lambda states: (states[0] * states[1]).mean(axis=-1)}
    return bs.thermodynamics(WARM, kT=3, method="tempering", rounds=6, observe=overlap, seed=1)


FAULTS = {
    "uneven_weights": with_evidence("ais", effective_chains=20),
    "uneven_earlier_weights": with_evidence("ais", earlier_effective_chains=5),
    "too_few_passes": with_evidence("tempering", passes=3),
    "stuck_replicas": with_evidence("tempering", stuck_share=0.02),
    "hysteresis": with_evidence("integration", hot_minus_cold=1.0),
    "slow_relaxation": with_evidence("integration", time_per_group=0.5),
    "unmixed_chains": with_evidence("gibbs", chain_spread=8.0),
    "unconfirmed": with_evidence("ais", confirming_rounds=0),
    "drift": with_evidence("tempering", change=1.0),
    "unweighed_phase": with_phases("unweighed"),
    "unfound_phases": with_phases("unfound"),
    "no_error": with_log_z_shifted(np.r_[np.nan, np.zeros(32)][:, None]),
    "under_lower_bound": with_log_z_shifted(-5.0),
    "joint_observable": overlap_across_a_stratum,
    "too_many_phases": with_a_phase_too_many,
    "underweighed_phases": with_a_light_stratum,
    "methods_disagree": with_a_biased_rival,
}


def test_every_check_has_a_fault():
    assert set(FAULTS) == {function.__name__ for function in checks.CHECKS}


@pytest.mark.parametrize("name", FAULTS)
def test_a_run_is_withheld_by_this_check_alone(name, monkeypatch):
    check = getattr(checks, name)
    with pytest.warns(bs.WithheldWarning), pytest.MonkeyPatch.context() as fault:
        withheld = FAULTS[name](fault)
    assert withheld.status == "failed" and checks.CHECKS[check] in withheld.reason.item()

    monkeypatch.setattr(checks, "CHECKS", {other: why for other, why in checks.CHECKS.items() if other is not check})
    with warnings.catch_warnings(action="ignore"):
        assert FAULTS[name](monkeypatch).status != "failed"


def test_agreement_raises_false_alarms_at_about_its_stated_rate():
    differences = np.random.default_rng(0).normal(0, 5, 10**6)
    assert checks.exceeds(abs(differences), 3, 4).mean() == pytest.approx(1 / 2000, rel=0.25)

"""Seeds, and the independent streams of random numbers that follow from one."""

import secrets

import numpy as np

from boltzsim.core.arguments import whole_number


def resolve_seed(seed: int | None) -> int:
    """The seed to use and record: a fresh one for None."""
    return secrets.randbits(53) if seed is None else whole_number(seed, "seed", 0)


def generator(seed: int, *purpose: int) -> np.random.Generator:
    """Random numbers that are independent for each `purpose` under one seed."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=purpose))

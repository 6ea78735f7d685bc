"""Seeded models with several phases or stiff groups, whose every average is known by a sum of their own."""

from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp
from scipy.optimize import brentq
from scipy.special import gammaln, logsumexp

import boltzsim as bs

AVERAGES = (
    "log_z",
    "energy",
    "entropy",
    "heat_capacity",
    "magnetization",
    "abs_magnetization",
    "susceptibility",
    "binder",
)


@dataclass
class Case:
    model: object
    kT: float
    truth: dict = field(default_factory=dict)


def solved(model, kT) -> Case:
    """By an exact solver, leaving out what it could only sample."""
    small = model.n_units <= 200
    found = bs.thermodynamics(
        model, kT=kT, method="exact", rtol=1, correlations=small, time_limit=200, seed=0, progress=False
    )
    names = [*AVERAGES, "unit_mean", *["correlation"] * small]
    return Case(model, kT, {name: found[name].values for name in names if (found[f"{name}_err"] == 0).all()})


class Groups:
    """Spins in a few groups, with one coupling for each pair of groups, so that only each group's sum matters."""

    def __init__(self, sizes, couplings, fields):
        self.sizes, self.couplings, self.fields = np.array(sizes), np.array(couplings, float), np.array(fields, float)
        ups = np.meshgrid(*[np.arange(size + 1) for size in sizes], indexing="ij")
        self.sums = np.array([2 * up - size for up, size in zip(ups, sizes, strict=True)]).reshape(len(sizes), -1)
        self.log_counts = sum(
            gammaln(n + 1) - gammaln(up + 1) - gammaln(n - up + 1) for up, n in zip(ups, sizes, strict=True)
        ).ravel()

    def energies(self):
        pairs = np.einsum("as,ab,bs->s", self.sums, self.couplings, self.sums) - self.couplings.diagonal() @ self.sizes
        return -pairs / 2 - self.fields @ self.sums

    def tilt(self, group, kT, log_odds):
        """Set a group's field so that its sum is positive with these odds."""
        self.fields[group] = 0
        log_p, total = self.log_counts - self.energies() / kT, self.sums[group]

        def miss(field):
            tilted = log_p + field * total / kT
            return logsumexp(tilted[total > 0]) - logsumexp(tilted[total <= 0]) - log_odds

        self.fields[group] = brentq(miss, -50, 50)
        return self

    def case(self, kT, visible=None) -> Case:
        """`visible` groups count in the magnetization; with hidden ones, the model is a Boltzmann machine."""
        sizes, energy, visible = self.sizes, self.energies(), visible or len(self.sizes)
        group, log_p = np.repeat(np.arange(len(sizes)), sizes), self.log_counts - energy / kT
        model = bs.Ising(self.couplings[group][:, group] * (1 - np.eye(len(group))), self.fields[group])
        p, n = np.exp(log_p - logsumexp(log_p)), sizes[:visible].sum()
        m, means = self.sums[:visible].sum(axis=0) / n, (self.sums @ p / sizes)[group]
        products = (self.sums * p) @ self.sums.T - np.diag(sizes)
        pairs = (products / np.maximum(np.outer(sizes, sizes) - np.diag(sizes), 1))[group][:, group]
        np.fill_diagonal(pairs, 1)
        if visible < len(sizes):
            model, means, pairs = (
                model.to_boltzmann_machine(n),
                (1 + means) / 2,
                (1 + means + means[:, None] + pairs) / 4,
            )
        truth = {"log_z": logsumexp(log_p), "energy": p @ energy, "entropy": logsumexp(log_p) + p @ energy / kT}
        truth |= {
            "heat_capacity": p @ (energy - p @ energy) ** 2 / kT**2,
            "magnetization": p @ m,
            "abs_magnetization": p @ abs(m),
        }
        truth |= {
            "susceptibility": n * p @ (abs(m) - p @ abs(m)) ** 2 / kT,
            "binder": 1 - p @ m**4 / (p @ m**2) ** 2 / 3,
        }
        return Case(model, kT, truth | {"unit_mean": means} | ({"correlation": pairs} if len(group) <= 300 else {}))


def minority_odds(rng):
    """The log odds of a phase that has from 1e-5 to a half of the weight, either way round."""
    return rng.choice([-1, 1]) * rng.uniform(0, np.log(1e5))


def first_order(rng, seed):
    """A small ferromagnet that polarises a large paramagnet, so that its two phases differ in energy and entropy."""
    n = int(rng.integers(100, 900))
    couplings = np.array([[0, rng.uniform(1, 2.5)], [0, rng.uniform(7, 12)]]) / n
    groups = Groups([n - n // 4, n // 4], couplings + np.triu(couplings, 1).T, [rng.uniform(0.2, 0.8), 0])
    return groups.tilt(1, 1, minority_odds(rng)).case(1)


def metamagnet(rng, seed):
    n, kT = int(rng.integers(40, 400)), rng.uniform(0.35, 0.6)
    return Groups([n, n], np.array([[2, -1], [-1, 2]]) / (2 * n), [0.5 + rng.normal(0, 2) / n] * 2).case(kT)


def light_mode(rng, seed):
    """An RBM whose hidden units switch on together."""
    n_visible, n_hidden = int(rng.integers(40, 500)), int(rng.integers(20, 120))
    across = rng.uniform(1.8, 3) / np.sqrt(n_visible * n_hidden)
    groups = Groups([n_visible, n_hidden], [[0, across], [across, 0]], [rng.uniform(0.1, 0.8), 0])
    return groups.tilt(1, 1, minority_odds(rng)).case(1, visible=1)


def one_hot_groups(rng, seed):
    """A chain of one-hot groups with soft couplings between neighbours: a Potts chain as a penalty QUBO."""
    size, count, penalty = int(rng.integers(3, 7)), int(rng.integers(2, 60)), rng.choice([10, 30, 200])
    soft = np.kron(np.eye(count, k=1), np.ones((size, size))) * rng.normal(0, 0.7, (size * count,) * 2)
    weights = soft + soft.T - 2 * penalty * np.kron(np.eye(count), 1 - np.eye(size))
    return solved(
        bs.BoltzmannMachine(sp.csr_array(weights), penalty + rng.normal(size=size * count)), rng.uniform(0.6, 2)
    )


def stiff_beside_warm(rng, seed):
    """A warm glass with some of its units tied into rigid clusters."""
    shape = (8, int(rng.integers(8, 60)))
    glass = bs.Ising.spin_glass(shape, seed=seed, boundary="open", field=rng.normal(0, 0.5, shape))
    upper = sp.triu(glass.graph).tocoo()
    upper.data[rng.random(upper.nnz) < rng.choice([0.01, 0.08])] *= rng.choice([30, 300])
    return solved(bs.Ising(upper + upper.T, glass.fields), rng.uniform(1.5, 3))


def knapsack(rng, seed):
    n = int(rng.integers(8, 19))
    sizes = np.append(rng.integers(1, 12, n), [1, 2, 4, 8, 16])
    values, penalty = np.append(rng.integers(1, 15, n), np.zeros(5)), rng.choice([1, 5])
    weights = -2 * penalty * np.outer(sizes, sizes) * (1 - np.eye(n + 5))
    return solved(bs.BoltzmannMachine(weights, values + penalty * sizes * (2 * 31 - sizes)), rng.uniform(2, 8))


def _clusters(rng, n_columns, n_rows=600):
    prototypes = rng.random((rng.integers(2, 6), n_columns)) < rng.uniform(0.25, 0.5)
    rows = prototypes[rng.choice(len(prototypes), n_rows, p=rng.dirichlet(np.full(len(prototypes), 2.0)))]
    return rows ^ (rng.random(rows.shape) < rng.uniform(0.04, 0.2))


def heated_rbm(rng, seed):
    options = {"method": "pcd", "updates": 500, "l2": 0, "seed": seed, "progress": False}
    rbm = bs.fit(
        bs.RBM, _clusters(rng, rng.integers(40, 250)), n_hidden=int(rng.integers(4, 13)), kT=1, **options
    ).model
    return solved(rbm, rng.choice([0.5, 0.8, 1, 1.2, 1.5, 2, 3]))


def heated_bm(rng, seed):
    options = {"method": "pseudolikelihood", "l2": 0.003, "seed": seed, "progress": False}
    bm = bs.fit(bs.BoltzmannMachine, _clusters(rng, rng.integers(18, 26)), kT=1, **options).model
    return solved(bm, rng.choice([0.3, 0.6, 1, 1.5]))


def cold_glass(rng, seed):
    """Hard enough that a short search misses its ground state."""
    shape, boundary = (
        ((int(rng.integers(14, 19)),) * 2, "open")
        if seed % 2
        else ((4, 4, int(rng.integers(8, 25))), ["periodic", "periodic", "open"])
    )
    return solved(
        bs.Ising.spin_glass(shape, seed=seed, boundary=boundary, field=rng.choice([0, 0.2])),
        rng.choice([0.1, 0.3, 0.5, 0.7]),
    )


def mirror_wells(rng, seed):
    """A large ordered lattice in fields that a shift reverses, or an antiferromagnet in a uniform one.

    Its two wells weigh the same. No sum gives its other averages.
    """
    side = int(rng.choice([14, 16, 20, 31] if seed % 2 else [14, 16, 20, 30]))
    shape, kT = (side + side % 2, side, side), rng.uniform(2.5, 3.7)
    if seed % 2:
        half = 0.2 * rng.normal(size=np.prod(shape) // 2)
        return Case(bs.Ising.lattice(shape, field=np.r_[half, -half]), kT, {"magnetization": 0.0})
    # Every site is alike, so each unit's mean is the magnetization, which the run itself gives far more precisely.
    return Case(bs.Ising.lattice(shape, -1, rng.uniform(0.3, 1)), kT, {"unit_mean": "magnetization"})


def large_torus(rng, seed):
    side, kT = int(rng.integers(46, 120)), rng.choice([0.5, 1.5, 2.0, 2.2, 2.4, 3, 5])
    return solved(bs.Ising.lattice((side, side)), kT)


def long_strip(rng, seed):
    """Over 2,000 units in random fields, which elimination can still sum."""
    shape = (6, int(rng.integers(350, 900)))
    build = bs.Ising.lattice if seed % 2 else lambda *args, **options: bs.Ising.spin_glass(*args, seed=seed, **options)
    return solved(build(shape, field=rng.normal(0, 0.5, shape), boundary="open"), rng.uniform(1.6, 4))


FAMILIES = [
    first_order,
    metamagnet,
    light_mode,
    one_hot_groups,
    stiff_beside_warm,
    knapsack,
    heated_rbm,
    heated_bm,
    cold_glass,
]
LARGE_FAMILIES = [mirror_wells, large_torus, long_strip]

"""The m × n square torus with equal bonds and no field, by Kaufman's closed form (Phys. Rev. 76, 1232, 1949).

    Z = ½ (2 sinh 2K)^(mn/2) Σ_{k odd, k even} [Π_k 2 cosh(n γ_k / 2) + Π_k 2 sinh(n γ_k / 2)],   0 <= k < 2m,

with K = J / kT, cosh γ_k = cosh 2K coth 2K - cos(πk / m), and γ_0 = 2K + ln tanh K, which changes sign at Tc. So that
nothing overflows, it is written in x = exp(-2K) below Tc and in the dual x = tanh K above.
"""

from typing import Self

import numpy as np

from boltzsim.exact.jets import Jet
from boltzsim.exact.ordering import MAX_WIDTH
from boltzsim.exact.solver import Averages, Problem, Request, Runner, Solver, stacked

# A thinner torus has short loops around it that hide its axes, and is easy for elimination anyway.
_MIN_SIDE = 5
_CRITICAL_COUPLING = np.log(1 + np.sqrt(2)) / 2
# Below these values of x, when cold and when hot, the closed form cancels more than its series leaves out.
_COLD_SERIES, _HOT_SERIES = 0.008, 1e-4
_SECONDS_TO_START, _SECONDS_PER_ROW = 2e-3, 1e-6


def _straight_loop(neighbours: np.ndarray, second: int) -> list[int]:
    """The sites from 0 through `second` and straight on, until the line closes; none if it does not."""
    line = [0, second]
    while line[-1] != 0:
        behind = set(neighbours[line[-2]].tolist())
        # A turn ends on a site that shares two neighbours with the one behind.
        ahead = [site for site in neighbours[line[-1]].tolist() if len(behind & set(neighbours[site].tolist())) == 1]
        if len(ahead) != 1 or len(line) * _MIN_SIDE > len(neighbours):
            return []
        line.append(ahead[0])
    return line[:-1]


def torus_shape(problem: Problem) -> tuple[int, int] | None:
    """The sides, shorter first, if the closed form applies. The sites may come in any order."""
    strengths = problem.graph.data
    if problem.fields.any() or (problem.degrees != 4).any() or (strengths != strengths[0]).any():
        return None
    neighbours = problem.graph.indices.reshape(-1, 4).astype(np.int64)
    along = _straight_loop(neighbours, int(neighbours[0, 0]))
    turns = [site for site in neighbours[0].tolist() if site not in along[1:2] + along[-1:]]
    across = _straight_loop(neighbours, turns[0])
    short, long = sorted((along, across), key=len)
    if len(short) < _MIN_SIDE or len(short) * len(long) != len(problem):
        return None
    # An antiferromagnet is a ferromagnet in disguise only if both sides are even.
    if strengths[0] < 0 and (len(short) % 2 or len(long) % 2):
        return None
    # Lay the sites out row by row, each being the one neighbour not yet placed, and then check every bond.
    grid = np.zeros((len(short), len(long)), np.int64)
    grid[0], grid[1, 0] = long, short[1]
    for k in range(1, len(long)):
        grid[1, k] = max(set(neighbours[grid[1, k - 1]]) & set(neighbours[long[k]]) - {long[k - 1]}, default=0)
    sums = neighbours.sum(axis=1)
    for k in range(2, len(short)):
        row = grid[k - 1]
        grid[k] = (sums[row] - np.roll(row, 1) - np.roll(row, -1) - grid[k - 2]) % len(problem)
    expected = np.stack([np.roll(grid, step, axis) for axis in (0, 1) for step in (1, -1)], axis=-1)
    is_torus = np.bincount(grid.ravel()).max() == 1 and (np.sort(expected) == np.sort(neighbours[grid])).all()
    return (len(short), len(long)) if is_torus else None


def _log_loops(x: Jet, cold: bool, short: int, long: int) -> Jet:
    """ln of the sum over domain walls (cold) or closed loops (hot), with a weight of x <= √2 - 1 for each bond."""
    square = x * x
    if x.value < (_COLD_SERIES if cold else _HOT_SERIES):
        return short * long * square * square * (1 + square * (2 + 4.5 * square))
    b, outer, gap = 2 * x * (1 - square), 1 + square, 1 - 2 * x - square
    # Mode k has cosh γ = (outer² - b cos θ) / b, and θ = πk / short. Mode 0 is taken apart: its γ is 0 at Tc.
    spread = 2 * b * np.sin(np.pi * np.arange(1, 2 * short) / (2 * short)) ** 2
    below, above = gap * gap + spread, outer * outer + spread
    log_growth = (0.5 * (below + b + (below * above).sqrt())).log()
    log_growth_0 = (0.5 * (gap * gap + b + gap * outer)).log()
    decay, decay_0 = ((long * ((0.5 * b).log() - log)).exp() for log in (log_growth, log_growth_0))
    log_cosh, log_sinh = (0.5 * long * log_growth + (1 + sign * decay).log() for sign in (1, -1))
    odd, even = slice(0, None, 2), slice(1, None, 2)
    largest = log_cosh[odd].sum()
    even_cosh, even_sinh = (
        (log[even].sum() + 0.5 * long * log_growth_0 - largest).exp() for log in (log_cosh, log_sinh)
    )
    others = (log_sinh[odd].sum() - largest).exp() + even_cosh * (1 + decay_0)
    others += even_sinh * (1 - decay_0) * (1 if cold else -1)
    return largest + ((1 + others) * (0.25 if cold else 0.5)).log()


def _log_z(coupling: float, short: int, long: int) -> Jet:
    """ln Z, and its derivatives by the coupling J / kT."""
    n, k = short * long, Jet(coupling, 1.0)
    if coupling >= _CRITICAL_COUPLING:
        return np.log(2) + 2 * n * k + _log_loops((k * -2).exp(), True, short, long)
    tanh = np.tanh(coupling)
    log_cosh = Jet(np.log(np.cosh(coupling)), tanh, 1 - tanh**2)
    x = Jet(tanh, 1 - tanh**2, -2 * tanh * (1 - tanh**2))
    return n * np.log(2) + 2 * n * log_cosh + _log_loops(x, False, short, long)


class Torus(Solver):
    name, tasks, complete = "closed form", ("log_z", "moments"), False

    def __init__(self, problem: Problem, request: Request, shape: tuple[int, int]) -> None:
        super().__init__(problem)
        self._shape, self.size = shape, f"a {shape[0]}x{shape[1]} torus"
        self.seconds = request.n_temperatures * (_SECONDS_TO_START + _SECONDS_PER_ROW * shape[0])
        self.memory = 16.0 * request.n_temperatures * len(problem) * (request.task == "moments")
        # Another solver may add the magnetization, unless the treewidth, twice the shorter side, is too large.
        self.unrivalled = request.task == "log_z" or 2 * shape[0] > MAX_WIDTH

    @classmethod
    def offer(cls, problem: Problem, request: Request, seconds_to_beat: float) -> Self | None:
        return cls(problem, request, shape) if (shape := torus_shape(problem)) else None

    def _averages(self, betas: np.ndarray, correlations: bool, run: Runner) -> Averages:
        coupling = abs(self.problem.graph.data[0])

        def at(beta: float) -> Averages:
            jet = _log_z(beta * coupling, *self._shape)
            return {"log_z": jet.value, "energy": -coupling * jet.first, "energy_variance": coupling**2 * jet.second}

        return stacked(run.map(at, betas)) | {"unit_mean": np.broadcast_to(0.0, (len(betas), len(self.problem)))}

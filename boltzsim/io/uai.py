"""Markov and Bayesian networks in the format of the UAI inference competitions, with evidence and zeros."""

import math
import re
import warnings
from collections.abc import Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from boltzsim.core.arguments import whole_number
from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.core.storage import as_path
from boltzsim.io.hard_constraints import CONSTANT, Factor, Ties, eliminate_zeros
from boltzsim.io.source import as_text, comma_hint, naming, parse_number, read_bytes, shorten
from boltzsim.io.terms import Terms, require_room
from boltzsim.models import EnergyModel


class _Tokens:
    """Words in order. Their lines are worked out only for an error."""

    def __init__(self, raw: bytes) -> None:
        require_memory(40 * len(raw), "reading the file", "use a smaller model")
        self._text = re.sub("#.*", "", as_text(raw))
        self.words = self._text.split()
        self.taken = 0

    def error(self, problem: str, taken: int | None = None) -> InputError:
        """About the last word of the first `taken`."""
        word = next(islice(re.finditer(r"\S+", self._text), max((taken or self.taken) - 1, 0), None), None)
        line = self._text.count("\n", 0, word.start()) + 1 if word else 1
        return InputError(f"line {line}: {problem}")

    def word(self, what: str) -> str:
        if self.taken == len(self.words):
            raise self.error(f"the file ends where {what} should follow; it may be truncated")
        self.taken += 1
        return self.words[self.taken - 1]

    def whole(self, what: str, below: int = 10**18) -> int:
        word = self.word(what)
        if not (word.isdecimal() and len(word) < 19 and int(word) < below):
            bound = f" below {below:,}" if below < 10**18 else ""
            raise self.error(f"expected {what}, a whole number{bound}, not {shorten(word)!r}")
        return int(word)

    def potential(self) -> float:
        word = self.word("a table's entry")
        if (value := parse_number(word)) is None or not 0 <= value < math.inf:
            raise self.error(
                f"expected a table's entry, finite and not negative, not {shorten(word)!r}{comma_hint(word)}"
            )
        if value == 0 and re.match("[^eE]*[1-9]", word):
            raise self.error(f"the entry {shorten(word)!r} is too small for a float, and would count as 0")
        return value

    def finish(self) -> None:
        if self.taken < len(self.words):
            raise self.error(f"expected the end of the file, not {shorten(self.word(''))!r}")


def load_evidence(evidence: Any, model_path: Path) -> dict[int, int]:
    """Observed values by variable, from a mapping or a file. None looks beside the model, and False for nothing."""
    if isinstance(evidence, Mapping):
        return {whole_number(k, "a variable", 0): whole_number(v, "its evidence", 0) for k, v in evidence.items()}
    if evidence is None:
        evidence = model_path.with_name(re.sub(r"(?i)\.gz$", "", model_path.name) + ".evid")
        if not evidence.is_file() or not evidence.stat().st_size:
            return {}
    if evidence is False:
        return {}
    with naming(path := as_path(evidence)):
        tokens = _Tokens(read_bytes(path))
        # Files from before 2014 start with the number of cases, which makes their count of words even.
        if len(tokens.words) % 2 == 0 and tokens.words[:2] == ["1", str(len(tokens.words) // 2 - 1)]:
            tokens.word("the number of cases")
        observed: dict[int, int] = {}
        for _ in range(tokens.whole("the number of observed variables")):
            variable, value = tokens.whole("a variable"), tokens.whole("its value")
            if observed.setdefault(variable, value) != value:
                raise tokens.error(f"variable {variable} is given two values")
        tokens.finish()
        return observed


def _read_sizes(tokens: _Tokens, observed: dict[int, int]) -> list[int]:
    n_variables = tokens.whole("the number of variables")
    try:
        require_room(n_variables, 0)
    except InputError as error:
        raise tokens.error(str(error)) from None
    sizes = []
    for variable in range(n_variables):
        sizes.append(tokens.whole("a variable's number of states"))
        if sizes[-1] == 0:
            raise tokens.error(f"variable {variable} has 0 states")
    for variable, value in observed.items():
        if variable >= n_variables or value >= sizes[variable]:
            raise tokens.error(f"the evidence sets variable {variable} to {value}, which this model does not have")
    return sizes


def _read_scopes(tokens: _Tokens, n_variables: int) -> list[list[int]]:
    scopes = []
    for factor in range(tokens.whole("the number of factors")):
        scope = [tokens.whole("a variable", n_variables) for _ in range(tokens.whole("a factor's size"))]
        if len(set(scope)) < len(scope):
            raise tokens.error(f"factor {factor} lists a variable twice")
        scopes.append(scope)
    return scopes


def _read_factor(tokens: _Tokens, scope: list[int], sizes: list[int]) -> Factor:
    expected = math.prod(sizes[variable] for variable in scope)
    if (size := tokens.whole("a table's size")) != expected:
        raise tokens.error(f"the table over the variables {scope} needs {expected} entries, not {size}")
    table = [tokens.potential() for _ in range(size)]
    return Factor(scope, table, partial(tokens.error, taken=tokens.taken - size + 1))


def _require_binary_pairwise(tokens: _Tokens, ties: Ties, scopes: list[list[int]]) -> None:
    """Judges what is left once `ties` are applied. `taken` counts the words up to the one at fault."""
    supported = "but only binary pairwise models are supported"
    for variable, size in enumerate(ties.sizes):
        if size > 2 and ties.root[variable] != CONSTANT:
            raise tokens.error(f"variable {variable} has {size} states, {supported}", taken=3 + variable)
    taken = 3 + len(ties.sizes)
    for factor, scope in enumerate(scopes):
        taken += 1 + len(scope)
        if (free := len({ties.root[variable] for variable in scope} - {CONSTANT})) > 2:
            raise tokens.error(f"factor {factor} joins {free} variables, {supported}", taken)


def _terms(ties: Ties, factors: list[Factor]) -> Terms:
    """-ln of the potentials, as terms in the free variables."""
    unit_of = {variable: unit for unit, variable in enumerate(sorted(set(ties.root) - {CONSTANT}))}
    linear, constants, pairs, quadratic = [0.0] * len(unit_of), [], [], []
    for factor in factors:
        roots, table = ties.restrict(factor)
        if 0 in table:
            raise factor.error(
                f"the table over the variables {factor.scope} holds 0 for just one of the four states of the variables "
                f"{roots}, which would be an infinite coupling; zeros may only fix a variable or tie two together"
            )
        units, energies = [unit_of[root] for root in roots], [-math.log(potential) for potential in table]
        constants.append(energies[0])
        if units:
            linear[units[-1]] += energies[1] - energies[0]
        if len(units) == 2:
            linear[units[0]] += energies[2] - energies[0]
            pairs.append(units)
            quadratic.append((energies[3] - energies[2]) - (energies[1] - energies[0]))
    first, second = np.array(pairs, np.int64).reshape(-1, 2).T
    labels = tuple(unit_of) if len(unit_of) < len(ties.sizes) else None
    return Terms(True, np.array(linear), first, second, np.array(quadratic), math.fsum(constants), labels)


def _equation(ties: Ties, variable: int) -> str:
    root, flip = ties.root[variable], ties.flip[variable]
    return f"x{variable} = {flip}" if root == CONSTANT else f"x{variable} = {'1 - ' * flip}x{root}"


def read_uai(raw: bytes, evidence: Mapping[int, int] | None = None) -> EnergyModel:
    """E = -Σ ln(potential) over the variables that evidence and zeros leave free, whose numbers label them."""
    tokens = _Tokens(raw)
    if (kind := tokens.word("MARKOV")).upper() not in ("MARKOV", "BAYES"):
        raise tokens.error(f"expected MARKOV or BAYES, not {shorten(kind)!r}")
    observed = dict(evidence or {})
    sizes = _read_sizes(tokens, observed)
    observed |= {variable: 0 for variable, size in enumerate(sizes) if size == 1}
    ties, scopes = Ties(sizes, observed), _read_scopes(tokens, len(sizes))
    # Only zeros could still reduce the model, so without any it is judged before its tables are read.
    if not any(parse_number(word) == 0 for word in islice(tokens.words, tokens.taken, None) if word[0] in "0.+-"):
        _require_binary_pairwise(tokens, ties, scopes)
    factors = [_read_factor(tokens, scope, sizes) for scope in scopes]
    tokens.finish()
    eliminate_zeros(ties, factors)
    _require_binary_pairwise(tokens, ties, scopes)

    terms = _terms(ties, factors)
    removed = ", ".join(_equation(ties, v) for v, root in enumerate(ties.root) if root != v and v not in observed)
    if not len(terms.linear):
        raise tokens.error(
            f"every variable is observed or fixed, so the model has no units. Its one state has the energy "
            f"{terms.offset!r}, so ln Z = {0.0 - terms.offset!r} / kT" + f"; the zeros set {removed}" * bool(removed)
        )
    if removed:
        message = f"zeros in the tables remove variables, and the others keep their numbers as labels: {removed}"
        warnings.warn(message, stacklevel=3)
    return terms.model()

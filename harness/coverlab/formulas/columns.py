"""The columns that a formula stands for: factors, polynomials, B-splines and their products."""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from coverlab import limits
from coverlab.errors import InputError, shorten
from coverlab.expressions.graph import ONE, ZERO, Node, apply, total
from coverlab.expressions.resolve import Scope, arguments, levels_of
from coverlab.expressions.syntax import Syntax
from coverlab.formulas.factors import read_factor
from coverlab.formulas.terms import Formula
from coverlab.population.marginals import Population


@dataclass(frozen=True)
class Matrix:
    labels: tuple[str, ...] = ()
    columns: tuple[Node, ...] = ()
    terms: tuple[int, ...] = ()
    """Each column's term; -1 for the intercept."""
    offset: Node = ZERO
    factors: tuple[tuple[str, Node], ...] = ()
    """For each factor, a node that is 1 where its value is one of its levels."""


@dataclass(frozen=True)
class Cell:
    """One of the products of a term's columns, with every level of its factors."""

    term: int
    parts: tuple[tuple[str, str], ...]
    """For each of the term's factors, its column's label among all the levels, and beside a baseline."""
    column: Node
    covered_by: frozenset[int]
    """The terms that make it redundant, if one of them is in the model; -1 is the intercept."""


@dataclass(frozen=True)
class _Coding:
    labels: Sequence[tuple[str, str]]
    """As in `Cell.parts`. A baseline has no second label."""
    columns: Sequence[Node]
    variable: Node | None = None
    """What identifies a factor or a spline, whose columns sum to one and whose first column is the baseline."""
    known: Node = ONE


class _FormulaScope(Scope):
    def functions(self) -> list[str]:
        return [*super().functions(), "I", "C", "poly", "bs", "offset"]

    def column(self, tree: Syntax, factor: bool = False) -> Node:
        assert self.outer
        return self.outer.column(tree, factor) if self.expand(tree).kind == "name" else self.resolve(tree)

    def call(self, name: str, tree: Syntax) -> Node:
        if name in ("c", "poly", "bs", "offset"):
            raise InputError(f"'{shorten(tree.source)}' must be a term of its own, not part of an expression")
        return self.resolve(arguments(tree, ["x"], 1)["x"]) if name == "i" else super().call(name, tree)


def response_of(formula: Formula, scope: Scope) -> Node:
    return _FormulaScope(outer=scope).column(formula.response)


def matrix(formula: Formula, scope: Scope, population: Population) -> Matrix:
    """A term leaves out what the others span already, so that any mix of interactions has full rank."""
    scope = _FormulaScope(outer=scope)
    codings = _codings(formula, scope, population)
    found = [("Intercept", ONE, -1)] if formula.intercept else []
    for term, group in itertools.groupby(_cells(formula, codings), lambda cell: cell.term):
        kept = [cell for cell in group if not cell.covered_by]
        # A factor's levels are labelled as contrasts if its baseline is gone from the whole term.
        reduced = [all(contrast for _, contrast in parts) for parts in zip(*(c.parts for c in kept), strict=True)]
        for cell in kept:
            names = [contrast if gone else level for (level, contrast), gone in zip(cell.parts, reduced, strict=True)]
            found.append((":".join(names), cell.column, term))
    offset = total(scope.resolve(offset) for offset in formula.offsets)
    factors = tuple((factor.source, coding.known) for factor, coding in codings.items() if coding.known is not ONE)
    labels, columns, terms = zip(*found, strict=True)
    return Matrix(labels, columns, terms, offset, factors)


def cells(formula: Formula, scope: Scope, population: Population) -> tuple[Cell, ...]:
    """Every column that a model with some of the formula's terms could need, term by term."""
    return _cells(formula, _codings(formula, _FormulaScope(outer=scope), population))


def _codings(formula: Formula, scope: Scope, population: Population) -> dict[Syntax, _Coding]:
    factors = dict.fromkeys(factor for term in formula.terms for factor in term)
    return {factor: _code(factor, scope, population) for factor in factors}


def _cells(formula: Formula, codings: Mapping[Syntax, _Coding]) -> tuple[Cell, ...]:
    """Each cell stands for an effect: that of its numeric columns with the factors that are off their baseline.

    So a[0]:b[1] stands for the main effect of b, and a[0]:b[0] for the intercept. A term's cells span all its effects,
    and a cell is redundant where an earlier term has its effect.
    """
    terms = [[codings[factor] for factor in term] for term in formula.terms]
    holders: dict[Hashable, list[int]] = {_effect([]): [-1]} if formula.intercept else {}
    found, size = list[Cell](), int(formula.intercept)
    for t in _margins_first(terms):
        _check_size(math.prod(len(coding.columns) for coding in terms[t]))
        effects = set()
        for positions in itertools.product(*(range(len(coding.columns)) for coding in terms[t])):
            chosen = list(zip(terms[t], positions, strict=True))
            effects.add(effect := _effect(chosen))
            at_baseline = any(coding.variable and k == 0 for coding, k in chosen)
            covered_by = frozenset(holders.get(effect, ()) if at_baseline else ())
            column = math.prod((coding.columns[k] for coding, k in chosen), start=ONE)
            found.append(Cell(t, tuple(coding.labels[k] for coding, k in chosen), column, covered_by))
            size += not covered_by
        _check_size(size)
        for effect in effects:
            holders.setdefault(effect, []).append(t)
    return tuple(sorted(found, key=lambda cell: cell.term))


def _effect(chosen: Sequence[tuple[_Coding, int]]) -> Hashable:
    numeric = Counter(coding.columns[k] for coding, k in chosen if not coding.variable)
    return frozenset(numeric.items()), frozenset(coding.variable for coding, k in chosen if coding.variable and k)


def _margins_first(terms: Sequence[Sequence[_Coding]]) -> list[int]:
    """The terms without a factor, then the others as they are written, but each after those that it contains."""
    contents = [frozenset(coding.variable or tuple(coding.columns) for coding in term) for term in terms]
    order = [t for t, term in enumerate(terms) if not any(coding.variable for coding in term)]
    with_factors = sorted(set(range(len(terms))) - set(order))
    for t in with_factors:
        order += sorted((m for m in with_factors if contents[m] < contents[t]), key=lambda m: len(contents[m]))
        order.append(t)
    return list(dict.fromkeys(order))


def _check_size(coefficients: int) -> None:
    if coefficients > limits.COEFFICIENTS:
        raise InputError(f"a model may have at most {limits.COEFFICIENTS:,} coefficients")


def _code(factor: Syntax, scope: Scope, population: Population) -> _Coding:
    name = factor.word if factor.kind == "name" else factor.source
    call = factor.word.lower() if factor.kind == "call" else ""
    if call == "poly":
        given = arguments(factor, ["x", "degree"], 2)
        x, degree = scope.resolve(given["x"]), _whole(given["degree"], scope, 1, 30)
        labels = [f"{name}[{k + 1}]" for k in range(degree)]
        return _Coding([(label, label) for label in labels], list(itertools.accumulate([x] * degree, operator.mul)))
    if call == "bs":
        basis = _spline(factor, scope, population)
        labels = [f"{name}[{k + 1}]" for k in range(len(basis))]
        return _Coding(list(zip(labels, ["", *labels[1:]], strict=True)), basis, total(basis))
    if call != "c" and not levels_of(x := scope.column(factor)):
        return _Coding([(name, name)], [x])
    coded = read_factor(factor, name, scope, population)
    _check_size(len(coded.levels))
    dummies, known = coded.dummies()
    levels = [f"{name}[{level}]" for level in coded.levels]
    contrasts = ["", *[f"{name}[T.{level}]" for level in coded.levels][1:]]
    return _Coding(list(zip(levels, contrasts, strict=True)), dummies, coded.variable, known)


def _whole(tree: Syntax, scope: Scope, low: int, high: int) -> int:
    value = scope.number(tree)
    if not low <= value <= high or value != int(value):
        raise InputError(f"'{tree.source}' must be a whole number from {low} to {high}")
    return int(value)


def _spline(call: Syntax, scope: Scope, population: Population) -> list[Node]:
    given = arguments(call, ["x", "df"], 1, ["knots", "degree", "boundary"])
    x = scope.resolve(given["x"])
    degree = _whole(given["degree"], scope, 1, 5) if "degree" in given else 3
    ends = (
        [scope.number(item) for item in scope.items(given["boundary"])] if "boundary" in given else population.range(x)
    )
    if len(ends) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
        raise InputError(f"'{call.source}' needs boundary=[low, high]: its variable has no finite range of its own")
    if "knots" in given and "df" in given:
        raise InputError(f"'{call.source}' takes df or knots, not both")
    if "knots" in given:
        knots = sorted(scope.number(item) for item in scope.items(given["knots"]))
        _check_size(len(knots) + degree + 1)
    else:
        count = _whole(given["df"], scope, degree + 1, limits.COEFFICIENTS) - degree if "df" in given else 1
        knots = population.knots(x, np.arange(1, count) / count)
    if not all(a < b for a, b in itertools.pairwise([ends[0], *knots, ends[1]])):
        raise InputError(
            f"the knots of '{call.source}' ({', '.join(f'{k:.6g}' for k in knots)}) are tied, or not strictly inside "
            f"[{ends[0]:.6g}, {ends[1]:.6g}]; give knots=[...] or a smaller df"
        )
    return b_splines(x, [ends[0], *knots, ends[1]], degree)


def b_splines(x: Node, breaks: Sequence[float], degree: int) -> list[Node]:
    """Cox and de Boor's recursion. The end pieces include the boundary, and carry on beyond it as polynomials."""
    t = [*[breaks[0]] * degree, *breaks, *[breaks[-1]] * degree]
    past = [ONE, *(apply("less_equal", knot, x) for knot in breaks[1:-1]), ZERO]
    basis = [*[ZERO] * degree, *(a - b for a, b in itertools.pairwise(past)), *[ZERO] * degree]
    for d in range(1, degree + 1):
        basis = [
            (ZERO if left is ZERO else (x - t[k]) * (1 / (t[k + d] - t[k])) * left)
            + (ZERO if right is ZERO else (t[k + d + 1] - x) * (1 / (t[k + d + 1] - t[k + 1])) * right)
            for k, (left, right) in enumerate(itertools.pairwise(basis))
        ]
    return basis

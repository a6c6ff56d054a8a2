"""The columns that a formula stands for: factors, polynomials, B-splines and their products."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coverlab import limits
from coverlab.errors import InputError, shorten
from coverlab.expressions.graph import ONE, ZERO, Node, apply, total
from coverlab.expressions.resolve import Scope, arguments, levels_of
from coverlab.expressions.syntax import Syntax
from coverlab.models.formula import Formula
from coverlab.models.population import Population

Columns = list[tuple[str, Node]]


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
class _Coding:
    reduced: Columns
    full: Columns | None = None
    """For a factor or a spline, whose full set of columns sums to one."""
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
    """A factor or spline drops its first column where the term without it is in the model already, as in R."""
    scope = _FormulaScope(outer=scope)
    codings = {factor: _code(factor, scope, population) for term in formula.terms for factor in term}
    present = set(formula.contents())
    found: list[tuple[str, Node, int]] = [("Intercept", ONE, -1)] if formula.intercept else []
    for index, term in enumerate(formula.terms):
        parts, spanned = [], [frozenset(term)]
        for factor in term:
            coding = codings[factor]
            whole = coding.full if frozenset(term) - {factor} not in present else None
            parts.append(whole or coding.reduced)
            spanned += [rest - {factor} for rest in spanned] if whole else []
        if len(found) + math.prod(map(len, parts)) > limits.COEFFICIENTS:
            raise InputError(f"a model may have at most {limits.COEFFICIENTS:,} coefficients")
        # Whole sets of dummies add up to the term without them, which may be in the model already.
        for chosen in list(itertools.product(*parts))[len(spanned) > 1 and spanned[-1] in present :]:
            column = math.prod((node for _, node in chosen), start=ONE)
            found.append((":".join(name for name, _ in chosen), column, index))
        present.update(spanned)
    offset = total(scope.resolve(offset) for offset in formula.offsets)
    factors = tuple((factor.source, coding.known) for factor, coding in codings.items() if coding.known is not ONE)
    labels, columns, terms = zip(*found, strict=True)
    return Matrix(labels, columns, terms, offset, factors)


def _code(factor: Syntax, scope: Scope, population: Population) -> _Coding:
    name = factor.word if factor.kind == "name" else factor.source
    call = factor.word.lower() if factor.kind == "call" else ""
    if call == "poly":
        given = arguments(factor, ["x", "degree"], 2)
        x, degree = scope.resolve(given["x"]), _whole(given["degree"], scope, 1, 30)
        powers = itertools.accumulate([x] * degree, lambda a, b: a * b)
        return _Coding([(f"{name}[{k + 1}]", power) for k, power in enumerate(powers)])
    if call == "bs":
        full = [(f"{name}[{k + 1}]", column) for k, column in enumerate(_spline(factor, scope, population))]
        return _Coding(full[1:], full)
    given = arguments(factor, ["x", "levels"], 1) if call == "c" else {"x": factor}
    x = scope.column(given["x"], factor=call == "c")
    if call != "c" and not levels_of(x):
        return _Coding([(name, x)])
    if levels_of(x):
        levels = {text: float(k) for k, text in enumerate(levels_of(x))}
    else:
        listed = [scope.number(item) for item in scope.items(given["levels"])] if "levels" in given else None
        levels = {f"{value:.15g}": value for value in listed or population.levels(x, name)}
    if len(levels) < 2:
        raise InputError(f"'{name}' has only one level")
    dummies = [(text, apply("equal", x, value)) for text, value in list(levels.items())[: limits.COEFFICIENTS + 2]]
    known = total(dummy for _, dummy in dummies)
    if "levels" in given:
        if population.process.generator is None:
            (inside, values), weights = population.sample([known, x], 1024)
            if (outside := weights * (inside != 1)).sum(0).mean() > 1e-9:
                example = values.flat[np.argmax(outside)]
                raise InputError(
                    f"'{name}' also takes the value {example:g}; list it, or pool levels as in C(min(g, 3))"
                )
        dummies = [(text, apply("where", known, dummy, math.nan)) for text, dummy in dummies]
    return _Coding([(f"{name}[T.{t}]", d) for t, d in dummies[1:]], [(f"{name}[{t}]", d) for t, d in dummies], known)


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
    else:
        count = _whole(given["df"], scope, degree + 1, 200) - degree if "df" in given else 1
        knots = [float(q) for q in population.quantiles(x, np.arange(1, count) / count)[0]]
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

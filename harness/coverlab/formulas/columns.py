"""The columns that a formula stands for: factors, polynomials, splines and their products."""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from coverlab.errors import InputError, shorten
from coverlab.expressions.graph import ONE, ZERO, Node, total
from coverlab.expressions.resolve import Scope, arguments, levels_of
from coverlab.expressions.syntax import Syntax
from coverlab.formulas import empty_cells
from coverlab.formulas.bases import check_size, read_bs, read_ns, read_scale, whole_number
from coverlab.formulas.factors import FACTOR_CALLS, Factor, read_factor
from coverlab.formulas.terms import Formula, label
from coverlab.population.marginals import Population

_Positions = tuple[int, ...]
"""A cell of a term: for each of its factors, a position among that factor's columns."""


@dataclass(frozen=True)
class Matrix:
    labels: tuple[str, ...] = ()
    columns: tuple[Node, ...] = ()
    terms: tuple[int, ...] = ()
    """Each column's term; -1 for the intercept."""
    offset: Node = ZERO
    factors: tuple[tuple[str, Node], ...] = ()
    """For each factor, a node that is 1 where its value is one of its levels."""


class Names(NamedTuple):
    """Of one of a factor's columns."""

    level: str
    """Among all its levels."""
    contrast: str
    """Beside a baseline; empty for the baseline itself."""


@dataclass(frozen=True)
class Cell:
    """One of the products of a term's columns, with every level of its factors."""

    term: int
    parts: tuple[Names, ...]
    """For each of the term's factors."""
    column: Node
    covered_by: frozenset[int]
    """The terms that make it redundant, if one of them is in the model; -1 is the intercept."""
    aliased_by: frozenset[int] | None = None
    """Where the term has empty cells, terms that make it redundant if all of them are in the model."""

    @property
    def needed(self) -> bool:
        """By the whole formula."""
        return not self.covered_by and self.aliased_by is None

    def needed_beside(self, terms: frozenset[int]) -> bool:
        return terms.isdisjoint(self.covered_by) and not (self.aliased_by is not None and self.aliased_by <= terms)


@dataclass(frozen=True)
class _Coding:
    """The columns of one factor of a term."""

    labels: Sequence[Names]
    columns: Sequence[Node]
    variable: Node | None = None
    """What identifies a factor or a spline, whose columns sum to one and whose first column is the baseline."""
    known: Node = ONE
    fixed: Factor | None = None
    """A factor that is the same in every replicate, as a table's is."""


class _FormulaScope(Scope):
    def __init__(self, outer: Scope, population: Population) -> None:
        super().__init__(outer=outer)
        self._population = population

    def functions(self) -> list[str]:
        return [*super().functions(), "I", "C", "factor", "relevel", "poly", "bs", "ns", "scale", "offset"]

    def resolve(self, tree: Syntax) -> Node:
        """A long id is compared as a label, since as a float it equals its neighbours too."""
        if tree.kind in ("==", "!="):
            tree = replace(tree, args=tuple(replace(a, kind="text") if _is_a_long_id(a) else a for a in tree.args))
        assert self.outer
        return self.outer.as_a_whole(partial(super().resolve, tree))

    def number(self, tree: Syntax) -> float:
        assert self.outer
        return self.outer.number(tree)

    def column(self, tree: Syntax, factor: bool = False) -> Node:
        assert self.outer
        return self.outer.column(tree, factor) if self.expand(tree).kind == "name" else self.resolve(tree)

    def call(self, name: str, tree: Syntax) -> Node:
        if name in (*FACTOR_CALLS, "poly", "bs", "ns", "offset"):
            raise InputError(f"'{shorten(tree.source)}' must be a term of its own, not part of an expression")
        if name == "scale":
            return read_scale(tree, self, self._population)
        if name == "i":
            return self.resolve(arguments(tree, ["x"], 1)["x"])
        assert self.outer
        if name not in self.functions() and name in self.outer.functions():  # a summary, or something of a fit
            return self.outer.call(name, tree)
        return super().call(name, tree)


def _is_a_long_id(tree: Syntax) -> bool:
    """The parser writes any other number as a float."""
    return tree.kind == "number" and tree.word.isdecimal()


def response_of(formula: Formula, scope: Scope, population: Population) -> Node:
    return _FormulaScope(scope, population).column(formula.response)


class Counts(NamedTuple):
    successes: Node
    failures: Node


def counts_of(formula: Formula, scope: Scope, population: Population) -> Counts | None:
    """Of a response that is written cbind(successes, failures)."""
    response = formula.response
    if response.kind != "call" or response.word.lower() != "cbind":
        return None
    given = arguments(response, Counts._fields, 2)
    return Counts(*(_FormulaScope(scope, population).resolve(given[name]) for name in Counts._fields))


class Survival(NamedTuple):
    time: Node
    event: Node


_NOT_FITTED = {
    "strata": "all the rows have one baseline hazard; a factor would give each level a multiple of it",
    "cluster": "leave it out of the formula, and use a cluster error such as cr0",
    "frailty": "leave it out, and use a cluster error such as cr0",
    "tt": "covariates cannot change with time",
}
"""The special terms of R's `coxph`."""


def is_survival(formula: Formula) -> bool:
    return formula.response.kind == "call" and formula.response.word.lower() == "surv"


def survival_of(formula: Formula, scope: Scope, population: Population) -> Survival:
    """Of a response that is written Surv(time, event), or Surv(time) where nothing is censored."""
    if len(formula.response.args) > 2:
        raise InputError("only right censoring is fitted: Surv(time, event), with no entry time and no 'type'")
    given, scope = arguments(formula.response, Survival._fields, 1), _FormulaScope(scope, population)
    for factor in itertools.chain(*formula.terms):
        if factor.kind == "call" and factor.word.lower() in _NOT_FITTED:
            raise InputError(f"'{shorten(factor.source)}' is not fitted: {_NOT_FITTED[factor.word.lower()]}")
    event = scope.column(given["event"]) if "event" in given else ONE
    if levels := levels_of(event):
        written = " or ".join(f'{given["event"].source} == "{level}"' for level in levels[:4])
        raise InputError(f"the event holds text; say which word is a failure, as in {shorten(written, 200)}")
    return Survival(scope.resolve(given["time"]), event)


def without_intercept(columns: Matrix) -> Matrix:
    """Its factors keep their baselines."""
    return replace(columns, labels=columns.labels[1:], columns=columns.columns[1:], terms=columns.terms[1:])


def matrix(formula: Formula, scope: Scope, population: Population) -> Matrix:
    """A term leaves out what the others span already, so that any mix of interactions has full rank."""
    scope = _FormulaScope(scope, population)
    codings = _codings(formula, scope, population)
    labels, columns, terms = (["Intercept"], [ONE], [-1]) if formula.intercept else ([], [], [])
    factors = [(factor.source, coding.known) for factor, coding in codings.items() if coding.known is not ONE]
    for t, group in itertools.groupby(_cells(formula, codings), lambda cell: cell.term):
        term, occupied = [codings[factor] for factor in formula.terms[t]], list(group)
        if len(occupied) < _count(term):
            factors.append((label(formula.terms[t]), _is_occupied(term)))
        kept = [cell for cell in occupied if cell.needed]
        labels += _labels(kept)
        columns += [cell.column for cell in kept]
        terms += [t] * len(kept)
    offset = total(scope.resolve(offset) for offset in formula.offsets)
    return Matrix(tuple(labels), tuple(columns), tuple(terms), offset, tuple(factors))


def _labels(kept: Sequence[Cell]) -> list[str]:
    """Of one term's columns. A factor's levels are labelled as contrasts if its baseline is gone from all of them."""
    by_factor = zip(*(cell.parts for cell in kept), strict=True)
    names = []
    for parts in by_factor:
        has_baseline = any(not part.contrast for part in parts)
        names.append([part.level if has_baseline else part.contrast for part in parts])
    return [":".join(of_cell) for of_cell in zip(*names, strict=True)]


def cells(formula: Formula, scope: Scope, population: Population) -> tuple[Cell, ...]:
    """Every column that a model with some of the formula's terms could need, term by term."""
    return _cells(formula, _codings(formula, _FormulaScope(scope, population), population))


def _codings(formula: Formula, scope: Scope, population: Population) -> dict[Syntax, _Coding]:
    for written, removed in formula.taken_as_one:
        if not _same_column(scope.column(written, factor=True), scope.column(removed, factor=True)):
            raise InputError(f"'- {written.source}' removes nothing: the formula's term is {removed.source}")
    factors = dict.fromkeys(factor for term in formula.terms for factor in term)
    return {factor: _code(factor, scope, population) for factor in factors}


def _same_column(a: Node, b: Node) -> bool:
    return a is b or (a.op == b.op == "table" and np.array_equal(a.value.values, b.value.values))


def _cells(formula: Formula, codings: Mapping[Syntax, _Coding]) -> tuple[Cell, ...]:
    """Each cell stands for an effect: that of its numeric columns with the factors that are off their baseline.

    So a[0]:b[1] stands for the main effect of b, and a[0]:b[0] for the intercept. A term's cells span all its effects,
    and a cell is redundant where an earlier term has its effect.
    """
    terms = [[codings[factor] for factor in term] for term in formula.terms]
    holders: dict[Hashable, list[int]] = {_effect([]): [-1]} if formula.intercept else {}
    listed, size = list[Cell](), int(formula.intercept)
    for t in _margins_first(terms):
        term, by_position = terms[t], dict[_Positions, Cell]()
        for positions in _combinations(term):
            chosen = list(zip(term, positions, strict=True))
            at_baseline = any(coding.variable and k == 0 for coding, k in chosen)
            covered_by = frozenset(holders.get(_effect(chosen), ()) if at_baseline else ())
            column = math.prod((coding.columns[k] for coding, k in chosen), start=ONE)
            by_position[positions] = Cell(t, tuple(coding.labels[k] for coding, k in chosen), column, covered_by)
        held = {positions: _effect(list(zip(term, positions, strict=True))) for positions in _effects(term)}
        if len(by_position) < _count(term):
            by_position = _with_aliases(
                term, by_position, {k: holders[effect] for k, effect in held.items() if effect in holders}
            )
        listed += by_position.values()
        size += sum(cell.needed for cell in by_position.values())
        check_size(size)
        for effect in set(held.values()):
            holders.setdefault(effect, []).append(t)
    return tuple(sorted(listed, key=lambda cell: cell.term))


def _count(term: Sequence[_Coding]) -> int:
    return math.prod(len(coding.columns) for coding in term)


def _product(sizes: Sequence[int]) -> list[_Positions]:
    check_size(math.prod(sizes))
    return list(itertools.product(*map(range, sizes)))


def _effects(term: Sequence[_Coding]) -> list[_Positions]:
    """A cell for each of the term's effects, whether or not it has rows."""
    return _product([2 if coding.variable else len(coding.columns) for coding in term])


def _combinations(term: Sequence[_Coding]) -> list[_Positions]:
    """All of them, except those of fixed factors' levels that no row has."""
    fixed = {j: coding.fixed for j, coding in enumerate(term) if coding.fixed}
    if len(fixed) < 2:
        return _product([len(coding.columns) for coding in term])
    positions = np.array([factor.positions() for factor in fixed.values()])
    cells = empty_cells.occupied(list(positions[:, (positions >= 0).all(0)]))  # a random subset may lack a level
    others = [j for j in range(len(term)) if j not in fixed]
    pairs = _product([len(cells), *(len(term[j].columns) for j in others)])
    order = np.argsort([*fixed, *others])
    return sorted(tuple(np.array([*cells[cell], *rest])[order].tolist()) for cell, *rest in pairs)


def _is_occupied(term: Sequence[_Coding]) -> Node:
    """1 at the combinations of levels that have rows. No other has an estimable mean."""
    fixed = [coding for coding in term if coding.fixed]
    cells = (zip(fixed, positions, strict=True) for positions in _combinations(fixed))
    return total(math.prod((coding.columns[k] for coding, k in cell), start=ONE) for cell in cells)


def _with_aliases(
    term: Sequence[_Coding], cells: Mapping[_Positions, Cell], holders: Mapping[_Positions, Sequence[int]]
) -> dict[_Positions, Cell]:
    """For a term with empty cells. `holders` has the earlier terms that span each of its `_effects`, if any does."""
    fixed = [j for j, coding in enumerate(term) if coding.fixed]

    def rest(positions: _Positions) -> _Positions:
        return tuple(k for j, k in enumerate(positions) if j not in fixed)

    marked = dict(cells)
    for part in dict.fromkeys(map(rest, cells)):
        members = [positions for positions in cells if rest(positions) == part]
        effects = [effect for effect in holders if rest(effect) == _effect_of_rest(term, part)]
        if not effects:
            continue
        margins = [[j for j in fixed if effect[j]] for effect in effects]
        kept = np.array([cells[positions].needed for positions in members])
        terms = frozenset(holders[effect][0] for effect in effects) - {-1}
        for positions in itertools.compress(members, empty_cells.aliased(np.array(members), kept, margins)):
            marked[positions] = replace(cells[positions], aliased_by=terms)
    return marked


def _effect_of_rest(term: Sequence[_Coding], part: _Positions) -> _Positions:
    others = [coding for coding in term if not coding.fixed]
    return tuple(min(k, 1) if coding.variable else k for coding, k in zip(others, part, strict=True))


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


def _numbered(name: str, columns: Sequence[Node]) -> _Coding:
    labels = [f"{name}[{k + 1}]" for k in range(len(columns))]
    return _Coding(list(map(Names, labels, labels)), columns)


def _code(factor: Syntax, scope: Scope, population: Population) -> _Coding:
    name = factor.word if factor.kind == "name" else factor.source
    call = factor.word.lower() if factor.kind == "call" else ""
    if call == "poly":
        given = arguments(factor, ["x", "degree"], 2)
        x, degree = scope.resolve(given["x"]), whole_number(given["degree"], scope, 1, 30)
        return _numbered(name, list(itertools.accumulate([x] * degree, operator.mul)))
    if call == "ns":
        return _numbered(name, read_ns(factor, scope, population))
    if call == "bs":
        basis = read_bs(factor, scope, population)
        labels = [f"{name}[{k + 1}]" for k in range(len(basis))]
        return _Coding(list(map(Names, labels, ["", *labels[1:]])), basis, total(basis))
    if call not in FACTOR_CALLS and not levels_of(x := scope.column(factor)):
        return _Coding([Names(name, name)], [x])
    coded = read_factor(factor, name, scope, population)
    check_size(len(coded.levels))
    dummies, known = coded.dummies()
    levels = [f"{name}[{level}]" for level in coded.levels]
    contrasts = ["", *(f"{name}[T.{level}]" for level in list(coded.levels)[1:])]
    return _Coding(
        list(map(Names, levels, contrasts)),
        dummies,
        coded.variable,
        known,
        None if coded.variable.random else coded,
    )

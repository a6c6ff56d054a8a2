"""Makes candidates: all subsets of a formula's terms, a nested sequence of them, or a list of models."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache

from coverlab import limits
from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.model import Model
from coverlab.expressions.graph import ONE
from coverlab.expressions.resolve import Scope
from coverlab.formulas.columns import Cell, Names, cells
from coverlab.formulas.terms import Formula, label
from coverlab.population.marginals import Population


def _nested(parsed: Formula) -> list[tuple[int, ...]]:
    return [tuple(range(size)) for size in range(1, len(parsed.terms) + 1)]


def _subsets(parsed: Formula) -> list[tuple[int, ...]]:
    """A subset has an interaction only along with its margins."""
    terms = [frozenset(term) for term in parsed.terms]
    subsets: list[tuple[int, ...]] = [()]
    for t in sorted(range(len(terms)), key=lambda t: len(terms[t])):
        margins = {m for m, term in enumerate(terms) if term < terms[t]}
        subsets += [(*subset, t) for subset in subsets if not margins or margins.issubset(subset)]
        if len(subsets) > limits.CANDIDATES:
            raise InputError(f"'subsets' may give at most {limits.CANDIDATES:,} candidates, and this gives more")
    ordered = sorted(tuple(sorted(subset)) for subset in subsets if subset or parsed.intercept)
    return sorted(ordered, key=len)


KINDS = {"subsets": _subsets, "nested": _nested}
"""Each gives the terms of every candidate, smaller ones first."""


def of_one_formula(kind: str, parsed: Formula, full: Model, scope: Scope, process: Process) -> Candidates:
    """`full` has all the formula's terms."""
    if full.family.is_partial:  # its factors have baselines, as if beside an intercept
        parsed = replace(parsed, intercept=True)
    return _sliced(kind, str(parsed), parsed, full, cells(parsed, scope, Population(process)))


@lru_cache(maxsize=16)
def _sliced(kind: str, spelling: str, parsed: Formula, full: Model, every_cell: tuple[Cell, ...]) -> Candidates:
    """`spelling` is for the cache, because formulas that differ in spacing are equal."""
    choices, texts = KINDS[kind](parsed), [label(term) for term in parsed.terms]
    head = f"{parsed.response.source} ~ {'' if parsed.intercept else '0 + '}"
    tail = [f"offset({offset.source})" for offset in parsed.offsets]
    labels = [head + (" + ".join([*map(texts.__getitem__, terms), *tail]) or "1") for terms in choices]
    pool, members = _members(choices, every_cell, parsed.intercept and not full.family.is_partial)
    return Candidates(
        full.response,
        tuple(cell.column for cell in pool),
        tuple(":".join(part.level for part in cell.parts) for cell in pool),
        labels,
        members,
        [full.family] * len(choices),
        [full.matrix.offset] * len(choices),
        full.matrix.factors,
        full.covariates,
    )


def _members(
    choices: Sequence[tuple[int, ...]], every_cell: Sequence[Cell], intercept: bool
) -> tuple[list[Cell], list[tuple[int, ...]]]:
    """The cells that some candidate needs, and each candidate's positions among them."""
    by_term: dict[int, list[Cell]] = {}
    for cell in every_cell:
        if -1 not in cell.covered_by and cell.aliased_by != frozenset():
            by_term.setdefault(cell.term, []).append(cell)
    covering = {
        t: frozenset[int]().union(*(cell.covered_by | (cell.aliased_by or set()) for cell in own))
        for t, own in by_term.items()
    }
    pool = {Cell(-1, (Names("Intercept", ""),), ONE, frozenset()): 0} if intercept else {}

    @cache
    def positions(t: int, present: frozenset[int]) -> tuple[int, ...]:
        return tuple(pool.setdefault(cell, len(pool)) for cell in by_term[t] if cell.needed_beside(present))

    members = []
    for terms in choices:
        own: tuple[int, ...] = (0,) if intercept else ()
        for t in terms:
            own += positions(t, covering[t].intersection(terms)) if t in by_term else ()
        members.append(own)
    return list(pool), members


def pooled(named: Sequence[tuple[str, Model]]) -> Candidates:
    first_name, first = named[0]
    models = [model for _, model in named]
    for name, model in named:
        if (model.response, model.covariates) != (first.response, first.covariates):
            raise InputError(
                f"'{name}' and '{first_name}' have different responses, so their likelihoods cannot be compared"
            )
    if len({model.family.is_partial for model in models}) > 1:
        raise InputError(
            "the candidates mix Cox models with others: a partial likelihood and a full one cannot be compared"
        )
    if {model.family.discrete for model in models} >= {True, False}:
        raise InputError(
            "the candidates mix discrete and continuous families: probabilities and densities cannot be compared"
        )
    pool = {
        column: name for model in models for name, column in zip(model.matrix.labels, model.matrix.columns, strict=True)
    }
    index = {column: j for j, column in enumerate(sorted(pool, key=lambda column: column is not ONE))}
    return Candidates(
        first.response,
        tuple(index),
        tuple(pool[column] for column in index),
        [name for name, _ in named],
        [tuple(index[column] for column in model.matrix.columns) for model in models],
        [model.family for model in models],
        [model.matrix.offset for model in models],
        tuple(dict.fromkeys(factor for model in models for factor in model.matrix.factors)),
        first.covariates,
    )

"""Reads `candidates`: all subsets of a formula's terms, a nested sequence of them, or named models."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache

from coverlab import limits
from coverlab.errors import InputError, at
from coverlab.estimators import nesting
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.model import Model, read_model
from coverlab.experiment.document import Field
from coverlab.experiment.grid import Scenario
from coverlab.experiment.process import Process
from coverlab.expressions.graph import ONE
from coverlab.expressions.resolve import Scope
from coverlab.formulas.columns import Cell, cells
from coverlab.formulas.terms import Formula, label, read_formula
from coverlab.population.marginals import Population


def read_candidates(
    given: Field, family: Field | None, scope: Scope, process: Process, scenario: Scenario
) -> Candidates:
    """Of candidates that are one model, `subsets` keeps the first; those that the user listed stay, as repeats."""
    given = scenario.choose(given)
    found = as_listed(given, family, scope, process, scenario)
    with at(given.place):
        repeats = nesting.repeats(found, process)
    if not repeats:
        return found
    if isinstance(given.value, dict) and "subsets" in given.value:
        return found.only([c for c in range(len(found)) if c not in repeats])
    return replace(found, repeats=repeats)


def as_listed(given: Field, family: Field | None, scope: Scope, process: Process, scenario: Scenario) -> Candidates:
    """Without looking for repeats."""
    entries = given.value if isinstance(given.value, dict) else {item.text(): item for item in given.items()}
    if not entries:
        raise given.error("'candidates' is empty")
    if kind := next((key for key in ("subsets", "nested") if key in entries), ""):
        return _of_one_formula(kind, scenario.choose(given.mapping([kind])[kind]), family, scope, process)
    if len(entries) > limits.CANDIDATES:
        raise given.error(f"there may be at most {limits.CANDIDATES:,} candidates")
    named = [(name, read_candidate(entry, family, scope, process, scenario)) for name, entry in entries.items()]
    with at(given.place):
        return _pooled(named)


def read_candidate(given: Field, family: Field | None, scope: Scope, process: Process, scenario: Scenario) -> Model:
    """A formula, or a mapping with a `model` and its own `family`."""
    parts = given.mapping(("model", "family"), ["model"]) if isinstance(given.value, dict) else {"model": given}
    family = scenario.choose(parts["family"]) if "family" in parts else family
    return read_model(scenario.choose(parts["model"]), family, scope, process)[1]


def _of_one_formula(kind: str, given: Field, family: Field | None, scope: Scope, process: Process) -> Candidates:
    parsed = read_formula(given)
    with at(given.place):
        if not parsed.terms:
            raise InputError(f"'{kind}' needs a formula with terms")
        full = Model.of(parsed, family, scope, process)
        return _sliced(kind, str(parsed), parsed, full, cells(parsed, scope, Population(process)))


def _choices(kind: str, parsed: Formula) -> list[tuple[int, ...]]:
    """The terms of each candidate, smaller ones first. A subset has an interaction only along with its margins."""
    terms = [frozenset(term) for term in parsed.terms]
    if kind == "nested":
        return [tuple(range(size)) for size in range(1, len(terms) + 1)]
    subsets: list[tuple[int, ...]] = [()]
    for t in sorted(range(len(terms)), key=lambda t: len(terms[t])):
        margins = {m for m, term in enumerate(terms) if term < terms[t]}
        subsets += [(*subset, t) for subset in subsets if not margins or margins.issubset(subset)]
        if len(subsets) > limits.CANDIDATES:
            raise InputError(f"'subsets' may give at most {limits.CANDIDATES:,} candidates, and this gives more")
    ordered = sorted(tuple(sorted(subset)) for subset in subsets if subset or parsed.intercept)
    return sorted(ordered, key=len)


@lru_cache(maxsize=16)
def _sliced(kind: str, spelling: str, parsed: Formula, full: Model, every_cell: tuple[Cell, ...]) -> Candidates:
    """`spelling` is for the cache, because formulas that differ in spacing are equal."""
    choices, texts = _choices(kind, parsed), [label(term) for term in parsed.terms]
    head = f"{parsed.response.source} ~ {'' if parsed.intercept else '0 + '}"
    tail = [f"offset({offset.source})" for offset in parsed.offsets]
    labels = [head + (" + ".join([*map(texts.__getitem__, terms), *tail]) or "1") for terms in choices]
    pool, members = _members(choices, every_cell, parsed.intercept)
    return Candidates(
        full.response,
        tuple(cell.column for cell in pool),
        tuple(":".join(level for level, _ in cell.parts) for cell in pool),
        labels,
        members,
        [full.family] * len(choices),
        [full.matrix.offset] * len(choices),
        full.matrix.factors,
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
    pool = {Cell(-1, (("Intercept", ""),), ONE, frozenset()): 0} if intercept else {}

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


def _pooled(named: Sequence[tuple[str, Model]]) -> Candidates:
    first_name, first = named[0]
    models = [model for _, model in named]
    for name, model in named:
        if model.response is not first.response:
            raise InputError(
                f"'{name}' and '{first_name}' have different responses, so their likelihoods cannot be compared"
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
    )

"""The candidate models of a selection: all subsets, a nested sequence, or named ones."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from coverlab import limits
from coverlab.errors import InputError, at
from coverlab.experiment.document import Field
from coverlab.experiment.grid import Scenario
from coverlab.experiment.process import Process
from coverlab.expressions.graph import ONE, Node
from coverlab.expressions.resolve import Scope
from coverlab.models.families import Family
from coverlab.models.formula import Formula, label
from coverlab.models.matrix import Matrix
from coverlab.models.model import Model, read_model
from coverlab.models.targets import Targets


@dataclass(frozen=True, eq=False)
class Candidates:
    """Candidate c is `families[c]` on the columns `members[c]` of the pool, with `offsets[c]`."""

    response: Node
    pool: tuple[Node, ...]
    names: tuple[str, ...]
    """Of the pool's columns."""
    labels: Sequence[str]
    members: Sequence[tuple[int, ...]]
    families: Sequence[Family]
    offsets: Sequence[Node]

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def groups(self) -> dict[tuple[Family, Node, int], list[int]]:
        """The candidates that one loop can fit."""
        found: dict[tuple[int, Node, int], list[int]] = {}
        for c, (family, offset, members) in enumerate(zip(self.families, self.offsets, self.members, strict=True)):
            found.setdefault((id(family), offset, len(members)), []).append(c)
        return {(self.families[group[0]], offset, p): group for (_, offset, p), group in found.items()}

    @cached_property
    def gaussian(self) -> bool:
        return all(family.least_squares for family, _, _ in self.groups)

    @cached_property
    def p(self) -> np.ndarray:
        return np.array([len(members) for members in self.members])

    @cached_property
    def k(self) -> np.ndarray:
        """Every estimated parameter, a variance or shape included."""
        k = self.p.copy()
        for (family, _, _), group in self.groups.items():
            k[group] += len(family.full.scalars)
        return k

    def model(self, c: int) -> Model:
        members = self.members[c]
        columns = Matrix(
            tuple(self.names[j] for j in members), tuple(self.pool[j] for j in members), offset=self.offsets[c]
        )
        return Model(self.families[c], self.response, columns, Targets((), (), ()))

    def work(self) -> float:
        return sum(self.model(group[0]).work * len(group) for group in self.groups.values())

    @cached_property
    def sweep(self) -> tuple[np.ndarray, int, bool] | None:
        """For `selection.sweep`: the program, the empty candidate, and whether all have the intercept (the first
        column).
        """
        if not self.gaussian or len({offset for _, offset, _ in self.groups}) > 1:
            return None
        intercept = self.pool[0] is ONE and all(0 in members for members in self.members)
        paths = sorted(
            (tuple(sorted(j - intercept for j in members if j >= intercept)), c)
            for c, members in enumerate(self.members)
        )
        program, empty = list[tuple[int, ...]](), -1
        last: tuple[int, ...] = ()
        for path, c in paths:
            shared = next((d for d, (a, b) in enumerate(zip(path, last, strict=False)) if a != b), len(last))
            if path == last and (path or empty >= 0):
                continue  # the same model again: the first of them wins the tie
            empty = empty if path else c
            program += [(d, d + 1, path[d], -1, -1) for d in range(shared, len(path) - 1)]
            program += [(len(path) - 1, len(path), path[-1], len(path), c)] if path else []
            last = path
        return np.array(program, np.int64).reshape(-1, 5), empty, intercept


def read_candidates(
    given: Field, family: Field | None, scope: Scope, process: Process, scenario: Scenario
) -> Candidates:
    given = scenario.choose(given)
    entries = given.value if isinstance(given.value, dict) else {item.text(): item for item in given.items()}
    if not entries:
        raise given.error("'candidates' is empty")
    if kind := next((key for key in ("subsets", "nested") if key in entries), ""):
        field = scenario.choose(given.mapping([kind])[kind])
        parsed, full = read_model(field, family, scope, process)
        count = 2 ** len(parsed.terms) if kind == "subsets" else len(parsed.terms)
        if parsed.iid or not parsed.terms or count > limits.CANDIDATES:
            raise field.error(
                f"'{kind}' needs a formula with terms, and may give at most "
                f"{limits.CANDIDATES:,} candidates; this gives {count:,}"
            )
        # Where a factor's coding depends on which other terms are there, each candidate needs columns of its own.
        coded = [term for name, term in zip(full.matrix.labels, full.matrix.terms, strict=True) if "[" in name]
        if not any(len(parsed.terms[term]) > 1 or not parsed.intercept for term in coded):
            return _sliced(kind, str(parsed), parsed, full.aimed_at(Targets((), (), ())))
        with at(field.place):
            formulas = [
                replace(parsed, terms=tuple(parsed.terms[t] for t in terms)) for terms in _choices(kind, parsed)
            ]
            return pooled([(str(one), Model.of(one, family, scope, process)) for one in formulas])
    if len(entries) > limits.CANDIDATES:
        raise given.error(f"there may be at most {limits.CANDIDATES:,} candidates")
    named = []
    for name, entry in entries.items():
        parts = entry.mapping(("model", "family"), ["model"]) if isinstance(entry.value, dict) else {"model": entry}
        own = scenario.choose(parts["family"]) if "family" in parts else family
        named.append((name, read_model(scenario.choose(parts["model"]), own, scope, process)[1]))
    with at(given.place):
        return pooled(named)


def _choices(kind: str, parsed: Formula) -> list[tuple[int, ...]]:
    """The terms of each candidate, smaller ones first."""
    count = len(parsed.terms)
    if kind == "nested":
        return [tuple(range(size)) for size in range(1, count + 1)]
    return [
        terms for size in range(not parsed.intercept, count + 1) for terms in itertools.combinations(range(count), size)
    ]


@lru_cache(maxsize=16)
def _sliced(kind: str, spelling: str, parsed: Formula, full: Model) -> Candidates:
    """`spelling` is for the cache, because formulas that differ in spacing are equal."""
    matrix, choices = full.matrix, _choices(kind, parsed)
    columns = {t: tuple(j for j, term in enumerate(matrix.terms) if term == t) for t in range(-1, len(parsed.terms))}
    texts = [label(term) for term in parsed.terms]
    head, tail = (
        f"{parsed.response.source} ~ {'' if parsed.intercept else '0 + '}",
        [f"offset({o.source})" for o in parsed.offsets],
    )
    labels = [head + (" + ".join([*map(texts.__getitem__, terms), *tail]) or "1") for terms in choices]
    members = [sum(map(columns.__getitem__, terms), columns[-1]) for terms in choices]
    return Candidates(
        full.response,
        matrix.columns,
        matrix.labels,
        labels,
        members,
        [full.family] * len(choices),
        [matrix.offset] * len(choices),
    )


def pooled(named: Sequence[tuple[str, Model]]) -> Candidates:
    first, models = named[0], [model for _, model in named]
    for name, model in named:
        if model.response is not first[1].response:
            raise InputError(
                f"'{name}' and '{first[0]}' have different responses, so their likelihoods cannot be compared"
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
        first[1].response,
        tuple(index),
        tuple(pool[column] for column in index),
        [name for name, _ in named],
        [tuple(index[column] for column in model.matrix.columns) for model in models],
        [model.family for model in models],
        [model.matrix.offset for model in models],
    )

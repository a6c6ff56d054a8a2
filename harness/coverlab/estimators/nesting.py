"""Which candidates hold a given model, and which are one model: by what their columns span, and by their families."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from coverlab.data.distributions import DISTRIBUTIONS, Distribution
from coverlab.data.process import Process
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.families import Family
from coverlab.estimators.families.base import ANY_NUMBER
from coverlab.estimators.model import Model
from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import ONE, ZERO, Node
from coverlab.formulas.spans import Space, Span


@dataclass(frozen=True)
class _Law:
    """A distribution's members with these known parameters. A user's own family is a law by itself."""

    name: str | Family
    known: frozenset[tuple[str, float]] = frozenset()

    def holds(self, other: "_Law") -> bool:
        return self.name == other.name and self.known <= other.known


def _laws(family: Family) -> list[_Law]:
    """The family as a case of each widest distribution that has it. Equal families give equal lists."""
    if family.censored and not family.is_partial:
        return [_Law("censored weibull", frozenset() if family.scalars else frozenset({("shape", 1.0)}))]
    if not family.full.law:
        return [_Law(family)]
    distribution, parameters, _ = family.full.law
    named = zip(distribution.parameters, parameters, strict=True)
    known = {name: node.value for name, node in named if node.op == "constant"}
    laws = _as_special_case(distribution, known) or [_Law(distribution.name, frozenset(known.items()))]
    for narrower in DISTRIBUTIONS.values():  # a gamma of shape 1 is the exponential, and so is a Weibull too
        if laws[0] in (equivalents := _as_special_case(narrower, {})):
            return equivalents
    return laws


def _as_special_case(distribution: Distribution, known: Mapping[str, float]) -> list[_Law]:
    laws = []
    for case in distribution.special_case:
        renamed = {case.renamed.get(name, name): value for name, value in known.items()}
        laws.append(_Law(case.of, frozenset({**case.known, **renamed}.items())))
    return laws


class _Spans:
    """The candidates' columns and offsets in one space, where an iid fit is a regression on the intercept."""

    def __init__(self, candidates: Candidates, process: Process, other: Model | None = None) -> None:
        columns, offsets = list(candidates.pool), list(dict.fromkeys(offset for _, offset, _ in candidates.groups))
        if other:
            columns += [column for column in other.matrix.columns if column not in columns]
            offsets += [] if other.matrix.offset in offsets else [other.matrix.offset]
        columns += [] if ONE in columns else [ONE]
        self.candidates, self.columns, self.space = candidates, columns, Space(process, columns, offsets)
        self.offsets = {offset: len(columns) + k for k, offset in enumerate(offsets)}

    def positions(self, members: tuple[int, ...], offset: Node) -> frozenset[int]:
        has_a_constant = not members or self.candidates.families[0].is_partial  # a baseline hazard is one
        return frozenset((*members, *([self.columns.index(ONE)] if has_a_constant else []), self.offsets[offset]))

    def of_candidate(self, c: int) -> frozenset[int]:
        return self.positions(self.candidates.members[c], self.candidates.offsets[c])

    def saturates(self, members: tuple[int, ...], offset: Node) -> bool:
        """Whether the model has a free mean for each group of rows."""
        return not members or (offset is ZERO and self.space.saturates(members))

    def link(self, family: Family, members: tuple[int, ...], offset: Node) -> Node | None:
        """None where it makes no difference."""
        return None if _reaches_every_mean(family) and self.saturates(members, offset) else family.mean


def _reaches_every_mean(family: Family) -> bool:
    """A log link cannot give a gaussian response a negative one."""
    return family.mean is None or family.responses != ANY_NUMBER or bounds(family.mean) == (-np.inf, np.inf)


def verdicts(candidates: Candidates, true: Model, process: Process) -> dict[str, np.ndarray]:
    """Which candidates are the true model, which hold it and more, and the rest."""
    spans = _Spans(candidates, process, true)
    space, members = spans.space, tuple(map(spans.columns.index, true.matrix.columns))
    needed = spans.positions(members, true.matrix.offset)
    by_name, by_span = needed - space.entangled, needed & space.entangled

    @cache
    def spans_the_rest(entangled: frozenset[int]) -> bool:
        return bool(space.holds(space.span(entangled), by_span).all())

    holds = np.zeros(len(candidates), bool)
    for (family, _, _), group in candidates.groups.items():
        if not any(_laws(family)[0].holds(law) for law in _laws(true.family)):
            continue
        other_link = family.mean not in (None, true.family.mean)
        if other_link and not (_reaches_every_mean(family) and spans.saturates(members, true.matrix.offset)):
            continue
        owns = map(spans.of_candidate, group)
        holds[group] = [by_name <= own and spans_the_rest(own & space.entangled) for own in owns]
    correct = holds & (candidates.k == space.span(members).dimension + len(true.family.full.scalars))
    return {"correct": correct, "overfit": holds & ~correct, "underfit": ~holds}


def repeats(candidates: Candidates, process: Process) -> dict[int, int]:
    """Each candidate that is the same model as an earlier one, and the first of those. Collinear ones have no fit."""
    spans, originals = _Spans(candidates, process), dict[int, int]()
    entangled, classes = spans.space.entangled, _SpanClasses(spans.space, len(candidates))
    if not entangled and candidates.differ_in_columns:
        return originals
    laws = {family: _laws(family)[0] for family, _, _ in candidates.groups}
    several_links = len({family.mean for family in laws}) > 1
    law_of = {c: laws[family] for (family, _, _), group in candidates.groups.items() for c in group}
    first: dict[Hashable, int] = {}
    for c, members in enumerate(candidates.members):
        own = spans.of_candidate(c)
        if len(set(members)) == len(members) and (span := classes.of(own & entangled)) is not None:
            link = spans.link(candidates.families[c], members, candidates.offsets[c]) if several_links else None
            if (original := first.setdefault((law_of[c], link, own - entangled, span), c)) != c:
                originals[c] = original
    return originals


class _SpanClasses:
    """Numbers sets of columns alike if they span the same.

    Equal spans leave the same share of a random vector unexplained, so only those with nearly that share are compared.
    """

    def __init__(self, space: Space, count: int) -> None:
        probe = np.random.default_rng(0).normal(size=(len(space.vectors), 1))
        self._space, self._probe, self._bins = space, probe / np.linalg.norm(probe), count
        self._seen: dict[tuple[int, int], list[tuple[Span, int]]] = {}
        self._numbers: dict[frozenset[int], int | None] = {}

    def of(self, positions: frozenset[int]) -> int | None:
        """None for collinear columns."""
        if positions not in self._numbers:
            self._numbers[positions] = self._classify(sorted(positions))
        return self._numbers[positions]

    def _classify(self, positions: list[int]) -> int | None:
        span = self._space.span(positions)
        if span.dimension < len(positions):
            return None
        place = int(np.linalg.norm(span.residuals(self._probe)) * self._bins)
        for near in (place - 1, place, place + 1):
            for other, number in self._seen.get((span.dimension, near), ()):
                if self._space.holds(other, positions).all():
                    return number
        self._seen.setdefault((span.dimension, place), []).append((span, number := len(self._numbers)))
        return number

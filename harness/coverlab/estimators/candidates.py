"""The candidate models of a selection, as members of one pool of columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from coverlab.estimators.families import Family
from coverlab.estimators.model import Model
from coverlab.estimators.sweep import Sweep
from coverlab.estimators.targets import Targets
from coverlab.expressions.graph import ONE, Node
from coverlab.formulas.columns import Matrix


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
    factors: tuple[tuple[str, Node], ...]
    """As in a `Matrix`, for the whole pool."""
    covariates: tuple[Node, ...] = ()
    """The event, if the response is censored."""
    repeats: Mapping[int, int] = field(default_factory=dict)
    """Each candidate that is the same model as an earlier one, and the first of those."""

    def __len__(self) -> int:
        return len(self.labels)

    def only(self, kept: Sequence[int]) -> "Candidates":
        return replace(
            self,
            labels=[self.labels[c] for c in kept],
            members=[self.members[c] for c in kept],
            families=[self.families[c] for c in kept],
            offsets=[self.offsets[c] for c in kept],
        )

    @cached_property
    def originals(self) -> np.ndarray:
        """For each candidate, the first that is the same model."""
        originals = np.arange(len(self))
        originals[list(self.repeats)] = list(self.repeats.values())
        return originals

    @cached_property
    def groups(self) -> dict[tuple[Family, Node, int], list[int]]:
        """The candidates that one loop can fit."""
        by_id: dict[tuple[int, Node, int], list[int]] = {}  # by id, since a family is slow to hash
        for c, (family, offset, members) in enumerate(zip(self.families, self.offsets, self.members, strict=True)):
            by_id.setdefault((id(family), offset, len(members)), []).append(c)
        groups: dict[tuple[Family, Node, int], list[int]] = {}
        for (_, offset, p), group in by_id.items():
            groups.setdefault((self.families[group[0]], offset, p), []).extend(group)
        return groups

    @cached_property
    def differ_in_columns(self) -> bool:
        """They are all regressions, and no two have the same members."""
        sets = set(map(frozenset, self.members))
        return len(sets) == len(self) and frozenset() not in sets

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
        labels, nodes = tuple(self.names[j] for j in members), tuple(self.pool[j] for j in members)
        columns = Matrix(labels, nodes, offset=self.offsets[c], factors=self.factors)
        return Model(self.families[c], self.response, columns, Targets((), (), ()), covariates=self.covariates)

    def work(self) -> float:
        return sum(self.model(group[0]).work * len(group) for group in self.groups.values())

    @cached_property
    def sweep(self) -> Sweep | None:
        """How to get them all from one Gram matrix, if that can be done."""
        if not self.gaussian or len({offset for _, offset, _ in self.groups}) > 1:
            return None
        if any(len(set(members)) < len(members) for members in self.members):
            return None  # the pool's Gram matrix would not show that such a candidate is collinear
        has_intercept = self.pool[0] is ONE and all(0 in members for members in self.members)
        return Sweep([tuple(sorted(members)) for members in self.members], len(self.pool), has_intercept)

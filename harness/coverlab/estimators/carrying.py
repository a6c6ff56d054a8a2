"""A model's targets in each candidate's own parameters.

Let X be the model's columns, with coefficients b. A candidate's columns that lie in their span are X A, so with
coefficients g on them it says b = A g, and b_j = 0 if it has nothing of column j. Its other columns are further
covariates. If those can be combined into something that uses column j, as splines of x can into x, b_j has no meaning.
A difference between the two offsets counts as a column whose coefficient is 1.

For a column that is standardised in the sample, A changes between replicates. The candidate is then fitted with X A for
one fixed A, which is the same model if it has the same span.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.model import Model
from coverlab.estimators.targets import Parameters, Targets, form
from coverlab.expressions.graph import ZERO, Node, substitute, total, variable
from coverlab.formulas.locations import Locations
from coverlab.formulas.spans import Space
from coverlab.population.scores import has_a_sample_mean

_CURVE = "mu"


@dataclass(frozen=True)
class Curve:
    """The points of a model's last targets."""

    points: Locations
    candidates: Candidates
    """As read in `points.named`."""
    variables: Node
    """Made of all that the points give, since a candidate is free to leave some of them out."""

    def targets(self, label: str, parameters: Parameters) -> list[tuple[str, Node]]:
        """The fitted mean of the candidate with this label, from its own columns and offset."""
        named = self.candidates.model(self.candidates.labels.index(label)).matrix
        try:
            return parameters.curve(_CURVE, self.points, named, self.variables)
        except InputError as error:
            raise InputError(f"for the candidate '{label}', {error.message}") from None


class Carrier:
    """Without a `curve`, its points too are carried over by span, where that is possible.

    The candidates are to be fitted as they are in `candidates`, whose columns may have been rewritten.
    """

    def __init__(self, model: Model, candidates: Candidates, process: Process, curve: Curve | None) -> None:
        self.model, self.candidates, self.curve = model, candidates, curve
        self.p, own_offset = len(model.matrix.columns), model.matrix.offset
        offsets = list(dict.fromkeys(candidates.offsets))
        columns = [*candidates.pool, *(ZERO if offset is own_offset else offset - own_offset for offset in offsets)]
        self._offsets = {offset: len(candidates.pool) + k for k, offset in enumerate(offsets)}
        self._space = Space(process, [*model.matrix.columns, *columns])
        positions = self.p + np.arange(len(columns))
        self._inside = self._space.holds(self._space.span(range(self.p)), positions)
        self._weights = np.zeros((self.p, len(columns)))
        """A, for the pool and then the offsets."""
        self._weights[:, self._inside] = self._space.express(positions[self._inside].tolist(), range(self.p))
        self._mixed_in = cache(self._used_by)
        if has_a_sample_mean([*model.matrix.columns, *columns]):
            self.candidates = self._with_steady_columns(columns, process)

    def _with_steady_columns(self, columns: list[Node], process: Process) -> Candidates:
        """`columns` are the pool, then the offsets."""
        own, candidates = self.model.matrix.columns, self.candidates
        inside = np.flatnonzero(self._inside)
        steady = [total(a * x for a, x in zip(self._weights[:, j].tolist(), own, strict=True) if a) for j in inside]
        again = Space(process, [*own, *columns, *steady], replicate=1)
        changes = {}  # each column whose A changes, and the position of its X A
        for k, j in enumerate(inside.tolist()):
            weights = again.express([self.p + j], range(self.p))[:, 0]
            if not np.allclose(weights, self._weights[:, j], rtol=1e-7, atol=0):
                changes[j] = k
        first = self.p + len(columns)
        for c, members in enumerate(candidates.members):
            changed = [self.p + j for j in members if j in changes]
            span = again.span(first + changes[j] if j in changes else self.p + j for j in members)
            if self._offsets[candidates.offsets[c]] in changes or not again.holds(span, changed).all():
                raise InputError(
                    f"the candidate '{candidates.labels[c]}' restricts the model's coefficients in a way that changes "
                    "with a mean() or sd() over the replicate's rows; write it with the model's own columns"
                )
        pool = (steady[changes[j]] if j in changes else column for j, column in enumerate(candidates.pool))
        return replace(candidates, pool=tuple(pool))

    def _used_by(self, further: tuple[int, ...]) -> np.ndarray:
        """The model's columns that some combination of the further columns uses."""
        positions = [self.p + j for j in further]
        return np.flatnonzero(self._space.express(positions, [*range(self.p), *positions])[: self.p].any(1))

    def aimed(self, c: int) -> Model:
        """Candidate c, with the model's targets."""
        candidate, targets = self.candidates.model(c), self.model.targets
        members, offset = list(self.candidates.members[c]), self._offsets[self.candidates.offsets[c]]
        count = len(targets.labels) - (len(self.curve.points) if self.curve else 0)
        self._check(c, count, tuple(j for j in (*members, offset) if not self._inside[j]))
        parameters = Parameters(candidate.matrix, candidate.family)
        forms: dict[Node, np.ndarray] = {}
        replacements: dict[Node, Node] = {}
        for j, row in enumerate(map(np.array, targets.rows)):
            weights, carried = row[: self.p] @ self._weights, variable(("carried form", j))
            forms[carried] = np.concatenate([weights[members], row[self.p :]])
            replacements[form(j)] = carried + weights[offset] if weights[offset] else carried
        labelled = list(zip(targets.labels, substitute(targets.nodes[:count], replacements), strict=False))
        if self.curve:
            labelled += self.curve.targets(self.candidates.labels[c], parameters)
        return candidate.with_targets(Targets.of(labelled, forms | parameters.forms))

    def _check(self, c: int, count: int, further: tuple[int, ...]) -> None:
        if not further:
            return
        name, targets = self.candidates.labels[c], self.model.targets
        for label, lost in zip(targets.labels[:count], targets.uses(self._mixed_in(further).tolist()), strict=False):
            if label.startswith(f"{_CURVE}("):
                raise InputError(
                    f"the candidate '{name}' has columns that the model lacks; choose with coverlab.select, "
                    "and take the band from the chosen model's own fit"
                )
            if lost:
                raise InputError(
                    f"the target '{label}' has no meaning in the candidate '{name}', whose columns mix it with "
                    "directions that the model lacks; aim at other targets or a curve, or write the candidate "
                    "with the model's own columns"
                )

"""`study: divergence`: Monte Carlo estimators of KL and its relatives, against the exact value."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, assert_never

import numpy as np

from coverlab.data.process import check_size
from coverlab.data.sample import Sample
from coverlab.errors import InputError, at
from coverlab.experiment.coverage import CoverageSpec
from coverlab.experiment.divergence import VARIABLES, DivergenceSpec
from coverlab.expressions.calculus import stabilise
from coverlab.expressions.graph import Node
from coverlab.expressions.program import Program, number_in
from coverlab.expressions.resolve import fill
from coverlab.inference.base import Method, Records
from coverlab.inference.variances import Variances
from coverlab.inference.wald import critical_values, wald_cells
from coverlab.information import estimate
from coverlab.information.study_tables import METHODS, TARGETS, Approximation, MonteCarlo
from coverlab.measures import in_groups
from coverlab.measures.definition import Group
from coverlab.studies.coverage import CoveragePlan
from coverlab.studies.intervals import USUAL, IntervalPlan, Scored
from coverlab.studies.plan import Finish, Frozen, Memory, remembered
from coverlab.studies.summary import Measures
from coverlab.truth.estimand import Estimand, Supplied, Truth
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import intervals

_ROUNDING_OF_LOGS = 1e-14
"""A divergence has no unit, and however small it is, it is a difference of log densities of size 1 or more."""
_VARIANCE_OF_A_MEAN = "max(0, squares - total * total / n) / (n * (n - 1))"


@dataclass(frozen=True)
class DivergenceMethod:
    written: str
    terms: tuple[Node, ...] = ()
    """For each target, less its exact mean, so that the variance loses no digits. An approximation has none."""
    approximation: float = math.nan
    user: None = None

    @property
    def identity(self) -> str:
        return self.written

    @property
    def settled(self) -> Mapping[str, object]:
        return {}


class DivergencePlan(IntervalPlan):
    """The user's own estimators are left to a coverage study's plan, which is given the same draws as the others."""

    methods: Mapping[str, DivergenceMethod | Method]
    can_be_repeated = False  # its facts name the scenario

    def __init__(self, spec: DivergenceSpec, memory: Memory, frozen: Frozen) -> None:
        self.spec = spec
        with at(spec.places["q"]):
            truths = {target: self._truth(target, memory, frozen) for target in spec.targets}
            self.draw = spec.p.draw()
        self.frozen = Frozen(truths={target: (truth, 0.0) for target, truth in truths.items()})
        self.exact_means = {target: truth**2 if TARGETS[target].is_root else truth for target, truth in truths.items()}
        """Of each target's term."""
        scored = [
            Scored(Estimand(target, Supplied(truth)), Truth(truth, "exact", slack=_slack(target, truth)))
            for target, truth in truths.items()
        ]
        methods = {name: spec.own.get(name) or self._method(name, memory) for name in spec.methods}
        super().__init__(spec.process, methods, scored, spec.levels, spec.reference)
        if spec.own:
            self._own = _plan_of_own(spec, [estimand for estimand, _ in scored], memory, frozen)
            self.fields, self.frozen = self._own.fields, self._own.frozen | self.frozen

    def _truth(self, target: str, memory: Memory, frozen: Frozen) -> float:
        if target in frozen.get("truths", {}):
            return frozen["truths"][target][0]
        p, q = self.spec.p, self.spec.q
        truth = remembered(memory, (target, p, q), lambda: TARGETS[target].exact(p, q))
        if math.isinf(truth):
            reason = f"the exact {target} is infinite (p has mass or tails that q lacks)"
            raise InputError(f"{reason}, so no estimator can be scored against it")
        return truth

    def _method(self, name: str, memory: Memory) -> DivergenceMethod:
        spec = self.spec
        match method := METHODS[name]:
            case Approximation():
                with at(spec.places[name]):
                    return DivergenceMethod(name, approximation=method.value(spec.p, spec.q))
            case MonteCarlo():
                key = name, spec.p, spec.q, spec.process.n, tuple(self.exact_means.items())
                return DivergenceMethod(name, terms=remembered(memory, key, lambda: self._terms(method)))
        assert_never(method)

    def _terms(self, method: MonteCarlo) -> tuple[Node, ...]:
        p, q, n = self.spec.p, self.spec.q, self.spec.process.n
        return tuple(
            estimate.term(target, p, q, self.draw, method.control(target, p, q, n)) - exact_mean
            for target, exact_mean in self.exact_means.items()
        )

    @property
    def design(self) -> Hashable:
        return super().design, self.spec.p, self.spec.q

    @property
    def _built_in(self) -> dict[str, DivergenceMethod]:
        return {label: method for label, method in self.methods.items() if isinstance(method, DivergenceMethod)}

    @property
    def _has_own(self) -> bool:
        """It may be a plan for only some of the study's methods."""
        return len(self._built_in) < len(self.methods)

    def scored_by(self, label: str) -> Sequence[Scored]:
        targets = self.spec.own[label].labels if label in self.spec.own else self.spec.targets
        return [scored for scored in self.scored if scored.estimand.label in targets]

    def may_have_p_values(self, label: str) -> bool:
        return label in self.spec.own and self._own.may_have_p_values(label)

    def circumstances(self, label: str) -> list[object]:
        return self._own.circumstances(label) if label in self.spec.own else super().circumstances(label)

    def measures_of(self, label: str, is_region: bool) -> Measures:
        if label in self.spec.own:
            return self._own.measures_of(label, is_region)
        return in_groups(USUAL | Group.ERRORS if self._built_in[label].terms else Group.ESTIMATES)

    @property
    def nanoseconds(self) -> float:
        terms = sum(len(method.terms) for method in self._built_in.values())
        return 20 + self.process.n * terms * 2 + (self._own.only(self.methods).nanoseconds if self._has_own else 0)

    @property
    def doubles(self) -> int:
        return 1024 + (self._own.only(self.methods).doubles if self._has_own else 0)

    def attach(self, sample: Sample, records: Tile) -> list[Finish]:
        tape, sums, spans = sample.tape, self._sums(sample), self.spans()
        for label, method in self._built_in.items():
            if label in sums:
                cells = self._intervals(tape, sums[label])
            else:
                cells = tape.values(len(intervals.FIELDS), len(self.scored), len(self.levels))
                cells[intervals.ESTIMATE] = method.approximation
                cells[intervals.SE : intervals.STATUS] = np.nan
            self.record(sample, Records(cells), records[:, spans[label]])
        finishes: list[Finish] = []
        for is_own, neighbours in itertools.groupby(self.methods, self.spec.own.__contains__):
            if is_own:
                labels = list(neighbours)
                part = records[:, spans[labels[0]].start : spans[labels[-1]].stop]
                finishes += self._own.only(labels).attach(sample, part)
        if self._has_own:
            sample.suppliers.append(partial(self._variables, sample))
        return finishes

    def _variables(self, sample: Sample, tape: Tape) -> dict[Node, Tile]:
        """The logarithms are taken with the draw, which may itself round to an end of its range."""
        nodes = [self.draw, *map(stabilise, estimate.log_densities(self.spec.p, self.spec.q, self.draw))]
        columns = estimate.columns(tape, sample.stream("draws", tape=tape), sample.n, nodes, self.draw)
        return dict(zip(VARIABLES.values(), columns, strict=True))

    def _sums(self, sample: Sample) -> dict[str, Tile]:
        """[target, 2] for each method that draws: the sums of its terms and of their squares, on the same draws."""
        labels = [label for label, method in self._built_in.items() if method.terms]
        if not labels:
            return {}
        terms = [term for label in labels for term in self._built_in[label].terms]
        sums = estimate.sums(sample.tape, sample.stream("draws"), sample.n, terms, self.draw)
        return dict(zip(labels, sums.reshape(len(labels), -1, 2, sample.tape.width), strict=True))

    def _intervals(self, tape: Tape, sums: Tile) -> Tile:
        """[FIELDS, target, level]: Wald's for the mean of each term, and their roots for a target that is one."""
        n, count, program = self.process.n, len(sums), Program(tape, 1)
        means, variances = [], []
        for exact_mean, pair in zip(self.exact_means.values(), sums, strict=True):
            total, squares = number_in(pair, 0), number_in(pair, 1)
            means.append(exact_mean + total / n)
            variances.append(fill(_VARIANCE_OF_A_MEAN, total=total, squares=squares, n=n))
        moments, statuses = program.numbers([*means, *variances]), tape.values(count)
        estimates, critical = moments[:count], critical_values(self.levels)
        tape.call(
            intervals.flag_estimates, estimates=estimates, fit_status=tape.values(1), blocked=None, status=statuses
        )
        cells = wald_cells(tape, estimates, statuses, Variances.of(tape, moments[count:]), critical)
        for t, target in enumerate(self.spec.targets):
            if TARGETS[target].is_root:
                for level, z in enumerate(critical.tolist()):
                    roots = _roots(means[t], variances[t], z)
                    program.write([(node, cells[field, t, level : level + 1]) for field, node in roots.items()])
        return cells

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"pairs": {self.spec.scenario: [str(self.spec.p), str(self.spec.q)]}}

    def data(self, replicate: int) -> dict[str, np.ndarray]:
        check_size(5 * self.process.n, "")
        sample = Sample(self.process, Tape(1, eager=True))
        sample.replicate[0] = replicate
        columns = self._variables(sample, sample.tape)
        return {name: np.array(columns[node])[:, 0] for name, node in VARIABLES.items()}


def _plan_of_own(spec: DivergenceSpec, estimands: Sequence[Estimand], memory: Memory, frozen: Frozen) -> CoveragePlan:
    """It has no asymptotic measures, since its variables are not expressions that have a population."""
    own = CoverageSpec(
        process=spec.process,
        estimator=None,
        estimands=tuple(estimands),
        methods=spec.own,
        levels=spec.levels,
        reference="",
        locations=None,
        new_response=None,
        joint=None,
        places={"methods": next((spec.places[label] for label in spec.own), "")},
        steps={},
    )
    return CoveragePlan(own, memory, frozen | {"records_only": True})


def _slack(target: str, truth: float) -> float:
    """How far from the truth a limit may be by rounding alone. A root magnifies that near 0."""
    return math.sqrt(truth**2 + _ROUNDING_OF_LOGS) - truth if TARGETS[target].is_root else _ROUNDING_OF_LOGS


def _roots(square: Node, variance: Node, critical: float) -> dict[int, Node]:
    """A root's record from its square's estimate, which may be negative.

    The standard error is the delta method's where the square is well above 0, and stays finite where it is not.
    """

    def root(centre: Node, errors: float) -> Node:
        return fill("sqrt(max(0, a + k * sqrt(v)))", a=centre, k=errors, v=variance)

    at_least_zero = fill("max(0, a)", a=square)
    return {
        intervals.ESTIMATE: fill("sqrt(a)", a=at_least_zero),
        intervals.SE: (root(at_least_zero, 1) - root(at_least_zero, -1)) / 2,
        intervals.LOWER: root(square, -critical),
        intervals.UPPER: root(square, critical),
    }

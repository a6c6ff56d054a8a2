"""`study: divergence`: Monte Carlo estimators of KL and its relatives, against the exact value."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from coverlab.data.process import Process, check_size
from coverlab.data.sample import Sample
from coverlab.errors import at
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.grid import GridScope, Scenario
from coverlab.experiment.methods import read_reference
from coverlab.experiment.process import stream_identity
from coverlab.expressions.graph import Node, constant, variable
from coverlab.expressions.program import Program
from coverlab.expressions.resolve import Scope, fill
from coverlab.inference.base import Records
from coverlab.inference.wald import critical_values
from coverlab.information import estimate, exact, fisher, laws, notation
from coverlab.measures import in_groups
from coverlab.measures.definition import Group
from coverlab.studies.intervals import USUAL, IntervalPlan, Scored
from coverlab.studies.plan import Finish, Frozen, Memory
from coverlab.studies.summary import Measures
from coverlab.truth.estimand import Estimand, Supplied, Truth
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import intervals

KEYS = ("p", "q", "methods", "targets", "level", "compare_to")
_ROUNDING_OF_LOGS = 1e-14
"""A divergence has no unit, and however small it is, it is a difference of log densities of size 1 or more."""
_TRUTHS = {"entropy": lambda p, q: exact.entropy(p), "cross_entropy": exact.cross_entropy}


@dataclass(frozen=True)
class Estimator:
    """Terms whose means estimate each target, or the value of an approximation."""

    written: str
    terms: tuple[Node, ...] = ()
    value: float = math.nan
    user: None = None

    @property
    def identity(self) -> str:
        return self.written


class DivergencePlan(IntervalPlan):
    methods: dict[str, Estimator]

    def __init__(self, given: tuple[Experiment, Scenario], memory: Memory, frozen: Frozen) -> None:
        experiment, scenario = given
        keys, n = experiment.keys, experiment.rows(scenario)
        self.place = "; ".join(f"{name} = {value}" for name, value in scenario.values.items())
        if n < 2:
            raise (keys.get("n") or scenario.entries["n"]).error("a standard error needs n to be at least 2")
        self.p, self.q = (_law(experiment.need(name), scenario, n) for name in "pq")
        if self.p.discrete != self.q.discrete:
            raise keys["q"].error(
                "one of p and q is discrete and the other is not, so KL is infinite and there is nothing to estimate"
            )
        targets = (
            [item.word(estimate.TERMS, "target") for item in keys["targets"].items()] if "targets" in keys else ["kl"]
        )
        with at(keys["q"].place):
            known = frozen.get("truths", {})
            truths = {name: known[name][0] if name in known else self._truth(name, experiment) for name in targets}
            self.draw = self.p.draw()
        self.frozen = Frozen(truths={name: (value, 0.0) for name, value in truths.items()})
        for name, value in truths.items():
            if math.isinf(value):
                raise keys["q"].error(
                    f"the exact {name} is infinite (p has mass or tails that q lacks), "
                    "so no estimator can be scored against it"
                )
        aims = [
            Scored(Estimand(name, Supplied(value)), Truth(value, "exact", slack=_slack(name, value)))
            for name, value in truths.items()
        ]
        methods: dict[str, Estimator] = {}
        for item in (keys.get("methods") or Field("monte_carlo", "")).items():
            if (name := item.word((*estimate.METHODS, "quadratic"), "method")) in methods:
                raise item.error(f"'{name}' is given twice")
            methods[name] = self._estimator(name, item, aims, n, experiment)
        process = Process(n, {}, key=stream_identity(experiment, scenario, n))
        super().__init__(
            process, methods, aims, experiment.levels(), read_reference(keys.get("compare_to"), list(methods))
        )

    def _truth(self, name: str, experiment: Experiment) -> float:
        if (key := (name, self.p, self.q)) not in experiment.shared:
            experiment.shared[key] = (
                _TRUTHS[name](self.p, self.q) if name in _TRUTHS else exact.between(self.p, self.q, [name])[name]
            )
        return experiment.shared[key]

    def _estimator(self, name: str, asked: Field, aims: Sequence[Scored], n: int, experiment: Experiment) -> Estimator:
        if name == "quadratic":
            if [aim.estimand.label for aim in aims] != ["kl"]:
                raise asked.error("'quadratic' approximates kl alone")
            with at(asked.place):
                return Estimator(name, value=fisher.quadratic(self.p, self.q))
        if (key := (name, self.p, self.q, n, tuple(aims))) not in experiment.shared:
            controls = [
                estimate.control_for(aim.estimand.label, self.p, self.q, n) if name == "control_variate" else None
                for aim in aims
            ]
            pairs = zip(aims, controls, strict=True)
            experiment.shared[key] = tuple(
                estimate.term(a.estimand.label, self.p, self.q, self.draw, c) - _centre(a) for a, c in pairs
            )
        return Estimator(name, experiment.shared[key])

    @property
    def design(self) -> Hashable:
        return super().design, self.p, self.q

    def measures_of(self, label: str, is_region: bool) -> Measures:
        if not self.methods[label].terms:
            return in_groups(Group.ESTIMATES)
        groups = USUAL | Group.ERRORS
        return in_groups(groups if self.reference in ("", label) else groups | Group.PAIRED)

    @property
    def nanoseconds(self) -> float:
        return 20 + self.process.n * sum(len(method.terms) for method in self.methods.values()) * 2

    @property
    def doubles(self) -> int:
        return 1024

    def attach(self, sample: Sample, records: Tile) -> list[Finish]:
        tape, count, n = sample.tape, len(self.scored), sample.n
        terms = [term for method in self.methods.values() for term in method.terms]
        sums = estimate.sums(tape, sample.stream("draws"), n, terms, self.draw) if terms else tape.values(0)
        inputs = [variable(("sum", k)) for k in range(len(sums))]
        program, pairs = Program(tape, 1, {node: sums[k:][:1] for k, node in enumerate(inputs)}), iter(inputs)
        critical = tape.constant(np.tile(critical_values(self.levels), (count, 1)))
        for label, span in self.spans().items():
            cells = tape.values(len(intervals.FIELDS), count, len(self.levels))
            if self.methods[label].terms:
                values, variances, states = tape.values(3, count)
                outputs = [_estimate(aim, next(pairs), next(pairs), n) for aim in self.scored]
                program.write(
                    [
                        (node, tile[t:][:1])
                        for t, both in enumerate(outputs)
                        for node, tile in zip(both, (values, variances), strict=True)
                    ]
                )
                tape.call(
                    intervals.flag_estimates, estimates=values, fit_status=tape.values(1), blocked=None, status=states
                )
                tape.call(
                    intervals.wald,
                    estimates=values,
                    variances=variances,
                    scale=tape.constant([1.0]),
                    multiplier=1.0,
                    critical=critical,
                    estimate_status=states,
                    variance_status=tape.values(1),
                    out=cells,
                )
                self._take_roots(program, outputs, cells)
            else:
                cells[intervals.ESTIMATE], cells[intervals.SE : intervals.STATUS] = self.methods[label].value, np.nan
            self.record(sample, Records(cells), records[:, span])
        return []

    def _take_roots(self, program: Program, outputs: Sequence[tuple[Node, Node]], cells: Tile) -> None:
        for t, (aim, (square, variance)) in enumerate(zip(self.scored, outputs, strict=True)):
            if aim.estimand.label == "hellinger":
                for level, critical in enumerate(np.ravel(critical_values(self.levels)).tolist()):
                    roots = _roots(square, variance, critical)
                    program.write([(node, cells[field, t, level : level + 1]) for field, node in roots.items()])

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"pairs": {self.place: [str(self.p), str(self.q)]}}

    def data(self, replicate: int) -> dict[str, np.ndarray]:
        check_size(5 * self.process.n, "")
        sample = Sample(self.process, Tape(1, eager=True))
        sample.replicate[0] = replicate
        return {"y": estimate.draws(sample.tape, sample.stream("draws"), sample.n, self.draw)}


def _law(given: Field, scenario: Scenario, n: int) -> laws.Law:
    with at(given.place):
        return laws.univariate(
            notation.from_syntax(given.syntax(), Scope({"n": constant(n)}, GridScope(scenario)), name=given.key)
        )


def _centre(aim: Scored) -> float:
    """Sums are taken about the exact mean, so that the variance loses no digits."""
    return aim.truth.value**2 if aim.estimand.label == "hellinger" else aim.truth.value


def _slack(target: str, truth: float) -> float:
    """How far from the truth a limit may be by rounding alone. A root magnifies that near 0."""
    return math.sqrt(truth**2 + _ROUNDING_OF_LOGS) - truth if target == "hellinger" else _ROUNDING_OF_LOGS


def _estimate(aim: Scored, total: Node, squares: Node, n: int) -> tuple[Node, Node]:
    """The mean of the terms, and its variance. For Hellinger's distance they are those of its square."""
    return _centre(aim) + total / n, fill("max(0, b - a * a / n) / (n * (n - 1))", a=total, b=squares, n=n)


def _roots(square: Node, variance: Node, critical: float) -> dict[int, Node]:
    """Hellinger's record from its square's estimate, which may be negative.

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

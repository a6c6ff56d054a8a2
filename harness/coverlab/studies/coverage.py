"""`study: coverage`: how estimates and intervals behave against the truth."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from coverlab.data.evaluation import Evaluation
from coverlab.data.process import check_size
from coverlab.data.sample import Sample
from coverlab.digests import digest
from coverlab.errors import InputError, at
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.model import Model
from coverlab.estimators.statistics import Statistics
from coverlab.estimators.targets import Parameters, Targets
from coverlab.experiment.coverage import CoverageSpec
from coverlab.expressions.graph import Node
from coverlab.expressions.program import Program
from coverlab.inference.base import Analysis, Inference, Method, Records
from coverlab.inference.testing.base import TEST
from coverlab.measures import MEASURES, in_groups
from coverlab.measures.definition import Group
from coverlab.studies.asymptotics import Theories, asymptotic_rows
from coverlab.studies.intervals import JOINT, NO_TRUTH, POINT, USUAL, IntervalPlan, Scored
from coverlab.studies.plan import Finish, Frozen, Memory, Row
from coverlab.studies.running_sums import EXTRA
from coverlab.studies.summary import Measures
from coverlab.studies.truths import Truths
from coverlab.truth.estimand import Estimand, InSample, LimitOf, NoTruth, OwnLimit, Supplied, Truth
from coverlab.truth.theory import Theory
from coverlab_kernels.runtime.step import BackEnd
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.simd import rows
from coverlab_kernels.statistics import intervals

_REGION = Scored(Estimand(JOINT, Supplied(0.0)), Truth(0.0))
"""A region's record has limits that hold 0 where it covers."""
_TESTED = Scored(Estimand(TEST, NoTruth()), NO_TRUTH)


class _AllParameters(NamedTuple):
    """The model with all its parameters as targets, and their truths; then the dispersion's, if the regions have it."""

    model: Model
    truth: np.ndarray


class CoveragePlan(IntervalPlan):
    methods: Mapping[str, Method]
    BY_CELL = (*IntervalPlan.BY_CELL, "_asymptotic_rows")

    def __init__(self, spec: CoverageSpec, memory: Memory, frozen: Frozen) -> None:
        self.spec = spec
        places = [spec.places[key] for key in ("model", "targets", "truth", "methods") if key in spec.places]
        is_written = any(isinstance(one.source, OwnLimit) or _is_an_expression(one) for one in spec.estimands)
        with at(spec.places["truth"] if is_written else places[0]):
            truths = Truths(spec.estimands, spec.process, memory, frozen.get("truths", {}))
            scored = [Scored(*pair) for pair in zip(spec.estimands, truths.values, strict=True)]
            self._scored = {label: _scored_for(label, one, scored, truths) for label, one in spec.methods.items()}
            self.theories = {} if frozen.get("records_only") else self._theories(truths)
        in_sample = {one.label: one.source.definition for one in spec.estimands if isinstance(one.source, InSample)}
        super().__init__(spec.process, spec.methods, scored, spec.levels, spec.reference, in_sample)
        self.counts_evidence = spec.has_null_twins
        self.steps, inferences = spec.steps, [method.inference for method in spec.methods.values()]
        if spec.new_response is not None or any(one.extra_measures or one.may_have_p_values for one in inferences):
            self.fields = max(self.fields, EXTRA + 1)
        self.frozen = Frozen(truths=truths.frozen)
        if any(method.user for method in spec.methods.values()):
            self.frozen["order"] = _order_of([one.label for one in spec.estimands], frozen.get("order", ()))
        self.parameters = self._parameters(memory, frozen.get("parameters", {})) if spec.joint else None
        check_size(self.doubles, spec.places["methods"])

    def _theories(self, truths: Truths) -> dict[str, Theories]:
        """For the methods whose estimates have one, by label."""
        theories = {}
        for label, method in self.spec.methods.items():
            inference = method.inference
            if method.estimator and inference.keeps_the_estimates and not (inference.is_test or self.spec.new_response):
                in_fact, as_assumed = truths.theory(method.in_fact or method.estimator), truths.theory(method.estimator)
                if isinstance(in_fact, Theory) and isinstance(as_assumed, Theory):
                    theories[label] = Theories(in_fact, as_assumed)
        return theories

    def _parameters(self, memory: Memory, frozen: Mapping[str, Sequence[float]]) -> _AllParameters:
        model = self.spec.estimator
        assert isinstance(model, Model)
        parameters = Parameters(model.matrix, model.family)
        model = model.with_targets(Targets.of(parameters.all, parameters.forms))
        supplied = {one.label: one for one in self.spec.estimands if isinstance(one.source, Supplied)}
        steps = self.spec.estimands[0].steps
        estimands = [supplied.get(label) or Estimand(label, LimitOf(model), steps=steps) for label in model.labels]
        if self.spec.joint and self.spec.joint.with_dispersion and model.family.with_dispersion:
            estimands.append(_dispersion_of(model, steps))
        try:
            truths = Truths(estimands, self.process, memory, frozen)
        except InputError:
            problem = "a parameter has no pseudo-true value, so 'joint' needs each as a target with a 'truth'"
            if len(estimands) > len(model.labels):
                problem += ", and can have a dispersion only if that has one"
            raise InputError(problem, self.spec.places["joint"]) from None
        self.frozen["parameters"] = truths.frozen
        return _AllParameters(model, np.array([truth.value for truth in truths.values]))

    def scored_by(self, label: str) -> Sequence[Scored]:
        has_region = self.spec.joint and self.spec.joint.is_for(self.methods[label].inference)
        return [*self._scored[label], _REGION] if has_region else self._scored[label]

    def may_have_p_values(self, label: str) -> bool:
        return self.methods[label].inference.may_have_p_values and self.spec.new_response is None

    def evidence(self, label: str, records: np.ndarray, hypothesis: np.ndarray) -> np.ndarray:
        return self.methods[label].inference.evidence(records, hypothesis)

    @property
    def design(self) -> Hashable:
        return super().design, self.spec.estimator

    def circumstances(self, label: str) -> list[object]:
        """Most records do not depend on the study's other targets, which may so come and go. These are the others."""
        method, shared = self.methods[label], list[object]()
        if self.spec.new_response is not None:  # the new observations are drawn together
            shared.append(digest([estimand.label for estimand in self.spec.estimands]))
        if method.estimator and Gives.LEAST_SQUARES in method.estimator.gives and method.inference.has_linear_shortcut:
            shared.append(Gives.LINEAR_TARGETS in method.estimator.gives)
        if isinstance(method.estimator, Statistics) and method.inference.choices.get("bootstrap") == "pairs":
            shared.append(len(method.estimator.summaries.sums) == 1)  # a lone sum is added up in another order
        # The user's function may return its values by position.
        positions = {target: k for k, target in enumerate(self.frozen["order"])} if method.user else {}
        circumstances: list[object] = []
        for estimand, _ in self.scored_by(label):
            of_target: object = positions.get(estimand.label)
            if estimand.label == JOINT and self.parameters:
                of_target = self.parameters.truth.tolist()  # its record is a statistic at the truth
            elif method.inference.is_test:
                of_target = estimand.hypothesis  # it may resample under that
            of_steps = [estimand.steps] if estimand.steps else []
            circumstances += [[shared, of_target, *of_steps] for _ in self.levels]
        return circumstances

    def estimator_of(self, label: str) -> Hashable:
        method = self.methods[label]
        return label if method.user or method.inference.is_test else method.estimator

    def measures_of(self, label: str, is_region: bool) -> Measures:
        inference = self.methods[label].inference
        if is_region:
            return in_groups(Group.REGION)
        if inference.is_test or self.methods[label].labels == (TEST,):
            groups = Group.TESTS
        elif self.spec.new_response is not None:
            groups = Group.INTERVALS
        elif not inference.has_limits:
            groups = POINT
        else:
            groups = USUAL | Group.ERRORS if inference.has_errors else USUAL
        return *in_groups(groups), *(MEASURES[name] for name in inference.extra_measures)

    @cached_property
    def nanoseconds(self) -> float:
        fits: dict[Estimator | None, float] = {}
        for method in self.methods.values():
            estimator = method.estimator or self.spec.estimator
            fits[estimator] = fits.get(estimator, 1) + method.work
        work = sum((estimator.work if estimator else 1) * count for estimator, count in fits.items())
        return self.process.n * (len(self.process.variables) / 2 + work / 3)

    @property
    def is_plain(self) -> bool:
        return all(method.estimator.is_plain for method in self.methods.values() if method.estimator)

    @cached_property
    def doubles(self) -> int:
        draws = 3 * sum(len(method.labels) * method.inference.draws_held for method in self.methods.values())
        estimators = {method.estimator for method in self.methods.values()}
        return super().doubles + self.process.n * sum(one.columns_held for one in estimators if one) + draws

    def attach(self, sample: Sample, records: Tile) -> list[Finish]:
        new_response = self.spec.new_response
        observations = None if new_response is None else self._new_observations(sample, new_response)
        analyses: dict[Hashable, Analysis] = {}
        for label, method in self.methods.items():
            if (key := (method.estimator, method.labels, method.clusters)) not in analyses:
                hypotheses = np.array([estimand.hypothesis for estimand, _ in self._scored[label]])
                predicting = observations is not None
                analyses[key] = Analysis(
                    sample.clustered_by(method.clusters),
                    method.estimator,
                    method.labels,
                    self.levels,
                    hypotheses,
                    predicting,
                )
        if self.sample_truths:
            self.record_truths(sample, self._in_sample(sample), records)
        finishes, spans = [], self.spans()
        for label in sorted(spans, key=lambda label: not self.methods[label].inference.sorts_its_draws):
            method, part = self.methods[label], records[:, spans[label]]
            analysis = analyses[method.estimator, method.labels, method.clusters]
            made = method.inference.attach(analysis)
            if observations is not None:
                made = replace(made, extra=observations)
            finishes += self.record(sample, made, part)
            if self.parameters and self.scored_by(label)[-1] is _REGION:
                region = _region(method.inference, analysis, self.parameters)
                self.record(sample, region, part[:, -len(self.levels) :])
        return finishes

    def _in_sample(self, sample: Sample) -> dict[str, Tile]:
        """Each replicate's truths [1], by target."""
        evaluation = Evaluation.of(sample.frame)
        sources = {estimand.label: estimand.source for estimand in self.spec.estimands}
        return {label: evaluation.numbers([one.node]) for label, one in sources.items() if isinstance(one, InSample)}

    def _new_observations(self, sample: Sample, new_response: Node) -> Tile:
        """[target, level]."""
        tape, count = sample.tape, len(self.scored)
        drawn = Program(tape, count, stream=sample.stream("predict")).column(new_response)
        observations = tape.values(count, len(self.levels))
        tape.call(rows.take, drawn, np.repeat(np.arange(count), len(self.levels)), observations.reshape(-1, tape.width))
        return observations

    def tally(self, records: np.ndarray, centres: np.ndarray, head: int) -> np.ndarray:
        if self.spec.new_response is not None:  # measured from the new observation, the truth is 0
            records, observations = records[:EXTRA].copy(), records[EXTRA]
            records[[intervals.ESTIMATE, intervals.LOWER, intervals.UPPER]] -= observations
        return super().tally(records, centres, head)

    def tally_on(self, back_end: BackEnd, records: np.ndarray, centres: np.ndarray, head: int) -> np.ndarray | None:
        return super().tally_on(back_end, records, centres, head) if self.spec.new_response is None else None

    @property
    def kind_of_sums(self) -> Hashable:
        return super().kind_of_sums, self.spec.new_response is None

    def summaries(self, plans: Sequence[Self], sums: np.ndarray, centres: np.ndarray, count: int) -> list[list[Row]]:
        measured = super().summaries(plans, sums, centres, count)
        return [rows + plan._asymptotic_rows for rows, plan in zip(measured, plans, strict=True)]

    @cached_property
    def _asymptotic_rows(self) -> list[Row]:
        rows = []
        for label, method in self.methods.items():
            if theories := self.theories.get(label):
                rows += asymptotic_rows(label, method, theories, self._scored[label], self.process.n, self.levels)
        return rows

    def facts(self) -> dict[str, Any]:
        if not (locations := self.spec.locations):
            return super().facts()
        labels = [estimand.label for estimand in self.spec.estimands[-len(locations) :]]
        columns = locations.columns.items()
        points = {label: {name: values[k] for name, values in columns} for k, label in enumerate(labels)}
        return super().facts() | {"points": points}


def _dispersion_of(model: Model, steps: str) -> Estimand:
    """The limit of its maximum-likelihood estimate."""
    parameters = Parameters(model.matrix, model.family.full)
    whole = replace(model, family=model.family.full).with_targets(Targets.of(parameters.all[-1:], parameters.forms))
    return Estimand(whole.labels[0], LimitOf(whole), steps=steps)


def _is_an_expression(estimand: Estimand) -> bool:
    return isinstance(estimand.source, LimitOf) and bool(estimand.source.definition)


def _scored_for(name: str, method: Method, scored: Sequence[Scored], truths: Truths) -> list[Scored]:
    """The targets that a method has, each with its truth for that method."""
    if method.labels == (TEST,):
        return [_TESTED]
    labels = set(method.labels)
    return [
        Scored(estimand, truths.own(estimand, name, method) if isinstance(estimand.source, OwnLimit) else truth)
        for estimand, truth in scored
        if estimand.label in labels
    ]


def _region(inference: Inference, analysis: Analysis, parameters: _AllParameters) -> Records:
    tape = analysis.sample.tape
    cells = tape.values(len(intervals.FIELDS), 1, len(analysis.levels))
    critical = special.chdtri(len(parameters.truth), 1 - np.array(analysis.levels))
    statistic, status = inference.joint(analysis, parameters.model, parameters.truth)
    tape.call(intervals.region, statistic=statistic, fit_status=status, critical=critical, out=cells)
    return Records(cells)


def _order_of(labels: Sequence[str], earlier: Sequence[str]) -> list[str]:
    """The targets for which the user's methods returned their values. Removing some does not move the others'."""
    are_only_fewer = [label for label in earlier if label in labels] == list(labels)
    return list(earlier if are_only_fewer else labels)

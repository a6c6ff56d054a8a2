"""Reads what a method estimates with: its model or its `estimate`, on its subset, after the steps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from coverlab.data.evaluation import varies
from coverlab.data.scope import DataScope
from coverlab.errors import InputError, at, unknown
from coverlab.estimators import dependence
from coverlab.estimators.derived import Derived
from coverlab.estimators.estimator import Estimator
from coverlab.estimators.model import Model
from coverlab.estimators.readings import Parameter
from coverlab.estimators.sizes import cluster_count, follow_a_resample, with_smaller_corrections, with_the_designs_sizes
from coverlab.estimators.statistics import as_statistics
from coverlab.estimators.targets import Parameters, Targets
from coverlab.experiment.analyst import AnalystScope
from coverlab.experiment.document import Field
from coverlab.experiment.models import ModelReader
from coverlab.experiment.steps import (
    FIT_KEYS,
    Keys,
    Written,
    WrittenEquations,
    WrittenModel,
    condition,
    expression,
    written_fit,
)
from coverlab.expressions.graph import ZERO, Node, substitute, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.resolve import Scope
from coverlab.expressions.syntax import Syntax
from coverlab.formulas.locations import Locations

ESTIMATOR_KEYS: tuple[str, ...] = (*FIT_KEYS, "estimate")


def squeezed(text: str) -> str:
    return "".join(text.split())


def by_target(given: Field, labels: Sequence[str]) -> dict[str, Field]:
    """A mapping's entries in the targets' order, or one value for them all."""
    if not isinstance(given.value, dict):
        return dict.fromkeys(labels, given)
    spellings, entries = {squeezed(label): label for label in labels}, dict[str, Field]()
    for key, field in given.value.items():
        if squeezed(key) not in spellings:
            raise unknown("target", key, labels, field.place)
        entries[spellings[squeezed(key)]] = replace(field, key=given.key)
    if not entries:
        raise given.error(f"'{given.key}' is empty")
    return {label: entries[label] for label in labels if label in entries}


def number(given: Field, scope: Scope) -> Node:
    """An expression that has one value in a replicate."""
    if (node := expression(given, scope)).per_row:
        raise given.error(
            f"'{given.key}' must be one number, such as mean(y) or coef(fit, x), and '{given.text()}' is a column"
        )
    return node


@dataclass(frozen=True)
class Aims:
    """The targets as they are written. With neither `listed` ones nor `points`, they are a model's coefficients."""

    listed: Sequence[Field] = ()
    points: Locations | None = None
    predicting: bool = False
    place: str = ""
    """Of the points."""

    @property
    def labels(self) -> tuple[str, ...]:
        at_points = [f"{self._name}({where})" for where in self.points.labels] if self.points else []
        return *(item.text() for item in self.listed), *at_points

    @property
    def _name(self) -> str:
        return "y" if self.predicting else "mu"

    def of_fit(self, fit: Written) -> Estimator:
        return self.of_model(fit) if isinstance(fit, WrittenModel) else self.of_equations(fit)

    def of_model(self, fit: WrittenModel) -> Model:
        model, parameters, targets = fit.model, fit.parameters(), []
        if (n := fit.models.process.n) < model.size:
            problem = f"the model has more parameters ({model.size}) than there are rows ({n})"
            raise fit.models.scenario.choose(fit.keys["model"]).error(problem)
        for item in self.listed:
            with at(item.place):
                targets.append((item.text(), parameters.target(item.text())))
        if self.points:
            with at(self.place):
                named = self.at_the_points(fit)
                response = named.response if self.predicting else ZERO
                targets += parameters.curve(self._name, self.points, named.matrix, response)
        return model.with_targets(Targets.of(targets, parameters.forms)) if targets else model

    def at_the_points(self, fit: WrittenModel) -> Model:
        assert self.points
        data = self.points.named(fit.scope).outer
        assert isinstance(data, DataScope)
        return fit.read_in(fit.scope.with_data(data))

    def of_equations(self, fit: WrittenEquations) -> Derived:
        if self.points:
            raise InputError("a curve needs a regression, and this method has equations", self.place)
        labels, targets = self.labels or tuple(fit.labels), []
        for label, place in zip(labels, [item.place for item in self.listed] or [""] * len(labels), strict=True):
            with at(place):
                targets.append(fit.coef(label))
        return Derived(labels, tuple(targets), fit.node.value.rows_of(fit.node), len(fit.labels), "a set of equations")

    def of_statistics(self, scope: AnalystScope, has_truths: bool = True) -> Derived:
        if self.points:
            raise InputError("a curve needs a 'model'", self.place)
        targets = []
        for item in self.listed:
            with at(item.place):
                targets.append(node := scope.resolve(item.syntax()))
            if node.per_row or not node.estimated:
                raise item.error(
                    "without a 'model' or an 'estimate' a target is a statistic, such as mean(y), median(y) or "
                    f"cor(x, y), and '{item.text()}' is not one"
                )
        # In a function of means, such as sd(y) / sqrt(n), n is a number: the target's truth depends on it.
        # But beside G it says how large the clusters are, and on a table their sizes are data.
        by_cluster = scope.clusters and (not has_truths or cluster_count(scope.clusters, scope.subset) in walk(targets))
        if not by_cluster and as_statistics(self.labels, plain := with_the_designs_sizes(targets), scope.subset):
            targets = plain
        return Derived(self.labels, tuple(targets), scope.subset)


class Estimation(NamedTuple):
    """A method's estimator, as it is written."""

    estimator: Estimator
    scope: AnalystScope
    """For the method's own expressions."""
    keys: Keys
    """Those that say what it is, inherited ones included."""
    is_an_expression: bool = False
    """It is an `estimate`, and not a model's targets or the experiment's statistics."""
    as_a_model: Model | None = None
    """If it is an expression in the parameters of one."""
    with_sizes: Derived | None = None
    """If it has n or G, which are only numbers to a model: what a method by clusters must take."""


@dataclass(frozen=True)
class EstimatorReader:
    """For one scenario or table. `top` has the top level's keys of a fit, but for the subset, which `scope` has."""

    top: Keys
    scope: AnalystScope
    models: ModelReader
    aims: Aims

    @cached_property
    def top_fit(self) -> Written | None:
        return written_fit({}, self.top, self.scope, self.models)

    @cached_property
    def default(self) -> Estimation:
        """That of a method which says nothing of its own."""
        return self._of_the_targets(self.top_fit, self.scope, self.top)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.aims.labels or self.default.estimator.labels

    def read(self, own: Keys) -> Estimation:
        """`own` has a method's `ESTIMATOR_KEYS`."""
        if not own:
            return self.default
        of_fit = {key: field for key, field in own.items() if key != "estimate"}
        fit = written_fit(of_fit, self.top, self.scope, self.models) if of_fit else self.top_fit
        scope = self.scope
        if fit and ("model" in own or "estimate" not in own):
            scope = scope.on_the_rows_of(fit.scope)
        elif "subset" in own:
            scope = scope.narrowed(condition(own["subset"], scope))
        keys = {**self.top, **own}
        if "estimate" in own:
            return self._of_an_estimate(own, fit, scope, keys)
        if fit is None:
            _refuse_unused(own, "this method has no 'model'")
        listed = self.aims.listed or [Field(label, own[next(iter(own))].place) for label in self.labels]
        aims = self.aims if self.aims.labels else replace(self.aims, listed=listed)
        return replace(self, aims=aims)._of_the_targets(fit, scope, keys)

    def _of_the_targets(self, fit: Written | None, scope: AnalystScope, keys: Keys) -> Estimation:
        if fit is None:
            return Estimation(self.aims.of_statistics(scope), scope, keys)
        return Estimation(self.aims.of_fit(fit), _with_coefficients(scope.on_the_rows_of(fit.scope), fit), keys)

    def _of_an_estimate(self, own: Keys, fit: Written | None, scope: AnalystScope, keys: Keys) -> Estimation:
        given = own["estimate"]
        if not isinstance(given.value, dict) and len(self.labels) > 1:
            raise given.error(
                "there are several targets, so 'estimate' must be a mapping from a target to its expression"
            )
        if fit:
            scope = _with_coefficients(scope, fit)
        entries, targets = by_target(given, self.labels), []
        for field in entries.values():
            if not (node := number(field, scope)).random:
                raise field.error(f"the estimate '{field.text()}' does not depend on the data")
            targets.append(node)
        derived = Derived(tuple(entries), tuple(targets), scope.subset)
        uses_its_model = fit is not None and own.keys() - {"estimate", "subset"} and fit.node in walk(targets)
        if not uses_its_model:
            _refuse_unused(
                own, "its 'estimate' uses no coefficient of the method's model, and summaries ignore weights"
            )
        fits = [step for step in (fit, *self.scope.fits.values()) if isinstance(step, WrittenModel)]
        model = as_a_model(derived, fits)
        with_sizes = derived if model and follow_a_resample(targets) else None
        if model and (limits := with_smaller_corrections(targets, math.inf)) != targets:
            in_the_limit = as_a_model(derived.with_nodes(tuple(limits), derived.labels), fits)
            model = replace(model, limits=in_the_limit.targets if in_the_limit else None)
        if model and uses_its_model:
            return Estimation(model, scope, keys, with_sizes=with_sizes)
        return Estimation(derived, scope, keys, is_an_expression=True, as_a_model=model, with_sizes=with_sizes)


def _refuse_unused(own: Keys, reason: str) -> None:
    for key in FIT_KEYS:
        if key in own and key != "subset":
            raise own[key].error(f"'{key}' would do nothing: {reason}")


def _with_coefficients(scope: AnalystScope, fit: Written) -> AnalystScope:
    """A step or a grid entry that is one number wins over a parameter of its name."""

    def coefficient(tree: Syntax) -> Node | None:
        text = tree.word if tree.kind == "name" else tree.source
        is_a_number = text in fit.models.scenario.entries or (
            text in scope.variables and not scope.variables[text].per_row
        )
        return fit.coef(text) if not is_a_number and fit.has_parameter(text) else None

    return scope.with_coefficients(coefficient)


def as_a_model(derived: Derived, fits: Sequence[WrittenModel]) -> Model | None:
    """The model with the expressions as its targets, if they are smooth functions of its parameters alone."""
    derived = derived.with_nodes(tuple(with_the_designs_sizes(derived.targets)), derived.labels)
    leaves = [
        node for node in walk(derived.targets, lambda node: node.op not in OPERATIONS) if node.op not in OPERATIONS
    ]
    leaves = [node for node in leaves if node.op != "constant"]
    if not all(node.op == "reading" and isinstance(node.value, Parameter) for node in leaves):
        return None
    fit = next((fit for fit in fits if {node.args[0] for node in leaves} == {fit.node}), None)
    if fit is None or dependence.first_jump(dependence.with_earlier_known(derived.targets)):
        return None
    parameters = Parameters(fit.model.matrix, fit.model.family)
    inputs = list(parameters.forms)
    nodes = substitute(derived.targets, {node: inputs[node.value.position] for node in leaves})
    return fit.model.with_targets(Targets.of(list(zip(derived.labels, nodes, strict=True)), parameters.forms))


def carried(estimator: Estimator) -> Estimator:
    """In the form that carries the uncertainty of its earlier steps, or in a quicker one if it has none."""
    if isinstance(estimator, Model) and varies(estimator.variables):
        return Derived.of_model(estimator)
    if isinstance(estimator, Derived) and not estimator.model:
        return as_statistics(estimator.labels, estimator.targets, estimator.subset) or estimator
    return estimator


def with_earlier_known(estimator: Estimator) -> Estimator:
    if isinstance(estimator, Model):
        return estimator.on([dependence.known(node) for node in estimator.variables])
    *targets, subset = estimator.variables
    return estimator.on([*dependence.with_earlier_known(targets), dependence.known(subset)])


def named_keys(keys: Mapping[str, Field]) -> dict[str, Field]:
    """The top level's, for an `EstimatorReader`."""
    return {key: keys[key] for key in FIT_KEYS if key in keys and key != "subset"}

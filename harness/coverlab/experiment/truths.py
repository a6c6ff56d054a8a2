"""Reads `truth` and `hypothesis`: what each target is scored against."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from coverlab.data.scope import DataScope
from coverlab.data.summaries import Arguments, settled_in_data, summary
from coverlab.digests import digest
from coverlab.errors import InputError, at
from coverlab.estimators.derived import Derived
from coverlab.estimators.estimator import Estimator
from coverlab.estimators.sizes import with_the_designs_sizes
from coverlab.estimators.statistics import as_statistics
from coverlab.experiment.analyst import AnalystScope
from coverlab.experiment.document import Field
from coverlab.experiment.estimators import as_a_model, by_target, carried, number, squeezed
from coverlab.experiment.models import ModelReader
from coverlab.experiment.steps import WrittenModel, read_steps, steps_behind
from coverlab.expressions.graph import FREQUENCY, ONE, Node, apply, evaluate, rewrite
from coverlab.expressions.resolve import Scope, arguments
from coverlab.formulas.locations import Locations
from coverlab.truth.estimand import InSample, LimitOf, NoTruth, OwnLimit, Source, Supplied

_WORDS: dict[str, Source] = {"own": OwnLimit(), "none": NoTruth()}


@dataclass(frozen=True)
class TruthReader:
    """`data` has the variables and the grid. `curve` has the points of the last targets, if they are a curve's."""

    data: DataScope
    models: ModelReader
    labels: Sequence[str]
    curve: Locations | None
    steps: Field | None
    seed: int

    @cached_property
    def _scope(self) -> AnalystScope:
        """The truth sees every row, and so do the steps that it names."""
        process = replace(self.models.process, observed=ONE)
        scope = AnalystScope(self.data, process, self.seed)
        read_steps(self.steps, scope, replace(self.models, process=process))
        return scope

    def truths(self, given: Field | None) -> dict[str, Source]:
        """Of the targets that it names. For a curve, `mu` is an expression in its variables."""
        entries, along = self._entries(given)
        sources = {label: self._source(label, field) for label, field in entries.items()}
        return {label: Supplied(value) for label, value in along.items()} | sources

    def hypotheses(self, given: Field | None) -> dict[str, float]:
        entries, along = self._entries(given)
        for label, field in entries.items():
            with at(field.place):
                along[label] = _finite(Scope(outer=self.data).number(field.syntax()), label, field)
        return along

    def _entries(self, given: Field | None) -> tuple[dict[str, Field], dict[str, float]]:
        """By target; and the numbers that `mu` gives."""
        if given is None:
            return {}, {}
        if not (self.curve and isinstance(given.value, dict) and "mu" in given.value):
            return by_target(given, self.labels), {}
        others = {key: field for key, field in given.value.items() if key != "mu"}
        entries = by_target(replace(given, value=others), self.labels) if others else {}
        field, labels = replace(given.value["mu"], key=given.key), self.labels[-len(self.curve) :]
        if self._word(field):
            return dict.fromkeys(labels, field) | entries, {}
        with at(field.place):
            (node,) = self.curve.at([self.curve.named(Scope(outer=self.data)).resolve(field.syntax())])
            if node.random:
                raise InputError(f"'mu' may use only {', '.join(self.curve.columns)} and the grid")
        values = np.broadcast_to(evaluate([node])[0], len(self.curve)).tolist()
        return entries, {label: _finite(value, "mu", field) for label, value in zip(labels, values, strict=True)}

    def _word(self, given: Field) -> Source | None:
        """A name of the user's own wins."""
        text = self.models.scenario.choose(given).text()
        is_taken = text in self.data.names() or (self.steps is not None and text in self.steps.mapping())
        return None if is_taken else _WORDS.get(text.lower())

    def _source(self, label: str, given: Field) -> Source:
        if isinstance(given.value, str) and (word := self._word(given)):
            return word
        steps = steps_behind([given], self.steps, self.models.scenario.entries)
        scope = self._scope if steps else AnalystScope(self.data, replace(self.models.process, observed=ONE))
        definition = digest(squeezed(given.expression()), squeezed(repr(steps)))
        with at(given.place):
            tree = scope.expand(given.syntax())
            is_in_sample = tree.kind == "call" and tree.word.lower() == "sample"
            inner = arguments(tree, ["x"], 1)["x"].source if is_in_sample else given.expression()
            (node,) = with_the_designs_sizes([number(replace(given, value=inner), scope)])
            node = _if_fixed(node, scope.n)
        if node.op == "constant":
            return Supplied(_finite(node.value, label, given))
        if is_in_sample:
            return InSample(node, definition)
        return LimitOf(_estimator_of(label, node, scope), definition)


def _finite(value: float, label: str, given: Field) -> float:
    if not np.isfinite(value):
        raise given.error(f"the {given.key} of '{label}' must be finite")
    return value


def _if_fixed(node: Node, n: int) -> Node:
    """Summaries of fixed columns are numbers."""

    def rule(part: Node) -> Node:
        if part.op != "summary" or any(arg.random for arg in part.args[1:]):
            return part
        fixed = Arguments.of(part)._replace(frequency=ONE)
        return settled_in_data(fixed.summarised(part.value.name, *part.value.shares), n)

    return rewrite([node], rule, lambda part: not part.estimated or part.op == "fit")[0]


def _estimator_of(label: str, node: Node, scope: AnalystScope) -> Estimator:
    """One whose limit is the expression's population value: if it can be, of a kind that quadrature reaches."""
    derived = Derived((label,), (node,))
    fits = [fit for fit in scope.fits.values() if isinstance(fit, WrittenModel)]
    in_means = _in_means_of_all_rows(node, scope.n)
    statistics = as_statistics((label,), in_means)
    return statistics or carried(as_a_model(derived, fits) or Derived((label,), tuple(in_means), is_a_truth=True))


def _in_means_of_all_rows(node: Node, n: int) -> list[Node]:
    def rule(part: Node) -> Node:
        if part.op != "summary" or part.per_row or part.value.name not in ("mean", "sum", "count"):
            return part
        _, subset, _, columns = Arguments.of(part)
        share = ONE if subset is ONE else summary("mean", FREQUENCY, ONE, [subset])
        if not columns:
            return n * share
        total = summary("mean", FREQUENCY, ONE, [apply("where", subset, columns[0], 0)])
        return n * total if part.value.name == "sum" else total / share

    return rewrite([node], rule, lambda part: not part.estimated)

"""An estimand's truth in a process: by quadrature, then checked."""

from collections.abc import Callable, Hashable, MutableMapping
from dataclasses import replace

import numpy as np

from coverlab import limits
from coverlab.estimators.model import Model
from coverlab.estimators.statistics import Statistics
from coverlab.experiment.process import Process
from coverlab.expressions.graph import Node, rewrite, walk
from coverlab.truth import fixed_effects
from coverlab.truth.checked import checked, checked_at_its_own_size, size_class
from coverlab.truth.estimand import Estimand, NoTruthError, Theory
from coverlab.truth.groupings import small_groups
from coverlab.truth.quadrature import by_quadrature, rounding, without_theory


def computed(
    estimand: Model | Statistics, process: Process, refine: bool, memory: MutableMapping[Hashable, object]
) -> Theory | NoTruthError:
    """`refine` is off where the truth is supplied, and only the asymptotic measures are wanted, at little cost.

    `memory` serves the scenarios that share the work. n matters only through fixed columns, which the estimand holds,
    through the clusters, and through the accuracy that it calls for.
    """
    if process.generator:
        return NoTruthError("the population behind a Python generator is unknown")
    if isinstance(estimand, Model) and (count := len(estimand.matrix.columns)) > limits.TRUTH_COEFFICIENTS:
        return NoTruthError(
            f"a truth is computed for at most {limits.TRUTH_COEFFICIENTS:,} coefficients, and the model has {count:,}"
        )
    key = "truth", estimand, process.clusters, refine
    if (checked_key := (key, size_class(process.n))) not in memory:
        in_the_limit = estimand.on(rewrite(estimand.variables, _without_sample_corrections))
        route = _Route(in_the_limit, process)
        if key not in memory:
            try:
                memory[key] = route.unchecked(refine)
            except NoTruthError as error:
                memory[key] = error
        found = memory[key]
        memory[checked_key] = route.checked(found, refine) if isinstance(found, Theory) else found
    result = memory[checked_key]
    assert isinstance(result, Theory | NoTruthError)
    return result


def _without_sample_corrections(node: Node) -> Node:
    return node.args[1] if node.op == "in_sample" else node


class _Route:
    """By quadrature over single rows, or over whole replicates if a model's many small groups bear on its truth."""

    def __init__(self, estimand: Model | Statistics, process: Process) -> None:
        self.estimand, self.process = estimand, process
        self.groupings = small_groups(estimand.matrix, process) if isinstance(estimand, Model) else []
        self.within_groups = isinstance(estimand, Model) and fixed_effects.groups_matter(estimand, self.groupings)

    def unchecked(self, refine: bool) -> Theory:
        estimand = self.estimand
        if isinstance(estimand, Statistics):
            estimand = estimand.with_quantiles(self.process)
        else:
            estimand.check_response(self.process)
        if self.groupings and not refine:
            raise NoTruthError("there is no large-sample theory with a coefficient for each of many small groups")
        found = self._theory(estimand, refine)
        poles, kinks = self._at_zero(estimand, _poles), self._at_zero(estimand, _kinks)
        found = replace(found, truth=np.where(poles, np.nan, found.truth))
        return without_theory(found, poles | kinks | bool(self.groupings))

    def checked(self, found: Theory, refine: bool) -> Theory:
        if self.within_groups and isinstance(self.estimand, Model):
            unbiased = fixed_effects.is_linear_in_the_response(self.estimand)
            return checked_at_its_own_size(found, self.estimand, self.process, unbiased)
        return checked(found, self.estimand, self.process, refine)

    def _theory(self, estimand: Estimand, refine: bool) -> Theory:
        if self.within_groups and isinstance(estimand, Model):
            return fixed_effects.within_groups(estimand, self.process, self.groupings)
        return by_quadrature(estimand, self.process, refine)

    def _at_zero(self, estimand: Estimand, parts_of: Callable[[Node], list[Node]]) -> np.ndarray:
        """Which targets have such a part whose truth is 0."""
        parts = [[part for node in walk([target]) for part in parts_of(node)] for target in estimand.nodes]
        inner = tuple(filter(_can_vanish, dict.fromkeys(part for own in parts for part in own)))
        if not inner:
            return np.zeros(len(parts), bool)
        for refine in (False, True):  # a rough value is enough to show that most are far from 0
            found = self._theory(estimand.with_nodes(inner), refine)
            distinct = abs(found.truth) > (6 if refine else 30) * found.error + rounding(found.truth, found.size)
            if distinct.all():
                break
        zeros = {part for part, is_distinct in zip(inner, distinct, strict=True) if not is_distinct}
        return np.array([not zeros.isdisjoint(own) for own in parts])


def _poles(node: Node) -> list[Node]:
    """What it divides by, or takes the logarithm of. At 0 there is no truth."""
    return [node.args[-1]] if node.op in ("divide", "log") else []


def _kinks(node: Node) -> list[Node]:
    """At 0 the estimate is not normal in large samples, so the delta method does not describe it."""
    if node.op in ("min", "max", "less", "less_equal"):
        return [node.args[0] - node.args[1]]
    return [node.args[0]] if node.op in ("abs", "sqrt") else []


def _can_vanish(node: Node) -> bool:
    """Whether it is estimated, and not only a function of the number of rows."""
    return node.op != "exp" and any(part.op == "input" and part.value[0] != "count" for part in walk([node]))

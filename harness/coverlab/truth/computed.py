"""An estimator's truth in a process: by quadrature, then checked; or where that cannot reach, by sampling."""

import itertools
from collections.abc import Callable, Hashable, MutableMapping
from dataclasses import replace

import numpy as np
import psutil

from coverlab import limits
from coverlab.data.process import Process
from coverlab.estimators.estimator import Estimator
from coverlab.estimators.model import Model
from coverlab.estimators.statistics import Statistics
from coverlab.estimators.summaries import COUNT
from coverlab.expressions.graph import Node, rewrite, walk
from coverlab.population.scores import Sources, can_be_integrated
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.truth import LIMITS_BY_SAMPLING, fixed_effects
from coverlab.truth.by_sampling import by_sampling
from coverlab.truth.checked import checked, size_class
from coverlab.truth.enlarging import without_sample_corrections
from coverlab.truth.fixed_rows import with_fixed_rows_stretched
from coverlab.truth.groupings import small_groups
from coverlab.truth.of_models import ModelInPopulation
from coverlab.truth.quadrature import by_quadrature
from coverlab.truth.right_means import if_the_log_mean_is_spanned
from coverlab.truth.theory import NoTruthError, Theory, rounding

_WORTH_FUSING = 64
"""So many limits by sampling lose about the time that their kernels take to compile."""


def computed(
    estimator: Estimator, process: Process, refine: bool, memory: MutableMapping[Hashable, object]
) -> Theory | NoTruthError:
    """`refine` is off where the truth is supplied, and only the asymptotic measures are wanted, at little cost.

    `memory` serves the scenarios that share the work. n matters only through fixed columns, which the estimator holds,
    through the clusters, and through the accuracy that it calls for.
    """
    if process.generator:
        return NoTruthError("the population behind a Python generator is unknown")
    if isinstance(estimator, Model) and (count := len(estimator.matrix.columns)) > limits.TRUTH_COEFFICIENTS:
        return NoTruthError(
            f"a truth is computed for at most {limits.TRUTH_COEFFICIENTS:,} coefficients, and the model has {count:,}"
        )
    if isinstance(estimator, Model) and estimator.family.penalised:  # the penalty does not grow with n
        estimator = replace(estimator, family=replace(estimator.family, penalised=False))
    if isinstance(estimator, Model) and estimator.limits:
        estimator = estimator.with_targets(estimator.limits)
    if not (estimator.is_plain and can_be_integrated(estimator.variables)):
        return _by_sampling(estimator, process, refine, memory)
    if (needed := _bytes_for_fixed_rows(estimator, process.n)) > psutil.virtual_memory().total:
        return NoTruthError(f"a truth on so many fixed rows needs about {needed / 1e9:,.0f} GB of memory")
    key = "truth", estimator, process.clusters, refine
    if (checked_key := (key, size_class(process.n))) not in memory:
        in_the_limit = estimator.on(rewrite(estimator.variables, without_sample_corrections))
        if isinstance(in_the_limit, Statistics):
            in_the_limit = with_fixed_rows_stretched(in_the_limit, process)
        route = _Route(in_the_limit, process)
        if key not in memory:
            try:
                memory[key] = route.unchecked(refine)
            except NoTruthError as error:
                memory[key] = error
        theory = memory[key]
        memory[checked_key] = route.checked(theory, refine) if isinstance(theory, Theory) else theory
    result = memory[checked_key]
    assert isinstance(result, Theory | NoTruthError)
    return result


def _bytes_for_fixed_rows(estimator: Estimator, n: int) -> float:
    """As measured. Quadrature has a point for each fixed row in each scrambling."""
    tables = (13 if isinstance(estimator, Model) else 5) + 2.2 * len(estimator.variables)
    return 8 * SCRAMBLINGS * n * tables if Sources.of(estimator.variables).fixed else 0.0


def _by_sampling(
    estimator: Estimator, process: Process, refine: bool, memory: MutableMapping[Hashable, object]
) -> Theory | NoTruthError:
    key = "limit", estimator, process.observed, process.clusters, process.n, refine
    if key not in memory:
        earlier = memory.setdefault(LIMITS_BY_SAMPLING, itertools.count())
        assert isinstance(earlier, itertools.count)
        try:
            memory[key] = by_sampling(estimator, process, refine, fuses=refine or next(earlier) >= _WORTH_FUSING)
        except NoTruthError as error:
            memory[key] = error
    result = memory[key]
    assert isinstance(result, Theory | NoTruthError)
    return result


class _Route:
    """By quadrature over single rows, or over whole replicates if a model's many small groups bear on its truth."""

    def __init__(self, estimator: Estimator, process: Process) -> None:
        self.estimator, self.process = estimator, process
        self.groupings = small_groups(estimator.matrix, process) if isinstance(estimator, Model) else []
        self.within_groups = isinstance(estimator, Model) and fixed_effects.groups_matter(estimator, self.groupings)

    def unchecked(self, refine: bool) -> Theory:
        estimator = self.estimator
        if isinstance(estimator, Model):
            ModelInPopulation(estimator).check_response(self.process)
        if self.groupings and not refine:
            raise NoTruthError("there is no large-sample theory with a coefficient for each of many small groups")
        theory = self._theory(estimator, refine)
        # A target has no truth at a pole, and no delta method at a kink.
        poles, kinks = self._at_zero(estimator, _poles), self._at_zero(estimator, _kinks)
        theory = replace(theory, truth=np.where(poles, np.nan, theory.truth))
        return theory.without_variances(poles | kinks | bool(self.groupings))

    def checked(self, theory: Theory, refine: bool) -> Theory:
        if self.within_groups and isinstance(self.estimator, Model):
            return fixed_effects.checked(theory, self.estimator, self.process)
        return checked(theory, self.estimator, self.process, refine)

    def _theory(self, estimator: Estimator, refine: bool) -> Theory:
        if self.within_groups and isinstance(estimator, Model):
            return fixed_effects.within_groups(estimator, self.process, self.groupings)
        try:
            return by_quadrature(estimator, self.process, refine)
        except NoTruthError:
            theory = if_the_log_mean_is_spanned(estimator, self.process) if isinstance(estimator, Model) else None
            if theory is None:
                raise
            return theory

    def _at_zero(self, estimator: Estimator, parts_of: Callable[[Node], list[Node]]) -> np.ndarray:
        """Which targets have such a part whose truth is 0."""
        parts = [[part for node in walk([target]) for part in parts_of(node)] for target in estimator.nodes]
        inner = tuple(filter(_can_vanish, dict.fromkeys(part for of_target in parts for part in of_target)))
        if not inner:
            return np.zeros(len(parts), bool)
        for refine in (False, True):  # a rough value is enough to show that most are far from 0
            theory = self._theory(estimator.with_nodes(inner), refine)
            distinct = abs(theory.truth) > (6 if refine else 30) * theory.error + rounding(theory.truth, theory.scale)
            if distinct.all():
                break
        zeros = {part for part, is_distinct in zip(inner, distinct, strict=True) if not is_distinct}
        return np.array([not zeros.isdisjoint(of_target) for of_target in parts])


def _poles(node: Node) -> list[Node]:
    """What it divides by, or takes the logarithm of. At 0 there is no truth."""
    return [node.args[-1]] if node.op in ("divide", "log", "log2", "log10") else []


def _kinks(node: Node) -> list[Node]:
    """At 0 the estimate is not normal in large samples, so the delta method does not describe it."""
    if node.op in ("min", "max", "less", "less_equal"):
        return [node.args[0] - node.args[1]]
    return [node.args[0]] if node.op in ("abs", "sqrt", "sign") else []


def _can_vanish(node: Node) -> bool:
    """Whether it is estimated, and not only a function of the number of rows."""
    return node.op != "exp" and any(part.op == "input" and part is not COUNT for part in walk([node]))

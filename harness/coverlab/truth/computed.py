"""An estimand's truth in a process: by quadrature, then checked."""

from collections.abc import Hashable, MutableMapping
from dataclasses import replace

import numpy as np

from coverlab import limits
from coverlab.estimators.model import Model
from coverlab.estimators.statistics import Statistics
from coverlab.experiment.process import Process
from coverlab.expressions.graph import Node, rewrite, walk
from coverlab.truth import fixed_effects
from coverlab.truth.checked import checked, size_class
from coverlab.truth.estimand import Estimand, NoTruthError, Theory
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
        grows = isinstance(in_the_limit, Model) and fixed_effects.grows_with_the_clusters(in_the_limit, process)
        if key not in memory:
            try:
                memory[key] = _unchecked(in_the_limit, process, grows, refine)
            except NoTruthError as error:
                memory[key] = error
        found = memory[key]
        if isinstance(found, Theory):
            found = checked(found, in_the_limit, process, grows, refine)
        memory[checked_key] = found
    result = memory[checked_key]
    assert isinstance(result, Theory | NoTruthError)
    return result


def _without_sample_corrections(node: Node) -> Node:
    return node.args[1] if node.op == "in_sample" else node


def _unchecked(estimand: Model | Statistics, process: Process, grows: bool, refine: bool) -> Theory:
    if isinstance(estimand, Statistics):
        estimand = estimand.with_quantiles(process)
    else:
        estimand.check_response(process)
    if grows and not refine:
        raise NoTruthError("there is no large-sample theory with a coefficient for each cluster")
    found = _by_either_route(estimand, process, grows, refine)
    singular = _is_singular(estimand, process, grows)
    return without_theory(replace(found, truth=np.where(singular, np.nan, found.truth)), singular | grows)


def _by_either_route(estimand: Estimand, process: Process, grows: bool, refine: bool) -> Theory:
    if grows and isinstance(estimand, Model) and fixed_effects.absorbs_draws(estimand):
        return fixed_effects.within_clusters(estimand, process)
    return by_quadrature(estimand, process, refine)


def _is_singular(estimand: Estimand, process: Process, grows: bool) -> np.ndarray:
    """Which targets divide by, or take the logarithm of, something whose truth is 0."""
    poles = [{part.args[-1] for part in walk([node]) if part.op in ("divide", "log")} for node in estimand.nodes]
    all_poles = set().union(*poles)
    inner = tuple(pole for pole in walk(estimand.nodes) if pole in all_poles and _can_vanish(pole))
    if not inner:
        return np.zeros(len(poles), bool)
    for refine in (False, True):  # a rough value is enough to show that most are far from 0
        found = _by_either_route(estimand.with_nodes(inner), process, grows, refine)
        distinct = abs(found.truth) > (6 if refine else 30) * found.error + rounding(found.truth, found.size)
        if distinct.all():
            break
    zeros = {pole for pole, is_distinct in zip(inner, distinct, strict=True) if not is_distinct}
    return np.array([bool(own & zeros) for own in poles])


def _can_vanish(node: Node) -> bool:
    """Whether it is estimated, and not only a function of the number of rows."""
    return node.op != "exp" and any(part.op == "input" and part.value[0] != "count" for part in walk([node]))

"""A coverage study's truths: supplied in the file, or computed once for all the scenarios that share them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from coverlab.errors import InputError, at, unknown
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.process import Process
from coverlab.expressions.graph import evaluate
from coverlab.expressions.resolve import Scope
from coverlab.models.model import Model
from coverlab.models.statistics import Statistics
from coverlab.models.targets import Locations
from coverlab.models.theory import NoTruthError, Theory, theory


def by_target(given: Field | None, labels: Sequence[str], scope: Scope, curve: Locations | None) -> dict[str, float]:
    """The numbers under `truth` or `hypothesis`. For a curve, `mu` is an expression in its variables."""
    if given is None:
        return {}
    entries = {labels[0]: given} if len(labels) == 1 and not isinstance(given.value, dict) else given.mapping()
    spelled, found = {"".join(label.split()): label for label in labels}, dict[str, float]()
    for key, field in entries.items():
        with at(field.place):
            if key == "mu" and curve:
                (node,) = curve.at([scope.resolve(field.syntax())])
                if node.random:
                    raise InputError(f"'mu' may use only {', '.join(curve.columns)} and the grid")
                values = np.broadcast_to(evaluate([node])[0], len(curve)).tolist()
                found |= {f"mu({where})": value for where, value in zip(curve.labels, values, strict=True)}
            elif "".join(key.split()) in spelled:
                found[spelled["".join(key.split())]] = scope.number(field.syntax())
            else:
                raise unknown("target", key, labels)
        if not np.isfinite(list(found.values())).all():
            raise field.error(f"the {given.key} of '{key}' must be finite")
    return found


def computed(estimand: Model | Statistics, process: Process, experiment: Experiment) -> Theory | NoTruthError:
    key = _key(estimand, process)
    if key not in experiment.shared:
        try:
            if process.generator:
                raise NoTruthError("the population behind a Python generator is unknown")
            if isinstance(estimand, Model):
                estimand.check_response(process)
            experiment.shared[key] = theory(
                estimand if isinstance(estimand, Model) else estimand.with_quantiles(process), process
            )
        except NoTruthError as error:
            experiment.shared[key] = error
    return experiment.shared[key]


def _key(estimand: Model | Statistics, process: Process) -> tuple[object, ...]:
    """n matters only through fixed columns, which the estimand holds, and through the clusters."""
    return "theory", estimand, process.clusters


def freeze(found: Theory | None) -> Any:
    return found and {"truth": found.truth.tolist(), "error": found.error.tolist()}


def thaw(found: Theory, frozen: Mapping[str, list[float]] | None) -> Theory:
    return (
        Theory(np.array(frozen["truth"]), np.array(frozen["error"]), found.variance, found.limits) if frozen else found
    )

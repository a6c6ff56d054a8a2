"""A coverage study's truths: supplied in the file, or computed once for all the scenarios that share them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from coverlab.errors import InputError, at, unknown
from coverlab.estimators.targets import Locations
from coverlab.experiment.document import Field
from coverlab.expressions.graph import evaluate
from coverlab.expressions.resolve import Scope
from coverlab.truth.estimand import Theory


def by_target(given: Field | None, labels: Sequence[str], scope: Scope, curve: Locations | None) -> dict[str, float]:
    """The numbers under `truth` or `hypothesis`. For a curve, `mu` is an expression in its variables."""
    if given is None:
        return {}
    entries = {labels[0]: given} if len(labels) == 1 and not isinstance(given.value, dict) else given.mapping()
    spelled, found = {"".join(label.split()): label for label in labels}, dict[str, float]()
    for key, field in entries.items():
        with at(field.place):
            if key == "mu" and curve:
                (node,) = curve.at([curve.named(scope).resolve(field.syntax())])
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


def freeze(found: Theory | None) -> Any:
    return found and {"truth": found.truth.tolist(), "error": found.error.tolist()}


def thaw(found: Theory, frozen: Mapping[str, list[float]] | None) -> Theory:
    return replace(found, truth=np.array(frozen["truth"]), error=np.array(frozen["error"])) if frozen else found

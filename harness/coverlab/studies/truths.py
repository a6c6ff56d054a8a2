"""A coverage study's truths: supplied in the file, or computed once for all the scenarios that share them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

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


Frozen = dict[str, tuple[float, float]]
"""Each computed truth with its error, by target."""


def freeze(found: Theory | None, labels: Sequence[str], supplied: Collection[str] = ()) -> Frozen:
    if found is None:
        return {}
    pairs = zip(found.truth.tolist(), found.error.tolist(), strict=True)
    return {label: pair for label, pair in zip(labels, pairs, strict=True) if label not in supplied}


def thaw(found: Theory, labels: Sequence[str], frozen: Frozen | None) -> Theory:
    if not frozen:
        return found
    truth, error = np.array(list((freeze(found, labels) | {k: frozen[k] for k in labels if k in frozen}).values())).T
    return replace(found, truth=truth, error=error)

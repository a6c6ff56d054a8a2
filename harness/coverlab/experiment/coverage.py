"""Reads one scenario of `study: coverage`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coverlab import limits
from coverlab.data.process import Process
from coverlab.errors import InputError, at, unknown
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.targets import Parameters, Targets
from coverlab.experiment import process as processes
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.grid import GridScope, Scenario, points
from coverlab.experiment.methods import MethodReader, read_reference
from coverlab.experiment.models import ModelReader, read_statistics, read_targets
from coverlab.expressions.graph import ZERO, Node, evaluate
from coverlab.expressions.resolve import Scope
from coverlab.formulas.locations import Locations
from coverlab.inference.base import Method, Setting
from coverlab.truth.estimand import Estimand, NewObservation, sources

KEYS = (
    *processes.KEYS,
    *("model", "family", "targets", "curve", "predict", "methods", "level"),
    *("truth", "hypothesis", "compare_to", "joint", "candidates"),
)


@dataclass(frozen=True)
class CoverageSpec:
    process: Process
    estimator: Estimator | None
    """None where the user's own methods do all the estimating."""
    estimands: tuple[Estimand, ...]
    methods: Mapping[str, Method]
    levels: tuple[float, ...]
    reference: str
    """The method that the others are compared with, if any."""
    locations: Locations | None
    """The points of the last estimands."""
    new_response: Node | None
    """With `predict`: a draw at each of those points."""
    joint: bool
    places: Mapping[str, str]
    """Where each key is written, for messages."""


class _Estimation(NamedTuple):
    estimator: Estimator | None
    labels: tuple[str, ...]
    locations: Locations | None = None
    new_response: Node | None = None


def read(experiment: Experiment, scenario: Scenario) -> CoverageSpec:
    keys, levels = experiment.keys, experiment.levels()
    process, scope = processes.build(experiment, scenario)
    models = ModelReader(process, scope, scenario, keys.get("family"))
    estimation = _with_a_model(keys, models) if "model" in keys else _without_a_model(experiment, scope)
    estimator, labels, locations, new_response = estimation
    if len(set(labels)) < len(labels):
        raise (keys.get("targets") or keys.get("curve") or keys["predict"]).error("a target is given twice")

    setting = Setting(estimator, process, levels, predicting=new_response is not None)
    methods = MethodReader(setting, models, experiment).methods(experiment.need("methods"))
    if len(methods) * len(labels) * len(levels) > limits.RECORDS_A_REPLICATE:
        raise keys["methods"].error(f"methods times targets times levels may be at most {limits.RECORDS_A_REPLICATE:,}")
    reference = read_reference(keys.get("compare_to"), list(methods))
    if reference and methods[reference].inference.is_test:
        raise keys["compare_to"].error(f"'{reference}' is a test, so it has no interval to compare with")
    joint = experiment.flag("joint")
    if joint and not (Gives.MODEL in setting.gives and any(one.inference.has_joint for one in methods.values())):
        raise keys["joint"].error("'joint' needs a model, and a method with standard errors or likelihood_ratio")

    estimands = _estimands(keys, scope, estimation)
    places = {key: scenario.choose(field).place for key, field in keys.items()}
    return CoverageSpec(
        process, estimator, estimands, methods, levels, reference, locations, new_response, joint, places
    )


def _without_a_model(experiment: Experiment, scope: Scope) -> _Estimation:
    keys = experiment.keys
    for key in keys.keys() & {"family", "curve", "predict"}:
        raise keys[key].error(f"'{key}' needs a 'model'")
    if "targets" not in keys:
        raise experiment.root.error("the experiment needs a 'model', or statistics such as mean(y) as its 'targets'")
    targets = keys["targets"].items()
    if "truth" in keys and all(map(_is_python, experiment.need("methods").items())):
        return _Estimation(None, tuple(item.text() for item in targets))
    statistics = read_statistics(targets, scope)
    return _Estimation(statistics, statistics.labels)


def _is_python(method: Field) -> bool:
    return callable(method.value) or (isinstance(method.value, dict) and "python" in method.value)


def _with_a_model(keys: Mapping[str, Field], models: ModelReader) -> _Estimation:
    model, n = models.model(keys["model"]), models.process.n
    if n < model.size:
        problem = f"the model has more parameters ({model.size}) than there are rows ({n})"
        raise models.scenario.choose(keys["model"]).error(problem)
    if "predict" in keys and keys.keys() & {"targets", "curve", "truth", "hypothesis", "joint"}:
        problem = "'predict' is scored against new data, so targets, curves and truths need a study of their own"
        raise keys["predict"].error(problem)
    parameters = Parameters(model.matrix, model.family, GridScope(models.scenario))
    targets = read_targets(keys["targets"], parameters) if "targets" in keys else []
    locations = new_response = None
    if given := keys.get("curve") or keys.get("predict"):
        with at(given.place):
            locations = Locations(points(given.mapping(), models.scope), models.scope)
            named = models.in_scope(locations.named(models.scope)).model(keys["model"])
            if "predict" in keys:
                targets += parameters.curve("y", locations, named.matrix, named.response)
                (new_response,) = locations.at([named.response])
            else:
                targets += parameters.curve("mu", locations, named.matrix, ZERO)
    if targets:
        model = model.with_targets(Targets.of(targets, parameters.forms))
    return _Estimation(model, model.labels, locations, new_response)


def _estimands(keys: Mapping[str, Field], scope: Scope, estimation: _Estimation) -> tuple[Estimand, ...]:
    estimator, labels, locations, new_response = estimation
    if new_response is not None:
        return tuple(Estimand(label, NewObservation()) for label in labels)
    supplied = _by_target(keys.get("truth"), labels, scope, locations)
    hypotheses = _by_target(keys.get("hypothesis"), labels, scope, locations)
    with at(keys["truth"].place if "truth" in keys else ""):
        by_label = sources(labels, estimator, supplied)
    first_on_curve = len(labels) - len(locations or ())
    return tuple(
        Estimand(label, source, hypothesis=hypotheses.get(label, 0.0), on_curve=t >= first_on_curve)
        for t, (label, source) in enumerate(zip(labels, by_label, strict=True))
    )


def _by_target(given: Field | None, labels: Sequence[str], scope: Scope, curve: Locations | None) -> dict[str, float]:
    """The numbers under `truth` or `hypothesis`. For a curve, `mu` is an expression in its variables."""
    if given is None:
        return {}
    entries = {labels[0]: given} if len(labels) == 1 and not isinstance(given.value, dict) else given.mapping()
    by_spelling, numbers = {"".join(label.split()): label for label in labels}, dict[str, float]()
    for key, field in entries.items():
        with at(field.place):
            if key == "mu" and curve:
                own = _along(curve, field, scope)
            elif label := by_spelling.get("".join(key.split())):
                own = {label: scope.number(field.syntax())}
            else:
                raise unknown("target", key, labels)
        if not np.isfinite(list(own.values())).all():
            raise field.error(f"the {given.key} of '{key}' must be finite")
        numbers |= own
    return numbers


def _along(curve: Locations, given: Field, scope: Scope) -> dict[str, float]:
    (node,) = curve.at([curve.named(scope).resolve(given.syntax())])
    if node.random:
        raise InputError(f"'mu' may use only {', '.join(curve.columns)} and the grid")
    values = np.broadcast_to(evaluate([node])[0], len(curve)).tolist()
    return {f"mu({where})": value for where, value in zip(curve.labels, values, strict=True)}

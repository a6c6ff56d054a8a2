"""Reads one scenario of `study: selection`."""

from collections.abc import Mapping
from dataclasses import dataclass

from coverlab.data.process import Process, check_size
from coverlab.data.user_function import UserFunction
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.criteria import CRITERIA, Criterion
from coverlab.estimators.model import Model
from coverlab.experiment import process as processes
from coverlab.experiment.criteria import read_criterion
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field, Shape
from coverlab.experiment.grid import Scenario
from coverlab.experiment.models import ModelReader
from coverlab.experiment.user_code import user_function

KEYS = (*processes.KEYS, "candidates", "family", "ties", "true_model", "criteria", "risk")
AVERAGE, EACH_CANDIDATE = "akaike_weights", "(candidates)"
"""The labels of the two methods that `risk` adds: one mixes the candidates, and one describes each."""
OWN_CRITERION = Shape(("name", "python"), ("python",))


@dataclass(frozen=True)
class SelectionMethod:
    """A criterion, a function of the user's, or one of the methods that `risk` adds."""

    written: object
    criterion: Criterion | None = None
    user: UserFunction | None = None

    @property
    def identity(self) -> str:
        if self.criterion:
            return self.criterion.identity
        return self.user.code if self.user else str(self.written)

    @property
    def settled(self) -> Mapping[str, object]:
        return {}

    @property
    def chooses(self) -> bool:
        return self.criterion is not None or self.user is not None


@dataclass(frozen=True)
class SelectionSpec:
    process: Process
    candidates: Candidates
    methods: Mapping[str, SelectionMethod]
    true_model: Model | None
    risk: bool
    places: Mapping[str, str]
    """Where each key is written, for messages."""


def read(experiment: Experiment, scenario: Scenario) -> SelectionSpec:
    keys = experiment.keys
    process, scope = processes.build(experiment, scenario)
    models = ModelReader(process, scope, scenario, keys.get("family"), ties=keys.get("ties"))
    candidates = models.candidates(experiment.need("candidates"))
    check_size(process.n * (3 * len(candidates.pool) + 4), keys["candidates"].place)
    methods = _criteria(experiment, models, candidates)
    true_model = None
    if "true_model" in keys:
        true_model = _true_model(scenario.choose(keys["true_model"]), candidates, models)
    if risk := experiment.flag("risk"):
        if candidates.families[0].censored:
            raise keys["risk"].error(
                "'risk' is not defined for survival models, which do not say how times are censored"
            )
        methods |= {label: SelectionMethod(label) for label in (AVERAGE, EACH_CANDIDATE)}
    places = {key: field.place for key, field in keys.items()}
    return SelectionSpec(process, candidates, methods, true_model, risk, places)


def _criteria(experiment: Experiment, models: ModelReader, candidates: Candidates) -> dict[str, SelectionMethod]:
    if "criteria" not in experiment.keys:
        return {name: SelectionMethod(name, CRITERIA[name]) for name in ("aic", "bic")}
    methods: dict[str, SelectionMethod] = {}
    for item in experiment.keys["criteria"].items():
        if callable(item.value) or (isinstance(item.value, dict) and "python" in item.value):
            options = {"python": item} if callable(item.value) else item.mapping(*OWN_CRITERION)
            user = user_function(options["python"], experiment, models.scenario)
            label = options["name"].text() if "name" in options else user.name
            method = SelectionMethod(item.plain(), user=user)
        else:
            criterion = read_criterion(item, candidates, models)
            written = item.plain() if isinstance(item.value, dict) else criterion.name
            label, method = criterion.name, SelectionMethod(written, criterion)
        if label in (*methods, AVERAGE, EACH_CANDIDATE):
            raise item.error(f"two criteria are labelled '{label}'")
        methods[label] = method
    return methods


def _true_model(given: Field, candidates: Candidates, models: ModelReader) -> Model:
    if not isinstance(given.value, dict) and given.text() in candidates.labels:
        model = candidates.model(candidates.labels.index(given.text()))
    else:
        model = models.candidate(given)
    if (model.response, model.covariates) != (candidates.response, candidates.covariates):
        raise given.error("'true_model' must have the candidates' response")
    return model

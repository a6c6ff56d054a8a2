"""Reads one scenario of `study: coverage`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from coverlab import limits
from coverlab.data.process import Process
from coverlab.data.scope import DataScope
from coverlab.digests import digest
from coverlab.errors import at
from coverlab.estimators.estimator import Estimator
from coverlab.estimators.model import Model
from coverlab.experiment import process as processes
from coverlab.experiment.analyst import AnalystScope
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field, Shape
from coverlab.experiment.estimators import (
    Aims,
    EstimatorReader,
    by_target,
    carried,
    named_keys,
    squeezed,
    with_earlier_known,
)
from coverlab.experiment.grid import Scenario, points
from coverlab.experiment.method_lists import is_a_test, read_reference
from coverlab.experiment.methods import MethodReader
from coverlab.experiment.models import ModelReader
from coverlab.experiment.step_columns import step_columns
from coverlab.experiment.steps import FIT_KEYS, WrittenModel, observed_rows, read_steps, steps_behind
from coverlab.experiment.tested_terms import entries_for
from coverlab.experiment.truths import TruthReader
from coverlab.expressions.graph import ONE, Node
from coverlab.formulas.locations import Locations
from coverlab.inference.base import Inference, Method, Setting
from coverlab.inference.likelihood_ratio import LikelihoodRatio
from coverlab.inference.testing.base import TEST
from coverlab.truth.estimand import Estimand, LimitOf, NewObservation, Source, Supplied, sources

KEYS = (
    *processes.KEYS,
    *FIT_KEYS,
    *("steps", "targets", "curve", "predict", "methods", "level"),
    *("truth", "hypothesis", "compare_to", "joint", "candidates", "null_when"),
)
JOINT = Shape(("dispersion",), ("dispersion",))


@dataclass(frozen=True)
class Joint:
    """Regions for the whole parameter."""

    with_dispersion: bool

    def is_for(self, inference: Inference) -> bool:
        """A standard error says nothing of a dispersion."""
        return isinstance(inference, LikelihoodRatio) if self.with_dispersion else inference.has_joint


@dataclass(frozen=True)
class CoverageSpec:
    process: Process
    estimator: Estimator | None
    """The top level's. None where no method and no truth uses it."""
    estimands: tuple[Estimand, ...]
    methods: Mapping[str, Method]
    levels: tuple[float, ...]
    reference: str
    """The method that the others are compared with, if any."""
    locations: Locations | None
    """The points of the last estimands."""
    new_response: Node | None
    """With `predict`: a draw at each of those points."""
    joint: Joint | None
    places: Mapping[str, str]
    """Where each key is written, for messages."""
    steps: Mapping[str, Node]
    """Their columns, for a replay."""
    has_null_twins: bool = False


def read(experiment: Experiment, scenario: Scenario) -> CoverageSpec:
    keys, levels = experiment.keys, experiment.levels()
    estimators = _estimators(experiment, scenario)
    models, aims = estimators.models, estimators.aims
    labels = () if all(map(is_a_test, keys["methods"].items())) else estimators.labels
    if len(set(labels)) < len(labels):
        raise (keys.get("targets") or keys.get("curve") or keys["predict"]).error("a target is given twice")

    setting = Setting(None, models.process, levels, aims.predicting, curve=aims.labels[len(aims.listed) :])
    methods = MethodReader(setting, models, estimators, keys.get("steps"), experiment).methods(
        experiment.need("methods")
    )
    if len(methods) * max(len(labels), 1) * len(levels) > limits.RECORDS_A_REPLICATE:
        raise keys["methods"].error(f"methods times targets times levels may be at most {limits.RECORDS_A_REPLICATE:,}")
    reference = read_reference(keys.get("compare_to"), list(methods))
    estimating = {label: method for label, method in methods.items() if method.labels != (TEST,)}
    _check_tests(keys, methods, estimating, reference)

    default = _default(keys, estimators, estimating)
    joint = _joint(keys["joint"], default, estimating) if "joint" in keys else None
    new_response = _new_response(keys, estimators, methods) if aims.predicting else None
    hypothesis = _hypothesis_of_targets(keys.get("hypothesis"), labels if estimating else (), methods)
    estimands = _estimands(experiment, estimators, default, estimating, hypothesis) if estimating else ()
    places = {key: scenario.choose(field).place for key, field in keys.items()}
    steps = step_columns(keys.get("steps"), estimators.scope)
    return CoverageSpec(
        models.process,
        default,
        estimands,
        methods,
        levels,
        reference,
        aims.points,
        new_response,
        joint,
        places,
        steps,
        "null_when" in keys,
    )


def _check_tests(
    keys: Mapping[str, Field], methods: Mapping[str, Method], estimating: Mapping[str, Method], reference: str
) -> None:
    if "predict" in keys and (len(estimating) < len(methods) or "null_when" in keys):
        raise keys["predict"].error("'predict' is scored against new data, so tests need a study of their own")
    others = [label for label in methods if label != reference]
    if reference and others and all((label in estimating) != (reference in estimating) for label in others):
        problem = f"tests and estimators have no target in common, so no method can be compared with '{reference}'"
        raise keys["compare_to"].error(problem)


def _default(keys: Mapping[str, Field], estimators: EstimatorReader, methods: Mapping[str, Method]) -> Estimator | None:
    """The top level's estimator, if one of the methods or their truth needs it."""
    is_used = any(one.estimator and not (one.has_own_estimator or one.user) for one in methods.values())
    is_needed = is_used or ("model" in keys and all(not one.has_own_estimator for one in methods.values()))
    return carried(estimators.default.estimator) if methods and (is_needed or _lacks_truth(keys, methods)) else None


def _hypothesis_of_targets(given: Field | None, labels: Sequence[str], methods: Mapping[str, Method]) -> Field | None:
    """Without its entries for coefficients that are only tested."""
    tests = [one.estimator for one in methods.values() if one.labels == (TEST,) and one.estimator]
    tested = {label for estimator in tests for label in estimator.labels} - {TEST, *labels}
    if given and not labels and not tested:
        raise given.error("'hypothesis' would do nothing: a 'statistic' is taken as written, so subtract it there")
    if given and not labels:
        by_target(given, sorted(tested))  # which refuses any other name
    return entries_for(list(tested), given, wanted=False) if given and tested else given


def _lacks_truth(keys: Mapping[str, Field], methods: Mapping[str, Method]) -> bool:
    """Then the user's own functions are scored against the statistics that the targets spell."""
    return "truth" not in keys and not any(one.has_own_estimator for one in methods.values())


def _estimators(experiment: Experiment, scenario: Scenario) -> EstimatorReader:
    keys = experiment.keys
    process, outer = processes.build(experiment, scenario)
    data = outer.outer
    assert isinstance(data, DataScope)
    if "subset" in keys:
        process = replace(process, observed=observed_rows(keys["subset"], data, keys.get("steps")))
    scope = AnalystScope(data, process, experiment.seed)
    models = ModelReader(process, outer, scenario, keys.get("family"), ties=keys.get("ties"))
    read_steps(keys.get("steps"), scope, models)
    return EstimatorReader(named_keys(keys), scope, models, _aims(experiment, scope))


def _aims(experiment: Experiment, scope: AnalystScope) -> Aims:
    keys, items = experiment.keys, experiment.need("methods").items()
    written = [item.value for item in items if isinstance(item.value, dict)]
    estimating = [item.value for item in items if not is_a_test(item)]
    if "model" not in keys and not any("model" in method for method in written):
        for key in keys.keys() & {"family", "weights", "penalty", "reml", "working", "ties", "curve", "predict"}:
            raise keys[key].error(f"'{key}' needs a 'model'")
    if "predict" in keys and keys.keys() & {"targets", "curve", "truth", "hypothesis", "joint"}:
        problem = "'predict' is scored against new data, so targets, curves and truths need a study of their own"
        raise keys["predict"].error(problem)
    listed = keys["targets"].items() if "targets" in keys else []
    if given := keys.get("curve") or keys.get("predict"):
        with at(given.place):
            return Aims(listed, Locations(points(given.mapping(), scope), scope), "predict" in keys, given.place)
    are_functions = all(callable(method) or (isinstance(method, dict) and "python" in method) for method in estimating)
    are_compared_with_tests = "compare_to" in keys and 0 < len(estimating) < len(items)
    if are_functions and not listed and "truth" not in keys and ("model" not in keys or are_compared_with_tests):
        return Aims([Field(TEST, keys["methods"].place, "targets")])
    if listed or "model" in keys:
        return Aims(listed)
    if "truth" in keys and isinstance(keys["truth"].value, dict):
        return Aims([Field(label, field.place, "targets") for label, field in keys["truth"].value.items()])
    if all(isinstance(method, dict) and "estimate" in method for method in estimating):
        return Aims([Field("estimate", keys["methods"].place, "targets")])
    raise experiment.root.error("the experiment needs a 'model', or statistics such as mean(y) as its 'targets'")


def _joint(given: Field, default: Estimator | None, methods: Mapping[str, Method]) -> Joint | None:
    if not (isinstance(given.value, dict) or given.flag()):
        return None
    joint = Joint(isinstance(given.value, dict) and given.mapping(*JOINT)["dispersion"].flag())
    if not (isinstance(default, Model) and any(joint.is_for(one.inference) for one in methods.values())):
        kinds = "the method" if joint.with_dispersion else "a method with standard errors or"
        raise given.error(f"'joint' needs a model, and {kinds} likelihood_ratio")
    if not default.takes_the_whole_sample or any(one.has_own_estimator for one in methods.values()):
        problem = "'joint' needs one model for all the methods, with no subset, weights, penalty or steps"
        raise given.error(f"{problem}, no random intercept or GEE, and no lag without a 'start'")
    return joint


def _new_response(keys: Mapping[str, Field], estimators: EstimatorReader, methods: Mapping[str, Method]) -> Node:
    aims, fit = estimators.aims, estimators.top_fit
    if not isinstance(fit, WrittenModel):
        raise keys["predict"].error("'predict' needs a 'model' at the top, whose response is the new observation")
    if any(
        isinstance(one.estimator, Model) and one.estimator.response is not fit.model.response
        for one in methods.values()
    ):
        raise keys["predict"].error("with 'predict', every method's model must have the same response")
    assert aims.points
    with at(aims.place):
        return aims.points.at([aims.at_the_points(fit).response])[0]


def _estimands(
    experiment: Experiment,
    estimators: EstimatorReader,
    default: Estimator | None,
    methods: Mapping[str, Method],
    hypothesis: Field | None,
) -> tuple[Estimand, ...]:
    keys, labels, curve = experiment.keys, estimators.labels, estimators.aims.points
    if estimators.aims.predicting:
        return tuple(Estimand(label, NewObservation()) for label in labels)
    reader = TruthReader(estimators.scope.data, estimators.models, labels, curve, keys.get("steps"), experiment.seed)
    given, hypotheses = reader.truths(keys.get("truth")), reader.hypotheses(hypothesis)
    supplied = {label: source.value for label, source in given.items() if isinstance(source, Supplied)}
    with at(keys["truth"].place if "truth" in keys else ""):
        by_label = dict(zip(labels, sources(labels, default, supplied), strict=True)) | given
    if reason := _why_truth_is_needed(estimators, default, methods):
        _check_given(by_label, given, reason, keys.get("truth") or keys["methods"])

    def steps_of(label: str) -> str:
        fields = [*estimators.top.values(), Field(label, "")]
        steps = steps_behind(fields, keys.get("steps"), estimators.models.scenario.entries)
        return digest(squeezed(repr(steps))) if steps else ""

    first_on_curve = len(labels) - len(curve or ())
    return tuple(
        Estimand(label, by_label[label], hypotheses.get(label, 0.0), t >= first_on_curve, steps_of(label))
        for t, label in enumerate(labels)
    )


def _why_truth_is_needed(estimators: EstimatorReader, default: Estimator | None, methods: Mapping[str, Method]) -> str:
    """Empty where all the methods have one plain estimator, whose limit will do."""
    if label := next((label for label, method in methods.items() if method.has_own_estimator), ""):
        return f"the method '{label}' has an estimator of its own"
    if estimators.scope.subset is not ONE:
        return "the analysis uses a subset"
    fit = estimators.top_fit
    if fit and (fit.scope.subset is not ONE or fit.weight is not ONE):
        return "the model has a subset or weights"
    if default and with_earlier_known(default) != default:
        return "the estimator has an earlier step"
    return ""


def _check_given(sources: Mapping[str, Source], given: Mapping[str, Source], reason: str, place: Field) -> None:
    for label, source in sources.items():
        if label not in given and isinstance(source, LimitOf):
            raise place.error(
                f"'truth' is needed for '{label}', since {reason}, and against its own limit a biased estimator would "
                "look unbiased. Give a number, an expression such as mean(y1 - y0), own or none"
            )

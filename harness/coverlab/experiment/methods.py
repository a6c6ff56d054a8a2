"""Reads `methods`: each entry becomes one or more checked methods, by label."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from coverlab.data.user_inputs import Inputs
from coverlab.errors import at
from coverlab.estimators import dependence
from coverlab.estimators.derived import Derived
from coverlab.estimators.estimator import Estimator
from coverlab.estimators.statistics import Statistics
from coverlab.experiment.analyst import AnalystScope
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.estimators import (
    ESTIMATOR_KEYS,
    Estimation,
    EstimatorReader,
    carried,
    squeezed,
    with_earlier_known,
)
from coverlab.experiment.inferences import InferenceReader
from coverlab.experiment.method_lists import KINDS, TESTS, Listed, Options, inference_of_a_function, listed_methods
from coverlab.experiment.models import ModelReader
from coverlab.experiment.own_clusters import with_own_clusters
from coverlab.experiment.process import words_in
from coverlab.experiment.steps import FIT_KEYS, condition, steps_behind
from coverlab.experiment.testing import TestReader
from coverlab.experiment.user_code import user_function
from coverlab.experiment.user_methods import resampled, with_arguments
from coverlab.expressions.graph import walk
from coverlab.inference.base import Inference, Method, Setting
from coverlab.inference.options import OptionError
from coverlab.inference.python import OfAFunction, Python
from coverlab.inference.schemes import SCHEMES, WILD_WEIGHTS
from coverlab.inference.standard_errors import STANDARD_ERRORS
from coverlab.inference.testing.base import TEST

_EXPRESSIONS = ("se", "df", "lower", "upper", "scale", "earlier", "cluster", "lags", "bandwidth", "length")
"""Beside the estimator's keys, the options that an inference's `choices` do not record."""
_DEFAULTS = (("scale", "none"), ("earlier", "carried"), ("bandwidth", "andrews"))
EARLIER = ("known", "carried")


class Estimators(Protocol):
    """Where a method's estimator comes from."""

    @property
    def scope(self) -> AnalystScope: ...

    @property
    def labels(self) -> tuple[str, ...]: ...

    def read(self, own: Options) -> Estimation: ...


class _Paired(NamedTuple):
    estimator: Estimator
    inference: Inference
    work: float


@dataclass(frozen=True)
class MethodReader:
    """For one scenario or table. Each method puts its own estimator in the `setting`. A table has no experiment."""

    setting: Setting
    models: ModelReader
    estimators: Estimators
    steps: Field | None = None
    experiment: Experiment | None = None

    def methods(self, given: Field) -> dict[str, Method]:
        return {listed.label: self._method(listed) for listed in listed_methods(given)}

    def _method(self, listed: Listed) -> Method:
        options = {name: self.models.scenario.choose(field) for name, field in listed.options.items()}
        heading = options.get(listed.kind, listed.item)
        try:
            with at(heading.place):
                return self._on_own_clusters(listed, options) if "cluster" in options else self._read(listed, options)
        except OptionError as error:
            raise options.get(error.key, heading).error(error.message) from None

    def _read(self, listed: Listed, options: Options) -> Method:
        if listed.kind in TESTS:
            return self._testing(listed, options)
        return self._python(listed, options) if listed.kind == "python" else self._estimating(listed, options)

    def _on_own_clusters(self, listed: Listed, options: Options) -> Method:
        setting = with_own_clusters(self.setting, options, self.estimators.scope)
        method, clusters = replace(self, setting=setting)._read(listed, options), setting.process.clusters
        if not method.inference.by_cluster:
            advice = "it goes with cr0 to cr3, hac, ewc, and the cluster, wild_cluster, bayesian and block bootstraps"
            raise OptionError("cluster", f"'cluster' would do nothing here; {advice}")
        of_the_data = self.setting.process.clusters
        if self._models_clusters(method) and not (len(setting.ways) == 1 and clusters is of_the_data):
            if len(setting.ways) == 1 and setting.ways[0].has_the_groups_of(of_the_data):
                plain = self._read(listed, {key: field for key, field in options.items() if key != "cluster"})
                if plain.inference == method.inference:  # else `cluster` also makes them its units, or its periods
                    return plain
            problem = "a random intercept or a GEE is fitted on the data's clusters, and its errors take the same ones"
            raise OptionError("cluster", problem)
        return method if clusters is of_the_data else replace(method, clusters=clusters)

    def _models_clusters(self, method: Method) -> bool:
        """Whether any fit that it names does, even one that it takes as known."""
        steps, fits = method.written.get("steps"), self.estimators.scope.fits
        named = [fit.node for name, fit in fits.items() if isinstance(steps, dict) and name in steps]
        return any(fit.value.models_clusters for fit in named) or bool(
            method.estimator and method.estimator.models_clusters
        )

    def _python(self, listed: Listed, options: Options) -> Method:
        labels, scope, scenario = self.estimators.labels, self.estimators.scope, self.models.scenario
        if "subset" in options:
            scope = scope.narrowed(condition(options["subset"], scope))
        user = user_function(options["python"], self.experiment, scenario)
        user, arguments = with_arguments(user, options.get("with"), scope, scenario)
        inputs = Inputs.of(self.setting.process, scope.subset, arguments)
        own = {key: options[key] for key in KINDS["python"].options if key in options}
        rest = {key: field for key, field in options.items() if key not in own}

        estimator: Estimator | None = None
        inference: Inference = Python(user, inputs)
        if (kind := inference_of_a_function(options)) != "python":
            estimation = Estimation(resampled(user, inputs, labels, rest, self.setting), scope, own, True)
            estimator, inference, _ = self._paired(kind, rest, estimation, _is_known(options))
            inference = OfAFunction(inference, user)
        defining = own | _written(rest)
        of_steps = self._steps(defining.values())
        return Method(
            estimator,
            inference,
            inference.work(replace(self.setting, estimator=estimator)),
            _plain(listed.options) | of_steps,
            labels,
            _without_spacing(_plain(defining) | of_steps),
            has_own_estimator="subset" in own,
        )

    def _testing(self, listed: Listed, options: Options) -> Method:
        if not isinstance(self.estimators, EstimatorReader):
            raise listed.item.error("this is a test, and has no interval; use coverlab.test()")
        own = {key: options[key] for key in FIT_KEYS if key in options and not self._is_the_schemes(key, options)}
        rest = {key: field for key, field in options.items() if key not in own}
        hypothesis = self.experiment.keys.get("hypothesis") if self.experiment else None
        reader = TestReader(self.setting, self.estimators, self.steps, hypothesis, own, rest, _is_known(options))
        estimator, test, keys = reader.read()
        setting = replace(self.setting, estimator=self._for(test, estimator))
        test = test.settled(setting)

        written = {key: rest[key] for key in ("statistic", "permute") if key in rest} | _written(rest)
        if "statistic" in rest and "reference" in rest:
            written["reference"] = rest["reference"]
        of_steps = self._steps([*keys.values(), *written.values()])
        definition = _plain({**keys, **written}) | {"terms": list(estimator.labels)} | of_steps
        return Method(
            setting.estimator,
            test,
            test.work(setting),
            _plain(listed.options) | of_steps,
            (TEST,),
            _without_spacing(definition),
        )

    def _steps(self, fields: Iterable[Field]) -> dict[str, object]:
        """Those behind the fields, as an entry of a method's definition."""
        steps = steps_behind(fields, self.steps, self.models.scenario.entries)
        return {"steps": steps} if steps else {}

    def _estimating(self, listed: Listed, options: Options) -> Method:
        own = {key: options[key] for key in ESTIMATOR_KEYS if key in options and not self._is_the_schemes(key, options)}
        estimation = self.estimators.read(own)
        rest = {key: field for key, field in options.items() if key not in own}
        if is_known := _is_known(options):
            _check_has_earlier(estimation, options["earlier"])
        paired = self._paired(listed.kind, rest, estimation, is_known)

        written = _written(rest)
        defining = {**estimation.keys, **written} if own else written
        of_steps = self._steps([*estimation.keys.values(), *written.values()])
        return Method(
            paired.estimator,
            paired.inference,
            paired.work,
            _plain(listed.options) | of_steps,
            estimation.estimator.labels,
            _without_spacing(_plain(defining) | of_steps),
            has_own_estimator=bool(own),
            in_fact=carried(estimation.estimator) if is_known else None,
        )

    def _is_the_schemes(self, key: str, options: Options) -> bool:
        """With a wild bootstrap, `weights` is the multiplier. With another, a multiplier's name is a mistake."""
        if key != "weights" or "bootstrap" not in options:
            return False
        text, scheme = options[key].text(), SCHEMES[options["bootstrap"].word(SCHEMES, "bootstrap")]
        return key in scheme.options or (text.lower() in WILD_WEIGHTS and text not in self.estimators.scope.names())

    def _paired(self, kind: str, options: Options, estimation: Estimation, is_known: bool) -> _Paired:
        """An expression in one model's parameters also takes what only a model does, such as hc3."""
        try:
            paired = self._settled(kind, options, estimation, estimation.estimator, is_known)
        except OptionError:
            if estimation.as_a_model is None:
                raise
            paired = self._settled(kind, options, estimation, estimation.as_a_model, is_known)
        if estimation.with_sizes and paired.inference.by_cluster:
            return self._settled(kind, options, estimation, estimation.with_sizes, is_known)
        return paired

    def _settled(
        self, kind: str, options: Options, estimation: Estimation, written: Estimator, is_known: bool
    ) -> _Paired:
        written = with_earlier_known(written) if is_known else written
        estimator = carried(written)
        # A quantile among the experiment's targets may have a jackknife, which shows its fault. An `estimate` may not.
        is_a_jump = estimation.is_an_expression and isinstance(written, Derived) and bool(written.jump)
        judged = written if is_a_jump else estimator
        setting = replace(self.setting, estimator=judged, of_an_expression=estimation.is_an_expression)
        mentioned = (
            words_in(Field([*estimation.keys.values(), *(Field(label, "") for label in estimator.labels)], ""))
            if "prior" in options
            else ()
        )
        reader = InferenceReader(
            setting, self.models, estimation.scope, estimator.labels, self.experiment, is_known, mentioned
        )
        inference = reader.read(kind, options)
        if setting.predicting and not inference.predicts:
            problem = (
                f"'{kind or 'estimate'}' gives no interval for a new observation; use fisher, posterior or plug_in"
            )
            raise OptionError(kind, problem)
        inference = inference.settled(replace(setting, estimator=self._for(inference, judged)))
        return _Paired(self._for(inference, estimator), inference, inference.work(setting))

    def _for(self, inference: Inference, estimator: Estimator) -> Estimator:
        """With clusters as its units, if they are the inference's."""
        clusters = self.setting.process.clusters
        if inference.by_cluster and clusters and not isinstance(estimator, Statistics) and not estimator.is_plain:
            estimator = estimator.on(dependence.with_clusters_as_units(estimator.variables, self.setting.process))
            return replace(estimator, by_cluster=True) if isinstance(estimator, Derived) else estimator
        return estimator


def _check_has_earlier(estimation: Estimation, given: Field) -> None:
    """Where a fit that looks earlier is not, the option would leave its uncertainty in, against the user's wish."""
    estimator = estimation.estimator
    if not estimation.is_an_expression or with_earlier_known(estimator) != estimator:
        return
    summaries = [node for node in walk(estimator.nodes) if node.op == "summary"]
    if dependence.own_fits(summaries):
        raise given.error(
            "no step is earlier here, since a fit that 'estimate' names is the method's own. "
            "To take its values as known, make them a step, such as e: fitted(ps), and use that"
        )


def _is_known(options: Options) -> bool:
    return "earlier" in options and options["earlier"].word(EARLIER) == "known"


def _written(options: Options) -> dict[str, Field]:
    return {key: field for key, field in options.items() if key in _EXPRESSIONS and not _is_a_word(key, field)}


def _is_a_word(key: str, given: Field) -> bool:
    """One that an inference's `choices` record, or that is a default written out."""
    word = given.value.strip().lower() if isinstance(given.value, str) else ""
    return (key == "se" and word in STANDARD_ERRORS) or (key, word) in _DEFAULTS


def _plain(options: Options) -> dict[str, object]:
    return {name: field.plain() for name, field in options.items()}


def _without_spacing(written: Mapping[str, object]) -> dict[str, object]:
    def tidy(value: object) -> object:
        if isinstance(value, dict):
            return _without_spacing(value)
        if isinstance(value, list):
            return list(map(tidy, value))
        return squeezed(value) if isinstance(value, str) else value

    return {squeezed(key): tidy(written[key]) for key in sorted(written)}

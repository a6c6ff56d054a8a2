"""Reads `methods`: each entry becomes one or more checked methods, by label."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from coverlab import limits
from coverlab.data.covariance import constant_root
from coverlab.errors import at, unknown
from coverlab.estimators.carrying import Curve
from coverlab.estimators.estimator import Gives
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.grid import points
from coverlab.experiment.models import ModelReader, read_criterion
from coverlab.experiment.user_code import user_function
from coverlab.expressions.graph import total
from coverlab.expressions.syntax import Syntax
from coverlab.formulas.locations import Locations
from coverlab.inference.after_selection import AfterSelection
from coverlab.inference.base import Inference, Method, Setting
from coverlab.inference.bootstrap import Bootstrap, NullImposed
from coverlab.inference.draws import INTERVALS, MOST_DRAWS
from coverlab.inference.likelihood_ratio import LikelihoodRatio
from coverlab.inference.options import Entry, OptionError
from coverlab.inference.plug_in import PlugIn
from coverlab.inference.posterior import ESTIMATE, JEFFREYS, Posterior
from coverlab.inference.python import Python
from coverlab.inference.schemes import SCHEMES
from coverlab.inference.standard_errors import STANDARD_ERRORS, model_based
from coverlab.inference.wald import REFERENCES, Wald

E = TypeVar("E", bound=Entry)
Options = Mapping[str, Field]


@dataclass(frozen=True)
class MethodReader:
    """For one scenario or table. A table has no experiment."""

    setting: Setting
    models: ModelReader
    experiment: Experiment | None = None

    def methods(self, given: Field) -> dict[str, Method]:
        """A list in an option stands for a method with each of its values."""
        methods: dict[str, Method] = {}
        for item in given.items():
            key, options = _options(item)
            listed = {
                name: field.items()
                for name, field in options.items()
                if isinstance(field.value, list) and name not in _KINDS[key].whole
            }
            if math.prod(map(len, listed.values())) + len(methods) > limits.RECORDS_A_REPLICATE:
                raise item.error(f"there may be at most {limits.RECORDS_A_REPLICATE:,} methods")
            for values in itertools.product(*listed.values()):
                own = options | dict(zip(listed, values, strict=True))
                if (label := _label(key, own, list(listed))) in methods:
                    raise item.error(f"two methods are labelled '{label}'; give one a 'name'")
                methods[label] = self._method(key, own)
        return methods

    def _method(self, key: str, written: Options) -> Method:
        options = {name: self.models.scenario.choose(field) for name, field in written.items()}
        try:
            with at(options[key].place):
                inference = _KINDS[key].read(self, options)
                if self.setting.predicting and not inference.predicts:
                    problem = f"'{key}' gives no interval for a new observation; use fisher, posterior or plug_in"
                    raise OptionError(key, problem)
                inference = inference.settled(self.setting)
        except OptionError as error:
            raise options.get(error.key, options[key]).error(error.message) from None
        plain = {name: field.plain() for name, field in written.items()}
        return Method(self.setting.estimator, inference, inference.work(self.setting), plain)

    def _number(self, given: Field) -> Field:
        return self.models.scenario.number(given)

    def _configured(self, entry: E, table: Mapping[str, E], options: Options, what: str) -> E:
        """The entry with its own options set. Those that belong to others of its table are refused."""
        for key in _options_of(table):
            if key in options and key not in entry.options:
                owners = " or ".join(name for name, other in table.items() if key in other.options)
                raise OptionError(key, f"'{key}' goes with {what.format(owners)}, not {entry.name}")
        values: dict[str, Any] = {
            key: options[key].word(option.words) if option.words else self._number(options[key]).number(0)
            for key, option in entry.options.items()
            if key in options
        }
        return replace(entry, **values)

    def wald(self, options: Options) -> Wald:
        se = model_based(self.setting)
        if "se" in options:
            se = STANDARD_ERRORS[options["se"].word(STANDARD_ERRORS, "standard error")]
        reference = options["reference"].word(REFERENCES) if "reference" in options else ""
        return Wald(self._configured(se, STANDARD_ERRORS, options, "{} errors"), reference)

    def bootstrap(self, options: Options) -> Bootstrap:
        scheme = SCHEMES[options["bootstrap"].word(SCHEMES, "bootstrap")]
        scheme = self._configured(scheme, SCHEMES, options, "the {} bootstrap")
        kind, interval = Bootstrap, "percentile"
        if "impose_null" in options and options["impose_null"].flag():
            kind, interval = NullImposed, "studentized"
        if "interval" in options:
            interval = options["interval"].word(INTERVALS)
        se = STANDARD_ERRORS[options["se"].word(STANDARD_ERRORS, "standard error")] if "se" in options else None
        return kind(scheme, INTERVALS[interval], self._count(options.get("resamples")), se)

    def _count(self, given: Field | None) -> int:
        return self._number(given).integer(2, MOST_DRAWS) if given else 0

    def posterior(self, options: Options) -> Posterior:
        options["posterior"].word(["gaussian"], "posterior")
        posterior = Posterior(draws=self._count(options.get("draws")))
        if (tau := options.get("tau")) and tau.text().lower() not in ("infinite", "infinity"):
            tau = self._number(tau)
            posterior = replace(posterior, tau=math.inf if tau.decimal() == math.inf else tau.number(0))
        if sigma := options.get("sigma"):
            word = sigma.text().lower()
            posterior = replace(
                posterior, sigma=word if word in (JEFFREYS, ESTIMATE) else self._number(sigma).number(0)
            )
        if (covariance := options.get("prior_covariance")) and self.setting.estimator:
            with at(covariance.place):
                root = constant_root(covariance.syntax(), self.setting.estimator.size, self.models.scope)
            inverse_root = np.linalg.inv(root)
            inverse = (inverse_root.T @ inverse_root).tolist()
            posterior = replace(posterior, inverse_covariance=tuple(map(tuple, inverse)))
        return posterior

    def after_selection(self, options: Options) -> AfterSelection:
        self.setting.require("select", "'select'", [Gives.MODEL])
        keys = self.experiment.keys if self.experiment else {}
        if (given := options.get("candidates") or keys.get("candidates")) is None:
            raise OptionError("select", "'select' needs 'candidates'")
        candidates = self.models.candidates(given)
        curve = self._curve(keys["curve"], given) if "curve" in keys else None
        return AfterSelection(read_criterion(options["select"], candidates), candidates, self.wald(options), curve)

    def _curve(self, given: Field, candidates: Field) -> Curve:
        locations = Locations(points(given.mapping(), self.models.scope), self.models.scope)
        scope = locations.named(self.models.scope)
        variables = total(scope.column(Syntax("name", name, source=name)) for name in locations.columns)
        return Curve(locations, self.models.in_scope(scope).as_listed(candidates), variables)

    def python(self, options: Options) -> Python:
        return Python(user_function(options["python"], self.experiment, self.models.scenario))


def _options_of(table: Mapping[str, Entry]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(key for entry in table.values() for key in entry.options))


@dataclass(frozen=True)
class _Kind:
    read: Callable[[MethodReader, Options], Inference]
    options: tuple[str, ...] = ()
    """Its keys, beside the one that names it."""
    whole: tuple[str, ...] = ()
    """The options whose lists are values, and do not expand to several methods."""
    is_word: bool = False
    """Its key may stand alone."""
    heading: str = "{value}"
    """How its label starts."""


_OF_ERRORS = ("reference", *_options_of(STANDARD_ERRORS))
_KINDS = {
    "bootstrap": _Kind(MethodReader.bootstrap, ("interval", "resamples", "se", "impose_null", *_options_of(SCHEMES))),
    "posterior": _Kind(
        MethodReader.posterior,
        ("tau", "prior_covariance", "sigma", "draws"),
        ("prior_covariance",),
        heading="posterior",
    ),
    "select": _Kind(
        MethodReader.after_selection, ("candidates", "se", *_OF_ERRORS), ("candidates",), heading="select {value}"
    ),
    "python": _Kind(MethodReader.python),
    "likelihood_ratio": _Kind(lambda reader, options: LikelihoodRatio(), is_word=True, heading="likelihood_ratio"),
    "plug_in": _Kind(lambda reader, options: PlugIn(), is_word=True, heading="plug_in"),
    "se": _Kind(MethodReader.wald, _OF_ERRORS),  # last, because it is also an option of others
}
WORDS = tuple(key for key, kind in _KINDS.items() if kind.is_word)
"""The methods that are written as one word, beside the standard errors."""
_SHOWN_BARE = ("interval", "reference", "se", "weights", "variance")
"""The options whose values say in a label what they are."""


def _options(item: Field) -> tuple[str, dict[str, Field]]:
    """The key that says what kind of method it is, and all its options."""
    if callable(item.value):
        return "python", {"python": item}
    if not isinstance(item.value, dict):
        word = item.word([*STANDARD_ERRORS, *WORDS], "method")
        key = word if word in WORDS else "se"
        return key, {key: item}
    options = {name.lower(): field for name, field in item.value.items()}
    for key, kind in _KINDS.items():
        if key in options:
            Field(options, item.place).mapping([key, "name", *kind.options])
            if kind.is_word and str(options[key].plain()).lower() in ("false", "no", "0"):
                raise options[key].error(f"'{key}: false' names no method; leave the entry out")
            return key, options
    known = {"name", *(name for kind in _KINDS.values() for name in kind.options)}
    for name in options.keys() - known:
        raise unknown("key", name, [*_KINDS, *sorted(known)], options[name].place)
    raise item.error(f"a method needs one of the keys {', '.join(_KINDS)}")


def _label(key: str, options: Options, listed: list[str]) -> str:
    """Its name and the listed options; without a name, every option."""

    def shown(name: str) -> str:
        plain = options[name].plain()
        if name == "python":
            return str(plain).rpartition(":")[2]
        return str(plain).lower() if name in (key, *_SHOWN_BARE) else f"{name}={plain}"

    if "name" in options:
        return " ".join([options["name"].text(), *(shown(name) for name in listed if name != "name")])
    rest = [shown(name) for name in options if name != key and name not in _KINDS[key].whole]
    return " ".join([_KINDS[key].heading.format(value=shown(key)), *rest])


def read_reference(given: Field | None, labels: list[str]) -> str:
    """The label that `compare_to` names, or none."""
    if given is None:
        return ""
    text = given.text()
    for label in [text] if text in labels else labels:
        if label.lower() == text.lower():
            return label
    raise unknown("method", text, labels, given.place)

"""Reads the part of a method that makes its interval."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from coverlab.data.covariance import constant_root
from coverlab.errors import at
from coverlab.estimators import dependence
from coverlab.estimators.carrying import Curve
from coverlab.estimators.estimator import Gives
from coverlab.estimators.sizes import cluster_count
from coverlab.estimators.user_estimator import UserEstimator
from coverlab.experiment.analyst import AnalystScope
from coverlab.experiment.criteria import read_criterion
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.estimators import by_target, number
from coverlab.experiment.grid import points
from coverlab.experiment.limits import read_limits
from coverlab.experiment.method_lists import POINT, Options
from coverlab.experiment.models import ModelReader
from coverlab.experiment.outcomes import read_outcomes
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import ONE, Node, apply, constant, substitute, total, variable
from coverlab.expressions.syntax import Syntax
from coverlab.formulas.locations import Locations
from coverlab.inference.after_selection import AfterSelection
from coverlab.inference.bands import BandFromDraws, BandFromErrors
from coverlab.inference.base import Inference, Setting
from coverlab.inference.bootstrap import Bootstrap, NullImposed
from coverlab.inference.dirichlet_posterior import DirichletPosterior
from coverlab.inference.draws import INTERVALS, MOST_DRAWS
from coverlab.inference.inverted import Inverted
from coverlab.inference.likelihood_ratio import LikelihoodRatio
from coverlab.inference.options import Entry, Option, OptionError
from coverlab.inference.plug_in import PlugIn
from coverlab.inference.point import PointEstimate
from coverlab.inference.posterior import ESTIMATE, JEFFREYS, Posterior
from coverlab.inference.scales import SCALES, OnScale, Scale
from coverlab.inference.scheme import Scheme
from coverlab.inference.schemes import SCHEMES, Dirichlet
from coverlab.inference.standard_errors import STANDARD_ERRORS, model_based
from coverlab.inference.variances import Variance
from coverlab.inference.wald import REFERENCES, Wald
from coverlab.inference.written_errors import WrittenError
from coverlab.inference.written_limits import WrittenLimits

E = TypeVar("E", bound=Entry)
BANDS = ("pointwise", "simultaneous")
BOOTSTRAP_INTERVALS = (*INTERVALS, "inverted")
POSTERIORS = ("gaussian",)
INTERVAL_SCALES = (*SCALES, "none")


@dataclass(frozen=True)
class InferenceReader:
    """For one method, with the targets `labels`. Its expressions are read in `scope`. A table has no experiment."""

    setting: Setting
    models: ModelReader
    scope: AnalystScope
    labels: Sequence[str]
    experiment: Experiment | None = None
    earlier_known: bool = False
    mentioned: Collection[str] = ()
    """The names in its estimator, as that is written."""

    def read(self, kind: str, options: Options) -> Inference:
        """It is not yet settled."""
        inference = _READERS[kind](self, options)
        if "band" in options and options["band"].word(BANDS) == "simultaneous":
            inference = self._simultaneous(inference, options)
        elif kind == "se" and "draws" in options:
            raise OptionError("draws", "with 'se', 'draws' goes with 'band: simultaneous'")
        if options.keys() & {"lower", "upper"}:
            for key in options.keys() & {"interval", "impose_null", "reference", "df", "band"}:
                raise OptionError(key, f"'{key}' would do nothing, since 'lower' and 'upper' make the interval")
            sides = (
                read_limits(side, options, self.labels, self.setting.levels, self._with_own_clusters)
                for side in ("lower", "upper")
            )
            inference = WrittenLimits(inference, *sides)
        if scale := _scale(options):
            inference = OnScale(inference, scale)
        return inference

    def _simultaneous(self, inference: Inference, options: Options) -> Inference:
        points = tuple(label for label in self.labels if label in self.setting.curve)
        if isinstance(inference, Wald):
            return BandFromErrors(inference, points, self.count(options.get("draws")))
        if isinstance(inference, Bootstrap) and (inference.interval.bias_corrected or inference.interval.calibrated):
            raise OptionError(
                "interval",
                f"a simultaneous band lies evenly about the estimates, so it cannot be {inference.interval.name}",
            )
        if not isinstance(inference, Bootstrap | Posterior):
            raise OptionError("band", "a simultaneous band needs standard errors, a bootstrap or a gaussian posterior")
        return BandFromDraws(inference, points)

    def _number(self, given: Field) -> Field:
        return self.models.scenario.number(given)

    def _configured(self, entry: E, table: Mapping[str, E], options: Options, what: str) -> E:
        """The entry with its own options set. Those that belong to others of its table are refused."""
        for key in options:
            if key not in entry.options and any(key in other.options for other in table.values()):
                owners = " or ".join(name for name, other in table.items() if key in other.options)
                raise OptionError(key, f"'{key}' goes with {what.format(owners)}, not {entry.name}")
        if options.keys() >= {"lags", "bandwidth"}:
            raise OptionError("lags", "give 'lags' or 'bandwidth', not both")
        values = {key: self._option(options[key], option) for key, option in entry.options.items() if key in options}
        return replace(entry, **values) if values else entry

    def _option(self, given: Field, option: Option) -> Any:
        if not option.is_an_expression:
            return given.word(option.words) if option.words else self._number(given).number(0)
        if isinstance(given.value, str) and given.text().lower() in option.words:
            return None
        refuse_n_under_a_subset(given, self.scope)
        return number(given, self._with_own_clusters)

    @property
    def _with_own_clusters(self) -> AnalystScope:
        """The scope in which G counts the method's own clusters; of two ways, the fewer."""
        scope = self.scope
        is_the_users = "G" in scope.variables or ("G" in scope.names() and not scope.data.is_built_in("G"))
        if not self.setting.ways or is_the_users:
            return scope
        counts = [
            constant(len(way)) if scope.subset is ONE else cluster_count(way, scope.subset) for way in self.setting.ways
        ]
        return scope.with_names({"G": apply("min", counts[0], counts[-1])})

    def _for_each_target(self, given: Field) -> tuple[Node, ...]:
        entries, nodes = by_target(given, self.labels), []
        for label in self.labels:
            if label not in entries:
                raise given.error(f"'{given.key}' lacks the target '{label}'")
            refuse_n_under_a_subset(entries[label], self.scope)
            node = number(entries[label], self._with_own_clusters)
            if node.op == "constant" and not (node.value > 0 or (node.value == 0 and given.key == "se")):
                raise entries[label].error(f"'{given.key}' must be positive, not {node.value:g}")
            nodes.append(node)
        return tuple(dependence.with_earlier_known(nodes) if self.earlier_known else nodes)

    def _error(self, given: Field) -> Variance:
        """A word, or else an expression. A name that is neither is taken for a misspelt word."""
        if isinstance(given.value, str):
            text = given.text()
            if text.lower() in STANDARD_ERRORS or (text.isidentifier() and text not in self.scope.names()):
                return STANDARD_ERRORS[given.word(STANDARD_ERRORS, "standard error")]
        return WrittenError(errors=self._for_each_target(given))

    def wald(self, options: Options) -> Wald:
        se = self._error(options["se"]) if "se" in options else model_based(self.setting)
        reference = options["reference"].word(REFERENCES) if "reference" in options else ""
        df = self._for_each_target(options["df"]) if "df" in options else ()
        return Wald(self._configured(se, STANDARD_ERRORS, options, "{} errors"), reference, df)

    def scheme(self, options: Options) -> Scheme:
        scheme = SCHEMES[options["bootstrap"].word(SCHEMES, "bootstrap")]
        return self._configured(scheme, SCHEMES, options, "the {} bootstrap")

    def bootstrap(self, options: Options) -> Bootstrap | DirichletPosterior:
        if options.keys() & {"prior", "outcomes"}:
            return self._with_a_prior(options)
        scheme, kind, interval = self.scheme(options), Bootstrap, "percentile"
        if "impose_null" in options and options["impose_null"].flag():
            kind, interval = NullImposed, "studentized"
        if "interval" in options:
            interval = options["interval"].word(BOOTSTRAP_INTERVALS)
        if interval == "inverted":
            if kind is not NullImposed:
                raise OptionError("interval", "'interval: inverted' inverts the wild test; add 'impose_null: true'")
            kind, interval = Inverted, "studentized"
        se = self._error(options["se"]) if "se" in options else None
        if se is None and INTERVALS[interval].of_pivots and isinstance(self.setting.estimator, UserEstimator):
            se = WrittenError(errors=_returned_errors(self.setting.estimator, options))
        clusters = self.setting.process.clusters
        if isinstance(se, WrittenError) and clusters and scheme.suited_to(self.setting).by_cluster:
            se = replace(se, errors=tuple(dependence.with_clusters_as_units(se.errors, self.setting.process)))
        resamples, inner = (self.count(options.get(key)) for key in ("resamples", "inner"))
        return kind(scheme, INTERVALS[interval], resamples, se, inner)

    def _with_a_prior(self, options: Options) -> DirichletPosterior:
        if "prior" not in options or not isinstance(self.scheme(options), Dirichlet):
            key = "prior" if "prior" in options else "outcomes"
            raise OptionError(key, f"'{key}' is for the bayesian bootstrap with a 'prior'")
        for key in options.keys() & {"concentration", "se", "impose_null", "inner"}:
            raise OptionError(key, f"'{key}' does not go with a 'prior'")
        if "interval" in options and options["interval"].text().lower() != "percentile":
            raise OptionError("interval", "with a 'prior' the interval is the posterior's own, which is percentile")
        estimator = self.setting.estimator
        self.setting.require("prior", "the bayesian bootstrap", [Gives.RESAMPLES])
        assert estimator
        with at(options["prior"].place):
            outcomes = read_outcomes(estimator, self.setting.process, self.mentioned, options.get("outcomes"))
        return DirichletPosterior(
            self._number(options["prior"]).number(0), outcomes, self.count(options.get("resamples"))
        )

    def count(self, given: Field | None) -> int:
        return self._number(given).integer(2, MOST_DRAWS) if given else 0

    def posterior(self, options: Options) -> Posterior:
        options["posterior"].word(POSTERIORS, "posterior")
        posterior = Posterior(draws=self.count(options.get("draws")))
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
        self.setting.require("select", "'select'", [Gives.MODEL, Gives.WHOLE_SAMPLE])
        keys = self.experiment.keys if self.experiment else {}
        if (given := options.get("candidates") or keys.get("candidates")) is None:
            raise OptionError("select", "'select' needs 'candidates'")
        if isinstance((wald := self.wald(options)).se, WrittenError):
            raise OptionError("se", "after selection 'se' must be a word, since it is that of the chosen model")
        candidates = self.models.candidates(given)
        curve = self._curve(keys["curve"], given) if "curve" in keys else None
        return AfterSelection(read_criterion(options["select"], candidates, self.models), candidates, wald, curve)

    def _curve(self, given: Field, candidates: Field) -> Curve:
        locations = Locations(points(given.mapping(), self.models.scope), self.models.scope)
        scope = locations.named(self.models.scope)
        variables = total(scope.column(Syntax("name", name, source=name)) for name in locations.columns)
        return Curve(locations, self.models.in_scope(scope).as_listed(candidates), variables)


def _scale(options: Options) -> Scale | None:
    return SCALES.get(options["scale"].word(INTERVAL_SCALES)) if "scale" in options else None


def _returned_errors(estimator: UserEstimator, options: Options) -> tuple[Node, ...]:
    """A Python function's own, taken to the interval's scale by the delta method."""
    if (scale := _scale(options)) is None:
        return estimator.errors
    x = variable("estimate")
    slope = derivative(apply(scale.there, x), x)
    pairs = zip(estimator.targets, estimator.errors, strict=True)
    return tuple(error * substitute([slope], {x: estimate})[0] for estimate, error in pairs)


def refuse_n_under_a_subset(given: Field, scope: AnalystScope) -> None:
    if scope.subset is not ONE and _mentions_n(given.syntax(), scope):
        raise given.error(f"under a subset n is not the number of rows; in '{given.key}' write count()")


def _mentions_n(tree: Syntax, scope: AnalystScope) -> bool:
    """Itself, or through an expression in the grid."""
    macros = (scope.data.find(name) for name in tree.names() if name in scope.data.names() and name != "n")
    return "n" in tree.names() or any(isinstance(macro, Syntax) and _mentions_n(macro, scope) for macro in macros)


_READERS: dict[str, Callable[[InferenceReader, Options], Inference]] = {
    "bootstrap": InferenceReader.bootstrap,
    "posterior": InferenceReader.posterior,
    "select": InferenceReader.after_selection,
    "likelihood_ratio": lambda reader, options: LikelihoodRatio(),
    "plug_in": lambda reader, options: PlugIn(),
    "se": InferenceReader.wald,
    POINT: lambda reader, options: PointEstimate(),
}
"""For each of `KINDS` that takes an estimator."""

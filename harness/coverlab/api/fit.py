"""`coverlab.fit`: a model fitted to the user's table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from coverlab.api import covariance, culprits
from coverlab.api.dataset import Dataset, Intervals, named_cluster
from coverlab.api.information import Information, information
from coverlab.api.intervals import Applied, OneEstimator, apply_method, one_data_set
from coverlab.data.summaries import SUMMARIES
from coverlab.data.tables.cells import EXACT, as_typed
from coverlab.errors import InputError, shorten
from coverlab.estimators.criteria import CRITERIA
from coverlab.estimators.estimator import Gives
from coverlab.estimators.exchangeable import ExchangeableModel
from coverlab.estimators.families import raw
from coverlab.estimators.targets import Parameters, Targets, apart_from
from coverlab.experiment.document import Field, option
from coverlab.experiment.estimators import Estimation
from coverlab.experiment.exchangeable import check_reml
from coverlab.experiment.grid import positions
from coverlab.experiment.models import read_targets
from coverlab.experiment.steps import expression
from coverlab.expressions.graph import ONE, apply, constant, evaluate, walk
from coverlab.expressions.syntax import Syntax
from coverlab.formulas.locations import Locations, Value
from coverlab.inference.base import Setting
from coverlab.inference.wald import Wald
from coverlab_kernels.statistics import status
from coverlab_kernels.statistics.intervals import FIELDS, SE

if TYPE_CHECKING:
    from coverlab.api.region import Region

_NAMING_KEYS = {"se", "bootstrap", "posterior", "select", "python"}
"""The options that say what the method is."""
_MEANINGS = {
    "boundary": "the likelihood is highest in a limit of the family (a Poisson, or a normal), and this is that fit",
    "rank_deficient": "the columns are collinear, so the coefficients are not identified",
    "separated": "the likelihood keeps rising as a coefficient grows without bound (separation, or a group of zeros)",
    "no_maximum": "the likelihood has no finite maximum",
    "not_converged": "the search did not converge, or could not rule out a higher maximum; for your own family, "
    "try giving 'start'",
}
_SURVIVAL_MEANINGS = {
    "separated": "the likelihood is monotone: a group has no events, or a covariate puts the failures in order",
    "no_maximum": "there are no events, or a Weibull model fits the failures' times exactly",
}


@lru_cache(maxsize=64)
def _index_of(labels: tuple[str, ...], name: str) -> pd.Index:
    """Making an index of text takes as long as fitting a small table. Give out only a view, which has its own name."""
    return pd.Index(labels, name=name)


def _point_values(name: str, values: Any) -> list[Value]:
    """A range or a single value is read as in an experiment. A list may be longer than a study's."""
    if not np.iterable(values) or isinstance(values, str | Mapping):
        return positions(option(values, f"points.{name}"))
    column = pd.Series(list(values), dtype=object)
    if (absent := column.isna()).any():
        raise InputError(f"point {absent.argmax() + 1} has no value of '{name}'", "points")
    if np.asarray(values).dtype == np.float32:
        return as_typed(np.asarray(values)).tolist()
    return [float(v) if _is_a_float(v) else str(v) for v in column]


def _is_a_float(value: object) -> bool:
    """Not a truth value, or a whole number with more digits than a float keeps."""
    if isinstance(value, Integral):
        return not isinstance(value, bool) and abs(int(value)) < EXACT
    return isinstance(value, Real)


class Fitted:
    """`status` is "ok", "boundary" or the reason that there is no estimate, in which case every number is NaN."""

    def __init__(self, formula: str, data: Any, cluster: Any, missing: str, keys: Mapping[str, Field]) -> None:
        """`keys` are those of a fit, but for its model."""
        given = option(formula, "formula")
        self.formula = formula
        names = [*given.syntax().names(), *_columns_in(keys)]
        cluster = named_cluster(cluster, [given])
        written = [given.syntax(), *_expressions_in(keys)]
        self._data = data = Dataset(data, names, cluster, missing, _conditions(keys), fit=written)
        self._scope = data.analyst()
        as_data = data.analyst(built_ins=False).as_data()
        weight = expression(keys["weights"], as_data) if "weights" in keys else ONE
        self._models = replace(data.models(), family=keys.get("family"), ties=keys.get("ties"))
        reader = replace(self._models, penalty=keys.get("penalty"), reml=keys.get("reml"), working=keys.get("working"))
        self._model = replace(reader, scope=as_data, weight=weight).model(given)
        if "reml" in keys:
            check_reml(self._model, keys["reml"])
        data.check_model(self._model)
        estimates = self._estimates = self._model.estimate(one_data_set(data.process).frame)
        self._frame, self._fit = estimates.frame, estimates.fit
        self.status = status.NAMES[int(self._fit.status[0, 0])]
        self.n, self.dropped, self.family = data.process.n, data.dropped, self._model.family.name
        if self._model.weight is not ONE:
            self.n = int(np.count_nonzero(np.broadcast_to(evaluate([self._model.weight])[0], self.n)))
        self.k = len(self._model.matrix.columns) + len(self._model.family.full.scalars)
        if self._has_a_random_intercept:
            self.k -= 1  # the icc follows from the other two

    @property
    def _has_a_random_intercept(self) -> bool:
        return Gives.RANDOM_INTERCEPT in self._model.gives

    def _require(self, what: str, need: Gives) -> None:
        Setting(self._model, self._data.process, ()).require("", what, [need])

    @cached_property
    def _parameters(self) -> Parameters:
        return Parameters(self._model.matrix, self._model.family)

    @cached_property
    def _index(self) -> pd.Index:
        return _index_of(self._model.labels, "term").view()

    def _targets(self, targets: str | Sequence[str] | None) -> Targets:
        if targets is None:
            return self._model.targets
        return Targets.of(read_targets(option(targets, "targets"), self._parameters), self._parameters.forms)

    @cached_property
    def coef(self) -> pd.Series:
        """The coefficients, or an iid fit's parameters."""
        return pd.Series(np.array(self._estimates.values)[:, 0], self._index, name="estimate")

    @cached_property
    def parameters(self) -> pd.Series:
        """The coefficients and every other parameter, by maximum likelihood unless the fit is by REML or GEE."""
        family, p = self._model.family.full, self._fit.p
        unconstrained = {raw(k): value for k, value in enumerate(np.array(self._fit.estimate)[p:, 0])}
        parameters = dict(self.coef) if p else {}
        for k, scalar in enumerate(family.scalars):
            value = float(evaluate([family.natural(k)], unconstrained)[0]) if self._has_estimate else math.nan
            if scalar.unbounded and self.status == "boundary":
                value = math.inf
            parameters[apart_from(self._model.matrix.labels, scalar.name)] = value
        return pd.Series(parameters)

    @property
    def _has_estimate(self) -> bool:
        return self.status in ("ok", "boundary")

    @cached_property
    def loglik(self) -> float:
        self._require("a log-likelihood", Gives.LIKELIHOOD)
        return float(self._fit.loglik[0, 0]) if self._has_estimate else math.nan

    @cached_property
    def _events(self) -> int:
        """Of a survival model."""
        (failed,) = evaluate([apply("where", self._model.weight, self._model.covariates[0], 0)])
        return int(np.broadcast_to(failed, self._data.process.n).sum())

    @property
    def aic(self) -> float:
        return self._criterion("aic")

    @property
    def bic(self) -> float:
        return self._criterion("bic")

    def _criterion(self, name: str) -> float:
        n = self._events if self._model.family.is_partial else self.n
        values = {"loglik": constant(self.loglik), "k": constant(self.k), "n": constant(n)}
        return float(CRITERIA[name].value(values).value)

    @cached_property
    def _information(self) -> Information:
        self._require("a row's H or J", Gives.INDEPENDENT_ROWS)
        return information(self._fit, self.n, self.parameters)

    @property
    def H(self) -> pd.DataFrame:
        """Minus the mean Hessian of a row's log-likelihood, over all the `parameters`."""
        return self._information.h

    @property
    def J(self) -> pd.DataFrame:
        """The mean square of a row's score, or with clusters the sum of the squares of theirs over n."""
        if self._data.two_way:
            raise InputError("J is not defined for two-way clusters; use cov()")
        return self._information.j

    def region(self, parameters: str | Sequence[str] | None = None, level: float = 0.95) -> "Region":
        """The likelihood-ratio region for some of the `parameters`, by default all."""
        from coverlab.api.region import Region  # SciPy's root finder is slow to import

        self._require("a likelihood-ratio region", Gives.INDEPENDENT_ROWS)
        return Region(self._model, self._estimates, self.parameters, self.H * self.n, parameters, level)

    def _model_based(self) -> str:
        return "fisher" if self._model.family.has_expected_information else "observed"

    def _default_error(self) -> str:
        has_clusters = self._data.process.clusters or self._data.two_way
        return "cr1" if has_clusters and not self._has_a_random_intercept else self._model_based()

    def _apply(
        self,
        method: Any,
        options: Mapping[str, Any],
        targets: Targets,
        level: float = 0.95,
        seed: int = 1,
        predicting: bool = False,
        on_curve: bool = False,
    ) -> Applied:
        if not method:
            usual = "cr1" if "cluster" in options else self._default_error()
            method = {} if options.keys() & _NAMING_KEYS else usual
        sample = one_data_set(self._data.process, seed)
        # Resamples belong to their seed, so only a standard error's work can be kept for the next call.
        shared = targets is self._model.targets and isinstance(method, str) and not options.keys() & _NAMING_KEYS
        frame = replace(self._frame, source=sample.frame.source)
        estimates = self._estimates if shared else type(self._estimates)(frame, self._fit, targets)
        model = self._model if targets is self._model.targets else self._model.with_targets(targets)
        estimator = OneEstimator(Estimation(model, self._scope, {}))
        curve = targets.labels if on_curve else ()
        return apply_method(method, options, estimator, self._models, sample, level, predicting, estimates, curve)

    def se(self, method: Any = None, **options: Any) -> pd.Series:
        """Standard errors, NaN where they are undefined; `interval(...).status` says why.

        Like every result of a method, it has the method's name in `.attrs["method"]`.
        """
        applied = self._apply(method, options, self._model.targets)
        errors = pd.Series(applied.values[SE], self._index, name="se")
        errors.attrs["method"] = applied.method
        return errors

    def cov(self, method: Any = None, **options: Any) -> pd.DataFrame:
        applied = self._apply(method, options, self._model.targets)
        se = applied.values[SE]

        def errors(targets: Targets) -> np.ndarray:
            return self._apply(method, options, targets).values[SE]

        matrix = None
        if isinstance(applied.inference, Wald):
            products = applied.inference.se.products(applied.analysis.estimates)
            matrix = covariance.from_products(np.asarray(products)[..., 0], se)
        elif applied.draws is not None:
            matrix = covariance.from_draws(applied.draws, se)
        if matrix is None and applied.inference.user and len(se) > 1:  # it cannot be asked for other targets
            raise InputError("a Python function's covariances come only from a bootstrap's draws, not studentized")
        if matrix is None:
            matrix = covariance.from_pairs(self._model.targets, se, errors)
        frame = pd.DataFrame(matrix, self._index, self._index)
        frame.attrs["method"] = applied.method
        return frame

    def interval(
        self,
        method: Any = None,
        level: float = 0.95,
        targets: str | Sequence[str] | None = None,
        seed: int = 1,
        **options: Any,
    ) -> Intervals:
        """`method` is a word or a mapping, as in an experiment; its options may also be keywords."""
        return self._intervals(method, options, self._targets(targets), level, seed)

    def band(self, points: Any, method: Any = None, level: float = 0.95, seed: int = 1, **options: Any) -> Intervals:
        """For the fitted mean. A dict's lists are crossed; a DataFrame gives a point a row."""
        return self._curve("mu", points, method, options, level, seed)

    def predict(self, points: Any, method: Any = None, level: float = 0.95, **options: Any) -> Intervals:
        """For a new observation."""
        if not method and not options.keys() & _NAMING_KEYS:
            method = self._default_error() if options or self._model.family.least_squares else "plug_in"
        return self._curve("y", points, method, options, level, 1)

    def _curve(
        self, name: str, points: Any, method: Any, options: Mapping[str, Any], level: float, seed: int
    ) -> Intervals:
        locations = Locations(self._points(points), self._data, crossed=not isinstance(points, pd.DataFrame))
        targets = self._parameters.curve_targets(name, locations)
        frame = self._intervals(method, options, targets, level, seed, predicting=name == "y", on_curve=True)
        frame.points = pd.DataFrame(locations.columns, frame.index)
        frame.observations = self._data.observations(self._model, self.formula.split("~")[0].strip(), locations)
        return frame

    def _points(self, points: Any) -> dict[str, list[Value]]:
        """Of a DataFrame, just the columns that the model's right-hand side uses."""
        if not isinstance(points, Mapping | pd.DataFrame):
            raise InputError("'points' is a dict of each variable's values, or a DataFrame")
        variables, used = self._data.variables, set(walk([*self._model.matrix.columns, self._model.matrix.offset]))
        names = [name for name, node in variables.items() if node in used] or list(variables)
        # A formula may write a column's name in another letter case.
        spellings = {name.casefold(): name for name in names if name not in points}
        given = {spellings.get(str(key).casefold(), str(key)): values for key, values in points.items()}
        if isinstance(points, pd.DataFrame):
            given = {name: values for name, values in given.items() if name in names}
            if not given:
                raise InputError(f"the points must give every variable of the model: {', '.join(names)}")
        return {name: _point_values(name, values) for name, values in given.items()}

    def _intervals(
        self, method: Any, options: Mapping[str, Any], targets: Targets, level: float, seed: int, **where: bool
    ) -> Intervals:
        applied = self._apply(method, options, targets, level, seed, **where)
        index = _index_of(targets.labels, "term").view()
        frame = Intervals(applied.values.T, index, _index_of(FIELDS[:4], applied.method).view())
        frame.attrs["method"] = applied.method
        frame.points = frame.observations = None
        frame.status = pd.Series(applied.statuses, index, name="status")
        frame.draws = None if applied.draws is None else pd.DataFrame(applied.draws.T, columns=index)
        frame.failed_resamples = None if applied.failed is None else pd.Series(applied.failed, index)
        return frame

    def table(self, methods: Sequence[str] | None = None) -> pd.DataFrame:
        """The estimates, with standard errors side by side: by default cr1, Fisher's, the sandwich and hc3."""
        methods = methods or self._usual_errors()
        return pd.DataFrame({"estimate": self.coef} | {f"se_{method}": self.se(method) for method in methods})

    def _usual_errors(self) -> list[str]:
        """The default one first."""
        if self.n <= self._model.size:
            return []
        if self._model.models_clusters:
            return ["fisher", "cr2"] if self._has_a_random_intercept else ["cr1", "cr0", "fisher"]
        family, kinds = self._model.family, [self._model_based(), "sandwich"]
        if family.has_expected_information and family.is_regression:
            kinds.append("hc3")
        return ["cr1", *kinds] if len(self._data.process.clusters or ()) > 1 or self._data.two_way else kinds

    def _culprits(self) -> str:
        """A sentence that names the columns at fault, where they can be found."""
        matrix = self._model.matrix
        if self.status not in ("rank_deficient", "separated") or not matrix.columns:
            return ""
        y, *columns = (np.broadcast_to(value, self.n) for value in evaluate([self._model.response, *matrix.columns]))
        if self.status == "rank_deficient" and self._model.family.is_partial:
            guilty = [j - 1 for j in culprits.collinear(np.column_stack([np.ones(self.n), *columns]))]
            fault = "Constant, or determined by the columns before"
        elif self.status == "rank_deficient":
            guilty, fault = culprits.collinear(np.column_stack(columns)), "Determined by the columns before"
        elif self._model.family.is_partial:
            guilty, fault = culprits.without_information(self._fit, np.column_stack(columns)), "Growing without bound"
        else:
            if self._model.family.censored:  # a censored row gains as its hazard falls, like a count of zero
                y = np.broadcast_to(evaluate(self._model.covariates)[0], self.n)
            side = np.where(y == 0, -1, (y == 1) & self._model.family.is_binary)
            guilty, fault = culprits.separating(np.column_stack(columns), side), "Growing without bound"
        return f" {fault}: {shorten(', '.join(matrix.labels[j] for j in guilty), 400)}." if guilty else ""

    def describe(self, methods: Sequence[str] | None = None) -> str:
        clusters = self._data.process.clusters
        rows = f"{self.n:,} rows in {len(clusters):,} clusters" if clusters else f"{self.n:,} rows"
        rows += f", clustered by {self._data.two_way}" if self._data.two_way else ""
        rows += f", {self._events:,} with an event" if self._model.family.censored else ""
        structure = self._model.structure if isinstance(self._model, ExchangeableModel) else None
        lines = [f"{self.formula}  ({self.family}{f', {structure.method}' if structure else ''}; {rows})"]
        if self.dropped:
            lines.append(f"{self.dropped:,} rows with missing values were dropped.")
        if self.status != "ok":
            meanings = _MEANINGS | (structure.meanings if structure else {})
            meanings |= _SURVIVAL_MEANINGS if self._model.family.censored else {}
            meaning = meanings.get(self.status, "there is no estimate")
            lines.append(f"Status: {self.status}: {meaning}.{self._culprits()}")
        elif "cr1" in self._usual_errors() and not (methods or structure):
            lines.append("The default error is cr1; the others here take the rows as independent.")
        if self._has_estimate:
            others = [f"{name} {value:.6g}" for name, value in self.parameters.iloc[len(self.coef) :].items()]
            table = self.table(methods).rename_axis(None).to_string(float_format="{:.6g}".format, na_rep="undefined")
            if Gives.LIKELIHOOD in self._model.gives:
                others.append(f"log-likelihood {self.loglik:.8g}, AIC {self.aic:.8g}, BIC {self.bic:.8g}")
            lines += ["", table, "", ", ".join(others)]
        return "\n".join(lines) + "\n"

    def __repr__(self) -> str:
        return self.describe()


def _columns_in(keys: Mapping[str, Field]) -> list[str]:
    """The names in the weights, and those of a log density that are not its own."""
    names = keys["weights"].syntax().names() if "weights" in keys else []
    family = keys["family"].value if "family" in keys else None
    if isinstance(family, dict) and "logpdf" in family:
        own = {"y", "eta", *(family["parameters"].mapping() if "parameters" in family else ())}
        names += [name for name in family["logpdf"].syntax().names() if name not in own]
    return names


def _expressions_in(keys: Mapping[str, Field]) -> list[Syntax]:
    family = keys["family"].value if "family" in keys else None
    fields = {**keys, **family} if isinstance(family, dict) else keys
    return [fields[key].syntax() for key in ("subset", "weights", "logpdf") if key in fields]


def _conditions(keys: Mapping[str, Field]) -> list[Field]:
    """What the rows that are read must meet. Weights that summarise the rows need them all, even those of weight 0."""
    conditions = [keys["subset"]] if "subset" in keys else []
    if "weights" in keys and not any(
        part.word.lower() in SUMMARIES for part in keys["weights"].syntax().walk() if part.kind == "call"
    ):
        conditions.append(keys["weights"])
    return conditions


def fit(
    formula: str,
    data: Any,
    family: Any = None,
    cluster: Any = None,
    missing: str = "refuse",
    subset: str | None = None,
    weights: str | None = None,
    penalty: str | None = None,
    reml: bool | None = None,
    working: str | None = None,
    ties: str | None = None,
) -> Fitted:
    """Fit `y ~ x`, or a distribution to `y` alone, by maximum likelihood.

    `data` is a DataFrame, a dict of columns, or a CSV or Parquet file. `cluster` is a column's name, a label a row,
    or two names as in "firm + year". A missing value is an error unless `missing` is "drop". `subset` and `weights`
    are expressions in the columns, and `penalty` may be "firth". `y ~ x + (1 | site)` has a random intercept, by REML
    unless `reml` is False, and `working="exchangeable"` makes a regression with clusters a GEE.
    A Cox model's `ties` is "efron" or "breslow".
    """
    if not isinstance(formula, str):
        raise InputError("the formula comes first, as text: fit('y ~ x', data)")
    keys = {"family": family, "subset": subset, "weights": weights, "penalty": penalty}
    keys |= {"reml": reml, "working": working, "ties": ties}
    for key in ("subset", "weights"):
        if np.ndim(keys[key]):
            raise InputError(f"'{key}' is a column's name or an expression, as text; put its values in the table")
    given = {key: option(value, key) for key, value in keys.items() if value is not None}
    return Fitted(formula, data, cluster, missing, given)

"""`coverlab.fit`: a model fitted to the user's table."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from coverlab.analysis.dataset import Dataset, Intervals
from coverlab.analysis.intervals import apply_method, one_data_set
from coverlab.errors import InputError
from coverlab.experiment.document import option
from coverlab.experiment.grid import positions
from coverlab.expressions.resolve import fill
from coverlab.methods.base import Setting
from coverlab.models.estimates import ModelEstimates
from coverlab.models.model import read_model
from coverlab.models.targets import Locations, Parameters, Targets
from coverlab_kernels import status
from coverlab_kernels.intervals import FIELDS

_MEANINGS = {
    "boundary": "the likelihood is highest in a limit of the family (a Poisson, or a normal), and this is that fit",
    "rank_deficient": "the columns are collinear, so the coefficients are not identified",
    "separated": "the likelihood keeps rising as a coefficient grows without bound (separation, or a group of zeros)",
    "no_maximum": "the likelihood has no finite maximum",
    "not_converged": "the search did not converge; for your own family, try giving 'start'",
}


@lru_cache(maxsize=64)
def _terms(labels: tuple[str, ...]) -> pd.Index:
    """Making an index of text takes as long as fitting a small table."""
    return pd.Index(labels, name="term")


class Fitted:
    """`status` is "ok", "boundary" or the reason that there is no estimate, in which case every number is NaN."""

    def __init__(self, formula: str, data: Any, family: Any, cluster: Any, missing: str) -> None:
        given = option(formula, "formula")
        self.formula, self._family = formula, None if family is None else option(family, "family")
        self._data = data = Dataset(data, given.syntax().names(), cluster, missing)
        self._model = read_model(given, self._family, data, data.process)[1]
        data.check_model(self._model)
        self._fit = self._model.fit(one_data_set(self._setting(self._model.targets)))
        self.status = status.NAMES[int(self._fit.status[0, 0])]
        self.n, self.dropped, self.family = data.process.n, data.dropped, self._model.family.name
        self.k = len(self._model.matrix.columns) + len(self._model.family.full.scalars)

    def _setting(self, targets: Targets, predicting: bool = False) -> Setting:
        return Setting(
            self._model.aimed_at(targets), self._data.process, self._data, predicting=predicting, family=self._family
        )

    @cached_property
    def _parameters(self) -> Parameters:
        return Parameters(self._model.matrix, self._model.family)

    @cached_property
    def _estimates(self) -> ModelEstimates:
        return ModelEstimates(self._fit, self._model.targets)

    @cached_property
    def _index(self) -> pd.Index:
        return _terms(self._model.labels).view()

    def _targets(self, targets: str | Sequence[str] | None) -> Targets:
        if targets is None:
            return self._model.targets
        return Targets.of(
            [self._parameters.target(item) for item in option(targets, "targets").items()], self._parameters.forms
        )

    @cached_property
    def coef(self) -> pd.Series:
        """The coefficients, or an iid fit's parameters."""
        return pd.Series(np.array(self._estimates.values)[:, 0], self._index, name="estimate")

    @cached_property
    def parameters(self) -> pd.Series:
        """The coefficients and every other parameter, all by maximum likelihood."""
        family, theta, known = (
            self._model.family.full,
            np.array(self._fit.estimate)[:, 0],
            self.status in ("ok", "boundary"),
        )
        own = {
            s.name: math.inf
            if s.unbounded and self.status == "boundary"
            else fill(s.domain.link, a=theta[self._fit.p + k]).value
            for k, s in enumerate(family.scalars)
        }
        return pd.Series(
            dict(self.coef if self._fit.p else {}) | {name: v if known else math.nan for name, v in own.items()}
        )

    @cached_property
    def loglik(self) -> float:
        return float(self._fit.loglik[0, 0]) if self.status in ("ok", "boundary") else math.nan

    @property
    def aic(self) -> float:
        return -2 * self.loglik + 2 * self.k

    @property
    def bic(self) -> float:
        return -2 * self.loglik + math.log(self.n) * self.k

    def _usual(self) -> str:
        return "fisher" if self._model.family.has_expected else "observed"

    def _errors(self, method: Any, options: Mapping[str, Any], targets: Targets) -> np.ndarray:
        shared = targets is self._model.targets and not isinstance(method, Mapping)
        estimates = self._estimates if shared else ModelEstimates(self._fit, targets)
        return apply_method(method or self._usual(), options, self._setting(targets), 0.95, 1, estimates).values[1]

    def se(self, method: Any = None, **options: Any) -> pd.Series:
        """Standard errors, NaN where they are undefined; `interval(...).status` says why."""
        return pd.Series(self._errors(method, options, self._model.targets), self._index, name="se")

    def cov(self, method: Any = None, **options: Any) -> pd.DataFrame:
        variances, p = self._errors(method, options, self._model.targets.with_pairs()) ** 2, len(self._index)
        matrix, (a, b) = np.diag(variances[:p]), np.tril_indices(p, -1)
        matrix[a, b] = matrix[b, a] = (variances[p:] - variances[a] - variances[b]) / 2
        return pd.DataFrame(matrix, self._index, self._index)

    def interval(
        self,
        method: Any = None,
        level: float = 0.95,
        targets: str | Sequence[str] | None = None,
        seed: int = 1,
        **options: Any,
    ) -> Intervals:
        """`method` is a word or a mapping, as in an experiment; its options may also be keywords."""
        return self._intervals(method, options, self._targets(targets), level, seed, False)

    def band(self, points: Any, method: Any = None, level: float = 0.95, seed: int = 1, **options: Any) -> Intervals:
        """For the fitted mean. A dict's lists are crossed; a DataFrame gives a point a row."""
        return self._curve("mu", points, method, options, level, seed)

    def predict(self, points: Any, method: Any = None, level: float = 0.95, **options: Any) -> Intervals:
        """For a new observation."""
        method = method or (None if options or self._model.family.least_squares else "plug_in")
        return self._curve("y", points, method, options, level, 1)

    def _curve(
        self, name: str, points: Any, method: Any, options: Mapping[str, Any], level: float, seed: int
    ) -> Intervals:
        by_row = isinstance(points, pd.DataFrame)
        given = option(
            {k: points[k].tolist() for k in points if k in self._data.variables} if by_row else points, "points"
        )
        locations = Locations(
            {name: positions(field) for name, field in given.mapping().items()}, self._data, not by_row
        )
        targets = Targets.of(self._parameters.curve(name, locations), self._parameters.forms)
        frame = self._intervals(method, options, targets, level, seed, predicting=name == "y")
        frame.points = pd.DataFrame(locations.columns, frame.index)
        return frame

    def _intervals(
        self, method: Any, options: Mapping[str, Any], targets: Targets, level: float, seed: int, predicting: bool
    ) -> Intervals:
        setting, estimates = self._setting(targets, predicting), ModelEstimates(self._fit, targets)
        named = options.keys() & {"se", "bootstrap", "posterior", "select", "python"}
        found = apply_method(method or ({} if named else self._usual()), options, setting, level, seed, estimates)
        index = pd.Index(targets.labels, name="term")
        frame = Intervals(found.values.T, index, list(FIELDS[:4]))
        frame.points = None
        frame.status = pd.Series(found.statuses, index, name="status")
        frame.draws = None if found.draws is None else pd.DataFrame(found.draws.T, columns=index)
        frame.failed_resamples = None if found.failed is None else pd.Series(found.failed, index)
        return frame

    def table(self, methods: Sequence[str] | None = None) -> pd.DataFrame:
        """The estimates, with standard errors side by side: by default Fisher's, the sandwich, hc3 and cr1."""
        family = self._model.family
        usual = [self._usual(), "sandwich", *["hc3"] * (family.has_expected and family.mean is not None)]
        usual = [*usual, *["cr1"] * (len(self._data.process.clusters or ()) > 1)] if self.n > self._model.size else []
        return pd.DataFrame({"estimate": self.coef} | {f"se_{method}": self.se(method) for method in methods or usual})

    def describe(self, methods: Sequence[str] | None = None) -> str:
        clusters = self._data.process.clusters
        rows = f"{self.n:,} rows" + f" in {len(clusters or ()):,} clusters" * bool(clusters)
        lines = [
            f"{self.formula}  ({self.family}; {rows})",
            *[f"{self.dropped:,} rows with missing values were dropped."] * bool(self.dropped),
        ]
        lines += [f"Status: {self.status}: {_MEANINGS.get(self.status, 'there is no estimate')}."] * (
            self.status != "ok"
        )
        if self.status in ("ok", "boundary"):
            others = [f"{name} {value:.6g}" for name, value in self.parameters.iloc[len(self.coef) :].items()]
            table = self.table(methods).rename_axis(None).to_string(float_format="{:.6g}".format, na_rep="undefined")
            lines += [
                "",
                table,
                "",
                ", ".join([*others, f"log-likelihood {self.loglik:.8g}, AIC {self.aic:.8g}, BIC {self.bic:.8g}"]),
            ]
        return "\n".join(lines) + "\n"

    def __repr__(self) -> str:
        return self.describe()


def fit(formula: str, data: Any, family: Any = None, cluster: Any = None, missing: str = "refuse") -> Fitted:
    """Fit `y ~ x`, or a distribution to `y` alone, by maximum likelihood.

    `data` is a DataFrame, a dict of columns, or a CSV or Parquet file. `cluster` is a column's name or a label a row.
    A missing value is an error unless `missing` is "drop".
    """
    if not isinstance(formula, str):
        raise InputError("the formula comes first, as text: fit('y ~ x', data)")
    return Fitted(formula, data, family, cluster, missing)

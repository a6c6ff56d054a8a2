"""A likelihood-ratio region for some parameters of a fit to the user's table."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from coverlab.data.distributions import REAL, Domain
from coverlab.errors import InputError, unknown
from coverlab.estimators.contest import has_supremum
from coverlab.estimators.design import Design
from coverlab.estimators.families import Y, covariate
from coverlab.estimators.holding import highest_loglik
from coverlab.estimators.model import Model
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.experiment.document import option
from coverlab.experiment.estimators import squeezed
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import Node, evaluate
from coverlab.expressions.resolve import fill
from coverlab_kernels.statistics import status

_DOUBLINGS = 8
"""A region that reaches 2^8 times as far as Wald's, or beyond the range of numbers, is taken to have no end."""
_FAR = 1e3
"""Times its estimate: where a boundary that runs to an infinite size or df is broken off."""


class Region:
    """The values at which twice the drop in the log-likelihood, maximised over the other parameters, is at most
    `critical`: the chi-square quantile with a degree of freedom for each parameter.
    """

    def __init__(
        self, model: Model, estimates: ModelEstimates, parameters: pd.Series, h: pd.DataFrame, names: Any, level: float
    ) -> None:
        """`parameters` are all the estimates, and `h` is the observed information for them."""
        fit, labels = estimates.fit, list(parameters.index)
        if model.family.penalised:
            raise InputError("a likelihood-ratio region is not defined here for a fit with a penalty")
        state = fit.status[0, 0]
        if not (state <= status.BOUNDARY or (state == status.SEPARATED and model.family.has_supremum)):
            raise InputError(f"the fit has no highest likelihood to measure from: it is {status.NAMES[int(state)]}")
        self._model, self._estimates = model, estimates
        self._positions = _positions(names, labels)
        self.estimate = parameters.iloc[self._positions].rename("estimate")
        self.level = option(level, "level").number(0, 1)
        self.critical = float(special.chdtri(len(self._positions), 1 - self.level))
        domains = [*[REAL] * fit.p, *(scalar.domain for scalar in model.family.full.scalars)]
        self._domains, self._h = [domains[k] for k in self._positions], h.to_numpy()
        self._top, self._highest = float(fit.loglik[0, 0]), _HighestLoglik(model, estimates, self._positions)

    def statistic(self, point: Mapping[str, float] | Sequence[float]) -> float:
        """Twice the drop at a point, given by name or in the parameters' order. It is infinite outside their range."""
        return self._statistic(self._values(point))

    def p_value(self, point: Mapping[str, float] | Sequence[float]) -> float:
        """Of the hypothesis that the parameters are at the point."""
        return float(special.chdtrc(len(self.estimate), self.statistic(point)))

    def contains(self, point: Mapping[str, float] | Sequence[float]) -> bool:
        if math.isnan(statistic := self.statistic(point)):
            raise InputError("the other parameters cannot be fitted at this point, so it has no statistic")
        return statistic <= self.critical

    __contains__ = contains

    def _values(self, point: Any) -> np.ndarray:
        names = list(self.estimate.index)
        if isinstance(point, Mapping | pd.Series):
            point = [point[name] for name in names] if set(point.keys()) == set(names) else None
        try:
            values = np.array(point, float, ndmin=1)
        except (TypeError, ValueError):
            values = np.empty(0)
        if values.shape != (len(names),) or not np.isfinite(values).all():
            raise InputError(f"a point is a finite number for each of {', '.join(names)}, by name or in that order")
        return values

    def _statistic(self, values: np.ndarray) -> float:
        if not all(domain.low < value < domain.high for domain, value in zip(self._domains, values, strict=True)):
            return math.inf
        return float(np.maximum(2 * (self._top - self._highest(values)), 0))

    def boundary(self, points: int = 120) -> pd.DataFrame:
        """For two parameters: where rays from the estimate leave the region, in turn. NaN marks where it is open."""
        if len(self.estimate) != 2:
            raise InputError(f"a boundary and a figure are for two parameters, and this has {len(self.estimate)}")
        if not np.isfinite(self.estimate).all() or not np.isfinite(self._h[self._positions][:, self._positions]).all():
            raise InputError("a boundary is traced from the estimate, and this fit has no finite one")
        angles = np.linspace(0, 2 * np.pi, option(points, "points").integer(3, 100_000), endpoint=False)
        centre = self._each(lambda domain: fill(domain.unlink, a=Y), self.estimate.to_numpy())
        steps = np.column_stack([np.cos(angles), np.sin(angles)]) @ self._wald_axes().T
        edges = np.array([self._edge(centre, step) for step in steps])
        for k in range(2):
            if self._reaches_infinity(k):  # a slanting ray still leaves it, however far out
                furthest = min(_FAR * self.estimate.iloc[k], np.fmax.reduce(edges[:, k]))
                edges[edges[:, k] >= furthest] = np.nan
        return pd.DataFrame(edges, columns=self.estimate.index)

    def _reaches_infinity(self, k: int) -> bool:
        """In its k-th parameter, if that is one such as a size, whose infinite value is in the family."""
        position, fit = self._positions[k], self._estimates.fit
        if position < fit.p or not fit.full_family.scalars[position - fit.p].unbounded:
            return False
        highest = _HighestLoglik(self._model, self._estimates, [position])
        return 2 * (self._top - highest(np.array([_FAR**3 * self.estimate.iloc[k]]))) <= self.critical

    def _each(self, formula: Callable[[Domain], Node], values: np.ndarray) -> np.ndarray:
        """Each parameter's own formula in Y, at its value."""
        pairs = zip(self._domains, values, strict=True)
        return np.array([evaluate([formula(domain)], {Y: value})[0] for domain, value in pairs])

    def _wald_axes(self) -> np.ndarray:
        """[2, 2]: it takes the unit circle to Wald's ellipse, on scales where the parameters have no limits."""
        finite = np.flatnonzero(np.isfinite(self._h.diagonal()))
        h, chosen = self._h[finite][:, finite], np.searchsorted(finite, self._positions)
        scale = 1 / np.sqrt(h.diagonal())
        slopes = self._each(lambda domain: derivative(fill(domain.unlink, a=Y), Y), self.estimate.to_numpy())
        variances, axes = np.linalg.eigh(np.linalg.pinv(h * scale * scale[:, None], 0)[chosen][:, chosen])
        return (slopes * scale[chosen])[:, None] * axes * np.sqrt(abs(variances) * self.critical)

    def _edge(self, centre: np.ndarray, step: np.ndarray) -> np.ndarray:
        def along(distance: float) -> np.ndarray:
            return self._each(lambda domain: fill(domain.link, a=Y), centre + distance * step)

        def excess(distance: float) -> float:
            """Nearly linear in the distance."""
            point = along(distance)
            statistic = self._statistic(point) if np.isfinite(point).all() else math.nan
            return math.sqrt(min(statistic, 100 * self.critical) / self.critical) - 1

        inside = 0.0
        for distance in 2.0 ** np.arange(_DOUBLINGS + 1):
            if (beyond := excess(distance)) >= 0:
                edge = optimize.brentq(lambda d: np.nan_to_num(excess(d), nan=1), inside, distance, xtol=1e-10)
                return along(edge) if abs(excess(edge)) < 1e-4 else np.full(2, np.nan)
            if math.isnan(beyond):
                break
            inside = distance
        return np.full(2, np.nan)

    def figure(self) -> Any:
        """For two parameters: the region and the estimate, as a matplotlib figure."""
        from coverlab.reporting.figures import fits

        return fits.region(self.boundary(), self.estimate, self.level)

    def __repr__(self) -> str:
        around = ", ".join(f"{name} = {value:.6g}" for name, value in self.estimate.items())
        return f"A {100 * self.level:g}% likelihood-ratio region around {around}; critical value {self.critical:.6g}"


class _HighestLoglik:
    """With the parameters at some positions held. Its steps are recorded once, and played for each set of values."""

    def __init__(self, model: Model, estimates: ModelEstimates, positions: Sequence[int]) -> None:
        fit, frame, columns = estimates.fit, estimates.frame, model.matrix.columns
        self._is_a_coefficient = np.array(positions) < fit.p
        held = [model.matrix.offset, *(columns[j] for j in positions if j < fit.p)]
        self._held = np.array(frame.columns(held))[..., 0]
        scalars = [k - fit.p for k in positions if k >= fit.p]
        self._tape = fit.tape.body()
        self._offset, self._scalars = self._tape.columns(fit.n), self._tape.columns(len(scalars), fit.n)
        free = [column for j, column in enumerate(columns) if j not in positions]
        design = Design(fit.tape, frame.columns(free, scratch=0) if free else fit.x[:0], fit.rows)
        inputs = {k: covariate(len(fit.covariates) + i) for i, k in enumerate(scalars)}
        self._loglik, self._status = highest_loglik(self._tape, fit, design, self._offset, inputs, list(self._scalars))

    def __call__(self, values: np.ndarray) -> float:
        self._offset[:, 0] = np.append(1, values[self._is_a_coefficient]) @ self._held
        self._scalars[:] = values[~self._is_a_coefficient, None, None]
        self._tape.play()
        return float(self._loglik[0, 0]) if has_supremum(np.asarray(self._status))[0, 0] else math.nan


def _positions(names: Any, labels: Sequence[str]) -> list[int]:
    if names is None:
        return list(range(len(labels)))
    known, positions = {squeezed(label): k for k, label in enumerate(labels)}, list[int]()
    for item in option(names, "parameters").items():
        if (position := known.get(squeezed(item.text()))) is None:
            raise unknown("parameter", item.text(), labels, item.place)
        if position in positions:
            raise item.error(f"'{item.text()}' is given twice")
        positions.append(position)
    return positions

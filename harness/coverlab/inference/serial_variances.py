"""Variances for rows in order of time: kernel (HAC) errors and equal-weighted cosines."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from coverlab.data.evaluation import Evaluation, is_settled
from coverlab.estimators.derived import Derived
from coverlab.estimators.estimates import Estimates
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.fitting import Fit
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.estimators.model_step import ModelStep, solution_of
from coverlab.expressions.graph import ONE, Node, apply, constant, table, total_over_rows, walk
from coverlab.expressions.program import Program, column_in, number_in
from coverlab.expressions.resolve import fill
from coverlab.inference.base import Setting
from coverlab.inference.options import OptionError, one_of, written
from coverlab.inference.paired_sums import PairedSum, Pairs, influences_of
from coverlab.inference.timeline import Timeline, known_now
from coverlab.inference.variances import Variance
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import serial


class Kernel(NamedTuple):
    weight: str
    """At x, the lag over the bandwidth, which is positive and finite."""
    reach: float
    """The x from which it is 0."""
    andrews: str
    """Andrews' bandwidth, from the n steps and `alpha`."""
    alpha: str
    """For a first-order autoregression with the coefficient rho."""


_SMOOTH = "4 * rho^2 / (1 - rho)^4"
_Z = f"({1.2 * math.pi} * x)"
KERNELS = {
    "bartlett": Kernel("1 - x", 1, "1.1447 * (n * alpha)^(1 / 3)", "4 * rho^2 / (1 - rho^2)^2"),
    "parzen": Kernel("where(x < 0.5, 1 - 6 * x^2 + 6 * x^3, 2 * (1 - x)^3)", 1, "2.6614 * (n * alpha)^0.2", _SMOOTH),
    "qs": Kernel(
        f"where({_Z} < 0.05, 1 - {_Z}^2 / 10 * (1 - {_Z}^2 / 28 * (1 - {_Z}^2 / 54)), "  # where the terms would cancel
        f"3 * (sin({_Z}) / {_Z} - cos({_Z})) / {_Z}^2)",
        math.inf,
        "1.3221 * (n * alpha)^0.2",
        _SMOOTH,
    ),
}


@dataclass(frozen=True, kw_only=True)
class _OverTime(PairedSum):
    by_period: bool = False
    """The influences are first summed over the method's `cluster`, as by Driscoll and Kraay."""

    over_time = True

    @property
    def by_cluster(self) -> bool:
        return self.by_period

    @property
    def needs(self) -> tuple[Gives, ...]:
        return Gives.INFLUENCES, Gives.SPARE_ROWS

    def suited_to(self, setting: Setting) -> Self:
        return replace(self, by_period=setting.has_periods())

    def _timeline(self, estimates: Estimates, apart: bool) -> Timeline:
        """Of all the rows that bear on the estimates, through any step."""
        return estimates.once(
            ("timeline", self.by_period, apart),
            lambda: Timeline(estimates.tape, estimates.deletable, self.by_period, apart),
        )

    def goes_with_t(self, setting: Setting) -> bool:
        return self.by_period or super().goes_with_t(setting)

    def df(self, estimates: Estimates) -> Node:
        return estimates.rows.cluster_count - 1 if self.by_period else super().df(estimates)


@dataclass(frozen=True, kw_only=True)
class Hac(_OverTime):
    """The sum over the rows s and t of one cluster of k(|s - t| / bandwidth) times their influences."""

    kernel: str = one_of(KERNELS, "bartlett")
    lags: Node | None = written()
    bandwidth: Node | None = written(default_word="andrews")
    model: Node | None = None
    """The fit whose parameters an expression is made of, if there is nothing else in it."""

    def suited_to(self, setting: Setting) -> Self:
        if self.lags is not None and self.kernel != "bartlett":
            raise OptionError("lags", f"'lags' is for the bartlett kernel; give {self.kernel} a 'bandwidth'")
        if self.lags is not None and self.lags.op == "constant" and not _is_whole(self.lags.value, 0):
            problem = f"'lags' must be a whole number from 0, not {self.lags.value:g}"
            raise OptionError("lags", f"{problem}; use floor(), or give the 'bandwidth'")
        if self.bandwidth is not None and self.bandwidth.op == "constant" and not 0 < self.bandwidth.value < math.inf:
            raise OptionError("bandwidth", f"'bandwidth' must be positive and finite, not {self.bandwidth.value:g}")
        return replace(super().suited_to(setting), model=_only_model(setting.estimator))

    def pairs(self, estimates: Estimates) -> Pairs:
        timeline, bandwidth = self._timeline(estimates, apart=True), self._common_bandwidth(estimates)
        series = timeline.series(influences_of(estimates))
        if bandwidth is not None:
            return Pairs(series, self._filtered(timeline, series, bandwidth))
        filtered = estimates.tape.columns(len(series), timeline.room)
        for one, out in zip(series[:, None], filtered, strict=True):
            estimates.tape.call(linalg.copy, self._filtered(timeline, one, self._andrews(timeline, one))[0], out)
        return Pairs(series, filtered)

    def products(self, estimates: Estimates) -> Tile:
        """Where each target has its own bandwidth, the correlations need one for all."""
        if self._common_bandwidth(estimates) is not None:
            return super().products(estimates)
        timeline, series = self._timeline(estimates, apart=True), self._shared_pairs(estimates).left
        filtered = self._filtered(timeline, series, self._andrews(timeline, series, alike=True))
        return Pairs(series, filtered).products(estimates.tape)

    def _filtered(self, timeline: Timeline, series: Tile, bandwidth: Node) -> Tile:
        kernel, lags = KERNELS[self.kernel], timeline.longest
        if 0 <= (reach := kernel.reach * known_now(timeline.tape, bandwidth)) < lags:
            lags = max(1, math.ceil(reach))
        lag = table(np.arange(lags))
        weight = fill(
            "where(b >= 0, where(lag == 0, 1, where(lag / b < reach, 2 * k, 0)), nan)",
            k=fill(kernel.weight, x=lag / bandwidth),
            b=bandwidth,
            lag=lag,
            reach=kernel.reach,
        )
        return timeline.filtered(series, Program(timeline.tape, lags).column(weight))

    def _common_bandwidth(self, estimates: Estimates) -> Node | None:
        """As it is written, or else Andrews' for a model. Without one, a target's comes from its own influences."""

        def build() -> Node | None:
            if self.lags is not None:
                return _value(apply("where", apply("less", self.lags, 0), math.nan, self.lags + 1), estimates)
            if self.bandwidth is not None:
                return _value(self.bandwidth, estimates)
            if self.model is not None:
                fit = solution_of(Evaluation.of(estimates.frame), self.model).fit
            elif isinstance(estimates, ModelEstimates):
                fit = estimates.fit
            else:
                return None
            timeline, (scores, counted) = self._timeline(estimates, apart=True), _scores(estimates, fit)
            return self._andrews(timeline, timeline.series(scores), counted)

        return estimates.once(("bandwidth", self), build)

    def _andrews(self, timeline: Timeline, series: Tile, counted: Node = ONE, alike: bool = False) -> Node:
        """From an AR(1) fit to each series that is `counted`, weighted by its squared spectrum at 0 unless `alike`."""
        tape, kernel = timeline.tape, KERNELS[self.kernel]
        slopes, squares = tape.columns(2, len(series))
        tape.call(
            serial.autoregressions,
            series=series,
            present=timeline.present,
            starts=timeline.starts,
            slopes=slopes,
            residual_squares=squares,
        )
        rho, rss = column_in(slopes), column_in(squares)
        weight = fill("where(counted, rss^2 / (1 - rho)^4, 0)", counted=counted, rss=ONE if alike else rss, rho=rho)
        weighted = apply("where", weight, weight * fill(kernel.alpha, rho=rho), 0)
        alpha = fill("where(b, a / b, 0)", a=total_over_rows(weighted), b=total_over_rows(weight))
        return number_in(Program(tape, len(series)).numbers([fill(kernel.andrews, n=timeline.count, alpha=alpha)]))


def _scores(estimates: Estimates, fit: Fit) -> tuple[Tile, Node]:
    """[k, n]: the coefficients' scores, or all the scores of a fit that has none; and a column of which are counted."""
    if not fit.p:
        return fit.scores, ONE
    scores, counted = estimates.tape.columns(fit.p, fit.n), estimates.tape.columns(fit.p)
    columns, factor = fit.x, fit.scores[0]
    if fit.family.is_partial:  # each coefficient has its own score
        columns, factor = fit.scores, Program(estimates.tape, fit.n).column(ONE)
    estimates.tape.call(
        serial.coefficient_scores,
        columns=columns,
        basis=fit.design.basis,
        scores=factor,
        out=scores,
        counted=counted,
    )
    return scores, column_in(counted)


def _only_model(estimator: Estimator | None) -> Node | None:
    if not isinstance(estimator, Derived):
        return None
    parts = walk(estimator.targets, lambda node: is_settled(node) or node.op in ("fit", "summary"))
    found = [node for node in parts if node.op in ("fit", "summary") and not is_settled(node)]
    return found[0] if len(found) == 1 and isinstance(found[0].value, ModelStep) else None


@dataclass(frozen=True, kw_only=True)
class Cosines(_OverTime):
    """The mean square of the influences' first few cosine transforms, which goes with t on as many degrees of freedom.

    Clusters of rows follow one another, as one series.
    """

    count: Node | None = None
    """By default 0.4 n^(2/3), rounded down, as Lazarus, Lewis, Stock and Watson advise."""

    def with_df(self, df: tuple[Node, ...], setting: Setting) -> Variance:
        if len(set(df)) > 1:
            raise OptionError("df", "with ewc 'df' is the number of cosines, which is the same for every target")
        steps = len(setting.process.clusters or ()) if self.by_period else setting.process.n
        if df[0].op == "constant" and not (_is_whole(df[0].value, 1) and df[0].value < steps):
            problem = f"with ewc 'df' is the number of cosines, a whole number from 1 to {steps - 1:,}"
            raise OptionError("df", f"{problem}, not {df[0].value:g}")
        return replace(self, count=df[0])

    def df(self, estimates: Estimates) -> Node:
        if self.count is not None:
            return estimates.once(("cosines", self), lambda: _value(self.count or ONE, estimates))
        return _usual_cosines(self._timeline(estimates, apart=False).count)

    def goes_with_t(self, setting: Setting) -> bool:
        return True

    def pairs(self, estimates: Estimates) -> Pairs:
        tape, timeline, df = estimates.tape, self._timeline(estimates, apart=False), self.df(estimates)
        if not 1 <= (most := known_now(tape, df)) < timeline.room:
            most = _usual_cosines(constant(timeline.room)).value if self.count is None else timeline.room
        sums = timeline.cosine_sums(timeline.series(influences_of(estimates)), int(most))
        weight = fill(
            "where(df >= 1 and df < n and df == floor(df), where(j <= df, 2 / df, 0), nan)",
            j=table(np.arange(1, int(most) + 1)),
            df=df,
            n=timeline.count,
        )
        return Pairs.weighted(tape, sums, weight)


def _usual_cosines(steps: Node) -> Node:
    return fill("max(1, floor(0.4 * n^(2 / 3) + 1e-9))", n=steps)


def _value(written: Node, estimates: Estimates) -> Node:
    """Of one of the user's expressions."""
    return written if written.op == "constant" else number_in(Evaluation.of(estimates.frame).numbers([written]))


def _is_whole(value: float, least: int) -> bool:
    return value >= least and value.is_integer()

"""Bootstrap intervals: any scheme with any interval."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from coverlab.errors import at
from coverlab.estimators.estimates import Estimates, repeated
from coverlab.estimators.model import Model
from coverlab.experiment.document import Field, option
from coverlab.expressions.graph import ONE, variable
from coverlab.expressions.program import Program
from coverlab.inference.base import Analysis, Limits, Method, Setting
from coverlab.inference.boundary import with_limits
from coverlab.inference.draws import MOST_DRAWS, USUAL_DRAWS, Draws, enough_draws
from coverlab.inference.rounding import no_rounding, rounding
from coverlab.inference.schemes import BY_WEIGHTS, SCHEMES, WILD, WILD_WEIGHTS, Scheme
from coverlab.inference.variances import StandardError, jackknife
from coverlab.inference.wald import wald_limits
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import bootstrap, intervals

_GOES_WITH = {"weights": WILD, "impose_null": WILD, "concentration": ("bayesian",), "sigma": ("parametric",)}


class Bootstrap(Method):
    OPTIONS = ("interval", "resamples", "se", *_GOES_WITH)
    extra = "failed_resamples"

    def __init__(self, options: Mapping[str, Field], setting: Setting) -> None:
        asked, number = options["bootstrap"], setting.scenario.number
        name, groups = asked.word(SCHEMES, "bootstrap"), setting.process.clusters
        for key in _GOES_WITH.keys() & options.keys():
            if name not in _GOES_WITH[key]:
                raise options[key].error(f"'{key}' goes with the {' or '.join(_GOES_WITH[key])} bootstrap, not {name}")
        # A study may compare row weights with cluster methods on the same data; a table's clusters are its units.
        by_cluster = "cluster" in name or (name == "bayesian" and groups is not None and setting.experiment is None)
        _check(name, by_cluster, asked, options, setting)
        self.estimand = setting.estimand
        detail: str | float | None = None
        if name in WILD:
            detail = options["weights"].word(WILD_WEIGHTS) if "weights" in options else "rademacher"
        elif given := options.get("concentration") or options.get("sigma"):
            detail = number(given).number(0)
        elif name == "bayesian":
            detail = 1.0
        self.null_imposed = "impose_null" in options and options["impose_null"].flag()
        default = "studentized" if self.null_imposed else "percentile"
        self.interval = options["interval"].word(bootstrap.INTERVALS) if "interval" in options else default
        self.resamples = number(options["resamples"]).integer(2, MOST_DRAWS) if "resamples" in options else None
        with at(asked.place):
            self.scheme = Scheme(name, self._count(setting.levels), groups if by_cluster else None, detail)
        self.se = self._error(options, setting) if self.interval == "studentized" else None
        if "se" in options and not self.se:
            raise options["se"].error("'se' goes with 'interval: studentized'")
        self.work = self.scheme.count * (1.5 if self.se else 1)
        if self.null_imposed:
            if not self.se or not setting.model(asked, "impose_null").targets.linear:
                raise options["impose_null"].error(
                    "'impose_null' is a studentized test of targets that are linear in the coefficients"
                )
            self.only = ("truth", "rejection", "failed", self.extra)

    def _count(self, levels: Sequence[float]) -> int:
        return self.resamples or (USUAL_DRAWS if self.interval == "normal" else enough_draws(levels))

    def _scheme(self, analysis: Analysis) -> Scheme:
        return replace(self.scheme, count=self._count(analysis.levels))

    def _error(self, options: Mapping[str, Field], setting: Setting) -> StandardError:
        default = option("cr1" if self.scheme.clusters else "hc0", "se")
        asked = options.get("se") or Field(default.value, options["bootstrap"].place, "se")
        se = StandardError.of(asked, {}, setting)
        if self.scheme.name in BY_WEIGHTS and (
            se.kind in ("jackknife", "cr2", "cr3") or (se.clusters and not self.scheme.clusters)
        ):
            raise asked.error(f"'{se.kind}' cannot studentize the {self.scheme.name} bootstrap; use {default.value}")
        return se

    def _repeat(
        self, analysis: Analysis, keep: Callable[[Estimates, Tape], Tile], residuals: Tile | None = None
    ) -> Tile:
        estimates, scheme = analysis.estimates, self._scheme(analysis)
        stream = analysis.sample.stream(*scheme.purpose)
        return repeated(
            estimates.tape,
            scheme.count,
            lambda body, turn: keep(scheme.resample(estimates, stream, body, turn, residuals), body),
        )

    def _draws(self, analysis: Analysis) -> Draws:
        estimates, scheme = analysis.estimates, self._scheme(analysis)

        def build() -> Draws:
            stream, quick = partial(analysis.sample.stream, *scheme.purpose), None
            if scheme.name == "pairs":
                quick = estimates.resampled_pairs(stream, scheme.count)
            if quick is None and scheme.name in BY_WEIGHTS and not scheme.in_logarithms:
                quick = estimates.reweighted(lambda body: scheme.group(estimates.n, stream(), body), scheme.count)
            if quick is None:
                return Draws(self._repeat(analysis, lambda again, _: with_limits(again)[0]), estimates)
            return Draws(quick, estimates)

        return estimates.once(scheme, build)

    def attach(self, analysis: Analysis) -> Limits:
        estimates = analysis.estimates
        if self.se is None:
            draws = self._draws(analysis)
            acceleration = jackknife(estimates, self.scheme.clusters)[2] if self.interval == "bca" else None
            centres = with_limits(estimates)
            return draws.limits(analysis, self.interval, centres, draws.spread, rounding(estimates, 1), acceleration)
        ones = np.ones(len(analysis.levels))
        wald = wald_limits(analysis, estimates.values, self.se.variance(estimates), ones, self.se.rounding(estimates))
        errors = wald.cells[intervals.SE, :, 0]
        pivots = (
            self._under_null(analysis, errors)
            if self.null_imposed
            else self._pivots(analysis, estimates.values, errors)
        )
        centres = estimates.values, estimates.status
        limits = Draws(pivots, estimates).limits(analysis, self.interval, centres, errors, no_rounding(estimates))
        limits.draws = self._draws(analysis).values if analysis.wants_draws else None
        return limits

    def _pivots(self, analysis: Analysis, centres: Tile, errors: Tile, residuals: Tile | None = None) -> Tile:
        def keep(again: Estimates, body: Tape) -> Tile:
            assert self.se
            variance, found = self.se.variance(again), body.values(len(centres))
            body.call(
                bootstrap.pivots,
                estimates=again.values,
                variances=variance.values,
                scale=variance.scale,
                multiplier=variance.times,
                variance_status=variance.status,
                centres=centres,
                sample_errors=errors,
                out=found,
            )
            return found

        return self._repeat(analysis, keep, residuals)

    def _under_null(self, analysis: Analysis, errors: Tile) -> Tile:
        """Each target's pivots, around the least-squares fit that satisfies its hypothesis."""
        estimates, tape = analysis.fitted, analysis.sample.tape
        fit, (directions, lengths), nulls = estimates.fit, estimates.solved(True), tape.constant(analysis.hypothesis)
        pivots = tape.columns(len(nulls), self._scheme(analysis).count)
        e, along, value, length = variable("e", True), variable("along", True), variable("value"), variable("length")
        for t, null in enumerate(analysis.hypothesis.tolist()):
            inputs = {
                e: fit.scores[0],
                along: tape.columns(fit.n),
                value: estimates.values[t:][:1],
                length: lengths[t:][:1],
            }
            tape.call(linalg.combine, fit.x, directions[t], inputs[along])
            residuals = Program(tape, fit.n, inputs).column(e + along * ((value - null) / length))
            tape.call(linalg.copy, self._pivots(analysis, nulls, errors, residuals)[t], pivots[t])
        return pivots

    def limit(self, limits: Mapping[str, np.ndarray]) -> np.ndarray | None:
        if self.se:
            return self.se.limit(limits, isinstance(self.estimand, Model) and self.estimand.family.least_squares)
        return self._limit_of_draws(limits)

    def interval_limit(self, limits: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """A studentized interval's variance is its error's times the pivots'.

        Where the resamples are as the error assumes, the pivots have variance 1. Where they keep the data's own
        departures, the error cancels and leaves the variance of the draws.
        """
        if self.se and (
            self.scheme.name in ("parametric", "residual") or (self.se.clusters and not self.scheme.clusters)
        ):
            return self.limit(limits)
        return self._limit_of_draws(limits)

    def _limit_of_draws(self, limits: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """What n times their variance tends to. Each is a refit, so the bread is the observed information."""
        name, detail, model = self.scheme.name, self.scheme.detail, self.estimand
        if name not in ("parametric", "residual"):
            sandwich = limits["cluster_observed" if self.scheme.clusters else "sandwich"]
            return sandwich / float(detail or 1) if name == "bayesian" else sandwich
        assert isinstance(model, Model)
        if isinstance(detail, float):
            return limits["unit"] * detail**2
        if name == "residual":  # without an intercept, centring the residuals changes their variance
            return limits["fisher"] if ONE in model.matrix.columns else None
        if model.family.with_dispersion and not model.family.least_squares:
            return None  # it draws with the maximum-likelihood dispersion, and Fisher's errors have Pearson's
        if model.family.mean is None:
            return limits["fisher"]
        # For a regression's other parameters, Fisher's errors have the observed information.
        others = model.targets.uses(range(len(model.matrix.columns), model.size))
        return np.where(others[:, None], np.nan, limits["fisher"])


def _check(name: str, by_cluster: bool, asked: Field, options: Mapping[str, Field], setting: Setting) -> None:
    groups, what = setting.process.clusters, f"the {name} bootstrap"
    if setting.estimand is None:
        raise asked.error(f"{what} needs a model or a statistic")
    if by_cluster and not (groups and len(groups) > 1):
        raise asked.error(f"{what} needs at least two clusters: 'cluster_size' in a study, 'cluster' for a table")
    if name in ("residual", *WILD) or "sigma" in options:
        setting.model(asked, f"{what} with a known sigma" if "sigma" in options else what, least_squares=True)
    if name == "parametric" and not setting.model(asked, what).family.full.law:
        raise asked.error(f"{what} draws from the fitted family, and a log-density alone does not say how")
    if setting.process.n <= setting.estimand.size and "sigma" not in options:
        raise asked.error(f"{what} needs more rows ({setting.process.n}) than parameters ({setting.estimand.size})")

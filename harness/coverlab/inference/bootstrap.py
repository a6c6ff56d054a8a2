"""Bootstrap intervals, of any scheme with any interval, and the wild bootstrap's test."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from coverlab.data.frame import Frame
from coverlab.estimators.estimates import Bread, Estimates, repeated
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.expressions.graph import Node, apply
from coverlab.expressions.program import Program, column_in, number_in
from coverlab.inference import standard_errors
from coverlab.inference.asymptotics import Asymptotics
from coverlab.inference.base import Analysis, Inference, Records, Setting
from coverlab.inference.draws import USUAL_DRAWS, Draws, Interval, enough_draws
from coverlab.inference.options import OptionError
from coverlab.inference.scheme import Scheme, draws_of
from coverlab.inference.schemes import SCHEMES, Dirichlet, Wild
from coverlab.inference.variances import Variance, jackknife
from coverlab.inference.wald import with_errors
from coverlab.inference.zero_errors import restore_zero_errors
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import bootstrap, intervals

_USUAL_INNER = 199
Resampler = Callable[[Tile, Tape, np.ndarray], Frame]
"""From a stream, a body and its turn."""


@dataclass(frozen=True)
class Bootstrap(Inference):
    scheme: Scheme
    interval: Interval
    resamples: int = 0
    """0 for as many as the levels need."""
    se: Variance | None = None
    """What studentizes an interval `of_pivots`."""
    inner: int = 0
    """How many resamples a `calibrated` interval takes of each."""

    @property
    def sorts_its_draws(self) -> bool:
        return self.interval.is_adjusted

    @property
    def extra_measures(self) -> tuple[str, ...]:
        return ("failed_resamples",)

    @property
    def by_cluster(self) -> bool:
        return self.scheme.by_cluster

    def settled(self, setting: Setting) -> Self:
        scheme = self.scheme.suited_to(setting)
        require_of(scheme, setting)
        resamples = self.resamples or (enough_draws(setting.levels) if self.interval.uses_quantiles else USUAL_DRAWS)
        if self.se and not self.interval.of_pivots:
            raise OptionError("se", "'se' goes with 'interval: studentized' or 'symmetric'")
        if self.inner and not self.interval.calibrated:
            raise OptionError("inner", "'inner' goes with 'interval: calibrated'")
        if self.interval.calibrated and isinstance(scheme, Dirichlet):
            raise OptionError(
                "interval", "a calibrated interval resamples whole rows again, so use pairs, not bayesian"
            )
        interval = self.interval
        if not scheme.has_independent_units and (interval.of_pivots or interval.accelerated or interval.calibrated):
            problem = f"a {interval.name} interval would take the rows of the {scheme.name} bootstrap as independent"
            raise OptionError("interval", f"{problem}; use percentile, basic, normal or bc")
        inner = self.inner or (_USUAL_INNER if self.interval.calibrated else 0)
        se = self._studentizer(scheme, setting) if self.interval.of_pivots else None
        return replace(self, scheme=scheme, resamples=resamples, se=se, inner=inner)

    def _studentizer(self, scheme: Scheme, setting: Setting) -> Variance:
        se = standard_errors.settled(self.se or usual_studentizer(scheme), setting)
        check_studentizer(se, scheme)
        return se

    @property
    def choices(self) -> Mapping[str, object]:
        return {
            "bootstrap": self.scheme.name,
            **self.scheme.choices,
            "resamples": self.resamples,
            "interval": self.interval.name,
            "se": self.se.name if self.se else None,
            "impose_null": self.is_test,
            **({"inner": self.inner} if self.inner else {}),
        }

    def work(self, setting: Setting) -> float:
        return self.resamples * (1.5 if self.se else 1 + self.inner)

    @property
    def draws_held(self) -> int:
        return self.resamples * (2 if self.inner else 1) + self.inner

    def attach(self, analysis: Analysis) -> Records:
        if self.se:
            return self._studentized(analysis, self.se)
        estimates, draws = analysis.estimates, self._draws(analysis.estimates)
        acceleration = estimates.tape.values(len(estimates.values)) if self.interval.bias_corrected else None
        if self.interval.accelerated:
            acceleration = jackknife(estimates, self.scheme.by_cluster).acceleration
        centres, rounding = estimates.at_the_boundary, estimates.rounding(refits=1)
        shares = self._shares_below(estimates, draws) if self.inner else None
        records = draws.records(analysis, self.interval, centres, draws.spread, rounding, acceleration, shares)
        restore_zero_errors(analysis.estimator, estimates, records.cells)
        return records

    def _shares_below(self, estimates: Estimates, draws: Draws) -> Tile:
        """[t, resample]: how much of each resample's own bootstrap distribution lies below the sample's estimate."""
        purpose, (centres, _) = self.scheme.purpose(self.resamples), estimates.at_the_boundary
        outer, inner = estimates.frame.stream(*purpose), partial(estimates.frame.stream, *purpose, "inner", self.inner)

        def share(body: Tape, turn: np.ndarray) -> Tile:
            resample, shares = self.scheme.resample(estimates, outer, body, turn), body.values(len(centres))
            within = self.scheme.draws_within(estimates, resample, inner, self.inner)
            body.call(bootstrap.shares_below, within, centres, draws.spread, out=shares)
            return shares

        return repeated(estimates.tape, self.resamples, share)

    def _repeat(self, estimates: Estimates, resample: Resampler, keep: Callable[[Estimates], Tile]) -> Tile:
        """[k, resample]: what `keep` takes from each resample's estimates."""
        stream = estimates.frame.stream(*self.scheme.purpose(self.resamples))
        return repeated(
            estimates.tape, self.resamples, lambda body, turn: keep(estimates.on(resample(stream, body, turn)))
        )

    def _draws(self, estimates: Estimates) -> Draws:
        def build() -> Draws:
            stream = partial(estimates.frame.stream, *self.scheme.purpose(self.resamples))
            values = self.scheme.quick_draws(estimates, stream, self.resamples)
            if values is None:
                values = draws_of(estimates, partial(self.scheme.resample, estimates, stream()), self.resamples)
            return Draws(values, estimates)

        return estimates.once((self.scheme, self.resamples), build)

    def _studentized(self, analysis: Analysis, se: Variance) -> Records:
        estimates = analysis.estimates
        errors, centres = with_errors(se, estimates)[intervals.SE, :, 0], (estimates.values, estimates.status)
        pivots = ranked = self._pivots(analysis, se, errors)
        if self.interval.folded:
            ranked = Program(estimates.tape, self.resamples).columns([apply("abs", column_in(one)) for one in pivots])
        records = Draws(ranked, estimates).records(analysis, self.interval, centres, errors, estimates.no_rounding())
        records.pivots = pivots
        if not self.is_test:  # a test's limits do not lie about the estimate
            restore_zero_errors(analysis.estimator, estimates, records.cells)
        records.draws = self._draws(estimates).values if analysis.wants_draws else None
        return records

    def _pivots(self, analysis: Analysis, se: Variance, errors: Tile) -> Tile:
        """[t, resample], where the sample's own standard errors are errors [t]."""
        estimates = analysis.estimates
        resample, keep = partial(self.scheme.resample, estimates), partial(t_statistics, se, estimates.values, errors)
        return estimates.once((self.scheme, self.resamples, se), lambda: self._repeat(estimates, resample, keep))

    def asymptotic_variance(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray | None:
        return (self.se or self.scheme).asymptotic(asymptotics, estimator)

    def asymptotic_interval_variance(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray | None:
        """A studentized interval's variance is its error's times the pivots'.

        Where the resamples are as the error assumes, the pivots have variance 1. Where they keep the data's own
        departures, the error cancels and leaves the variance of the draws.
        """
        if self.se and (self.scheme.assumes_the_model or (self.se.by_cluster and not self.scheme.by_cluster)):
            return self.se.asymptotic(asymptotics, estimator)
        return self.scheme.asymptotic(asymptotics, estimator)


def require_of(scheme: Scheme, setting: Setting) -> None:
    """All that the scheme needs of the estimator and the data."""
    needs = (Gives.CLUSTERS if scheme.by_cluster else Gives.INDEPENDENT_ROWS, *scheme.needs)
    known_sigma = " with a known sigma" if scheme.choices.get("sigma") else ""
    setting.require("bootstrap", f"the {scheme.name} bootstrap{known_sigma}", needs)


def usual_studentizer(scheme: Scheme) -> Variance:
    return standard_errors.STANDARD_ERRORS["cr1" if scheme.by_cluster else "hc0"]


def check_studentizer(se: Variance, scheme: Scheme) -> None:
    breaks_clusters = se.by_cluster and not scheme.by_cluster
    is_repeatable = se.on_frequencies and not breaks_clusters if scheme.by_frequencies else se.on_new_responses
    if not is_repeatable:
        problem = f"'{se.name}' cannot studentize the {scheme.name} bootstrap"
        raise OptionError("se", f"{problem}; use {usual_studentizer(scheme).name}")


def as_wild(scheme: Scheme) -> Wild:
    if not isinstance(scheme, Wild):
        wild = " or ".join(name for name, other in SCHEMES.items() if isinstance(other, Wild))
        raise OptionError("impose_null", f"'impose_null' goes with the {wild} bootstrap, not {scheme.name}")
    return scheme


def t_statistics(se: Variance, centres: Tile, sample_errors: Tile, estimates: Estimates) -> Tile:
    variances, pivots = se.of(estimates), estimates.tape.values(len(centres))
    estimates.tape.call(
        bootstrap.pivots,
        estimates=estimates.values,
        variances=variances.values,
        scale=variances.scale,
        multiplier=variances.multiplier,
        variance_status=variances.status,
        centres=centres,
        sample_errors=sample_errors,
        out=pivots,
    )
    return pivots


@dataclass(frozen=True)
class NullImposed(Bootstrap):
    """Each target's resamples are drawn around the least-squares fit that satisfies its hypothesis."""

    is_test = True

    def settled(self, setting: Setting) -> Self:
        as_wild(self.scheme)
        settled = super().settled(setting)
        if not settled.se or Gives.LINEAR_TARGETS not in setting.gives:
            problem = "'impose_null' is a studentized test of targets that are linear in the coefficients"
            raise OptionError("impose_null", problem)
        return settled

    def _pivots(self, analysis: Analysis, se: Variance, errors: Tile) -> Tile:
        estimates, tape = analysis.model_estimates, analysis.sample.tape
        keep = partial(t_statistics, se, tape.constant(analysis.hypothesis), errors)
        pivots = tape.columns(len(errors), self.resamples)
        for t, column in enumerate(pivots):
            tape.call(linalg.copy, self._repeat(estimates, self._under_the_null(analysis, t), keep)[t], column)
        return pivots

    def _under_the_null(self, analysis: Analysis, t: int) -> Resampler:
        estimates, scheme = analysis.model_estimates, as_wild(self.scheme)
        residuals = restricted_residuals(estimates, t, number_in(estimates.values, t) - float(analysis.hypothesis[t]))
        return lambda stream, body, turn: scheme.around(residuals, estimates, stream, body)


def restricted_residuals(estimates: ModelEstimates, t: int, distance: Node) -> Tile:
    """[n], of the fit in which target t is lower by so much: e + X inv(X'X) g' distance / (g inv(X'X) g')."""
    fit, tape, solved = estimates.fit, estimates.tape, estimates.solved(Bread.EXPECTED)
    along = tape.columns(fit.n)
    tape.call(linalg.combine, fit.x, solved.directions[t], along)
    step = distance / number_in(solved.variances, t)
    return Program(tape, fit.n).column(column_in(fit.residuals) + column_in(along) * step)

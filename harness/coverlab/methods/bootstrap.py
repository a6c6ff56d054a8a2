"""Bootstrap intervals: any scheme with any interval."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from coverlab.experiment.document import Field, option
from coverlab.expressions.graph import variable
from coverlab.expressions.program import Program
from coverlab.methods.base import Analysis, Limits, Method, Setting
from coverlab.methods.schemes import BY_WEIGHTS, SCHEMES, WILD, WILD_WEIGHTS, Scheme
from coverlab.methods.variances import StandardError, jackknife
from coverlab.methods.wald import critical_values, wald_limits
from coverlab.models.estimates import Estimates, repeated
from coverlab.models.statistics import sort_columns
from coverlab_kernels import bootstrap, intervals, linalg, sorting
from coverlab_kernels.tape import Tape, Tile

MOST_RESAMPLES = 10**7
_GOES_WITH = {"weights": WILD, "impose_null": WILD, "concentration": ("bayesian",), "sigma": ("parametric",)}


class Draws:
    """values [t, draw] and their standard deviations [t]."""

    def __init__(self, values: Tile, estimates: Estimates) -> None:
        self.tape, self.values, self.spread = estimates.tape, values, estimates.tape.values(len(values))
        self.tape.call(bootstrap.spread, values, estimates.values, self.spread)
        self._sorted: tuple[Tile, Tile | None, Tile] | None = None

    def _in_order(self, tail: float) -> tuple[Tile, Tile | None, Tile]:
        """As far into each tail as that. Only a short tail is quicker to find than the whole order."""
        tape, (count, size) = self.tape, self.values.shape[:2]
        if self._sorted is None or (self._sorted[1] is not None and tail == 1):
            kept = sorting.room(int((size + 1) * tail) + 1)
            if tape.eager or 8 * kept > size:
                ordered, counts = sort_columns(tape, self.values)
                self._sorted = ordered, None, counts
            else:
                self._sorted = tape.values(count, kept), tape.values(count, kept), tape.values(count)
                tape.call(sorting.sort_tails, self.values, *self._sorted, tape.values(kept))
        return self._sorted

    def limits(
        self, analysis: Analysis, interval: str, centres: Tile, errors: Tile, acceleration: Tile | None
    ) -> Limits:
        cells, tails = (
            analysis.cells(),
            np.column_stack([(1 - np.array(analysis.levels)) / 2, critical_values(analysis.levels)]),
        )
        draws = (
            bootstrap.INTERVALS.index(interval),
            self.values,
            *self._in_order(tails[:, 0].max() if acceleration is None else 1),
        )
        lost = self.tape.values(*cells.shape[1:3])
        self.tape.call(
            bootstrap.limits, *draws, centres, errors, acceleration, analysis.estimates.status, tails, cells, lost
        )
        return Limits(cells, lost, draws=self.values)


class Bootstrap(Method):
    OPTIONS = ("interval", "resamples", "se", *_GOES_WITH)
    extra = "failed_resamples"

    def __init__(self, options: Mapping[str, Field], setting: Setting) -> None:
        asked, number = options["bootstrap"], setting.scenario.number
        name, groups = asked.word(SCHEMES, "bootstrap"), setting.process.clusters
        for key in _GOES_WITH.keys() & options.keys():
            if name not in _GOES_WITH[key]:
                raise options[key].error(f"'{key}' goes with the {' or '.join(_GOES_WITH[key])} bootstrap, not {name}")
        _check(name, asked, options, setting)
        detail: str | float | None = None
        if name in WILD:
            detail = options["weights"].word(WILD_WEIGHTS) if "weights" in options else "rademacher"
        elif given := options.get("concentration") or options.get("sigma"):
            detail = number(given).number(0)
        count = number(options["resamples"]).integer(2, MOST_RESAMPLES) if "resamples" in options else 999
        self.scheme = Scheme(
            name, count, groups if "cluster" in name else None, 1.0 if name == "bayesian" and not detail else detail
        )
        self.null_imposed = "impose_null" in options and options["impose_null"].flag()
        default = "studentized" if self.null_imposed else "percentile"
        self.interval = options["interval"].word(bootstrap.INTERVALS) if "interval" in options else default
        self.se = self._error(options, setting) if self.interval == "studentized" else None
        if "se" in options and not self.se:
            raise options["se"].error("'se' goes with 'interval: studentized'")
        self.work = count * (1.5 if self.se else 1)
        if self.null_imposed:
            if not self.se or not setting.model(asked, "impose_null").targets.linear:
                raise options["impose_null"].error(
                    "'impose_null' is a studentized test of targets that are linear in the coefficients"
                )
            self.only = ("truth", "rejection", "failed", self.extra)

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
        estimates, stream = analysis.estimates, analysis.sample.stream(*self.scheme.purpose)
        return repeated(
            estimates.tape,
            self.scheme.count,
            lambda body, turn: keep(self.scheme.resample(estimates, stream, body, turn, residuals), body),
        )

    def _draws(self, analysis: Analysis) -> Draws:
        estimates, scheme = analysis.estimates, self.scheme

        def build() -> Draws:
            stream, quick = partial(analysis.sample.stream, *scheme.purpose), None
            if scheme.name == "pairs":
                quick = estimates.resampled_pairs(stream, scheme.count)
            if quick is None and scheme.name in BY_WEIGHTS and not scheme.in_logarithms:
                quick = estimates.reweighted(lambda body: scheme.group(estimates.n, stream(), body), scheme.count)
            return Draws(self._repeat(analysis, lambda again, _: again.values) if quick is None else quick, estimates)

        return estimates.once(scheme, build)

    def attach(self, analysis: Analysis) -> Limits:
        estimates = analysis.estimates
        if self.se is None:
            draws = self._draws(analysis)
            acceleration = jackknife(estimates, self.scheme.clusters)[2] if self.interval == "bca" else None
            return draws.limits(analysis, self.interval, estimates.values, draws.spread, acceleration)
        ones = np.ones(len(analysis.levels))
        errors = wald_limits(analysis, estimates.values, self.se.variance(estimates), ones).cells[intervals.SE, :, 0]
        pivots = (
            self._under_null(analysis, errors)
            if self.null_imposed
            else self._pivots(analysis, estimates.values, errors)
        )
        limits = Draws(pivots, estimates).limits(analysis, self.interval, estimates.values, errors, None)
        limits.draws = self._draws(analysis).values if analysis.wants_draws else None
        return limits

    def _pivots(self, analysis: Analysis, centres: Tile, errors: Tile, residuals: Tile | None = None) -> Tile:
        def keep(again: Estimates, body: Tape) -> Tile:
            assert self.se
            variance, found = self.se.variance(again), body.values(len(centres))
            body.call(bootstrap.pivots, again.values, *variance.parts, variance.status, centres, errors, found)
            return found

        return self._repeat(analysis, keep, residuals)

    def _under_null(self, analysis: Analysis, errors: Tile) -> Tile:
        """Each target's pivots, around the least-squares fit that satisfies its hypothesis."""
        estimates, tape = analysis.fitted, analysis.sample.tape
        fit, (directions, lengths), nulls = estimates.fit, estimates.solved(True), tape.constant(analysis.hypothesis)
        pivots = tape.columns(len(nulls), self.scheme.count)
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
        name, detail = self.scheme.name, self.scheme.detail
        if name in ("parametric", "residual"):
            return (
                None if self.se else limits["unit"] * detail**2 if isinstance(detail, float) else limits.get("fisher")
            )
        if name == "bayesian":
            return None if self.se else limits["sandwich"] / float(detail or 1)
        return limits["cluster" if self.scheme.clusters else "sandwich"]


def _check(name: str, asked: Field, options: Mapping[str, Field], setting: Setting) -> None:
    groups, what = setting.process.clusters, f"the {name} bootstrap"
    if setting.estimand is None:
        raise asked.error(f"{what} needs a model or a statistic")
    if "cluster" in name and not (groups and len(groups) > 1):
        raise asked.error(f"{what} needs at least two clusters: 'cluster_size' in a study, 'cluster' for a table")
    if name in ("residual", *WILD) or "sigma" in options:
        setting.model(asked, what + " with a known sigma" * ("sigma" in options), least_squares=True)
    if name == "parametric" and not setting.model(asked, what).family.full.law:
        raise asked.error(f"{what} draws from the fitted family, and a log-density alone does not say how")
    if setting.process.n <= setting.estimand.size and "sigma" not in options:
        raise asked.error(f"{what} needs more rows ({setting.process.n}) than parameters ({setting.estimand.size})")

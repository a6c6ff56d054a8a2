"""An estimate plus and minus a critical value times its standard error."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from scipy import special

from coverlab.estimators.model import Model
from coverlab.experiment.document import Field
from coverlab.expressions.graph import variable
from coverlab.expressions.program import Program
from coverlab.inference.base import Analysis, Limits, Method, Setting
from coverlab.inference.boundary import with_limits
from coverlab.inference.rounding import Rounding, no_rounding
from coverlab.inference.variances import MODEL_BASED, StandardError, Variance
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import intervals


def critical_values(levels: Sequence[float], df: float | np.ndarray = np.inf) -> np.ndarray:
    tails = (1 - np.array(levels)) / 2
    return abs(special.ndtri(tails) if np.all(df == np.inf) else special.stdtrit(df, tails))


@lru_cache
def _t_series(levels: tuple[float, ...]) -> np.ndarray:
    """For `intervals.t_critical`; good to 1e-11 at the usual levels."""
    nodes = np.polynomial.chebyshev.chebpts1(48)
    values = np.log([np.maximum(critical_values(levels, 2 / (x + 1)), 1e-300) for x in nodes])
    return np.ascontiguousarray(np.polynomial.chebyshev.chebfit(nodes, values, 47).T)


def wald_limits(
    analysis: Analysis, values: Tile, variance: Variance, critical: np.ndarray | Tile, rounding: Rounding | None = None
) -> Limits:
    """`critical` is [level], or a tile [target, level]."""
    tape, cells = analysis.sample.tape, analysis.cells()
    if not isinstance(critical, Tile):
        critical = tape.constant(np.broadcast_to(critical, cells.shape[1:3]))
    tape.call(
        intervals.wald,
        estimates=values,
        variances=variance.values,
        scale=variance.scale,
        multiplier=variance.times,
        critical=critical,
        estimate_status=analysis.estimates.status,
        variance_status=variance.status,
        out=cells,
    )
    rounding = rounding or no_rounding(analysis.estimates)
    tape.call(intervals.discard_rounding, rounding.noise, rounding.precision, cells)
    return Limits(cells)


def with_noise(analysis: Analysis, variance: Variance, noise: tuple[Tile, float]) -> Variance:
    """The variance of a fitted mean, plus that of a new observation."""
    tape, count = analysis.sample.tape, len(variance.values)
    own, scale, more = variable("own", per_row=True), variable("scale"), variable("noise")
    column, total = tape.columns(count), tape.columns(count)
    tape.call(linalg.copy, variance.values, column)
    program = Program(tape, count, {own: column, scale: variance.scale, more: noise[0]})
    program.write([(own * scale * variance.times + more * noise[1], total)])
    return Variance(total, tape.constant([1.0]), 1.0, variance.status)


class Wald(Method):
    OPTIONS = ("reference", "variance", "sigma")
    predicts = has_joint = True

    def __init__(self, options: Mapping[str, Field], setting: Setting) -> None:
        self.se = se = StandardError.of(options["se"], options, setting)
        estimand = setting.estimand
        assert estimand
        self.gaussian = isinstance(estimand, Model) and estimand.family.least_squares
        student = self.gaussian or (se.kind == "fisher" and not isinstance(estimand, Model))
        self.reference = "t" if se.clusters or (student and not isinstance(se.dispersion, float)) else "normal"
        self.df = len(se.clusters) - 1 if se.clusters else setting.process.n - estimand.size
        self.work = 0.3 + se.refits(setting)
        if setting.predicting:
            setting.model(options["se"], "a prediction interval from standard errors", least_squares=True)
        if given := options.get("reference"):
            self.reference = given.word(("normal", "t", "bell_mccaffrey"))
            if self.reference == "t" and self.df < 1:
                raise given.error("the t reference needs more rows than parameters")
            if self.reference == "bell_mccaffrey":
                setting.model(given, "the Bell-McCaffrey reference", least_squares=True)
                if setting.predicting:
                    raise given.error("the Bell-McCaffrey reference is not defined for a new observation")
                if se.kind in (*MODEL_BASED, "jackknife"):
                    raise given.error(
                        f"the Bell-McCaffrey reference is for a sandwich such as hc2 or cr2, not {se.kind}"
                    )
                self.work += 2

    def attach(self, analysis: Analysis) -> Limits:
        estimates, tape = analysis.estimates, analysis.sample.tape
        variance = self.se.variance(estimates)
        if analysis.predicting:
            variance = with_noise(analysis, variance, self.se.dispersion_of(analysis.fitted))
        if self.reference != "bell_mccaffrey":
            critical = critical_values(analysis.levels, self.df if self.reference == "t" else np.inf)
        else:
            df, critical = (
                self.se.bell_mccaffrey(analysis.fitted),
                tape.values(len(analysis.labels), len(analysis.levels)),
            )
            shared = tape if self.se.clusters else analysis.fitted.target_tape
            shared.call(intervals.t_critical, df, _t_series(analysis.levels), critical)
        return wald_limits(analysis, with_limits(estimates)[0], variance, critical, self.se.rounding(estimates))

    def limit(self, limits: Mapping[str, np.ndarray]) -> np.ndarray | None:
        return self.se.limit(limits, self.gaussian)

    def joint(self, analysis: Analysis, whole: Model, truth: np.ndarray) -> Tile:
        tape, fitted, zeros = analysis.sample.tape, analysis.fitted, np.zeros(len(truth))
        estimates = fitted.once("pairs", lambda: fitted.standardised_pairs(whole.targets, truth))
        found, variance = tape.values(1), self.se.variance(estimates)
        tape.call(
            intervals.joint_wald,
            estimates=estimates.values,
            truth=zeros,
            variances=variance.values,
            scale=variance.scale,
            multiplier=variance.times,
            out=found,
        )
        return found

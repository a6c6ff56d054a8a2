"""An estimate plus and minus a critical value times its standard error."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from coverlab.estimators.estimates import Estimates, Rounding
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.model import Model
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.expressions.graph import Node, constant
from coverlab.expressions.program import Program, column_in, number_in
from coverlab.inference import standard_errors
from coverlab.inference.asymptotics import Asymptotics
from coverlab.inference.base import Analysis, Inference, Records, Setting
from coverlab.inference.options import OptionError
from coverlab.inference.satterthwaite import SATTERTHWAITE, check_satterthwaite, satterthwaite_df, takes_satterthwaite
from coverlab.inference.variances import ModelBased, Variance, Variances
from coverlab.inference.welch import check_welch, welch_df
from coverlab.inference.written_errors import WrittenError
from coverlab.inference.zero_errors import restore_zero_errors
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import intervals


def critical_values(levels: Sequence[float], df: float | np.ndarray = math.inf) -> np.ndarray:
    """Two-sided, from the t distribution or the normal."""
    tails = (1 - np.array(levels)) / 2
    return abs(special.ndtri(tails) if np.all(df == math.inf) else special.stdtrit(df, tails))


@lru_cache
def _t_series(levels: tuple[float, ...]) -> np.ndarray:
    """For `intervals.t_critical`; good to 1e-11 at the usual levels."""
    nodes = np.polynomial.chebyshev.chebpts1(48)
    shares, series = (nodes + 1) / 2, []
    for inverse_df in (shares, 1 + shares * (1 / intervals.LEAST_DF - 1)):
        values = np.log([np.maximum(critical_values(levels, 1 / one), 1e-300) for one in inverse_df])
        series.append(np.polynomial.chebyshev.chebfit(nodes, values, 47).T)
    return np.ascontiguousarray(np.stack(series, axis=-1))


def _t_for_each_target(analysis: Analysis, tape: Tape, df: Tile) -> Tile:
    critical = tape.values(len(analysis.labels), len(analysis.levels))
    tape.call(intervals.t_critical, df, _t_series(analysis.levels), critical)
    return critical


def t_critical(analysis: Analysis, *df: Node) -> np.ndarray | Tile:
    """From one df, or one for each target: an array if they are the same in every replicate, and else a tile."""
    if all(one.op == "constant" for one in df):
        return critical_values(analysis.levels, np.array([[one.value] for one in df]))
    by_target = df * len(analysis.labels) if len(df) == 1 else df
    return _t_for_each_target(analysis, analysis.sample.tape, analysis.evaluation.numbers(by_target))


class Degrees(NamedTuple):
    """Of freedom: one for all the targets, or a tile [t] that steps on `tape` fill."""

    values: Node | Tile
    tape: Tape

    @property
    def first(self) -> Node:
        return self.values if isinstance(self.values, Node) else number_in(self.values)


def _infinite(estimator: Estimator | None, estimates: Estimates, se: Variance) -> Degrees:
    return Degrees(constant(math.inf), estimates.tape)


def _residual(estimator: Estimator | None, estimates: Estimates, se: Variance) -> Degrees:
    return Degrees(se.df(estimates), estimates.tape)


def _welch(estimator: Estimator | None, estimates: Estimates, se: Variance) -> Degrees:
    assert isinstance(estimator, Model) and isinstance(estimates, ModelEstimates)
    return Degrees(welch_df(estimator, estimates), estimates.tape)


def _bell_mccaffrey(estimator: Estimator | None, estimates: Estimates, se: Variance) -> Degrees:
    assert isinstance(estimates, ModelEstimates)
    return Degrees(se.satterthwaite(estimates), estimates.tape if se.by_cluster else estimates.target_tape)


def _satterthwaite(estimator: Estimator | None, estimates: Estimates, se: Variance) -> Degrees:
    return Degrees(satterthwaite_df(estimates, se), estimates.tape)


@dataclass(frozen=True)
class Reference:
    degrees: Callable[[Estimator | None, Estimates, Variance], Degrees]
    needs: tuple[Gives, ...] = ()
    by_satterthwaite: bool = False
    """Then each target has its own degrees of freedom."""
    check: Callable[[Setting, Variance], None] = lambda setting, se: None
    """Raises an `OptionError` for anything else that it needs."""


REFERENCES = {
    "normal": Reference(_infinite),
    "t": Reference(_residual, (Gives.SPARE_ROWS,)),
    "bell_mccaffrey": Reference(_bell_mccaffrey, (Gives.MODEL, Gives.LEAST_SQUARES), by_satterthwaite=True),
    "welch": Reference(_welch, (Gives.MODEL, Gives.LEAST_SQUARES, Gives.NO_WEIGHTS), True, check_welch),
    SATTERTHWAITE: Reference(_satterthwaite, (Gives.RANDOM_INTERCEPT,), True, check_satterthwaite),
}


def wald_cells(tape: Tape, values: Tile, statuses: Tile, variances: Variances, critical: np.ndarray | Tile) -> Tile:
    """[FIELDS, target, level]. `critical` is a tile [target, level], or an array that broadcasts to that."""
    if not isinstance(critical, Tile):
        critical = tape.constant(np.broadcast_to(critical, (len(values), critical.shape[-1])))
    cells = tape.values(len(intervals.FIELDS), *critical.shape[:2])
    tape.call(
        intervals.wald,
        estimates=values,
        variances=variances.values,
        scale=variances.scale,
        multiplier=variances.multiplier,
        critical=critical,
        estimate_status=statuses,
        variance_status=variances.status,
        out=cells,
    )
    return cells


def wald_records(
    estimates: Estimates,
    values: Tile,
    variances: Variances,
    critical: np.ndarray | Tile,
    rounding: Rounding | None = None,
) -> Records:
    """`wald_cells` of values with the estimates' statuses, without the errors that are only rounding."""
    cells = wald_cells(estimates.tape, values, estimates.status, variances, critical)
    rounding = rounding or estimates.no_rounding()
    estimates.tape.call(intervals.discard_rounding, rounding.noise, rounding.precision, cells)
    return Records(cells)


def with_errors(se: Variance, estimates: Estimates) -> Tile:
    """[FIELDS, target, 1]: the estimates with their standard errors, as in any interval."""
    return wald_records(estimates, estimates.values, se.of(estimates), np.ones(1), se.rounding(estimates)).cells


def t_ratios(records: np.ndarray, hypothesis: np.ndarray) -> np.ndarray:
    """Without their signs, from records [field, ...]."""
    distance, se = abs(records[intervals.ESTIMATE] - hypothesis), records[intervals.SE]
    return np.where((distance == 0) & (se == 0), 0.0, distance / se)


def of_new_observations(tape: Tape, of_means: Variances, dispersion: Node) -> Variances:
    """The variance of each fitted mean, plus a new observation's own."""
    count = len(of_means.values)
    values = tape.columns(count)
    tape.call(linalg.copy, of_means.values, values)
    total = Program(tape, count).column(column_in(values) * of_means.factor + dispersion)
    return Variances.of(tape, total, status=of_means.status)


@dataclass(frozen=True)
class Wald(Inference):
    se: Variance
    reference: str = ""
    df: tuple[Node, ...] = ()
    """The user's own, for each target."""

    @property
    def predicts(self) -> bool:
        return not isinstance(self.se, WrittenError)

    @property
    def has_joint(self) -> bool:
        return not isinstance(self.se, WrittenError)

    @property
    def by_cluster(self) -> bool:
        return self.se.by_cluster

    def settled(self, setting: Setting) -> Self:
        se = standard_errors.settled(self.se, setting)
        se = se.with_df(self.df, setting) if self.df else se
        if self.df and self.reference not in ("", "t"):
            raise OptionError("df", f"'df' is for a t reference, not {self.reference}")
        name = self.reference or ("t" if self.df or se.goes_with_t(setting) else "normal")
        if not self.df and takes_satterthwaite(self.reference, se, setting):
            name = SATTERTHWAITE
        reference = REFERENCES[name]
        if setting.predicting:
            needs = Gives.MODEL, Gives.LEAST_SQUARES, Gives.NO_WEIGHTS
            setting.require("se", "a prediction interval from standard errors", needs)
        setting.require("reference", f"the {name} reference", reference.needs)
        reference.check(setting, se)
        if reference.by_satterthwaite and setting.predicting:
            raise OptionError("reference", f"the {name} reference is not defined for a new observation")
        if reference.by_satterthwaite and name != SATTERTHWAITE and not se.has_satterthwaite:
            raise OptionError("reference", f"the {name} reference is for a sandwich such as hc2 or cr2, not {se.name}")
        return replace(self, se=se, reference=name)

    @property
    def choices(self) -> Mapping[str, object]:
        return {"se": self.se.name, **self.se.choices, "reference": self.reference}

    def work(self, setting: Setting) -> float:
        return self.se.refits(setting) + (2.3 if REFERENCES[self.reference].by_satterthwaite else 0.3)

    @property
    def has_linear_shortcut(self) -> bool:
        return self.se.leaves_out

    def attach(self, analysis: Analysis) -> Records:
        estimates = analysis.estimates
        variances = self.se.of(estimates)
        if analysis.predicting:
            noise = self.se if isinstance(self.se, ModelBased) else standard_errors.FISHER
            variances = of_new_observations(estimates.tape, variances, noise.dispersion(analysis.model_estimates.fit))
        values, _ = estimates.at_the_boundary
        records = wald_records(estimates, values, variances, self._critical(analysis), self.se.rounding(estimates))
        if self.se.from_residuals:
            restore_zero_errors(analysis.estimator, estimates, records.cells)
        for written in filter(None, (self.df, self.se.nodes)):
            for node, statuses in zip(written, records.cells[intervals.STATUS], strict=True):
                analysis.evaluation.inherit_statuses([node], statuses)
        return records

    def degrees(self, estimator: Estimator | None, estimates: Estimates) -> Degrees:
        """Of the first target, if the user gave each its own."""
        if self.df:
            return Degrees(self.df[0], estimates.tape)
        return REFERENCES[self.reference].degrees(estimator, estimates, self.se)

    def _critical(self, analysis: Analysis) -> np.ndarray | Tile:
        if self.df:
            return t_critical(analysis, *self.df)
        df, tape = self.degrees(analysis.estimator, analysis.estimates)
        return t_critical(analysis, df) if isinstance(df, Node) else _t_for_each_target(analysis, tape, df)

    def evidence(self, records: np.ndarray, hypothesis: np.ndarray) -> np.ndarray:
        return t_ratios(records, hypothesis)

    def asymptotic_variance(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray | None:
        return self.se.asymptotic(asymptotics, estimator)

    def asymptotic_interval_variance(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray | None:
        """The user's own degrees of freedom need not grow with n."""
        return None if self.df else self.asymptotic_variance(asymptotics, estimator)

    def joint(self, analysis: Analysis, whole: Model, truth: np.ndarray) -> tuple[Tile, Tile]:
        tape, estimates, size = analysis.sample.tape, analysis.model_estimates, len(truth)
        pairs = estimates.once("pairs", lambda: estimates.standardised_pairs(whole.targets, truth))
        variances, statistic = self.se.of(pairs), tape.values(1)
        tape.call(
            intervals.joint_wald,
            estimates=pairs.values,
            truth=np.zeros(size),
            variances=variances.values,
            scale=variances.scale,
            multiplier=variances.multiplier,
            out=statistic,
        )
        return statistic, estimates.fit.status

"""Variances that take the clusters as independent, and not the rows. They go with t on G - 1 degrees of freedom."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from coverlab.estimators.estimates import Bread, Estimates, Rounding
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.exchangeable import ExchangeableEstimates
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.expressions.graph import ONE, Node, constant
from coverlab.expressions.program import Program, number_in
from coverlab.expressions.resolve import fill
from coverlab.inference.asymptotics import Asymptotics, Meat
from coverlab.inference.base import Setting
from coverlab.inference.timeline import sums_by
from coverlab.inference.two_way import TwoWaySandwich
from coverlab.inference.variances import Variance, Variances, cross_products, jackknife, takes_refits
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import clusters


class Adjusted(NamedTuple):
    variances: Tile
    df: Tile
    """Bell and McCaffrey's."""


@dataclass(frozen=True, kw_only=True)
class ClusterSandwich(Variance):
    """`factor` times the sum of the clusters' squared influences."""

    factor: str = "1"
    """In the clusters G, the rows n and the parameters p."""

    by_cluster = has_satterthwaite = True

    @property
    def needs(self) -> tuple[Gives, ...]:
        return Gives.INFLUENCES, Gives.CLUSTERS, Gives.SPARE_ROWS

    def suited_to(self, setting: Setting) -> Variance:
        if len(setting.ways) == 2:
            return TwoWaySandwich(name=self.name, factor=self.factor, ways=(setting.ways[0], setting.ways[1]))
        return self

    def _scaled(self, estimates: Estimates, values: Tile) -> Variances:
        rows = estimates.rows
        factor = fill(self.factor, G=rows.cluster_count, n=rows.count, p=constant(estimates.p))
        return Variances.of(estimates.tape, values, factor)

    def compute(self, estimates: Estimates) -> Variances:
        tape, rows, sums = estimates.tape, estimates.rows, estimates.tape.values(len(estimates.values))
        assert rows.clusters
        in_order = partial(rows.clusters.side_by_side, tape)
        for part in estimates.influences(Bread.EXPECTED):
            tape.call(
                clusters.cluster_sandwich,
                columns=in_order(part.columns),
                scores=in_order(part.scores),
                directions=part.directions,
                frequencies=None if rows.frequencies is None else in_order(rows.frequencies),
                starts=rows.clusters.starts,
                variances=sums[part.targets],
            )
        return self._scaled(estimates, sums)

    def asymptotic(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray:
        return asymptotics[Meat.CLUSTERS, Bread.EXPECTED]

    def products(self, estimates: Estimates) -> Tile:
        tape, rows = estimates.tape, estimates.rows
        assert rows.clusters and rows.frequency is ONE
        return cross_products(tape, sums_by(tape, estimates.influence_columns(Bread.EXPECTED), rows.clusters))

    def goes_with_t(self, setting: Setting) -> bool:
        return True

    def df(self, estimates: Estimates) -> Node:
        return estimates.rows.cluster_count - 1

    def satterthwaite(self, estimates: ModelEstimates) -> Tile:
        return _bell_mccaffrey(estimates, inverse_roots=0)


@dataclass(frozen=True, kw_only=True)
class AdjustedSandwich(ClusterSandwich):
    """With each cluster's residuals times the inverse root of I - H_gg, its block of the hat matrix."""

    inverse_roots: int = 1
    """How many times."""

    on_frequencies = False

    @property
    def needs(self) -> tuple[Gives, ...]:
        return Gives.MODEL, Gives.CLUSTER_LEVERAGES, Gives.COEFFICIENTS_ALONE, Gives.CLUSTERS, Gives.SPARE_ROWS

    def compute(self, estimates: Estimates) -> Variances:
        assert isinstance(estimates, ModelEstimates)
        return self._scaled(estimates, _adjusted_variances(estimates, self.inverse_roots))

    def products(self, estimates: Estimates) -> Tile:
        assert isinstance(estimates, ModelEstimates)
        influences = estimates.tape.columns(len(estimates.values), len(estimates.rows.clusters or ()))
        _adjusted_variances(estimates, self.inverse_roots, influences)
        return cross_products(estimates.tape, influences)

    def satterthwaite(self, estimates: ModelEstimates) -> Tile:
        return _bell_mccaffrey(estimates, self.inverse_roots)


@dataclass(frozen=True, kw_only=True)
class ClusterJackknife(AdjustedSandwich):
    """(G - 1) / G times the sum of the squared changes without each cluster. Least squares has it as a sandwich."""

    factor: str = "(G - 1) / G"
    inverse_roots: int = 2

    leaves_out = True

    @property
    def needs(self) -> tuple[Gives, ...]:
        return Gives.DELETIONS, Gives.NO_TOTAL, Gives.CLUSTERS, Gives.SPARE_ROWS

    def compute(self, estimates: Estimates) -> Variances:
        if estimates.linear_in_the_response:
            return super().compute(estimates)
        if estimates.may_be_a_total:
            return Variances.of(estimates.tape, _allowing_for_totals(estimates))
        return Variances.of(estimates.tape, jackknife(estimates, by_cluster=True).about_the_estimate)

    def asymptotic(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray:
        """Refits follow the observed information, whatever the family expects."""
        return asymptotics[Meat.CLUSTERS, Bread.OBSERVED]

    def products(self, estimates: Estimates) -> Tile:
        if estimates.linear_in_the_response:
            return super().products(estimates)
        return cross_products(estimates.tape, estimates.deletions(estimates.rows.clusters))

    def refits(self, setting: Setting) -> int:
        return len(setting.process.clusters or ()) if takes_refits(setting) else 0

    def rounding(self, estimates: Estimates) -> Rounding:
        return estimates.rounding(0 if estimates.linear_in_the_response else len(estimates.rows.clusters or ()))


def _allowing_for_totals(estimates: Estimates) -> Tile:
    """[t]. Without a cluster a total falls whichever is left out, and that common part of the changes is no error.

    A total is told by its `drift` when every cluster is there twice, which for a mean is only rounding, and for a
    small-sample correction is small beside both the estimate and its error. With a third copy it goes on, as even a
    logarithm does, where a shrinkage estimator levels off. Its variance is G / (G - 1) times the changes' sum of
    squares about their mean, which is exact for a sum.
    """
    variances = jackknife(estimates, by_cluster=True)
    doubled, tripled = estimates.with_copies(2), estimates.with_copies(3)
    stays = "abs(drift) <= min(sqrt(centred), abs(estimate) / 2 + 1e-6 * sqrt(centred))"
    formulas = [
        fill(
            f"where({stays} or further * drift < 0.55 * drift^2, usual, centred * (G / (G - 1))^2)",
            drift=number_in(doubled[t]) - number_in(estimates.values, t),
            further=number_in(tripled[t]) - number_in(doubled[t]),
            estimate=number_in(estimates.values, t),
            usual=number_in(variances.about_the_estimate, t),
            centred=number_in(variances.about_the_mean, t),
            G=estimates.deletable.cluster_count,
        )
        for t in range(len(doubled))
    ]
    return Program(estimates.tape, 1).numbers(formulas)


def _whitened(estimates: ModelEstimates) -> dict[str, Tile]:
    """With each cluster's rows side by side."""
    (z, white), groups = estimates.whitened, estimates.fit.rows.clusters
    assert groups
    return {"z": estimates.once("z by cluster", lambda: groups.side_by_side(estimates.tape, z)), "white": white}


def _of_correlated_rows(estimates: ExchangeableEstimates, inverse_roots: int) -> Adjusted:
    def build() -> Adjusted:
        adjusted = Adjusted(*estimates.tape.values(2, len(estimates.values)))
        estimates.adjust(inverse_roots > 0, None, *adjusted)
        return adjusted

    return estimates.once(("adjusted", inverse_roots), build)


def _adjusted_variances(estimates: ModelEstimates, inverse_roots: int, influences: Tile | None = None) -> Tile:
    """[t]. Also fills the clusters' adjusted influences [t, cluster], if they are wanted."""
    tape, fit, (variances, df) = estimates.tape, estimates.fit, estimates.tape.values(2, len(estimates.values))
    assert fit.rows.clusters
    if isinstance(estimates, ExchangeableEstimates):
        if influences is None:
            return _of_correlated_rows(estimates, inverse_roots).variances
        estimates.adjust(True, influences, variances, df)
        return variances
    tape.call(
        clusters.adjusted_sandwich,
        columns=fit.rows.clusters.side_by_side(tape, fit.x),
        scores=fit.rows.clusters.side_by_side(tape, fit.scores[0]),
        root=fit.expected_root,
        **_whitened(estimates),
        starts=fit.rows.clusters.starts,
        inverse_roots=inverse_roots,
        influences=influences,
        variances=variances,
    )
    return variances


def _bell_mccaffrey(estimates: ModelEstimates, inverse_roots: int) -> Tile:
    """Degrees of freedom [t]."""
    if isinstance(estimates, ExchangeableEstimates):
        return _of_correlated_rows(estimates, inverse_roots).df
    assert estimates.rows.clusters
    df, starts = estimates.tape.values(len(estimates.values)), estimates.rows.clusters.starts
    estimates.tape.call(
        clusters.bell_mccaffrey, **_whitened(estimates), starts=starts, inverse_roots=inverse_roots, df=df
    )
    return df

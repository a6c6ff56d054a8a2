"""The kinds of standard error: each is a bread and a choice of meat."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from coverlab.data.draws import Clusters
from coverlab.estimators.estimates import Estimates, ModelEstimates
from coverlab.estimators.model import Model
from coverlab.experiment.document import Field
from coverlab.expressions.graph import apply, variable
from coverlab.expressions.program import Program
from coverlab.inference.base import Setting, describe
from coverlab.inference.rounding import Rounding, no_rounding, rounding
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import clusters, resampling, sandwich

MODEL_BASED = ("fisher", "observed")
WITH_LEVERAGE = ("hc2", "hc3", "hc4")
CLUSTERED = ("cr0", "cr1", "cr2", "cr3")
KINDS = (*MODEL_BASED, "sandwich", "hc0", "hc1", *WITH_LEVERAGE, "jackknife", *CLUSTERED)


@dataclass
class Variance:
    """values [t] times scale [1] times `times`."""

    values: Tile
    scale: Tile
    times: float
    status: Tile


@dataclass(frozen=True)
class StandardError:
    kind: str
    clusters: Clusters | None = None
    dispersion: str | float = "unbiased"
    """Or "ml", or a known standard deviation."""

    @staticmethod
    def of(asked: Field, options: Mapping[str, Field], setting: Setting) -> "StandardError":
        kind, estimand, groups = asked.word(KINDS, "standard error"), setting.estimand, setting.process.clusters
        if reason := _objection(kind, setting):
            raise asked.error(f"'{kind}' is not defined for {describe(estimand)}: {reason}")
        if kind in CLUSTERED and not (groups and len(groups) > 1):
            raise asked.error(f"'{kind}' needs at least two clusters: 'cluster_size' in a study, 'cluster' for a table")
        dispersion: str | float = "unbiased"
        for key in {"variance", "sigma"} & options.keys():
            given = options[key]
            if kind not in MODEL_BASED or not (isinstance(estimand, Model) and estimand.family.with_dispersion):
                raise given.error(f"'{key}' goes with fisher or observed errors, in a gaussian or gamma regression")
            if dispersion != "unbiased":
                raise given.error("give 'variance' or a known 'sigma', not both")
            dispersion = (
                given.word(("unbiased", "ml")) if key == "variance" else setting.scenario.number(given).number(0)
            )
        if estimand and setting.process.n <= estimand.size and not isinstance(dispersion, float):
            raise asked.error(f"'{kind}' needs more rows ({setting.process.n}) than parameters ({estimand.size})")
        return StandardError(kind, groups if kind in CLUSTERED else None, dispersion)

    def refits(self, setting: Setting) -> int:
        """How many fits it takes."""
        model = setting.estimand
        if not isinstance(model, Model) or (model.family.least_squares and (model.targets.linear or self.clusters)):
            return 0
        return {"jackknife": setting.process.n, "cr3": len(self.clusters or ())}.get(self.kind, 0)

    def variance(self, estimates: Estimates) -> Variance:
        return estimates.once(self, lambda: self._build(estimates))

    def rounding(self, estimates: Estimates) -> Rounding:
        if isinstance(self.dispersion, float):
            return no_rounding(estimates)
        if self.kind not in ("jackknife", "cr3") or (
            isinstance(estimates, ModelEstimates) and estimates.exactly_linear
        ):
            return rounding(estimates)
        return rounding(estimates, len(self.clusters) if self.clusters else estimates.n)

    def _build(self, estimates: Estimates) -> Variance:
        tape, kind, n, p = estimates.tape, self.kind, estimates.n, estimates.p
        found = Variance(tape.values(len(estimates.values)), tape.constant([1.0]), 1.0, tape.values(1))
        if kind in MODEL_BASED and isinstance(estimates, ModelEstimates):
            found.values = estimates.solved(kind == "fisher")[1]
            found.scale, found.times = self.dispersion_of(estimates)
        elif kind == "jackknife":
            found.values = jackknife(estimates, None)[0]
        elif self.clusters:
            self._by_cluster(estimates, self.clusters, found)
        else:
            weights = estimates.weights
            if kind in WITH_LEVERAGE and isinstance(estimates, ModelEstimates):
                weights, found.status = estimates.hc_weights(int(kind[2]))
            elif kind not in ("hc0", "sandwich"):  # for a mean every leverage is 1 / n
                found.times = (n / (n - p)) ** (2 if kind == "hc3" else 1)
            for (columns, scores, directions), targets in estimates.linearised_parts(kind != "sandwich"):
                tape.call(
                    sandwich.sandwich, columns, scores, directions, weights=weights, variances=found.values[targets]
                )
        return found

    def dispersion_of(self, estimates: ModelEstimates) -> tuple[Tile, float]:
        fit, tape = estimates.fit, estimates.tape
        if isinstance(self.dispersion, float) or not fit.family.with_dispersion:
            return tape.constant([1.0]), self.dispersion**2 if isinstance(self.dispersion, float) else 1.0
        if self.dispersion == "unbiased" or fit.family.least_squares:
            return fit.pearson, 1 / (fit.n - fit.p * (self.dispersion == "unbiased"))
        log_shape, dispersion = variable("log shape"), tape.values(1)
        Program(tape, 1, {log_shape: fit.full.theta[fit.p :]}).write([(apply("exp", -log_shape), dispersion)])
        return dispersion, 1.0

    def _by_cluster(self, estimates: Estimates, groups: Clusters, found: Variance) -> None:
        count, n = len(groups), estimates.n
        closed = isinstance(estimates, ModelEstimates) and estimates.exactly_linear
        if self.kind == "cr3" and not closed:
            found.values = jackknife(estimates, groups)[1]
        elif self.kind in ("cr2", "cr3"):
            found.values, found.times = self.adjusted(estimates)[0], (count - 1) / count if self.kind == "cr3" else 1.0
        else:
            for (columns, scores, directions), targets in estimates.linearised_parts(True):
                estimates.tape.call(
                    clusters.cluster_sandwich,
                    columns=columns,
                    scores=scores,
                    directions=directions,
                    counts=estimates.weights,
                    starts=groups.starts,
                    variances=found.values[targets],
                )
            found.times = count / (count - 1) * (n - 1) / (n - estimates.p) if self.kind == "cr1" else 1.0

    def adjusted(self, estimates: Estimates) -> tuple[Tile, Tile]:
        """A leverage-adjusted cluster variance [t], and Bell and McCaffrey's degrees of freedom [t]."""
        assert isinstance(estimates, ModelEstimates) and self.clusters
        tape, fit, count, starts = estimates.tape, estimates.fit, len(estimates.values), self.clusters.starts

        def build() -> tuple[Tile, Tile]:
            variances, df = tape.values(count), tape.values(count)
            tape.call(
                clusters.adjusted_sandwich,
                columns=fit.x,
                scores=fit.scores[0],
                weights=fit.working_weights,
                root=fit.expected_root,
                gradients=estimates.gradients,
                starts=starts,
                kind=int(self.kind[2]),
                variances=variances,
                df=df,
            )
            return variances, df

        return estimates.once(("adjusted", self.kind), build)

    def bell_mccaffrey(self, estimates: ModelEstimates) -> Tile:
        if self.clusters:
            return self.adjusted(estimates)[1]
        fit, tape, df = estimates.fit, estimates.tape, estimates.tape.values(len(estimates.values))
        weights = (
            estimates.hc_weights(int(self.kind[2]))[0] if self.kind in WITH_LEVERAGE else tape.constant(np.ones(fit.n))
        )
        directions = estimates.solved(True)[0]
        estimates.target_tape.call(
            sandwich.bell_mccaffrey, columns=fit.x, root=fit.root, directions=directions, hc=weights, df=df
        )
        return df

    def limit(self, limits: Mapping[str, np.ndarray], gaussian: bool) -> np.ndarray | None:
        """What n times the variance tends to. Refits follow the observed information, whatever the family expects."""
        if isinstance(self.dispersion, float):
            same_bread = gaussian or self.kind == "fisher"
            unit = limits["unit"] if same_bread else limits["unit"] * limits["observed"] / limits["fisher"]
            return unit * self.dispersion**2
        if self.dispersion == "ml" and not gaussian:
            return None
        if self.clusters:
            return limits["cluster_observed" if self.kind == "cr3" else "cluster"]
        if self.kind in ("sandwich", "jackknife"):
            return limits["sandwich"]
        return limits.get(self.kind, limits["hc"])  # on a mean, `fisher` is a sandwich


def jackknife(estimates: Estimates, groups: Clusters | None) -> Tile:
    """[3, t], as `resampling.jackknife` gives it."""

    def build() -> Tile:
        found = estimates.tape.values(3, len(estimates.values))
        estimates.tape.call(resampling.jackknife, estimates.deletions(groups.starts if groups else None), found)
        return found

    return estimates.once(("jackknife", groups is None), build)


def _objection(kind: str, setting: Setting) -> str:
    estimand = setting.estimand
    if kind in ("jackknife", "cr3") or estimand is None:
        return "it needs a model or a statistic" if estimand is None else ""
    if not isinstance(estimand, Model):
        if estimand.quantiles:
            return "a quantile has no formula for its error; use the bootstrap"
        if kind in ("observed", "hc4", "cr2") or (
            kind != "hc1" and kind in ("fisher", *WITH_LEVERAGE) and not estimand.means_only
        ):
            return "use hc0, hc1 or jackknife (on means, also fisher)"
        return ""
    family = estimand.family
    if not family.has_expected and kind not in ("observed", "sandwich", "cr0", "cr1"):
        return "its expected information is not known; use observed or sandwich"
    if kind in (*WITH_LEVERAGE, "cr2") and family.mean is None:
        return "it has no leverages; use sandwich, hc1 or jackknife"
    if kind == "cr2" and estimand.targets.uses(range(len(estimand.matrix.columns), estimand.size)).any():
        return "it serves the coefficients alone"
    return ""

"""Estimators of variance that take the rows as independent. A sandwich is a meat over the influences."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from coverlab.estimators.estimates import Bread, Estimates, Rounding
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.families import raw
from coverlab.estimators.fitting import Fit
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.estimators.statistics import Statistics
from coverlab.expressions.graph import ONE, Node, constant, mean, substitute
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab.expressions.resolve import fill
from coverlab.expressions.syntax import parse
from coverlab.inference.asymptotics import Asymptotics, Meat
from coverlab.inference.base import Setting
from coverlab.inference.options import Entry, OptionError, one_of, positive
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import resampling, sandwich


class Variances(NamedTuple):
    """values [t] times scale [1] times `multiplier`, with a status [1]. Kernels multiply them as they go."""

    values: Tile
    scale: Tile
    multiplier: float
    status: Tile

    @staticmethod
    def of(tape: Tape, values: Tile, factor: Node = ONE, status: Tile | None = None) -> "Variances":
        scale, multiplier = factor, ONE
        if factor.op == "constant":
            scale, multiplier = ONE, factor
        elif factor.op == "multiply" and factor.args[1].op == "constant":
            scale, multiplier = factor.args
        return Variances(values, number(tape, scale), multiplier.value, tape.values(1) if status is None else status)

    @property
    def factor(self) -> Node:
        return number_in(self.scale) * self.multiplier


@dataclass(frozen=True, kw_only=True)
class Variance(Entry, ABC):
    """An estimator of the estimates' variances."""

    has_satterthwaite: ClassVar[bool] = False
    leaves_out: ClassVar[bool] = False
    """It is defined by the estimates without each row or cluster."""
    over_time: ClassVar[bool] = False
    """It takes the rows in order of time."""
    from_residuals: ClassVar[bool] = True
    """It comes from the rows' own residuals, so it is truly 0 where those are."""

    @property
    def by_cluster(self) -> bool:
        return False

    @property
    def takes_rows_as_independent(self) -> bool:
        """Even those of a fit that correlates them."""
        return not self.by_cluster

    @property
    def on_frequencies(self) -> bool:
        """It is right on a resample that is given as frequencies of the rows."""
        return True

    @property
    def on_new_responses(self) -> bool:
        """It is right on a resample that has another response."""
        return True

    @property
    def nodes(self) -> tuple[Node, ...]:
        """For each target, if the user wrote it as an expression."""
        return ()

    @property
    @abstractmethod
    def needs(self) -> tuple[Gives, ...]: ...

    def suited_to(self, setting: Setting) -> "Variance":
        """What its name means for that estimator."""
        return self

    def with_df(self, df: tuple[Node, ...], setting: Setting) -> "Variance":
        """As it is when the user gives each target's degrees of freedom."""
        return self

    def of(self, estimates: Estimates) -> Variances:
        return estimates.once(self, lambda: self.compute(estimates))

    @abstractmethod
    def compute(self, estimates: Estimates) -> Variances: ...

    @abstractmethod
    def asymptotic(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray | None:
        """What n times it tends to, if that is known."""

    @abstractmethod
    def products(self, estimates: Estimates) -> Tile:
        """[t, t]: the lower triangle of a matrix in proportion to the estimates' covariances."""

    def goes_with_t(self, setting: Setting) -> bool:
        """Whether the default reference is a t distribution."""
        return setting.goes_with_t

    def df(self, estimates: Estimates) -> Node:
        """Of that t distribution."""
        return estimates.rows.count - estimates.p

    def satterthwaite(self, estimates: ModelEstimates) -> Tile:
        """If it `has_satterthwaite`: Bell and McCaffrey's degrees of freedom [t]."""
        raise NotImplementedError

    def refits(self, setting: Setting) -> int:
        """How many fits it takes."""
        return 0

    def rounding(self, estimates: Estimates) -> Rounding:
        return estimates.rounding()


@dataclass(frozen=True, kw_only=True)
class ModelBased(Variance):
    """The dispersion times the inverse information."""

    bread: Bread
    variance: str | None = one_of(("unbiased", "ml"), None)
    """How the dispersion is estimated: by default, Pearson's statistic over n - p."""
    sigma: float | None = positive(None)
    """The root of a known dispersion."""
    of_means: Variance | None = None
    """What its name means where there is no model."""

    from_residuals = False

    @property
    def takes_rows_as_independent(self) -> bool:
        return self.bread is Bread.OBSERVED

    @property
    def needs(self) -> tuple[Gives, ...]:
        needs = [Gives.MODEL]
        if self.bread is Bread.EXPECTED:
            needs.append(Gives.EXPECTED_INFORMATION)
        if not self.sigma:
            needs.append(Gives.SPARE_ROWS)
        return tuple(needs)

    def suited_to(self, setting: Setting) -> Variance:
        if self.sigma and self.variance:
            raise OptionError("sigma", "give 'variance' or a known 'sigma', not both")
        for key, value in self.choices.items():
            if value and Gives.DISPERSION not in setting.gives:
                raise OptionError(
                    key, f"'{key}' goes with fisher or observed errors, in a gaussian or gamma regression"
                )
        if self.of_means and Gives.MEANS_ALONE in setting.gives:
            return replace(self.of_means, name=self.name)
        return replace(self, variance=None) if self.variance == "unbiased" else self

    def dispersion(self, fit: Fit) -> Node:
        if self.sigma:
            return constant(self.sigma**2)
        if not fit.family.with_dispersion:
            return ONE
        if self.variance != "ml":
            return number_in(fit.pearson) * (1 / (fit.rows.count - fit.p))
        if fit.family.least_squares:
            return number_in(fit.pearson) * (1 / fit.rows.count)
        return substitute([fit.family.dispersion], {raw(0): number_in(fit.full.theta, fit.p)})[0]

    def compute(self, estimates: Estimates) -> Variances:
        assert isinstance(estimates, ModelEstimates)
        return Variances.of(estimates.tape, estimates.solved(self.bread).variances, self.dispersion(estimates.fit))

    def asymptotic(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray | None:
        if self.sigma:
            return asymptotics[Meat.UNIT_INFORMATION, self.bread] * self.sigma**2
        if self.variance == "ml" and Gives.LEAST_SQUARES not in estimator.gives:
            return None  # only there is it Pearson's in the limit
        return asymptotics[Meat.INFORMATION, self.bread]

    def products(self, estimates: Estimates) -> Tile:
        assert isinstance(estimates, ModelEstimates)
        directions = estimates.solved(self.bread).directions
        products = estimates.tape.values(len(directions), len(directions))
        estimates.target_tape.call(linalg.multiply, directions, estimates.gradients, products)
        return products

    def goes_with_t(self, setting: Setting) -> bool:
        return super().goes_with_t(setting) and not self.sigma

    def rounding(self, estimates: Estimates) -> Rounding:
        return estimates.no_rounding() if self.sigma else estimates.rounding()


@dataclass(frozen=True, kw_only=True)
class Sandwich(Variance):
    """The sum over the rows of omega times the squared influence."""

    omega: str
    """In the rows n, the parameters p, and the leverage h with its mean `h_mean` and largest value `h_max`.

    It must tend to 1 in large samples.
    """
    bread: Bread = Bread.EXPECTED
    student: bool = False
    """It goes with t for any estimator."""

    has_satterthwaite = True

    @cached_property
    def _uses_leverages(self) -> bool:
        return not {"h", "h_mean", "h_max"}.isdisjoint(parse(self.omega).names())

    @property
    def needs(self) -> tuple[Gives, ...]:
        needs = [Gives.INFLUENCES]
        if self.bread is Bread.EXPECTED:
            needs.append(Gives.EXPECTED_INFORMATION)
        if self._uses_leverages:
            needs.append(Gives.LEVERAGES)
        return *needs, Gives.SPARE_ROWS

    def _omega(self, estimates: Estimates) -> tuple[Tile | None, Node]:
        """Omega times the frequencies, as a column [n] times a number."""

        def build() -> tuple[Tile | None, Node]:
            rows = estimates.rows
            slots = {"n": rows.count, "p": constant(estimates.p)}
            if self._uses_leverages:
                h, h_mean, h_max, _, tape = estimates.leverages
                slots |= {"h": h, "h_mean": h_mean, "h_max": h_max}
            omega = fill(self.omega, **slots)
            if not omega.per_row:
                return rows.frequencies, omega
            return Program(tape, rows.n).column(rows.frequency * omega), ONE

        return estimates.once(("omega", self.omega), build)

    def compute(self, estimates: Estimates) -> Variances:
        column, factor = self._omega(estimates)
        status = estimates.leverages.status if self._uses_leverages else None
        return Variances.of(estimates.tape, estimates.squared_influences(self.bread, column), factor, status)

    def asymptotic(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray:
        return asymptotics[Meat.ROWS, self.bread]

    def products(self, estimates: Estimates) -> Tile:
        omega, _ = self._omega(estimates)
        return cross_products(estimates.tape, estimates.influence_columns(self.bread), omega)

    def goes_with_t(self, setting: Setting) -> bool:
        return self.student or super().goes_with_t(setting)

    def satterthwaite(self, estimates: ModelEstimates) -> Tile:
        tape, (omega, _), (z, white) = estimates.target_tape, self._omega(estimates), estimates.whitened
        df = tape.values(len(estimates.values))
        tape.call(sandwich.bell_mccaffrey, z, white, omega, work=tape.columns(2, estimates.n), df=df)
        return df


class Jackknifed(NamedTuple):
    """Each [t]."""

    about_the_mean: Tile
    about_the_estimate: Tile
    acceleration: Tile
    """For BCa."""


def jackknife(estimates: Estimates, by_cluster: bool) -> Jackknifed:
    """The variances from leaving out each row, or each cluster."""

    def build() -> Jackknifed:
        rows, out = estimates.deletable, estimates.tape.values(3, len(estimates.values))
        assert rows.frequency is ONE, "a unit that is there twice would have to be left out once"
        changes, present = estimates.deletions(rows.clusters if by_cluster else None), None
        if rows.mask is not ONE:
            present = rows.cluster_multiplicities if by_cluster else rows.multiplicities
        estimates.tape.call(resampling.jackknife, changes, present, out)
        return Jackknifed(*out)

    return estimates.once(("jackknife", by_cluster), build)


@dataclass(frozen=True, kw_only=True)
class Jackknife(Variance):
    """(n - 1) / n times the sum of the squared deviations of the estimates without each row."""

    leaves_out = True
    on_frequencies = False

    @property
    def needs(self) -> tuple[Gives, ...]:
        return Gives.DELETIONS, Gives.SPARE_ROWS

    def compute(self, estimates: Estimates) -> Variances:
        return Variances.of(estimates.tape, jackknife(estimates, by_cluster=False).about_the_mean)

    def asymptotic(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray:
        """Refits follow the observed information, whatever the family expects."""
        return asymptotics[Meat.ROWS, Bread.OBSERVED]

    def products(self, estimates: Estimates) -> Tile:
        deviations = [change - mean(change) for change in map(column_in, estimates.deletions())]
        columns = Program(estimates.tape, estimates.n).columns(estimates.deletable.restrict(deviations))
        return cross_products(estimates.tape, columns)

    def refits(self, setting: Setting) -> int:
        return setting.process.n if takes_refits(setting) else 0

    def rounding(self, estimates: Estimates) -> Rounding:
        return estimates.rounding(0 if estimates.linear_in_the_response else estimates.n)


def takes_refits(setting: Setting) -> bool:
    """Whether the estimates without a row or a cluster have no closed form."""
    is_linear = setting.gives >= {Gives.LEAST_SQUARES, Gives.LINEAR_TARGETS}
    return not (is_linear or isinstance(setting.estimator, Statistics))


def cross_products(tape: Tape, columns: Tile, weights: Tile | None = None) -> Tile:
    """[t, t]: the lower triangle of the weighted sums of products of columns [t, unit]."""
    products = tape.values(len(columns), len(columns))
    tape.call(linalg.gram, columns, weights, products)
    return products

"""Fits whose rows are equally correlated within a cluster: a gaussian random intercept, and exchangeable GEE.

Each starts from the fit that takes the rows as independent. Its parameters are that one's, and then its variance
components. Once `standardised`, a cluster's rows have the covariances V = I + ratio v v', where v is the `loadings`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

from coverlab.data.distributions import REAL
from coverlab.data.frame import Frame
from coverlab.estimators.families import Family, Scalar
from coverlab.estimators.fitting import Fit
from coverlab.estimators.likelihood import FamilyOnRows
from coverlab.expressions.graph import ONE, ZERO, Node, apply, total_over_rows
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import exchangeable, random_intercept


class Structure(ABC):
    """How a cluster's rows are taken to covary. Subclasses are frozen."""

    components: ClassVar[tuple[str, ...]]
    """The names of the parameters that it adds."""
    meanings: ClassVar[dict[str, str]]
    """Of the statuses that have another sense here."""

    @property
    @abstractmethod
    def method(self) -> str: ...

    @abstractmethod
    def fit(self, independent: Fit) -> "ExchangeableFit": ...

    @abstractmethod
    def describe(self, family: Family) -> str: ...

    def family(self, base: Family) -> Family:
        """For the targets' names and the mean. The components are among its scalars, so it has no dispersion apart."""
        scalars = (*base.scalars, *(Scalar(name, REAL, ZERO) for name in self.components))
        return replace(base, scalars=scalars, with_dispersion=None, unit=ONE, law=None, least_squares=False)


@dataclass(frozen=True)
class RandomIntercept(Structure):
    reml: bool = True

    components = ("sd_cluster", "sd_residual", "icc")
    meanings: ClassVar = {
        "boundary": "the clusters' variance is estimated as 0, so this is the least-squares fit",
        "no_maximum": "no residual varies within its cluster, so the likelihood has no finite maximum",
        "not_estimable": "the clusters' variance is not identified: each has one row, or a coefficient of its own",
    }

    @property
    def method(self) -> str:
        return "REML" if self.reml else "maximum likelihood"

    def fit(self, independent: Fit) -> "RandomInterceptFit":
        return RandomInterceptFit(independent, self)

    def describe(self, family: Family) -> str:
        return "a model with a random intercept"


@dataclass(frozen=True)
class WorkingCorrelation(Structure):
    components = ("correlation", "dispersion")
    meanings: ClassVar = {
        "not_converged": "Fisher scoring did not converge",
        "not_estimable": "no cluster has two rows, or no correlation between -1 / (the largest size - 1) and 1 fits",
    }

    @property
    def method(self) -> str:
        return "exchangeable GEE"

    def fit(self, independent: Fit) -> "GeeFit":
        return GeeFit(independent, self)

    def describe(self, family: Family) -> str:
        return f"an exchangeable GEE of {family.name}"


class PearsonScale(NamedTuple):
    """A row's, in Y and ETA, at a dispersion of 1."""

    multiplier: Node
    """The root of its working weight."""
    residual: Node

    @staticmethod
    def of(family: Family, weight: Node) -> "PearsonScale":
        if family.on_pearsons_scale:
            return PearsonScale(*(apply("sqrt", weight) * node for node in family.on_pearsons_scale))
        assert family.working_weight
        multiplier, score = apply("sqrt", weight * family.working_weight), weight * family.scores[0]
        return PearsonScale(multiplier, apply("where", score, score / multiplier, 0))  # far in a tail both vanish


class ExchangeableFit(Fit, ABC):
    """`root` factors the coefficients' model-based covariances, and is 0 for the other parameters."""

    ratio: Tile
    """[1]."""
    sd: Node
    """What is left of a Pearson residual's standard deviation, beside the part that its cluster shares."""

    def __init__(self, independent: Fit, structure: Structure) -> None:
        tape, family = independent.tape, structure.family(independent.family)
        FamilyOnRows.__init__(
            self, tape, family, independent.design, independent.y, independent.offset, independent.covariates
        )
        assert self.rows.clusters
        self.independent, self.structure, self.starts = independent, structure, self.rows.clusters.starts
        self.theta, self.status, self.root = tape.values(self.size), tape.values(1), tape.values(self.size, self.size)
        self._counts = None if self.rows.frequency is ONE else self.rows.cluster_multiplicities

    def on(self, resample: Frame) -> "ExchangeableFit":
        """The resample is of whole clusters."""
        return self.structure.fit(self.independent.on(resample))

    @property
    def degrees_spent(self) -> int:
        return self.p

    def _set_components(self, values: Sequence[Node]) -> None:
        places = (self.theta[k : k + 1] for k in range(self.independent.size, self.size))
        Program(self.tape, 1).write(list(zip(values, places, strict=True)))

    def _at_theta(self, tape: Tape, nodes: Sequence[Node]) -> Tile:
        """Columns in Y and ETA."""
        columns = tape.columns(len(nodes), self.n)
        self.independent.write(tape, list(zip(nodes, columns, strict=True)), self.theta[: self.independent.size])
        return columns

    def _standardise(self, tape: Tape, factor: Node) -> Tile:
        multiplier, residual = PearsonScale.of(self.independent.family, self.rows.weight)
        return self._at_theta(tape, [*(factor * multiplier * column_in(x) for x in self.x), factor * residual])

    @cached_property
    def standardised(self) -> Tile:
        """[p + 1, n]: the columns and then the residuals, on Pearson's scale and over `sd`."""
        return self._standardise(self.tape, 1 / self.sd)

    @abstractmethod
    def loading(self, weight: Node) -> Node:
        """Of a row with that weight."""

    @cached_property
    def loadings(self) -> Tile:
        """[n]."""
        return Program(self.tape, self.n).column(self.rows.mask * self.loading(self.rows.weight))

    def decorrelated(self, column: Tile) -> Tile:
        """[n]: inv(V) times it."""
        out = self.tape.columns(self.n)
        self.tape.call(exchangeable.decorrelate, column, self.loadings, self.ratio, starts=self.starts, out=out)
        return out

    @cached_property
    def scores(self) -> Tile:
        """[predictor, n]. Only their sums over a cluster are independent, and the components have none."""
        multiplier, _ = PearsonScale.of(self.independent.family, self.rows.weight)
        score = multiplier * column_in(self.decorrelated(self.standardised[self.p])) * (1 / self.sd)
        return self._at_theta(self.tape, [score, *[ZERO] * (self.size - self.p)])

    @cached_property
    def expected_root(self) -> Tile:
        return self.root


class RandomInterceptFit(ExchangeableFit):
    """As in lme4, a row's weight divides its residual variance."""

    def __init__(self, independent: Fit, structure: RandomIntercept) -> None:
        super().__init__(independent, structure)
        tape, rows, p, clusters = self.tape, self.rows, self.p, len(self.starts) - 1
        self.residual_df = rows.count - p if structure.reml else rows.count
        self.ratio, variance, self._loglik = tape.values(3, 1)
        self.sensitivity = tape.values(p, p)
        """For Satterthwaite's degrees of freedom."""

        weights = None if rows.mask is rows.weight is ONE else Program(tape, self.n).column(rows.mask * rows.weight)
        masses, means, deviations = tape.columns(clusters), tape.columns(p + 1, clusters), tape.columns(p + 1, self.n)
        for columns, part in ((self.x, slice(p)), (independent.residuals[None], slice(p, None))):
            tape.call(
                random_intercept.cluster_means,
                columns=columns,
                weights=weights,
                starts=self.starts,
                masses=masses,
                means=means[part],
                deviations=deviations[part],
            )
        within = tape.values(p + 1, p + 1)
        if rows.frequency is not ONE:
            weights = Program(tape, self.n).column(rows.frequency * rows.mask * rows.weight)
        tape.call(linalg.gram, deviations, weights, within)
        tape.call(
            random_intercept.variance_ratio,
            within=within,
            means=means,
            masses=masses,
            counts=self._counts,
            rows=number(tape, rows.count),
            restricted=structure.reml,
            start=independent.theta,
            powers=tape.columns(3, clusters),
            coefficients=self.theta[:p],
            root=self.root[:p, :p],
            sensitivity=self.sensitivity,
            ratio=self.ratio,
            variance=variance,
            loglik=self._loglik,
            status_before=independent.status,
            status=self.status,
        )
        ratio, self.sd = number_in(self.ratio), apply("sqrt", number_in(variance))
        self._set_components([apply("sqrt", ratio) * self.sd, self.sd, ratio / (1 + ratio)])

    def loading(self, weight: Node) -> Node:
        return apply("sqrt", weight)

    @cached_property
    def loglik(self) -> Tile:
        """[1]: the restricted one for REML."""
        if self.rows.weight is ONE:
            return self._loglik
        return self.of_response(number_in(self._loglik) + total_over_rows(apply("log", self.rows.weight)) / 2)


class GeeFit(ExchangeableFit):
    """A negative binomial's size stays at the independent fit's."""

    def __init__(self, independent: Fit, structure: WorkingCorrelation) -> None:
        super().__init__(independent, structure)
        tape, rows, p, clusters = self.tape, self.rows, self.p, len(self.starts) - 1
        sizes, mask = tape.columns(1, clusters), Program(tape, self.n).column(rows.mask)
        (tape.now() if rows.mask is ONE else tape).call(exchangeable.cluster_sums, mask[None], self.starts, sizes)
        tape.call(linalg.copy, independent.theta, self.theta[: independent.size])
        body, (correlation, dispersion) = tape.body(), self.theta[independent.size :, None]
        standardised = self._standardise(body, ONE)
        tape.call(
            exchangeable.fisher_scoring,
            evaluate=body,
            standardised=standardised,
            frequencies=rows.frequencies,
            starts=self.starts,
            sizes=sizes[0],
            counts=self._counts,
            sums=tape.columns(p + 2, clusters),
            coefficients=self.theta[:p],
            root=self.root[:p, :p],
            correlation=correlation,
            dispersion=dispersion,
            status_before=independent.status,
            status=self.status,
        )
        alpha = number_in(correlation)
        self.ratio, self.sd = number(tape, alpha / (1 - alpha)), apply("sqrt", number_in(dispersion) * (1 - alpha))

    def loading(self, weight: Node) -> Node:
        return ONE

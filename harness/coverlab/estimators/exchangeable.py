"""A random intercept or an exchangeable GEE as an estimator, and as one of the analyst's steps."""

from dataclasses import dataclass, replace
from functools import cached_property

from coverlab.data.evaluation import Evaluation, varies
from coverlab.estimators.estimator import Gives
from coverlab.estimators.exchangeable_fits import (
    ExchangeableFit,
    PearsonScale,
    RandomIntercept,
    RandomInterceptFit,
    Structure,
)
from coverlab.estimators.families import Family
from coverlab.estimators.model import Model
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.estimators.model_step import ModelSolution, ModelStep, solution_of
from coverlab.estimators.readings import Parameter, parameter
from coverlab.estimators.targets import Parameters, Targets
from coverlab.expressions.graph import ONE, Node, apply, substitute
from coverlab.expressions.program import column_in, number
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import exchangeable, random_intercept

_OF_COMPONENTS = (
    "a variance component has no formula for its error. Give that target a method of its own, with no 'se', cr3 or the "
    "cluster bootstrap"
)


class ExchangeableEstimates(ModelEstimates):
    fit: ExchangeableFit

    def adjust(self, adjusted: bool, influences: Tile | None, variances: Tile, df: Tile) -> None:
        """Fill the cluster sandwich [t], CR2 if it is `adjusted`, its df [t] and any influences [t, cluster]."""
        fit = self.fit
        self.tape.call(
            exchangeable.adjusted_sandwich,
            standardised=fit.standardised,
            loadings=fit.loadings,
            ratio=fit.ratio,
            root=fit.root[: fit.p, : fit.p],
            gradients=self.gradients,
            starts=fit.starts,
            adjusted=adjusted,
            influences=influences,
            variances=variances,
            df=df,
        )

    def satterthwaite(self, jointly: bool = False) -> Tile:
        """Degrees of freedom for a random intercept's model-based errors [t], or for an F test of all of them [1]."""
        tape, fit, count = self.tape, self.fit, len(self.values)
        assert isinstance(fit, RandomInterceptFit)
        shared = {"sensitivity": fit.sensitivity, "residual_df": number(tape, fit.residual_df)}
        whitened, df, root = tape.values(count, fit.p), tape.values(count), fit.root[: fit.p, : fit.p]
        tape.call(random_intercept.satterthwaite, self.gradients, root, whitened=whitened, df=df, **shared)
        if not jointly:
            return df
        tape.call(random_intercept.denominator_df, whitened, df=df[:1], **shared)
        return df[:1]


class ExchangeableSolution(ModelSolution):
    fit: ExchangeableFit

    def estimates(self, targets: Targets) -> ExchangeableEstimates:
        return ExchangeableEstimates(self.frame, self.fit, targets)

    def _term(self, direction: list[Node]) -> Node:
        """A row's part in the change of a' inv(V) e, for standardised residuals e and columns a along the direction.

        The variance components are held, as in any sandwich for these fits.
        """
        fit, weight = self.fit, self.given.weight
        multiplier, residual = PearsonScale.of(fit.independent.family, weight)
        a, e = (self._at_the_estimates(node / fit.sd) for node in (multiplier * self._combination(direction), residual))
        a_now, e_now = Evaluation.of(self.frame).columns([apply("where", fit.rows.mask, one, 0) for one in (a, e)])
        inverse_a, inverse_e = column_in(fit.decorrelated(a_now)), column_in(fit.decorrelated(e_now))
        by_loading = inverse_a * (inverse_e - column_in(e_now)) + inverse_e * (inverse_a - column_in(a_now))
        term = a * inverse_e + inverse_a * e + apply("log", fit.loading(weight)) * by_loading
        return fit.rows.frequency * term


@dataclass(frozen=True)
class ExchangeableStep(ModelStep):
    """Its `family` is that of the independent fit."""

    structure: Structure

    models_clusters = True

    def solve(self, evaluation: Evaluation, fit: Node) -> ModelSolution:
        if evaluation.is_a_resample and evaluation.rows.frequency is ONE and not varies(fit.args[1:]):
            return solution_of(evaluation.on_the_sample, fit)
        independent = solution_of(evaluation, ModelStep(self.family, self.p).node(self.columns_of(fit)))
        return ExchangeableSolution(independent.frame, self.structure.fit(independent.fit), independent.given)

    @property
    def has_one_bread(self) -> bool:
        return True

    @property
    def work(self) -> float:
        return super().work + (2 + self.p + self.p**2 / 20) * (3 if isinstance(self.structure, RandomIntercept) else 6)


@dataclass(frozen=True)
class Component(Parameter):
    no_derivative = "a variance component"


@dataclass(frozen=True, kw_only=True)
class ExchangeableModel(Model):
    structure: Structure
    base: Family
    """The family without the variance components."""

    @staticmethod
    def around(model: Model, structure: Structure) -> "ExchangeableModel":
        """With every coefficient as a target."""
        family = structure.family(model.family)
        parameters = Parameters(model.matrix, family)
        targets = Targets.of(parameters.defaults, parameters.forms)
        given = model.response, model.matrix, targets, model.subset, model.weight, model.covariates
        return ExchangeableModel(family, *given, structure=structure, base=model.family)

    @property
    def _step(self) -> ModelStep:
        return ExchangeableStep(self.base, len(self.matrix.columns), self.structure)

    @property
    def has_a_random_intercept(self) -> bool:
        return isinstance(self.structure, RandomIntercept)

    def by_maximum_likelihood(self) -> "ExchangeableModel":
        """Restricted likelihoods of different columns cannot be compared."""
        return replace(self, structure=RandomIntercept(reml=False))

    def in_parameters(self, targets: Targets) -> list[Node]:
        components = {parameter(self.node, k): Component(k).of(self.node) for k in self.scalar_positions}
        return substitute(super().in_parameters(targets), components)

    @property
    def size(self) -> int:
        return len(self.matrix.columns)

    @property
    def scalar_positions(self) -> range:
        return range(self.size, self.size + len(self.family.scalars))

    @cached_property
    def takes_the_whole_sample(self) -> bool:
        return False

    @cached_property
    def models_clusters(self) -> bool:
        return True

    @cached_property
    def gives(self) -> frozenset[Gives]:
        gives = {Gives.ESTIMATES, Gives.MODEL, Gives.DELETIONS, Gives.RESAMPLES, Gives.NO_TOTAL}
        if not self.targets.uses(self.scalar_positions).any():
            gives |= {Gives.INFLUENCES, Gives.EXPECTED_INFORMATION, Gives.COEFFICIENTS_ALONE, Gives.CLUSTER_LEVERAGES}
        if self.has_a_random_intercept:
            gives |= {Gives.LIKELIHOOD, Gives.RANDOM_INTERCEPT}
        return frozenset(gives)

    def why_not(self, need: Gives) -> str:
        if need in (Gives.INFLUENCES, Gives.EXPECTED_INFORMATION, Gives.COEFFICIENTS_ALONE, Gives.CLUSTER_LEVERAGES):
            return _OF_COMPONENTS
        if need in (Gives.LEAST_SQUARES, Gives.DISTRIBUTION, Gives.LEVERAGES, Gives.WHOLE_SAMPLE):
            return Gives.INDEPENDENT_ROWS.value
        return need.value

    @property
    def goes_with_t(self) -> bool:
        return self.has_a_random_intercept

    @property
    def description(self) -> str:
        return self.structure.describe(self.base)

"""The estimator that fits a model: a formula's columns, a family and targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from coverlab.data.evaluation import Evaluation
from coverlab.data.frame import Frame
from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.families import Family
from coverlab.estimators.families.variants import grouped
from coverlab.estimators.fitting import Fit
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.estimators.model_step import ModelColumns, ModelSolution, ModelStep, fit_to
from coverlab.estimators.readings import parameter
from coverlab.estimators.targets import Parameters, Targets, form
from coverlab.expressions.graph import ONE, Node, substitute, total
from coverlab.expressions.resolve import Scope, fill, levels_of
from coverlab.formulas.columns import Matrix, counts_of, matrix, response_of, survival_of, without_intercept
from coverlab.formulas.terms import Formula
from coverlab.population.marginals import Population


@dataclass(frozen=True)
class Model(Estimator):
    family: Family
    response: Node
    matrix: Matrix
    targets: Targets
    subset: Node = ONE
    weight: Node = ONE
    covariates: tuple[Node, ...] = ()
    """The other columns that the family reads."""
    limits: Targets | None = None
    """The targets as n grows, if they have a correction such as n / (n - 1)."""

    @staticmethod
    def of(
        formula: Formula,
        family: Family,
        scope: Scope,
        process: Process,
        subset: Node = ONE,
        weight: Node = ONE,
        covariates: tuple[Node, ...] = (),
    ) -> "Model":
        """With every coefficient as a target."""
        population = Population(process, subset).with_weights(weight)
        if family.censored:  # an event that is neither 0 nor 1 makes the data invalid
            time, event = survival_of(formula, scope, population)
            response, covariates = fill("where((d == 0) + (d == 1), t, nan)", t=time, d=event), (event,)
        elif counts := counts_of(formula, scope, population):
            trials = counts.successes + counts.failures
            family, response = grouped(family), counts.successes / trials
            weight, covariates = weight * trials, (trials,)
        else:
            response = response_of(formula, scope, population)
        if (levels := levels_of(response)) and (len(levels) != 2 or not family.is_binary):
            raise InputError(
                f"the response '{formula.response.source}' holds text; only a binary family can take two levels"
            )
        if family.is_partial:
            columns = without_intercept(matrix(replace(formula, intercept=True), scope, population))
        else:
            columns = Matrix() if formula.iid else matrix(formula, scope, population)
        parameters = Parameters(columns, family)
        targets = Targets.of(parameters.defaults, parameters.forms)
        return Model(family, response, columns, targets, subset, weight, covariates)

    def with_targets(self, targets: Targets) -> "Model":
        return replace(self, targets=targets, limits=None)

    def restricted(self, values: Mapping[int, float]) -> "Model":
        """With the coefficients at these positions held at these values, as part of the offset. It has no targets."""
        matrix = self.matrix
        offset = matrix.offset + total(value * matrix.columns[j] for j, value in values.items() if value)
        columns = tuple(column for j, column in enumerate(matrix.columns) if j not in values)
        return replace(self, matrix=Matrix(columns=columns, offset=offset), targets=Targets((), (), ()))

    @property
    def labels(self) -> tuple[str, ...]:
        return self.targets.labels

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.targets.nodes

    def with_nodes(self, nodes: tuple[Node, ...], labels: tuple[str, ...] = ()) -> "Model":
        return self.with_targets(Targets(labels or ("",) * len(nodes), nodes, self.targets.rows))

    @property
    def variables(self) -> list[Node]:
        """The response, the offset and the columns; then the rest, if the rows are not all alike."""
        rest = [] if self._rows_are_alike else [self.subset, self.weight, *self.covariates]
        return [self.response, self.matrix.offset, *self.matrix.columns, *rest]

    def on(self, variables: Sequence[Node]) -> "Model":
        p, (response, offset, *columns) = len(self.matrix.columns), variables
        subset, weight, *covariates = columns[p:] or (ONE, ONE)
        matrix = replace(self.matrix, offset=offset, columns=tuple(columns[:p]))
        return replace(self, response=response, matrix=matrix, subset=subset, weight=weight, covariates=(*covariates,))

    @property
    def _rows_are_alike(self) -> bool:
        return self.subset is self.weight is ONE and not self.covariates

    @cached_property
    def is_plain(self) -> bool:
        return self.takes_the_whole_sample and not self.covariates

    @cached_property
    def takes_the_whole_sample(self) -> bool:
        """It is plain, but perhaps for censoring."""
        if self.subset is not ONE or self.weight is not ONE or (self.covariates and not self.family.censored):
            return False
        return not (self.family.penalised or any(node.estimated for node in self.variables))

    @property
    def _columns(self) -> ModelColumns:
        matrix = self.matrix
        return ModelColumns(self.subset, self.weight, self.response, matrix.offset, matrix.columns, self.covariates)

    @property
    def _step(self) -> ModelStep:
        return ModelStep(self.family, len(self.matrix.columns))

    def by_maximum_likelihood(self) -> "Model":
        return self

    @cached_property
    def node(self) -> Node:
        """The fit, as later steps know it."""
        return self._step.node(self._columns)

    def in_parameters(self, targets: Targets) -> list[Node]:
        """The targets as nodes for later steps."""
        forms = {
            form(j): total(weight * parameter(self.node, k) for k, weight in enumerate(row) if weight)
            for j, row in enumerate(targets.rows)
        }
        return substitute(targets.nodes, forms)

    @property
    def size(self) -> int:
        return len(self.matrix.columns) + len(self.family.scalars)

    @property
    def scalar_positions(self) -> range:
        """Among the parameters."""
        return range(len(self.matrix.columns), self.size)

    @cached_property
    def gives(self) -> frozenset[Gives]:
        family = self.family
        uses_scalars = bool(family.scalars) and self.targets.uses(self.scalar_positions).any()
        conditions = {
            Gives.EXPECTED_INFORMATION: family.has_expected_information or family.censored,  # the observed one
            Gives.LEVERAGES: family.working_weight is not None,
            Gives.CLUSTER_LEVERAGES: family.working_weight is not None,
            Gives.LIKELIHOOD: True,
            Gives.COEFFICIENTS_ALONE: family.is_regression and not uses_scalars,
            Gives.LEAST_SQUARES: family.least_squares,
            Gives.DISTRIBUTION: family.full.law is not None and self._weights_fit_the_law,
            Gives.NO_WEIGHTS: self.weight is ONE,
            Gives.WHOLE_SAMPLE: self.takes_the_whole_sample,
            Gives.DISPERSION: family.with_dispersion is not None,
            Gives.LINEAR_TARGETS: self.targets.linear,
        }
        always = {Gives.ESTIMATES, Gives.INFLUENCES, Gives.MODEL, Gives.DELETIONS, Gives.RESAMPLES, Gives.NO_TOTAL}
        return frozenset(always | {what for what, holds in conditions.items() if holds})

    def why_not(self, need: Gives) -> str:
        if need is Gives.DISTRIBUTION and self.family.censored:
            return "it needs the response's distribution, and a survival model does not say how times are censored"
        return super().why_not(need)

    @property
    def _weights_fit_the_law(self) -> bool:
        """They do as precisions, and as the trials of grouped data."""
        law = self.family.full.law
        are_trials = law is not None and law.divisor is not ONE and self.weight is self.covariates[0]
        return self.weight is ONE or self.family.with_dispersion is not None or are_trials

    @property
    def goes_with_t(self) -> bool:
        return self.family.least_squares

    @property
    def description(self) -> str:
        return f"{'a regression' if self.family.is_regression else 'an iid fit'} of {self.family.name}"

    @property
    def kind_of_limit(self) -> str:
        return "pseudo-true"

    @cached_property
    def work(self) -> float:
        return self._step.work

    def fit(self, frame: Frame) -> Fit:
        return fit_to(frame, self.family, self._columns).fit

    def estimate(self, frame: Frame) -> ModelEstimates:
        solution = Evaluation.of(frame).solution(self.node)
        assert isinstance(solution, ModelSolution)
        return solution.estimates(self.targets)

"""Standard errors in expressions: a method's `se` that is written as one, and `se(fit, x)` within one."""

from dataclasses import dataclass, replace

from coverlab.data.evaluation import Evaluation, is_data
from coverlab.estimators import dependence
from coverlab.estimators.derived import Derived
from coverlab.estimators.equations import unknown
from coverlab.estimators.estimates import Estimates, Rounding
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.model_step import solution_of
from coverlab.estimators.readings import Reading, parameter
from coverlab.estimators.targets import Targets
from coverlab.expressions.graph import NAN, Node, apply, substitute, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.program import column_in, number_in
from coverlab.expressions.resolve import fill
from coverlab.inference.asymptotics import Asymptotics
from coverlab.inference.base import Setting
from coverlab.inference.variances import Variance, Variances
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import status


@dataclass(frozen=True, kw_only=True)
class WrittenError(Variance):
    """It is taken as written. A negative one is no error."""

    errors: tuple[Node, ...]
    name: str = "an expression"
    response: Node | None = None
    """Of the method's model, which a resample may replace."""

    from_residuals = False

    def suited_to(self, setting: Setting) -> Variance:
        return replace(self, response=setting.model.response) if Gives.MODEL in setting.gives else self

    @property
    def on_new_responses(self) -> bool:
        """Only if it and each of its fits use the response itself: sd(y) would not follow a new log(y)."""
        parts = [*self.errors, *dependence.own_fits(self.errors)]
        return self.response is not None and all(self.response in walk([part], _is_known) for part in parts)

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.errors

    @property
    def by_cluster(self) -> bool:
        readings = dependence.readings_in(self.errors)
        return any(reading.by_cluster for reading in readings) or dependence.models_clusters(self.errors)

    @property
    def takes_rows_as_independent(self) -> bool:
        return False

    @property
    def on_frequencies(self) -> bool:
        readings = dependence.readings_in(self.errors)
        return all(reading.on_frequencies for reading in readings) and not dependence.shuffles_estimates(self.errors)

    @property
    def needs(self) -> tuple[Gives, ...]:
        return ()

    def compute(self, estimates: Estimates) -> Variances:
        errors, frame = list(self.errors), estimates.frame
        if frame.response is not None and self.response is not None:
            new = apply("where", frame.rows.mask, apply("redrawn", column_in(frame.response)), self.response)
            errors = _with_response(errors, self.response, new)
        squares = [fill("where(se < 0, nan, se * se)", se=error) for error in errors]
        return Variances.of(estimates.tape, Evaluation.of(estimates.frame).numbers(squares))

    def asymptotic(self, asymptotics: Asymptotics, estimator: Estimator) -> None:
        return None

    def products(self, estimates: Estimates) -> Tile:
        raise TypeError("an expression gives no covariances")

    def rounding(self, estimates: Estimates) -> Rounding:
        return estimates.no_rounding()


def _is_known(node: Node) -> bool:
    """Or drawn, so that it does not follow a new response."""
    return node.op in ("known", "draw") or (is_data(node) and node.op not in OPERATIONS)


def _with_response(nodes: list[Node], response: Node, new: Node) -> list[Node]:
    kept = {node: node for node in walk(nodes, _is_known) if _is_known(node)}
    return substitute(nodes, kept | {response: new})


@dataclass(frozen=True)
class _ErrorOfAFit(Reading):
    """With the fit's columns taken as data, as R would report it."""

    variance: Variance

    no_derivative = "se()"
    power_of_n = -0.5

    @property
    def on_frequencies(self) -> bool:
        return self.variance.on_frequencies

    @property
    def by_cluster(self) -> bool:
        return self.variance.by_cluster

    def _error(self, estimates: Estimates) -> Node:
        variances = self.variance.of(estimates)
        error = apply("sqrt", number_in(variances.values) * variances.factor)
        worst = apply("max", number_in(estimates.status), number_in(variances.status))
        return apply("where", apply("less_equal", worst, status.BOUNDARY), error, NAN)


@dataclass(frozen=True)
class ErrorOfAModel(_ErrorOfAFit):
    target: Targets

    def read(self, evaluation: Evaluation, fit: Node) -> Node:
        return self._error(solution_of(evaluation, fit).estimates(self.target))


@dataclass(frozen=True)
class ErrorOfEquations(_ErrorOfAFit):
    target: Node
    """In the equations' unknowns."""

    def read(self, evaluation: Evaluation, fit: Node) -> Node:
        return self._error(self.estimator(fit).estimate(evaluation.frame))

    def estimator(self, fit: Node) -> Derived:
        equations = fit.value
        (target,) = substitute([self.target], {unknown(k): parameter(fit, k) for k in range(equations.size)})
        return Derived(("",), (target,), equations.rows_of(fit), equations.size, carried=False)

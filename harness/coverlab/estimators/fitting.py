"""A family's fit to a tile of replicates, as steps on a tape.

The parameters are the p coefficients of the design's conditioned columns, then the family's scalars. What only some
methods need is a cached property, whose steps go on the tape the first time it is asked for.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from coverlab.data.distributions import REAL
from coverlab.estimators.families import ETA, Family, Role, Y, raw
from coverlab.estimators.restarts import restarts
from coverlab.expressions.graph import ONE, Node, substitute, variable
from coverlab.expressions.program import WEIGHT, Program
from coverlab.expressions.resolve import fill
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import design as design_kernels
from coverlab_kernels.statistics import least_squares, newton, status
from coverlab_kernels.statistics import restarts as restart_kernels

_OFFSET = variable("offset", per_row=True)
_ITERATIONS = 300
_RESTART_ITERATIONS = 60  # a poor start is given up sooner, since there are others


class Design:
    """Columns x [p, n], conditioned in place. `tape` is eager if they are the same in every replicate."""

    def __init__(self, tape: Tape, x: Tile, weights: Tile | None = None, parent: "Design | None" = None) -> None:
        self.tape, self.x, self.weights, self.p = tape, x, weights, len(x)
        self.gram, self.root, self.status = tape.values(self.p, self.p), tape.values(self.p, self.p), tape.values(1)
        self.basis: Tile = parent.basis if parent else tape.values(self.p, self.p)
        if parent and self.p:
            tape.call(
                design_kernels.reweigh,
                columns=x,
                weights=weights,
                matrix=self.gram,
                root=self.root,
                status_before=parent.status,
                status=self.status,
            )
        elif self.p:
            tape.call(
                design_kernels.condition,
                columns=x,
                weights=weights,
                matrix=self.gram,
                root=self.root,
                basis=self.basis,
                status=self.status,
            )


class Fit:
    """`weights` sum to n. A fit that has a `start` begins at its parameters and trusts its response."""

    def __init__(
        self,
        tape: Tape,
        family: Family,
        design: Design,
        y: Tile,
        offset: Tile | None = None,
        start: "Fit | None" = None,
    ) -> None:
        self.tape, self.family, self.design, self.y, self.offset = tape, family, design, y, offset
        self.x, self.weights, self.n, self.p = design.x, design.weights, len(y), design.p
        self.size = self.p + len(family.scalars)
        self.theta, self.status = tape.values(self.size), tape.values(1)
        if family.least_squares:
            self._by_least_squares()
        else:
            self._by_newton(start)

    def refit(self, body: Tape, weights: Tile | None = None, y: Tile | None = None) -> "Fit":
        """The same model on other row weights or another response."""
        design = self.design if weights is None else Design(body, self.x, weights, self.design)
        return Fit(body, self.family, design, self.y if y is None else y, self.offset, self)

    def write(
        self,
        tape: Tape,
        outputs: Sequence[tuple[Node, Tile]],
        theta: Tile,
        stream: Tile | None = None,
        x: Tile | None = None,
    ) -> None:
        """Evaluate nodes in Y, ETA and the scalars, at theta; on the columns x, if not on the design's."""
        nodes = [node for node, _ in outputs]
        inputs = {Y: self.y} | {raw(k): theta[self.p + k :][:1] for k in range(len(theta) - self.p)}
        if self.p:
            inputs[ETA] = tape.columns(self.n)
            tape.call(linalg.combine, self.x if x is None else x, theta[: self.p], inputs[ETA])
        if self.offset is not None:
            nodes, inputs[_OFFSET] = substitute(nodes, {ETA: ETA + _OFFSET if self.p else _OFFSET}), self.offset
        program = Program(tape, self.n, inputs, stream, self.weights)
        program.write([(node, tile) for node, (_, tile) in zip(nodes, outputs, strict=True)])

    def _less_offset(self, node: Node, also: Sequence[tuple[Node, Tile]] = ()) -> Tile:
        if node is Y and self.offset is None and not also:
            return self.y
        column, inputs = self.tape.columns(self.n), {Y: self.y}
        if self.offset is not None:
            node, inputs[_OFFSET] = node - _OFFSET, self.offset
        Program(self.tape, self.n, inputs, weights=self.weights).write([(node, column), *also])
        return column

    def _by_least_squares(self) -> None:
        tape, design = self.tape, self.design
        self.scores, self.pearson, self.root = tape.columns(1, self.n), tape.values(1), design.root
        tape.call(
            least_squares.least_squares,
            columns=self.x,
            root=design.root,
            response=self._less_offset(Y),
            weights=self.weights,
            coefficients=self.theta,
            residuals=self.scores[0],
            rss=self.pearson,
            status_before=design.status,
            status=self.status,
        )

    def _by_newton(self, start: "Fit | None") -> None:
        tape, family = self.tape, self.family
        before = start.status if start and start.design is self.design else self.design.status
        if start:
            tape.call(linalg.copy, start.theta, self.theta[: start.size])
        else:
            invalid, before = tape.values(1), tape.values(1)
            column = self._less_offset(family.start, [(Node("sum", (1 - family.valid + 0 * Y,)), invalid)])
            tape.call(newton.check_responses, invalid, self.design.status, before)
            if self.p:
                binary = family.responses == "0 or 1" and self.offset is None
                tape.call(
                    newton.first_guess,
                    columns=self.x,
                    root=self.design.root,
                    working_response=column,
                    weights=self.weights,
                    binary=binary,
                    theta=self.theta[: self.p],
                )
        if family.scalars and not (start and start.size == self.size):
            starts = family.unconstrained([scalar.start for scalar in family.scalars])
            self.write(tape, [(node, self.theta[self.p + k :][:1]) for k, node in enumerate(starts)], self.theta)
        likelihood = Likelihood(self, self.theta, with_value=not family.concave)
        self.scores, self.information, self.root = (
            likelihood.scores,
            likelihood.information,
            tape.values(self.size, self.size),
        )
        self._curvature = likelihood.curvature
        if family.law is None and not start:
            tape.call(newton.zero_if_better, likelihood.steps, self.theta, likelihood.value)
        codes = [status.SEPARATED] * self.p + [
            status.BOUNDARY if s.unbounded else status.NO_MAXIMUM for s in family.scalars
        ]

        def climb(steps: Tape, iterations: int, status_before: Tile, status_after: Tile) -> None:
            steps.call(
                newton.newton,
                evaluate=likelihood.steps,
                theta=self.theta,
                loglik=likelihood.value,
                gradient=likelihood.gradient,
                information=self.information,
                root=self.root,
                gram=self.design.gram,
                reach=self.reach,
                escape_status=np.array(codes),
                iterations=iterations,
                status_before=status_before,
                status=status_after,
            )

        climb(tape, _ITERATIONS, before, self.status)
        if family.roles is not None:
            again, attempt = tape.body(), tape.values(2)
            climb(again, _RESTART_ITERATIONS, attempt[:1], attempt[1:])
            self._find_highest(family.roles, likelihood, again, before, attempt)

    def _find_highest(
        self, roles: tuple[Role, ...], likelihood: "Likelihood", climb: Tape, before: Tile, attempt: Tile
    ) -> None:
        """Go on from the first maximum to the highest. The arguments are as `highest_maximum` takes them."""
        tape, plan, turn = self.tape, restarts(self.p, roles, self.n), np.zeros(1, np.int64)
        assert likelihood.value is not None
        first, totals = tape.values(self.size), tape.constant(np.arange(1.0, self.n + 1))
        tape.call(linalg.copy, self.theta, first)
        if self.weights is not None:
            tape.call(restart_kernels.running_total, self.weights, totals)

        look = tape.body()
        look.call(
            restart_kernels.propose,
            columns=self.x,
            working_response=self._less_offset(self.family.start),
            totals=totals,
            gram=self.design.gram,
            first_maximum=first,
            shares=plan.shares,
            moves=plan.moves,
            recipes=plan.recipes,
            centre=plan.centre,
            turn=turn,
            theta=self.theta,
        )
        self.write(look, [(Node("sum", (self.family.objective,)), likelihood.value)], self.theta)

        # A maximum lower by more than 1 a row is an outlier's own, and no sign that there are others.
        tape.call(
            restart_kernels.highest_maximum,
            screen=look,
            climb=climb,
            evaluate=likelihood.steps,
            theta=self.theta,
            loglik=likelihood.value,
            information=self.information,
            root=self.root,
            ends=plan.ends,
            shared_rounds=plan.shared_rounds,
            rival_within=self.n,
            turn=turn,
            status_before=before,
            attempt=attempt,
            status=self.status,
        )

    @property
    def reach(self) -> np.ndarray:
        """The longest step for each parameter. A longer one in a logarithm could land on a plateau."""
        return np.array([math.inf] * self.p + [math.inf if s.domain == REAL else 2.0 for s in self.family.scalars])

    @cached_property
    def full(self) -> "Fit":
        """With the dispersion as a parameter too, at its maximum-likelihood value."""
        if not self.family.with_dispersion:
            return self
        return Fit(self.tape, self.family.with_dispersion, self.design, self.y, self.offset, self)

    def _evaluate(self, node: Node) -> Tile:
        tile = self.tape.columns(self.n) if node.per_row else self.tape.values(1)
        self.write(self.tape, [(node, tile)], self.theta)
        return tile

    @cached_property
    def pearson(self) -> Tile:
        """The sum of squared Pearson residuals, for a family with a dispersion."""
        return self._evaluate(Node("sum", (self.family.scores[0] * self.family.scores[0],)))

    @cached_property
    def loglik(self) -> Tile:
        """With all its constants."""
        if not self.family.least_squares:
            return self.full._evaluate(Node("sum", (self.family.full.loglik,)))
        rss, tile = variable("rss"), self.tape.values(1)
        Program(self.tape, 1, {rss: self.pearson}).write([(gaussian_loglik(rss, self.n), tile)])
        return tile

    @cached_property
    def estimate(self) -> Tile:
        """The parameters of the `full` family."""
        if not self.family.least_squares:
            return self.full.theta
        rss, theta = variable("rss"), self.tape.values(self.p + 1)
        self.tape.call(linalg.copy, self.theta, theta[: self.p])
        Program(self.tape, 1, {rss: self.pearson}).write([(fill("0.5 * log(a / n)", a=rss, n=self.n), theta[self.p :])])
        return theta

    @cached_property
    def working_weights(self) -> Tile | None:
        """Each row's expected information for its linear predictor, without `weights`; None where it is 1."""
        if self.family.weight is ONE or self.family.weight is None:
            return None
        return self._curvature if self.family.canonical and self.weights is None else self._evaluate(self.family.weight)

    @cached_property
    def expected_root(self) -> Tile:
        """As `root` is for the observed information. A negative binomial regression's size keeps its observed one."""
        tape, family, p = self.tape, self.family, self.p
        if family.weight is ONE or family.canonical or not family.has_expected:
            return self.design.root if family.weight is ONE else self.root
        matrix, root = tape.values(self.size, self.size), tape.values(self.size, self.size)
        if family.weight is not None:
            weights = self.working_weights if self.weights is None else self._evaluate(family.weight * WEIGHT)
            tape.call(linalg.gram, self.x, weights, matrix[:p, :p])
            for k in range(p, self.size):
                tape.call(linalg.copy, self.information[k, p:], matrix[k, p:])
        else:
            cells = [matrix[a, b:][:1] for a in range(self.size) for b in range(a + 1)]
            self.write(
                tape, [(self.n * node, cell) for node, cell in zip(family.information, cells, strict=True)], self.theta
            )
        tape.call(linalg.factor, matrix, root)
        return root


def gaussian_loglik(rss: Node, n: int) -> Node:
    return fill("-n / 2 * (log(rss) + (log(2 * pi / n) + 1))", rss=rss, n=n)


class Likelihood:
    """`steps` that compute a fit's log-likelihood (less constants), gradient and information at theta."""

    def __init__(self, fit: Fit, theta: Tile, with_value: bool = True) -> None:
        family, p, size = fit.family, fit.p, fit.size
        self.steps = body = fit.tape.body()
        self.value = body.values(1) if with_value else None
        self.gradient, self.information = body.values(size), body.values(size, size)
        self.scores, self.curvature = body.columns(len(family.predictors), fit.n), body.columns(fit.n if p else 0)
        mixed = body.columns(len(family.scalars), fit.n if p else 0)
        outputs = list(zip(family.scores, self.scores, strict=True))
        if self.value is not None:
            outputs.append((Node("sum", (family.objective,)), self.value))
        first = min(p, 1)
        if p:
            outputs.append((family.curvatures[0][0] * (ONE if fit.weights is None else WEIGHT), self.curvature))
        for a, row in enumerate(family.curvatures[first:]):
            outputs.append((Node("sum", (family.scores[first + a],)), self.gradient[p + a :][:1]))
            outputs += [
                (Node("sum", (node,)), self.information[p + a, p + b :][:1]) for b, node in enumerate(row[first:])
            ]
            outputs += [(row[0], mixed[a])] * first
        fit.write(body, outputs, theta)
        if p:
            body.call(linalg.cross, columns=fit.x, column=self.scores[0], weights=fit.weights, out=self.gradient[:p])
            body.call(linalg.gram, fit.x, self.curvature, self.information[:p, :p])
            for a, column in enumerate(mixed):
                body.call(
                    linalg.cross, columns=fit.x, column=column, weights=fit.weights, out=self.information[p + a, :p]
                )

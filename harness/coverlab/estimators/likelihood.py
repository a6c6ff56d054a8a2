"""A family's log-likelihood on some rows, with its gradient and information, as steps on a tape."""

from collections.abc import Sequence

from coverlab.estimators.design import Design
from coverlab.estimators.families import ETA, PRECISION, Family, Y, covariate, raw
from coverlab.estimators.products import add_products
from coverlab.expressions.calculus import derivative
from coverlab.expressions.codegen import Combination, Output
from coverlab.expressions.graph import ONE, ZERO, Node, substitute, total_over_rows
from coverlab.expressions.program import Program, column_in
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import firth


class FamilyOnRows:
    """A family with its design, its response y [n], any offset [n], and the other columns that it reads."""

    def __init__(
        self, tape: Tape, family: Family, design: Design, y: Tile, offset: Tile | None, covariates: Sequence[Tile]
    ) -> None:
        self.tape, self.family, self.design, self.y, self.offset = tape, family, design, y, offset
        self.x, self.rows, self.n, self.p = design.x, design.rows, len(y), design.p
        self.size = self.p + len(family.scalars)
        self._offset = ZERO if offset is None else column_in(offset)
        self.covariates = covariates
        self.weight = ONE if family.has_precision else self.rows.weight
        """The factor of a row's log-likelihood."""

    def write(
        self, tape: Tape, outputs: Sequence[Output], theta: Tile, stream: Tile | None = None, x: Tile | None = None
    ) -> None:
        """Evaluate nodes in Y, ETA and the scalars, at theta; on the columns x, if not on the design's."""
        inputs: dict[Node, Tile | Combination] = {Y: self.y}
        inputs |= {raw(k): self.scalar(theta, k) for k in range(len(theta) - self.p)}
        inputs |= {covariate(k): column for k, column in enumerate(self.covariates)}
        if self.p:
            inputs[ETA] = Combination(self.x if x is None else x, theta[: self.p])
        nodes = [node for node, _ in outputs]
        if self.offset is not None or not self.p:
            nodes = substitute(nodes, {ETA: ETA + self._offset if self.p else self._offset})
        if self.family.has_precision or self.family.with_dispersion:
            nodes = substitute(nodes, {PRECISION: self.rows.weight})
        tiles = [tile for _, tile in outputs]
        Program(tape, self.n, inputs, stream).write(list(zip(self.rows.restrict(nodes), tiles, strict=True)))

    def scalar(self, parameters: Tile, k: int) -> Tile:
        """[1]: the k-th scalar's place in a vector over the parameters."""
        return parameters[self.p + k : self.p + k + 1]

    def of_response(self, node: Node) -> Tile:
        """[1]: a number made of sums and means in Y alone."""
        tile = self.tape.values(1)
        self._write_of_response([(node, tile)])
        return tile

    def _write_of_response(self, outputs: Sequence[Output]) -> None:
        nodes = self.rows.restrict(node for node, _ in outputs)
        tiles = [tile for _, tile in outputs]
        inputs = {Y: self.y} | {covariate(k): column for k, column in enumerate(self.covariates)}
        Program(self.tape, self.n, inputs).write(list(zip(nodes, tiles, strict=True)))


class Likelihood:
    """`steps` that compute `scale` times a fit's log-likelihood (less constants), gradient and information at theta.

    They add any penalty to what the `unpenalised` steps compute.
    """

    def __init__(self, fit: FamilyOnRows, theta: Tile, with_value: bool = True, scale: Node = ONE) -> None:
        family, p, size = fit.family, fit.p, fit.size
        factor, frequencies = scale * fit.weight, fit.rows.frequencies
        self.objective = total_over_rows(factor * family.objective)
        self.steps = self.unpenalised = body = fit.tape.body()
        self.value = body.values(1) if with_value else None
        self.gradient, self.information = body.values(size), body.values(size, size)
        self.scores = body.columns(len(family.predictors), fit.n)
        self.curvature = body.columns(fit.n if p else 0)
        """In the linear predictor, times each row's frequency."""
        mixed = body.columns(len(family.scalars), fit.n if p else 0)

        outputs = [(factor * score, column) for score, column in zip(family.scores, self.scores, strict=True)]
        if self.value is not None:
            outputs.append((self.objective, self.value))
        if p:
            outputs.append((factor * family.curvatures[0][0] * fit.rows.frequency, self.curvature))
        first_scalar = len(family.predictors) - len(family.scalars)
        for a, row in enumerate(family.curvatures[first_scalar:]):
            outputs.append((total_over_rows(factor * family.scores[first_scalar + a]), fit.scalar(self.gradient, a)))
            for b, curvature in enumerate(row[first_scalar:]):
                outputs.append((total_over_rows(factor * curvature), fit.scalar(self.information[p + a], b)))
            if p:
                outputs.append((factor * row[0], mixed[a]))
        fit.write(body, outputs, theta)
        if p:
            gradient, information = self.gradient[:p], self.information[:p, :p]
            add_products(body, fit.design, self.scores[0], frequencies, self.curvature, gradient, information)
            for a, column in enumerate(mixed):
                body.call(
                    linalg.cross, columns=fit.x, column=column, weights=frequencies, out=self.information[p + a, :p]
                )
        if family.penalised:
            self.steps = self._penalised(fit, theta)

    def _penalised(self, fit: FamilyOnRows, theta: Tile) -> Tape:
        body = fit.tape.body()
        body.extend(self.unpenalised)
        assert fit.family.working_weight
        slope = derivative(fit.family.working_weight, ETA)
        factor, (slopes, curvatures) = fit.weight * fit.rows.frequency, body.columns(2, fit.n)
        fit.write(body, [(factor * slope, slopes), (factor * derivative(slope, ETA), curvatures)], theta)
        body.call(
            firth.penalise,
            columns=fit.x,
            slopes=slopes,
            curvatures=curvatures,
            whitened=body.columns(fit.p, fit.n),
            work=body.columns(2, fit.n),
            loglik=self.value,
            gradient=self.gradient,
            information=self.information,
        )
        return body

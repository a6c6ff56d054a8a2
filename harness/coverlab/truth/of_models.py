"""A model fitted to weighted points of the population.

Where the score is linear in the response, that is integrated out: each point has a few `stand_ins` for it. The fit is
then the ordinary one, on a frame whose frequencies are their weights.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from coverlab.data.frame import Frame
from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.estimators.estimates import Bread
from coverlab.estimators.families import ETA, Family, Y, raw
from coverlab.estimators.fitting import Fit
from coverlab.estimators.model import Model
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import ZERO, Node, evaluate, substitute
from coverlab.inference.asymptotics import Asymptotics, Meat
from coverlab.population.conditional import Moments, binary_moments, moments, outer_moments, without_clusters
from coverlab.population.existence import Integrands
from coverlab.population.frames import as_frame
from coverlab.population.points import Points
from coverlab.population.scores import mean_and_error
from coverlab.truth.stand_ins import StandIns, itself, or_one, with_control_variates, with_moments
from coverlab.truth.theory import InfluenceMoments, InPopulation, Integrated, Linearisation, NoTruthError
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import sandwich, status

T = TypeVar("T")
U = TypeVar("U")

COLLINEAR = "the model's columns are collinear in the population, so its coefficients are not identified"
_PROBLEMS = {
    status.INVALID_DATA: "the data have no finite mean, or are not always numbers, so there is no pseudo-true value",
    status.RANK_DEFICIENT: COLLINEAR,
}


def _problem(fit: Fit) -> str:
    """Empty if the fit succeeded in every scrambling."""
    worst = float(fit.status.max())
    if worst <= status.BOUNDARY:
        return ""
    return _PROBLEMS.get(worst, f"the fit to the population has no finite maximum ({status.NAMES[int(worst)]})")


def response_moments(family: Family, response: Node, given: Sequence[Node]) -> Moments:
    """For a family whose score is linear in the response."""
    return binary_moments(response, given) if family.is_binary else moments(response, given)


@dataclass(frozen=True)
class Row(Generic[T]):
    """What a model's fit needs at a point: nodes, or their values."""

    y: T
    """The response; or its conditional mean, if its own draws are integrated out."""
    variance: T
    """Over those draws."""
    offset: T
    columns: Sequence[T] = ()
    residual: T | None = None
    """Of a count that is drawn, from its conditional mean. `variance` is then the residual's."""

    @property
    def flat(self) -> list[T]:
        parts = [self.y, self.variance, self.offset, *self.columns]
        return parts if self.residual is None else [*parts, self.residual]

    @staticmethod
    def of(flat: Sequence[U], p: int) -> "Row[U]":
        """The reverse of `flat`, for p columns."""
        y, variance, offset, *rest = flat
        return Row(y, variance, offset, rest[:p], rest[p] if len(rest) > p else None)


def unbounded_parameters(model: Model) -> list[int]:
    """The positions of the scalars, such as a size, at whose infinite value a fit may end."""
    return [len(model.matrix.columns) + k for k, scalar in enumerate(model.family.scalars) if scalar.unbounded]


def unconditioned(fit: Fit, parameters: Tile) -> np.ndarray:
    """[parameter, scrambling], for the columns as they were before conditioning."""
    theta = np.array(parameters)
    theta[: fit.p] = np.einsum("jkl,jl->kl", fit.design.basis, theta[: fit.p])
    return theta


def _drowns_the_mean(mean: np.ndarray, variance: np.ndarray, weights: np.ndarray) -> bool:
    """Whether stand-ins far out in a tail are so large that their rounding costs the fit several digits."""
    sd = np.sqrt(or_one(variance))
    return bool(np.ndim(sd) and (weights * sd).sum() > 1e3 * (weights * abs(mean)).sum() > 0)


def _rests_on_unlikely_zeros(fit: Fit, shares: np.ndarray) -> bool:
    """Whether much of the score's variance is from the least likely zeros that the points hold.

    Those beyond them cannot be seen, and may make it infinite.
    """
    if not fit.family.is_binary or len(shares) == 1:
        return False
    squares = (np.asarray(fit.scores[0]) ** 2 * np.asarray(fit.rows.frequencies)).reshape(shares.shape)
    least = shares[0].min(where=squares[0] > 0, initial=1.0)
    return bool(squares[0][shares[0] < min(1e-10, least ** (2 / 3))].sum() > 1e-3 * squares.sum())


def _influence(estimates: ModelEstimates, scratch: Tile, shares: np.ndarray, t: int, bread: Bread) -> InfluenceMoments:
    """On target t, over each point's stand-ins. It is n times a row's share of the error."""
    (part,) = estimates.influences(bread)
    direction = part.directions[t] * estimates.n
    estimates.tape.call(sandwich.influences, columns=part.columns, scores=part.scores, direction=direction, out=scratch)
    u = np.asarray(scratch).reshape(shares.shape)
    return InfluenceMoments((shares * u).sum(0), (shares * u * u).sum(0))


def _model_based(estimates: ModelEstimates, fit: Fit) -> Asymptotics:
    """n times the variances from the inverse information, at a dispersion of 1 and at Pearson's."""
    dispersion = np.array(fit.pearson) / fit.n if fit.family.with_dispersion else 1.0
    limits: dict[tuple[Meat, Bread], np.ndarray] = {}
    for bread in Bread:
        unit = np.array(estimates.solved(bread).variances) * fit.n
        limits |= {(Meat.UNIT_INFORMATION, bread): unit, (Meat.INFORMATION, bread): unit * dispersion}
    return limits


class PopulationFit(NamedTuple):
    frame: Frame
    fit: Fit
    shares: np.ndarray
    """The stand-ins' [stand-in, set, point, scrambling]."""


class ModelInPopulation(InPopulation):
    def __init__(self, model: Model) -> None:
        self.model, self.family = model, model.family

    def check_response(self, process: Process) -> None:
        """Refuse a response that the family can hardly ever fit, or whose population is out of its range."""
        response, allowed = self.model.response, self.family.responses
        if allowed.valid.op == "constant":
            return
        points = Points(process, [response], 256)
        y, valid = points.values([response, *substitute([allowed.valid], {Y: response})])
        if (share := (points.weights * (valid == 0)).sum(0).mean()) > 1e-6:
            example = np.broadcast_to(y, points.weights.shape).flat[np.argmax(points.weights * (valid == 0))]
            needs = f"the {self.family.name} family needs responses that are {allowed.words}"
            problem = f"{needs}, but some are {example:.3g}"
            raise InputError(problem) if share * process.n > 1 else NoTruthError(problem)

    def row(self, clustered: bool) -> Row[Node]:
        variables = self.model.variables if clustered else without_clusters(self.model.variables)
        response, offset, *columns = variables
        if self.family.by_mean:
            mean, variance = response_moments(self.family, response, [offset, *columns])
            return Row(mean, variance, offset, columns)
        if self.family.is_regression and self.family.discrete:
            mean, variance = outer_moments(response, [offset, *columns])
            return Row(response, variance, offset, columns, residual=response - mean)
        return Row(response, ZERO, offset, columns)

    def nodes(self, clustered: bool) -> list[Node]:
        return self.row(clustered).flat

    def integrated(self) -> Integrated | None:
        return Integrated(self.model.response, self.model.variables[1:]) if self.family.by_mean else None

    def _stand_ins(self, sets: Sequence[Row[np.ndarray]], shape: tuple[int, ...]) -> StandIns:
        """[stand-in, set, *shape]."""

        def stacked(by_set: Iterable[np.ndarray]) -> np.ndarray:
            return np.stack([np.broadcast_to(values, shape) for values in by_set])

        y, variance = stacked(row.y for row in sets), stacked(row.variance for row in sets)
        if self.family.by_mean:
            return with_moments(self.family, y, variance)
        if residuals := [row.residual for row in sets if row.residual is not None]:
            return with_control_variates(y, stacked(residuals), variance)
        return itself(y)

    def fit(self, sets: Sequence[Row[np.ndarray]], weights: np.ndarray) -> PopulationFit:
        """The first set has all the weight; the others are there to have their influences read."""
        responses, shares = self._stand_ins(sets, weights.shape)
        valid = evaluate([self.family.responses.valid], {Y: responses})[0] != 0
        if not np.all(valid):  # what is left after `check_response` has no weight to speak of
            weights = weights * valid[:, 0].all(0)
            responses = np.where(valid, responses, responses[0, 0].flat[np.argmax(weights)])
        covariates = zip(*([row.offset, *row.columns] for row in sets), strict=True)
        frequencies = shares[:, 0] * weights * responses[..., 0].size  # they sum to the number of rows
        frame, (y, offset, *columns) = as_frame([list(responses.swapaxes(0, 1)), *covariates], frequencies)
        on_the_frame = self.model.on([y, ZERO if self.model.matrix.offset is ZERO else offset, *columns])
        return PopulationFit(frame, on_the_frame.fit(frame), shares)

    def linearise(self, sets: Sequence[Sequence[np.ndarray]], weights: np.ndarray) -> Linearisation:
        rows = [Row.of(values, len(self.model.matrix.columns)) for values in sets]
        frame, fit, shares = self.fit(rows, weights)
        estimates, theta = ModelEstimates(frame, fit, self.model.targets), unconditioned(fit, fit.theta)
        values, at_points = np.array(estimates.values), rows[0]
        if self.family.least_squares and _drowns_the_mean(at_points.y, at_points.variance, weights):
            without_noise = self.fit([replace(at_points, variance=np.zeros(()))], weights)
            values = np.array(ModelEstimates(without_noise.frame, without_noise.fit, self.model.targets).values)
        values, at_infinity = self._with_limits(values, theta, np.array(fit.status)[0])
        return Linearisation(
            values=values,
            influence=partial(_influence, estimates, fit.tape.columns(fit.n), shares),
            integrands=partial(self._integrands, theta),
            has_variance=bool(np.isfinite(at_points.variance).all()) and not _rests_on_unlikely_zeros(fit, shares),
            model_based=_model_based(estimates, fit),
            two_breads=fit.expected_root is not fit.root,
            problem=_problem(fit),
            at_infinity=at_infinity,
        )

    def _with_limits(self, values: np.ndarray, theta: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where a fit ends at an infinite size or df, a target such as 1/size has its limit. Also says which do."""
        ended, unbounded = codes == status.BOUNDARY, unbounded_parameters(self.model)
        if not (ended.any() and unbounded):
            return values, np.zeros(len(values), bool)
        at_infinity, limit = self.model.targets.uses(unbounded) > 0, theta.copy()
        limit[unbounded] = np.inf
        return np.where(at_infinity[:, None] & ended, self.model.targets.at(limit), values), at_infinity

    def _integrands(self, theta: np.ndarray, values: Sequence[np.ndarray]) -> Integrands:
        """At parameters [parameter, scrambling], on the model's own columns: the largest over the parameters."""
        family, p = self.family, len(self.model.matrix.columns)
        row = Row.of(values, p)
        # Far out, a residual that is only the parameters' error would grow like a real one. It differs between the
        # scramblings, with a nudge for the rounding that they share, and that tells it apart.
        theta = theta * (1 + 1e-11 * np.resize([1, -1], theta.shape[1]))
        eta = sum((b * column for b, column in zip(theta[:p], row.columns, strict=True)), row.offset)
        given = {ETA: eta} | {raw(k): scalar for k, scalar in enumerate(theta[p:])}
        shape = (*row.y.shape[:-1], theta.shape[1])
        largest_column = np.max([abs(column[..., 0]) for column in row.columns], axis=0) if p else 1.0

        score = rms = root_curvature = np.zeros(shape[:-1])
        for k, node in enumerate(family.scores):
            means, sd = self._over_the_response(node, row, given)
            curvature, _ = self._over_the_response(family.curvatures[k][k], row, given)
            means, sd, curvature = (np.broadcast_to(value, shape) for value in (means, sd, curvature))
            mean, error = mean_and_error(means)
            beyond_error = np.where(np.isinf(means).any(-1), np.inf, np.maximum(abs(mean) - 6 * error, 0))
            factor = largest_column if k == 0 else 1.0  # a coefficient's score is its column times that for ETA
            score = np.fmax(score, factor * beyond_error)
            rms = np.fmax(rms, factor * np.fmax(beyond_error, sd[..., 0]))
            root_curvature = np.fmax(root_curvature, factor * np.sqrt(abs(curvature[..., 0])))
        return Integrands(score[None], rms[None], root_curvature[None])

    def _over_the_response(
        self, node: Node, row: Row[np.ndarray], given: dict[Node, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of a function of Y, over the draws that were integrated out."""
        y, variance = row.y, row.variance
        if not self.family.by_mean:
            return evaluate([node], given | {Y: y})[0], np.zeros(())
        if self.family.is_binary and variance.any():  # y may have rounded to 1 where a zero still matters
            responses, shares = with_moments(self.family, y, variance)
            if_zero, if_one = (evaluate([node], given | {Y: response})[0] for response in responses)
            return shares[0] * if_zero + shares[1] * if_one, abs(if_one - if_zero) * np.sqrt(variance)
        mean, slope = evaluate([node, derivative(node, Y)], given | {Y: y})
        return mean, abs(slope) * np.sqrt(variance)

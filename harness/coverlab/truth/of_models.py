"""A model fitted to weighted points of the population.

Where the score is linear in the response, that is integrated out: each point has a few stand-in responses with the
right conditional mean and variance. The fit is then the ordinary one, on a frame whose frequencies are their weights.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from coverlab.data.frame import Frame
from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.estimators.estimates import Bread
from coverlab.estimators.families import ETA, Family, Y, raw
from coverlab.estimators.families.base import ABOVE_ZERO, ANY_NUMBER, BINARY, ZERO_OR_MORE
from coverlab.estimators.fitting import Fit
from coverlab.estimators.model import Model
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import ZERO, Node, evaluate, substitute
from coverlab.inference.asymptotics import Meat
from coverlab.population.conditional import Moments, binary_moments, moments, outer_moments, without_clusters
from coverlab.population.existence import Integrands
from coverlab.population.frames import as_frame
from coverlab.population.points import Points
from coverlab.population.scores import mean_and_error
from coverlab.truth.theory import InfluenceMoments, InPopulation, Integrated, Linearisation, NoTruthError
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import sandwich, status

_LEAST_CHANCE = 1e-130  # of a zero: a score that is large enough to matter at a smaller one would overflow when squared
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


class StandIns(NamedTuple):
    """Each [stand-in, ...]."""

    responses: np.ndarray
    shares: np.ndarray
    """Of their point's weight."""


def _on_both_sides(mean: np.ndarray, variance: np.ndarray) -> StandIns:
    return StandIns(np.stack([mean - np.sqrt(variance), mean + np.sqrt(variance)]), np.full((2, *mean.shape), 0.5))


def _zero_and_one(mean: np.ndarray, variance: np.ndarray) -> StandIns:
    """An outcome that cannot happen gives way to the other, since its log-likelihood may be infinite."""
    zero = np.where(mean > 0.999, variance / np.maximum(mean, 0.999), 1 - mean)
    zero = np.where(zero < _LEAST_CHANCE, 0, zero)
    return StandIns(np.stack([zero == 0, mean > 0]).astype(float), np.stack([zero, mean]))


def _two_positive(mean: np.ndarray, variance: np.ndarray) -> StandIns:
    mean = np.maximum(mean, 1e-150)
    upper = (mean / 2) ** 2 / ((mean / 2) ** 2 + variance)
    return StandIns(np.stack([mean / 2, mean + 2 * variance / mean]), np.stack([1 - upper, upper]))


_WITH_TWO_MOMENTS = {
    ANY_NUMBER: _on_both_sides,
    BINARY: _zero_and_one,
    ZERO_OR_MORE: _two_positive,
    ABOVE_ZERO: _two_positive,
}


def _with_exact_moments(y: np.ndarray, distance: np.ndarray, variance: np.ndarray | None) -> StandIns:
    """A count, and three more near its mean whose signed shares cancel its distance from that mean.

    So a score that is linear in the count is integrated exactly. Near the Poisson the score for the size is all but
    quadratic, and there the shares cancel the squared distance less the variance too.
    """
    mean = y - distance
    near = np.floor(np.maximum(0, mean))
    excess = np.zeros(y.shape)
    if variance is not None:
        excess = np.where(variance < 1.5 * mean, distance**2 - variance + distance * (2 * (mean - near) - 1), 0) / 2
    shares = [np.ones(y.shape), distance - excess, 2 * excess - distance, -excess]
    return StandIns(np.stack([y, near, near + 1, near + 2]), np.stack(shares))


def unconditioned(fit: Fit, parameters: Tile) -> np.ndarray:
    """[parameter, scrambling], for the columns as they were before conditioning."""
    theta = np.array(parameters)
    theta[: fit.p] = np.einsum("jkl,jl->kl", fit.design.basis, theta[: fit.p])
    return theta


def _drowns_the_mean(mean: np.ndarray, variance: np.ndarray, weights: np.ndarray) -> bool:
    """Whether stand-ins far out in a tail are so large that their rounding costs the fit several digits."""
    spread = np.sqrt(np.where(np.isfinite(variance), variance, 1.0))
    return bool(np.ndim(spread) and (weights * spread).sum() > 1e3 * (weights * abs(mean)).sum() > 0)


def _rests_on_unlikely_zeros(fit: Fit, shares: np.ndarray) -> bool:
    """Whether much of the score's variance is from the least likely zeros that the points hold.

    Those beyond them cannot be seen, and may make it infinite.
    """
    if not fit.family.is_binary or len(shares) == 1:
        return False
    squares = (np.asarray(fit.scores[0]) ** 2 * np.asarray(fit.rows.frequencies)).reshape(shares.shape)
    least = shares[0].min(where=squares[0] > 0, initial=1.0)
    return bool(squares[0][shares[0] < min(1e-10, least ** (2 / 3))].sum() > 1e-3 * squares.sum())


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

    def nodes(self, clustered: bool) -> list[Node]:
        """Two nodes for `_stand_ins`, then the offset and the columns, then any third node for `_stand_ins`."""
        response, *given = self.model.variables if clustered else without_clusters(self.model.variables)
        if self.family.by_mean:
            return [*response_moments(self.family, response, given), *given]
        if not (self.family.is_regression and self.family.discrete):
            return [response, ZERO, *given]
        mean, variance = outer_moments(response, given)
        return [response, response - mean, *given, variance]

    def integrated(self) -> Integrated | None:
        return Integrated(self.model.response, self.model.variables[1:]) if self.family.by_mean else None

    def _stand_ins(self, first: np.ndarray, second: np.ndarray, third: np.ndarray | None = None) -> StandIns:
        """From a mean and a variance; or from a count, its distance from its mean, and its variance."""
        if not second.any():
            return StandIns(first[None], np.ones((1, *first.shape)))
        second = np.where(np.isfinite(second), second, 1.0)
        if self.family.by_mean:
            return _WITH_TWO_MOMENTS[self.family.responses](first, second)
        return _with_exact_moments(first, second, third)

    def fit(self, sets: Sequence[Sequence[np.ndarray]], weights: np.ndarray) -> PopulationFit:
        """The first set has all the weight; the others are there to have their influences read."""
        model, end = self.model, 3 + len(self.model.matrix.columns)
        of_response = [0, 1, *range(end, len(sets[0]))]
        responses, shares = self._stand_ins(
            *(np.stack([np.broadcast_to(values[k], weights.shape) for values in sets]) for k in of_response)
        )
        valid = evaluate([self.family.responses.valid], {Y: responses})[0] != 0
        if not np.all(valid):  # what is left after `check_response` has no weight to speak of
            weights = weights * valid[:, 0].all(0)
            responses = np.where(valid, responses, responses[0, 0].flat[np.argmax(weights)])
        columns = [list(responses.swapaxes(0, 1)), *([values[k] for values in sets] for k in range(2, end))]
        frame, names = as_frame(columns, shares[:, 0] * weights * responses[..., 0].size)
        if model.matrix.offset is ZERO:
            names[1] = ZERO
        return PopulationFit(frame, model.on(names).fit(frame), shares)

    def linearise(self, sets: Sequence[Sequence[np.ndarray]], weights: np.ndarray) -> Linearisation:
        frame, fit, shares = self.fit(sets, weights)
        estimates, column = ModelEstimates(frame, fit, self.model.targets), fit.tape.columns(fit.n)

        def influence(t: int, bread: Bread) -> InfluenceMoments:
            (part,) = estimates.influences(bread)
            fit.tape.call(
                sandwich.influences,
                columns=part.columns,
                scores=part.scores,
                direction=part.directions[t] * fit.n,
                out=column,
            )
            u = np.asarray(column).reshape(shares.shape)
            return InfluenceMoments((shares * u).sum(0), (shares * u * u).sum(0))

        dispersion = np.array(fit.pearson) / fit.n if self.family.with_dispersion else 1.0
        model_based: dict[tuple[Meat, Bread], np.ndarray] = {}
        for bread in Bread:
            unit = np.array(estimates.solved(bread).variances) * fit.n
            model_based |= {(Meat.UNIT_INFORMATION, bread): unit, (Meat.INFORMATION, bread): unit * dispersion}
        theta = unconditioned(fit, fit.theta)
        values = np.array(estimates.values)
        mean, variance, *covariates = sets[0]
        if self.family.least_squares and _drowns_the_mean(mean, variance, weights):
            without_noise = self.fit([[mean, np.zeros(()), *covariates]], weights)
            values = np.array(ModelEstimates(without_noise.frame, without_noise.fit, self.model.targets).values)
        values, at_infinity = self._with_limits(values, theta, np.array(fit.status)[0])
        return Linearisation(
            values=values,
            influence=influence,
            integrands=partial(self._integrands, theta),
            has_variance=bool(np.isfinite(variance).all()) and not _rests_on_unlikely_zeros(fit, shares),
            model_based=model_based,
            two_breads=fit.expected_root is not fit.root,
            problem=_problem(fit),
            at_infinity=at_infinity,
        )

    def _with_limits(self, values: np.ndarray, theta: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where a fit ends at an infinite size or df, a target such as 1/size has its limit. Also says which do."""
        p, ended = len(self.model.matrix.columns), codes == status.BOUNDARY
        unbounded = [p + k for k, scalar in enumerate(self.family.scalars) if scalar.unbounded]
        if not (ended.any() and unbounded):
            return values, np.zeros(len(values), bool)
        at_infinity, limit = self.model.targets.uses(unbounded) > 0, theta.copy()
        limit[unbounded] = np.inf
        return np.where(at_infinity[:, None] & ended, self.model.targets.at(limit), values), at_infinity

    def _integrands(self, theta: np.ndarray, values: Sequence[np.ndarray]) -> Integrands:
        """At parameters [parameter, scrambling], on the model's own columns."""
        family, p = self.family, len(self.model.matrix.columns)
        y, variance, eta, *columns = values[: 3 + p]
        # Far out, a residual that is only the parameters' error would grow like a real one. It differs between the
        # scramblings, with a nudge for the rounding that they share, and that tells it apart.
        theta = theta * (1 + 1e-11 * np.resize([1, -1], theta.shape[1]))
        for coefficient, column in zip(theta, columns, strict=False):
            eta = eta + coefficient * column
        given = {ETA: eta} | {raw(k): row for k, row in enumerate(theta[p:])}
        shape = (*y.shape[:-1], theta.shape[1])
        largest = np.max([abs(column[..., 0]) for column in columns], axis=0) if p else np.ones(shape[:-1])
        score = spread = curvature = np.zeros(shape[:-1])
        for k, node in enumerate(family.scores):
            scores, noise = self._over_the_response(node, y, variance, given)
            bend, _ = self._over_the_response(family.curvatures[k][k], y, variance, given)
            scores, noise, bend = (np.broadcast_to(value, shape) for value in (scores, noise, bend))
            centre, error = mean_and_error(scores)
            size = np.where(np.isinf(scores).any(-1), np.inf, np.maximum(abs(centre) - 6 * error, 0))
            factor = largest if k == 0 else 1.0
            score = np.fmax(score, factor * size)
            spread = np.fmax(spread, factor * np.fmax(size, noise[..., 0]))
            curvature = np.fmax(curvature, factor * np.sqrt(abs(bend[..., 0])))
        return Integrands(score[None], spread[None], curvature[None])

    def _over_the_response(
        self, node: Node, y: np.ndarray, variance: np.ndarray, given: dict[Node, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of a function of Y, where y is its mean if it was integrated out."""
        if not self.family.by_mean:
            return evaluate([node], given | {Y: y})[0], np.zeros(())
        if self.family.is_binary and variance.any():  # y may have rounded to 1 where a zero still matters
            responses, shares = _zero_and_one(y, variance)
            if_zero, if_one = (evaluate([node], given | {Y: response})[0] for response in responses)
            return shares[0] * if_zero + shares[1] * if_one, abs(if_one - if_zero) * np.sqrt(variance)
        mean, slope = evaluate([node, derivative(node, Y)], given | {Y: y})
        return mean, abs(slope) * np.sqrt(variance)

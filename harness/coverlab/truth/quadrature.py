"""A truth and the large-sample theory around it, from the estimator fitted to weighted points of the population.

A few points give the variances, and more are taken until the truth is accurate. Then the integrands' tails say which of
the two exist.
"""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from coverlab.data.process import Process
from coverlab.estimators.estimates import Bread
from coverlab.estimators.estimator import Estimator
from coverlab.estimators.model import Model
from coverlab.estimators.statistics import Statistics
from coverlab.population.existence import denominators, has_a_mean, has_finite_products
from coverlab.population.points import Partner
from coverlab.population.rare_events import rare_events
from coverlab.population.scores import (
    FAR_REACH,
    REACH,
    SAMPLED_REACH,
    Sources,
    has_a_sample_mean,
    is_clustered,
    mean_and_error,
)
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.population.tails import with_exact_upper_tails, without_log_exp
from coverlab.truth.of_models import COLLINEAR, ModelInPopulation
from coverlab.truth.of_statistics import StatisticsInPopulation
from coverlab.truth.on_points import OnPoints
from coverlab.truth.theory import NO_FINITE_INTEGRAL, NOT_UNIQUE, TOO_RARE, InPopulation, NoTruthError, Theory
from coverlab.truth.variances import with_variances

_SIZES = (2**12, 2**14, 2**16, 2**17)
_VARIANCE_GOALS = {2**9: 3e-4, 2**12: 1e-2, 2**14: 0.0}
"""Points, and the relative error at which they are enough. Variances need fewer digits than the truth does."""
_GOAL = 5e-5  # of one row's standard deviation: 0.0016 of a standard error at n = 1,000
_ROUGH = 0.04  # of a row's mean absolute influence; 32,768 plain draws would leave 0.007 if it were normal
_MOST_NUMBERS = 2**23  # in one table of points
_MOST_WORK = 8e7  # points times the estimator's nanoseconds a row
_POINTS_A_COLUMN = 40  # with fewer, the inverse of the information is too large by more than its error shows
_SAFE_REACH = 3.5  # within which nothing ordinary overflows


def in_population(estimator: Estimator, process: Process) -> InPopulation:
    match estimator:
        case Model():
            return ModelInPopulation(estimator)
        case Statistics():
            return StatisticsInPopulation(estimator, process)
    raise NoTruthError(f"there is no quadrature for {estimator.description}")


@np.errstate(all="ignore")
def by_quadrature(estimator: Estimator, process: Process, refine: bool) -> Theory:
    """The truth is NaN for a target that has none; `NoTruthError` says that none has.

    Without `refine` it is only as accurate as the variances need.
    """
    estimator = estimator.on(with_exact_upper_tails(list(map(without_log_exp, estimator.variables))))
    up_to = partial(_Quadrature, in_population(estimator, process), estimator.work, process, refine)
    best = up_to(REACH)
    if best.has_slow_tails:
        further = up_to(FAR_REACH)
        if not further.problem and further.without_a_truth <= best.without_a_truth:
            best = further
    if best.without_a_truth:
        # exp(x) has no mean if x is a Student t, but that is through values which no study will ever draw.
        nearer = up_to(SAMPLED_REACH)
        if nearer.without_a_truth < best.without_a_truth:
            best = nearer
    theory = best.theory
    if np.isnan(theory.truth).all() and (best.problem or theory.error.any()) and theory.why_not != NOT_UNIQUE:
        theory = replace(up_to(_SAFE_REACH).if_the_model_is_right(), why_not=theory.why_not)
    else:
        theory = best.where_it_is_measured()
    if best.problem and np.isnan(theory.truth).all():
        raise NoTruthError(best.problem)
    return theory


def _partners(sources: Sources, process: Process) -> list[Partner]:
    """Those that the variance needs."""
    partners = [Partner.REPEAT] if sources.fixed and sources.draws else []
    if process.clusters and sources.draws and sources.fixed:
        return [*partners, Partner.NEIGHBOUR, Partner.STRANGER]
    if any(map(is_clustered, sources.draws)):
        return [*partners, Partner.NEIGHBOUR]
    return partners


class _Quadrature:
    """Over normal scores up to `reach`. `work` is the estimator's nanoseconds a row."""

    def __init__(self, estimator: InPopulation, work: float, process: Process, refine: bool, reach: float) -> None:
        self._estimator, self._process, self._refine, self._reach = estimator, process, refine, reach
        self._nodes = nodes = estimator.nodes(clustered=True)
        sources = Sources.of(nodes)
        self._partners = _partners(sources, process)
        # The truth does not depend on how rows are tied together, so more of the response can be integrated out.
        self._marginal = estimator.nodes(clustered=False) if Partner.NEIGHBOUR in self._partners else nodes
        self._least_points = max(min(_VARIANCE_GOALS), 1 << (2 * len(nodes)).bit_length())
        self._points_for_variances = _POINTS_A_COLUMN * len(nodes) if sources.draws else 0
        self._most_points = min(_MOST_NUMBERS / max(len(nodes), len(sources.draws)), _MOST_WORK / work) / SCRAMBLINGS

    @cached_property
    def theory(self) -> Theory:
        (rough, theory), fine = self._for_variances, self._for_the_truth
        theory = _where_it_exists(theory, fine, self._reach)
        if rare_events(self._fewest.points):  # otherwise more points miss none either
            theory = replace(theory, missed_by_variance=rough.missed, missed_by_truth=fine.missed)
        # Scramblings that differ by as much as single rows do have climbed different maxima, unless some have met a
        # rare event.
        row_sd = np.maximum(theory.scale, np.sqrt(theory.truncated_variance))
        split = (theory.error > 0.2 * row_sd) & (theory.truncated_variance > 0)
        theory = theory.without_truths(split & (theory.missed_by_truth.in_the_truth() < theory.error), NOT_UNIQUE)
        theory = replace(theory, at_infinity=fine.fit.at_infinity)
        return theory.without_variances(np.isnan(theory.truth) | theory.at_infinity | (not self._gives_variances))

    @property
    def without_a_truth(self) -> int:
        """How many targets are."""
        return int(np.isnan(self.theory.truth).sum())

    @property
    def problem(self) -> str:
        """Why the fit to the population failed, if it did."""
        fine = self._for_the_truth
        if fine.fit.problem == COLLINEAR and not fine.points.exact and len(fine.missed.chances):
            return f"{COLLINEAR}, or they differ only in an event that is too rare to be found"
        return fine.fit.problem

    @property
    def has_slow_tails(self) -> bool:
        """Whether an integral exists, of which a part that matters lies beyond the reach."""
        fine = self._for_the_truth
        if fine.fit.problem or fine.points.exact:
            return False
        slow = fine.tails(self._reach).slow
        return bool(slow.any() and (slow & fine.tails(FAR_REACH).finite.table).any())

    def where_it_is_measured(self) -> Theory:
        """Without the truths that a few far points carry, as they do the mean of exp(2 (x1 + ... + x10)).

        Those show as an error that is not small beside E|u|. The real error is larger still, since most of the
        integral lies where no point went. A missed event is left to the large samples.
        """
        theory, fine = self.theory, self._for_the_truth
        rough = (theory.error > _ROUGH * theory.scale) & (theory.missed_by_truth.in_the_truth() < theory.error)
        unmeasured = np.zeros(len(rough), bool)
        for t in np.flatnonzero(rough):
            mean_size = (fine.weights * np.sqrt(fine.fit.influence(int(t), Bread.OBSERVED).square[0])).sum(0).mean()
            unmeasured[t] = theory.error[t] > _ROUGH * mean_size
        return theory.without_truths(unmeasured, TOO_RARE).without_variances(unmeasured)

    def if_the_model_is_right(self) -> Theory:
        """A model with the right mean has its truth on any part of the population, even where the tails overflow."""
        on_points = self._on_marginal_points(self._least_points)
        theory = _where_it_exists(with_variances(on_points), on_points, SAMPLED_REACH)
        theory = replace(theory, truth=np.where(theory.error == 0, theory.truth, np.nan))
        return theory.without_variances(np.ones(len(theory.truth), bool))

    @cached_property
    def _for_variances(self) -> tuple[OnPoints, Theory]:
        if not self._refine and self._most_points < self._points_for_variances:
            raise NoTruthError("there are too many columns for the asymptotic measures")
        for turn, (size, goal) in enumerate(_VARIANCE_GOALS.items()):
            size = max(size, self._least_points)
            on_points = self._with_partners(size) if turn else self._fewest
            theory, points = with_variances(on_points), on_points.points
            variance, error = mean_and_error(theory.variance)
            precise = not on_points.fit.problem and not (error > goal * variance).any()
            enough = points.size >= self._points_for_variances and (precise or (turn > 0 and not self._refine))
            if points.exact or enough or 4 * points.size > self._most_points:
                break
        return on_points, theory

    @property
    def _gives_variances(self) -> bool:
        points = self._for_variances[0].points
        if has_a_sample_mean(self._nodes) or (self._partners and self._reach > REACH):  # no partner goes so far
            return False
        return points.exact or points.size >= self._points_for_variances

    @cached_property
    def _for_the_truth(self) -> OnPoints:
        on_points, theory = self._for_variances
        if self._partners:
            on_points = self._on_marginal_points(on_points.points.size)
        if not self._refine or _is_accurate(on_points, theory.scale):
            return on_points
        finite = on_points.tails(self._reach).finite
        if not (finite.score & finite.information).any():  # as far as a rough fit can tell, there is no truth
            return on_points
        for size in _SIZES:
            if on_points.points.size < size <= self._most_points and not _is_accurate(on_points, theory.scale):
                on_points = self._on_marginal_points(size)
        return on_points

    @cached_property
    def _fewest(self) -> OnPoints:
        return self._with_partners(self._least_points)

    def _with_partners(self, size: int) -> OnPoints:
        return OnPoints(self._estimator, self._process, self._nodes, size, self._reach, self._partners)

    def _on_marginal_points(self, size: int) -> OnPoints:
        return OnPoints(self._estimator, self._process, self._marginal, size, self._reach)


def _is_accurate(on_points: OnPoints, scale: np.ndarray) -> bool:
    """Or as accurate as it can be made. `scale` is as in `Theory`."""
    rough = (mean_and_error(on_points.fit.values)[1] > _GOAL * scale) & (scale > 0)
    return on_points.points.exact or bool(on_points.fit.problem) or not rough.any()


def _where_it_exists(theory: Theory, on_points: OnPoints, reach: float) -> Theory:
    """With the truths of these points. Those, and the variances, are NaN where their integrals are not finite."""
    truth, error = on_points.truth(theory.scale)
    points = on_points.points
    if on_points.fit.problem or points.exact:
        return replace(theory, truth=truth, error=error)
    finite = on_points.tails(reach).finite

    noise_has_a_mean = finite.rms
    if not noise_has_a_mean.all() and (
        integrated := on_points.estimator.integrated()
    ):  # a standard deviation only bounds E|y|
        noise_has_a_mean = noise_has_a_mean | has_finite_products(
            integrated.variable, integrated.columns, points.process.n, reach
        )
        if noise_has_a_mean.all():  # `scale` came from that standard deviation, and may be any large number
            theory = replace(theory, scale=np.minimum(theory.scale, abs(np.nan_to_num(truth))))
            truth, error = on_points.truth(theory.scale)
    information = finite.information
    if reach < REACH and not information.all():  # a finite integral may die away too slowly to show it nearer in
        information = information | on_points.tails(REACH).finite.information
    # Where every set of points gives the same answer the model is right, and infinite information only helps the fit.
    exists = np.where(error == 0, noise_has_a_mean | ~information, noise_has_a_mean & finite.score & finite.information)
    has_variance = np.broadcast_to(finite.variance & finite.information, len(truth)).copy()

    if denominators(points.nodes):  # a pole without a change of sign, as in 1 / (x^2 + z^2), shows as a few huge terms
        for t in range(len(truth)):
            mean, square = on_points.fit.influence(t, Bread.OBSERVED)
            exists[t] &= error[t] <= _GOAL * theory.scale[t] or has_a_mean(abs(mean[0]), on_points.weights)
            has_variance[t] &= has_a_mean(square[0], on_points.weights)
    theory = replace(theory, truth=truth, error=error).without_truths(~exists, NO_FINITE_INTEGRAL)
    return theory.without_variances(~has_variance)

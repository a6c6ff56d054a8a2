"""What the formulas of the measures are given. Arrays are [cell] unless they say otherwise."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from coverlab.measures.monte_carlo import Measured, Pairs, Powers, Terms, shifted


class Moments(NamedTuple):
    """Of the estimates. m2, m3 and m4 are about their mean, and divided by n."""

    n: np.ndarray
    mean_deviation: np.ndarray
    """Their mean less the centre."""
    m2: np.ndarray
    m3: np.ndarray
    m4: np.ndarray


class WithErrors(NamedTuple):
    """Sums over the replicates that have a standard error."""

    variances_by_deviations: np.ndarray
    variances_by_squared_deviations: np.ndarray
    deviations: np.ndarray
    squared_deviations: np.ndarray


class AtTheCentre(NamedTuple):
    """How the sets lie around the centre. A rise is how many more of them hold centre + step than centre - step."""

    holding: np.ndarray
    deviations_if_holding: np.ndarray
    near_rise: np.ndarray
    far_rise: np.ndarray
    """For twice the near step."""
    near_steps: np.ndarray
    """The sum of each set's, which is about the centre's own error."""


class Hits(NamedTuple):
    """Counts that depend on where the truth is."""

    covering: np.ndarray
    below: np.ndarray
    covering_alone: np.ndarray
    """Replicates in which this method covers and the reference method misses."""
    missing_alone: np.ndarray
    bands: np.ndarray
    """Replicates with a set at every point of the curve. This and the next are in the band's first cell."""
    covering_bands: np.ndarray
    selected: np.ndarray
    covering_if_selected: np.ndarray


class PairedEstimates(NamedTuple):
    """Sums of this method's deviation d and the reference method's r, over the replicates that have both."""

    own: np.ndarray
    """[5, cell]: of d^0 to d^4."""
    reference: np.ndarray
    """[4, cell]: of r to r^4."""
    products: np.ndarray
    """[4, cell]: of d r, d^2 r, d r^2 and d^2 r^2."""
    centre_errors: np.ndarray
    """[2, cell]: of each one's centre less its truth."""

    @property
    def mean_deviations(self) -> np.ndarray:
        """[2, cell]."""
        return np.array([self.own[1], self.reference[0]]) / self.own[0]

    def squares(self, shifts: np.ndarray) -> Pairs:
        """Of (d + shifts[0])^2 and (r + shifts[1])^2."""
        sums = np.zeros((5, *self.own.shape))  # of d^i r^j, wherever they are needed
        sums[:, 0], sums[0, 1:], sums[[1, 2, 1, 2], [1, 1, 2, 2]] = self.own, self.reference, self.products
        sums = shifted(shifted(sums.swapaxes(0, 1), shifts[1]).swapaxes(0, 1), shifts[0])
        return Pairs(sums[0, 0], sums[2, 0], sums[0, 2], sums[4, 0], sums[2, 2], sums[0, 4])


@dataclass(frozen=True)
class IntervalSums:
    """Of estimates with confidence sets. A deviation is an estimate less the centre, which is near their mean.

    Where each replicate has its own truth, its estimate and limits have had that taken from them, and `truth` is 0.
    """

    attempted: np.ndarray
    truth: np.ndarray
    truth_error: np.ndarray
    has_sample_truth: np.ndarray | None
    sample_truths: Pairs | None
    """If some cell has them: the deviation, and what was taken from the estimate."""
    centre: np.ndarray
    head_share: float
    """The centre is the mean estimate of this share of the replicates."""

    deviations: Powers
    squared_deviations: Powers
    model_variances: Powers
    """The squares of the reported standard errors."""
    with_errors: WithErrors
    median_error: Measured
    """Of the estimate less the truth."""
    median_absolute_error: Measured

    sets: np.ndarray
    """How many replicates have one."""
    bounded_widths: Powers
    median_width: Measured
    tests: np.ndarray
    """How many replicates have a set or a p-value."""
    rejections: np.ndarray
    at_the_centre: AtTheCentre
    hits: Hits
    hits_if_moved: tuple[Hits, Hits]
    """With the truth one of its own errors lower, and one higher."""

    paired_estimates: PairedEstimates
    paired_widths: Pairs
    """This method's and the reference method's."""
    paired_tests: np.ndarray
    rejecting_alone: np.ndarray
    """Replicates in which this method rejects the hypothesis and the reference method does not."""
    accepting_alone: np.ndarray
    endpoint_distances: Terms
    overlaps: Terms
    extras: Terms
    """Of the one further number that an inference may record."""

    @property
    def unbounded_sets(self) -> np.ndarray:
        return self.sets - self.bounded_widths.used

    @cached_property
    def moments(self) -> Moments:
        """From the moments r_k about the centre."""
        n = self.deviations.used
        r1, r2 = self.deviations.total / n, self.deviations.squares / n
        r3, r4 = self.deviations.cubes / n, self.deviations.fourth_powers / n
        return Moments(
            n=n,
            mean_deviation=r1,
            m2=np.maximum(r2 - r1 * r1, 0),
            m3=r3 - r1 * (3 * r2 - 2 * r1 * r1),
            m4=r4 - r1 * (4 * r3 - r1 * (6 * r2 - 3 * r1 * r1)),
        )


@dataclass(frozen=True)
class ChoiceSums:
    """Of criteria, or of the average of the candidates."""

    choices: np.ndarray
    """[cell, candidate]: how often each was chosen."""
    verdicts: Mapping[str, np.ndarray]
    """Which candidates are `correct`, `overfit` and `underfit`."""
    closest: np.ndarray
    """Which are nearest the truth."""
    barred_candidates: Terms
    separated_candidates: Terms
    losses: Terms
    with_least_losses: Pairs
    """The loss, and the smallest that any candidate had in that replicate."""
    model_errors: Terms


@dataclass(frozen=True)
class CandidateSums:
    """Of each candidate's own fits."""

    attempted: np.ndarray
    separated: np.ndarray
    losses: Terms
    model_errors: Terms
    gains: Terms
    """The maximised log-likelihood, less that at the pseudo-true value."""
    shortfalls: Terms
    """What the fit is expected to lose to the pseudo-true value, on new rows."""
    halves: Pairs
    """Those two together."""
    parameters: np.ndarray
    traces: np.ndarray
    trace_errors: np.ndarray


class Evidence(NamedTuple):
    """How many replicates fall in each class [cell, class], from the weakest evidence against the hypothesis up."""

    null: np.ndarray
    """In the scenario's null twin."""
    own: np.ndarray
    size: np.ndarray
    """1 - level."""


class Statuses(NamedTuple):
    attempted: np.ndarray
    at_the_boundary: np.ndarray
    failures: Mapping[str, np.ndarray]
    """By reason, for the reasons that occurred."""


class LargeSample(NamedTuple):
    """What theory says of one method at the study's n. Arrays are [target, scrambling of the quadrature's points]."""

    se: np.ndarray
    """The estimator's."""
    bias: np.ndarray
    """Its limit, less the truth."""
    model_se: np.ndarray | None
    """What the method's standard error tends to, if that is known."""
    half_width: np.ndarray | None
    """[level, target, scrambling]: likewise for half the length of its interval."""

"""What the formulas of the measures are given. Arrays are [cell] unless they say otherwise."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from coverlab.measures.monte_carlo import Pairs, Terms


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

    deviations: np.ndarray
    squared_deviations: np.ndarray
    variances_by_deviations: np.ndarray
    variances_by_squared_deviations: np.ndarray


class AtTheCentre(NamedTuple):
    """How the sets lie around the centre. A rise is how many more of them hold centre + step than centre - step."""

    holding: np.ndarray
    deviations_if_holding: np.ndarray
    wide_rise: np.ndarray
    narrow_rise: np.ndarray
    wide_steps: np.ndarray
    """The sum of each set's wide step."""
    narrow_over_wide: float
    head_share: float
    """The centre is the mean estimate of this share of the replicates."""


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


@dataclass(frozen=True)
class IntervalSums:
    """Of estimates with confidence sets. A deviation is an estimate less the centre, which is near their mean."""

    truth: np.ndarray
    truth_error: np.ndarray
    centre: np.ndarray

    deviations: Terms
    cubed_deviations: np.ndarray
    fourth_powers: np.ndarray
    model_variances: Terms
    """The squares of the reported standard errors."""
    with_errors: WithErrors

    sets: np.ndarray
    """How many replicates have one."""
    unbounded_sets: np.ndarray
    bounded_widths: Terms
    rejections: np.ndarray
    at_the_centre: AtTheCentre
    hits: Hits
    hits_if_moved: tuple[Hits, Hits]
    """With the truth one of its own errors lower, and one higher."""

    paired_widths: Pairs
    """This method's and the reference method's."""
    endpoint_distances: Terms
    overlaps: Terms
    extras: Terms
    """Of the one further number that an inference may record."""

    @cached_property
    def moments(self) -> Moments:
        """From the moments r_k about the centre."""
        n = self.deviations.used
        r1, r2 = self.deviations.total / n, self.deviations.squares / n
        r3, r4 = self.cubed_deviations / n, self.fourth_powers / n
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


@dataclass(frozen=True)
class CandidateSums:
    """Of each candidate's own fits."""

    attempted: np.ndarray
    separated: np.ndarray
    losses: Terms
    gains: Terms
    """The maximised log-likelihood, less that at the pseudo-true value."""
    shortfalls: Terms
    """What the fit is expected to lose to the pseudo-true value, on new rows."""
    halves: Pairs
    """Those two together."""
    parameters: np.ndarray
    traces: np.ndarray
    trace_errors: np.ndarray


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

"""Power at the critical value that gives a test its nominal size."""

import numpy as np

from coverlab.measures.definition import Group, Table, measure
from coverlab.measures.monte_carlo import Measured
from coverlab.measures.sums import Evidence


def _power_at(size: np.ndarray, evidence: Evidence) -> np.ndarray:
    """The share beyond the critical value that leaves this share of the null beyond it. A class that is cut counts in
    proportion, as in a randomised test."""
    null, own = evidence.null[:, ::-1], evidence.own[:, ::-1]
    wanted = size[:, None] * null.sum(1, keepdims=True) - (np.cumsum(null, axis=1) - null)
    taken = np.where(null > 0, np.clip(wanted / np.maximum(null, 1), 0, 1), wanted > 0)
    return (taken * own).sum(1) / own.sum(1)


@measure(
    Group.AGAINST_THE_NULL,
    "the power at the critical value that gives the nominal size where the null holds",
    counts_events=True,
    tables=Table.TESTS,
    column=8,
    figure=0.5,
)
def adjusted_power(evidence: Evidence) -> Measured:
    """The error takes in what the power does when the size moves by its own error, read off twice that to each side.

    It is missing where the critical value lies beyond the classes, or the null has too few replicates to have one.
    """
    size, nulls, used = evidence.size, evidence.null.sum(1), evidence.own.sum(1)
    power, size_error = _power_at(size, evidence), np.sqrt(size * (1 - size) / nulls)
    lower, higher = np.maximum(size - 2 * size_error, 0), np.minimum(size + 2 * size_error, 1)
    slope = (_power_at(higher, evidence) - _power_at(lower, evidence)) / (higher - lower)
    error = np.sqrt(power * (1 - power) / used + (slope * size_error) ** 2)
    is_known = (evidence.null[:, -1] <= size * nulls) & (size * nulls >= 1)
    return Measured(np.where(is_known, power, np.nan), np.where(is_known, error, np.nan), used)

"""The shares of all the replicates that ended in each way."""

from collections.abc import Callable

import numpy as np

from coverlab.measures.definition import Group, Measure, Table, measure
from coverlab.measures.monte_carlo import Measured, share
from coverlab.measures.sums import Statuses


@measure(
    Group.FAILURES,
    "the share of replicates with no result",
    counts_events=True,
    tables=Table.TROUBLES,
    column=1,
    figure=11,
    drawn_if_zero=False,
)
def failed(statuses: Statuses) -> Measured:
    return share(sum(statuses.failures.values(), np.zeros(len(statuses.attempted))), statuses.attempted)


@measure(
    Group.FAILURES,
    "the share of replicates whose result is from a boundary",
    counts_events=True,
    tables=Table.TROUBLES,
    column=5,
)
def boundary(statuses: Statuses) -> Measured:
    return share(statuses.at_the_boundary, statuses.attempted)


def failed_for(reason: str) -> Measure[Callable[[Statuses], Measured]]:
    """The part of `failed` that has this status."""

    def formula(statuses: Statuses) -> Measured:
        return share(statuses.failures[reason], statuses.attempted)

    return Measure(f"failed_{reason}", formula, Group.FAILURES, f"the share of replicates with the status {reason}")

"""Running until a measure is precise enough."""

import math
from collections.abc import Sequence

from coverlab.engine import simulator
from coverlab.experiment.description import Replicates
from coverlab.measures import MEASURES
from coverlab.measures.heavy_tails import Reported, rest_on_few
from coverlab.studies.plan import Row
from coverlab_kernels.statistics.tally import HEAD, SPAN


def is_precise(rows: Sequence[Row], wanted: Replicates) -> bool:
    """A share of 0 or 1 has an estimated error of 0, so a share also needs 1 / mcse replicates.

    An error that rests on a few replicates is smallest just when the tail has not been seen, so it is never enough.
    """
    assert wanted.mcse
    if MEASURES[wanted.measure].median_of and max(row.used for row in rows) >= HEAD:
        return True  # more replicates would not move it
    least = 1 / wanted.mcse if MEASURES[wanted.measure].counts_events else 0
    reported = [
        Reported((row.target, str(row.level)), row.method, row.measure, row.value, row.mcse, row.used) for row in rows
    ]
    return all(
        row.mcse <= wanted.mcse and row.used >= least and not on_few
        for row, on_few in zip(reported, rest_on_few(reported), strict=True)
        if row.measure == wanted.measure and _can_improve(row)
    )


def _can_improve(row: Reported) -> bool:
    """An infinite mean stays so, and so does a value that several replicates leave missing."""
    if math.isnan(row.value):
        return row.used == 1
    return row.used > 0 and not math.isinf(row.value)


def stride(count: int) -> int:
    """The distance to the next look at the precision: about a sixteenth of the way so far."""
    return min(HEAD, max(SPAN, simulator.power_of_two(count / 8)))


def is_a_look(count: int) -> bool:
    return count > 0 and count % stride(count - 1) == 0


def next_look(count: int) -> int:
    return count - count % stride(count) + stride(count)

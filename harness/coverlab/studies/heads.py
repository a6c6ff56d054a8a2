"""The sums of a head, which is the first 65,536 replicates at most, from all its records at once."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from coverlab.studies.medians import Medians, room_for
from coverlab.studies.plan import Plan, estimate_sums, mean_estimates
from coverlab.threads import shared_out
from coverlab_kernels.statistics.tally import SPAN

_RANKED_AT_ONCE = 2**16  # records, so that their values stay in the processor's cache
_WORTH_A_THREAD = 2**16  # records


class Head(NamedTuple):
    centres: np.ndarray
    """[cell]."""
    medians: np.ndarray
    """[cell, k]: the sums that carry them."""
    spans: np.ndarray
    """[span, cell, k]: the others."""


def head_of(plan: Plan, records: np.ndarray, threads: int = 1) -> Head:
    """The threads share out the spans, and for the medians the cells. The bits do not depend on how many they are."""
    _, cells, count = records.shape
    threads = _worthwhile(threads, records)
    of_estimates = shared_out(lambda some: estimate_sums(plan.estimates(records[..., some])), count, SPAN, threads)
    centres = mean_estimates(np.concatenate(of_estimates))
    medians = np.concatenate(shared_out(partial(_medians, plan, records, centres), cells, 1, threads))
    return Head(centres, medians, spans_of(plan, records, centres, count, threads))


def heads_of(plans: Sequence[Plan], records: Sequence[np.ndarray]) -> list[Head]:
    """Each one's, with the same bits. Small ones are much quicker together."""
    heads: dict[int, Head] = {}
    for group in positions_of((plan.kind_of_sums, own.shape) for plan, own in zip(plans, records, strict=True)):
        first, size = group[0], records[group[0]].shape[1]
        together = np.concatenate([records[k] for k in group], axis=1) if len(group) > 1 else records[first]
        head = head_of(plans[first].joined([plans[k] for k in group]), together)
        for place, k in enumerate(group):
            cells = slice(place * size, (place + 1) * size)
            heads[k] = Head(head.centres[cells], head.medians[cells], head.spans[:, cells])
    return [heads[k] for k in range(len(plans))]


def positions_of(kinds: Iterable[Hashable]) -> list[list[int]]:
    """Those of each kind."""
    positions = defaultdict(list)
    for position, kind in enumerate(kinds):
        positions[kind].append(position)
    return list(positions.values())


def spans_of(plan: Plan, records: np.ndarray, centres: np.ndarray, head: int, threads: int = 1) -> np.ndarray:
    """`Plan.tally`, on several threads."""
    count, threads = records.shape[2], _worthwhile(threads, records)
    return np.concatenate(shared_out(lambda some: plan.tally(records[..., some], centres, head), count, SPAN, threads))


@np.errstate(all="ignore")
def added_up(earlier: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sums [cell, k] with all but the last of the spans [span, cell, k] added, and with all. They are added in order.

    NumPy adds in pairs only along the axis that is contiguous.
    """
    before_the_last = np.add.reduce(np.concatenate([earlier[None], spans[:-1]]))
    return before_the_last, before_the_last + spans[-1]


def _medians(plan: Plan, records: np.ndarray, centres: np.ndarray, cells: slice) -> np.ndarray:
    count, size = records.shape[2], SPAN * max(1, _RANKED_AT_ONCE // SPAN // len(centres[cells]))
    medians = None
    for start in range(0, count, size):
        values = plan.ranked(records[..., start : start + size], centres, cells)
        if not len(values):
            return np.zeros((len(centres[cells]), len(plan.sum_names)))
        medians = medians or Medians(len(values), room_for(count))
        medians.add(values)
    assert medians
    return plan.median_sums(medians, cells)


def _worthwhile(threads: int, records: np.ndarray) -> int:
    return max(1, min(threads, records[0].size // _WORTH_A_THREAD))

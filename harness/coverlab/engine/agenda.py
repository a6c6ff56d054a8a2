"""What a scenario needs next."""

import numpy as np

from coverlab.engine.account import Account
from coverlab.engine.job import Job, Refill
from coverlab.engine.precision import is_a_look, is_precise, next_look
from coverlab.engine.tally import Centring, Tally
from coverlab.experiment.description import Replicates
from coverlab_kernels.statistics.tally import HEAD

HEAD_BYTES = 2**28
"""The largest head that is held in memory."""


def goal(account: Account, wanted: Replicates) -> int:
    """The replicates that it is sure to need. A run never shrinks."""
    furthest = max(account.least, int(account.progress.counts.max()), int(account.stored().max()))
    return furthest if wanted.mcse else max(furthest, wanted.most)


def next_jobs(account: Account, wanted: Replicates) -> list[Job]:
    """Holes in the parts are filled first. Then the cells that are furthest behind draw level with the next, so that
    all go on together, and only then is a precision pursued.
    """
    if holes := account.holes():
        return [Refill(account, cells, ranges) for ranges, cells in holes.items()]
    counts = account.progress.counts
    count = int(counts.min())
    cells, stop = (
        np.flatnonzero(counts == count).tolist(),
        int(counts[counts > count].min(initial=goal(account, wanted))),
    )
    if count < stop:
        return [Centring(account, cells, stop) if _is_large(account, cells, stop) else Tally(account, cells, stop)]
    if not wanted.mcse or count >= wanted.most or (is_a_look(count) and is_precise(account.summary(), wanted)):
        return []
    if not _is_large(account, cells, wanted.most):
        return [Tally(account, cells, wanted.most, wanted)]
    look = min(next_look(count), wanted.most)  # each look has centres of its own
    return [Centring(account, cells, look) if _is_large(account, cells, look) else Tally(account, cells, look)]


def _is_large(account: Account, cells: list[int], stop: int) -> bool:
    """Whether these cells have yet to finish a head, and it cannot be held."""
    if account.progress.counts[cells[0]] >= HEAD:
        return False
    plan = account.plan.only(account.cells[cell].method for cell in cells)
    return 8 * plan.fields * len(plan.cells) * min(HEAD, stop) > HEAD_BYTES

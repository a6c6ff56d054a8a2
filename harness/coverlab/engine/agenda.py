"""What a scenario needs next."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from coverlab.engine.account import Account
from coverlab.engine.audit import audits
from coverlab.engine.job import Job, Refill
from coverlab.engine.precision import is_a_look, is_precise, next_look
from coverlab.engine.tally import Centring, Forecast, Tally
from coverlab.experiment.description import Replicates
from coverlab.studies.plan import Plan, Row
from coverlab_kernels.statistics.tally import HEAD, SPAN

HEAD_BYTES = 2**28
"""The largest head that is held in memory."""


def goal(account: Account, counts: np.ndarray, wanted: Replicates) -> int:
    """The replicates that it is sure to need. A run never shrinks."""
    furthest = max(account.least, int(counts.max()), int(account.stored().max()))
    return furthest if wanted.mcse else max(furthest, wanted.most)


def has_enough(count: int, wanted: Replicates, summary: Callable[[], list[Row]]) -> bool:
    return count >= wanted.most or (bool(wanted.mcse) and is_a_look(count) and is_precise(summary(), wanted))


def to_simulate(account: Account, wanted: Replicates, forgotten: Collection[str]) -> set[str]:
    """The methods that a run would simulate, in any of its rounds. It is asked before the account is aligned."""
    progress, plan = account.aligned(forgotten), account.plan
    counts, stop = progress.counts, goal(account, progress.counts, wanted)
    if not has_enough(stop, wanted, lambda: account.summary_of(progress)):
        return set(plan.methods)
    holes = account.holes(np.full_like(counts, stop))
    labels = {*forgotten, *(account.cells[cell].method for cells in holes.values() for cell in cells)}
    for label, span in plan.spans().items():
        if (count := int(counts[span].min())) < stop:
            start = count - count % SPAN if count >= HEAD else 0
            if account.recallable(account.cells_of([label, *plan.references]), start) < stop:
                labels.add(label)
    return set(plan.only(labels).methods) if labels else set()


def next_jobs(account: Account, wanted: Replicates) -> list[Job]:
    """Holes in the parts are filled first, and audited. Then the cells that are furthest behind draw level with the
    next, so that all go on together, and only then is a precision pursued.
    """
    counts = account.progress.counts
    if holes := account.holes(counts):
        return [Refill(account, cells, ranges) for ranges, cells in holes.items()]
    if due := audits(account):
        return [*due]
    count = int(counts.min())
    cells, stop = (
        np.flatnonzero(counts == count).tolist(),
        int(counts[counts > count].min(initial=goal(account, counts, wanted))),
    )
    if count < stop:
        return [_first_pass(account, cells, stop)]
    if has_enough(count, wanted, account.summary):
        return []
    if not _is_large(account, cells, wanted.most):
        return [Tally(account, cells, wanted.most, wanted)]
    return [_first_pass(account, cells, min(next_look(count), wanted.most))]  # each look has centres of its own


def after(done: Sequence[Job], account: Account, wanted: Replicates) -> list[Job]:
    """The account's next round."""
    return [sequel for job in done if (sequel := job.sequel())] or next_jobs(account, wanted)


def _first_pass(account: Account, cells: list[int], stop: int) -> Job:
    if not _is_large(account, cells, stop):
        return Tally(account, cells, stop)
    centring = Centring(account, cells, stop)
    return centring if centring.saves_work else Forecast(account, cells, stop)


def _is_large(account: Account, cells: list[int], stop: int) -> bool:
    """Whether these cells have yet to finish a head, and it cannot be held."""
    if account.progress.counts[cells[0]] >= HEAD:
        return False
    return head_is_large(account.plan.only(account.labels_of(cells)), stop)


def head_is_large(plan: Plan, stop: int) -> bool:
    return 8 * plan.fields * len(plan.cells) * min(HEAD, stop) > HEAD_BYTES

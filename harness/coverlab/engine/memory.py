"""How much memory a run needs, and how many threads the machine has room for."""

from collections.abc import Sequence

import psutil

from coverlab.engine import simulator
from coverlab.errors import InputError
from coverlab.studies.plan import Plan

_INTERPRETER = 400 * 2**20


def needed(plans: Sequence[Plan], threads: int) -> int:
    """Bytes for the whole run."""
    return _INTERPRETER + threads * max((8 * simulator.width(plan) * plan.doubles for plan in plans), default=0)


def admit(plans: Sequence[Plan], threads: int) -> int:
    """As many of these threads as fit in memory."""
    room = psutil.virtual_memory().total
    for count in range(threads, 0, -1):
        if needed(plans, count) <= room:
            return count
    raise InputError(
        f"the run needs about {needed(plans, 1) / 1e9:,.1f} GB of memory, and there is {room / 1e9:,.1f} GB"
    )

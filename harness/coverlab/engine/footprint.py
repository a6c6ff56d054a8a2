"""The disk that a run takes at its fullest."""

from collections.abc import Sequence

from coverlab.engine import agenda, tally
from coverlab.store import room
from coverlab.studies.plan import Plan
from coverlab_kernels.statistics.tally import HEAD


def disk_bytes(plans: Sequence[Plan], replicates: int, keep: int) -> int:
    """Its parts, and the slow records that the ledger holds until a scenario's head is whole."""
    parts = sum(room.needed(plan, min(keep, replicates)) for plan in plans)
    held = [_held_bytes(plan, min(HEAD, replicates), keep) for plan in plans]
    in_turn = replicates >= HEAD and not any(agenda.head_is_large(plan, replicates) for plan in plans)
    return parts + (max(held) if in_turn else sum(held))


def _held_bytes(plan: Plan, head: int, keep: int) -> int:
    cells = len(plan.cells)
    in_parts = min(keep, head) if len(plan.published_cells) == cells else 0
    is_slow = bool(plan.user_functions)  # only importing them would show whether they are compiled
    counts = {tally.WORTH_A_COPY: in_parts, tally.WORTH_HOLDING: head - in_parts}
    held = sum(count for worth, count in counts.items() if is_slow or plan.nanoseconds > worth * cells)
    return 8 * plan.fields * cells * held

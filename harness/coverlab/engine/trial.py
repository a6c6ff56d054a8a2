"""The user's new code is tried before a folder is touched, so that a slip in it costs nothing."""

from collections.abc import Iterator, Sequence

from coverlab.data import user_function
from coverlab.data.user_function import UserFunction
from coverlab.engine.account import Range
from coverlab.engine.chunk import Outcome
from coverlab.engine.job import Job, cut
from coverlab.engine.schedule import carry_out
from coverlab.engine.simulator import Simulator
from coverlab.engine.workers import Workers
from coverlab.errors import InputError
from coverlab.store.shelf import Shelf
from coverlab.studies.plan import Plan
from coverlab_kernels.statistics import intervals, status

_REPLICATES = 100  # code that works one time in ten passes all but 3 trials in 100,000
_SCENARIOS = 50


class _Trial(Job):
    def __init__(self, plan: Plan, label: str, start: int, stop: int) -> None:
        super().__init__(plan.only([label]), start, stop)
        self.label, self.passed, self.message = label, False, ""

    def ranges(self) -> Iterator[Range]:
        start = self.start
        while start < self.stop:
            yield start, (start := cut(start, self.size, self.stop))

    def absorb(self, start: int, stop: int, outcome: Outcome) -> None:
        assert outcome.records is not None
        codes = outcome.records[intervals.STATUS, self.plan.spans()[self.label]].astype(int) - len(status.NAMES)
        if (codes < 0).any():
            self.passed, self.stop = True, stop
        else:
            self.message = self.message or outcome.messages[codes.flat[0]]


def code_of(plan: Plan, label: str) -> UserFunction | None:
    return plan.methods[label].user


def is_to_blame(plan: Plan, label: str, error: InputError) -> bool:
    """Whether the error is about what this method's code returned."""
    user = code_of(plan, label)
    return user is not None and user.place == error.place and user.name in error.message


def try_out(label: str, plans: Sequence[Plan], replicates: int, pool: Workers, shelf: Shelf) -> None:
    """Refuse a method that returns the wrong thing, or whose first replicates raise in every scenario tried."""
    count = min(replicates, _REPLICATES)
    spread = plans[:: -(-len(plans) // _SCENARIOS)]
    for plan, stop in [(plans[0], 1), *((plan, count) for plan in reversed(spread))]:
        carry_out([trial := _Trial(plan, label, 0, stop)], pool, shelf, lambda done: None)
        if trial.passed:
            return
    with user_function.watching() as raised:
        Simulator(trial.plan, 1).run(0, 1)
    shown = raised[0] if raised else trial.message.removeprefix("error: ")  # compiled code gives no traceback
    user = code_of(trial.plan, label) or trial.plan.user_functions[0]
    raise InputError(
        f"each of the first {count:,} replicates of '{label}' raised an exception, so nothing was stored:\n{shown}",
        user.place,
    )

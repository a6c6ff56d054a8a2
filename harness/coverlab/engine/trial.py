"""The user's code is tried before a folder is touched, so that a slip in it, or in what it opens, costs nothing."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from coverlab.data import user_function
from coverlab.engine.chunk import Outcome
from coverlab.engine.job import Job
from coverlab.engine.schedule import carry_out
from coverlab.engine.simulator import Simulator
from coverlab.engine.workers import Hire, Workers
from coverlab.errors import InputError
from coverlab.store import changes
from coverlab.store.shelf import Shelf
from coverlab.studies.plan import Plan, Row
from coverlab_kernels.statistics import intervals, status

_REPLICATES = 100  # code that works one time in ten passes all but 3 trials in 100,000
_SCENARIOS = 50
_MOSTLY = 0.8  # code that raises no more often than this fails 2 trials in 10^10


class Due(NamedTuple):
    """One scenario's share of a run."""

    plan: Plan
    labels: set[str]
    """The methods that will be simulated."""
    expected: set[str]
    """Those that must work here, since they have before."""
    scenario: str
    """Its identity."""


class _Trial(Job):
    """It ends once each of its methods' cells has had a replicate that did not raise."""

    def __init__(self, plan: Plan, labels: Collection[str], stop: int) -> None:
        super().__init__(plan.only(labels), 0, stop)
        self.raising = dict.fromkeys(labels, "")
        """The methods with a cell that has only raised so far, each with its first message."""
        self._passed: dict[str, np.ndarray] = {}

    def absorb(self, start: int, stop: int, outcome: Outcome) -> None:
        assert outcome.records is not None
        for label, message in list(self.raising.items()):
            codes = outcome.records[intervals.STATUS, self.plan.spans()[label]].astype(int) - len(status.NAMES)
            self._passed[label] = (codes < 0).any(axis=1) | self._passed.get(label, False)
            if self._passed[label].all():
                del self.raising[label]
            else:
                self.raising[label] = message or outcome.messages[codes[~self._passed[label]][0, 0]]
        if not self.raising:
            self.stop = stop


def is_to_blame(plan: Plan, label: str, error: InputError) -> bool:
    """Whether the error is about what this method's code returned."""
    user = plan.methods[label].user
    return user is not None and user.place == error.place and user.name in error.message


def working(plan: Plan, summary: Sequence[Row]) -> list[str]:
    """The methods that have been tallied, and have raised seldom enough to be sure of passing a trial."""
    raising = {row.method for row in summary if row.measure == "failed_error" and row.value > _MOSTLY}
    tallied = {row.method for row in summary} - raising
    return [label for label in plan.methods if label in tallied]


def try_all(due: Sequence[Due], replicates: int, hire: Hire, shelf: Shelf) -> None:
    """Refuse code that returns the wrong thing, or whose first replicates all raise.

    It must work wherever it is expected to. Where nothing is expected, it is enough that it works in some scenario.
    """
    count, plans = min(replicates, _REPLICATES), [one.plan for one in due]
    labels = _worth_trying(plans[0], set().union(*(one.labels for one in due)))
    if not labels:
        return
    with hire([plan.only(labels) for plan in plans]) as pool:
        expected = {one.scenario: _worth_trying(one.plan, one.labels & one.expected) for one in due}
        firsts = [(one, _Trial(one.plan, own, 1)) for one in due if (own := expected[one.scenario])]
        carry_out([first for _, first in firsts], pool, shelf, lambda done: None)
        for one, first in firsts:
            if first.raising and (trial := _tried(one.plan, first.raising, count, pool, shelf)).raising:
                raise _refusal(trial, count, one.scenario)
        tried = set().union(*expected.values())
        for label in labels:
            if label not in tried:
                _try_anywhere(label, plans, count, pool, shelf)


def _worth_trying(plan: Plan, labels: Collection[str]) -> list[str]:
    """The user's own methods among these, and the first built-in one if there is a generator for it to try."""
    own = [label for label, method in plan.methods.items() if label in labels and method.user]
    built_in = [label for label in plan.methods if label in labels and label not in own]
    return [*built_in[:1], *own] if plan.process.generator else own


def _tried(plan: Plan, labels: Collection[str], count: int, pool: Workers, shelf: Shelf) -> _Trial:
    carry_out([trial := _Trial(plan, labels, count)], pool, shelf, lambda done: None)
    return trial


def _try_anywhere(label: str, plans: Sequence[Plan], count: int, pool: Workers, shelf: Shelf) -> None:
    spread = plans[:: -(-len(plans) // _SCENARIOS)]
    for plan, stop in [(plans[0], 1), *((plan, count) for plan in reversed(spread))]:
        if not (trial := _tried(plan, [label], stop, pool, shelf)).raising:
            return
    raise _refusal(trial, count)


def _refusal(trial: _Trial, count: int, scenario: str | None = None) -> InputError:
    """`scenario` is one where the code was expected to work."""
    label, message = next(iter(trial.raising.items()))
    with user_function.watching() as raised:
        Simulator(plan := trial.plan.only([label]), 1).run(0, 1)
    shown = raised[0] if raised else message.removeprefix("error: ")  # compiled code gives no traceback
    user = plan.methods[label].user or plan.user_functions[0]
    subject = label if plan.methods[label].user else user.name
    problem = f"each of the first {count:,} replicates of '{subject}' raised an exception"
    if scenario and (values := changes.values_of(scenario)):
        problem += f" at {values}"
    if scenario and plan.methods[label].user:
        shown += f"\nIt has worked before. If it is meant to raise here, add --redo {changes.quoted(label)}"
    return InputError(f"{problem}, so nothing was stored:\n{shown}", user.place)

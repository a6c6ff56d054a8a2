"""Runs the trials of `solve`'s searches. A trial is a pure function of its plan and its number of replicates."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import numpy as np

from coverlab.digests import digest, digest_of_bytes
from coverlab.engine import chunk, witness
from coverlab.engine.agenda import HEAD_BYTES
from coverlab.engine.job import Job
from coverlab.engine.schedule import carry_out
from coverlab.engine.workers import Workers
from coverlab.errors import InputError
from coverlab.experiment.description import Experiment
from coverlab.experiment.grid import Scenario
from coverlab.experiment.solving import Unknown
from coverlab.solving import aims
from coverlab.solving.brackets import NoValueError
from coverlab.solving.by_simulation import Outcome
from coverlab.store import request
from coverlab.store.shelf import Shelf
from coverlab.store.trials import Trials
from coverlab.studies.heads import added_up, head_of
from coverlab.studies.plan import Cell, Plan, Row
from coverlab_kernels.statistics import intervals, status
from coverlab_kernels.statistics.tally import HEAD

_QUIET_SECONDS = 5
_PAIRED_FOR_TIES = 4096


class _Trial(Job):
    """Its records are held until it is whole, so it is never longer than a head."""

    def __init__(self, plan: Plan, count: int, finish: Callable[[np.ndarray, list[str]], None]) -> None:
        super().__init__(plan, 0, count)
        self._finish, self._pieces, self._messages = finish, list[np.ndarray](), list[str]()

    def absorb(self, start: int, stop: int, outcome: chunk.Outcome) -> None:
        super().absorb(start, stop, outcome)
        assert outcome.records is not None
        self._pieces.append(outcome.records)
        self._messages = self._messages or outcome.messages
        if self.finished:
            records, self._pieces = np.concatenate(self._pieces, axis=2), []
            self._finish(records, self._messages)


def _summary(plan: Plan, records: np.ndarray) -> list[Row]:
    head = head_of(plan, records)
    return plan.summary(added_up(head.medians, head.spans)[1], head.centres, records.shape[2])


@np.errstate(all="ignore")
def _ties(plan: Plan, records: np.ndarray, cell: Cell) -> float:
    """The chance that two replicates have the same estimate and standard error, but for rounding.

    The commonest result is left out, since one atom, such as an estimate of 0, makes no sawtooth.
    """
    if cell not in plan.cells:
        return 0.0
    estimates, errors = records[[intervals.ESTIMATE, intervals.SE], plan.cells.index(cell), :_PAIRED_FOR_TIES]
    results = (estimates + np.pi * np.nan_to_num(errors)).astype(np.float32)
    counts = np.sort(np.unique(results[np.isfinite(results)], return_counts=True)[1])[:-1]
    return float(counts @ (counts - 1) / max(1, len(results) * (len(results) - 1)))


class TrialRunner:
    """It is what `solving.scenarios.solved` runs its trials with."""

    def __init__(
        self,
        experiment: Experiment,
        folder: Path,
        shelf: Shelf,
        hire: Callable[[Sequence[Plan]], AbstractContextManager[Workers]],
        progress: bool,
    ) -> None:
        self._experiment, self._shelf, self._hire, self._trials = experiment, shelf, hire, Trials(folder)
        self._due = time.monotonic() + _QUIET_SECONDS if progress else math.inf
        self._simulated = 0
        self._witnesses: dict[tuple[str, str], str] = {}

    def __call__(self, unknown: Unknown, requests: Sequence[tuple[Scenario, int]]) -> list[list[Outcome]]:
        trials = [self._split(unknown, scenario, count) for scenario, count in requests]
        jobs = [
            self._job(unknown, plan, count, key)
            for own in trials
            for key, plan, count in own
            if key not in self._trials.outcomes
        ]
        if jobs:
            with self._hire([job.plan for job in jobs]) as pool:
                carry_out(jobs, pool, self._shelf, lambda done: self._report(unknown, done.replicates))
        return [[self._trials.outcomes[key] for key, _, _ in own] for own in trials]

    def _split(self, unknown: Unknown, scenario: Scenario, count: int) -> list[tuple[str, Plan, int]]:
        """Into equal trials that can be held: each one's key, plan and replicates."""
        first = self._plan(unknown, scenario, 0)
        parts = math.ceil(count / min(HEAD, HEAD_BYTES // (16 * first.fields * len(first.cells))))
        size, plans = math.ceil(count / parts), [first, *(self._plan(unknown, scenario, k) for k in range(1, parts))]
        return [(self._key(unknown, scenario, plan, size), plan, size) for plan in plans]

    def _plan(self, unknown: Unknown, scenario: Scenario, part: int) -> Plan:
        try:
            return aims.trial_plan(self._experiment, replace(scenario, trial=(*scenario.trial, part)), unknown)
        except InputError as error:  # such as too few rows for the model
            raise NoValueError(error.message, error.place) from None

    def _key(self, unknown: Unknown, scenario: Scenario, plan: Plan, count: int) -> str:
        experiment = self._experiment
        origin = digest(request.design_of(experiment, [plan]), scenario.values, plan.process.key)
        scorings = plan.scorings(plan.record_keys(origin))
        search = scenario.identity, unknown.name
        if search not in self._witnesses:
            self._witnesses[search] = self._witness(plan) if plan.user_functions else ""
        cell = aims.cell_of(unknown, plan)
        return digest(scorings, cell, count, vars(experiment.replicates), self._witnesses[search])

    def _witness(self, plan: Plan) -> str:
        """A digest of what the user's code now gives at the start of a search. Empty if it does not repeat itself."""
        digests = set()

        @np.errstate(all="ignore")
        def finish(records: np.ndarray, messages: list[str]) -> None:
            records[intervals.STATUS] = np.minimum(records[intervals.STATUS], status.ERROR)
            digests.add(digest_of_bytes(np.nan_to_num(records.astype(np.float32)).tobytes()))

        jobs = [_Trial(plan, witness.size(self._experiment.replicates.most), finish) for _ in range(2)]
        with self._hire([plan]) as pool:
            carry_out(jobs, pool, self._shelf, lambda done: None)
        return digests.pop() if len(digests) == 1 else ""

    def _job(self, unknown: Unknown, plan: Plan, count: int, key: str) -> _Trial:
        def finish(records: np.ndarray, messages: list[str]) -> None:
            self._trials.add(key, self._outcome(unknown, plan, records, messages))

        return _Trial(plan, count, finish)

    def _outcome(self, unknown: Unknown, plan: Plan, records: np.ndarray, messages: list[str]) -> Outcome:
        rows, count = _summary(plan, records), records.shape[2]
        (method, target, level), wanted = aims.cell_of(unknown, plan), self._experiment.replicates
        own = [row for row in rows if row.method == method and (row.level == level or math.isnan(level))]
        by_measure = {row.measure: row for row in own if row.target == target}
        row = by_measure.get(unknown.measure)
        if row is None or not (math.isinf(row.value) or math.isfinite(row.value + row.mcse)):
            failures = [one.measure.removeprefix("failed_") for one in own if one.measure.startswith("failed_")]
            reasons = ", ".join(messages[:1] or dict.fromkeys(name for name in failures if name != "resamples"))
            problem = f"'{method}' has no {unknown.measure}" + (f" ({reasons})" if reasons else "")
            return Outcome(math.nan, math.nan, 0, count, wanted.most, problem=problem)
        enough = float(wanted.most)
        if wanted.mcse:
            name = aims.measure_of_precision(self._experiment, unknown).name
            errors = [one.mcse for one in ([row] if name == row.measure else own) if one.measure == name]
            enough = min(enough, count * (max(filter(math.isfinite, errors), default=0) / wanted.mcse) ** 2)
        return Outcome(row.value, row.mcse, row.used, count, enough, _ties(plan, records, row.cell))

    def _report(self, unknown: Unknown, replicates: int) -> None:
        self._simulated += replicates
        if time.monotonic() > self._due:
            state = f"solving for {unknown.name}, {self._simulated:,} replicates so far"
            print(f"{self._experiment.name}: {state}", file=sys.stderr, flush=True)
            self._due = time.monotonic() + 2 * _QUIET_SECONDS

"""A whole run: check everything, then fill a folder, or carry on with the one that is there."""

import shutil
import sqlite3
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from pathlib import Path
from typing import Any

from coverlab import studies
from coverlab.engine import agenda, format_one, memory, request, trial, workers
from coverlab.engine.account import Account
from coverlab.engine.bar import Bar
from coverlab.engine.job import Job
from coverlab.engine.ledger import Ledger
from coverlab.engine.opening import Opening, Orders, is_answered, is_same_run, open_run, origin_of
from coverlab.engine.publisher import Publisher
from coverlab.engine.schedule import Done, carry_out
from coverlab.errors import InputError
from coverlab.experiment.description import Experiment
from coverlab.store import folder as files
from coverlab.store.parts import ROW_BYTES
from coverlab.studies.plan import Plan

_SNAPSHOT_SECONDS = 1.0

Hire = Callable[[Sequence[Plan]], AbstractContextManager[workers.Workers]]
"""Gives the workers that suit some plans."""


class StoppedError(OSError):
    """The run could not go on. What it had finished is safe."""


def run(experiment: Experiment, folder: Path, threads: int | None, client: Any, orders: Orders, progress: bool) -> None:
    try:
        _run(experiment, folder, threads, client, orders, progress)
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise StoppedError(
            f"{folder}: the run stopped: {cause}. Once that is put right, the same command carries on"
        ) from error


def _run(
    experiment: Experiment, folder: Path, threads: int | None, client: Any, orders: Orders, progress: bool
) -> None:
    started, asked = time.monotonic(), request.asked(experiment, orders.drop)
    is_new = not files.holds_results(folder)
    if orders == Orders() and _is_answered_in_format_one(folder, experiment):
        return
    plans = _checked(experiment, folder) if is_new else None  # before its folder is made
    with ExitStack() as stack:
        cluster = stack.enter_context(workers.cluster(client)) if client is not None else None
        stack.enter_context(files.locked(folder))
        manifest = files.sound_manifest(folder)
        discards = orders.overwrite or bool(orders.redo)
        if manifest and not discards and is_answered(folder, manifest, experiment, asked):
            return
        ledger = stack.enter_context(closing(Ledger(folder)))
        if _needs_reading(folder, manifest, orders):
            ledger.read()
        manifest = manifest or ledger.manifest
        opening = open_run(experiment, folder, manifest, ledger, orders, asked, plans)

        def hire(plans: Sequence[Plan]) -> AbstractContextManager[workers.Workers]:
            if cluster:
                return nullcontext(cluster)
            in_python = any(not user.compiled for plan in plans for user in plan.user_functions)
            return workers.local(memory.admit(plans, threads or workers.cores()), in_python)

        if not cluster:
            memory.admit(opening.plans, 1)
        _try_new_code(experiment, opening, hire, ledger)
        current = Run(experiment, folder, ledger, opening, started)
        current.publisher.manifest |= {"asked": asked, "dropped": orders.drop}
        if opening.earlier is None and files.holds_results(folder):
            current.discard(manifest)
        # While a finished run is only being healed, its manifest and tables stay as they are.
        current.begin(opening.earlier is not None and not discards and is_same_run(opening.earlier, experiment, asked))
        current.work(hire, progress)


def _is_answered_in_format_one(folder: Path, experiment: Experiment) -> bool:
    manifest = files.sound_manifest(folder)
    if not manifest or manifest["format_version"] > 1 or "request" not in manifest:
        return False
    return manifest["request"]["streams"] == request.VERSION and format_one.is_answered(folder, manifest, experiment)


def _needs_reading(folder: Path, manifest: files.Manifest | None, orders: Orders) -> bool:
    """Not what is sure to be discarded, nor a ledger of format 1, which would be taken for a damaged one."""
    if manifest is None:
        return True
    return not (
        manifest["format_version"] == 1 or manifest.get("clearing") or (orders.overwrite and manifest["finished"])
    )


def _checked(experiment: Experiment, folder: Path) -> list[Plan]:
    plans = studies.plans(experiment)
    for plan in plans:
        for user in plan.user_functions:
            user.load()
    _refuse_beyond(_fresh_bytes(experiment, plans), folder)
    return plans


def _try_new_code(experiment: Experiment, opening: Opening, hire: Hire, ledger: Ledger) -> None:
    first = opening.plans[0]
    labels = [label for label in opening.newcomers if getattr(first.methods[label], "user", None)]
    if first.process.generator and opening.earlier is None:
        labels = labels or opening.newcomers[:1]
    if labels:
        with hire([plan.only(labels) for plan in opening.plans]) as pool:
            for label in labels:
                trial.try_out(label, opening.plans, experiment.replicates.most, pool, ledger)


def disk_bytes(plan: Plan, replicates: int) -> int:
    return ROW_BYTES * replicates * len(plan.published_cells)


def _fresh_bytes(experiment: Experiment, plans: Sequence[Plan]) -> int:
    kept = 0 if experiment.replicates.mcse else min(experiment.keep, experiment.replicates.most)
    return sum(disk_bytes(plan, kept) for plan in plans)


def _refuse_beyond(needed: int, folder: Path) -> None:
    """The parts that are there count as room: they are among those needed, or are about to go."""
    parts = (folder / files.REPLICATES).resolve()
    free = shutil.disk_usage(next(path for path in (parts, *parts.parents) if path.exists())).free
    if needed > free and needed > (room := free + sum((parts / n).stat().st_size for n in files.part_names(parts))):
        raise InputError(
            f"the records need about {needed / 1e9:,.1f} GB of disk, and there is room for {room / 1e9:,.1f} GB. "
            "Set 'keep: none', or 'keep: 10000' for the first so many; the summary uses every replicate either way",
            str(folder),
        )


class Run:
    def __init__(self, experiment: Experiment, folder: Path, ledger: Ledger, opening: Opening, started: float) -> None:
        self.experiment, self.ledger, self.opening, self.is_healing = experiment, ledger, opening, False
        self.accounts = self._accounts(opening.plans)
        wanted = 0 if experiment.replicates.mcse else experiment.replicates.most
        kept = [min(experiment.keep, max(wanted, account.least)) for account in self.accounts]
        _refuse_beyond(sum(map(disk_bytes, opening.plans, kept)), folder)
        self.publisher = Publisher(experiment, folder, ledger, opening, started)

    def _accounts(self, plans: Sequence[Plan]) -> list[Account]:
        described, keep = self.opening.request, self.experiment.keep
        return [
            Account(plan, entry["number"], origin_of(described, name), entry["replicates"], keep, self.ledger)
            for plan, (name, entry) in zip(plans, described["scenarios"].items(), strict=True)
        ]

    def discard(self, manifest: files.Manifest | None) -> None:
        if self.opening.notice:
            print(self.opening.notice, file=sys.stderr)
        self.publisher.manifest["command"] = self.opening.command
        self.publisher.start_afresh(manifest)

    def begin(self, is_healing: bool) -> None:
        """The manifest says what is asked before anything is changed to suit it."""
        self.is_healing, publisher, opening, shelf = is_healing, self.publisher, self.opening, self.ledger.shelf
        if not opening.redo:
            publisher.manifest["command"] = opening.command
        if not is_healing:
            publisher.write_manifest()
        publisher.keep_inputs()
        shelf.open()
        for number in shelf.parts.keys() - {account.number for account in self.accounts}:
            for name in list(shelf.parts[number]):
                shelf.remove(number, name)
        for account in self.accounts:
            account.align(opening.redo)
        if opening.redo:  # only once the old results are gone for good may a repeat of the command carry on
            self.ledger.journal.flush()
            shelf.flush()
            publisher.manifest["command"] = opening.command

    def work(self, hire: Hire, progress: bool) -> None:
        agendas = {account: self._next(account, []) for account in self.accounts}
        if pending := [job for jobs in agendas.values() for job in jobs]:
            try:
                with hire(self._plans_left(agendas)) as pool, Bar(self.experiment.name, progress) as bar:
                    self._carry_out(agendas, pending, pool, bar)
            except InputError as error:
                self._withdraw(error)
                raise
            except (KeyboardInterrupt, OSError):
                with suppress(OSError, sqlite3.Error):
                    self._snapshot(is_last=True)
                raise
        self.publisher.finish(self.accounts)

    def _plans_left(self, agendas: dict[Account, list[Job]]) -> list[Plan]:
        """Of each scenario with work to do, the methods that will have some, now or in a later round."""
        plans, wanted = [], self.experiment.replicates
        for account in filter(agendas.get, agendas):
            behind = account.progress.counts < (wanted.most if wanted.mcse else agenda.goal(account, wanted))
            labels = {cell.method for cell, is_behind in zip(account.cells, behind, strict=True) if is_behind}
            plans.append(account.plan.only(labels.union(*(job.plan.methods for job in agendas[account]))))
        return plans

    def _next(self, account: Account, done: Sequence[Job]) -> list[Job]:
        sequels = [sequel for job in done if (sequel := job.sequel())]
        return sequels or agenda.next_jobs(account, self.experiment.replicates)

    def _carry_out(
        self, agendas: dict[Account, list[Job]], pending: list[Job], pool: workers.Workers, bar: Bar
    ) -> None:
        publisher = self.publisher
        publisher.timing |= {"workers": pool.count(), "on": pool.kind}
        publisher.manifest["runs"].append(publisher.timing)
        if self.opening.earlier:
            self._snapshot()
        due = time.monotonic() + _SNAPSHOT_SECONDS

        def report(done: Done) -> None:
            nonlocal due
            bar.advance(done.job, done.replicates)
            publisher.note(done.replicates, done.messages)
            if (now := time.monotonic()) > due:
                done.job.snapshot()
                with suppress(PermissionError):  # on Windows, a reader that keeps a table open
                    self._snapshot()
                due = now + max(_SNAPSHOT_SECONDS, 50 * (time.monotonic() - now))

        while pending:
            bar.expect(pending)
            carry_out(pending, pool, self.ledger, report)
            agendas = {account: self._next(account, jobs) for account, jobs in agendas.items() if jobs}
            pending = [job for jobs in agendas.values() for job in jobs]

    def _snapshot(self, is_last: bool = False) -> None:
        if not self.is_healing:
            self.publisher.snapshot(self.accounts, is_last)

    def _withdraw(self, error: InputError) -> None:
        """A new method that passed its trial and went wrong later is taken out again, so that mending it just works."""
        described, plans = self.opening.request, self.opening.plans
        users = {label: getattr(plans[0].methods[label], "user", None) for label in self.opening.newcomers}
        faulty = [label for label, user in users.items() if user and user.place == error.place]
        faulty = [label for label in faulty if users[label].name in error.message]  # type: ignore[union-attr]
        if not faulty:
            return
        for label in faulty:
            del described["methods"][label]
            for entry in described["scenarios"].values():
                del entry["methods"][label]
        self.publisher.manifest["asked"] = self.publisher.manifest["command"] = ""
        self.publisher.write_manifest()
        self.ledger.shelf.flush()
        if kept := list(described["methods"]):
            self.accounts = self._accounts([plan.only(kept) for plan in plans])
        for account in self.accounts:
            account.align(faulty)
        if any(agenda.next_jobs(account, self.experiment.replicates) for account in self.accounts):
            self._snapshot(is_last=True)
        else:
            self.publisher.finish(self.accounts)

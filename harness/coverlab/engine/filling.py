"""Brings a folder in line with what is asked, and gives out its jobs in rounds until nothing is missing."""

import math
import sqlite3
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from coverlab.engine import agenda, audit, portions, trial, witness, workers
from coverlab.engine.account import Account
from coverlab.engine.bar import Bar
from coverlab.engine.doubts import Doubts
from coverlab.engine.job import Job, Refill
from coverlab.engine.opening import Discarded, Opening
from coverlab.engine.publisher import Publisher
from coverlab.engine.schedule import Done, carry_out
from coverlab.engine.workers import Hire
from coverlab.errors import InputError
from coverlab.experiment.description import Experiment
from coverlab.store import folder as files
from coverlab.store import room, superseded
from coverlab.store.ledger import Ledger
from coverlab.store.request import origin_of
from coverlab.studies.plan import Plan

_SNAPSHOT_SECONDS = 1.0
_A_SCENARIO = 0.002  # seconds: 50 times what it adds to a snapshot


class Filling:
    def __init__(self, experiment: Experiment, folder: Path, ledger: Ledger, opening: Opening, started: float) -> None:
        self.experiment, self.folder, self.ledger, self.opening = experiment, folder, ledger, opening
        self.is_healing = False
        """While a finished run is only being healed, its manifest and tables stay as they are."""
        self.accounts = self._accounts(opening.plans)
        wanted = 0 if experiment.replicates.mcse else experiment.replicates.most
        kept = [min(experiment.keep, max(wanted, account.least)) for account in self.accounts]
        room.require(sum(map(room.needed, opening.plans, kept)), folder)
        self.doubts = Doubts(folder, opening.earlier)
        self._entries = dict(zip(self.accounts, opening.request["scenarios"].values(), strict=True))
        self._witnesses: dict[Account, witness.Witnesses] = {}
        self._snapshot_due = math.inf
        self.publisher = Publisher(experiment, folder, ledger, opening, started)

    def _accounts(self, plans: Sequence[Plan]) -> list[Account]:
        described, keep = self.opening.request, self.experiment.keep
        return [
            Account(plan, entry["number"], origin_of(described, name), entry["replicates"], keep, self.ledger)
            for plan, (name, entry) in zip(plans, described["scenarios"].items(), strict=True)
        ]

    def try_code(self, hire: Hire) -> None:
        """Whatever code of the user's is about to be run."""
        opening, wanted = self.opening, self.experiment.replicates
        if not opening.plans[0].user_functions:
            return
        due = []
        for account, name in zip(self.accounts, opening.request["scenarios"], strict=True):
            labels = agenda.to_simulate(account, wanted, opening.redo) if opening.earlier else set(account.plan.methods)
            due.append(trial.Due(account.plan, labels, opening.expected.get(name, set()), name))
        replicates = max(wanted.most, *(account.least for account in self.accounts))
        trial.try_all(due, replicates, hire, self.ledger.shelf)
        earlier = {account: self._witnesses_that_stand(account) for account in self.accounts}
        labels_due = {account: one.labels for account, one in zip(self.accounts, due, strict=True)}
        self._witnesses = witness.take(labels_due, earlier, replicates, hire, self.folder)
        self.doubts.excuse(witness.unrepeatable(self._witnesses), self.accounts)

    def _witnesses_that_stand(self, account: Account) -> witness.Witnesses:
        if not self.opening.earlier:
            return {}
        return witness.standing(account, self._entries[account].get("witnesses", {}), self.opening.redo)

    def discard(self, manifest: files.Manifest | None) -> None:
        if manifest and self.opening.supersedes:
            kept = superseded.set_aside(self.folder, manifest)
            cause = "an earlier release made these results, so they are computed afresh"
            print(f"{self.folder}: {cause}. The old ones are kept in {kept}", file=sys.stderr)
        self.publisher.start_afresh(manifest)

    def begin(self, is_healing: bool, discarded: Discarded) -> None:
        """The manifest says what is asked before anything is changed to suit it."""
        self.is_healing = is_healing
        publisher, opening, shelf = self.publisher, self.opening, self.ledger.shelf
        self.ledger.journal.repair()
        publisher.manifest["discarded"] = discarded | {"redo": [m for m in discarded["redo"] if m not in opening.redo]}
        if not opening.redo:
            self._note_witnesses()
        if not is_healing:
            publisher.write_manifest()
        publisher.keep_inputs()
        shelf.open()
        for account in self.accounts:  # before any bundle is taken apart, into files that the manifest does not list
            self.doubts.about_parts(account)
        self.ledger.keep_only({account.number for account in self.accounts})
        for account in self.accounts:
            account.align(opening.redo)
            if is_healing:
                self.doubts.about_sums(account, self.experiment.replicates)
            else:  # any that are left have been redone
                account.trust(sums=account.doubt.sums)
        if opening.redo:  # only once the old results are gone for good may a repeat of the command carry on
            self.ledger.journal.flush()
            shelf.flush()
            publisher.manifest["discarded"] = discarded
            self._note_witnesses()

    def _note_witnesses(self) -> None:
        for account, witnesses in self._witnesses.items():
            self._entries[account]["witnesses"] = witnesses

    def work(self, hire: Hire, progress: bool, threads: int, processes: Callable[[Sequence[Plan]], int]) -> None:
        """`threads` is 0 on a cluster or a GPU. `processes` says how many of those there may be for some plans."""
        wanted = self.experiment.replicates
        short = portions.are_short(self.accounts, wanted) if threads and not self.experiment.has_code else []
        count = portions.processes_for(short, wanted, threads, lambda: processes([account.plan for account in short]))
        in_portions = set(short if count else ())
        agendas = {one: agenda.next_jobs(one, wanted) for one in self.accounts if one not in in_portions}
        if in_portions or any(agendas.values()):
            try:
                with Bar(self.experiment.name, progress) as bar:
                    bar.foresee(wanted.most * sum(account.plan.nanoseconds for account in in_portions))
                    if any(agendas.values()):
                        with hire(self._plans_left(agendas)) as pool:
                            self._carry_out(agendas, pool, bar)
                    if in_portions:
                        with workers.local(count, in_python=True) as pool:
                            self._fill_portions(short, pool, bar)
            except InputError as error:
                self._withdraw(error)
                raise
            except (KeyboardInterrupt, OSError, MemoryError):
                with suppress(OSError, sqlite3.Error):
                    self._snapshot(is_last=True)
                raise
        if self.ledger.doubts:
            self.doubts.at_the_end(self.accounts, self.publisher.summaries(self.accounts))
        self.publisher.finish(self.accounts)

    def _plans_left(self, agendas: dict[Account, list[Job]]) -> list[Plan]:
        """Of each scenario with work to do, the methods that will have some, now or in a later round."""
        plans, wanted = [], self.experiment.replicates
        for account in filter(agendas.get, agendas):
            counts = account.progress.counts
            behind = counts < (wanted.most if wanted.mcse else agenda.goal(account, counts, wanted))
            labels = {cell.method for cell, is_behind in zip(account.cells, behind, strict=True) if is_behind}
            plans.append(account.plan.only(labels.union(*(job.plan.methods for job in agendas[account]))))
        return plans

    def _start(self, pool: workers.Workers) -> None:
        publisher = self.publisher
        is_under_way = "workers" in publisher.timing
        publisher.timing |= {"workers": pool.count(), "on": pool.kind}
        if not is_under_way:
            publisher.manifest["runs"].append(publisher.timing)
            if self.opening.earlier:
                self._snapshot()
            self._snapshot_due = time.monotonic() + max(_SNAPSHOT_SECONDS, _A_SCENARIO * len(self.accounts))

    def _snapshot_if_due(self, job: Job | None = None) -> None:
        if (now := time.monotonic()) > self._snapshot_due:
            if job:
                job.snapshot()
            with suppress(PermissionError):  # on Windows, a reader that keeps a table open
                self._snapshot()
            self._snapshot_due = now + max(_SNAPSHOT_SECONDS, 50 * (time.monotonic() - now))

    def _fill_portions(self, accounts: Sequence[Account], pool: workers.Workers, bar: Bar) -> None:
        self._start(pool)
        wanted = self.experiment.replicates
        for filled in portions.filled(accounts, wanted, self.folder, pool):
            self.ledger.take_over(filled.handover)
            self.publisher.take_rows(filled.accounts, filled.rows)
            self.publisher.note(sum(account.count for account in filled.accounts), [])
            work = wanted.most * sum(account.plan.nanoseconds for account in filled.accounts)
            bar.advance_foreseen(work, is_last=filled.accounts[-1] is accounts[-1])
            self._snapshot_if_due()

    def _carry_out(self, agendas: dict[Account, list[Job]], pool: workers.Workers, bar: Bar) -> None:
        self._start(pool)
        wanted = self.experiment.replicates

        def report(done: Done) -> None:
            bar.advance(done.job, done.replicates)
            self.publisher.note(done.replicates, done.messages)
            self._snapshot_if_due(done.job)

        while agendas := {account: jobs for account, jobs in agendas.items() if jobs}:
            # Nothing is added to any scenario until what was made again in the others has proved to be the same.
            mending = {account: jobs for account, jobs in agendas.items() if isinstance(jobs[0], Refill | audit.Audit)}
            pending = [job for jobs in (mending or agendas).values() for job in jobs]
            self.doubts.before(pending)
            if self.ledger.doubts:
                self.ledger.journal.flush()
            bar.expect(pending)
            carry_out(pending, pool, self.ledger.shelf, report)
            self.doubts.after(pending, self.accounts)
            agendas |= {account: agenda.after(jobs, account, wanted) for account, jobs in (mending or agendas).items()}

    def _snapshot(self, is_last: bool = False) -> None:
        if not self.is_healing:
            self.publisher.snapshot(self.accounts, is_last)

    def _withdraw(self, error: InputError) -> None:
        """A new method that passed its trial and went wrong later is taken out again, so that mending it just works."""
        described, plans = self.opening.request, self.opening.plans
        faulty = [label for label in self.opening.newcomers if trial.is_to_blame(plans[0], label, error)]
        if not faulty:
            return
        for label in faulty:
            del described["methods"][label]
            for entry in described["scenarios"].values():
                del entry["methods"][label]
        self.publisher.manifest["asked"] = ""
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

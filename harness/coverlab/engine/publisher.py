"""The files that people read: the manifest, the tables, and the copies of the experiment and its inputs."""

import os
import platform
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
from llvmlite.binding import get_host_cpu_name

from coverlab import __version__
from coverlab.engine import agenda, trial, workers
from coverlab.engine.account import Account, summaries_of
from coverlab.engine.opening import Opening
from coverlab.experiment.description import Experiment
from coverlab.experiment.null_twins import null_names
from coverlab.solving.aims import solution_rows
from coverlab.store import disk, edits, inputs, report_files, request, summary
from coverlab.store import folder as files
from coverlab.store.ledger import Ledger
from coverlab.store.request import Entry
from coverlab.studies.plan import Row

_MESSAGES = 20


class Publisher:
    def __init__(self, experiment: Experiment, folder: Path, ledger: Ledger, opening: Opening, started: float) -> None:
        self.experiment, self.folder, self.ledger, self.started = experiment, folder, ledger, started
        self.timing: dict[str, Any] = {"started": datetime.now(UTC).isoformat(timespec="seconds"), "replicates": 0}
        self.copies, earlier = inputs.copies(experiment, opening.plans), opening.earlier or {}
        self.manifest: files.Manifest = {
            "format_version": files.FORMAT_VERSION,
            "name": experiment.name,
            "study": experiment.study,
            "finished": False,
            "seed": experiment.seed,
            "replicates": earlier.get("replicates", {"least": 0, "most": 0, "total": 0}),
            "runs": list(earlier.get("runs", [])),
            "messages": earlier.get("messages", []),
            **_provenance(),
            "folder": _way_to(experiment.folder, folder) if opening.request["files"] else ".",
            "copies": self.copies.paths,
            "copy_checksums": {name: disk.checksum(content) for name, content in self.copies.contents.items()},
            "request": opening.request,
            **request.facts(opening.plans),
        }
        if labels := experiment.labels():
            self.manifest["labels"] = labels
        if experiment.unknowns:
            self.manifest["solved"] = {
                one.name: {"so_that": one.so_that.text(), "measure": one.measure} for one in experiment.unknowns
            }
        self._solutions = {
            entry["number"]: solution_rows(experiment, scenario, plan)
            for entry, scenario, plan in zip(
                opening.request["scenarios"].values(), experiment.scenarios, opening.plans, strict=True
            )
        }
        if "null_when" in experiment.keys:
            numbers = [entry["number"] for entry in opening.request["scenarios"].values()]
            nulls = [number for k, number in enumerate(numbers) if k not in experiment.null_twins]
            self.manifest["null_when"] = {"names": null_names(experiment.keys["null_when"]), "scenarios": nulls}
        self._earlier = earlier
        self._rows: dict[int, list[Row]] = {}
        self._tables_made: list[pa.Table] = []
        self._entries = {entry["number"]: entry for entry in opening.request["scenarios"].values()}
        self._report_is_gone = False

    def write_manifest(self) -> None:
        files.write_lines(self.folder, lines := files.lines_of(self.manifest))
        self.ledger.save_manifest(lines)

    def start_afresh(self, discarded: files.Manifest | None) -> None:
        """One write of the manifest disowns the old results. A run that finds it marked so goes on clearing."""
        old_copies = [*(discarded or {}).get("copy_checksums", ()), *(discarded or {}).get("clearing", ())]
        report_files.remove(self.folder / files.REPORT)
        files.write_manifest(self.folder, self.manifest | {"clearing": [files.LEDGER, *old_copies]})
        self.ledger.clear()
        for name in (files.SCENARIOS, files.SUMMARY):
            disk.remove(self.folder / name)
        inputs.discard(self.folder, old_copies)
        disk.flush_names(self.folder / files.STATE)

    @property
    def _inputs(self) -> dict[str, bytes]:
        return {files.EXPERIMENT: self.experiment.content, **self.copies.contents}

    def set_edits_aside(self, manifest: files.Manifest | None) -> None:
        """Before `manifest`, which shows what coverlab wrote, is replaced."""
        for path, kept in edits.set_aside(self.folder, manifest, self._inputs).items():
            print(f"{path}: it may have been edited, so it is kept as {kept.name}", file=sys.stderr)

    def keep_inputs(self) -> None:
        inputs.keep(self.folder, self._inputs)
        inputs.discard(self.folder, self._earlier.get("copy_checksums", {}).keys() - self.copies.contents.keys())

    def note(self, replicates: int, messages: Sequence[str]) -> None:
        self.timing["replicates"] += replicates
        if messages:
            self.manifest["messages"] = list(dict.fromkeys([*self.manifest["messages"], *messages]))[:_MESSAGES]

    def snapshot(self, accounts: Sequence[Account], is_last: bool = False) -> None:
        """For `show`. The tables are not flushed, since the run makes them again."""
        tables = self._tables(accounts)
        if is_last or not self._report_is_gone:  # one that was made during the run may stay until it stops
            report_files.remove(self.folder / files.REPORT)
            self._report_is_gone = True
        self.write_manifest()  # first, so that tables being replaced are never taken for finished ones
        for name, content in tables.items():
            disk.write(self.folder / name, content, durable=False)

    def finish(self, accounts: Sequence[Account]) -> None:
        """Every file is on the disk before the manifest says so."""
        tables, shelf = self._tables(accounts), self.ledger.shelf
        measures = (row.measure for rows in self._rows.values() for row in rows)
        if self.manifest["messages"] and "failed_error" not in measures:
            self.manifest["messages"] = []
        written = {files.EXPERIMENT: self.experiment.content, **tables}
        checksums = {name: disk.checksum(content) for name, content in written.items()}
        report_files.remove_if_stale(self.folder / files.REPORT, self.manifest | {"checksums": checksums})
        for name, content in tables.items():
            disk.write(self.folder / name, content, durable=False)
            shelf.flush_soon(self.folder / name)
        self.manifest["finished"] = True
        self.manifest.pop("discarded", None)
        for entry in self.manifest["request"]["scenarios"].values():
            entry["finished"] = True
        lines = files.lines_of(self.manifest | {"checksums": checksums})
        self.ledger.save_manifest(lines)
        self.ledger.journal.close()
        shelf.flush()
        checksums[files.LEDGER] = disk.checksum_of_file(self.folder / files.LEDGER)
        checksums |= self.manifest["copy_checksums"]
        checksums |= {f"{files.REPLICATES}/{name}": value for name, value in sorted(shelf.checksums.items())}
        files.write_lines(self.folder, lines | files.lines_of({"checksums": checksums}))

    def take_rows(self, accounts: Sequence[Account], rows: pa.Table) -> None:
        """The summaries of scenarios that a worker has finished. They lack any rows that a null twin adds."""
        if not self.experiment.null_twins:
            self._tables_made.append(rows)
            for account in accounts:
                self._rows[account.number] = []
                entry = self._entries[account.number]
                entry["replicates"], entry["finished"] = account.count, True
        else:
            self.ledger.changed.update(account.number for account in accounts)

    def summaries(self, accounts: Sequence[Account]) -> dict[int, list[Row]]:
        """By scenario, less those of `take_rows`."""
        changed = self.ledger.changed | {account.number for account in accounts if account.number not in self._rows}
        twins = {account: accounts[self.experiment.null_twins.get(k, k)] for k, account in enumerate(accounts)}
        due = [account for account, twin in twins.items() if account.number in changed or twin.number in changed]
        for account, rows in zip(due, summaries_of(due), strict=True):
            self._rows[account.number] = rows
            if rows and twins[account] is not account and not twins[account].is_new:
                rows += account.beside(twins[account])
            if not account.is_new:
                self._note_progress(self._entries[account.number], account)
        self.ledger.changed.clear()
        return self._rows

    def _tables(self, accounts: Sequence[Account]) -> dict[str, bytes]:
        """Also brings the manifest's counts up to date."""
        scenarios, rows = self.experiment.scenarios, self.summaries(accounts)
        counts = {account.number: account.count for account in accounts}
        reached = counts.values()
        self.manifest["replicates"] = {"least": min(reached), "most": max(reached), "total": sum(reached)}
        self.timing["seconds"] = round(time.monotonic() - self.started, 3)
        grid = {account.number: scenario.values for account, scenario in zip(accounts, scenarios, strict=True)}
        whole = {number: own + self._solutions[number] for number, own in rows.items() if own or counts[number]}
        return summary.encoded(grid, whole, self._tables_made)

    def _note_progress(self, entry: Entry, account: Account) -> None:
        rows = self._rows[account.number]
        entry["replicates"] = max(account.least, *account.progress.counts.tolist())
        entry["finished"] |= agenda.has_enough(account.count, self.experiment.replicates, lambda: rows)
        if account.plan.user_functions:
            entry["working"] = [entry["methods"][label][0] for label in trial.working(account.plan, rows)]


def _way_to(target: Path, start: Path) -> str:
    with suppress(ValueError):  # there is no relative path between two of Windows's drives
        return os.path.relpath(target.resolve(), start.resolve())
    return str(target)


def _provenance() -> dict[str, Any]:
    versions = {name: sys.modules[name].__version__ for name in ("numba", "numpy", "scipy", "pyarrow")}
    machine = {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": get_host_cpu_name(),
        "cores": workers.cores(),
    }
    return {"versions": {"coverlab": __version__, "python": platform.python_version(), **versions}, "machine": machine}

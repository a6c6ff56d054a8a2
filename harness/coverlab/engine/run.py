"""A whole run: check everything, then fill a folder, or carry on with the one that is there."""

import os
import platform
import shutil
import sqlite3
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from coverlab import __version__, studies
from coverlab.engine import job as jobs
from coverlab.engine import request, workers
from coverlab.engine.bar import Bar
from coverlab.engine.job import Job
from coverlab.engine.ledger import Ledger
from coverlab.engine.schedule import Done, carry_out
from coverlab.errors import InputError
from coverlab.experiment.description import Experiment
from coverlab.store import folder as files
from coverlab.store.parts import ROW_BYTES
from coverlab.store.summary import write_tables
from coverlab.studies.plan import Plan, Row

_SNAPSHOT_SECONDS = 1.0


class StoppedError(OSError):
    """The run could not go on. What it had finished is safe."""


def run(
    experiment: Experiment, folder: Path, threads: int | None, client: Any, overwrite: bool, progress: bool
) -> None:
    started = time.monotonic()
    files.check_usable(folder)
    try:
        # A new run is checked before its folder is made or cleared.
        resuming = not overwrite and _holds_results(folder)
        if resuming and (manifest := files.read_manifest(folder))["format_version"] < files.FORMAT_VERSION:
            unchanged = manifest["finished"] and (folder / files.EXPERIMENT).read_bytes() == experiment.content
            if unchanged and (
                experiment.replicates.mcse or experiment.replicates.most <= manifest["replicates"]["least"]
            ):
                return
            raise InputError(
                "an earlier release made these results, so they cannot be extended; use --overwrite", str(folder)
            )
        plans = None if resuming else _checked(experiment, folder)
        with ExitStack() as stack:
            pool = stack.enter_context(workers.cluster(client)) if client is not None else None
            stack.enter_context(files.locked(folder))
            if plans and (overwrite or not _holds_results(folder)):
                files.clear(folder)
                files.write_manifest(folder, _new_manifest(experiment, plans[0]))
            elif not Ledger.path(folder).exists():
                raise InputError(
                    "these results have no 'state' folder, so they cannot be extended; use --overwrite", str(folder)
                )
            current = Run(experiment, folder, stack.enter_context(closing(Ledger(folder))), plans, started)
            if pending := current.pending():
                if resuming:
                    _check_room(pending, folder)
                in_python = any(not user.compiled for job in pending for user in job.plan.user_functions)
                pool = pool or stack.enter_context(workers.local(threads or workers.cores(), in_python))
                current.work(pending, pool, stack.enter_context(Bar(experiment.name, pending, progress)))
            if pending or not current.manifest["finished"]:
                current.publish(finished=True)
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise StoppedError(
            f"{folder}: the run stopped: {cause}. Once that is put right, the same command carries on"
        ) from error


def _holds_results(folder: Path) -> bool:
    """A run that stopped before its first chunk, say on a fault in the user's code, has left nothing to protect."""
    if not (folder / files.MANIFEST).exists():
        return False
    return (
        files.read_manifest(folder)["finished"]
        or Ledger.has_progress(folder)
        or any((folder / files.REPLICATES).glob("*"))
    )


def _checked(experiment: Experiment, folder: Path) -> list[Plan]:
    plans = studies.plans(experiment)
    for plan in plans:
        for user in plan.user_functions:
            user.load()
    if not experiment.replicates.mcse:
        _refuse_beyond(
            sum(disk_bytes(plan, 0, min(experiment.keep, experiment.replicates.most)) for plan in plans), folder
        )
    return plans


def disk_bytes(plan: Plan, start: int, stop: int) -> int:
    return ROW_BYTES * max(0, stop - start) * sum(plan.is_published(cell.method) for cell in plan.cells)


def _check_room(pending: Iterable[Job], folder: Path) -> None:
    _refuse_beyond(sum(disk_bytes(j.plan, j.stored, min(j.stop, j.keep)) for j in pending if not j.precision), folder)


def _refuse_beyond(needed: int, folder: Path) -> None:
    free = shutil.disk_usage(
        next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    ).free
    if needed > free:
        raise InputError(
            f"the records need about {needed / 1e9:,.1f} GB of disk, "
            f"and {free / 1e9:,.1f} GB is free. Set 'keep: none', or "
            "'keep: 10000' for the first so many; the summary uses every replicate either way",
            str(folder),
        )


def _new_manifest(experiment: Experiment, plan: Plan) -> dict[str, Any]:
    return {
        "format_version": files.FORMAT_VERSION,
        "name": experiment.name,
        "study": experiment.study,
        "finished": False,
        "request": request.describe(experiment, plan),
        "runs": [],
    }


class Run:
    def __init__(
        self, experiment: Experiment, folder: Path, ledger: Ledger, plans: list[Plan] | None, started: float
    ) -> None:
        self.experiment, self.folder, self.ledger, self.started = experiment, folder, ledger, started
        self.manifest, known = files.read_manifest(folder), Ledger.read_scenarios(folder)
        self.plans = plans or studies.plans(experiment, {identity: frozen for identity, (_, frozen) in known.items()})
        asked = request.describe(experiment, self.plans[0])
        if found := request.changes(self.manifest["request"], asked, known, experiment):
            advice = (
                "Only more replicates, grid values or methods can be added. "
                "To start afresh, use another --out, or --overwrite"
            )
            raise InputError(f"it holds the results of another experiment: {'; '.join(found)}. {advice}", str(folder))
        ledger.tidy()
        fresh = iter(range(len(known), len(self.plans)))
        self.numbers = [known[s.identity][0] if s.identity in known else next(fresh) for s in experiment.scenarios]
        self.manifest["request"] = asked
        self.timing: dict[str, Any] = {"started": datetime.now(UTC).isoformat(timespec="seconds"), "replicates": 0}
        self.rows: dict[int, list[Row]] = {}

    def pending(self) -> list[Job]:
        wanted, keep = self.experiment.replicates, self.experiment.keep
        return [
            job
            for plan, number in zip(self.plans, self.numbers, strict=True)
            for job in jobs.jobs(plan, number, self.ledger, wanted, keep)
        ]

    def work(self, pending: Sequence[Job], pool: workers.Workers, bar: Bar) -> None:
        self.timing |= {"workers": pool.count(), "on": pool.kind}
        self.manifest["runs"].append(self.timing)
        self.publish(finished=False)
        self.ledger.add_scenarios(
            zip(
                (s.identity for s in self.experiment.scenarios),
                self.numbers,
                (p.frozen for p in self.plans),
                strict=True,
            )
        )
        self.ledger.commit()
        due = time.monotonic() + _SNAPSHOT_SECONDS

        def report(done: Done) -> None:
            nonlocal due
            bar.advance(done.job, done.replicates)
            self.timing["replicates"] += done.replicates
            self.manifest["messages"] = list(dict.fromkeys([*self.manifest.get("messages", []), *done.messages]))[:20]
            self.rows.pop(done.job.number, None)
            if (now := time.monotonic()) > due:
                done.job.tally_head()
                self.publish(finished=False)
                due = now + max(_SNAPSHOT_SECONDS, 50 * (time.monotonic() - now))

        try:
            while pending:
                carry_out(pending, pool, self.ledger, report)
                pending = self.pending() if self.experiment.replicates.mcse else []
        except KeyboardInterrupt:
            with suppress(OSError):
                self.publish(finished=False)
            raise

    def publish(self, finished: bool) -> None:
        experiment, pairs, facts = self.experiment, list(zip(self.plans, self.numbers, strict=True)), dict[str, Any]()
        for plan, number in pairs:
            if number not in self.rows:
                self.rows[number] = jobs.summary(plan, number, self.ledger)
            for name, entries in plan.facts().items():
                facts.setdefault(name, {}).update(entries)
        counts = [min(self.ledger.of(number, label).count for label in plan.methods) for plan, number in pairs]
        self.timing["seconds"] = round(time.monotonic() - self.started, 3)
        self.manifest |= facts | {"name": experiment.name, "finished": finished, "seed": experiment.seed}
        self.manifest |= {
            "replicates": {"least": min(counts), "most": max(counts), "total": sum(counts)},
            **_provenance(),
        }
        self.manifest["folder"] = (
            os.path.relpath(experiment.folder, self.folder.absolute()) if experiment.shared.get("files") else "."
        )
        if not finished:  # first, so that tables being replaced are never taken for finished ones
            files.write_manifest(self.folder, self.manifest)
        files.write(self.folder / files.EXPERIMENT, experiment.content)
        write_tables(
            self.folder, dict(zip(self.numbers, (s.values for s in experiment.scenarios), strict=True)), self.rows
        )
        if finished:
            files.write_manifest(self.folder, self.manifest)


def _provenance() -> dict[str, Any]:
    versions = {name: sys.modules[name].__version__ for name in ("numba", "numpy", "scipy", "pyarrow")}
    from llvmlite.binding import get_host_cpu_name

    machine = {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": get_host_cpu_name(),
        "cores": workers.cores(),
    }
    return {"versions": {"coverlab": __version__, "python": platform.python_version(), **versions}, "machine": machine}

"""A whole run: check everything, then fill a folder, or carry on with the one that is there."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from pathlib import Path
from typing import Any

from coverlab import studies
from coverlab.engine import memory, trial, workers
from coverlab.engine.filling import Filling, Hire
from coverlab.engine.opening import Opening, Orders, is_answered, is_same_run, open_run
from coverlab.experiment.description import Experiment
from coverlab.store import folder as files
from coverlab.store import request, room
from coverlab.store.ledger import Ledger
from coverlab.studies.plan import Plan


class StoppedError(OSError):
    """The run could not go on. What it had finished is safe."""


def run(experiment: Experiment, folder: Path, threads: int | None, client: Any, orders: Orders, progress: bool) -> None:
    try:
        _run(experiment, folder, threads, client, orders, progress)
    except (OSError, sqlite3.Error, MemoryError) as error:
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, MemoryError):
            cause = "the memory ran out; try fewer threads"
        raise StoppedError(
            f"{folder}: the run stopped: {cause}. Once that is put right, the same command carries on"
        ) from error


def _run(
    experiment: Experiment, folder: Path, threads: int | None, client: Any, orders: Orders, progress: bool
) -> None:
    started, asked = time.monotonic(), request.asked(experiment, orders.drop)
    plans = None if files.holds_results(folder) else _checked(experiment, folder)  # before its folder is made
    if not orders.discards and is_answered(folder, experiment, asked, orders):
        return
    with ExitStack() as stack:
        cluster = stack.enter_context(workers.cluster(client)) if client is not None else None
        stack.enter_context(files.locked(folder))
        manifest = files.sound_manifest(folder)
        ledger = stack.enter_context(closing(Ledger(folder)))
        if _needs_reading(manifest, orders):
            ledger.read()
        manifest = manifest or ledger.manifest
        opening = open_run(experiment, folder, manifest, ledger, orders, asked, plans)

        def hire(plans: Sequence[Plan]) -> AbstractContextManager[workers.Workers]:
            if cluster:
                return nullcontext(cluster)
            in_python = any(not user.compiled for plan in plans for user in plan.user_functions)
            return workers.local(memory.admit(plans, threads or workers.cores(), most, experiment.keep), in_python)

        reached = [entry["replicates"] for entry in opening.request["scenarios"].values()]
        most = max(experiment.replicates.most, *reached)
        if not cluster:
            memory.admit(opening.plans, 1, most, experiment.keep)
        _try_new_code(experiment, opening, hire, ledger)
        filling, earlier = Filling(experiment, folder, ledger, opening, started), opening.earlier
        filling.publisher.manifest |= {"asked": asked, "dropped": orders.drop}
        if earlier is None and files.holds_results(folder):
            filling.discard(manifest)
        filling.begin(
            is_healing=earlier is not None and not orders.discards and is_same_run(earlier, experiment, asked)
        )
        filling.work(hire, progress)


def _needs_reading(manifest: files.Manifest | None, orders: Orders) -> bool:
    """Not what is sure to be discarded."""
    if manifest is None:
        return True
    is_overwritten = orders.overwrite and manifest["finished"]
    return not (manifest["format_version"] == 1 or manifest.get("clearing") or is_overwritten)


def _checked(experiment: Experiment, folder: Path) -> list[Plan]:
    plans = studies.plans(experiment)
    for plan in plans:
        for user in plan.user_functions:
            user.load()
    kept = 0 if experiment.replicates.mcse else min(experiment.keep, experiment.replicates.most)
    room.require(sum(room.needed(plan, kept) for plan in plans), folder)
    return plans


def _try_new_code(experiment: Experiment, opening: Opening, hire: Hire, ledger: Ledger) -> None:
    first = opening.plans[0]
    labels = [label for label in opening.newcomers if trial.code_of(first, label)]
    if first.process.generator and opening.earlier is None:
        labels = labels or opening.newcomers[:1]
    if labels:
        with hire([plan.only(labels) for plan in opening.plans]) as pool:
            for label in labels:
                trial.try_out(label, opening.plans, experiment.replicates.most, pool, ledger.shelf)

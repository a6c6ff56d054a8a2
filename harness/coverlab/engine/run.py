"""A whole run: check everything, then fill a folder, or carry on with the one that is there."""

import os
import sqlite3
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coverlab import studies
from coverlab.engine import lost_manifest, memory, planning, portions, workers
from coverlab.engine.doubts import LostSumsError
from coverlab.engine.filling import Filling
from coverlab.engine.opening import Orders, discarded_by, frozen_solutions, is_answered, is_same_run, open_run
from coverlab.engine.searching import TrialRunner
from coverlab.engine.simulator import suit_compiling
from coverlab.engine.witness import ChangedError
from coverlab.errors import InputError
from coverlab.experiment.description import Experiment, Replicates
from coverlab.solving.scenarios import is_solved, solved
from coverlab.store import disk, format_one, report_files, request, room
from coverlab.store import folder as files
from coverlab.store.ledger import Ledger
from coverlab.studies.plan import Frozen, Plan
from coverlab.text import decode
from coverlab.threads import allowing
from coverlab_kernels.statistics.tally import HEAD

if TYPE_CHECKING:
    from coverlab.engine.gpu import Gpu

_SCENARIOS_A_PROCESS = 4


class StoppedError(OSError):
    """The run could not go on. What it had finished is safe."""


def run(
    experiment: Experiment,
    folder: Path,
    threads: int | None,
    client: Any,
    orders: Orders,
    progress: bool,
    on_gpu: bool = False,
) -> None:
    gpu = _gpu(client) if on_gpu else None
    try:
        fill = partial(_run, folder=folder, threads=threads, client=client, gpu=gpu, progress=progress)
        asked = request.asked(experiment, orders.drop)
        try:
            fill(experiment, asked, orders)
        except ChangedError as error:
            if not (orders.overwrite or set(error.labels).issubset(orders.redo)):
                raise
            fill(experiment, asked, replace(orders, stale=tuple(error.labels)))
        except LostSumsError:
            manifest = files.read_manifest(folder)
            if orders.redo or not (earlier := _as_it_was(experiment, folder, manifest)):
                raise
            fill(earlier, manifest["asked"], Orders(drop=tuple(manifest["dropped"])))
            fill(experiment, asked, orders)
    except (OSError, sqlite3.Error, MemoryError) as error:
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, MemoryError):
            cause = "the memory ran out; try fewer threads"
        raise StoppedError(
            f"{folder}: the run stopped: {cause}. Once that is put right, the same command carries on"
        ) from error


def _gpu(client: Any) -> "Gpu":
    if client is not None:
        raise InputError("a run is either on a GPU or on a cluster: leave out the device or the scheduler")
    from coverlab.engine.gpu import Gpu

    return Gpu()


def _as_it_was(experiment: Experiment, folder: Path, manifest: files.Manifest) -> Experiment | None:
    """A finished folder's own experiment, with no more replicates than it has. None if its code is not at hand."""
    old = manifest["request"]
    if decode(experiment.content) != old["source"]:
        try:
            experiment = request.stored_experiment(old, folder / manifest["folder"])
            known = {name: entry.get("solved", {}) for name, entry in old["scenarios"].items()}
            studies.plans(
                solved(experiment, known), {name: entry["frozen"] for name, entry in old["scenarios"].items()}
            )
        except InputError:
            return None
    is_unchanged = is_same_run(manifest, experiment, manifest["asked"])
    return replace(experiment, name=manifest["name"], replicates=Replicates(1)) if is_unchanged else None


def _run(
    experiment: Experiment,
    asked: str,
    orders: Orders,
    folder: Path,
    threads: int | None,
    client: Any,
    gpu: "Gpu | None",
    progress: bool,
) -> None:
    started = time.monotonic()
    plans, is_new = None, not files.holds_results(folder)
    local_threads = 0 if client is not None else threads or workers.cores()

    def processes(plans: Sequence[Plan] = (), replicates: int = 1) -> int:
        most = min(local_threads, len(experiment.scenarios) // _SCENARIOS_A_PROCESS)
        if most < 2 or not workers.may_start_processes():
            return 1
        return memory.Budget(plans, replicates, experiment.keep, in_processes=True).admit(most)

    def plan(experiment: Experiment, frozen: Mapping[str, Frozen]) -> list[Plan]:
        with allowing(local_threads):
            made = planning.plans(experiment, frozen, processes)
        if gpu:
            gpu.require(made)
        return made

    if is_new:  # it is checked before its folder is made
        if not gpu:
            portions.start_early(len(experiment.scenarios), processes)
        studies.foresee(experiment)
        experiment = solved(experiment, {})
        plans = _checked(experiment, plan(experiment, {}), folder) if is_solved(experiment) else None
    if not is_new and not orders.overwrite and format_one.lacks_its_manifest(folder):
        with files.locked(folder):
            lost_manifest.restore_format_one(folder, experiment)
    if not orders.discards and is_answered(folder, experiment, asked, orders):
        _remove_stale_report(folder)
        return
    with ExitStack() as stack:
        cluster = stack.enter_context(workers.cluster(client)) if client is not None else None
        stack.enter_context(files.locked(folder))
        manifest = files.sound_manifest(folder)
        ledger = stack.enter_context(closing(Ledger(folder)))
        if _needs_reading(manifest, orders):
            ledger.read()
        manifest = manifest or ledger.manifest

        def hire_within(budget: memory.Budget, plans: Sequence[Plan]) -> AbstractContextManager[workers.Workers]:
            if cluster:
                return nullcontext(cluster)
            in_python = any(not user.compiled for plan in plans for user in plan.user_functions)
            return workers.local(budget.admit(local_threads), in_python)

        def hire_for_trials(plans: Sequence[Plan]) -> AbstractContextManager[workers.Workers]:
            if gpu:  # trials stay on the processor, since each would be compiled anew. The run is refused before them
                gpu.refuse_code(plans)
            suit_compiling(plans, experiment.replicates.most)
            return hire_within(memory.Budget(() if cluster else plans, HEAD, keep=0), plans)

        if experiment.unknowns and not is_new:
            experiment = solved(experiment, frozen_solutions(experiment, folder, manifest, ledger, orders))
        if not is_solved(experiment):
            if manifest and not orders.overwrite:  # whatever is to be refused is refused before the search
                open_run(experiment, folder, manifest, ledger, orders, partial(plan, experiment))
            trials = TrialRunner(experiment, folder, ledger.shelf, hire_for_trials, progress)
            experiment = solved(experiment, {}, trials)
        opening = open_run(
            experiment,
            folder,
            manifest,
            ledger,
            orders,
            lambda frozen: plans if plans and not frozen else plan(experiment, frozen),
        )
        reached = [entry["replicates"] for entry in opening.request["scenarios"].values()]
        most = max(experiment.replicates.most, *reached)
        suit_compiling(opening.plans, most)
        budget = memory.Budget(() if cluster else opening.plans, most, experiment.keep)
        budget.admit(1)
        hire: workers.Hire = partial(hire_within, budget)
        if gpu:
            hire = partial(gpu.hire, budget.admit(local_threads), experiment.keep)
        filling, earlier = Filling(experiment, folder, ledger, opening, started), opening.earlier
        is_healing = earlier is not None and not orders.discards and is_same_run(earlier, experiment, asked)
        if not is_healing:
            filling.doubts.refuse_to_build_on(filling.accounts, opening.newcomers)
        filling.try_code(hire)
        filling.publisher.manifest |= {"asked": asked, "dropped": orders.drop}
        if files.holds_results(folder):
            if not opening.supersedes:  # those are kept whole
                filling.publisher.set_edits_aside(manifest)
            if earlier is None:
                filling.discard(manifest)
        filling.begin(is_healing, discarded_by(orders, experiment.replicates))
        filling.work(hire, progress, 0 if gpu else local_threads, partial(processes, replicates=most))
        if not is_healing and (folder / files.TRIALS).exists():
            disk.remove(folder / files.TRIALS)


def _remove_stale_report(folder: Path) -> None:
    manifest = files.read_manifest(folder)
    if manifest["format_version"] > 1 and os.access(folder / files.REPORT, os.W_OK):
        report_files.remove_if_stale(folder / files.REPORT, manifest)


def _needs_reading(manifest: files.Manifest | None, orders: Orders) -> bool:
    """Not what is sure to be discarded."""
    if manifest is None:
        return True
    is_overwritten = orders.overwrite and manifest["finished"]
    return not (manifest["format_version"] == 1 or manifest.get("clearing") or is_overwritten)


def _checked(experiment: Experiment, plans: list[Plan], folder: Path) -> list[Plan]:
    for plan in plans:
        for user in plan.user_functions:
            user.load()
    kept = 0 if experiment.replicates.mcse else min(experiment.keep, experiment.replicates.most)
    room.require(sum(room.needed(plan, kept) for plan in plans), folder)
    return plans

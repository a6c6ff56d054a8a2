"""Run, check and replay."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverlab import studies
from coverlab.api.results import Results, load
from coverlab.engine import footprint, memory, workers
from coverlab.engine import run as runner
from coverlab.engine.bar import duration, showing_compiling
from coverlab.engine.lanes import width
from coverlab.engine.opening import Orders
from coverlab.engine.simulator import Simulator, batch_size, suit_compiling
from coverlab.errors import InputError
from coverlab.experiment.description import Experiment, Source, folder_name
from coverlab.experiment.document import option
from coverlab.expressions.resolve import levels_of
from coverlab.reporting.formats import as_text
from coverlab.solving.scenarios import is_solved, restored, solved
from coverlab.store import disk, format_one, inputs, parts, request
from coverlab.store import folder as files
from coverlab.store.summary import tables
from coverlab.studies.plan import Frozen, Plan


def run(
    experiment: Source,
    out: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    replicates: float | None = None,
    client: Any = None,
    overwrite: bool = False,
    progress: bool = False,
    redo: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    device: str = "cpu",
) -> Results:
    """Run an experiment file or dict into `out` (default results/<name>), or carry on with what is there.

    `client` is a Dask client or a scheduler's address. `overwrite` discards the folder's earlier results.
    `redo` names methods to compute again, and `drop` methods whose results are to go.
    `device` is "cpu", or "cuda" for an NVIDIA GPU.
    """
    described = studies.read(experiment, replicates)
    threads = None if threads is None else option(threads, "threads").integer(1, 1024)
    folder = disk.expanded(out) if out is not None else Path("results", folder_name(described.name))
    orders = Orders(overwrite, _labels(redo, "redo"), _labels(drop, "drop"))
    on_gpu = option(device, "device").word(("cpu", "cuda")) == "cuda"
    with showing_compiling(progress), workers.few_collections():
        runner.run(described, folder, threads, client, orders, progress, on_gpu)
        return load(folder)


def _labels(given: str | Sequence[str], key: str) -> tuple[str, ...]:
    return tuple(item.text() for item in option(given, key).items()) if given else ()


@dataclass(frozen=True, repr=False)
class Checked:
    name: str
    scenarios: pd.DataFrame
    methods: list[str]
    replicates: str
    seconds: float
    untimed: bool
    """The user's own code is not run, so its time is not in `seconds`."""
    disk_bytes: int
    memory_bytes: int
    threads: int
    """The cores, or as many as the memory has room for."""
    has_a_search: bool = False
    """Some name of `solve` needs simulation. The costs are then those at a value in the middle of its range."""

    def __repr__(self) -> str:
        time_needed = f"about {duration(self.seconds)} on {self.threads} cores"
        if self.untimed:
            time_needed += ", plus your own Python code"
        if self.has_a_search:
            time_needed += ", at a guess for each ?. The search for those takes about twice the searched method's run"
        head = (
            f"{self.name} is valid: {len(self.scenarios):,} scenario{'s' * (len(self.scenarios) > 1)} "
            f"of {self.replicates} replicates"
        )
        needs = f"Disk: about {_size(self.disk_bytes)}\nMemory: about {_size(self.memory_bytes)}\n"
        listed = self.scenarios.to_string(index=False, max_rows=60, na_rep="?")
        return f"{head}\n\n{listed}\n\nMethods: {', '.join(self.methods)}\nTime: {time_needed}\n{needs}"


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def check(experiment: Source, replicates: float | None = None) -> Checked:
    """Validate an experiment and estimate its cost, without a search by simulation or any of the user's code."""
    described = solved(studies.read(experiment, replicates), {})
    plans, wanted = studies.plans(described), described.replicates
    budget = memory.Budget(plans, wanted.most, described.keep)
    threads = budget.admit(workers.cores())
    grid = tables(
        {k: scenario.values for k, scenario in enumerate(described.scenarios)}, dict.fromkeys(range(len(plans)), ())
    )[1]
    timed = [plan.only(label for label, method in plan.methods.items() if not method.user) for plan in plans]
    timed = sorted(
        (plan for plan in timed if plan.methods and not plan.user_functions), key=lambda plan: plan.nanoseconds
    )
    samples = [timed[len(timed) // 2], timed[-1]] if timed else []
    pace = sum(map(_nanoseconds, samples)) / sum(plan.nanoseconds for plan in samples) if samples else 0
    stored = footprint.disk_bytes(plans, wanted.most, described.keep)
    work = 1e-9 * (wanted.most * pace * sum(plan.nanoseconds for plan in timed) + stored)
    return Checked(
        described.name,
        grid.to_pandas(),
        list(plans[0].methods),
        replicates=f"at most {wanted.most:,}" if wanted.mcse else f"{wanted.most:,}",
        seconds=work / threads + 2e-3 * len(plans),
        untimed=bool(plans[0].user_functions),
        disk_bytes=stored,
        memory_bytes=budget.needed(threads),
        threads=threads,
        has_a_search=not is_solved(described),
    )


def _nanoseconds(plan: Plan) -> float:
    """Measured, unless even one tile would take long."""
    if plan.nanoseconds * width(plan) > 2e9:
        return plan.nanoseconds
    simulator, started = Simulator(plan, count := batch_size(plan)), time.perf_counter()
    simulator.run(0, count)
    return 1e9 * (time.perf_counter() - started) / count


@dataclass(frozen=True)
class Replay:
    data: pd.DataFrame
    """The variables, then `(subset)` if the top level has one, then the steps."""
    fits: pd.DataFrame
    """Its records, computed again."""

    def save(self, path: Path | None) -> str:
        """Write the data to a new file, or give them as CSV."""
        safe = self.data.rename(columns=as_text).apply(lambda c: c if c.dtype.kind in "iuf" else c.map(as_text))
        if path is None:
            return safe.to_csv(index=False)
        path = disk.expanded(path)
        if path.exists() or path.suffix.lower() not in (".csv", ".parquet"):
            raise InputError("the data need a new file whose name ends in .csv or .parquet", str(path))
        path.write_bytes(
            self.data.to_parquet()
            if path.suffix.lower() == ".parquet"
            else safe.to_csv(index=False, lineterminator="\n").encode()
        )
        return ""


def replay(results: str | os.PathLike[str], scenario: int, replicate: int) -> Replay:
    """One replicate's data and records, made again from its stream. They need not have been kept."""
    folder = disk.expanded(results)
    manifest = files.read_manifest(folder)
    if "request" not in manifest:
        raise InputError("these results were made by another program, so there is nothing to replay", str(folder))
    asked = format_one.request_of(folder, manifest) if manifest["format_version"] == 1 else manifest["request"]
    by_number = {entry["number"]: identity for identity, entry in asked["scenarios"].items()}
    scenario = option(scenario, "scenario").integer(0, max(by_number))
    if scenario not in by_number:
        raise InputError(f"there is no scenario {scenario}: it was withdrawn", str(folder))
    entry = asked["scenarios"][by_number[scenario]]
    replicate = option(replicate, "replicate").integer(0, (entry["replicates"] if manifest["finished"] else 10**12) - 1)
    described = _as_it_was(folder, manifest, asked)
    chosen = next(one for one in described.scenarios if one.identity == by_number[scenario])
    chosen = restored(described, chosen, entry.get("solved", {}))
    plan = studies.plan(described, chosen, entry["frozen"] | Frozen(records_only=True)).only(asked["methods"])
    suit_compiling([plan], 1)
    if not request.is_current(asked) and not _gives_the_kept_estimates(plan, scenario, folder):
        problem = "an earlier release made these results, and no kept records show that this one draws the same data"
        raise InputError(f"{problem}. Replay them with that release", str(folder))
    return Replay(_data(plan, replicate), _records(plan, scenario, replicate, replicate + 1))


def _records(plan: Plan, scenario: int, start: int, stop: int) -> pd.DataFrame:
    records, messages = Simulator(plan, stop - start).run(start, stop)
    part = parts.Part("", scenario, plan.published_cells, start, stop)
    return parts.table(part, plan, records[:, part.cells], messages).to_pandas()


def _gives_the_kept_estimates(plan: Plan, scenario: int, folder: Path) -> bool:
    """Which shows that the data are the same. It is judged by the scenario's first replicates."""
    kept = load(folder).replicates(scenario, first=32)
    if kept.empty:
        return False
    again = _records(plan, scenario, 0, int(kept["replicate"].max()) + 1)
    pairs = kept.merge(again, on=["replicate", "method", "target"])[["estimate_x", "estimate_y"]].dropna()
    return not pairs.empty and np.allclose(pairs["estimate_x"], pairs["estimate_y"], rtol=1e-6, atol=1e-12)


def _as_it_was(folder: Path, manifest: files.Manifest, asked: request.Request) -> Experiment:
    """The user's own files serve while they are unchanged, since their code may open others beside them."""
    described = request.stored_experiment(asked, folder / manifest.get("folder", "."))
    changed = [
        name for name, value in asked["files"].items() if not inputs.are_unchanged({name: value}, described.folder)
    ]
    if not changed:
        return described
    if "copies" in manifest:
        return inputs.from_copies(described, folder, manifest["copies"], manifest["copy_checksums"])
    problem = f"{changed[0]} has changed, or is not where it was"
    raise InputError(f"the replicate cannot be made again: {problem}", str(folder))


def _data(plan: Plan, replicate: int) -> pd.DataFrame:
    columns, clusters = plan.data(replicate), plan.process.clusters
    for name, node in plan.process.variables.items():
        if levels := levels_of(node):
            columns[name] = np.array(levels)[columns[name].astype(int)]
    return pd.DataFrame(({"cluster": clusters.labels + 1} if clusters else {}) | columns)

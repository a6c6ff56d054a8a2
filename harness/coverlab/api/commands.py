"""Run, check and replay."""

import os
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverlab import studies
from coverlab.engine import request, workers
from coverlab.engine import run as runner
from coverlab.engine.bar import duration
from coverlab.engine.ledger import Ledger
from coverlab.engine.simulator import Simulator, batch_size, width
from coverlab.errors import InputError
from coverlab.experiment.description import Source, folder_name
from coverlab.experiment.document import option
from coverlab.expressions.resolve import levels_of
from coverlab.reporting.formats import as_text
from coverlab.store import folder as files
from coverlab.store import parts
from coverlab.store.results import Results, load
from coverlab.store.summary import tables
from coverlab.studies.plan import Plan


def run(
    experiment: Source,
    out: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    replicates: float | None = None,
    client: Any = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Results:
    """Run an experiment file or dict into `out` (default results/<name>), or carry on with what is there.

    `client` is a Dask client or a scheduler's address. `overwrite` discards the folder's earlier results.
    """
    described = studies.read(experiment, replicates)
    threads = None if threads is None else option(threads, "threads").integer(1, 1024)
    folder = Path(out) if out is not None else Path("results", folder_name(described.name))
    runner.run(described, folder, threads, client, overwrite, progress)
    return load(folder)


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

    def __repr__(self) -> str:
        time_needed = (
            f"about {duration(self.seconds)} on {workers.cores()} cores" + ", plus your own Python code" * self.untimed
        )
        size = f"{self.disk_bytes / 1e9:,.1f} GB" if self.disk_bytes >= 1e9 else f"{self.disk_bytes / 1e6:,.1f} MB"
        head = (
            f"{self.name} is valid: {len(self.scenarios):,} scenario{'s' * (len(self.scenarios) > 1)} "
            f"of {self.replicates} replicates"
        )
        listed = self.scenarios.to_string(index=False, max_rows=60)
        return f"{head}\n\n{listed}\n\nMethods: {', '.join(self.methods)}\nTime: {time_needed}\nDisk: about {size}\n"


def check(experiment: Source, replicates: float | None = None) -> Checked:
    """Validate an experiment and estimate its cost, without running any of the user's own code."""
    described = studies.read(experiment, replicates)
    plans, wanted = studies.plans(described), described.replicates
    grid = tables(
        {k: scenario.values for k, scenario in enumerate(described.scenarios)}, dict.fromkeys(range(len(plans)), ())
    )[1]
    timed = [
        plan.only(label for label, method in plan.methods.items() if not getattr(method, "user", None))
        for plan in plans
    ]
    timed = sorted(
        (plan for plan in timed if plan.methods and not plan.user_functions), key=lambda plan: plan.nanoseconds
    )
    samples = [timed[len(timed) // 2], timed[-1]] if timed else []
    pace = sum(map(_nanoseconds, samples)) / sum(plan.nanoseconds for plan in samples) if samples else 0
    disk = sum(runner.disk_bytes(plan, 0, min(described.keep, wanted.most)) for plan in plans)
    seconds = (
        1e-9 * wanted.most * pace * sum(plan.nanoseconds for plan in timed) + 1e-9 * disk
    ) / workers.cores() + 2e-3 * len(plans)
    count = f"{'at most ' * bool(wanted.mcse)}{wanted.most:,}"
    return Checked(
        described.name, grid.to_pandas(), list(plans[0].methods), count, seconds, bool(plans[0].user_functions), disk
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
    fits: pd.DataFrame
    """Its records, computed again."""

    def save(self, path: Path | None) -> str:
        """Write the data to a new file, or give them as CSV."""
        safe = self.data.rename(columns=as_text).apply(lambda c: c if c.dtype.kind in "iuf" else c.map(as_text))
        if path is None:
            return safe.to_csv(index=False)
        if path.exists() or path.suffix.lower() not in (".csv", ".parquet"):
            raise InputError("the data need a new file whose name ends in .csv or .parquet", str(path))
        self.data.to_parquet(path) if path.suffix.lower() == ".parquet" else safe.to_csv(path, index=False)
        return ""


def replay(results: str | os.PathLike[str], scenario: int, replicate: int) -> Replay:
    """One replicate's data and records, made again from its stream. They need not have been kept."""
    folder, found = Path(results), load(results)
    if "request" not in found.manifest:
        raise InputError("these results were made by another program, so there is nothing to replay", str(folder))
    described = replace(studies.read(folder / files.EXPERIMENT), folder=folder / found.manifest["folder"])
    known = Ledger.read_scenarios(folder) or {s.identity: (k, None) for k, s in enumerate(described.scenarios)}
    scenario = option(scenario, "scenario").integer(0, len(known) - 1)
    counts = found.summary["used"][found.summary["scenario"] == scenario]
    replicate = option(replicate, "replicate").integer(0, (int(counts.max()) if found.finished else 10**12) - 1)
    chosen = [s for s in described.scenarios if known.get(s.identity, [-1])[0] == scenario]
    changed = ["its grid has changed"]
    if chosen:
        (plan,) = studies.plans(
            replace(described, scenarios=chosen), {identity: frozen for identity, (_, frozen) in known.items()}
        )
        changed = request.changes(found.manifest["request"], request.describe(described, plan), [], described)
    if changed:
        raise InputError(f"the replicate cannot be made again: {'; '.join(changed)}", str(folder))
    records, messages = Simulator(plan, 1).run(replicate, replicate + 1)
    part = parts.Part("", scenario, tuple(filter(plan.is_published, plan.methods)), replicate, replicate + 1)
    return Replay(_data(plan, replicate), parts.table(part, plan, records, replicate, messages).to_pandas())


def _data(plan: Plan, replicate: int) -> pd.DataFrame:
    columns, clusters = plan.data(replicate), plan.process.clusters
    for name, node in plan.process.variables.items():
        if levels := levels_of(node):
            columns[name] = np.array(levels)[columns[name].astype(int)]
    return pd.DataFrame(({"cluster": clusters.labels + 1} if clusters else {}) | columns)

"""Times a warm `coverlab.run`, and the share of each stage."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from coverlab import studies
from coverlab.api.bench.stages import STAGES, profile
from coverlab.api.bench.workloads import WORKLOADS
from coverlab.api.commands import run
from coverlab.engine import workers
from coverlab.errors import unknown
from coverlab.experiment.description import Source

_REPEATS = 3


def seconds_a_replicate(study: Source, threads: int | None = None, replicates: float | None = None) -> float:
    """The best of three whole runs, after a short one that compiles."""
    times = []
    for count in (8, *[replicates] * _REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            results = run(study, folder, threads, count)
            times.append((time.perf_counter() - started) / results.manifest["replicates"]["total"])
    return min(times[1:])


def shares(study: Source) -> dict[str, float]:
    """Each stage's share of the time, in the middle scenario."""
    experiment = studies.read(study)
    plans = studies.plans(experiment)
    steps = pd.DataFrame(profile(plans[len(plans) // 2], experiment.keep > 0), columns=["stage", "step", "seconds"])
    return dict(steps.groupby("stage")["seconds"].sum().reindex(STAGES, fill_value=0) / steps["seconds"].sum())


def measure(name: str, threads: int | None, replicates: float | None) -> dict[str, Any]:
    if name not in WORKLOADS and not Path(name).exists():
        raise unknown("workload or file", name, WORKLOADS)
    study: Source = WORKLOADS[name]() if name in WORKLOADS else name
    seconds = seconds_a_replicate(study, threads, replicates)
    return {
        "study": name,
        "threads": threads or workers.cores(),
        "replicates_per_second": 1 / seconds,
        "microseconds": 1e6 * seconds,
        **shares(study),
    }


def bench(names: Sequence[str], out: Path, threads: int | None, replicates: float | None) -> pd.DataFrame:
    frame = pd.DataFrame([measure(name, threads, replicates) for name in names or WORKLOADS])
    out.parent.mkdir(parents=True, exist_ok=True)
    frame.to_parquet(out)
    return frame


def describe(frame: pd.DataFrame) -> str:
    formats: Mapping[str, Any] = dict.fromkeys(STAGES, "{:.0%}".format) | {"replicates_per_second": "{:,.0f}".format}
    shown = frame.drop(columns="threads").to_string(
        index=False, formatters=formats, float_format="{:.3g}".format, na_rep=""
    )
    return f"{shown}\n\nOn {frame['threads'].iloc[0]} threads.\n"

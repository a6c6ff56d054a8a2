"""Times a warm `coverlab.run` and its peers, on the same cores in one sitting."""

import importlib
import inspect
import math
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverlab import studies
from coverlab.api.bench.stages import STAGES, profile
from coverlab.api.bench.workloads import WORKLOADS
from coverlab.api.commands import run
from coverlab.engine import workers
from coverlab.errors import unknown
from coverlab.experiment.description import Source

PEERS = ("numba", "numpy")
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


def peer(kind: str, workload: str, **sizes: int) -> Callable[[np.random.Generator, int], np.ndarray]:
    """A function of a generator and a number of replicates, which returns the study's answers."""
    sizes = {name: p.default for name, p in inspect.signature(WORKLOADS[workload]).parameters.items()} | sizes
    function = partial(getattr(importlib.import_module(f"coverlab.api.bench.{kind}_peers"), workload), **sizes)
    if kind == "numba":
        return function
    batch = max(1, 60_000 // math.prod(sizes.values()))  # it stays in cache
    return lambda rng, count: np.mean([function(rng, min(batch, count - start)) for start in range(0, count, batch)], 0)


def _rate(make: Callable[[], Callable[[np.random.Generator, int], Any]], count: int, seed: int) -> float:
    # Freeing a large block makes glibc reuse memory below that size. Otherwise page faults can double a peer's time.
    np.empty(30 * 2**20, np.uint8)
    function, rng = make(), np.random.Generator(np.random.SFC64(seed))
    started = time.perf_counter()
    function(rng, count)
    return count / (time.perf_counter() - started)


def peer_seconds(make: Callable[[], Any], threads: int | None = None, seconds: float = 0.4) -> float:
    """Seconds a replicate with one process a core, each working for about so long; the best of three."""
    threads, count, rates = threads or workers.cores(), 1, list[float]()
    with workers.local(threads, in_python=True) as pool:
        while len(rates) < _REPEATS:
            found = [task.result() for task in [pool.submit(_rate, make, count, seed) for seed in range(threads)]]
            if count / max(found) > seconds / 2 and count > 1:
                rates.append(sum(found))
            else:
                count = max(2 * count, min(100 * count, int(seconds * min(found))))
    return 1 / max(rates)


def measure(name: str, threads: int | None, replicates: float | None, peers: bool) -> dict[str, Any]:
    if name not in WORKLOADS and not Path(name).exists():
        raise unknown("workload or file", name, WORKLOADS)
    study: Source = WORKLOADS[name]() if name in WORKLOADS else name
    experiment, seconds = studies.read(study), seconds_a_replicate(study, threads, replicates)
    plans = studies.plans(experiment)
    steps = pd.DataFrame(profile(plans[len(plans) // 2], experiment.keep > 0), columns=["stage", "step", "seconds"])
    shares = steps.groupby("stage")["seconds"].sum().reindex(STAGES, fill_value=0) / steps["seconds"].sum()
    row = {
        "study": name,
        "threads": threads or workers.cores(),
        "replicates_per_second": 1 / seconds,
        "microseconds": 1e6 * seconds,
    }
    row |= shares.to_dict()
    if peers and name in WORKLOADS:
        theirs = {kind: peer_seconds(partial(peer, kind, name), threads) for kind in PEERS}
        row |= {f"{kind}_microseconds": 1e6 * value for kind, value in theirs.items()} | {
            "ratio": min(theirs.values()) / seconds
        }
    return row


def bench(names: Sequence[str], out: Path, threads: int | None, replicates: float | None, peers: bool) -> pd.DataFrame:
    frame = pd.DataFrame([measure(name, threads, replicates, peers) for name in names or WORKLOADS])
    out.parent.mkdir(parents=True, exist_ok=True)
    frame.to_parquet(out)
    return frame


def describe(frame: pd.DataFrame) -> str:
    formats: Mapping[str, Any] = dict.fromkeys(STAGES, "{:.0%}".format) | {"replicates_per_second": "{:,.0f}".format}
    shown = frame.drop(columns="threads").to_string(
        index=False, formatters=formats, float_format="{:.3g}".format, na_rep=""
    )
    return f"{shown}\n\nOn {frame['threads'].iloc[0]} threads. The ratio is the fastest peer's time over coverlab's.\n"

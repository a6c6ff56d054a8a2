"""The workloads as others would write them, and their times. They are handed the truth and keep no records."""

import inspect
import math
import time
from functools import partial

import numpy as np

from coverlab.api.bench import runner
from coverlab.api.bench.workloads import WORKLOADS
from coverlab.engine import workers
from peers import specialist, with_numba, with_numpy

KINDS = {"specialist": specialist, "Numba": with_numba, "NumPy": with_numpy}


def kinds_of(workload):
    return [kind for kind, module in KINDS.items() if hasattr(module, workload)]


def peer(kind, workload, **sizes):
    """A function of a generator and a number of replicates, which returns the study's answers."""
    sizes = {name: p.default for name, p in inspect.signature(WORKLOADS[workload]).parameters.items()} | sizes
    function = partial(getattr(KINDS[kind], workload), **sizes)
    if kind != "NumPy":
        return function
    batch = max(1, 60_000 // math.prod(sizes.values()))  # it stays in cache
    return lambda rng, count: np.mean([function(rng, min(batch, count - start)) for start in range(0, count, batch)], 0)


def rate(make, count, seed):
    # Freeing a large block makes glibc reuse memory below that size. Otherwise page faults can double a peer's time.
    np.empty(30 * 2**20, np.uint8)
    function, rng = make(), np.random.Generator(np.random.SFC64(seed))
    function(rng, 1)  # a process may not have compiled it yet
    started = time.perf_counter()
    function(rng, count)
    return count / (time.perf_counter() - started)


def seconds_a_replicate(make, seconds=0.4):
    """With one process a core, each working for about so long; the best of three."""
    cores, count, rates = workers.cores(), 1, []
    with workers.local(cores, in_python=True) as pool:
        while len(rates) < 3:
            found = [task.result() for task in [pool.submit(rate, make, count, seed) for seed in range(cores)]]
            if count / max(found) > seconds / 2 and count > 1:
                rates.append(sum(found))
            else:
                count = max(2 * count, min(100 * count, int(seconds * min(found))))
    return 1 / max(rates)


def compare(workload, **sizes):
    """The microseconds a replicate of a whole default run, and each peer's time over that."""
    theirs = {kind: seconds_a_replicate(partial(peer, kind, workload, **sizes)) for kind in kinds_of(workload)}
    count = max(64, int(2 / min(theirs.values()))) if sizes else None
    ours = runner.seconds_a_replicate(WORKLOADS[workload](**sizes), replicates=count)
    ratios = {f"over {kind}": theirs[kind] / ours if kind in theirs else "" for kind in KINDS}
    return {"microseconds": 1e6 * ours, **ratios}

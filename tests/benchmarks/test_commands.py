"""Whole commands: start-up, memory, clusters and the user's own code."""

import itertools
import subprocess
import sys
import time

import pytest

import coverlab
from coverlab.api import templates
from coverlab.api.bench.workloads import ols
from coverlab.engine.workers import cores
from coverlab.experiment import document
from helpers import ROOT, command, measured


@pytest.fixture
def run_file(tmp_path):
    numbers = itertools.count()

    def run(study, *more, **environment):
        if isinstance(study, dict):
            (tmp_path / "study.yaml").write_bytes(document.to_yaml(document.from_python(study)))
            study = tmp_path / "study.yaml"
        return measured(command("run", study, "--out", tmp_path / str(next(numbers)), *more), **environment)

    return run


def test_start_up(table, run_file, tmp_path):
    small, cache = ols(50, 1) | {"replicates": 1000}, {"COVERLAB_CACHE": str(tmp_path / "cache")}
    table("engine", case="coverlab --help", measured=f"{min(measured(command('--help'))[0] for _ in range(3)):.2f} s")
    table("engine", case="a small study, first run", measured=f"{run_file(small, **cache)[0]:.1f} s")
    table("engine", case="a small study, warm", measured=f"{min(run_file(small, **cache)[0] for _ in range(3)):.2f} s")
    edited = small | {"data": {"x1": "normal(0, 1)", "y": "x1 + sin(x1) + student_t(5)"}}
    table("engine", case="the same after an edit to its data", measured=f"{run_file(edited, **cache)[0]:.1f} s")


def test_the_first_run_of_each_shipped_experiment(table, run_file, tmp_path):
    times = {
        name: run_file(ROOT / f"experiments/{name}.yaml", "--replicates", 8, COVERLAB_CACHE=str(tmp_path / name))[0]
        for name in templates.templates()
    }
    slowest = max(times, key=times.get)
    table(
        "engine", case="the slowest first run of a shipped experiment", measured=f"{times[slowest]:.1f} s ({slowest})"
    )


def test_memory_and_the_report(table, run_file, tmp_path):
    run_file(ols() | {"replicates": 8})
    for words, changes in (
        ("10 million", {"replicates": 10**7}),
        ("100 million, keep: none", {"replicates": 10**8, "keep": "none"}),
    ):
        table("engine", case=f"ols, {words}", measured="{:.1f} s, {:.0f} MB".format(*run_file(ols() | changes)))
    table(
        "engine",
        case="a report on 30 million records",
        measured="{:.1f} s, {:.0f} MB".format(*measured(command("report", tmp_path / "1"))),
    )
    start = "import coverlab, numpy, pandas\n"
    draws = [
        measured([sys.executable, "-c", f"{start}coverlab.kl_monte_carlo('gamma(4, 1)', 'normal(4, 2)', {n})"])
        for n in (1e3, 1e3, 1e9)
    ]
    table(
        "engine",
        case="Monte Carlo KL, a billion draws",
        measured=f"{draws[2][0]:.1f} s, {draws[2][1]:.0f} MB ({draws[1][1]:.0f} MB for 1,000)",
    )
    fit = (
        "d = {{k: numpy.random.rand({}) for k in 'yxabc'}}; d = pandas.DataFrame(d, "
        "copy=False); coverlab.fit('y ~ x + a + b + c', d).se('hc3')"
    )
    peaks = [measured([sys.executable, "-c", start + fit.format(n)])[1] for n in (100, 100, 5 * 10**6)]
    table(
        "engine",
        case="fit with hc3: memory beyond the data's",
        measured=f"{(peaks[2] - peaks[1]) / (200e6 / 2**20) - 1:.1f} times the data",
    )


OWN = """
import multiprocessing, time
import numpy as np

def trimmed(data, rng):
    y = np.sort(data["y"])[10:-10]
    return y.mean(), np.std([rng.choice(y, len(y)).mean() for _ in range(20)])

def bare(seed):
    rng = np.random.default_rng(seed)
    return [trimmed({"y": rng.normal(size=100)}, rng) for _ in range(1000)]

if __name__ == "__main__":
    started = time.perf_counter()
    with multiprocessing.Pool() as pool:
        pool.map(bare, range(50), 1)
    print(time.perf_counter() - started)
"""


def test_a_plain_python_method(table, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    study = {
        "n": 100,
        "data": {"y": "normal(0, 1)"},
        "targets": ["mean(y)"],
        "methods": [{"python": f"{tmp_path}/own.py:trimmed"}],
    }
    coverlab.run(study, tmp_path / "warm", replicates=2000)
    started = time.perf_counter()
    coverlab.run(study, tmp_path / "timed", replicates=50_000)
    ours, theirs = time.perf_counter() - started, float(subprocess.check_output([sys.executable, tmp_path / "own.py"]))
    table(
        "engine",
        case="a plain Python method, over a bare multiprocessing loop",
        measured=f"{ours / theirs:.2f} times the time",
    )


@pytest.mark.parametrize("keep", ["none", "all"])
def test_dask(table, tmp_path, keep):
    from distributed import Client, LocalCluster

    def spent(name, client, replicates=16e6):
        started = time.perf_counter()
        coverlab.run(ols() | {"keep": keep}, tmp_path / name, replicates=replicates, client=client)
        return time.perf_counter() - started

    with (
        LocalCluster(n_workers=cores(), threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        spent("warm", client, 1e6)
        remote = spent("dask", client)
    table(
        "engine",
        case=f"ols on Dask with keep: {keep}, over threads",
        measured=f"{remote / spent('threads', None):.2f} times the time",
    )

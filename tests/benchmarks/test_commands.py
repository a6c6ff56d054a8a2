"""Whole commands: memory, clusters and the user's own code."""

import itertools
import subprocess
import sys
import tempfile
import time

import pytest

import coverlab
from coverlab.api.bench.workloads import ols
from coverlab.engine.workers import cores
from coverlab.experiment import document
from coverlab.store.shelf import Shelf
from helpers import command, measured


@pytest.fixture
def run_file(tmp_path):
    numbers = itertools.count()

    def run(study):
        (tmp_path / "study.yaml").write_bytes(document.to_yaml(document.from_python(study)))
        return measured(command("run", tmp_path / "study.yaml", "--out", tmp_path / str(next(numbers))))

    return run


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


@pytest.mark.parametrize(("keep", "disk"), [("none", "shared"), ("all", "shared"), ("all", "their own")])
def test_dask(table, tmp_path, monkeypatch, keep, disk):
    from distributed import Client, LocalCluster

    def spent(client, replicates=8e6):
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            coverlab.run(ols() | {"keep": keep}, folder, replicates=replicates, client=client)
            return time.perf_counter() - started

    if disk == "their own":
        monkeypatch.setattr(Shelf, "marker", str(tmp_path / "elsewhere"))
    with (
        LocalCluster(n_workers=cores(), threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        spent(client, 1e6)
        remote, local = map(min, zip(*[(spent(client), spent(None)) for _ in range(2)], strict=True))
    case = f"ols on Dask with keep: {keep}{', and no shared disk' if disk == 'their own' else ''}, over threads"
    table("engine", case=case, measured=f"{remote / local:.2f} times the time")

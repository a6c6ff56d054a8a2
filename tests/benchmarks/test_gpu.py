"""`make gpu`: does a real card give the processor's results, and how quickly? It is skipped where there is none."""

import tempfile
import time

import pytest

import coverlab
from coverlab.api.bench.workloads import WORKLOADS
from coverlab.engine import workers
from coverlab.engine.gpu import Gpu
from coverlab.errors import InputError
from coverlab_kernels.statistics.tally import HEAD, SPAN
from devices import STUDIES, SUMMED, assert_same_on_both
from helpers import ROOT

EXPERIMENTS = sorted((ROOT / "experiments").glob("*.yaml"))
TIMES_AS_LONG = 50
"""Than the workloads are for two cores."""


@pytest.fixture(scope="module", autouse=True)
def card():
    try:
        return Gpu().card
    except InputError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("name", STUDIES)
def test_every_kernel(name, tmp_path):
    """With more tiles than a large card has warps."""
    assert_same_on_both(STUDIES[name], tmp_path, HEAD - 3)


@pytest.mark.parametrize("name", SUMMED)
def test_sums(name, tmp_path):
    assert_same_on_both(STUDIES[name] | {"keep": "none"}, tmp_path, 8 * HEAD + SPAN + 5)


@pytest.mark.parametrize("name", ("ols", "logistic", "subsets", "bootstrap", "bands", "kl"))
def test_speed(name, card, table):
    study = WORKLOADS[name]() | {"keep": "none"}
    replicates = TIMES_AS_LONG * study["replicates"]

    def timed(device, replicates):
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            summary = coverlab.run(study, folder, replicates=replicates, device=device).summary
            return time.perf_counter() - started, summary

    seconds, summaries = {}, {}
    for device in ("cpu", "cuda"):
        seconds[device], summaries[device] = min((timed(device, replicates) for _ in range(2)), key=lambda run: run[0])
    assert summaries["cuda"].equals(summaries["cpu"])
    nanoseconds = {device: 1e9 * seconds[device] / replicates for device in seconds}
    table(
        f"{card.name}, beside {workers.cores()} cores",
        workload=name,
        card_ns=nanoseconds["cuda"],
        cores_ns=nanoseconds["cpu"],
        ratio=nanoseconds["cpu"] / nanoseconds["cuda"],
    )


@pytest.mark.parametrize("path", EXPERIMENTS, ids=lambda path: path.stem)
def test_a_shipped_experiment(path, tmp_path):
    assert_same_on_both(path, tmp_path, 203)

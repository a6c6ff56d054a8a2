"""The workloads beside their peers, at the reference sizes and at others."""

import numpy as np
import pytest

import coverlab
import peers
from coverlab.api.bench import runner
from coverlab.api.bench.workloads import WORKLOADS

ANSWERS = {
    "ols": "coverage",
    "logistic": "coverage",
    "subsets": "correct",
    "bootstrap": "coverage",
    "bands": "width",
    "kl": "mean",
    "ipw": "coverage",
    "permutation": "rejection",
    "double_bootstrap": "coverage",
}


@pytest.mark.parametrize("name", ANSWERS)
def test_reference_size(benchmark, table, name):
    row = benchmark.pedantic(peers.compare, (name,))
    benchmark.extra_info.update(row)
    table(
        "workloads",
        workload=name,
        **row,
        **{stage: f"{share:.0%}" for stage, share in runner.shares(WORKLOADS[name]()).items()},
    )


@pytest.mark.parametrize(("name", "kind"), [(name, kind) for name in ANSWERS for kind in peers.kinds_of(name)])
def test_a_peer_does_the_same_work(tmp_path, name, kind):
    summary = coverlab.run(WORKLOADS[name](), tmp_path, replicates=2000).summary
    ours = summary[(summary["measure"] == ANSWERS[name]) & ((name != "bands") | (summary["target"] == "mu(x=1.5)"))]
    theirs = peers.peer(kind, name)(np.random.default_rng(1), 2000)[: len(ours)]
    # The peers take NumPy's quantiles, which lie a little inside the order statistics.
    assert (abs(ours["value"] - theirs) < 6 * ours["mcse"] + 0.015 * (name == "bands")).all()


SIZES = [
    *(
        ("ols", {"n": n, "k": k})
        for n, k in ((10, 1), (20, 1), (20, 12), (2000, 1), (2000, 12), (1000, 50), (100_000, 4), (100_000, 50))
    ),
    *(("logistic", {"n": n, "k": k}) for n, k in ((40, 2), (2000, 12), (100_000, 3))),
    *(("subsets", {"n": n, "k": k}) for n, k in ((20, 4), (60, 14), (2000, 8))),
    *(("bootstrap", {"n": n, "resamples": b}) for n, b in ((10, 199), (500, 1999), (20_000, 199))),
    *(("bands", {"n": n, "resamples": b}) for n, b in ((500, 199), (50, 1999))),
    *(("ipw", {"n": n, "k": k}) for n, k in ((100, 2), (5000, 10))),
    *(("permutation", {"n": n, "resamples": b}) for n, b in ((12, 199), (1000, 999))),
    *(("double_bootstrap", {"n": n, "resamples": 199, "inner": 99}) for n in (10, 200)),
    *(("kl", {"n": n}) for n in (100, 1_000_000)),
]


@pytest.mark.parametrize(("name", "sizes"), SIZES, ids=str)
def test_other_sizes(table, name, sizes):
    size = ", ".join(f"{key} = {size:,}" for key, size in sizes.items())
    table("sizes", workload=name, size=size, **peers.compare(name, **sizes))


def test_two_threads(table):
    one, two = (runner.seconds_a_replicate(WORKLOADS["ols"](), threads) for threads in (1, 2))
    table("engine", case="ols on two threads, over one", measured=f"{one / two:.2f} times")

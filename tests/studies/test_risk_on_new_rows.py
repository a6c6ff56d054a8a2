"""Risk with cluster dummies, with standardised columns, and with candidates that are equally close."""

import pytest

from helpers import assert_near, rows, value

N = "normal(0, 1)"
RISK = {"study": "selection", "criteria": "aic", "risk": True}


def gaussian_optimism(n, p):
    """Of a right model with a fixed design: the corrected AIC's penalty."""
    return n * (p + 1) / (n - p - 2)


def test_cluster_dummies_are_judged_on_the_same_clusters(run):
    data = {"x": "linspace(0, 1) * (row - 2 * floor(row / 2))", "y": f"x + per_cluster(normal(0, 2)) + {N}"}
    dummies = "y ~ x + C(cluster)"
    results = run(RISK, n=60, cluster_size=10, replicates=1000, data=data, candidates=["y ~ x", dummies])
    assert value(results, "closest") == value(results, "selected", target=dummies) > 0.95
    assert value(results, "trace", target=dummies) == pytest.approx(8, abs=0.05)
    assert_near(results, "optimism", gaussian_optimism(60, 7), target=dummies)
    assert "optimism_gain" not in set(results.summary["measure"])


@pytest.mark.parametrize("measure", ["optimism", "optimism_gain", "optimism_loss"])
def test_standardising_a_column_does_not_change_the_optimism(run, measure):
    data = {"x": "normal(1, 2)", "z": "(x - mean(x)) / sd(x)", "y": "normal(3 * x, 1)"}
    results = run(RISK, n=50, replicates=64, data=data, candidates=["y ~ x", "y ~ z"])
    plain, standardised = rows(results, measure)["value"]
    assert standardised == pytest.approx(plain, abs=0.01)


def test_equally_close_candidates_of_one_size_all_count(run):
    data = {"x1..x2": N, "y": "normal(x1 + x2, 1)"}
    results = run(RISK, n=100, replicates=64, data=data, candidates=["y ~ 1", "y ~ x1", "y ~ x2"])
    assert value(results, "closest") == 1 > value(results, "selected", target="y ~ x1")

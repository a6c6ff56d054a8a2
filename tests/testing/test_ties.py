"""A discrete response that happens not to vary gives the same answers wherever its origin is."""

import numpy as np
import pandas as pd
import pytest

import coverlab

WEIGHTED = "sum(w * y * z) / sum(w * z) - sum(w * y * (1 - z)) / sum(w * (1 - z))"
ORIGINS = {"replicates": 200, "n": 13, "grid": {"c": [0, 0.1, -7000.3]}, "common_draws": ["c"]}
DATA = {"z": "row % 3 == 0", "w": "uniform(1, 2)"}


def table(y, n=37):
    rng = np.random.default_rng(n)
    return pd.DataFrame({"w": rng.uniform(1, 2, n), "z": 1.0 * (np.arange(n) % 3 == 0)}).eval(f"y = {y}")


def by_origin(study, folder):
    """The shares, with a column for each origin. Each must equal that at 0."""
    summary = coverlab.run(ORIGINS | study, out=folder, threads=1).summary
    shares = summary.query("measure in ['coverage', 'rejection', 'failed']")
    shares = shares.pivot(index=["method", "measure"], columns="c", values="value")
    for origin in shares:
        np.testing.assert_allclose(shares[origin], shares[0], atol=1e-12)
    return shares[0]


@pytest.mark.parametrize("n", [13, 200, 3000])
@pytest.mark.parametrize("estimate", [WEIGHTED, "mean(y * z / mean(z) - y * (1 - z) / (1 - mean(z)))"])
def test_a_difference_of_equal_means_and_its_error_are_zero(estimate, n):
    found = coverlab.estimate(estimate, table("0.1", n), se="sandwich")
    assert (found.estimate, found.se, found.status) == (0, 0, "ok")


def test_a_small_difference_far_from_zero_is_kept():
    near, far = (coverlab.estimate(WEIGHTED, table(f"{c} + w"), se="sandwich") for c in (0, 1e11))
    assert (far.estimate, far.se) == pytest.approx((near.estimate, near.se), abs=1e-4)


@pytest.mark.parametrize("n", [13, 30, 37])
@pytest.mark.parametrize("origin", [0.1, 7.7, 1000.1])
def test_an_exact_fit_is_no_evidence_against_its_own_coefficient(origin, n):
    exact = table(f"{origin} + 0.3 * z", n)
    assert coverlab.test(exact, model="y ~ w + z", terms="z", hypothesis=0.3).status == "not_estimable"
    assert coverlab.test(exact, model="y ~ w + z", terms="z", hypothesis=0.3001).p_value == 0


@pytest.mark.long
def test_written_estimates_and_statistics(tmp_path):
    methods = [
        {"name": "sandwich", "estimate": WEIGHTED, "se": "sandwich"},
        {"name": "ratio", "estimate": "log(mean(y + 1, subset=z) / mean(y + 1))", "se": "sandwich"},
        {"name": "t", "estimate": WEIGHTED, "bootstrap": "pairs", "interval": "studentized", "resamples": 39},
        {"name": "permuted", "statistic": WEIGHTED, "permute": "z", "tails": "both", "resamples": 39},
        {"name": "z", "statistic": f"({WEIGHTED}) / sd(y)", "reference": "normal(0, 1)", "tails": "both"},
    ]
    shares = by_origin({"data": DATA | {"y": "c + bernoulli(0.02)"}, "truth": 0, "methods": methods}, tmp_path)
    assert shares["sandwich", "coverage"] >= 0.98**13 and shares["sandwich", "failed"] == 0


@pytest.mark.long
def test_a_weighted_mean_with_no_events_counts_as_a_miss(tmp_path):
    mean = {"estimate": "sum(w * y) / sum(w)"}
    methods = [mean | {"name": "jack", "se": "jackknife"}, mean | {"name": "pairs", "bootstrap": "pairs"}]
    study = {"data": DATA | {"y": "c + bernoulli(0.02)"}, "truth": "c + 0.02", "hypothesis": "c", "methods": methods}
    shares = by_origin(study, tmp_path)
    assert shares["jack", "coverage"] == pytest.approx(1 - 0.98**13, abs=0.1) and shares["pairs", "failed"] == 0


@pytest.mark.long
def test_statistics_as_targets(tmp_path):
    data = DATA | {"x": "c + bernoulli(0.01)", "y": "c + bernoulli(0.01)"}
    methods = ["hc0", {"bootstrap": "pairs", "resamples": 39}]
    by_origin({"data": data, "targets": ["mean(w * y) / mean(w) - mean(x)"], "truth": 0, "methods": methods}, tmp_path)


@pytest.mark.long
def test_an_exact_fit_covers_its_coefficient(tmp_path):
    study = {"data": DATA | {"y": "c + 0.3 * z + bernoulli(0.02)"}, "model": "y ~ z + w", "targets": ["z"]}
    methods = ["fisher", "likelihood_ratio", {"test": "F", "terms": "z"}]
    shares = by_origin(study | {"truth": 0.3, "hypothesis": 0.3, "methods": methods}, tmp_path)
    assert shares["fisher", "coverage"] >= 0.98**13

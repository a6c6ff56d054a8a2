"""Reported errors against the spread over independent runs, and what is said where no error can be trusted."""

import numpy as np
import pandas as pd
import pytest

import coverlab
from coverlab.reporting.marks import heavy_tailed, off_nominal
from helpers import LINE, rows

SKEWED = {"n": 10, "data": {"y": "lognormal(0, 1.5)"}, "targets": ["mean(y)"], "methods": ["fisher"], "keep": "none"}
TWO = {"n": 30, "data": {"x1..x2": "normal(0, 1)", "y": "normal(x1 + 0.3 * x2, 1)"}}
NESTED = {"candidates": {"nested": "y ~ x1 + x2"}}
STUDIES = {
    "intervals": LINE | {"curve": {"x": [0, 1]}, "compare_to": "fisher", "joint": True, "hypothesis": {"x": 0.2}},
    "after selection": TWO | NESTED | {"model": "y ~ x1 + x2", "targets": ["x2"], "methods": [{"select": "aic"}]},
    "selection": TWO | NESTED | {"study": "selection", "true_model": "y ~ x1", "risk": True},
}


def spread_over_error(results):
    summary = results.summary.query("used > 0 and measure != 'truth'").assign(variance=lambda f: f["mcse"] ** 2)
    runs = summary.groupby(["measure", "method", "target"])
    return (runs["value"].std() / runs["variance"].mean() ** 0.5).dropna()


@pytest.mark.long
@pytest.mark.parametrize("name", STUDIES)
def test_every_error_matches_the_spread_over_runs(run, name):
    ratios = spread_over_error(run(STUDIES[name], grid={"again": list(range(100))}, replicates=500, keep="none"))
    if name == "after selection":  # half the widths are 0, so their median is at a gap, and its error on the large side
        assert 0.5 < ratios.pop(("median_width", "select aic", "x2")) < 1.3
    assert len(ratios) > 10 and ratios.between(0.75, 1.3).all(), ratios.sort_values()


@pytest.mark.parametrize(("replicates", "runs"), [(2000, 60), (300_000, 20)])
def test_the_mean_estimates_error_is_in_that_of_its_coverage(run, replicates, runs):
    results = run(SKEWED, grid={"again": list(range(runs))}, replicates=replicates)
    assert 0.65 < spread_over_error(results)["bias_eliminated_coverage"].item() < 1.4


def test_a_jump_at_the_mean_is_in_the_error_of_its_coverage(run):
    """The percentile limits of a proportion are tenths, and so is its mean."""
    study = {"data": {"y": "bernoulli(0.3)"}, "methods": [{"bootstrap": "pairs", "resamples": 39}], "replicates": 8000}
    results = run(SKEWED | study, grid={"again": list(range(60))})
    assert 0.8 < spread_over_error(results)["bias_eliminated_coverage"].item() < 1.3


def test_the_star_allows_for_the_truths_error():
    binomial = np.sqrt(0.9 * 0.1 / 10_000)
    summary = pd.DataFrame({"mcse": [binomial, 0.04]}).assign(measure="coverage", value=0.9, level=0.95, used=10_000)
    assert off_nominal(summary, summary["level"]).tolist() == [True, False]


def test_a_value_that_rests_on_a_few_replicates_is_marked(run):
    heavy = run(SKEWED, data={"y": "lognormal(0, 2)"}, replicates=2000)
    found = set(heavy.summary["measure"][heavy_tailed(heavy.summary)])
    assert found == {"mean", "bias", "relative_bias", "empirical_se", "mse", "rmse", "model_se", "se_ratio", "width"}
    assert ")\N{DOUBLE DAGGER}" in heavy.table("bias") and "Heavy tails" in heavy.table("bias")
    assert "empirical_se_heavy_tailed" in heavy.table(format="csv")
    for replicates in (20, 2000):
        assert "\N{DOUBLE DAGGER}" not in run(LINE, replicates=replicates).table("all")


def marked(summary, measure):
    return heavy_tailed(summary)[summary["measure"] == measure]


def test_errors_near_separation_are_marked(run):
    data = {"x": "normal(0, 1)", "y": "bernoulli(1 / (1 + exp(-x)))"}
    study = LINE | {"data": data, "family": "logistic", "methods": ["fisher"], "replicates": 10_000, "keep": "none"}
    for n, least, most in ((25, 7, 8), (100, 0, 0)):
        summary = run(study, grid={"again": list(range(8))}, n=n).summary
        assert all(least <= marked(summary, measure).sum() <= most for measure in ("model_se", "se_ratio"))


@pytest.mark.long
@pytest.mark.parametrize(
    ("draw", "least", "most"),
    [
        (lambda rng, size: rng.standard_t(3, size), 18, 20),
        (lambda rng, size: rng.standard_t(10, size), 0, 0),
        (lambda rng, size: rng.exponential(1, size), 0, 0),
        (lambda rng, size: rng.normal(size=size) * (rng.random(size) < 0.05), 0, 0),  # as after selection
    ],
)
def test_a_long_run_is_marked_where_the_fourth_moment_is_infinite(draw, least, most):
    rng = np.random.default_rng(0)
    summaries = (coverlab.summarize({"estimate": draw(rng, 100_000)}, truth=0) for _ in range(20))
    counts = sum(np.array([marked(one, name).item() for name in ("empirical_se", "bias")]) for one in summaries)
    assert least <= counts[0] <= most and counts[1] <= 1


def test_a_ratio_is_marked_for_its_references_tails():
    rng = np.random.default_rng(0)
    table = {
        "estimate": np.r_[rng.standard_t(2.5, 20_000), rng.normal(size=20_000)],
        "method": np.repeat([1, 2], 20_000),
    }
    summary = coverlab.summarize(table, truth=0, compare_to=1)
    assert marked(summary, "empirical_se").tolist() == [True, False]
    assert marked(summary, "relative_precision").item() and marked(summary, "mse_ratio").item()


def test_the_mark_follows_the_kurtosis():
    for outliers, expected in ((10, True), (0, False)):
        estimates = np.random.default_rng(0).normal(size=1000) * np.where(np.arange(1000) < outliers, 20, 1)
        summary = coverlab.summarize({"estimate": estimates})
        assert heavy_tailed(summary)[summary["measure"] == "empirical_se"].item() == expected


def test_a_precision_is_not_reached_by_missing_the_tail(run):
    wanted = {"mcse": 2, "measure": "empirical_se", "max": 20_000}
    results = run(SKEWED, data={"y": "lognormal(0, 2)"}, grid={"again": list(range(10))}, replicates=wanted)
    assert (rows(results, "empirical_se")["used"] == 20_000).all()
    assert rows(run(SKEWED, data={"y": "normal(0, 1)"}, replicates=wanted), "empirical_se")["used"].item() == 1024

"""Published and exact results, from the shipped experiment files alone."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import coverlab
from helpers import ROOT, assert_near, rows, value

PUBLISHED = pd.read_csv(ROOT / "experiments/published.csv")
FEWER_REPLICATES = {
    "few-clusters": 4000,
    "welch": 20_000,
    "propensity-variables": 1000,
    "ipw": 320,
    "survival": 4000,
    "delete-d": 4000,
    "three-kl-estimators": 200_000,
}


@pytest.fixture
def shipped(tmp_path):
    return lambda name, replicates=None: coverlab.run(
        ROOT / f"experiments/{name}.yaml", tmp_path / name, replicates=replicates
    )


@pytest.mark.long
@pytest.mark.parametrize("name", PUBLISHED["experiment"].unique())
def test_published_figures(shipped, name):
    expected = PUBLISHED[PUBLISHED["experiment"] == name].dropna(axis=1)
    both = expected.merge(shipped(name, FEWER_REPLICATES.get(name)).summary)
    assert len(both) == len(expected)
    assert (abs(both["value"] - both["published"]) <= 4 * np.hypot(both["mcse"], both["error"])).all(), both


def test_the_error_of_a_sampled_limit_does_not_lower_the_asymptotic_coverage(run):
    study = {"n": 2000, "replicates": 2, "data": {"y": "normal(0, 1)"}, "targets": ["t"], "truth": 0}
    results = run(study, methods=[{"estimate": "mean(y - mean(y) / 2)", "se": "sandwich"}])
    bias, se = value(results, "asymptotic_bias"), value(results, "asymptotic_se")
    expected = np.diff(stats.norm.cdf(stats.norm.ppf([0.025, 0.975]) - bias / se)).item()
    assert rows(results, "asymptotic_bias")["mcse"].item() > 0
    assert value(results, "asymptotic_coverage") == pytest.approx(expected, abs=1e-7)


def test_cluster_effects_leave_the_truth_exact(shipped):
    assert (rows(shipped("few-clusters", 8), "truth")["value"] == 1).all()


@pytest.mark.long
def test_optimism_in_two_halves(shipped):
    results = shipped("optimism")
    for measure, expected in {"optimism_gain": [1.00, 1.37], "optimism_loss": [1.02, 1.39]}.items():
        assert_near(results, measure, expected, 0.005, n=400)
    assert rows(results, "trace", n=400)["value"].tolist() == pytest.approx([2, 2.75], abs=1e-6)


def test_the_parametric_band_closes_on_least_squares_as_a_square_root(shipped):
    results = shipped("parametric-band")
    parametric, pairs = (
        rows(results, "endpoint_distance", method=name)["value"].to_numpy() for name in ("parametric", "pairs")
    )
    assert parametric[:-1] / parametric[1:] == pytest.approx([2, 2, 2], rel=0.12) and pairs[-1] > 5 * parametric[-1]


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "method"),
    [("posterior-band", "posterior"), ("one-observation", "posterior"), ("dirichlet-weights", "dirichlet")],
)
def test_intervals_come_to_agree(shipped, name, method):
    results = shipped(name, 1000)
    distances = rows(results, "endpoint_distance", method=method)["value"]
    assert distances.is_monotonic_decreasing and distances.iloc[-1] < 0.025  # 1,999 resamples alone leave 0.017
    assert value(results, "overlap", method=method, scenario=4) > 0.95

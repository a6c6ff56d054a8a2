"""Published and exact results, from the shipped experiment files alone."""

import numpy as np
import pytest

import coverlab
from coverlab import templates
from helpers import ROOT, assert_near, rows, value


@pytest.fixture
def shipped(tmp_path):
    return lambda name, replicates=None: coverlab.run(
        ROOT / f"experiments/{name}.yaml", tmp_path / name, replicates=replicates
    )


@pytest.mark.parametrize("name", templates.templates())
def test_every_shipped_experiment_runs(shipped, name):
    results = shipped(name, 40)
    assert results.finished and rows(results, "failed")["value"].max() < 0.2


def test_two_unequal_groups(shipped):
    results = shipped("unequal-groups")
    exact = {
        "fisher": [0.2742, 0.0600, 0.2538, 0.0500],
        "hc0": [0.2316, 0.1953, 0.2169, 0.1802],
        "hc1": [0.2201, 0.1834, 0.2058, 0.1688],
        "hc2": [0.1750, 0.1481, 0.1628, 0.1356],
        "hc3": [0.1282, 0.1087, 0.1185, 0.0988],
    }
    for method, rates in exact.items():
        assert_near(results, "rejection", rates[:2], method=f"{method} normal")
        assert_near(results, "rejection", rates[2:], method=f"{method} t")
    assert_near(results, "rejection", [0.0532, 0.0306], method="hc2 bell_mccaffrey")


def test_mackinnon(shipped):
    results = shipped("mackinnon")
    published = {
        "hc1": [0.1337, 0.1303, 0.1189, 0.1048, 0.0924],
        "hc2": [0.1043, 0.0975, 0.0826, 0.0656, 0.0514],
        "jackknife": [0.0648, 0.0566, 0.0422, 0.0281, 0.0181],
        "hc3": [0.0621, 0.0541, 0.0401, 0.0265, 0.0170],
        "hc4": [0.0309, 0.0237, 0.0150, 0.0088, 0.0050],
    }
    for method, rates in published.items():
        assert_near(results, "rejection", rates, 0.0004, method=f"{method} normal")


def test_cameron_gelbach_and_miller(shipped):
    results = shipped("few-clusters", 4000)
    published = {
        "fisher normal": [0.479, 0.490, 0.472],
        "cr1 normal": [0.132, 0.093, 0.069],
        "cr3 normal": [0.084, 0.072, 0.057],
        "cluster bootstrap-t": [0.082, 0.073, 0.054],
        "wild cluster bootstrap-t": [0.062, 0.045, 0.045],
    }
    for method, rates in published.items():
        assert_near(
            results, "rejection", rates, np.sqrt(np.multiply(rates, np.subtract(1, rates)) / 1000), method=method
        )
    assert (rows(results, "truth")["value"] == 1).all()


def test_the_mean_of_an_exponential(shipped):
    results = shipped("skewed-mean")
    simulated = {
        "t": [0.901, 0.919, 0.942],
        "pairs percentile": [0.864, 0.904, 0.940],
        "pairs basic": [0.840, 0.886, 0.934],
        "pairs studentized": [0.942, 0.946, 0.950],
        "bayesian": [0.854, 0.900, 0.940],
    }
    for method, rates in simulated.items():
        assert_near(results, "coverage", rates, 0.002, method=method)


def test_hurvich_and_tsai(shipped):
    results = shipped("aicc")
    for method, rates in {"aic": [0.326, 0.589], "aicc": [0.967, 0.870], "bic": [0.388, 0.778]}.items():
        assert_near(results, "correct", rates, 0.0015, method=method)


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


@pytest.mark.parametrize(
    ("name", "method"),
    [("posterior-band", "posterior"), ("one-observation", "posterior"), ("dirichlet-weights", "dirichlet")],
)
def test_intervals_come_to_agree(shipped, name, method):
    results = shipped(name, 1000)
    distances = rows(results, "endpoint_distance", method=method)["value"]
    assert distances.is_monotonic_decreasing and distances.iloc[-1] < 0.025  # 1,999 resamples alone leave 0.017
    assert value(results, "overlap", method=method, scenario=4) > 0.95

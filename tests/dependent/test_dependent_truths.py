"""Limits and large-sample variances of dependent data, against the textbook formulas."""

import numpy as np
import pytest

from coverlab import studies
from coverlab.errors import InputError
from coverlab.estimators.estimates import Bread
from coverlab.inference.asymptotics import Meat
from coverlab.population.scores import mean_and_error
from helpers import assert_honest, theory


def ar(name, rho):
    return f"{rho} * lag({name}, start=0) + normal(0, 1)"


def assert_variance(by_scrambling, expected, precision):
    value, error = mean_and_error(by_scrambling)
    assert (abs(value - expected) <= 4.5 * error).all(), (value, error)
    assert (error <= precision * expected).all()


def planned(data, **keys):
    return list(studies.plans(studies.read({"n": 100, "data": data, "methods": ["hc0"], **keys})))


@pytest.mark.long
def test_the_ar1_slope_of_an_arma_is_its_first_autocorrelation():
    data = {"e": "normal(0, 1)", "y": "0.5 * lag(y, start=0) + e + 0.3 * lag(e, start=0)"}
    found = theory(data, model="y ~ lag(y)", targets=["lag(y)"])
    assert_honest(found, (1 + 0.15) * 0.8 / (1 + 0.3 + 0.09), 1e-3)


@pytest.mark.long
@pytest.mark.parametrize("rho", [-0.5, 0.5, 0.9])
def test_a_slopes_variance_has_the_autocovariances_that_hc0_lacks(rho):
    data = {"x": ar("x", abs(rho)), "u": ar("u", rho), "y": "x + u"}
    found, product = theory(data, model="y ~ x", targets=["x"], truth=1), rho * abs(rho)
    assert_variance(found.variance, (1 + product) / (1 - product), 0.05)
    assert_variance(found.asymptotics[Meat.ROWS, Bread.OBSERVED], 1, 0.02)


@pytest.mark.long
@pytest.mark.parametrize(("constant", "rho"), [(10, 0.9), (1, 0.99)])
def test_a_start_far_from_the_mean_leaves_no_trace_in_the_limit(constant, rho):
    data = {"y": f"{constant} + " + ar("y", rho), "y1": "lag(y, start=0)"}
    found = theory(data, targets=["mean(y)", "var(y)", "cor(y, y1)", "cor(y, lag(y))"])
    variance = 1 / (1 - rho**2)
    assert_honest(found, np.array([100, variance, rho, rho]), np.array([0.05, 0.05 * variance, 0.002, 0.002]))


@pytest.mark.long
def test_nor_does_it_beside_a_shared_effect():
    data = {"y": "10 + " + ar("y", 0.9), "year": "floor((row - 1) / 4)", "z": "y + per(year, normal(0, 1))"}
    assert_honest(theory(data, targets=["var(z)"]), np.array([1 + 1 / (1 - 0.9**2)]), 0.3)


@pytest.mark.long
def test_a_lag_of_a_steps_draws_has_a_limit():
    found = theory({"y": ar("y", 0.5)}, steps={"u": "normal(2, 1)"}, targets=["mean(y + u * lag(u, start=0))"])
    assert_honest(found, 4, 0.01)


@pytest.mark.long
def test_a_seasonal_lag_is_not_missed():
    found = theory({"e": "normal(0, 1)", "y": "e + lag(e, 24, start=0)"}, targets=["mean(y)"], truth=0)
    assert_variance(found.variance, 4, 0.08)


@pytest.mark.long
def test_a_series_that_a_trend_drives_has_the_slope_of_its_means():
    found = theory({"t": "row", "y": "0.1 * t + " + ar("y", 0.5)}, n=50, model="y ~ t", targets=["t"])
    t = np.arange(1.0, 51)
    filtered = np.tril(0.5 ** np.subtract.outer(t, t))
    slope = (t - t.mean()) / np.sum((t - t.mean()) ** 2)
    assert_honest(found, slope @ filtered @ (0.1 * t), 2e-4)
    assert_variance(found.variance, 50 * np.sum((slope @ filtered) ** 2), 0.05)


@pytest.mark.long
def test_a_dynamic_panel_has_nickells_bias():
    data = {"y": "per_cluster(normal(0, 1)) + " + ar("y", 0.5)}
    within = "cov(y - mean(y, by=cluster), y1) / var(y1 - mean(y1, by=cluster))"
    found = theory({**data, "y1": "lag(y, start=0)"}, cluster_size=5, burn_in=30, targets=[within])
    a = 1 - (1 - 0.5**5) / (5 * 0.5)
    assert_honest(found, 0.5 - 1.5 / 4 * a / (1 - a / (0.5 * 4)), 2e-3)


@pytest.mark.long
def test_crossed_effects_have_more_levels_in_the_limit_and_add_to_the_variance():
    data = {"y": "per_cluster(normal(0, 1)) + per(position, normal(0, 1)) + normal(0, 1)"}
    found = theory(data, cluster_size=10, targets=["mean(y)", "mean(y^2)"])
    assert_honest(found, np.array([0, 3]), 0.01)
    assert_variance(found.variance[0], 10 + 20 + 1, 0.06)


@pytest.mark.long
def test_each_repeat_of_a_panel_has_earlier_years_of_its_own():
    data = {"f": "0.8 * lag(f, start=0) + per(position, normal(0, 1))"}
    found = theory(data, n=60, cluster_size=6, burn_in=40, targets=["mean(f)", "var(f)"])
    assert_honest(found, np.array([0, 1 / 0.36]), np.array([0.01, 0.1]))
    assert_variance(found.variance[0], 60 * np.mean(0.8 ** abs(np.subtract.outer(range(6), range(6)))) / 0.36, 0.06)


@pytest.mark.long
def test_cluster_errors_have_a_limit_only_if_the_clusters_share_no_level():
    """Year effects cancel in the firms' mean residuals, so n times cr0 tends to 1, and not to var(y)."""
    keys = {"cluster_size": 10, "targets": ["mean(y)"], "truth": 0}
    crossed = theory({"y": "per(position, normal(0, 1)) + normal(0, 1)"}, **keys)
    assert all(np.isnan(crossed.asymptotics[Meat.CLUSTERS, bread]).all() for bread in Bread)
    assert_variance(crossed.asymptotics[Meat.ROWS, Bread.OBSERVED], 2, 0.02)
    nested = theory({"pair": "ceil(row / 2)", "y": "per(pair, normal(0, 1)) + normal(0, 1)"}, **keys)
    assert_variance(nested.asymptotics[Meat.CLUSTERS, Bread.OBSERVED], 3, 0.02)


@pytest.mark.parametrize("step", ["lag(y, start=1000)", "0.01 + lag(y, start=0)", "1.05 * lag(y, start=0)"])
def test_a_series_that_is_not_stationary_needs_a_truth(step):
    data, keys = {"y": f"{step} + normal(0, 1)"}, {"model": "y ~ lag(y)", "targets": ["lag(y)"]}
    with pytest.raises(InputError, match=r"not stationary.*'truth'"):
        planned(data, **keys)
    assert theory(data, truth=1, **keys) is None


def test_what_has_no_meaning_for_dependent_rows_is_refused():
    data = {"x": "normal(0, 1)", "y": ar("y", 0.5) + " + x"}
    with pytest.raises(InputError, match="through lag"):
        planned(data, model="y ~ x", predict={"x": [0]}, methods=["fisher"])
    with pytest.raises(InputError, match="through lag"):
        planned(data, model="y ~ lag(x)", curve={"x": [0]})
    with pytest.raises(InputError, match="no row has all the lags"):
        planned(data, model="y ~ lag(y, 2)", cluster_size=2, truth=0)
    with pytest.raises(InputError, match="level of a per"):
        planned({"g": "row % 2", "y": "per(g, normal(0, 1)) + normal(0, 1)"}, model="y ~ C(g)")
    selection = {"study": "selection", "n": 50, "data": data}
    with pytest.raises(InputError, match="'risk' needs rows that are independent"):
        list(studies.plans(studies.read({**selection, "candidates": ["y ~ 1", "y ~ x"], "risk": True})))
    with pytest.raises(InputError, match="must share their rows"):
        list(studies.plans(studies.read({**selection, "candidates": ["y ~ 1", "y ~ lag(y)"]})))

"""A likelihood with several maxima gives its highest one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import coverlab
from coverlab.engine import lanes
from helpers import records, value

CAUCHY = {"logpdf": "-log1p((y - m)^2) - log(pi)", "parameters": {"m": "real"}}
THREE_PARTS = "mixture([0.4, 0.3, 0.3], [normal(-10, 1), normal(5, 1), normal(20, 1)])"
GRID = np.arange(-15, 25, 0.005)


def cauchy_heights(y, weights=1.0):
    return -(np.log1p((np.ravel(y) - GRID[:, None]) ** 2) * weights).sum(1)


def grid_search(data):
    return float(GRID[cauchy_heights(data["y"]).argmax()]), 1.0


def highest(loglik, bounds):
    return -optimize.differential_evolution(lambda t: -loglik(*t), bounds, rng=0, popsize=25, tol=1e-4).fun


def test_a_student_t_fits_the_larger_of_two_groups():
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(0, 0.1, 120), rng.normal(10, 1, 80)]
    fit = coverlab.fit("y", {"y": y}, "student_t")
    best = optimize.minimize(lambda t: -stats.t.logpdf(y, np.exp(t[0]), t[1], np.exp(t[2])).sum(), [-0.5, 0, -2])
    assert fit.status == "ok" and fit.loglik == pytest.approx(-best.fun, abs=1e-6)


@pytest.mark.long
@pytest.mark.parametrize(("family", "model"), [("cauchy(scale=1)", "y"), (CAUCHY, "y"), (CAUCHY, "y ~ 1")])
def test_a_study_and_its_truth_agree_with_a_grid_search(run, family, model):
    study = {"n": 15, "replicates": 24, "data": {"y": THREE_PARTS}, "model": model, "family": family}
    results = run(study, threads=1, methods=["observed", {"name": "grid", "python": grid_search}])
    z, w = special.roots_hermitenorm(40)
    risk = cauchy_heights(np.add.outer([-10, 5, 20], z), np.outer([0.4, 0.3, 0.3], w).ravel())
    assert value(results, "truth", method="grid") == pytest.approx(GRID[risk.argmax()], abs=0.01)
    frame = records(results)
    assert_allclose(frame.estimate[frame.method == "observed"], frame.estimate[frame.method == "grid"], atol=0.005)


@pytest.mark.long
def test_a_lane_does_not_feel_its_neighbours_search(run, monkeypatch):
    study = {"n": 12, "replicates": 40, "data": {"y": "cauchy(0, 2)"}, "model": "y", "family": "cauchy(scale=1)"}
    study |= {"truth": 0, "methods": ["sandwich", {"bootstrap": "pairs", "resamples": 39}]}
    wide = records(run(study))
    monkeypatch.setattr(lanes, "_LARGEST_TILES", {})
    pd.testing.assert_frame_equal(records(run(study)), wide, check_exact=True)


def test_each_resample_has_its_own_highest_maximum():
    y = np.repeat([0.0, 20.0], [8, 7])
    draws = coverlab.fit("y", {"y": y}, "cauchy(scale=1)").interval(bootstrap="pairs").draws["loc"]
    shares = coverlab.bootstrap("mean(y)", {"y": y}).draws  # the same resamples
    assert list(draws > 10) == list(shares > 10)


def test_a_robust_regression_finds_the_line_that_most_rows_follow():
    rng = np.random.default_rng(2)
    x = np.r_[rng.normal(size=30), rng.normal(8, 1, 20)]
    y = np.r_[1 + 4 * x[:30], np.full(20, -20)] + rng.normal(0, 0.3, 50)
    fit = coverlab.fit("y ~ x", {"x": x, "y": y}, CAUCHY)
    best = highest(lambda a, b: -np.log(np.pi * (1 + (y - a - b * x) ** 2)).sum(), [(-30, 30), (-10, 10)])
    assert fit.loglik == pytest.approx(best, abs=1e-5)


def test_a_mixture_of_your_own_leaves_its_symmetric_start():
    y = np.random.default_rng(3).normal(np.repeat([100, 105], [70, 30]))
    family = {
        "logpdf": "log(p * exp(-(y - a)^2 / 2) + (1 - p) * exp(-(y - b)^2 / 2))",
        "parameters": {"a": "real", "b": "real", "p": "probability"},
    }
    best = highest(
        lambda a, b, p: np.log(p * np.exp(-((y - a) ** 2) / 2) + (1 - p) * np.exp(-((y - b) ** 2) / 2)).sum(),
        [(95, 110), (95, 110), (0.01, 0.99)],
    )
    assert coverlab.fit("y", {"y": y}, family).loglik == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("steady", [4, 8, 12, 30])
def test_a_negative_binomial_weighs_its_boundary_against_a_finite_size(steady):
    """One group is overdispersed, and the other, with the far larger mean, is not."""
    y, g = np.r_[0, 0, 0, 0, 0, 9, 14, 1, 0, 6, [1000] * steady], np.repeat([0, 1], [10, steady])
    fit, means = coverlab.fit("y ~ g", {"y": y, "g": g}, "negative_binomial"), np.where(g, 1000, 3)
    sizes = np.exp(np.arange(-4, 9, 0.002))[:, None]
    finite = stats.nbinom.logpmf(y, sizes, sizes / (sizes + means)).sum(1).max()
    poisson = stats.poisson.logpmf(y, means).sum()
    assert fit.loglik == pytest.approx(max(finite, poisson), abs=1e-4)
    assert fit.status == ("ok" if finite > poisson else "boundary")


@pytest.mark.parametrize("parts", [([0.6, 0.4], [0, 10], [0.1, 1]), ([0.3, 0.7], [-20, 3], [1, 0.5])])
def test_the_closest_student_t_to_a_mixture(parts):
    weights, means, sds = parts
    p = f"mixture({weights}, [normal({means[0]}, {sds[0]}), normal({means[1]}, {sds[1]})])"
    z, w = special.roots_hermitenorm(200)
    y, w = (np.outer(sds, z) + np.c_[means]).ravel(), np.outer(weights, w / w.sum()).ravel()
    start = [0, means[np.argmax(weights)], -1]
    best = optimize.minimize(lambda t: -stats.t.logpdf(y, np.exp(t[0]), t[1], np.exp(t[2])) @ w, start).x
    assert_allclose(coverlab.closest(p, "student_t").parameters, [np.exp(best[0]), best[1], np.exp(best[2])], atol=2e-3)


@pytest.mark.parametrize("shift", [1e6, 1e9])
def test_a_gamma_far_from_zero_is_nearly_a_normal(shift):
    y = shift + np.random.default_rng(4).normal(size=100)
    shape, loglik = y.mean() ** 2 / y.var(), stats.norm.logpdf(y, y.mean(), y.std()).sum()
    for model in ("y", "y ~ 1"):
        fit = coverlab.fit(model, {"y": y}, "gamma")
        assert fit.status == "ok"
        assert_allclose([fit.parameters["shape"], fit.loglik], [shape, loglik], rtol=1e-5)
    for method in ("fisher", "observed"):
        assert coverlab.fit("y", {"y": y}, "gamma").se(method)["shape"] == pytest.approx(shape / 50**0.5, rel=1e-5)


def test_a_narrow_beta_is_nearly_a_normal():
    y = 0.3 + 1e-8 * np.random.default_rng(4).normal(size=100)
    fit, total = coverlab.fit("y", {"y": y}, "beta"), 0.21 / y.var()
    assert_allclose([fit.parameters, fit.se("fisher") * 50**0.5], [[0.3 * total, 0.7 * total]] * 2, rtol=1e-5)


@pytest.mark.parametrize("size", [1e3, 1e5])
def test_a_negative_binomial_with_a_large_size(size):
    rng = np.random.default_rng(5)
    x = np.arange(400) % 2
    y = rng.negative_binomial(size, 1 / (2 + x))
    means = np.where(x, y[1::2].mean(), y[::2].mean())
    sizes = size * np.exp(np.arange(-1, 1, 0.001))[:, None]
    best = sizes[stats.nbinom.logpmf(y, sizes, sizes / (sizes + means)).sum(1).argmax(), 0]
    fit = coverlab.fit("y ~ x", {"x": x, "y": y}, "negative_binomial")
    assert fit.status == "ok" and fit.parameters["size"] == pytest.approx(best, rel=2e-3)


def test_information_that_is_lost_in_rounding_gives_no_errors():
    family = {"logpdf": "-(y - a - b)^2 / 2 - (b - 1)^2 / 1e18", "parameters": {"a": "real", "b": "real"}}
    assert coverlab.fit("y", {"y": [1, 2, 4]}, family).se().isna().all()


def test_your_own_family_is_searched_where_the_responses_make_it_convex():
    """It is concave if no y is negative. From this start, one climb ends at the lower maximum."""
    family = {"logpdf": "-y * log1p(exp(m - c)) - m^2 / 200", "parameters": {"m": "real"}, "start": {"m": -6}}
    c, grid = np.array([-3.0, 0.0]), np.arange(-20, 120, 0.001)[:, None]
    for y in (np.array([1.0, 3.0]), np.array([1.0, -3.0])):
        heights = (-y * np.logaddexp(0, grid - c) - grid**2 / 200).sum(1)
        found = coverlab.fit("y", {"y": y, "c": c}, family).coef["m"]
        assert found == pytest.approx(grid[heights.argmax(), 0], abs=0.001)

"""Likelihoods that level off: maxima that rest on a few rows, and unbounded likelihood-ratio sets."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import spatial, special, stats

import coverlab
from coverlab.engine import lanes
from helpers import assert_near, records

SLOPES = np.sinh(np.linspace(-10, 10, 2001))
OWN = {
    "logpdf": "0.5 * log(shape) - shape * (y * exp(-eta) - 1)^2 / (2 * y)",
    "parameters": {"shape": "positive"},
}


def explained(eta, y):
    """What an inverse Gaussian's deviance falls short of sum(1 / y), at the best intercept for each eta [..., row]."""
    return np.exp(2 * special.logsumexp(-eta, -1) - special.logsumexp(-2 * eta + np.log(y), -1))


def skewed(seed, n, columns, shape=0.3):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (n, columns))
    y = np.exp(0.5 * x[:, 0]) * rng.gamma(shape, 1 / shape, n)
    return x, y, pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(columns)]).assign(y=y)


@pytest.mark.long
@pytest.mark.parametrize(
    ("family", "offset"), [("inverse_gaussian", ""), ("inverse_gaussian", " + offset(x1^2)"), (OWN, "")]
)
def test_one_slope_against_a_scan(family, offset):
    steep = 0
    for seed in range(25):
        x, y, table = skewed(seed, 100, 1)
        fit, shift = coverlab.fit(f"y ~ x1{offset}", table, family), x[:, 0] ** 2 if offset else 0
        if family is OWN and y.min() < 1e-15:  # as it is written, 1 / y leaves no digits for the rest
            assert fit.status != "ok"
            continue
        assert fit.status == "ok"
        best = explained(SLOPES[:, None] * x[:, 0] + shift, y).max()
        assert explained(fit.coef["x1"] * x[:, 0] + shift, y) >= best * (1 - 1e-9), seed
        steep += abs(fit.coef["x1"]) > 20
    assert steep >= 4


@pytest.mark.parametrize(("n", "columns"), [(100, 2), (30, 3)])
def test_several_slopes_against_every_face_of_the_design(n, columns):
    """The rows of a face can be fitted exactly while all the others are given up."""
    on_a_face = 0
    for seed in range(20):
        x, y, table = skewed(seed, n, columns, shape=0.6)
        fit = coverlab.fit("y ~ .", table, "inverse_gaussian")
        found, best = explained(x @ fit.coef[1:], y), (1 / y)[spatial.ConvexHull(x).simplices].sum(1).max()
        assert fit.status == "ok" and found >= best * (1 - 1e-9), seed
        on_a_face += found < 1.1 * best
    assert on_a_face >= 5


def test_too_many_faces_to_search_is_a_status():
    x, _, table = skewed(0, 100, 4, shape=5)
    assert coverlab.fit("y ~ .", table, "inverse_gaussian").status == "ok"
    table.loc[np.argmax(x[:, 0]), "y"] = 1e-4
    assert coverlab.fit("y ~ .", table, "inverse_gaussian").status == "not_converged"


def test_a_factor_has_its_groups_means():
    for seed in range(10):
        table = skewed(seed, 80, 1)[2].assign(g=np.arange(80) % 8)
        fit = coverlab.fit("y ~ 0 + C(g)", table, "inverse_gaussian")
        assert_allclose(np.exp(fit.coef), table.groupby("g").y.mean(), rtol=1e-7)


def test_least_squares_with_a_log_link_and_an_outlier_at_the_edge():
    for seed in range(10):
        x, y, table = skewed(seed, 200, 1, shape=4)
        y[np.argmin(x)] = 22
        fit = coverlab.fit("y ~ x1", table.assign(y=y), "gaussian_log")
        mu = special.softmax(np.append(fit.coef["x1"], SLOPES)[:, None] * x[:, 0], axis=1)
        found, *others = (mu @ y) ** 2 / np.square(mu).sum(1)
        assert found >= max(others) * (1 - 1e-9), seed


def test_likelihood_ratio_sets_against_a_scan():
    rng, unbounded = np.random.default_rng(0), 0
    for _ in range(40):
        x = rng.normal(size=10)
        y = rng.wald(np.exp(0.5 * x), 0.2)
        fit = coverlab.fit("y ~ x", {"x": x, "y": y}, "inverse_gaussian")
        lower, upper = fit.interval("likelihood_ratio").loc["x", ["lower", "upper"]]
        slopes = np.append(fit.coef["x"], SLOPES)
        deviances = np.sum(1 / y) - explained(slopes[:, None] * x, y)
        outside = slopes[10 * np.log(deviances / deviances[0]) > stats.chi2.ppf(0.95, 1)]
        expected = outside[outside < slopes[0]].max(initial=-np.inf), outside[outside > slopes[0]].min(initial=np.inf)
        assert_allclose([lower, upper], expected, rtol=0.015, atol=0.015)
        unbounded += np.isinf(upper - lower)
    assert unbounded >= 15


@pytest.mark.long
def test_a_lane_does_not_feel_its_neighbours_search(run, monkeypatch):
    study = {
        "n": 15,
        "replicates": 24,
        "data": {"x1..x2": "uniform(-1, 1)", "y": "gamma(0.5, 1)"},
        "truth": {"x1": 0},
        "targets": ["x1"],
    }
    study |= {"model": "y ~ x1..x2", "family": "inverse_gaussian", "methods": [{"bootstrap": "pairs", "resamples": 39}]}
    wide = records(run(study))
    monkeypatch.setattr(lanes, "_LARGEST_TILES", {})
    pd.testing.assert_frame_equal(records(run(study)), wide, check_exact=True)


def test_the_parametric_bootstrap_and_plug_in():
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, 300)
    fit = coverlab.fit("y ~ x", {"x": x, "y": rng.wald(np.exp(0.5 * x), 4)}, "inverse_gaussian")
    mu, shape = np.exp(fit.coef["Intercept"] + fit.coef["x"] * np.append(0.5, x)), fit.parameters["shape"]
    limits = fit.predict({"x": [0.5]}, "plug_in").iloc[0][["lower", "upper"]]
    assert_allclose(limits, stats.invgauss(mu[0] / shape, scale=shape).interval(0.95), rtol=1e-8)
    design = np.column_stack([np.ones(300), x])
    errors = np.sqrt(np.diag(np.linalg.inv(design.T / mu[1:] @ design)) / shape)
    assert_allclose(fit.interval(bootstrap="parametric", resamples=999).se, errors, rtol=0.08)


@pytest.mark.long
def test_a_right_model_covers(run):
    study = {"n": 100, "replicates": 600, "data": {"x": "uniform(-1, 1)", "y": "inverse_gaussian(exp(0.5 * x), 3)"}}
    results = run(study, model="y ~ x", family="inverse_gaussian", targets=["x"], methods=["likelihood_ratio"])
    assert_near(results, "truth", 0.5, slack=1e-8)
    assert_near(results, "coverage", 0.95)


@pytest.mark.parametrize(("seed", "n", "shape"), [(374, 30, 0.3), (377, 8, 0.1), (373, 30, 0.1)])
def test_a_maximum_that_is_too_flat_to_find_is_not_called_separation(seed, n, shape):
    x, y, table = skewed(seed, n, 1, shape)
    with mpmath.workdps(60):

        def height(slope):
            inverse_means = [mpmath.exp(-slope * mpmath.mpf(one)) for one in x[:, 0]]
            return mpmath.fsum(inverse_means) ** 2 / mpmath.fdot(y.tolist(), [one**2 for one in inverse_means])

        at_infinity = max(1 / mpmath.mpf(y[end]) for end in (x.argmin(), x.argmax()))
        assert max(map(height, SLOPES[::20].tolist())) > at_infinity
    assert coverlab.fit("y ~ x1", table, "inverse_gaussian").status in ("ok", "not_converged")

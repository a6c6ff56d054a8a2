"""A likelihood-ratio set is a result whatever its shape."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import coverlab
from helpers import assert_near, records, value

CRITICAL = stats.chi2.ppf(0.95, 1)
WEAK = {
    "n": 50,
    "data": {"x": "normal(0, 1)", "z": "normal(0, 1)", "y": "normal(0.15 * x + 0.3 * z, 1)"},
    "model": "y ~ x + z",
    "methods": ["likelihood_ratio"],
}


def weak_data(seed):
    x, z, noise = np.random.default_rng(seed).normal(size=(3, 40))
    z = 0.3 * z + 0.2 * x
    return {"x": x, "z": z, "y": 0.2 * x + 0.6 * z + noise}


def ellipse(data):
    """The centre and matrix of the two slopes' region, (b - centre)' inv(matrix) (b - centre) <= 1."""
    design = np.c_[np.ones(40), data["x"], data["z"]]
    centre, (rss,) = np.linalg.lstsq(design, data["y"])[:2]
    return centre[1:], np.linalg.inv(design.T @ design)[1:, 1:] * rss * np.expm1(CRITICAL / 40)


def limits(fit, *targets):
    return fit.interval("likelihood_ratio", targets=targets)[["lower", "upper"]].to_numpy()


def test_a_ratio_has_fiellers_set():
    shapes = set()
    for seed in range(60):
        (x, z), v = ellipse(data := weak_data(seed))
        quadratic = [x * x - v[0, 0], -2 * (x * z - v[0, 1]), z * z - v[1, 1]]
        roots = np.sort(np.roots(quadratic))
        shape = "whole" if np.iscomplexobj(roots) else "interval" if quadratic[0] > 0 else "half-lines"
        right = {"whole": np.array([-np.inf, np.inf]), "interval": roots, "half-lines": roots[::-1]}[shape]
        ratio, shifted, squashed = limits(coverlab.fit("y ~ x + z", data), "z / x", "(x - z) / x", "tanh(z / x / 1e3)")
        assert_allclose([ratio, 1 - shifted[::-1]], [right, right], rtol=1e-6, atol=1e-8)
        assert_allclose(squashed, np.tanh(right / 1e3), rtol=1e-6)
        shapes.add(shape)
    assert len(shapes) == 3


@pytest.mark.parametrize("target", ["x * z", "x^2 + z^2", "x^2", "abs(x - z)", "x - 3 * x^2", "exp(x) + z", "x^3"])
def test_a_set_may_end_at_a_turning_point(target):
    angles, radii = np.linspace(0, 2 * np.pi, 700), np.linspace(0, 1, 300)[:, None]
    disc = np.stack([radii * np.cos(angles), radii * np.sin(angles)], -1)
    for seed in range(15):
        centre, matrix = ellipse(data := weak_data(seed))
        x, z = (centre + disc @ np.linalg.cholesky(matrix).T).T
        taken = eval(target.replace("^", "**"), {"x": x, "z": z, "exp": np.exp})
        (found,) = limits(coverlab.fit("y ~ x + z", data), target)
        assert_allclose(found, [taken.min(), taken.max()], atol=1e-3 * np.ptp(taken))


def test_a_ratio_in_a_logistic_regression_inverts_its_test():
    shapes = set()
    for seed in range(20):
        data = weak_data(seed)
        data["y"] = 1.0 * (data["y"] > 0)
        fit = coverlab.fit("y ~ x + z", data, "logistic")
        ((lower, upper),) = limits(fit, "z / x")

        def drop(angle, fit=fit, data=data):
            held = {"y": data["y"], "w": np.cos(angle) * data["x"] + np.sin(angle) * data["z"]}
            return 2 * (fit.loglik - coverlab.fit("y ~ w", held, "logistic").loglik)

        if np.isinf(lower):
            assert 2 * (fit.loglik - coverlab.fit("y ~ 1", data, "logistic").loglik) < CRITICAL and upper == np.inf
        else:
            assert_allclose([drop(np.arctan(lower)), drop(np.arctan(upper))], CRITICAL, atol=1e-6)
            assert (lower > upper) == (drop(np.pi / 2) < CRITICAL)
        shapes.add((np.isinf(lower), lower > upper))
    assert len(shapes) > 1


@pytest.mark.long
def test_unbounded_sets_are_scored(run):
    results = run(WEAK, replicates=4000, targets=["z / x", "1 / x"])
    assert_near(results, "coverage", stats.f(1, 47).cdf(47 * np.expm1(CRITICAL / 50)))
    assert value(results, "failed", target="z / x") == 0 and value(results, "width", target="1 / x") == np.inf


@pytest.mark.long
def test_a_square_covers_a_truth_of_zero_as_often_as_its_root(run):
    data = WEAK["data"] | {"y": "normal(0, 1)"}
    results = run(WEAK, replicates=4000, data=data, targets=["x", "x^2", "x^2 + z^2"])
    assert value(results, "coverage", target="x^2") == value(results, "coverage", target="x")
    assert_near(results, "coverage", stats.f(2, 47).cdf(47 / 2 * np.expm1(CRITICAL / 50)), target="x^2 + z^2")


def test_a_set_may_end_at_the_familys_limit():
    y = np.random.default_rng(1).binomial(30, 0.1, 60)
    fit = coverlab.fit("y", {"y": y}, "negative_binomial")
    size = optimize.brentq(
        lambda k: 2 * (fit.loglik - stats.nbinom.logpmf(y, k, k / (k + y.mean())).sum()) - CRITICAL, 0.1, 1e4
    )
    found = fit.interval("likelihood_ratio", targets=["1 / size", "size", "mu", "mu^2 / size"])
    assert fit.status == "boundary" and set(found.status) == {"boundary"}
    assert_allclose(found.estimate, [0, np.nan, y.mean(), 0])
    assert_allclose(found[["lower", "upper"]][:2], [[0, 1 / size], [size, np.inf]], rtol=1e-7)
    assert found.lower.iloc[3] == 0 and found.upper.iloc[3] == pytest.approx(y.mean() ** 2 / size, rel=0.03)


@pytest.mark.long
def test_replicates_and_resamples_at_the_boundary_stay_in(run):
    study = WEAK | {"data": {"x": "normal(0, 1)", "y": "negative_binomial(exp(1 + x / 3), 20)"}, "model": "y ~ x"}
    methods = ["likelihood_ratio", {"name": "pairs", "bootstrap": "pairs", "resamples": 39}]
    truth = {"1 / size": 0.05, "x": 1 / 3}
    results = run(study, replicates=200, family="negative_binomial", targets=[*truth], truth=truth, methods=methods)
    frame = records(results)
    assert set(frame.status) == {"ok", "boundary"} and frame[["estimate", "lower", "upper"]].notna().all(axis=None)
    assert value(results, "failed_resamples", target="1 / size") == 0
    assert_near(results, "coverage", 0.96, 0.01, method="likelihood_ratio")


@pytest.mark.parametrize("spread", [0.8, 1.2])
def test_a_mean_of_huge_counts_near_the_boundary(spread):
    y = np.round(np.random.default_rng(1).normal(1e6, spread * 1e3, 100))
    ((lower, upper),) = limits(coverlab.fit("y", {"y": y}, "negative_binomial"), "mu")
    assert upper - lower == pytest.approx(2 * np.sqrt(CRITICAL * max(y.var(), y.mean()) / 100), rel=0.02)

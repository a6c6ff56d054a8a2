"""Truths whose integrands die away so slowly that they must be followed far, against independent integrals."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from coverlab import InputError
from helpers import assert_honest, theory

CLOGLOG = {"model": "y ~ x", "family": "cloglog", "n": 2000}


def cloglog_limit(log_chance_of_zero):
    """For a standard exponential x: the coefficients and n times their variances, by the midpoint rule in sqrt(x)."""
    x = np.arange(0.002, 23, 0.004) ** 2
    design, log_weights = np.array([np.ones(len(x)), x]), np.log(0.008 * np.sqrt(x)) - x
    log_zeros, ones = log_weights + log_chance_of_zero(x), -np.exp(log_weights) * np.expm1(log_chance_of_zero(x))

    def parts(b):
        eta = b @ design
        hazard = np.exp(np.minimum(eta, 6))
        return eta, hazard, hazard / np.expm1(hazard)

    def score(b):
        eta, _, if_one = parts(b)
        return design @ (ones * if_one - np.exp(log_zeros + eta))

    b = optimize.fsolve(score, [-1, 0.9], xtol=1e-12)
    eta, hazard, if_one = parts(b)
    bread = np.linalg.inv(design * (ones * if_one * (hazard + if_one - 1) + np.exp(log_zeros + eta)) @ design.T)
    return b, np.diag(bread @ (design * (ones * if_one**2 + np.exp(log_zeros + 2 * eta)) @ design.T) @ bread)


@pytest.mark.parametrize("model", ["y ~ x", "y ~ x + z"])
def test_a_cloglog_truth_under_a_ceiling(model):
    expected, _ = cloglog_limit(lambda x: np.log1p(-0.99 * special.expit(-2 + 3 * x)))
    data = {"x": "exponential(1)", "z": "normal(0, 1)", "y": "bernoulli(0.99 * expit(-2 + 3 * x))"}
    found = theory(data, **CLOGLOG | {"model": model})
    assert (abs(found.truth[:2] - expected) <= 5 * found.error[:2] + 1e-5).all() and (found.error < 1e-4).all()
    assert np.isnan(found.variance).all()  # the slope is above 1/2


@pytest.mark.parametrize("y", ["exponential(1) < x", "bernoulli(1 - exp(-x))", "gamma(1, 1) < x"])
def test_a_variance_that_comes_from_very_unlikely_zeros(y):
    expected, variances = cloglog_limit(lambda x: -x)
    found = theory({"x": "exponential(1)", "y": y}, **CLOGLOG)
    assert found.truth == pytest.approx(expected, rel=1e-4)
    assert found.variance.mean(1) == pytest.approx(variances, rel=1e-3)


@pytest.mark.parametrize(
    ("x", "target", "expected"),
    [
        ("student_t(1.1)", "mean(abs(x))", 2 * 1.1 / 0.1 * stats.t.pdf(0, 1.1)),
        ("student_t(2.2)", "var(x)", 11),
        ("exponential(1)", "mean(exp(0.9 * x))", 10),
    ],
)
def test_a_moment_that_only_just_exists(x, target, expected):
    assert theory({"x": x}, targets=[target]).truth == pytest.approx([expected], rel=1e-6)


@pytest.mark.parametrize(("x", "target"), [("exponential(1)", "mean(exp(x))"), ("student_t(2)", "var(x)")])
def test_a_moment_that_only_just_fails(x, target):
    with pytest.raises(InputError, match="does not exist"):
        theory({"x": x}, targets=[target])


@pytest.mark.long
@pytest.mark.parametrize(
    ("draw", "y"),
    [
        ("uniform(0, 1)", "(1 - u)^(-1 / 1.5)"),
        ("uniform(0, 1)", "inverse_cdf(f(3, 3), u)"),
        ("normal(0, 1)", "(1 - pnorm(u))^(-1 / 1.5)"),
    ],
)
def test_an_inverse_transform_keeps_its_upper_tail(draw, y):
    """A Pareto of shape 1.5 has the mean 1.5 / 0.5, and an F on 3 and 3 degrees of freedom 3 / 1."""
    assert_honest(theory({"u": draw, "y": y}, targets=["mean(y)"]), 3, 1e-6)


def test_an_inverse_transform_with_no_mean_is_refused():
    with pytest.raises(InputError, match="a number under 'truth'"):
        theory({"u": "uniform(0, 1)", "y": "1 / (1 - u)"}, targets=["mean(y)"])


def test_the_logarithm_of_a_response_that_overflows():
    """The slope is E(x^2 + x^3) = 1, and n times its variance is E x^2 (x^2 - 1)^2 = 10 plus the t's 5 / 3."""
    found = theory({"x": "normal(0, 1)", "y": "exp(x + x^2 + student_t(5))"}, model="log(y) ~ x", targets=["x"])
    assert found.truth.tolist() == [1] and found.variance.mean() == pytest.approx(10 + 5 / 3, rel=1e-3)


@pytest.mark.long
def test_a_rare_count_from_a_copula():
    data = {"z1..z2": "mvnormal(0, exchangeable(0.5))", "y": "inverse_cdf(poisson(0.001), pnorm(z2))"}
    found = theory(data, targets=["mean(y)"])
    assert_honest(found, 0.001, 1e-5)
    assert found.variance.mean() == pytest.approx(0.001, rel=0.05)


@pytest.mark.parametrize(
    ("y", "expected", "precision"), [("log(abs(x - z))", -3 / 2, 1e-3), ("abs(x - z)^-0.5", 8 / 3, 1e-2)]
)
def test_a_pole_along_a_diagonal(y, expected, precision):
    """The distance d between two uniforms has the density 2 (1 - d)."""
    assert_honest(
        theory({"x": "uniform(0, 1)", "z": "uniform(0, 1)", "y": y}, targets=["mean(y)"]), expected, precision
    )


@pytest.mark.parametrize("y", ["1 / abs(x1 - x2)", "1 / ((x1 - x2)^2 + (x3 - x4)^2)", "exp(x1 * x2)"])
def test_no_mean_along_a_diagonal(y):
    with pytest.raises(InputError, match="does not exist"):
        theory({"x1..x4": "normal(0, 1)", "y": y}, targets=["mean(y)"])

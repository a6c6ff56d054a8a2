"""Truths whose integrands die away so slowly that they must be followed far, against independent integrals."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from coverlab import InputError
from helpers import theory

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

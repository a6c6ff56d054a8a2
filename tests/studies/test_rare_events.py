"""A truth that depends on an event which no sample would hold is right, or else it is refused."""

import numpy as np
import pytest
from scipy import stats

from coverlab import InputError
from coverlab.truth import checked
from helpers import assert_honest, theory

N = "normal(0, 1)"
BALL = "x1^2 + x2^2 + x3^2 + x4^2"
COINS = " * ".join(f"x{k}" for k in range(1, 31))
SUM = " + ".join(f"x{k}" for k in range(1, 21))


@pytest.fixture
def smaller_samples(monkeypatch):
    """A doubt is given up on sooner."""
    monkeypatch.setattr(checked, "_MOST_NANOSECONDS", 3e8)


@pytest.mark.parametrize(
    ("data", "expected", "precision"),
    [
        ({"x": N, "z": N, "y": "1e10 * (abs(x - z) < 1e-10) + x"}, np.pi**-0.5, 1e-3),
        ({"x": N, "y": "1e19 * (x > 9)"}, 1e19 * stats.norm.sf(9), 0),
        ({"x": "gamma(3, 1)", "y": "1e19 * (x > 50) + x"}, 3 + 1e19 * stats.gamma.sf(50, 3), 1e-6),
        ({"x": N, "w": "normal(x, 1)", "y": "1e10 * (w > 9) + w^2"}, 2 + 1e10 * stats.norm.sf(9 / 2**0.5), 1e-3),
        ({"x": "poisson(1)", "y": "1e14 * (x == 16) + x"}, 1 + 1e14 * stats.poisson.pmf(16, 1), 0),
        ({"t": "linspace(-1, 1)", "x": N, "d": "bernoulli(1e-20)", "y": "1e20 * d * d + t * x^2"}, 1, 1e-3),
    ],
)
def test_a_huge_value_with_a_tiny_probability(data, expected, precision):
    assert_honest(theory(data, targets=["mean(y)"]), expected, precision)


@pytest.mark.parametrize(
    ("peak", "area"),
    [("exp(-t^2 / 2)", (2 * np.pi) ** 0.5), ("(1 + abs(t))^-4", 2 / 3), ("max(0, 1 - abs(t))", 1)],
)
def test_a_narrow_peak(peak, area):
    data = {"x": "uniform(0, 1)", "t": "(x - 0.3) / 1e-4", "y": f"x + 1e4 * {peak}"}
    assert_honest(theory(data, targets=["mean(y)"]), 0.5 + area, 0.05)


def test_steps_that_do_not_matter_are_left_out():
    """floor(a) + floor(-a) is -1, so a symmetric a has E floor(a) = -1/2."""
    assert_honest(theory({"x1..x20": N, "y": f"floor({SUM})"}, targets=["mean(y)"]), -0.5, 0.01)


def test_a_dummy_for_an_event_of_two_draws():
    data = {"x": N, "z": N, "d": "abs(x - z) < 1e-10", "y": f"d * x^2 + {N}"}
    assert_honest(theory(data, model="y ~ d", targets=["d"]), 0.5, 1e-3)


@pytest.mark.long
@pytest.mark.parametrize(
    "data",
    [
        {"x1..x4": N, "y": f"1e10 * ({BALL} < 3e-5) + x1"},
        {"x1..x30": "bernoulli(0.5)", "y": f"2^30 * {COINS} + x1"},
        {"x1..x20": N, "y": f"1e9 * ({SUM} > 27) + x1 * x2"},
        {"x1..x20": N, "y": f"1e9 * floor(abs({SUM}) / 27) + x1"},
        {"x1..x20": N, "y": f"exp(1.5 * ({SUM}))"},
        {"x": "poisson(1)", "y": "1e19 * (x == 20) + x"},
        {"x": N, "z": N, "y": "1e10 * exp(-1e20 * (x - z)^2) + x"},
    ],
)
def test_an_event_that_cannot_be_measured_is_refused(data, smaller_samples):
    with pytest.raises(InputError, match="too rare"):
        theory(data, targets=["mean(y)"])


@pytest.mark.long
def test_large_samples_measure_an_event_that_points_miss():
    found = theory({"x1..x4": N, "y": f"1e4 * ({BALL} < 0.03) + x1"}, targets=["mean(y)"])
    assert_honest(found, 1e4 * stats.chi2.cdf(0.03, 4), 0.2)


def test_a_rare_event_that_does_not_matter_is_left_out():
    found = theory({"x1..x4": N, "y": f"({BALL} < 3e-5) + x1"}, targets=["mean(y)"])
    assert found.truth.tolist() == [0] and found.variance.mean() == pytest.approx(1, rel=0.01)


def test_a_variance_that_depends_on_a_missed_event_is_withheld():
    found = theory({"x1..x4": N, "y": f"1e6 * ({BALL} < 3e-5) * {N} + x1"}, targets=["mean(y)"])
    assert found.truth.tolist() == [0] and np.isnan(found.variance).all()


def test_a_rare_event_within_groups_is_refused():
    data = {"u": f"per_cluster({N})", "x": f"u + {N}", "z": N, "y": "u + x + 1e10 * (abs(z) < 1e-10) * x"}
    with pytest.raises(InputError, match="too rare"):
        theory(data, n=60, cluster_size=5, model="y ~ x + C(cluster)", targets=["x"])

"""The figures of experiments/published.csv that no source gives, worked out again without coverlab."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats

from helpers import ROOT

PUBLISHED = pd.read_csv(ROOT / "experiments/published.csv").set_index(["experiment", "method", "measure", "scenario"])


def weighting(n=1000):
    """By method, the bias, the estimates' standard deviation, and what the method's error tends to.

    With e the score, a row's influence is z (y1 - E y1) / e - (1 - z) (y0 - E y0) / (1 - e). Estimating e takes away
    its regression on the logistic score, (z - e) (1, x).
    """
    x, mass = special.roots_hermitenorm(80)
    mass, e, columns = mass / mass.sum(), special.expit(0.5 * x), np.array([np.ones(80), x])
    known = mass @ ((9 * x**2 + 1) / e + (4 * x**2 + 1) / (1 - e))
    covariance = columns @ (mass * (3 * x * (1 - e) + 2 * x * e))
    information = columns * (mass * e * (1 - e)) @ columns.T
    estimated = np.sqrt((known - covariance @ np.linalg.solve(information, covariance)) / n)
    # Half of the rows are treated. The others' x is the mirror image of theirs, and x^2 has mean 1 in both.
    shift = 2 * mass @ (e * x)
    unweighted = np.sqrt(2 * (13 * (1 - shift**2) + 2) / n)
    return {
        "unweighted": (5 * shift, unweighted, unweighted),
        "naive": (0, estimated, np.sqrt(known / n)),
        "stacked": (0, estimated, estimated),
        "bootstrap": (0, estimated, estimated),
    }


def instrument(strength, n=100, rho=0.9):
    """The exact median bias and coverage of two-stage least squares.

    Its error is d = u / (sqrt(strength) + v), for standard normals with correlation rho. With two equal groups the
    sandwich pools the squared residuals, whose sum is (1 - 2 rho d + d^2) times an independent chi-square on n - 2.
    """
    mu, rest = np.sqrt(strength), np.sqrt(1 - rho**2)

    def below(d):
        def given(v):
            return np.exp(-v * v / 2) * special.ndtr(np.sign(mu + v) * (d * (mu + v) - rho * v) / rest)

        return integrate.quad(given, -12, 12, points=[-mu])[0] / np.sqrt(2 * np.pi)

    grid = np.arange(-7, 7, 0.02) + 0.005
    v, u, mass = grid[:, None], rho * grid[:, None] + rest * grid, 0.02 * stats.norm.pdf(grid)
    d = u / (mu + v)
    covered = special.chdtrc(n - 2, n * u**2 / (stats.t.ppf(0.975, n - 2) ** 2 * (1 - 2 * rho * d + d**2)))
    return optimize.brentq(lambda d: below(d) - 0.5, -1, 1), mass @ covered @ mass


def listed(*key):
    return pytest.approx(PUBLISHED["published"].to_dict()[key], abs=5e-5)


def test_inverse_probability_weighting():
    for method, (bias, spread, error) in weighting().items():
        assert bias == listed("ipw", method, "bias", 0)
        assert spread == listed("ipw", method, "empirical_se", 0)
        assert error == listed("ipw", method, "model_se", 0) and error == listed(
            "ipw", method, "asymptotic_model_se", 0
        )


def test_a_weak_instrument():
    for scenario, strength in enumerate([0.25, 1, 4, 16, 64]):
        median, coverage = instrument(strength)
        assert median == listed("weak-instrument", "two stages", "median_bias", scenario)
        assert coverage == listed("weak-instrument", "two stages", "coverage", scenario)

"""The shipped experiments on errors for dependent rows, against theory."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, stats

import coverlab
from helpers import ROOT, assert_near, value
from serial_oracles import cosine_meat, kernel_meat

pytestmark = pytest.mark.long


def exact_rejection(rho, meat, critical):
    """Imhof's integral for P(mean^2 > critical^2 e' meat e / n^2), where e is a normal AR(1) less its mean."""
    n = len(meat)
    centring, root = np.eye(n) - 1 / n, linalg.cholesky(linalg.toeplitz(rho ** np.arange(n)), lower=True)
    values = linalg.eigvalsh(root.T @ (1 - critical**2 * centring @ meat @ centring) @ root)
    values /= values.max()

    def integrand(u):
        return np.sin(np.arctan(values * u).sum() / 2) / u * np.exp(-np.log1p((values * u) ** 2).sum() / 4)

    return 0.5 + integrate.quad(integrand, 0, np.inf, limit=500)[0] / np.pi


def exact_figures():
    rows = np.eye(200)
    tests = {"newey-west": (kernel_meat(rows, "bartlett", 5), stats.norm.ppf(0.975))}
    tests |= {f"cosines df={df}": (cosine_meat(rows, df), stats.t.ppf(0.975, df)) for df in (13, 6)}
    return {name: [exact_rejection(rho, *test) for rho in (0, 0.3, 0.5, 0.7, 0.9)] for name, test in tests.items()}


def test_the_listed_rejection_rates_are_the_exact_ones():
    """The experiment is held to them with the other published figures."""
    listed = pd.read_csv(ROOT / "experiments/published.csv").query("experiment == 'newey-west'")
    for method, expected in exact_figures().items():
        assert listed.loc[listed["method"] == method, "published"].tolist() == pytest.approx(expected, abs=5e-5)


def test_firms_and_years(tmp_path):
    results = coverlab.run(ROOT / "experiments/firms-and-years.yaml", tmp_path, replicates=2000)
    rng = np.random.default_rng(1)
    for scenario, (firms, years) in enumerate([(0, 0), (0.25, 0), (0, 0.25), (0.25, 0.25)]):
        shares = {(100, 1): firms, (1, 25): years, (100, 25): 1 - firms - years}
        x, e = sum(np.sqrt(share) * rng.normal(size=(2, 2000, *shape)) for shape, share in shares.items())
        x, e = x - x.mean((1, 2), keepdims=True), 2 * (e - e.mean((1, 2), keepdims=True))
        squares = (x**2).sum((1, 2))
        meats = firms * (x.sum(2) ** 2).sum(1) + years * (x.sum(1) ** 2).sum(1) + (1 - firms - years) * squares
        se = np.sqrt(np.mean(4 * meats / squares**2))  # exact, given each x
        assert_near(results, "empirical_se", se, 0.003 * se, scenario=scenario, method="two-way")
        u = x * (e - x * ((x * e).sum((1, 2)) / squares)[:, None, None])
        meats = (u.sum(2) ** 2).sum(1) * 100 / 99 + (u.sum(1) ** 2).sum(1) * 25 / 24 - (u**2).sum((1, 2)) * 2500 / 2499
        variances = meats / squares**2 * 2499 / 2498
        se = np.sqrt(variances.mean())
        assert_near(results, "model_se", se, stats.sem(variances) / (2 * se), scenario=scenario, method="two-way")
    coverage = {name: value(results, "coverage", scenario=3, method=name) for name in ("by firm", "by year", "two-way")}
    assert coverage["by firm"] < 0.8 and coverage["by year"] < coverage["two-way"] and coverage["two-way"] > 0.92

"""The shipped experiments on tests and resampling that have no published figures, against NumPy, SciPy and theory."""

import numpy as np
import pytest
from scipy import stats

import coverlab
from helpers import ROOT, assert_near, records, rows

RNG = np.random.default_rng(6)


@pytest.fixture
def shipped(tmp_path):
    return lambda name, replicates: coverlab.run(ROOT / f"experiments/{name}.yaml", tmp_path, replicates=replicates)


def assert_share(results, measure, events, **where):
    assert_near(results, measure, events.mean(), events.std() / np.sqrt(len(events)), **where)


def slope(x, y):
    """Along the last axis, with the residuals and the centred x."""
    x, y = x - x.mean(-1, keepdims=True), y - y.mean(-1, keepdims=True)
    b = (x * y).sum(-1) / (x * x).sum(-1)
    return b, y - b[..., None] * x, x


@pytest.mark.long
def test_mediation(shipped):
    results = shipped("mediation", 1000)
    x, noise, other = RNG.normal(size=(3, 1000, 50))
    m = 0.39 * x + noise
    y = 0.59 * m + other

    def paths(x, m, y):
        a, m_left, centred = slope(x, m)
        b, residuals, _ = slope(m_left, slope(x, y)[1])
        of_m = (m_left**2).sum(-1)
        return a, b, of_m / 48 / (centred**2).sum(-1), (residuals**2).sum(-1) / 47 / of_m

    a, b, of_a, of_b = paths(x, m, y)
    assert_share(results, "rejection", (a * b) ** 2 > 1.96**2 * (a**2 * of_b + b**2 * of_a), method="sobel", a=0.39)
    drawn = RNG.integers(50, size=(199, 50))
    draws = np.array([np.prod(paths(*(column[r][drawn] for column in (x, m, y)))[:2], axis=0) for r in range(1000)])
    below, bias = stats.norm.ppf((draws < 0).mean(1)), stats.norm.ppf((draws < (a * b)[:, None]).mean(1))
    assert_share(results, "rejection", abs(below) > 1.96, method="bootstrap percentile", a=0.39)
    assert_share(results, "rejection", abs(below - 2 * bias) > 1.96, method="bootstrap bc", a=0.39)


def test_a_test_that_picks_the_error(shipped):
    x = RNG.normal(size=(20_000, 25))
    b, residuals, x = slope(x, RNG.normal(0, np.exp(0.5 * x)))
    squares = (x * x).sum(1)
    fisher = (residuals**2).sum(1) / 23 / squares
    hc3 = ((x * residuals / (1 - 1 / 25 - x * x / squares[:, None])) ** 2).sum(1) / squares**2
    unequal = 25 * stats.pearsonr(residuals**2, x, axis=1).statistic ** 2 > stats.chi2.ppf(0.95, 1)
    rejects = b**2 > stats.f.ppf(0.95, 1, 23) * np.where(unequal, hc3, fisher)
    assert_share(shipped("pretest", 20_000), "rejection", rejects, method="picked", n=25, gamma=0.5)


def test_the_permuted_ranks_are_mann_and_whitneys_test(shipped):
    results = shipped("power", 2000)
    first, second = RNG.exponential(size=(2, 20_000, 10))
    p_values = stats.mannwhitneyu(first, second + 0.75, axis=1, method="exact").pvalue
    rejects = 1 + RNG.binomial(999, p_values / 2) <= 25
    assert_share(results, "rejection", rejects, method="permuted ranks", shift=0.75)
    assert_near(results, "rejection", 0.05, method="permuted means", shift=0)


def test_the_double_bootstrap_gains_coverage(shipped):
    results = shipped("double-bootstrap", 400)
    kept = records(results).query("scenario == 1").assign(covers=lambda r: (r["lower"] <= 1) & (r["upper"] >= 1))
    covers = kept.pivot(index="replicate", columns="method", values="covers").astype(int)
    gain = covers["calibrated"] - covers["percentile"]
    assert gain.mean() > 2 * gain.sem()
    assert_near(results, "coverage", 0.904, 0.002, method="percentile", n=20)
    assert_near(results, "coverage", 0.946, 0.002, method="studentized", n=20)


def test_the_simultaneous_band_reaches_its_level(shipped):
    results = shipped("simultaneous-band", 2000)
    for method in ("sup-t", "bootstrap"):
        assert_near(results, "simultaneous_coverage", 0.95, method=method)
    assert rows(results, "simultaneous_coverage", method="pointwise")["value"].max() < 0.78
    assert "simultaneous_coverage" in results.table()


def test_hesterbergs_expanded_percentile(run):
    def limit(tail):
        return f"quantile(draws, pnorm(sqrt(n / (n - 1)) * inverse_cdf(student_t(n - 1), {tail})))"

    method = {"bootstrap": "pairs", "lower": limit("(1 - level) / 2"), "upper": limit("(1 + level) / 2")}
    study = {"n": 10, "data": {"y": "exponential(1)"}, "targets": ["mean(y)"], "methods": [method]}
    results = run(study, replicates=20_000)

    rng = np.random.default_rng(7)
    means = rng.exponential(size=(4000, 10)) @ rng.multinomial(10, [0.1] * 10, 999).T / 10
    tail = stats.norm.cdf(np.sqrt(10 / 9) * stats.t.ppf(0.025, 9))
    lower, upper = np.quantile(means, [tail, 1 - tail], axis=1, method="weibull")
    assert_share(results, "coverage", (lower <= 1) & (upper >= 1))
    assert_share(results, "width", upper - lower)


def test_the_n_that_gives_a_likelihood_ratio_test_its_power(run):
    def power(n):
        """The statistic is n log(1 + t^2 / (n - 2))."""
        return stats.ncf.sf((n - 2) * np.expm1(stats.chi2.ppf(0.95, 1) / n), 1, n - 2, n * 0.5**2 / 4)

    study = {
        "solve": {"n": {"so_that": "rejection == 0.8", "between": [8, 10_000], "step": 2}},
        "data": {"z": "row > n / 2", "y": "normal(0.5 * z, 1)"},
        "methods": [{"model": "y ~ z", "test": "lr", "terms": "z"}],
    }
    assert_near(run(study, replicates=20_000), "solution", next(n for n in range(8, 999, 2) if power(n) >= 0.8), 0.5)

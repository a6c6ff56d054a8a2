"""Likelihood-ratio regions, and a fit's H and J, against log-likelihoods written in SciPy."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import integrate, optimize, special, stats
from statsmodels.tools import numdiff

import coverlab
from coverlab.errors import InputError
from helpers import LINE, assert_near, records, rows

RNG = np.random.default_rng(5)
X, W = RNG.normal(0.5, 1, 60), RNG.integers(1, 4, 60)
TABLE = pd.DataFrame({"x": X, "w": W, "g": RNG.integers(0, 9, 60), "y": RNG.gamma(3, np.exp(0.4 * X))})
TABLE = TABLE.assign(c=RNG.negative_binomial(2, 2 / (2 + np.exp(1 + 0.4 * X))), s=RNG.binomial(W, special.expit(X)))
Y, C, S = (TABLE[name].to_numpy() for name in "ycs")
OWN = {"logpdf": "-(y - eta)^2 / (2 * v * w) - log(2 * pi * v * w) / 2", "parameters": {"v": "positive"}}


class Case(NamedTuple):
    formula: str
    keys: dict
    logliks: object
    """Each row's, from the parameters."""
    regions: list


CASES = {
    "gaussian": Case(
        "y ~ x",
        {},
        lambda a, b, sigma: stats.norm.logpdf(Y, a + b * X, sigma),
        [["x", "sigma"], ["Intercept", "x"], ["sigma"], ["x"], None],
    ),
    "weighted": Case(
        "y ~ x + offset(w)",
        {"weights": "w - 1"},
        lambda a, b, sigma: stats.norm.logpdf(Y[W > 1], (a + b * X + W)[W > 1], sigma / np.sqrt(W[W > 1] - 1)),
        [["sigma", "x"], ["Intercept", "x"], None],
    ),
    "gamma": Case(
        "y ~ x",
        {"family": "gamma"},
        lambda a, b, shape: stats.gamma.logpdf(Y, shape, scale=np.exp(a + b * X) / shape),
        [["x", "shape"], ["x"]],
    ),
    "negative binomial": Case(
        "c ~ x",
        {"family": "negative_binomial"},
        lambda a, b, size: stats.nbinom.logpmf(C, size, size / (size + np.exp(a + b * X))),
        [["x", "size"], ["Intercept", "x"]],
    ),
    "grouped": Case(
        "cbind(s, w - s) ~ x",
        {"family": "logistic"},
        lambda a, b: stats.binom.logpmf(S, W, special.expit(a + b * X)),
        [None, ["x"]],
    ),
    "iid gamma": Case(
        "y",
        {"family": "gamma"},
        lambda shape, rate: stats.gamma.logpdf(Y, shape, scale=1 / rate),
        [None, ["shape"], ["rate"]],
    ),
    "iid t": Case(
        "y", {"family": "student_t"}, lambda df, loc, scale: stats.t.logpdf(Y, df, loc, scale), [["loc", "scale"]]
    ),
    "own": Case(
        "y ~ x", {"family": OWN}, lambda a, b, v: stats.norm.logpdf(Y, a + b * X, np.sqrt(v * W)), [["x", "v"]]
    ),
}


def statistic(case, estimate, point):
    is_free = ~estimate.index.isin(point.index)

    def deviance(free):
        theta = point.reindex(estimate.index).to_numpy(copy=True)
        theta[is_free] = free
        return np.nan_to_num(-2 * case.logliks(*theta).sum(), nan=1e100)

    free = estimate[is_free].to_numpy()
    if len(free):
        free = optimize.minimize(deviance, free, method="Nelder-Mead", options={"xatol": 1e-6, "fatol": 1e-10}).x
    return deviance(free) + 2 * case.logliks(*estimate).sum()


@pytest.mark.long
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_statistics_and_boundaries(case):
    fit = coverlab.fit(case.formula, TABLE, **case.keys)
    for names in case.regions:
        region = fit.region(names, level=0.9)
        point = region.estimate * 1.15
        expected = statistic(case, fit.parameters, point)
        assert region.statistic(point[::-1]) == region.statistic(list(point)) == pytest.approx(expected, abs=1e-6)
        assert region.p_value(point) == pytest.approx(stats.chi2.sf(expected, len(point)), abs=1e-6)
        assert region.estimate in region and region.statistic(region.estimate) < 1e-9
        for _, edge in region.boundary(3).iterrows() if len(point) == 2 else ():
            assert statistic(case, fit.parameters, edge) == pytest.approx(stats.chi2.ppf(0.9, 2), abs=1e-6)
            inside, outside = (region.estimate + share * (edge - region.estimate) for share in (0.99, 1.01))
            assert region.contains(inside) and not region.contains(outside)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_h_and_j(case):
    fit = coverlab.fit(case.formula, TABLE, **case.keys)
    theta = fit.parameters.to_numpy()
    scores = numdiff.approx_fprime(theta, lambda theta: case.logliks(*theta), centered=True)
    hessian = numdiff.approx_hess3(theta, lambda theta: case.logliks(*theta).mean())
    np.testing.assert_allclose(fit.H, -hessian, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(fit.J, scores.T @ scores / len(scores), rtol=1e-5, atol=1e-8)
    assert list(fit.H.index) == list(fit.J.columns) == list(fit.parameters.index)


@pytest.mark.parametrize("cluster", [None, "g"])
def test_they_give_the_sandwich(cluster):
    formula = "y ~ I(x + 300) + w"
    fit = coverlab.fit(formula, TABLE, cluster=cluster)
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": TABLE["g"], "use_correction": False}}
    expected = smf.ols(formula, TABLE).fit(**errors if cluster else {"cov_type": "HC0"}).cov_params()
    bread = np.linalg.inv(fit.H)
    np.testing.assert_allclose((bread @ fit.J.to_numpy() @ bread / fit.n)[:3, :3], expected, rtol=1e-7)


def test_they_give_takeuchis_penalty():
    fit, tic = coverlab.fit("y ~ x", TABLE, "gamma"), coverlab.select(["y ~ x"], TABLE, "gamma", "tic")["tic"]
    assert -2 * fit.loglik + 2 * np.trace(np.linalg.solve(fit.H, fit.J)) == pytest.approx(tic.item())


def test_a_region_that_reaches_an_infinite_size_is_open():
    table = pd.DataFrame({"y": [0, 1, 1, 2, 2, 3, 3, 4, 5, 7]})
    region = coverlab.fit("y", table, "negative_binomial").region()
    assert 0 < region.boundary(12).isna().all(axis=1).sum() < 12 and [2.8, 1e6] in region and [2.8, -1] not in region
    assert not region.figure().axes[0].patches and region.boundary()["size"].max() < 1e4


def test_at_an_infinite_size_the_coefficients_keep_their_region_and_information():
    table = TABLE.assign(c=np.round(np.exp(1 + 0.4 * X)))
    fit, poisson = (coverlab.fit("c ~ x", table, family) for family in ("negative_binomial", "poisson"))
    assert fit.H["size"].isna().all() and np.allclose(fit.H.iloc[:2, :2], poisson.H, rtol=1e-5)
    np.testing.assert_allclose(fit.region(["Intercept", "x"]).boundary(4), poisson.region().boundary(4), rtol=1e-4)
    with pytest.raises(InputError, match="no finite one"):
        fit.region(["x", "size"]).boundary()


def test_a_separated_fit_has_statistics():
    table = TABLE.assign(b=X > 0)
    fit = coverlab.fit("b ~ x", table, "logistic")
    expected = smf.glm("I(1 * b) ~ 1", table, family=sm.families.Binomial(), offset=3 * X).fit().deviance
    assert fit.region("x").statistic(3) == pytest.approx(expected, abs=1e-6) and fit.H.isna().all(axis=None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.region(["x", "sd"]), "unknown parameter"),
        (lambda fit: fit.region(["x", "x"]), "twice"),
        (lambda fit: fit.region(level=95), "between 0 and 1"),
        (lambda fit: fit.region().figure(), "two parameters"),
        (lambda fit: fit.region(["x", "sigma"]).statistic({"x": 1}), "each of x, sigma"),
        (lambda fit: fit.region("x").contains([1, 2]), "each of x"),
        (lambda fit: coverlab.fit("y ~ x + I(2 * x)", TABLE).region(), "rank_deficient"),
        (lambda fit: coverlab.fit("c ~ x", TABLE, "poisson", penalty="firth").region(), "penalty"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call(coverlab.fit("y ~ x", TABLE))


def test_a_studys_region_with_sigma_has_its_exact_coverage(run):
    """The statistic is A + B - n - n log(B / n), for independent chi-squares A and B on p and n - p."""
    n, data = 10, {"x": "linspace(0, 1)", "y": "normal(1 + x, 2)"}
    keys = {"n": n, "data": data, "methods": ["fisher", "likelihood_ratio"], "joint": {"dispersion": True}}
    results = run(LINE, replicates=20_000, **keys)

    def covers(b):
        return stats.chi2.pdf(b, n - 2) * stats.chi2.cdf(stats.chi2.ppf(0.95, 3) - b + n + n * np.log(b / n), 2)

    assert rows(results, "joint_coverage")["method"].tolist() == ["likelihood_ratio"]
    assert_near(results, "joint_coverage", integrate.quad(covers, 0.1, 60)[0])


def test_the_truth_of_sigma_in_a_wrong_model_is_its_pseudo_true_value(run):
    data = {"x": "normal(0, 1)", "y": "normal(x^2, 1)"}
    results = run(LINE, replicates=2, data=data, methods=["likelihood_ratio"], joint={"dispersion": True})
    table = coverlab.replay(results.path, 0, 0).data
    expected = 2 * (smf.ols("y ~ x", table).fit().llf - stats.norm.logpdf(table["y"], 1, np.sqrt(3)).sum())
    found = records(results).query("target == '(joint)'")["estimate"].iloc[0]
    # The computed sigma has an error of 2e-5, and the statistic's slope in it is 12.
    assert found == pytest.approx(expected, abs=1e-3)
    with pytest.raises(InputError, match="the method likelihood_ratio"):
        run(LINE, joint={"dispersion": True})

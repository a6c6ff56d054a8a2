"""Weights, grouped data, Firth's penalty, other columns in a likelihood, and Welch's reference, on a table."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import optimize, special, stats

import coverlab

RNG = np.random.default_rng(3)
N = 40
TABLE = pd.DataFrame({"x": RNG.normal(size=N), "w": RNG.uniform(0.3, 3, N), "m": RNG.integers(1, 9, N)})
TABLE["g"] = 1.0 * (np.arange(N) < 12)
TABLE["y"] = TABLE.x + RNG.normal(size=N) * (1 + 2 * TABLE.g) / np.sqrt(TABLE.w)
TABLE["s"] = RNG.binomial(TABLE.m, special.expit(TABLE.x))
X = np.column_stack([np.ones(N), TABLE.x])


def test_weights_are_precisions():
    fit, expected = coverlab.fit("y ~ x", TABLE, weights="w"), smf.wls("y ~ x", TABLE, weights=TABLE.w).fit()
    np.testing.assert_allclose(fit.interval()[["lower", "upper"]], expected.conf_int(), rtol=1e-10)
    assert fit.loglik == pytest.approx(expected.llf, rel=1e-12)
    # The likelihood of the rows times the roots of their weights is the same but for a constant.
    scaled = TABLE.assign(one=1.0)[["one", "x", "y"]].mul(np.sqrt(TABLE.w), axis=0)
    whitened = coverlab.fit("y ~ 0 + one + x", scaled)
    for method in ("likelihood_ratio", {"se": "hc2", "reference": "bell_mccaffrey"}, {"bootstrap": "parametric"}):
        np.testing.assert_allclose(fit.interval(method), whitened.interval(method), rtol=1e-6, err_msg=str(method))


def test_a_weight_of_zero_is_outside_the_subset_and_a_negative_one_is_invalid():
    table = TABLE.assign(w=TABLE.w * (1 - TABLE.g), y=TABLE.y.where(TABLE.g == 0))
    fit, expected = coverlab.fit("y ~ x", table, weights="w"), coverlab.fit("y ~ x", TABLE[12:], weights="w")
    assert fit.n == 28
    np.testing.assert_allclose(fit.interval("hc1"), expected.interval("hc1"), rtol=1e-12)
    assert coverlab.fit("y ~ x", TABLE, weights="w - 0.5").status == "invalid_data"


@pytest.mark.parametrize(("family", "link"), [("logistic", "Logit"), ("probit", "Probit")])
def test_grouped_binomial_data(family, link):
    binomial = sm.families.Binomial(getattr(sm.families.links, link)())
    expected = sm.GLM(np.column_stack([TABLE.s, TABLE.m - TABLE.s]), X, binomial).fit(tol=1e-13, tol_criterion="params")
    fit = coverlab.fit("cbind(s, m - s) ~ x", TABLE, family)
    np.testing.assert_allclose([fit.coef, fit.se()], [expected.params, expected.bse], rtol=1e-7)
    assert fit.loglik == pytest.approx(expected.llf, rel=1e-10)


def test_firths_penalty_under_separation():
    table = TABLE.assign(event=1.0 * (TABLE.x > 0))

    def penalised(intercept, slope):
        eta = X @ [intercept, slope]
        information = X.T * (special.expit(eta) * special.expit(-eta)) @ X
        return special.log_expit(eta * (2 * table.event - 1)).sum() + np.linalg.slogdet(information)[1] / 2

    def profile(slope):
        """Along the ridge that leads from the estimate."""
        intercept = fit.coef["Intercept"]
        for on_the_way in np.linspace(fit.coef["x"], slope, 30):
            found = optimize.minimize(lambda a, b=on_the_way: -penalised(a[0], b), [intercept], tol=1e-9)
            intercept = found.x[0]
        return -found.fun

    fit = coverlab.fit("event ~ x", table, "logistic", penalty="firth")
    best = optimize.minimize(lambda b: -penalised(*b), [0, 1], method="Nelder-Mead", tol=1e-12)
    np.testing.assert_allclose(fit.coef, best.x, rtol=1e-6)
    for limit in fit.interval("likelihood_ratio").loc["x", ["lower", "upper"]]:
        assert 2 * (-best.fun - profile(limit)) == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-5)


@pytest.mark.parametrize("n", [500, 20_000])
def test_firths_modified_score_is_zero(n):
    """With many rows, the search leaves out a part of the penalty's Hessian."""
    rng = np.random.default_rng(n)
    x = np.column_stack([np.ones(n), rng.normal(size=n)])
    y = 1.0 * (rng.random(n) < special.expit(x @ [-2, 0.5]))
    mu = special.expit(x @ coverlab.fit("y ~ x", {"x": x[:, 1], "y": y}, "logistic", penalty="firth").coef)
    bread = np.linalg.inv(x.T * (mu * (1 - mu)) @ x)
    score = x.T @ (y - mu + mu * (1 - mu) * (x @ bread * x).sum(1) * (0.5 - mu))
    assert np.sqrt(score @ bread @ score) < 1e-8


def test_firths_poisson_mean_adds_half_an_event():
    fit = coverlab.fit("y ~ g", TABLE.assign(y=TABLE.s * TABLE.g), "poisson", penalty="firth")
    np.testing.assert_allclose(np.exp(fit.coef.cumsum()), [0.5 / 28, (TABLE.s[:12].sum() + 0.5) / 12], rtol=1e-9)


def test_a_log_density_may_read_other_columns():
    family = {
        "logpdf": "-0.5 * w * ((y - mu) / sigma)^2 - log(sigma)",
        "parameters": {"mu": "real", "sigma": "positive"},
    }
    expected = smf.wls("y ~ x", TABLE, weights=TABLE.w).fit(cov_type="HC0")
    fit = coverlab.fit("y ~ x", TABLE, family)
    np.testing.assert_allclose([fit.coef, fit.se("sandwich")], [expected.params, expected.bse], rtol=1e-7)


def test_welch():
    expected = stats.ttest_ind(TABLE.y[:12], TABLE.y[12:], equal_var=False).confidence_interval()
    found = coverlab.fit("y ~ g", TABLE).interval("hc2", reference="welch").loc["g", ["lower", "upper"]]
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    with pytest.raises(coverlab.InputError, match="two groups"):
        coverlab.fit("y ~ x", TABLE).interval("hc2", reference="welch")


def test_fishers_z_on_its_scale():
    found = coverlab.estimate("cor(x, y)", TABLE, scale="atanh", se="1 / sqrt(n - 3)")
    expected = stats.pearsonr(TABLE.x, TABLE.y)
    np.testing.assert_allclose([found.lower, found.upper], expected.confidence_interval(), rtol=1e-10)
    assert found.se == pytest.approx((1 - expected.statistic**2) / np.sqrt(N - 3))


def test_limits_as_expressions():
    usual = coverlab.estimate("mean(y)", TABLE, bootstrap="pairs", level=0.9)
    lower, upper = "quantile(draws, (1 - level) / 2)", "estimate + mean(draws > estimate) + sd(draws) - se"
    found = coverlab.estimate("mean(y)", TABLE, bootstrap="pairs", level=0.9, lower=lower, upper=upper)
    assert found.lower == pytest.approx(usual.lower, rel=1e-12)
    assert found.upper == pytest.approx(usual.estimate + (usual.draws > usual.estimate).mean(), rel=1e-10)
    one_sided = coverlab.estimate("var(y)", TABLE, upper="(n - 1) * estimate / inverse_cdf(chisq(n - 1), 1 - level)")
    assert (one_sided.lower, one_sided.upper) == pytest.approx((-np.inf, 39 * TABLE.y.var() / stats.chi2.ppf(0.05, 39)))

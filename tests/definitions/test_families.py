"""Every regression family against statsmodels and SciPy. A new one needs an entry in `ORACLES`."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from statsmodels.genmod.families import Binomial, Gamma, Gaussian, InverseGaussian, NegativeBinomial, Poisson, links

import coverlab
from coverlab.estimators.families import ETA, Y, raw
from coverlab.estimators.families.regression import REGRESSIONS, regression
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import constant, evaluate
from coverlab.expressions.resolve import fill
from helpers import assert_near, rows, value


class Oracle(NamedTuple):
    glm: Callable
    """From the family's own parameter (1 if it has none), statsmodels' family."""
    law: Callable
    """From mu and that parameter, SciPy's distribution."""
    parameter: float = 1.0
    """A value of it to draw test data with."""


def bernoulli(link):
    return Oracle(lambda _: Binomial(link), lambda mu, _: stats.bernoulli(mu))


ORACLES = {
    "gaussian": Oracle(lambda _: Gaussian(), stats.norm, 0.7),
    "gaussian_log": Oracle(lambda _: Gaussian(links.Log()), stats.norm, 0.7),
    "logistic": bernoulli(links.Logit()),
    "probit": bernoulli(links.Probit()),
    "cloglog": bernoulli(links.CLogLog()),
    "poisson": Oracle(lambda _: Poisson(), lambda mu, _: stats.poisson(mu)),
    "gamma": Oracle(lambda _: Gamma(links.Log()), lambda mu, shape: stats.gamma(shape, scale=mu / shape), 3.0),
    "inverse_gaussian": Oracle(
        lambda _: InverseGaussian(links.Log()), lambda mu, shape: stats.invgauss(mu / shape, scale=shape), 3.0
    ),
    "negative_binomial": Oracle(
        lambda size: NegativeBinomial(alpha=1 / size), lambda mu, size: stats.nbinom(size, size / (size + mu)), 1.5
    ),
}
N, BETA = 150, np.array([0.2, 0.5])
X = np.column_stack([np.ones(N), np.random.default_rng(0).uniform(-1.5, 1.5, N)])
WITH_DISPERSION = [name for name, definition in REGRESSIONS.items() if definition.dispersion]
every_family = pytest.mark.parametrize("name", REGRESSIONS)


def data(name):
    oracle = ORACLES[name]
    mu = oracle.glm(oracle.parameter).link.inverse(X @ BETA)
    return pd.DataFrame({"x": X[:, 1], "y": oracle.law(mu, oracle.parameter).rvs(random_state=1).astype(float)})


def log_density(law, y):
    return law.logpmf(y) if hasattr(law.dist, "pmf") else law.logpdf(y)


def own_parameter(fit):
    return fit.parameters.iloc[2] if len(fit.parameters) > 2 else 1.0


def test_every_family_has_an_oracle():
    assert ORACLES.keys() == REGRESSIONS.keys()


@every_family
def test_estimates_and_errors(name):
    table = data(name)
    fit = coverlab.fit("y ~ x", table, family=name)
    glm = sm.GLM(table["y"], X, ORACLES[name].glm(own_parameter(fit)))
    expected = glm.fit(start_params=BETA, tol=1e-13, tol_criterion="params")
    assert fit.status == "ok"
    np.testing.assert_allclose(fit.coef, expected.params, rtol=1e-8)
    np.testing.assert_allclose(fit.se("fisher"), expected.bse, rtol=1e-7)

    scores, weights = glm.score_obs(expected.params, scale=1), glm.hessian_factor(expected.params, 1, observed=False)
    bread = np.linalg.inv(X.T * weights @ X)
    leverages = weights * np.einsum("ij,jk,ik->i", X, bread, X)
    np.testing.assert_allclose(fit.se("hc3"), np.hypot.reduce(scores @ bread / (1 - leverages)[:, None]), rtol=1e-7)
    if not REGRESSIONS[name].size:
        bread = np.linalg.inv(-glm.hessian(expected.params, scale=1, observed=True))
        np.testing.assert_allclose(fit.se("sandwich"), np.hypot.reduce(scores @ bread), rtol=1e-7)
        np.testing.assert_allclose(fit.se("observed"), np.sqrt(np.diag(bread) * expected.scale), rtol=1e-7)


@every_family
def test_the_log_likelihood_is_at_its_maximum(name):
    table, oracle = data(name), ORACLES[name]
    fit = coverlab.fit("y ~ x", table, family=name)
    mu = oracle.glm(1.0).link.inverse(X @ fit.coef)

    def loglik(parameter):
        return log_density(oracle.law(mu, parameter), table["y"]).sum()

    assert fit.loglik == pytest.approx(loglik(own_parameter(fit)), rel=1e-11)
    assert fit.loglik == pytest.approx(-optimize.minimize_scalar(lambda s: -loglik(np.exp(s)), (-1, 1)).fun, rel=1e-10)


@every_family
def test_the_parts_of_a_definition_agree(name):
    """The score is (y - mu) mu' / V(mu), and the working weight is mu'^2 / V(mu)."""
    family, definition, y = regression(name), REGRESSIONS[name], data(name)["y"].to_numpy()
    given = {Y: y, ETA: np.linspace(-2, 2, N), raw(0): np.log(1.5)}
    variance = fill(definition.variance, mu=family.mean, size=constant(1.5))
    mu, slope, variance, score, weight, curvature = evaluate(
        [
            family.mean,
            derivative(family.mean, ETA),
            variance,
            family.scores[0],
            family.working_weight,
            family.curvatures[0][0],
        ],
        given,
    )
    np.testing.assert_allclose(score, (y - mu) * slope / variance, rtol=1e-10)
    np.testing.assert_allclose(weight, slope**2 / variance, rtol=1e-10)
    assert not definition.concave or np.all(curvature >= 0)
    if family.full.law:
        law, oracle = family.full.law, ORACLES[name].law(mu, 1.5)
        moments = [
            law.distribution.formula(text, law.parameters)
            for text in (law.distribution.mean, law.distribution.variance)
        ]
        for computed, expected in zip(evaluate(moments, given), oracle.stats(), strict=True):
            np.testing.assert_allclose(computed, expected, rtol=1e-10)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("name", WITH_DISPERSION)
def test_the_units_of_the_response_do_not_matter(name, unit):
    table = data(name)
    fit, scaled = (coverlab.fit("y ~ x", one, family=name) for one in (table, table.assign(y=unit * table["y"])))
    for method in ("fisher", "hc3", "likelihood_ratio"):
        ratios = [one.interval(method).loc["x", ["lower", "upper"]] / one.coef["x"] for one in (fit, scaled)]
        np.testing.assert_allclose(*ratios, rtol=1e-6)
    choices = [coverlab.select(["y ~ 1", "y ~ x"], one, name) for one in (table, table.assign(y=unit * table["y"]))]
    np.testing.assert_allclose(choices[0]["delta_aic"], choices[1]["delta_aic"], rtol=1e-7)


@pytest.mark.parametrize("name", [name for name, definition in REGRESSIONS.items() if definition.in_r])
def test_a_family_as_r_spells_it(name):
    spelled = REGRESSIONS[name].in_r.replace("link=", 'link = "').replace(")", '")')
    assert coverlab.fit("y ~ x", data(name), family=spelled).family == name


@every_family
def test_a_row_far_in_a_tail_keeps_its_score_and_weights(name):
    """Wherever a fit could leave it. One 0 / 0 there would fail the fit, or take away all its standard errors."""
    family = regression(name)
    y, eta = np.meshgrid([0.0, 1, 3], np.outer([-1, 1], [5, 10, 20, 40, 100, 400, 700]))
    parts = {"score": family.scores[0], "curvature": family.curvatures[0][0], "working_weight": family.working_weight}
    with np.errstate(all="ignore"):
        nodes = [family.responses.valid, family.objective, *parts.values()]
        is_valid, objective, *values = evaluate(nodes, {Y: y.ravel(), ETA: eta.ravel(), raw(0): np.log(1.5)})
    assert not np.any((is_valid == 1) & np.isnan(objective))
    for part, value_there in zip(parts, values, strict=True):
        is_lost = (is_valid == 1) & (objective > -1e6) & ~np.isfinite(value_there)
        assert not is_lost.any(), f"the {part} is not finite at eta = {eta.ravel()[is_lost]}"


def test_a_derived_weight_is_0_where_a_probability_rounds_to_0_or_1(monkeypatch):
    monkeypatch.setitem(REGRESSIONS, "derived", replace(REGRESSIONS["probit"], working_weight=""))
    (weights,) = evaluate([regression("derived").working_weight], {ETA: np.array([-50, 0, 10, 50.0])})
    np.testing.assert_allclose(weights, [0, 2 / np.pi, 0, 0], atol=1e-15)


@pytest.mark.parametrize("far", [-1000.0, -3000.0])
def test_cloglog_with_an_event_where_it_is_all_but_impossible(far):
    """That row's log-likelihood is eta itself, however far out it lies."""
    table = pd.concat([data("cloglog")] * 400)
    glm = sm.GLM(table["y"], sm.add_constant(table["x"]), Binomial(links.CLogLog()))
    expected = optimize.root(lambda beta: glm.score(beta) + np.array([1, far]), BETA, tol=1e-12).x
    fit = coverlab.fit("y ~ x", pd.concat([table, pd.DataFrame({"x": [far], "y": [1.0]})]), family="cloglog")
    np.testing.assert_allclose(fit.coef, expected, rtol=1e-7)
    np.testing.assert_allclose(fit.se("observed") ** 2, np.diag(np.linalg.inv(-glm.hessian(expected))), rtol=1e-6)


def test_cloglog_far_in_its_tails():
    table = pd.concat([data("cloglog"), pd.DataFrame({"x": [-3000.0, 3000.0], "y": [0.0, 1.0]})])
    near, far = (coverlab.fit("y ~ x", one, family="cloglog") for one in (data("cloglog"), table))
    np.testing.assert_allclose(far.interval("hc0"), near.interval("hc0"), rtol=1e-7)
    assert coverlab.fit("y ~ x", table.assign(y=table["x"] > 0), family="cloglog").status == "separated"


def test_inverse_gaussian_with_responses_near_zero():
    """Each adds 1 / y to the deviance, whatever the coefficients are."""
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, 500)
        y = np.exp(0.2 + 0.5 * x) * rng.gamma(3, 1 / 3, 500)
        y[np.argmin(abs(x))] = 1e-14
        fit = coverlab.fit("y ~ x", {"x": x, "y": y}, family="inverse_gaussian")
        mu = np.exp(fit.coef["Intercept"] + fit.coef["x"] * x)
        np.testing.assert_allclose([np.mean((y - mu) / mu**2), np.mean(x * (y - mu) / mu**2)], 0, atol=1e-8)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "response", "expected"),
    [
        # Saturated, so the slope is the difference of the two groups' links.
        ("cloglog", "bernoulli(0.3 + 0.4 * x)", np.log(np.log(0.3) / np.log(0.7))),
        ("gaussian_log", "(1 + 2 * x) * exponential(1)", np.log(3)),
        ("inverse_gaussian", "(1 + 2 * x) * gamma(4, 4)", np.log(3)),
    ],
)
def test_in_a_study(run, name, response, expected):
    study = {"n": 1000, "replicates": 400, "data": {"x": "bernoulli(0.5)", "y": response}, "targets": ["x"]}
    results = run(study, model="y ~ x", family=name, methods=["hc1"])
    assert value(results, "truth") == pytest.approx(expected, rel=1e-9)
    assert_near(results, "coverage", 0.95)
    assert_near(results, "empirical_se", value(results, "asymptotic_se"))


def test_a_variance_beyond_the_last_digit_of_a_probability_is_withheld(run):
    """The squared score grows like exp(0.61 x) and the chance of a 0 falls like exp(-0.5 x), so it is infinite."""
    data = {"x": "lognormal(0, 1)", "y": "bernoulli(expit(-1 + 0.5 * x))"}
    results = run({"n": 500, "replicates": 8, "data": data}, model="y ~ x", family="cloglog", methods=["sandwich"])
    assert results.summary.query("measure == 'asymptotic_se'")["value"].isna().all()


def test_a_log_link_is_another_model_even_with_a_mean_for_each_group():
    table = {"y": [-1.0, -2, -1.5, 1, 2, 1.2], "g": [0, 0, 0, 1, 1, 1]}
    chosen = coverlab.select({"log": {"model": "y ~ g", "family": "gaussian_log"}, "identity": "y ~ g"}, table)
    assert chosen.loc["identity", "aic"] == pytest.approx(coverlab.fit("y ~ g", table).aic)
    assert chosen.loc["identity", "weight_aic"] > 0.99


def test_the_truth_of_cloglog_where_the_far_tail_overflows(run):
    """By SciPy's quadrature, with a binary covariate left out."""
    data = {"x": "lognormal(0, 1)", "z": "bernoulli(0.5)", "y": "bernoulli(1 - exp(-exp(-1 + 0.5 * x + z)))"}
    results = run({"n": 500, "replicates": 8, "data": data}, model="y ~ x", family="cloglog", methods=["sandwich"])
    np.testing.assert_allclose(rows(results, "truth")["value"], [-0.43093, 0.42156], atol=1e-4)

"""Tests of a model's terms, on a table against statsmodels, and in a study against exact theory."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import coverlab
from coverlab.inference.standard_errors import STANDARD_ERRORS
from helpers import assert_near, records, value

RNG = np.random.default_rng(5)
N = 90
TABLE = pd.DataFrame({"x": RNG.normal(size=N), "u": 1e4 * RNG.normal(size=N), "g": RNG.choice(list("abc"), N)})
TABLE["y"] = TABLE["x"] + (TABLE["g"] == "b") + RNG.normal(size=N) * np.exp(TABLE["x"] / 2)
TABLE["event"], TABLE["k"] = 1.0 * (TABLE["y"] > 0.5), RNG.poisson(np.exp(0.3 * TABLE["x"] + 1))
TABLE["positive"], TABLE["w"], TABLE["id"] = np.exp(TABLE["y"] / 3), RNG.uniform(0.5, 2, N), np.arange(N) // 6
FAMILIES = {
    "gaussian": ("y", sm.families.Gaussian()),
    "logistic": ("event", sm.families.Binomial()),
    "probit": ("event", sm.families.Binomial(sm.families.links.Probit())),
    "poisson": ("k", sm.families.Poisson()),
}


def glm(formula, family, **more):
    return smf.glm(formula, TABLE, family=family, **more).fit(tol=1e-13)


def assert_is(found, statistic, law, *df):
    assert found.status == "ok" and found.df == pytest.approx(df)
    assert (found.statistic, found.p_value) == pytest.approx((statistic, law.sf(statistic, *df)), rel=1e-7)


@pytest.mark.parametrize("terms", ["C(g)", "g"])
def test_the_analysis_of_variance(terms):
    whole, restricted = smf.ols("y ~ x + g", TABLE).fit(), smf.ols("y ~ x", TABLE).fit()
    found = coverlab.test(TABLE, model="y ~ x + C(g)", test="F", terms=terms)
    assert_is(found, whole.compare_f_test(restricted)[0], stats.f, 2, N - 4)
    assert_is(coverlab.test(TABLE, model="y ~ x + g", test="F"), whole.fvalue, stats.f, 3, N - 4)


@pytest.mark.parametrize("se", STANDARD_ERRORS)
def test_walds_statistic_has_the_covariances_of_its_errors(se):
    """`cov` is held against statsmodels and R elsewhere."""
    cluster = "id" if se.startswith("cr") else None
    fit, tested = coverlab.fit("y ~ x + u + g", TABLE, cluster=cluster), ["u", "g[T.b]", "g[T.c]"]
    errors = fit.coef[tested] - [0, 1, 0]
    statistic = errors @ np.linalg.solve(fit.cov(se).loc[tested, tested], errors)
    keys = {"model": fit.formula, "terms": "u + g", "se": se, "hypothesis": {"g[T.b]": 1}, "cluster": cluster}
    assert_is(coverlab.test(TABLE, **keys), statistic / 3, stats.f, 3, 14 if cluster else 8 if se == "ewc" else N - 5)
    assert_is(coverlab.test(TABLE, **keys, reference="chisq"), statistic, stats.chi2, 3)


def test_a_robust_wald_test_against_statsmodels():
    theirs = smf.ols("y ~ x + g", TABLE).fit(cov_type="HC3").wald_test("g[T.b] = 0, g[T.c] = 0", scalar=True)
    found = coverlab.test(TABLE, model="y ~ x + g", terms="g", se="hc3", reference="normal")
    assert_is(found, theirs.statistic, stats.chi2, 2)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("right, terms, rest", [("x + g", "g", "x"), ("x", "1 + x", None)])
def test_likelihood_ratio_and_score(name, right, terms, rest):
    response, family = FAMILIES[name]
    whole = glm(f"{response} ~ {right}", family)
    mu = glm(f"{response} ~ {rest}", family).mu if rest else family.link.inverse(np.zeros(N))
    y, x = whole.model.endog, whole.model.exog
    slope, dispersion = 1 / family.link.deriv(mu), np.mean((y - mu) ** 2) if name == "gaussian" else 1
    score, information = x.T @ ((y - mu) * slope / family.variance(mu)), (x.T * slope**2 / family.variance(mu)) @ x
    keys = {"model": f"{response} ~ {right}", "family": name, "terms": terms}
    drop = 2 * (whole.llf - family.loglike(y, mu))
    if name == "gaussian":
        drop = N * np.log(dispersion / np.mean(whole.resid_response**2))
    assert_is(coverlab.test(TABLE, test="lr", **keys), drop, stats.chi2, 2)
    expected = score @ np.linalg.solve(information, score) / dispersion
    assert_is(coverlab.test(TABLE, test="score", **keys), expected, stats.chi2, 2)


@pytest.mark.parametrize("family, model", [("gamma", "positive ~ x + g"), ("negative_binomial", "k ~ x + g")])
def test_the_likelihood_ratio_test_rejects_just_beyond_its_interval(family, model):
    lower = coverlab.fit(model, TABLE, family=family).interval("likelihood_ratio").loc["x", "lower"]
    found = coverlab.test(TABLE, model=model, family=family, test="lr", terms="x", hypothesis=float(lower))
    assert found.p_value == pytest.approx(0.05, rel=1e-5)


def test_weights_and_a_subset():
    rows, keys = TABLE[TABLE["x"] > -1], {"model": "y ~ x + g", "weights": "w", "subset": "x > -1", "terms": "g"}
    whole, restricted = (smf.wls(formula, rows, weights=rows["w"]).fit() for formula in ("y ~ x + g", "y ~ x"))
    n = len(rows)
    assert_is(coverlab.test(TABLE, test="F", **keys), whole.compare_f_test(restricted)[0], stats.f, 2, n - 4)
    assert_is(coverlab.test(TABLE, test="lr", **keys), 2 * (whole.llf - restricted.llf), stats.chi2, 2)
    assert_is(coverlab.test(TABLE, test="score", **keys), n * (1 - whole.ssr / restricted.ssr), stats.chi2, 2)


def test_welch():
    theirs = stats.ttest_ind(TABLE["x"][TABLE["event"] == 1], TABLE["x"][TABLE["event"] == 0], equal_var=False)
    found = coverlab.test(TABLE, model="x ~ event", se="hc2", reference="welch")
    assert_is(found, theirs.statistic**2, stats.f, 1, theirs.df)


def test_a_separated_fit_has_its_likelihood_ratio_and_score():
    table, keys = {"x": [1, 2, 3, 4, 5, 6], "y": [0, 0, 0, 1, 1, 1]}, {"model": "y ~ x", "family": "logistic"}
    found = coverlab.test(table, test="lr", **keys)
    assert found.status == "boundary" and found.statistic == pytest.approx(12 * np.log(2), rel=1e-6)
    expected = 6 * np.corrcoef(table["x"], table["y"])[0, 1] ** 2
    assert_is(coverlab.test(table, test="score", **keys), expected, stats.chi2, 1)
    assert coverlab.test(table, test="wald", **keys).status == "separated"


def test_earlier_steps_are_stacked_or_refused():
    steps = {"first": {"model": "x ~ k + w"}, "xhat": "fitted(first)", "second": {"model": "y ~ xhat + u"}}

    def se(expression):
        return coverlab.estimate(expression, TABLE, steps, se="sandwich").se

    a, b = "coef(second, xhat)", "1e4 * coef(second, u)"
    estimates = np.array([coverlab.estimate(one, TABLE, steps).estimate for one in (a, b)])
    covariance = (se(f"{a} + {b}") ** 2 - se(f"{a} - {b}") ** 2) / 4
    statistic = estimates @ np.linalg.solve([[se(a) ** 2, covariance], [covariance, se(b) ** 2]], estimates)
    assert_is(coverlab.test(TABLE, steps, model="second", se="sandwich"), statistic / 2, stats.f, 2, N - 3)
    for test in ("F", "lr", "score"):
        with pytest.raises(coverlab.InputError, match="earlier: known"):
            coverlab.test(TABLE, steps, model="second", test=test)
    assert coverlab.test(TABLE, steps, model="second", test="lr", earlier="known").status == "ok"


def test_more_terms_than_clusters_have_no_test():
    table = TABLE.assign(id=np.arange(N) // 30)
    assert coverlab.test(table, model="y ~ x + u + g", cluster="id").status == "not_estimable"


def test_the_size_and_power_of_f_are_exact_and_a_replay_is_the_tables(run):
    study = {"n": 24, "replicates": 20_000, "grid": {"effect": [0, 1]}, "level": [0.95, 0.99], "model": "y ~ C(g)"}
    methods = [{"name": name, "test": name, "terms": "C(g)"} for name in ("F", "lr", "score")]
    methods.append({"name": "robust", "test": "wald", "se": "hc3"})
    results = run(study, data={"g": "row % 3", "y": "normal(effect * (g == 1), 1)"}, methods=methods, compare_to="F")
    for level in (0.95, 0.99):
        chi_square = stats.chi2.ppf(level, 2)
        critical = {
            "F": stats.f.ppf(level, 2, 21),
            "lr": np.expm1(chi_square / 24) * 21 / 2,
            "score": chi_square / (24 - chi_square) * 21 / 2,
        }
        for method, f in critical.items():
            assert_near(results, "rejection", stats.f.sf(f, 2, 21), method=method, level=level, effect=0)
            assert_near(results, "rejection", stats.ncf.sf(f, 2, 21, 16 / 3), method=method, level=level, effect=1)
    where = {"level": 0.95, "effect": 1}
    difference = value(results, "rejection", method="lr", **where) - value(results, "rejection", method="F", **where)
    assert value(results, "rejection_difference", method="lr", **where) == pytest.approx(difference)
    assert set(results.summary["target"]) == {"(test)"}

    kept = records(results).query("scenario == 1 and replicate == 11 and level == 0.95").set_index("method")
    data = coverlab.replay(results.path, 1, 11).data
    for method in methods:
        found = coverlab.test(data, model="y ~ C(g)", **method)
        assert kept.loc[method["name"], ["estimate", "p_value"]].tolist() == pytest.approx(
            [found.statistic, found.p_value]
        )


def test_beside_intervals_a_test_takes_the_top_levels_hypothesis(run):
    data = {"x1..x2": "normal(0, 1)", "y": "normal(x1 + 2 * x2, 1)"}
    methods = ["hc3", {"name": "one", "test": "wald", "terms": "x1", "se": "hc3"}, {"test": "F", "terms": "x1..x2"}]
    study = {"n": 20, "replicates": 4000, "data": data, "model": "y ~ x1 + x2", "targets": ["x1"]}
    results = run(study, methods=methods, hypothesis={"x1": 1, "x2": 2})
    assert value(results, "rejection", method="one") == value(results, "rejection", method="hc3")
    assert_near(results, "rejection", 0.05, method="F terms=x1..x2")


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"test": "F", "terms": "z"}, "unknown term 'z'"),
        ({"test": "F", "terms": "x - u"}, "has no minus"),
        ({"test": "F", "se": "hc3"}, "'se' would do nothing"),
        ({"test": "lr", "reference": "t"}, "'reference' would do nothing"),
        ({"test": "lr", "cluster": "id"}, "takes the rows as independent"),
        ({"test": "wald", "se": "1 / sqrt(n)"}, "needs covariances"),
        ({"test": "wald", "se": "hc2", "reference": "bell_mccaffrey"}, "for one coefficient"),
        ({"test": "wald", "resamples": 99}, "'resamples' goes with"),
        ({"test": "wald", "bootstrap": "wild"}, "impose_null"),
        ({"test": "wald", "bootstrap": "pairs", "impose_null": True}, "wild or wild_cluster"),
        ({"test": "wald", "terms": "x", "hypothesis": {"u": 1}}, "unknown target 'u'"),
        ({"test": "wald", "tails": "both"}, "unknown key 'tails'"),
        ({"test": "lr", "model": "event ~ x", "family": "logistic", "penalty": "firth"}, "penalised"),
        ({"test": "F", "model": "y ~ 1"}, "say in 'terms'"),
    ],
)
def test_refusals(method, message):
    with pytest.raises(coverlab.InputError, match=message):
        coverlab.test(TABLE, **{"model": "y ~ x + u"} | method)

"""Models and targets are compared by what they span, not by how they are written."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import coverlab
from coverlab import InputError, studies
from helpers import records, rows, value

DATA = {
    "x": "uniform(0, 1)",
    "z": "normal(0, 1)",
    "w": "lognormal(0, 2)",
    "year": "2000 + 10 * x",
    "tiny": "1e-30 * z",
    "g": "categorical([0.3, 0.3, 0.4])",
    "t": "linspace(1, 2)",
    "y": "normal(x + z / 4 + x * z / 2 + g / 4, 1)",
}


def drawn(n, rng):
    return {name: rng.normal(size=n) for name in "xzgy"}


def plan(candidates, **keys):
    study = {"study": "selection", "n": 30, "data": DATA, "candidates": candidates}
    return studies.plans(studies.read(study | keys))[0]


def verdict(true, candidate, **keys):
    (found,) = (name for name, holds in plan({"one": candidate}, true_model=true, **keys).verdicts.items() if holds[0])
    return found


@pytest.mark.parametrize(
    ("true", "candidate", "expected"),
    [
        ("z * x", "x * z", "correct"),
        ("x + I(x^2)", "poly(x, 2)", "correct"),
        ("x", "bs(x, df=5)", "overfit"),
        ("bs(x, df=5)", "bs(x, df=7)", "overfit"),
        ("bs(x, df=5)", "bs(x, df=6)", "underfit"),
        ("poly(x, 3)", "poly(year, 3)", "correct"),
        ("poly(x, 4)", "poly(year, 3) + z", "underfit"),
        ("poly(year, 3)", "poly(x, 2) + z", "underfit"),
        ("x", "I(x + 1e9)", "correct"),
        ("0 + x", "0 + I(x + 1e-9)", "underfit"),
        ("z", "tiny", "correct"),
        ("tiny", "x", "underfit"),
        ("I(w - 1)", "poly(w, 5)", "overfit"),
        ("log(w)", "poly(w, 5)", "underfit"),
        ("g", "C(g)", "overfit"),
        ("C(g)", "0 + C(g, levels=[2, 0, 1])", "correct"),
        ("C(g)", "poly(g, 2)", "correct"),
        ("I(z > 7)", "x + w + C(g)", "underfit"),
        ("x + t", "I(x - t) + row", "correct"),
        ("x + offset(z)", "x + z", "overfit"),
        ("x + offset(z)", "x + offset(z + 2 * x)", "correct"),
        ("x", "x + z + offset(z)", "overfit"),
        ("x", "x + offset(tiny)", "underfit"),
        ("x + offset(z)", "x + offset(2 * z)", "underfit"),
    ],
)
def test_a_candidate_against_the_true_model(true, candidate, expected):
    assert verdict(f"y ~ {true}", f"y ~ {candidate}") == expected


@pytest.mark.parametrize(
    ("true", "candidate", "expected"),
    [
        ("z:x + I(x^2)", "I(x * (x + z)) + x:z", "correct"),
        ("log(x)", "log(2 * x) + z", "overfit"),
        ("g", "C(g, levels=[1, 2, 5])", "overfit"),
        ("x", "bs(x, knots=[1001, 1002], boundary=[1000, 1003])", "overfit"),
        ("bs(x, knots=[1001], boundary=[1000, 1003])", "bs(x, knots=[1002], boundary=[1000, 1003])", "underfit"),
        ("I(x > 50)", "I(x > 60) + z", "underfit"),
    ],
)
def test_a_generators_columns_are_compared_as_functions(true, candidate, expected):
    assert verdict(f"y ~ {true}", f"y ~ {candidate}", data={"python": drawn, "columns": list("xzgy")}) == expected


@pytest.mark.parametrize(
    ("true", "candidate", "expected"),
    [
        (("y ~ x", "poisson"), ("y ~ x", "negative_binomial"), "overfit"),
        (("y ~ x", "negative_binomial"), ("y ~ x + z", "poisson"), "underfit"),
        (("y ~ x", "logistic"), ("y ~ x", "probit"), "underfit"),
        (("y ~ C(g)", "logistic"), ("y ~ C(g)", "probit"), "correct"),
        (("y", "bernoulli"), ("y ~ x", "probit"), "overfit"),
        (("y", "normal"), ("y ~ 1", "gaussian"), "correct"),
        (("y ~ 1", "gaussian"), ("y", "student_t"), "overfit"),
        (("y ~ x", "gaussian"), ("y", "student_t"), "underfit"),
        (("y", "exponential"), ("y", "weibull"), "overfit"),
        (("y", "exponential"), ("y ~ x", "gamma"), "overfit"),
        (("y", "weibull(shape=1)"), ("y", "gamma(shape=1)"), "correct"),
        (("y", "exponential"), ("y", "lognormal"), "underfit"),
        (("y", "chisq"), ("y", "gamma"), "overfit"),
        (("y", "cauchy(scale=2)"), ("y", "student_t(df=1)"), "overfit"),
        (("y", "normal(sd=1)"), ("y", "normal(sd=2)"), "underfit"),
        (("y", "gamma"), ("y", "gamma(shape=2)"), "underfit"),
    ],
)
def test_nested_families(true, candidate, expected):
    true, candidate = ({"model": model, "family": family} for model, family in (true, candidate))
    assert verdict(true, candidate) == expected


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("x * z", ["1", "x", "z", "x + z", "x + z + x:z"]),
        ("x + x:z", ["1", "x", "x + x:z"]),
        ("x + year + z", ["1", "x", "z", "x + year", "x + z", "x + year + z"]),
    ],
)
def test_subsets_are_distinct_models_that_keep_their_margins(terms, expected):
    assert list(plan({"subsets": f"y ~ {terms}"}).candidates.labels) == [f"y ~ {one}" for one in expected]


def test_the_limit_counts_the_subsets_that_are_left():
    assert len(plan({"subsets": "y ~ (x + z + w + g + t + I(x^2))^2"}).candidates) == 40069


TABLE = pd.DataFrame({"a": list("pq") * 18, "b": list("uuvvww") * 6, "c": list("mmmmmmnnnnnn") * 3})
TABLE[["x", "y"]] = np.random.default_rng(3).normal(size=(36, 2))


@pytest.mark.parametrize(("terms", "count"), [("a * b * c", 19), ("0 + a + b + x:c", 7), ("a:b + a:c + x:a", 8)])
def test_each_subset_is_the_fit_of_its_own_formula(terms, count):
    found = coverlab.select({"subsets": f"y ~ {terms}"}, TABLE, criteria="aic")
    aic = [smf.ols(formula, TABLE).fit().aic + 2 for formula in found.index]
    assert len(found) == count
    assert_allclose(found[["aic", "weight_aic"]].T, [aic, special.softmax(-np.array(aic) / 2)])


def test_a_model_that_is_listed_twice_has_one_weight(run):
    distinct, repeat = ["y ~ x", "y ~ x + z"], "y ~ I(x - z) + year"
    study = {"study": "selection", "n": 30, "replicates": 64, "data": DATA, "criteria": "aic", "risk": True}
    once, twice = run(study, candidates=distinct), run(study, candidates=[*distinct, repeat])
    assert list(records(twice).target) == list(records(once).target)
    assert value(twice, "kl_risk", method="akaike_weights") == pytest.approx(
        value(once, "kl_risk", method="akaike_weights")
    )
    data = coverlab.replay(once.path, 0, 0).data
    found = coverlab.select([*distinct, repeat], data)
    assert_allclose(found["weight_aic"], [*coverlab.select(distinct, data)["weight_aic"], 0])
    assert list(found["same_as"]) == ["", "", "y ~ x + z"]


def after(run, model, candidates, **keys):
    """Each replicate's records, data and chosen formula."""
    study = {"n": 60, "replicates": 16, "data": DATA, "model": model, "candidates": candidates}
    results = run(study, methods=[{"select": "aic"}], **keys)
    frame, chosen = records(results), set()
    for replicate in range(16):
        data = coverlab.replay(results.path, 0, replicate).data
        best = min(candidates, key=lambda formula: coverlab.fit(formula, data, keys.get("family")).aic)
        chosen.add(best)
        yield frame[frame.replicate == replicate].set_index("target")[["estimate", "lower", "upper"]], data, best
    assert len(chosen) > 1


def test_a_curve_after_selection_is_the_chosen_models_band(run):
    candidates, curve = [f"y ~ bs(x, df={df})" for df in (5, 6, 7)], {"x": [0, 0.75]}
    data = {"x": "linspace(0, 3)", "y": "normal(sin(2 * x), 0.5)"}
    for found, table, best in after(run, candidates[-1], candidates, data=data, curve=curve):
        assert_allclose(found, coverlab.fit(best, table).band(curve)[list(found)], rtol=1e-8)


def test_a_curve_after_selection_has_the_candidates_own_offset(run):
    offsets = {"y ~ x + offset(log(t))": 1, "y ~ x": 0, "y ~ x + offset(2 * log(t))": 2}
    keys = {"data": DATA | {"y": "poisson(t * exp(x - 1))"}, "family": "poisson", "curve": {"x": [0.5], "t": [3]}}
    for found, data, best in after(run, "y ~ x + offset(log(t))", list(offsets), **keys):
        fit = smf.glm("y ~ x", data, family=sm.families.Poisson(), offset=offsets[best] * np.log(data.t)).fit()
        assert found.estimate.item() == pytest.approx(np.exp(fit.params @ [1, 0.5]) * 3 ** offsets[best])


def test_coefficients_are_carried_over_by_span(run):
    # For each candidate: the same model for statsmodels, and the targets in its coefficients.
    cases = {
        "y ~ z:x + year": ("y ~ x + x:z", {"x": "x", "x:z": "x:z"}),
        "y ~ I(x + z) + g": ("y ~ I(x + z) + g", {"x": [0, 1, 0], "z": [0, 1, 0], "C(g)[T.2]": [0, 0, 2]}),
        "y ~ 0 + C(g, Treatment(2)) + x + w": ("y ~ C(g) + x + w", {"x": "x", "C(g)[T.2]": [0, 0, 1, 0, 0]}),
    }
    targets = ["x", "z", "x:z", "C(g)[T.2]"]
    for found, data, best in after(run, "y ~ x * z + C(g)", list(cases), targets=targets):
        formula, contrasts = cases[best]
        fit = smf.ols(formula, data).fit()
        for target in targets:
            test = fit.t_test(contrasts[target]) if target in contrasts else None
            assert_allclose(found.loc[target], [test.effect.item(), *test.conf_int()[0]] if test else 0, rtol=1e-8)


def test_an_offset_holds_a_coefficient_at_its_value(run):
    keys = {"targets": ["z"], "data": DATA | {"y": "normal(x + z, 1)"}}
    for found, data, best in after(run, "y ~ x + z", ["y ~ x + offset(z)", "y ~ x + z"], **keys):
        expected = [1, 1] if "offset" in best else smf.ols(best, data).fit().conf_int().loc["z"]
        assert_allclose(found.loc["z", ["lower", "upper"]], expected)


def test_a_target_with_no_meaning_in_a_candidate_is_refused(run):
    study = {"n": 60, "replicates": 8, "data": DATA, "methods": [{"select": "aic"}], "model": "y ~ x + z"}
    study["candidates"] = ["y ~ x + z", "y ~ bs(x, df=5) + z"]
    assert rows(run(study, targets=["z"]), "selected")["value"].item() == 1
    with pytest.raises(InputError, match=r"'exp\(x\)' has no meaning in the candidate 'y ~ bs"):
        run(study, targets=["z", "exp(x)"])
    with pytest.raises(InputError, match=r"for the candidate 'y ~ x \+ w', the points must give every variable"):
        run(study, candidates=["y ~ x", "y ~ x + w"], curve={"x": [0.5], "z": [0]})


def test_a_curve_after_selection_tells_equal_variables_apart(run):
    data = {"x": "normal(0, 1)", "t": 1, "y": "poisson(t * exp(1 + x / 8))"}
    candidates, curve = ["y ~ x + offset(log(t))", "y ~ offset(log(t))"], {"x": [1], "t": [2]}
    for found, table, best in after(run, candidates[0], candidates, data=data, family="poisson", curve=curve):
        assert found.estimate.item() == pytest.approx(2 * np.exp(coverlab.fit(best, table, "poisson").coef.sum()))

import itertools

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import coverlab
from coverlab import InputError
from helpers import LINE, records

Y6 = [1, 3, 4, 6, 10, 12]
ARMS = {"arm": ["high", "high", "low", "low", "placebo", "placebo"], "dose": [20, 20, 5, 5, 0, 0], "y": Y6}
CROSSED = pd.DataFrame(list(itertools.product("pq", "uvw", "mn", range(6))), columns=["a", "b", "c", "copy"])
CROSSED[["x", "z", "y"]] = np.random.default_rng(1).normal(size=(len(CROSSED), 3))


def test_any_mix_of_interactions_has_patsys_rank_and_likelihood():
    rng = np.random.default_rng(2)
    for _ in range(150):
        terms = [":".join(rng.choice(list("abcxz"), rng.integers(1, 5), False)) for _ in range(rng.integers(1, 5))]
        formula = f"y ~ {rng.integers(2)} + {' + '.join(terms)}"
        x = np.asarray(patsy.dmatrix(formula[3:], CROSSED))
        rss = np.linalg.lstsq(x, CROSSED.y)[1].item()
        fit = coverlab.fit(formula, CROSSED)
        assert (fit.status, len(fit.coef), fit.coef.index.is_unique) == ("ok", x.shape[1], True), formula
        assert fit.loglik == pytest.approx(-len(x) / 2 * (np.log(2 * np.pi * rss / len(x)) + 1)), formula


@pytest.mark.parametrize(
    ("terms", "patsys"),
    [
        ("poly(x, 2) + a:b:poly(x, 2)", "a:b:(x + I(x**2))"),
        ("x:b + poly(x, 2)", "x:b + I(x**2)"),
        ("C(a) + a:b", "a * b"),
        ("a + bs(x, df=4):a:c", "a:c:(x + I(x**2) + I(x**3)) + a:c"),
        ("(a + b + c + x + z)^5 - a:b:c:x:z", "(a + b + c + x + z)**4"),
    ],
)
def test_bases_and_other_spellings_in_interactions(terms, patsys):
    fit, expected = coverlab.fit(f"y ~ {terms}", CROSSED), smf.ols(f"y ~ {patsys}", CROSSED).fit()
    assert (len(fit.coef), fit.loglik) == pytest.approx((len(expected.params), expected.llf))


@pytest.mark.parametrize(
    "term",
    [
        'C(arm, levels=["placebo", "low", "high"])',
        'C(arm, Treatment("placebo"))',
        'C(arm, Treatment(reference="low"), levels=["placebo", "low", "high"])',
        "C(arm, Treatment)",
        "C(dose, levels=[5, 20, 0])",
        "C(dose, Treatment(20))",
    ],
)
def test_the_baseline_and_order_of_levels_are_patsys(term):
    fit, expected = coverlab.fit(f"y ~ {term}", ARMS), smf.ols(f"y ~ {term}", pd.DataFrame(ARMS)).fit()
    assert list(fit.coef.index) == list(expected.params.index)
    assert_allclose(fit.coef, expected.params)
    assert_allclose(fit.band(pd.DataFrame(ARMS).iloc[::2])["estimate"], [2, 5, 11])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("C(arm, Sum)", "cannot be coded by 'Sum'"),
        ("C(dose, Poly())", "cannot be coded by"),
        ('C(arm, "placebo")', "cannot be coded by"),
        ('C(arm, Treatment("placbo"))', "Did you mean 'placebo'"),
        ("C(arm, Treatment(placebo))", "needs quotes"),
        ("C(dose, Treatment(1))", "'1' is not a level"),
        ('C(arm, levels=["placebo", "low"])', "also takes the value high"),
        ('C(arm, levels=["placebo", "low", "high", "huge"])', "unknown level"),
        ("C(dose, [0, 5])", "also takes the value 20"),
        ("C(dose, levels=[0, 5, 10, 20])", "'10' is not a level"),
        ("C(dose, levels=[0, 5, 5, 20])", "twice"),
        ("dose | arm", r"fixed effects add the terms C\(arm\)"),
        ("dose + (dose | arm)", "The one random effect that is fitted is an intercept"),
        ("(1 + dose || arm)", "The one random effect that is fitted is an intercept"),
        ("arm / dose", r"nesting; for that write arm \+ arm:dose"),
        ("1 | arm | dose ~ y", "instruments"),
        ("(dose - 1)", "removes the intercept"),
        ("dose / 2", r"write I\(dose / 2\)"),
    ],
)
def test_terms_that_would_be_another_model_are_refused(term, message):
    with pytest.raises(InputError, match=message):
        coverlab.fit(f"y ~ {term}", ARMS)


@pytest.mark.parametrize(
    ("levels", "labels"),
    [
        ([0.1, 0.3, 0.1 + 0.2], ["0.3", "0.30000000000000004"]),
        ([0, 0.1, 0.1 + 0.2], ["0.1", "0.3"]),
        ([1234567890123451, 1234567890123452, 1234567890123453], ["1234567890123452", "1234567890123453"]),
    ],
)
def test_levels_are_told_apart_by_value(levels, labels):
    fit = coverlab.fit("y ~ C(g)", {"g": np.repeat(levels, 2), "y": Y6})
    assert list(fit.coef.index[1:]) == [f"C(g)[T.{label}]" for label in labels]
    assert_allclose(fit.coef, [2, 3, 9])


def test_a_logical_columns_baseline():
    assert_allclose(coverlab.fit("y ~ C(b, Treatment(True))", {"b": [True, False] * 3, "y": Y6}).coef, [5, 2])


def test_a_drawn_factor_of_computed_values_keeps_every_level(run):
    data = {"k": "min(floor(uniform(0, 20)), 19)", "g": "exp(k / 7)", "y": "normal(k, 1)"}
    study = LINE | {"data": data, "n": 1000, "replicates": 2, "methods": "fisher"}
    del study["targets"]
    by_value, by_count = (records(run(study, model=f"y ~ 0 + C({name})")) for name in "gk")
    assert_allclose(np.sort(by_value.estimate), np.sort(by_count.estimate), equal_nan=False)

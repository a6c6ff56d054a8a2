"""Losses, optimism and the closest candidate; and fits that are separated or perfect."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import coverlab
from coverlab import studies
from helpers import assert_near, records, rows, value

RISK = {"study": "selection", "n": 50, "criteria": "aic", "risk": True}


def pseudo_true(data, candidates, **keys):
    return studies.plans(studies.read(RISK | {"data": data, "candidates": candidates} | keys))[0].risk.pseudo_true


@pytest.mark.parametrize(
    ("grid", "second"),
    [
        ({"m": ["y ~ x1", "y ~ x2"]}, "m"),
        ({"m": ["y ~ x1 + offset(x2)", "y ~ x2 + offset(x2)"]}, "m"),
        ({"size": [2, 5]}, "y ~ x1"),
    ],
)
def test_a_scenarios_pseudo_true_values_do_not_depend_on_the_others(grid, second):
    data = {"x1..x2": "normal(0, 1)", "y": "normal(x1 + per_cluster(normal(0, 1)), 1)"}
    study = RISK | {"data": data, "candidates": {"a": "y ~ x1 + x2", "b": second}}
    study["cluster_size"] = "size" if "size" in grid else 5
    both = studies.plans(studies.read(study | {"grid": grid}))
    (alone,) = studies.plans(studies.read(study | {"grid": {name: values[1:] for name, values in grid.items()}}))
    assert both[0].risk.pseudo_true != both[1].risk.pseudo_true == alone.risk.pseudo_true


SQUARES = np.linspace(-2, 2, 400) ** 2
SPREAD = 1 + SQUARES.var()


@pytest.mark.parametrize(
    ("data", "trace"),
    [
        # The residual x^2 - 1 + e has variance 3 and fourth moment 75, and its square times x^2 has mean 11.
        ({"x": "normal(0, 1)", "y": "normal(x^2, 1)"}, 1 + 11 / 3 + (75 / 9 - 1) / 2),
        # On fixed rows only e varies: the squared residual m + e has variance 4 m^2 + 2.
        ({"x": "linspace(-2, 2)", "y": "normal(x^2, 1)"}, 2 / SPREAD + (4 * SQUARES.var() + 2) / (2 * SPREAD**2)),
        # Four rows share a draw, with correlation 1/2.
        ({"x": "normal(0, 1)", "y": "normal(x + per_cluster(normal(0, 1)), 1)"}, (1 + 3 / 2) + 1 + (1 + 3 / 4)),
        ({"x": "linspace(-2, 2)", "y": "normal(x + per_cluster(normal(0, 1)), 1)"}, 2 * (1 + 3 / 2) + (1 + 3 / 4)),
    ],
)
def test_optimism_tends_to_the_trace_in_two_equal_halves(run, data, trace):
    results = run(RISK, n=400, cluster_size=4, replicates=2000, data=data, candidates=["y ~ x"])
    assert value(results, "trace") == pytest.approx(trace, rel=0.01)
    for half in ("optimism_gain", "optimism_loss"):
        assert_near(results, half, trace / 2, slack=0.02)


def test_optimism_is_on_new_rows(run):
    n, data = 12, {"x": "normal(1000, 1)", "z": "normal(0, 1)", "y": "normal(x + z, 1)"}
    results = run(RISK, n=n, replicates=20000, data=data, candidates=["y ~ x + offset(z)"])
    new_error = (1 + 1 / n) * (n - 2) / (n - 3)  # the mean squared error of a prediction at a normal x
    assert_near(results, "optimism", n / 2 * (new_error * n / (n - 4) - 1))


LOGISTIC = RISK | {"n": 12, "replicates": 200, "family": "logistic", "candidates": {"subsets": "y ~ x"}}


def test_a_separated_fit_loses_infinitely_but_a_mixture_with_it_need_not(run):
    results = run(LOGISTIC, data={"x": "linspace(-1, 1)", "y": "bernoulli(expit(4 * x))"})
    assert value(results, "separated_candidates") == rows(results, "separated")["value"].sum() > 0
    assert results.failures.empty
    assert (value(results, "kl_risk", method="aic"), value(results, "efficiency", method="aic")) == (np.inf, 0)
    for measure in ("kl_risk", "optimism", "optimism_loss"):
        assert list(np.isposinf(rows(results, measure, method="(candidates)")["value"])) == [False, True]
    assert np.isfinite(
        [*rows(results, "optimism_gain")["value"], value(results, "kl_risk", method="akaike_weights")]
    ).all()
    assert "inf" in results.table()
    all_zero = run(LOGISTIC, data={"x": "linspace(-1, 1)", "y": "bernoulli(0.2)"})
    assert value(all_zero, "kl_risk", method="akaike_weights") == np.inf


def test_a_run_to_a_precision_stops_at_an_infinite_risk(run):
    data = {"x": "linspace(-1, 1)", "y": "bernoulli(expit(4 * x))"}
    results = run(LOGISTIC, data=data, candidates=["y ~ x"], replicates={"mcse": 0.01, "measure": "kl_risk"})
    assert (rows(results, "kl_risk")["used"] < 5000).all()


def test_a_group_of_zero_counts_loses_infinitely(run):
    results = run(LOGISTIC, family="poisson", data={"x": "row > 3", "y": "poisson(0.5 + 3 * x)"})
    assert list(np.isposinf(rows(results, "kl_risk", method="(candidates)")["value"])) == [False, True]


UNIFORM = {"x1..x3": "uniform(-1, 1)"}


@pytest.mark.long
@pytest.mark.parametrize(
    ("y", "family"),
    [
        ("negative_binomial(exp(1 + x1 / 2 + b * x2), 2)", "negative_binomial"),
        ("gamma(3, 3 / exp(x1 / 2 + b * x2))", "gamma"),
        ("poisson(exp(x1 / 2 + b * x2))", "poisson"),
        ("bernoulli(expit(-12 + x1 + 10 * b * x2))", "logistic"),
        ("x1 + b * x2 + exp(normal(0, 0.5))", "gaussian"),
        ("normal(x1 + x1^2 + b * x2, 1)", "gaussian"),
        ("logistic(x1 + b * x2, 1)", {"logpdf": "-(y - eta) - 2 * log(1 + exp(-(y - eta)))"}),
    ],
)
def test_the_closest_candidate_has_a_small_effect_and_no_useless_one(y, family):
    for b, closest in (("0.002", 1), ("0", 0)):
        data = UNIFORM | {"y": y.replace("b *", f"{b} *")}
        assert pseudo_true(data, {"nested": "y ~ x1 + x2 + x3"}, family=family).closest == closest


def test_the_closest_candidate_has_the_effect_of_a_rare_event():
    data = UNIFORM | {"g": "categorical([0.5, 0.0001, 0.4999])", "y": "normal(x1 + 20 * x2 * (g == 1), 1)"}
    assert pseudo_true(data, {"nested": "y ~ x1 + x2 + x3"}).closest == 1


def test_many_useless_columns_do_not_bring_a_wrong_model_closer():
    data = {"x1..x25": "normal(0, 1)", "y": "normal(x1 + x1^2, 1)"}
    assert pseudo_true(data, ["y ~ " + " + ".join(f"x{k}" for k in range(1, 26)), "y ~ x1"]).closest == 1


@pytest.mark.long
@pytest.mark.parametrize(
    ("y", "closest"),
    [("poisson(3)", 0), ("negative_binomial(3, 2000)", 1), ("mixture([0.99999, 0.00001], [poisson(3), 40])", 1)],
)
def test_the_closest_family_sees_slight_or_rare_overdispersion(y, closest):
    candidates = {family: {"model": "y", "family": family} for family in ("poisson", "negative_binomial")}
    assert pseudo_true({"y": y}, candidates).closest == closest


X = np.arange(20.0)


@pytest.mark.parametrize(
    ("y", "family"), [(2 * X + 1, None), (1.1 * (X + 2000) - 2200, None), (np.exp(0.3 * X - 2), "gamma")]
)
def test_the_smallest_perfect_fit_has_all_the_weight(y, family):
    data = {"x": X + 2000, "z": np.cos(7 * X), "y": y}
    found = coverlab.select(["y ~ 1", "y ~ z + x", "y ~ x", "y ~ z"], data, family)
    assert list(found["status"]) == ["ok", "no_maximum", "no_maximum", "ok"]
    assert_allclose(found.filter(like="weight_").T, [[0, 0, 1, 0]] * 5)


def test_a_nearly_perfect_fit_is_an_ordinary_one_and_a_saturated_one_cannot_win():
    data = {"x": X[:6], "y": 2 * X[:6] + 1e-11 * np.cos(7 * X[:6] ** 2)}
    found = coverlab.select(["y ~ 1", "y ~ x", "y ~ poly(x, 5)"], data, criteria="aic")
    aic = [smf.ols(formula, pd.DataFrame(data)).fit().aic + 2 for formula in found.index[:2]]
    assert_allclose(found["aic"], [*aic, np.nan], rtol=1e-4)
    assert_allclose(found["weight_aic"], [*special.softmax(-np.array(aic) / 2), 0], atol=1e-9)


def harsh(loglik, k):
    return 4 * k - 2 * loglik


@pytest.mark.parametrize("criteria", [["aic", "bic", "cp"], ["aicc", "hq", "tic", "loocv", harsh]])
def test_the_smallest_perfect_fit_wins_in_a_study(run, criteria):
    data = {"x1..x3": "normal(100, 1)", "y": "normal(0.3 * x1 - 0.3 * x3, 0)"}
    study = {"study": "selection", "n": 20, "replicates": 100, "data": data, "criteria": criteria}
    results = run(study, 1, candidates=["y ~ x1", "y ~ x1 + x2 + x3", "y ~ x1 + x3", "y ~ x2 + x3"])
    assert set(records(results).target) == {"y ~ x1 + x3"}
    assert (rows(results, "failed_candidates")["value"] == 0).all()

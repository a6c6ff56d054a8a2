"""Equations between population values, against SciPy's quadrature and closed forms."""

import math

import pytest
from scipy import integrate, optimize, special, stats

import coverlab
from coverlab import InputError
from coverlab.solving import on_population
from helpers import assert_near, rows

DATA = {"x": "normal(0, 1)", "event": "bernoulli(expit(b0 + x))"}
EVENTS = {"n": 50, "replicates": 200, "data": DATA, "targets": ["mean(event)"], "methods": ["fisher"]}
MEAN = EVENTS | {"targets": ["mean(y)"]}


def intercept(prevalence):
    def share(b0):
        return integrate.quad(lambda x: special.expit(b0 + x) * stats.norm.pdf(x), -12, 12, epsabs=1e-13)[0]

    return optimize.brentq(lambda b0: share(b0) - prevalence, -10, 10)


def solved(study, **keys):
    return coverlab.check(study | keys).scenarios


def test_an_intercept_for_each_prevalence(run, monkeypatch):
    calls, computed = [], on_population.computed
    monkeypatch.setattr(on_population, "computed", lambda *args: calls.append(args) or computed(*args))
    solve = {"b0": {"so_that": "mean(event) == prevalence", "between": [-10, 10]}}
    results = run(EVENTS, grid={"prevalence": [0.02, 0.25, 0.5]}, solve=solve)
    assert_near(results, "solution", [intercept(p) for p in (0.02, 0.25, 0.5)], slack=1e-10)
    assert rows(results, "solution")["mcse"].max() < 1e-3 and len(calls) <= 3 * 14
    assert_near(results, "mean", [0.02, 0.25, 0.5])
    assert results.grid == ["prevalence"] and results.solved == ["b0"]


def test_both_sides_may_be_population_values_and_a_later_name_may_use_an_earlier(run):
    solve = {
        "rate": {"so_that": "var(y) == 4 * mean(y)", "between": [0.01, 10]},
        "centre": {"so_that": "centre == mean(y)", "between": [0, "5 / rate"]},
    }
    results = run(MEAN, data={"y": "exponential(rate)"}, solve=solve, truth="centre")
    assert_near(results, "solution", [0.25, 4], slack=1e-7)
    assert rows(results, "truth")["value"].item() == results.scenarios["centre"].item()


def test_a_steps_coefficient():
    """Leaving out x = z + noise adds its coefficient to that of z."""
    data = {"z": "normal(0, 1)", "x": "z + normal(0, 1)", "y": "z + b * x + normal(0, 1)"}
    solve = {"b": {"so_that": "coef(crude, z) == 1.75", "between": [-5, 5]}}
    found = solved(MEAN, data=data, steps={"crude": {"model": "y ~ z"}}, solve=solve)
    assert found["b"].item() == pytest.approx(0.75, abs=1e-4)


def test_in_a_selection_study(run):
    study = {"study": "selection", "n": 30, "replicates": 50, "candidates": ["y ~ 1", "y ~ x"]}
    data = {"x": "normal(0, 1)", "y": "b * x + normal(0, 1)"}
    results = run(study, data=data, solve={"b": {"so_that": "cor(x, y)^2 == 0.2", "between": [0.1, 5]}})
    assert_near(results, "solution", 0.5, slack=1e-7)
    assert "b is solved so that" in results.table()


@pytest.mark.parametrize(
    ("y", "between", "expected"),
    [("exp(a) + normal(0, 1)", [-2000, 2000], math.log(3)), ("3 * normal(0, a)^2 / 4", [-1, 10], 2)],
    ids=["overflow", "invalid"],
)
def test_an_end_with_no_value_is_moved_inward(y, between, expected):
    found = solved(MEAN, data={"y": y}, solve={"a": {"so_that": "mean(y) == 3", "between": between}})
    assert found["a"].item() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("low", [0, 1e-12])
def test_a_root_that_is_tiny_beside_the_range(low):
    solve = {"sd": {"so_that": "var(y) == 1e-12", "between": [low, 1e9]}}
    assert solved(MEAN, data={"y": "normal(0, sd)"}, solve=solve)["sd"].item() == pytest.approx(1e-6, rel=1e-6)


@pytest.mark.parametrize(("so_that", "expected"), [("mean(y) == 0.25", 0.3), ("1 - mean(y) == 0.8", 0.2)])
def test_the_smallest_multiple_that_reaches_the_value(so_that, expected):
    solve = {"a": {"so_that": so_that, "between": [-0.95, 7], "step": 0.1}}
    assert solved(MEAN, data={"y": "normal(a, 1)"}, solve=solve)["a"].item() == expected


def test_n_for_an_expected_number_of_events_and_a_cluster_size():
    study = {key: field for key, field in EVENTS.items() if key != "n"} | {"data": {"event": "bernoulli(0.07)"}}
    solve = {
        "size": {"so_that": "size^2 == 20", "between": [1, 10], "step": 1},
        "n": {"so_that": "sum(event) == 50", "between": [10, 5000]},
    }
    assert solved(study, cluster_size="size", solve=solve)[["size", "n"]].values.tolist() == [[5, 715]]


def test_no_root_is_reported_with_both_ends():
    with pytest.raises(InputError, match=r"a = 1, mean\(y\) is 1; at a = 2, mean\(y\) is 4$"):
        solved(MEAN, data={"y": "normal(a^2, 1)"}, solve={"a": {"so_that": "mean(y) == 0", "between": [1, 2]}})


@pytest.mark.parametrize("mean", ["floor(a)", "1 / (a - 1.23)"])
def test_a_jump_or_a_pole_is_no_root(mean):
    with pytest.raises(InputError, match="a jump at a = 1"):
        solved(MEAN, data={"y": "normal(0, 1)"}, solve={"a": {"so_that": f"{mean} == 0.5", "between": [0, 1.7]}})


def test_an_intercept_may_come_before_n_but_not_before_an_effect_that_moves_it():
    data = {"z": "row > n / 2", "event": "bernoulli(expit(b0 + effect * z))"}
    study = {"data": data, "model": "event ~ z", "targets": ["z"], "methods": ["hc3"]}
    b0 = {"so_that": "mean(event) == 0.25", "between": [-10, 10]}
    for_power = {"so_that": "rejection == 0.8", "between": [20, 100_000]}
    checked = coverlab.check(study | {"grid": {"effect": [1]}, "solve": {"b0": b0, "n": for_power}})
    exact = optimize.brentq(lambda b0: special.expit(b0) + special.expit(b0 + 1) - 0.5, -10, 10)
    assert checked.scenarios["b0"].item() == pytest.approx(exact, abs=1e-7)
    assert checked.scenarios["n"].isna().all() and " ?\n" in repr(checked)
    with pytest.raises(InputError, match="'b0' depends on 'effect', which is solved after it"):
        solved(study, n=100, solve={"b0": b0, "effect": for_power | {"between": [0, 3]}})

"""A study's points mean variables by name, and its joint region does not depend on the units."""

import numpy as np
import pytest

from coverlab import InputError
from helpers import assert_near, records, rows, value

SMALL = {"n": 100, "replicates": 8, "methods": ["fisher"]}
RATE = SMALL | {"model": "y ~ x + offset(log(t))", "family": "poisson"}
COUNTS = {"y": "poisson(t * exp(1 + 0.5 * x))"}
POINT = {"x": [1], "t": [2]}


@pytest.mark.parametrize(
    ("x", "t"),
    [
        ("normal(0, 1)", 1),
        ("normal(0, 1)", 5),
        ("linspace(1, 2)", "linspace(1, 2)"),
        ("uniform(1, 2)", "x"),
        ("uniform(1, 2)", "0.5 * x"),
    ],
)
def test_a_variable_takes_the_points_value_whatever_it_equals(run, x, t):
    study, right = RATE | {"data": {"x": x, "t": t} | COUNTS}, 2 * np.exp(1.5)
    assert value(run(study, curve=POINT), "truth") == pytest.approx(right)
    assert value(run(study, curve=POINT, truth={"mu": "t * exp(1 + 0.5 * x)"}), "truth") == pytest.approx(right)
    predicted = run(study, predict=POINT, methods=["plug_in"], replicates=400)
    assert value(predicted, "coverage") > 0.9 and records(predicted)["estimate"].mean() == pytest.approx(right, 0.02)


def test_a_grid_value_may_be_moved_and_the_data_stay(run):
    study = RATE | {"grid": {"t": [1]}, "data": {"x": "linspace(0, t)"} | COUNTS, "targets": ["x"]}
    results = run(study, curve=POINT)
    assert value(results, "truth", target="mu(x=1, t=2)") == pytest.approx(2 * np.exp(1.5))
    assert records(results).query("target == 'x'")["estimate"].tolist() == records(run(study))["estimate"].tolist()


@pytest.mark.parametrize("x", ["uniform(0, 3)", "3 * beta(2, 2)", "linspace(0, 3)"])
def test_a_basis_keeps_its_knots_at_the_points(run, x):
    results = run(SMALL, data={"x": x, "y": "normal(x^3, 1)"}, model="y ~ bs(x, df=6)", curve={"x": [0.7, 2]})
    np.testing.assert_allclose(rows(results, "truth")["value"], [0.7**3, 8], rtol=1e-8)


def test_only_a_prediction_takes_a_variable_that_the_model_omits(run):
    study = SMALL | {"data": {"x": "normal(0, 1)", "t": "normal(0, 1)", "y": "normal(x + t, 0.1)"}, "model": "y ~ x"}
    with pytest.raises(InputError, match="'t', which the model does not use"):
        run(study, curve=POINT)
    assert value(run(study, predict={"x": [0], "t": [9]}), "miss_below") == 1


def test_a_joint_region_does_not_depend_on_the_units(run):
    data = {"u": "normal(0, 1)", "w": "normal(u, 0.5)", "y": "normal(u + w, 1)"}
    study = SMALL | {"data": data, "joint": True, "replicates": 400, "methods": ["fisher", "hc3", "jackknife"]}
    plain, scaled = run(study, model="y ~ u + w"), run(study, model="y ~ I(1e12 * u) + I(w / 1e6)")
    statistics = [records(results).query("target == '(joint)'")["estimate"] for results in (plain, scaled)]
    np.testing.assert_allclose(*statistics, rtol=1e-8)
    assert_near(scaled, "joint_coverage", 0.94, method="fisher")

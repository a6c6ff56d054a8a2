"""Scenarios that differ only in the names of `common_draws` share their random numbers."""

import numpy as np
import pytest

from helpers import assert_near
from sample_sizes import T_TEST, sample_size

MEANS = {"n": 6, "replicates": 40, "data": {"y": "normal(m, s)"}, "targets": ["mean(y)"], "methods": ["fisher"]}


def by_scenario(results, column="estimate"):
    return results.replicates().pivot(index="replicate", columns="scenario", values=column).to_numpy().T


def noise(results):
    """[scenario, replicate]."""
    m, s = (results.scenarios[name].to_numpy()[:, None] for name in "ms")
    return (by_scenario(results) - m) / s


def test_only_the_names_that_it_has_are_shared_over(run):
    grid = {"s": [1, 2], "m": [0, 5]}
    a, b, c, d = noise(run(MEANS, grid=grid, common_draws=["m"]))
    assert np.allclose(a, b) and np.allclose(c, d) and not np.isclose(a, c).any()
    a, b, *_ = noise(run(MEANS, grid=grid))
    assert not np.isclose(a, b).any()


@pytest.mark.parametrize(("names", "distinct"), [("m", 2), (["m", "s"], 1), ("scenario_name", 1)])
def test_named_scenarios(run, names, distinct):
    named = {"a": {"m": 0, "s": 1}, "b": {"m": 1, "s": 1}, "c": {"m": 0, "s": 3}}
    assert len(np.unique(noise(run(MEANS, scenarios=named, common_draws=names)).round(9), axis=0)) == distinct


def test_resamples_are_shared_too(run):
    methods = [{"bootstrap": "pairs", "resamples": 39}]
    first, second = by_scenario(run(MEANS, grid={"m": [0, 5], "s": [1]}, common_draws="m", methods=methods), "lower")
    assert np.allclose(first + 5, second)


def test_an_n_that_follows_from_the_name_does_not_keep_them_apart(run):
    results = run(MEANS, n="k", grid={"k": [99, 100], "m": [0], "s": [1]}, common_draws="k")
    assert np.corrcoef(noise(results))[0, 1] > 0.95


def test_nor_does_a_solved_value(run):
    solve = {"s": {"so_that": "s == 1 + m", "between": [0, 10]}}
    for names in (["m"], ["m", "s"]):
        assert np.allclose(*noise(run(MEANS, grid={"m": [0, 5]}, solve=solve, common_draws=names)))


def test_searches_share_them(run):
    results = run(T_TEST, grid={"effect": [0.3, 0.6], "idle": [1, 2]}, common_draws=["idle", "effect"])
    assert (results.scenarios.groupby("effect")["n"].nunique() == 1).all()
    assert_near(results, "solution", [sample_size(effect) for effect in results.scenarios["effect"]])


def test_an_effect_of_zero_keeps_the_draws_in_step(run):
    data = {"y": "m * normal(0, 1) + normal(0, 1)"}
    first, second, third = by_scenario(run(MEANS, data=data, grid={"m": [0, 1, 2]}, common_draws="m"))
    assert np.allclose(first + third, 2 * second)


def test_in_a_selection_study(run):
    study = {"study": "selection", "n": 20, "replicates": 40, "candidates": ["y ~ 1", "y ~ x"], "criteria": ["aic"]}
    data = {"x": "normal(0, 1)", "y": "normal(m, 1)"}
    assert np.allclose(*by_scenario(run(study, data=data, grid={"m": [0, 5]}, common_draws="m")))


def test_in_a_divergence_study(run):
    study = {"study": "divergence", "n": 20, "replicates": 40, "p": "normal(m, 1)", "q": "normal(m + 1, 1)"}
    assert np.allclose(*by_scenario(run(study, grid={"m": [0, 5]}, common_draws="m")))

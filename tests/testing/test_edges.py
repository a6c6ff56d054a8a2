"""Tests and their neighbours on responses that do not vary, and with keys that meet awkwardly."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import coverlab

SHIFT = {"n": 10, "data": {"z": "row % 2", "y": "normal(z, 1)"}, "model": "y ~ z", "methods": [{"test": "F"}]}


def measured(results, measure):
    return results.summary.query("measure == @measure").set_index("method")["value"]


@pytest.mark.parametrize("model", ["y ~ x", "y ~ x * z", "y ~ I(x + 1e6)"])
@pytest.mark.parametrize("constant", [1.0, 0.1, -7e8])
def test_a_constant_response_has_slopes_of_exactly_zero_and_no_test(model, constant):
    table = pd.DataFrame({"x": np.random.default_rng(1).normal(size=37), "z": np.arange(37) % 2, "y": constant})
    assert coverlab.fit(model, table).coef.tolist()[1:] in ([0], [0, 0, 0])
    assert coverlab.test(table, model=model, test="F").status == "not_estimable"


@pytest.mark.long
def test_it_does_not_matter_which_outcome_is_coded_one(tmp_path):
    """In 60% of the replicates the response does not vary."""
    methods = [{"test": "F"}, "hc3", {"name": "wild", "bootstrap": "wild", "resamples": 39}]
    methods += [{"posterior": "gaussian"}, {"name": "equations", "estimate": "coef(line, slope)", "se": "sandwich"}]
    line = {"parameters": ["a", "slope"], "equations": ["y - a - slope * z", "z * (y - a - slope * z)"]}
    study = {**SHIFT, "steps": {"line": line}, "replicates": 200, "targets": ["z"], "truth": 0, "methods": methods}
    rare, common = (
        coverlab.run({**study, "data": {"z": "row % 2", "b": "bernoulli(0.05)", "y": y}}, out=tmp_path / y, threads=1)
        for y in ("b", "1 - b")
    )
    for measure in ("coverage", "rejection", "failed"):
        assert measured(common, measure).to_dict() == pytest.approx(measured(rare, measure).to_dict(), abs=0.03)


def test_a_permutation_has_no_hypothesis_but_zero(tmp_path):
    with pytest.raises(coverlab.InputError, match="cannot test another 'hypothesis'"):
        coverlab.run({**SHIFT, "hypothesis": {"z": 1}, "methods": [{"test": "F", "permute": "z"}]}, out=tmp_path)


def test_tests_run_to_a_precision_in_their_rejection(tmp_path):
    results = coverlab.run({**SHIFT, "replicates": {"mcse": 0.01}}, out=tmp_path, threads=1)
    assert 0.007 < results.summary.query("measure == 'rejection'")["mcse"].item() <= 0.01


def test_the_null_may_be_a_list_of_means(tmp_path):
    study = {**SHIFT, "replicates": 100, "grid": {"means": [[0, 0], [0, 1]]}, "null_when": {"means": [0, 0]}}
    results = coverlab.run({**study, "data": {"z": "row % 2", "y": "normal(means[z], 1)"}}, out=tmp_path, threads=1)
    assert results.summary.query("measure == 'adjusted_power'")["scenario"].tolist() == [1]


def test_a_prior_needs_a_second_outcome():
    with pytest.raises(coverlab.InputError, match="only one outcome"):
        coverlab.estimate("mean(y)", {"y": np.zeros(10)}, bootstrap="bayesian", prior=0.5)


@pytest.mark.parametrize(
    ("terms", "hypothesis", "held"),
    [
        ("shape", 1, {"fa": 1}),
        ("rate", 2, {"fscale": 0.5}),
        ("shape + scale", {"shape": 2, "scale": 3}, None),
    ],
)
def test_the_likelihood_ratio_of_an_iid_fit_is_scipys(terms, hypothesis, held):
    y = np.random.default_rng(0).gamma(2, size=30)
    restricted = stats.gamma.fit(y, floc=0, **held) if held else (2, 0, 3)
    drop = 2 * (stats.gamma.nnlf(restricted, y) - stats.gamma.nnlf(stats.gamma.fit(y, floc=0), y))
    found = coverlab.test({"y": y}, model="y", family="gamma", test="lr", terms=terms, hypothesis=hypothesis)
    assert (found.statistic, found.p_value) == pytest.approx((drop, stats.chi2.sf(drop, 1 if held else 2)), rel=1e-6)


def test_an_iid_hypothesis_must_be_in_the_parameters_range():
    with pytest.raises(coverlab.InputError, match="'shape' must be strictly between 0 and inf"):
        coverlab.test({"y": [1, 2, 4]}, model="y", family="gamma", test="lr", terms="shape")


def t_test(data):
    return {"p_value": stats.ttest_ind(data["y"][data["z"] == 1], data["y"][data["z"] == 0]).pvalue}


def test_a_function_is_compared_with_a_test_of_the_top_model(tmp_path):
    study = {**SHIFT, "replicates": 50, "methods": [{"test": "F"}, {"name": "t", "python": t_test}], "compare_to": "t"}
    results = coverlab.run(study, out=tmp_path, threads=1)
    assert 0 < measured(results, "rejection")["t"] < 1
    assert measured(results, "rejection_difference").to_dict() == {"F": 0}


def test_a_solved_count_asks_for_a_step(tmp_path):
    study = {**SHIFT, "n": "2 * m", "solve": {"m": {"so_that": "rejection == 0.8", "between": [2, 500]}}}
    with pytest.raises(coverlab.InputError, match="Give 'm' a 'step'"):
        coverlab.run(study, out=tmp_path, threads=1)


def test_a_reference_on_a_table_needs_its_parameters():
    with pytest.raises(coverlab.InputError, match="a distribution with its parameters"):
        coverlab.test({"y": [1, 2, 4]}, statistic="mean(y)", reference="normal", tails="both")

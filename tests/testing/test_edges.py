"""Tests and their neighbours on responses that do not vary, and with keys that meet awkwardly."""

import numpy as np
import pandas as pd
import pytest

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

"""A divergence study's `estimate:` and `python:` methods, against SciPy on the same draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import coverlab
from coverlab.errors import InputError
from helpers import assert_near, records, value

STUDY = {"study": "divergence", "n": 30, "replicates": 20, "p": "gamma(4, 1)", "q": "normal(4, 2)"}
PLAIN = "mean(logp - logq)"


def of(results, method):
    found = records(results)
    return found[found["method"] == method].drop(columns="method").reset_index(drop=True)


@pytest.mark.parametrize(
    ("n", "p", "q"),
    [
        (600, "mixture([0.3, 0.7], [gamma(0.5, 1), normal(3, 1)])", "normal(2, 2)"),
        (30, "[0.2, 0.3, 0.5]", "poisson(1)"),
        (300, "gamma(0.002, 1)", "gamma(0.003, 1)"),
    ],
)
def test_they_have_the_built_in_methods_draws_and_move_none_of_their_bits(run, n, p, q):
    own = {"name": "own", "estimate": PLAIN, "se": "sd(logp - logq) / sqrt(n)"}
    alone, both = (run(STUDY, n=n, p=p, q=q, methods=[*more, "monte_carlo"]) for more in ([], [own]))
    pd.testing.assert_frame_equal(of(both, "monte_carlo"), of(alone, "monte_carlo"), check_exact=True)
    pd.testing.assert_frame_equal(of(both, "own"), of(alone, "monte_carlo"), rtol=1e-9)


def test_expressions_and_functions_against_scipy(run):
    def clipped(data, cap):
        terms = np.minimum(data["logp"] - data["logq"], cap)
        return terms.mean(), stats.sem(terms)

    methods = [
        {"name": "median", "estimate": "median(logp - logq)", "subset": "y > 2"},
        "monte_carlo",
        {"name": "clipped", "python": clipped, "with": {"cap": [0.2, 99]}},
        {"name": "boot", "python": clipped, "with": {"cap": 99}, "bootstrap": "pairs", "resamples": 49},
        {"name": "compiled boot", "estimate": PLAIN, "bootstrap": "pairs", "resamples": 49},
    ]
    results = run(STUDY, methods=methods, compare_to="monte_carlo", threads=1)
    data = coverlab.replay(run(STUDY).path, 0, 13).data
    terms = stats.gamma(4).logpdf(data["y"]) - stats.norm(4, 2).logpdf(data["y"])
    np.testing.assert_allclose(data["logp"] - data["logq"], terms, atol=1e-12)
    assert of(results, "median")["estimate"][13] == pytest.approx(np.median(terms[data["y"] > 2]))
    assert of(results, "clipped cap=0.2")["se"][13] == pytest.approx(stats.sem(np.minimum(terms, 0.2)))
    pd.testing.assert_frame_equal(of(results, "boot"), of(results, "compiled boot"), rtol=1e-9)
    assert value(results, "mse_ratio", method="clipped cap=99") == pytest.approx(1)
    assert value(results, "failed", method="median") == 0


def test_several_targets_and_a_method_that_is_added_later(tmp_path):
    study = STUDY | {"targets": ["kl", "entropy"], "replicates": 2000}
    before = of(coverlab.run(study, tmp_path), "monte_carlo")
    own = {"name": "normal", "estimate": {"entropy": "-mean(logp)"}, "se": "jackknife"}
    results = coverlab.run(study | {"methods": ["monte_carlo", own]}, tmp_path)
    pd.testing.assert_frame_equal(of(results, "monte_carlo"), before, check_exact=True)
    assert set(of(results, "normal")["target"]) == {"entropy"}
    assert_near(results, "mean", stats.gamma(4).entropy(), method="normal")


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"se": "sandwich"}, "has an 'estimate' or a 'python'"),
        ({"estimate": "mean(y)", "model": "y ~ logp"}, "fits no 'model'"),
        ({"estimate": PLAIN, "name": "monte_carlo"}, "given twice"),
        ({"estimate": "logp - logq"}, "must be one number"),
        ({"estimate": PLAIN, "bootstrap": "parametric"}, "not defined"),
    ],
)
def test_refusals(run, method, message):
    with pytest.raises(InputError, match=message):
        run(STUDY, methods=["monte_carlo", method])

"""Hellinger's distance is the root of a mean, whose estimate may be negative."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

import coverlab

STUDY = {"study": "divergence", "n": 200, "replicates": 400, "targets": ["hellinger", "kl"], "level": [0.8, 0.95]}


def of_hellinger(results, measure):
    return results.summary.query("target == 'hellinger' and measure == @measure").value.to_numpy()


def test_the_limits_are_the_roots_of_those_for_the_square(tmp_path):
    results = coverlab.run(STUDY | {"p": "normal(0, 1)", "q": "normal(0.05, 1)"}, tmp_path, progress=False)
    records = results.replicates().query("target == 'hellinger' and level == 0.95").sort_values("replicate")
    assert (records.status == "ok").all()
    assert_allclose(of_hellinger(results, "coverage"), [0.8, 0.95], atol=0.06)
    for replicate in (records.estimate.argmin(), records.estimate.argmax()):
        y = coverlab.replay(tmp_path, 0, int(replicate)).data.y
        terms = 1 - np.sqrt(stats.norm.pdf(y, 0.05) / stats.norm.pdf(y))
        squares = terms.mean() + stats.norm.ppf([0.5, 0.025, 0.975]) * stats.sem(terms)
        found = records.iloc[replicate][["estimate", "lower", "upper"]].to_numpy(float)
        assert_allclose(found, np.sqrt(np.maximum(squares, 0)), rtol=1e-8)


def test_equal_distributions_are_covered_whatever_the_rounding(tmp_path):
    results = coverlab.run(STUDY | {"p": "gamma(1, 2)", "q": "exponential(2)"}, tmp_path, progress=False)
    assert (of_hellinger(results, "coverage") == 1).all()
    assert (of_hellinger(results, "rejection") == 0).all()

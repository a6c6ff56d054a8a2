"""The Bayesian bootstrap with a prior, whose shares have beta distributions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import coverlab
from helpers import assert_near, records

PRIOR = {"bootstrap": "bayesian", "prior": 0.5, "resamples": 99_999}


def assert_tails(limits, law, resamples=99_999):
    assert np.allclose(law.cdf(limits), [0.025, 0.975], rtol=0, atol=4 * np.sqrt(0.025 / resamples))


@pytest.mark.parametrize(
    ("table", "share", "more", "counts"),
    [
        ({"y": [0, 0, 1, 2, 2, 2]}, "mean(y == 2)", {}, (3.5, 4)),
        ({"y": [0, 0, 1, 2, 2, 2]}, "mean(y >= 3)", {"outcomes": [0, 1, 2, 3, 4]}, (1, 7.5)),
        ({"y": [0, 0, 1, 2, 2, 2]}, "mean(y == 2)", {"subset": "y > 0"}, (3.5, 1.5)),
        ({"y": list("aabccc")}, "count(subset=y == 'c') / n", {"outcomes": list("abcd")}, (3.5, 4.5)),
        ({"y": pd.Categorical(list("aabccc"), list("abcd"))}, "mean(y == 'c')", {"outcomes": list("abcd")}, (3.5, 4.5)),
    ],
)
def test_on_a_table(table, share, more, counts):
    found = coverlab.estimate(share, table, **PRIOR, **more)
    assert_tails([found.lower, found.upper], stats.beta(*counts))
    assert found.estimate == coverlab.estimate(share, table, subset=more.get("subset", "1")).estimate


def test_of_a_model():
    fit = coverlab.fit("y ~ 1", {"y": [0, 1, 1, 0, 0, 0]}, family="logistic")
    assert_tails(1 / (1 + np.exp(-fit.interval(PRIOR).iloc[0, 2:])), stats.beta(2.5, 4.5))


def test_in_a_study_unseen_outcomes_count(run):
    data = {"y": "binomial(5, 0.1)", "any": "y > 0", "seen": "bernoulli(0.8)"}
    study = {"n": 8, "replicates": 24, "data": data, "subset": "seen", "targets": ["logit(mean(y > 0))"], "truth": 0}
    results = run(study, methods=[PRIOR])
    kept = records(results)
    assert set(kept["status"]) == {"ok", "boundary"}
    for replicate in (kept["status"].tolist().index(status) for status in ("ok", "boundary")):
        y = coverlab.replay(results.path, 0, replicate).data.query("seen == 1")["y"]
        limits = kept.loc[replicate, ["lower", "upper"]].astype(float)
        assert_tails(1 / (1 + np.exp(-limits)), stats.beta((y > 0).sum() + 2.5, (y == 0).sum() + 0.5))


def test_jeffreys_interval_has_its_exact_coverage(run):
    k = np.arange(21)
    lower, upper = stats.beta.ppf([[0.025], [0.975]], k + 0.5, 20.5 - k)
    exact = stats.binom.pmf(k, 20, 0.3) @ ((lower <= 0.3) & (upper >= 0.3))
    study = {"n": 20, "replicates": 2000, "data": {"y": "bernoulli(0.3)"}, "targets": ["mean(y)"]}
    assert_near(run(study, methods=[PRIOR | {"resamples": 1999}]), "coverage", exact)


@pytest.mark.parametrize(
    ("target", "more", "message"),
    [
        ("cor(x, y)", {}, "one variable"),
        ("mean(k)", {}, "possible outcomes"),
        ("mean(x)", {}, "possible outcomes"),
        ("mean(y)", {"bootstrap": "pairs"}, "bayesian bootstrap"),
        ("mean(y)", {"interval": "bca"}, "percentile"),
        ("mean(y)", {"prior": 0}, "above 0"),
    ],
)
def test_refusals(target, more, message):
    data = {"x": "uniform(0, 1)", "y": "bernoulli(0.3)", "k": "poisson(2)"}
    with pytest.raises(coverlab.InputError, match=message):
        coverlab.check({"n": 9, "data": data, "targets": [target], "methods": [PRIOR | more]})

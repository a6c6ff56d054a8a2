"""The calibrated interval, against double bootstraps in NumPy with their own random numbers."""

import numpy as np
import pandas as pd
import pytest

import coverlab
from helpers import records

RNG = np.random.default_rng(3)
Y = RNG.exponential(size=15) ** 1.5
B, INNER, LEVEL = 5999, 199, 0.7


def calibrated(statistic, resample, sample):
    """`resample(samples [..., n])` gives one of each."""
    outer = resample(np.tile(sample, (B, 1)))
    draws, inner = statistic(outer), statistic(resample(np.repeat(outer[:, None], INNER, axis=1)))
    distances = inner - statistic(sample)
    shares = ((distances < -1e-9).sum(1) + (abs(distances) <= 1e-9).sum(1) / 2 + 0.5) / (INNER + 1)
    return np.quantile(shares, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]), draws


def with_replacement(samples):
    return np.take_along_axis(samples, RNG.integers(samples.shape[-1], size=samples.shape), -1)


def with_signs(samples):
    mean = samples.mean(-1, keepdims=True)
    return mean + (samples - mean) * RNG.choice([-1, 1], samples.shape)


def assert_same(limits, tails, draws):
    """Each limit's tail is the oracle's, to four errors of the two quantiles that lie behind each side."""
    for limit, tail in zip(limits, tails, strict=True):
        allowed = 4 * np.sqrt(4 * tail * (1 - tail) / B) + 1 / INNER
        assert np.mean(draws < limit - 1e-9) - allowed < tail < np.mean(draws <= limit + 1e-9) + allowed


KEYS = {"interval": "calibrated", "resamples": B, "level": LEVEL}


@pytest.mark.parametrize(
    ("written", "statistic"),
    [
        ("var(y)", lambda y: y.var(-1, ddof=1)),
        ("quantile(y, 0.4) + mean(y)", lambda y: np.quantile(y, 0.4, axis=-1) + y.mean(-1)),
        ("mean((y - mean(y))^2)", lambda y: y.var(-1)),
    ],
)
def test_rows(written, statistic):
    found = coverlab.estimate(written, {"y": Y}, bootstrap="pairs", **KEYS)
    tails, draws = calibrated(statistic, with_replacement, Y)
    assert_same([found.lower, found.upper], tails, draws)
    assert written.startswith("quantile") or tails[1] > 0.93  # so the percentile interval would fail this


def test_unequal_clusters():
    table = pd.DataFrame({"y": Y, "id": [0, 0, 0, 1, 2, 2, 3, 4, 4, 5, 6, 7, 7, 8, 9]})
    sums = (table.assign(squares=Y**2, size=1).groupby("id").sum()).to_numpy().T

    def variance(ids):
        total, squares, size = (column[ids].sum(-1) for column in sums)
        return squares / size - (total / size) ** 2

    found = coverlab.estimate("mean(y^2) - mean(y)^2", table, cluster="id", bootstrap="cluster", **KEYS)
    assert_same([found.lower, found.upper], *calibrated(variance, with_replacement, np.arange(10)))


def test_new_responses():
    found = coverlab.fit("y ~ 1", {"y": Y}).interval(bootstrap="wild", **KEYS)
    assert_same(found.iloc[0, 2:], *calibrated(lambda y: y.mean(-1), with_signs, Y))


@pytest.mark.long
def test_rows_that_the_analyst_lacks_are_never_drawn(run):
    method = {"bootstrap": "pairs", "interval": "calibrated", "resamples": B}
    study = {"n": 24, "replicates": 2, "data": {"y": "exponential(1)^1.5", "seen": "bernoulli(0.6)"}, "subset": "seen"}
    results = run(study, targets=["var(y)"], truth=1, methods=[method], level=LEVEL)
    data, record = coverlab.replay(results.path, 0, 1).data, records(results).iloc[1]
    oracle = calibrated(lambda y: y.var(-1, ddof=1), with_replacement, data["y"][data["seen"] == 1].to_numpy())
    assert_same(record[["lower", "upper"]], *oracle)


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"inner": 99}, "'inner' goes with"), ({"interval": "calibrated", "bootstrap": "bayesian"}, "use pairs")],
)
def test_refusals(keys, message):
    with pytest.raises(coverlab.InputError, match=message):
        coverlab.bootstrap("mean(y)", {"y": Y}, **keys)

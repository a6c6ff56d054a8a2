"""Every scheme against the variance that theory gives it, and every interval against its formula in the draws.

A new one needs an entry in `VARIANCES` or `LIMITS`.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import coverlab
from coverlab.inference.draws import INTERVALS
from coverlab.inference.schemes import SCHEMES

RNG = np.random.default_rng(12)
N, SIZE = 48, 4
Y = RNG.exponential(size=N) + np.repeat(RNG.normal(size=N // SIZE), SIZE)
TABLE = pd.DataFrame({"y": Y, "id": np.arange(N) // SIZE})
E = Y - Y.mean()
OF_ROWS, OF_CLUSTERS = (E**2).sum() / N**2, (E.reshape(-1, SIZE).sum(1) ** 2).sum() / N**2
IN_BLOCKS = np.convolve(E, np.ones(4) / 4, "valid")
"""The means of the moving blocks, of which a resample has 12."""

VARIANCES = {
    "pairs": OF_ROWS,
    "cluster": OF_CLUSTERS,
    "bayesian": OF_ROWS * N / (N + 1),
    "block": IN_BLOCKS.var() / 12 + IN_BLOCKS.mean() ** 2,
    "parametric": OF_ROWS,
    "residual": OF_ROWS * N / (N - 1),
    "wild": OF_ROWS,
    "wild_cluster": OF_CLUSTERS,
}
"""Of a resample's mean, exactly."""


def quantiles(draws, tails):
    return np.quantile(draws, tails, method="weibull")


ACCELERATION = (E**3).sum() / (6 * (E**2).sum() ** 1.5)


def bca(draws, tails, acceleration=ACCELERATION):
    bias, z = stats.norm.ppf(np.mean(draws < Y.mean())), stats.norm.ppf(tails)
    return quantiles(draws, stats.norm.cdf(bias + (bias + z) / (1 - acceleration * (bias + z))))


def pivots(draws):
    """With signs for weights, a resample's residuals have the squares of the sample's less those of its shift."""
    shifts = draws - Y.mean()
    return shifts / np.sqrt(OF_ROWS - shifts**2 / N)


LIMITS = {
    "percentile": quantiles,
    "basic": lambda draws, tails: 2 * Y.mean() - quantiles(draws, tails[::-1]),
    "normal": lambda draws, tails: Y.mean() + stats.norm.ppf(tails) * draws.std(ddof=1),
    "bc": lambda draws, tails: bca(draws, tails, 0),
    "bca": bca,
    "studentized": lambda draws, tails: Y.mean() - np.sqrt(OF_ROWS) * quantiles(pivots(draws), tails[::-1]),
    "symmetric": lambda draws, tails: (
        Y.mean() + np.sqrt(OF_ROWS) * quantiles(abs(pivots(draws)), tails[1] - tails[0]) * np.array([-1, 1])
    ),
}
"""For the wild bootstrap of the mean."""


def test_every_scheme_and_interval_has_an_oracle():
    """That of the calibrated interval is in test_double_bootstrap.py."""
    assert VARIANCES.keys() == SCHEMES.keys() and LIMITS.keys() == INTERVALS.keys() - {"calibrated"}


@pytest.mark.parametrize("name", SCHEMES)
def test_the_variance_of_a_scheme(name):
    resamples, cluster = 200_000, "id" if SCHEMES[name].by_cluster else None
    draws = coverlab.fit("y ~ 1", TABLE, cluster=cluster).interval(bootstrap=name, resamples=resamples).draws
    squares = (draws["Intercept"] - Y.mean()) ** 2
    assert abs(squares.mean() - VARIANCES[name]) < 4 * squares.std() / np.sqrt(resamples)


@pytest.mark.parametrize("level", [0.9, 0.3])
@pytest.mark.parametrize("name", LIMITS)
def test_the_limits_of_an_interval(name, level):
    interval = coverlab.fit("y ~ 1", TABLE).interval(bootstrap="wild", interval=name, resamples=500, level=level)
    expected = LIMITS[name](interval.draws["Intercept"].to_numpy(), np.array([1 - level, 1 + level]) / 2)
    np.testing.assert_allclose(interval.loc["Intercept", ["lower", "upper"]], expected, rtol=1e-9)


def test_a_resample_of_unequal_clusters_is_studentized_by_its_own_rows():
    """There are so few resamples of three clusters that each can be fitted by itself."""
    table = TABLE.iloc[:21].assign(id=np.repeat([0, 1, 2], [2, 4, 15]))
    fit, groups = coverlab.fit("y ~ 1", table, cluster="id"), [group["y"] for _, group in table.groupby("id")]
    resamples = [np.concatenate([a, b, c]) for a in groups for b in groups for c in groups]
    pivots = [(y.mean() - fit.coef.iloc[0]) / stats.sem(y) for y in resamples]
    interval = fit.interval(bootstrap="cluster", interval="studentized", se="fisher", level=0.99, resamples=9999)
    expected = fit.coef.iloc[0] - stats.sem(table["y"]) * np.array([max(pivots), min(pivots)])
    np.testing.assert_allclose(interval.loc["Intercept", ["lower", "upper"]], expected, rtol=1e-8)


def test_the_units_of_a_clustered_table_are_its_clusters():
    fit = coverlab.fit("y ~ 1", TABLE, cluster="id")
    np.testing.assert_array_equal(fit.interval(bootstrap="pairs"), fit.interval(bootstrap="cluster"))

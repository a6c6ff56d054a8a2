"""What resamples cannot tell: tails beyond the draws, and variances that are only rounding."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import coverlab
from coverlab import InputError
from helpers import assert_near, records, value

RNG = np.random.default_rng(1)
GROUPS = np.repeat(np.arange(30), 20)
CLUSTERED = pd.DataFrame({"g": GROUPS, "y": RNG.normal(size=30)[GROUPS] + 0.3 * RNG.normal(size=600)})
SMALL = {"x": np.linspace(1, 2, 12), "y": RNG.lognormal(size=12)}
NORMAL_MEAN = {"n": 10, "data": {"y": "normal(0, 1)"}, "model": "y ~ 1"}


@pytest.mark.parametrize("concentration", [0.5, 1, 4])
def test_the_bayesian_bootstrap_weights_whole_clusters(concentration):
    means = CLUSTERED.groupby("g").y.mean()
    options = {"bootstrap": "bayesian", "concentration": concentration, "resamples": 20_000}
    exact = np.sqrt(means.var(ddof=0) / (30 * concentration + 1))  # of a Dirichlet-weighted mean
    assert coverlab.bootstrap("mean(y)", CLUSTERED, cluster="g", **options).se == pytest.approx(exact, rel=0.02)
    assert coverlab.fit("y ~ 1", CLUSTERED, cluster="g").se(options).item() == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize("interval", ["bca", "studentized"])
@pytest.mark.parametrize("scheme", ["pairs", "bayesian"])
def test_every_interval_of_a_clustered_statistic_respects_the_clusters(scheme, interval):
    found = coverlab.bootstrap("mean(y)", CLUSTERED, interval, cluster="g", bootstrap=scheme)
    assert found.upper - found.lower == pytest.approx(4 * CLUSTERED.groupby("g").y.mean().sem(), rel=0.15)


def test_a_method_that_is_switched_off_is_refused():
    with pytest.raises(InputError, match="names no method"):
        coverlab.fit("y ~ x", SMALL).interval({"likelihood_ratio": False})


@pytest.mark.long
@pytest.mark.parametrize(("level", "count"), [(0.95, 999), (0.998, 999), (0.999, 1999), (0.9999, 19_999)])
def test_the_default_draws_resolve_the_level(level, count):
    fit = coverlab.fit("y ~ x", SMALL)
    assert len(coverlab.bootstrap("mean(y)", SMALL, level=level).draws) == count
    for found in (fit.interval({"bootstrap": "wild"}, level), fit.interval({"posterior": "gaussian"}, level, "exp(x)")):
        assert len(found.draws) == count and np.isfinite(found).all(axis=None)


@pytest.mark.long
def test_an_exact_bootstrap_covers_at_an_extreme_level(run):
    results = run(NORMAL_MEAN, replicates=400, level=[0.998, 0.9999], methods=[{"bootstrap": "parametric", "sigma": 1}])
    assert_near(results, "width", 2 * 4.02 / np.sqrt(10), 0.002, level=0.9999)  # the mean range of 19,999 normals
    with pytest.raises(InputError, match="needs 19,999,999"):
        run(NORMAL_MEAN, replicates=8, level=0.9999999, methods=[{"bootstrap": "pairs"}])


@pytest.mark.parametrize("interval", ["percentile", "basic", "bca", "studentized"])
def test_a_tail_beyond_the_draws_has_an_infinite_limit(interval):
    few, enough = (coverlab.bootstrap("mean(y)", SMALL, interval, 19, level) for level in (0.95, 0.9))
    assert (few.lower, few.upper, few.status) == (-np.inf, np.inf, "ok")
    assert np.isfinite([enough.lower, enough.upper]).all()


def test_an_adjusted_tail_beyond_the_draws_is_marked():
    skewed = {"y": [*np.linspace(0, 1, 19), 50]}
    few, many = (coverlab.bootstrap("mean(y)", skewed, "bca", count) for count in (199, 99_999))
    assert (few.status, few.upper, many.status) == ("boundary", few.draws.max(), "ok")


def test_limits_do_not_cross_at_a_tiny_level(run):
    methods = [{"bootstrap": "pairs", "interval": ["percentile", "bca", "studentized"], "resamples": 100}, "fisher"]
    frame = records(run(NORMAL_MEAN, replicates=200, level=1e-17, methods=[*methods, "likelihood_ratio"]))
    assert (frame.lower <= frame.upper).all()


@pytest.mark.parametrize("shift", [0.1, 1e7])
@pytest.mark.parametrize(
    "method",
    [
        *("cr1", "cr2", "cr3"),
        *({"bootstrap": "wild_cluster", "interval": name} for name in ("percentile", "normal", "studentized")),
        {"bootstrap": "wild_cluster", "interval": "studentized", "se": "hc0"},
        {"bootstrap": "bayesian"},
        {"bootstrap": "cluster"},
    ],
    ids=str,
)
def test_clusters_whose_scores_are_zero_give_no_variance(method, shift):
    data = {"g": list("aaabbbccc"), "y": shift + 0.7 * np.array([1, 2, 4, 3, 5, 6, 2, 8, 7])}
    found = coverlab.fit("y ~ g", data, cluster="g").interval(method)
    assert set(found.status) <= {"not_estimable", "degenerate"} and found.se.isna().all()


@pytest.mark.parametrize("method", ["cr0", "cr2", {"bootstrap": "bayesian"}], ids=str)
def test_scores_that_are_zero_to_convergence_give_no_variance(method):
    data = {"g": list("aaabbbccc"), "y": [1, 2, 4, 3, 5, 6, 2, 8, 7]}
    assert coverlab.fit("y ~ g", data, "poisson", cluster="g").se(method).isna().all()


@pytest.mark.parametrize("method", ["hc0", "jackknife", {"bootstrap": "wild"}, {"bootstrap": "bayesian"}], ids=str)
def test_a_group_with_no_residuals_loses_only_its_own_variance(method):
    found = coverlab.fit("y ~ g", {"g": list("aaabbb"), "y": [0.1, 0.1, 0.1, 0.3, 0.7, 1.9]}).interval(method)
    assert np.isnan(found.se.iloc[0]) and list(found.status == "ok") == [False, True]


def test_statistics_that_vary_only_by_rounding():
    centred = CLUSTERED.assign(y=CLUSTERED.y - CLUSTERED.groupby("g").y.transform("mean"))
    assert coverlab.bootstrap("mean(y)", centred, cluster="g").status == "degenerate"
    assert coverlab.bootstrap("cor(y, 3 * y + 0.1)", SMALL).status == "degenerate"
    for statistic in ("mean(y)", "quantile(y, 0.37)"):  # data that do not vary really have no error
        found = coverlab.bootstrap(statistic, {"y": [0.1] * 12}, bootstrap="bayesian")
        assert (found.se, found.status) == (0, "ok")


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e-158, 1e-100, 1e100, 1e152, 1e170])
def test_data_of_an_extreme_scale_give_the_right_error_or_a_status(scale):
    def errors(x, y):
        data = {"x": x * SMALL["x"], "y": y * SMALL["y"]}
        fit = coverlab.fit("y ~ x", data)
        slopes = [fit.se(method).iloc[1] * (x / y) for method in ("fisher", "hc3", {"bootstrap": "wild"})]
        statistics = [coverlab.bootstrap(name, data).se / y for name in ("mean(y)", "sd(y)", "median(y)")]
        return np.array([*slopes, *statistics, coverlab.fit("y", data).se().iloc[0] / y])

    right = errors(1, 1)
    for found in (errors(1, scale), errors(scale, 1)):
        assert_allclose(np.where(np.isnan(found), right, found), right, rtol=1e-8)
        assert np.isfinite(found).all() or not 1e-120 < scale < 1e120


def test_a_study_of_tiny_data_fails_openly(run):
    results = run(NORMAL_MEAN, replicates=16, data={"y": "normal(0, 1e-170)"}, truth=0, methods=["fisher"])
    assert value(results, "failed") == 1

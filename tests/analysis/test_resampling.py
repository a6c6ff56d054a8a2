import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import coverlab

RNG = np.random.default_rng(5)
DATA = pd.DataFrame({"x": np.linspace(0, 3, 41), "id": np.arange(41) % 9})
DATA["y"] = np.exp(DATA.x / 3) * RNG.gamma(3, size=41)
X = np.c_[np.ones(41), DATA.x]


@pytest.fixture(scope="module")
def fit():
    return coverlab.fit("y ~ x", DATA, cluster=None)


STATISTICS = {
    "mean(y)": lambda x, y, axis: y.mean(axis),
    "sd(y) / mean(y)": lambda x, y, axis: y.std(axis, ddof=1) / y.mean(axis),
    "cor(x, y)": lambda x, y, axis: stats.pearsonr(x, y, axis=axis).statistic,
    "quantile(y, 0.33) - median(x)": lambda x, y, axis: np.quantile(y, 0.33, axis) - np.median(x, axis),
}


@pytest.mark.parametrize("interval", ["percentile", "basic", "bca"])
@pytest.mark.parametrize("statistic", STATISTICS)
def test_agrees_with_scipy(statistic, interval):
    found = coverlab.bootstrap(statistic, DATA, interval, 40_000)
    theirs = stats.bootstrap(
        (DATA.x, DATA.y), STATISTICS[statistic], paired=True, n_resamples=40_000, method=interval, rng=1
    )
    assert found.estimate == pytest.approx(STATISTICS[statistic](DATA.x.to_numpy(), DATA.y.to_numpy(), 0), rel=1e-12)
    assert stats.ks_2samp(found.draws.round(9), theirs.bootstrap_distribution.round(9)).pvalue > 1e-3
    # A tail quantile's error is about 0.02 standard errors in each, and more where BCa moves it outward.
    assert_allclose([found.lower, found.upper], theirs.confidence_interval, atol=0.15 * found.se)


def test_limits_are_order_statistics_and_intervals_share_their_resamples():
    percentile, basic, normal, studentized = (
        coverlab.bootstrap("mean(y)", DATA, name) for name in ("percentile", "basic", "normal", "studentized")
    )
    ordered, centre = np.sort(percentile.draws), percentile.estimate
    assert (percentile.lower, percentile.upper) == (ordered[24], ordered[974])
    assert_allclose([basic.lower, basic.upper], 2 * centre - ordered[[974, 24]])
    assert normal.upper == pytest.approx(centre + stats.norm.ppf(0.975) * ordered.std(ddof=1))
    assert studentized.se == pytest.approx(DATA.y.std(ddof=0) / np.sqrt(41))
    few = coverlab.bootstrap("mean(y)", DATA, resamples=100)
    assert few.lower == pytest.approx(np.quantile(few.draws, 0.025, method="weibull"))
    assert_allclose(coverlab.fit("y ~ 1", DATA).interval(bootstrap="pairs").draws.iloc[:, 0], percentile.draws)
    assert_allclose(
        coverlab.fit("y ~ 1", DATA).interval(bootstrap="pairs", interval="studentized").iloc[0, 2:],
        [studentized.lower, studentized.upper],
    )


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (0.1, 0.3), (1e6, 7)])
def test_bca_counts_ties_one_half(shift, scale):
    found = coverlab.bootstrap("mean(y)", {"y": shift + scale * np.repeat([0, 1], 5)}, "bca", 20_000)
    assert_allclose([found.lower, found.upper], shift + scale * np.array([0.2, 0.8]))


@pytest.mark.parametrize(
    ("statistic", "y"), [("mean(y)", [2.5] * 12), ("mean(y)", [0.1] * 12), ("median(y)", [1, 2, 3, 3, 3, 3, 3, 5, 9])]
)
def test_a_degenerate_bca_is_flagged(statistic, y):
    found = coverlab.bootstrap(statistic, {"y": y}, "bca")
    assert found.status == "degenerate" and np.isnan(found.lower) and found.estimate == pytest.approx(np.median(y))


def test_constant_resamples_make_a_studentized_limit_infinite():
    found = coverlab.bootstrap("mean(y)", {"y": [0] * 7 + [1]}, "studentized", 20_000)
    assert found.upper == np.inf and found.failed_resamples / 20_000 == pytest.approx(0.344, abs=0.014)


def test_rank_deficient_resamples_are_counted():
    fit = coverlab.fit("y ~ x", {"x": [0] * 8 + [1] * 2, "y": [1, 2, 3, 2, 1, 3, 2, 2, 11, 13]})
    found = fit.interval(bootstrap="pairs", resamples=20_000)
    assert found.failed_resamples["x"] == found.draws["x"].isna().sum() == pytest.approx(2148, abs=200)
    assert found.draws["x"].dropna().between(8 - 1e-9, 12 + 1e-9).all()
    assert_allclose(found.loc["x", ["estimate", "lower", "upper"]], [10, 8.667, 11.333], atol=0.1)


def test_a_tiny_concentration_gives_weights_that_sum_to_one():
    data = {"y": [1, 0, 0, 0, 0, 0, 0, 0]}  # eight rows at 1e-4 group into the concentrations 1e-4 and 7e-4
    found = coverlab.bootstrap("mean(y)", data, resamples=20_000, bootstrap="bayesian", concentration=1e-4)
    assert (
        found.draws.min() >= -1e-12
        and found.draws.max() <= 1 + 1e-12
        and found.draws.mean() == pytest.approx(0.125, abs=0.01)
    )


@pytest.mark.parametrize(
    ("options", "divisor"),
    [({}, 41), ({"bootstrap": "bayesian"}, 42), ({"bootstrap": "bayesian", "concentration": 4}, 165)],
)
def test_the_variance_of_weights(options, divisor):
    found = coverlab.bootstrap("mean(y)", DATA, resamples=400_000, **options)
    assert found.se**2 == pytest.approx(DATA.y.var(ddof=0) / divisor, rel=0.01)


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({"bootstrap": "parametric"}, {"se": "fisher", "variance": "ml"}),
        ({"bootstrap": "parametric", "sigma": 2}, {"se": "fisher", "sigma": 2}),
        ({"bootstrap": "residual"}, "fisher"),
        *(({"bootstrap": "wild", "weights": name}, "hc0") for name in ("rademacher", "mammen", "webb")),
        ({"bootstrap": "wild_cluster"}, "cr0"),
    ],
)
def test_schemes_have_the_variance_that_theory_gives(options, method):
    fit = coverlab.fit("y ~ x", DATA, cluster="id")
    found = fit.interval(options, resamples=100_000)
    assert_allclose(found.se, fit.se(method), rtol=0.01)
    assert_allclose((found.draws.mean() - fit.coef) / found.se, 0, atol=0.015)


def test_the_cluster_bootstrap_draws_whole_clusters():
    sums = DATA.groupby("id").y.agg(["sum", "size"]).to_numpy()[RNG.integers(9, size=(20_000, 9))].sum(1)
    assert (
        stats.ks_2samp(
            coverlab.bootstrap("mean(y)", DATA, resamples=20_000, cluster="id").draws, sums[:, 0] / sums[:, 1]
        ).pvalue
        > 1e-3
    )


@pytest.mark.long
@pytest.mark.parametrize("family", ["poisson", "gamma", "logistic", "negative_binomial"])
def test_other_families_resample_to_their_standard_errors(family):
    x = RNG.normal(size=1500)
    y = {
        "poisson": RNG.poisson(np.exp(x / 3)),
        "gamma": RNG.gamma(2, np.exp(x / 3)),
        "logistic": RNG.random(1500) < 0.4,
    }
    fit = coverlab.fit("y ~ x", {"x": x, "y": y.get(family, RNG.negative_binomial(2, 0.4, 1500))}, family)
    known = {"variance": "ml"} if family == "gamma" else {}
    assert_allclose(fit.interval(bootstrap="parametric", resamples=1500).se, fit.se("fisher", **known), rtol=0.08)
    assert_allclose(fit.interval(bootstrap="pairs", resamples=1500).se, fit.se("sandwich"), rtol=0.08)


def test_the_posterior_by_its_formula(fit):
    prior = np.array([[2, 0.5], [0.5, 1]])
    inverse = np.linalg.inv(X.T @ X + 1.5**2 / 0.3 * np.linalg.inv(prior))
    found = fit.interval(posterior="gaussian", tau=0.3, sigma=1.5, prior_covariance=prior, draws=50_000)
    assert_allclose([found.estimate, found.se], [inverse @ X.T @ DATA.y, 1.5 * np.sqrt(inverse.diagonal())], rtol=1e-10)
    assert_allclose(found.draws.cov(), 1.5**2 * inverse, rtol=0.04)
    curved = fit.interval(
        posterior="gaussian", tau=0.3, sigma=1.5, prior_covariance=prior, draws=50_000, targets="exp(x)"
    )
    assert_allclose(np.log(curved.iloc[0, 2:]), found.iloc[1, 2:], atol=0.05 * found.se.x)


def test_the_posterior_tends_to_least_squares(fit):
    at = {"x": [0, 1.5]}
    assert_allclose(fit.band(at, posterior="gaussian"), fit.band(at, "fisher"), rtol=1e-10)
    assert_allclose(
        fit.band(at, posterior="gaussian", tau=1e12),
        fit.band(at, "fisher", variance="ml", reference="normal"),
        rtol=1e-9,
    )
    assert_allclose(fit.predict(at, posterior="gaussian"), fit.predict(at, "fisher"), rtol=1e-10)
    assert fit.band(at, posterior="gaussian", draws=200_000).draws.std().iloc[0] == pytest.approx(
        fit.band(at).se.iloc[0] * np.sqrt(39 / 37), rel=0.008
    )
    one = coverlab.fit("z ~ 1", {"z": [3.0]}).interval(posterior="gaussian", tau=4, sigma=1)
    assert_allclose(one.iloc[0, :2], [3 / 1.25, 1.25**-0.5])


def test_plug_in_limits_are_the_fitted_quantiles():
    fit = coverlab.fit("y ~ x", DATA, "gamma")
    found, shape = fit.predict({"x": [1]}).iloc[0], fit.parameters["shape"]
    assert_allclose([found.lower, found.upper], stats.gamma(shape, scale=found.estimate / shape).ppf([0.025, 0.975]))


@pytest.mark.parametrize("scheme", ["wild", "wild_cluster", "parametric"])
def test_new_responses_without_refits_give_the_refits_estimates(scheme):
    """With weights, each resample is fitted."""
    table, cluster = DATA.assign(one=1.0), "id" if scheme == "wild_cluster" else None
    linear, refitted = (
        coverlab.fit("y ~ x", table, cluster=cluster, weights=weights).interval(bootstrap=scheme, resamples=39).draws
        for weights in (None, "one")
    )
    assert_allclose(linear, refitted, rtol=1e-10)


@pytest.mark.parametrize(("family", "far"), [("logistic", 16), ("probit", 6), ("cloglog", 2.2)])
def test_a_refit_that_starts_far_along_a_plateau_is_separated(family, far):
    """The last row is a certain event. A resample with no other row of its group has no estimate for z."""
    x, y = np.linspace(-1, 1, 16), [0, 0, 0, 0, 0, 1, 0, 0, 1, 1, 0, 1, 1, 1, 1, 1]
    table = pd.DataFrame({"x": [*x, *x, -0.5, 0.2, far], "z": [0] * 32 + [1] * 3, "y": [*y, *y, 1, 0, 1]})
    draws = coverlab.fit("y ~ x + z", table, family=family).interval(bootstrap="pairs").draws
    has_one_outcome = np.zeros(len(draws), bool)
    for outcome in (0, 1):
        has_one_outcome |= coverlab.bootstrap(f"sum(z * (y == {outcome}))", table).draws == 0
    assert has_one_outcome.any() and np.isnan(np.asarray(draws)[has_one_outcome]).all()
    has_both_near = coverlab.bootstrap("sum(z * (x < 0)) * sum(z * (y == 0))", table).draws > 0
    assert np.isfinite(np.asarray(draws)[has_both_near]).mean() > 0.97  # x alone separates a few

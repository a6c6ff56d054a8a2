"""Replicates that are hard for a method stay in its coverage: separation, no events, and groups that do not vary."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import coverlab
from helpers import assert_near, value

HALF_CRITICAL = stats.chi2.ppf(0.95, 1) / 2
LOGLIKS = {
    "logistic": lambda y, eta: special.log_expit((2 * y - 1) * eta),
    "probit": lambda y, eta: special.log_ndtr((2 * y - 1) * eta),
    "poisson": lambda y, eta: y * eta - np.exp(np.minimum(eta, 700)),
}


def profile(family, x, y, slope):
    """With the slope held, the highest log-likelihood."""
    centre = -slope * np.median(x)
    return -optimize.minimize_scalar(lambda a: -LOGLIKS[family](y, a + slope * x).sum(), (centre - 1, centre)).fun


@pytest.mark.parametrize(
    ("family", "x", "y", "far"),
    [
        ("logistic", [0] * 6 + [1] * 4, [0, 1, 0, 0, 1, 0, 1, 1, 1, 1], 40),
        ("probit", [0] * 6 + [1] * 4, [0, 1, 0, 0, 1, 0, 1, 1, 1, 1], 12),
        ("logistic", [1, 2, 3, 4, 5, 6, 7, 8], [0, 0, 0, 0, 1, 1, 1, 1], 100),
        ("logistic", [1, 2, 3, 4.499, 4.501, 6, 7, 8], [1, 1, 1, 1, 0, 0, 0, 0], -5e4),
        ("poisson", [0] * 4 + [1] * 4, [3, 1, 4, 2, 0, 0, 0, 0], -40),
    ],
)
def test_a_separated_slope_has_a_half_line(family, x, y, far):
    x, y = np.array(x, float), np.array(y, float)
    interval = coverlab.fit("y ~ x", {"x": x, "y": y}, family=family).interval("likelihood_ratio")
    finite, infinite = interval.loc["x", ["lower", "upper"] if far > 0 else ["upper", "lower"]]
    assert interval.status["x"] == "boundary" and np.isnan(interval.loc["x", "estimate"])
    assert infinite == np.sign(far) * np.inf
    assert profile(family, x, y, far) - profile(family, x, y, finite) == pytest.approx(HALF_CRITICAL, abs=1e-6)


def test_a_coefficient_that_separation_leaves_alone_keeps_its_interval():
    table = {"x": [0] * 6 + [1] * 4, "y": [0, 1, 0, 0, 1, 0, 1, 1, 1, 1]}
    whole = coverlab.fit("y ~ x", table, family="logistic").interval("likelihood_ratio")
    group = coverlab.fit("y ~ 1", {"y": table["y"][:6]}, family="logistic").interval("likelihood_ratio")
    np.testing.assert_allclose(whole.loc["Intercept", ["lower", "upper"]], group.iloc[0, 2:], rtol=1e-7)


@pytest.mark.parametrize(
    ("family", "upper"), [("bernoulli", -np.expm1(-HALF_CRITICAL / 20)), ("poisson", HALF_CRITICAL / 20)]
)
def test_no_events(family, upper):
    interval = coverlab.fit("y", {"y": np.zeros(20)}, family=family).interval("likelihood_ratio")
    np.testing.assert_allclose(interval.iloc[0, 2:], [0, upper], rtol=1e-7)


def test_the_coverage_of_a_small_proportion_is_that_of_all_outcomes(run):
    events = np.arange(21)
    drops = stats.binom.logpmf(events, 20, events / 20) - stats.binom.logpmf(events, 20, 0.1)
    study = {"n": 20, "replicates": 4000, "data": {"y": "bernoulli(0.1)"}, "model": "y", "family": "bernoulli"}
    results = run(study, methods=["likelihood_ratio"])
    assert value(results, "failed") == 0
    assert_near(results, "coverage", stats.binom.pmf(events, 20, 0.1)[drops < HALF_CRITICAL].sum())


def test_separated_samples_all_have_sets(run):
    data = {"x": "normal(0, 1)", "z": "bernoulli(0.3)", "y": "bernoulli(expit(3 * x + 2 * z))"}
    study = {
        "n": 14,
        "replicates": 400,
        "data": data,
        "model": "y ~ x + z",
        "family": "logistic",
        "targets": ["x", "z"],
    }
    records = run(study, methods=["fisher", "likelihood_ratio"]).replicates()
    statuses = records.pivot(index=["replicate", "target"], columns="method", values="status")
    separated = statuses["fisher"] == "separated"
    assert separated.mean() > 0.3 and (statuses["likelihood_ratio"][separated] == "boundary").all()


def test_a_group_with_no_events_has_an_interval_of_one_point(run):
    events = np.arange(11)
    half_widths = stats.t.ppf(0.975, 18) * np.sqrt(events * (10 - events) / 1000 * 20 / 18)
    study = {"n": 20, "replicates": 2000, "data": {"g": "row > 10", "y": "bernoulli(0.1)"}, "model": "y ~ g"}
    results = run(study, targets=["Intercept"], methods=["hc1", {"bootstrap": "wild", "resamples": 99}])
    assert value(results, "failed", method="hc1") == value(results, "failed", method="wild resamples=99") == 0
    covers = abs(events / 10 - 0.1) <= half_widths
    assert_near(results, "coverage", stats.binom.pmf(events, 10, 0.1)[covers].sum(), method="hc1")


def test_the_wald_interval_for_a_proportion_covers_as_in_the_textbooks(run):
    shares = np.arange(21) / 20
    covers = abs(shares - 0.1) <= stats.norm.ppf(0.975) * np.sqrt(shares * (1 - shares) / 20)
    study = {"n": 20, "replicates": 4000, "data": {"y": "bernoulli(0.1)"}, "model": "y", "family": "bernoulli"}
    results = run(study, methods=["fisher", "sandwich"])
    assert_near(results, "coverage", stats.binom.pmf(np.arange(21), 20, 0.1)[covers].sum())
    assert_near(results, "bias", 0)


def test_a_resample_with_no_events_counts():
    table = {"y": np.arange(20) < 2}
    interval = coverlab.fit("y", table, family="bernoulli").interval(bootstrap="pairs")
    of_the_mean = coverlab.bootstrap("mean(y)", table)
    np.testing.assert_allclose(interval.iloc[0, 2:], [of_the_mean.lower, of_the_mean.upper], atol=1e-9)
    assert of_the_mean.lower == pytest.approx(0, abs=1e-12)


def test_a_replicate_with_no_events_counts_for_the_bootstrap(run):
    study = {"n": 20, "replicates": 200, "data": {"y": "bernoulli(0.1)"}, "methods": [{"bootstrap": "pairs"}]}
    fitted, of_the_mean = run(study, model="y", family="bernoulli"), run(study, targets=["mean(y)"])
    limits = [results.replicates()[["estimate", "lower", "upper"]] for results in (fitted, of_the_mean)]
    assert (limits[1]["upper"] == 0).any()
    np.testing.assert_allclose(*limits, atol=1e-8)


def test_a_poisson_group_that_is_all_ones_has_an_interval_of_one_point(run):
    events = np.arange(1, 11)
    covers = abs(np.log(events / 9)) <= stats.norm.ppf(0.975) * np.sqrt(1 / events - 0.1)
    study = {"n": 20, "replicates": 2000, "data": {"g": "row > 10", "y": "bernoulli(0.9)"}, "model": "y ~ g"}
    results = run(study, family="poisson", targets=["Intercept"], methods=["hc0"])
    assert_near(results, "coverage", stats.binom.pmf(events, 10, 0.9)[covers].sum())


def test_a_joint_region_under_separation(run):
    events, chances = np.arange(11), special.expit([0, 1.2])
    drops = [stats.binom.logpmf(events, 10, events / 10) - stats.binom.logpmf(events, 10, p) for p in chances]
    covers = 2 * np.add.outer(*drops) < stats.chi2.ppf(0.95, 2)
    exact = np.outer(*(stats.binom.pmf(events, 10, p) for p in chances))[covers].sum()
    study = {"n": 20, "replicates": 4000, "data": {"x": "row > 10", "y": "bernoulli(expit(1.2 * x))"}, "joint": True}
    results = run(study, model="y ~ x", family="logistic", methods=["likelihood_ratio"])
    assert value(results, "failed", target="(joint)") == 0
    assert_near(results, "joint_coverage", exact)


def test_limits_where_a_log_link_levels_off():
    x, y = np.arange(12.0), np.array([4.72, 2.12, 1.96, 0.53, 0.9, -1.19, -0.01, 0.13, 0.86, 0.12, 0.8, -0.5])

    def rss(slope):
        shape = np.exp(slope * x)
        return y @ y - (shape @ y) ** 2 / (shape @ shape)

    fit = coverlab.fit("y ~ x", {"x": x, "y": y}, family="gaussian_log")
    for limit in fit.interval("likelihood_ratio").loc["x", ["lower", "upper"]]:
        assert 6 * np.log(rss(limit) / rss(fit.coef["x"])) == pytest.approx(HALF_CRITICAL, abs=1e-6)
    near_zero = coverlab.fit("y ~ 1", {"y": y[3:]}, family="gaussian_log").interval("likelihood_ratio")
    upper = y[3:].mean() + y[3:].std() * np.sqrt(np.expm1(2 * HALF_CRITICAL / 9))
    np.testing.assert_allclose(near_zero.iloc[0, 2:], [-np.inf, np.log(upper)], rtol=1e-6)

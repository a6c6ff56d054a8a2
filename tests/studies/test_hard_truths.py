"""Truths that a plain quadrature gets wrong, against exact values."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from coverlab import InputError
from coverlab.data.distributions import DISTRIBUTIONS
from coverlab.data.draws import Draw
from coverlab.population.scores import at_score
from coverlab.truth import checked, computed
from helpers import assert_honest, assert_near, records, theory, value

N, U = "normal(0, 1)", "per_cluster(normal(0, 1))"


def columns(count):
    return " + ".join(f"x{k}" for k in range(1, count + 1))


@pytest.mark.parametrize(
    ("data", "expected", "precision"),
    [
        ({"g": "categorical([0.5, 1e-7, 0.4999999])", "y": "g == 1"}, 1e-7, 0),
        ({"x": N, "y": "abs(x) < 0.001"}, 2 * stats.norm.cdf(0.001) - 1, 0),
        ({"x": N, "y": "((x - 1)^2 < 1e-8) + x * normal(0, 1)"}, np.diff(stats.norm.cdf([0.9999, 1.0001]))[0], 0),
        ({"x": "uniform(0, 1000)", "y": "floor(x) == 617"}, 0.001, 0),
        ({"x": "uniform(0, 1)", "g": "categorical([0.5, x / 1000, 0.5 - x / 1000])", "y": "g == 1"}, 0.0005, 0),
        ({"x": N, "d": "bernoulli(exp(x - 15))", "y": "d * d"}, np.exp(-14.5), 0),
        ({"x": N, "z": N, "y": "abs(x - z) < 0.001"}, 2 * stats.norm(0, 2**0.5).cdf(0.001) - 1, 2e-5),
    ],
)
def test_a_rare_event_is_not_missed(data, expected, precision):
    found = theory(data, targets=["mean(y)"])
    assert abs(found.truth[0] - expected) <= 5 * found.error[0] + 1e-8 * expected and found.error[0] <= precision


def test_a_rare_event_is_in_the_variance_and_among_the_levels():
    data = {"g": "categorical([0.5, 0.0001, 0.4999])", "y": "where(g == 1, 1000, g / 2) + normal(0, 1)"}
    variance = 100 + 0.4999 + 1 - (0.1 + 0.4999) ** 2
    assert theory(data, targets=["mean(y)"]).variance.mean() == pytest.approx(variance)
    assert theory(data, model="y ~ C(g)").truth.tolist() == [0, 1000, 1]


def test_a_rare_row_of_a_resampled_table(tmp_path):
    pd.DataFrame({"x": 1000.0 * (np.arange(5000) == 2500)}).to_csv(tmp_path / "x.csv", index=False)
    covariates = {"file": str(tmp_path / "x.csv"), "sample": "resample"}
    data = {"d": "bernoulli(0.5)", "y": "normal(d * d + x, 1)"}
    assert theory(data, covariates=covariates, model="y ~ 1").truth.tolist() == [0.7]


def test_large_samples_overrule_a_wrong_quadrature(monkeypatch):
    by_quadrature = computed.by_quadrature

    def wrong(*args):
        found = by_quadrature(*args)
        return replace(found, truth=found.truth + 0.1)

    monkeypatch.setattr(computed, "by_quadrature", wrong)
    found = theory({"x": N, "y": "normal(x^3, 1)"}, model="y ~ x", targets=["x"])
    assert_honest(found, 3, 0.005)
    assert found.error[0] > 0 and np.isnan(found.variance).all()


def test_the_error_is_small_beside_the_estimators_own():
    data = {"x1..x4": N, "y": "x1^2 + x2^2 + x3^2 + x4^2 < 0.2"}
    share = stats.chi2(4).cdf(0.2)
    assert_honest(theory(data, n=60_000, targets=["mean(y)"]), share, 0.1 * (share / 60_000) ** 0.5)


@pytest.mark.parametrize(
    ("data", "keys", "expected", "precision"),
    [
        ({"u": U, "x": f"u + {N}", "y": f"x + u + {N}"}, {}, 1, 0),
        ({"u": U, "x": f"u + {N}", "y": f"(2 + {U}) * x + u + {N}"}, {}, 2, 1e-3),
        ({"u": U, "x": N, "y": "poisson(exp(0.3 * x + u))"}, {"family": "poisson"}, 0.3, 0),
        (
            {"u": U, "x": "row - 10 * cluster", "y": f"x^2 / 9 + x * u + {N}"},
            {"model": "y ~ 0 + C(cluster) + x"},
            -1,
            1e-3,
        ),
    ],
)
def test_dummies_absorb_the_clusters_draws(data, keys, expected, precision):
    keys = {"model": "y ~ x + C(cluster)", "cluster_size": 10, "n": 60, **keys}
    assert_honest(theory(data, targets=["x"], **keys), expected, precision)


def test_an_absorbed_coefficient_has_no_truth():
    with pytest.raises(InputError, match=r"'Intercept' changes with the clusters' own draws"):
        theory({"x": N, "y": f"x + {U} + {N}"}, model="y ~ x + C(cluster)", cluster_size=10, n=60)


def test_sd_stands_for_the_populations():
    data = {"x": "normal(3, 2)", "z": "(x - mean(x)) / sd(x)", "y": "normal(x, 0.2)"}
    assert theory(data, n=10, model="y ~ z").truth.tolist() == [3, 2]
    assert theory(data, n=10, targets=["var(z)"]).truth.tolist() == [1]


@pytest.mark.parametrize(
    ("data", "keys", "expected"),
    [
        ({"x1..x2": N, "y": "lognormal(0.5 * x1, 1)"}, {"model": "log(y) ~ x1 + x2", "targets": ["x2"]}, 0),
        ({"x1..x3": "mvnormal(0, ar1(0.5))", "y": "x1^3 + x2^2"}, {"model": "y ~ x1 + x2 + x3", "targets": ["x3"]}, 0),
        ({"x1..x3": N, "y": "bernoulli(expit(x1 + x2 * x3))"}, {"targets": ["mean(y)"]}, 0.5),
        ({"y": "binomial(3, 0.4) / 3"}, {"targets": ["median(y)"]}, 1 / 3),
    ],
)
def test_a_simple_truth_is_exactly_that(data, keys, expected):
    assert theory(data, **keys).truth.tolist() == [expected]


def test_a_small_truth_is_not_taken_for_zero():
    found = theory({"x1..x2": N, "y": "exp(x1) + 0.003 * x2"}, model="y ~ x1 + x2", targets=["x2"])
    assert_honest(found, 0.003, 1e-4)
    assert theory({"y": "normal(3e-170, 1e-170)"}, targets=["median(y)"]).truth == pytest.approx(3e-170, abs=0)


@pytest.mark.parametrize(
    "target",
    ["mean(v / u)", "mean(v / u^2)", "mean(1 / (v^2 + (u - 3)^2))", "mean(1 / e)", "var(c)", "var(1 / sqrt(e))"],
)
def test_a_moment_that_does_not_exist_is_refused(target):
    data = {"u": "normal(3, 1)", "v": N, "e": "exponential(1)", "c": f"mixture([0.99, 0.01], [{N}, cauchy(0, 1)])"}
    with pytest.raises(InputError, match="does not exist"):
        theory(data, targets=[target])


@pytest.mark.parametrize(
    ("target", "expected"),
    [("mean(1 / g)", 0.5), ("mean(where(abs(u) > 0.1, 1 / u, 0))", 0), ("mean(sin(u) / u)", 0.8556243918921488)],
)
def test_a_ratio_whose_mean_exists(target, expected):
    assert_honest(theory({"u": N, "g": "gamma(3, 1)"}, targets=[target]), expected, 1e-6)


@pytest.mark.long
def test_many_heavy_tailed_covariates():
    slope = integrate.quad(lambda x: x * np.tanh(x) * stats.t.pdf(x, 3), -np.inf, np.inf)[0] / 3
    data = {"x1..x20": "student_t(3)", "y": "normal(tanh(x1), 1)"}
    assert_honest(theory(data, model=f"y ~ {columns(20)}", targets=["x1"]), slope, 2e-3)
    slope = (np.exp(4.5) - np.exp(2.5)) / (np.exp(8) - np.exp(4))
    data = {"x1..x10": "lognormal(0, 2)", "y": "normal(sqrt(x1), 1)"}
    assert_honest(theory(data, model=f"y ~ {columns(10)}", targets=["x1"]), slope, 2e-4)


def test_theory_with_many_covariates_and_a_curved_mean():
    found = theory({"x1..x10": N, "y": "normal(exp(x1), 1)"}, model=f"y ~ {columns(10)}", targets=["x2"])
    assert found.variance.mean() == pytest.approx(1 + np.exp(2) - 2 * np.exp(1), rel=0.02)


def test_theory_on_a_fixed_design_with_a_wrong_mean_and_a_random_covariate():
    data = {"t": "linspace(0, 3)", "x": N, "y": "normal(5 * t^2 + x, 0.5)"}
    found = theory(data, model="y ~ t + x", targets=["t"])
    np.testing.assert_allclose(found.variance.mean(), 0.25 / np.linspace(0, 3, 200).var(), rtol=1e-3)


def test_a_size_near_the_poisson():
    data = {"x": N, "y": "negative_binomial(exp(1 + 0.5 * x), 10000)"}
    assert_honest(theory(data, model="y ~ x", family="negative_binomial", targets=["size"]), 10_000, 100)


def test_counts_whose_mean_overflows(run):
    study = {"n": 100, "replicates": 64, "model": "y ~ x", "family": "poisson", "targets": ["x"], "methods": ["fisher"]}
    results = run(study, data={"x": "lognormal(0, 1)", "y": "poisson(exp(0.3 * x))"})
    assert value(results, "truth") == 0.3
    assert_near(results, "mean", 0.3)


@pytest.mark.parametrize("mean", [0.0, 0.3, 40.0, 1e9, 1e25])
def test_the_quantiles_of_a_count(mean):
    u = np.array([1e-9, 0.3, 0.5, 0.999])
    found = DISTRIBUTIONS["poisson"].inverse(u, 1 - u, np.full(4, mean))
    expected = stats.poisson.ppf(u, mean) if mean < 1e6 else mean + stats.norm.ppf(u) * mean**0.5
    np.testing.assert_allclose(found, expected, rtol=1e-5 if mean > 1e6 else 0)


def test_a_supplied_truth_is_not_refined(monkeypatch):
    sizes, samples = [], checked.large_samples

    def counted(estimand, process, rows, *more):
        sizes.append(rows)
        return samples(estimand, process, rows, *more)

    monkeypatch.setattr(checked, "large_samples", counted)
    theory({"x": N, "z": N, "y": "abs(x - z) < 0.001"}, targets=["mean(y)"], truth=0.00056)
    assert len(sizes) == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mixture([0.5, 0.5], [mvnormal(-2, exchangeable(0.5)), mvnormal(2, exchangeable(0.5))])", 4.5),
        ("mvnormal([normal(0, 1), 0], ar1(0.8)) + mvnormal(0, ar1(0.8))", 1.6),
        ("mixture([0.5, 0.5], [normal(-2, 1), normal(2, 1)])", 0),
    ],
)
def test_columns_that_are_drawn_together(run, text, expected):
    study = {"n": 500, "replicates": 64, "data": {"x1..x2": text}, "targets": ["cov(x1, x2)"], "methods": ["hc0"]}
    results = run(study)
    assert value(results, "truth") == pytest.approx(expected, abs=1e-3) and len(records(results)) == 64
    assert_near(results, "mean", expected)


@pytest.mark.parametrize(
    ("name", "parameters", "oracle"),
    [
        ("gamma", (0.05, 2.0), stats.gamma(0.05, scale=0.5)),
        ("chisq", (3.0,), stats.chi2(3)),
        ("beta", (0.7, 2.0), stats.beta(0.7, 2)),
        ("student_t", (2.5, 0.0, 3.0), stats.t(2.5, 0, 3)),
    ],
)
def test_tabulated_quantiles(name, parameters, oracle):
    z = np.random.default_rng(0).uniform(-8, 8, 5000)
    expected = np.where(z < 0, oracle.ppf(stats.norm.cdf(z)), oracle.isf(stats.norm.sf(z)))
    with np.errstate(all="ignore"):
        found = at_score(Draw(DISTRIBUTIONS[name], ()).node(*parameters), z, parameters)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-300)


def test_a_level_that_only_rounding_reaches_is_not_one():
    assert theory({"g": "floor(uniform(0, 3))", "y": "normal(g, 1)"}, model="y ~ C(g)").truth.tolist() == [0, 1, 2]


def test_a_mean_that_fails_to_exist_only_where_no_draw_goes():
    expected = integrate.quad(lambda x: np.exp(0.2 * x) * stats.t.pdf(x, 12), -50, 50, points=[0])[0]
    assert theory({"x": "student_t(12)"}, targets=["mean(exp(0.2 * x))"]).truth[0] == pytest.approx(expected, rel=1e-8)


def test_two_maxima_of_equal_height_give_no_truth():
    with pytest.raises(InputError, match="not unique"):
        theory({"y": "mixture([0.5, 0.5], [normal(-10, 1), normal(10, 1)])"}, model="y", family="cauchy(scale=1)")


def test_a_studentized_interval_has_two_limits(run):
    method = {"bootstrap": "pairs", "interval": "studentized", "se": "fisher", "resamples": 39}
    study = {"n": 100, "replicates": 8, "data": {"x": N, "y": "normal(x, abs(x))"}, "model": "y ~ x", "targets": ["x"]}
    results = run(study, methods=[method])
    assert value(results, "asymptotic_model_se") == pytest.approx(0.1)
    assert value(results, "asymptotic_coverage") == pytest.approx(0.95)

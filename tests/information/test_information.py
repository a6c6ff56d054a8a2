import itertools
import math

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import coverlab
from coverlab import InputError
from coverlab.information import closed_forms, exact
from coverlab.information.notation import from_text
from helpers import assert_near, rows, value

PAIRS = [
    ("poisson(3)", "poisson(5)", 0.4675231287),
    ("poisson(5)", "poisson(3)", 0.5541281188),
    ("poisson(30)", "poisson(50)", 4.6752312870),
    ("beta(20, 20)", "uniform(0, 1)", 1.1314633781),
    ("uniform(0, 1)", "beta(20, 20)", 10.0480081138),
    ("normal(0, 1)", "normal(1, 1)", 0.5),
    ("normal(0, 1)", "normal(5, 1)", 12.5),
    ("normal(1, 1)", "normal(0.5, 2)", 0.3493971806),
    ("normal(0, 1)", "normal(0, 5)", 1.1294379124),
    ("normal(0, 5)", "normal(0, 1)", 10.3905620876),
    ("gamma(4, 1)", "normal(4, 2)", 0.0886792498),
    ("exponential(3)", "exponential(4)", 0.0456512609),
    ("exponential(1)", "normal(0, 1)", 0.9189385332),
    ("binomial(60, 0.05)", "poisson(3)", 0.0006503345925),
]


@pytest.mark.parametrize(
    ("p", "q", "expected"),
    [
        *PAIRS,
        ([0.5, 0.25, 0.25], [0.5, 0.5, 0], math.inf),
        ([0.5, 0.5, 0], [0.5, 0.25, 0.25], 0.3465735903),
        ("uniform(0, 1)", "beta(1, 1)", 0),
        ("normal(0, 1)", "exponential(1)", math.inf),
        ("poisson(3)", "binomial(60, 0.05)", math.inf),
        ("poisson(3)", "normal(3, 2)", math.inf),
        ("cauchy(0, 1)", "logistic(0, 1)", math.inf),
        ("student_t(2)", "mixture([0.5, 0.5], [normal(0, 1), normal(0, 9)])", math.inf),
        ("uniform(0, 3)", "mixture([0.5, 0.5], [uniform(0, 1), uniform(2, 3)])", math.inf),
        ("uniform(0, 2)", "mixture([0.5, 0.5], [uniform(0, 1), uniform(1, 2)])", 0),
        ("bernoulli(0.3)", [0.7, 0.3], 0),
        ("poisson(0)", "poisson(2)", 2),
        (stats.gamma(4), stats.norm(4, scale=2), 0.0886792498),
        (stats.nbinom(2, 0.25), "negative_binomial(6, 2)", 0),
    ],
)
def test_kl(p, q, expected):
    assert coverlab.kl(p, q) == pytest.approx(expected, rel=1e-9, abs=1e-15)


def test_entropy_and_the_other_distances():
    assert coverlab.entropy([0.125] * 8, base=2) == pytest.approx(3)
    assert_allclose(
        [coverlab.entropy("normal(0, 1)"), coverlab.entropy("poisson(3)")], [1.4189385332, 1.9314701981], rtol=1e-10
    )
    assert coverlab.cross_entropy("poisson(3)", "poisson(5)") == pytest.approx(1.9314701981 + 0.4675231287)
    assert_allclose(coverlab.surprise("gamma(1, 2)", [-1, 0, 1]), [np.inf, -np.log(2), 2 - np.log(2)])
    assert_allclose(coverlab.surprise([0.5, 0.5], [0, 0.5, 2], base=2), [1, np.inf, np.inf])
    found = coverlab.distances("normal(0, 1)", "normal(1, 1)")
    expected = {
        "kolmogorov": 0.3829249225,
        "total_variation": 0.3829249225,
        "hellinger": 0.3427872480,
        "jensen_shannon": 0.1114214822,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-9)
    k = np.arange(60)
    gaps = np.abs([stats.poisson.cdf(k - side, 9) - stats.norm.cdf(k, 9, 3) for side in (0, 1)])
    assert coverlab.kolmogorov("poisson(9)", "normal(9, 3)") == pytest.approx(gaps.max())


def test_nearly_equal_distributions():
    assert coverlab.kl([0.3, 0.3, 0.4], [0.300000001, 0.299999999, 0.4]) == pytest.approx(3.333333e-18, rel=1e-5, abs=0)
    assert coverlab.kl("normal(0, 1)", "normal(0, 1.000000001)") == pytest.approx(1e-18, rel=1e-5, abs=0)
    assert coverlab.kl("student_t(3)", "student_t(3)") == 0
    assert coverlab.kl("logistic(0, 1)", "logistic(1e-11, 1)") == pytest.approx(1e-22 / 6, rel=1e-8, abs=0)
    assert coverlab.hellinger("normal(0, 1)", "normal(1e-12, 1)") == pytest.approx(1e-12 / 8**0.5, rel=1e-8, abs=0)
    assert coverlab.kolmogorov("normal(1e9, 1)", f"normal({1e9 + 2**-20!r}, 1)") == pytest.approx(
        2**-20 / (2 * np.pi) ** 0.5, rel=1e-8
    )


@pytest.mark.parametrize(
    ("p", "q", "message"),
    [
        ([0.2, 0.3, 0.5], [1.0], "lengths differ"),
        ([-0.25, -0.75], [0.5, 0.5], "negative mass"),
        ([0.25, 0.75], [0.1, 0.3], "sums to 0.4"),
    ],
)
def test_bad_vectors_are_refused(p, q, message):
    with pytest.raises(InputError, match=message):
        coverlab.kl(p, q)
    assert coverlab.kl([0.25, 0.75], [0.1, 0.3], normalize=True) == pytest.approx(0, abs=1e-30)


def t_density(v, m, s):
    return lambda y: (
        mp.gamma((v + 1) / 2)
        / (mp.gamma(v / 2) * s * mp.sqrt(v * mp.pi))
        * (1 + ((y - m) / s) ** 2 / v) ** (-(v + 1) / 2)
    )


LINE, HALF, UNIT = [-mp.inf, -5, 0.25, 0.5, 5, mp.inf], [0, 0.25, 0.5, 5, 30, mp.inf], [0, 0.25, 0.5, 1]
DENSITIES = {
    "normal(0.5, 1.5)": (lambda y: mp.npdf(y, 0.5, 1.5), LINE),
    "normal(0.25, 0.7)": (lambda y: mp.npdf(y, 0.25, 0.7), LINE),
    "laplace(0.25, 2)": (lambda y: mp.exp(-abs(y - 0.25) / 2) / 4, LINE),
    "laplace(0.5, 1)": (lambda y: mp.exp(-abs(y - 0.5)) / 2, LINE),
    "logistic(1, 0.5)": (lambda y: mp.sech(y - 1) ** 2 / 2, LINE),
    "student_t(5, 1, 2)": (t_density(5, 1, 2), LINE),
    "cauchy(0, 2)": (t_density(1, 0, 2), LINE),
    "cauchy(1, 0.5)": (t_density(1, 1, 0.5), LINE),
    "gamma(2.5, 2)": (lambda y: 2**2.5 * y**1.5 * mp.exp(-2 * y) / mp.gamma(2.5), HALF),
    "exponential(3)": (lambda y: 3 * mp.exp(-3 * y), HALF),
    "chisq(3)": (lambda y: mp.sqrt(y / (2 * mp.pi)) * mp.exp(-y / 2), HALF),
    "lognormal(0.2, 0.6)": (lambda y: mp.npdf(mp.log(y), 0.2, 0.6) / y, HALF),
    "weibull(1.5, 2)": (lambda y: 0.75 * mp.sqrt(y / 2) * mp.exp(-((y / 2) ** 1.5)), HALF),
    "beta(2, 3.5)": (lambda y: y * (1 - y) ** 2.5 / mp.beta(2, 3.5), UNIT),
    "beta(1.5, 1)": (lambda y: 1.5 * mp.sqrt(y), UNIT),
    "uniform(0, 1)": (lambda y: 1, UNIT),
    "uniform(0.25, 0.5)": (lambda y: 4, [0.25, 0.5]),
}


@pytest.mark.long
@pytest.mark.parametrize("p", DENSITIES)
def test_closed_forms_and_quadrature_agree_with_mpmath(p):
    (f, ends), first = DENSITIES[p], from_text(p)
    assert coverlab.entropy(p) == pytest.approx(
        float(-mp.quad(lambda y: f(y) * mp.log(f(y)), ends)), rel=1e-10, abs=1e-14
    )
    for q, (g, _) in DENSITIES.items():
        if q != p and math.isfinite(found := coverlab.kl(p, q)):
            expected = float(mp.quad(lambda y, g=g: f(y) * mp.log(f(y) / g(y)), ends))
            assert [found, exact.by_quadrature(first, from_text(q), ["kl"])["kl"]] == pytest.approx(
                [expected] * 2, rel=1e-8
            ), q


@pytest.mark.parametrize(
    ("p", "q"),
    [
        ("gamma(0.001, 1)", "gamma(0.002, 5)"),
        ("gamma(1e10, 1e10)", "normal(1, 1.1e-5)"),
        ("beta(0.01, 0.02)", "beta(0.03, 0.01)"),
        ("beta(1e7, 2e7)", "beta(1.001e7, 2e7)"),
        ("lognormal(0, 30)", "lognormal(5, 20)"),
        ("normal(1e12, 1e-3)", "laplace(1e12, 1)"),
        ("normal(0, 1e-150)", "normal(0, 1e-100)"),
        ("student_t(2.5)", "normal(0, 1)"),
        ("poisson(1e12)", "poisson(1.000001e12)"),
        ("poisson(1e-12)", "poisson(1e-9)"),
        ("binomial(1e9, 0.3)", "binomial(1e9, 0.30001)"),
        ("bernoulli(1e-20)", "bernoulli(0.5)"),
        ("negative_binomial(1e6, 0.05)", "negative_binomial(3e6, 0.05)"),
    ],
)
def test_quadrature_keeps_its_accuracy_for_extreme_parameters(p, q):
    p, q = from_text(p), from_text(q)
    with np.errstate(all="ignore"):
        assert exact.by_quadrature(p, q, ["kl"])["kl"] == pytest.approx(
            closed_forms.kl(p.member, q.member), rel=1e-8, abs=0
        )


def test_counts_against_direct_sums():
    y = np.arange(40_000)
    p, q = stats.nbinom.pmf(y, 3, 3 / 1503), 0.3 * stats.poisson.pmf(y, 900) + 0.7 * stats.nbinom.pmf(y, 1, 1 / 801)
    found = coverlab.distances(
        "negative_binomial(1500, 3)", "mixture([0.3, 0.7], [poisson(900), negative_binomial(800, 1)])"
    )
    expected = {
        "kl": special.rel_entr(p, q).sum(),
        "entropy_q": special.entr(q).sum(),
        "hellinger": np.sqrt(1 - np.sqrt(p * q).sum()),
        "total_variation": abs(p - q).sum() / 2,
        "kolmogorov": abs(np.cumsum(p - q)).max(),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-8)


def test_multivariate_normals():
    a, b, d = np.array([[2, 0.5], [0.5, 1]]), np.array([[1, 0.3], [0.3, 1]]), np.array([1, -1])
    expected = (
        np.log(np.linalg.det(b) / np.linalg.det(a)) - 2 + np.trace(np.linalg.solve(b, a)) + d @ np.linalg.solve(b, d)
    ) / 2
    assert coverlab.kl(stats.multivariate_normal([0, 0], a), "mvnormal([1, -1], exchangeable(0.3))") == pytest.approx(
        expected, rel=1e-12
    )
    assert coverlab.entropy("mvnormal(0, [[2, 0.5], [0.5, 1]])") == pytest.approx(
        stats.multivariate_normal(cov=a).entropy()
    )


SIZES = st.floats(-2, 2).map(lambda x: 10**x)
CONTINUOUS = st.builds(
    "{}({}, {})".format,
    st.sampled_from(["normal", "gamma", "beta", "weibull", "laplace", "logistic", "cauchy", "lognormal"]),
    SIZES,
    SIZES,
)
COUNTS = st.builds("negative_binomial({}, {})".format, SIZES, SIZES) | st.builds("poisson({})".format, SIZES)


@given(st.tuples(CONTINUOUS, CONTINUOUS) | st.tuples(COUNTS, COUNTS))
def test_the_inequalities_between_distances(pair):
    found, slack = coverlab.distances(*pair), 1 + 1e-8
    h, tv = found["hellinger"], found["total_variation"]
    assert h * h <= tv * slack and tv <= 2**0.5 * h * slack and 0 <= found["kolmogorov"] <= tv * slack
    assert (
        0 <= 2 * tv * tv <= min(found["kl"], found["kl_reverse"]) * slack
        and found["jensen_shannon"] <= tv * np.log(2) * slack
    )
    assert coverlab.total_variation(*pair[::-1]) == pytest.approx(tv, rel=1e-8)


def test_projections():
    gamma, laplace = coverlab.closest("gamma(4, 1)", family="normal"), coverlab.closest("laplace(0, sqrt(0.5))")
    assert_allclose(
        [*gamma.parameters, gamma.kl, *laplace.parameters, laplace.kl],
        [4, 2, 0.0886792498, 0, 1, 0.0723649429],
        atol=1e-10,
    )
    assert_allclose([gamma.H, gamma.sandwich], [np.diag([0.25, 0.5]), [[4, 2], [2, 3.5]]], atol=1e-9)
    assert np.trace(np.linalg.solve(gamma.H, gamma.J)) == pytest.approx(2.75)
    assert coverlab.closest("negative_binomial(3, 2)", "poisson").parameters["mean"] == pytest.approx(3, rel=1e-10)
    for text, family in (("student_t(4, 1, 2)", "student_t"), ("weibull(2, 3)", "weibull"), ("beta(2, 0.8)", "beta")):
        own = coverlab.closest(text, family)
        assert_allclose([own.H, own.J], [coverlab.fisher_information(text)] * 2, rtol=1e-7, atol=1e-10)
    for p, family in (("cauchy(0, 1)", "normal"), ("normal(0, 1)", "gamma"), ("poisson(3)", "normal")):
        with pytest.raises(InputError):
            coverlab.closest(p, family)


def test_the_quadratic_approximation(run):
    assert_allclose(coverlab.kl_curve("exponential(3)", "rate", [4]).iloc[0], [4, 0.0456512609, 1 / 18])
    results = run(
        {
            "study": "divergence",
            "n": 10,
            "replicates": 9,
            "p": "exponential(3)",
            "q": "exponential(4)",
            "methods": ["quadratic"],
        }
    )
    assert value(results, "bias") == pytest.approx(1 / 18 - 0.0456512609)


@pytest.mark.long
def test_monte_carlo_from_a_sample_and_from_fresh_draws():
    sample = [5, 3, 4, 1, 2, 5, 2, 1, 8, 2]
    found = coverlab.kl_monte_carlo("poisson(3)", "poisson(5)", sample=sample)
    assert (found.estimate, found.se) == pytest.approx((0.3142754416, stats.sem(sample) * np.log(5 / 3)))
    hard = [("gamma(0.002, 1)", "gamma(0.001, 1)"), ("beta(0.05, 0.05)", "uniform(0, 1)"), ([0.2, 0.8], "poisson(1)")]
    hard += [
        ("mixture([0.3, 0.7], [normal(0, 1), gamma(3, 1)])", "student_t(3, 2, 2)"),
        ("gamma(4, 1)", "normal(4, 2)"),
    ]
    for (p, q), method in itertools.product(hard, ["monte_carlo", "control_variate"]):
        found = coverlab.kl_monte_carlo(p, q, 1_000_003, method=method)
        assert abs(found.estimate - coverlab.kl(p, q)) < 4 * found.se + 1e-12, (p, method)


@pytest.mark.long
@pytest.mark.parametrize(("p", "q", "expected"), PAIRS)
def test_both_estimators_are_unbiased_and_cover(run, p, q, expected):
    results = run(
        {
            "study": "divergence",
            "n": 2000,
            "replicates": 4000,
            "p": p,
            "q": q,
            "methods": ["monte_carlo", "control_variate"],
        }
    )
    assert_near(results, "mean", expected)
    assert_near(results, "coverage", 0.95, 0.001)
    plain, controlled = rows(results, "model_se")["value"]
    assert controlled <= plain * 1.001


def test_other_targets_and_replay(run):
    targets = ["kl", "entropy", "cross_entropy", "hellinger", "total_variation", "jensen_shannon"]
    results = run(
        {
            "study": "divergence",
            "n": 3001,
            "replicates": 2000,
            "p": "gamma(4, 1)",
            "q": "normal(4, 2)",
            "targets": targets,
        }
    )
    assert_near(results, "coverage", 0.95, 0.002)
    found = coverlab.replay(results.path, 0, 11)
    assert found.fits["estimate"][1] == pytest.approx(-stats.gamma.logpdf(found.data["y"], 4).mean(), rel=1e-12)


def test_series_are_read_by_their_labels():
    assert coverlab.kl(pd.Series({"a": 0.9, "b": 0.1}), pd.Series({"b": 0.1, "a": 0.9})) == 0
    assert coverlab.kl(pd.Series({"b": 1.0}), pd.Series({"a": 0.75, "b": 0.25})) == pytest.approx(np.log(4))
    assert coverlab.kl(pd.Series({3: 1.0}), "poisson(2)") == pytest.approx(-stats.poisson.logpmf(3, 2))


@pytest.mark.parametrize("weights", [[0.4, 0.25, 0.35], [0.5, 0.0001, 0.4999]])
def test_the_closest_member_is_the_best_of_the_local_optima(weights):
    p = f"mixture({weights}, [normal(-10, 1), normal(0, 1), normal(30, 1)])"
    least = min(coverlab.kl(p, f"cauchy({loc}, 1)") for loc in (-10, -9.8, -0.35, 10, 29.8, 30))
    assert least - 0.02 < coverlab.closest(p, "cauchy(scale=1)").kl <= least

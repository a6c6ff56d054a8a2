"""Estimators in several steps, against the same estimators written in NumPy as functions of the rows' frequencies.

A row's influence is the derivative in its frequency, which a central difference gives.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import coverlab

RNG = np.random.default_rng(16)
N = 72
TABLE = pd.DataFrame({"x": RNG.normal(size=N), "id": np.arange(N) // 6, "g": RNG.integers(3, size=N)})
TABLE["z"] = 1.0 * (RNG.random(N) < special.expit(TABLE.x))
TABLE["y"] = TABLE.z + TABLE.x + RNG.normal(size=N)
TABLE["counts"] = RNG.poisson(np.exp(0.5 + 0.4 * TABLE.y))
x, g, z, y, counts, ids = (TABLE[name].to_numpy() for name in ("x", "g", "z", "y", "counts", "id"))
ONES = np.ones(N)


def root(psi, f, size):
    """Of the sums of psi(theta) [equation, row], with those frequencies."""
    found = optimize.root(lambda theta: psi(theta) @ f, np.zeros(size), tol=1e-14)
    assert abs(found.fun).max() < 1e-9
    return found.x


def glm(mean, response, columns, f):
    columns = np.array(columns)
    return root(lambda b: columns * (response - mean(b @ columns)), f, len(columns))


def line(response, columns, f):
    return glm(lambda eta: eta, response, columns, f)


def score(f):
    return special.expit(glm(special.expit, z, [ONES, x], f) @ [ONES, x])


def probit_score(f):
    def psi(b):
        eta, sign = b @ [ONES, x], 2 * z - 1
        return np.array([ONES, x]) * sign * stats.norm.pdf(eta) / special.ndtr(sign * eta)

    return special.ndtr(root(psi, f, 2) @ [ONES, x])


def average(values, f):
    return values @ f / f.sum()


def group_means(values, f):
    return np.array([average(values, f * (g == level)) for level in range(3)])[g]


def augmented(f):
    b, e = line(y, [ONES, x], f * (z == 1)), score(f)
    fitted = b @ [ONES, x]
    return average(fitted + z * (y - fitted) / e, f)


def huber(f):
    residual = y - line(y, [ONES, x], f) @ [ONES, x]
    spread = np.sqrt(average(residual**2, f))
    return root(lambda m: np.tanh((y - m) / spread)[None], f, 1)[0]


def tilted(f):
    columns = [ONES, z, y - line(y, [ONES, x], f) @ [ONES, x]]
    b = glm(np.exp, counts, columns, f * (x < 1))
    return average(np.exp(b[0] + b[1] + b[2] * columns[2]), f)


STEPS = {
    "ps": {"model": "z ~ x", "family": "logistic"},
    "e": "fitted(ps)",
    "w": "z / e + (1 - z) / (1 - e)",
    "weighted": {"model": "y ~ z", "weights": "w"},
    "probit": {"model": "z ~ x", "family": "probit"},
    "adjusted": {"model": "y ~ z + fitted(probit)"},
    "treated": {"model": "y ~ x", "subset": "z == 1"},
    "centred": "y - mean(y, by=g)",
    "within": {"model": "centred ~ I(x - mean(x, by=g))"},
    "plain": {"model": "y ~ x"},
    "spread": "sqrt(mean(resid(plain)^2))",
    "robust": {"equations": "tanh((y - m) / spread)", "parameters": "m"},
    "control": {"model": "counts ~ z + resid(plain)", "family": "poisson", "subset": "x < 1"},
    "share": {"model": "z ~ 1", "family": "logistic"},
}
ESTIMATORS = {
    "coef(weighted, z)": lambda f: line(y, [ONES, z], f * (z / score(f) + (1 - z) / (1 - score(f))))[1],
    "coef(adjusted, z)": lambda f: line(y, [ONES, z, probit_score(f)], f)[1],
    "mean(fitted(treated) + z * resid(treated) / e)": augmented,
    "coef(within, I(x - mean(x, by=g)))": lambda f: line(y - group_means(y, f), [ONES, x - group_means(x, f)], f)[1],
    "coef(robust, m)": huber,
    "mean(predict(control, z=1))": tilted,
    "mean(z * y / fitted(share))": lambda f: (f * z * y).sum() / (f * z).sum(),
    "mean(predict(plain, x=2) - y)": lambda f: line(y, [ONES, x], f) @ [1, 2] - np.average(y, weights=f),
    "sum(y, subset=z == 1) / 10": lambda f: (f * z * y).sum() / 10,
}


def influences(estimator):
    changes = np.array([(estimator(ONES + 1e-4 * unit) - estimator(ONES - 1e-4 * unit)) / 2e-4 for unit in np.eye(N)])
    return changes - changes.mean()


@pytest.mark.parametrize("estimate", ESTIMATORS)
def test_the_stacked_sandwich(estimate):
    estimator = ESTIMATORS[estimate]
    by_row = influences(estimator)
    by_cluster = by_row.reshape(-1, 6).sum(1)
    variances = {
        "sandwich": by_row @ by_row,
        "hc1": by_row @ by_row * N / (N - 1),
        "cr1": by_cluster @ by_cluster * 12 / 11,
    }
    for se, variance in variances.items():
        found = coverlab.estimate(estimate, TABLE, STEPS, cluster="id", se=se)
        assert (found.estimate, found.se) == pytest.approx((estimator(ONES), np.sqrt(variance)), rel=1e-6), se
        critical = stats.t.ppf(0.975, 11 if se == "cr1" else np.inf)
        assert found.upper == pytest.approx(found.estimate + critical * found.se)


@pytest.mark.parametrize("estimate", ["coef(weighted, z)", "coef(robust, m)"])
def test_a_jackknife_repeats_every_step(estimate):
    estimator = ESTIMATORS[estimate]
    changes = np.array([estimator(1.0 * (ids != k)) for k in range(12)]) - estimator(ONES)
    found = coverlab.estimate(estimate, TABLE, STEPS, cluster="id", se="cr3")
    assert found.se == pytest.approx(np.sqrt(changes @ changes * 11 / 12), rel=1e-8)


def test_a_bootstrap_repeats_the_earlier_steps_unless_they_are_known():
    options = {"cluster": "id", "bootstrap": "cluster", "resamples": 5, "interval": "normal"}
    drawn = [coverlab.estimate(f"count(subset=id == {k}) / 6", TABLE, **options).draws for k in range(12)]
    frequencies = np.transpose(drawn)[:, ids]
    assert (frequencies.sum(1) == N).all()
    repeated = coverlab.estimate("coef(weighted, z)", TABLE, STEPS, **options).draws
    np.testing.assert_allclose(repeated, [ESTIMATORS["coef(weighted, z)"](f) for f in frequencies], rtol=1e-8)
    weights = z / score(ONES) + (1 - z) / (1 - score(ONES))
    known = coverlab.estimate("coef(weighted, z)", TABLE, STEPS, earlier="known", **options).draws
    np.testing.assert_allclose(known, [line(y, [ONES, z], f * weights)[1] for f in frequencies], rtol=1e-8)


def test_a_cluster_that_counts_twice_keeps_its_own_size():
    """With weights of one over a cluster's size, the mean is that of the clusters' means."""
    table = TABLE[TABLE.x < 1]
    means = table.groupby("id").y.mean()
    steps = {"fit": {"model": "y ~ 1", "weights": "1 / count(by=cluster)"}}
    for se, divisor in (("cr0", 12 * 12), ("cr3", 12 * 11)):
        found = coverlab.estimate("coef(fit, Intercept)", table, steps, cluster="id", se=se)
        assert found.se == pytest.approx(np.sqrt(((means - means.mean()) ** 2).sum() / divisor), rel=1e-9)


@pytest.mark.parametrize(
    ("estimate", "method", "message"),
    [
        ("coef(weighted, z)", {"se": "hc3"}, "after earlier steps.*earlier: known"),
        ("coef(weighted, z)", {"bootstrap": "wild"}, "after earlier steps"),
        ("coef(weighted, z)", {"likelihood_ratio": True}, "after earlier steps"),
        ("median(y)", {"se": "jackknife"}, r"median\(\), which moves in jumps"),
        ("mean(y, subset=e > 0.2)", {"se": "sandwich"}, "comparison or rounding"),
        ("coef(spline, z)", {"se": "hc0"}, "knots"),
        ("coef(plain, x) / se(plain, x)", {"se": "sandwich"}, r"derivative of se\(\)"),
        ("mean(z * y / fitted(ps))", {"se": "sandwich", "earlier": "known"}, "no step is earlier"),
        ("mean(y)", {"weights": "w"}, "would do nothing"),
        ("mean(y)", {"subset": "x > 0", "se": "sd(y) / sqrt(n)"}, r"write count\(\)"),
        ("fitted(ps)", {}, "must be one number"),
    ],
)
def test_what_would_be_wrong_is_refused(estimate, method, message):
    with pytest.raises(coverlab.InputError, match=message):
        coverlab.estimate(estimate, TABLE, STEPS | {"spline": {"model": "y ~ z + bs(e, df=5)"}}, **method)


def test_known_steps_lift_the_refusals():
    e = score(ONES)
    found = coverlab.estimate("mean(y, subset=e > 0.3)", TABLE, STEPS, se="sandwich", earlier="known")
    assert found.se == pytest.approx(y[e > 0.3].std() / np.sqrt((e > 0.3).sum()), rel=1e-9)


@pytest.mark.parametrize("term", ["bs({}, df=6)", "ns({}, df=3)", "scale({})"])
def test_a_basis_of_something_estimated_is_settled_from_the_fits_own_rows(term):
    expected = coverlab.fit(f"y ~ z + {term.format('e')}", TABLE.assign(e=score(ONES)), subset="x < 1")
    steps = STEPS | {"fit": {"model": f"y ~ z + {term.format('e')}", "subset": "x < 1"}}
    for label in expected.coef.index[[0, -1]]:
        found = coverlab.estimate(f"coef(fit, `{label}`)", TABLE, steps)
        assert found.estimate == pytest.approx(expected.coef[label], rel=1e-7)


@pytest.mark.parametrize(("centre", "unit"), [(100, 15), (0.01, 0.002)])
def test_equations_for_a_location_are_solved_in_any_unit(centre, unit):
    values = centre + unit * y[1:]
    steps = {
        "moments": {"equations": ["v - m", "(v - m)^2 - s^2"], "parameters": ["m", "s"], "subset": "seen"},
        "huber": {"equations": f"max(-1, min(1, (v - m) / {unit}))", "parameters": "m", "subset": "seen"},
        "guarded": {"equations": f"where(seen, tanh((v - m) / {10 * centre}), 0)", "parameters": "m"},
    }
    table = {"v": np.r_[np.nan, values], "seen": np.arange(N) > 0}
    location = optimize.brentq(lambda m: np.clip((values - m) / unit, -1, 1).sum(), values.min(), values.max())
    assert coverlab.estimate("coef(moments, s)", table, steps).estimate == pytest.approx(values.std())
    assert coverlab.estimate("coef(huber, m)", table, steps).estimate == pytest.approx(location)
    assert coverlab.estimate("coef(guarded, m)", table, steps).estimate == pytest.approx(values.mean(), rel=1e-3)


def test_a_constant_fitted_value_can_be_taken_as_known():
    steps = {"share": STEPS["share"], "e": "fitted(share)"}
    found = coverlab.estimate("mean(z * y / e)", TABLE, steps, se="hc1", earlier="known")
    assert found.se == pytest.approx(stats.sem(z * y / z.mean()))


def test_a_failed_step_gives_its_status():
    assert coverlab.estimate("coef(weighted, z)", TABLE.assign(z=1.0 * (x > 0)), STEPS, se="hc0").status == "separated"
    steps = {
        "logit": {"equations": "1 - expit(b)", "parameters": "b"},
        "none": {"equations": "b^2 + 1", "parameters": "b"},
    }
    assert coverlab.estimate("coef(logit, b)", TABLE, steps).status == "no_maximum"
    assert np.isnan(coverlab.estimate("coef(none, b)", TABLE, steps).estimate)


@pytest.mark.parametrize(("subset", "kept"), [(None, ONES > 0), ("x > 1", x > 1)])
def test_sizes_follow_a_deletion(subset, kept):
    means = TABLE[kept].groupby("id").y.mean()
    options = {"cluster": "id", "se": "cr3"} | ({"subset": subset} if subset else {})
    found = coverlab.estimate("sum((y + 100) / count(by=id)) / G", TABLE, **options)
    assert (found.estimate, found.se) == pytest.approx((means.mean() + 100, means.sem()), rel=1e-9)


def test_a_sum_over_n_is_a_mean():
    estimate = "sum(y + 100, subset=z == 1) / n"
    terms = pd.Series((y + 100) * z)
    assert coverlab.estimate(estimate, TABLE, se="jackknife").se == pytest.approx(terms.sem(), rel=1e-9)
    by_cluster = coverlab.estimate(estimate, TABLE, cluster="id", se="cr3")
    assert by_cluster.se == pytest.approx(terms.groupby(ids).mean().sem(), rel=1e-9)
    with pytest.raises(coverlab.InputError, match="as a total does"):
        coverlab.estimate("sum(y + 100)", TABLE, cluster="id", se="cr3")


def test_fractional_frequencies_keep_variances_positive_and_ranks_in_range():
    def draws(estimate):
        return coverlab.estimate(estimate, TABLE.assign(pair=np.arange(N) // 2), bootstrap="bayesian").draws

    # A pair's variance is at most half the square of its distance, which equal frequencies give.
    variances = draws("var(y, subset=pair == 0)")
    assert variances.min() > 0 and variances.max() == pytest.approx((y[0] - y[1]) ** 2 / 2, rel=1e-3)
    assert (draws("mean(rank(x) <= 0 or rank(x) > n)") == 0).all()


@pytest.mark.parametrize("scheme", ["wild", "parametric"])
def test_a_written_error_follows_a_new_response(scheme):
    options = {"model": "y ~ x", "bootstrap": scheme, "interval": "studentized", "resamples": 99}
    steps = {"plain": STEPS["plain"]}
    written = coverlab.estimate("x", TABLE, steps, se="se(plain, x)", **options)
    named = coverlab.estimate("x", TABLE, steps, se="fisher", **options)
    assert (written.lower, written.upper) == pytest.approx((named.lower, named.upper), rel=1e-9)
    steps["other"] = {"model": "counts ~ x"}
    with pytest.raises(coverlab.InputError, match="cannot studentize"):
        coverlab.estimate("x", TABLE, steps, se="se(plain, x) + se(other, x)", **options)


UNEQUAL = TABLE[TABLE.x < 0.5].assign(y=TABLE.y + 100)


@pytest.mark.parametrize("method", [{"se": "cr1"}, {"se": "cr3"}, {"bootstrap": "cluster", "resamples": 39}])
@pytest.mark.parametrize(
    "estimate",
    ["mean(y * z * n / sum(z))", "sum(y * z / n) / mean(z)", "sum(y * z) / m / mean(z)", "sum(y * z) / nobs(treated)"],
)
def test_it_does_not_matter_where_n_stands(estimate, method):
    expected = coverlab.estimate("mean(y, subset=z == 1)", UNEQUAL, cluster="id", **method)
    found = coverlab.estimate(estimate, UNEQUAL, {"m": "n", "treated": STEPS["treated"]}, cluster="id", **method)
    assert (found.estimate, found.se) == pytest.approx((expected.estimate, expected.se), rel=1e-7)


def test_n_and_g_follow_the_clusters_in_a_bootstrapped_statistic():
    totals = UNEQUAL.groupby("id").y.sum()
    found = coverlab.bootstrap("mean(y) * n / G", UNEQUAL, cluster="id", resamples=4000)
    assert found.se == pytest.approx(totals.std(ddof=0) / np.sqrt(len(totals)), rel=4 / np.sqrt(2 * 4000))


@pytest.mark.parametrize("estimate", ["sum(y)", "n * mean(y)"])
def test_a_total_varies_with_the_sizes_of_the_clusters(estimate):
    totals = UNEQUAL.groupby("id").y.sum()
    found = coverlab.estimate(estimate, UNEQUAL, cluster="id", se="cr1")
    assert found.se == pytest.approx(len(totals) * totals.sem(), rel=1e-9)
    with pytest.raises(coverlab.InputError, match="as a total does"):
        coverlab.estimate(estimate, UNEQUAL, cluster="id", bootstrap="bayesian")


@pytest.mark.parametrize(
    ("estimate", "model", "same"),
    [
        ("Intercept * n / G", "y ~ 1", "sum(y) / G"),
        ("Intercept", "I(y * z * n / sum(z)) ~ 1", "mean(y, subset=z == 1)"),
        ("sum(where(z == 1, y / n, 0))", None, "mean(y * z)"),
    ],
)
@pytest.mark.parametrize("se", ["cr0", "cr3"])
def test_n_follows_clusters_beside_a_model_and_in_its_formula(estimate, model, same, se):
    found = coverlab.estimate(estimate, UNEQUAL, cluster="id", se=se, **({"model": model} if model else {}))
    assert found.se == pytest.approx(coverlab.estimate(same, UNEQUAL, cluster="id", se=se).se, rel=1e-7)

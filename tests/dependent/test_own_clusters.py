"""A method's own `cluster`, of one way or two."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups

import coverlab
from helpers import records

RNG = np.random.default_rng(19)
N = 120
firm, year = RNG.integers(12, size=N), RNG.integers(7, size=N)
x, e = RNG.normal(size=(2, N)) + RNG.normal(size=(2, 12))[:, firm] + RNG.normal(size=(2, 7))[:, year]
TABLE = pd.DataFrame({"firm": firm, "year": year, "x": x, "y": x + e, "w": RNG.uniform(0.5, 2, N)})
TABLE["k"], TABLE["z"] = RNG.poisson(np.exp(TABLE["y"] / 4)), RNG.normal(size=N)
BY_YEAR = TABLE.sort_values("year", kind="stable")
ONE_WAY = [
    *({"se": se} for se in ("cr0", "cr1", "cr2", "cr3")),
    {"se": "cr2", "reference": "bell_mccaffrey"},
    {"bootstrap": "cluster", "interval": "bca"},
    {"bootstrap": "pairs", "interval": "studentized"},
    {"bootstrap": "cluster", "interval": "calibrated", "resamples": 59, "inner": 19},
    {"bootstrap": "bayesian"},
    {"bootstrap": "wild_cluster", "impose_null": True, "interval": "inverted", "weights": "webb"},
]


@pytest.mark.parametrize(
    "method", [pytest.param(one, marks=[pytest.mark.long] if "bootstrap" in one else []) for one in ONE_WAY], ids=str
)
def test_one_way_is_as_if_the_table_had_those_clusters(method):
    """A table's clusters are held against the textbook elsewhere."""
    found = coverlab.fit("y ~ x", TABLE, cluster="firm", weights="w").interval(method, cluster="year")
    assert_allclose(found, coverlab.fit("y ~ x", BY_YEAR, cluster="year", weights="w").interval(method), rtol=1e-8)


@pytest.mark.long
@pytest.mark.parametrize("method", [{"se": "cr1"}, {"se": "cr3"}, {"bootstrap": "cluster", "resamples": 59}], ids=str)
@pytest.mark.parametrize("estimate", ["coef(counts, x)", "mean(y * mean(x, by=year))"])
def test_with_steps_and_a_subset(estimate, method):
    steps = {"counts": {"model": "k ~ x", "family": "poisson", "weights": "1 + mean(w, by=year)"}}
    keys = {"subset": "year != 2 and z < 1", **method}
    found = coverlab.estimate(estimate, TABLE, steps, periods="year", **keys)
    expected = coverlab.estimate(estimate, BY_YEAR, steps, cluster="year", **keys)
    assert (found.lower, found.upper) == pytest.approx((expected.lower, expected.upper))


@pytest.mark.parametrize("se", ["cr0", "cr1"])
def test_two_ways_against_statsmodels(se):
    theirs, _, _ = cov_cluster_2groups(smf.ols("y ~ x", TABLE).fit(), firm, year, use_correction=se == "cr1")
    assert_allclose(coverlab.fit("y ~ x", TABLE).cov(se, cluster="firm + year"), theirs, rtol=1e-9)
    assert_allclose(coverlab.fit("y ~ x", TABLE, cluster="firm + year").cov(se), theirs, rtol=1e-9)


@pytest.mark.long
def test_two_ways_count_the_clusters_of_the_subset():
    rows = TABLE.query("year != 2 and z < 1")
    fit = smf.ols("y ~ x", rows).fit()
    covariance, _, _ = cov_cluster_2groups(fit, rows["firm"].to_numpy(), rows["year"].to_numpy())
    keys = {"model": "y ~ x", "subset": "year != 2 and z < 1", "cluster": "firm + year"}
    found = coverlab.estimate("x", TABLE, se="cr1", **keys)
    assert (found.lower, found.upper) == pytest.approx(
        stats.t.interval(0.95, 5, fit.params["x"], covariance[1, 1] ** 0.5)
    )
    tested = coverlab.test(TABLE, terms="1 + x", **keys)
    assert tested.df == (2, 5)
    assert tested.statistic == pytest.approx(fit.params @ np.linalg.solve(covariance, fit.params) / 2)


def test_a_table_with_two_ways_has_them_by_default():
    fit = coverlab.fit("y ~ x", TABLE, cluster="firm + year")
    assert_allclose(fit.se(), fit.table()["se_cr1"])
    assert_allclose(fit.se(), coverlab.fit("y ~ x", TABLE).se(cluster="year + firm"))
    assert_allclose(fit.se("cr1", cluster="firm"), coverlab.fit("y ~ x", TABLE, cluster="firm").se())
    with pytest.raises(coverlab.InputError, match="two-way"):
        fit.interval(bootstrap="pairs")
    for keys in ({"formula": "y ~ lag(x)"}, {"formula": "y ~ x", "subset": "lag(x) > 0"}):
        with pytest.raises(coverlab.InputError, match="one way of clusters"):
            coverlab.fit(data=TABLE, cluster="firm + year", **keys)


def test_a_negative_two_way_variance_is_a_status():
    """A chequerboard has no sum in any row or column."""
    table = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [1.0, -1.0, -1.0, 1.0]}
    assert coverlab.estimate("mean(y)", table, se="cr0", cluster="a + b").status == "not_estimable"


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"se": "hc3", "cluster": "year"}, "would do nothing"),
        ({"bootstrap": "wild", "cluster": "year"}, "would do nothing"),
        ({"se": "cr2", "cluster": "firm + year"}, "cr0 and cr1"),
        ({"se": "hac", "cluster": "firm + year"}, "cr0 and cr1"),
        ({"bootstrap": "cluster", "cluster": "firm + year"}, "cr0 and cr1"),
        ({"se": "cr1", "cluster": "firm + year", "reference": "bell_mccaffrey"}, "reference"),
        ({"se": "cr1", "cluster": "firm + year + k"}, "one column, or two"),
        ({"se": "cr1", "cluster": "yaer"}, "year"),
        ({"se": "cr1", "cluster": "one"}, "at least two"),
        ({"se": "cr1", "cluster": "gap"}, "missing value"),
        ({"python": lambda data: 0, "bootstrap": "cluster", "cluster": "year"}, "the data's clusters"),
    ],
)
def test_what_is_refused(method, message):
    with pytest.raises(coverlab.InputError, match=message):
        coverlab.fit("y ~ x", TABLE.assign(one=1, gap=TABLE["year"].where(x > -1))).interval(method)


STUDY = {
    "n": 60,
    "cluster_size": 6,
    "replicates": 9,
    "data": {"year": "position", "x": "normal(0, 1)", "y": "x + per_cluster(normal(0, 1)) + normal(0, 1)"},
    "model": "y ~ x",
    "targets": ["Intercept"],
}


@pytest.mark.long
def test_in_a_study(run):
    methods = {
        "firms": {"se": "cr1", "cluster": "cluster"},
        "years": {"se": "cr3", "cluster": "year", "df": "G - 2"},
        "both": {"se": "cr1", "cluster": "cluster + year"},
    }
    results = run(STUDY, threads=1, methods=[{"name": name, **method} for name, method in methods.items()])
    found = records(results).query("replicate == 8").set_index("method")
    fit = coverlab.fit("y ~ x", coverlab.replay(results.path, 0, 8).data)
    for name, method in methods.items():
        expected = fit.interval(method | ({"df": 4} if "df" in method else {})).loc["Intercept"]
        assert_allclose(found.loc[name, expected.index].astype(float), expected, rtol=1e-9)
    with_theory = results.summary.query("measure == 'asymptotic_coverage'").dropna(subset="value")
    assert list(with_theory["method"]) == ["firms"]


def test_labels_that_are_drawn_are_refused(run):
    with pytest.raises(coverlab.InputError, match="same in every replicate"):
        run(STUDY, methods=[{"se": "cr1", "cluster": "x"}])

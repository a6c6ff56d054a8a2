"""Kernel errors, cosines and block bootstraps, on tables and in studies."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import signal, stats

import coverlab
from helpers import assert_near, records
from serial_oracles import andrews, cosine_meat, kernel_meat, usual_cosines

RNG = np.random.default_rng(18)
N = 300
x, z, e = signal.lfilter([1], [1, -0.7], RNG.normal(size=(3, N)))
SERIES = pd.DataFrame({"x": x, "z": z, "y": 1 + x + e, "seen": 1.0 * (RNG.random(N) < 0.8)})
PANEL = SERIES.assign(firm=np.tile([7, 3, 5, 1, 9, 2], 50), year=np.arange(N) // 6 + 1970).query("seen > 0")
"""Unbalanced, and year by year, so that a firm's rows are apart."""
FIT = coverlab.fit("y ~ x + z", SERIES)
KERNELS = ("bartlett", "parzen", "qs")


def scores_and_influences(table, formula="y ~ x + z"):
    fit = smf.ols(formula, table).fit()
    scores = fit.model.exog * fit.resid.to_numpy()[:, None]
    return scores, scores @ fit.normalized_cov_params.to_numpy()


SCORES, INFLUENCES = scores_and_influences(SERIES)


@pytest.mark.parametrize("lags", [0, 4, 200])
def test_newey_and_west_against_statsmodels(lags):
    theirs = smf.ols("y ~ x + z", SERIES).fit(cov_type="HAC", cov_kwds={"maxlags": lags, "use_correction": False})
    assert_allclose(FIT.cov("hac", lags=lags), theirs.cov_params(), rtol=1e-10)


@pytest.mark.parametrize("bandwidth", [0.5, 7.5, "n / 2", 4000, "andrews"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel(kernel, bandwidth):
    value = {"n / 2": N / 2, "andrews": andrews(SCORES[:, 1:], kernel)}.get(bandwidth, bandwidth)
    expected = kernel_meat(INFLUENCES, kernel, value)
    assert_allclose(FIT.cov("hac", kernel=kernel, bandwidth=bandwidth), expected, rtol=1e-7)


def test_andrews_bandwidth_is_of_the_models_own_columns():
    """These are conditioned before they are fitted."""
    table = SERIES.assign(x=SERIES["x"] + 1000)
    bandwidth = andrews(scores_and_influences(table)[0][:, 1:], "bartlett")
    fit = coverlab.fit("y ~ x + z", table)
    assert_allclose(fit.se("hac"), fit.se("hac", bandwidth=bandwidth), rtol=1e-8)
    found = coverlab.estimate("coef(line, z)", table, {"line": {"model": fit.formula}}, se="hac")
    assert found.se == pytest.approx(fit.se("hac")["z"])


def test_a_statistic_has_the_bandwidth_of_its_own_influences():
    influences = (x - x.mean())[:, None] / N
    expected = kernel_meat(influences, "qs", andrews(influences, "qs"))[0, 0]
    assert coverlab.estimate("mean(x)", SERIES, se="hac", kernel="qs").se ** 2 == pytest.approx(expected)


def test_within_clusters_whose_rows_are_apart():
    in_order = PANEL.sort_values("firm", kind="stable")
    keys = {"maxlags": 3, "groups": in_order["firm"].to_numpy(), "use_correction": False}
    theirs = smf.ols("y ~ x + z", in_order).fit(cov_type="hac-panel", cov_kwds=keys)
    assert_allclose(coverlab.fit("y ~ x + z", PANEL, cluster="firm").cov("hac", lags=3), theirs.cov_params())


def test_long_and_short_clusters_with_every_lag():
    clusters = np.repeat([0, 1, 2], [140, 10, 150])
    found = coverlab.fit("y ~ x + z", SERIES, cluster=clusters).cov("hac", kernel="qs", bandwidth=9)
    assert_allclose(found, kernel_meat(INFLUENCES, "qs", 9, clusters), rtol=1e-9)


@pytest.mark.parametrize("cluster", [None, "firm", "year"])
def test_driscoll_and_kraay_in_any_order_of_rows(cluster):
    keys = {"maxlags": 3, "time": PANEL["year"].to_numpy() - 1970, "use_correction": False}
    theirs = smf.ols("y ~ x + z", PANEL).fit(cov_type="hac-groupsum", cov_kwds=keys)
    shuffled = PANEL.sample(frac=1, random_state=1)
    shuffled["day"] = pd.to_datetime(shuffled["year"].astype(str), format="%Y")
    fit = coverlab.fit("y ~ x + z", shuffled, cluster=cluster)
    for time in ("year", "day"):
        assert_allclose(fit.cov("hac", lags=3, cluster=time), theirs.cov_params(), rtol=1e-9)
    found = coverlab.estimate("x", shuffled, model=fit.formula, se="hac", lags=3, cluster=cluster, periods="year")
    assert found.upper - found.estimate == pytest.approx(theirs.bse["x"] * stats.t.ppf(0.975, 49))


@pytest.mark.parametrize(
    ("spelling", "sorts"), [("%Y-%m", True), ("%YM%m", True), ("%Y-%b", False), ("%d%m-%Y", False)]
)
def test_periods_that_do_not_sort_as_time_does_are_refused(spelling, sorts):
    months = pd.date_range("2001-01-01", periods=50, freq="MS").strftime(spelling)
    shuffled = PANEL.assign(month=months[PANEL["year"] - 1970]).sample(frac=1, random_state=1)
    fit = coverlab.fit("y ~ x", shuffled)
    if sorts:
        assert_allclose(fit.se("hac", lags=3, cluster="month"), fit.se("hac", lags=3, cluster="year"))
    else:
        with pytest.raises(coverlab.InputError, match="order of time"):
            fit.se("hac", lags=3, cluster="month")


@pytest.mark.parametrize("df", [None, 1, 12, N - 1])
def test_cosines(df):
    keys = {"df": df} if df else {}
    assert_allclose(FIT.cov("ewc", **keys), cosine_meat(INFLUENCES, df), rtol=1e-9)
    found = FIT.interval("ewc", **keys)
    assert_allclose((found["upper"] - found["estimate"]) / found["se"], stats.t.ppf(0.975, df or usual_cosines(N)))


@pytest.mark.long
@pytest.mark.parametrize("se", ["hac", "ewc"])
@pytest.mark.parametrize("units", [{}, {"cluster": "firm"}, {"periods": "year"}])
def test_a_subset_closes_its_gaps(se, units):
    subset = "x < 1.5 and year != 1980"
    found = coverlab.estimate("x", PANEL, model="y ~ x + z", se=se, subset=subset, **units)
    table = PANEL.query(subset).sort_values("firm", key=lambda firm: firm.map(list(PANEL["firm"]).index), kind="stable")
    expected = coverlab.estimate(
        "x", table if "cluster" in units else table.sort_index(), model="y ~ x + z", se=se, **units
    )
    assert (found.se, found.upper) == pytest.approx((expected.se, expected.upper))


@pytest.mark.long
def test_a_simultaneous_band_has_the_errors_covariances():
    points, keys = {"x": [-1, 1], "z": [0]}, {"se": "hac", "lags": 5, "reference": "normal"}
    band, rows = FIT.band(points, band="simultaneous", **keys), np.array([[1, -1, 0], [1, 1, 0]])
    covariance = rows @ kernel_meat(INFLUENCES, "bartlett", 6) @ rows.T
    reach = (band["upper"] - band["estimate"]).to_numpy()
    assert stats.multivariate_normal(cov=covariance).cdf(reach, lower_limit=-reach) == pytest.approx(0.95, abs=0.004)


def autocovariances(circular):
    e = x - x.mean()
    linear = np.correlate(e, e, "full")[N - 1 :] / N
    return linear + np.append(0, linear[:0:-1]) if circular else linear


@pytest.mark.long
@pytest.mark.parametrize(
    ("blocks", "length", "weights"),
    [
        ("circular", 10, np.maximum(1 - np.arange(N) / 10, 0)),
        ("circular", 7, (42 * np.maximum(7 - np.arange(N), 0) + np.maximum(6 - np.arange(N), 0)) / N),
        ("stationary", 6.5, (1 - np.arange(N) / N) * (1 - 1 / 6.5) ** np.arange(N)),
    ],
)
def test_the_exact_variance_of_a_resamples_mean(blocks, length, weights):
    """The weight of a lag is the share of the resample's pairs, so far apart, that are in one block."""
    draws = coverlab.bootstrap(
        "mean(x)", SERIES, bootstrap="block", blocks=blocks, length=length, resamples=40_000
    ).draws
    squares, terms = (draws - x.mean()) ** 2, weights * autocovariances(circular=True)
    assert abs(squares.mean() - (2 * terms.sum() - terms[0]) / N) < 4 * stats.sem(squares)


@pytest.mark.long
@pytest.mark.parametrize("key", ["periods", "cluster"])
def test_blocks_of_years(key):
    """A resample's total is that of the years' totals, in blocks of the same draws."""
    keys = {"bootstrap": "block", "length": 4, "resamples": 50}
    found = coverlab.bootstrap("sum(y)", PANEL.sample(frac=1, random_state=2), **{key: "year"}, **keys)
    expected = coverlab.bootstrap("sum(y)", PANEL.groupby("year")[["y"]].sum(), **keys)
    assert_allclose(found.draws, expected.draws)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"se": "hac", "lags": 2, "bandwidth": 3}, "not both"),
        ({"se": "hac", "lags": 2, "kernel": "qs"}, "for the bartlett kernel"),
        ({"se": "hac", "lags": 2.5}, "whole number"),
        ({"se": "hac", "bandwidth": 0}, "must be positive"),
        ({"se": "hac", "bandwidth": "x"}, "one number"),
        ({"se": "hc0", "lags": 2}, "goes with hac"),
        ({"se": "hac", "reference": "bell_mccaffrey"}, "not hac"),
        ({"se": "hac", "cluster": "word"}, "order of time"),
        ({"se": "ewc", "df": N}, "from 1 to 299"),
        ({"se": "ewc", "df": 2.5}, "whole number"),
        ({"bootstrap": "block", "length": N}, "less than the number of rows"),
        ({"bootstrap": "block", "length": 2.5}, "whole number"),
        ({"bootstrap": "pairs", "length": 2}, "goes with the block"),
        *(
            ({"bootstrap": "block", "interval": interval}, "as independent")
            for interval in ("bca", "studentized", "symmetric", "calibrated")
        ),
        *(
            ({"bootstrap": scheme, "interval": "studentized", "se": se}, "cannot studentize")
            for scheme in ("pairs", "wild")
            for se in ("hac", "ewc")
        ),
        ({"python": lambda data: data["y"].mean(), "bootstrap": "block"}, "in order"),
    ],
)
def test_what_is_refused(method, message):
    table = SERIES.assign(word=np.repeat(["Jan", "Feb", "Mar"], N // 3))
    with pytest.raises(coverlab.InputError, match=message):
        coverlab.fit("y ~ x", table).interval(method)


STUDY = {
    "n": 280,
    "replicates": 11,
    "data": {
        "year": "row % 70",
        "x": "normal(0, 1) + 3 * sin(row / 40)",
        "y": "x + normal(0, 1) + 6 * mean(normal(0, 9)) * cos(row / 50)",
        "seen": "bernoulli(0.8)",
    },
    "model": "y ~ x",
    "targets": ["x"],
    "truth": 1,
}
IN_A_STUDY = {
    "lags": {"se": "hac", "lags": 4},
    "andrews": {"se": "hac"},
    "qs": {"se": "hac", "kernel": "qs"},
    "written": {"se": "hac", "kernel": "parzen", "bandwidth": "count() * abs(mean(y))"},
    "years": {"se": "hac", "cluster": "year"},
    "cosines": {"se": "ewc"},
    "twelve": {"se": "ewc", "df": 12},
    "cosines of years": {"se": "ewc", "cluster": "year", "df": "floor(G / 9)"},
}


@pytest.mark.long
@pytest.mark.parametrize("keys", [{}, {"subset": "seen"}, {"subset": "seen", "cluster_size": 140}])
def test_each_replicate_of_a_study_is_as_on_a_table(run, keys):
    """Its lanes have different bandwidths and numbers of rows."""
    results = run(STUDY, threads=1, methods=[{"name": name, **one} for name, one in IN_A_STUDY.items()], **keys)
    found = records(results).set_index(["replicate", "method"])
    for replicate in (0, 5, 10):
        table = coverlab.replay(results.path, 0, replicate).data
        table = table.query("seen > 0") if "subset" in keys else table
        fit = coverlab.fit("y ~ x", table, cluster="cluster" if "cluster_size" in keys else None)
        for name, method in IN_A_STUDY.items():
            expected = fit.interval(method).loc["x"]
            assert_allclose(found.loc[(replicate, name), expected.index].astype(float), expected, rtol=1e-8)


@pytest.mark.long
def test_cosines_are_exact_for_a_normal_mean(run):
    study = {"n": 40, "replicates": 20_000, "data": {"y": "normal(0, 1)", "seen": "bernoulli(0.6)"}, "subset": "seen"}
    results = run(study, threads=1, targets=["mean(y)"], truth=0, methods=["ewc", {"se": "ewc", "df": 2}])
    assert_near(results, "coverage", 0.95)


@pytest.mark.parametrize("df", [None, 5])
def test_hotellings_reference(df):
    keys, count = {"df": df} if df else {}, df or usual_cosines(N)
    found = coverlab.test(SERIES, model=FIT.formula, se="ewc", reference="hotelling", **keys)
    slopes = FIT.coef.to_numpy()[1:]
    f = slopes @ np.linalg.solve(cosine_meat(INFLUENCES, df)[1:, 1:], slopes) * (count - 1) / (2 * count)
    assert (found.statistic, *found.df, found.p_value) == pytest.approx((f, 2, count - 1, stats.f.sf(f, 2, count - 1)))


@pytest.mark.long
def test_hotellings_reference_is_exact_for_normal_means(run):
    data = {"x1..x3": "normal(0, 1)", "seen": "bernoulli(0.7)"}
    steps = {"means": {"parameters": ["a", "b", "c"], "equations": ["x1 - a", "x2 - b", "x3 - c"]}}
    test = {"test": "wald", "model": "means", "terms": "a + b + c", "se": "ewc", "reference": "hotelling"}
    methods = [{"name": "usual", **test}, {"name": "four", "df": 4, **test}]
    study = {"n": 80, "replicates": 10_000, "data": data, "steps": steps, "subset": "seen", "methods": methods}
    assert_near(run(study, threads=1), "rejection", 0.05)


@pytest.mark.long
def test_blocks_are_of_the_rows_that_are_observed(run):
    """Every other row is, and each circular block of two of those has a 1 and a 0."""
    data = {"y": "where(row % 2, row % 4 == 1, normal(0, 1))", "u": "normal(0, 1)"}
    method = {"estimate": "mean(y) + 1e-6 * mean(u)", "bootstrap": "block", "blocks": "circular", "length": [2, 1]}
    results = run(
        {"n": 80, "replicates": 8, "data": data, "subset": "row % 2", "targets": ["t"], "truth": 0.5},
        1,
        methods=[{"name": "b", **method}],
    )
    errors = records(results).groupby("method")["se"].mean()
    assert errors["b length=2"] < 1e-6
    assert errors["b length=1"] == pytest.approx(0.5 / np.sqrt(40), rel=0.04)


@pytest.mark.long
def test_other_families():
    counts = SERIES.assign(k=np.random.default_rng(3).poisson(np.exp(SERIES["y"] / 3)))
    theirs = smf.poisson("k ~ x", counts).fit(cov_type="HAC", cov_kwds={"maxlags": 5}, disp=0, tol=1e-12)
    assert_allclose(coverlab.fit("k ~ x", counts, "poisson").cov("hac", lags=5), theirs.cov_params(), rtol=1e-7)
    influences = np.column_stack([x - x.mean(), ((x - x.mean()) ** 2 - x.var()) / (2 * x.std())]) / N
    assert_allclose(coverlab.fit("x", SERIES, "normal").cov("hac", lags=5), kernel_meat(influences, "bartlett", 6))


@pytest.mark.long
def test_walds_test_of_equations_whose_parameters_have_their_own_bandwidths():
    steps = {"means": {"parameters": ["a", "b"], "equations": ["x - a", "z - b"]}}
    means = np.array([x.mean(), z.mean()])
    influences = (np.column_stack([x, z]) - means) / N
    errors = np.sqrt([kernel_meat(u, "bartlett", andrews(u, "bartlett")).item() for u in influences.T[:, :, None]])
    scales = np.sqrt([np.polyfit(u[:-1], u[1:], 1, full=True)[1].item() for u in influences.T])
    near = kernel_meat(influences, "bartlett", andrews(influences / scales, "bartlett"))
    correlations = near / np.sqrt(np.outer(np.diag(near), np.diag(near)))
    expected = (means / errors) @ np.linalg.solve(correlations, means / errors)
    assert coverlab.test(SERIES, steps, model="means", terms="a + b", se="hac").statistic == pytest.approx(expected)


@pytest.mark.long
def test_with_a_lagged_regressor_and_in_an_expression():
    theirs = smf.ols("y ~ y.shift(1)", SERIES).fit(cov_type="HAC", cov_kwds={"maxlags": 2, "use_correction": False})
    found = coverlab.estimate("`lag(y)`", SERIES, model="y ~ lag(y)", se="hac", lags=2)
    assert found.se == pytest.approx(theirs.bse.iloc[1])
    steps = {"line": {"model": FIT.formula}}
    assert coverlab.estimate("se(line, x, hac)", SERIES, steps).estimate == pytest.approx(FIT.se("hac")["x"])
    with pytest.raises(coverlab.InputError, match="over time"):
        coverlab.estimate("se(line, x, hac)", SERIES, steps, bootstrap="pairs")


@pytest.mark.long
def test_regions_selection_and_permutations_in_a_study(run):
    data = {"x": "0.6 * lag(x, start=0) + normal(0, 1)", "e": "0.6 * lag(e, start=0) + normal(0, 1)", "y": "1 + x + e"}
    study = {"n": 150, "replicates": 3, "data": data, "model": "y ~ x", "truth": {"Intercept": 1, "x": 1}}
    methods = [
        {"name": "hac", "se": "hac"},
        {"name": "chosen", "select": "bic", "candidates": ["y ~ 1", "y ~ x"], "se": "hac"},
    ]
    results = run(study, threads=1, joint=True, methods=methods)
    found = records(results).query("replicate == 2").set_index(["method", "target"])
    table = coverlab.replay(results.path, 0, 2).data
    fit = coverlab.fit("y ~ x", table)
    errors = fit.coef - 1
    assert found.loc[("hac", "(joint)"), "estimate"] == pytest.approx(errors @ np.linalg.solve(fit.cov("hac"), errors))
    assert found.loc[("chosen", "x"), "se"] == pytest.approx(fit.se("hac")["x"])

    keys = {"permute": "x", "resamples": 9}
    draws = coverlab.test(table, model="y ~ x", se="hac", **keys).draws
    steps = {"line": {"model": "y ~ x"}}
    written = coverlab.test(table, steps, statistic="(coef(line, x) / se(line, x, hac))^2", tails="upper", **keys)
    assert_allclose(draws, written.draws)

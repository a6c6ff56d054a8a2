"""Survival models on a table, against statsmodels and against their definitions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.api import PHReg
from statsmodels.duration.survfunc import survdiff

import coverlab
from coverlab.inference.standard_errors import STANDARD_ERRORS
from hazards import Hazards, keys_of, patients, slopes
from helpers import cli

TABLE, MODEL = patients(), "Surv(month, event) ~ x + z"
KINDS = ["efron", "breslow", "exponential", "weibull"]
long = pytest.mark.long
SOME_LONG = [*KINDS[:2], *(pytest.param(kind, marks=long) for kind in KINDS[2:])]


def root_squares(influences):
    return np.sqrt((influences**2).sum(-1))


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("time", ["time", "month"])
def test_cox_is_statsmodels(ties, time):
    ours = coverlab.fit(f"Surv({time}, event) ~ x + z", TABLE, "cox", ties=ties)
    theirs = PHReg(TABLE[time], TABLE[["x", "z"]], TABLE["event"], ties=ties).fit()
    assert_allclose([ours.coef, ours.se(), ours.se("fisher")], [theirs.params, theirs.bse, theirs.bse], rtol=1e-6)
    assert_allclose([ours.loglik, ours.aic], [theirs.llf, 4 - 2 * theirs.llf], rtol=1e-10)


@pytest.mark.parametrize("kind", SOME_LONG)
def test_errors_with_weights_a_subset_and_an_offset(kind):
    fit = coverlab.fit(
        MODEL + " + offset(w / 4)", TABLE, cluster="id", weights="w * (x < 1.5)", subset="x > -1.5", **keys_of(kind)
    )
    kept = TABLE[abs(TABLE["x"]) < 1.5]
    model = replace(Hazards.of(kind, kept, "month", weights=kept["w"]), offset=kept["w"].to_numpy() / 4)
    theta, p, n = model.estimate(), len(fit.coef), len(kept)
    influences, variance = model.influences()[:p], np.linalg.inv(model.information(theta))[:p, :p]
    by_cluster = pd.DataFrame(influences.T).groupby(kept["id"].to_numpy()).sum().to_numpy().T
    clusters = by_cluster.shape[1]
    assert_allclose([*fit.coef, fit.loglik], [*theta[:p], model.loglik(theta)], rtol=1e-8)
    assert_allclose(fit.cov("observed"), variance, rtol=1e-6)
    assert_allclose(fit.cov("sandwich"), influences @ influences.T, rtol=1e-6)
    assert_allclose(fit.se("hc1"), root_squares(influences) * np.sqrt(n / (n - model.size)), rtol=1e-6)
    assert_allclose(fit.cov("cr0"), by_cluster @ by_cluster.T, rtol=1e-6)
    factor = clusters / (clusters - 1) * (n - 1) / (n - model.size)
    assert_allclose(fit.se("cr1"), root_squares(by_cluster) * np.sqrt(factor), rtol=1e-6)
    bread = np.linalg.inv(fit.H)
    assert_allclose((bread @ fit.J.to_numpy() @ bread / n)[:p, :p], by_cluster @ by_cluster.T, rtol=1e-6)


@long
@pytest.mark.parametrize("kind", ["efron", "weibull"])
def test_errors_for_dependent_rows(kind):
    table = TABLE.assign(x=TABLE["x"] + 3, z=TABLE["z"] + 500 * TABLE["x"])
    fit, model = coverlab.fit(MODEL, table, **keys_of(kind)), Hazards.of(kind, TABLE.assign(x=table["x"]), "month")
    j, n = model.position(1), len(table)
    influences = model.influences()
    scores = (model.information(model.estimate()) @ influences)[j - 1 : j + 1]
    scores[1] += 500 * (scores[0] - 3 * (kind == "weibull") * (model.information(model.estimate()) @ influences)[0])
    u, lags = influences[j], abs(np.subtract.outer(np.arange(n), np.arange(n)))
    lines = [np.polyfit(score[:-1], score[1:], 1, full=True) for score in scores]
    rho, rss = np.array([(line[0][0], line[1][0]) for line in lines]).T
    alpha = np.average(4 * rho**2 / (1 - rho**2) ** 2, weights=rss**2 / (1 - rho) ** 4)
    for method, bandwidth in (({"lags": 3}, 4), ({}, 1.1447 * (n * alpha) ** (1 / 3))):
        assert fit.se({"se": "hac", **method})["z"] ** 2 == pytest.approx(u @ np.maximum(0, 1 - lags / bandwidth) @ u)
    cosines = np.sqrt(2) * np.cos(np.pi * np.outer(np.arange(1, 7), np.arange(n) + 0.5) / n)
    assert fit.se({"se": "ewc", "df": 6})["z"] ** 2 == pytest.approx(np.mean((cosines @ u) ** 2))
    one, other, cells = (
        (pd.Series(u).groupby([table[k] for k in by]).sum() ** 2).sum() for by in (["id"], "g", ["id", "g"])
    )
    assert fit.se({"se": "cr0", "cluster": "id + g"})["z"] ** 2 == pytest.approx(one + other - cells)


@long
@pytest.mark.parametrize("kind", KINDS)
def test_jackknives(kind):
    fit, model = coverlab.fit(MODEL, TABLE, cluster="id", **keys_of(kind)), Hazards.of(kind, TABLE, "month")
    p, n, ids = len(fit.coef), len(TABLE), TABLE["id"].to_numpy()
    by_row = np.array([model.rows(np.arange(n) != i).estimate()[:p] for i in range(n)])
    by_cluster = np.array([model.rows(ids != g).estimate()[:p] - fit.coef for g in range(12)])
    assert_allclose(fit.se("jackknife"), by_row.std(0) * np.sqrt(n - 1), rtol=1e-6)
    assert_allclose(fit.se("cr3"), root_squares(by_cluster.T) * np.sqrt(11 / 12), rtol=1e-6)


@long
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scheme", ["pairs", "cluster", "bayesian", "block"])
def test_a_resample_is_fitted_as_its_rows_written_out(kind, scheme):
    """The same seed gives every estimate the same resamples, so means of indicators show their frequencies."""
    table = TABLE.iloc[:30].assign(number=np.arange(30))
    method = {"bootstrap": scheme, "resamples": 39, "cluster": "id" if scheme == "cluster" else None}
    method |= {"length": 3} if scheme == "block" else {}
    steps = {"fit": {"model": MODEL, "weights": "w", **keys_of(kind)}}

    def draws(expression):
        return coverlab.estimate(expression, table, steps, **method).draws[:4]

    coefficients = draws("coef(fit, x)")
    frequencies = np.transpose([draws(f"sum(number == {i}) + 0 * coef(fit, x)") for i in range(30)])
    model = Hazards.of(kind, table, "month", weights=table["w"])
    for coefficient, f in zip(coefficients, frequencies, strict=True):
        if scheme == "bayesian":
            again = replace(model, weights=f * model.weights)
        else:
            again = model.rows(np.repeat(np.arange(30), np.rint(f).astype(int)))
        assert coefficient == pytest.approx(again.estimate()[model.position(0)], rel=1e-6)


@long
@pytest.mark.parametrize("kind", KINDS)
def test_likelihood_ratio_intervals_regions_and_tests(kind):
    fit, model = coverlab.fit(MODEL, TABLE, **keys_of(kind)), Hazards.of(kind, TABLE, "month")
    j, top = model.position(1), model.highest()

    def drop(value):
        return 2 * (top - model.holding(j, value).highest())

    limits = fit.interval({"likelihood_ratio": True}).loc["z", ["lower", "upper"]]
    assert_allclose([drop(limit) for limit in limits], stats.chi2.ppf(0.95, 1), rtol=1e-6)
    assert fit.region("z").statistic([0.3]) == pytest.approx(drop(0.3))
    both = 2 * (top - model.holding(j, 0.3).holding(j - 1, 0.1).highest())
    assert fit.region(["x", "z"]).statistic([0.1, 0.3]) == pytest.approx(both)

    def tested(test, **more):
        return coverlab.test(TABLE, model=MODEL, test=test, **keys_of(kind), **more).statistic

    restricted = np.insert(model.holding(j, 0.3).estimate(), j, 0.3)
    score, of_z = model.gradient(restricted), {"terms": "z", "hypothesis": 0.3}
    assert tested("lr", **of_z) == pytest.approx(drop(0.3))
    assert tested("score", **of_z) == pytest.approx(score @ np.linalg.solve(model.information(restricted), score))
    assert tested("lr") == pytest.approx(2 * (top - model.holding(j, 0).holding(j - 1, 0).highest()))
    b, influences = model.estimate()[j - 1 : j + 1], model.influences()[j - 1 : j + 1]
    assert tested("wald", se="sandwich") == pytest.approx(b @ np.linalg.solve(influences @ influences.T, b))


@long
def test_the_score_test_is_the_log_rank_test_and_can_be_permuted():
    keys = {"model": "Surv(time, event) ~ g", "family": "cox", "test": "score"}
    ours = coverlab.test(TABLE, **keys)
    assert_allclose([ours.statistic, ours.p_value], survdiff(TABLE["time"], TABLE["event"], TABLE["g"]))
    few = TABLE.iloc[:7].assign(z=[1, 0, 0, 0, 0, 0, 0], event=1)
    possible = [survdiff(few["time"], few["event"], np.roll(few["z"], k))[0] for k in range(7)]
    draws = coverlab.test(few, **keys | {"model": "Surv(time, event) ~ z"}, permute="z", resamples=199).draws
    assert_allclose(np.unique(draws.round(9)), np.unique(possible), atol=1e-8)


@long
def test_a_permuted_score_test_of_a_regression_too():
    """The restricted fit does not use the shuffled column. The statistic is n times the squared correlation."""
    few = TABLE.iloc[:7].assign(z=[1, 0, 0, 0, 0, 0, 0])
    possible = [7 * np.corrcoef(few["time"], np.roll(few["z"], k))[0, 1] ** 2 for k in range(7)]
    draws = coverlab.test(few, model="time ~ z", test="score", permute="z", resamples=199).draws
    assert_allclose(np.unique(draws.round(9)), np.unique(possible), atol=1e-8)


@long
@pytest.mark.parametrize("kind", ["efron", "weibull"])
@pytest.mark.parametrize("role", ["weights", "column", "offset"])
def test_the_sandwich_is_stacked_after_a_propensity_score(kind, role):
    design, z = np.column_stack([np.ones(len(TABLE)), TABLE["x"]]), TABLE["z"].to_numpy()
    model = Hazards.of(kind, TABLE, "month", ["z"], TABLE["w"])

    def estimate(f):
        b = optimize.root(lambda b: (f * (z - special.expit(design @ b))) @ design, [0, 0], tol=1e-13).x
        e, again = special.expit(design @ b), replace(model, weights=f * model.weights)
        if role == "weights":
            again = replace(again, weights=again.weights * (z / e + (1 - z) / (1 - e)))
        elif role == "column":
            again = replace(again, x=np.column_stack([model.x, np.sin(9 * e)]))
        else:
            again = replace(again, offset=3 * e)
        return again.estimate()[model.position(0)]

    keys = {
        "weights": {"model": "Surv(month, event) ~ z", "weights": "w * (z / e + (1 - z) / (1 - e))"},
        "column": {"model": "Surv(month, event) ~ z + sin(9 * e)", "weights": "w"},
        "offset": {"model": "Surv(month, event) ~ z + offset(3 * e)", "weights": "w"},
    }[role]
    steps = {"ps": {"model": "z ~ x", "family": "logistic"}, "e": "fitted(ps)", "fit": keys | keys_of(kind)}
    ours, ones = coverlab.estimate("coef(fit, z)", TABLE, steps, se="sandwich"), np.ones(len(z))
    assert_allclose([ours.estimate, ours.se], [estimate(ones), root_squares(slopes(estimate, ones))], rtol=1e-5)


@long
def test_criteria_and_selection():
    table = coverlab.select({"subsets": MODEL}, TABLE, "cox", ["aic", "tic"], ties="breslow")
    models = [Hazards.of("breslow", TABLE, "month", columns) for columns in ([], ["x"], ["z"], ["x", "z"])]
    assert_allclose(table["aic"], [2 * model.size - 2 * model.highest() for model in models])
    whole, influences = models[-1], models[-1].influences()
    trace = np.trace(influences @ influences.T @ whole.information(whole.estimate()))
    assert_allclose(table["tic"].iloc[[0, -1]], [table["aic"].iloc[0], 2 * trace - 2 * whole.highest()])

    chosen = coverlab.fit(MODEL, TABLE, "cox").interval(select="bic", candidates={"subsets": MODEL}, se="sandwich")
    alone = coverlab.fit("Surv(month, event) ~ x", TABLE, "cox").interval("sandwich")
    assert_allclose(chosen.loc["x"], alone.loc["x"])
    assert chosen.loc["z", "estimate"] == 0

    full = coverlab.select({kind: {"model": MODEL, "family": kind} for kind in KINDS[2:]}, TABLE, criteria="loocv")
    for kind in KINDS[2:]:
        model, rows = Hazards.of(kind, TABLE, "month"), np.arange(len(TABLE))
        losses = [-model.rows([i]).loglik(model.rows(rows != i).estimate()) for i in rows]
        assert full.loc[kind, "loocv"] == pytest.approx(np.mean(losses))


def test_a_cox_models_criteria_count_events():
    """As R's BIC does. So rows that are in no risk set change nothing."""
    table = pd.concat([TABLE, TABLE.assign(month=0, event=0)])
    deviance, events = -2 * Hazards.of("efron", TABLE, "month").highest(), TABLE["event"].sum()
    expected = {"bic": 2 * np.log(events), "hq": 4 * np.log(np.log(events)), "aicc": 4 + 12 / (events - 3)}
    written = [{"value": "bic + 0 * n"}, {"value": "-2 * loglik + k * log(n)"}]
    chosen = coverlab.select([MODEL], table, "cox", [*expected, *written]).iloc[0]
    expected |= {"bic + 0 * n": expected["bic"], "-2 * loglik + k * log(n)": 2 * np.log(len(table))}
    assert_allclose(chosen[list(expected)].astype(float) - deviance, list(expected.values()))

    fit = coverlab.fit(MODEL, table, "cox", weights="x < 1")
    events = TABLE.query("x < 1")["event"].sum()
    assert fit.bic == pytest.approx(2 * np.log(events) - 2 * fit.loglik)
    assert f"{events:.0f} with an event" in fit.describe()


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_times_that_differ_by_rounding_are_tied(ties):
    entry = 40 + 10 * TABLE["w"]
    table = TABLE.assign(entry=entry, exit=entry + TABLE["month"] / 12)
    assert (table["exit"] - entry).nunique() > TABLE["month"].nunique()
    fit, model = (
        coverlab.fit("Surv(exit - entry, event) ~ x + z", table, "cox", ties=ties),
        Hazards.of(ties, TABLE, "month"),
    )
    assert_allclose([*fit.coef, *fit.se("sandwich")], [*model.estimate(), *root_squares(model.influences())], rtol=1e-6)


def test_a_factor_has_a_baseline_and_no_intercept():
    dummies = TABLE.assign(b=TABLE["g"] == "b", c=TABLE["g"] == "c")
    for right in ("g", "0 + g"):
        fit = coverlab.fit(f"Surv(time, event == 1) ~ {right}", TABLE, "cox")
        assert list(fit.coef.index) == ["g[T.b]", "g[T.c]"]
        assert_allclose(fit.coef, Hazards.of("efron", dummies, columns="bc").estimate())


@pytest.mark.parametrize("kind", ["efron", pytest.param("weibull", marks=long)])
def test_units_and_origins_do_not_matter(kind):
    table = TABLE.assign(x=np.round(TABLE["x"] * 64) / 64)
    usual = coverlab.fit(MODEL, table, **keys_of(kind))
    for x, month in ((table["x"] + 1e9, table["month"]), (table["x"] + 2000, 1e9 * table["month"])):
        moved = coverlab.fit(MODEL, table.assign(x=x, month=month, z=1e-8 * table["z"]), **keys_of(kind))
        assert_allclose(moved.coef[["x", "z"]] * [1, 1e-8], usual.coef[["x", "z"]], rtol=1e-7)
        assert_allclose(moved.se("sandwich")[["x", "z"]] * [1, 1e-8], usual.se("sandwich")[["x", "z"]], rtol=1e-6)


@long
@pytest.mark.parametrize(("power", "unit"), [(1, 1), (0.01, 1e9), (20, 1)])
def test_the_weibull_shape(power, unit):
    """A power of the times divides it. There are so few rows that a Wald interval would pass 0."""
    few = TABLE.query("event == 1").iloc[:3]
    fit = coverlab.fit("Surv(time) ~ 1", few.assign(time=unit * few["time"] ** power), "weibull")
    model = Hazards.of("weibull", few, columns=[])

    def drop(shape):
        intercept = np.log(3 / (model.time**shape).sum())
        return 2 * (model.highest() - model.loglik(np.array([intercept, np.log(shape)])))

    estimate, _, *limits = power * fit.interval("likelihood_ratio", level=0.99, targets="shape").iloc[0]
    assert estimate == pytest.approx(np.exp(model.estimate()[-1]))
    assert_allclose([drop(limit) for limit in limits], stats.chi2.ppf(0.99, 1), rtol=1e-5)
    assert fit.region("shape").statistic([2 / power]) == pytest.approx(drop(2), rel=1e-5)
    assert fit.region().statistic([0, -1]) == np.inf


def test_an_outlier_that_fails_first_overflows_nothing():
    """Its risk is all of the first risk set's, so the fit is that of the others."""
    first = pd.DataFrame({"x": [1e4], "z": 0.0, "month": 0.0, "event": 1.0})
    ours, others = (coverlab.fit(MODEL, table, "cox") for table in (pd.concat([TABLE, first]), TABLE))
    assert_allclose([*ours.coef, *ours.se("sandwich")], [*others.coef, *others.se("sandwich")], rtol=1e-6)
    assert ours.loglik == pytest.approx(others.loglik)


@pytest.mark.parametrize("n", [12, 300, 20_000])
def test_a_monotone_likelihood_is_a_status(n):
    table = patients(n, seed=5)
    table.loc[:3, ["z", "event"]] = [[0, 1], [1, 1], [0, 1], [1, 1]]
    first = 1.0 * (table["time"] == table["time"].min())
    monotone = {
        "no events in a group": table.assign(event=table["event"] * table["z"]),
        "none in the other": table.assign(event=table["event"] * (1 - table["z"]), z=1e7 * table["z"]),
        "one group fails first": table.assign(time=table["time"] + 1e3 * table["z"]),
        "a row of its own fails first": table.assign(z=first, event=np.maximum(first, table["event"])),
        "the order of the times": table.assign(z=np.sqrt(table["time"])),
    }
    for name, data in monotone.items():
        for right in ("z", "x + z"):
            fit = coverlab.fit(f"Surv(time, event) ~ {right}", data, "cox")
            assert fit.status == "separated" and fit.coef.isna().all() and fit.se().isna().all(), (name, right)


@long
@pytest.mark.parametrize("family", ["cox", "exponential", "weibull"])
def test_a_group_with_no_events(family):
    table = TABLE.assign(event=TABLE["event"] * (1 - TABLE["z"]))
    fit = coverlab.fit(MODEL, table, family)
    assert fit.status == "separated" and "Growing without bound: z." in fit.describe()
    assert "a group has no events" in fit.describe()
    assert coverlab.fit(MODEL, TABLE.assign(event=0), family).status in ("separated", "no_maximum")
    if family != "weibull":  # its likelihood may have no bound
        model = Hazards.of("efron" if family == "cox" else family, table, "month")
        _, _, lower, upper = fit.interval({"likelihood_ratio": True}).loc["z"]
        drop = model.holding(model.position(1), -40).highest() - model.holding(model.position(1), upper).highest()
        assert lower == -np.inf and 2 * drop == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-4)


def test_columns_that_the_risk_sets_cannot_tell_apart():
    constant = coverlab.fit("Surv(time, event) ~ x + z + I(1 - z)", TABLE, "cox")
    assert constant.status == "rank_deficient" and "before: I(1 - z)." in constant.describe()
    early = TABLE.assign(z=TABLE["month"] == 1, event=TABLE["event"] * (TABLE["month"] > 1))
    assert coverlab.fit(MODEL, early, "cox").status == "rank_deficient"


@pytest.mark.parametrize("family", ["cox", pytest.param("weibull", marks=long)])
def test_what_needs_more_than_a_hazard_is_refused(family):
    fit = coverlab.fit(MODEL, TABLE, family, cluster="id")
    errors = [name for name in ("hc2", "hc3", "hc4", "hc4m", "hc5", "cr2") if name in STANDARD_ERRORS]
    schemes = [{"bootstrap": name} for name in ("parametric", "residual", "wild", "wild_cluster")]
    for method in (*errors, *schemes, {"posterior": "gaussian"}):
        with pytest.raises(coverlab.InputError, match=f"is not defined for a regression of {family}"):
            fit.interval(method)
    for curve in (fit.band, fit.predict):
        with pytest.raises(coverlab.InputError, match="not defined for a survival model"):
            curve({"x": 0, "z": 1})
    for column in ("fitted(fit)", "resid(fit)", "predict(fit, z=1)", "hatvalues(fit)"):
        with pytest.raises(coverlab.InputError, match="is not defined for"):
            coverlab.estimate(f"mean({column})", TABLE, {"fit": {"model": MODEL, "family": family}})


@pytest.mark.parametrize(
    ("formula", "keys", "message"),
    [
        (MODEL, {}, "needs the family cox, exponential or weibull"),
        (MODEL, {"family": "poisson"}, "family for a Surv"),
        ("time ~ x", {"family": "cox"}, r"needs the response Surv\(time, event\)"),
        ("Surv(time, event)", {"family": "weibull"}, "~ 1"),
        ("Surv(time, event) ~ 1", {"family": "cox"}, "no intercept"),
        ("Surv(w, time, event) ~ x", {"family": "cox"}, "only right censoring"),
        ("Surv(time, event + 1) ~ x", {"family": "cox"}, "an event is 1, or 0 for a censored time, not 2"),
        ("Surv(time, g) ~ x", {"family": "cox"}, 'which word is a failure, as in g == "a" or g == "b"'),
        (MODEL + " + strata(g)", {"family": "cox"}, "one baseline hazard"),
        (MODEL + " + cluster(id)", {"family": "weibull"}, "use a cluster error"),
        ("Surv(time - 1, event) ~ x", {"family": "cox"}, "zero or more"),
        ("Surv(month - 1, event) ~ x", {"family": "weibull"}, "positive"),
        (MODEL, {"family": "cox", "ties": "exact"}, "efron"),
        (MODEL, {"family": "cox", "penalty": "firth"}, "logistic or Poisson"),
        (MODEL + " + (1 | id)", {"family": "cox"}, "frailty"),
        (MODEL, {"family": "exponential", "working": "exchangeable", "cluster": "id"}, "is for a regression family"),
        ("time ~ x", {"ties": "efron"}, "'ties' is for a Cox model"),
    ],
)
def test_mistakes(formula, keys, message):
    with pytest.raises(coverlab.InputError, match=message):
        coverlab.fit(formula, TABLE, **keys)


def test_what_cannot_be_compared_or_stacked():
    with pytest.raises(coverlab.InputError, match="a partial likelihood and a full one"):
        coverlab.select({family: {"model": MODEL, "family": family} for family in ("cox", "weibull")}, TABLE)
    with pytest.raises(coverlab.InputError, match="different responses"):
        coverlab.select({"a": "Surv(time) ~ x", "b": {"model": "time ~ x", "family": "gamma"}}, TABLE, "weibull")
    with pytest.raises(coverlab.InputError, match="no likelihood of its own"):
        coverlab.select({"subsets": MODEL}, TABLE, "cox", [{"cv": 5}])
    steps = {"fit": {"model": "Surv(time * exp(z * mean(x)), event) ~ z", "family": "cox"}}
    with pytest.raises(coverlab.InputError, match=r"order of times that are estimated.*bootstrap"):
        coverlab.estimate("coef(fit, z)", TABLE, steps, se="sandwich")


@long
def test_the_command(tmp_path):
    TABLE.to_csv(tmp_path / "patients.csv", index=False)
    done = cli("fit", tmp_path / "patients.csv", MODEL, "--family", "cox", "--ties", "breslow")
    assert f"{Hazards.of('breslow', TABLE, 'month').highest():.8g}" in done.stdout, done.stderr

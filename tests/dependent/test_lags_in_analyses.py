"""lag() in formulas, steps and tables, against statsmodels on columns that pandas has shifted."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.stattools import durbin_watson
from statsmodels.tsa.ar_model import AutoReg

import coverlab
from coverlab.errors import InputError
from helpers import assert_near

AR = {"x": "normal(0, 1)", "y": "0.5 * lag(y, start=0) + x + normal(0, 1)"}
STEPS = {"ols": {"model": "y ~ x"}, "e": "resid(ols)"}
DURBIN_WATSON = "sum((e - lag(e))^2) / sum(e^2)"


@pytest.fixture
def panel():
    """Sorted by time, so that the firms' rows are mixed."""
    rng = np.random.default_rng(5)
    frame = pd.DataFrame({"firm": np.tile(list("dbca"), 15), "x": rng.normal(size=60), "w": rng.uniform(size=60)})
    return frame.assign(y=frame["x"] + rng.normal(size=60).cumsum() / 3)


def assert_same_fit(ours, theirs):
    np.testing.assert_allclose(ours.coef, theirs.params, rtol=1e-9)
    np.testing.assert_allclose(ours.se("fisher"), theirs.bse, rtol=1e-9)
    assert (ours.n, ours.loglik) == (theirs.nobs, pytest.approx(theirs.llf))


def test_an_autoregression_drops_its_first_rows(panel):
    ours, theirs = coverlab.fit("y ~ lag(y) + lag(y, 2)", panel), AutoReg(panel["y"], 2).fit()
    np.testing.assert_allclose(ours.coef, theirs.params, rtol=1e-9)
    assert (ours.n, ours.dropped) == (58, 0)


def test_a_lag_stays_in_its_cluster_and_comes_before_the_subset(panel):
    ours = coverlab.fit("y ~ lag(y) + lag(lag(x), start=0)", panel, cluster="firm", subset="lag(w) > 0.2")
    by_firm = panel.groupby("firm")
    shifted = panel.assign(y1=by_firm["y"].shift(), x2=by_firm["x"].shift(2))
    assert_same_fit(ours, smf.ols("y ~ y1 + x2", shifted[by_firm["w"].shift() > 0.2]).fit())


def test_a_start_keeps_the_first_row(panel):
    ours = coverlab.fit("y ~ lag(y, start=mean(y))", panel)
    assert_same_fit(ours, smf.ols("y ~ y1", panel.assign(y1=panel["y"].shift(fill_value=panel["y"].mean()))).fit())


@pytest.mark.long
def test_a_log_density_may_use_a_lag(panel):
    family = {"logpdf": "-(y - eta - b * lag(x))^2 / 2", "parameters": {"b": "real"}}
    expected = smf.ols("y ~ x1", panel.assign(x1=panel["x"].shift())).fit().params
    np.testing.assert_allclose(coverlab.fit("y ~ 1", panel, family).parameters, expected, rtol=1e-7)


def test_a_missing_value_costs_only_the_rows_that_need_it(panel):
    panel.loc[10, "x"] = panel.loc[20, "y"] = np.nan
    with pytest.raises(InputError, match="missing"):
        coverlab.fit("w ~ lag(x)", panel)
    ours = coverlab.fit("y ~ lag(x)", panel, missing="drop")
    assert_same_fit(ours, smf.ols("y ~ x1", panel.assign(x1=panel["x"].shift())).fit())
    assert ours.dropped == 2


def test_an_estimate_never_takes_a_lag_across_a_dropped_row(panel):
    panel.loc[20, "y"] = np.nan
    e = smf.ols("y ~ x", panel).fit().resid.reindex(panel.index)
    found = coverlab.estimate(DURBIN_WATSON, panel, STEPS, missing="drop")
    assert found.estimate == pytest.approx((e.diff() ** 2).sum() / (e**2).sum())
    found = coverlab.estimate("mean(y * lag(x))", panel, missing="drop")
    assert found.estimate == pytest.approx((panel["y"] * panel["x"].shift()).mean())


@pytest.mark.parametrize("missing", ["refuse", "drop"])
def test_a_lag_needs_every_rows_cluster(panel, missing):
    panel.loc[20, "firm"] = None
    with pytest.raises(InputError, match="missing"):
        coverlab.fit("y ~ lag(y)", panel, cluster="firm", missing=missing)
    with pytest.raises(InputError, match="missing"):
        coverlab.estimate("mean(y * lag(y))", panel, cluster="firm", missing=missing)


def test_orders_are_compared_on_the_same_rows(panel):
    found = coverlab.select(["y ~ lag(y)", "y ~ lag(y) + lag(y, 3)"], panel)
    expected = [AutoReg(panel["y"], lags, hold_back=3).fit().llf for lags in (1, [1, 3])]
    np.testing.assert_allclose(found["loglik"], expected, rtol=1e-9)


def weighted_durbin_watson(panel, frequencies):
    x, y = np.column_stack([np.ones(60), panel["x"]]), panel["y"].to_numpy()
    e = y - x @ np.linalg.solve(x.T * frequencies @ x, x.T * frequencies @ y)
    return frequencies[1:] @ np.diff(e) ** 2 / (frequencies @ e**2)


def test_a_lag_of_residuals_is_stacked_and_repeated(panel):
    stacked = coverlab.estimate(DURBIN_WATSON, panel, STEPS, se="sandwich")
    assert stacked.estimate == pytest.approx(durbin_watson(smf.ols("y ~ x", panel).fit().resid))
    slopes = [weighted_durbin_watson(panel, 1 + 1e-20j * row).imag * 1e20 for row in np.eye(60)]
    assert stacked.se == pytest.approx(np.linalg.norm(slopes), rel=1e-9)
    deleted = [weighted_durbin_watson(panel, 1 - row) for row in np.eye(60)]
    jackknife = coverlab.estimate(DURBIN_WATSON, panel, STEPS, se="jackknife")
    assert jackknife.se == pytest.approx(np.sqrt(59 * np.var(deleted)), rel=1e-9)


def test_a_fit_on_lagged_residuals_carries_the_first_fit(panel):
    def slope(frequencies):
        x, y = np.column_stack([np.ones(60), panel["x"]]), panel["y"].to_numpy()
        e = y - x @ np.linalg.solve(x.T * frequencies @ x, x.T * frequencies @ y)
        return frequencies[1:] @ (e[1:] * e[:-1]) / (frequencies[1:] @ e[:-1] ** 2)

    found = coverlab.estimate("coef(rho, lag(e))", panel, {**STEPS, "rho": {"model": "e ~ lag(e) - 1"}}, se="sandwich")
    assert found.estimate == pytest.approx(slope(np.ones(60)))
    assert found.se == pytest.approx(np.linalg.norm([slope(1 + 1e-20j * row).imag * 1e20 for row in np.eye(60)]))


@pytest.mark.long
def test_equations_drop_rows_without_a_lag_and_cannot_lag_a_parameter(panel):
    def solved(equation):
        return coverlab.estimate("coef(iv, b)", panel, {"iv": {"equations": [equation], "parameters": ["b"]}}).estimate

    x, y = panel["x"].to_numpy(), panel["y"].to_numpy()
    assert solved("lag(x, 2) * (y - b * lag(y))") == pytest.approx(x[:-2] @ y[2:] / (x[:-2] @ y[1:-1]))
    with pytest.raises(InputError, match="cannot hold its parameters"):
        solved("x * lag(y - b * x)")


@pytest.mark.long
def test_a_study_fits_each_replicate_as_statsmodels_does(run, tmp_path):
    methods = ["hc3", {"name": "some", "subset": "lag(x, 2) > -1", "se": "hc3"}]
    study = {"n": 40, "cluster_size": 20, "burn_in": 30, "data": AR, "model": "y ~ lag(y) + x", "methods": methods}
    results = coverlab.run({**study, "replicates": 16, "targets": ["lag(y)"], "truth": 0.5}, tmp_path / "study")
    data = coverlab.replay(tmp_path / "study", 0, 11).data
    by_cluster = data.groupby(np.arange(40) // 20)
    data = data.assign(y1=by_cluster["y"].shift())
    found = results.replicates().query("replicate == 11").set_index("method")
    for name, rows in (("hc3", data), ("some", data[by_cluster["x"].shift(2) > -1])):
        expected = smf.ols("y ~ y1 + x", rows).fit(cov_type="HC3")
        np.testing.assert_allclose(
            found.loc[name, ["estimate", "se"]].astype(float), [expected.params["y1"], expected.bse["y1"]]
        )


@pytest.mark.long
def test_permuting_a_series_takes_its_lags_again_and_is_exact(run):
    method = {"name": "serial", "statistic": "cor(y, lag(y))", "permute": "y", "resamples": 39, "tails": "upper"}
    data = {"y": "rho * lag(y, start=0) + exponential(1)"}
    results = run({"n": 20, "replicates": 4000, "grid": {"rho": [0, 0.9]}, "data": data, "methods": [method]})
    assert_near(results, "rejection", 0.05, rho=0)
    assert results.summary.query("measure == 'rejection' and rho > 0")["value"].item() > 0.9

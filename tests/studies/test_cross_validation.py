"""Cross-validation, criteria as expressions and the model error, against statsmodels and plain loops."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import coverlab
from coverlab.errors import InputError
from coverlab_kernels.random import streams
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.statistics.cross_validation import draw_split
from helpers import assert_near, records, value

CANDIDATES = ["y ~ 1", "y ~ x", "y ~ z", "y ~ x + z"]
STUDY = {
    "study": "selection",
    "n": 23,
    "replicates": 12,
    "data": {"x": "normal(5, 1)", "z": "normal(0, 1)", "y": "0.4 * x + normal(0, 1)"},
    "candidates": CANDIDATES,
}


def held_out_rows(n, sizes, leave_out=None, replicates=(0,), key=(1,)):
    """[replicate, split, row]: the splits that coverlab draws."""
    tape = Tape(len(replicates), eager=True)
    start, stream = tape.values(2, streams.STATE, dtype=np.uint64)
    numbers, (available, kept, held), splits = tape.values(1, dtype=np.uint64), tape.columns(3, n), []
    numbers[0] = replicates
    tape.call(streams.seed, start, streams.stream_key(*key, "splits", leave_out), numbers)
    for turn in range(len(sizes)):
        options = {"disjoint": leave_out is None, "available": available, "kept": kept, "held": held}
        tape.call(draw_split, start, stream, np.array(sizes), turn=np.array([turn]), **options)
        assert (np.array(kept) + np.array(held) == 1).all()
        splits.append(np.array(held) == 1)
    return np.transpose(splits, (2, 0, 1))


def squared_errors(formula, kept, held):
    return (held["y"] - smf.ols(formula, kept).fit().predict(held)) ** 2


def poisson_scores(formula, kept, held):
    return -stats.poisson.logpmf(held["y"], smf.glm(formula, kept, family=sm.families.Poisson()).fit().predict(held))


def normal_scores(formula, kept, held):
    fit = smf.ols(formula, kept).fit()
    return -stats.norm.logpdf(held["y"], fit.predict(held), np.sqrt(np.mean(fit.resid**2)))


def gamma_scores(formula, kept, held):
    shape, _, scale = stats.gamma.fit(kept["y"], floc=0)
    return -stats.gamma.logpdf(held["y"], shape, scale=scale)


def by_loop(loss, formula, table, splits):
    return np.concatenate([loss(formula, table[~held], table[held]) for held in splits]).mean()


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(4)
    return pd.DataFrame({"x": rng.normal(5, 1, 23), "z": rng.normal(size=23), "y": rng.poisson(6, 23).astype(float)})


def test_folds_have_each_row_once_and_every_split_is_as_likely():
    folds = held_out_rows(23, [5, 5, 5, 4, 4], replicates=range(8))
    assert (folds.sum(1) == 1).all() and (folds.sum(2) == [5, 5, 5, 4, 4]).all()
    splits = held_out_rows(5, [2] * 500, 2, range(8)).reshape(-1, 5)
    kinds, counts = np.unique(splits, axis=0, return_counts=True)
    assert (kinds.sum(1) == 2).all() and len(kinds) == 10 and stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(("family", "loss"), [("gaussian", squared_errors), ("poisson", poisson_scores)])
@pytest.mark.parametrize(
    ("cv", "sizes", "leave_out"), [(4, [6, 6, 6, 5], None), ({"leave_out": 12, "splits": 3}, [12] * 3, 12)]
)
def test_on_a_table(table, family, loss, cv, sizes, leave_out):
    candidates = [*CANDIDATES, "y ~ 0 + x"]
    found = coverlab.select(candidates, table, family, [{"cv": cv, "name": "cv"}], seed=7)
    (splits,) = held_out_rows(23, sizes, leave_out, key=(7,))
    np.testing.assert_allclose(found["cv"], [by_loop(loss, one, table, splits) for one in candidates], rtol=1e-8)


def test_families_are_compared_by_their_log_scores(table):
    candidates = {"line": "y ~ x", "gamma": {"model": "y", "family": "gamma"}}
    (splits,) = held_out_rows(23, [8, 8, 7])
    expected = [by_loop(normal_scores, "y ~ x", table, splits), by_loop(gamma_scores, "", table, splits)]
    np.testing.assert_allclose(coverlab.select(candidates, table, criteria={"cv": 3})["cv 3"], expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("family", "candidates"),
    [
        ("gaussian", {"subsets": "y ~ x + z + I(x * z)"}),
        ("gaussian", ["y ~ x", "y ~ z + offset(x)"]),
        ("gaussian", ["y ~ x + z", "y ~ z + x", "y ~ I(x + 1e9)", "y ~ x + I(x + 1e-5 * z)"]),
        ("poisson", CANDIDATES),
    ],
)
def test_n_folds_are_leave_one_out(table, family, candidates):
    found = coverlab.select(candidates, table, family, ["loocv", {"cv": "n"}])
    np.testing.assert_allclose(found["cv n"], found["loocv"], rtol=1e-8)


def test_a_candidate_that_some_split_cannot_fit_has_no_value_and_a_perfect_one_wins(table):
    table = table.assign(first=np.arange(23) == 0, copy=table["y"])
    found = coverlab.select(["y ~ x", "y ~ first", "y ~ copy"], table, criteria={"cv": 5})["cv 5"]
    assert found.iloc[0] > 0 and np.isnan(found.iloc[1]) and found.iloc[2] == 0


@pytest.mark.long
def test_in_a_study_with_and_without_the_separate_fits(run):
    criteria = [{"cv": 23}, {"cv": {"leave_out": "n - 10", "splits": 9}, "name": "d"}, "aic"]
    quick, full = run(STUDY, criteria=criteria), run(STUDY, criteria=[*criteria, "loocv"], risk=True)
    found, both = records(quick), records(full)
    pd.testing.assert_frame_equal(found, both[both["method"] != "loocv"].reset_index(drop=True), rtol=1e-10)
    each, closed = (both[both["method"] == method] for method in ("cv 23", "loocv"))
    assert each["target"].tolist() == closed["target"].tolist()
    np.testing.assert_allclose(each["estimate"], closed["estimate"], rtol=1e-10)


def test_replicates_that_a_sweep_cannot_serve_are_refitted(run):
    data = STUDY["data"] | {"z": "bernoulli(0.08)"}
    found = records(run(STUDY, data=data, replicates=40, criteria=[{"cv": 23}]))
    results = run(STUDY, data=data, replicates=40, criteria=["loocv"])
    assert 0.2 < value(results, "failed_candidates") < 1.8
    pd.testing.assert_frame_equal(found.drop(columns="method"), records(results).drop(columns="method"), rtol=1e-9)


def test_an_expression_on_a_table(table):
    criteria = [{"name": "harsh", "value": "-2 * loglik + 4 * k"}, {"name": "fpe", "value": "rss * (n + p) / (n - p)"}]
    found = coverlab.select(CANDIDATES, table, criteria=[*criteria, {"value": "aic + loocv"}, "aic", "loocv"])
    fits = [smf.ols(formula, table).fit() for formula in CANDIDATES]
    np.testing.assert_allclose(found["harsh"], [-2 * fit.llf + 4 * (len(fit.params) + 1) for fit in fits])
    np.testing.assert_allclose(found["fpe"], [fit.scale * (23 + len(fit.params)) for fit in fits])
    np.testing.assert_allclose(found["aic + loocv"], found["aic"] + found["loocv"])
    assert found["weight_harsh"].sum() == pytest.approx(1) and "weight_fpe" not in found


def test_an_expression_in_a_study_may_use_the_grid_and_need_not_prefer_a_good_fit(run):
    values = {"own": "-2 * loglik + c * k", "worst": "loglik - 100 * (k == 3)", "capped": "-min(loglik, -33) + k"}
    criteria = [{"name": name, "value": text} for name, text in values.items()]
    results = run(STUDY, grid={"c": [4]}, criteria=criteria, replicates=4)
    for replicate, found in records(results).groupby("replicate"):
        table = coverlab.replay(results.path, 0, replicate).data
        loglik, k = np.array([smf.ols(formula, table).fit().llf for formula in CANDIDATES]), np.array([2, 3, 3, 4])
        expected = [k - np.minimum(loglik, -33), -2 * loglik + 4 * k, loglik - 100 * (k == 3)]
        np.testing.assert_allclose(found["estimate"], np.min(expected, axis=1))


def test_after_selection(run):
    methods = ["aic", {"value": "-2 * loglik + 2 * k", "name": "own"}, "loocv", {"cv": 23}]
    keys = {key: STUDY[key] for key in ("n", "replicates", "data", "candidates")}
    found = records(run(keys, model="y ~ x + z", targets=["x"], methods=[{"select": methods}]))
    lower = found.pivot(index="replicate", columns="method", values="lower")
    assert lower["select own"].equals(lower["select aic"]) and lower["select cv 23"].equals(lower["select loocv"])


@pytest.mark.parametrize(
    ("criterion", "message"),
    [
        ({"cv": 1}, "from 2 to 23"),
        ({"cv": 24}, "from 2 to 23"),
        ({"cv": {"leave_out": 23, "splits": 5}}, "from 1 to 22"),
        ({"cv": {"leave_out": 3}}, "needs 'splits'"),
        ({"cv": 5, "value": "k"}, "one of the keys"),
        ({"value": "2 * n"}, "the same for every candidate"),
        ({"value": "loglike + k"}, "loglik"),
        ({"value": "rss + k"}, "gaussian"),
        ({"value": "aic", "name": "k"}, "another name"),
    ],
)
def test_refusals(table, criterion, message):
    with pytest.raises(InputError, match=message):
        coverlab.select(CANDIDATES, table, "poisson", [criterion])


@pytest.mark.long
@pytest.mark.parametrize(
    ("y", "family", "mean"),
    [
        ("x + lognormal(0, 0.5)", sm.families.Gaussian(), lambda x: x + np.exp(0.125)),
        ("poisson(exp(1 + 0.3 * x))", sm.families.Poisson(), lambda x: np.exp(1 + 0.3 * x)),
    ],
)
def test_the_model_error_against_statsmodels(run, y, family, mean):
    data = {"x": "normal(0, 1)", "z": "normal(0, 1)", "y": y}
    results = run(STUDY, data=data, family=type(family).__name__, criteria=["aic"], risk=True, replicates=3)
    errors = []
    for replicate in range(3):
        table = coverlab.replay(results.path, 0, replicate).data
        fits = [smf.glm(formula, table, family=family).fit() for formula in CANDIDATES]
        aic, means = np.array([fit.aic for fit in fits]), np.array([fit.fittedvalues for fit in fits])
        weights = np.exp(-aic / 2) / np.exp(-aic / 2).sum()
        errors.append(((np.array([means[aic.argmin()], weights @ means, means[0]]) - [mean(table["x"])]) ** 2).sum(1))
    cells = itertools.zip_longest(["aic", "akaike_weights", "(candidates)"], ["(all)"] * 2, fillvalue="y ~ 1")
    found = [value(results, "model_error", method=method, target=target) for method, target in cells]
    np.testing.assert_allclose(found, np.mean(errors, axis=0), rtol=1e-4)


def test_the_model_error_of_a_right_model_is_p_times_the_variance(run):
    results = run(STUDY, criteria=["aic"], risk=True, replicates=2000)
    for target, p in {"y ~ x": 2, "y ~ x + z": 3}.items():
        assert_near(results, "model_error", p, target=target)


@pytest.mark.long
def test_the_model_error_of_a_distribution_and_of_noise_without_a_mean(run):
    keys = {"criteria": ["aic"], "risk": True, "replicates": 2000}
    candidates = {name: {"model": "y", "family": name} for name in ("gamma", "exponential")}
    assert_near(run(STUDY, data={"y": "gamma(4, 2)"}, candidates=candidates, **keys), "model_error", 1)
    candidates = {name: {"model": "y", "family": name} for name in ("student_t(df=3)", "cauchy")}
    for df, has_a_mean in {1: [False, False], 4: [True, False]}.items():
        keys["replicates"] = 8
        results = run(STUDY, data={"y": f"student_t({df})"}, candidates=candidates, **keys)
        assert [value(results, "model_error", target=name) > 0 for name in candidates] == has_a_mean

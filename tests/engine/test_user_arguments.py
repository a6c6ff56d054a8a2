"""What a Python method is given, and what it may return."""

import numba
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import coverlab
from coverlab.errors import InputError

NORMAL = {"n": 12, "replicates": 40, "data": {"y": "normal(0, 1)"}, "targets": ["m"], "truth": 0}
SCORED = {
    "n": 12,
    "cluster_size": 3,
    "replicates": 24,
    "data": {"x": "normal(0, 1)", "z": "bernoulli(expit(2 * x))"},
    "subset": "x > -1",
    "steps": {"ps": {"model": "z ~ x", "family": "logistic"}, "centre": "mean(x)", "far": "x - centre"},
    "targets": ["m"],
    "truth": 0,
}


def records(results, method):
    return results.replicates().query("method == @method").sort_values(["level", "replicate"])


def measures(results, method, level=0.95):
    return results.summary.query("method == @method and level == @level").set_index("measure")


def mean(data):
    return data["y"].mean()


def test_arguments_and_replay_have_the_steps_on_the_rows_of_the_subsets(run):
    calls = []

    def keep(data, score, centre, own, k):
        calls.append((data, score, centre, own, k))
        return k

    given = {"score": "fitted(ps)", "centre": "centre", "own": "mean(x)", "k": [2, 0.5]}
    results = run(SCORED, 1, methods=[{"name": "f", "python": keep, "subset": "x < 1", "with": given}])
    assert set(results.summary["method"]) == {"f k=2", "f k=0.5"}
    assert {type(call[-1]) for call in calls} == {int, float}
    made = records(results, "f k=2")
    assert "separated" in set(made["status"]) and (made["estimate"].isna() == (made["status"] != "ok")).all()

    shown = run(SCORED, 1, methods=[{"estimate": "centre"}]).path  # a function that is not in a file has no replay
    failed, sound = (int(made["replicate"][made["status"] == word].iloc[0]) for word in ("separated", "ok"))
    assert not any(np.isnan(call[1]).any() for call in calls)
    assert coverlab.replay(shown, 0, failed).data["fitted(ps)"].isna().all()
    table = coverlab.replay(shown, 0, sound).data
    assert list(table) == ["cluster", "x", "z", "(subset)", "fitted(ps)", "centre", "far"]
    assert (table["(subset)"] == (table["x"] > -1)).all() and (table["far"].isna() == (table["x"] <= -1)).all()
    seen = table.query("x > -1")
    fitted = sm.Logit(seen["z"], sm.add_constant(seen["x"])).fit(disp=0, tol=1e-12).predict()
    np.testing.assert_allclose(seen["fitted(ps)"], fitted, rtol=1e-6)
    np.testing.assert_allclose(seen["far"], seen["x"] - seen["x"].mean(), atol=1e-14)
    (data, score, centre, own, _), inside = calls[0], seen.query("x < 1")
    assert {name: list(data[name]) for name in data} == inside[["x", "z", "cluster"]].to_dict("list")
    assert list(score) == list(inside["fitted(ps)"])
    assert (centre, own) == pytest.approx((seen["x"].mean(), inside["x"].mean())) and type(centre) is float


@pytest.mark.long
def test_a_compiled_function_takes_subsets_and_arguments_as_a_plain_one_does(run):
    def shifted(data, by):
        return data["y"].sum() + by

    compiled = numba.njit(shifted)
    both = [{"name": "plain", "python": shifted}, {"name": "compiled", "python": compiled}]
    methods = [{**one, "subset": "y > 1", "with": {"by": 0.5}} for one in both]
    results = run(NORMAL, 1, methods=[*methods, {"name": "sum", "estimate": "sum(y * (y > 1)) + 0.5"}])
    plain, fast = records(results, "plain"), records(results, "compiled")
    assert list(plain["status"]) == list(fast["status"]) and set(plain["status"]) == {"ok", "not_estimable"}
    np.testing.assert_allclose(fast["estimate"], plain["estimate"], rtol=1e-14)
    sums = records(results, "sum").query("estimate > 0.5")
    np.testing.assert_allclose(fast["estimate"].dropna(), sums["estimate"], rtol=1e-14)


def test_a_bare_estimate_degrees_of_freedom_and_p_values(run):
    samples = []

    def student(data):
        samples.append(data["y"])
        return {"estimate": data["y"].mean(), "se": stats.sem(data["y"]), "df": 11}

    def only_p(data):
        return {"p_value": 2 * stats.t.sf(abs(data["y"].mean()) / stats.sem(data["y"]), 11)}

    def overruled(data, level):
        return {"estimate": data["y"].mean(), "lower": -9, "upper": 9, "p_value": 0.1}

    methods = [mean, student, only_p, overruled]
    results = run(NORMAL, 1, methods=methods, level=[0.5, 0.9, 0.95], compare_to="student")
    assert (results.replicates()["status"] == "ok").all()
    assert {"bias", "rmse"} <= set(measures(results, "mean").index)
    assert {"coverage", "rejection", "model_se"}.isdisjoint(measures(results, "mean").index)
    limits = (last := stats.ttest_1samp(samples[-1], 0)).confidence_interval()
    assert records(results, "only_p")["p_value"].iloc[-1] == pytest.approx(last.pvalue)
    assert records(results, "student")["p_value"].isna().all()
    assert tuple(records(results, "student").iloc[-1][["lower", "upper"]]) == pytest.approx(limits)

    by_p, by_limits = (measures(results, method, 0.5) for method in ("only_p", "student"))
    assert set(by_p.index) == {"rejection", "rejection_difference", "failed"}
    assert 0 < by_p["value"]["rejection"] == by_limits["value"]["rejection"]
    assert tuple(by_p.loc["rejection_difference", ["value", "used"]]) == (0, 40)
    assert [measures(results, "overruled", level)["value"]["rejection"] for level in (0.9, 0.95)] == [1, 0]
    assert measures(results, "overruled", 0.9)["value"]["coverage"] == 1

    assert "only_p" in repr(results)

    study = {**NORMAL, "methods": methods, "level": [0.5, 0.9, 0.95], "compare_to": "overruled"}
    rescored = measures(coverlab.run(study, results.path, 1), "only_p", 0.5)["value"]
    assert rescored["rejection_difference"] == pytest.approx(by_p["value"]["rejection"] - 1)


def test_bare_estimates_of_several_targets(run):
    def ends(data):
        return np.array([data["y"].min(), data["y"].max()])

    def by_label(data):
        return {"high": data["y"].max(), "low": data["y"].min()}

    results = run(NORMAL, 1, methods=[ends, by_label], targets=["low", "high"])
    assert "p_value" not in results.replicates()
    one, other = (records(results, name).groupby("target", observed=True)["estimate"] for name in ("ends", "by_label"))
    assert one.mean().equals(other.mean()) and one.mean()["low"] < -1 < 1 < one.mean()["high"]


def test_an_edit_of_an_argument_or_of_a_step_behind_it_is_not_mixed_with_old_results(tmp_path):
    def echo(k):
        return k

    def run(k, step="2", **more):
        method = {"name": "f", "python": echo, "with": {"k": k}, **more}
        return coverlab.run({**NORMAL, "steps": {"s": step}, "methods": [method]}, tmp_path / "out", 1)

    assert set(run("s + 1").replicates()["estimate"]) == {3}
    assert set(run("s+1").replicates()["estimate"]) == {3}
    for edit in ({"k": "s + 2"}, {"k": "s + 1", "step": "3"}, {"k": "s + 1", "subset": "y > 1"}):
        with pytest.raises(InputError, match="--redo"):
            run(**edit)


@pytest.mark.parametrize(
    ("method", "problem"),
    [
        ({"with": {"k": 1}}, "unknown argument of mean 'k'"),
        ({"with": {"level": 1}}, "coverlab gives that itself"),
        ({"with": 3}, "must be a mapping"),
        ({"python": lambda data: {"p_value": 2.5}}, "from 0 to 1"),
        ({"python": lambda data: "1"}, "must return"),
        ({"scale": "log"}, "needs 'bootstrap' or 'se'"),
        ({"model": "y ~ 1"}, "unknown key 'model'"),
    ],
)
def test_slips_are_refused(run, method, problem):
    with pytest.raises(InputError, match=problem):
        run(NORMAL, 1, methods=[{"python": mean, **method}])


def test_only_a_subset_makes_the_truth_necessary():
    study = {"n": 12, "data": {"y": "normal(0, 1)"}, "targets": ["mean(y)"]}
    assert coverlab.check({**study, "methods": [{"python": mean, "with": {"k": 1}}]}).methods == ["mean k=1"]
    with pytest.raises(InputError, match="'truth' is needed"):
        coverlab.check({**study, "methods": [{"python": mean, "subset": "y > 1"}]})

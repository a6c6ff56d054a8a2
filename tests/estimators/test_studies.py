"""Studies that compare estimators: their subsets, truths and theory, and what their folders notice."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import coverlab
from folders import assert_same
from helpers import assert_near, records, rows, value

MISSING = {
    "replicates": 600,
    "n": 60,
    "data": {"x": "normal(0, 1)", "full": "1 + x + normal(0, 1)", "y": "where(x < 0.5, full, 0 / 0)"},
    "subset": "x < 0.5",
    "steps": {"line": {"model": "y ~ x"}},
    "targets": ["average"],
    "truth": "mean(full)",
    "methods": [
        {"name": "complete", "estimate": "mean(y)", "se": "sd(y) / sqrt(count())", "df": "count() - 1"},
        {"name": "total", "estimate": "sum(y * 0 + 1)", "bootstrap": "pairs", "resamples": 39},
        {"name": "line", "estimate": "coef(line, Intercept)"},
    ],
}
SHARE = stats.norm.cdf(0.5)
SHIFT = -stats.norm.pdf(0.5) / SHARE
"""The mean of x in the subset."""


@pytest.fixture(scope="module")
def missing(tmp_path_factory):
    return coverlab.run(MISSING, tmp_path_factory.mktemp("missing") / "run")


def test_the_analyst_has_only_the_subset(missing):
    data = coverlab.replay(missing.path, 0, 3).data.query("x < 0.5")
    found = records(missing).query("replicate == 3").set_index("method")
    expected = stats.ttest_1samp(data.y, 0).confidence_interval()
    np.testing.assert_allclose(found.loc["complete", ["lower", "upper"]].tolist(), expected, rtol=1e-9)
    assert found.estimate["line"] == pytest.approx(smf.ols("y ~ x", data).fit().params["Intercept"])
    # Rows that do not exist are not resampled, so every resample has as many as the sample.
    assert found.loc["total", ["estimate", "lower", "upper"]].tolist() == [len(data)] * 3


def test_the_truth_sees_every_row_and_theory_sees_the_bias(missing):
    assert value(missing, "truth", method="complete") == 1
    assert_near(missing, "bias", SHIFT, method="complete")
    assert_near(missing, "asymptotic_bias", SHIFT, method="complete")
    assert_near(missing, "asymptotic_bias", 0, method="line")
    variance = 1 + (1 + 0.5 * SHIFT - SHIFT**2)
    assert_near(missing, "asymptotic_se", np.sqrt(variance / (60 * SHARE)), method="complete")
    assert_near(missing, "asymptotic_bias", 60 * SHARE - 1, method="total")
    assert rows(missing, "asymptotic_bias", method="complete")["mcse"].item() < 0.003


def test_a_point_estimator_has_not_failed_and_has_no_coverage(missing):
    assert value(missing, "failed", method="line") == 0
    assert missing.summary.query("method == 'line' and measure == 'coverage'")["value"].isna().all()


def test_each_kind_of_truth(run):
    estimates = dict.fromkeys(["own", "sample", "none", "nested"], "mean(y)")
    truth = {"own": "own", "sample": "sample(mean(full))", "none": "none", "nested": "mean(fitted(all)^2)"}
    study = MISSING | {"steps": {"all": {"model": "full ~ x"}}, "targets": list(truth), "truth": truth}
    results = run(
        study, methods=[{"name": "m", "estimate": estimates}, {"name": "one", "estimate": {"own": "mean(x)"}}]
    )
    assert_near(results, "truth", 1 + SHIFT, method="m", target="own")
    assert_near(results, "truth", SHIFT, method="one")
    assert_near(results, "truth", 2, target="nested")
    assert_near(results, "bias", SHIFT, target="sample")
    found = records(results).query("method == 'm' and target == 'sample'")
    assert value(results, "empirical_se", target="sample") == pytest.approx((found.estimate - found.truth).std())
    assert found.truth.iloc[3] == pytest.approx(coverlab.replay(results.path, 0, 3).data.full.mean())
    assert set(rows(results, "mean", method="one").target) == {"own"}
    assert results.summary.query("target == 'none' and measure == 'bias'")["value"].isna().all()


def test_no_limit_is_made_up(run):
    study = {"n": 50, "replicates": 50, "data": {"x": "normal(0, 1)", "y": "normal(0, 1)"}, "targets": ["ratio"]}
    study |= {"methods": [{"name": "ratio", "estimate": "sum(y) / sum(x)"}]}
    summary = run(study, truth=0).summary
    assert summary[summary.measure.str.startswith("asymptotic")]["value"].isna().all()
    with pytest.raises(coverlab.InputError, match="do not settle"):
        run(study, truth="own")


def test_small_groups_stay_small_in_the_limit(run):
    """Centring in pairs halves the variance, however many pairs there are."""
    study = {"n": 20, "cluster_size": 2, "replicates": 50, "data": {"y": "normal(0, 1)"}, "targets": ["v"], "truth": 1}
    results = run(study, methods=[{"name": "within", "estimate": "mean((y - mean(y, by=cluster))^2)"}])
    assert_near(results, "asymptotic_bias", -0.5)
    assert_near(results, "asymptotic_se", np.sqrt(0.5 / 10))


def test_a_step_draws_from_its_own_stream(run, missing):
    steps = {"noise": "normal(0, 1)"} | MISSING["steps"]
    methods = [{"name": "noisy", "estimate": "mean(y + noise)"}, MISSING["methods"][2]]
    found = records(run(MISSING, steps=steps, methods=methods, truth=1))
    assert (
        found.query("method == 'line'").estimate.tolist()
        == records(missing).query("method == 'line'").estimate.tolist()
    )
    noise = (
        found.query("method == 'noisy'").estimate.to_numpy() - records(missing).query("method == 'complete'").estimate
    )
    assert noise.std() == pytest.approx(1 / np.sqrt(60 * SHARE), rel=0.12)


def test_an_edited_step_is_never_mixed_with_old_results(tmp_path):
    study = MISSING | {"replicates": 20, "truth": 1}
    before = records(coverlab.run(study, tmp_path))
    edited = study | {"steps": {"line": {"model": "y ~ x", "subset": "x < 0"}}}
    with pytest.raises(coverlab.InputError, match="line"):
        coverlab.run(edited, tmp_path)
    after = records(coverlab.run(edited, tmp_path, redo="line"))
    assert (after.estimate != before.estimate).groupby(after.method).all().to_dict() == {
        "complete": False,
        "line": True,
        "total": False,
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"truth": None}, "'truth' is needed"),
        ({"truth": None, "subset": None}, "estimator of its own"),
        ({"steps": {"full": "1"}}, "also a variable"),
        ({"steps": {"early": "late", "late": "1"}}, "unknown name 'late'"),
        ({"subset": "resid(line) < 1"}, "before every step"),
        ({"methods": [{"estimate": "mean(y + normal(0, 1))"}]}, "only 'data' and a step may draw"),
        ({"methods": [{"estimate": "line"}]}, "is a fit"),
        ({"methods": [{"estimate": "mean(y)", "df": 3}]}, "needs one of the keys se"),
        ({"methods": [{"estimate": "mean(y)", "lower": "estimate - se"}]}, "needs one"),
        ({"truth": "full"}, "must be one number"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(coverlab.InputError, match=message):
        coverlab.check({key: item for key, item in (MISSING | changes).items() if item is not None})


def test_an_edit_to_a_step_that_only_a_target_names_is_noticed(tmp_path):
    study = {"replicates": 20, "n": 10, "data": {"y": "normal(0, 1)"}, "targets": ["mean(w)"], "methods": ["hc0"]}
    before = records(coverlab.run(study | {"truth": 1, "steps": {"w": "y + 1"}}, tmp_path))
    after = records(coverlab.run(study | {"truth": 1, "steps": {"w": "y + 2"}}, tmp_path))
    np.testing.assert_allclose(after.estimate, before.estimate + 1)


@pytest.mark.parametrize(
    ("estimate", "subset"),
    [
        ("sum((x - mean(x))^2) / spare", {}),
        ("var(x) * (n - 1) / n", {}),
        ("mean(x^2) + 1 / n", {}),
        ("2 * (sum(x > 0) + 2) / (n + 4)", {}),
        ("mean(x^2) + 1 / spare", {"subset": "x > 0"}),
        ("mean(x^2) * count() / (n - count())", {"subset": "x > 0"}),
        ("sd(x) * sqrt(spare / 2) * exp(lgamma(spare / 2) - lgamma(n / 2))", {}),
        ("(1 - 1 / n)^sum(x^2) * exp(1)", {}),
        ("where(mean(x^2) > 4 * sd(x^2) / sqrt(n), mean(x^2), 0)", {}),
        ("mean(x^2) * expit(n * mean(x^2) / 50)", {}),
        ("mean(x * qnorm(rank(x) / (n + 1)))", {}),
    ],
    ids=str,
)
def test_small_sample_corrections_vanish_in_the_limit(run, estimate, subset):
    study = {"replicates": 8, "n": 10, "data": {"x": "normal(0, 1)"}, "steps": {"spare": "n - 1"}, "targets": ["v"]}
    results = run(study, truth=1, methods=[{"estimate": estimate}], **subset)
    assert_near(results, "asymptotic_bias", 0)
    assert rows(results, "asymptotic_bias")["mcse"].item() < 0.01


@pytest.mark.parametrize(("model", "se"), [("y ~ x", "hc3"), ("y ~ centred", "hc0")])
def test_corrections_to_a_coefficient_vanish_too(run, model, se):
    slope = model.removeprefix("y ~ ")
    method = {"model": model, "estimate": f"{slope} * n / (n - 1) + 1 / n", "se": se}
    study = {"replicates": 8, "n": 10, "data": {"x": "normal(0, 1)", "y": "normal(x, 1)"}, "targets": ["slope"]}
    results = run(study, steps={"centred": "x - mean(x)"}, truth=1, methods=[method])
    assert_near(results, "asymptotic_bias", 0, slack=1e-9)
    assert_near(results, "asymptotic_model_se", 10**-0.5, slack=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(
    "estimate",
    [
        "coef(line, x) * expit(n * coef(line, x) / 50)",
        "coef(line, x) * expit(n * mean(x^2) / 1e5)",
        "coef(line, x) * pnorm(coef(line, x) / se(line, x) - 4)",
        "coef(line, x) + 1 / log(n)",
        "mean(x^2) + n^(-0.25)",
        "mean(min(x^2 / mean(x^2), sqrt(n) / 3))",
        "where(abs(mean(x^2) - 0.95) > n^(-0.25), mean(x^2), 0.95)",
    ],
)
def test_a_function_of_n_has_its_limit_or_none(run, estimate):
    study = {"replicates": 8, "n": 10, "data": {"x": "normal(0, 1)", "y": "normal(x, 1)"}, "targets": ["v"], "truth": 1}
    results = run(study, steps={"line": {"model": "y ~ x"}}, methods=[{"estimate": estimate}])
    assert not (rows(results, "asymptotic_bias")["value"].abs() > 0.01).any()


def test_a_truths_standard_error_is_that_of_n_rows(run):
    study = {"replicates": 8, "n": 16, "data": {"x": "normal(0, 1)", "y": "normal(x / 2, 1)"}, "targets": ["power"]}
    study |= {"steps": {"line": {"model": "y ~ x"}}, "methods": [{"estimate": "mean(y)"}]}
    assert_near(run(study, truth="pnorm(coef(line, x) / se(line, x) - 2)"), "truth", 0.5)


@pytest.mark.parametrize(
    ("estimate", "of_rows"),
    [
        (
            "mean(z * y * count(by=arm) / count(by=2 * arm + z))",
            lambda d: d[d.z == 1].groupby("arm").y.mean()[d.arm].mean(),
        ),
        ("sum(y / count(by=2 * cluster + z)) / G", lambda d: d.groupby(["cluster", "z"]).y.mean().sum() / len(d) * 4),
    ],
)
def test_cr3_takes_a_mean_over_random_groups_across_or_within_clusters(run, estimate, of_rows):
    data = {"arm": "cluster % 2", "z": "bernoulli(0.5)", "y": "normal(3 + z, 1)"}
    study = {"replicates": 8, "n": 48, "cluster_size": 4, "data": data, "targets": ["v"], "truth": 0}
    results = run(study, methods=[{"estimate": estimate, "se": "cr3"}])
    table = coverlab.replay(results.path, 0, 0).data
    changes = np.array([of_rows(table[table.cluster != g]) - of_rows(table) for g in table.cluster.unique()])
    assert records(results).query("replicate == 0").se.item() == pytest.approx(np.sqrt(11 / 12 * changes @ changes))


@pytest.mark.long
@pytest.mark.parametrize(
    "equations", [["y - a * s", "y^2 - a * (a + 1) * s^2"], ["y - a / s", "(y - a / s)^2 - a / s^2"]]
)
@pytest.mark.parametrize("rate", [0.02, 4e-5])
def test_badly_scaled_equations_are_solved_without_a_start(run, equations, rate):
    study = {"replicates": 32, "n": 50, "data": {"y": f"gamma(4, {rate})"}, "targets": ["a"], "truth": 4}
    methods = [
        {"name": "root", "model": "moments"},
        {"name": "formula", "estimate": "mean(y)^2 / mean((y - mean(y))^2)"},
    ]
    steps = {"moments": {"equations": equations, "parameters": ["a", "s"]}}
    found = records(run(study, steps=steps, methods=[method | {"se": "sandwich"} for method in methods]))
    root, formula = (found[found.method == name][["estimate", "se"]].to_numpy() for name in ("root", "formula"))
    np.testing.assert_allclose(root, formula, rtol=1e-7)


def test_a_truths_sum_is_that_of_n_rows_whatever_is_added_to_it(run):
    study = {"replicates": 8, "n": 10, "data": {"x": "normal(3, 1)"}, "targets": ["v"]}
    results = run(study, truth="1 / (sum(x, subset=rank(x) > 0) + 10)", methods=[{"estimate": "mean(x)"}])
    assert_near(results, "truth", 1 / 40)


def test_cr3_tells_a_total_from_a_mean_over_clusters_of_random_sizes(run):
    study = {"replicates": 8, "n": 40, "cluster_size": 4, "data": {"y": "normal(10, 1)"}, "targets": ["v"], "truth": 0}
    study |= {"subset": "y > 9.5", "steps": {"total": "sum(y / count(by=cluster))"}}
    results = run(study, methods=[{"estimate": "total / G", "se": "cr3"}])
    means = coverlab.replay(results.path, 0, 0).data.query("y > 9.5").groupby("cluster").y.mean()
    assert records(results).query("replicate == 0").se.item() == pytest.approx(means.sem())
    for total in ("total", "sum(y / count(by=2 * cluster + (y > 10)))"):
        with pytest.raises(coverlab.InputError, match="as a total does"):
            run(study, methods=[{"estimate": total, "se": "cr3"}])


def test_a_total_keeps_what_is_taken_from_it(run):
    study = {"replicates": 8, "n": 10, "data": {"x": "normal(3, 1)"}, "targets": ["v"], "truth": 0}
    assert_near(run(study, methods=[{"estimate": "sum(x) - 3"}]), "asymptotic_bias", 27)


def test_written_limits_and_scales_keep_a_bootstraps_estimates_at_every_target_and_level(run):
    plain = {"bootstrap": "pairs", "resamples": 39}
    methods = [
        plain | {"name": "plain"},
        plain | {"name": "limits", "lower": "estimate - se", "upper": "estimate + se"},
        plain | {"name": "scale", "scale": "log"},
    ]
    data = {"x": "normal(0, 1)", "y": "5 + 5 * x + normal(0, 1)"}
    study = {"replicates": 16, "n": 30, "data": data, "model": "y ~ x", "level": [0.8, 0.9], "methods": methods}
    found = {name: group.reset_index() for name, group in records(run(study)).groupby("method")}
    np.testing.assert_allclose(found["scale"].estimate, found["plain"].estimate, rtol=1e-12)
    np.testing.assert_allclose(found["limits"].upper, found["plain"].estimate + found["plain"].se, rtol=1e-12)


@pytest.mark.long
def test_a_generators_names_do_not_matter(run):
    def found(first, second):
        def generate(n, rng):
            return dict(zip((first, second, "v"), rng.normal(size=(3, n)), strict=True))

        study = {
            "replicates": 8,
            "n": 40,
            "data": {"python": generate, "columns": [first, second, "v"]},
            "steps": {"line": {"model": f"{first} ~ {second}"}},
            "model": f"v ~ {second} + ns(resid(line), df=2, boundary=[-9, 9])",
            "targets": [second],
            "truth": 0,
            "methods": [
                {"name": "plain", "estimate": second},
                {"name": "stacked", "model": f"v ~ {second} + resid(line)", "se": "hc0"},
            ],
        }
        return records(run(study))[["estimate", "se"]]

    usual, unusual = found("x", "y"), found("a", "b")
    assert usual.estimate.notna().all()
    np.testing.assert_allclose(usual, unusual, rtol=1e-12)


def test_a_total_over_clusters_of_random_sizes(run):
    methods = [
        {"name": "cr1", "estimate": "sum(y) / n", "se": "cr1"},
        {"name": "boot", "estimate": "sum(y) / n", "bootstrap": "cluster", "resamples": 39},
    ]
    data = {"size": "per_cluster(1 + binomial(5, 0.5))", "y": "normal(10, 1)"}
    study = {"replicates": 200, "n": 600, "cluster_size": 6, "data": data, "subset": "position <= size"}
    results = run(study, targets=["average"], truth="35 / 6", methods=methods)
    exact = np.sqrt(100 * (3.5 + 100 * 1.25)) / 600
    for method in ("cr1", "boot"):
        assert_near(results, "model_se", exact, slack=0.01 * exact, method=method)
    assert_near(results, "asymptotic_se", exact, method="cr1")


def test_a_python_functions_n_follows_a_resample(run):
    own = {"name": "own", "python": lambda data, n: data["y"].sum() / n, "se": "cr3"}
    study = {"replicates": 8, "n": 20, "cluster_size": 4, "data": {"y": "normal(10, 1)"}, "targets": ["mean(y)"]}
    found = records(run(study, truth=10, methods=[own, "cr3"])).set_index("method")["se"]
    np.testing.assert_allclose(found["own"], found["cr3"], rtol=1e-9)


@pytest.mark.parametrize(
    ("function", "same"),
    [
        (lambda data: data["y"].sum() / 20, {"estimate": "sum(y) / 20", "se": "cr1"}),
        (lambda data: data["y"].sum() / 20 - 10, {"estimate": "sum(y) / 20", "se": "cr1"}),
        (lambda data: data["y"].sum() / len(set(data["cluster"])), {"estimate": "sum(y) / G", "se": "cr3"}),
        (lambda data: np.exp(data["y"].mean()), {"estimate": "exp(mean(y))", "se": "cr3"}),
        (lambda data: data["y"].sum() / (len(data["y"]) + 5), {"estimate": "sum(y) / (n + 5)", "se": "cr3"}),
    ],
)
def test_the_cluster_jackknife_of_a_python_function_tells_a_total_from_a_mean(run, function, same):
    study = {"replicates": 8, "n": 20, "cluster_size": 4, "data": {"y": "normal(10, 1)"}, "targets": ["v"], "truth": 0}
    methods = [{"name": "own", "python": function, "se": "cr3"}, same | {"name": "same"}]
    found = records(run(study, 1, methods=methods)).set_index("method")["se"]
    np.testing.assert_allclose(found["own"], found["same"], rtol=1e-9)


def test_n_and_g_follow_the_clusters_in_a_target(run):
    study = {"replicates": 8, "n": 20, "cluster_size": [2, 8], "data": {"y": "normal(10, 1)"}, "truth": 50}
    results = run(study, targets=["mean(y) * n / G"], methods=["cr1", "cr3"])
    totals = coverlab.replay(results.path, 0, 0).data.groupby("cluster").y.sum()
    np.testing.assert_allclose(records(results).query("replicate == 0").se, totals.sem(), rtol=1e-9)


def test_clusters_are_shuffled_though_their_first_rows_are_missing(run):
    study = {"replicates": 400, "n": 12, "cluster_size": 3, "data": {"y": "normal(0, 1)"}, "targets": ["v"]}
    study |= {"subset": "position > 1 or y > 0", "steps": {"z": "per_cluster(shuffle(cluster <= G / 2))"}}
    methods = [{"name": "first", "estimate": "mean(z, subset=cluster == 1)"}]
    results = run(study, truth=0.5, methods=[*methods, {"name": "count", "estimate": "sum(z, subset=position == 2)"}])
    assert_near(results, "bias", 0, method="first")
    assert (records(results).query("method == 'count'").estimate == 2).all()


def test_a_brief_run_fuses_no_expression_and_has_the_same_bits(run, missing, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("coverlab.engine.simulator._BRIEF", 0)
        patch.setattr("coverlab.truth.computed._WORTH_FUSING", 0)
        assert_same(run(MISSING), missing)
    monkeypatch.setattr("coverlab.expressions.program.fuse", None)
    assert run(MISSING, truth=1, methods=[{"estimate": "sum(x * y) / sum(x^2)"}]).finished


def test_a_replay_computes_no_theory(missing, monkeypatch):
    monkeypatch.setattr("coverlab.studies.truths.computed", None)
    replayed = coverlab.replay(missing.path, 0, 3).fits
    assert sorted(replayed.estimate) == sorted(records(missing).query("replicate == 3").estimate)


def test_a_function_from_python_cannot_be_replayed(run):
    results = run(MISSING, 1, replicates=8, truth=1, methods=[{"name": "own", "python": lambda data: 1.0}])
    with pytest.raises(coverlab.InputError, match="was given from Python"):
        coverlab.replay(results.path, 0, 0)


def test_a_jackknife_of_a_python_function_leaves_out_every_row(run):
    own = {"name": "own", "python": lambda data, n: data["y"].sum() / n, "subset": "z == 1", "se": "jackknife"}
    data = {"y": "normal(10, 1)", "z": "bernoulli(0.5)"}
    study = {"replicates": 8, "n": 30, "data": data, "targets": ["mean(y * z)"], "truth": 5}
    found = records(run(study, methods=[own, "jackknife"])).set_index("method")["se"]
    np.testing.assert_allclose(found["own"], found["jackknife"], rtol=1e-9)


def test_an_n_that_the_user_gives_stays_in_a_resample(run):
    own = {"python": lambda data, n: data["y"].mean() / n, "with": {"n": 2}, "se": "jackknife", "name": "own"}
    study = {"replicates": 8, "n": 20, "data": {"y": "normal(10, 1)"}, "targets": ["mean(y) / 2"], "truth": 5}
    found = records(run(study, methods=[own, "jackknife"])).set_index("method")["se"]
    np.testing.assert_allclose(found["own"], found["jackknife"], rtol=1e-9)

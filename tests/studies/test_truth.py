import numpy as np
import psutil
import pytest
from scipy import integrate, special, stats

import coverlab
from coverlab import InputError, studies, threads
from coverlab.data.batch import Batch
from coverlab.truth import large_sample
from helpers import LINE, assert_near, rows, value


def theory(**keys):
    """Without running anything."""
    (plan,) = studies.plans(studies.read({key: item for key, item in (LINE | keys).items() if item is not None}))
    return next((theories.in_fact for theories in plan.theories.values()), None)


def normal(**more):
    return {"x": "normal(0, 1)", **more}


@pytest.mark.parametrize(
    ("data", "model", "family", "expected"),
    [
        (normal(y="x^3 + student_t(3)"), "y ~ x", None, [0, 3]),
        (normal(u="normal(x, 1)", y="normal(x + 2 * u, 1)"), "y ~ x", None, [0, 3]),
        ({"x": "exponential(1)", "y": "normal(x^2, 1)"}, "y ~ x", None, [-2, 4]),
        ({"x": "lognormal(0, 1)", "y": "normal(log(x), x)"}, "y ~ 0 + x", None, [np.exp(0.5) / np.exp(2)]),
        (normal(y="abs(normal(x, 1))"), "y ~ x", None, [2 / np.sqrt(np.pi), 0]),
        (normal(y="(x > 0.3) + normal(0, 1)"), "y ~ x", None, [special.ndtr(-0.3), stats.norm.pdf(0.3)]),
        (
            {"x1..x3": "normal(0, 1)", "y": "normal(0, 1) < 0.5 * x1 - 0.3 * x2"},
            "y ~ x1 + x2 + x3",
            "logistic",
            [0, 0.8243507335, -0.4946104401, 0],
        ),
        (normal(y="x - logistic(0, 2) > 1"), "y ~ x", "logistic", [-0.5, 0.5]),
        (normal(y="poisson(exp(x) * gamma(2, 1))"), "y ~ x", "poisson", [np.log(2), 1]),
        (normal(y="lognormal(x, 1)"), "y ~ x", "gamma", [0.5, 1]),
        (normal(y="negative_binomial(exp(1 + 0.3 * x), 2)"), "y ~ x", "negative_binomial", [1, 0.3]),
        ({"g": "categorical([0.2, 0.3, 0.5])", "y": "normal(g^2, 1)"}, "y ~ C(g)", None, [0, 1, 4]),
        ({"y": "gamma(4, 1)"}, "y", "normal", [4, 2]),
        ({"y": "poisson(3)"}, "y", "normal", [3, np.sqrt(3)]),
        ({"y": "cauchy(1, 2)"}, "y", "cauchy", [1, 2]),
        ({"y": "mixture([0.9, 0.1], [normal(0, 1), normal(5, 3)])"}, "y", "normal", [0.5, np.sqrt(4.05)]),
        ({"x": "normal(1e9, 1)", "y": "normal(2 * (x - 1e9), 1)"}, "y ~ x", None, [-2e9, 2]),
    ],
)
def test_pseudo_true_values(data, model, family, expected):
    found = theory(data=data, model=model, family=family, targets=None, methods=["sandwich"])
    unit = np.sqrt(found.variance.mean(1) / 1000)
    assert (abs(found.truth - expected) <= 0.005 * unit).all()
    assert (abs(found.truth - expected) <= 6 * found.error + 1e-7 * unit).all()


def test_the_truths_of_statistics():
    targets = ["mean(y)", "var(y)", "sd(y) / mean(y)", "median(y)", "quantile(x + y, 0.9)", "cor(x, y + x)"]
    found = theory(data=normal(y="exponential(0.5)"), model=None, targets=targets, methods=["jackknife"])
    expected = [2, 4, 1, 2 * np.log(2), stats.exponnorm(2).ppf(0.9), 5**-0.5]
    np.testing.assert_allclose(found.truth, expected, rtol=3e-4)
    np.testing.assert_allclose(found.variance.mean(1)[:2], [4, 128], rtol=2e-3)


@pytest.mark.parametrize(
    "y", ["cauchy(0, 1)", "student_t(0.8)", "normal(0, 1) / normal(0, 1)", "1 / uniform(0, 1)", "exp(exponential(0.9))"]
)
@pytest.mark.parametrize("aim", [{"model": None, "targets": ["mean(y)"]}, {}])
def test_a_mean_that_does_not_exist_is_refused(y, aim):
    with pytest.raises(InputError, match="under 'truth'"):
        theory(data=normal(y=y), **aim | {"targets": aim.get("targets", ["Intercept"])})


def test_without_a_variance_there_is_a_truth_and_no_theory(run):
    results = run(LINE, data=normal(y="x + student_t(1.5)"))
    assert value(results, "truth", method="hc3") == 1 and rows(results, "asymptotic_coverage")["value"].isna().all()
    assert value(run(LINE, data=normal(y="x + cauchy(0, 1)"), truth={"x": 1}), "coverage", method="hc3") > 0.9


def test_fisher_coverage_tends_to_its_limit(run):
    results = run(LINE, n=2000, replicates=20_000, data=normal(y="normal(x, abs(x))"))
    assert value(results, "asymptotic_coverage", method="fisher") == pytest.approx(0.7421914, abs=1e-7)
    assert value(results, "asymptotic_se", method="hc3") == pytest.approx(np.sqrt(3 / 2000))
    assert_near(results, "coverage", 0.7421914, method="fisher")


def test_theory_allows_for_a_supplied_truth(run):
    results = run(LINE, n=400, replicates=20_000, data=normal(y="normal(x, 1)"), truth={"x": 1.05})
    expected = special.ndtr(0.959964) - special.ndtr(-2.959964)
    assert rows(results, "asymptotic_coverage")["value"].tolist() == pytest.approx([expected] * 2, abs=1e-6)
    assert_near(results, "coverage", expected, 0.001)
    assert "as supplied" in results.table() and "pseudo-true" in run(LINE).table()


def test_on_a_fixed_design_with_a_wrong_mean_the_sandwich_is_conservative(run):
    results = run(
        LINE, n=500, replicates=20_000, data={"x": "linspace(0, 3)", "y": "normal(x^2, 0.5)"}, methods=["hc0"]
    )
    x = np.linspace(0, 3, 500)
    assert value(results, "truth") == pytest.approx(3) and value(results, "asymptotic_se") == pytest.approx(
        0.5 / np.sqrt(500 * x.var())
    )
    assert value(results, "asymptotic_coverage") > 0.999
    assert_near(results, "model_se", value(results, "asymptotic_model_se"), 2e-5)


@pytest.mark.parametrize(
    "design",
    [
        {"data": {"d": "row > 400", "x": "normal(d, 1)", "y": "normal(x + 3 * d + x^2, 1)"}},
        {
            "data": {
                "x": "per_cluster(normal(0, 1)) + normal(0, 1)",
                "y": "x^2 + per_cluster(normal(0, 2)) + normal(0, 1)",
            }
        },
        {"data": {"x": "sin(row / 9)", "y": "poisson(exp(x + per_cluster(normal(0, 0.5))))"}, "family": "poisson"},
    ],
)
def test_theory_predicts_mixed_and_clustered_designs(run, design):
    results = run(LINE, n=4000, cluster_size=[2, 6], replicates=4000, methods=["fisher", "hc0", "cr0"], **design)
    for method in ("fisher", "hc0", "cr0"):
        for simulated, limit in (("empirical_se", "asymptotic_se"), ("model_se", "asymptotic_model_se")):
            expected = rows(results, limit, method=method).iloc[0]
            assert_near(
                results,
                simulated,
                expected["value"],
                np.hypot(expected["mcse"], 0.002 * expected["value"]),
                method=method,
            )


def test_a_basis_is_settled_from_the_population(run):
    data = {"x": "uniform(0, 3)", "y": "normal(sin(2 * x), 0.5)"}
    study = LINE | {
        "n": 200,
        "data": data,
        "model": "y ~ bs(x, df=7)",
        "targets": ["Intercept"],
        "curve": {"x": [0.5, 3]},
    }
    from scipy.interpolate import BSpline

    basis = BSpline([0] * 4 + [0.75, 1.5, 2.25] + [3] * 4, np.eye(7), 3)
    sums = integrate.quad_vec(lambda x: np.outer(basis(x), [*basis(x), np.sin(2 * x)]), 0, 3, points=[0.75, 1.5, 2.25])[
        0
    ]
    expected = basis([0, 0.5, 3]) @ np.linalg.solve(sums[:, :7], sums[:, 7])
    assert rows(run(study), "truth", method="hc3")["value"].tolist() == pytest.approx(expected, abs=1e-6)
    assert value(run(study, truth={"mu": "sin(2 * x)"}), "truth", method="hc3", target="mu(x=0.5)") == pytest.approx(
        np.sin(1)
    )
    assert coverlab.check(study).methods == ["fisher", "hc3"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"model": None, "data": normal(y="normal(1, 1)"), "targets": ["mean(y)", "mean(y) / mean(x)"]},
            r"'mean\(y\) / mean\(x\)' does not",
        ),
        ({"data": normal(y="normal(x, 1)"), "targets": ["x", "x / Intercept"]}, "'x / Intercept' does not exist"),
        (
            {
                "data": {"z": "normal(0, 1)", "x": "normal(z, 1)", "y": "normal(z, 1)"},
                "targets": None,
                "predict": {"x": 1},
            },
            "share a draw",
        ),
        (
            {
                "data": {"x": "bernoulli(0.5)", "y": "normal(x, 1)"},
                "model": "y ~ C(x)",
                "targets": None,
                "curve": {"x": 2},
            },
            "not one of its levels",
        ),
        (
            {"data": {"x": "poisson(1)", "y": "normal(x, 1)"}, "model": "y ~ C(x, levels=[0, 1])", "targets": None},
            "also takes the value 2",
        ),
        ({"data": {"y": "beta(0.1, 0.1)"}, "model": "y", "family": "beta", "targets": None}, "some are 1"),
    ],
)
def test_a_target_with_no_truth_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        theory(methods=["fisher"], **keys)


@pytest.mark.parametrize(
    "keys",
    [
        {
            "data": normal(y="x + per_cluster(normal(0, 3)) + normal(0, 1)"),
            "cluster_size": 2,
            "model": "y ~ x + C(cluster)",
        },
        {"data": normal(y="x - mean(x) + normal(0, 0.1)"), "targets": ["Intercept"]},
        {"data": {"x": "cauchy(0, 1)", "y": "normal(x, 1)"}, "targets": ["Intercept"]},
    ],
)
def test_theory_is_withheld_where_it_does_not_apply(keys):
    found = theory(**keys)
    assert np.isnan(found.variance).all() and np.isfinite(found.truth).all()


@pytest.mark.parametrize("clusters", [{}, {"cluster_size": [2, 3]}], ids=str)
def test_large_samples_that_are_drawn_in_pieces_have_the_right_spread(monkeypatch, clusters):
    data = {"u": "per_cluster(normal(0, 1))" if clusters else "normal(0, 1)", "y": "normal(3 + u, 1)"}
    study = {"n": 4000, "data": data, "targets": ["mean(y)"], "methods": ["hc0"], "truth": 3}
    (plan,) = studies.plans(studies.read(study | clusters))
    monkeypatch.setattr(large_sample, "_TILE_BYTES", 2**16)
    samples = large_sample.large_samples(plan.spec.estimator, plan.process, 4000, 400)
    assert samples.rows == pytest.approx(4000, rel=0.02)
    assert abs(samples.mean - 3) < 4 * samples.error
    assert samples.row_sd == pytest.approx(np.sqrt(1 + (13 / 5 if clusters else 1)), rel=4 / np.sqrt(800))


@pytest.mark.parametrize("tile_bytes", [2**16, 2**28], ids=["in pieces", "in tiles"])
def test_large_samples_are_the_same_on_any_number_of_threads(monkeypatch, tile_bytes):
    study = {"n": 4000, "data": {"y": "normal(3, 1)"}, "targets": ["mean(y)"], "methods": ["hc0"], "truth": 3}
    (plan,) = studies.plans(studies.read(study))
    monkeypatch.setattr(large_sample, "_TILE_BYTES", tile_bytes)
    monkeypatch.setattr(large_sample, "_WORTH_A_THREAD", 1)
    alone, batches = large_sample.large_samples(plan.spec.estimator, plan.process, 4000, 21), []
    monkeypatch.setattr(large_sample, "Batch", lambda *range_: batches.append(range_) or Batch(*range_))
    with threads.allowing(3):
        shared = large_sample.large_samples(plan.spec.estimator, plan.process, 4000, 21)
    assert len(batches) == 3
    np.testing.assert_array_equal(shared.estimates, alone.estimates)


def test_a_truth_on_more_fixed_rows_than_the_memory_holds_is_refused(monkeypatch):
    small = psutil.virtual_memory()._replace(total=10**6)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: small)
    study = {"n": 1000, "data": {"x": "linspace(0, 1)", "y": "normal(x, 1)"}, "model": "y ~ x", "methods": ["hc0"]}
    with pytest.raises(coverlab.InputError, match=r"so many fixed rows.*'truth'"):
        studies.plans(studies.read(study))
    assert not studies.plans(studies.read(study | {"truth": 1}))[0].theories

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import coverlab
from coverlab import studies
from coverlab.engine import lanes, simulator
from helpers import LINE, assert_near, records, rows, value


def test_records_are_statsmodels_fits_of_the_replayed_data(run):
    results = run(LINE, level=[0.9, 0.99], targets=["Intercept", "x"], methods=["fisher", "hc0", "hc1", "hc2", "hc3"])
    replayed = coverlab.replay(results.path, 0, 77)
    kept = records(results).query("replicate == 77")
    for (method, level), found in kept.groupby(["method", "level"]):
        fit = smf.ols("y ~ x", replayed.data).fit(
            cov_type="nonrobust" if method == "fisher" else method.upper(), use_t=True
        )
        np.testing.assert_allclose(
            found[["estimate", "se", "lower", "upper"]], np.c_[fit.params, fit.bse, fit.conf_int(1 - level)], rtol=1e-11
        )
    assert sorted(replayed.fits["upper"]) == sorted(kept["upper"])


def test_measures_are_their_definitions(run):
    results = run(LINE, replicates=70_003, hypothesis={"x": 0.2}, compare_to="fisher")
    frame = records(results)
    own, other = (frame[frame["method"] == name].reset_index() for name in ("hc3", "fisher"))

    def covers(side, point):
        return (side.lower <= point) & (point <= side.upper)

    width, reference = own.upper - own.lower, other.upper - other.lower
    shared = np.minimum(own.upper, other.upper) - np.maximum(own.lower, other.lower)
    means = {
        "mean": own.estimate,
        "bias": own.estimate - 0.5,
        "mse": (own.estimate - 0.5) ** 2,
        "coverage": covers(own, 0.5),
        "miss_below": own.upper < 0.5,
        "miss_above": own.lower > 0.5,
        "width": width,
        "rejection": ~covers(own, 0.2),
        "bias_eliminated_coverage": covers(own, own.estimate[:65536].mean()),
        "coverage_difference": 1 * covers(own, 0.5) - covers(other, 0.5),
        "endpoint_distance": (abs(own.lower - other.lower) + abs(own.upper - other.upper)) / (2 * reference),
        "overlap": shared / (width + reference - shared),
    }
    for name, terms in means.items():
        found = rows(results, name, method="hc3").iloc[0]
        assert (found["value"], found["used"]) == (pytest.approx(terms.mean(), rel=1e-10), 70_003)
        # The coverage of the mean estimate also has that mean's error, which is small for a symmetric estimator.
        assert found["mcse"] == pytest.approx(terms.sem(), rel=0.01 if name == "bias_eliminated_coverage" else 1e-4)
    model_se = np.sqrt(np.mean(own.se**2))
    others = {"empirical_se": own.estimate.std(), "model_se": model_se, "se_ratio": model_se / own.estimate.std()}
    for name, expected in (
        others | {"rmse": means["mse"].mean() ** 0.5, "width_ratio": width.mean() / reference.mean()}
    ).items():
        assert value(results, name, method="hc3") == pytest.approx(expected, rel=1e-10)


def test_monte_carlo_errors_are_calibrated(run):
    """400 independent repeats of one study with skewed estimates: their spread is the error that each reports."""
    data = {"x": "linspace(0, 1)", "y": "x + (1 + 3 * x^4) * exponential(1)"}
    study = LINE | {
        "n": 8,
        "data": data,
        "hypothesis": 1,
        "compare_to": "fisher",
        "keep": "none",
    }
    summary = run(study, replicates=3000, grid={"repeat": {"from": 1, "to": 400}}, methods=["fisher", "hc1"]).summary
    found = summary[
        (summary["method"] == "hc1") & (summary["used"] > 0) & ~summary["measure"].isin(["truth", "failed"])
    ]
    ratios = found.groupby("measure")["value"].std() / found.groupby("measure")["mcse"].apply(
        lambda e: np.sqrt(np.mean(e**2))
    )
    ratios = ratios.drop(["relative_precision", "mse_ratio"])  # the estimates are the same, so these are exactly 1
    assert len(ratios) == 23 and (abs(ratios - 1) < 4 / np.sqrt(2 * 400)).all(), ratios.to_string()


def test_failures_are_counted_by_method_and_reason(run):
    data = {"d": "bernoulli(0.15)", "y": "normal(d, 1)"}
    results = run(LINE, n=10, replicates=20_000, data=data, model="y ~ d", targets=["d"])
    assert_near(results, "failed_rank_deficient", stats.binom.pmf([0, 10], 10, 0.15).sum())
    assert_near(results, "failed_leverage_one", stats.binom.pmf([1, 9], 10, 0.15).sum(), method="hc3")
    assert_near(results, "coverage", 0.95, method="fisher")
    frame = records(results).query("method == 'hc3'")
    counts = frame["status"].value_counts()
    assert len(frame) == 20_000 and rows(results, "coverage", method="hc3")["used"].item() == counts["ok"]
    assert rows(results, "bias", method="hc3")["used"].item() == counts["ok"] + counts["leverage_one"]
    assert dict(results.failures.query("method == 'hc3'")[["reason", "count"]].values) == dict(counts.drop("ok"))


def test_parts_with_and_without_failures_read_back_together(run):
    data = {"x": "normal(0, 1)", "y": "normal(x, where(uniform(0, 1) < 2e-7, -1, 1))"}
    results = run(LINE, replicates=300_000, data=data, truth={"x": 1}, methods=["fisher"])
    parts = [set(pd.read_parquet(path)["status"]) for path in (results.path / "replicates").iterdir()]
    assert {"ok"} in parts and {"ok", "invalid_data"} in parts
    whole = pd.read_parquet(results.path / "replicates")
    assert len(whole) == 300_000 and (whole["status"] != "ok").sum() == results.failures["count"].sum()


def test_a_regressor_near_1e9_changes_only_the_intercept(run):
    data = {
        "t": "normal(0, 1)",
        "x": "1e9 + floor(8 * t)",
        "y": "1e9 + floor(8 * normal(t, 1))",
        "u": "x - 1e9",
        "v": "y - 1e9",
    }
    far, near = (records(run(LINE, data=data, model=f"{y} ~ {x}", targets=[x])) for y, x in ("yx", "vu"))
    np.testing.assert_allclose(far[["estimate", "se"]], near[["estimate", "se"]], rtol=1e-11)


MIXED = {
    "replicates": 70,
    "n": 24,
    "cluster_size": 3,
    "data": {"x": "lognormal(3, 0.2)", "y": "negative_binomial(exp(x / 20), 3)"},
    "model": "y ~ x + I(x^2)",
    "family": "negative_binomial",
    "targets": ["x"],
    "methods": ["hc3", "cr2", "likelihood_ratio", {"bootstrap": "parametric", "resamples": 39}],
}


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("lanes._LARGEST_TILES", {}),
        pytest.param("lanes._LARGEST_TILES", {2: 2**28}, marks=pytest.mark.long),
        pytest.param("simulator._LONG", 0, marks=pytest.mark.long),
    ],
    ids=["one lane", "two lanes", "unrolled"],
)
def test_other_machine_code_gives_the_same_bits(run, monkeypatch, setting, value):
    wide = records(run(MIXED))
    monkeypatch.setattr(f"coverlab.engine.{setting}", value)
    pd.testing.assert_frame_equal(records(run(MIXED)), wide, check_exact=True)
    assert {"ok", "boundary"} <= set(wide["status"])


@pytest.mark.long
@pytest.mark.parametrize(
    ("changes", "replicates", "width"),
    [({}, 10**6, 2), ({}, 10, 8), ({"n": 100}, 10**8, 8), ({"methods": [{"se": "hac", "lags": 2}]}, 10**6, 8)],
)
def test_a_long_run_of_many_rows_is_narrow_if_it_goes_in_blocks(changes, replicates, width):
    (plan,) = studies.plans(studies.read(LINE | {"n": 2000} | changes))
    simulator.suit_compiling([plan], replicates)
    assert lanes.width(plan) == width


def test_a_method_does_not_depend_on_the_others(run):
    together = records(run(MIXED))
    for method in MIXED["methods"]:
        alone = records(run(MIXED, methods=[method]))
        pd.testing.assert_frame_equal(
            alone, together[together["method"] == alone["method"][0]].reset_index(drop=True), check_exact=True
        )


def test_the_joint_region_of_a_correct_linear_model(run):
    data = {"x1..x2": "normal(1, 1)", "y": "normal(1 + x1, 2)"}
    methods = ["fisher", "likelihood_ratio", {"name": "known", "se": "fisher", "sigma": 2}]
    results = run(
        LINE, n=12, replicates=50_000, data=data, model="y ~ x1 + x2", targets=["x1"], joint=True, methods=methods
    )
    critical = stats.chi2.ppf(0.95, 3)
    assert_near(results, "joint_coverage", stats.f.cdf(critical / 3, 3, 9), method="fisher")
    assert_near(results, "joint_coverage", stats.f.cdf(3 * np.expm1(critical / 12), 3, 9), method="likelihood_ratio")
    assert_near(results, "joint_coverage", 0.95, method="known")


@pytest.mark.long
@pytest.mark.parametrize(
    ("y", "model", "family"),
    [
        ("poisson(exp(x / 2))", "y ~ x", "poisson"),
        ("gamma(3, exp(-x))", "y ~ x", "gamma"),
        ("weibull(2, 3)", "y", "weibull"),
    ],
)
def test_a_correct_model_covers_in_large_samples(run, y, model, family):
    study = {
        "n": 1500,
        "replicates": 3000,
        "data": {"x": "normal(0, 1)", "y": y},
        "model": model,
        "family": family,
        "joint": True,
    }
    results = run(study, methods=["fisher", "sandwich", "likelihood_ratio"])
    for measure in ("coverage", "joint_coverage", "asymptotic_coverage"):
        assert_near(results, measure, 0.95, 1e-3)


def test_simultaneous_coverage_is_every_interval_covering(run):
    results = run(LINE, replicates=3000, targets=["x"], curve={"x": [-1, 0, 2]})
    frame = records(results).query("method == 'hc3' and target != 'x'")
    truth = frame["target"].map({"mu(x=-1)": 0.5, "mu(x=0)": 1, "mu(x=2)": 2})
    expected = ((frame.lower <= truth) & (truth <= frame.upper)).groupby(frame.replicate).all().mean()
    assert value(results, "simultaneous_coverage", method="hc3") == pytest.approx(expected)


def test_prediction_against_fresh_data(run):
    study = {
        "n": 8,
        "replicates": 50_000,
        "data": {"x": "linspace(0, 1)", "y": "normal(x, 2)"},
        "model": "y ~ x",
        "predict": {"x": [1]},
    }
    results = run(study, methods=["plug_in", {"name": "bayes", "posterior": "gaussian"}])
    spread = np.sqrt((1 + 1 / 8 + 0.25 / (8 * np.linspace(0, 1, 8).var())) * 8 / 6)
    assert_near(results, "coverage", 0.95, method="bayes")
    assert_near(results, "coverage", 2 * stats.t.cdf(1.959964 / spread, 6) - 1, method="plug_in")


def test_the_wild_test_with_the_null_imposed(run):
    method = {"name": "wild", "bootstrap": "wild", "impose_null": True, "resamples": 199, "se": "hc3"}
    results = run(LINE, n=20, replicates=3000, hypothesis={"x": 0.5}, methods=[method])
    assert set(results.summary["measure"]) == {"truth", "rejection", "failed", "failed_resamples"}
    data, rng, rejected = (
        [coverlab.replay(results.path, 0, r).data for r in range(3)],
        np.random.default_rng(1),
        records(results),
    )
    wide = records(run(LINE, n=20, replicates=3, hypothesis={"x": 0.5}, methods=[method | {"resamples": 40_000}]))
    for (x, y), found in zip((frame.to_numpy().T for frame in data), wide.itertuples(), strict=True):
        design, residuals = np.c_[np.ones(20), x], y - 0.5 * x - np.mean(y - 0.5 * x)
        solver, noise = np.linalg.pinv(design), residuals * rng.choice([-1, 1], (40_000, 20))
        scaled = (noise - noise @ (design @ solver)) / (1 - np.diag(design @ solver))
        t = noise @ solver[1] / np.linalg.norm(scaled * solver[1], axis=1)
        assert (found.estimate - found.lower) / found.se == pytest.approx(np.quantile(t, 0.975), rel=0.04)
    assert value(results, "rejection") == pytest.approx(np.mean((rejected.lower > 0.5) | (rejected.upper < 0.5)))


def test_the_interval_after_selection_is_the_chosen_models(run):
    data = {"x1..x2": "mvnormal(0, exchangeable(0.7))", "y": "normal(x1, 1)"}
    method = {"name": "after", "select": "aic", "candidates": {"subsets": "y ~ x1 + x2"}}
    results = run(LINE, data=data, model="y ~ x1 + x2", targets=["x2"], methods=[method])
    frame = records(results)
    for replicate in range(25):
        drawn = coverlab.replay(results.path, 0, replicate).data
        best = min(
            (smf.ols(f"y ~ {terms}", drawn).fit() for terms in ("1", "x1", "x2", "x1 + x2")), key=lambda fit: fit.aic
        )
        expected = best.conf_int().loc["x2"] if "x2" in best.params else [0, 0]
        np.testing.assert_allclose(frame.loc[replicate, ["lower", "upper"]].astype(float), expected, rtol=1e-10)
    covers, kept = (frame.lower <= 0) & (frame.upper >= 0), frame.se > 0
    assert (value(results, "coverage"), value(results, "coverage_if_selected")) == pytest.approx(
        (covers.mean(), covers[kept].mean())
    )

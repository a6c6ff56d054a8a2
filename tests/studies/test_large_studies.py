"""Large studies have the right truths, and those past a limit are refused. tests/benchmarks has their times."""

import numpy as np
import pytest
from scipy import integrate, stats

import coverlab
import large_studies
from coverlab import InputError
from helpers import records, rows, value


def test_300_omitted_variables_leave_the_slope_and_add_to_its_variance(run):
    results = run(large_studies.omitted_variables(300), replicates=2000)
    variance = 1 + sum(float(f"{1 / k:.3g}") ** 2 for k in range(2, 301))
    assert value(results, "truth", target="x1") == 1
    slopes = records(results).query("target == 'x1'")["estimate"]
    assert slopes.var() == pytest.approx(variance / (50 - 3), rel=0.12)


def test_the_slope_of_a_sum_of_300_terms(run):
    k = np.arange(1, 301)
    weights = np.array([float(f"{1 / each:.3g}") for each in k])
    half, _ = integrate.quad(lambda x: x * (weights @ np.tanh(k * x)) * stats.norm.pdf(x), 0, 10, points=[0.01, 0.1, 1])
    results = run(large_studies.terms_of_an_expression(300))
    assert value(results, "truth", target="x") == pytest.approx(2 * half, rel=1e-6)


def test_the_mean_of_a_mixture_of_100(run):
    assert value(run(large_studies.mixture_components(100)), "truth", target="Intercept") == pytest.approx(49.5)


@pytest.mark.long
def test_the_last_of_999_correlated_variables(run):
    study = large_studies.correlated_variables(999)
    results = run(study, data=study["data"] | {"y": "normal(x999, 1)"}, model="y ~ x997")
    assert value(results, "truth", target="x997") == pytest.approx(0.25, abs=2e-3)


def test_each_variable_of_a_long_chain_follows_from_the_last(run):
    chain = {"x0": "normal(0, 1)"} | {f"x{k}": f"normal(0.9 * x{k - 1}, 1)" for k in range(1, 300)}
    results = run(large_studies.SMALL, data=chain, model="x299 ~ x298", replicates=400, n=400)
    assert value(results, "truth", target="x298") == pytest.approx(0.9)
    assert abs(value(results, "bias", target="x298")) < 4 * (0.19 / 400 / 400) ** 0.5


@pytest.mark.long
def test_more_function_targets_than_are_compiled(run):
    study = large_studies.function_targets(100)
    found = records(run(study, targets=["x", *study["targets"]])).set_index("target")
    slope, last = found.loc["x"], found.loc["tanh(tanh(sin(cos(cos(x)))))"]

    def function(x):
        return np.tanh(np.tanh(np.sin(np.cos(np.cos(x)))))

    derivative = function(slope["estimate"].to_numpy() + 1e-30j).imag / 1e-30
    np.testing.assert_allclose(last["estimate"], function(slope["estimate"]), rtol=1e-13)
    np.testing.assert_allclose(last["se"], abs(derivative) * slope["se"], rtol=1e-10)


def test_a_random_factor_of_over_200_levels(run):
    results = run(large_studies.levels_of_a_factor(210), truth={"x": 0.5}, replicates=2)
    assert results.failures.empty and records(results)["se"].to_numpy() == pytest.approx(6090**-0.5, rel=0.05)


def test_a_spline_of_over_200_columns_fits_a_cubic():
    x = np.linspace(0, 1, 1000)
    fitted = coverlab.fit("y ~ bs(x, df=250)", {"x": x, "y": x**3})
    assert fitted.band({"x": [0.3]})["estimate"].item() == pytest.approx(0.027)
    with pytest.raises(InputError, match=r"1,?000"):
        coverlab.fit("y ~ bs(x, df=1001)", {"x": x, "y": x})


@pytest.mark.parametrize("study", [large_studies.covariates(999), large_studies.cluster_dummies(990)])
def test_a_truth_is_not_computed_past_500_coefficients(run, study):
    with pytest.raises(InputError, match=r"at most 500 coefficients.*under 'truth'"):
        run(study)


def test_a_larger_model_runs_with_its_truth_given(run):
    results = run(large_studies.cluster_dummies(501), truth={"x": 1}, replicates=8, methods=["fisher"])
    assert results.failures.empty and abs(rows(results, "bias")["value"].item()) < 4 * (2004 * 8) ** -0.5


def test_a_short_line_cannot_stand_for_too_much(run):
    with pytest.raises(InputError, match="200,000 parts"):
        run(large_studies.SMALL, data={"x1..x999": " + ".join(["normal(0, 1)"] * 100), "y": "x1"}, model="y ~ x2")


@pytest.mark.parametrize("text", [f"[{'1,' * 200_000}1]", "- 1\n" * 200_001, "- a: 1\n" * 100_001], ids=len)
def test_too_many_values_are_refused_before_they_are_parsed(text, tmp_path):
    (tmp_path / "study.yaml").write_text("a: b: this line is not YAML\n" + text)
    with pytest.raises(InputError, match="more than 200,000 values"):
        coverlab.run(tmp_path / "study.yaml", tmp_path / "out")

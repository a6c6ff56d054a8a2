"""A fit's curves, covariances, default errors and descriptions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from mpmath import matrix, workdps

import coverlab
from coverlab import InputError, fit
from coverlab.expressions import codegen, program

X, Y = np.arange(1.0, 9), np.array([2, 3, 1, 2, 7, 9, 6, 8.0])


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), "t": rng.uniform(1, 3, 200)})
    return frame.assign(y=rng.negative_binomial(2, 2 / (2 + frame["t"] * np.exp(1 + 0.5 * frame["x"]))))


@pytest.mark.parametrize("origin", [20240300, 1.7e9, 2024.00001])
def test_points_alike_to_six_digits_keep_their_own_values(origin):
    step = 1 if origin > 1e4 else 1e-4
    fitted, at = fit("y ~ day", {"day": origin + step * X, "y": Y}), np.array([1, 3, 8])
    for curve in (fitted.band, fitted.predict):
        found = curve({"day": origin + step * at})
        np.testing.assert_allclose(found["estimate"], np.polyval(np.polyfit(X, Y, 1), at), rtol=1e-6)
        assert found.index.is_unique


def test_labels_have_the_digits_that_they_need(run):
    band = fit("y ~ x", {"x": X, "y": Y}).band({"x": [1 / 3, 20240301, 20240302]})
    assert band.index.tolist() == ["mu(x=0.333333)", "mu(x=20240301)", "mu(x=20240302)"]
    data = {"x": "linspace(20240301, 20240310)", "y": "normal(x - 20240300, 1)"}
    study = {"n": 10, "replicates": 8, "data": data, "model": "y ~ x", "methods": ["fisher"]}
    summary = run(study, curve={"x": [20240301, 20240303]}).summary
    np.testing.assert_allclose(summary["value"][summary["measure"] == "truth"], [1, 3], atol=1e-6)


def test_a_frame_of_points_may_repeat_and_hold_logical_or_other_columns():
    data = pd.DataFrame({"Treated": [False, False, True, True], "y": [1, 3, 4, 6], "note": list("abcd")})
    for formula in ("y ~ Treated", "y ~ treated", "y ~ C(Treated)"):
        np.testing.assert_allclose(fit(formula, data).band(data.assign(y=np.nan))["estimate"], [2, 2, 5, 5])
        np.testing.assert_allclose(fit(formula, data).predict({"Treated": [True, 0]})["estimate"], [5, 2])
    np.testing.assert_allclose(fit("y ~ 1", data).predict(data)["estimate"], [3.5] * 4)


def test_points_must_be_of_the_models_variables(counts):
    with pytest.raises(InputError, match="'t', which the model does not use"):
        fit("y ~ x", counts).band({"x": [1], "t": [2]})
    with pytest.raises(InputError, match="point 2 has no value of 'x'"):
        fit("y ~ x", counts).band(pd.DataFrame({"x": [1, None]}))


def test_equal_columns_are_still_two_variables():
    fitted = fit("y ~ x + offset(t)", {"x": X, "t": X, "y": Y})
    right = np.polyval(np.polyfit(X, Y - X, 1), 1) + 5
    assert fitted.band({"x": [1], "t": [5]})["estimate"].item() == pytest.approx(right)


def test_a_long_band_takes_no_more_code_than_a_short_one(counts, monkeypatch):
    sizes = []

    def measured(tape, outputs, stored, rows):
        sizes.append(len(outputs))
        codegen.fuse(tape, outputs, stored, rows)

    fitted = fit("y ~ x + offset(log(t))", counts, "poisson")
    points = pd.DataFrame({"x": np.linspace(-2, 2, 6000), "t": np.tile([1, 2, 2.5], 2000)})
    monkeypatch.setattr(program, "fuse", measured)
    band = fitted.band(points)
    assert sum(sizes) < 20
    theirs = smf.glm("y ~ x", counts, family=sm.families.Poisson(), exposure=counts["t"]).fit(tol=1e-12)
    right = theirs.get_prediction(points, exposure=points["t"])
    np.testing.assert_allclose(band[["estimate", "se"]].T, [right.predicted_mean, right.se_mean], rtol=1e-6)


@pytest.mark.parametrize("method", ["fisher", "hc0"])
def test_covariances_keep_their_digits_in_any_units(method):
    gdp, rate = [2e12, 4e11, 5e12, 1e12, 2e13, 9e10], [2e-8, 5e-8, 1e-8, 4e-8, 1.5e-8, 9e-8]
    y = [71, 64, 80, 69, 78, 55]
    with workdps(120):
        x = matrix([[1, a, b] for a, b in zip(gdp, rate, strict=True)])
        bread = (x.T * x) ** -1
        residuals = matrix(y) - x * bread * x.T * matrix(y)
        scores = matrix([[residuals[i] * x[i, j] for j in range(3)] for i in range(6)])
        right = bread * (residuals.T * residuals)[0] / 3 if method == "fisher" else bread * scores.T * scores * bread
    found = fit("y ~ gdp + rate", {"y": y, "gdp": gdp, "rate": rate}).cov(method)
    np.testing.assert_allclose(found, np.array(right.tolist(), float), rtol=1e-10)


def test_covariances_of_many_coefficients_and_of_resamples():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 41))).add_prefix("x")
    formula = f"x0 ~ {' + '.join(data.columns[1:])}"
    right = smf.ols(formula, data).fit(cov_type="HC3").cov_params()
    np.testing.assert_allclose(fit(formula, data).cov("hc3"), right, atol=1e-13)
    small, pairs = fit("x0 ~ x1 + x2", data), {"bootstrap": "pairs", "resamples": 99}
    np.testing.assert_allclose(small.cov(pairs), small.interval(pairs).draws.cov(), rtol=1e-9)


def test_a_coefficient_may_have_a_parameters_name(counts):
    plain, clashing = fit("y ~ x", counts), fit("y ~ sigma", counts.rename(columns={"x": "sigma"}))
    assert clashing.parameters.index.tolist() == ["Intercept", "sigma", "family.sigma"]
    assert clashing.parameters.tolist() == plain.parameters.tolist()
    plain = fit("y ~ x + t", counts, "negative_binomial").interval(targets=["x", "t", "size", "1 / size"])
    clashing = fit("y ~ size + alpha", counts.rename(columns={"x": "size", "t": "alpha"}), "negative_binomial")
    np.testing.assert_array_equal(clashing.interval(targets=["size", "alpha", "family.size", "1 / family.size"]), plain)
    assert "family.size" in clashing.describe()


def test_clusters_make_cr1_the_default_and_results_name_their_method():
    data = pd.DataFrame({"x": X, "y": Y, "site": np.repeat([1, 2, 3, 4], 2)})
    fitted = fit("y ~ x", data, cluster="site")
    right = smf.ols("y ~ x", data).fit(cov_type="cluster", cov_kwds={"groups": data["site"]}, use_t=True)
    np.testing.assert_allclose(fitted.se(), right.bse)
    np.testing.assert_allclose(fitted.cov(), right.cov_params())
    np.testing.assert_allclose(fitted.interval()[["lower", "upper"]], right.conf_int())
    np.testing.assert_allclose(fitted.band({"x": [0]})["se"], right.bse.iloc[0])
    for result in (fitted.se(), fitted.cov(), fitted.interval(), fitted.band({"x": [0]})):
        assert result.attrs["method"] == "cr1"
    assert fitted.table().columns[1] == "se_cr1" and "cr1" in repr(fitted.interval())
    assert fitted.predict({"x": [0]}).attrs["method"] == "cr1"
    assert coverlab.fit("y ~ x", data).se().attrs["method"] == "fisher"


@pytest.mark.parametrize(
    ("formula", "family", "culprit"),
    [
        ("y ~ x + I(2 * x + 1e6) + z", "gaussian", "I(2 * x + 1e6)"),
        ("I(y > 4) ~ z + x", "logistic", "x"),
        ("I(y * (x < 5)) ~ z + g", "poisson", "g[T.c], g[T.d]"),
    ],
)
def test_a_failed_fit_names_the_column_at_fault(formula, family, culprit):
    data = {"x": X, "y": Y, "z": np.cos(7 * X), "g": list("aabbccdd")}
    assert fit(formula, data, family).describe().endswith(f": {culprit}.\n")

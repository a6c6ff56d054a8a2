"""Truths that exist only just, or not quite; and those that follow from fixed rows or from supplied ones."""

import numpy as np
import pytest

from coverlab import InputError
from helpers import assert_honest, assert_near, rows, theory, value

N = "normal(0, 1)"


@pytest.mark.parametrize("y", ["poisson(exp(1 + 0.3 * x))", "binomial(10, expit(0.3 * x))"])
def test_one_over_an_infinite_size_is_zero(y):
    keys = {"model": "y ~ x", "family": "negative_binomial"}
    found = theory({"x": N, "y": y}, targets=["x", "1/size"], **keys)
    assert found.truth[1] == 0 and np.isnan(found.variance[1]).all() and np.isfinite(found.variance[0]).all()
    with pytest.raises(InputError, match="'size' does not exist"):
        theory({"x": N, "y": y}, targets=["size"], **keys)


@pytest.mark.long
def test_one_over_an_infinite_df_is_zero():
    assert theory({"y": N}, model="y", family="student_t", targets=["loc", "1/df"]).truth.tolist() == [0, 0]


@pytest.mark.long
@pytest.mark.parametrize(("slope", "size"), [(0.3, 2), (0.5, 0.5)])
def test_a_right_negative_binomial_with_a_heavy_tailed_covariate(slope, size):
    data = {"x": "lognormal(0, 1)", "y": f"negative_binomial(exp({slope} * x), {size})"}
    found = theory(data, n=50, model="y ~ x", family="negative_binomial", targets=["Intercept", "x", "size"])
    assert found.truth.tolist() == [0, slope, size]


@pytest.mark.parametrize(("w", "slope"), [("d * y / p", 1.5), ("d * y / p", 2.5), ("1 + d * (y - 1) / p", 1.5)])
@pytest.mark.parametrize("keys", [{"targets": ["mean(w)"]}, {"model": "w ~ 1"}])
def test_a_weighted_mean_exists_without_a_variance(w, slope, keys):
    found = theory({"x": N, "p": f"pnorm({slope} * x)", "d": "bernoulli(p)", "y": "normal(1 + x, 1)", "w": w}, **keys)
    assert_honest(found, 1, 0)
    assert np.isnan(found.variance).all()


@pytest.mark.parametrize(("x", "sd"), [("lognormal(0, 1)", "exp(0.5 * x)"), ("student_t(2.5)", "x^2")])
def test_noise_without_a_mean_leaves_no_slope(x, sd):
    with pytest.raises(InputError, match="does not exist"):
        theory({"x": x, "y": f"normal(x, {sd})"}, model="y ~ x", targets=["x"])


def test_the_delta_method_is_withheld_at_a_kink_only():
    data = {"x": N, "z": N, "w": N, "y": "normal(w, 1)"}
    found = theory(data, model="y ~ x + z + w", targets=["abs(x)", "max(x, z)", "abs(w)", "max(x, w)"])
    assert found.truth.tolist() == [0, 0, 1, 1]
    assert np.isnan(found.variance[:2]).all() and found.variance[2:].mean(1) == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("y", ["x + normal(0, 0.1)", "exp(x + normal(0, 0.1)) * uniform(0, 1)^2"])
def test_on_fixed_rows_a_covariance_is_what_its_estimate_averages(run, y):
    targets = ["var(y)", "cov(x, y)", "mean(y)"]
    study = {"n": 5, "replicates": 20_000, "data": {"x": "linspace(0, 1)", "y": y}, "methods": ["jackknife"]}
    assert_near(run(study, targets=targets), "bias", 0)


def test_the_variance_and_quantile_of_one_fixed_column():
    found = theory(
        {"x": "linspace(0, 1)"}, n=5, targets=["var(x)", "quantile(x, 0.25)"], methods=[{"bootstrap": "pairs"}]
    )
    assert found.truth == pytest.approx([np.linspace(0, 1, 5).var(ddof=1), 0.25])


def test_a_function_of_supplied_targets_takes_their_values(run):
    study = {"n": 30, "replicates": 8, "model": "y ~ x", "methods": ["fisher"], "truth": {"x": 1}}
    data = {"z": N, "x": f"z + {N}", "y": "normal(3 + x + z, 1)"}
    results = run(study, data=data, targets=["x", "exp(x)", "Intercept + x", "Intercept"])
    assert value(results, "truth", target="exp(x)") == np.exp(1)
    assert rows(results, "truth")["value"].tolist()[2:] == pytest.approx([4, 3], abs=1e-3)

"""Hundreds of coefficients, points or statistics get the answers that they get a few at a time."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from coverlab import fit
from helpers import records


@pytest.fixture(scope="module")
def wide():
    generator = np.random.default_rng(5)
    frame = pd.DataFrame(generator.normal(size=(600, 200)), columns=["y", *(f"x{k}" for k in range(199))])
    return frame.assign(g=np.arange(600) // 2), "y ~ " + " + ".join(frame.columns[1:])


@pytest.mark.parametrize(("method", "kind"), [("fisher", "nonrobust"), ("hc0", "HC0"), ("hc3", "HC3")])
def test_the_covariance_of_200_coefficients(wide, method, kind):
    frame, formula = wide
    right = smf.ols(formula, frame).fit(cov_type=kind).cov_params()
    assert_allclose(fit(formula, frame).cov(method), right, atol=1e-13)


def test_the_clustered_covariance_of_200_coefficients(wide):
    frame, formula = wide
    shuffled = frame.sample(frac=1, random_state=1)
    right = smf.ols(formula, frame).fit(cov_type="cluster", cov_kwds={"groups": frame["g"]}).cov_params()
    assert_allclose(fit(formula, shuffled, cluster="g").cov("cr1"), right, atol=1e-13)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("method", ["cr2", "cr3"])
def test_an_adjusted_cluster_covariance_gives_the_error_of_a_difference(wide, family, method):
    frame = wide[0][:120].assign(y=lambda rows: np.floor(np.exp(rows["y"])), g=np.arange(120) // 8)
    fitted = fit("y ~ x1 + x2", frame, family=family, cluster="g")
    weights = np.array([1, -2, 3])
    (se,) = fitted.interval(method, targets="Intercept - 2 * x1 + 3 * x2")["se"]
    assert_allclose(weights @ fitted.cov(method).to_numpy() @ weights, se**2, rtol=1e-7)


def test_the_bootstrap_covariance_of_200_coefficients_is_that_of_the_draws(wide):
    fitted, method = fit(wide[1], wide[0]), {"bootstrap": "wild", "resamples": 99}
    assert_allclose(fitted.cov(method), fitted.interval(method).draws.cov(), atol=1e-15)


def test_the_jackknife_covariance_is_that_of_the_refits(wide):
    frame = wide[0][:40]
    refits = np.array([smf.ols("y ~ x1 + x2", frame.drop(row)).fit().params for row in frame.index])
    assert_allclose(fit("y ~ x1 + x2", frame).cov("jackknife"), 39 * np.cov(refits.T, ddof=0), rtol=1e-9)


def test_a_long_likelihood_ratio_band_has_each_points_own_limits():
    generator = np.random.default_rng(2)
    x = generator.normal(size=80)
    fitted = fit("y ~ x", {"x": x, "y": generator.poisson(np.exp(x / 2))}, family="poisson")
    points = np.linspace(-2, 2, 200)
    band = fitted.band({"x": points}, "likelihood_ratio")
    few = fitted.band({"x": points[::40]}, "likelihood_ratio")
    assert_allclose(band[["lower", "upper"]][::40], few[["lower", "upper"]], rtol=1e-12)
    assert (band["lower"] < band["estimate"]).all() and (band.status == "ok").all()


def test_each_of_many_statistics_has_its_own_error(run):
    study = {"n": 30, "replicates": 16, "data": {"x1..x40": "normal(0, 1)"}, "methods": ["hc0"], "keep": "all"}
    many = records(run(study, targets=[f"mean(x{k})" for k in range(1, 41)]))
    one = records(run(study, targets=["mean(x37)"]))
    assert_allclose(many[many["target"] == "mean(x37)"]["se"], one["se"], rtol=1e-12)

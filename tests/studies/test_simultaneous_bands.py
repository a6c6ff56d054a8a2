"""Sup-t bands, against the multivariate t and against their own draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import coverlab
from helpers import assert_near, value

RNG = np.random.default_rng(4)
TABLE = pd.DataFrame({"x": 100 + RNG.uniform(0, 1, 40), "id": np.arange(40) // 14})
TABLE["y"] = np.sin(3 * TABLE["x"]) + RNG.normal(size=40) * (TABLE["x"] - 99.8)
POINTS = {"x": np.linspace(100, 101, 9)}
MODEL = "y ~ I(x - 100) + I((x - 100)^2)"


def critical(band):
    (one,) = np.unique(((band["upper"] - band["estimate"]) / band["se"]).round(8))
    np.testing.assert_allclose(band["lower"] + band["upper"], 2 * band["estimate"])
    return one


@pytest.mark.parametrize(("se", "df"), [("fisher", 37), ("hc3", 37), ("jackknife", 37), ("cr1", 2)])
def test_from_errors(se, df):
    """Three clusters give a singular covariance matrix."""
    fit = coverlab.fit(MODEL, TABLE, cluster="id" if se == "cr1" else None)
    rows = np.vander(POINTS["x"] - 100, 3, increasing=True)
    draws = RNG.multivariate_normal(np.zeros(3), fit.cov(se), 400_000, method="eigh") @ rows.T
    largest = abs(draws / draws.std(0)).max(1) / np.sqrt(RNG.chisquare(df, 400_000) / df)
    held = np.mean(largest <= critical(fit.band(POINTS, se, band="simultaneous")))
    assert abs(held - 0.95) < 4 * np.sqrt(0.05 * 0.95 * (1 / 50_000 + 1 / 400_000))


def test_over_a_whole_line_it_is_working_and_hotellings():
    points = {"x": 100.5 + np.tan(np.linspace(-1.57, 1.57, 200)) / 3}
    band = coverlab.fit("y ~ x", TABLE).band(points, band="simultaneous", draws=999_999)
    assert critical(band) == pytest.approx(np.sqrt(2 * stats.f.ppf(0.95, 2, 38)), rel=0.003)


@pytest.mark.parametrize("method", [{"bootstrap": "pairs"}, {"posterior": "gaussian"}])
def test_from_draws(method):
    band = coverlab.fit(MODEL, TABLE).band(POINTS, method, band="simultaneous", level=0.9)
    largest = (abs(band.draws - band["estimate"]) / band["se"]).max(axis=1)
    assert critical(band) == pytest.approx(np.quantile(largest, 0.9, method="weibull"))


def test_in_a_study_it_reaches_its_level_and_leaves_other_targets_alone(run):
    """A known sigma makes the parametric bootstrap's pivots exact too."""
    methods = [
        {"name": "t", "se": "fisher"},
        {"name": "pivots", "bootstrap": "parametric", "interval": "studentized", "se": "fisher", "resamples": 99},
        {"name": "posterior", "posterior": "gaussian", "draws": 199},
    ]
    methods = ["fisher", *(method | {"band": "simultaneous"} for method in methods)]
    study = {"n": 12, "replicates": 8000, "data": {"x": "uniform(0, 1)", "y": "normal(x, 1)"}, "targets": ["x"]}
    results = run(study, model="y ~ x + I(x^2)", curve={"x": {"from": 0, "to": 1, "points": 7}}, methods=methods)
    for name in ("t", "pivots", "posterior"):
        assert_near(results, "simultaneous_coverage", 0.95, method=name)
    assert value(results, "simultaneous_coverage", method="fisher") < 0.88
    assert value(results, "width", method="t", target="x") == value(results, "width", method="fisher", target="x")


def test_on_another_scale():
    table = TABLE.assign(event=RNG.integers(2, size=40))
    band = coverlab.fit("event ~ x", table, family="logistic").band(POINTS, band="simultaneous", scale="logit")
    logits, slope = np.log(band / (1 - band)), 1 / (band["estimate"] * (1 - band["estimate"]))
    assert 1.96 < critical(logits.assign(se=band["se"] * slope)) < np.sqrt(stats.chi2.ppf(0.95, 2)) * 1.01


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"se": "hc2", "reference": "bell_mccaffrey"}, "same degrees of freedom"),
        ({"bootstrap": "pairs", "interval": "bca"}, "cannot be bca"),
        ({"bootstrap": "wild", "impose_null": True, "interval": "inverted"}, "no 'impose_null'"),
        ("likelihood_ratio", "unknown key 'band'"),
    ],
)
def test_refusals(method, message):
    fit = coverlab.fit(MODEL, TABLE)
    with pytest.raises(coverlab.InputError, match=message):
        fit.band(POINTS, method, band="simultaneous")
    with pytest.raises(coverlab.InputError, match="points of a 'curve'"):
        fit.interval(band="simultaneous")

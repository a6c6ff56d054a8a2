"""Ranges, the dot, `factor`, `relevel`, `scale` and `ns`, on tables and in studies."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, stats

import coverlab
from coverlab import InputError
from coverlab.expressions.graph import evaluate, table
from coverlab.formulas.bases import natural_splines
from helpers import assert_honest, assert_near, rows, theory, value

RNG = np.random.default_rng(4)
TABLE = pd.DataFrame(RNG.normal(size=(60, 4)), columns=["y", "x1", "x2", "x3"])
TABLE["dose"], TABLE["arm"] = np.resize([0.5, 1, 2], 60), np.repeat(["a", "b", "c"], 20)


def natural_basis(x, breaks):
    """SciPy's natural interpolants of each break, made straight beyond the ends."""
    spline = interpolate.CubicSpline(breaks, np.eye(len(breaks)), bc_type="natural")
    inside = np.clip(x, breaks[0], breaks[-1])
    return spline(inside) + spline(inside, 1) * (x - inside)[..., None]


@pytest.mark.parametrize(
    ("ours", "patsys"),
    [
        ("y ~ x1..x3", "y ~ x1 + x2 + x3"),
        ("y ~ x1 .. x3^2 - x1:x2", "y ~ x1 + x2 + x3 + x1:x3 + x2:x3"),
        ("y ~ dose:x1..x2", "y ~ dose:x1 + dose:x2"),
        ("y ~ . - arm", "y ~ x1 + x2 + x3 + dose"),
        ("I(Y - x1) ~ 0 + .-arm", "I(y - x1) ~ 0 + x2 + x3 + dose"),
        ("y ~ factor(dose)", "y ~ C(dose)"),
        ('y ~ factor(arm, levels=["c", "a", "b"])', "y ~ C(arm, levels=['c', 'a', 'b'])"),
        ('y ~ relevel(factor(dose), ref = "2")', "y ~ C(dose, Treatment(2.0))"),
        ("y ~ relevel(as.factor(ceil(dose)), 2)", "y ~ C(np.ceil(dose), Treatment(2.0))"),
        ('y ~ relevel(relevel(arm, "b"), "c")', "y ~ C(arm, levels=['c', 'b', 'a'])"),
        ("scale(y) ~ I(scale(x1)^2)", "standardize(y, ddof=1) ~ I(standardize(x1, ddof=1)**2)"),
        ("y ~ scale(x1, scale = FALSE) + scale(x2, 1, 2)", "y ~ center(x1) + I((x2 - 1) / 2)"),
        ("y ~ scale(x1, center=false)", "y ~ I(x1 / np.sqrt(x1 @ x1 / 59))"),
    ],
)
def test_against_patsy(ours, patsys):
    assert_allclose(coverlab.fit(ours, TABLE).coef, smf.ols(patsys, TABLE).fit().params, rtol=1e-9)


def test_a_dot_quotes_names_and_minds_missing_values():
    awkward = TABLE[["y", "x1", "arm"]].rename(columns={"x1": "body weight"})
    awkward.loc[3, "body weight"] = np.nan
    fit = coverlab.fit("y ~ .", awkward, missing="drop")
    assert (fit.n, list(fit.coef.index)) == (59, ["Intercept", "body weight", "arm[T.b]", "arm[T.c]"])
    chosen = coverlab.select({"subsets": "y ~ ."}, awkward, missing="drop")
    assert list(chosen.index) == ["y ~ 1", "y ~ `body weight`", "y ~ arm", "y ~ `body weight` + arm"]
    assert chosen.loglik.iloc[-1] == pytest.approx(fit.loglik)


def test_the_natural_basis_is_rs():
    """From R 4.5.3's splines::ns, with these knots."""
    found = evaluate(natural_splines(table([10, 30, 65]), [2.4, 15.6, 23.4, 34.8, 57.6]))
    expected = [
        [0.0488767748027007, -0.172977387559712, 0.43244346889928, -0.259466081339568],
        [0.604218147708452, 0.321829777023013, 0.113551898225173, -0.0551943648669697],
        [0, -0.56786703601108, 0.445983379501385, 1.1218836565097],
    ]
    assert_allclose(np.transpose(found), expected, atol=1e-14)


@pytest.mark.parametrize("df", [1, 2, 5])
def test_a_band_keeps_the_knots_and_the_scale(df):
    breaks, at = np.quantile(TABLE.x1, np.linspace(0, 1, df + 1)), np.array([-9, -0.3, 0.8, 7])
    weights = np.linalg.lstsq(natural_basis(TABLE.x1.to_numpy(), breaks), TABLE.y)[0]
    for x in ("x1", "scale(x1)"):
        band = coverlab.fit(f"y ~ ns({x}, df={df})", TABLE).band({"x1": at})
        assert_allclose(band.estimate, natural_basis(at, breaks) @ weights, rtol=1e-9)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x3..x1", "is not a range"),
        ("x1..z3", "is not a range"),
        ("x1..x4", "x4"),
        ("I(x1..x3)", "expected a number"),
        ("log(.)", "expected a number"),
        ("relevel(factor(dose), ref=2)", "put the level in quotes"),
        ('relevel(factor(dose), ref="3")', "whose levels are 0.5, 1, 2"),
        ("relevel(arm, b)", "needs quotes"),
        ("scale(0.1 + 0 * x1)", "a variable that varies"),
        ("scale(x1, scale=-1)", "a positive one"),
        ("scale(arm)", "holds text"),
        ("ns(dose, df=5)", "tied"),
        ("ns(dose, df=2, boundary=[1.2, 1.8])", "no value inside its boundary"),
        ("I(2 * ns(x1, 2))", "a term of its own"),
        ("arm/factor(dose)", r"write arm \+ arm:factor\(dose\),"),
    ],
)
def test_refusals(terms, message):
    with pytest.raises(InputError, match=message):
        coverlab.fit(f"y ~ {terms}", TABLE)


@pytest.mark.parametrize(
    ("x", "mean", "sd"),
    [
        ("gamma(4, 2)", 2, 1),
        ("exp(normal(0, 0.5))", stats.lognorm(0.5).mean(), stats.lognorm(0.5).std()),
        ("row", 100.5, np.std(np.arange(200), ddof=1)),
        ("(row > 100) + normal(0, 1)", 0.5, 1.25**0.5),
    ],
)
def test_a_study_scales_by_the_population(x, mean, sd):
    found = theory({"x": x, "y": "normal(3 * x, 1)"}, model="y ~ scale(x)")
    assert_allclose(found.truth, [3 * mean, 3 * sd], rtol=1e-8)


@pytest.mark.parametrize(
    ("x", "terms", "message"),
    [
        ("student_t(2)", "scale(x)", "finite mean and standard deviation"),
        ("sqrt(abs(cauchy()))", "scale(x)", "finite mean and standard deviation"),
        ("normal()", "ns(x, 3)", "needs boundary"),
        ("uniform(0, 1)", "ns(x, 3, boundary=[2, 3])", "no value inside its boundary"),
        ("normal()", ".", "in a study name the terms"),
    ],
)
def test_what_a_study_refuses(x, terms, message):
    with pytest.raises(InputError, match=message):
        theory({"x": x, "y": "normal()"}, model=f"y ~ {terms}")


def test_the_truth_of_a_natural_spline():
    breaks, at = np.array([0, 1, 2, 3.0]), np.array([-1, 0.5, 2.5])

    def products(x):
        basis = natural_basis(np.array(x), breaks)
        return np.outer(basis, [*basis, np.exp(x)])

    moments = integrate.quad_vec(products, 0, 3, points=[1, 2])[0]
    expected = natural_basis(at, breaks) @ np.linalg.solve(moments[:, :-1], moments[:, -1])
    data = {"x": "uniform(0, 3)", "y": "normal(exp(x), 1)"}
    assert_honest(theory(data, model="y ~ ns(scale(x), df=3)", curve={"x": at.tolist()}), expected, 1e-4)


def test_only_the_values_inside_the_boundary_place_the_knots_of_ns():
    """R's lm(y ~ ns(x, df = 3, Boundary.knots = c(1, 16))), whose knots are 6 and 11."""
    x = np.arange(1.0, 21)
    columns, basis = {"x": x, "y": np.sin(x / 2)}, "ns({}, df=3, boundary=[1, 16])"
    expected = [1.1556175066109, -0.9191862983618, -2.4061287693721, -0.1199659530756]
    fit = coverlab.fit(f"y ~ {basis.format('x')}", columns)
    assert_allclose([*fit.coef, fit.loglik], [*expected, -17.05632801446], rtol=1e-10)
    steps = {"e": "x + mean(x) - 10.5", "fit": {"model": f"y ~ {basis.format('e')}"}}
    assert coverlab.estimate("coef(fit, Intercept)", columns, steps).estimate == pytest.approx(expected[0], rel=1e-10)


def test_the_knots_of_ns_in_a_study_are_quantiles_inside_the_boundary():
    breaks, at = stats.truncnorm(-1, 2).ppf(np.linspace(0, 1, 4)), np.array([-2, 0, 2.0])

    def products(x):
        basis = natural_basis(np.array(x), breaks)
        return stats.norm.pdf(x) * np.outer(basis, [*basis, np.sin(2 * x)])

    moments = integrate.quad_vec(products, -9, 9, points=breaks)[0]
    expected = natural_basis(at, breaks) @ np.linalg.solve(moments[:, :-1], moments[:, -1])
    data = {"x": "normal(0, 1)", "y": "normal(sin(2 * x), 1)"}
    found = theory(data, model="y ~ ns(x, df=3, boundary=[-1, 2])", curve={"x": at.tolist()})
    assert_allclose(found.truth, expected, atol=1e-4)


def test_prediction_and_selection_in_a_study(run):
    data = {"x1..x2": "uniform(0, 1)", "g": "binomial(2, 0.5)", "y": "normal(x1 + x2 + (g == 1), 1)"}
    study = {"n": 60, "replicates": 1000, "data": data}
    model = 'y ~ ns(x1, 2) + scale(x2) + relevel(factor(g), "1")'
    assert_near(run(study, model=model, predict={"x1": 1.5, "x2": 0, "g": 2}, methods=["fisher"]), "coverage", 0.95)
    candidates = ["y ~ x1..x2 + factor(g)", model]
    results = run(
        {**study, "study": "selection"}, candidates=candidates, true_model="y ~ x1 + x2 + C(g)", criteria=["aic"]
    )
    assert rows(results, "underfit").value.item() == 0
    assert value(results, "overfit") == pytest.approx(stats.f.sf(54 * np.expm1(2 / 60), 1, 54), abs=0.05)

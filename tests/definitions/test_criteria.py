"""Every criterion against statsmodels' fits, on a table and in a study. A new one needs an entry in `ORACLES`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import coverlab
from coverlab.estimators.criteria import CRITERIA
from coverlab.expressions.graph import evaluate
from coverlab.expressions.graph import table as table_of
from coverlab.expressions.resolve import fill

CANDIDATES = ["y ~ 1", "y ~ x", "y ~ z", "y ~ x + z"]


def k(fit):
    return len(fit.params) + 1


def trace(fit):
    """tr(J inv(H)), for the coefficients and for log sigma."""
    squares = fit.resid**2 / np.mean(fit.resid**2)
    return (squares * fit.get_influence().hat_matrix_diag).sum() + np.mean((squares - 1) ** 2) / 2


ORACLES = {
    "aic": lambda fit, largest: -2 * fit.llf + 2 * k(fit),
    "aicc": lambda fit, largest: -2 * fit.llf + 2 * k(fit) * fit.nobs / (fit.nobs - k(fit) - 1),
    "bic": lambda fit, largest: -2 * fit.llf + np.log(fit.nobs) * k(fit),
    "hq": lambda fit, largest: -2 * fit.llf + 2 * np.log(np.log(fit.nobs)) * k(fit),
    "tic": lambda fit, largest: -2 * fit.llf + 2 * trace(fit),
    "cp": lambda fit, largest: fit.ssr / largest.scale - fit.nobs + 2 * len(fit.params),
    "loocv": lambda fit, largest: np.mean(fit.get_influence().resid_press ** 2),
    "gcv": lambda fit, largest: np.mean((fit.resid / (1 - fit.get_influence().hat_matrix_diag.mean())) ** 2),
}


def expected(name, table):
    fits = [smf.ols(formula, table).fit() for formula in CANDIDATES]
    return np.array([ORACLES[name](fit, fits[-1]) for fit in fits])


def test_every_criterion_has_an_oracle():
    assert ORACLES.keys() == CRITERIA.keys()


@pytest.fixture(scope="module")
def table():
    return pd.DataFrame(np.random.default_rng(2).standard_t(5, (25, 3)), columns=["x", "z", "y"])


@pytest.mark.parametrize("name", CRITERIA)
def test_on_a_table(table, name):
    np.testing.assert_allclose(coverlab.select(CANDIDATES, table, criteria=name)[name], expected(name, table))


@pytest.mark.long
def test_in_a_study(run):
    data = {"x": "normal(0, 1)", "z": "normal(0, 1)", "y": "0.3 * x + student_t(5)"}
    results = run(
        {"study": "selection", "n": 20, "replicates": 10, "data": data}, candidates=CANDIDATES, criteria=list(CRITERIA)
    )
    for replicate, records in results.replicates().groupby("replicate"):
        table = coverlab.replay(results.path, 0, replicate).data
        for record in records.itertuples():
            values = expected(record.method, table)
            assert (record.target, record.estimate) == (CANDIDATES[values.argmin()], pytest.approx(values.min()))


@pytest.mark.parametrize("criterion", [one for one in CRITERIA.values() if one.by_rss], ids=lambda one: one.name)
def test_a_criterion_that_a_sweep_may_serve_grows_with_the_rss(criterion):
    rss = np.geomspace(1e-6, 1e6, 200)
    for p in (1, 5):
        sizes = {"n": 30, "p": p, "k": p + 1, "variance": 2}
        formula = fill(criterion.formula, rss=table_of(rss), loglik=table_of(-15 * np.log(rss)), **sizes)
        assert (np.diff(evaluate([formula])[0]) > 0).all()


def test_a_misspelt_name_in_a_formula_is_reported():
    with pytest.raises(NameError, match="uses loglike, but has only loglik, k"):
        fill("-2 * loglike + k", loglik=1, k=1)


@pytest.mark.parametrize("families", [("logistic", "probit"), ("probit", "logistic")])
def test_of_two_families_with_the_same_fit_the_first_wins(run, families):
    study = {"study": "selection", "n": 40, "replicates": 200, "data": {"g": "row > 20", "y": "bernoulli(0.5)"}}
    candidates = {family: {"model": "y ~ g", "family": family} for family in families}
    assert (run(study, candidates=candidates, criteria=["aic"]).replicates()["target"] == families[0]).all()


def test_cp_takes_its_variance_from_the_largest_candidate_that_can_be_fitted(table):
    chosen = coverlab.select([*CANDIDATES, "y ~ x + z + w"], table.assign(w=table["x"] + table["z"]), criteria="cp")
    np.testing.assert_allclose(chosen["cp"][:-1], expected("cp", table))

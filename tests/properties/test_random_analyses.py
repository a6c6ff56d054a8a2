"""Random experiments with subsets, weights and earlier steps, against statsmodels and NumPy. `make fuzz` runs more."""

import warnings
from typing import NamedTuple

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.tools.numdiff import approx_fprime

from helpers import rows
from random_analyses import random_analysis
from random_studies import FAMILIES, replays, seeds

USUAL_SEEDS = (1, 3, 10)
"""Between them these have every part: both subsets, weights, each use of the step, cbind and clusters."""
COPIES = 200


class Expected(NamedTuple):
    estimate: np.ndarray
    terms: dict
    """For each method, what is squared and summed to give its variance, [unit, coefficient]."""

    def se(self, method):
        return np.sqrt((self.terms[method] ** 2).sum(0))


def glm(response, columns, family, offset, weights):
    used = weights > 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = sm.GLM(response[used], columns[used], family, offset[used], var_weights=weights[used])
        return model.fit(tol=1e-12, tol_criterion="params")


def oracle(analysis, data):
    """Errors come from inv(A) psi, for the equations psi of the score and of the fit together."""
    family, size, there = FAMILIES[analysis.study.family], analysis.study.cluster_size, 1.0 * analysis.rows(data)
    of_score = np.column_stack([np.ones(len(there)), np.tanh(data["x"])])
    first = glm(data["a"], of_score, FAMILIES["logistic"], 0 * there, there).params

    def psi(theta):
        e = special.expit(of_score @ theta[:2])
        y, x, offset, w = analysis.fit(data, e)
        mu = family.link.inverse(x @ theta[2:] + offset)
        score = w * family.weights(mu) * (y - mu) * family.link.deriv(mu)
        return np.column_stack([of_score * (there * (data["a"] - e))[:, None], x * score[:, None]])

    y, x, offset, w = analysis.fit(data, special.expit(of_score @ first))
    fit = glm(y, x, family, offset, w)
    theta, (n, p) = np.append(first, fit.params), fit.model.exog.shape
    working = w * family.weights(family.link.inverse(x @ fit.params + offset))
    observed = -approx_fprime(theta, lambda theta: psi(theta).sum(0), 1e-6, centered=True)
    expected = observed.copy()
    expected[2:, 2:] = information = x.T @ (x * working[:, None])
    stacked, usual = (np.linalg.solve(slopes, psi(theta).T)[2:].T for slopes in (observed, expected))
    bread, clusters = np.linalg.inv(information), w.reshape(-1, size).any(1).sum()
    leverages = working * np.einsum("ij,jk,ik->i", x, bread, x)
    terms = {
        "sandwich": stacked,
        "hc1": usual * np.sqrt(n / (n - p)),
        "cr1": usual.reshape(-1, size, p).sum(1) * np.sqrt(clusters / (clusters - 1) * (n - 1) / (n - p)),
        "fisher": x @ bread * np.sqrt(working * fit.scale)[:, None],
        "hc3": psi(theta)[:, 2:] @ bread / (1 - leverages[:, None]),
        "in fact": stacked.reshape(-1, size, p).sum(1),
    }
    return Expected(fit.params, terms)


def methods_of(analysis):
    carried = ["sandwich", "hc1", *(["cr1"] if analysis.study.cluster_size > 1 else [])]
    known = {"earlier": "known"} if analysis.earlier else {}
    methods = [{"name": se, "se": se} for se in carried] + [{"name": se, "se": se} | known for se in ("fisher", "hc3")]
    return [method | {"subset": analysis.subset} if analysis.subset else method for method in methods]


def check_errors(theory, large, method):
    """Asserts it for those that the theory has, and says whether it has them all: heavy tails may leave some out."""
    squares = large.terms[method] ** 2
    expected = large.se(method) * np.sqrt(COPIES)
    error = expected * squares.std(0) / squares.mean(0) / np.sqrt(4 * len(squares))
    agrees = abs(theory["value"] - expected) <= 5 * np.hypot(error, theory["mcse"]) + 0.05 * expected
    assert (agrees | theory["value"].isna()).all(), (method, theory, expected)
    return agrees.all()


@pytest.mark.parametrize("seed", seeds(USUAL_SEEDS))
def test_an_analysis_its_errors_and_its_limit(run, seed):
    analysis = random_analysis(seed)
    results = run(analysis.keys(), truth=0, methods=methods_of(analysis))
    data, fits = next((replay for replay in replays(results) if (replay[1]["status"] == "ok").all()), (None, None))
    if data is None:
        assert seed not in USUAL_SEEDS
        pytest.skip("a column is nearly constant in this design")
    expected = oracle(analysis, data)
    for method, own in fits.groupby("method", observed=True):
        assert_allclose(own["estimate"], expected.estimate, rtol=1e-6, atol=1e-7)
        assert_allclose(own["se"], expected.se(method), rtol=1e-5, err_msg=method)

    large = oracle(analysis, analysis.study.large_sample(np.random.default_rng(seed), data, COPIES))
    limit = rows(results, "asymptotic_bias", method="sandwich")
    assert (abs(limit["value"] - large.estimate) <= 5 * np.hypot(large.se("in fact"), limit["mcse"])).all()
    methods = fits["method"].unique()
    known = [check_errors(rows(results, "asymptotic_model_se", method=method), large, method) for method in methods]
    if "x" in analysis.study.twins:  # with a fixed x, a wrong mean adds to the sandwich and not to the spread
        known.append(check_errors(rows(results, "asymptotic_se", method="hc3"), large, "in fact"))
    assert all(known) or seed not in USUAL_SEEDS

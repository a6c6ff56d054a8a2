"""Random experiments against statsmodels and NumPy. `make fuzz` runs many more seeds than the usual few."""

import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import coverlab
from helpers import rows
from random_studies import FAMILIES, STATISTICS, random_study, replays, seeds

SEEDS = seeds(range(3))
SAMPLES, COPIES = 10, 100


def oracle(study, data, terms):
    """statsmodels' fit. A negative binomial's is the GLM at its maximum-likelihood size."""
    x, offset = study.design(data, terms)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if study.family != "negative_binomial":
            return sm.GLM(data["y"], x, FAMILIES[study.family], offset).fit(tol=1e-13, tol_criterion="params")
        start = np.append(sm.GLM(data["y"], x, FAMILIES["poisson"], offset).fit().params, 0.5)
        alpha = sm.NegativeBinomial(data["y"], x, offset=offset).fit(start, "newton", disp=0).params[-1]
        family = sm.families.NegativeBinomial(alpha=alpha)
        return sm.GLM(data["y"], x, family, offset).fit(tol=1e-13, tol_criterion="params")


def standard_errors(fit, cluster_size, others):
    """From the textbook formulas. `others` counts the parameters beside the coefficients."""
    x, family, mu = fit.model.exog, fit.family, fit.mu
    weights = family.weights(mu)
    bread = np.linalg.inv(x.T @ (x * weights[:, None]))
    influence = (x * (weights * (fit.model.endog - mu) * family.link.deriv(mu))[:, None]) @ bread
    leverage = weights * np.einsum("ij,jk,ik->i", x, bread, x)
    by_cluster, (n, p) = influence.reshape(-1, cluster_size, x.shape[1]).sum(1), x.shape
    correction = len(by_cluster) / (len(by_cluster) - 1) * (n - 1) / (n - p - others)
    variances = {
        "fisher": np.diag(bread) * fit.scale,
        "hc0": (influence**2).sum(0),
        "hc3": ((influence / (1 - leverage[:, None])) ** 2).sum(0),
        "cr1": (by_cluster**2).sum(0) * correction,
    }
    return {name: np.sqrt(variance) for name, variance in variances.items()}


def assert_truths_agree(results, method, estimates):
    """With estimates [sample, target] from large samples. The theory's standard error must fit their spread too."""
    truth, spread = rows(results, "truth", method=method), estimates.std(0, ddof=1)
    allowed = 7 * np.hypot(spread / np.sqrt(SAMPLES), truth["mcse"]) + 0.03 * spread + 1e-9
    assert (abs(truth["value"] - estimates.mean(0)) <= allowed).all(), (truth, estimates.mean(0), spread)
    assert (truth["mcse"] <= 0.1 * spread * np.sqrt(COPIES) + 1e-9).all()
    theory = results.summary.query("measure == 'asymptotic_se' and method == @method")["value"].to_numpy()
    if len(theory):
        ratio = spread * np.sqrt(COPIES) / theory
        assert not ((ratio < 0.2) | (ratio > 2.4)).any(), ratio


@pytest.mark.parametrize("seed", SEEDS)
def test_a_model_its_errors_and_its_truth(run, seed):
    study = random_study(seed)
    methods = ["fisher", "hc0", "hc3", *(["cr1"] if study.cluster_size > 1 else [])]
    results = run(study.keys(), model=study.formula(study.terms), family=study.family, methods=methods)
    for data, fits in replays(results):
        if (fits["status"] == "ok").all():
            fit = oracle(study, data, study.terms)
            expected = standard_errors(fit, study.cluster_size, others=study.family == "negative_binomial")
            for method, own in fits.groupby("method", observed=True):
                assert_allclose(own["estimate"], fit.params, rtol=1e-6, atol=1e-7)
                assert_allclose(own["se"], expected[method], rtol=1e-5)
    generator = np.random.default_rng(seed)
    large = [oracle(study, study.large_sample(generator, data, COPIES), study.terms).params for _ in range(SAMPLES)]
    assert_truths_agree(results, "hc0", np.array(large))


@pytest.mark.long
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_statistics_and_their_truths(run, seed):
    study = random_study(seed)
    results = run(
        study.keys(), targets=list(STATISTICS), methods=[{"name": "pairs", "bootstrap": "pairs", "resamples": 39}]
    )
    for data, fits in replays(results):
        assert_allclose(fits["estimate"], [statistic(data) for statistic in STATISTICS.values()], atol=1e-12)
    generator = np.random.default_rng(seed)
    samples = (study.large_sample(generator, data, COPIES) for _ in range(SAMPLES))
    large = [[statistic(sample) for statistic in STATISTICS.values()] for sample in samples]
    assert_truths_agree(results, "pairs", np.array(large))


@pytest.mark.parametrize("seed", SEEDS[1::2])
def test_the_chosen_model_and_its_coefficient(run, seed):
    study = random_study(seed)
    nested = [study.terms[:count] for count in range(len(study.terms) + 1)]
    keys = {"model": study.formula(study.terms), "family": study.family, "targets": ["x"], "truth": {"x": 0}}
    results = run(study.keys(), candidates=list(map(study.formula, nested)), methods=[{"select": "bic"}], **keys)
    for data, fits in replays(results):
        tables = coverlab.select(list(map(study.formula, nested)), data, study.family, "bic")
        if (tables["status"] != "ok").any():
            continue
        candidates = [oracle(study, data, terms) for terms in nested]
        if study.family != "gamma":  # statsmodels' shape is not the maximum-likelihood one
            scales = [fit.deviance / study.n if "gaussian" in study.family else 1 for fit in candidates]
            logliks = [f.family.loglike(data["y"], f.mu, scale=s) for f, s in zip(candidates, scales, strict=True)]
            assert_allclose(tables["loglik"], logliks, rtol=1e-8)
        assert_allclose(fits["estimate"], candidates[np.argmin(tables["bic"])].params[1], rtol=1e-6, atol=1e-7)

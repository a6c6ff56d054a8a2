"""Every field of every distribution against SciPy. A new one needs an entry in `ORACLES`.

The draws are in kernels/test_sampling.py.
"""

import math
import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import coverlab
from coverlab.data.distributions import DISTRIBUTIONS
from coverlab.expressions.graph import evaluate, variable
from coverlab.expressions.resolve import fill
from coverlab.information.divergences import DIVERGENCES
from coverlab.information.laws import LOG_COMPLEMENT, LOG_Y, Member

# SciPy's search for an inverse Gaussian's quantile warns at a few points of the midpoint rule.
pytestmark = pytest.mark.filterwarnings("ignore:Error in function boost:RuntimeWarning")


class Oracle(NamedTuple):
    law: Callable
    """From our parameters, SciPy's distribution."""
    parameters: tuple[float, ...]


def negative_binomial(mu, size):
    return stats.nbinom(size, size / (size + mu))


ORACLES = {
    "normal": Oracle(stats.norm, (1.5, 2)),
    "lognormal": Oracle(lambda meanlog, sdlog: stats.lognorm(sdlog, scale=math.exp(meanlog)), (0.4, 0.6)),
    "uniform": Oracle(lambda low, high: stats.uniform(low, high - low), (-1, 3)),
    "exponential": Oracle(lambda rate: stats.expon(scale=1 / rate), (2.5,)),
    "gamma": Oracle(lambda shape, rate: stats.gamma(shape, scale=1 / rate), (3.5, 2)),
    "chisq": Oracle(stats.chi2, (5,)),
    "f": Oracle(stats.f, (5, 12)),
    "beta": Oracle(stats.beta, (2.5, 4)),
    "weibull": Oracle(lambda shape, scale: stats.weibull_min(shape, scale=scale), (2.5, 3)),
    "inverse_gaussian": Oracle(lambda mean, shape: stats.invgauss(mean / shape, scale=shape), (1.5, 4)),
    "laplace": Oracle(stats.laplace, (1.5, 2)),
    "logistic": Oracle(stats.logistic, (1.5, 2)),
    "student_t": Oracle(stats.t, (5, 1.5, 2)),
    "cauchy": Oracle(stats.cauchy, (1.5, 2)),
    "bernoulli": Oracle(stats.bernoulli, (0.3,)),
    "binomial": Oracle(stats.binom, (12, 0.3)),
    "poisson": Oracle(stats.poisson, (4.5,)),
    "negative_binomial": Oracle(negative_binomial, (4.5, 2)),
}
SCORES = np.array([-5, -2.2, -0.7, 0.1, 0.9, 2.4, 5])


def those_with(field):
    return pytest.mark.parametrize("name", [name for name, entry in DISTRIBUTIONS.items() if getattr(entry, field)])


every_distribution = those_with("name")


def case(name):
    oracle = ORACLES[name]
    return DISTRIBUTIONS[name], oracle.parameters, oracle.law(*oracle.parameters)


def quantiles(law, z=SCORES):
    return np.where(z < 0, law.ppf(stats.norm.cdf(z)), law.isf(stats.norm.sf(z)))


def log_density(law, y):
    return law.logpmf(y) if hasattr(law.dist, "pmf") else law.logpdf(y)


def expectation(law, function):
    """Of a function whose last axis is that of y. For a continuous law, by the midpoint rule over normal scores."""
    if hasattr(law.dist, "pmf"):
        y = np.arange(law.isf(1e-14) + 1)
        return function(y) @ law.pmf(y)
    z = np.linspace(-7, 7, 4000)
    return function(quantiles(law, z)) @ stats.norm.pdf(z) * (z[1] - z[0])


def text(name, parameters):
    return f"{name}({', '.join(map(str, parameters))})"


def test_every_distribution_has_an_oracle():
    assert ORACLES.keys() == DISTRIBUTIONS.keys()


@every_distribution
def test_density_distribution_function_quantiles_and_moments(name):
    ours, parameters, law = case(name)
    y = quantiles(law)
    for formula in filter(None, (ours.logpdf, ours.large_logpdf)):
        assert_allclose(ours.evaluate(formula, parameters, y=y), log_density(law, y), rtol=1e-11)
    anywhere = np.concatenate([y, y + 0.25, [-100, 100]])
    assert_allclose(ours.cdf(anywhere, *parameters), law.cdf(anywhere), rtol=1e-9)
    assert_allclose(ours.inverse(stats.norm.cdf(SCORES), stats.norm.sf(SCORES), *parameters), y, rtol=1e-9)
    assert_allclose(ours.at_score(SCORES, *parameters), y, rtol=1e-9)
    assert_allclose([ours.evaluate(moment, parameters) for moment in (ours.mean, ours.variance)], law.stats(), 1e-12)
    assert ours.support(*parameters) == law.support()
    assert ours.discrete == hasattr(law.dist, "pmf")
    assert pickle.loads(pickle.dumps(ours)) is ours


@those_with("defaults")
def test_a_quantile_follows_from_the_standard_one(name):
    ours, parameters, law = case(name)
    shapes = [ours.defaults.get(key, value) for key, value in zip(ours.parameters, parameters, strict=True)]
    standard = quantiles(ORACLES[name].law(*shapes))
    assert_allclose(ours.evaluate(ours.from_standard, parameters, q=standard), quantiles(law), rtol=1e-12)


@those_with("locations")
def test_locations_move_it(name):
    ours, parameters, law = case(name)
    named = zip(ours.parameters, parameters, strict=True)
    moved = ORACLES[name].law(*(value + 7 if key in ours.locations else value for key, value in named))
    assert_allclose(quantiles(moved), quantiles(law) + 7, rtol=1e-12)


@those_with("exact_logs")
def test_the_logarithms_of_quantiles(name):
    ours, parameters, law = case(name)
    y, logs = quantiles(law), Member(ours, parameters).at_scores(SCORES)
    assert_allclose(logs[LOG_Y], np.log(y), rtol=1e-9)
    assert_allclose(logs[LOG_COMPLEMENT][y < 1], np.log1p(-y[y < 1]), rtol=1e-9)


@those_with("smooth_scale")
def test_the_smooth_scale_has_a_way_back(name):
    ours, _, law = case(name)
    forward, back = ours.smooth_scale
    assert_allclose(back(forward(quantiles(law))), quantiles(law), rtol=1e-12)


@those_with("special_case")
def test_special_cases(name):
    ours, parameters, law = case(name)
    y = quantiles(law, SCORES[1:-1])
    for special in ours.special_case:
        wider = DISTRIBUTIONS[special.of]
        known = {key: min(value, 1e8) for key, value in special.known.items()}
        free = [key for key in wider.parameters if key not in known]
        if len(parameters) > 1:  # one of them may be known while another is fitted, so their names matter
            assert [special.renamed.get(key, key) for key in ours.parameters] == free

        def gaps(values, free=free, known=known, wider=wider):
            given = known | dict(zip(free, values, strict=True))
            return ORACLES[wider.name].law(*(given[key] for key in wider.parameters)).cdf(y) - law.cdf(y)

        nearest = optimize.least_squares(gaps, parameters, bounds=(0, np.inf), diff_step=1e-4, gtol=1e-14)
        assert abs(nearest.fun).max() < 1e-6


@those_with("information")
def test_the_information_is_the_variance_of_the_score(name):
    ours, parameters, law = case(name)
    steps = [
        1e-5 * row for row, key in zip(np.eye(len(parameters)), ours.parameters, strict=True) if key not in ours.counts
    ]
    neighbours = [[ORACLES[name].law(*(parameters + side * step)) for side in (1, -1)] for step in steps]

    def score_squared(y):
        score = np.array([log_density(up, y) - log_density(down, y) for up, down in neighbours]) / 2e-5
        return score[:, None] * score

    assert_allclose(coverlab.fisher_information(text(name, parameters)), expectation(law, score_squared), 1e-4, 1e-6)


@every_distribution
def test_divergences(name):
    ours, parameters, law = case(name)
    nearby = [
        value if key in ours.counts else 1.2 * value for key, value in zip(ours.parameters, parameters, strict=True)
    ]
    other = ORACLES[name].law(*nearby)

    def integrands(y):
        log_p, log_q = log_density(law, y), log_density(other, y)
        return np.array([-log_p, log_p - log_q, 1 - np.exp((log_q - log_p) / 2)])

    distances = coverlab.distances(text(name, parameters), text(name, nearby))
    ours = [distances["entropy_p"], distances["kl"], distances["hellinger"] ** 2]
    assert_allclose(ours, expectation(law, integrands), rtol=1e-5)


@every_distribution
def test_it_is_fitted_by_maximum_likelihood_or_refused(name):
    ours, parameters, law = case(name)
    y = law.rvs(200, random_state=1).astype(float)
    named = dict(zip(ours.parameters, parameters, strict=True))
    known = {key: named[key] for key in ours.counts}
    family = text(name, [f"{key}={value}" for key, value in known.items()])
    if not ours.fitting:
        with pytest.raises(coverlab.InputError, match="not regular"):
            coverlab.fit("y", pd.DataFrame({"y": y}), family=family)
        return
    fit = coverlab.fit("y", pd.DataFrame({"y": y}), family=family)

    def minus_loglik(free):
        given = known | dict(zip(fit.parameters.index, free, strict=True))
        return -log_density(ORACLES[name].law(*(given[key] for key in ours.parameters)), y).sum()

    start = [named[key] for key in fit.parameters.index]
    best = optimize.minimize(minus_loglik, start, method="Nelder-Mead", options={"xatol": 1e-6, "fatol": 1e-9})
    assert_allclose(fit.parameters, best.x, rtol=1e-4)
    if ours.fitting.several_maxima:
        assert ours.fitting.several_maxima.roles.keys() == ours.parameters.keys()


def test_a_definition_that_would_go_wrong_silently_is_refused():
    with pytest.raises(ValueError, match="from_standard"):
        replace(DISTRIBUTIONS["gamma"], from_standard="q")
    with pytest.raises(ValueError, match="information"):
        replace(DISTRIBUTIONS["gamma"], information=())


@pytest.mark.parametrize("name", DIVERGENCES)
def test_the_two_forms_of_a_divergence_agree(name):
    divergence, d = DIVERGENCES[name], np.array([-30, -3, -0.5, -1e-3, 1e-3, 0.5, 3, 10])
    slot = variable("d")
    (term,) = evaluate([fill(divergence.term, d=slot)], {slot: d})
    with np.errstate(divide="ignore"):
        at_infinity = divergence.integrand(np.array(100.0))
    assert_allclose(term, (1 + np.exp(d)) * divergence.integrand(d) - at_infinity * np.expm1(d), rtol=1e-9, atol=1e-10)

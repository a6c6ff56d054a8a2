"""A report describes each method with the defaults that it was run with."""

import pytest

from coverlab import studies
from coverlab.estimators.criteria import CRITERIA
from coverlab.estimators.families.regression import REGRESSIONS
from coverlab.estimators.families.survival import SURVIVAL
from coverlab.inference.draws import INTERVALS
from coverlab.inference.schemes import SCHEMES
from coverlab.inference.serial_variances import KERNELS
from coverlab.inference.standard_errors import STANDARD_ERRORS
from coverlab.inference.wald import REFERENCES
from coverlab.information.study_tables import METHODS
from coverlab.reporting import glossary
from coverlab.reporting.design import design_of
from coverlab.reporting.labels import Labels
from coverlab.reporting.method_words import of_a_criterion, of_a_method
from coverlab.store.request import facts
from helpers import LINE

STUDY = {
    "n": 60,
    "cluster_size": 6,
    "data": {"x": "normal(0, 1)", "year": "position", "z": "bernoulli(0.5)", "y": "poisson(2)"},
    "steps": {"score": {"model": "z ~ x", "family": "logistic"}, "w": "1 / fitted(score)"},
    "model": "y ~ x",
    "targets": ["x"],
    "truth": 0,
}


def described(method, **keys):
    study = STUDY | {"methods": [method | {"name": "m"}], **keys}
    return of_a_method(method, facts(studies.plans(studies.read(study)))["settled"]["m"], study)


@pytest.mark.parametrize(
    ("method", "phrases"),
    [
        ({"se": "fisher"}, ["least squares", "over n - p", "t distribution with n - p"]),
        ({"se": "hc0", "family": "poisson"}, ["Poisson regression with a log link", "the normal distribution"]),
        ({"se": "CR1", "family": "poisson"}, ["CR1", "t distribution with G - 1"]),
        ({"se": "cr2", "reference": "bell_mccaffrey"}, ["Bell and McCaffrey's degrees"]),
        ({"se": "cr1", "cluster": "cluster + year"}, ["two ways, by cluster and year", "min(G1, G2) - 1"]),
        ({"se": "fisher", "model": "y ~ x + (1 | cluster)"}, ["random intercept, by REML", "Satterthwaite's"]),
        ({"se": "cr0", "working": "exchangeable"}, ["exchangeable working correlation"]),
        ({"se": "hac"}, ["Bartlett kernel with Andrews' AR(1) bandwidth"]),
        ({"se": "hac", "lags": 2, "cluster": "year"}, ["2 lags", "summed by year", "G - 1"]),
        ({"se": "ewc"}, ["floor(0.4 n^(2/3)) cosines", "with floor(0.4 n^(2/3)) degrees"]),
        ({"se": "observed", "model": "Surv(y + 1, z) ~ x", "family": "cox"}, ["Cox", "Efron's", "normal distribution"]),
        ({"se": "sandwich", "weights": "w"}, ["weights w", "stacked"]),
        ({"se": "hc0", "weights": "w", "earlier": "known"}, ["taken as known"]),
        ({"bootstrap": "pairs", "weights": "w"}, ["Percentile interval from 999 resamples of the rows", "repeated"]),
        ({"bootstrap": "wild", "interval": "studentized"}, ["Rademacher", "studentized by the HC0"]),
        ({"bootstrap": "wild", "weights": "webb", "impose_null": True}, ["squares. Bootstrap-t test", "Webb weights"]),
        ({"bootstrap": "block", "blocks": "stationary"}, ["stationary blocks of rows, of mean length ceil(n^(1/3))"]),
        ({"bootstrap": "pairs", "interval": "calibrated"}, ["199 inner resamples"]),
        ({"bootstrap": "bayesian"}, ["Dirichlet(1) weights on the rows"]),
        ({"posterior": "gaussian"}, ["flat prior", "prior 1 / sigma"]),
        ({"posterior": "gaussian", "tau": 2}, ["N(0, 2 times I)", "RSS / n"]),
        ({"likelihood_ratio": True}, ["Profile likelihood-ratio"]),
        ({"select": "bic", "candidates": ["y ~ 1", "y ~ x"]}, ["smallest BIC", "model-based", "n - p"]),
        ({"estimate": "cor(x, y)", "se": "1 / sqrt(n - 3)", "scale": "atanh"}, ["1 / sqrt(n - 3)", "normal", "atanh"]),
        ({"estimate": "mean(y)", "se": "hc0", "df": "G - 2"}, ["with G - 2 degrees"]),
        ({"estimate": "mean(y)", "se": "hc0", "upper": "estimate + se"}, ["from -infinity to estimate + se"]),
        ({"estimate": "median(y)", "subset": "x > 0"}, ["median(y), on the rows where x > 0", "no interval"]),
        ({"test": "F"}, ["F test", "every term but the intercept equal 0", "upper tail of F with q and n - p"]),
        ({"test": "lr", "terms": "x", "family": "poisson"}, ["Likelihood-ratio test", "chi-square(q)"]),
        ({"test": "wald", "bootstrap": "wild_cluster", "impose_null": True}, ["CR1", "999 wild cluster"]),
        ({"statistic": "cor(z, y)", "permute": "z", "tails": "both"}, ["twice the smaller tail of 999 random"]),
        ({"statistic": "mean(x)", "reference": "normal(0, 1)", "tails": "lower"}, ["lower tail of normal(0, 1)"]),
    ],
    ids=str,
)
def test_defaults_are_written_out(method, phrases):
    text = described(method)
    assert all(phrase in text for phrase in phrases), text
    assert "None" not in text and "{" not in text


def test_a_default_that_depends_on_the_grid_is_given_each_way():
    text = described({"se": "hc0"}, grid={"kind": ["gaussian", "poisson"], "b": [99, 199]}, family="kind")
    assert text.count("In other scenarios") == 1 and "t distribution" in text and "normal distribution" in text


def test_a_stored_run_has_them(run):
    methods = dict(design_of(run(LINE, labels={"hc3": "HC 3"}), Labels({"hc3": "HC 3"})).methods)
    assert "(1 - h)^2" in methods["HC 3"] and "t distribution with n - p" in methods["fisher"]


def test_criteria():
    assert "smallest 10-fold" in of_a_criterion({"cv": 10})
    assert "80 random sets of 25" in of_a_criterion({"cv": {"leave_out": 25, "splits": 80}})


def test_every_word_is_in_the_glossary():
    assert glossary.REGRESSIONS.keys() == {*REGRESSIONS, *SURVIVAL}
    assert glossary.STANDARD_ERRORS.keys() == STANDARD_ERRORS.keys() and glossary.KERNELS.keys() == KERNELS.keys()
    assert glossary.SCHEMES.keys() == SCHEMES.keys() and glossary.INTERVALS.keys() == {*INTERVALS, "inverted"}
    assert {*glossary.DEGREES, "normal", "t"} == REFERENCES.keys() and glossary.CRITERIA.keys() == CRITERIA.keys()
    assert glossary.WHOLE_METHODS.keys() > METHODS.keys()


@pytest.mark.parametrize(
    ("method", "bread"),
    [
        ({"family": "poisson"}, "observed information"),
        ({"estimate": "cov(y, x) / var(x)"}, "influence function"),
        ({"model": "root", "estimate": "b"}, "influence function"),
    ],
)
def test_only_a_likelihood_has_an_information(method, bread):
    words = described(method | {"se": "sandwich"}, steps={"root": {"parameters": ["b"], "equations": ["y - b"]}})
    assert bread in words and ("information" in words) == ("information" in bread)

"""The distributions of counts, one definition each. `base.Distribution` says what the fields mean."""

import math

import numpy as np
from scipy import special

from coverlab.data.distributions.base import (
    COUNT,
    NONNEGATIVE,
    POSITIVE,
    PROBABILITY,
    Distribution,
    Fitting,
    Role,
    SeveralMaxima,
    SpecialCase,
)
from coverlab.data.distributions.pieces import (
    gamma_draw,
    half_line,
    log_rising,
    negative_binomial_cdf,
    unit_interval,
)

COUNTS = [
    Distribution(
        "bernoulli",
        {"prob": PROBABILITY},
        draw="standard_uniform() < prob",
        logpdf="where(y, log(prob), log1p(-prob))",
        mean="prob",
        variance="prob * (1 - prob)",
        distribution_function=lambda y, prob: np.where(
            y < 0, 0, np.where(y < 1, 1 - prob, np.where(np.isnan(prob), np.nan, 1))
        ),
        quantile=None,
        support=unit_interval,
        information=("1 / (prob * (1 - prob))",),
        fitting=Fitting(start=("m",), several_maxima=None),
        special_case=(SpecialCase("binomial", {"trials": 1}),),
    ),
    Distribution(
        "binomial",
        {"trials": COUNT, "prob": PROBABILITY},
        draw="binomial(trials, prob)",
        logpdf="where(y, y * log(prob), 0) + where(trials - y, (trials - y) * log1p(-prob), 0)"
        " + (lgamma(trials + 1) - lgamma(y + 1) - lgamma(trials - y + 1))",
        large_logpdf="log_poisson(y, trials * prob) + log_poisson(trials - y, trials * (1 - prob))"
        " - log_poisson(trials, trials)",
        mean="trials * prob",
        variance="trials * prob * (1 - prob)",
        distribution_function=lambda y, trials, prob: np.where(
            y >= trials, 1, np.where(y < 0, 0, special.betainc(trials - np.floor(y), np.floor(y) + 1, 1 - prob))
        ),
        quantile=None,
        support=lambda trials, prob: (0, trials),
        information=("0", "0", "trials / (prob * (1 - prob))"),
        fitting=Fitting(start=("trials", "m / trials"), several_maxima=None),
    ),
    Distribution(
        "poisson",
        {"mean": NONNEGATIVE},
        draw="poisson(mean)",
        logpdf="where(y, y * log(mean), 0) - mean - lgamma(y + 1)",
        large_logpdf="log_poisson(y, mean)",
        mean="mean",
        variance="mean",
        distribution_function=lambda y, mean: np.where(y < 0, 0, special.pdtr(y, mean)),
        quantile=None,
        support=half_line,
        information=("1 / mean",),
        fitting=Fitting(start=("m",), several_maxima=None),
        special_case=(SpecialCase("negative_binomial", {"size": math.inf}, renamed={"mean": "mu"}),),
    ),
    Distribution(
        "negative_binomial",
        {"mu": NONNEGATIVE, "size": POSITIVE},
        draw=f"poisson(mu / size * {gamma_draw('size')})",
        # The Poisson's, plus terms that vanish as the size grows.
        logpdf=f"where(y, y * log(mu), 0) - lgamma(y + 1) + ({log_rising('size', 'y')} - y * log1p(mu / size))"
        " - where(mu < size, mu + size * log1pmx(mu / size), size * log1p(mu / size))",
        large_logpdf="log_poisson(y, (y + size) * mu / (mu + size)) + log_poisson(size, "
        "(y + size) * size / (mu + size))"
        " - log_poisson(y + size, y + size) - log1p(y / size)",
        mean="mu",
        variance="mu + mu^2 / size",
        distribution_function=lambda y, mu, size: np.where(y < 0, 0, negative_binomial_cdf(np.floor(y), mu, size)),
        quantile=None,
        support=half_line,
        information=("size / (mu * (mu + size))", "0", "size_information(mu, size)"),
        fitting=Fitting(
            start=("m", "m^2 / max(v - m, m / 10)"),
            several_maxima=SeveralMaxima({"mu": Role.POSITIVE, "size": Role.SIZE}, lambda known: "mu" in known),
            unbounded="size",
        ),
    ),
]

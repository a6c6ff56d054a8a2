"""The distributions of counts, one definition each. `base.Distribution` says what the fields mean."""

import math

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
    count_cdf,
    gamma_draw,
    half_line,
    log_rising,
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
        distribution_function="where(y < 0, 0, 1 - prob * (y < 1))",
        quantile="1 - prob < u",
        discrete=True,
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
        distribution_function="where(seam(y < 0), 0, where(seam(y < trials), log_f_cdf("
        "log((1 - prob) / prob * (floor(y) + 1) / (trials - floor(y))), trials - floor(y), floor(y) + 1), 1))",
        quantile="count_quantile(u, trials * prob, -trials)",
        discrete=True,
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
        distribution_function=count_cdf("mean", "inf"),
        quantile="count_quantile(u, mean, inf)",
        discrete=True,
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
        distribution_function=count_cdf("mu", "size"),
        quantile="count_quantile(u, mu, size)",
        discrete=True,
        support=half_line,
        information=("size / (mu * (mu + size))", "0", "size_information(mu, size)"),
        fitting=Fitting(
            start=("m", "m^2 / max(v - m, m / 10)"),
            several_maxima=SeveralMaxima({"mu": Role.POSITIVE, "size": Role.SIZE}, lambda known: "mu" in known),
            unbounded="size",
        ),
    ),
]

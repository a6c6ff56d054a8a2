"""The continuous distributions, one definition each. `base.Distribution` says what the fields mean."""

import math

import numpy as np
from scipy import special

from coverlab.data.distributions.base import (
    NONNEGATIVE,
    POSITIVE,
    REAL,
    ByRatio,
    Distribution,
    Fitting,
    Role,
    SeveralMaxima,
    SpecialCase,
    Transformation,
)
from coverlab.data.distributions.pieces import (
    above_zero,
    beta_logs,
    from_smaller_tail,
    gamma_draw,
    gamma_loglik,
    gamma_logs,
    half_line,
    inverse_gaussian_tail,
    log_gamma_draw,
    log_rising,
    real_line,
    t_has_several_maxima,
    unit_interval,
)
from coverlab.expressions.tails import beta_quantile, gamma_quantile, symmetric

_LOCATION_SCALE = {"loc": REAL, "scale": NONNEGATIVE}
_LOCATION_SCALE_ROLES = {"loc": Role.LOCATION, "scale": Role.SCALE}
_STANDARD = {"loc": 0.0, "scale": 1.0}
_Z = "((y - loc) / scale)"
_HALF_LOG_2PI = "0.5 * log(2 * pi)"
_EULER = f"{float(np.euler_gamma)!r}"
_NORMAL_QUANTILE = from_smaller_tail("qnorm({})")
_EXPONENTIAL_QUANTILE = "where(seam(u < v), -log1p(-u), -log(v))"
_LOG = Transformation(np.log, np.exp)

# The logarithms of y and of 1 - y over their means.
_U, _V = "(log(y) + softplus(r))", "(log1p(-y) + softplus(-r))"
_BETA_BY_RATIO = ByRatio(
    loglik=f"a * ({_U} - expm1({_U})) + b * ({_V} - expm1({_V})) + 0.5 * (log(a) - softplus(-r))"
    f" + (stirling(a + b) - stirling(a) - stirling(b)) - log(y) - log1p(-y) - {_HALF_LOG_2PI}",
    information=(
        "0.5 + a * a * stirling2(a) + b * b * stirling2(b) - (a + b) * (a + b) * stirling2(a + b)",
        "0.5 * a / (a + b) + b * (b * stirling2(b) - (a + b) * stirling2(a + b))",
        "a * b / (a + b) + 0.5 * (1 - (b / (a + b))^2) + b * b * (stirling2(b) - stirling2(a + b))",
    ),
)
_LARGER_ROOT = "(1 + t + sqrt(t * (2 + t)))"
_F_INFORMATION = (
    "(trigamma({own} / 2) - trigamma((df1 + df2) / 2)) / 4"
    " - {other} * (df1 + df2 + 4) / (2 * {own} * (df1 + df2) * (df1 + df2 + 2))"
)

CONTINUOUS = [
    Distribution(
        "normal",
        {"mean": REAL, "sd": NONNEGATIVE},
        defaults={"mean": 0, "sd": 1},
        from_standard="mean + sd * q",
        draw="mean + sd * standard_normal()",
        logpdf=f"-0.5 * ((y - mean) / sd)^2 - log(sd) - {_HALF_LOG_2PI}",
        mean="mean",
        variance="sd^2",
        distribution_function="pnorm((y - mean) / sd)",
        quantile=f"mean + sd * {_NORMAL_QUANTILE}",
        support=real_line,
        information=("1 / sd^2", "0", "2 / sd^2"),
        fitting=Fitting(start=("m", "sqrt(v)"), several_maxima=None),
        special_case=(SpecialCase("student_t", {"df": math.inf}, renamed={"mean": "loc", "sd": "scale"}),),
        locations=("mean",),
        from_score=lambda z, mean, sd: mean + sd * z,
    ),
    Distribution(
        "lognormal",
        {"meanlog": REAL, "sdlog": NONNEGATIVE},
        defaults={"meanlog": 0, "sdlog": 1},
        from_standard="exp(meanlog + sdlog * log(q))",
        draw="exp(meanlog + sdlog * standard_normal())",
        logpdf=f"-0.5 * ((log(y) - meanlog) / sdlog)^2 - log(sdlog) - log(y) - {_HALF_LOG_2PI}",
        mean="exp(meanlog + sdlog^2 / 2)",
        variance="expm1(sdlog^2) * exp(2 * meanlog + sdlog^2)",
        distribution_function=above_zero("pnorm((log(y) - meanlog) / sdlog)"),
        quantile=f"exp(meanlog + sdlog * {_NORMAL_QUANTILE})",
        support=half_line,
        information=("1 / sdlog^2", "0", "2 / sdlog^2"),
        fitting=Fitting(start=("mean(log(y))", "sqrt(mean((log(y) - mean(log(y)))^2))"), several_maxima=None),
        exact_logs=lambda z, rounded, meanlog, sdlog: rounded._replace(log_y=meanlog + sdlog * z),
    ),
    Distribution(
        "uniform",
        {"low": REAL, "high": REAL},
        defaults={"low": 0, "high": 1},
        requires="low <= high",
        from_standard="low + (high - low) * q",
        draw="low + (high - low) * standard_uniform()",
        logpdf="-log(high - low)",
        mean="(low + high) / 2",
        variance="(high - low)^2 / 12",
        distribution_function="min(max((y - low) / (high - low), 0), 1)",
        quantile="where(seam(u < v), low + (high - low) * u, high - (high - low) * v)",
        support=lambda low, high: (low, high),
        locations=("low", "high"),
    ),
    Distribution(
        "exponential",
        {"rate": POSITIVE},
        defaults={"rate": 1},
        reciprocals={"scale": "rate"},
        from_standard="q / rate",
        draw="standard_exponential() / rate",
        logpdf="log(rate) - rate * y",
        mean="1 / rate",
        variance="1 / rate^2",
        distribution_function="-expm1(-rate * max(y, 0))",
        quantile=f"{_EXPONENTIAL_QUANTILE} / rate",
        support=half_line,
        information=("1 / rate^2",),
        fitting=Fitting(start=("1 / m",), several_maxima=None),
        special_case=(SpecialCase("gamma", {"shape": 1}), SpecialCase("weibull", {"shape": 1})),
    ),
    Distribution(
        "gamma",
        {"shape": POSITIVE, "rate": POSITIVE},
        defaults={"rate": 1},
        reciprocals={"scale": "rate"},
        from_standard="q / rate",
        draw=f"{gamma_draw('shape')} / rate",
        logpdf="shape * (log(y) + (log(rate) - log(shape)) + (1 - y * (rate / shape))) - log(y)"
        f" + (0.5 * log(shape) - stirling(shape)) - {_HALF_LOG_2PI}",
        large_logpdf="log_poisson(shape, y * rate) + log(shape) - log(y)",
        mean="shape / rate",
        variance="shape / rate^2",
        distribution_function=above_zero("log_f_cdf(log(y * rate / shape), shape, inf)"),
        quantile="shape / rate * exp(log_f_quantile(u, v, shape, inf))",
        quantile_on_arrays=lambda u, v, shape, rate: gamma_quantile(u, v, shape) / rate,
        support=half_line,
        information=("trigamma(shape)", "-1 / rate", "shape / rate^2"),
        fitting=Fitting(
            start=("m^2 / v", "m / v"),
            several_maxima=None,
            by_ratio=ByRatio(gamma_loglik("(-r)"), ("0.5 + shape * shape * stirling2(shape)", "0", "shape")),
        ),
        exact_logs=gamma_logs,
        smooth_scale=_LOG,
    ),
    Distribution(
        "chisq",
        {"df": POSITIVE},
        draw=f"2 * {gamma_draw('(df / 2)')}",
        logpdf="(df / 2) * (log(y) - log(2)) - lgamma(df / 2) - y / 2 - log(y)",
        large_logpdf="log_poisson(df / 2, y / 2) + log(df / 2) - log(y)",
        mean="df",
        variance="2 * df",
        distribution_function=above_zero("log_f_cdf(log(y / df), df / 2, inf)"),
        quantile="df * exp(log_f_quantile(u, v, df / 2, inf))",
        quantile_on_arrays=lambda u, v, df: 2 * gamma_quantile(u, v, df / 2),
        support=half_line,
        information=("trigamma(df / 2) / 4",),
        fitting=Fitting(start=("m",), several_maxima=None),
        special_case=(SpecialCase("gamma", {"rate": 0.5}),),
        exact_logs=lambda z, rounded, df: gamma_logs(z, rounded, df / 2, 0.5),
        smooth_scale=_LOG,
    ),
    Distribution(
        "f",
        {"df1": POSITIVE, "df2": POSITIVE},
        draw=f"df2 / df1 * exp({log_gamma_draw('(df1 / 2)')} - {log_gamma_draw('(df2 / 2)')})",
        logpdf="log_f_logpdf(log(y), df1 / 2, df2 / 2) - log(y)",
        mean="where(df2 > 2, df2 / (df2 - 2), nan)",
        variance="where(df2 > 4, 2 * df2^2 * (df1 + df2 - 2) / (df1 * (df2 - 2)^2 * (df2 - 4)), nan)",
        distribution_function=above_zero("log_f_cdf(log(y), df1 / 2, df2 / 2)"),
        quantile="exp(log_f_quantile(u, v, df1 / 2, df2 / 2))",
        support=half_line,
        information=(
            _F_INFORMATION.format(own="df1", other="df2"),
            "0.5 / (df1 + df2) + 1 / ((df1 + df2) * (df1 + df2 + 2)) - trigamma((df1 + df2) / 2) / 4",
            _F_INFORMATION.format(own="df2", other="df1"),
        ),
        smooth_scale=_LOG,
    ),
    Distribution(
        "beta",
        {"a": POSITIVE, "b": POSITIVE},
        draw=f"expit({log_gamma_draw('a')} - {log_gamma_draw('b')})",
        logpdf="(a - 1) * log(y) + (b - 1) * log1p(-y) + (lgamma(a + b) - lgamma(a) - lgamma(b))",
        large_logpdf="where(a < 1, a * (log(y) + log(a + b)) - (a + b) * y - lgamma(a + 1), "
        "log_poisson(a, (a + b) * y))"
        " + where(b < 1, b * (log1p(-y) + log(a + b)) - (a + b) * (1 - y) - lgamma(b + 1), "
        "log_poisson(b, (a + b) * (1 - y)))"
        " - log_poisson(a + b, a + b) + log(a * b / (a + b)) - log(y) - log1p(-y)",
        mean="a / (a + b)",
        variance="a * b / ((a + b)^2 * (a + b + 1))",
        distribution_function=above_zero("where(seam(y < 1), log_f_cdf(log(y / (1 - y) * b / a), a, b), 1)"),
        quantile="expit(log_f_quantile(u, v, a, b) + log(a / b))",
        quantile_on_arrays=beta_quantile,
        support=unit_interval,
        information=("trigamma(a) - trigamma(a + b)", "-trigamma(a + b)", "trigamma(b) - trigamma(a + b)"),
        fitting=Fitting(
            start=("m * (m * (1 - m) / v - 1)", "(1 - m) * (m * (1 - m) / v - 1)"),
            several_maxima=None,
            by_ratio=_BETA_BY_RATIO,
        ),
        exact_logs=beta_logs,
        smooth_scale=Transformation(special.logit, special.expit),
    ),
    Distribution(
        "weibull",
        {"shape": POSITIVE, "scale": POSITIVE},
        defaults={"scale": 1},
        from_standard="scale * q",
        draw="scale * exp(log(standard_exponential()) / shape)",
        logpdf="log(shape) + shape * (log(y) - log(scale)) - exp(shape * (log(y) - log(scale))) - log(y)",
        mean="scale * exp(lgamma(1 + 1 / shape))",
        variance="scale^2 * (exp(lgamma(1 + 2 / shape)) - exp(2 * lgamma(1 + 1 / shape)))",
        distribution_function=above_zero("-expm1(-(y / scale)^shape)"),
        quantile=f"scale * {_EXPONENTIAL_QUANTILE}^(1 / shape)",
        support=half_line,
        information=(f"((1 - {_EULER})^2 + pi^2 / 6) / shape^2", f"({_EULER} - 1) / scale", "(shape / scale)^2"),
        fitting=Fitting(start=("1.28 / sqrt(mean((log(y) - mean(log(y)))^2))", "m"), several_maxima=None),
        exact_logs=lambda z, rounded, shape, scale: rounded._replace(
            log_y=math.log(scale) + np.log(-special.log_ndtr(-z)) / shape
        ),
    ),
    Distribution(
        "inverse_gaussian",
        {"mean": POSITIVE, "shape": POSITIVE},
        # Michael, Schucany and Haas: one of the two values at which shape (y - mean)^2 / (mean^2 y) is a chi-square.
        drawn_first={"t": "mean / (2 * shape) * standard_normal()^2"},
        draw=f"mean * where(standard_uniform() * (1 + {_LARGER_ROOT}) < 1, {_LARGER_ROOT}, 1 / {_LARGER_ROOT})",
        logpdf=f"0.5 * log(shape) - 1.5 * log(y) - shape * (y / mean - 1)^2 / (2 * y) - {_HALF_LOG_2PI}",
        mean="mean",
        variance="mean^3 / shape",
        distribution_function=above_zero(
            f"where(seam(y < mean), {inverse_gaussian_tail(-1)}, 1 - {inverse_gaussian_tail(1)})"
        ),
        quantile="mean * inverse_gaussian_quantile(u, v, shape / mean)",
        support=half_line,
        information=("shape / mean^3", "0", "0.5 / shape^2"),
        fitting=Fitting(start=("m", "1 / mean((y / m - 1)^2 / y)"), several_maxima=None),
        smooth_scale=_LOG,
    ),
    Distribution(
        "laplace",
        _LOCATION_SCALE,
        defaults=_STANDARD,
        from_standard="loc + scale * q",
        draw="loc + scale * (standard_exponential() - standard_exponential())",
        logpdf=f"-abs{_Z} - log(2 * scale)",
        mean="loc",
        variance="2 * scale^2",
        distribution_function=f"where(seam(y > loc), 1 - exp(-{_Z}) / 2, exp({_Z}) / 2)",
        quantile="loc + scale * " + from_smaller_tail("log(2 * {})"),
        support=real_line,
        information=("1 / scale^2", "0", "1 / scale^2"),
        locations=("loc",),
    ),
    Distribution(
        "logistic",
        _LOCATION_SCALE,
        defaults=_STANDARD,
        from_standard="loc + scale * q",
        draw="loc + scale * logit(standard_uniform())",
        logpdf=f"-abs{_Z} - 2 * log1p(exp(-abs{_Z})) - log(scale)",
        mean="loc",
        variance="(pi * scale)^2 / 3",
        distribution_function="expit((y - loc) / scale)",
        quantile="loc + scale * log(u / v)",
        support=real_line,
        information=("1 / (3 * scale^2)", "0", "(3 + pi^2) / (9 * scale^2)"),
        fitting=Fitting(start=("m", "0.55 * sqrt(v)"), several_maxima=None),
        locations=("loc",),
    ),
    Distribution(
        "student_t",
        {"df": POSITIVE, **_LOCATION_SCALE},
        defaults=_STANDARD,
        from_standard="loc + scale * q",
        draw=f"loc + scale * standard_normal() / sqrt({gamma_draw('(df / 2)')} / (df / 2))",
        logpdf=f"-(df + 1) / 2 * log1p({_Z}^2 / df) + ({log_rising('(df / 2)', '0.5')} - log(scale)) - {_HALF_LOG_2PI}",
        mean="where(df > 1, loc, nan)",
        variance="where(df > 2, scale^2 * df / (df - 2), nan)",
        distribution_function=f"t_cdf({_Z}, df)",
        quantile="loc + scale * " + from_smaller_tail("t_quantile({}, df)"),
        quantile_on_arrays=lambda u, v, df, loc, scale: loc + scale * symmetric(lambda p: special.stdtrit(df, p), u, v),
        support=real_line,
        information=(
            "(stirling2(df / 2) - stirling2((df + 1) / 2)) / 4 + (5 * df + 3) / (2 * df^2 * (df + 1)^2 * (df + 3))",
            *("0", "(df + 1) / ((df + 3) * scale^2)"),
            *("-2 / (scale * (df + 1) * (df + 3))", "0", "2 * df / ((df + 3) * scale^2)"),
        ),
        fitting=Fitting(
            start=("5", "middle", "spread"),
            several_maxima=SeveralMaxima({"df": Role.TAILS, **_LOCATION_SCALE_ROLES}, t_has_several_maxima),
            unbounded="df",
        ),
        locations=("loc",),
        smooth_scale=Transformation(np.arcsinh, np.sinh),
    ),
    Distribution(
        "cauchy",
        _LOCATION_SCALE,
        defaults=_STANDARD,
        from_standard="loc + scale * q",
        draw="loc + scale * standard_normal() / standard_normal()",
        logpdf=f"-log1p({_Z}^2) - log(scale) - log(pi)",
        mean="nan",
        variance="nan",
        distribution_function=f"t_cdf({_Z}, 1)",
        quantile="loc + scale * " + from_smaller_tail("t_quantile({}, 1)"),
        quantile_on_arrays=lambda u, v, loc, scale: loc + scale * symmetric(lambda p: 1 / np.tan(np.pi * p), u, v),
        support=real_line,
        information=("0.5 / scale^2", "0", "0.5 / scale^2"),
        fitting=Fitting(
            start=("middle", "spread"),
            several_maxima=SeveralMaxima(_LOCATION_SCALE_ROLES, lambda known: t_has_several_maxima({**known, "df": 1})),
        ),
        special_case=(SpecialCase("student_t", {"df": 1}),),
        locations=("loc",),
    ),
]

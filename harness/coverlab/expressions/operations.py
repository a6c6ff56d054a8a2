"""Every elementwise operation: its NumPy form, its kernel form, its derivative and how it maps intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from coverlab.expressions import tails
from coverlab.expressions.one_operation import call_on_arrays


@dataclass(frozen=True)
class Operation:
    numpy: Callable[..., np.ndarray]
    kernel: str
    """An operator pattern, or module.function in coverlab_kernels."""
    partials: tuple[str, ...]
    """One for each of the arguments a, b, c, d; r is the result."""
    increasing: bool = False
    """In every argument."""
    public: bool = True
    """Users may call it by name."""
    jump: bool = False
    """Its value leaps, so its derivative misses what a change of its arguments does. See `calculus.jumps_in`."""


def _condition(test: np.ufunc) -> Callable[[ArrayLike, ArrayLike], np.ndarray]:
    """1 or 0, and NaN if either side is."""
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, test(a, b))


def _choose(condition: np.ndarray, then: ArrayLike, otherwise: ArrayLike) -> np.ndarray:
    return np.where(condition == 0, otherwise, np.where(np.isnan(condition), np.nan, then))


def _comparison(test: np.ufunc, name: str) -> Operation:
    return Operation(_condition(test), f"numerics.logic.{name}", ("0", "0"), public=False, jump=True)


def _staircase(function: np.ufunc, kernel: str) -> Operation:
    return Operation(function, kernel, ("0",), increasing=True, jump=True)


def _tail(function: Callable[..., np.ndarray], name: str, *partials: str, jump: bool = False) -> Operation:
    return Operation(function, f"numerics.tails.{name}", partials, public=False, jump=jump)


def _by_kernel(kernel: str, *partials: str, public: bool = False) -> Operation:
    """An operation that NumPy and SciPy lack, so that its kernel serves for arrays too."""
    return Operation(partial(call_on_arrays, kernel), kernel, partials, public=public)


def _log_f_density(z: str, a: str, b: str) -> str:
    return f"exp(log_f_logpdf({z}, {a}, {b}))"


def _log_f_score(z: str, a: str, b: str) -> str:
    """The derivative of `log_f_logpdf` by its first shape."""
    over_mean = f"(1 / (1 / (1 + {b} / {a}) + exp(-({z})) / (1 + {a} / {b})))"
    at_mode = f"0.5 / {a} - 0.5 / ({a} + {b}) + stirling1({a} + {b}) - stirling1({a})"
    return f"(log({over_mean}) + (1 - {over_mean}) + {at_mode})"


def _t_density(t: str) -> str:
    """With b degrees of freedom."""
    at_zero = "b / 2 * log1pmx(1 / b) + stirling((b + 1) / 2) - stirling(b / 2) - 0.5 * log(2 * pi)"
    return f"exp({at_zero} - (b + 1) / 2 * log1p({t}^2 / b))"


def _t_by_df(t: str) -> str:
    off_zero = f"({t} + 1e-100 * ({t} == 0))"
    return f"-0.25 * sign({off_zero}) * log_f_cdf_a(-2 * log(abs({off_zero})), b / 2, 0.5)"


COMPARING = ("less", "less_equal", "equal")
"""The operations that give 0 or 1."""
OPERATIONS = {
    "add": Operation(np.add, "{} + {}", ("1", "1"), increasing=True, public=False),
    "subtract": Operation(np.subtract, "{} - {}", ("1", "-1"), public=False),
    "multiply": Operation(np.multiply, "{} * {}", ("b", "a"), public=False),
    "divide": Operation(np.divide, "{} / {}", ("1 / b", "-r * (1 / b)"), public=False),
    "negative": Operation(np.negative, "-{}", ("-1",), public=False),
    "power": Operation(
        np.power, "numerics.elementary.power", ("b * a^(b - 1)", "where(r == 0, 0, r * log(a))"), public=False
    ),
    "modulo": Operation(np.mod, "numerics.elementary.modulo", ("1", "-round((a - r) / b)"), public=False, jump=True),
    "less": _comparison(np.less, "less"),
    "less_equal": _comparison(np.less_equal, "less_equal"),
    "equal": _comparison(np.equal, "equal"),
    # a, which is a condition that makes no jump: it joins the pieces of a continuous function, or guards its domain
    "seam": Operation(lambda a: a, "{0}", ("0",), increasing=True, public=False),
    # a in a sample, and b in the population: sd() divides by n - 1 in the one and not in the other
    "in_sample": Operation(lambda a, b: a, "{0}", ("1", "0"), increasing=True, public=False),
    # These mark a value and leave it as it is: one that is not differentiated through; a resample's new response; a
    # column that is computed once; and such a column that the user has named.
    "held": Operation(lambda a: a, "{0}", ("0",), increasing=True, public=False),
    "redrawn": Operation(lambda a: a, "{0}", ("0",), increasing=True, public=False),
    "kept": Operation(lambda a: a, "{0}", ("1",), increasing=True, public=False),
    "step": Operation(lambda a: a, "{0}", ("1",), increasing=True, public=False),
    # a, which is a count of rows or clusters; b is the design's
    "size": Operation(lambda a, b: a, "{0}", ("1", "0"), increasing=True, public=False),
    "where": Operation(_choose, "numerics.logic.choose", ("0", "a != 0", "a == 0")),
    "min": Operation(np.minimum, "numerics.logic.minimum", ("a < b", "b <= a"), increasing=True),
    "max": Operation(np.maximum, "numerics.logic.maximum", ("b < a", "a <= b"), increasing=True),
    "abs": Operation(np.abs, "abs({})", ("where(0 < a, 1, -1)",)),
    "floor": _staircase(np.floor, "simd.lanes.floor"),
    "ceil": _staircase(np.ceil, "numerics.elementary.ceil"),
    "round": _staircase(np.rint, "numerics.elementary.round_to_even"),
    "sign": _staircase(np.sign, "numerics.elementary.sign"),
    "sqrt": Operation(np.sqrt, "simd.lanes.sqrt", ("0.5 / r",), increasing=True),
    "exp": Operation(np.exp, "numerics.elementary.exp", ("r",), increasing=True),
    "expm1": Operation(np.expm1, "numerics.elementary.expm1", ("exp(a)",), increasing=True),
    "log": Operation(np.log, "numerics.elementary.log", ("1 / a",), increasing=True),
    "log1p": Operation(np.log1p, "numerics.elementary.log1p", ("1 / (1 + a)",), increasing=True),
    "log2": Operation(np.log2, "numerics.elementary.log2", ("1 / (a * log(2))",), increasing=True),
    "log10": Operation(np.log10, "numerics.elementary.log10", ("1 / (a * log(10))",), increasing=True),
    "sin": Operation(np.sin, "numerics.elementary.sin", ("cos(a)",)),
    "cos": Operation(np.cos, "numerics.elementary.cos", ("-sin(a)",)),
    "tanh": Operation(np.tanh, "numerics.elementary.tanh", ("1 - r * r",), increasing=True),
    "atanh": Operation(np.arctanh, "numerics.elementary.atanh", ("1 / ((1 - a) * (1 + a))",), increasing=True),
    "expit": Operation(special.expit, "numerics.elementary.expit", ("r * expit(-a)",), increasing=True),
    "logit": Operation(special.logit, "numerics.elementary.logit", ("1 / (a * (1 - a))",), increasing=True),
    "pnorm": Operation(special.ndtr, "numerics.special.pnorm", ("exp(-0.5 * a * a) / sqrt(2 * pi)",), increasing=True),
    "qnorm": Operation(special.ndtri, "numerics.special.qnorm", ("exp(0.5 * r * r) * sqrt(2 * pi)",), increasing=True),
    "lgamma": Operation(special.gammaln, "numerics.special.lgamma", ("digamma(a)",)),
    "digamma": Operation(special.digamma, "numerics.special.digamma", ("trigamma(a)",), public=False),
    "trigamma": Operation(lambda a: special.zeta(2, a), "numerics.special.trigamma", ("nan",), public=False),
    "softplus": Operation(special.softplus, "numerics.special.softplus", ("expit(a)",), increasing=True, public=False),
    "log_pnorm": Operation(special.log_ndtr, "numerics.special.log_pnorm", ("inverse_mills(a)",), public=False),
    "inverse_mills": Operation(tails.inverse_mills, "numerics.special.inverse_mills", ("-r * (a + r)",), public=False),
    "log1pmx": _by_kernel("numerics.elementary.log1pmx", "-a / (1 + a)"),
    "stirling": _by_kernel("numerics.special.stirling", "stirling1(a)"),
    "stirling1": _by_kernel("numerics.special.stirling1", "stirling2(a)"),
    "stirling2": _by_kernel("numerics.special.stirling2", "nan"),
    "log_poisson": _by_kernel("numerics.special.log_poisson", "nan", "a / b - 1"),
    "size_information": _by_kernel("numerics.special.size_information", "nan", "nan"),
    # The logarithm of an F, at a, with the shapes b and c. The kernels' `numerics/tails.py` says what it serves for.
    "log_f_cdf": _tail(
        tails.log_f_cdf, "log_f_cdf", _log_f_density("a", "b", "c"), "log_f_cdf_a(a, b, c)", "-log_f_cdf_a(-a, c, b)"
    ),
    "log_f_logpdf": _by_kernel(
        "numerics.tails.log_f_logpdf",
        "where(a < 0, -expm1(a) / (1 / b + exp(a) / c), expm1(-a) / (exp(-a) / b + 1 / c))",
        _log_f_score("a", "b", "c"),
        _log_f_score("-a", "c", "b"),
    ),
    "log_f_cdf_a": _by_kernel(
        "numerics.tails.log_f_cdf_a",
        f"{_log_f_density('a', 'b', 'c')} * {_log_f_score('a', 'b', 'c')}",
        "log_f_cdf_aa(a, b, c)",
        "log_f_cdf_ab(a, b, c)",
    ),
    "log_f_cdf_aa": _by_kernel("numerics.tails.log_f_cdf_aa", "nan", "nan", "nan"),
    "log_f_cdf_ab": _by_kernel("numerics.tails.log_f_cdf_ab", "nan", "nan", "nan"),
    "log_f_quantile": _tail(
        tails.log_f_quantile,
        "log_f_quantile",
        f"1 / {_log_f_density('r', 'c', 'd')}",
        "0",  # b is 1 - a
        f"-log_f_cdf_a(r, c, d) / {_log_f_density('r', 'c', 'd')}",
        f"log_f_cdf_a(-r, d, c) / {_log_f_density('r', 'c', 'd')}",
    ),
    "t_cdf": _tail(tails.t_cdf, "t_cdf", _t_density("a"), _t_by_df("a")),
    "t_quantile": _tail(
        tails.t_quantile, "t_quantile", f"1 / {_t_density('r')}", f"-({_t_by_df('r')}) / {_t_density('r')}"
    ),
    "inverse_gaussian_quantile": _tail(
        tails.inverse_gaussian_quantile,
        "inverse_gaussian_quantile",
        "sqrt(2 * pi * r^3 / c) * exp(c * (r - 1)^2 / (2 * r))",
        "0",
        "r / c - 2 * sqrt(r^3 / c) / inverse_mills(-sqrt(c / r) * (r + 1))",
    ),
    "count_quantile": _tail(tails.count_quantile, "count_quantile", "0", "0", "0", jump=True),
}

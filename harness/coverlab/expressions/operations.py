"""Every elementwise operation: its NumPy form, its kernel form, its derivative and how it maps intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from coverlab.expressions.one_operation import call_on_arrays


@dataclass(frozen=True)
class Operation:
    numpy: Callable[..., np.ndarray]
    kernel: str
    """An operator pattern, or module.function in coverlab_kernels."""
    partials: tuple[str, ...]
    """One for each of the arguments a, b, c; r is the result."""
    increasing: bool = False
    """In every argument."""
    public: bool = True
    """Users may call it by name."""


def _condition(test: np.ufunc) -> Callable[[ArrayLike, ArrayLike], np.ndarray]:
    """1 or 0, and NaN if either side is."""
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, test(a, b))


def _choose(condition: np.ndarray, then: ArrayLike, otherwise: ArrayLike) -> np.ndarray:
    return np.where(condition == 0, otherwise, np.where(np.isnan(condition), np.nan, then))


def _by_kernel(kernel: str, *partials: str, public: bool = False) -> Operation:
    """An operation that NumPy and SciPy lack, so that its kernel serves for arrays too."""
    return Operation(partial(call_on_arrays, kernel), kernel, partials, public=public)


OPERATIONS = {
    "add": Operation(np.add, "{} + {}", ("1", "1"), increasing=True, public=False),
    "subtract": Operation(np.subtract, "{} - {}", ("1", "-1"), public=False),
    "multiply": Operation(np.multiply, "{} * {}", ("b", "a"), public=False),
    "divide": Operation(np.divide, "{} / {}", ("1 / b", "-r * (1 / b)"), public=False),
    "negative": Operation(np.negative, "-{}", ("-1",), public=False),
    "power": Operation(
        np.power, "numerics.elementary.power", ("b * a^(b - 1)", "where(r == 0, 0, r * log(a))"), public=False
    ),
    "less": Operation(_condition(np.less), "numerics.logic.less", ("0", "0"), public=False),
    "less_equal": Operation(_condition(np.less_equal), "numerics.logic.less_equal", ("0", "0"), public=False),
    "equal": Operation(_condition(np.equal), "numerics.logic.equal", ("0", "0"), public=False),
    # a in a sample, and b in the population: sd() divides by n - 1 in the one and not in the other
    "in_sample": Operation(lambda a, b: a, "{0}", ("1", "0"), increasing=True, public=False),
    "where": Operation(_choose, "numerics.logic.choose", ("0", "a != 0", "a == 0")),
    "min": Operation(np.minimum, "numerics.logic.minimum", ("a < b", "b <= a"), increasing=True),
    "max": Operation(np.maximum, "numerics.logic.maximum", ("b < a", "a <= b"), increasing=True),
    "abs": Operation(np.abs, "abs({})", ("where(0 < a, 1, -1)",)),
    "floor": Operation(np.floor, "simd.lanes.floor", ("0",), increasing=True),
    "sqrt": Operation(np.sqrt, "simd.lanes.sqrt", ("0.5 / r",), increasing=True),
    "exp": Operation(np.exp, "numerics.elementary.exp", ("r",), increasing=True),
    "expm1": Operation(np.expm1, "numerics.elementary.expm1", ("exp(a)",), increasing=True),
    "log": Operation(np.log, "numerics.elementary.log", ("1 / a",), increasing=True),
    "log1p": Operation(np.log1p, "numerics.elementary.log1p", ("1 / (1 + a)",), increasing=True),
    "sin": Operation(np.sin, "numerics.elementary.sin", ("cos(a)",)),
    "cos": Operation(np.cos, "numerics.elementary.cos", ("-sin(a)",)),
    "tanh": Operation(np.tanh, "numerics.elementary.tanh", ("1 - r * r",), increasing=True),
    "expit": Operation(special.expit, "numerics.elementary.expit", ("r * expit(-a)",), increasing=True),
    "logit": Operation(special.logit, "numerics.elementary.logit", ("1 / (a * (1 - a))",), increasing=True),
    "pnorm": Operation(special.ndtr, "numerics.special.pnorm", ("exp(-0.5 * a * a) / sqrt(2 * pi)",), increasing=True),
    "lgamma": Operation(special.gammaln, "numerics.special.lgamma", ("digamma(a)",)),
    "digamma": Operation(special.digamma, "numerics.special.digamma", ("trigamma(a)",), public=False),
    "trigamma": Operation(lambda a: special.zeta(2, a), "numerics.special.trigamma", ("nan",), public=False),
    "softplus": Operation(special.softplus, "numerics.special.softplus", ("expit(a)",), increasing=True, public=False),
    "log_pnorm": Operation(special.log_ndtr, "numerics.special.log_pnorm", ("inverse_mills(a)",), public=False),
    "inverse_mills": _by_kernel("numerics.special.inverse_mills", "-r * (a + r)"),
    "log1pmx": _by_kernel("numerics.elementary.log1pmx", "-a / (1 + a)"),
    "stirling": _by_kernel("numerics.special.stirling", "stirling1(a)"),
    "stirling1": _by_kernel("numerics.special.stirling1", "stirling2(a)"),
    "stirling2": _by_kernel("numerics.special.stirling2", "nan"),
    "log_poisson": _by_kernel("numerics.special.log_poisson", "nan", "a / b - 1"),
    "size_information": _by_kernel("numerics.special.size_information", "nan", "nan"),
}

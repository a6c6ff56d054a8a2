"""The workloads in NumPy, a batch of replicates at a time. Each returns the study's headline answers for one batch."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import special

Array = np.ndarray
Random = np.random.Generator
Z = float(special.ndtri(0.975))
LOGISTIC_SLOPE, KL = 0.8243507335, 0.0886792498
KL_CONSTANT = math.log(math.sqrt(8 * math.pi) / 6)


def _design(rng: Random, batch: int, n: int, k: int) -> Array:
    x = np.ones((batch, k + 1, n))
    x[:, 1:] = rng.standard_normal((batch, k, n))
    return x


def ols(rng: Random, batch: int, n: int, k: int) -> Array:
    x = _design(rng, batch, n, k)
    y = (1 + x.sum(1)) / 2 + np.exp(x[:, 1] / 2) * rng.standard_normal((batch, n))
    inverse = np.linalg.inv(x @ x.mT)
    weights = inverse @ x
    beta = weights @ y[..., None]
    residual = y - (beta.mT @ x)[:, 0]
    shares = weights[:, 1] * residual
    inflated = shares / (1 - np.einsum("rjn,rjn->rn", weights, x))
    variances = np.array(
        [
            inverse[:, 1, 1] * np.vecdot(residual, residual) / (n - k - 1),
            np.vecdot(shares, shares),
            np.vecdot(inflated, inflated),
        ]
    )
    return ((beta[:, 1, 0] - 0.5) ** 2 <= special.stdtrit(n - k - 1, 0.975) ** 2 * variances).mean(1)


def _fit_logistic(x: Array, y: Array) -> tuple[Array, Array, Array]:
    """The coefficients, the fitted chances and the inverse information."""
    beta = np.zeros((*x.shape[:2], 1))
    for _ in range(6):
        chance = 1 / (1 + np.exp(-(beta.mT @ x)))
        inverse = np.linalg.inv((chance * (1 - chance) * x) @ x.mT)
        beta += inverse @ (x @ (y - chance).mT)
    return beta, chance, inverse


def logistic(rng: Random, batch: int, n: int, k: int) -> Array:
    x = _design(rng, batch, n, k)
    y = rng.standard_normal((batch, 1, n)) < 0.5 * x[:, 1:2] - 0.3 * x[:, 2:3]
    beta, chance, inverse = _fit_logistic(x, y)
    variances = np.array([inverse[:, 1, 1], np.square(inverse[:, 1:2] @ x * (y - chance)).sum((1, 2))])
    return ((beta[:, 1, 0] - LOGISTIC_SLOPE) ** 2 <= Z * Z * variances).mean(1)


def subsets(rng: Random, batch: int, n: int, k: int) -> Array:
    columns = rng.standard_normal((batch, k + 1, n))
    columns[:, k] += 1 + columns[:, :3].sum(1) / 2
    columns -= columns.mean(2, keepdims=True)
    models = np.moveaxis(columns @ columns.mT, 0, -1)[:, :, None]
    for _ in range(k):  # without the next covariate, then with it
        rest = models[1:, 1:]
        models = np.concatenate([rest, rest - models[1:, :1] * (models[:1, 1:] / models[:1, :1])], 2)
    fit, sizes = n * np.log(models[0, 0]), np.bitwise_count(np.arange(2**k))[:, None]
    return np.array([np.mean(np.argmin(fit + penalty * sizes, 0) == 0b111) for penalty in (2.0, math.log(n))])


def bca_levels(y: Array, means: Array) -> Array:
    """[replicate, 4]: the percentile interval's two probabilities, then BCa's."""
    centred = y - y.mean(1, keepdims=True)
    skew = (np.sum(centred**3, 1) / (6 * np.vecdot(centred, centred) ** 1.5))[:, None]
    bias = special.ndtri(np.mean(means < y.mean(1, keepdims=True), 1, keepdims=True))
    shifted = bias + np.array([-Z, Z])
    return np.hstack([np.tile([0.025, 0.975], (len(y), 1)), special.ndtr(bias + shifted / (1 - skew * shifted))])


def bootstrap(rng: Random, batch: int, n: int, resamples: int) -> Array:
    y = rng.standard_exponential((batch, n))
    means = np.sort([sample.take(rng.integers(n, size=(resamples, n), dtype=np.int32)).mean(1) for sample in y])
    ends = np.take_along_axis(means, (bca_levels(y, means) * (resamples - 1)).round().astype(int), 1).reshape(-1, 2, 2)
    return np.mean((ends[..., 0] <= 1) & (ends[..., 1] >= 1), 0)


@cache
def splines(n: int) -> tuple[Array, Array, Array, Callable[[Array], Array]]:
    """The basis at the data and on the grid, the true curve, and the least-squares band's width for responses."""
    from scipy.interpolate import BSpline

    x = np.linspace(0, 3, n)
    spline = BSpline(np.concatenate([[0] * 3, np.linspace(0, 3, 5), [3] * 3]), np.eye(7), 3)
    basis, grid = spline(x), spline(np.linspace(0, 3, 25))
    solver = np.linalg.pinv(basis)
    unit = 2 * special.stdtrit(n - 7, 0.975) * np.linalg.norm(grid @ solver, axis=1) / math.sqrt(n - 7)
    return (
        basis,
        grid,
        np.sin(2 * x),
        lambda y: np.linalg.norm(y - y @ solver.T @ basis.T, axis=-1, keepdims=True) * unit,
    )


def bands(rng: Random, batch: int, n: int, resamples: int) -> Array:
    basis, grid, mean, fisher_width = splines(n)
    y, rows = rng.normal(mean, 0.5, (batch, n)), batch * resamples
    drawn = rng.integers(n, size=(rows, n), dtype=np.int32) + n * np.arange(rows)[:, None]
    counts = np.bincount(drawn.ravel(), minlength=rows * n).reshape(batch, resamples, n) + 1e-12
    widths = [fisher_width(y)]
    for weights in (counts, rng.standard_exponential(counts.shape)):
        gram = (weights @ np.einsum("ia,ib->iab", basis, basis).reshape(n, 49)).reshape(batch, resamples, 7, 7)
        curves = np.sort(grid @ np.linalg.solve(gram, ((weights * y[:, None]) @ basis)[..., None])[..., 0].mT)
        widths.append(curves[..., round(0.975 * (resamples - 1))] - curves[..., round(0.025 * (resamples - 1))])
    return np.mean(widths, 1)[:, 12]


def kl(rng: Random, batch: int, n: int) -> Array:
    y = rng.standard_gamma(4.0, (batch, n))
    terms = 3 * np.log(y) - y + (y - 4) ** 2 / 8 + KL_CONSTANT
    estimates = terms.mean(1)
    return np.array([estimates.mean(), np.mean((estimates - KL) ** 2 <= Z * Z * terms.var(1, ddof=1) / n)])


def ipw(rng: Random, batch: int, n: int, k: int) -> Array:
    x = _design(rng, batch, n, k)
    z = rng.random((batch, 1, n)) < 1 / (1 + np.exp(0.3 * x[:, 2:3] - 0.5 * x[:, 1:2]))
    y = z + x[:, 1:2] + 0.5 * x[:, 2:3] + rng.standard_normal((batch, 1, n))
    _, chance, inverse = _fit_logistic(x, z)
    treated, control = (w / w.sum(2, keepdims=True) for w in (z / chance, ~z / (1 - chance)))
    mean1, mean0 = ((w * y).sum(2, keepdims=True) for w in (treated, control))
    own, residual = treated * (y - mean1) - control * (y - mean0), z - chance
    influences = own - (own * residual) @ x.mT @ inverse @ x * residual
    variances = np.square(influences).sum(2, keepdims=True)
    return np.array([np.mean((mean1 - mean0 - 1) ** 2 <= special.stdtrit(n - 2, 0.975) ** 2 * variances)])


def permutation(rng: Random, batch: int, n: int, resamples: int) -> Array:
    y = rng.standard_exponential((batch, 1, n)) + 0.5 * (np.arange(n) < n // 2)
    sums = rng.permuted(np.repeat(y, resamples, axis=1), axis=2)[..., : n // 2].sum(2)
    below = (sums < y[..., : n // 2].sum(2)).sum(1)
    return np.array([np.mean(2 * (1 + np.minimum(below, resamples - below)) / (resamples + 1) <= 0.05)])


def calibrated_covers(means: Array, shares: Array) -> bool:
    lower, upper = np.quantile(means, np.quantile(shares, [0.025, 0.975], method="weibull"), method="weibull")
    return bool(lower <= 1 <= upper)


def double_bootstrap(rng: Random, batch: int, n: int, resamples: int, inner: int) -> Array:
    covered = 0
    for y in rng.standard_exponential((batch, n)):
        outer = y.take(rng.integers(n, size=(resamples, n)))
        below = [(one.take(rng.integers(n, size=(inner, n), dtype=np.int32)).mean(1) < y.mean()).sum() for one in outer]
        covered += calibrated_covers(outer.mean(1), (np.array(below) + 0.5) / (inner + 1))
    return np.array([covered / batch])

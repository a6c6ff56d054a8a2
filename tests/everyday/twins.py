"""Errors, resamples, intervals and criteria in NumPy, from a `Fit` that may be of a batch."""

import itertools

import numpy as np
from scipy import fft, special

from everyday.fits import BETA, CLUSTER, Fit, by_cluster, diagonal, gram, times
from serial_oracles import kernel_weights, usual_cosines

RESAMPLES, INNER, LAGS, BLOCK = 199, 49, 4, 5
TAILS = np.array([0.025, 0.975])
SUBSETS = [columns for size in range(5) for columns in itertools.combinations(range(1, 5), size)]


def squares(influences):
    return np.einsum("...ij,...ij->...j", influences, influences)


def hc(fit, omega=None):
    weights = fit.counted(fit.residuals**2 if omega is None else omega * fit.residuals**2)
    return diagonal(fit.bread @ gram(fit.x, weights) @ fit.bread)


def adjusted(fit, power):
    """Each cluster's influence, with its residuals times (I - H_gg)^-power."""
    x, directions, e = by_cluster(fit.x), by_cluster(fit.directions), by_cluster(fit.residuals[..., None])
    rest = np.eye(CLUSTER) - directions @ x.mT
    if power == 1:
        return (directions.mT @ np.linalg.solve(rest, e))[..., 0]
    values, vectors = np.linalg.eigh(rest)
    return (directions.mT @ (vectors @ (values[..., None] ** -power * (vectors.mT @ e))))[..., 0]


def deletions(fit, size=1):
    """The changes without each run of so many rows."""
    if fit.moments:
        kept = np.arange(fit.n) // size != np.arange(fit.n // size)[:, None]
        return fit.again(1.0 * kept).beta - fit.beta[..., None, :]
    return -fit.influences / (1 - fit.h[..., None]) if size == 1 else -adjusted(fit, 1)


def jackknife(fit):
    return deletions(fit).var(-2) * (fit.n - 1)


def newey_west(fit):
    u = fit.influences
    lagged = (np.einsum("...ij,...ij->...j", u[..., lag:, :], u[..., :-lag, :]) for lag in range(1, LAGS + 1))
    return squares(u) + sum(2 * (1 - lag / (LAGS + 1)) * products for lag, products in enumerate(lagged, 1))


def quadratic_spectral(fit):
    """At a bandwidth of LAGS + 1, by Fourier transforms."""
    spectrum = fft.rfft(fit.influences, 2 * fit.n, axis=-2)
    products = fft.irfft(spectrum.real**2 + spectrum.imag**2, axis=-2)[..., : fit.n, :]
    return 2 * kernel_weights(np.arange(fit.n) / (LAGS + 1), "qs") @ products - products[..., 0, :]


def cosines(fit):
    df = usual_cosines(fit.n)
    return squares(fft.dct(fit.influences, axis=-2)[..., 1 : df + 1, :]) / (2 * df)


def cr1(fit, sums):
    return squares(sums) * sums.shape[-2] / (sums.shape[-2] - 1) * (fit.n - 1) / (fit.n - fit.p)


def two_way(fit, data):
    """By the clusters and by the place in them, so that each cell has one row."""
    first, second = (data.sums_by(name, fit.influences) for name in ("id", "place"))
    return cr1(fit, first) + cr1(fit, second) - cr1(fit, fit.influences)


def model_based(fit):
    return diagonal(fit.bread) * fit.dispersion[..., None]


def ratio(fit):
    return fit.h * (fit.n / fit.p)


VARIANCES = {
    "fisher": model_based,
    "observed": model_based,
    "sandwich": hc,
    "hc0": hc,
    "hc1": lambda fit: hc(fit) * fit.n / (fit.n - fit.p),
    "hc2": lambda fit: hc(fit, 1 / (1 - fit.h)),
    "hc3": lambda fit: hc(fit, 1 / (1 - fit.h) ** 2),
    "hc4": lambda fit: hc(fit, (1 - fit.h) ** -np.minimum(4, ratio(fit))),
    "hc4m": lambda fit: hc(fit, (1 - fit.h) ** -(np.minimum(1, ratio(fit)) + np.minimum(1.5, ratio(fit)))),
    "hc5": lambda fit: hc(
        fit, (1 - fit.h) ** -(np.minimum(ratio(fit), np.maximum(4, 0.7 * ratio(fit).max(-1, keepdims=True))) / 2)
    ),
    "jackknife": jackknife,
    "hac": newey_west,
    "ewc": cosines,
}
CLUSTER_VARIANCES = {
    "cr0": lambda fit, data: squares(data.sums_by("id", fit.influences)),
    "cr1": lambda fit, data: cr1(fit, data.sums_by("id", fit.influences)),
    "cr2": lambda fit, data: squares(adjusted(fit, 0.5)),
    "cr3": lambda fit, data: squares(deletions(fit, CLUSTER)) * (1 - CLUSTER / fit.n),
}


def bell_mccaffrey(fit):
    """The degrees of freedom of hc2."""
    a = (fit.directions**2 / (1 - fit.h[..., None])).mT
    overlaps = fit.bread[..., None, :, :] @ gram(fit.x[..., None, :, :], a)
    square = times(a * a, 1 - 2 * fit.h) + np.einsum("...ij,...ji->...", overlaps, overlaps)
    return times(a, 1 - fit.h) ** 2 / square


def shape_of(fit, last=None):
    """Of a column for each resample."""
    return *fit.y.shape[:-1], RESAMPLES, last or fit.n


def tallied(rows, n):
    """How often each of n rows is among rows [..., drawn]."""
    flat = rows.reshape(-1, rows.shape[-1])
    counts = np.bincount((flat + n * np.arange(len(flat))[:, None]).ravel(), minlength=n * len(flat))
    return counts.reshape(*rows.shape[:-1], n).astype(float)


def pairs(fit, rng):
    return fit.again(tallied(rng.integers(fit.n, size=shape_of(fit)), fit.n))


def whole_clusters(fit, rng):
    count = fit.n // CLUSTER
    return fit.again(tallied(rng.integers(count, size=shape_of(fit, count)), count).repeat(CLUSTER, -1)).beta


def moving_blocks(fit, rng):
    starts = rng.integers(fit.n - BLOCK + 1, size=shape_of(fit, fit.n // BLOCK))
    return fit.again(tallied((starts[..., None] + np.arange(BLOCK)).reshape(shape_of(fit)), fit.n)).beta


def with_noise(fit, noise):
    return fit.beta[..., None, :] + noise @ fit.directions


def signs(rng, shape):
    return 2.0 * rng.integers(2, size=shape, dtype=np.int8) - 1


def residual(fit, rng):
    scaled = fit.residuals[..., None, :] * np.sqrt(fit.n / (fit.n - fit.p))
    return with_noise(fit, np.take_along_axis(scaled, rng.integers(fit.n, size=shape_of(fit)), -1))


DRAWS = {
    "pairs": lambda fit, rng: pairs(fit, rng).beta,
    "cluster": whole_clusters,
    "bayesian": lambda fit, rng: fit.again(rng.standard_exponential(shape_of(fit))).beta,
    "block": moving_blocks,
    "parametric": lambda fit, rng: with_noise(
        fit, rng.standard_normal(shape_of(fit)) * np.sqrt(fit.rss / fit.n)[..., None, None]
    ),
    "residual": residual,
    "wild": lambda fit, rng: fit.beta[..., None, :] + signs(rng, shape_of(fit)) @ fit.influences,
    "wild_cluster": lambda fit, rng: (
        fit.beta[..., None, :] + signs(rng, shape_of(fit, fit.n // CLUSTER)) @ by_cluster(fit.influences).sum(-2)
    ),
}
"""[..., resample, coefficient]."""


def width(draws, tails=TAILS[:, None]):
    """Between the order statistics at tails [..., 2, coefficient]."""
    ordered, count = np.sort(draws, axis=-2), draws.shape[-2]
    ranks = np.clip(np.rint((count + 1) * np.nan_to_num(tails)).astype(int) - 1, 0, count - 1)
    limits = np.take_along_axis(ordered, np.broadcast_to(ranks, (*draws.shape[:-2], 2, draws.shape[-1])), -2)
    return limits[..., 1, :] - limits[..., 0, :]


def bias_corrected(fit, again, acceleration=0.0):
    bias = special.ndtri((again.beta < fit.beta[..., None, :]).mean(-2, keepdims=True))
    z = bias + special.ndtri(TAILS)[:, None]
    return width(again.beta, special.ndtr(bias + z / (1 - acceleration * z)))


def bca(fit, again, rng):
    changes = deletions(fit)
    changes = changes.mean(-2, keepdims=True) - changes
    square = changes * changes
    return bias_corrected(fit, again, ((square * changes).sum(-2) / (6 * square.sum(-2) ** 1.5))[..., None, :])


def pivots(fit, again):
    return (again.beta - fit.beta[..., None, :]) / np.sqrt(hc(again))


def calibrated(fit, again, rng):
    shares = []
    for counts in np.moveaxis(again.counts, -2, 0):
        rows = np.repeat(np.broadcast_to(np.arange(fit.n), counts.shape), counts.astype(int).ravel())
        picks = rng.integers(fit.n, size=(*counts.shape[:-1], INNER, fit.n))
        inner = fit.again(tallied(np.take_along_axis(rows.reshape(counts.shape)[..., None, :], picks, -1), fit.n))
        shares.append((inner.beta < fit.beta[..., None, :]).mean(-2))
    return width(again.beta, np.moveaxis(np.quantile(shares, TAILS, axis=0), 0, -2))


WIDTHS = {
    "percentile": lambda fit, again, rng: width(again.beta),
    "basic": lambda fit, again, rng: width(again.beta),
    "normal": lambda fit, again, rng: 2 * special.ndtri(TAILS[1]) * again.beta.std(-2, ddof=1),
    "bc": lambda fit, again, rng: bias_corrected(fit, again),
    "bca": bca,
    "studentized": lambda fit, again, rng: width(pivots(fit, again)) * np.sqrt(hc(fit)),
    "symmetric": lambda fit, again, rng: 2 * np.quantile(abs(pivots(fit, again)), 0.95, axis=-2) * np.sqrt(hc(fit)),
    "calibrated": calibrated,
}
"""Of each coefficient's interval, from the fit and its pairs resamples."""


def profile_width(fit):
    """Of a logistic regression's likelihood-ratio intervals, by Venzon and Moolgavkar's Newton steps."""
    x, y, held = fit.x[..., None, None, :, :], fit.y[..., None, None, :], np.eye(fit.p)
    reach = special.ndtri(TAILS)[:, None, None] * (fit.bread / np.sqrt(diagonal(fit.bread))[..., None])[..., None, :, :]
    beta, height = fit.beta[..., None, None, :] + reach, (fit.loglik - special.chdtri(1, 0.05) / 2)[..., None, None]
    for _ in range(4):
        eta = times(x, beta)
        mu, excess = special.expit(eta), (y * eta - np.logaddexp(0, eta)).sum(-1) - height
        score = times(x.mT, y - mu)
        slopes = np.where(held[..., None] > 0, -score[..., None, :], gram(x, mu * (1 - mu)))
        beta = beta + np.linalg.solve(slopes, np.where(held > 0, excess[..., None], score)[..., None])[..., 0]
    return diagonal(beta[..., 1, :, :] - beta[..., 0, :, :])


def posterior_sd(fit):
    """With tau = 1."""
    variance = (fit.rss / fit.n)[..., None, None]
    covariance = variance * np.linalg.inv(gram(fit.x) + variance * np.eye(fit.p))
    return times(covariance, times(fit.x.mT, fit.y)), np.sqrt(diagonal(covariance))


def trace(fit):
    scaled = fit.residuals**2 / (fit.rss / fit.n)[..., None]
    return (scaled * fit.h).sum(-1) + ((scaled - 1) ** 2).mean(-1) / 2


def k(fit):
    return fit.p + (fit.family == "gaussian")


CRITERIA = {
    "aic": lambda fit, largest: -2 * fit.loglik + 2 * k(fit),
    "aicc": lambda fit, largest: -2 * fit.loglik + 2 * k(fit) * fit.n / (fit.n - k(fit) - 1),
    "bic": lambda fit, largest: -2 * fit.loglik + np.log(fit.n) * k(fit),
    "hq": lambda fit, largest: -2 * fit.loglik + 2 * np.log(np.log(fit.n)) * k(fit),
    "tic": lambda fit, largest: -2 * fit.loglik + 2 * trace(fit),
    "cp": lambda fit, largest: fit.rss / largest.dispersion - fit.n + 2 * fit.p,
    "loocv": lambda fit, largest: ((fit.residuals / (1 - fit.h)) ** 2).mean(-1),
    "gcv": lambda fit, largest: fit.n * fit.rss / (fit.n - fit.p) ** 2,
}


def held_out(fit, folds):
    """The mean loss, where folds [..., fold, n] marks the rows that each holds out."""
    eta, y = fit.again(1.0 - folds).beta @ fit.x.mT, fit.y[..., None, :]
    return (folds * (np.logaddexp(0, eta) - y * eta if fit.moments else (y - eta) ** 2)).sum((-2, -1)) / fit.n


def random_folds(data, count=10):
    labels = data.rng.permuted(np.broadcast_to(np.arange(data.n) % count, data.y.shape), axis=-1)
    return labels[..., None, :] == np.arange(count)[:, None]


def risk(data):
    """Each gaussian candidate's loss, gain, excess and model error in closed form; and the Akaike mixture's loss."""
    nodes, weights = special.roots_hermitenorm(16)
    mean, new = data.x @ BETA, np.ones_like(data.x)
    new[..., 1:] = data.rng.standard_normal(new[..., 1:].shape)
    responses, new_mean, mixture, total, found = mean[..., None] + nodes, new @ BETA, 0, 0, []

    def loss(errors, variance):
        return (data.n * (np.log(variance) + 1 / variance - 1) + (errors * errors).sum(-1) / variance) / 2

    fits = [data.fit(columns) for columns in SUBSETS]
    for columns, fit in zip(SUBSETS, fits, strict=True):
        fitted, variance, used = data.y - fit.residuals, fit.rss / data.n, [0, *columns]
        best, best_variance = BETA[used], 1 + (np.delete(BETA, used) ** 2).sum()
        at_best = ((data.y - fit.x @ best) ** 2).sum(-1) / best_variance + data.n * np.log(2 * np.pi * best_variance)
        x = new[..., used]
        excess = loss(times(x, fit.beta) - new_mean, variance) - loss(x @ best - new_mean, best_variance)
        found.append([loss(fitted - mean, variance), fit.loglik + at_best / 2, excess, ((fitted - mean) ** 2).sum(-1)])
        weight = np.exp(fit.loglik - k(fit) - fits[-1].loglik)[..., None, None]
        variance = variance[..., None, None]
        mixture += weight / np.sqrt(variance) * np.exp((responses - fitted[..., None]) ** 2 * (-0.5 / variance))
        total += weight
    return found, (np.log(mixture / total) @ weights).sum(-1)


def stacked_ipw(data):
    """The error of the weighted difference in x3 between the outcomes of a logistic regression."""
    fit, z, outcome = data.fit(), data.y, data.covariate(3) + data.y
    e, influence = z - fit.residuals, 0
    for sign, weight, slope in ((1, z / e, e - 1), (-1, (1 - z) / (1 - e), e)):
        weight = weight / weight.sum(-1, keepdims=True)
        own = weight * (outcome - (weight * outcome).sum(-1, keepdims=True))
        influence += sign * (own + times(fit.influences, times(fit.x.mT, own * slope)))
    return np.sqrt((influence**2).sum(-1))


def firth(data):
    x, y, beta = data.x, data.y, np.zeros(len(BETA))
    for _ in range(25):
        mu = special.expit(times(x, beta))
        bread = np.linalg.inv(gram(x, weights := mu * (1 - mu)))
        h = weights * np.einsum("...ij,...ij->...i", x @ bread, x)
        beta = beta + (step := times(bread, times(x.mT, y - mu + h * (0.5 - mu))))
        if abs(step).max() < 1e-7:
            break
    return np.sqrt(diagonal(bread))


def highest_maximum(data, count=12):
    """Of a gaussian_log or inverse_gaussian regression, which climbs again from fits through p random rows."""
    first = data.fit()
    x, y = first.x[..., None, :, :], first.y[..., None, :]
    rows = np.array([data.rng.choice(first.n, first.p, replace=False) for _ in range(count)])
    starts = np.linalg.solve(first.x[..., rows, :], np.log(abs(first.y[..., rows, None])))[..., 0]
    maxima = np.concatenate([first.beta[..., None, :], Fit(x, y, data.family, start=starts.clip(-1, 1)).beta], -2)
    mu = np.exp(maxima @ first.x.mT)
    deviances = ((y - mu) ** 2 / (y * mu**2 if data.family == "inverse_gaussian" else 1)).sum(-1)
    best = Fit(first.x, first.y, data.family)
    best.beta = np.take_along_axis(maxima, np.nanargmin(deviances, -1)[..., None, None], -2)[..., 0, :]
    return best


def wald(fit, covariance, tested=slice(3, None)):
    beta = fit.beta[..., tested]
    return (beta * np.linalg.solve(covariance[..., tested, tested], beta[..., None])[..., 0]).sum(-1)


def f_statistic(fit):
    return wald(fit, fit.bread * fit.dispersion[..., None, None]) / 2


def score_statistic(data):
    restricted = data.fit((1, 2))
    mu = data.y - restricted.residuals
    score = times(data.x.mT, restricted.residuals)
    return (score * np.linalg.solve(gram(data.x, mu * (1 - mu)), score[..., None])[..., 0]).sum(-1)


def wild_t(data):
    """The t ratio of the last coefficient with hc0, and its p-value from wild resamples of the fit without it."""
    fit, restricted = data.fit(), data.fit((1, 2, 3))
    noise = signs(data.rng, shape_of(fit)) * restricted.residuals[..., None, :]
    changes = noise @ fit.directions
    draws = changes[..., -1] / np.sqrt(times((noise - changes @ fit.x.mT) ** 2, fit.directions[..., -1] ** 2))
    t = fit.beta[..., -1] / np.sqrt(hc(fit)[..., -1])
    return t, (draws >= t[..., None]).mean(-1)


def permuted_f(data):
    """Of the last column, which is shuffled."""
    x = np.repeat(data.x[..., None, :, :], RESAMPLES, -3)
    x[..., -1] = data.rng.permuted(x[..., -1], axis=-1)
    observed, draws = (
        fit.beta[..., -1] ** 2 / model_based(fit)[..., -1] for fit in (data.fit(), Fit(x, data.y[..., None, :]))
    )
    return observed, (draws >= observed[..., None]).mean(-1)

"""The meats for rows in order of time, as the papers write them. Scores are [row, parameter]."""

import numpy as np
from scipy import special


def kernel_weights(x, kernel):
    if kernel == "qs":
        z = 6 * np.pi / 5 * np.where(x == 0, 1, x)
        return np.where(x == 0, 1, 3 * special.spherical_jn(1, z) / z)
    x = np.minimum(x, 1)
    return 1 - x if kernel == "bartlett" else np.where(x <= 0.5, 1 - 6 * x**2 + 6 * x**3, 2 * (1 - x) ** 3)


def kernel_meat(scores, kernel, bandwidth, clusters=None):
    clusters, meat = np.zeros(len(scores)) if clusters is None else np.asarray(clusters), 0
    for own in (scores[clusters == cluster] for cluster in np.unique(clusters)):
        times = np.arange(len(own))
        meat = meat + own.T @ kernel_weights(abs(times[:, None] - times) / bandwidth, kernel) @ own
    return meat


def andrews(scores, kernel, clusters=None):
    """Any clusters are consecutive."""
    pairs = slice(None) if clusters is None else np.diff(clusters) == 0
    fits = [np.polyfit(u[:-1][pairs], u[1:][pairs], 1, full=True) for u in scores.T]
    rho, rss = np.array([[fit[0][0], fit[1][0]] for fit in fits]).T
    alpha = 4 * rho**2 / ((1 - rho**2) ** 2 if kernel == "bartlett" else (1 - rho) ** 4)
    constant, power = {"bartlett": (1.1447, 1 / 3), "parzen": (2.6614, 0.2), "qs": (1.3221, 0.2)}[kernel]
    return constant * (len(scores) * np.average(alpha, weights=rss**2 / (1 - rho) ** 4)) ** power


def usual_cosines(n):
    return max(1, int(0.4 * n ** (2 / 3) + 1e-9))


def cosine_meat(scores, df=None):
    n = len(scores)
    df = df or usual_cosines(n)
    sums = np.sqrt(2) * np.cos(np.pi * np.outer(np.arange(1, df + 1), (np.arange(n) + 0.5) / n)) @ scores
    return sums.T @ sums / df

"""A covariance matrix from any method that gives standard errors."""

from collections.abc import Callable

import numpy as np

from coverlab.estimators.targets import Targets

_DOUBLES = 2 * 10**7
"""A method may hold a matrix for each target, so the pairs go in batches of about so many numbers."""


def from_draws(draws: np.ndarray, se: np.ndarray) -> np.ndarray | None:
    """[target, target], if the standard errors are the standard deviations of the draws [target, draw]; else None."""
    complete = draws[:, np.isfinite(draws).all(0)]
    if complete.shape[1] < 2 or not np.allclose(complete.std(1, ddof=1), se, rtol=1e-9, atol=0):
        return None
    deviations = complete - complete.mean(1, keepdims=True)
    return from_products(deviations @ deviations.T, se)


def from_products(products: np.ndarray, se: np.ndarray) -> np.ndarray:
    """The symmetric matrix with that lower triangle, scaled so that its diagonal is se^2."""
    with np.errstate(all="ignore"):
        scale = se / np.sqrt(np.diag(products))
        matrix = np.tril(products, -1) * scale * scale[:, None]
        usable = (se > 0) & (se < np.inf)
        return np.where(np.outer(usable, usable), matrix + matrix.T + np.diag(se**2), np.outer(se, se))


def from_pairs(targets: Targets, se: np.ndarray, errors: Callable[[Targets], np.ndarray]) -> np.ndarray:
    """[target, target], from their standard errors `se` and a function that gives those of other targets.

    With a and b each over its own error, var(a + 2 b) = 5 + 4 corr(a, b). That is between 1 and 9 whatever the units,
    so the subtraction loses nothing, and no pair is so near to constant that its error is undefined.
    """
    usable = np.flatnonzero((se > 0) & (se < np.inf)).tolist()
    scaled = {t: targets.nodes[t] * float(1 / se[t]) for t in usable}
    doubled = {t: 2 * node for t, node in scaled.items()}
    pairs = [(a, b) for k, a in enumerate(usable) for b in usable[:k]]
    matrix, batch = np.outer(se, se), max(1, _DOUBLES // len(targets.rows[0]) ** 2)
    for start in range(0, len(pairs), batch):
        part = pairs[start : start + batch]
        sums = Targets(("",) * len(part), tuple(scaled[a] + doubled[b] for a, b in part), targets.rows)
        first, second = np.transpose(part)
        matrix[first, second] *= (errors(sums) ** 2 - 5) / 4
        matrix[second, first] = matrix[first, second]
    return matrix

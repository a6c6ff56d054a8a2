"""A covariance matrix from any method that gives standard errors."""

import itertools
from collections.abc import Callable

import numpy as np

from coverlab.estimators.estimates import ModelEstimates
from coverlab.estimators.targets import Targets
from coverlab.inference.variances import MODEL_BASED, WITH_LEVERAGE, StandardError
from coverlab_kernels.statistics import sandwich

_DOUBLES = 2 * 10**7
"""A method may hold a matrix for each target, so the pairs go in batches of about so many numbers."""


def from_formula(error: StandardError, estimates: ModelEstimates, se: np.ndarray) -> np.ndarray:
    """[target, target] of one data set.

    Model-based, the covariance is in proportion to G inv(information) G' for gradients G. For the others it is in
    proportion to U U', where U [target, unit] holds each row's or cluster's share of the error.
    """
    if error.kind in MODEL_BASED:
        left = np.asarray(estimates.solved(error.kind == "fisher")[0])[..., 0]
        right = np.asarray(estimates.gradients)[..., 0]
    else:
        left = right = _shares(error, estimates)
    return _scaled(left, right, se)


def from_draws(draws: np.ndarray, se: np.ndarray) -> np.ndarray | None:
    """[target, target], if the standard errors are the standard deviations of the draws [target, draw]; else None."""
    complete = draws[:, np.isfinite(draws).all(0)]
    if complete.shape[1] < 2 or not np.allclose(complete.std(1, ddof=1), se, rtol=1e-9, atol=0):
        return None
    deviations = complete - complete.mean(1, keepdims=True)
    return _scaled(deviations, deviations, se)


def _scaled(left: np.ndarray, right: np.ndarray, se: np.ndarray) -> np.ndarray:
    """The symmetric matrix left right', scaled so that its diagonal is se^2."""
    with np.errstate(all="ignore"):
        products = np.tril(left @ right.T, -1)
        scale = se / np.sqrt(np.einsum("tk,tk->t", left, right))
        matrix = products * scale * scale[:, None]
        usable = (se > 0) & (se < np.inf)
        return np.where(np.outer(usable, usable), matrix + matrix.T + np.diag(se**2), np.outer(se, se))


def _shares(error: StandardError, estimates: ModelEstimates) -> np.ndarray:
    if error.kind == "jackknife":
        changes = np.asarray(estimates.deletions())[..., 0]
        return changes - changes.mean(1, keepdims=True)
    if error.clusters and error.kind == "cr3" and not estimates.exactly_linear:
        return np.asarray(estimates.deletions(error.clusters.starts))[..., 0]
    if error.clusters and error.kind in ("cr2", "cr3"):
        return _adjusted_shares(estimates, error.clusters.starts, 0.5 if error.kind == "cr2" else 1.0)
    x, scores, directions = estimates.linearised(error.kind != "sandwich")
    columns = estimates.tape.columns(len(directions), estimates.n)
    for direction, column in zip(directions, columns, strict=True):
        estimates.tape.call(sandwich.influences, columns=x, scores=scores, direction=direction, out=column)
    influences = np.asarray(columns)[..., 0]
    if error.clusters:
        return np.add.reduceat(influences, error.clusters.starts[:-1], axis=1)
    if error.kind in WITH_LEVERAGE:
        with np.errstate(all="ignore"):
            return influences * np.sqrt(np.asarray(estimates.hc_weights(int(error.kind[2]))[0])[:, 0])
    return influences


def _adjusted_shares(estimates: ModelEstimates, starts: np.ndarray, power: float) -> np.ndarray:
    """Each cluster's, with its residuals times (I - H_gg)^-power. An eigenvalue of 1 in H_gg is left out."""
    fit = estimates.fit
    root = np.tril(np.asarray(fit.expected_root)[: fit.p, : fit.p, 0])
    whitened, scores = root @ np.asarray(fit.x)[..., 0], np.asarray(fit.scores)[0, :, 0]
    weights = np.ones(fit.n) if fit.working_weights is None else np.asarray(fit.working_weights)[:, 0]
    adjusted = []
    for start, stop in itertools.pairwise(starts):
        z = whitened[:, start:stop]
        vectors, singular, _ = np.linalg.svd(np.nan_to_num(z * np.sqrt(weights[start:stop])), full_matrices=False)
        kept = singular**2 <= 1 - sandwich.FULL_LEVERAGE
        vectors, inflation = vectors[:, kept], (1 - singular[kept] ** 2) ** -power
        adjusted.append(vectors @ (inflation * (vectors.T @ (z @ scores[start:stop]))))
    return np.asarray(estimates.gradients)[:, : fit.p, 0] @ root.T @ np.transpose(adjusted)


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

"""A fit's estimates of H and J, the two matrices of which its sandwich is made."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from coverlab.estimators.families import Family, raw
from coverlab.estimators.fitting import Fit
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import evaluate


class Information(NamedTuple):
    """For one row, over the coefficients and then every other parameter on its own scale."""

    h: pd.DataFrame
    """Minus the mean Hessian of a row's log-likelihood."""
    j: pd.DataFrame
    """The sum of each score times its transpose, over n. A cluster's scores are summed first."""


def information(fit: Fit, n: int, parameters: pd.Series) -> Information:
    """Of a fit to one data set with n rows. The entries of a parameter that has no finite estimate are NaN."""
    is_finite, sums = np.isfinite(parameters.to_numpy()), np.full((2, len(parameters), len(parameters)), np.nan)
    if is_finite.any():
        sums = np.where(np.outer(is_finite, is_finite), _sums(fit.full), np.nan)
    return Information(*(pd.DataFrame(matrix / n, parameters.index, parameters.index) for matrix in sums))


def _sums(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """n H and n J. The scores sum to zero, so the Hessian changes with the parameters' scale just as J does."""
    likelihood = fit.likelihood_at(fit.theta)
    fit.tape.extend(likelihood.unpenalised)
    lower, scores, x, theta, basis = (
        np.array(tile)[..., 0]
        for tile in (likelihood.information, likelihood.scores, fit.scored_columns, fit.theta, fit.design.basis)
    )
    if len(x):
        scores = np.vstack([x * scores[0], scores[1:]])
    if clusters := fit.rows.clusters:
        scores = np.add.reduceat(scores, clusters.starts[:-1], axis=1)
    change = np.zeros((fit.size, fit.size))
    change[: fit.p, : fit.p] = np.linalg.inv(basis.T).T  # the fit's columns are the basis times the model's
    change[fit.p :, fit.p :] = np.linalg.inv(_slopes(fit.family, theta[fit.p :])).T
    scores, hessian = change @ scores, np.tril(lower) + np.tril(lower, -1).T
    return change @ hessian @ change.T, scores @ scores.T


def _slopes(family: Family, unconstrained: np.ndarray) -> np.ndarray:
    """[scalar, unconstrained one]: the derivatives of the first by the second."""
    at, scalars = {raw(k): value for k, value in enumerate(unconstrained)}, range(len(unconstrained))
    slopes = evaluate([derivative(family.natural(k), by) for k in scalars for by in at], at)
    return np.reshape(slopes, (len(at), len(at)))

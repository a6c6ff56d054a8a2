"""Random intercepts and GEE from their definitions, with matrices over all the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, optimize, special


def power(matrix, exponent):
    """Of a symmetric matrix, as by a generalised inverse."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-10
    return (vectors[:, kept] * values[kept] ** exponent) @ vectors[:, kept].T


def cr2(x, residuals, v, ids, exponent=-0.5):
    """The covariances, and each coefficient's Bell-McCaffrey df. With an exponent of 0 it is cr0."""
    inverse = np.linalg.inv(v)
    bread = np.linalg.inv(x.T @ inverse @ x)
    to_residuals, changes, rows = np.eye(len(x)) - x @ bread @ x.T @ inverse, [], []
    for own in ids == np.unique(ids)[:, None]:
        block = v[np.ix_(own, own)]
        d = linalg.cholesky(block)
        adjustment = d.T @ power(d @ (block - x[own] @ bread @ x[own].T) @ d.T, exponent) @ d
        weights = bread @ x[own].T @ np.linalg.inv(block) @ (adjustment if exponent else np.eye(own.sum()))
        changes.append(weights @ residuals[own])
        rows.append(weights @ to_residuals[own])
    products = [p @ v @ p.T for p in np.swapaxes(rows, 0, 1)]
    return np.transpose(changes) @ changes, np.array([np.trace(o) ** 2 / (o * o).sum() for o in products])


@dataclass
class RandomIntercept:
    x: np.ndarray
    y: np.ndarray
    ids: np.ndarray
    reml: bool = True
    weights: np.ndarray | float = 1.0
    ratio: float | None = None
    """Of the variances. By default it is estimated."""

    def __post_init__(self):
        root = np.sqrt(self.weights * np.ones(len(self.y)))
        self.x, self.y, self.jacobian = self.x * root[:, None], self.y * root, np.log(root).sum()
        self.shared = (self.ids == self.ids[:, None]) * np.outer(root, root)
        self.df = len(self.y) - self.reml * self.x.shape[1]
        self.ratio = max(self.maxima, key=self.profile) if self.ratio is None else self.ratio
        self.variance = self.y @ self.matrices(self.ratio)[2] @ self.y / self.df
        self.v = self.variance * (np.eye(len(self.y)) + self.ratio * self.shared)
        self.inverse, self.cov, self.projection = self.matrices(self.ratio, self.variance)
        self.coef = self.cov @ self.x.T @ self.inverse @ self.y
        self.sds, self.loglik = np.sqrt([self.ratio * self.variance, self.variance]), self.profile(self.ratio)

    def matrices(self, ratio, variance=1.0):
        inverse = np.linalg.inv(np.eye(len(self.y)) + ratio * self.shared) / variance
        cov = np.linalg.inv(self.x.T @ inverse @ self.x)
        return inverse, cov, inverse - inverse @ self.x @ cov @ self.x.T @ inverse

    def profile(self, ratio):
        inverse, cov, projection = self.matrices(ratio)
        determinants = np.linalg.slogdet(inverse)[1] + self.reml * np.linalg.slogdet(cov)[1]
        squares = self.y @ projection @ self.y
        return self.jacobian + (determinants - self.df * (1 + np.log(2 * np.pi * squares / self.df))) / 2

    def slope(self, ratio):
        inverse, _, projection = self.matrices(ratio)
        e = projection @ self.y
        return (
            self.df * e @ self.shared @ e / (self.y @ e) - ((projection if self.reml else inverse) * self.shared).sum()
        )

    @cached_property
    def maxima(self):
        grid = np.concatenate([[0], np.geomspace(1e-3, 1e5, 60)])
        rises = np.array([self.slope(ratio) > 0 for ratio in grid])
        inside = [
            optimize.brentq(self.slope, *grid[k : k + 2], xtol=1e-14) for k in np.flatnonzero(rises[:-1] & ~rises[1:])
        ]
        return inside if rises[0] else [0.0, *inside]

    def satterthwaite(self, contrast):
        if self.ratio == 0:
            return self.df
        parts, e = (self.shared, np.eye(len(self.y))), self.projection @ self.y
        outer, along = self.projection if self.reml else self.inverse, self.inverse @ self.x @ self.cov @ contrast
        hessian = [
            [e @ a @ self.projection @ b @ e - np.trace(outer @ a @ outer @ b) / 2 for a in parts] for b in parts
        ]
        gradient = np.array([along @ part @ along for part in parts])
        return 2 * (contrast @ self.cov @ contrast) ** 2 / (gradient @ np.linalg.solve(hessian, gradient))

    def cr2(self, exponent=-0.5):
        return cr2(self.x, self.y - self.x @ self.coef, self.v, self.ids, exponent)


@dataclass
class LogisticGee:
    x: np.ndarray
    y: np.ndarray
    ids: np.ndarray
    weights: np.ndarray | float = 1.0
    correlation: float | None = None
    """By default it is estimated."""

    def __post_init__(self):
        n, is_known = len(self.y), self.correlation is not None
        pairs, self.coef = (self.ids == self.ids[:, None]) - np.eye(n), np.zeros(self.x.shape[1])
        for turn in range(300):
            mean = special.expit(self.x @ self.coef)
            root = np.sqrt(self.weights * mean * (1 - mean))
            self.columns, self.e = self.x * root[:, None], self.weights * (self.y - mean) / root
            self.dispersion = np.mean(self.e**2)
            if not is_known:
                self.correlation = self.e @ pairs @ self.e / (pairs.sum() * self.dispersion) if turn > 4 else 0
            self.v = self.dispersion * (np.eye(n) + self.correlation * pairs)
            weighted = np.linalg.solve(self.v, self.columns).T
            self.cov = np.linalg.inv(weighted @ self.columns)
            self.coef = self.coef + (step := self.cov @ weighted @ self.e)
            if turn > 5 and abs(step).max() < 1e-13:
                return
        raise AssertionError("the oracle did not converge")

    def cr2(self, exponent=-0.5):
        return cr2(self.columns, self.e, self.v, self.ids, exponent)

"""The peers' data and regressions. Any leading axes are replicates or resamples, so NumPy takes a batch at once."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special
from statsmodels.genmod import families
from statsmodels.genmod.families import links

COVARIATES, ALL, CLUSTER = ["x1", "x2", "x3", "x4"], range(1, 5), 10
BETA, ETA = np.array([0.3, 0.5, -0.3, 0, 0]), "0.3 + 0.5 * x1 - 0.3 * x2"


class Family(NamedTuple):
    response: str
    """In `data`."""
    draw: Callable
    """From a generator and eta."""
    model: Callable | None = None
    """statsmodels', from y and x."""
    moments: Callable | None = None
    """From eta: the mean, its slope, and the variance function."""


def glm(family):
    return lambda y, x: sm.GLM(y, x, family)


def binary(mean, slope):
    def moments(eta):
        mu = np.clip(mean(eta), 1e-12, 1 - 1e-12)
        return mu, slope(eta, mu), mu * (1 - mu)

    return moments


def log_link(power):
    return lambda eta: (mu := np.exp(eta), mu, mu**power)


FAMILIES = {
    "gaussian": Family(f"normal({ETA}, 1)", lambda rng, eta: eta + rng.standard_normal(eta.shape), sm.OLS),
    "clustered": Family(
        f"normal({ETA} + per_cluster(normal(0, 1)), 1)",
        lambda rng, eta: (
            eta + rng.standard_normal(eta.shape) + rng.standard_normal(len(eta) // CLUSTER).repeat(CLUSTER)
        ),
    ),
    "gaussian_log": Family(
        f"normal(exp({ETA}), 0.3)",
        lambda rng, eta: np.exp(eta) + 0.3 * rng.standard_normal(eta.shape),
        glm(families.Gaussian(links.Log())),
        log_link(0),
    ),
    "logistic": Family(
        f"bernoulli(expit({ETA}))",
        lambda rng, eta: rng.random(eta.shape) < special.expit(eta),
        sm.Logit,
        binary(special.expit, lambda eta, mu: mu * (1 - mu)),
    ),
    "probit": Family(
        f"normal(0, 1) < {ETA}",
        lambda rng, eta: rng.standard_normal(eta.shape) < eta,
        glm(families.Binomial(links.Probit())),
        binary(special.ndtr, lambda eta, mu: np.exp(-eta * eta / 2) / np.sqrt(2 * np.pi)),
    ),
    "cloglog": Family(
        f"exponential(1) < exp({ETA})",
        lambda rng, eta: rng.standard_exponential(eta.shape) < np.exp(eta),
        glm(families.Binomial(links.CLogLog())),
        binary(lambda eta: -np.expm1(-np.exp(eta)), lambda eta, mu: np.exp(eta) * (1 - mu)),
    ),
    "poisson": Family(f"poisson(exp({ETA}))", lambda rng, eta: rng.poisson(np.exp(eta)), sm.Poisson, log_link(1)),
    "gamma": Family(
        f"gamma(3, scale=exp({ETA}) / 3)",
        lambda rng, eta: rng.standard_gamma(3, eta.shape) * np.exp(eta) / 3,
        glm(families.Gamma(links.Log())),
        log_link(2),
    ),
    "inverse_gaussian": Family(
        f"inverse_gaussian(exp({ETA}), 10)",
        lambda rng, eta: rng.wald(np.exp(eta), 10),
        glm(families.InverseGaussian(links.Log())),
        log_link(3),
    ),
    "negative_binomial": Family(
        f"negative_binomial(exp({ETA}), 2)",
        lambda rng, eta: rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
        sm.NegativeBinomial,
    ),
}


def times(matrix, vector):
    return (matrix @ vector[..., None])[..., 0]


def gram(x, weights=None):
    return (x.mT if weights is None else x.mT * weights[..., None, :]) @ x


def by_cluster(columns):
    """[..., cluster, row, column]."""
    return columns.reshape(*columns.shape[:-2], -1, CLUSTER, columns.shape[-1])


def diagonal(matrix):
    return np.diagonal(matrix, axis1=-2, axis2=-1)


class Fit:
    """Least squares by the normal equations, or Fisher scoring. `counts` say how often each row is there."""

    def __init__(self, x, y, family="gaussian", counts=None, start=None):
        self.x, self.y, self.family, self.counts = x, y, family, counts
        self.n, self.p = x.shape[-2:]
        self.moments, self._start = FAMILIES[family].moments, start

    def counted(self, column):
        return column if self.counts is None else self.counts * column

    @cached_property
    def beta(self):
        x, y = self.x, self.y
        if not self.moments:
            return times(self.bread, times(x.mT, self.counted(y)))
        beta = np.zeros(self.p) if self._start is None else self._start
        for _ in range(25):
            mu, slope, variance = self.moments(times(x, beta))
            ratio = self.counted(slope / variance)
            step = np.linalg.solve(gram(x, ratio * slope), times(x.mT, ratio * (y - mu))[..., None])[..., 0]
            beta = beta + np.clip(step, -1, 1)
            if np.mean(abs(step).max(-1) > 1e-7) < 0.01:  # a stray one, which may be separated, is not waited for
                break
        return beta

    @cached_property
    def _at_beta(self):
        eta = times(self.x, self.beta)
        if not self.moments:
            return self.y - eta, None
        mu, slope, variance = self.moments(eta)
        return (self.y - mu) * slope / variance, slope * slope / variance

    @property
    def residuals(self):
        """A row's score for its linear predictor."""
        return self._at_beta[0]

    @cached_property
    def bread(self):
        return np.linalg.inv(gram(self.x, self.counted(self._at_beta[1]) if self.moments else self.counts))

    @cached_property
    def directions(self):
        return self.x @ self.bread

    @cached_property
    def influences(self):
        return self.directions * self.residuals[..., None]

    @cached_property
    def h(self):
        return np.einsum("...ij,...ij->...i", self.directions, self.x)

    @cached_property
    def rss(self):
        squares = self.residuals**2
        return (squares / self._at_beta[1] if self.moments else squares).sum(-1)

    @property
    def dispersion(self):
        known = self.family in ("logistic", "probit", "cloglog", "poisson")
        return np.ones(self.beta.shape[:-1]) if known else self.rss / (self.n - self.p)

    @cached_property
    def loglik(self):
        """Of a gaussian or a logistic regression."""
        if not self.moments:
            return -self.n / 2 * (np.log(2 * np.pi * self.rss / self.n) + 1)
        eta = times(self.x, self.beta)
        return (self.y * eta - np.logaddexp(0, eta)).sum(-1)

    def again(self, counts):
        """For each row of counts [..., resample, n]."""
        return Fit(self.x[..., None, :, :], self.y[..., None, :], self.family, counts, self.beta[..., None, :])


class Data:
    """Samples of shape [..., n], in clusters that are runs of rows."""

    on_a_table = False

    def __init__(self, rng, shape, family):
        self.rng, self.family, self.n = rng, family, shape[-1]
        self.x = np.ones((*shape, len(BETA)))
        self.x[..., 1:] = rng.standard_normal((*shape, len(COVARIATES)))
        self.y = 1.0 * FAMILIES[family].draw(rng, self.x @ BETA)

    def frame(self):
        """Of one sample."""
        labels = {"id": self.clusters, "place": np.arange(self.n) % CLUSTER}
        return pd.DataFrame(self.x[:, 1:], columns=COVARIATES).assign(y=self.y, **labels)

    @property
    def clusters(self):
        return np.arange(self.n) // CLUSTER

    def covariate(self, j):
        return self.x[..., j]

    def arrays(self, columns=ALL):
        """The response and the design."""
        return self.y, self.x if columns is ALL else self.x[..., [0, *columns]]

    def statsmodels(self, columns=ALL):
        model = FAMILIES[self.family].model(*self.arrays(columns))
        return model.fit() if self.family == "gaussian" else model.fit(disp=0)

    def fit(self, columns=ALL):
        y, x = self.arrays(columns)
        return Fit(x, y, self.family)

    def sums_by(self, name, columns):
        """[..., label, column]: over the rows with each `id` or each `place`."""
        return by_cluster(columns).sum({"id": -2, "place": -3}[name])


class Table(Data):
    """One sample, which is read from a DataFrame as it is needed. Fits are statsmodels', with no formula to read."""

    on_a_table = True

    def __init__(self, rng, frame, family):
        self.rng, self._frame, self.family, self.n = rng, frame, family, len(frame)

    @cached_property
    def x(self):
        return np.column_stack([np.ones(self.n), *map(self.covariate, ALL)])

    @cached_property
    def y(self):
        return self._frame["y"].to_numpy()

    @property
    def clusters(self):
        return self._frame["id"].to_numpy()

    def covariate(self, j):
        return self._frame[COVARIATES[j - 1]].to_numpy()

    def statsmodels(self, columns=ALL):
        """It is given DataFrames, so that its results have labels as coverlab's do."""
        names = [COVARIATES[j - 1] for j in columns]
        x = sm.add_constant(self._frame[names]) if names else np.ones((self.n, 1))
        model = FAMILIES[self.family].model(self._frame["y"], x)
        return model.fit() if self.family == "gaussian" else model.fit(disp=0)

    def fit(self, columns=ALL):
        found = self.statsmodels(columns)
        fit = Fit(found.model.exog, found.model.endog, self.family)
        fit.beta, fit.bread = np.asarray(found.params), np.asarray(found.normalized_cov_params)
        return fit

    def sums_by(self, name, columns):
        codes, _ = pd.factorize(self._frame[name])
        return np.column_stack([np.bincount(codes, column) for column in columns.T])

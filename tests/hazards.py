"""Survival models written out slowly from their definitions, and data to try them on."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd


def patients(n=60, seed=3):
    """`time` has no ties, and `month` many."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=n), 1.0 * (rng.random(n) < 0.5)
    failure, leaving = rng.weibull(1.4, n) * np.exp(0.4 * z - 0.5 * x), rng.exponential(2.5, n)
    time = np.minimum(failure, leaving)
    columns = {"x": x, "z": z, "time": time, "month": np.ceil(4 * time), "event": 1.0 * (failure < leaving)}
    others = {"id": np.arange(n) // 5, "w": rng.uniform(0.3, 3, n), "g": rng.choice(list("abc"), n)}
    return pd.DataFrame(columns | others)


def slopes(function, at, step=1e-5):
    """[..., parameter], by central differences."""
    return np.stack([(function(at + h) - function(at - h)) / (2 * step) for h in step * np.eye(len(at))], -1)


@dataclass(frozen=True)
class Hazards:
    """`kind` is efron, breslow, exponential or weibull. The last two have an intercept first, and Weibull's ends with
    the logarithm of its shape.
    """

    kind: str
    time: np.ndarray
    event: np.ndarray
    x: np.ndarray
    weights: np.ndarray
    offset: np.ndarray

    @staticmethod
    def of(kind, frame, time="time", columns=("x", "z"), weights=None):
        x, ones = frame[list(columns)].to_numpy(float), np.ones(len(frame))
        if kind in ("exponential", "weibull"):
            x = np.column_stack([ones, x])
        weights = ones if weights is None else np.asarray(weights)
        return Hazards(kind, frame[time].to_numpy(), frame["event"].to_numpy(), x, weights, 0 * ones)

    @property
    def size(self):
        return self.x.shape[1] + (self.kind == "weibull")

    def position(self, j):
        """Of the j-th of the columns that were named."""
        return j + (self.kind in ("exponential", "weibull"))

    def rows(self, kept):
        return Hazards(self.kind, *(a[kept] for a in (self.time, self.event, self.x, self.weights, self.offset)))

    def holding(self, j, value):
        return replace(self, x=np.delete(self.x, j, 1), offset=self.offset + value * self.x[:, j])

    def loglik(self, theta):
        """It takes complex parameters too."""
        eta = self.offset + self.x @ theta[: self.x.shape[1]]
        if self.kind in ("exponential", "weibull"):
            shape = np.exp(theta[-1]) if self.kind == "weibull" else 1.0
            log_hazard = np.log(shape) + (shape - 1) * np.log(self.time) + eta
            return self.weights @ (self.event * log_hazard - self.time**shape * np.exp(eta))
        failed = np.flatnonzero(self.event)
        at_risk = self.time >= self.time[failed, None]
        tied = (self.time == self.time[failed, None]) & (self.event == 1)
        earlier = (tied & (np.arange(len(eta)) < failed[:, None])).sum(1)
        removed = earlier / tied.sum(1) * (self.kind == "efron")
        risks = (at_risk - removed[:, None] * tied) @ (self.weights * np.exp(eta))
        return (self.weights * self.event) @ eta - (tied @ self.weights / tied.sum(1)) @ np.log(risks)

    def gradient(self, theta):
        return np.array([self.loglik(theta + h).imag for h in 1e-30j * np.eye(len(theta))]) * 1e30

    def information(self, theta):
        return -slopes(self.gradient, theta)

    def estimate(self):
        theta = np.zeros(self.size)
        for _ in range(60 if self.size else 0):
            step = np.linalg.solve(self.information(theta), self.gradient(theta))
            theta += step / max(1, abs(step).max())
            if abs(step).max() < 1e-9:
                break
        return theta

    def highest(self):
        return self.loglik(self.estimate())

    def influences(self):
        """[parameter, row]: the estimate's derivatives in factors of the rows' weights."""
        theta = self.estimate()
        scores = slopes(lambda f: replace(self, weights=f * self.weights).gradient(theta), np.ones(len(self.time)))
        return np.linalg.solve(self.information(theta), scores)


def keys_of(kind):
    return {"family": "cox", "ties": kind} if kind in ("efron", "breslow") else {"family": kind}

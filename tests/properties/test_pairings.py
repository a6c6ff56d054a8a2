"""Every kind of estimator against every inference: each pairing is refused, or agrees with NumPy.

An estimator is written here as a function of the rows' frequencies, with any number of leading axes. So deleting,
resampling and differentiating are all one call.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import coverlab
from coverlab.inference.schemes import SCHEMES
from coverlab.inference.standard_errors import STANDARD_ERRORS
from serial_oracles import cosine_meat, kernel_meat, usual_cosines

RNG = np.random.default_rng(16)
N, G = 48, 8
ids, ONES = np.arange(N) // 6, np.ones(N)
x = RNG.normal(size=N)
z = 1.0 * (RNG.random(N) < special.expit(x / 2))
u = x + RNG.normal(size=N)
y = x + z + RNG.normal(size=N) * (1 + abs(x)) + RNG.normal(size=G)[ids]
kept = (ids != 2) & (RNG.random(N) < 0.8)
w = RNG.uniform(0.2, 4, N) * ((ids != 5) & (RNG.random(N) < 0.8))
trials = RNG.integers(1, 7, N)
successes = RNG.binomial(trials, special.expit(x))
TABLE = pd.DataFrame(
    {"id": ids, "x": x, "z": z, "u": u, "y": y, "kept": 1.0 * kept, "w": w, "m": trials, "s": successes}
)
TABLE["y_kept"], TABLE["y_weighed"] = np.where(kept, y, np.nan), np.where(w > 0, y, np.nan)
X = np.column_stack([ONES, x])


@dataclass(frozen=True)
class Regression:
    """Of a response on x, by least squares or as a logistic one. Rows of weight 0 are not there."""

    response: np.ndarray
    weights: np.ndarray
    logistic: bool = False
    firth: bool = False

    def mean(self, b):
        return special.expit(b @ X.T) if self.logistic else b @ X.T

    def working_weights(self, b):
        return self.weights * (self.mean(b) * (1 - self.mean(b)) if self.logistic else ONES)

    def information(self, b, f=ONES):
        return np.tensordot(f * self.working_weights(b), X[:, :, None] * X[:, None, :], 1)

    def leverages(self, b, f=ONES):
        return self.working_weights(b) * ((X @ np.linalg.inv(self.information(b, f))) * X).sum(-1)

    def coefficients(self, f=ONES, response=None):
        response = self.response if response is None else response
        b = np.zeros((*np.broadcast_shapes(f.shape, response.shape)[:-1], 2))
        for _ in range(200):
            residuals = self.weights * (response - self.mean(b))
            if self.firth:
                residuals = residuals + self.leverages(b, f) * (0.5 - self.mean(b))
            step = np.linalg.solve(self.information(b, f), ((f * residuals) @ X)[..., None])[..., 0]
            b += step
            if not self.logistic or abs(step).max() < (1e-11 if response.ndim == 1 else 1e-4):
                return b
        raise AssertionError("the oracle did not converge")

    def __call__(self, f):
        return self.coefficients(f)[..., 1]

    def influences(self, f=ONES):
        b = self.coefficients(f)
        return self.weights * (self.response - self.mean(b)) * (np.linalg.inv(self.information(b, f))[..., 1, :] @ X.T)

    def loglik(self, b):
        """With any penalty, and at the best variance."""
        if not self.logistic:
            return -np.count_nonzero(self.weights) / 2 * np.log(self.weights @ (self.response - self.mean(b)) ** 2)
        plain = self.weights @ (self.response * (X @ b) - np.logaddexp(0, X @ b))
        return plain + np.linalg.slogdet(self.information(b))[1] / 2 if self.firth else plain


def inverse_scores(f):
    e = special.expit(Regression(z, ONES, logistic=True).coefficients(f) @ X.T)
    return z / e + (1 - z) / (1 - e)


def average(values, f):
    return (values * f).sum(-1) / f.sum(-1)


def instrumented(f):
    centred = u - average(u, f)[..., None]
    return average(centred * y, f) / average(centred * x, f)


@dataclass(frozen=True)
class Kind:
    keys: dict
    """Those of a method."""
    oracle: Callable
    refused: set
    p: int = 2
    goes_with_t: bool = False

    @property
    def used(self):
        return self.oracle.weights > 0 if isinstance(self.oracle, Regression) else ONES > 0


STEPS = {
    "score": {"model": "z ~ x", "family": "logistic"},
    "weighted": {"model": "y ~ x", "weights": "z / fitted(score) + (1 - z) / (1 - fitted(score))"},
    "iv": {"parameters": ["a", "slope"], "equations": ["y - a - slope * x", "u * (y - a - slope * x)"]},
    "line": {"model": "y ~ x"},
}
INFERENCES = {
    **{name: {"se": name} for name in STANDARD_ERRORS},
    "hac": {"se": "hac", "lags": 3},
    **{name: {"bootstrap": name} for name in SCHEMES},
    "studentized": {"bootstrap": "pairs", "interval": "studentized"},
    "likelihood_ratio": {"likelihood_ratio": True},
    "posterior": {"posterior": "gaussian"},
}
BY_FREQUENCIES = {"pairs", "cluster", "bayesian", "block"}
BY_CLUSTER = {"cr0", "cr1", "cr2", "cr3", "cluster", "wild_cluster"}
OF_LEAST_SQUARES = {"residual", "wild", "wild_cluster", "posterior"}
OF_A_MODEL = {"fisher", "observed", "hc2", "hc3", "hc4", "hc4m", "hc5", "cr2", "parametric", "likelihood_ratio"}
OF_A_MODEL |= OF_LEAST_SQUARES
KINDS = {
    "plain": Kind({"model": "y ~ x"}, Regression(y, ONES), set(), goes_with_t=True),
    "subset": Kind({"model": "y_kept ~ x", "subset": "kept"}, Regression(y, 1.0 * kept), set(), goes_with_t=True),
    "weights": Kind({"model": "y_weighed ~ x", "weights": "w"}, Regression(y, w), set(), goes_with_t=True),
    "firth": Kind(
        {"model": "z ~ x", "family": "logistic", "penalty": "firth"},
        Regression(z, ONES, logistic=True, firth=True),
        OF_LEAST_SQUARES,
    ),
    "cbind": Kind(
        {"model": "cbind(s, m - s) ~ x", "family": "logistic"},
        Regression(successes / trials, 1.0 * trials, logistic=True),
        OF_LEAST_SQUARES,
    ),
    "earlier": Kind(
        {"model": "weighted"}, lambda f: Regression(y, ONES)(f * inverse_scores(f)), OF_A_MODEL, goes_with_t=True
    ),
    "known": Kind(
        {"model": "weighted", "earlier": "known"}, Regression(y, inverse_scores(ONES)), set(), goes_with_t=True
    ),
    "equations": Kind({"model": "iv", "estimate": "slope"}, instrumented, OF_A_MODEL, p=1),
    "smooth": Kind(
        {"estimate": "coef(line, x) * mean(w)"}, lambda f: Regression(y, ONES)(f) * average(w, f), OF_A_MODEL, p=1
    ),
    "jump": Kind(
        {"estimate": "mean(y * (x > mean(x)))"},
        lambda f: average(y * (x > average(x, f)[..., None]), f),
        INFERENCES.keys() - BY_FREQUENCIES,
    ),
}


def applied(kind, inference, **options):
    keys = {"estimate": "x"} | kind.keys | INFERENCES[inference] | options
    if "weights" in keys and inference.startswith("wild"):  # a wild bootstrap's `weights` is its multiplier
        fit = {key: keys.pop(key) for key in ("model", "weights")}
        return coverlab.estimate(keys.pop("estimate"), TABLE, {"fit": fit}, model="fit", **keys, **units(inference))
    return coverlab.estimate(keys.pop("estimate"), TABLE, STEPS, **keys, **units(inference))


def units(inference):
    return {"cluster": "id"} if inference in BY_CLUSTER else {}


def influences(oracle, f=ONES):
    """The derivative in each row's frequency."""
    if isinstance(oracle, Regression):
        return oracle.influences(f)
    f, nudges = f[..., None, :], 1e-5 * np.eye(N)
    return (oracle(f + nudges) - oracle(f - nudges)) / 2e-5


def variance(kind, se):
    oracle, used, p = kind.oracle, kind.used, kind.p
    n, clusters = used.sum(), np.unique(ids[used])
    if se == "jackknife":
        return (n - 1) * oracle(1 - np.eye(N)[used]).var()
    if se == "cr3":
        return (len(clusters) - 1) * np.mean((oracle(1.0 * (ids != clusters[:, None])) - oracle(ONES)) ** 2)
    by_row = influences(oracle)
    if se == "ewc":
        return cosine_meat(by_row[used, None])[0, 0]
    if se == "hac":
        return kernel_meat(by_row[used, None], "bartlett", 4)[0, 0]
    rows, by_cluster = by_row @ by_row, (np.bincount(ids, by_row) ** 2).sum()
    of_any = {"sandwich": rows, "hc0": rows, "hc1": rows * n / (n - p), "cr0": by_cluster}
    of_any["cr1"] = by_cluster * len(clusters) / (len(clusters) - 1) * (n - 1) / (n - p)
    return of_any[se] if se in of_any else variance_of_a_regression(oracle, se, n)


def variance_of_a_regression(fit, se, n):
    b = fit.coefficients()
    bread, h, residuals = np.linalg.inv(fit.information(b)), fit.leverages(b), fit.response - fit.mean(b)
    if se in ("fisher", "observed"):
        return bread[1, 1] * (1 if fit.logistic else fit.weights @ residuals**2 / (n - 2))
    if se == "cr2":
        total, root = 0, np.sqrt(fit.working_weights(b))
        for cluster in range(G):
            own = (ids == cluster) & (root > 0)
            columns, pearson = X[own] * root[own, None], (fit.weights * residuals)[own] / root[own]
            values, vectors = np.linalg.eigh(np.eye(own.sum()) - columns @ bread @ columns.T)
            total += (bread[1] @ columns.T @ (vectors / np.sqrt(values)) @ vectors.T @ pearson) ** 2
        return total
    r = n * h / 2
    powers = {"hc2": 1, "hc3": 2, "hc4": np.minimum(4, r), "hc4m": np.minimum(1, r) + np.minimum(1.5, r)}
    powers["hc5"] = np.minimum(r, max(4, 0.7 * r.max())) / 2
    return (fit.influences() ** 2 / (1 - h) ** powers[se]).sum()


def check_wald(kind, inference, se):
    found, df = applied(kind, inference), kind.used.sum() - kind.p if kind.goes_with_t else np.inf
    if se in BY_CLUSTER:
        df = len(np.unique(ids[kind.used])) - 1
    if se == "ewc":
        df = usual_cosines(kind.used.sum())
    estimate, error = kind.oracle(ONES), np.sqrt(variance(kind, se))
    assert_allclose([found.lower, found.upper], stats.t.interval(0.95, df, estimate, error), rtol=1e-6)
    assert_allclose(found.estimate, estimate, rtol=1e-7)
    if inference != "posterior":  # whose `se` is the standard deviation of that t
        assert_allclose(found.se, error, rtol=1e-6)


@cache
def frequencies(scheme):
    """[resample, row], read from the draws of a sum over each row alone. They do not depend on what is estimated."""
    options = {"bootstrap": scheme, "resamples": 39, **units(scheme)}
    f = np.transpose([coverlab.estimate("sum(one)", {"one": one, "id": ids}, **options).draws for one in np.eye(N)])
    assert_allclose(f.sum(1), N)
    return f


def check_frequencies(kind, scheme):
    found, expected = applied(kind, scheme, resamples=39), kind.oracle(frequencies(scheme))
    assert_allclose(found.draws, expected, rtol=1e-6, atol=1e-8)
    assert_allclose([found.lower, found.upper], [expected.min(), expected.max()], rtol=1e-6)


def check_studentized(kind):
    found, f = applied(kind, "studentized", resamples=39), frequencies("pairs")
    estimate, error = kind.oracle(ONES), np.sqrt(variance(kind, "hc0"))
    pivots = (kind.oracle(f) - estimate) / np.sqrt((f * influences(kind.oracle, f) ** 2).sum(1))
    assert_allclose([found.lower, found.upper], estimate - error * np.array([pivots.max(), pivots.min()]), rtol=1e-5)


def new_responses(fit, scheme, count):
    rng, mean, used = np.random.default_rng(1), fit.mean(fit.coefficients()), fit.weights > 0
    if fit.logistic:
        return rng.binomial(fit.weights.astype(int), mean, (count, N)) / fit.weights
    residuals, root, n = fit.response - mean, np.sqrt(np.where(used, fit.weights, 1)), used.sum()
    pearson = (residuals * root)[used]
    match scheme:
        case "parametric":
            return mean + rng.normal(0, np.sqrt(np.mean(pearson**2)), (count, N)) / root
        case "residual":
            return mean + rng.choice((pearson - pearson.mean()) * np.sqrt(n / (n - 2)), (count, N)) / root
        case "wild":
            return mean + residuals * rng.choice([-1, 1], (count, N))
        case "wild_cluster":
            return mean + residuals * rng.choice([-1, 1], (count, G))[:, ids]


def check_new_responses(kind, scheme):
    """The draws' first two moments, against those of the same bootstrap in NumPy."""
    fit, count = kind.oracle, 3999 if kind.oracle.logistic else 39_999
    found = applied(kind, scheme, resamples=count).draws - fit(ONES)
    expected = fit.coefficients(response=new_responses(fit, scheme, count))[:, 1] - fit(ONES)
    for power in (1, 2):
        assert abs(stats.ttest_ind(found**power, expected**power).statistic) < 4


def check_likelihood_ratio(kind):
    found, fit = applied(kind, "likelihood_ratio"), kind.oracle
    assert found.lower < fit(ONES) < found.upper
    for limit in found.lower, found.upper:
        profile = -optimize.minimize_scalar(lambda a, slope=limit: -fit.loglik(np.array([a, slope]))).fun
        assert_allclose(2 * (fit.loglik(fit.coefficients()) - profile), stats.chi2.ppf(0.95, 1), rtol=1e-5)


@pytest.mark.parametrize("inference", INFERENCES)
@pytest.mark.parametrize("name", KINDS)
def test_a_pairing_is_right_or_refused(name, inference):
    kind = KINDS[name]
    if inference in kind.refused:
        with pytest.raises(coverlab.InputError, match="is not defined for"):
            applied(kind, inference)
    elif inference in STANDARD_ERRORS:
        check_wald(kind, inference, se=inference)
    elif inference == "posterior":
        check_wald(kind, inference, se="fisher")
    elif inference in BY_FREQUENCIES:
        check_frequencies(kind, inference)
    elif inference in SCHEMES:
        check_new_responses(kind, inference)
    elif inference == "studentized":
        check_studentized(kind)
    else:
        check_likelihood_ratio(kind)

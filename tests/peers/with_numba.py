"""The workloads as a careful user would write them in Numba: fused loops, fastmath, NumPy's quickest generator.

Each takes a generator, a number of replicates and the sizes, and returns the study's headline answers. They are handed
the truth and keep no records.
"""

import math

import numpy as np
from numba import njit
from scipy import special

from peers.with_numpy import KL, KL_CONSTANT, LOGISTIC_SLOPE, Z, bca_levels, calibrated_covers, splines

Array = np.ndarray
Random = np.random.Generator
tuned = njit(nogil=True, fastmath=True, error_model="numpy")


@tuned
def _inner(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@tuned
def _mix(weights: Array, rows: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = weights[0] * rows[0, i]
    for j in range(1, len(rows)):
        for i in range(len(out)):
            out[i] += weights[j] * rows[j, i]


@tuned
def _products(x: Array, weights: Array, out: Array) -> None:
    for a in range(len(x)):
        for b in range(a + 1):
            total = 0.0
            for i in range(len(weights)):
                total += weights[i] * x[a, i] * x[b, i]
            out[a, b] = out[b, a] = total


@tuned
def _solve(x: Array, weights: Array, right: Array, inverse: Array, out: Array) -> None:
    """inverse = inv(X' W X) by Gauss and Jordan, and out = inverse X' right."""
    _products(x, weights, inverse)
    for pivot in range(len(x)):
        scale, inverse[pivot, pivot] = 1 / inverse[pivot, pivot], 1
        for b in range(len(x)):
            inverse[pivot, b] *= scale
        for a in range(len(x)):
            if a != pivot:
                times, inverse[a, pivot] = inverse[a, pivot], 0
                for b in range(len(x)):
                    inverse[a, b] -= times * inverse[pivot, b]
    out[:] = 0
    for b in range(len(x)):
        moment = _inner(x[b], right)
        for a in range(len(x)):
            out[a] += inverse[b, a] * moment


@tuned
def _fill(rng: Random, x: Array) -> None:
    for j in range(1, len(x)):
        for i in range(x.shape[1]):
            x[j, i] = rng.standard_normal()


@tuned
def _ols(rng: Random, replicates: int, n: int, k: int, t: float) -> Array:
    x, inverse, beta, truth, covered = (
        np.ones((k + 1, n)),
        np.empty((k + 1, k + 1)),
        np.empty(k + 1),
        np.full(k + 1, 0.5),
        np.zeros(3),
    )
    y, fitted, row, leverage = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    truth[0] = 1
    for _ in range(replicates):
        _fill(rng, x)
        _mix(truth, x, y)
        for i in range(n):
            y[i] += rng.standard_normal() * math.exp(x[1, i] / 2)
        _solve(x, x[0], y, inverse, beta)
        _mix(beta, x, fitted)
        leverage[:] = 0
        for j in range(2, k + 3):  # ends on the row of x1, which the sandwich needs
            _mix(inverse[j % (k + 1)], x, row)
            for i in range(n):
                leverage[i] += row[i] * x[j % (k + 1), i]
        squares = hc0 = hc3 = 0.0
        for i in range(n):
            residual = y[i] - fitted[i]
            share = row[i] * residual
            squares, hc0, hc3 = squares + residual**2, hc0 + share**2, hc3 + (share / (1 - leverage[i])) ** 2
        for m, variance in enumerate((inverse[1, 1] * squares / (n - k - 1), hc0, hc3)):
            covered[m] += (beta[1] - 0.5) ** 2 <= t * t * variance
    return covered / replicates


def ols(rng: Random, replicates: int, n: int, k: int) -> Array:
    return _ols(rng, replicates, n, k, special.stdtrit(n - k - 1, 0.975))


@tuned
def _fit_logistic(
    x: Array, y: Array, beta: Array, inverse: Array, step: Array, eta: Array, residual: Array, weights: Array
) -> None:
    k, n = len(x) - 1, len(y)
    beta[:] = 0
    for _ in range(25):
        _mix(beta, x, eta)
        for i in range(n):
            chance = 1 / (1 + math.exp(-eta[i]))
            residual[i], weights[i] = y[i] - chance, chance * (1 - chance)
        _solve(x, weights, residual, inverse, step)
        longest = 0.0
        for j in range(k + 1):
            beta[j], longest = beta[j] + step[j], max(longest, abs(step[j]))
        if longest < 1e-8:
            break


@tuned
def logistic(rng: Random, replicates: int, n: int, k: int) -> Array:
    x, inverse, beta, step, covered = (
        np.ones((k + 1, n)),
        np.empty((k + 1, k + 1)),
        np.empty(k + 1),
        np.empty(k + 1),
        np.zeros(2),
    )
    y, eta, residual, weights = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    for _ in range(replicates):
        _fill(rng, x)
        for i in range(n):
            y[i] = rng.standard_normal() < 0.5 * x[1, i] - 0.3 * x[2, i]
        _fit_logistic(x, y, beta, inverse, step, eta, residual, weights)
        _mix(inverse[1], x, eta)
        for i in range(n):
            eta[i] *= residual[i]
        for m, variance in enumerate((inverse[1, 1], _inner(eta, eta))):
            covered[m] += (beta[1] - LOGISTIC_SLOPE) ** 2 <= Z * Z * variance
    return covered / replicates


@tuned
def subsets(rng: Random, replicates: int, n: int, k: int) -> Array:
    last = k + 1
    x, stack, correct = np.ones((k + 2, n)), np.empty((k + 2, k + 2, k + 2)), np.zeros(2)
    least, winner, column, members = (
        np.empty(last),
        np.empty(last, np.int64),
        np.empty(k + 2, np.int64),
        np.zeros(k + 2, np.int64),
    )
    for _ in range(replicates):
        _fill(rng, x)
        for i in range(n):
            x[last, i] += 1 + (x[1, i] + x[2, i] + x[3, i]) / 2
        _products(x, x[0], stack[0])
        least[:], column[0], size = np.inf, 0, 0
        while True:  # depth first, below the intercept
            j = column[size]
            for a in range(j + 1, k + 2):
                times = stack[size, a, j] / stack[size, j, j]
                for b in range(j + 1, a + 1):
                    stack[size + 1, a, b] = stack[size, a, b] - times * stack[size, b, j]
            members[size + 1], column[size], column[size + 1] = members[size] | 1 << j, j + 1, j + 1
            if stack[size + 1, last, last] < least[size]:
                least[size], winner[size] = stack[size + 1, last, last], members[size + 1]
            size += 1
            while size and column[size] == last:
                size -= 1
            if not size:
                break
        fit = n * np.log(least)
        for m, penalty in enumerate((2.0, math.log(n))):
            correct[m] += winner[np.argmin(fit + penalty * np.arange(last))] == 0b1111
    return correct / replicates


@tuned
def _resample_means(y: Array, words: Array, out: Array) -> None:
    for b in range(len(out)):
        total = 0.0
        for word in words[b]:
            total += y[(np.uint64(word) * np.uint64(len(y))) >> np.uint64(32)]
        out[b] = total / len(y)


def bootstrap(rng: Random, replicates: int, n: int, resamples: int) -> Array:
    covered, batch = np.zeros(2), 64
    for start in range(0, replicates, batch):
        y = rng.standard_exponential((min(batch, replicates - start), n))
        means = np.empty((len(y), resamples))
        for sample, out in zip(y, means, strict=True):
            _resample_means(sample, _words(rng, resamples, n), out)
        means.sort()
        ends = np.take_along_axis(means, (bca_levels(y, means) * (resamples - 1)).round().astype(int), 1).reshape(
            -1, 2, 2
        )
        covered += ((ends[..., 0] <= 1) & (ends[..., 1] >= 1)).sum(0)
    return covered / replicates


@tuned
def _weights(rng: Random, counts: Array, dirichlet: Array) -> None:
    counts[:], n = 1e-12, counts.shape[1]
    for b in range(len(counts)):
        for i in range(n):
            counts[b, np.uint64(np.int64(n * rng.random()))] += 1
            dirichlet[b, i] = rng.standard_exponential()


@tuned
def _less(target: Array, times: Array, source: Array) -> None:
    for b in range(len(target)):
        target[b] -= times[b] * source[b]


@tuned
def _solve_banded(gram: Array, right: Array) -> None:
    """Seven unknowns with three off-diagonals, the resample on the last axis."""
    for pivot in range(7):
        for a in range(pivot + 1, min(7, pivot + 4)):
            times = gram[pivot, a] / gram[pivot, pivot]
            _less(right[a], times, right[pivot])
            for b in range(a, min(7, pivot + 4)):
                _less(gram[a, b], times, gram[pivot, b])
    for pivot in range(6, -1, -1):
        for b in range(pivot + 1, min(7, pivot + 4)):
            _less(right[pivot], gram[pivot, b], right[b])
        right[pivot] /= gram[pivot, pivot]


def bands(rng: Random, replicates: int, n: int, resamples: int) -> Array:
    basis, grid, mean, fisher_width = splines(n)
    pairs, weights, widths = (
        np.einsum("ia,ib->abi", basis, basis).reshape(49, n),
        np.empty((2 * resamples, n)),
        np.zeros((3, 25)),
    )
    below, share = np.divmod(np.array([0.025, 0.975]) * (resamples - 1), 1)
    for _ in range(replicates):
        y = rng.normal(mean, 0.5)
        _weights(rng, weights[:resamples], weights[resamples:])
        _solve_banded((pairs @ weights.T).reshape(7, 7, -1), beta := (basis.T * y) @ weights.T)
        curves = (grid @ beta).reshape(25, 2, resamples)
        curves.sort()
        ends = (1 - share) * curves[..., below.astype(int)] + share * curves[..., below.astype(int) + 1]
        widths[0] += fisher_width(y)
        widths[1:] += np.diff(ends)[..., 0].T
    return widths[:, 12] / replicates


@tuned
def _propose(rng: Random, normal: Array, cube: Array, uniform: Array) -> None:
    for i in range(len(normal)):
        normal[i] = rng.standard_normal()
    for i in range(len(normal)):
        uniform[i] = rng.random()
    for i in range(len(normal)):
        cube[i] = max(1e-300, (1 + normal[i] / math.sqrt(33)) ** 3)


@tuned
def _accept(normal: Array, cube: Array, log_cube: Array, log_uniform: Array) -> tuple[float, float, float]:
    count = total = squares = 0.0
    for i in range(len(normal)):
        taken, y = log_uniform[i] < normal[i] ** 2 / 2 + 11 / 3 * (1 - cube[i] + log_cube[i]), 11 / 3 * cube[i]
        term = taken * (3 * (math.log(11 / 3) + log_cube[i]) - y + (y - 4) ** 2 / 8 + KL_CONSTANT)
        count, total, squares = count + taken, total + term, squares + term**2
    return count, total, squares


def kl(rng: Random, replicates: int, n: int) -> Array:
    """Marsaglia and Tsang's gamma(4) sampler in Numba, with NumPy's vectorised logarithm."""
    answers, space = np.zeros(2), np.empty((4, n))
    for _ in range(replicates):
        sums = np.zeros(3)
        while sums[0] < n:
            normal, cube, uniform, log_cube = space[:, : n - int(sums[0])]
            _propose(rng, normal, cube, uniform)
            sums += _accept(normal, cube, np.log(cube, log_cube), np.log(uniform, uniform))
        estimate = sums[1] / n
        answers += estimate, (estimate - KL) ** 2 <= Z * Z * (sums[2] / n - estimate**2) / (n - 1)
    return answers / replicates


@tuned
def _ipw(rng: Random, replicates: int, n: int, k: int, t: float) -> Array:
    x, inverse, covered = np.ones((k + 1, n)), np.empty((k + 1, k + 1)), np.zeros(1)
    beta, step, pull = np.empty(k + 1), np.empty(k + 1), np.empty(k + 1)
    z, y, eta, residual, weights, own = np.empty(n), np.empty(n), np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    for _ in range(replicates):
        _fill(rng, x)
        for i in range(n):
            z[i] = rng.random() * (1 + math.exp(0.3 * x[2, i] - 0.5 * x[1, i])) < 1
            y[i] = z[i] + x[1, i] + 0.5 * x[2, i] + rng.standard_normal()
        _fit_logistic(x, z, beta, inverse, step, eta, residual, weights)
        treated = control = treated_y = control_y = 0.0
        for i in range(n):
            w = weights[i] = 1 / (1 - abs(residual[i]))
            treated, treated_y = treated + z[i] * w, treated_y + z[i] * w * y[i]
            control, control_y = control + (1 - z[i]) * w, control_y + (1 - z[i]) * w * y[i]
        mean1, mean0 = treated_y / treated, control_y / control
        for i in range(n):  # a weight's derivative in eta is minus the weight times the residual
            own[i] = weights[i] * (z[i] * (y[i] - mean1) / treated - (1 - z[i]) * (y[i] - mean0) / control)
            eta[i] = -own[i] * residual[i]
        for j in range(k + 1):
            pull[j] = _inner(x[j], eta)
        for j in range(k + 1):
            step[j] = _inner(inverse[j], pull)
        _mix(step, x, eta)
        variance = 0.0
        for i in range(n):
            variance += (own[i] + eta[i] * residual[i]) ** 2
        covered[0] += (mean1 - mean0 - 1) ** 2 <= t * t * variance
    return covered / replicates


def ipw(rng: Random, replicates: int, n: int, k: int) -> Array:
    return _ipw(rng, replicates, n, k, special.stdtrit(n - 2, 0.975))


@tuned
def _permuted_tails(y: Array, words: Array) -> float:
    """The two-sided p-value. Only the first group is drawn, and its sum orders the differences in means."""
    n, first, observed = len(y), words.shape[1], y[: words.shape[1]].sum()
    at_most = at_least = 1
    for b in range(len(words)):
        total = 0.0
        for i in range(first):
            j = np.uint64(i) + ((np.uint64(words[b, i]) * np.uint64(n - i)) >> np.uint64(32))
            y[i], y[j] = y[j], y[i]
            total += y[i]
        at_most, at_least = at_most + (total <= observed), at_least + (total >= observed)
    return 2 * min(at_most, at_least) / (len(words) + 1)


def _words(rng: Random, *shape: int) -> Array:
    count = math.prod(shape)
    return rng.bit_generator.random_raw(count // 2 + 1).view(np.uint32)[:count].reshape(shape)


def permutation(rng: Random, replicates: int, n: int, resamples: int) -> Array:
    shift, rejected = 0.5 * (np.arange(n) < n // 2), 0
    for _ in range(replicates):
        rejected += _permuted_tails(rng.standard_exponential(n) + shift, _words(rng, resamples, n // 2)) <= 0.05
    return np.array([rejected / replicates])


@tuned
def _resample_twice(y: Array, words: Array, means: Array, shares: Array) -> None:
    """words is [resample, 1 + inner, n]."""
    n, estimate, drawn, inner = np.uint64(len(y)), y.mean(), np.empty(len(y)), np.empty(words.shape[1] - 1)
    for b in range(len(words)):
        for i in range(len(y)):
            drawn[i] = y[(np.uint64(words[b, 0, i]) * n) >> np.uint64(32)]
        _resample_means(drawn, words[b, 1:], inner)
        below = 0
        for mean in inner:
            below += mean < estimate
        means[b], shares[b] = drawn.mean(), (below + 0.5) / (len(inner) + 1)


def double_bootstrap(rng: Random, replicates: int, n: int, resamples: int, inner: int) -> Array:
    covered, (means, shares) = 0, np.empty((2, resamples))
    batch = max(1, 2**16 // (n * inner))  # its random words stay in cache
    for _ in range(replicates):
        y = rng.standard_exponential(n)
        for start in range(0, resamples, batch):
            stop = min(resamples, start + batch)
            _resample_twice(y, _words(rng, stop - start, 1 + inner, n), means[start:stop], shares[start:stop])
        covered += calibrated_covers(means, shares)
    return np.array([covered / replicates])

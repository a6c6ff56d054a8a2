"""Six workloads as a specialist would write them in plain Numba: a program for each, compiled for its sizes."""

import functools
import math

import numpy as np
from scipy import special

from peers.specialist_tools import (
    BLAS_FROM,
    HUGE,
    aligned,
    combine,
    draw_columns,
    exp,
    exponentials,
    gram,
    inline,
    inverse_root,
    jit,
    log,
    normals,
    padded,
    row_numbers,
    sized,
    solve,
)
from peers.with_numpy import KL, LOGISTIC_SLOPE, Z, splines


@functools.cache
def ols_loop(n, k):
    p, size = k + 1, -(-n // 8) * 8

    @sized
    def loop(rng, r, t):
        flat, hits = aligned((p + 1) * size), np.zeros(3)
        x, g, root = flat.reshape(p + 1, size), np.empty((p + 1, p + 1)), np.zeros((p, p))  # x[p] is the response
        fit, a, rest, z = aligned(size), aligned(size), aligned(size), aligned(p * size).reshape(p, size)
        beta, along, first, slopes = np.empty(p), np.empty(p), np.zeros(p), np.full(p, 0.5)
        first[1] = slopes[0] = 1
        for _ in range(r):
            draw_columns(rng, flat, x, n)
            combine(slopes, x, fit, p, size)
            for i in range(size):
                x[p, i], rest[i] = fit[i] + exp(0.5 * x[1, i]) * x[p, i], 1
            gram(x, x, g, p + 1, size)
            inverse_root(g, root, p)
            solve(root, g[p], beta, p)
            unscaled, rss, v0, v3 = solve(root, first, along, p), 0.0, 0.0, 0.0
            if p > BLAS_FROM:
                np.dot(root, x[:p], z)
            for j in range(p):  # rest = 1 - leverage
                if p <= BLAS_FROM:
                    combine(root[j], x, z[j], p, size)
                for i in range(size):
                    rest[i] -= z[j, i] ** 2
            combine(beta, x, fit, p, size)
            combine(along, x, a, p, size)
            for i in range(size):
                e = x[p, i] - fit[i]
                rss, v0, v3 = rss + e * e, v0 + (a[i] * e) ** 2, v3 + (a[i] * e / rest[i]) ** 2
            for m, v in enumerate((rss * unscaled / (n - p), v0, v3)):
                hits[m] += abs(beta[1] - 0.5) <= t * math.sqrt(v)
        return hits / r

    return loop


@functools.cache
def logistic_loop(n, k):
    p, size = k + 1, -(-n // 8) * 8

    @sized
    def loop(rng, r):
        flat, e, w, hits = aligned((p + 1) * size), aligned(size), aligned(size), np.zeros(2)
        x, wx = flat.reshape(p + 1, size), aligned(p * size).reshape(p, size)  # x[p] is the response
        g, root = np.empty((p + 1, p + 1)), np.zeros((p, p))
        beta, score, step, first = np.empty(p), np.empty(p), np.empty(p), np.zeros(p)
        first[1] = 1
        for _ in range(r):
            draw_columns(rng, flat, x, n)
            for i in range(size):
                x[p, i] = x[0, i] * ((x[p, i] < 0.5 * x[1, i] - 0.3 * x[2, i]) - 0.5)
            gram(x, x, g, p + 1, size)  # start from discriminant analysis, which is least squares rescaled
            inverse_root(g, root, p)
            stretch = 4 / (1 - min(0.5, 4 * solve(root, g[p], beta, p) / n))
            for j in range(p):
                beta[j] *= stretch
            for _ in range(25):
                combine(beta, x, e, p, size)
                for i in range(size):
                    mu = 1 / (1 + exp(max(-700.0, min(700.0, -e[i]))))
                    e[i], w[i] = x[p, i] + 0.5 - mu, mu * (1 - mu)
                for j in range(p):
                    s = 0.0
                    for i in range(size):
                        s, wx[j, i] = s + x[j, i] * e[i], x[j, i] * w[i]
                    score[j] = s
                gram(wx, x, g, p, size)
                inverse_root(g, root, p)
                decrement = solve(root, score, step, p)
                for j in range(p):
                    beta[j] += step[j]
                if decrement < 1e-16:  # the squared length of the step, in standard errors
                    break
            fisher, v0 = solve(root, first, step, p), 0.0
            combine(step, x, w, p, size)
            for i in range(size):
                v0 += (w[i] * e[i]) ** 2
            for m, v in enumerate((fisher, v0)):
                hits[m] += abs(beta[1] - LOGISTIC_SLOPE) <= Z * math.sqrt(v)
        return hits / r

    return loop


@functools.cache
def subsets_loop(n, k):
    q, size, batch = k + 2, -(-n // 8) * 8, 32

    @sized
    def loop(rng, r):
        flat, one, hits = aligned(q * size), np.empty((q, q)), np.zeros(2)
        x, g = flat.reshape(q, size), aligned(q**3 * batch).reshape(q, q, q, batch)  # the sweep takes a batch at once
        best, where, f = np.empty((k + 1, batch)), np.empty((k + 1, batch), np.int64), np.empty((2, batch))
        nxt, mask = np.empty(q, np.int64), np.zeros(q, np.int64)
        for done in range(0, r, batch):
            for c in range(min(batch, r - done)):
                draw_columns(rng, flat, x, n)
                for i in range(size):
                    x[k + 1, i] += x[0, i] + 0.5 * (x[1, i] + x[2, i] + x[3, i])
                gram(x, x, one, q, size)
                for a in range(q):
                    for b in range(a + 1):
                        g[0, a, b, c] = one[a, b]
            best[:], depth, nxt[0] = 1e300, 0, 0
            while depth >= 0:  # depth-first sweep over the subsets, the intercept first
                j = nxt[depth]
                if j > k or (depth == 0 and j > 0):
                    depth -= 1
                    continue
                nxt[depth] += 1
                source, target, chosen = g[depth], g[depth + 1], mask[depth] | (1 << j)
                for c in range(batch):
                    f[0, c] = 1 / source[j, j, c]
                for a in range(j + 1, q):
                    for b in range(j + 1, a + 1):
                        old, left, right, new = source[a, b], source[a, j], source[b, j], target[a, b]
                        for c in range(batch):
                            new[c] = old[c] - left[c] * f[0, c] * right[c]
                rss, least, which = target[k + 1, k + 1], best[depth], where[depth]
                for c in range(batch):
                    which[c], least[c] = chosen if rss[c] < least[c] else which[c], min(rss[c], least[c])
                depth += 1
                nxt[depth], mask[depth] = j + 1, chosen
            for j in range(k + 1):
                for c in range(batch):
                    best[j, c] = n * log(best[j, c])
            for c in range(min(batch, r - done)):
                for m, penalty in enumerate((2.0, math.log(n))):
                    winner = 0
                    for j in range(1, k + 1):
                        winner = j if best[j, c] + penalty * (j - winner) < best[winner, c] else winner
                    hits[m] += where[winner, c] == 15
        return hits / r

    return loop


@jit
def ndtri(p):
    z = 0.0
    for _ in range(8):
        step = (0.5 * math.erfc(-z / math.sqrt(2)) - p) * math.sqrt(2 * math.pi) * math.exp(z * z / 2)
        z -= step
        if abs(step) < 1e-8:
            break
    return z


@inline
def count_below(v, cut):
    count = 0
    for i in range(len(v)):
        count += v[i] < cut
    return count


@inline
def moments(v):
    """The mean and the standard deviation, to bracket quantiles with."""
    total = squares = 0.0
    for i in range(len(v)):
        total, squares = total + v[i], squares + v[i] * v[i]
    mean = total / len(v)
    return mean, math.sqrt(abs(squares / len(v) - mean * mean))


@jit
def quantile(v, size, q, mean, sd):
    """Linear interpolation among `size` values, which v pads with HUGE. Bisection on a count is faster than a sort."""
    at = q * (size - 1)
    k = min(int(at), size - 2)
    odds = math.sqrt((k + 1) / (size - k - 1))
    lo, hi = mean - sd / odds, mean + sd * odds  # Cantelli's inequality
    for _ in range(60):
        cut = 0.5 * (lo + hi)
        count = count_below(v, cut)
        if count == k + 1:
            break
        lo, hi = (cut, hi) if count <= k else (lo, cut)
    else:
        return cut  # the two neighbours are tied
    # The gaps to the nearest values on each side, by their bits: Numba vectorises a minimum only of integers.
    under, over = 0, ~np.uint64(0)
    for i in range(len(v)):
        gap = np.float64(v[i] - cut).view(np.int64)
        under, over = min(under, gap), min(over, np.uint64(gap))
    below, above = np.int64(under).view(np.float64), np.uint64(over).view(np.float64)
    return cut + below + (at - k) * (above - below)


@inline
def adjusted(z0, a, z):
    return 0.5 * math.erfc(-(z0 + (z0 + z) / (1 - a * (z0 + z))) / math.sqrt(2))


@functools.cache
def bootstrap_loop(n, resamples):
    group = 32 if n < 200 else 2

    @sized
    def loop(rng, r):
        y, means, hits = np.empty(n), aligned(padded(resamples, 32)), np.zeros(2)
        rows = np.empty(group * n, np.uint32)
        for _ in range(r):
            exponentials(rng, y)
            for first in range(0, resamples, group):
                row_numbers(rng, n, rows)
                for b in range(group):
                    s = 0.0
                    for i in range(n):
                        s += y[rows[np.uint64(b * n + i)]]
                    means[first + b] = s / n
            means[resamples:] = HUGE
            estimate, squares, cubes = y.mean(), 0.0, 0.0
            for i in range(n):
                squares, cubes = squares + (y[i] - estimate) ** 2, cubes + (y[i] - estimate) ** 3
            a, z0 = cubes / (6 * squares**1.5), ndtri(count_below(means, estimate) / resamples)
            mean, sd = moments(means[:resamples])
            for m, (low, high) in enumerate(((0.025, 0.975), (adjusted(z0, a, -Z), adjusted(z0, a, Z)))):
                lower, upper = quantile(means, resamples, low, mean, sd), quantile(means, resamples, high, mean, sd)
                hits[m] += lower <= 1 <= upper
        return hits / r

    return loop


@jit
def solve_all(g, r):
    """Symmetric elimination of g[7, 4, resamples], the bands of 7 by 7 matrices, with the resample innermost."""
    size = r.shape[1]
    for k in range(7):
        pivot = g[k, 0]
        for b in range(size):
            pivot[b] = 1 / pivot[b]
        for i in range(1, min(4, 7 - k)):
            for j in range(i, min(4, 7 - k)):
                subtract(g[k + i, j - i], g[k, i], g[k, j], pivot)
            subtract(r[k + i], g[k, i], r[k], pivot)
    for k in range(6, -1, -1):
        rk, pivot = r[k], g[k, 0]
        for b in range(size):
            rk[b] *= pivot[b]
        for j in range(1, min(4, 7 - k)):
            subtract(rk, g[k, j], r[k + j], pivot)


@inline
def subtract(out, u, v, w):
    for b in range(len(out)):
        out[b] -= u[b] * v[b] * w[b]


@jit
def bands_loop(rng, r, resamples, h, grid, mean, t):
    n, size, batch = len(mean), padded(resamples, 64), 64
    inverse, widths = np.linalg.inv(h.T @ h), np.zeros((3, 25))
    project, unscaled = inverse @ h.T, np.sqrt((grid @ inverse * grid).sum(1))
    terms, noise, rows = np.zeros((35, n)), np.empty(padded(n, 2)), np.empty(batch * n, np.uint32)
    for k in range(7):
        for j in range(min(4, 7 - k)):
            terms[4 * k + j] = h[:, k] * h[:, k + j]
    flat, sums = aligned(n * batch), aligned(35 * batch).reshape(35, batch)
    w, beta, curves = flat.reshape(n, batch), aligned(7 * size).reshape(7, size), aligned(25 * size).reshape(25, size)
    for _ in range(r):
        normals(rng, noise)
        y = mean + 0.5 * noise[:n]
        e = y - h @ (project @ y)
        widths[0] += 2 * t * math.sqrt(e @ e / (n - 7)) * unscaled
        terms[28:] = h.T * y
        for m in (1, 2):
            for first in range(0, size, batch):
                if m == 1:
                    row_numbers(rng, n, rows)
                    for i in range(len(flat)):
                        flat[i] = 1e-12
                    for i in range(n):
                        for b in range(batch):
                            w[rows[np.uint64(i * batch + b)], b] += 1
                else:
                    exponentials(rng, flat)
                np.dot(terms, w, sums)
                solve_all(sums[:28].reshape(7, 4, batch), sums[28:])
                for k in range(7):
                    out = beta[k, first : first + batch]
                    for b in range(batch):
                        out[b] = sums[28 + k, b]
            np.dot(grid, beta, curves)
            curves[:, resamples:] = HUGE
            for at in range(25):
                v = curves[at]
                centre, sd = moments(v[:resamples])
                widths[m, at] += quantile(v, resamples, 0.975, centre, sd) - quantile(v, resamples, 0.025, centre, sd)
    return widths[:, 12] / r


@jit
def kl_loop(rng, r, n):
    """Marsaglia and Tsang's gamma sampler. A rejected proposal has weight zero, and is made up in a later round."""
    out, work, minus_log_u, d = np.zeros(2), aligned(1024), aligned(1024), 4 - 1 / 3
    constant = 3 * math.log(d) + 0.5 * math.log(8 * math.pi) - math.log(6)
    for _ in range(r):
        left, s, ss = n, 0.0, 0.0
        while left:
            size, count = min(left, len(work)), 0
            normals(rng, work[: padded(size, 2)])
            exponentials(rng, minus_log_u[:size])
            for i in range(size):
                v = max((1 + work[i] / math.sqrt(9 * d)) ** 3, 1e-300)
                log_v, x = log(v), d * v
                ok = -minus_log_u[i] < 0.5 * work[i] ** 2 + d * (1 - v + log_v)
                e = 3 * log_v - x + (x - 4) ** 2 / 8 + constant if ok else 0.0
                count, s, ss = count + ok, s + e, ss + e * e
            left -= count
        out[0] += s / n
        out[1] += abs(s / n - KL) <= Z * math.sqrt((ss - s * s / n) / (n - 1) / n)
    return out / r


def counter(rng):
    return rng.bit_generator.random_raw(1)


def ols(rng, replicates, n, k):
    return ols_loop(n, k)(counter(rng), replicates, special.stdtrit(n - k - 1, 0.975))


def logistic(rng, replicates, n, k):
    return logistic_loop(n, k)(counter(rng), replicates)


def subsets(rng, replicates, n, k):
    return subsets_loop(n, k)(counter(rng), replicates)


def bootstrap(rng, replicates, n, resamples):
    return bootstrap_loop(n, resamples)(counter(rng), replicates)


def bands(rng, replicates, n, resamples):
    basis, grid, mean, _ = splines(n)
    return bands_loop(counter(rng), replicates, resamples, basis, grid, mean, special.stdtrit(n - 7, 0.975))


def kl(rng, replicates, n):
    return kl_loop(counter(rng), replicates, n)

"""The variance ratio of a gaussian random intercept, and Satterthwaite's degrees of freedom.

Let Z be the p columns and then the response, and let cluster g have the total weight m and the weighted means z. At the
ratio l of the clusters' variance to the rows', generalised least squares has the cross products

    Q(l) = within + sum of u z z',    u = m / (1 + l m),    du / dl = -u^2.

With A the columns' block of Q, r the residual sum of squares that Q leaves, and v = n - p for REML and n for ML, minus
twice the profile log-likelihood is, but for a constant, the deviance

    v log r + sum of log(1 + l m), and for REML + log det A.

A cluster that a resample has `counts` times is so many clusters.
"""

import math
from typing import Annotated

import numpy as np

from coverlab_kernels.numerics.elementary import log, log1p
from coverlab_kernels.numerics.linalg import dot, factor, gram, weighted
from coverlab_kernels.simd.blocks import blocks, fold
from coverlab_kernels.simd.jit import kernel, routine
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, smaller, sqrt, where
from coverlab_kernels.simd.types import In, Lanes, Out, Plain, Scratch
from coverlab_kernels.statistics.clusters import diagonalise
from coverlab_kernels.statistics.status import BOUNDARY, NO_MAXIMUM, NOT_ESTIMABLE, OK, flag

_FIRST, _LAST = 0.2, 1e12  # the scan runs from this l m in the largest cluster, at most to that in the smallest
_SCAN = 96  # doublings
_NEWTON_STEPS = 80


@kernel
def cluster_means(
    columns: Annotated[In, "c, n"],
    weights: Annotated[In, "n"] | None,
    starts: Annotated[Plain, "edge", np.int64],
    masses: Annotated[Out, "edge - 1"],
    means: Annotated[Out, "c, edge - 1"],
    deviations: Annotated[Out, "c, n"],
) -> None:
    """Each cluster's total weight and weighted means, which are 0 if it is empty, and the columns less those."""
    for g in range(len(masses)):
        first, last = starts[g], starts[g + 1]
        mass = like(masses, starts[g + 1] - starts[g])
        if weights is not None:
            mass = like(masses, 0.0)
            for i in range(first, last):
                mass += weights[i]
        masses[g], inverse = mass, where(mass > 0.0, 1.0 / mass, 0.0)
        for j in range(len(columns)):
            total = like(masses, 0.0)
            for i in range(first, last):
                total += columns[j, i] if weights is None else columns[j, i] * weights[i]
            means[j, g] = mean = total * inverse
            for i in range(first, last):
                deviations[j, i] = columns[j, i] - mean


@routine
def _factor_at(ratio: Lanes, within: In, means: In, masses: In, counts: In | None, powers: Out, work: Out) -> Lanes:
    """Put the counts times u, u^2 and u^3 in powers [3, G], and the root of Q in work[0]. Returns the sum of u."""
    m, out = blocks(masses), blocks(powers)
    total = like(m, 0.0)
    for g in range(len(m)):
        u = m[g] / fma(m[g], ratio, 1.0)
        counted = weighted(u, counts, g)
        out[0, g], out[1, g], out[2, g] = counted, counted * u, counted * u * u
        total += counted
    matrix = work[1]
    gram(means, powers[0], matrix)
    for j in range(len(matrix)):
        for k in range(j + 1):
            matrix[j, k] += within[j, k]
    factor(matrix, work[0])
    return fold(total)


@routine
def _whitened(means: In, weights: In, work: Out, out: Out) -> Lanes:
    """out = R (the weighted sum of z z') R', for the root R in work[0]. Returns the trace of the columns' block."""
    root, matrix, row = work[0], work[1], work[2, 0]
    gram(means, weights, matrix)
    trace = like(out, 0.0)
    for j in range(len(root)):
        for k in range(j):
            matrix[k, j] = matrix[j, k]
        for k in range(j + 1):
            row[k] = dot(root[j, : j + 1], matrix[k])
        for k in range(j + 1):
            out[j, k] = out[k, j] = dot(root[k, : k + 1], row)
        if j < len(root) - 1:
            trace += out[j, j]
    return trace


@routine
def _deviance(ratio: Lanes, root: In, masses: In, counts: In | None, df: Lanes, restricted: bool) -> Lanes:
    m, p = blocks(masses), len(root) - 1
    logs = like(m, 0.0)
    for g in range(len(m)):
        logs += weighted(log1p(m[g] * ratio), counts, g)
    deviance = fold(logs) - 2.0 * df * log(root[p, p])
    for j in range(p if restricted else 0):
        deviance -= 2.0 * log(root[j, j])
    return deviance


@routine
def _slope(total: Lanes, means: In, powers: In, df: Lanes, restricted: bool, work: Out) -> Lanes:
    """Of the deviance, after `_factor_at`. It leaves -dQ / dl, whitened, in work[3]."""
    p = len(means) - 1
    trace = _whitened(means, powers[1], work, work[3])
    return total - df * work[3, p, p] - (trace if restricted else like(trace, 0.0))


@routine
def _curvature(means: In, powers: In, df: Lanes, restricted: bool, work: Out) -> Lanes:
    """Of the deviance, after `_slope`."""
    p, first, second = len(means) - 1, work[3], work[4]
    trace = _whitened(means, powers[2], work, second)
    curvature = df * (2.0 * (second[p, p] - dot(first[p, :p], first[p])) - first[p, p] * first[p, p])
    if restricted:
        curvature += 2.0 * trace
        for j in range(p):
            curvature -= dot(first[j, :p], first[j])
    squares = blocks(powers[1])
    total = like(squares, 0.0)
    for g in range(len(squares)):
        total += squares[g]
    return curvature - fold(total)


@routine
def _extent(masses: In, counts: In | None) -> tuple[Lanes, Lanes, Lanes]:
    """The number of clusters that have rows, and the least and greatest of their masses."""
    clusters, least, greatest = like(masses, 0.0), like(masses, math.inf), like(masses, 0.0)
    for g in range(len(masses)):
        count = where(masses[g] > 0.0, like(masses, 1.0) if counts is None else counts[g], 0.0)
        clusters += count
        least = where(count > 0.0, smaller(masses[g], least), least)
        greatest = where(count > 0.0, larger(masses[g], greatest), greatest)
    return clusters, least, greatest


@routine
def _next_bracket(ratios: In, slopes: In, after: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The first step of the scan from `after` on where the deviance turns up, and a guess within it. Else 0s."""
    low = high = guess = like(ratios, 0.0)
    for k in range(len(ratios) - 1, 0, -1):
        turns = (slopes[k - 1] < 0.0) & (slopes[k] >= 0.0) & (ratios[k - 1] >= after)
        low, high = where(turns, ratios[k - 1], low), where(turns, ratios[k], high)
        guess = where(turns, slopes[k - 1] / (slopes[k - 1] - slopes[k]), guess)
    return low, high, fma(guess, high - low, low)


@kernel
def variance_ratio(
    within: Annotated[In, "p + 1, p + 1"],
    means: Annotated[In, "p + 1, G"],
    masses: Annotated[In, "G"],
    counts: Annotated[In, "G"] | None,
    rows: Annotated[In, 1],
    restricted: bool,
    start: Annotated[In, "p"],
    powers: Annotated[Out, "3, G"],
    work: Annotated[Scratch, "5, p + 1, p + 1"],
    scan: Annotated[Scratch, f"2, {_SCAN}"],
    coefficients: Annotated[Out, "p"],
    root: Annotated[Out, "p, p"],
    sensitivity: Annotated[Out, "p, p"],
    ratio: Annotated[Out, 1],
    variance: Annotated[Out, 1],
    loglik: Annotated[Out, 1],
    status_before: Annotated[In, 1],
    status: Annotated[Out, 1],
) -> None:
    """The highest maximum over l >= 0, where the response is the residual from the coefficients `start`.

    Unequal clusters can give several, so l is doubled until the deviance can only rise, and Newton's method refines
    each turn of its slope. l times that slope is at least l u (G - p) - v (1 - r(inf) / r), for the least u, and this
    bound grows with l. `root` factors the coefficients' covariances, and `variance` is the rows'. `sensitivity` is
    for `satterthwaite`.
    """
    p, ratios, slopes, factored = len(start), scan[0], scan[1], work[0]
    clusters, least, greatest = _extent(masses, counts)
    spent = float(p if restricted else 0)
    df, last = rows[0] - spent, _LAST / least
    _factor_at(last, within, means, masses, counts, powers, work)
    far_out, root_far_out = _deviance(last, factored, masses, counts, df, restricted), factored[p, p]

    best = zero = like(ratio, 0.0)
    total = _factor_at(zero, within, means, masses, counts, powers, work)
    slope = _slope(total, means, powers, df, restricted, work)
    # The likelihood is flat if each row is a cluster, or for REML if the columns span the clusters.
    is_flat = ~(rows[0] > clusters * (1.0 + 1e-12)) | ~(slope + df * work[3, p, p] > 1e-9 * total)
    state = flag(status_before[0], is_flat, NOT_ESTIMABLE)
    state = flag(state, ~(work[0, p, p] < 1e149), NO_MAXIMUM)  # there are no residuals
    ratios[0], slopes[0] = zero, where(state == OK, where(slope < -1e-12 * total, slope, 0.0), math.nan)
    lowest = where(slopes[0] >= 0.0, _deviance(zero, factored, masses, counts, df, restricted), math.inf)

    scanning, at, scanned = state == OK, _FIRST / greatest, 1
    while scanned < _SCAN and any_lane(scanning):
        slope = _slope(_factor_at(at, within, means, masses, counts, powers, work), means, powers, df, restricted, work)
        ratios[scanned], slopes[scanned] = at, where(scanning, slope, math.nan)
        kept = factored[p, p] / root_far_out
        bound = at * least / fma(at, least, 1.0) * (clusters - spent) - df * (1.0 - kept * kept)
        scanning &= ~((bound > 0.0) & (slope > 0.0)) & (at < last)
        at, scanned = smaller(at + at, last), scanned + 1

    low, high, at = _next_bracket(ratios[:scanned], slopes, zero)
    while any_lane(high > 0.0):
        moving = found = high > 0.0
        after = where(found, high, math.inf)
        for _ in range(_NEWTON_STEPS):
            total = _factor_at(at, within, means, masses, counts, powers, work)
            slope = _slope(total, means, powers, df, restricted, work)
            low, high = where(slope < 0.0, at, low), where(slope < 0.0, high, at)
            newton = at - slope / _curvature(means, powers, df, restricted, work)
            inside = (newton >= low) & (newton <= high)
            done = (inside & (abs(newton - at) < 1e-7 * (at + 1.0 / greatest))) | (high - low <= 1e-13 * high)
            at = where(moving, where(inside, newton, 0.5 * (low + high)), at)
            moving &= ~done
            if not any_lane(moving):
                break
        _factor_at(at, within, means, masses, counts, powers, work)
        deviance = _deviance(at, factored, masses, counts, df, restricted)
        better = found & (deviance < lowest)
        best, lowest = where(better, at, best), where(better, deviance, lowest)
        low, high, at = _next_bracket(ratios[:scanned], slopes, after)

    _slope(_factor_at(best, within, means, masses, counts, powers, work), means, powers, df, restricted, work)
    error_of_ratio = where(best > 0.0, 1.0 / sqrt(_curvature(means, powers, df, restricted, work)), 0.0)
    sd = 1.0 / (factored[p, p] * sqrt(df))
    for j in range(p):
        coefficients[j] = start[j] - factored[p, j] / factored[p, p]
        for k in range(p):
            root[j, k] = sd * factored[j, k]
            sensitivity[j, k] = error_of_ratio * (work[3, j, k] - (work[3, p, p] if j == k else zero))
    ratio[0], variance[0] = best, sd * sd
    loglik[0] = -0.5 * (lowest + df * (1.0 + log(2.0 * math.pi / df)))
    state = flag(state, ~(lowest < far_out - 1e-6), NO_MAXIMUM)  # the rows' variance runs to 0
    status[0] = flag(state, best == 0.0, BOUNDARY)


@routine
def _degrees(white: In, sensitivity: In, df: Lanes) -> Lanes:
    change = like(white, 0.0)
    for j in range(len(white)):
        change = fma(white[j], dot(sensitivity[j], white), change)
    change /= dot(white, white)
    return where(change == 0.0, df, 1.0 / fma(change, change, 1.0 / df))


@kernel
def satterthwaite(
    gradients: Annotated[In, "t, >= p"],
    root: Annotated[In, "p, p"],
    sensitivity: Annotated[In, "p, p"],
    residual_df: Annotated[In, 1],
    whitened: Annotated[Out, "t, p"],
    df: Annotated[Out, "t"],
) -> None:
    """2 / var(log M) for each target's variance M, from the observed information for the two variances.

    That is 1 / (1 / v + (d log M / dl)^2 / the deviance's curvature), where the rows' variance follows l. With `a` the
    root times the gradient, the second term is the square of a' sensitivity a / a'a.
    """
    for t in range(len(df)):
        for j in range(len(root)):
            whitened[t, j] = dot(root[j, : j + 1], gradients[t])
        df[t] = _degrees(whitened[t], sensitivity, residual_df[0])


@kernel
def denominator_df(
    whitened: Annotated[In, "t, p"],
    sensitivity: Annotated[In, "p, p"],
    residual_df: Annotated[In, 1],
    work: Annotated[Scratch, "2, t, t"],
    contrast: Annotated[Scratch, "p"],
    df: Annotated[Out, 1],
) -> None:
    """Fai and Cornelius's, for an F test of all the targets: its mean is that of their principal components' t^2."""
    count, covariances, vectors = len(whitened), work[0], work[1]
    trace = excess = like(df, 0.0)
    least, greatest = like(df, math.inf), like(df, 0.0)
    for a in range(count):
        trace += dot(whitened[a], whitened[a])
    for a in range(count):
        for b in range(count):
            covariances[a, b] = dot(whitened[a], whitened[b]) / trace
    diagonalise(covariances, vectors)
    for a in range(count):
        for j in range(len(contrast)):
            contrast[j] = dot(vectors[a], whitened[:, j])
        one = _degrees(contrast, sensitivity, residual_df[0])
        excess, least, greatest = excess + 1.0 / (one - 2.0), smaller(least, one), larger(greatest, one)
    df[0] = where(greatest - least < 1e-8, least, where(least <= 2.0, 2.0, 2.0 + count / excess))

"""The specialist's generator, elementary functions and linear algebra, as loops that LLVM vectorises.

NumPy's generators and libm's exp and log do not vectorise, so the generator is SplitMix64 and the functions are series
that are good to 1e-15.
"""

import math

import numpy as np
from numba import njit

jit = njit(nogil=True, fastmath=True, error_model="numpy", cache=True)
sized = njit(nogil=True, fastmath=True, error_model="numpy")  # on disk, closures of one name could share a symbol
inline = njit(nogil=True, fastmath=True, error_model="numpy", forceinline=True)
BLAS_FROM = 16  # with more columns than this, a BLAS call is faster than a loop
HUGE = 1e300  # fastmath assumes that nothing is infinite

GOLDEN, ONE, ROOT_HALF = np.uint64(0x9E3779B97F4A7C15), 0x3FF0000000000000, 0x3FE6A09E667F3BCD
EXP = tuple(1 / math.factorial(j) for j in range(12, -1, -1))
ATANH = tuple(2 / (2 * j + 1) for j in range(8, -1, -1))
SIN = tuple((-1) ** j / math.factorial(2 * j + 1) for j in range(7, -1, -1))


@inline
def horner(x, coefficients):
    total = 0.0
    for c in coefficients:
        total = total * x + c
    return total


@inline
def exp(x):
    """For |x| < 700."""
    k = np.rint(x / math.log(2))
    return horner(x - k * math.log(2), EXP) * np.int64((int(k) + 1023) << 52).view(np.float64)


@inline
def log(x):
    """For a positive x that is not subnormal."""
    bits = np.float64(x).view(np.int64) + (ONE - ROOT_HALF)
    m = np.int64((bits & (2**52 - 1)) + ROOT_HALF).view(np.float64)
    s = (m - 1) / (m + 1)
    return ((bits >> 52) - 1023) * math.log(2) + s * horner(s * s, ATANH)


@inline
def reserve(rng, count):
    """The counter at which the next `count` random words start."""
    start = rng[0]
    rng[0] += np.uint64(count) * GOLDEN
    return start


@inline
def word(start, i):
    z = start + np.uint64(i) * GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def uniforms(rng, out):
    start = reserve(rng, len(out))
    for i in range(len(out)):
        out[i] = (np.int64(word(start, i) >> np.uint64(12)) + 0.5) * 2.0**-52


@jit
def exponentials(rng, out):
    uniforms(rng, out)
    for i in range(len(out)):
        out[i] = -log(out[i])


@jit
def normals(rng, out):
    """Box and Muller, for an even length. Twice an angle in (-pi/4, pi/4) covers either half of the circle."""
    half = len(out) // 2
    first, second = out[:half], out[half:]
    exponentials(rng, first)
    uniforms(rng, second)
    for i in range(half):
        flip, radius = second[i] > 0.5, math.sqrt(8 * first[i])
        angle = (second[i] - (0.75 if flip else 0.25)) * math.pi
        radius, sine = -radius if flip else radius, angle * horner(angle * angle, SIN)
        first[i], second[i] = radius * sine * math.sqrt(1 - sine * sine), radius * (0.5 - sine * sine)


@jit
def row_numbers(rng, n, out):
    """Two from each word, into uint32s of even length."""
    pairs, half, low = out.view(np.uint64), np.uint64(32), np.uint64(0xFFFFFFFF)
    start, size = reserve(rng, len(pairs)), np.uint64(n) & low
    for i in range(len(pairs)):
        bits = word(start, i)
        pairs[i] = ((bits & low) * size >> half) | ((bits >> half) * size & ~low)


@inline
def aligned(size):
    """Ones that start on a cache line."""
    raw = np.ones(size + 8)
    skip = -(np.int64(raw.ctypes.data) // 8) % 8
    return raw[skip : skip + size]


@inline
def padded(n, to=8):
    return -(-n // to) * to


@inline
def draw_columns(rng, flat, x, n):
    """Normals in x[1:], which `flat` holds too. Columns are padded with zeros to whole vectors."""
    normals(rng, flat[x.shape[1] :])
    for j in range(len(x)):
        for i in range(n, x.shape[1]):
            x[j, i] = 0


@inline
def gram(a, b, g, p, n):
    """g[:p, :p] = a @ b.T, which is symmetric, two rows and two columns at a time."""
    if p > BLAS_FROM:
        g[:p, :p] = a[:p] @ b[:p].T
        return
    for j in range(0, p, 2):
        for m in range(0, j + 1, 2):
            j1, m1, s, t, u, v = min(j + 1, p - 1), min(m + 1, p - 1), 0.0, 0.0, 0.0, 0.0
            for i in range(n):
                s, t = s + a[j, i] * b[m, i], t + a[j, i] * b[m1, i]
                u, v = u + a[j1, i] * b[m, i], v + a[j1, i] * b[m1, i]
            g[j, m], g[j, m1], g[j1, m], g[j1, m1] = s, t, u, v


@inline
def inverse_root(g, root, p):
    """The lower-triangular root with root.T @ root = inv(g[:p, :p]), from g's lower triangle, which is overwritten."""
    for j in range(p):
        for m in range(j):
            s = g[j, m]
            for c in range(m):
                s -= g[j, c] * g[m, c]
            g[j, m] = s * root[m, m]
            g[j, j] -= g[j, m] ** 2
        root[j, j] = 1 / math.sqrt(g[j, j])
        for m in range(j):
            s = 0.0
            for c in range(m, j):
                s -= g[j, c] * root[c, m]
            root[j, m] = s * root[j, j]


@inline
def solve(root, v, out, p):
    """out = inv(g) @ v. Returns v @ out."""
    length = 0.0
    for j in range(p):
        out[j] = 0
    for j in range(p):
        s = 0.0
        for m in range(j + 1):
            s += root[j, m] * v[m]
        for m in range(j + 1):
            out[m] += s * root[j, m]
        length += s * s
    return length


@inline
def combine(v, x, out, p, n):
    """out = v[:p] @ x[:p]. With p a small constant the inner loop unrolls, and the outer one vectorises."""
    if p > BLAS_FROM:
        np.dot(v[:p], x[:p], out)
        return
    for i in range(n):
        s = 0.0
        for j in range(p):
            s += x[j, i] * v[j]
        out[i] = s

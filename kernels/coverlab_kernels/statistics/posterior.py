"""The Gaussian posterior of a linear model's coefficients."""

from coverlab_kernels.numerics.linalg import dot, factor, solve
from coverlab_kernels.simd.jit import Array, kernel
from coverlab_kernels.simd.lanes import fma, like, sqrt


@kernel
def update(gram: Array, estimate: Array, prior: Array, variance: Array, work: Array, root: Array, mean: Array) -> None:
    """The root of A = X'X + variance prior, and the mean inv(A) X'y, from the least-squares estimate [p].

    prior [p, p] is the prior's precision. work is [p, p].
    """
    for j in range(len(mean)):
        mean[j] = dot(gram[j, : j + 1], estimate) + dot(gram[j + 1 :, j], estimate[j + 1 :])
        for k in range(j + 1):
            work[j, k] = fma(variance[0], prior[j, k], gram[j, k])
    factor(work, root)
    solve(root, mean)


@kernel
def draw(mean: Array, root: Array, variance: Array, noise: Array, divisor: Array | None, out: Array) -> None:
    """out [p] from standard normal noise [p]; with a divisor [1], a chi-square over its df, from a multivariate t."""
    sd = sqrt(variance[0] / (like(mean, 1.0) if divisor is None else divisor[0]))
    for j in range(len(mean)):
        out[j] = fma(sd, dot(root[j:, j], noise[j:]), mean[j])

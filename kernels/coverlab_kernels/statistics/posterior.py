"""The Gaussian posterior of a linear model's coefficients."""

from typing import Annotated

from coverlab_kernels.numerics.linalg import dot, factor, solve
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.lanes import fma, like, sqrt
from coverlab_kernels.simd.types import In, Out, Scratch


@kernel
def update(
    gram: Annotated[In, "p, p"],
    estimate: Annotated[In, "p"],
    prior_precision: Annotated[In, "p, p"],
    variance: Annotated[In, 1],
    work: Annotated[Scratch, "p, p"],
    root: Annotated[Out, "p, p"],
    mean: Annotated[Out, "p"],
) -> None:
    """The root of A = X'X + variance * prior_precision, and the posterior mean inv(A) X'y.

    X'y is the Gram matrix times the least-squares estimate.
    """
    for j in range(len(mean)):
        mean[j] = dot(gram[j, : j + 1], estimate) + dot(gram[j + 1 :, j], estimate[j + 1 :])
        for k in range(j + 1):
            work[j, k] = fma(variance[0], prior_precision[j, k], gram[j, k])
    factor(work, root)
    solve(root, mean)


@kernel
def draw(
    mean: Annotated[In, "p"],
    root: Annotated[In, "p, p"],
    variance: Annotated[In, 1],
    normals: Annotated[In, "p"],
    divisor: Annotated[In, 1] | None,
    out: Annotated[Out, "p"],
) -> None:
    """out = mean + sqrt(variance / divisor) root' normals.

    Without a divisor that is normal. With a chi-square over its df, it is a multivariate t.
    """
    sd = sqrt(variance[0] / (like(mean, 1.0) if divisor is None else divisor[0]))
    for j in range(len(mean)):
        out[j] = fma(sd, dot(root[j:, j], normals[j:]), mean[j])

"""Firth's penalty for a regression with a canonical link: half the log determinant of its information X' W X."""

from typing import Annotated

from coverlab_kernels.numerics.elementary import log
from coverlab_kernels.numerics.linalg import combination, cross, factor, gram
from coverlab_kernels.simd.blocks import blocks
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.lanes import fma, like
from coverlab_kernels.simd.types import In, InOut, Out, Scratch


@kernel
def penalise(
    columns: Annotated[In, "p, n"],
    slopes: Annotated[In, "n"],
    curvatures: Annotated[In, "n"],
    whitened: Annotated[Out, "p, n"],
    work: Annotated[Out, "2, n"],
    matrices: Annotated[Scratch, "2, p, p"],
    vector: Annotated[Scratch, "p"],
    loglik: Annotated[InOut, 1],
    gradient: Annotated[InOut, "p"],
    information: Annotated[InOut, "p, p"],
) -> None:
    """Add the penalty to a log-likelihood, to its gradient and to the lower triangle of its information.

    `slopes` and `curvatures` are W' and W'', the derivatives of each row's weight in its linear predictor. With the
    `whitened` columns z = root x, and q = z'z, the penalty's gradient is X' (W' q) / 2. Its Hessian is half of
    X' diag(W'' q) X less the sum over a and b of t t', where t = X' (W' z_a z_b).
    """
    p, root, square = len(columns), matrices[0], matrices[1]
    x, z, first, second = blocks(columns), blocks(whitened), blocks(work[0]), blocks(work[1])
    factor(information, root)
    for j in range(p):
        loglik[0] -= log(root[j, j])
    for i in range(len(first)):
        q = like(x, 0.0)
        for j in range(p):
            z[j, i] = combination(x[: j + 1], root[j], i)
            q = fma(z[j, i], z[j, i], q)
        first[i], second[i] = blocks(slopes)[i] * q, blocks(curvatures)[i] * q
    cross(columns, work[0], None, vector)
    gram(columns, work[1], square)
    for j in range(p):
        gradient[j] = fma(0.5, vector[j], gradient[j])
        for k in range(j + 1):
            information[j, k] = fma(-0.5, square[j, k], information[j, k])
    for a in range(p):
        for b in range(a + 1):
            for i in range(len(first)):
                first[i] = blocks(slopes)[i] * z[a, i] * z[b, i]
            cross(columns, work[0], None, vector)
            for j in range(p):
                for k in range(j + 1):
                    information[j, k] = fma((0.5 if a == b else 1.0) * vector[j], vector[k], information[j, k])

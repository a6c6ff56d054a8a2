"""Firth's penalty for a regression with a canonical link: half the log determinant of its information X' W X."""

from typing import Annotated

from coverlab_kernels.numerics.elementary import log
from coverlab_kernels.numerics.linalg import combination, cross, factor, gram
from coverlab_kernels.simd.blocks import blocks, fold_larger
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, where
from coverlab_kernels.simd.types import In, InOut, Out, Scratch

_SLIGHT = 0.05  # a share of the information that Newton's method can do without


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

    That sum is most of the work. As |W'| <= W, it is at most p max(q) times the information, so with many rows Newton's
    method is as quick without it. The maximum, which the gradient fixes, is the same.
    """
    p, root, square = len(columns), matrices[0], matrices[1]
    x, z, first, second = blocks(columns), blocks(whitened), blocks(work[0]), blocks(work[1])
    factor(information, root)
    for j in range(p):
        loglik[0] -= log(root[j, j])
    highest = like(x, 0.0)
    for i in range(len(first)):
        q = like(x, 0.0)
        for j in range(p):
            z[j, i] = combination(x[: j + 1], root[j], i)
            q = fma(z[j, i], z[j, i], q)
        first[i], second[i] = blocks(slopes)[i] * q, blocks(curvatures)[i] * q
        highest = larger(highest, q)
    cross(columns, work[0], None, vector)
    gram(columns, work[1], square)
    for j in range(p):
        gradient[j] = fma(0.5, vector[j], gradient[j])
        for k in range(j + 1):
            information[j, k] = fma(-0.5, square[j, k], information[j, k])
    matters = p * fold_larger(highest) > _SLIGHT
    for a in range(p if any_lane(matters) else 0):
        for i in range(len(first)):
            first[i] = blocks(slopes)[i] * z[a, i]
        for b in range(a + 1):
            cross(columns, whitened[b], work[0], vector)
            for j in range(p):
                for k in range(j + 1):
                    with_term = fma((0.5 if a == b else 1.0) * vector[j], vector[k], information[j, k])
                    information[j, k] = where(matters, with_term, information[j, k])

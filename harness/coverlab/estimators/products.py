"""X' s and X' C X, from a likelihood's scores s and curvatures C in the linear predictor.

Each is most of what an iteration costs. With few columns, all their sums fit in the processor's registers, and a kernel
that is written out for that many takes them in one pass over the rows, to the same bits.
"""

from functools import cache

from coverlab.estimators.design import Design
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import WIDTH, Tape, Tile
from coverlab_kernels.simd.blocks import ROWS

_KERNEL = """\
from typing import Annotated
from coverlab_kernels.simd.blocks import ROWS
from coverlab_kernels.simd.jit import unrolled
from coverlab_kernels.simd.lanes import fma, like
from coverlab_kernels.simd.types import In, Out, Scratch

@unrolled("p")
def step(
    x: Annotated[In, "p, n"],
    scores: Annotated[In, "n"],
    frequencies: Annotated[In, "n"] | None,
    curvatures: Annotated[In, "n"],
    parts: Annotated[Scratch, "p + 1, p, {rows}"],
    gradient: Annotated[Out, "p"],
    information: Annotated[Out, "p, p"],
):
    for r in range(ROWS):  # as in a block, every fourth row goes into one part of each sum
        {zeros} = like(scores, 0.0)
        for i in range(r, len(scores), ROWS):
            {values}
            u{p} = scores[i] if frequencies is None else scores[i] * frequencies[i]
            {sums}
        {kept}
    for j in range(len(x) + 1):
        for k in range(min(j + 1, len(x))):
            total = (parts[j, k, 0] + parts[j, k, 1]) + (parts[j, k, 2] + parts[j, k, 3])
            if j < len(x):
                information[j, k] = total
            else:
                gradient[k] = total
"""


@cache
def _written_out(p: int, starts_with_ones: bool) -> str:
    """Sum j, k is that of u_j x_k, where u_j is x_j times the curvature, and u_p is the score."""
    cells = [(j, k) for j in range(p + 1) for k in range(min(j + 1, p))]
    columns = ["1.0" if starts_with_ones and j == 0 else f"x[{j}, i]" for j in range(p)]  # LLVM drops a factor of 1
    return _KERNEL.format(
        p=p,
        rows=ROWS,
        zeros=" = ".join(f"s{j}{k}" for j, k in cells),
        values="; ".join(f"x{j} = {column}; u{j} = x{j} * curvatures[i]" for j, column in enumerate(columns)),
        sums="; ".join(f"s{j}{k} = fma(u{j}, x{k}, s{j}{k})" for j, k in cells),
        kept="; ".join(f"parts[{j}, {k}, r] = s{j}{k}" for j, k in cells),
    )


def add_products(
    tape: Tape,
    design: Design,
    scores: Tile,
    frequencies: Tile | None,
    curvatures: Tile,
    gradient: Tile,
    information: Tile,
) -> None:
    """Add the steps that fill the gradient [p] and the information's lower triangle [p, p]."""
    x, p, n = design.x, design.p, len(scores)
    is_one_pass = n <= ROWS * (linalg.PANEL // (p + 1))  # beyond that, `gram` adds in another order
    if tape.width == WIDTH and p <= linalg.FEW_COLUMNS and is_one_pass:
        tape.call(
            _written_out(p, design.starts_with_ones),
            x=x,
            scores=scores,
            frequencies=frequencies,
            curvatures=curvatures,
            gradient=gradient,
            information=information,
        )
    else:
        tape.call(linalg.cross, columns=x, column=scores, weights=frequencies, out=gradient)
        tape.call(linalg.gram, x, curvatures, information)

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
from coverlab_kernels.simd.blocks import blocks, fold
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
    p, sums, count = len(x), blocks(parts), len({view}(scores))
    for j in range(p):
        sums[p, j, 0] = like(sums, 0.0)
        for k in range(j + 1):
            information[j, k] = like(information, 0.0)
    for start in range(0, count, {panel}):
        for r in range({passes}):
            {starts}
            for i in range(start + r, min(count, start + {panel}), {passes}):
                score, curvature = {view}(scores)[i], {view}(curvatures)[i]
                {values}
                u{p} = score if frequencies is None else score * {view}(frequencies)[i]
                {sums}
            {kept}
        for j in range(p):
            for k in range(j + 1):
                information[j, k] += fold(sums[j, k, 0])
    for k in range(p):
        gradient[k] = fold(sums[p, k, 0])
"""


@cache
def _written_out(p: int, starts_with_ones: bool, in_blocks: bool) -> str:
    """Sum j, k is that of u_j x_k, where u_j is x_j times the curvature, and u_p is the score.

    Unless it goes `in_blocks`, it makes a pass for each row of a block. As in `gram`, the information's sums start
    afresh in each panel.
    """
    view, passes = ("blocks", 1) if in_blocks else ("", ROWS)
    places = {(j, k): f"{view}(parts)[{j}, {k}, r]" for j in range(p + 1) for k in range(min(j + 1, p))}
    columns = ["1.0" if starts_with_ones and j == 0 else f"{view}(x)[{j}, i]" for j in range(p)]  # LLVM drops a 1
    starts = {cell: place if cell[0] == p else f"like({view}(scores), 0.0)" for cell, place in places.items()}
    return _KERNEL.format(
        p=p,
        rows=ROWS,
        view=view,
        passes=passes,
        panel=passes * (linalg.PANEL // (p + 1)),
        starts="; ".join(f"s{j}{k} = {start}" for (j, k), start in starts.items()),
        values="; ".join(f"x{j} = {column}; u{j} = x{j} * curvature" for j, column in enumerate(columns)),
        sums="; ".join(f"s{j}{k} = fma(u{j}, x{k}, s{j}{k})" for j, k in places),
        kept="; ".join(f"{place} = s{j}{k}" for (j, k), place in places.items()),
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
    if tape.width > 1 and design.p <= linalg.FEW_COLUMNS:
        tape.call(
            _written_out(design.p, design.starts_with_ones, in_blocks=tape.width < WIDTH),
            x=design.x,
            scores=scores,
            frequencies=frequencies,
            curvatures=curvatures,
            gradient=gradient,
            information=information,
        )
    else:
        tape.call(linalg.cross, columns=design.x, column=scores, weights=frequencies, out=gradient)
        tape.call(linalg.gram, design.x, curvatures, information)

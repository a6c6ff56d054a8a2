"""Work on a quadrature rule for each of n rows. In its columns, entry k n + i is response k of row i."""

import math
from typing import Annotated

from coverlab_kernels.numerics.elementary import exp, log
from coverlab_kernels.simd.blocks import blocks, clear_padding
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.lanes import fma, larger, like, sqrt, where
from coverlab_kernels.simd.types import In, InOut, Out

MOMENTS = ("mass", "mean", "sd", "mean log density")
MASS, MEAN, SD, LOG_DENSITY = range(len(MOMENTS))


@kernel
def moments(
    y: Annotated[In, "length"],
    weights: Annotated[In, "length"],
    log_densities: Annotated[In, "length"],
    out: Annotated[Out, MOMENTS, "n"],
) -> None:
    """Of each row's responses. One without weight may be anything, even infinite."""
    n = out.shape[1]
    for i in range(n):
        mass = total = logarithms = squares = like(y, 0.0)
        for k in range(i, len(y), n):
            w = weights[k]
            mass += w
            total = where(w > 0.0, fma(w, y[k], total), total)
            logarithms = where(w > 0.0, fma(w, log_densities[k], logarithms), logarithms)
        mean = total / mass
        for k in range(i, len(y), n):
            squares = where(weights[k] > 0.0, fma(weights[k] * (y[k] - mean), y[k] - mean, squares), squares)
        out[MASS, i], out[MEAN, i] = mass, mean
        out[SD, i], out[LOG_DENSITY, i] = sqrt(squares / mass), logarithms / mass


@kernel
def mix_normal(
    y: Annotated[In, "length"],
    means: Annotated[In, "period"],
    sd: Annotated[In, 1],
    log_weight: Annotated[In, 1],
    included: Annotated[In, 1],
    ratios: Annotated[InOut, "length"],
    largest: Annotated[InOut, "length"],
) -> None:
    """Add a weighted normal density at each y to the sums ratios * exp(largest), where `largest` is of their terms.

    The means are the rows', repeated until they fill whole blocks.
    """
    responses, centres, ratio, top = blocks(y), blocks(means), blocks(ratios), blocks(largest)
    peak, scale = log_weight[0] - log(math.sqrt(2 * math.pi) * sd[0]), math.sqrt(0.5) / sd[0]
    peak, scale = like(responses, peak), like(responses, scale)
    counts = like(responses, included[0]) != 0.0
    for first in range(0, len(responses), len(centres)):
        for i in range(min(len(centres), len(responses) - first)):
            k = first + i
            z = (responses[k] - centres[i]) * scale
            term = where(counts, fma(-z, z, peak), -math.inf)
            lesser = exp(-abs(term - top[k]))
            ratio[k] = where(top[k] < term, fma(ratio[k], lesser, 1.0), ratio[k] + lesser)
            top[k] = larger(top[k], term)
    clear_padding(ratios)
    clear_padding(largest)

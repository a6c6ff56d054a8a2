"""From columns of values and slopes, a row a target, to the targets' own places."""

from typing import Annotated

import numpy as np

from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.lanes import like
from coverlab_kernels.simd.types import In, Out, Plain


@kernel
def place(column: Annotated[In, "i"], targets: Annotated[Plain, "i", np.int64], out: Annotated[Out, "t"]) -> None:
    """out[targets[i]] = column[i]."""
    for i in range(len(targets)):
        out[targets[i]] = column[i]


@kernel
def gradients(
    slopes: Annotated[In, "k, i"],
    arguments: Annotated[Plain, "k, i", np.int64],
    forms: Annotated[In, "form, P"],
    targets: Annotated[Plain, "i", np.int64],
    out: Annotated[Out, "t, P"],
) -> None:
    """The gradient of targets[i] is the sum over k of slopes[k, i] * forms[arguments[k, i]].

    A form is a linear combination of the parameters, and a slope is a target's derivative in one of them.
    """
    for i in range(len(targets)):
        for parameter in range(out.shape[1]):
            total = like(out, 0.0)
            for k in range(len(slopes)):
                total += slopes[k, i] * forms[arguments[k, i], parameter]
            out[targets[i], parameter] = total

"""From columns of values and slopes, a row a target, to the targets' own places."""

from coverlab_kernels.simd.jit import Array, Plain, kernel
from coverlab_kernels.simd.lanes import like


@kernel
def place(column: Array, targets: Plain, out: Array) -> None:
    """out[targets[i]] = column[i]."""
    for i in range(len(targets)):
        out[targets[i]] = column[i]


@kernel
def gradients(slopes: Array, arguments: Plain, forms: Array, targets: Plain, out: Array) -> None:
    """out [target, parameter] at targets [i] = the sum over k of slopes [k, i] times forms [arguments [k, i]]."""
    for i in range(len(targets)):
        for parameter in range(out.shape[1]):
            total = like(out, 0.0)
            for k in range(len(slopes)):
                total += slopes[k, i] * forms[arguments[k, i], parameter]
            out[targets[i], parameter] = total

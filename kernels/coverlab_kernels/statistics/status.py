"""Why a replicate has no result. Kernels carry these as doubles; results store the names."""

from coverlab_kernels.simd.jit import inline
from coverlab_kernels.simd.lanes import where
from coverlab_kernels.simd.types import Lanes, Operand

NAMES = (
    "ok",
    "boundary",
    "invalid_data",
    "rank_deficient",
    "separated",
    "no_maximum",
    "not_converged",
    "leverage_one",
    "not_estimable",
    "no_limit",
    "degenerate",
    "missing",
    "error",
)
(
    OK,
    BOUNDARY,  # the last one that comes with a result
    INVALID_DATA,
    RANK_DEFICIENT,
    SEPARATED,
    NO_MAXIMUM,
    NOT_CONVERGED,
    LEVERAGE_ONE,
    NOT_ESTIMABLE,
    NO_LIMIT,
    DEGENERATE,
    MISSING,  # from another program's table
    ERROR,  # in the user's code; the codes above it stand for its messages
) = map(float, range(len(NAMES)))


@inline
def flag(status: Lanes, failed: Lanes, reason: Operand) -> Lanes:
    """Give a reason to the lanes that failed, unless they have one."""
    return where(failed & (status <= BOUNDARY), reason, status)

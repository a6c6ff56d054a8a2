"""The three ways to compile a function, and the options that they share."""

from numba import njit

# No fastmath: it breaks NaN tests and lets the bits depend on the vector width. A helper inherits these options from
# its first caller, so they are set here alone. Without the runtime (`_nrt`) a kernel cannot allocate or count
# references.
OPTIONS = {"error_model": "numpy", "fastmath": False, "_nrt": False}

kernel = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)
"""What a tape can call. Each of its arrays has a shape, as `simd.types` describes."""
routine = kernel
"""What only compiled code calls."""
inline = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **OPTIONS)
"""A routine that is copied into each caller."""

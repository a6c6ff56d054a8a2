"""The arithmetic of coverlab: Numba kernels that work on one replicate per SIMD lane."""

"""Vectors of lanes, and blocks of rows: the primitives that all kernels are written in.

This is the only arithmetic that depends on the target. `gpu/warp.py` has a GPU's versions of them.
"""

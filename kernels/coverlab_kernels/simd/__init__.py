"""Vectors of lanes, and blocks of rows: the primitives that all kernels are written in.

This is the only arithmetic that depends on the target. Another back end would give its own versions of these.
"""

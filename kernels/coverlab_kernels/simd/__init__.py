"""Vectors of lanes, and blocks of rows."""

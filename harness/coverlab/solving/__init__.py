"""Finds the values that `solve` asks for: on the population, or by simulation."""

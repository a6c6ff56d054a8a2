"""Entropy and divergence."""

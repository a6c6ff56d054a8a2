"""Fits, variances, resamples, intervals and tallies."""

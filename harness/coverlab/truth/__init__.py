"""What an estimator tends to: its computed truth, the checks on that, and large-sample theory."""

LIMITS_BY_SAMPLING = "limits by sampling"
"""In a memory of truths: the count of those that were found so."""

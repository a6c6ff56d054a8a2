"""What an estimator tends to: its computed truth, the checks on that, and large-sample theory."""

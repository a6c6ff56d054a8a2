"""The population behind a study: its computed truth, the checks on that, and large-sample theory."""

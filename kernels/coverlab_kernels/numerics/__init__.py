"""Elementary and special functions, linear algebra and sorting."""

"""Every method, family, criterion and test, with the NumPy, SciPy or statsmodels that does the same work."""

"""What is estimated and how: families, fits, statistics and the choice among models."""

"""What is fitted: formulas, families and targets, and their fits on a tape."""

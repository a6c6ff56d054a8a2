"""From estimates to standard errors and intervals: variances, resampling schemes and the ways to use them."""

"""Which sums to believe, and which devices."""

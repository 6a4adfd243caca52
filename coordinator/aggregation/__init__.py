"""From cohort sums to a new model."""

"""From the files that operators save to a series of readings."""

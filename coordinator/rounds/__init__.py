"""A job's rounds: seating, secure sums, new versions and promotion. No I/O."""

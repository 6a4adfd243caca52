"""Lockstep groups on the device: work that waits for the other members, without holding a thread."""

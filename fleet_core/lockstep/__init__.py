"""Lockstep groups: fixed members, who exchange masked sums in the middle of their work."""

"""The coordinator's part in lockstep groups: it seats the members, and adds what it cannot read."""

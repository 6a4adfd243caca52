"""Replaces the agent with a signed release, and goes back if that does not work."""

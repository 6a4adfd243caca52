"""Simulated trips and cellular traces on real roads, for when no operator's records are at hand."""

"""Reads GTFS feeds into arrays."""

"""Runs a whole federation on one machine, with real agents, a real coordinator and a real broker."""

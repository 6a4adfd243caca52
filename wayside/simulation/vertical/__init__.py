"""Simulates vertical learning, with a process for each party."""

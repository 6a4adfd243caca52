"""Simulates the traffic task: a road network's sensors, shared out among devices."""

"""Simulates a task on people's records, as a rule with one device for each person."""

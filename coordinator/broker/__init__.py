"""Mosquitto: its configuration, and keeping it in step with the fleet."""

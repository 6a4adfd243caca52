"""Carries an endpoint's frames over MQTT."""

"""Writes a kit and its first-boot hook into a Raspberry Pi OS image, onto its boot partition, or to a card."""

"""Vertical learning: what operators, middle servers and the cloud agree on, and their cryptography."""

"""Slow, lossy and broken networks, made by a proxy on loopback."""

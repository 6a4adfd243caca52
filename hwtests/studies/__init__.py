"""Experiments behind the figures in the docs. Each runs with `python -m`."""

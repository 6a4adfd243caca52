"""Simulated people on real streets, and the GPS files that their loggers write."""

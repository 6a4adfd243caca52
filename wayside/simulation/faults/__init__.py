"""Faulty and hostile devices for a simulation. They wrap real ones, which know nothing of this."""

"""Compiled loops on the path of every update: pruning, clipping, rounding, noise, packing, robust means."""

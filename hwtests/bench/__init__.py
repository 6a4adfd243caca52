"""Benchmarks, each beside its fastest peer in the same run."""

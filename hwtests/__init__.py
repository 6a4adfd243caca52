"""Drives the product from outside: benchmarks and fault tests."""

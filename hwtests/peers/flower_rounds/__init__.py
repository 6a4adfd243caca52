"""Flower's side of `bench rounds`, run in the peers' environment, and the model and records that both sides use."""

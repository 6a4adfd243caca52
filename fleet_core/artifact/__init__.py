"""The artifact: a model's whole training step as data, on disk and on the wire."""

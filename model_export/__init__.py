"""PyTorch models and the exporter. The only package that imports torch."""

"""Trains and runs artifacts on stock onnxruntime."""

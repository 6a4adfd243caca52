"""Turns a PyTorch module and its loss into an artifact."""

from model_export.exporter.assembly import export

__all__ = ["export"]

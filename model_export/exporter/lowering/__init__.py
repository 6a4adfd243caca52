"""How each of PyTorch's core operators is written in ONNX. Importing a module here adds its rules."""

from model_export.exporter.lowering import algebra, elementwise, indexing, shapes
from model_export.exporter.lowering.rules import RULES, Traced

__all__ = ["RULES", "Traced", "algebra", "elementwise", "indexing", "shapes"]

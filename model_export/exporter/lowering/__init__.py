"""How each of PyTorch's core operators is written in ONNX. Importing a module here adds its rules."""

from model_export.exporter.lowering import algebra, elementwise, indexing, shapes
from model_export.exporter.lowering.rules import RULES, Traced

# PyTorch's decompositions sometimes call these primitives, which mean what their namesakes do.
RULES.update({f"prims.{name}": RULES[name] for name in ("add", "sub", "mul", "div", "sum", "where", "rsqrt")})

__all__ = ["RULES", "Traced", "algebra", "elementwise", "indexing", "shapes"]

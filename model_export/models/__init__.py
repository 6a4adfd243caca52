"""The built-in models, one module per task."""

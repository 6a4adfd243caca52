"""The classic onnxruntime-training set, for native Android and iOS apps."""

"""A converter for each ONNX operator."""

"""All that serving needs, on NumPy, pydantic and ONNX Runtime alone."""

"""Rules, search and a loaded release, on NumPy, pydantic and ONNX Runtime alone."""

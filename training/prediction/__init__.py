"""Runs a finished model on new texts, from a Hugging Face folder or from an ONNX export."""

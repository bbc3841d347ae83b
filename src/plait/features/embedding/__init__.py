"""Scores from the states of a frozen transformer, which runs on ONNX Runtime."""

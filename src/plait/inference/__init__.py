"""Inference algorithms, one a file."""

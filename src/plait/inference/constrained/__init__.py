"""Inference in a chain or a segmentation under constraints on how often, and in what order, its fields occur."""

"""Factors: one a file or folder, its class and then its kernels."""

"""Sparse features: strings become 64-bit hashes, and templates combine them."""

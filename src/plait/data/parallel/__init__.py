"""Sentences with their translations, and the links between them."""

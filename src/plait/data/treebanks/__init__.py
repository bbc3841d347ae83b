"""Columns of words, CoNLL-U and Penn brackets."""

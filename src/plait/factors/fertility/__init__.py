"""Counts of Booleans: their classes, then their kernels."""

from plait.factors.fertility.structure import AtMostOne, ExactlyOne, Fertility

__all__ = ["AtMostOne", "ExactlyOne", "Fertility"]

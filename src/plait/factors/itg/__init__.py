"""Inversion transduction grammars: their class, their rules and their kernels."""

from plait.factors.itg.structure import ITG

__all__ = ["ITG"]

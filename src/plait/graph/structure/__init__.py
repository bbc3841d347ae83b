"""The base class of structures, and the defaults that it builds on a subclass's sums and maxima."""

from plait.graph.structure.base import Solution, Structure, Wanted

__all__ = ["Solution", "Structure", "Wanted"]

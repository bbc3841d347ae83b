"""Tables: their class, then their kernels."""

from plait.factors.table.factor import Table

__all__ = ["Table"]

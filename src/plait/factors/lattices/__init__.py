"""Structures whose configurations are paths through a lattice. They use only the public protocol."""

from plait.factors.lattices.ctc import CTC as CTC
from plait.factors.lattices.edit_alignment import EditAlignment as EditAlignment

"""What a structure is written with. The manual's "Writing a structure" explains each name."""

from plait.graph.arrays import as_integers, as_length_pairs, as_lengths, as_scores, require_range, require_shape
from plait.graph.circuit import Circuit
from plait.graph.factor import Summary
from plait.graph.structure import Solution, Structure, Wanted
from plait.graph.structure.outputs import output, output_method
from plait.graph.variables import Booleans, Variables
from plait.kernels import Bools, Floats, Ints, kernel
from plait.kernels.elementary import exp, log
from plait.kernels.threads import spread

__all__ = [
    "Booleans",
    "Bools",
    "Circuit",
    "Floats",
    "Ints",
    "Solution",
    "Structure",
    "Summary",
    "Variables",
    "Wanted",
    "as_integers",
    "as_length_pairs",
    "as_lengths",
    "as_scores",
    "exp",
    "kernel",
    "log",
    "output",
    "output_method",
    "require_range",
    "require_shape",
    "spread",
]

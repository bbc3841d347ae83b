"""Naming the score arrays of a graph or a structure, so that a derivative can be taken with respect to each."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from plait.graph.arrays import finite_part
from plait.graph.factor import Factor
from plait.graph.values import Values
from plait.graph.variables import Variables
from plait.kernels import Floats


class Port(NamedTuple):
    """An array of scores: the unary scores of variables, or one of a factor's own."""

    part: Variables | Factor
    name: str = "scores"

    @property
    def view(self) -> Variables | None:
        return self.part if isinstance(self.part, Variables) else self.part.variables_named(self.name)


Directions = Sequence[tuple[Port, Floats]]


class Derivatives(Protocol):
    """Of the sum of the items' log Z times `weights`."""

    def gradients(self, ports: Sequence[Port], weights: Floats) -> list[Floats]:
        """Arrays that nothing else holds."""

    def changes(self, directions: Directions, ports: Sequence[Port], weights: Floats) -> tuple[Floats, list[Floats]]:
        """The rates at which each item's log Z, and the `gradients`, change as the scores move in these directions."""


class Unrolled(Protocol):
    """The rounds that an algorithm ran, as a function of the scores."""

    def gradients(self, of: Port | None, upstream: Floats, ports: Sequence[Port]) -> list[Floats]:
        """Of the sum of `upstream` times the marginals of `of`, or for None times log Z."""


def scores_at(ports: Sequence[Port]) -> Directions:
    """As a direction, in which what is forbidden does not move."""
    scores = [getattr(port.part, port.name) if port.view is None else port.view.scores for port in ports]
    return [(port, finite_part(array)) for port, array in zip(ports, scores)]


def split_directions(directions: Directions, of_states: Values) -> dict[Port, Floats]:
    """Add the direction of every state's score to `of_states`, and return that of each of the factors' own arrays."""
    of_factors = dict[Port, Floats]()
    for port, direction in directions:
        if (view := port.view) is not None:
            np.add.at(view.present(of_states[view.block]), view.rows[view.mask], direction[view.mask])
        else:
            of_factors[port] = of_factors.get(port, 0.0) + direction
    return of_factors

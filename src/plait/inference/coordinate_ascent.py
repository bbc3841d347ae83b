"""The loop that mean field and ICM share: improve one component at a time, holding the others fixed."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from plait.graph.arrays import as_integers, require_range, require_shape
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Result
from plait.graph.structure import Structure
from plait.graph.tensors import plain
from plait.graph.values import Values, of_items
from plait.graph.variables import Variables
from plait.inference.components import Component, components
from plait.inference.feasible import find_feasible
from plait.kernels import Bools, Floats, Ints, kernel
from plait.kernels.compiler.memory import flat
from plait.kernels.compiler.reductions import largest
from plait.kernels.logspace import copy_into

Start = Result | Mapping[Variables | Structure, ArrayLike] | None


class CoordinateAscent:
    """`marginals` holds each component's distribution, and `fields` the scores that it was last updated with.

    A `hard` update puts all of a component's mass on its best configuration.
    """

    def __init__(self, graph: FactorGraph, hard: bool, init: Start, clusters: Sequence[Bools] = ()) -> None:
        self.graph, self.hard = graph, hard
        colour = partial(components, graph, "icm" if hard else "mean field", clusters)
        self.components = colour() if clusters else graph._once("components", colour)
        self.fields, self.marginals = graph.unary.copy(), graph.unary.zeros()
        self.feasible = np.ones(graph.items, dtype=bool)
        self.converged = np.zeros(graph.items, dtype=bool)
        self.iterations = np.zeros(graph.items, dtype=np.int64)
        for component in self.components:
            self._respond(component, self.feasible)
        if init is not None:
            start_from(init, self.marginals)

    def run(self, max_iterations: int, tolerance: float, periods: Mapping[Factor, int]) -> None:
        self._iterate(self.feasible.copy(), max_iterations, tolerance, periods)
        # Hard zeros can leave a component with no state. From a feasible assignment that cannot happen again.
        if not self.feasible.all():
            sparse = [factor for factor in self.graph.factors if not factor.is_dense]
            one_hot, restarted = find_feasible(self.graph._with(sparse), ~self.feasible)
            self.marginals.assign(one_hot, restarted)
            self.feasible |= restarted
            self.iterations[restarted] = 0
            self._iterate(restarted, max_iterations, tolerance, periods)

    def due(self, iteration: int, periods: Mapping[Factor, int]) -> list[Component]:
        resting = {factor for factor, period in periods.items() if iteration % period}
        return [component for component in self.components if component.structure not in resting]

    def _iterate(self, active: Bools, max_iterations: int, tolerance: float, periods: Mapping[Factor, int]) -> None:
        before = self.marginals.copy()
        for iteration in range(max_iterations):
            if not active.any():
                break
            self.iterations[active] += 1
            due = self.due(iteration, periods)
            for component in due:
                for block, rows in of_items(component.members, active).items():
                    _copy_rows(self.graph.unary[block], rows, self.fields[block])
                component.add_inputs(self.marginals, self.fields, active)
                self.feasible &= ~active | (self._respond(component, active) > -np.inf)
                active = active & self.feasible
            settled = self._largest_change(before) <= tolerance
            if len(due) == len(self.components):
                self.converged |= active & settled
                active = active & ~settled

    def _respond(self, component: Component, items: Bools) -> Floats:
        """Set the component to the best response to its fields. The result is -inf where it has no state."""
        if component.cluster:
            return component.cluster.solve(self.fields, self.marginals, items).log_z
        if component.structure is None:
            respond = self.fields.maximise if self.hard else self.fields.normalise
            return respond(of_items(component.members, items), self.marginals)
        structure, chosen = component.structure, np.flatnonzero(items)
        incoming = self.fields.get(structure.all_variables)
        if self.hard:
            total, states = structure.maximise(incoming)
            marginals = structure.all_variables.one_hot(states)
        else:
            total, marginals, _ = structure.solve(incoming, items.astype(np.float64), "marginals")
        self.marginals.set(structure.all_variables, marginals, chosen)
        return total

    def _largest_change(self, before: Values) -> Floats:
        """It also brings `before` up to date."""
        change = np.zeros(self.graph.items)
        for block in self.graph.blocks:
            _track(self.marginals.by_item(block), before.by_item(block), change)
        return change


@kernel
def _copy_rows(source: Floats, rows: Ints, target: Floats) -> None:
    for row in rows:
        copy_into(source[row], target[row])


@kernel
def _track(marginals: Floats, before: Floats, change: Floats) -> None:
    gaps = np.empty(1024)
    for item in range(len(change)):
        now, old = flat(marginals[item]), flat(before[item])
        for first in range(0, len(now), len(gaps)):
            new, last = now[first : first + len(gaps)], old[first : first + len(gaps)]
            for i in range(len(new)):
                gaps[i], last[i] = abs(new[i] - last[i]), new[i]
            change[item] = max(change[item], largest(gaps[: len(new)]))


def start_from(init: Result | Mapping[Variables | Structure, ArrayLike], marginals: Values) -> None:
    init = getattr(init, "_arrays", init)  # a result in tensors wraps one in NumPy
    if isinstance(init, Result):
        before, now = ([(block.shape, block.states) for block in values.starts] for values in (init._values, marginals))
        if before != now:
            raise ValueError("`init` comes from a graph with other variables")
        marginals.assign(marginals.like(init._values.flat), init._feasible)
        return
    if not isinstance(init, Mapping):
        raise TypeError("`init` takes an earlier result, or a dict from variables to their states or marginals")
    for part, given in init.items():
        view = part.all_variables if isinstance(part, Structure) else part
        array = part.states_of(given) if isinstance(part, Structure) else np.asarray(plain(given))
        if view.block.boolean and array.dtype.kind == "f":
            array = np.stack([1.0 - array, array], axis=-1)
        if array.shape == view.shape:
            states = as_integers(np.where(view.mask, array, -1), "init")
            require_range(states, "init", -1, view.states - 1)
            marginals[view.block][view.rows[states >= 0]] = view.one_hot(states)[states >= 0]
        else:
            require_shape(array, "init", (*view.shape, view.states))
            live = array[view.mask]
            if not ((live >= 0).all() and np.allclose(live.sum(axis=-1), 1.0, atol=1e-3)):
                raise ValueError("the marginals in `init` must be probabilities that sum to 1 for each variable")
            marginals[view.block][view.rows[view.mask]] = live

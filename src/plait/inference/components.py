"""The order of updates for coordinate ascent: each structure and cluster, then other variables colour by colour."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from plait.graph.factor import LocalFactor
from plait.graph.factor_graph import FactorGraph
from plait.graph.structure import Structure
from plait.graph.values import Selection, Values
from plait.graph.variables import Kind
from plait.inference.clusters import Cluster
from plait.kernels import Bools, Ints, kernel


class Component(NamedTuple):
    """Variables that can be updated together, because no local factor touches two of them."""

    structure: Structure | None
    members: Selection
    inputs: list[tuple[LocalFactor, int, Ints]]  # the factor rows that touch a member, and in which slot
    cluster: Cluster | None = None  # which has any factor rows that touch two members

    def add_inputs(self, marginals: Values, fields: Values, items: Bools) -> None:
        """Add to the members' `fields` the expected scores of the factors that cross to other components."""
        for factor, slot, rows in self.inputs:
            wanted = rows if items.all() else rows[items[factor.row_items[rows]]]
            factor.add_expected_scores(marginals, fields, slot, wanted)


def component_of(graph: FactorGraph, structure: Structure | None, is_member: Bools) -> Component:
    """The component of the variables whose numbers are marked in `is_member`."""
    marked = graph.by_block(is_member)
    members: Selection = {block: np.flatnonzero(marks) for block, marks in marked.items() if marks.any()}
    inputs = [
        (factor, slot, np.flatnonzero(marked[view.block][factor.members[slot]]))
        for factor in graph.local_factors
        for slot, view in enumerate(factor.scope)
        if view.block in members
    ]
    return Component(structure, members, [entry for entry in inputs if len(entry[2])])


def _of_cluster(graph: FactorGraph, is_member: Bools) -> Component:
    cluster, (_, members, inputs, _) = Cluster(graph, is_member), component_of(graph, None, is_member)
    crossing = [(factor, slot, np.setdiff1d(rows, cluster.rows.get(factor, rows[:0]))) for factor, slot, rows in inputs]
    return Component(None, members, crossing, cluster)


def structure_owners(graph: FactorGraph, advice: str) -> Ints:
    """For each variable's number, the index of the one structure that has it, or -1."""
    owners = np.full(graph.variable_count, -1)
    for index, structure in enumerate(graph.structures):
        is_member = graph.marked([structure])
        if (owners[is_member] >= 0).any():
            raise ValueError(f"two structures share variables, and {advice}")
        owners[is_member] = index
    return owners


def components(graph: FactorGraph, algorithm: str, clusters: Sequence[Bools] = ()) -> list[Component]:
    advice = f"{algorithm} cannot treat them as independent components; use belief_propagation"
    owners = structure_owners(graph, advice)
    for index, is_member in enumerate(clusters, len(graph.structures)):
        owners[is_member] = index
    colours = np.where((owners < 0) & graph.is_live, 0, -1)
    if len(pairs := _free_neighbours(graph, owners, bool(clusters), advice)):
        _colour(pairs[np.argsort(pairs[:, 1], kind="stable")], colours)
    return [
        *(component_of(graph, structure, owners == index) for index, structure in enumerate(graph.structures)),
        *(_of_cluster(graph, is_member) for is_member in clusters),
        *(component_of(graph, None, colours == colour) for colour in range(colours.max(initial=-1) + 1)),
    ]


def _free_neighbours(graph: FactorGraph, owners: Ints, has_clusters: bool, advice: str) -> Ints:
    """The pairs (earlier, later) of variables with no owner that a factor joins. It may not join two with one owner."""
    neighbours: list[Ints] = [np.empty((0, 2), dtype=np.int64)]
    for factor in graph.local_factors:
        numbers = graph.numbers(factor)
        moments = [view for view in factor.scope if view.block.kind is Kind.MOMENTS]
        if len(moments) > 1 or (moments and len(factor.scope) > 2):
            raise ValueError("a table may join a GaussianChain's moments only to one discrete variable")
        if has_clusters:
            of_slots = owners[numbers]
            within_cluster = (of_slots == of_slots[:, :1]).all(axis=1) & (of_slots[:, 0] >= len(graph.structures))
            numbers = numbers[~within_cluster]
        for earlier, later in combinations(range(len(factor.scope)), 2):
            first, second = owners[numbers[:, earlier]], owners[numbers[:, later]]
            if ((first == second) & (first >= 0)).any():
                kind = "cluster and one outside it" if has_clusters else "structure"
                raise ValueError(f"a {type(factor).__name__} joins two variables of one {kind}, and {advice}")
            neighbours.append(numbers[(first < 0) & (second < 0)][:, [earlier, later]])
    return np.sort(np.concatenate(neighbours), axis=1)


@kernel
def _colour(pairs: Ints, colours: Ints) -> None:
    """Give each variable, in order, the first colour that no earlier neighbour has. `pairs` are (earlier, later)."""
    taken_for = np.full(len(colours) + 1, -1)
    for edge in range(len(pairs)):
        variable = pairs[edge, 1]
        taken_for[colours[pairs[edge, 0]]] = variable
        while taken_for[colours[variable]] == variable:
            colours[variable] += 1

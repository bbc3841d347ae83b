"""Clusters for mean field: sets of variables that keep their dependencies, each solved by a junction tree."""

from collections.abc import Sequence

import numpy as np

from plait.graph.factor import LocalFactor, Summary
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Estimate
from plait.graph.structure import Structure
from plait.graph.values import Selection, Values, of_items
from plait.graph.variables import Variables
from plait.inference.junction_tree import JunctionTree
from plait.kernels import Bools, Floats, Ints

Clusters = Sequence[Variables | Structure | Sequence[Variables | Structure]]
_MEMORY_LIMIT = 2**30


def read_clusters(graph: FactorGraph, clusters: Clusters) -> tuple[list[Bools], list[Structure]]:
    """Each cluster's variables, marked by number; and the chains that must be tables for it."""
    if not isinstance(clusters, list | tuple):
        raise TypeError("clusters is a list, each entry of which is variables, a structure, or a list of those")
    # A structure with no tables is a cluster already.
    listed = (cluster for cluster in clusters if not isinstance(cluster, Structure) or cluster._defines("as_tables"))
    marks = [graph.marked(cluster if isinstance(cluster, list | tuple) else [cluster]) for cluster in listed]
    if not marks:
        return [], []
    if ((counts := np.sum(marks, axis=0)) > 1).any():
        raise ValueError("two clusters share a variable")
    touched = [structure for structure in graph.structures if counts[graph.marked([structure])].any()]
    for structure in touched:
        if not structure._defines("as_tables"):
            name = type(structure).__name__
            raise ValueError(f"a {name} is a cluster by itself, and no other can have its variables")
    return marks, touched


class Cluster:
    """It keeps the factor rows that lie wholly within it."""

    def __init__(self, graph: FactorGraph, is_member: Bools) -> None:
        sparse = (factor for factor in graph.local_factors if not factor.is_dense)
        inside = {factor: is_member[graph.numbers(factor)].all(axis=1) for factor in sparse}
        self.rows = {factor: np.flatnonzero(is_inside) for factor, is_inside in inside.items() if is_inside.any()}
        self.tree, is_single = JunctionTree(graph, list(self.rows), _MEMORY_LIMIT, self.rows), is_member.copy()
        for factor, rows in self.rows.items():
            is_single[graph.numbers(factor)[rows]] = False
        self.singles: Selection = {block: np.flatnonzero(marks) for block, marks in graph.by_block(is_single).items()}

    def solve(self, fields: Values, marginals: Values, items: Bools, weights: Floats | None = None) -> Estimate:
        weights = np.zeros(len(items)) if weights is None else weights
        log_z, gradients = self.tree.under(fields).solve(weights, marginals, np.flatnonzero(items))
        return Estimate(log_z + fields.normalise(of_items(self.singles, items), marginals), gradients)


def with_joint_rows(
    factor: LocalFactor, terms: Summary, rows: Ints, counts: Floats, marginals: Values, weights: Floats
) -> Summary:
    """`terms` took the variables of these rows as independent, but a cluster's log Z has them, with these counts."""
    products = weights[factor.row_items[rows]]
    for view, members in zip(factor.scope, factor.members):
        products = np.einsum("r...,rk->r...k", products, marginals[view.block][members[rows]])
    terms.by_row[rows] = 0.0
    return Summary(terms.by_row, {"scores": terms.gradients["scores"] - factor.gradient_from(rows, products) + counts})

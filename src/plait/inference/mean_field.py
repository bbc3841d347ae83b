"""Mean field: naive over single variables, and structured where the graph holds structures (Saul and Jordan 1996).

    q_c(y_c) ∝ exp( own scores of c + Σ_f E_{q without c}[ log φ_f ] )            for each component c in turn

Each step maximises the ELBO, E_q[score] + Σ_c H(q_c), over one component, so the ELBO never falls.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from plait.graph.algorithm import algorithm
from plait.graph.factor import Factor, Summary
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.ports import Unrolled
from plait.graph.posterior import Estimate, IndependentPart, Posterior
from plait.graph.values import Selection
from plait.graph.variables import Kind
from plait.inference.alone import Alone
from plait.inference.clusters import Clusters, read_clusters, with_joint_rows
from plait.inference.coordinate_ascent import CoordinateAscent, Start
from plait.inference.least_risk import decode_together
from plait.inference.settings import check_stopping, periods
from plait.kernels import Floats


@algorithm
def mean_field(
    graph: FactorGraph,
    max_iterations: int = 100,
    tolerance: float = 1e-6,
    init: Start = None,
    every: Mapping[Factor, int] | None = None,
    clusters: Clusters = (),
) -> Posterior:
    """The best product of independent components that coordinate ascent finds, and its ELBO, a lower bound on log Z.

    The components are the graph's structures, in order, then the `clusters`, and then the remaining single variables. A
    chain counts as its tables if a factor touches it twice, or another structure or a cluster has variables of it.

    Args:
        tolerance: an item has converged when an iteration that updates every component moves no marginal by more.
        init: an earlier result, or a dict from variables to their marginals or states. By default each component
            starts from its own scores alone.
        every: `{structure: n}` updates a slow structure only in iterations 1, n + 1, 2n + 1, ...
        clusters: each is variables, a chain, or a list of those. The factors within one are solved exactly.

    Returns:
        A `Posterior`, whose `log_partition`, `converged` and `iterations` are (B,).

    Raises:
        ValueError: a setting is out of range; a structure other than a chain is shared or touched twice by a factor;
            or clusters overlap, or a factor has two variables in one and a third outside.

    Example:
        >>> y = plait.Variables(np.zeros((1, 2, 2)))
        >>> pair = plait.FactorGraph(plait.Table(np.log([[2, 5], [2, 1]]), y[:, 0], y[:, 1]))
        >>> plait.mean_field(pair).marginals(y)[0, :, 0].round(2)
        array([0.73, 0.38])
    """
    graph = as_graph(graph, takes=Kind.MOMENTS)
    check_stopping(max_iterations, tolerance)
    period = periods(graph, every)
    marks, split = read_clusters(graph, clusters)
    graph = graph._untangled(also=split)
    state = CoordinateAscent(graph, hard=False, init=init, clusters=marks)
    state.run(max_iterations, tolerance, period)

    def unroll() -> Unrolled:
        from plait.inference.unrolled.mean_field import MeanFieldRounds

        return MeanFieldRounds(state, init, period)

    is_discrete = all(block.kind is Kind.DISCRETE for block in graph.blocks)
    return Posterior(
        graph,
        state.marginals,
        state.feasible,
        state.converged,
        state.iterations,
        partial(_elbo, state),
        decoder=decode_together,
        incoming=lambda structure: state.fields.get(structure.all_variables),
        factorisation=partial(_factorisation, state) if is_discrete else None,
        unroll=unroll if is_discrete else None,
    )


def _factorisation(state: CoordinateAscent) -> tuple[Selection, list[IndependentPart]]:
    graph, fields, is_single = state.graph, state.fields, np.zeros(state.graph.variable_count, dtype=bool)
    parts, marks = list[IndependentPart](), graph.by_block(is_single)
    for structure, members, _, cluster in state.components:
        if structure:
            parts.append(Alone(graph, structure, fields.get(structure.all_variables)))
            continue
        parts += [cluster.tree.under(fields)] if cluster else []
        for block, rows in (cluster.singles if cluster else members).items():
            marks[block][rows] = True
    return {block: np.flatnonzero(marks[block]) for block in graph.blocks}, parts


def _elbo(state: CoordinateAscent, weights: Floats) -> Estimate:
    """A component's entropy plus its expected own score is its log Z, less the expectation of what was added to it."""
    graph, fields, marginals = state.graph, state.fields, state.marginals
    added = fields.zeros()
    np.subtract(fields.flat, graph.unary.flat, out=added.flat, where=marginals.flat != 0)
    total = -marginals.expect(added)

    terms: dict[Factor, Summary] = {factor: factor.expected_terms(marginals, weights) for factor in graph.local_factors}
    for structure, members, _, cluster in state.components:
        if cluster:
            log_z, counts = cluster.solve(fields, added, state.feasible, weights)
            total += log_z
            for factor, rows in cluster.rows.items():
                joint = counts[factor]["scores"]
                terms[factor] = with_joint_rows(factor, terms[factor], rows, joint, marginals, weights)
        elif structure is None:
            total += fields.normalise(members, out=added)
        else:
            terms[structure] = structure.solve(fields.get(structure.all_variables), weights).summary
    return Estimate.from_terms(total, terms)

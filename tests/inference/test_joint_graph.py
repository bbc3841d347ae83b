"""Mean field on two span trees, an ITG and the factors across them, against every joint configuration."""

import numpy as np
import pytest
from oracle import all_derivations, all_labelled_trees, bispans_of
from scipy.special import logsumexp

import plait
from plait.inference.coordinate_ascent import CoordinateAscent
from plait.inference.mean_field import _elbo


@pytest.mark.parametrize("lengths", [(1, 1), (1, 3), (2, 2), (3, 2), (3, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_the_elbo_rises_with_each_update_and_stays_under_log_z(lengths, seed):
    rng, bispans = np.random.default_rng(seed), np.array(bispans_of(*lengths))
    nodes, links = [rng.normal(size=(n, n, 2)) for n in lengths], rng.normal(size=lengths)
    own, sync = rng.normal(size=len(bispans)), 2 * rng.normal(size=(len(bispans), 2, 2))

    used = np.array([[tuple(bispan) in derivation for bispan in bispans] for derivation in all_derivations(*lengths)])
    is_link = (bispans[:, ::2] == bispans[:, 1::2]).all(axis=1)
    on = [np.array(all_labelled_trees(n, 2))[..., None] == np.arange(2) for n in lengths]
    over = [spans[:, bispans[:, 2 * side], bispans[:, 2 * side + 1]] for side, spans in enumerate(on)]
    totals = np.einsum("db,sbx,tby,bxy->dst", used * 1.0, *over, sync, optimize=True)
    totals += (used @ (own + is_link * links[*bispans[:, ::2].T]))[:, None, None]
    totals += (on[0] * nodes[0]).sum(axis=(1, 2, 3))[:, None] + (on[1] * nodes[1]).sum(axis=(1, 2, 3))

    source, target = (plait.SpanTree(scores[None]) for scores in nodes)
    itg = plait.ITG(links[None], bispans=bispans[None], bispan_scores=own[None])
    members = itg.bispan_variables[..., None, None], source.variables[:, *bispans.T[:2], :, None]
    graph = plait.FactorGraph(
        source, target, itg, plait.AllOn(sync[None], *members, target.variables[:, *bispans.T[2:], None])
    )
    state, bounds = CoordinateAscent(graph, hard=False, init=None), []
    components = state.components
    for component in components * 4:
        state.components, state.converged[:] = [component], False
        state.run(1, 0.0, dict.fromkeys(graph.factors, 1))
        state.components = components
        bounds.append(_elbo(state, np.ones(1)).log_z[0])
    bounds.append(plait.mean_field(graph).log_partition[0])
    assert (np.diff(bounds) > -1e-9).all()
    assert bounds[-1] <= logsumexp(totals) + 1e-9
    assert plait.mean_field(graph, every={itg: 3}).log_partition[0] <= logsumexp(totals) + 1e-9

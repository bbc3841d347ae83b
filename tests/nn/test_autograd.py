import subprocess
import sys

import numpy as np
import pytest
import torch
from oracle import bispans_of
from torch.autograd import forward_ad, functional, gradcheck, gradgradcheck
from torch.testing import assert_close

import plait

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


class AllEqual(plait.Structure):
    def sum_over(self, scores):
        log_z = np.logaddexp.reduce(totals := scores.sum(axis=1), axis=1)
        return log_z, np.broadcast_to(np.exp(totals - log_z[:, None])[:, None], scores.shape)

    def max_over(self, scores):
        return scores.sum(axis=1).max(axis=1), scores.sum(axis=1).argmax(axis=1)[:, None].repeat(scores.shape[1], 1)


STRUCTURES = {
    "chain": (lambda s, t: plait.Chain(s, t, torch.tensor([3, 2], device=s.device)), [(2, 3, 2), (2, 2)]),
    "chain over variables": (lambda s, t: plait.Chain(plait.Variables(s)[:, 1:], t), [(2, 3, 2), (2, 1, 2, 2)]),
    "spanning": (lambda s: plait.DependencyTree(s, [3, 2]), [(2, 4, 4)]),
    "projective": (lambda s: plait.DependencyTree(s, projective=True), [(2, 4, 4)]),
    "spans": (lambda s: plait.SpanTree(s, [3, 2]), [(2, 3, 3, 2)]),
    "grammar": (lambda s, r, top: plait.CFG(s, r, [3, 2], top), [(2, 3, 3, 2), (2, 2, 2), (2,)]),
    "itg": (lambda s: plait.ITG(s), [(2, 2, 3)]),
    "bispans": (lambda s, b: plait.ITG(s, None, [bispans_of(2, 2)] * 2, b), [(2, 2, 2), (2, 9)]),
    "fertility": (lambda s, c: plait.Fertility(s, c), [(2, 2, 3), (3,)]),
    "open-ended": (lambda s, c: plait.Fertility(s, c, 1, True), [(2, 3, 2), (2, 1, 2)]),
    "several roots": (lambda s: plait.DependencyTree(s, [3, 1], single_root=False), [(2, 4, 4)]),
    "sparse grammar": (lambda s, r: plait.CFG(s, r, rules=[[1, 0, 1], [0, 1, 1], [1, 1, 1]]), [(2, 3, 3, 2), (2, 3)]),
    "segments": (lambda s, t: plait.SemiMarkov(s, t, [3, 2]), [(2, 3, 2, 2), (2, 2)]),
    "ends": (lambda s, t, a, z: plait.Chain(s, t, [3, 1], a, z), [(2, 3, 2), (2, 2), (2,), (2, 2)]),
    "labelled": (lambda s: plait.DependencyTree(s, [2, 1]), [(2, 3, 3, 2)]),
    "edits": (lambda s, d, i: plait.EditAlignment(s, d, i, [[2, 3], [1, 2]]), [(2, 2, 3), (2, 2), (2, 3)]),
    "ctc": (lambda s: plait.CTC(s, [[1, 1], [2, 0]], [4, 2], [2, 1]), [(2, 4, 3)]),
    "a user's": (AllEqual, [(2, 3, 2)]),
}


def leaves(shapes, dtype=torch.float64, device="cpu"):
    torch.manual_seed(0)
    return [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scale", [1, 30])
@pytest.mark.parametrize("name", STRUCTURES)
def test_every_result_of_a_structure_has_gradients(name, scale, device):
    build, shapes = STRUCTURES[name]
    inputs = [(scale * each).detach().requires_grad_() for each in leaves(shapes, device=device)]
    best = build(*inputs).argmax
    assert (best.dtype, best.device.type) == (torch.int64, device)

    def results(*scores):
        structure = build(*scores)
        marginals = [getattr(structure, each) for each in structure.score_arrays.values()]
        return structure.log_partition, structure.entropy, structure.log_prob(best), *marginals

    assert gradcheck(results, inputs, fast_mode=scale > 1)
    assert gradgradcheck(lambda *scores: build(*scores).log_partition, inputs, fast_mode=scale > 1)


@pytest.mark.parametrize("name", STRUCTURES)
def test_divergences_expectations_and_the_k_best_have_gradients(name):
    build, shapes = STRUCTURES[name]
    inputs = leaves([*shapes, *shapes, build(*leaves(shapes)).marginals.shape])

    def results(*scores):
        p, q = build(*scores[: len(shapes)]), build(*scores[len(shapes) : -1])
        return p.kl(q), p.cross_entropy(q), p.expectation(scores[-1]), p.top_k(2)[1][0]

    assert gradcheck(results, inputs, fast_mode=True)


def test_one_side_of_a_divergence_may_be_numpy():
    scores, transition = leaves([(2, 3, 2), (2, 2)])
    fixed = plait.Chain(np.arange(12.0).reshape(2, 3, 2) % 5, np.eye(2))
    assert gradcheck(lambda *own: (fixed.kl(plait.Chain(*own)), plait.Chain(*own).kl(fixed)), [scores, transition])
    assert gradcheck(lambda own, steps: fixed.expectation(own, transition=steps), [scores, transition])


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_raises():
    [scores] = leaves([(2, 1, 3, 2)])

    def log_z(given):
        return plait.Chain(given, np.eye(2)).log_partition.sum()

    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jacfwd(log_z)(scores[0])
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        log_z(forward_ad.make_dual(scores[0].detach(), scores[1].detach()))


def test_scores_may_change_in_place_after_a_result_and_not_before():
    scores, transition = leaves([(2, 3, 2), (2, 2)])
    expected = plait.Chain(scores, transition).marginals
    chains = [plait.Chain(changing := scores.clone(), transition), plait.Chain(plait.Variables(changing), transition)]
    log_z = chains[0].log_partition
    changing[:, 0, 0] = -np.inf
    assert_close(torch.autograd.grad(log_z.sum(), scores)[0], expected)
    for chain in chains:
        with pytest.raises(RuntimeError, match="changed in place"):
            chain.log_prob(np.zeros((2, 3)))


def enumerated_marginals(scores, transition):
    paths = torch.cartesian_prod(*[torch.arange(2)] * 3)
    totals = scores[:, torch.arange(3), paths].sum(2) + transition[paths[:, :-1], paths[:, 1:]].sum(1)
    return torch.einsum("bp,ptk->btk", totals.softmax(1), torch.eye(2).double()[paths])


def log_loss_gradients(marginals_of, lowered):
    scores, transition = leaves([(2, 3, 2), (2, 2)])
    shifted = scores.clone()
    shifted[1, :2, 0] -= lowered
    return torch.autograd.grad(marginals_of(shifted, transition)[..., 0].log().sum(), [scores, transition])


@pytest.mark.parametrize("lowered", [30, 300])
def test_a_tiny_marginal_in_the_loss_spoils_no_gradient(lowered):
    found = log_loss_gradients(lambda *scores: plait.Chain(*scores).marginals, lowered)
    assert_close(found, log_loss_gradients(enumerated_marginals, lowered), rtol=0, atol=1e-11)


def test_in_a_graph_it_spoils_only_its_own_item_and_is_reported():
    def in_graph(*scores):
        return plait.belief_propagation(plait.FactorGraph(chain := plait.Chain(*scores))).marginals(chain)

    with pytest.warns(RuntimeWarning, match="tiny marginal"):
        found = log_loss_gradients(in_graph, 30)
    assert_close(found[0][0], log_loss_gradients(enumerated_marginals, 30)[0][0], rtol=0, atol=1e-6)


def test_hessian_vector_products_agree_with_the_hessian():
    scores, transition, direction = leaves([(2, 3, 2), (2, 2), (2, 3, 2)])

    def loss(given):
        return plait.Chain(given, transition).log_partition.square().sum()

    wanted = torch.tensordot(functional.hessian(loss, scores), direction, 3)
    assert wanted.abs().min() > 0
    for product in (functional.hvp, functional.vhp):
        assert_close(product(loss, scores, direction)[1], wanted)


@pytest.mark.parametrize("result", ["entropy", "marginals"])
def test_a_third_derivative_is_an_error_and_not_zero(result):
    scores, transition = leaves([(1, 3, 2), (2, 2)])

    def loss(given):
        return getattr(plait.Chain(given, transition), result).flatten()[0]

    with pytest.raises(NotImplementedError, match="needs one more"):
        functional.hessian(loss, scores)
    [gradient] = torch.autograd.grad(loss(scores), scores, create_graph=True)
    with pytest.raises(NotImplementedError, match="needs one more"):
        (loss(scores) + gradient.square().sum()).backward()


def coupled(first, second, transition, table, odds, both):
    chain, other, links = plait.Chain(first, transition, [3, 2]), plait.Variables(second), plait.Booleans(odds)
    factors = [plait.Table(table, chain.variables, other), plait.Table(table, other[:, :2], links)]
    factors.append(plait.AllOn(both, links[:, :1], links[:, 1:]))
    return plait.FactorGraph(chain, *factors), chain, links, factors[0]


SHAPES = [(2, 3, 2), (2, 3, 2), (2, 2), (2, 2), (2, 2), (2, 1)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "infer",
    [plait.belief_propagation, plait.mean_field, plait.exact, plait.expectation_propagation, plait.tree_reweighted],
)
def test_graphs_have_gradients(infer, device):
    def results(*scores):
        graph, chain, links, table = coupled(*scores)
        given = graph.observe(links, torch.tensor([[-1, -1], [1, -1]], device=device))
        q = infer(given) if infer is plait.exact else infer(given, 500, 1e-13)
        assert q.converged.all()
        assert q.decode(chain).device.type == device
        entropy = [q.entropy] if infer in (plait.exact, plait.mean_field) else []
        return q.log_partition, q.marginals(chain), q.marginals(links[:, [1, 1]]), q.marginals(table), *entropy

    assert gradcheck(results, leaves(SHAPES, device=device), fast_mode=True)


def test_best_scores_have_gradients():
    assert gradcheck(lambda *scores: plait.icm(coupled(*scores)[0]).score, leaves(SHAPES))
    assert gradcheck(lambda *scores: plait.Chain(*scores).top_k(3)[1], leaves([(2, 3, 2), (2, 2)]))


def test_forbidden_scores_and_infeasible_items_have_zero_gradient():
    scores, transition = leaves([(3, 4, 3), (3, 3)])
    blocked = scores.clone()
    blocked[0, 1], blocked[1, :, 0], blocked[2, 3] = -np.inf, -np.inf, np.nan
    chain = plait.Chain(blocked, transition, [4, 4, 3])
    assert chain.log_partition[0] == -np.inf
    for result in (chain.log_partition, chain.entropy, chain.marginals[..., 1]):
        of_scores, of_transition = torch.autograd.grad(result.sum(), [scores, transition], retain_graph=True)
        assert of_transition.isfinite().all()
        assert of_scores[1:].any()
        assert not (of_scores[0].any() or of_scores[1, :, 0].any() or of_scores[2, 3].any())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_wide(dtype, device):
    narrow = leaves([(2, 300, 3), (3, 3)], dtype, device)
    wide = [each.detach().float().requires_grad_() for each in narrow]
    with torch.autocast(device, torch.bfloat16):
        log_z = plait.Chain(*narrow).log_partition
    assert_close(log_z, plait.Chain(*wide).log_partition)
    assert_close(torch.autograd.grad(log_z.sum(), narrow[0])[0], plait.Chain(*wide).marginals.to(dtype))


def test_the_core_never_imports_pytorch():
    program = """
import sys, numpy as np, plait
plait.belief_propagation(plait.Chain(np.zeros((1, 2, 2)), np.eye(2))).log_partition
plait.tasks.Tagger, plait.tasks.Parser, plait.tasks.IntentModel, plait.tasks.JointModel
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0

"""The structures against the PyTorch libraries, on random scores. plait's times include building and checking."""

import harness  # isort: skip
import warnings

import numpy as np
import torch

import plait

torch.distributions.Distribution.set_default_validate_args(False)
warnings.filterwarnings("ignore", module="supar")
rng = np.random.default_rng(0)


def row(name, peer_name, ours, theirs):
    own, other = harness.best_times(ours, theirs)
    return [name, 1000 * own, peer_name, 1000 * other, f"{other / own:.1f}×"]


HEADER = ["Work", "plait (ms)", "Peer", "Peer (ms)", "Ratio"]


def chain_row(states):
    from torchcrf import CRF

    crf = CRF(states, batch_first=True).requires_grad_(False)
    crf.start_transitions.zero_()
    crf.end_transitions.zero_()
    transition = crf.transitions.numpy()
    crf.transitions.requires_grad_()
    scores = rng.normal(size=(32, 50, states)).astype(np.float32)
    emissions, mask = torch.tensor(scores.swapaxes(0, 1), requires_grad=True), torch.ones(50, 32, dtype=torch.bool)

    def ours():
        chain = plait.Chain(scores, transition)
        return chain.log_partition, chain.marginals, chain.transition_marginals

    def theirs():
        log_z = crf._compute_normalizer(emissions, mask)
        return log_z, *torch.autograd.grad(log_z.sum(), [emissions, crf.transitions])

    np.testing.assert_allclose(ours()[1], theirs()[1].transpose(0, 1), atol=1e-4)
    return row(f"K={states}", "pytorch-crf", ours, theirs)


def chain(data, scratch):
    harness.table("Chain: log Z and all marginals, B=32, T=50", HEADER, [chain_row(17), chain_row(64)])


def tree_row(projective):
    import torch_struct

    scores = rng.normal(size=(32, 41, 41)).astype(np.float32)
    # torch-struct keeps the root's arcs on the diagonal.
    folded = torch.tensor(scores[:, 1:, 1:])
    folded.diagonal(dim1=1, dim2=2).copy_(torch.tensor(scores[:, 0, 1:]))

    def ours():
        tree = plait.DependencyTree(scores, projective=projective)
        return tree.log_partition, tree.marginals

    def theirs():
        if not projective:
            tree = torch_struct.NonProjectiveDependencyCRF(folded, multiroot=False)
            return tree.partition, tree.marginals
        leaf = folded.clone().requires_grad_()
        log_z = torch_struct.DependencyCRF(leaf, multiroot=False).partition
        return log_z, *torch.autograd.grad(log_z.sum(), leaf)

    np.testing.assert_allclose(ours()[0], theirs()[0].detach(), rtol=1e-4)
    return row(f"log Z and marginals, {'Eisner' if projective else 'matrix-tree'}", "torch-struct", ours, theirs)


def spanning_row():
    from supar.structs.fn import mst

    scores = rng.normal(size=(32, 41, 41)).astype(np.float32)
    transposed, mask = torch.tensor(scores.swapaxes(1, 2).copy()), torch.arange(41).expand(32, 41) > 0
    ours, theirs = lambda: plait.DependencyTree(scores).argmax, lambda: mst(transposed, mask)
    tree = plait.DependencyTree(scores)
    assert (tree.log_prob(ours()) >= tree.log_prob(theirs().numpy()) - 1e-9).all()
    return row("best non-projective tree", "SuPar", ours, theirs)


def dependency_tree(data, scratch):
    harness.table("DependencyTree: B=32, n=40", HEADER, [tree_row(True), tree_row(False), spanning_row()])


def span_tree(data, scratch):
    import torch_struct

    scores = rng.normal(size=(32, 40, 40, 32)).astype(np.float32)
    leaf = torch.tensor(scores, requires_grad=True)

    def ours():
        tree = plait.SpanTree(scores)
        return tree.log_partition, tree.marginals

    def theirs():
        log_z = torch_struct.TreeCRF(leaf).partition
        return log_z, *torch.autograd.grad(log_z.sum(), leaf)

    np.testing.assert_allclose(ours()[1], theirs()[1], atol=1e-4)
    harness.table("SpanTree: B=32, n=40, 32 labels", HEADER, [row("log Z and marginals", "torch-struct", ours, theirs)])


if __name__ == "__main__":
    harness.main(chain, dependency_tree, span_tree)

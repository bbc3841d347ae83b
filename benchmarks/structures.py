"""The structures against the PyTorch libraries, on random scores. plait's times include building and checking."""

import harness  # isort: skip
import os
import sys
import warnings
from functools import partial

import numpy as np
import torch

import plait
import plait.nn

torch.distributions.Distribution.set_default_validate_args(False)
warnings.filterwarnings("ignore", module="supar")
rng = np.random.default_rng(0)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def row(name, peer_name, ours, theirs, *with_autograd):
    own, other, *more = harness.best_times(ours, theirs, *with_autograd)
    return [name, 1000 * own, peer_name, 1000 * other, *(f"{other / each:.1f}×" for each in (own, *more))]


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
    return row(f"Chain, K={states}", "pytorch-crf", ours, theirs, partial(backward, plait.Chain, scores, transition))


def crf_layer_rows():
    from torchcrf import CRF

    rows = []
    for states in (17, 64):
        layers = plait.nn.CRF(states).to(DEVICE), CRF(states).to(DEVICE)
        layers[0].load_state_dict(layers[1].state_dict())
        emissions = torch.randn(50, 32, states, requires_grad=True, device=DEVICE)
        tags, mask = torch.randint(states, (50, 32), device=DEVICE), torch.ones(50, 32, dtype=torch.bool, device=DEVICE)

        def train(layer, emissions=emissions, tags=tags, mask=mask):
            return torch.autograd.grad(layer(emissions, tags, mask), [emissions, *layer.parameters()])[0].cpu()

        def decode(layer, emissions=emissions, mask=mask):
            with torch.no_grad():
                return layer.decode(emissions, mask)

        np.testing.assert_allclose(*map(train, layers), atol=1e-4)
        assert decode(layers[0]) == decode(layers[1])
        for name, work in [("forward and backward", train), ("decoding", decode)]:
            rows.append(row(f"nn.CRF, K={states}, {name}", "pytorch-crf", *(partial(work, layer) for layer in layers)))
    return rows


def crf_memory(data, scratch):
    program = (
        "import torch, torchcrf, plait.nn, resource\n"
        "def step(B): {}.CRF(64)(torch.randn(200, B, 64, requires_grad=True), torch.zeros(200, B).long()).backward()\n"
        "step(1); before = resource.getrusage(0).ru_maxrss; step(128); print(resource.getrusage(0).ru_maxrss - before)"
    )
    runs = {name: harness.run(sys.executable, "-c", program.format(name)) for name in ("plait.nn", "torchcrf")}
    rows = [[name, int(run.output) // 1024, round(run.megabytes)] for name, run in runs.items()]
    harness.table("nn.CRF: memory at B=128, T=200, K=64", ["", "One step (MB)", "Whole process (MB)"], rows)


def backward(structure, *scores, **settings):
    leaves = [torch.from_numpy(array).requires_grad_() for array in scores]
    log_z = structure(*leaves, **settings).log_partition
    return log_z.detach(), *torch.autograd.grad(log_z.sum(), leaves)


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
    return row(
        "Eisner" if projective else "Matrix-tree",
        "torch-struct",
        ours,
        theirs,
        partial(backward, plait.DependencyTree, scores, projective=projective),
    )


def spanning_tree(data, scratch):
    from supar.structs.fn import mst

    scores = rng.normal(size=(32, 41, 41)).astype(np.float32)
    transposed, mask = torch.tensor(scores.swapaxes(1, 2).copy()), torch.arange(41).expand(32, 41) > 0
    ours, theirs = lambda: plait.DependencyTree(scores).argmax, lambda: mst(transposed, mask)
    tree = plait.DependencyTree(scores)
    assert (tree.log_prob(ours()) >= tree.log_prob(theirs().numpy()) - 1e-9).all()
    harness.table("Decoding a tree: B=32, n=40", HEADER, [row("best non-projective tree", "SuPar", ours, theirs)])


def semi_markov(data, scratch):
    import torch_struct

    scores, transition = (rng.normal(size=shape).astype(np.float32) for shape in [(32, 50, 8, 17), (17, 17)])
    # torch-struct scores [position, length, label, previous label], has no length 0, and sums over a label before all.
    edges = torch.tensor(scores)[..., None] + torch.tensor(transition.T) * (torch.arange(50) > 0)[:, None, None, None]
    # It needs over 20 GB for the whole batch, so it is timed on one item and charged for 32.
    leaf = torch.cat([torch.full_like(edges[:, :, :1], -1e5), edges], dim=2)[:1].requires_grad_()

    def ours():
        segments = plait.SemiMarkov(scores, transition)
        return segments.log_partition, segments.marginals

    def theirs():
        log_z = torch_struct.SemiMarkovCRF(leaf).partition
        return log_z, *torch.autograd.grad(log_z.sum(), leaf)

    np.testing.assert_allclose(ours()[0][:1] + np.log(17), theirs()[0].detach(), rtol=1e-4)
    mine, peer = harness.best_times(ours, theirs, rounds=2) * np.array([1, 32])
    rows = [["log Z and marginals", 1e3 * mine, "torch-struct, one item × 32", 1e3 * peer, f"{peer / mine:,.0f}×"]]
    harness.table("SemiMarkov: B=32, T=50, D=8, K=17", HEADER, rows)


def edit_alignment(data, scratch):
    """torch-struct's alignment needs a CUDA extension, so the peer is the same recurrence, compiled by JAX."""
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    import jax
    from jax import numpy as jnp

    arrays = [rng.normal(size=shape).astype(np.float32) for shape in [(32, 50, 50), (32, 50), (32, 50)]]
    i, never = np.arange(51), -1e9
    j = np.arange(1, 101)[:, None] - i

    def log_z(match, delete, insert):
        def step(diagonals, edges):
            older, last = (jnp.append(never, each[:-1]) for each in diagonals)
            return (diagonals[1], jax.nn.logsumexp(jnp.stack([older, last, diagonals[1]]) + edges, axis=0)), None

        edges = jnp.stack(jnp.broadcast_arrays(match[i - 1, j - 1], delete[i - 1], insert[j - 1]), axis=1)
        start = jnp.full(51, never), jnp.where(i == 0, 0.0, never)
        return jax.lax.scan(step, start, jnp.where(((j >= 0) & (j <= 50))[:, None], edges, never))[0][1][-1]

    def ours():
        edits = plait.EditAlignment(*arrays)
        return edits.log_partition, edits.marginals

    compiled = jax.jit(jax.vmap(jax.value_and_grad(log_z)))
    for own, other in zip(ours(), compiled(*arrays)):
        np.testing.assert_allclose(own, other, atol=1e-3)
    rows = [row("log Z and marginals", "JAX scan", ours, lambda: jax.block_until_ready(compiled(*arrays)))]
    harness.table("EditAlignment: B=32, 50 × 50", HEADER, rows)


def ctc_row():
    leaf = torch.tensor(rng.normal(size=(32, 200, 32)), dtype=torch.float32, requires_grad=True)
    targets, lengths = torch.tensor(rng.integers(1, 32, (32, 40))), ([200] * 32, [40] * 32)

    def ours():
        loss = -plait.CTC(leaf.log_softmax(2), targets).log_partition
        return loss, *torch.autograd.grad(loss.sum(), leaf)

    def theirs():
        loss = torch.nn.functional.ctc_loss(leaf.log_softmax(2).transpose(0, 1), targets, *lengths, reduction="none")
        return loss, *torch.autograd.grad(loss.sum(), leaf)

    torch.testing.assert_close(ours(), theirs(), atol=2e-3, rtol=1e-5)
    return row("CTC, T=200, K=32, 40 targets", "ctc_loss", ours, theirs)


def span_tree_row():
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
    return row("CKY, 32 labels", "torch-struct", ours, theirs, partial(backward, plait.SpanTree, scores))


def structures(data, scratch):
    # These have no form without tensors.
    layers = [[*cells[:-1], "", cells[-1]] for cells in (*crf_layer_rows(), ctc_row())]
    rows = [chain_row(17), chain_row(64), *layers, tree_row(True), tree_row(False), span_tree_row()]
    harness.table("Structures", [*HEADER, "Through autograd"], rows)


if __name__ == "__main__":
    harness.main(structures, spanning_tree, semi_markov, edit_alignment, crf_memory)

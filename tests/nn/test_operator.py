"""torch.func and torch.compile give what plain autograd gives, which is checked against finite differences."""

import gc

import numpy as np
import pytest
import torch
from test_autograd import STRUCTURES, AllEqual, leaves
from torch.func import functional_call, grad, jacrev, vmap
from torch.testing import assert_close

import plait
from plait.graph import operator
from plait.nn import CRF

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")
LONE = [name for name in STRUCTURES if name != "chain over variables"]


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


def loss_of(build):
    def loss(*scores):
        p, q = build(*scores), build(*(2 * tensor for tensor in scores))
        by_item = p.log_partition.square() + p.entropy + p.log_prob(q.argmax) + p.kl(q) + p.expectation(q.marginals)
        return by_item.sum() + p.marginals.square().sum()

    return loss


def with_gradients(function, inputs):
    value = function(*inputs)
    return value, torch.autograd.grad(value, [tensor for tensor in inputs if tensor.requires_grad])


@pytest.mark.parametrize("name", LONE)
def test_every_structure_has_gradients_for_each_slice(name):
    build, shapes = STRUCTURES[name]
    stacked, *shared = leaves([(2, *shapes[0]), *shapes[1:]])
    loss = loss_of(build)
    gradients = vmap(grad(loss, tuple(range(len(shapes)))), (0, *[None] * len(shared)))(stacked, *shared)
    for number, scores in enumerate(stacked):
        assert_close([gradient[number] for gradient in gradients], with_gradients(loss, [scores, *shared])[1])


@pytest.mark.parametrize("name", ["ends", "spanning", "labelled", "spans", "ctc", "a user's"])
def test_a_structure_compiles_whole(name):
    build, shapes = STRUCTURES[name]
    loss, inputs = loss_of(build), leaves(shapes)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert_close(with_gradients(compiled, inputs), with_gradients(loss, inputs))


def test_one_compilation_serves_every_length_and_sums_once(monkeypatch):
    def loss(scores, transition, lengths):
        chain = plait.Chain(scores, transition=transition, lengths=lengths, end=np.array([0.1, 0.7]))
        return chain.log_partition.sum() + chain.transition_marginals[0, 1]

    compiled, solved, solve = (
        torch.compile(loss, fullgraph=True, backend="aot_eager", dynamic=True),
        [],
        operator._solve,
    )
    monkeypatch.setattr(operator, "_solve", lambda *given: solved.append(1) or solve(*given))
    with torch._dynamo.config.patch(error_on_recompile=True):
        for length in (4, 7):
            inputs = [*leaves([(3, length, 2), (2, 2)], torch.float32), torch.tensor([length, 0, 2])]
            assert_close(with_gradients(compiled, inputs), with_gradients(loss, inputs))
    assert len(solved) == 4
    gc.collect()
    assert not operator._SOLVED


def test_transforms_compose():
    scores, transition = leaves([(3, 2, 3, 2), (2, 2)])

    def loss(given):
        return plait.Chain(given, transition).log_partition.square().sum()

    assert_close(jacrev(jacrev(loss))(scores[0]), torch.autograd.functional.hessian(loss, scores[0]))
    assert_close(*(with_gradients(f, [scores, transition]) for f in (
        lambda s, _: vmap(loss, 1)(s.movedim(0, 1)).sum(), lambda s, _: sum(map(loss, s))
    )))  # fmt: skip
    compiled = torch.compile(vmap(grad(loss)), fullgraph=True, backend="aot_eager")
    with torch.no_grad():
        assert_close(compiled(scores), vmap(grad(loss))(scores))
    with pytest.raises(NotImplementedError, match="needs one more"):
        jacrev(grad(lambda given: plait.Chain(given, transition).marginals[0, 0, 0]))(scores[0])


def test_a_compiled_structure_keeps_the_scores_that_it_was_given():
    def log_share(scores):
        free = plait.Chain(changing := scores.clone(), np.eye(2))
        changing[:, 0, 0] = -np.inf
        return (plait.Chain(changing, np.eye(2)).log_partition - free.log_partition).sum()

    inputs = leaves([(2, 3, 2)])
    compiled = torch.compile(log_share, fullgraph=True, backend="aot_eager")
    expected = with_gradients(lambda scores: plait.Chain(scores, np.eye(2)).marginals[:, 0, 1].log().sum(), inputs)
    assert_close(with_gradients(compiled, inputs), expected)


def test_what_is_no_operator_breaks_a_compiled_graph_and_is_refused_by_a_transform():
    @torch.compiler.disable
    def in_graph(chain):
        return plait.exact(plait.FactorGraph(chain)).marginals(chain)[0, 0, 0]

    def loss(scores):
        chain = plait.Chain(scores, np.eye(2))
        return chain.log_partition.sum() + in_graph(chain)

    inputs = leaves([(2, 3, 2)])
    assert_close(with_gradients(torch.compile(loss, backend="eager"), inputs), with_gradients(loss, inputs))
    with pytest.raises(NotImplementedError, match=r"torch\.func"):
        grad(loss)(*inputs)


def test_scores_that_a_structure_changes_are_refused_and_not_taken_for_constant():
    class Doubled(AllEqual):
        def __init__(self, scores):
            super().__init__(2 * scores)

    with pytest.raises(NotImplementedError, match="the very tensors"):
        grad(lambda scores: Doubled(scores).log_partition.sum())(*leaves([(2, 3, 2)]))


def test_bad_scores_are_reported_as_ever():
    with pytest.raises(ValueError, match=r"scores\[0, 0, 0\] is nan"):
        vmap(lambda scores: plait.Chain(scores, np.eye(2)).log_partition)(torch.full((2, 1, 3, 2), np.nan))


def test_a_gaussian_chain_has_its_likelihood():
    def likelihood(seen):
        return plait.GaussianChain(seen, [[0.9]], [[1]], [[1]], [[1]], [0], [[1]]).log_partition.sum()

    inputs = leaves([(2, 3, 1)])
    assert_close(grad(likelihood)(*inputs), with_gradients(likelihood, inputs)[1][0])


@pytest.mark.parametrize("last_tag", [0, -1, -100])
def test_the_crf_layer(last_tag):
    crf = CRF(3, labels=["O", "B-X", "I-X"]).double()
    [emissions], parameters = leaves([(4, 2, 3)]), dict(crf.named_parameters())
    tags, mask = torch.tensor([[1, 0], [0, 1], [2, 2], [last_tag, 0]]), torch.tensor([[1, 1], [0, 1], [1, 1], [1, 0]])

    def loss(emissions, *_):
        return crf(emissions, tags, mask, "token_mean") + crf.marginals(emissions, mask)[..., 1].sum()

    inputs = [emissions, *parameters.values()]
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert_close(with_gradients(compiled, inputs), with_gradients(loss, inputs))

    def of_sentence(parameters, *sentence):
        return functional_call(crf, parameters, tuple(tensor[:, None] for tensor in sentence))

    by_sentence = vmap(grad(of_sentence), (None, 1, 1, 1))(parameters, emissions, tags, mask)
    expected = torch.autograd.grad(crf(emissions, tags, mask, "none")[1], list(parameters.values()))
    assert_close([gradients[1] for gradients in by_sentence.values()], expected)

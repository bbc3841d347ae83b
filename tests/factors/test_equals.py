import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Enumeration, all_states

import plait


@pytest.fixture
def star(rng):
    """One item whose graph is a tree: a Boolean, a first tag and three others, each pair with its own state."""
    unary, odds, scores, wanted = rng.normal(size=(4, 3)), rng.normal(size=3), 2 * rng.normal(size=3), [2, 0, 1]
    tags, flags = plait.Variables(unary[None]), plait.Booleans(odds[None])
    factor = plait.AllOn(scores[None], flags, tags[:, :1].equals(1), tags[:, 1:].equals(wanted))

    def fired(y):
        return np.array(y[4:]) * (y[0] == 1) * np.equal(y[1:4], wanted)

    def score(y):
        return unary[range(4), y[:4]].sum() + odds @ y[4:] + scores @ fired(y)

    table = np.zeros((1, 3, 2, 3, 3))
    table[0, range(3), 1, 1, wanted] = scores
    truth = Enumeration(all_states(3, 3, 3, 3, 2, 2, 2), score)
    return tags, flags, factor, plait.Table(table, flags, tags[:, :1], tags[:, 1:]), truth, fired


@pytest.mark.parametrize("infer", [plait.exact, plait.belief_propagation])
def test_sums_agree_with_enumeration(star, infer):
    tags, _, factor, _, truth, fired = star
    q = infer(plait.FactorGraph(factor))
    assert_allclose(q.log_partition, [truth.log_z], atol=1e-6)
    assert_allclose(q.marginals(factor), [truth.mean(fired)], atol=1e-6)
    every = tags[:, :, None].equals(np.arange(3))
    assert_allclose(q.marginals(every), [truth.mean(lambda y: np.eye(3)[list(y[:4])])], atol=1e-6)
    assert_allclose(q.marginals(every[0, 2, 1]), truth.mean(lambda y: y[2] == 1), atol=1e-6)


@pytest.mark.parametrize("search", [plait.exact_map, plait.max_product, plait.dual_decomposition])
def test_the_best_agrees_with_enumeration(star, search):
    tags, _, factor, _, truth, _ = star
    best = search(plait.FactorGraph(factor))
    assert_allclose(best.score, [truth.scores.max()])
    assert_array_equal(best.decode(tags.equals(1))[0], np.equal(truth.configurations[truth.scores.argmax()][:4], 1))


def test_local_searches_agree_with_the_table(star):
    tags, _, factor, table, _, _ = star
    ours, theirs = (plait.mean_field(plait.FactorGraph(part)) for part in (factor, table))
    assert_allclose(ours.marginals(tags), theirs.marginals(tags))
    assert_allclose(ours.log_partition, theirs.log_partition)
    assert_allclose(ours.marginals(factor)[0], theirs.marginals(table)[0, range(3), 1, 1, [2, 0, 1]])
    assert_allclose(*(plait.icm(plait.FactorGraph(part)).score for part in (factor, table)))


def test_on_a_chain_with_padding_and_one_shared_score(rng):
    scores, transition = rng.normal(size=(2, 3, 3)), rng.normal(size=(3, 3))
    chain = plait.Chain(scores, transition, [3, 1])
    wanted = np.array([[0, 2, 1], [1, -1, -1]])
    view = chain.variables.equals(wanted)
    factor = plait.AllOn(0.7, view)
    same = plait.Chain(scores + 0.7 * (wanted[..., None] == np.arange(3)), transition, [3, 1])
    q = plait.belief_propagation(plait.FactorGraph(chain, factor))
    assert_allclose(q.log_partition, same.log_partition)
    assert_allclose(q.marginals(view), (same.marginals * (wanted[..., None] == np.arange(3))).sum(axis=2))
    assert_allclose(q.marginals(factor), q.marginals(view).sum())
    assert_array_equal(q.decode(view)[1, 1:], -1)


def test_observing_a_view_keeps_or_rules_out_its_state():
    tags = plait.Variables(np.zeros((1, 3, 3)))
    q = plait.exact(plait.FactorGraph(tags).observe(tags.equals(2), [[1, 0, -1]]))
    assert_allclose(q.marginals(tags)[0], [[0, 0, 1], [0.5, 0.5, 0], [1 / 3] * 3])


def test_gradients_reach_the_scores():
    torch = pytest.importorskip("torch")
    tags = plait.Variables(np.arange(6.0).reshape(1, 2, 3) / 4)

    def infer(score):
        factor = plait.AllOn(score, tags[:, 0].equals(1), tags[:, 1].equals(2))
        return plait.exact(plait.FactorGraph(factor))

    score = torch.tensor([0.3], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda moved: (infer(moved).log_partition, infer(moved).marginals(tags)), score)
    with pytest.raises(TypeError, match="no gradient"):
        infer(score).marginals(tags.equals(1)).sum().backward()


def test_what_is_not_supported_raises():
    tags = plait.Variables(np.zeros((1, 2, 3)))
    for misuse in (
        lambda: plait.Table(np.zeros(2), tags.equals(0)),
        lambda: plait.Chain(tags.equals(0), np.zeros((2, 2))),
        lambda: plait.AllOn(0.0, tags.equals(0), tags),
    ):
        with pytest.raises(TypeError, match=r"equals|Booleans"):
            misuse()
    for state in (3, -1, 0.5):
        with pytest.raises((TypeError, ValueError), match="state"):
            tags.equals(state)
    with pytest.raises(ValueError, match="twice"):
        plait.AllOn(0.0, tags.equals(0), tags.equals(1))


def test_a_plain_all_on_still_pickles():
    factor = pickle.loads(pickle.dumps(plait.AllOn(0.5, plait.Booleans(np.zeros((1, 2))))))
    assert (type(factor), factor.scores) == (plait.AllOn, 0.5)

"""Structures that define only `sum_over` and `max_over`, as a user's would."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Enumeration, all_states, one_hot
from scipy.special import logsumexp
from torch.autograd import gradcheck

import plait
from plait.testing import StructureSuite


def normalised(scores):
    log_z = logsumexp(scores, axis=1)
    return log_z, np.exp(scores - np.where(log_z > -np.inf, log_z, 0)[:, None])


class AllEqual(plait.Structure):
    """Categorical variables that share one state."""

    def totals(self, scores):
        totals = np.where(self.variables.mask[..., None], scores, 0).sum(axis=1)
        totals[~self.variables.mask.any(axis=1), 1:] = -np.inf
        return totals

    def sum_over(self, scores):
        log_z, shared = normalised(self.totals(scores))
        return log_z, np.broadcast_to(shared[:, None], scores.shape)

    def max_over(self, scores):
        totals = self.totals(scores)
        return totals.max(axis=1), np.broadcast_to(totals.argmax(axis=1)[:, None], scores.shape[:2])


class Biased(AllEqual):
    """With a score for the shared state, which it does not declare."""

    def __init__(self, variables, bias):
        super().__init__(variables)
        self.bias = bias

    def totals(self, scores):
        return super().totals(scores) + self.bias * self.variables.mask.any(axis=1, keepdims=True)


class Declared(Biased):
    parameter_names = ("bias",)

    def __init__(self, variables, bias):
        AllEqual.__init__(self, variables, bias=bias)

    def count_over(self, scores):
        log_z, marginals = self.sum_over(scores)
        return log_z, marginals, {"bias": (marginals * self.variables.mask[..., None])[:, :1].sum(axis=1)}


class OneOrNone(plait.Structure):
    boolean = True

    def sum_over(self, scores):
        log_z, marginals = normalised(np.pad(scores, [(0, 0), (1, 0)]))
        return log_z, marginals[:, 1:]

    def max_over(self, scores):
        options = np.pad(scores, [(0, 0), (1, 0)])
        return options.max(axis=1), one_hot(options.argmax(axis=1), options.shape[1])[:, 1:]


def mask_for(scores, lengths):
    return None if lengths is None else np.arange(scores.shape[1]) < lengths[:, None]


class TestCategorical(StructureSuite):
    draws = 200

    def shape(self, length):
        return (length, 3)

    def build(self, scores, lengths=None):
        return AllEqual(plait.Variables(scores, mask_for(scores, lengths)))

    def configurations(self, length):
        return sorted({(state,) * length for state in range(3)})

    def indicator(self, configuration, length):
        return one_hot(configuration, 3)


class TestUndeclaredScores(TestCategorical):
    kind, bias = Biased, np.array([5.0, 5.5, 4.0])

    def build(self, scores, lengths=None):
        return self.kind(plait.Variables(scores, mask_for(scores, lengths)), self.bias)

    def inner_score(self, configuration):
        return self.bias[configuration[0]] if len(configuration) else 0.0


class TestDeclaredScores(TestUndeclaredScores):
    kind = Declared


def test_a_declared_parameter_is_learnt():
    bias, states = plait.Weights(np.zeros(3)), np.array([0, 0, 1, 2] * 5)

    def lesson(batch):
        graph = plait.FactorGraph(same := Declared(np.zeros((len(batch), 2, 3)), bias.values))
        return plait.Lesson(graph, graph.observe(same, states[batch, None].repeat(2, axis=1)), [(bias, same, "bias")])

    plait.learn([bias], lesson, len(states), training=plait.Training("lbfgs", l2=0))
    assert_allclose(Declared(np.zeros((1, 2, 3)), bias.values).bias_marginals, [0.5, 0.25, 0.25], atol=1e-4)


def test_a_declared_parameter_has_gradients_and_those_it_lacks_are_errors(rng):
    scores, bias = (torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in [(2, 2, 3), 3])
    assert gradcheck(lambda *tensors: (Declared(*tensors).log_partition, Declared(*tensors).marginals), [scores, bias])
    with pytest.raises(NotImplementedError, match=r"Declared\.write_circuit"):
        Declared(scores, bias).entropy.sum().backward()
    with pytest.raises(NotImplementedError, match="declare them"):
        Biased(scores, np.arange(3.0)).entropy.sum().backward()


def test_undeclared_scores_over_many_configurations_have_no_entropy(monkeypatch):
    monkeypatch.setattr("plait.graph.structure.hidden_scores.MOST_BRANCHES", 2)
    with pytest.raises(NotImplementedError, match="declare them in parameter_names"):
        assert Biased(np.zeros((1, 2, 3)), np.ones(3)).entropy


class TestBoolean(StructureSuite):
    draws = 200

    def shape(self, length):
        return (length,)

    def build(self, scores, lengths=None):
        return OneOrNone(scores, mask_for(scores, lengths))

    def configurations(self, length):
        return [states for states in all_states(*[2] * length) if sum(states) <= 1]

    def indicator(self, configuration, length):
        return np.array(configuration, float)

    def test_an_item_is_the_same_alone(self):
        scores, lengths, _ = self.batch(2)
        for item, length in enumerate(lengths):
            alone = self.build(scores[item : item + 1, :length])
            assert_allclose(alone.marginals[0], self.build(scores, lengths).marginals[item, :length])


@pytest.mark.parametrize("infer", [plait.belief_propagation, plait.exact])
def test_two_user_structures_and_a_table(rng, infer):
    same, flags = AllEqual(rng.normal(size=(1, 3, 2))), OneOrNone(rng.normal(size=(1, 3)))
    table = plait.Table(rng.normal(size=(2, 2)), same.variables[:, 0], flags.variables[:, 2])
    graph = plait.FactorGraph(same, flags, table)
    truth = Enumeration(
        [(state, on) for state in range(2) for on in all_states(2, 2, 2) if sum(on) <= 1],
        lambda y: (
            same.variables.scores[0, :, y[0]].sum() + flags.variables.scores[0] @ y[1] + table.scores[y[0], y[1][2]]
        ),
    )
    assert_allclose(infer(graph).log_partition, [truth.log_z])
    assert_allclose(infer(graph).marginals(flags.variables)[0], truth.mean(lambda y: y[1]), atol=1e-9)
    assert truth.log_z - 0.5 < plait.mean_field(graph).log_partition[0] <= truth.log_z


def test_two_booleans_certainly_on_are_infeasible():
    flags = OneOrNone(np.zeros((2, 3)))
    graph = plait.FactorGraph(flags).observe(flags.variables, [[1, 1, -1], [1, -1, -1]])
    for infer in (plait.exact, plait.belief_propagation, plait.mean_field):
        assert_allclose(infer(graph).log_partition, [-np.inf, 0], atol=1e-9)
        assert_allclose(infer(graph).marginals(flags.variables), [[0, 0, 0], [1, 0, 0]], atol=1e-9)


def test_max_over_is_optional():
    class Free(plait.Structure):
        def sum_over(self, scores):
            return normalised(scores)

    free = Free(np.log([[0.2, 0.8]]))
    assert_array_equal(plait.belief_propagation(plait.FactorGraph(free)).decode(free.variables), [1])
    with pytest.raises(NotImplementedError, match="Free does not define max_over"):
        plait.icm(plait.FactorGraph(free))


def test_a_wrong_answer_is_blamed_on_the_structure():
    class Wrong(plait.Structure):
        def sum_over(self, scores):
            return np.zeros(len(scores)), scores[:, 0]

    with pytest.raises(ValueError, match=r"marginals from Wrong\.sum_over"):
        plait.exact(plait.FactorGraph(Wrong(np.zeros((2, 3, 2)))))

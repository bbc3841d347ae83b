import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import finite_difference

import plait
from plait.learning.adagrad import AdaGrad
from plait.learning.likelihood import Loss, negative_log_likelihood
from plait.learning.weights import TiedLinear, untied


class TwoChains:
    """Coupled chains on random features, with some labels hidden if asked."""

    def __init__(self, rng, hidden=0.0, examples=12):
        self.features = rng.integers(-1, 6, (examples, 3, 2))
        self.strengths = rng.choice([0.5, 1.0, 2.0], self.features.shape)
        self.labels = np.where(rng.random((2, examples, 3)) < hidden, -1, rng.integers(0, 2, (2, examples, 3)))
        self.lengths = rng.integers(1, 4, examples)
        self.weights = [plait.Weights(rng.normal(size=shape) / 3) for shape in [(6, 2), (6, 2), (2, 2), (2, 2)]]

    def lesson(self, batch):
        *emissions, transition, coupling = self.weights
        scorers = [each.select(self.features[batch], self.strengths[batch]) for each in emissions]
        chains = [plait.Chain(each.scores, transition.values, self.lengths[batch]) for each in scorers]
        table = plait.Table(coupling.values, *(chain.variables for chain in chains))
        observed = graph = plait.FactorGraph(*chains, table)
        for chain, labels in zip(chains, self.labels):
            observed = observed.observe(chain.variables, labels[batch])
        shared = [(transition, chain, "transition") for chain in chains]
        return plait.Lesson(graph, observed, [*zip(scorers, chains), *shared, (coupling, table)])

    def loss(self, inference=plait.exact):
        return negative_log_likelihood(self.lesson(np.arange(len(self.lengths))), inference)

    def gradient(self, weights, inference=plait.exact):
        total = np.zeros(weights.matrix.shape)
        for linear, gradient in self.loss(inference).gradients:
            if linear.weights is weights:
                linear.by_row(gradient).add_to(total)
        return total

    def objective(self, l2):
        return self.loss().value + l2 / 2 * sum((each.values**2).sum() for each in self.weights)

    def learn(self, dev_score=None, **settings):
        return plait.learn(self.weights, self.lesson, self.lengths, plait.exact, plait.Training(**settings), dev_score)


@pytest.mark.parametrize("hidden", [0.0, 0.4])
@pytest.mark.parametrize("algorithm", [plait.exact, plait.belief_propagation, plait.mean_field])
def test_gradient_is_expected_minus_observed_counts(rng, algorithm, hidden):
    model = TwoChains(rng, hidden, examples=3)
    inference = algorithm if algorithm is plait.exact else lambda graph: algorithm(graph, tolerance=1e-10)
    for weights in model.weights[1:]:
        start, expected = weights.values.copy(), model.gradient(weights, inference)

        def loss(values, weights=weights):
            weights.values[...] = values
            return model.loss(inference).value

        assert_allclose(expected, finite_difference(loss, start), atol=1e-5)
        weights.values[...] = start


def test_both_optimisers_reach_the_optimum_with_its_prior():
    batch, online = (TwoChains(np.random.default_rng(1)) for _ in range(2))
    batch.learn(optimizer="lbfgs", epochs=200, l2=2.0)
    for weights in batch.weights:
        assert_allclose(batch.gradient(weights), -2.0 * weights.values, atol=2e-3)
    online.learn(epochs=60, batch_size=4, l2=2.0, learning_rate=0.2)
    assert online.objective(2.0) == pytest.approx(batch.objective(2.0), rel=0.01)


def test_the_seed_decides_the_result():
    def trained(seed):
        model = TwoChains(np.random.default_rng(2))
        model.learn(epochs=2, batch_size=2, seed=seed)
        return model.weights[0].values

    assert_array_equal(trained(0), trained(0))
    assert not np.array_equal(trained(0), trained(1))


def test_training_stops_early_and_keeps_the_best_weights(rng):
    model, scores, seen = TwoChains(rng), iter([1, 5, 4, 3, 9]), []

    def dev_score():
        seen.append(model.weights[0].values.copy())
        return next(scores)

    history = model.learn(dev_score, epochs=5, patience=2)
    assert [each.dev_score for each in history] == [1, 5, 4, 3]
    assert_array_equal(model.weights[0].values, seen[1])


def test_forbidden_labels_are_refused():
    weights = plait.Weights(np.zeros((1, 2)))

    def lesson(batch):
        scorer = weights.select([[0]])
        variables = plait.Variables(scorer.scores + np.array([0, -np.inf]))
        graph = plait.FactorGraph(variables)
        return plait.Lesson(graph, graph.observe(variables, [1]), [(scorer, variables)])

    with pytest.raises(ValueError, match="forbids what is observed"):
        plait.learn([weights], lesson, 1)


def test_features_out_of_range_are_refused():
    with pytest.raises(ValueError, match="outside the range -1 to 2"):
        plait.Weights(np.zeros((3, 2))).select([[3]])


@pytest.mark.parametrize("setting", [{"epochs": 0}, {"l2": np.nan}, {"learning_rate": 0}, {"optimizer": "sgd"}])
def test_bad_settings_are_named(setting):
    with pytest.raises(plait.InputError, match=next(iter(setting))):
        plait.Training(**setting)


@pytest.mark.parametrize("hidden", [0.0, 0.4])
def test_answers_as_integers_give_what_an_observed_graph_does(rng, hidden):
    model = TwoChains(rng, hidden)
    lesson = model.lesson(np.arange(12))
    answers = dict(zip(lesson.graph.structures, model.labels))
    ours, theirs = (negative_log_likelihood(each, plait.exact) for each in (lesson._replace(observed=answers), lesson))
    assert ours.value == pytest.approx(theirs.value)
    for (_, found), (_, wanted) in zip(ours.gradients, theirs.gradients):
        assert_allclose(found, wanted, atol=1e-12)
    with pytest.raises(ValueError, match="outside the range"):
        negative_log_likelihood(
            lesson._replace(observed={each: tags + 5 for each, tags in answers.items()}), plait.exact
        )


def test_tied_columns_add_to_their_members_and_get_their_gradients(rng):
    groups, features = np.array([[0.0, 1, 1, 0], [0, 0, 0, 1]]), rng.integers(-1, 5, size=(2, 3, 4))
    weights, upstream = plait.Weights(rng.normal(size=(5, 6))), rng.normal(size=(2, 3, 4))
    tied, total = TiedLinear(weights, features, None, groups), np.zeros((5, 6))
    plain = weights.values[:, :4] + weights.values[:, 4:] @ groups
    assert untied(weights.values, groups) == pytest.approx(plain)
    assert tied.scores == pytest.approx(plait.Weights(plain).select(features).scores)
    tied.by_row(upstream).add_to(total)
    # The scores are linear in the weights, so the gradient gives them back.
    assert (total * weights.values).sum() == pytest.approx((tied.scores * upstream).sum())


def lone_structures(rng):
    """For each kind: a function from its scores to a structure, those scores, and its other arrays by name."""
    transition, rules, root, counts = (rng.normal(size=each) for each in [(3, 3), (2, 2, 2), 2, (2, 3, 4)])
    return {
        "chain": (lambda x: plait.Chain(x, transition, [4, 2]), (2, 4, 3), ["transition"]),
        "tree": (lambda x: plait.DependencyTree(x, [3, 2]), (2, 4, 4), []),
        "cfg": (lambda x: plait.CFG(x, rules, [3, 2], root), (2, 3, 3, 2), ["rule_scores", "root"]),
        "fertility": (lambda x: plait.Fertility(x, counts, axis=2), (2, 3, 3), ["counts"]),
    }


def assert_same_loss(lesson, by_graph):
    ours, theirs = (negative_log_likelihood(each, plait.exact) for each in (lesson, by_graph))
    assert ours.value == pytest.approx(theirs.value)
    for (_, found), (_, wanted) in zip(ours.gradients, theirs.gradients, strict=True):
        assert_allclose(found, wanted, atol=1e-9, strict=True)


@pytest.mark.parametrize("kind", ["chain", "tree", "cfg", "fertility"])
def test_a_lone_structure_has_the_gradients_of_its_graph(rng, kind):
    build, shape, names = lone_structures(rng)[kind]
    scores = rng.normal(size=shape)
    free, gold = build(scores), build(rng.normal(size=shape)).argmax
    graph, sources = plait.FactorGraph(free), [(None, free), *((None, free, name) for name in names)]
    observed = graph.observe(free, gold)
    assert_same_loss(plait.Lesson(free, gold, sources), plait.Lesson(graph, observed, sources))
    if kind != "fertility":  # where ruling out the other links does not turn these on
        right = build(np.where(plait.exact(observed).marginals(free) > 0.5, scores, -np.inf))
        assert_same_loss(plait.Lesson(free, right, sources), plait.Lesson(graph, observed, sources))
    if kind in ("chain", "tree"):
        gold[0, 1] = -1
        assert_same_loss(plait.Lesson(free, gold, sources), plait.Lesson(graph, graph.observe(free, gold), sources))


def test_two_lone_chains_train_a_transition():
    transition, tags = plait.Weights(np.zeros((3, 3))), np.array([[0, 1, 2, 0, 1, 2]])

    def lesson(batch):
        free, gold = (
            plait.Chain(x, transition.values) for x in (np.zeros((1, 6, 3)), np.where(np.eye(3)[tags], 0, -np.inf))
        )
        return plait.Lesson(free, gold, [(transition, free, "transition")])

    plait.learn([transition], lesson, 1)
    assert transition.values.argmax(axis=1).tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("tags", "name", "complaint"),
    [
        ([[0, 1]], "start", "only scores, transition"),
        ([[0, 0]], "scores", "forbids"),
        ([[0, 2]], "scores", "range"),
        ([0, 1], "scores", "shape"),
    ],
)
def test_a_faulty_lesson_on_a_lone_structure_says_why(tags, name, complaint):
    chain = plait.Chain(np.zeros((1, 2, 2)), [[-np.inf, 0], [0, 0]])
    with pytest.raises(ValueError, match=complaint):
        negative_log_likelihood(plait.Lesson(chain, tags, [(None, chain, name)]), plait.exact)


def test_saved_weights_come_back_exactly(rng, tmp_path):
    arrays = {"settings.json": rng.normal(size=(3, 2, 2)), "ü": np.float32([1, 2]), "bias": 0.5}
    plait.save(weights := {name: plait.Weights(array) for name, array in arrays.items()}, tmp_path / "graph")
    loaded = plait.load(tmp_path / "graph")
    assert list(loaded) == list(weights)
    for name, table in weights.items():
        assert_array_equal(loaded[name].values, table.values, strict=True)
    with pytest.raises(TypeError, match="dict from names to Weights"):
        plait.save(list(weights.values()), tmp_path / "graph")


def test_a_long_pass_overlaps_its_steps_and_learns_the_same_on_any_threads(rng):
    features, transition = rng.integers(0, 30, (320, 4, 2)), rng.normal(size=(3, 3))
    tags, readers = features[..., 0] % 3, set()

    def trained(threads, sizes):
        weights, previous = plait.Weights(np.zeros((30, 3))), plait.set_threads(threads)

        def lesson(batch):
            readers.add(threading.current_thread())
            chain = plait.Chain((scores := weights.select(features[batch])).scores, transition)
            return plait.Lesson(chain, tags[batch], [(scores, chain)])

        try:
            plait.learn([weights], lesson, sizes, training=plait.Training(epochs=2, batch_size=2))
        finally:
            plait.set_threads(previous)
        return weights.values

    one, two, in_turn = trained(1, np.full(320, 50)), trained(2, np.full(320, 50)), trained(2, 320)
    assert (one == two).all() and (one != in_turn).any() and readers == {threading.main_thread()}
    assert (one.argmax(axis=1) == in_turn.argmax(axis=1)).mean() > 0.9
    assert one == pytest.approx(in_turn, abs=0.2)


@pytest.mark.parametrize("row_shape", [(), (1,), (11,)])
def test_adagrad_follows_its_equation_however_often_a_feature_occurs(rng, row_shape):
    weights, rate, decay = plait.Weights(rng.normal(size=(9, *row_shape))), 0.5, 0.25
    optimiser, wanted = AdaGrad(weights, rate, decay, negligible=0.0), weights.matrix.copy()
    squares, last_moved = np.zeros_like(wanted), np.zeros((9, 1))
    for step, places in enumerate([1, 2, 0, 40, 1, 3], 1):
        features, upstream = rng.integers(-1, 9, size=(2, places, 2)), rng.normal(size=(2, places, *row_shape))
        optimiser.step(Loss(0.0, list(zip(map(weights.select, features), upstream))))
        occurs = (features[..., None] == np.arange(9)).sum(axis=2).reshape(-1, 9)
        gradient, moves = occurs.T @ upstream.reshape(len(occurs), wanted.shape[1]), occurs.any(axis=0)
        squares += gradient**2
        inverse_rate = np.sqrt(squares + 0.01) / rate
        wanted[moves] = ((inverse_rate * wanted - gradient) / (inverse_rate + decay * (step - last_moved)))[moves]
        last_moved[moves] = step
        np.testing.assert_allclose(weights.matrix, wanted, atol=1e-6)

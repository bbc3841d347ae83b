import pickle

import numpy as np
import pytest
from hypothesis import given, strategies
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Enumeration, all_states, one_hot, path_score, random_scores, seeds

import plait

ALGORITHMS = [plait.exact, plait.belief_propagation, plait.mean_field]


def assert_same(planned, built, pairs, algorithm=plait.exact):
    ours, theirs = algorithm(planned), algorithm(built)
    assert_allclose(ours.log_partition, theirs.log_partition)
    for part, fresh in pairs:
        assert_allclose(ours.marginals(planned[part]), theirs.marginals(fresh), atol=1e-12)


def joined(prior, scores, transition, coupling, lengths=None):
    intent, chain = plait.Variables(prior), plait.Chain(scores, transition, lengths)
    table = plait.Table(coupling, intent[:, None], chain.variables)
    return plait.FactorGraph(chain, table), intent, chain, table


@given(seeds, strategies.sampled_from([0.0, 0.25]))
def test_a_plan_agrees_with_enumeration_on_other_shapes(seed, forbidden):
    rng = np.random.default_rng(seed)
    prior, scores, steps, coupling = (
        random_scores(rng, s, 1.0, forbidden) for s in [(3, 3), (3, 4, 2), (2, 2), (3, 2)]
    )
    graph, intent, chain, _ = joined(np.zeros((1, 3)), np.zeros((1, 1, 2)), steps, coupling)
    batch = plait.plan(graph)({intent: prior, chain: scores}, lengths := [4, 2, 1])
    q = plait.exact(batch)
    for item, length in enumerate(lengths):
        truth = Enumeration(
            all_states(3, *[2] * length),
            lambda y, i=item: prior[i, y[0]] + path_score(y[1:], scores[i], steps) + coupling[y[0], y[1:]].sum(),
        )
        assert_allclose(q.log_partition[item], truth.log_z)
        assert_allclose(q.marginals(batch[chain])[item, :length], truth.mean(lambda y: one_hot(y[1:], 2)), atol=1e-9)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_new_weights_hold_for_one_batch_only(rng, algorithm):
    weights = [rng.normal(size=(4, 4)), rng.normal(size=(3, 4))]
    graph, *parts = joined(np.zeros((1, 3)), np.zeros((1, 2, 4)), *weights)
    plan, (intent, chain, table) = plait.plan(graph), parts
    for changed in (True, False):
        scores = rng.normal(size=(2, 3)), rng.normal(size=(2, 5, 4))
        now = [rng.normal(size=array.shape) for array in weights] if changed else weights
        given = dict(zip([intent, chain], scores)) | (dict(zip([(chain, "transition"), table], now)) if changed else {})
        built, *fresh = joined(*scores, *now, [5, 3])
        assert_same(plan(given, [5, 3]), built, zip(parts, fresh), algorithm)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("shape", [(1, 2, 3, 2), (2, 3, 2, 2)])
def test_a_grid_follows_its_scores(rng, algorithm, shape):
    pairwise = rng.normal(size=(2, 2))
    grid = plait.Grid(np.zeros((1, 2, 3, 2)), pairwise)
    plan = plait.plan(grid)
    for _ in range(2):
        built = plait.Grid(scores := rng.normal(size=shape), pairwise)
        pairs = [(grid.variables[:, 0], built.variables[:, 0]), (grid.down, built.down)]
        assert_same(batch := plan({grid.variables: scores}), built, pairs, algorithm)
        assert_same(pickle.loads(pickle.dumps(batch)), built, [], algorithm)
        assert_same(plait.FactorGraph(batch), built, [], algorithm)
        evidence = np.where(rng.random(shape[:-1]) < 0.3, 1, -1)
        observed = batch.observe(batch[grid.variables], evidence)
        assert_same(observed, built.observe(built.variables, evidence), pairs, algorithm)
    assert_same(grid, plait.Grid(np.zeros((1, 2, 3, 2)), pairwise), [], algorithm)


class Tilted(plait.Structure):
    parameter_names = ("bias",)

    def count_over(self, scores):
        log_z = np.logaddexp.reduce(scores + self.bias, axis=2)
        marginals = np.exp(scores + self.bias - log_z[..., None])
        return log_z.sum(axis=1), marginals, {"bias": marginals.sum(axis=1)}


STEPS, RULES = np.arange(4.0).reshape(2, 2), np.array([[0, 0, 1], [1, 1, 1], [0, 1, 0]])
# For each, its shape for n positions, how to build it, and some lengths.
STRUCTURES = {
    "chain": (lambda n: (n, 2), lambda s, n: plait.Chain(s, STEPS, n, start=[0.0, 1.0]), [4, 2]),
    "tree": (lambda n: (n + 1, n + 1), lambda s, n: plait.DependencyTree(s, n, True, False), [4, 2]),
    "labelled tree": (lambda n: (n + 1, n + 1, 2), lambda s, n: plait.DependencyTree(s, n, True), [4, 2]),
    "segments": (lambda n: (n, 2, 2), lambda s, n: plait.SemiMarkov(s, STEPS, n), [4, 2]),
    "spans": (lambda n: (n, n, 2), plait.SpanTree, [4, 2]),
    "grammar": (lambda n: (n, n, 2), lambda s, n: plait.CFG(s, [1.0, 2.0, 0.5], n, rules=RULES), [4, 2]),
    "itg": (lambda n: (n, 2), plait.ITG, [[4, 2], [2, 1]]),
    "at most one": (lambda n: (n, 2), lambda s, n: plait.AtMostOne(s, axis=1), None),
    "fertility": (lambda n: (n, 2), lambda s, n: plait.Fertility(s, [0.0, 1.0], 1, open_ended=True), None),
    "a user's": (lambda n: (n, 2), lambda s, n: Tilted(s, bias=[0.0, 1.0]), None),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_a_structure_keeps_its_settings(rng, name):
    shape, build, lengths = STRUCTURES[name]
    planned, built = build(np.zeros((1, *shape(2))), None), build(scores := rng.normal(size=(2, *shape(4))), lengths)
    assert_same(plait.plan(planned)({planned: scores}, lengths), plait.FactorGraph(built), [(planned, built)])


def test_arcs_that_arrays_pick_follow_shorter_lengths_but_no_other_shape(rng):
    def build(scores, lengths):
        tree = plait.DependencyTree(scores, lengths)
        pairs = plait.AllOn([0.5, 1.0], tree.variables[[0, 0], [0, 1], [1, 2]], tree.variables[[0, 0], [1, 2], [2, 3]])
        return plait.FactorGraph(tree, pairs), tree, pairs

    (graph, *parts), scores = build(np.zeros((1, 4, 4)), None), rng.normal(size=(1, 4, 4))
    built, *fresh = build(scores, [2])
    assert_same(plait.plan(graph)({parts[0]: scores}, [2]), built, zip(parts, fresh), plait.belief_propagation)
    with pytest.raises(ValueError, match="picked by arrays"):
        plait.plan(graph)({parts[0]: np.zeros((1, 5, 5))})


def test_masked_variables_and_their_states(rng):
    def build(y):
        return plait.FactorGraph(plait.AllOn(2.0, y[:, 1:].equals(2), y[:, :-1].equals(0)))

    y, new = plait.Variables(np.zeros((1, 2, 3))), plait.Variables(rng.normal(size=(1, 4, 3)), [[1, 1, 1, 0]])
    assert_same(plait.plan(build(y))({y: new}), build(new), [(y, new)])


def test_what_a_plan_refuses(rng):
    chain, y = plait.Chain(np.zeros((1, 3, 2)), rng.normal(size=(1, 2, 2, 2)), [2]), plait.Variables(np.zeros((1, 2)))
    plan, z = plait.plan(chain), plait.Variables(np.zeros((1, 2, 2)))
    for call, message in [
        (lambda: plan({chain: np.zeros((1, 3, 2))}), "transition where the planned graph had padding"),
        (lambda: plan({(chain, "transition"): np.eye(2)}, [3]), "scores where the planned graph had padding"),
        (lambda: plan({chain: np.full((1, 3, 2), np.nan)}, [2]), r"scores\[0, 0, 0\] is nan"),
        (lambda: plan({y: np.zeros((1, 2))}), "not for Variables"),
        (lambda: plan({(chain, "steps"): 0}), "no argument named 'steps'"),
        (lambda: plait.plan(plait.AtMostOne(z.equals(1)))({z: np.zeros((1, 3, 2))}), "cannot change the shape"),
        (lambda: plait.plan(y)({}, [1]), "no structure of this plan has lengths"),
        (lambda: plait.plan(plait.FactorGraph(y).observe(y, [0])), "observe the graphs that the plan makes"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_planned_tensor_follows_its_optimiser_and_gets_gradients(rng):
    torch = pytest.importorskip("torch")
    transition, scores = torch.zeros(2, 2, requires_grad=True), torch.tensor(rng.normal(size=(2, 3, 2)))
    plan = plait.plan(chain := plait.Chain(np.zeros((1, 1, 2)), transition))
    with torch.no_grad():
        transition += torch.eye(2)
    plait.exact(plan({chain: scores.requires_grad_()})).log_partition.sum().backward()
    built = plait.Chain(scores.detach().numpy(), np.eye(2))
    assert_allclose(transition.grad, built.transition_marginals, rtol=1e-6)
    assert_allclose(scores.grad, built.marginals)
    assert_array_equal(chain.transition, 0)


def conditioned_chain(rng, states=4, cases=3):
    transition = rng.normal(size=(states, states))
    transition[rng.random(transition.shape) < 0.3] = -np.inf
    selector, chain = plait.Variables(np.zeros((1, 1, cases))), plait.Chain(np.zeros((1, 1, states)), transition)
    table = plait.Table(3 * rng.normal(size=(cases, states)), selector, chain.variables)
    return plait.plan(plait.FactorGraph(chain, table)), selector, chain, table


@pytest.mark.parametrize("seed", range(40))
def test_a_plan_solves_a_conditioned_chain_as_its_graph_would(seed):
    rng = np.random.default_rng(seed)
    plan, selector, chain, table = conditioned_chain(rng)
    scale, negligible = (1, 3, 400, 1)[seed % 4], (0.0, 1e-3, 0.3)[seed % 3]
    scores = {chain: scale * rng.normal(size=(5, 6, 4)), selector: 4 * rng.normal(size=(5, 1, 3)).astype(np.float32)}
    scores[chain][rng.random((5, 6, 4)) < (0.3 if seed % 4 == 3 else 0.0)] = -np.inf
    lengths = rng.integers(0, 7, size=5)
    truth = plait.exact(graph := plan(scores, lengths), negligible=negligible)
    q = plan.exact(scores, lengths, negligible)
    if seed % 4 < 3 and np.isfinite(truth.log_partition).all():
        assert (q._cases is None) == (scale == 400)
    # What is asked later must still be about the scores as they were.
    scores[chain][:] = 0.0
    assert_allclose(q.log_partition, truth.log_partition, atol=1e-12)
    for part in (selector, chain, table, chain.variables[:, :1]):
        assert_allclose(q.marginals(part), truth.marginals(graph[part]), atol=1e-12)
    assert_allclose(q.marginals(chain, "transition"), truth.marginals(graph[chain], "transition"), atol=1e-12)
    assert_array_equal(q.decode(chain), truth.decode(graph[chain]))
    assert_array_equal(q.decode([selector, chain])[0], truth.decode(graph[selector]))


@pytest.mark.parametrize(
    ("score", "lengths", "cases", "message"),
    [(np.nan, [2], 3, "is nan"), (np.inf, [2], 3, "is inf"), (0, [3], 3, "outside the range"), (0, [2], 2, "shape")],
)
def test_a_plan_refuses_to_solve_what_a_graph_refuses(rng, score, lengths, cases, message):
    plan, selector, chain, _ = conditioned_chain(rng)
    with pytest.raises(ValueError, match=message):
        plan.exact({chain: np.full((1, 2, 4), float(score)), selector: np.zeros((1, 1, cases))}, lengths)

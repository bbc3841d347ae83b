import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Enumeration, all_states, path_score

import plait
from plait.inference.constrained.product import UNLIMITED, Limits, add_mixture_risks, risks
from plait.inference.constrained.segmentation import Constrained, ConstrainedChains, Lattice
from plait.tasks.labeller.fields import Constraint, FieldConstraints
from plait.tasks.labeller.tagset import Tagset


def random_limits(rng):
    """Label 0 is no field, and the three others are one each."""
    after = rng.choice([0, 0, 0, -1.5, -np.inf], (3, 3))
    most, least = rng.choice([UNLIMITED, 1, 2], 3), rng.choice([0, 0, 1], 3)
    return Limits.of(np.arange(4) - 1, rng.choice([0, 0, -1.0], 3), after, most, least, -2.0 * least)


def penalty(limits, labels):
    counts, total = np.zeros(3, int), 0.0
    for field in (label - 1 for label in labels if label):
        total += limits.each[field] + limits.after[field, counts > 0].sum()
        counts[field] += 1
    return -np.inf if (counts > limits.most).any() else total + np.maximum(limits.least - counts, 0) @ limits.missing


def segmentations(start, length):
    if start == length:
        yield ()
    for end, label in itertools.product(range(start + 1, min(start + 2, length) + 1), range(4)):
        yield from (((start, end, label), *rest) for rest in segmentations(end, length))


def lattice(scores, transition):
    return Lattice(scores, plait.SemiMarkov(scores[None], transition).marginals[0], np.arange(scores.shape[2]))


def listed(joined, answer=slice(None)):
    return tuple(zip(*(column[answer].tolist() for column in joined.segments[:3])))


@pytest.mark.parametrize("seed", range(6))
def test_two_sentences_agree_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    scores, transition, limits = 2 * rng.normal(size=(4, 2, 4)), rng.normal(size=(4, 4)), random_limits(rng)
    paths = [first + second for first in segmentations(0, 2) for second in segmentations(2, 4)]
    alone = np.array([sum(scores[start, end - start - 1, k] for start, end, k in path) for path in paths])
    alone += [sum(transition[a[2], b[2]] for a, b in itertools.pairwise(path) if b[0] != 2) for path in paths]
    total = alone + [penalty(limits, [k for *_, k in path]) for path in paths]
    shares = np.exp(total - np.logaddexp.reduce(total))
    lattices = [lattice(scores[:2], transition), lattice(scores[2:], transition)]

    for tolerance in (0.02, 1e-9):
        joined = Constrained(lattices, transition, limits, tolerance)
        assert joined.error <= tolerance
        assert_allclose(joined.log_kept, np.logaddexp.reduce(total) - np.logaddexp.reduce(alone), atol=2 * tolerance)
        marginals = [shares @ [segment in path for path in paths] for segment in listed(joined)]
        assert_allclose(joined.marginals, marginals, atol=tolerance)
        assert listed(joined, joined.best()) == paths[total.argmax()]
    best = list(itertools.islice(joined.ranked(), 5))
    assert [listed(joined, answer) for answer, _ in best] == [paths[at] for at in np.argsort(-total)[:5]]
    assert_allclose([score for _, score in best], np.log(np.sort(shares)[:-6:-1]), atol=1e-8)
    greedy = joined.best(rng.normal(size=len(joined.marginals)))
    assert penalty(limits, joined.segments.labels[greedy]) > -np.inf


@pytest.mark.parametrize("seed", range(4))
def test_chains_and_their_risks_agree_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    scores, transition, limits = 3 * rng.normal(size=(2, 5, 4)), rng.normal(size=(4, 4)), random_limits(rng)
    chain = plait.Chain(scores, transition, [5, 4])

    def alone(y):
        return scores[1, range(4), y].sum() + transition[y[:-1], y[1:]].sum()

    truth = Enumeration(all_states(4, 4, 4, 4), lambda y: alone(y) + penalty(limits, y))
    chains = ConstrainedChains(chain, np.array([1]), [limits], 1e-9)
    assert_allclose(chains._sums[1][0, :4], truth.mean(lambda y: np.eye(4)[list(y)]), atol=1e-8)
    tags = chains.states(0, chains.rows[0].best())
    assert_array_equal(tags, [*truth.configurations[truth.scores.argmax()], -1])
    stretches = chains._stretches(tags[None], np.ones(4, bool) & (np.arange(4) != tags[0]))
    start = np.flatnonzero(tags[:4] == tags[0])[-1]
    assert_allclose(stretches[0, 3], truth.mean(lambda y: float(tuple(y[start:]) == tuple(tags[start:4]))), atol=1e-8)
    broken = Enumeration(all_states(4, 4, 4, 4), alone).mean(lambda y: float(penalty(limits, y) < 0))
    assert risks(chain.marginals[:, :, None], np.array([1]), limits)[0] >= broken - 1e-5


def test_a_constraint_that_the_likely_paths_obey_adds_no_edge():
    scores, transition = 20.0 * np.eye(4)[[1, 0, 2, 3], None], np.zeros((4, 4))
    once = Limits.of(np.arange(4) - 1, np.zeros(3), np.zeros((3, 3)), np.ones(3, int), np.ones(3, int), -np.ones(3))
    assert len(Constrained([lattice(scores, transition)], transition, once).product.edges) == 5


def test_a_product_too_large_is_decoded_by_dual_decomposition(rng):
    """Each of 30 fields exactly once in 60 words is an assignment, whose optimum is known."""
    from scipy.optimize import linear_sum_assignment

    scores, transition, ones = 8 * rng.normal(size=(60, 1, 31)), np.zeros((31, 31)), np.ones(30, int)
    scores[..., 0] = 0.0
    limits = Limits.of(np.arange(31) - 1, 0.0 * ones, np.zeros((30, 30)), ones, ones, -1000.0 * ones)
    joined = Constrained([lattice(scores, transition)], transition, limits)
    answer, gains = joined.best(), scores[:, 0, 1:]
    assert joined.error == 1
    assert_array_equal(np.bincount(joined.segments.labels[answer])[1:], 1)
    assert joined.segments.scores[answer].sum() > 0.98 * gains[linear_sum_assignment(gains, maximize=True)].sum()


FACTORS = {
    "at most one": (lambda y: plait.AtMostOne(y.equals(1)), lambda y: 0 if y.count(1) < 2 else -np.inf),
    "exactly one": (lambda y: plait.ExactlyOne(y.equals(2), axis=1), lambda y: 0 if y.count(2) == 1 else -np.inf),
    "weighted": (lambda y: plait.Fertility(y.equals(0), [0.5, -2], open_ended=True), lambda y: -2 if 0 in y else 0.5),
    "order": (
        lambda y: plait.Precedes(y.equals(2), y.equals(1)),
        lambda y: -np.inf if 1 in y and 2 in y[y.index(1) :] else 0,
    ),
}


@pytest.mark.parametrize("name", FACTORS)
def test_a_constraint_on_a_chain_is_one_line(rng, name):
    (make, added), scores, transition = FACTORS[name], rng.normal(size=(2, 5, 3)), rng.normal(size=(3, 3))
    chain = plait.Chain(scores, transition, [5, 3])
    graph = plait.FactorGraph(chain, make(chain.variables))
    q, best, dual = plait.exact(graph), plait.exact_map(graph), plait.dual_decomposition(graph)
    for item, size in enumerate(chain.lengths):
        truth = Enumeration(
            all_states(*[3] * size),
            lambda y: scores[item, range(len(y)), y].sum() + transition[y[:-1], y[1:]].sum() + added(list(y)),  # noqa: B023
        )
        assert_allclose(q.log_partition[item], truth.log_z)
        assert_allclose(q.marginals(chain.variables)[item, :size], truth.mean(lambda y: np.eye(3)[list(y)]), atol=1e-9)
        assert_allclose(best.score[item], truth.scores.max())
        assert dual.certified.any()
        assert -np.inf < dual.score[item] <= best.score[item] + 1e-9 <= dual.bound[item] + 1e-6
    assert_allclose(plait.belief_propagation(graph).marginals(chain.variables), q.marginals(chain.variables), atol=0.2)


def test_a_constraints_marginals_are_the_gradient_of_its_weight(rng):
    tags = plait.Variables(rng.normal(size=(2, 4, 3)), [[True, False, True, True], [False] * 4])
    for make, weights in [
        (lambda counts: plait.Fertility(tags.equals(1), counts), rng.normal(size=3)),
        (lambda score: plait.Precedes(tags.equals(0), tags.equals(2), score), np.array(-1.0)),
    ]:
        step, factor = 1e-6 * rng.normal(size=weights.shape), make(weights)
        rise = (plait.exact(make(weights + step)).log_partition - plait.exact(factor).log_partition).sum()
        assert_allclose((plait.exact(factor).marginals(factor) * step).sum(), rise, rtol=1e-4)


def test_constraints_that_make_no_sense_are_refused():
    tags = plait.Variables(np.zeros((2, 3, 3)))
    with pytest.raises(ValueError, match="batch"):
        plait.AtMostOne(tags.equals(0), axis=0)
    for second in (tags.equals(0), tags[:, ::-1].equals(1)):
        with pytest.raises(ValueError, match="different states of the same variables"):
            plait.Precedes(tags.equals(0), second)


@pytest.mark.parametrize("seed", range(12))
def test_the_risk_of_span_tags_bounds_the_chance_of_a_clash(seed):
    rng = np.random.default_rng(seed)
    tagset = Tagset(["O", *(f"{role}-{kind}" for kind in "ab" for role in "BIES")], "BIOES")
    rules = [Constraint("at_most", "a", weight=-1.0), Constraint("before", "a", others=("b",), weight=-1.0)]
    limits = FieldConstraints(found=rules).limits(tagset.opened)
    scores = 2 * rng.normal(size=(1, 3, 9))
    if seed == 0:
        # One span for sure, which begins at either of two words.
        scores[:] = -30.0
        scores[0, 0, [0, 1]] = scores[0, 1, [1, 2]] = scores[0, 2, 3] = 0.0
    chain, total, one = tagset.chain(scores, 0.0, np.array([3])), np.zeros(1), np.zeros(1, np.int64)
    truth = Enumeration(all_states(9, 9, 9), lambda y: path_score(y, scores[0], tagset.transition))
    broken = truth.mean(
        lambda y: any(rule.is_broken_by([*filter(None, np.take(tagset.opened, y))], None) for rule in rules)
    )
    add_mixture_risks(
        one, np.ones(1), chain.marginals, one, np.zeros((1, 3), np.int64), tagset.continued, limits, total
    )
    assert broken - 1e-5 <= total[0] <= (1e-5 if seed == 0 else 3)

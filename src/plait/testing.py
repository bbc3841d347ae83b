"""The tests that every structure passes, your own too. They need pytest."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import binom

import plait
from plait.caching import cached_property
from plait.graph.structure.second_order import hessian_product
from plait.kernels import Floats, Ints

SCALES = [1.0, 30.0, 1e2, 1e3, 1e6]


class Enumeration:
    """A distribution over listed configurations, of which the forbidden ones are dropped.

    Each may have several `derivations` of that score. `scores` sums over those, and `best_scores` is of one.
    """

    def __init__(
        self,
        configurations: Iterable[Any],
        score: Callable[[Any], float],
        derivations: Callable[[Any], float] = lambda _: 1,
    ) -> None:
        scored = [(configuration, score(configuration)) for configuration in configurations]
        self.configurations = [configuration for configuration, value in scored if value > -np.inf]
        self.best_scores = np.array([value for _, value in scored if value > -np.inf], float)
        self.scores = self.best_scores + np.log([derivations(configuration) for configuration in self.configurations])
        self.feasible = len(self.scores) > 0
        self.log_z = logsumexp(self.scores) if self.feasible else -np.inf
        self.probabilities = np.exp(self.scores - self.log_z)

    def mean(self, statistic: Callable[[Any], Any]) -> Any:
        values = (np.asarray(statistic(configuration), float) for configuration in self.configurations)
        return sum(p * value for p, value in zip(self.probabilities, values))

    @property
    def entropy(self) -> float:
        return -np.sum(self.probabilities * (self.best_scores - self.log_z))


def random_scores(rng: np.random.Generator, shape: tuple[int, ...], scale: float = 1, forbidden: float = 0) -> Floats:
    return np.where(rng.random(shape) < forbidden, -np.inf, rng.normal(size=shape) * scale)


class StructureSuite:
    """Subclass this under a name that pytest collects, and say how to build and to enumerate your structure.

    It compares every result with enumeration, for lengths up to `longest`, under huge scores, -inf and NaN padding.
    """

    longest = 4
    has_top_k = True
    # Samples to take. The default sampler is slow, so a structure that keeps it may ask for a few hundred.
    draws = 4000
    # False where turning every Boolean off is a configuration, so that no scores make an item infeasible.
    can_be_infeasible = True

    def shape(self, length: int) -> tuple[int, ...]:
        """The shape of one item's scores."""
        raise NotImplementedError

    def build(self, scores: Floats, lengths: Ints | None = None) -> Any:
        """The structure, from a batch of scores and the items' lengths."""
        raise NotImplementedError

    def configurations(self, length: int) -> Iterable[Any]:
        """Every configuration, in the form of an unpadded row of `argmax`."""
        raise NotImplementedError

    def indicator(self, configuration: Any, length: int) -> Floats:
        """1 at the scores that a configuration collects, in the shape of one item's scores."""
        raise NotImplementedError

    def inner_score(self, configuration: Any) -> float:
        """What the structure's parameters add to a configuration's score."""
        return 0.0

    def derivations(self, configuration: Any) -> float:
        """How many ways of equal score lead to it."""
        return 1

    def live(self, length: int) -> tuple[slice, ...]:
        return tuple(slice(size) for size in self.shape(length))

    def _collected(self, values: Floats, length: int, configuration: Any) -> float:
        """The sum of one padded item's `values` that a configuration collects."""
        return values[self.live(length)][self.indicator(configuration, length) > 0].sum()

    def enumerate(self, scores: Floats, length: int) -> Enumeration:
        def score(configuration: Any) -> float:
            return self._collected(scores, length, configuration) + self.inner_score(configuration)

        return Enumeration(self.configurations(length), score, self.derivations)

    def expected_marginals(self, truth: Enumeration, length: int) -> Floats:
        padded = np.zeros(self.shape(self.longest))
        padded[self.live(length)] = truth.mean(lambda configuration: self.indicator(configuration, length))
        return padded

    @cached_property
    def _padded_shape(self) -> tuple[int, ...]:
        return np.shape(next(iter(self.configurations(self.longest))))

    def padded(self, configuration: Any) -> Ints:
        template = np.full(self._padded_shape, -1)
        template[tuple(slice(size) for size in np.shape(configuration))] = configuration
        return template

    def batch(self, seed: int, scale: float = 1.0, forbidden: float = 0.0) -> tuple[Floats, Ints, list[Enumeration]]:
        """Scores with NaN in the padding, for every length and then some, and each item's enumeration."""
        rng = np.random.default_rng(seed)
        lengths = np.array([*range(self.longest + 1), self.longest, self.longest])
        scores = np.full((len(lengths), *self.shape(self.longest)), np.nan)
        for item, length in enumerate(lengths):
            scores[item][self.live(length)] = random_scores(rng, self.shape(length), scale, forbidden)
        return scores, lengths, [self.enumerate(row, length) for row, length in zip(scores, lengths)]

    @pytest.mark.parametrize("forbidden", [0.0, 0.3])
    @pytest.mark.parametrize("scale", SCALES)
    @pytest.mark.parametrize("seed", range(4))
    def test_matches_enumeration(self, seed: int, scale: float, forbidden: float) -> None:
        scores, lengths, truths = self.batch(seed, scale, forbidden)
        structure = self.build(scores, lengths)
        assert ((structure.marginals >= 0) & (structure.marginals <= 1)).all()
        log_probs = structure.log_prob(structure.argmax)
        assert (log_probs <= 0).all()
        for item, (truth, length) in enumerate(zip(truths, lengths)):
            assert_allclose(structure.log_partition[item], truth.log_z, rtol=1e-12, atol=1e-10)
            assert_allclose(structure.marginals[item], self.expected_marginals(truth, length), atol=1e-8)
            assert_allclose(structure.entropy[item], truth.entropy, atol=1e-8 + scale * 1e-12)
            if truth.feasible:
                best = truth.best_scores.argmax()
                assert_array_equal(structure.argmax[item], self.padded(truth.configurations[best]))
                assert_allclose(log_probs[item], truth.scores[best] - truth.log_z, atol=1e-7)
            else:
                assert (structure.argmax[item] == -1).all()
                assert log_probs[item] == -np.inf

    def test_log_prob_of_every_configuration(self) -> None:
        scores, _, truths = self.batch(1)
        truth = truths[-1]
        structure = self.build(np.repeat(scores[-1:], len(truth.scores), axis=0))
        assert_allclose(structure.log_prob(np.array(truth.configurations)), truth.scores - truth.log_z, atol=1e-10)

    def test_marginals_are_the_gradient(self) -> None:
        scores, direction = np.random.default_rng(0).normal(size=(2, 3, *self.shape(self.longest)))
        ahead, behind = (self.build(scores + step * direction).log_partition for step in (1e-5, -1e-5))
        slopes = (self.build(scores).marginals * direction).reshape(3, -1).sum(axis=1)
        assert_allclose(slopes, (ahead - behind) / 2e-5, atol=1e-7)

    @pytest.mark.parametrize(("scale", "forbidden"), [(1.0, 0.0), (1.0, 0.3), (30.0, 0.1)])
    def test_second_derivatives_are_covariances(self, scale: float, forbidden: float) -> None:
        scores, lengths, truths = self.batch(11, scale, forbidden)
        structure, direction = self.build(scores, lengths), np.random.default_rng(0).normal(size=scores.shape)
        view, by_state = structure.variables, np.zeros(structure.state_scores.shape)
        view.present(by_state)[view.mask] = direction[view.mask]
        slopes = view.present(hessian_product(structure, by_state, {}, np.ones(len(lengths))).marginals)
        for item, (truth, length) in enumerate(zip(truths, lengths)):
            unpadded = direction[item][self.live(length)]
            indicators = [self.indicator(configuration, length) for configuration in truth.configurations]
            ons = np.reshape(indicators, (len(indicators), unpadded.size))
            spread = ons - truth.probabilities @ ons
            wanted = (truth.probabilities * (spread @ unpadded.ravel())) @ spread
            assert_allclose(slopes[item][self.live(length)].ravel(), wanted, atol=1e-9)

    @pytest.mark.parametrize("scale", [1.0, 1e3])
    def test_an_item_is_the_same_alone(self, scale: float) -> None:
        scores, lengths, _ = self.batch(2, scale)
        scores[-2][self.live(self.longest)] = -np.inf
        together = self.build(scores, lengths)
        assert together.log_partition[0] == 0
        assert (together.log_partition[-2] == -np.inf) == self.can_be_infeasible
        for item, length in enumerate(lengths):
            alone = self.build(scores[item][self.live(length)][None])
            assert alone.log_partition[0] == together.log_partition[item]
            assert_array_equal(alone.marginals[0], together.marginals[item][self.live(length)])
            assert_array_equal(self.padded(alone.argmax[0]), together.argmax[item])

    def test_thread_count_changes_nothing(self, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.setattr("plait.kernels.threads._SHARD_COST", 100)
        scores = np.random.default_rng(0).normal(size=(40, *self.shape(self.longest)))

        def run(threads: int) -> tuple[Floats, Floats, Ints]:
            previous, structure = plait.set_threads(threads), self.build(scores)
            try:
                return structure.log_partition, structure.marginals, structure.argmax
            finally:
                plait.set_threads(previous)

        for one, many in zip(run(1), run(3)):
            assert_array_equal(one, many)

    def test_equal_scores_give_one_valid_configuration(self) -> None:
        structure = self.build(np.zeros((3, *self.shape(self.longest))))
        assert (structure.log_prob(structure.argmax) > -np.inf).all()
        assert (structure.argmax == structure.argmax[0]).all()

    def test_an_empty_batch(self) -> None:
        structure = self.build(np.zeros((0, *self.shape(self.longest))))
        assert structure.log_partition.shape == structure.entropy.shape == (0,)
        assert len(structure.marginals) == len(structure.argmax) == 0

    @pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int64])
    def test_narrow_input_is_computed_wide(self, dtype: type) -> None:
        scores: Floats = (3 * np.random.default_rng(0).normal(size=(2, *self.shape(self.longest)))).astype(dtype)
        marginals = self.build(scores).marginals
        tolerance = 1e-6 if marginals.dtype == np.float32 else 0.0
        assert_allclose(marginals, self.build(scores.astype(float)).marginals, rtol=0, atol=tolerance)

    def test_input_is_neither_changed_nor_kept(self) -> None:
        scores, lengths, truths = self.batch(3)
        original = scores.copy()
        structure = self.build(scores, lengths)
        assert len(structure.argmax) == len(scores)
        assert_array_equal(scores, original)
        scores[...] = 0
        assert_allclose(structure.log_partition, [truth.log_z for truth in truths])

    @pytest.mark.parametrize("bad", [np.nan, np.inf])
    def test_a_bad_live_score_is_located(self, bad: float) -> None:
        scores = np.zeros((2, *self.shape(self.longest)))
        used = self.indicator(list(self.configurations(self.longest))[-1], self.longest)
        where = [1, *np.argwhere(used)[0].tolist()]
        scores[tuple(where)] = bad
        with pytest.raises(ValueError, match=str(where).replace("[", r"\[")):
            self.build(scores)

    @pytest.mark.parametrize("scale", [1.0, 1e3])
    def test_samples_follow_the_distribution(self, scale: float) -> None:
        scores, lengths, truths = self.batch(5, scale, forbidden=0.15)
        structure, count = self.build(scores, lengths), self.draws
        samples = structure.sample(count, seed=0)
        assert_array_equal(samples, structure.sample(count, seed=0))
        self.assert_follow(samples, truths)

    def assert_follow(self, samples: Ints, truths: list[Enumeration]) -> None:
        for drawn, truth in zip(samples, truths):
            seen = Counter(sample.tobytes() for sample in drawn)
            counts = np.array([seen.pop(padded.tobytes(), 0) for padded in map(self.padded, truth.configurations)])
            fewest, most = binom.interval(1 - 1e-7, len(drawn), np.minimum(truth.probabilities, 1.0))
            assert ((fewest <= counts) & (counts <= most)).all()
            assert not seen if truth.feasible else (drawn == -1).all()

    @pytest.mark.parametrize("k", [1, 7])
    def test_top_k(self, k: int) -> None:
        if not self.has_top_k:
            pytest.skip("this structure has no top_k")
        scores, lengths, truths = self.batch(6, forbidden=0.15)
        for ranked, ranked_scores, truth in zip(*self.build(scores, lengths).top_k(k), truths):
            order = np.argsort(-truth.best_scores)[:k]
            assert_allclose(ranked_scores, [*truth.best_scores[order], *[-np.inf] * (k - len(order))], atol=1e-10)
            for rank, index in enumerate(order):
                assert_array_equal(ranked[rank], self.padded(truth.configurations[index]))
            assert (ranked[len(order) :] == -1).all()

    def with_side_scores(self, seed: int, scale: float, forbidden: float) -> tuple[Any, Any, Ints, list[Enumeration]]:
        """The structure, with half of its scores arriving from a table instead: still a tree, and the same model."""
        scores, lengths, truths = self.batch(seed, scale, forbidden)
        side = np.random.default_rng(seed).normal(size=scores.shape) * scale
        structure = self.build(scores - side, lengths)
        if isinstance(structure.variables, plait.Booleans):
            return structure, plait.AllOn(side, structure.variables), lengths, truths
        return structure, plait.Table(side, structure.variables), lengths, truths

    @pytest.mark.parametrize("infer", [plait.belief_propagation, plait.mean_field, plait.exact])
    @pytest.mark.parametrize(("scale", "forbidden"), [(1.0, 0.0), (1.0, 0.3), (40.0, 0.0), (1e3, 0.2)])
    def test_as_a_factor(self, infer: Callable[..., Any], scale: float, forbidden: float) -> None:
        structure, side, lengths, truths = self.with_side_scores(7, scale, forbidden)
        q = infer(plait.FactorGraph(structure, side))
        assert_allclose(q.log_partition, [truth.log_z for truth in truths], atol=1e-7)
        for item, (truth, length) in enumerate(zip(truths, lengths)):
            assert q.converged[item] or not truth.feasible
            for part in (structure, structure.variables, side):
                assert_allclose(q.marginals(part)[item], self.expected_marginals(truth, length), atol=1e-7)

    @pytest.mark.parametrize("search", [plait.icm, plait.exact_map, plait.dual_decomposition, plait.max_product])
    def test_as_a_factor_in_a_search(self, search: Callable[..., Any]) -> None:
        structure, side, _, truths = self.with_side_scores(8, 1.0, 0.2)
        best = search(plait.FactorGraph(structure, side))
        assert_allclose(best.score, [truth.best_scores.max(initial=-np.inf) for truth in truths], atol=1e-10)

    @pytest.mark.parametrize("infer", [plait.mean_field, plait.exact])
    def test_a_result_has_entropy_and_samples(self, infer: Callable[..., Any]) -> None:
        structure, side, _, truths = self.with_side_scores(7, 1.0, 0.2)
        q = infer(plait.FactorGraph(structure, side))
        assert_allclose(q.entropy, [truth.entropy for truth in truths], atol=1e-7)
        self.assert_follow(q.sample(structure, self.draws // 10, seed=0), truths)

    def test_as_a_factor_in_a_bound_and_a_sampler(self) -> None:
        structure, side, lengths, truths = self.with_side_scores(7, 1.0, 0.0)
        graph = plait.FactorGraph(structure, side)
        assert_allclose(plait.tree_reweighted(graph).log_partition, [truth.log_z for truth in truths], atol=1e-5)
        wanted = [self.expected_marginals(*pair) for pair in zip(truths, lengths)]
        sampled = plait.gibbs(graph, sweeps=self.draws // 20, chains=1, burn_in=0)
        assert_allclose(sampled.marginals(structure), wanted, atol=9 / self.draws**0.5)

    @pytest.mark.parametrize(("scale", "forbidden"), [(1.0, 0.0), (1.0, 0.1), (30.0, 0.0)])
    def test_expectation_and_divergences(self, scale: float, forbidden: float) -> None:
        (scores, lengths, truths), (others, _, other_truths) = (self.batch(seed, scale, forbidden) for seed in (12, 13))
        p, q = self.build(scores, lengths), self.build(others, lengths)
        for item, (truth, other, length) in enumerate(zip(truths, other_truths, lengths)):
            values = np.array([*map(partial(self._collected, others[item], length), truth.configurations)])
            assert_allclose(p.expectation(others)[item], truth.probabilities @ values, atol=1e-8)
            if p._has_hidden_scores or q._has_hidden_scores:
                with pytest.raises(NotImplementedError, match="declare"):
                    p.kl(q)
                continue
            logs = values + [self.inner_score(configuration) for configuration in truth.configurations]
            wanted = np.inf if (logs == -np.inf).any() else truth.probabilities @ (other.log_z - logs)
            assert_allclose([p.cross_entropy(q)[item], p.kl(q)[item]], [wanted, wanted - truth.entropy], atol=1e-8)

    @pytest.mark.parametrize("infer", [plait.belief_propagation, plait.mean_field, plait.exact])
    def test_observing_a_configuration_leaves_its_score(self, infer: Callable[..., Any]) -> None:
        scores, lengths, truths = self.batch(9)
        structure = self.build(scores, lengths)
        chosen = np.array([self.padded(truth.configurations[-1]) for truth in truths])
        q = infer(plait.FactorGraph(structure).observe(structure, chosen))
        assert_allclose(q.log_partition, [truth.scores[-1] for truth in truths], atol=1e-8)
        assert_array_equal(q.decode(structure), chosen)

    def test_decoding_is_minimum_risk(self) -> None:
        scores, lengths, truths = self.batch(10, forbidden=0.1)
        structure = self.build(scores, lengths)
        decoded = plait.exact(plait.FactorGraph(structure)).decode(structure)
        worth = structure.marginals - (0.5 if isinstance(structure.variables, plait.Booleans) else 0.0)
        for item, (truth, length) in enumerate(zip(truths, lengths)):
            if truth.feasible:
                best = max(truth.configurations, key=partial(self._collected, worth[item], length))
                assert_array_equal(decoded[item], self.padded(best))

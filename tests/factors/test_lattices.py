import itertools
from collections import Counter
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import all_states, finite_difference, one_hot

import plait
from plait.testing import StructureSuite

DELETE, INSERT = np.array([-0.3, 0.5, -np.inf, -1.0]), np.array([0.2, -0.8, -0.1, 0.6])


@cache
def edit_paths(n, m):
    """The matches of every path."""
    if not n or not m:
        return [()]
    return [
        *edit_paths(n - 1, m),
        *edit_paths(n, m - 1),
        *((*path, (n - 1, m - 1)) for path in edit_paths(n - 1, m - 1)),
    ]


class TestEditAlignment(StructureSuite):
    def shape(self, length):
        return (length, length)

    def build(self, scores, lengths=None):
        gaps = (np.tile(gap[: scores.shape[1]], (len(scores), 1)) for gap in (DELETE, INSERT))
        return plait.EditAlignment(scores, *gaps, None if lengths is None else np.stack([lengths, lengths], axis=1))

    def configurations(self, length):
        for matches in Counter(edit_paths(length, length)):
            grid = np.zeros((length, length), dtype=int)
            grid[*np.reshape(matches, (-1, 2)).astype(int).T] = 1
            yield grid

    def derivations(self, configuration):
        return edit_paths(*configuration.shape).count(tuple(map(tuple, np.argwhere(configuration))))

    def indicator(self, configuration, length):
        return configuration

    def inner_score(self, configuration):
        unmatched = (np.flatnonzero(~configuration.any(axis=axis)) for axis in (1, 0))
        return sum(scores[places].sum() for scores, places in zip((DELETE, INSERT), unmatched))


def test_zero_scores_give_the_delannoy_numbers():
    sizes = [[0, 0], [0, 3], [1, 1], [3, 3], [2, 5], [5, 5]]
    edits = plait.EditAlignment(np.zeros((6, 5, 5)), np.zeros((6, 5)), np.zeros((6, 5)), sizes)
    assert_allclose(np.exp(edits.log_partition), [1, 1, 3, 63, 61, 1683])


def test_unit_costs_give_levenshteins_distance():
    match = -1.0 * np.not_equal.outer(list("kitten"), list("sitting"))
    assert plait.EditAlignment(match[None], -np.ones((1, 6)), -np.ones((1, 7))).top_k(1)[1] == -3


def test_marginals_of_gaps_are_the_gradient(rng):
    match, gaps = rng.normal(size=(2, 4, 4)), rng.normal(size=(2, 2, 4))
    edits = plait.EditAlignment(match, *gaps, [[4, 2], [3, 4]])
    gradient = finite_difference(
        lambda moved: plait.EditAlignment(match, *moved, edits.lengths).log_partition.sum(), gaps
    )
    assert_allclose([edits.delete_marginals, edits.insert_marginals], gradient, atol=1e-7)


def test_a_masked_match_is_off(rng):
    match, gaps, allowed = rng.normal(size=(1, 3, 3)), np.zeros((2, 1, 3)), ~np.eye(3, dtype=bool)[None]
    shared = plait.EditAlignment(plait.Booleans(match, allowed), *gaps)
    assert_allclose(shared.marginals, plait.EditAlignment(np.where(allowed, match, -np.inf), *gaps).marginals)


TARGETS = [(), (2,), (1,), (2, 1), (1, 1), (2, 1, 1)]


class TestCTC(StructureSuite):
    longest = 5

    def shape(self, length):
        return (length, 3)

    def build(self, scores, lengths=None):
        chosen = [TARGETS[length] for length in ([scores.shape[1]] * len(scores) if lengths is None else lengths)]
        targets = np.reshape([[*target, *[-7] * (3 - len(target))] for target in chosen], (-1, 3))
        return plait.CTC(scores, targets, lengths, list(map(len, chosen)))

    def configurations(self, length):
        collapsed = {
            frames: tuple(k for k, _ in itertools.groupby(frames) if k) for frames in all_states(*[3] * length)
        }
        return [frames for frames, target in collapsed.items() if target == TARGETS[length]]

    def indicator(self, configuration, length):
        return one_hot(configuration, 3)


def test_too_few_frames_spoil_one_item_alone():
    ctc = plait.CTC(np.full((3, 3, 2), np.log(0.5)), [[1, 1]] * 3, [2, 3, 3], [2, 2, 0])
    assert_allclose(ctc.log_partition, [-np.inf, -3 * np.log(2), -3 * np.log(2)])
    assert not ctc.marginals[0].any()


def test_a_blank_in_a_target_is_located():
    with pytest.raises(ValueError, match=r"targets\[0, 1\] is the blank"):
        plait.CTC(np.zeros((1, 3, 2)), [[1, 0]])


def test_ctc_equals_pytorchs(rng):
    torch = pytest.importorskip("torch")
    logits, targets = torch.tensor(rng.normal(size=(4, 30, 5)), requires_grad=True), rng.integers(0, 4, (4, 9))
    lengths = [30, 21, 3, 1], [9, 4, 9, 0]
    ours = -plait.CTC(logits.log_softmax(2), targets, *lengths, blank=4).log_partition
    theirs = torch.nn.functional.ctc_loss(
        logits.log_softmax(2).transpose(0, 1), torch.tensor(targets), *lengths, 4, "none", zero_infinity=True
    )
    assert ours[2] == np.inf
    torch.testing.assert_close(ours.nan_to_num(posinf=0), theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), logits) for loss in (ours, theirs)))


def test_structures_under_other_constraints_are_not_compared():
    first, second = (plait.CTC(np.zeros((1, 3, 3)), [[label]]) for label in (1, 2))
    with pytest.raises(ValueError, match="differ in targets"):
        first.kl(second)
    with pytest.raises(ValueError, match="differ in projective"):
        plait.DependencyTree(np.zeros((1, 4, 4))).kl(plait.DependencyTree(np.zeros((1, 4, 4)), projective=True))

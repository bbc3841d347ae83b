"""Where the two trees meet, and the features of each meeting (after Smith and Eisner 2009).

Only what the three models find plausible by themselves is listed, but for the target's arc: a weak parser may have
overlooked the right one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from plait.features.matrix import Feature, FeatureMatrix, conjoin, hashed
from plait.kernels import Floats, Ints
from plait.tasks.bilingual.beliefs import Beliefs, TreeBeliefs
from plait.tasks.stacking import BITS

# An arc or a link is plausible above the first, and an arc with two links above the second.
_PLAUSIBLE, _PLAUSIBLE_TOGETHER = 0.02, 0.002
# An arc of the source meets one of the target in these ways. A path or a pair of siblings has a second arc, which
# counts by its own model's marginal: mean field takes no factor that touches a tree twice.
_SAME, _REVERSED, _SOURCE_PATH, _SOURCE_SIBLINGS, _END_OF_TARGET_PATH, _START_OF_TARGET_PATH = range(6)
# What each way, and a like tag on the two heads, is worth before training,
# and so when there are no target trees to train on.
_PRIORS = np.array([3.0, 0.5, 0.5, 0.0, 0.5, 0.0])
_LIKE_HEADS = 1.0
_DISTANCES = np.array([2, 3, 5, 8, 15])


class Meetings(NamedTuple):
    """Rows that score when all their Booleans are on. Each of those is (item, first index, second index)."""

    source_arcs: list[tuple[Ints, ...]]
    links: list[tuple[Ints, ...]]
    target_arc: tuple[Ints, ...]
    priors: Floats | float
    features: FeatureMatrix


def meetings(beliefs: Beliefs) -> list[Meetings]:
    return [_of_two_arcs(beliefs), _at_dependent(beliefs), _at_head(beliefs)]


def _linked_ends(beliefs: Beliefs, item: Ints, first: Ints, second: Ints, weights: Floats) -> tuple[Ints, Ints, Ints]:
    """For pairs of source words: which pair, and a target word that each of the two may be linked to."""
    row, of_first = np.nonzero((of_firsts := beliefs.links[item, first]) > _PLAUSIBLE)
    so_far, of_seconds = weights[row] * of_firsts[row, of_first], beliefs.links[item[row], second[row]]
    at, of_second = np.nonzero((of_seconds > _PLAUSIBLE) & (so_far[:, None] * of_seconds > _PLAUSIBLE_TOGETHER))
    return row[at], of_first[at], of_second


def _ways(beliefs: Beliefs) -> Iterator[tuple[np.ndarray, ...]]:
    """For each way: item; source arc h → d; links a-i and d-j; target arc; the way's number; each row's strength."""
    source, target = beliefs.source.arcs, beliefs.target.arcs
    item, h, d = np.nonzero(source > _PLAUSIBLE)
    of_arc = source[item, h, d]
    for way, others in [(_SOURCE_PATH, source[item, :, h]), (_SOURCE_SIBLINGS, source[item, h])]:
        arcs, a = np.nonzero((others > 0.3) & (np.arange(source.shape[1]) != d[:, None]))
        row, i, j = _linked_ends(beliefs, item[arcs], a, d[arcs], of_arc[arcs] * others[arcs, a] / 10)
        arc, a = arcs[row], a[row]
        yield item[arc], h[arc], d[arc], a, i, j, i, j, np.full(len(i), way), others[arc, a]
    kept, i, j = _linked_ends(beliefs, item, h, d, of_arc)
    item, h, d = item[kept], h[kept], d[kept]
    for way, ends in [(_SAME, (i, j)), (_REVERSED, (j, i))]:
        yield item, h, d, h, i, j, *ends, np.full(len(i), way), np.ones(len(i))
    upper, lower = target[item, i], target[item, :, j]
    for way, other, scored in [(_END_OF_TARGET_PATH, upper, lower), (_START_OF_TARGET_PATH, lower, upper)]:
        row, between = np.nonzero((other > 0.3) & (scored > _PLAUSIBLE_TOGETHER))
        ends = (between, j[row]) if way == _END_OF_TARGET_PATH else (i[row], between)
        yield item[row], h[row], d[row], h[row], i[row], j[row], *ends, np.full(len(row), way), other[row, between]


def _of_two_arcs(beliefs: Beliefs) -> Meetings:
    columns = [np.concatenate(column) for column in zip(*_ways(beliefs))]
    kept = np.flatnonzero((columns[7] > 0) & (columns[6] != columns[7]))
    item, h, d, a, i, j, head, word, way, strength = (
        column[kept[np.argsort(columns[0][kept], kind="stable")]] for column in columns
    )
    source, target = beliefs.source, beliefs.target
    relation, shape = source.relations[item, d], _shape(head, word)
    are_alike = 2 * (source.tags[item, a] == target.tags[item, i]) + (source.tags[item, d] == target.tags[item, j])
    keys = [
        way,
        conjoin(way, relation),
        conjoin(way, shape),
        conjoin(way, are_alike),
        conjoin(way, _ends(target, item, head, word)),
    ]
    keys += [conjoin(way, relation, target.tags[item, word]), conjoin(way, relation, a < d, i < j)]
    features: list[Feature] = [(key, strength * (2.0 if key is way else 0.7)) for key in keys]
    features += [
        (way, strength * 2 * np.sqrt(marginals))
        for marginals in (target.arcs[item, head, word], source.arcs[item, h, d])
    ]
    hashes = hashed(0, features, way.shape, BITS)
    return Meetings([(item, h, d)], [(item, a, i), (item, d, j)], (item, head, word), _PRIORS[way] * strength, hashes)


def _at_dependent(beliefs: Beliefs) -> Meetings:
    """A word's head is like its partner's, even if the two heads have no link."""
    source, target = beliefs.source, beliefs.target
    item, d, word = np.nonzero(beliefs.links > 5 * _PLAUSIBLE)
    row, head = np.nonzero(target.arcs[item, :, word] > _PLAUSIBLE_TOGETHER)
    item, d, word = item[row], d[row], word[row]
    relation, tag, h = source.relations[item, d], target.tags[item, head], source.arcs.argmax(axis=1)[item, d]
    is_alike = source.tags[item, h] == tag
    keys = [
        is_alike,
        conjoin(relation, tag, head < word),
        conjoin(relation, is_alike),
        conjoin(source.tags[item, h], tag),
    ]
    keys.append(conjoin(_shape(h, d), _shape(head, word)))
    features = hashed(1, [(key, 1.0 if key is is_alike else 0.5) for key in keys], item.shape, BITS)
    return Meetings([], [(item, d, word)], (item, head, word), _LIKE_HEADS * is_alike, features)


def _at_head(beliefs: Beliefs) -> Meetings:
    """A word has dependents like its partner's."""
    source, target = beliefs.source, beliefs.target
    item, h, head = np.nonzero(beliefs.links > 5 * _PLAUSIBLE)
    row, word = np.nonzero(target.arcs[item, head] > _PLAUSIBLE_TOGETHER)
    item, h, head = item[row], h[row], head[row]
    tag, children = target.tags[item, word], source.arcs[item, h]
    alike = np.minimum(np.einsum("rd,rd->r", children, source.tags[item] == tag[:, None]), 1.0)
    features: list[Feature] = [(0, alike), (tag, alike), (conjoin(source.relations[item, h], tag), 0.5)]
    features.append((conjoin(np.minimum(children.sum(axis=1).round(), 3), tag), 0.5))
    return Meetings([], [(item, h, head)], (item, head, word), 0.0, hashed(2, features, item.shape, BITS))


def _shape(head: Ints, word: Ints) -> Ints:
    return 2 * np.searchsorted(_DISTANCES, np.abs(head - word), side="right") + (head < word)


def _ends(tree: TreeBeliefs, item: Ints, head: Ints, word: Ints) -> np.ndarray:
    return conjoin(tree.tags[item, head], tree.tags[item, word], head < word)

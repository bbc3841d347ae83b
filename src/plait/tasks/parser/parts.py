"""Listing the parts that are scored: arcs, pairs of siblings, and chains of grandparent, head and dependent.

Each list comes twice: as positions (item first), to pick the tree's Booleans, and as roles, to pick features.
"""

import numpy as np

from plait.features.hashing import Hashes
from plait.features.parts import size_class
from plait.kernels import Bools, Ints, inline, kernel
from plait.tasks.parser.sentences import LANDMARKS, Sentences

# What lies between an arc's ends, counted up to 2: landmarks, and words with the tag of the head or of the dependent.
ARC_CODES = {"x": {"dir": 2, "dist": 8}, "b": dict.fromkeys([*LANDMARKS, "like_head", "like_word"], 3)}
SIBLING_CODES = {"x": {"sides": 3, "gap": 8, "dist": 8}}
GRANDPARENT_CODES = {"x": {"order": 8, "upper": 8, "dist": 8}}


def every_arc(lengths: Ints) -> Bools:
    steps = np.arange(lengths.max() + 1)
    present = steps <= lengths[:, None]
    return present[:, :, None] & (present & (steps > 0))[:, None, :] & (steps[:, None] != steps)


def arcs_of(heads: Ints) -> Bools:
    return np.arange(heads.shape[1])[:, None] == heads[:, None, :]


def consistent_arcs(lengths: Ints, given: Ints) -> Bools:
    return every_arc(lengths) & (arcs_of(given) | (given < 0)[:, None, :])


def arcs(allowed: Bools, batch: Sentences) -> tuple[Ints, Ints]:
    """(3, P) item, head, dependent; and (P, 4) roles h, d, x, b."""
    return _arcs(allowed, batch.starts, batch.lengths, batch.tags, batch.landmarks)


@kernel
def _arcs(allowed: Bools, starts: Ints, lengths: Ints, tags: Hashes, landmarks: Ints) -> tuple[Ints, Ints]:
    count = allowed.sum()
    positions, roles, part = np.empty((3, count), dtype=np.int64), np.empty((count, 4), dtype=np.int64), 0
    for item, start in enumerate(starts):
        size = lengths[item] + 1
        alike = _count_alike(tags[start : start + size])
        for head in range(size):
            for word in range(size):
                if allowed[item, head, word]:
                    low, high, between = min(head, word), max(head, word) - 1, 0
                    for kind in range(landmarks.shape[1]):
                        passed = landmarks[start + high, kind] - landmarks[start + low, kind]
                        between = 3 * between + min(passed, 2)
                    for end in (head, word):
                        between = 3 * between + min(alike[end, high] - alike[end, low], 2)
                    _set(positions[:, part], (item, head, word))
                    _set(
                        roles[part],
                        (start + head, start + word, 8 * (head < word) + size_class(high + 1 - low), between),
                    )
                    part += 1
    return positions, roles


@inline
def _set(target: Ints, values: tuple[int, ...]) -> None:
    for i in range(len(values)):
        target[i] = values[i]


@inline
def _count_alike(tags: Ints) -> Ints:
    """[w, i]: how many words up to i have the tag of w."""
    counts = np.zeros((len(tags), len(tags)), dtype=np.int32)
    for word in range(len(tags)):
        for i in range(1, len(tags)):
            counts[word, i] = counts[word, i - 1] + (tags[i] == tags[word])
    return counts


@kernel
def siblings(allowed: Bools, likely: Bools, starts: Ints) -> tuple[Ints, Ints]:
    """(4, P) item, head, earlier and later dependent; and (P, 4) roles h, d, s, x. The root has only one child."""
    count = 0
    for item in range(len(starts)):
        for head in range(1, allowed.shape[1]):
            children = allowed[item, head].sum()
            count += children * (children - 1) // 2
    positions, roles, part = np.empty((4, count), dtype=np.int64), np.empty((count, 4), dtype=np.int64), 0
    for item, start in enumerate(starts):
        for head in range(1, allowed.shape[1]):
            words: Ints = np.flatnonzero(allowed[item, head])
            for i, first in enumerate(words):
                for second in words[i + 1 :]:
                    if not (likely[item, head, first] or likely[item, head, second]):
                        continue
                    sides, nearest = (first > head) + (second > head), min(abs(first - head), abs(second - head))
                    code = (8 * sides + size_class(second - first)) * 8 + size_class(nearest)
                    _set(positions[:, part], (item, head, first, second))
                    _set(roles[part], (start + head, start + first, start + second, code))
                    part += 1
    return positions[:, :part], roles[:part]


@kernel
def grandparents(allowed: Bools, likely: Bools, starts: Ints) -> tuple[Ints, Ints]:
    """(4, P) item, grandparent, head, dependent; and (P, 4) roles g, h, d, x."""
    count = 0
    for item in range(len(starts)):
        for head in range(allowed.shape[1]):
            count += allowed[item, head].sum() * allowed[item, :, head].sum()
    positions, roles, part = np.empty((4, count), dtype=np.int64), np.empty((count, 4), dtype=np.int64), 0
    for item, start in enumerate(starts):
        for head in range(1, allowed.shape[1]):
            words: Ints = np.flatnonzero(allowed[item, head])
            for above in range(allowed.shape[1]):
                for word in words[: len(words) * allowed[item, above, head]]:
                    if word != above and (likely[item, above, head] or likely[item, head, word]):
                        order = 4 * (above < head) + 2 * (head < word) + (above < word)
                        code = (8 * order + size_class(abs(above - head))) * 8 + size_class(abs(head - word))
                        _set(positions[:, part], (item, above, head, word))
                        _set(roles[part], (start + above, start + head, start + word, code))
                        part += 1
    return positions[:, :part], roles[:part]


@kernel
def relatives(heads: Ints) -> Ints:
    """(B, n + 1, 6): each word's grandparent; first, second and last child; and siblings before and after, or 0."""
    kin = np.zeros((*heads.shape, 6), dtype=np.int64)
    for item in range(len(heads)):
        for word in range(1, heads.shape[1]):
            head = heads[item, word]
            if head > 0:
                previous = kin[item, head, 3]
                kin[item, word, 0], kin[item, word, 4] = max(heads[item, head], 0), previous
                if previous == 0:
                    kin[item, head, 1] = word
                else:
                    kin[item, previous, 5] = word
                    if kin[item, head, 2] == 0:
                        kin[item, head, 2] = word
                kin[item, head, 3] = word
    return kin

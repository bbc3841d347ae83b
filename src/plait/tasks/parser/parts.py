"""Listing the parts that are scored: arcs, pairs of siblings, and chains of grandparent, head and dependent.

Each list comes twice: as positions (item first), to pick the tree's Booleans, and as roles, to pick features.
"""

from collections.abc import Callable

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
    positions = np.array(allowed.nonzero(), order="C")
    roles, alike = np.empty((positions.shape[1], 4), dtype=np.int64), np.zeros(allowed.shape[1:], dtype=np.int64)
    _arc_roles(positions, batch.starts, batch.lengths, batch.tags, batch.landmarks, alike, roles)
    return positions, roles


@kernel
def _arc_roles(
    positions: Ints, starts: Ints, lengths: Ints, tags: Hashes, landmarks: Ints, alike: Ints, roles: Ints
) -> None:
    """`alike` is room for one sentence's [w, i]: how many words up to i have the tag of w."""
    for part in range(len(roles)):
        item, head, word = positions[0, part], positions[1, part], positions[2, part]
        start, size = starts[item], lengths[item] + 1
        if part == 0 or item != positions[0, part - 1]:
            for end in range(size):
                for i in range(1, size):
                    alike[end, i] = alike[end, i - 1] + (1 if tags[start + i] == tags[start + end] else 0)
        low, high, between = min(head, word), max(head, word) - 1, 0
        for kind in range(landmarks.shape[1]):
            between = 3 * between + min(landmarks[start + high, kind] - landmarks[start + low, kind], 2)
        for end in (head, word):
            between = 3 * between + min(alike[end, high] - alike[end, low], 2)
        code = (8 if head < word else 0) + size_class(high + 1 - low)
        _set(roles[part], start + head, start + word, code, between)


@inline
def _set(target: Ints, first: int, second: int, third: int, fourth: int) -> None:
    target[0], target[1], target[2], target[3] = first, second, third, fourth


def siblings(allowed: Bools, likely: Bools, starts: Ints) -> tuple[Ints, Ints]:
    """(4, P) item, head, earlier and later dependent; and (P, 4) roles h, d, s, x. The root has only one child."""
    children = allowed.sum(axis=2)
    return _listed(_list_siblings, (children * (children - 1) // 2).sum(), allowed, likely, starts)


def grandparents(allowed: Bools, likely: Bools, starts: Ints) -> tuple[Ints, Ints]:
    """(4, P) item, grandparent, head, dependent; and (P, 4) roles g, h, d, x."""
    return _listed(_list_grandparents, (allowed.sum(axis=2) * allowed.sum(axis=1)).sum(), allowed, likely, starts)


def _listed(list_pairs: Callable[..., int], most: int, allowed: Bools, *given: Bools | Ints) -> tuple[Ints, Ints]:
    positions, roles = np.empty((2, most, 4), dtype=np.int64)
    count = list_pairs(allowed, *given, np.empty(allowed.shape[1], dtype=np.int64), positions, roles)
    return np.ascontiguousarray(positions[:count].T), roles[:count]


@inline
def _children(allowed: Bools, words: Ints) -> Ints:
    """Those of one head, in the room of `words`."""
    count = 0
    for word in range(len(allowed)):
        if allowed[word]:
            words[count], count = word, count + 1
    return words[:count]


@kernel
def _list_siblings(allowed: Bools, likely: Bools, starts: Ints, room: Ints, positions: Ints, roles: Ints) -> int:
    part = 0
    for item in range(len(starts)):
        for head in range(1, allowed.shape[1]):
            start, words = starts[item], _children(allowed[item, head], room)
            for i in range(len(words)):
                for j in range(i + 1, len(words)):
                    first, second = words[i], words[j]
                    if likely[item, head, first] or likely[item, head, second]:
                        sides = 2 if first > head else 1 if second > head else 0
                        nearest = min(abs(first - head), abs(second - head))
                        code = (8 * sides + size_class(second - first)) * 8 + size_class(nearest)
                        _set(positions[part], item, head, first, second)
                        _set(roles[part], start + head, start + first, start + second, code)
                        part += 1
    return part


@kernel
def _list_grandparents(allowed: Bools, likely: Bools, starts: Ints, room: Ints, positions: Ints, roles: Ints) -> int:
    part = 0
    for item in range(len(starts)):
        for head in range(1, allowed.shape[1]):
            start, words = starts[item], _children(allowed[item, head], room)
            for above in range(allowed.shape[1]):
                for i in range(len(words) if allowed[item, above, head] else 0):
                    word = words[i]
                    if word != above and (likely[item, above, head] or likely[item, head, word]):
                        order = 4 * (above < head) + 2 * (head < word) + (above < word)
                        code = (8 * order + size_class(abs(above - head))) * 8 + size_class(abs(head - word))
                        _set(positions[part], item, above, head, word)
                        _set(roles[part], start + above, start + head, start + word, code)
                        part += 1
    return part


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

"""The rules of a bracketing ITG over any list of bispans, as a graph of nodes that each expand into two others.

A bispan is (source start, source end, target start, target end), with the ends just past the last word. Two bispans
that join into a third each share a corner with it and meet at a point. So rules are found through the lists of bispans
at each corner, and the work follows the length of the list, not that of the sentences.

In *normal form*, each alignment has one derivation (Wu 1997; Zhang and Gildea 2005). An unlinked word belongs to the
link before it, or to the root if there is none, so a leaf is any bispan whose first two words are linked. And a
straight or inverted node never has a node of its own kind as its second child. Otherwise a leaf is one link, and any
bispan may take on an unlinked word at any of its four edges.
"""

from typing import NamedTuple

import numpy as np

from plait.kernels import Ints, inline, kernel

# A bispan's nodes: three ways to build it, then three unions of those that also collect its score.
_STRAIGHT, _INVERTED, _OTHER, _NOT_STRAIGHT, _NOT_INVERTED, _ANY, _SLOTS = range(7)


class Grammar(NamedTuple):
    """Nodes are numbered: the terminals (links, then any scored bispans), `empty`, the bispans' nodes, the root."""

    bispans: Ints  # (P, 4), smaller ones first
    terminals: Ints  # (P,): the node that holds each one's score
    corners: Ints  # (P, 4): points. Corner c is opposite corner 3 - c
    starts: Ints  # (4, points): where a point's bispans begin in `members`
    members: Ints  # (4, P)
    places: Ints  # (4, P): where each bispan is in `members`
    meeting: Ints  # scratch, (points,)
    source: int
    target: int
    stride: int  # link (i, k) is terminal i * stride + k
    empty: int
    root: int
    normal_form: bool


@kernel
def every_bispan(source: int, target: int) -> Ints:
    bispans, count = np.empty((source * (source + 1) * target * (target + 1) // 4, 4), dtype=np.int32), 0
    for height in range(1, source + 1):
        for width in range(1, target + 1):
            for i in range(source - height + 1):
                for k in range(target - width + 1):
                    bispans[count, 0], bispans[count, 1] = i, i + height
                    bispans[count, 2], bispans[count, 3] = k, k + width
                    count += 1
    return bispans


@kernel
def build(
    bispans: Ints, terminals: Ints, source: int, target: int, stride: int, empty: int, normal_form: bool
) -> Grammar:
    count, points = len(bispans), (source + 1) * (target + 1)
    corners, members = np.empty((count, 4), dtype=np.int32), np.empty((4, count), dtype=np.int32)
    starts, places = np.zeros((4, points), dtype=np.int32), np.empty((4, count), dtype=np.int32)
    for corner in range(4):
        for b in range(count):
            corners[b, corner] = bispans[b, corner // 2] * (target + 1) + bispans[b, 2 + corner % 2]
            starts[corner, corners[b, corner]] += 1
        for point in range(1, points):
            starts[corner, point] += starts[corner, point - 1]
        for b in range(count - 1, -1, -1):
            starts[corner, corners[b, corner]] -= 1
            places[corner, b] = starts[corner, corners[b, corner]]
            members[corner, places[corner, b]] = b
    meeting, root = np.zeros(points, dtype=np.int32), empty + 1 + _SLOTS * count
    return Grammar(
        bispans, terminals, corners, starts, members, places, meeting, source, target, stride, empty, root, normal_form
    )


@inline
def new_expansions(grammar: Grammar) -> Ints:
    return np.empty((len(grammar.meeting) + 4, 2), dtype=np.int64)


@inline
def _node(grammar: Grammar, bispan: int, slot: int) -> int:
    return grammar.empty + 1 + _SLOTS * bispan + slot


@inline
def _put(out: Ints, count: int, first: int, second: int) -> int:
    out[count, 0], out[count, 1] = first, second
    return count + 1


@inline
def expand(grammar: Grammar, node: int, out: Ints) -> int:
    """Write the pairs of earlier nodes that `node` can expand into, and return their number."""
    if node == grammar.root:
        return _under_root(grammar, out)
    bispan, slot = divmod(node - grammar.empty - 1, _SLOTS)
    if slot < _OTHER:
        return _splits(grammar, bispan, slot, out)
    if slot == _OTHER:
        return _leaf_or_extension(grammar, bispan, out)
    count = 0
    if slot == _ANY or grammar.normal_form:
        for way in (_OTHER, _STRAIGHT, _INVERTED):
            if slot == _ANY or way != slot - _NOT_STRAIGHT:
                count = _put(out, count, _node(grammar, bispan, way), grammar.terminals[bispan])
    return count


@inline
def _earlier_at(grammar: Grammar, corner: int, bispan: int) -> range:
    """The places in `members` of the bispans that share this corner and could be children."""
    return range(grammar.starts[corner, grammar.corners[bispan, corner]], grammar.places[corner, bispan])


@inline
def _splits(grammar: Grammar, parent: int, near: int, out: Ints) -> int:
    """The child that comes first in the source shares the corner `near`: 0 if straight, and 1 if inverted."""
    corners, members, meeting, far = grammar.corners, grammar.members, grammar.meeting, 3 - near
    for place in _earlier_at(grammar, far, parent):
        meeting[corners[members[far, place], near]] = members[far, place]
    count, second_slot = 0, _NOT_STRAIGHT + near if grammar.normal_form else _ANY
    for place in _earlier_at(grammar, near, parent):
        first = members[near, place]
        second = meeting[corners[first, far]]
        # `meeting` is never cleared, so what it holds may be left from another parent.
        if corners[second, far] == corners[parent, far] and corners[second, near] == corners[first, far]:
            count = _put(out, count, _node(grammar, first, _ANY), _node(grammar, second, second_slot))
    return count


@inline
def _size(grammar: Grammar, b: int) -> int:
    return grammar.bispans[b, 1] - grammar.bispans[b, 0] + grammar.bispans[b, 3] - grammar.bispans[b, 2]


@inline
def _leaf_or_extension(grammar: Grammar, parent: int, out: Ints) -> int:
    bispans, count = grammar.bispans, 0
    if grammar.normal_form or _size(grammar, parent) == 2:
        return _put(out, 0, bispans[parent, 0] * grammar.stride + bispans[parent, 2], grammar.empty)
    for corner in (0, 3):
        for place in _earlier_at(grammar, corner, parent):
            child, moved = grammar.members[corner, place], 0
            for edge in range(4):
                moved += abs(bispans[child, edge] - bispans[parent, edge])
            if moved == 1:
                count = _put(out, count, _node(grammar, child, _ANY), grammar.empty)
    return count


@inline
def _under_root(grammar: Grammar, out: Ints) -> int:
    count = _put(out, 0, grammar.empty, grammar.empty)
    for place in range(grammar.starts[3, -1], len(grammar.bispans)):
        child = grammar.members[3, place]
        if grammar.normal_form or grammar.corners[child, 0] == 0:
            count = _put(out, count, _node(grammar, child, _ANY), grammar.empty)
    return count

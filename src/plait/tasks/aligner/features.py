"""The features of the discriminative aligner. Saved models depend on each of them, and on their order.

A hundred gold pairs cannot teach much about single words. So most features are real-valued (dense), and only frequent
words, whose habits are most of an annotation scheme, get weights of their own for some of those.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.features.matrix import Feature, FeatureMatrix, conjoin, hashed
from plait.kernels import Floats
from plait.tasks.aligner.hmm import Direction
from plait.tasks.aligner.text import PairBatch

LINK_BITS, FERTILITY_BITS = 18, 13
# The steps from a link to a neighbour with which it shares a factor. Only the first two keep an alignment one-to-one.
NEIGHBOURS = ((1, 1), (1, -1), (1, 0), (0, 1), (2, 0), (0, 2))
_FREQUENT = 1e-3


def _shifted(grid: np.ndarray, down: int, right: int) -> np.ndarray:
    """Each cell's neighbour at this step, or 0 beyond the edge."""
    items, n, m = grid.shape
    # np.pad takes several times as long on grids this small.
    padded = np.zeros((items, n + 6, m + 6), dtype=grid.dtype)
    padded[:, 3:-3, 3:-3] = grid
    return padded[:, 3 + down : 3 + down + n, 3 + right : 3 + right + m]


def _softmaxes(cosines: Floats, sharpness: float) -> list[Floats]:
    """Each cell's share of its column and of its row. Padding, at -1, has none."""
    weights = np.where(cosines > -1, np.exp(sharpness * (cosines - 1)), 0)
    return [weights / (weights.sum(axis=axis, keepdims=True) + 1e-35) for axis in (1, 2)]


def overlap(step: tuple[int, int], n: int, m: int) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Indices of the links that have a neighbour at this step, and of those neighbours."""
    (down, right), every = step, slice(None)
    rows, columns = max(n - down, 0), max(m - abs(right), 0)
    first, second = (slice(start, start + columns) for start in (max(-right, 0), max(right, 0)))
    return (every, slice(rows), first), (every, slice(down, down + rows), second)


class _Named(list[tuple[str, Any]]):
    """Features, each with the name under which an explanation sums it."""

    def add(self, name: str, *features: Any) -> None:
        self.extend((name, feature) for feature in features)


class LinkFeatures:
    """Everything about a batch that does not depend on the weights.

    `tags` is a batch of its parts of speech, and `cosines` has each pair's word similarities, by depth of the encoder.
    """

    def __init__(
        self,
        batch: PairBatch,
        directions: Sequence[Direction],
        frequencies: Sequence[Floats],
        tags: PairBatch | None,
        cosines: Sequence[Floats] = (),
    ) -> None:
        self.batch, self.directions, self.tags = batch, directions, tags and _facing(tags.stems(0))
        self.posteriors = (self.directions[0].links + self.directions[1].links) / 2
        self.cosines = np.full((len(cosines[0]) if cosines else 0, *self.posteriors.shape), -1.0, dtype=np.float32)
        for item, each in enumerate(cosines):
            self.cosines[:, item, : each.shape[1], : each.shape[2]] = each
        if cosines:
            self.posteriors = (self.posteriors + sum(_softmaxes(self.cosines[0], 30.0)) / 2) / 2
        self.rarities = _facing([-np.log(each) / 10 for each in frequencies])
        # A frequent word stands for itself, and any other for its shape and the order of its frequency.
        self.kinds = _facing(
            [
                np.where(share > _FREQUENT, stems, side.shapes[words] + (-np.log(share) / 2).astype(np.uint64))
                for share, stems, side, words in zip(frequencies, batch.stems(0), batch.corpus, batch.words)
            ]
        )
        self.endings = _facing(batch.stems(-2))

    def links(self) -> FeatureMatrix:
        """(B, n, m, features)."""
        batch, (source, target), dense, keyed = self.batch, self.kinds, _Named(), _Named()
        p, q = (direction.links.astype(np.float32) for direction in self.directions)
        mean, agreed = self.posteriors.astype(np.float32), np.sqrt(p * q)
        unlinked = [np.maximum(1 - agreed.sum(axis=2 - side, keepdims=True), 0) for side in (0, 1)]
        dense.add("any link", 3.0)
        dense.add("the HMMs", p, q, agreed, p * q, np.sqrt(p), np.sqrt(q), np.sqrt(agreed))
        dense.add("the HMMs", np.log(p + 1e-6) / 5, np.log(q + 1e-6) / 5)
        dense.add("the lexicon", *(direction.log_ratios / 4 for direction in self.directions))
        dense.add("the HMMs", *(mean / (mean.max(axis=axis, keepdims=True) + 1e-3) for axis in (1, 2)))
        dense.add("spelling", batch.likeness, np.square(batch.likeness), batch.likeness > 0.99)
        dense.add("position", 3 * batch.off_diagonal)
        dense.add("having no other link", *unlinked, unlinked[0] * unlinked[1])
        dense.add("frequency", 3 * np.abs(self.rarities[0] - self.rarities[1]), *self.rarities)
        dense.add("frequency", *(rarity * mean for rarity in self.rarities))
        for step in [(1, 1), (1, -1), (1, 2), (2, 1)]:
            near = _shifted(agreed, *step) + _shifted(agreed, -step[0], -step[1])
            dense.add("links on the diagonals", near, near * unlinked[0] * unlinked[1])
        keyed.add("the two words", (conjoin(source, target), 1.0), (conjoin(source, target), np.sqrt(mean)))
        keyed.add("the two words", (conjoin(*_facing(batch.stems(4))), 1.0))
        for side, (name, kind) in enumerate(zip(("source", "target"), self.kinds)):
            # Whether the words around this one are linked to the same word: an article to its noun's translation.
            around = [_shifted(mean, at * (1 - side), at * side) for at in (-1, 1, -2, 2, 3)]
            nearby = f"the links of the {name} word's neighbours"
            dense.add(nearby, *around, *(link * unlinked[side] for link in around))
            keyed.add(f"the {name} word", (kind, 0.5), (kind, mean))
            keyed.add(
                nearby, *((kind, link) for link in around), *((self.kinds[1 - side], link) for link in around[:2])
            )
            keyed.add(nearby, (conjoin(kind, self.endings[1 - side]), around[0] + around[1] + around[3] + mean))
        for cosines in self.cosines:
            behind = (4 * (cosines - cosines.max(axis=axis, keepdims=True)) for axis in (1, 2))
            dense.add("the encoder", 2 * cosines, *behind)
            for sharpness in (15.0, 60.0):
                shares = _softmaxes(cosines, sharpness)
                mutual = np.sqrt(shares[0] * shares[1])
                diagonal = _shifted(mutual, 1, 1) + _shifted(mutual, -1, -1)
                dense.add("the encoder", *shares, mutual, np.sqrt(mutual * agreed), diagonal)
        if self.tags:
            both = conjoin(*self.tags)
            keyed.add(
                "tags", *((both, value) for value in (2.0, np.sqrt(mean), batch.likeness, 3 * batch.off_diagonal))
            )
            keyed.add("tags", *((conjoin(self.tags[side], self.kinds[1 - side]), 1.0) for side in (0, 1)))
            for down, right in [(-1, -1), (1, 1), (-1, 0), (1, 0), (0, -1), (0, 1)]:
                neighbour = conjoin(_shifted(self.tags[0], down, 0), _shifted(self.tags[1], 0, right))
                keyed.add("tags", (conjoin(both, neighbour), 0.5), (both, _shifted(mean, down, right)))
        names, features = zip(*((name, (0, value)) for name, value in dense), *keyed)
        return hashed(0, features, mean.shape, LINK_BITS)._replace(spell=lambda _, column: names[column])

    def neighbours(self, number: int) -> FeatureMatrix:
        """The features of the pairs of links at one of the `NEIGHBOURS`, in the shape of its `overlap`."""
        first, second = overlap(NEIGHBOURS[number], *self.posteriors.shape[1:])
        kinds = [np.broadcast_to(each, self.posteriors.shape) for each in self.kinds]
        features: list[Feature] = [(0, 2.0), *((each[part], 0.7) for each in kinds for part in (first, second))]
        if self.tags:
            tags = np.broadcast_to(conjoin(*self.tags), self.posteriors.shape)
            features.append((conjoin(tags[first], tags[second]), 1.0))
        return hashed(1 + number, features, kinds[0][first].shape, LINK_BITS)

    def fertilities(self, side: int) -> FeatureMatrix:
        """(B, n, features) for the source, or (B, m, features) for the target."""
        words, lengths = self.batch.words[side], np.maximum(self.batch.lengths, 1)
        kinds, endings, rarities = (
            each[side].reshape(words.shape) for each in (self.kinds, self.endings, self.rarities)
        )
        letters = self.batch.corpus[side].letters[words]
        dense: list[Floats | float] = [
            2.0,
            rarities,
            np.log(letters + 1),
            np.log(lengths[:, side] / lengths[:, 1 - side])[:, None] * 2,
        ]
        dense += [np.minimum(each.links.sum(axis=2 - side), 3) for each in self.directions]
        features: list[Feature] = [*((0, each) for each in dense), (kinds, 1.0), (endings, 0.5)]
        if self.tags:
            features.append((self.tags[side].reshape(words.shape), 2.0))
        return hashed(side, features, words.shape, FERTILITY_BITS)


def _facing(sides: Sequence[np.ndarray]) -> list[np.ndarray]:
    """(B, n) and (B, m) as (B, n, 1) and (B, 1, m)."""
    return [sides[0][:, :, None], sides[1][:, None, :]]

"""Naming the arcs of a finished tree, each by itself, from the words around it in that tree."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from plait.features.hashing import Hashes
from plait.features.index import FeatureIndex
from plait.features.parts import PartTemplates
from plait.features.weights import MOST_WEIGHTS, widened, zeros
from plait.graph.variables import Variables
from plait.kernels import Ints, kernel
from plait.learning import batches
from plait.learning.likelihood import Lesson, TracedScores
from plait.learning.settings import Training
from plait.learning.training import learn
from plait.tasks.model import OnProgress
from plait.tasks.parser import parts
from plait.tasks.parser.sentences import Encoded


class BaseLabeller(ABC):
    """`usage` is (2, labels): whether each label may go on an arc from a word, and on one from the root."""

    labels: list[str]
    usage: np.ndarray = np.zeros((2, 0), dtype=bool)

    def predict(self, batch: Encoded, heads: Ints) -> np.ndarray:
        """(B, n + 1) labels for padded heads."""
        (item, head, word), scorer = self._label_scores(batch, heads)
        best = np.zeros(heads.shape, dtype=np.int64)
        best[item, word] = np.where(self.usage[(head == 0).astype(int)], scorer.scores, -np.inf).argmax(axis=1)
        return np.array(self.labels, dtype=object)[best]

    @abstractmethod
    def _label_scores(self, batch: Encoded, heads: Ints) -> tuple[Ints, TracedScores]:
        """(3, P) item, head and word of each arc, and its scores (P, labels)."""

    def _note_usage(self, heads: Ints, gold: Ints) -> None:
        seen = np.array([np.isin(np.arange(len(self.labels)), gold[each]) for each in (heads > 0, heads == 0)])
        self.usage = seen | np.pad(self.usage, [(0, 0), (0, len(self.labels) - self.usage.shape[1])])
        self.usage[~self.usage.any(axis=1)] = True


class Labeller(BaseLabeller):
    def __init__(self, labels: Sequence[str], templates: Sequence[str], attributes: Sequence[str]) -> None:
        self.labels = list(labels)
        self.index, self.weights = FeatureIndex(np.zeros(0, dtype=np.uint64)), zeros(0, 0)
        self.templates = PartTemplates(templates, "hdglmrpn", attributes, parts.ARC_CODES)

    def fit(self, corpus: Encoded, heads: Ints, gold: Ints, training: Training, progress: OnProgress) -> None:
        """`heads` are whole trees and `gold` the numbers of labels, -1 where unknown, for every word and root."""
        keys = np.zeros((len(heads), len(self.templates.texts)), dtype=np.uint64)
        for chosen in batches.in_order(corpus.lengths**2):
            (item, _, word), found = self._keys(corpus.select(chosen), corpus.pad(heads, chosen))
            keys[corpus.starts[chosen][item] + word] = found
        known = np.flatnonzero(gold >= 0)
        self.weights = widened(self.weights, len(self.index), len(self.labels))
        self.index = FeatureIndex.of(keys, MOST_WEIGHTS // 2 // len(self.labels)).joined(self.index, self.weights)
        self._note_usage(heads, gold)
        features, gold = self.index.rows(keys)[known], gold[known]
        del keys

        def lesson(words: Ints) -> Lesson:
            scorer = self.weights.select(features[words])
            labels = Variables(scorer.scores + 2.0 * (np.arange(len(self.labels)) != gold[words, None]))
            return Lesson(labels, gold[words], [(scorer, labels)])

        if len(known):
            learn([self.weights], lesson, len(known), training=training, progress=progress)
        self.index = self.index.pruned(self.weights)

    def _label_scores(self, batch: Encoded, heads: Ints) -> tuple[Ints, TracedScores]:
        positions, keys = self._keys(batch, heads)
        return positions, self.weights.select(self.index.rows(keys))

    def _keys(self, batch: Encoded, heads: Ints) -> tuple[Ints, Hashes]:
        positions, roles = parts.arcs(np.arange(heads.shape[1])[:, None] == heads[:, None, :], batch)
        item, _, word = positions
        relatives = _relatives(heads)[item, word] + batch.starts[item, None]
        rows = self.templates.rows(batch.attributes, np.hstack([roles[:, :2], relatives, roles[:, 2:]]), 2**31)
        return positions, rows.astype(np.uint64) << np.uint64(33)


@kernel
def _relatives(heads: Ints) -> Ints:
    """(B, n + 1, 6): each word's grandparent; first, second and last child; and siblings before and after, or 0."""
    found = np.zeros((*heads.shape, 6), dtype=np.int64)
    for item in range(len(heads)):
        for word in range(1, heads.shape[1]):
            head = heads[item, word]
            if head > 0:
                previous = found[item, head, 3]
                found[item, word, 0], found[item, word, 4] = max(heads[item, head], 0), previous
                if previous == 0:
                    found[item, head, 1] = word
                else:
                    found[item, previous, 5] = word
                    if found[item, head, 2] == 0:
                        found[item, head, 2] = word
                found[item, head, 3] = word
    return found

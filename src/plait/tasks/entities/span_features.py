"""Features of a whole span, written as templates such as "before.word all.shape".

A term takes an attribute of the word `before` or `after` the span, or of `all` its words in order. "length" is
a term by itself.
"""

import itertools
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from plait.features.hashing import ODD, Hashes, mix
from plait.features.index import FeatureIndex
from plait.features.resources import Resources
from plait.features.weights import MOST_WEIGHTS, saved_weights, to_arrays, widened, zeros
from plait.features.words import BEYOND_THE_SENTENCE, Batch, Words
from plait.kernels import Ints, kernel
from plait.learning import batches
from plait.learning.weights import Linear
from plait.store.model_file import ModelState

_ROLES = ("before", "after", "all", "length")
_BEFORE, _AFTER, _ALL, _LENGTH = range(len(_ROLES))
TEMPLATES = ["length", "all.shape", "all.word", "before.word after.word", "before.word length"]


def span_templates(resources: Resources) -> list[str]:
    return TEMPLATES + [f"all.{match}" for match in resources.matches]


class WholeSpanFeatures:
    """Only what some entity of training has gets a weight, since the other spans are too many."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = list(texts)
        terms = [[term.partition(".")[::2] for term in text.split()] for text in self.texts]
        self._names = sorted({name or "word" for template in terms for _, name in template})
        rows = [(_ROLES.index(role), self._names.index(name or "word")) for role, name in itertools.chain(*terms)]
        self._terms, self._ends = np.array(rows, np.int64), np.cumsum(list(map(len, terms)))
        self._seeds = np.array([zlib.crc32(text.encode()) for text in self.texts], dtype=np.uint64)
        self.index, self.weights = FeatureIndex(np.zeros(0, dtype=np.uint64)), zeros(0, 0)

    def prepare(self, words: Words, segments: Ints, longest: int, labels: int) -> None:
        """Make room for the features of these (sentence, first word, length - 1, label), and for any new labels."""
        hashes_of, found = self._hashing(words, longest), [np.zeros(0, dtype=np.uint64)]
        for group in batches.in_order(words.lengths):
            sentence, first, more, _ = segments[np.isin(segments[:, 0], group := np.sort(group))].T
            found.append(hashes_of(Batch.of(words, group))[np.searchsorted(group, sentence), first, more].ravel())
        self.weights = widened(self.weights, len(self.index), labels)
        self.index = FeatureIndex.of(np.concatenate(found), MOST_WEIGHTS // labels).joined(self.index, self.weights)

    def read(self, words: Words, longest: int) -> Callable[[Batch], Linear]:
        """For a batch, scores (B, T, D, labels)."""
        hashes_of = self._hashing(words, longest)
        return lambda batch: self.weights.select(self.index.rows(hashes_of(batch)))

    def _hashing(self, words: Words, longest: int) -> Callable[[Batch], Hashes]:
        attributes = np.stack([words.attribute(name) for name in self._names], axis=1)

        def hashes_of(batch: Batch) -> Hashes:
            hashes = np.zeros(
                (*batch.positions.shape, min(longest, batch.positions.shape[1]), len(self.texts)), np.uint64
            )
            starts = words.starts[batch.sentences]
            _hash_spans(attributes, starts, batch.lengths, self._terms, self._ends, self._seeds, hashes)
            return hashes

        return hashes_of

    def to_saved(self) -> ModelState:
        return ModelState(
            "", {"templates": self.texts}, {"features": self.index.keys, **to_arrays({"weights": self.weights})}
        )

    @classmethod
    def from_saved(cls, saved: ModelState, labels: int, sample: Words) -> "WholeSpanFeatures":
        features = cls(saved.strings("templates"))
        features.index = FeatureIndex(saved.array("features", np.uint64))
        features.weights = saved_weights(saved, "weights", len(features.index), labels)
        # Fails now, and not in the middle of a file, if a template asks for something unknown.
        features._hashing(sample, 1)
        return features


@kernel
def _hash_spans(
    attributes: Hashes, starts: Ints, lengths: Ints, terms: Ints, ends: Ints, seeds: Hashes, hashes: Hashes
) -> None:
    running = np.empty(attributes.shape[1], dtype=np.uint64)
    for item, start in enumerate(starts):
        stop = start + lengths[item]
        for first in range(start, stop):
            running[:] = ODD
            for last in range(first, min(first + hashes.shape[2], stop)):
                for column in range(len(running)):
                    running[column] = mix(running[column], attributes[last, column])
                done = 0
                for template, end in enumerate(ends):
                    state = mix(seeds[template], ODD)
                    for term in range(done, end):
                        role, column = terms[term, 0], terms[term, 1]
                        if role >= _ALL:
                            value = running[column] if role == _ALL else np.uint64(last - first)
                        else:
                            word = first - 1 if role == _BEFORE else last + 1
                            value = attributes[word, column] if start <= word < stop else BEYOND_THE_SENTENCE
                        state = mix(state, value)
                    hashes[item, first - start, last - first, template], done = state, end

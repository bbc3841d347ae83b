"""Pairs as the aligner reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.caching import cached_property
from plait.kernels import Bools, Floats, Ints
from plait.tasks.aligner.features import LinkFeatures
from plait.tasks.aligner.hmm import Hmm
from plait.tasks.aligner.text import Corpus
from plait.tasks.base.batch import Encoded


@dataclass
class EncodedPairs(Encoded):
    """With the words of both sides as numbers.

    Attributes:
        hmms: the one that scores each pair. In training, that may be a copy that has not seen it.
        tags: the parts of speech, if the model reads them.
        cosines: each pair's word similarities, if the model has an encoder.
    """

    words: Corpus
    hmms: Sequence[Hmm]
    tags: Corpus | None = None
    cosines: Sequence[Floats] = ()

    @cached_property
    def have_new_words(self) -> Bools:
        return self.hmms[0].lexicon.has_new_words(self.words)

    def among(self, items: Ints) -> "EncodedPairs":
        docs, hmms, cosines = (_among(values, items) for values in (self.docs, self.hmms, self.cosines))
        tags = self.tags and self.tags.among(items)
        return EncodedPairs(docs, self.sizes[items], self.words.among(items), hmms, tags, cosines)

    def features(self, items: Ints) -> LinkFeatures:
        batch, hmms = self.words.batch(items), _among(self.hmms, items)
        first, *others = {id(hmm): hmm for hmm in hmms}.values()
        directions, frequencies = first.directions(batch), first.lexicon.frequencies(batch)
        for other in others:
            rows = np.array([hmm is other for hmm in hmms])
            for side, (direction, shares) in enumerate(zip(other.directions(batch), other.lexicon.frequencies(batch))):
                directions[side].links[rows] = direction.links[rows]
                directions[side].log_ratios[rows], frequencies[side][rows] = direction.log_ratios[rows], shares[rows]
        tags = self.tags and self.tags.batch(items)
        return LinkFeatures(batch, directions, frequencies, tags, _among(self.cosines, items))


def _among(values: Sequence[Any], items: Ints) -> list[Any]:
    return [values[item] for item in items.tolist()] if values else []

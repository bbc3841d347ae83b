"""What the two parsers and the aligner believe of a pair, each from its own graph alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.data.treebanks.conll import Sentence
from plait.data.treebanks.dependencies import UPOS
from plait.features.hashing import Hashes, Strings
from plait.kernels import Floats, Ints
from plait.tasks.parser.sentences import ROOT
from plait.tasks.stacking import padded


class TreeBeliefs(NamedTuple):
    """Of one sentence with its root first, or with a further first axis, of a batch."""

    arcs: Floats  # [head, dependent]
    tags: Hashes
    relations: Hashes  # without their subtypes

    @classmethod
    def of(cls, sentence: Sentence, arcs: Floats, relations: Sequence[str]) -> "TreeBeliefs":
        columns = sentence.column(UPOS), [each.partition(":")[0] for each in relations]
        return cls(arcs, *(Strings.of([ROOT, *each]).whole() for each in columns))


class Beliefs(NamedTuple):
    source: TreeBeliefs
    target: TreeBeliefs
    links: Floats  # [source, target], with the two roots linked
    lengths: Ints  # of each side

    @classmethod
    def of(cls, source: TreeBeliefs, target: TreeBeliefs, links: Floats) -> "Beliefs":
        with_roots = np.zeros((len(source.tags), len(target.tags)), dtype=np.float32)
        with_roots[0, 0], with_roots[1:, 1:] = 1.0, links
        return cls(source, target, with_roots, np.array(links.shape))

    @classmethod
    def batch(cls, pairs: Sequence["Beliefs"]) -> "Beliefs":
        *sides, links, lengths = zip(*pairs)
        source, target = (TreeBeliefs(*(padded(each, 0) for each in zip(*side))) for side in sides)
        return cls(source, target, padded(links, 0), np.stack(lengths))

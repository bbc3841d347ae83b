"""What the two parsers and the aligner believe of a pair, each from its own graph alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.data.doc import Doc
from plait.features.hashing import Hashes, Strings
from plait.kernels import Floats, Ints
from plait.tasks.parser.sentences import ROOT
from plait.tasks.stacking import Opinions, padded


class TreeBeliefs(NamedTuple):
    """Of one sentence with its root first, or with a further first axis, of a batch."""

    arcs: Floats  # [head, dependent]
    tags: Hashes
    relations: Hashes  # without their subtypes

    @classmethod
    def of(cls, sentence: Doc, arcs: Floats, relations: Sequence[str]) -> "TreeBeliefs":
        columns = sentence.column("upos"), [relation.partition(":")[0] for relation in relations]
        return cls(arcs, *(Strings.of([ROOT, *column]).whole() for column in columns))


class Beliefs(NamedTuple):
    """Of a batch."""

    source: TreeBeliefs
    target: TreeBeliefs
    links: Floats  # [source, target], with the two roots linked
    lengths: Ints  # of each side

    @classmethod
    def of(cls, pairs: Sequence[Opinions]) -> "Beliefs":
        *sides, grids = zip(*pairs)
        source, target = (TreeBeliefs(*(padded(arrays, 0) for arrays in zip(*side))) for side in sides)
        links = np.zeros((*source.tags.shape, target.tags.shape[1]), dtype=np.float32)
        links[:, 0, 0], links[:, 1:, 1:] = 1.0, padded(grids, 0)
        return cls(source, target, links, np.array([grid.shape for grid in grids]))

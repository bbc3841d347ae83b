"""The parser's view of words whose tags are not settled: a row of attributes for each candidate."""

from collections.abc import Sequence

import numpy as np

from plait.features.hashing import Hashes
from plait.features.words import LookedUp, Words
from plait.kernels import Ints
from plait.tasks.parser.sentences import LANDMARKS, Encoded
from plait.tasks.pipeline.lattice import Lattice
from plait.tasks.pipeline.tags import Tags


class TagAttributes:
    """Of some attribute names, those that follow from a word's tag, or from a neighbour's."""

    def __init__(self, tags: Tags, names: Sequence[str]) -> None:
        self.names, own = list(names), {name.partition("[")[0] for name in names} | {"tag"}
        self.columns = {name: tags.column(name) for name in own if name.startswith(("tag", "xpos", "feat"))}
        self._places = [at for at, name in enumerate(names) if name in self.columns]
        self._landmarks = np.array([[upos in each for each in LANDMARKS.values()] for upos in [*tags.upos_names, ""]])
        self._upos = tags.upos

    def encode(self, words: Words, tags: Ints) -> Encoded:
        """Each of the sentences of `words` begins with the root."""
        words.looked_up |= {name: LookedUp(each[tags]) for name, each in self.columns.items()}
        landmarks = self._landmarks[self._upos[tags]].cumsum(axis=0, dtype=np.int32)
        return Encoded(words.lengths - 1, words.starts, words.attributes(self.names), words.attribute("tag"), landmarks)

    def of_candidates(self, batch: Encoded, lattice: Lattice) -> tuple[Hashes, Ints]:
        """The batch's rows and more, and (B, n + 1, C) the row of each candidate. Neighbours keep their tags."""
        item, word, _ = where = np.nonzero(lattice.tags[..., 1:] >= 0)
        rows = np.zeros(lattice.tags.shape, dtype=np.int64)
        rows[..., 0] = batch.starts[:, None] + np.arange(lattice.tags.shape[1])
        rows[..., 1:][where] = len(batch.attributes) + np.arange(len(item))
        others, tags = batch.attributes[rows[item, word, 0]], lattice.tags[..., 1:][where]
        for at in self._places:
            others[:, at] = LookedUp(self.columns[self.names[at]][tags]).hashes
        return np.concatenate([batch.attributes, others]), rows

"""A linear-chain CRF for one target, and a factorial CRF for several."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plait.tasks.settings import TaggerSettings
from plait.tasks.tagger.column_labeller import ColumnLabeller


@dataclass(eq=False)
class Tagger(TaggerSettings, ColumnLabeller):
    """Tags each word: parts of speech, chunks, named entities, or several such layers at once.

    Args:
        targets, inputs: 1-based column numbers or CoNLL-U field names. The first input holds the words. By default the
            target is the last column and the inputs are all others; for CoNLL-U, UPOS from FORM.
        inference: for several targets: "bp", "mean-field", or "independent" to leave them uncoupled.
        miss_cost: in training, a word inside a span must beat the tag O by this much more than other tags, which
            trades precision for recall. The default is chosen from the data. With 0 there is no margin of any kind,
            and the objective is plain likelihood.
        encoder: "bilstm", a Hugging Face model or a folder, in place of sparse features.
        freeze: leave a pretrained encoder as it is, and train a BiLSTM on its states.
        features: a function from a sentence's words to more features for each, in any form that `plait.CRF` takes.
        vectors: a file of word vectors, as text. The model keeps what it needs of it.
        gazetteer: a file of names, or several: a name a line, with any type after a tab. The model keeps these too.
        rules: a file of rules, or a dict. Its constraints are hard, and its patterns and names are features.
        constraints: find what holds of the spans of whole texts, such as that a type occurs at most once.
        embedder: an ONNX encoder, as a Hugging Face repository or a folder. Its states stand beside the sparse
            features, and the model keeps it.
    """

    @property
    def coupled_pairs(self) -> Sequence[tuple[int, int]]:
        heads = range(len(self.columns.targets))
        return () if self.inference == "independent" else list(itertools.combinations(heads, 2))

    def summary(self) -> dict[str, Any]:
        names = list(map(self.columns.name, self.columns.targets))
        chains = zip(names, self.tagsets, self.transitions)
        return super().summary() | {
            "inference": self.inference if len(names) > 1 else "exact",
            "strongest_features": {name: self.scorer.strongest(head) for head, name in enumerate(names)},
            "strongest_transitions": {name: tagset.strongest(steps.values) for name, tagset, steps in chains},
        }

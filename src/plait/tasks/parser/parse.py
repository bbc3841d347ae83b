"""What the parser says of one sentence."""

from dataclasses import dataclass, field
from typing import Any

from plait.formats.conll import Sentence
from plait.formats.dependencies import DEPREL, HEAD, MISC, with_note
from plait.formats.drawing import draw_arcs


@dataclass(frozen=True)
class Parse:
    """One entry a word. Heads count words from 1, with 0 for the root; a probability is that of the word's arc.

    `n_best`, if asked for, has a dict of `heads`, `labels` and `probability` for each of the likeliest trees.
    """

    words: list[str]
    heads: list[int]
    labels: list[str]
    probabilities: list[float]
    n_best: list[dict[str, Any]] = field(default_factory=list)

    def to_svg(self) -> str:
        arcs = zip(self.heads, range(1, len(self.words) + 1), self.labels, self.probabilities)
        return draw_arcs(self.words, list(arcs))

    _repr_svg_ = to_svg

    def _as_conllu(self, sentence: Sentence, with_probabilities: bool) -> str:
        columns = {HEAD: list(map(str, self.heads)), DEPREL: self.labels}
        if with_probabilities:
            pairs = zip(sentence.column(MISC), self.probabilities)
            columns[MISC] = [with_note(misc, "ArcProb", f"{probability:.4f}") for misc, probability in pairs]
        return sentence.with_fields(columns)

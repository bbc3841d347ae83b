"""What the parser says of one sentence."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from plait.data.treebanks.conll import Sentence
from plait.data.treebanks.dependencies import DEPREL, HEAD, MISC, read_treebank, with_note
from plait.display.drawing import draw_arcs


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

    # The input, whose other columns `to_conllu` gives back. It is no field, and so no part of a comparison.
    _sentence: ClassVar[Sentence | None] = None

    def to_conllu(self, probabilities: bool = False) -> str:
        """The sentence as it was given, with HEAD and DEPREL filled and a blank line at its end."""
        sentence = next(read_treebank([self.words])) if self._sentence is None else self._sentence
        return self._as_conllu(sentence, probabilities).rstrip() + "\n\n"

    def to_svg(self) -> str:
        arcs = zip(self.heads, range(1, len(self.words) + 1), self.labels, self.probabilities)
        return draw_arcs(self.words, list(arcs))

    _repr_svg_ = to_svg

    def _of(self, sentence: Sentence) -> Self:
        vars(self)["_sentence"] = sentence
        return self

    def _as_conllu(self, sentence: Sentence, with_probabilities: bool) -> str:
        columns = {HEAD: list(map(str, self.heads)), DEPREL: self.labels}
        if with_probabilities:
            pairs = zip(sentence.column(MISC), self.probabilities)
            columns[MISC] = [with_note(misc, "ArcProb", f"{probability:.4f}") for misc, probability in pairs]
        return sentence.with_fields(columns)

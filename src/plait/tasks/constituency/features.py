"""The features of spans, after Hall, Durrett and Klein (2014).

In a template, f and l are a span's first and last words, x its size, and b counts what it holds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plait.data.doc import Doc
from plait.features.hashing import ABSENT, Hashes, mix
from plait.features.matrix import FeatureMatrix
from plait.features.normalizer import Normalizer
from plait.features.parts import PartTemplates, attributes_in, size_class
from plait.features.templates import Templates
from plait.features.words import Words
from plait.kernels import Ints, kernel

# Kinds of word, by their Penn and Universal tags.
_KINDS = {
    "finite": ("VBD", "VBZ", "VBP", "MD", "AUX"),
    "verbs": ("VB", "VBN", "VBG", "VERB"),
    "marks": (",", ":", ".", "PUNCT"),
    "joins": ("CC", "CCONJ"),
    "links": ("IN", "TO", "ADP", "SCONJ", "WDT", "WP", "WRB"),
    "nouns": ("NN", "NNS", "NNP", "NNPS", "PRP", "NOUN", "PROPN", "PRON"),
}
_BRACKETS = dict.fromkeys(("(", "[", "-LRB-", "-LSB-", "（"), 1) | dict.fromkeys((")", "]", "-RRB-", "-RSB-", "）"), -1)
_CODES = {"x": {"size": 8}, "b": {**dict.fromkeys(_KINDS, 3), "open": 2}}
# The hashes that `_spans` makes of the tags inside.
_CONTENT_NAMES = ("its tags", "its outline", "tag before, outline", "outline, tag after", "its tags and those around")
_CONTENTS = 5

_TAGS = [f"input2[{at}]" for at in range(-3, 4)]
WORD_TEMPLATES = [
    "", "shape[0]", "shape[-1]", "shape[1]", "end3[0]", *(f"word[{at}]" for at in range(-2, 3)), "word[-1] word[0]",
    "word[0] word[1]", *(" ".join(_TAGS[i : i + size]) for size in (1, 2, 3) for i in range(8 - size)),
    *(f"word[{at}] input2[{other}]" for at, other in [(0, -1), (0, 1), (-1, 0), (1, 0)]),
]  # fmt: skip
SPAN_TEMPLATES = [
    "x.size", "f.tag x.size", "l.tag x.size", "f.tag l.tag x.size", "f.tag[-1] l.tag[1] x.size",
    "f.tag[-1] f.tag l.tag l.tag[1]", "f.tag[-1] f.tag l.tag[1]", "f.tag l.tag l.tag[1]", "f.tag[-1] f.tag x.size",
    "l.tag l.tag[1] x.size", "f.tag f.tag[1] l.tag[-1] l.tag", "f.word l.tag[1]", "f.word[-1] l.tag[1]",
    "f.tag l.word[1]", "f.tag[-1] l.word[1]", "f.word l.word", "f.tag l.word", "f.word x.size", "l.word[1] x.size",
    "f.tag[-1] l.tag[1] l.tag[2]", "f.tag[-2] f.tag[-1] l.tag[1]", "f.tag[-1] f.tag l.tag[1] l.tag[2]",
    "b.open", "f.tag b.finite b.verbs b.marks b.joins b.links b.nouns", "f.tag[-1] f.tag b.finite b.marks b.joins",
    "l.tag[1] f.tag b.finite b.marks b.joins", "f.tag[-1] l.tag[1] b.finite b.verbs b.links b.nouns",
    "f.word[-1] b.finite b.marks b.links", "f.word b.finite b.marks b.joins",
]  # fmt: skip


class EncodedTrees(NamedTuple):
    """The words of many sentences end to end."""

    words: Words
    attributes: Hashes
    contents: Hashes  # (words, 4): the tag, its first letter, and the tags before and after
    landmarks: Ints  # (words + 1, kinds + 1): how many of each kind come before, and how many brackets are open


@dataclass(eq=False)
class SpanTemplates:
    word_texts: list[str]
    span_texts: list[str]

    def __post_init__(self) -> None:
        self.words, self._names = Templates(self.word_texts, inputs=2), attributes_in(self.span_texts, "fl")
        self.spans = PartTemplates(self.span_texts, "fl", self._names, _CODES)

    def encode(self, docs: Sequence[Doc], normalizer: Normalizer) -> EncodedTrees:
        forms = normalizer.words([form for doc in docs for form in doc.forms])
        tags = normalizer.column([tag for doc in docs for tag in doc.column("xpos")])
        named = {"tag": tags, "letter": [tag[:1] if tag.isupper() else tag for tag in tags]}
        words = Words([forms, tags], np.array(list(map(len, docs)), dtype=np.int64), named)
        marks = [
            *([tag in kind for tag in tags] for kind in _KINDS.values()),
            [_BRACKETS.get(form, 0) for form in forms],
        ]
        landmarks = np.pad(np.array(marks, dtype=np.int32).T, [(1, 0), (0, 0)]).cumsum(axis=0, dtype=np.int32)
        contents = words.attributes(["tag", "letter", "tag[-1]", "tag[1]"])
        return EncodedTrees(words, words.attributes(self._names), contents, np.ascontiguousarray(landmarks))

    def span_features(self, corpus: EncodedTrees, chosen: Ints) -> tuple[Ints, FeatureMatrix]:
        """(3, P) item, first and last word of every span of these sentences; and their features.

        They can be spelled only for a corpus of one sentence.
        """
        starts, lengths = corpus.words.starts[chosen], corpus.words.lengths[chosen]
        positions, roles, contents = _spans(starts, lengths, corpus.contents, corpus.landmarks)
        attributes = np.concatenate([corpus.attributes[start : start + size] for start, size in zip(starts, lengths)])
        of_contents = FeatureMatrix(contents, None, lambda _, column: _CONTENT_NAMES[column])
        return positions, self.spans.features(attributes, roles, None, corpus.words).beside(of_contents)


@kernel
def _spans(starts: Ints, lengths: Ints, tags: Hashes, landmarks: Ints) -> tuple[Ints, Ints, Hashes]:
    count, part, offset = (lengths * (lengths + 1) // 2).sum(), 0, 0
    positions, roles = np.empty((3, count), dtype=np.int64), np.empty((count, 4), dtype=np.int64)
    contents = np.empty((count, _CONTENTS), dtype=np.uint64)
    for item, start in enumerate(starts):
        for first in range(start, start + lengths[item]):
            # Every tag; and the tags' first letters, with a run counted once.
            whole, outline, runs, lowest = np.uint64(1), np.uint64(2), 0, 0
            for last in range(first, start + lengths[item]):
                whole = mix(whole, tags[last, 0])
                if last == first or tags[last, 1] != tags[last - 1, 1]:
                    outline, runs = mix(outline, tags[last, 1]), runs + 1
                held = 0
                for kind in range(landmarks.shape[1] - 1):
                    held = 3 * held + min(landmarks[last + 1, kind] - landmarks[first, kind], 2)
                depth = landmarks[last + 1, -1] - landmarks[first, -1]
                lowest = min(lowest, depth)
                positions[0, part], positions[1, part], positions[2, part] = item, first - start, last - start
                roles[part, 0], roles[part, 1] = offset + first - start, offset + last - start
                roles[part, 2], roles[part, 3] = size_class(last - first + 1), 2 * held + (depth != 0 or lowest < 0)
                contents[part, 0] = whole if last - first < 8 else ABSENT
                contents[part, 1] = outline if runs < 12 else ABSENT
                contents[part, 2] = mix(outline, tags[first, 2]) if runs < 8 else ABSENT
                contents[part, 3] = mix(outline + np.uint64(1), tags[last, 3]) if runs < 8 else ABSENT
                contents[part, 4] = mix(mix(whole, tags[first, 2]), tags[last, 3]) if last - first < 5 else ABSENT
                part += 1
        offset += lengths[item]
    return positions, roles, contents

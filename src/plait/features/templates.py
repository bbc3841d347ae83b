"""Features of a word in its sentence, written as templates such as "word[-1] word[0]".

A model file lists its templates, so the defaults can improve without changing what an old model predicts. What an
attribute's name means must never change.
"""

import re
import zlib
from collections.abc import Sequence

import numpy as np

from plait.features.hashing import ABSENT, Hashes, mix
from plait.features.matrix import FeatureMatrix
from plait.features.words import BEYOND_THE_SENTENCE, Words
from plait.kernels import Ints, kernel

_ATTRIBUTE = r"form|word|shape|pattern|name|(?:prefix|suffix|start|end|class)[1-9][0-9]?|input[1-9][0-9]*|@[a-z]+[0-9]*"
_TERM = re.compile(rf"({_ATTRIBUTE})\[(-?[0-9])\]")
_GRAMS = re.compile(r"grams([2-9])")


class Templates:
    """The empty template is the bias, which fires at every word. A task supplies the attributes that start with @.

    A template such as "grams3" gives a feature for each run of that many characters in the word, its edges counted.
    """

    def __init__(self, texts: Sequence[str], inputs: int = 1) -> None:
        self.texts = list(texts)
        self._plain = [text for text in self.texts if not _GRAMS.fullmatch(text)]
        self._gram_sizes = [int(match[1]) for text in self.texts if (match := _GRAMS.fullmatch(text))]
        terms = [[_parse(term, inputs) for term in text.split()] for text in self._plain]
        self._names = sorted({"word", *(name for template in terms for name, _ in template)})
        self._terms = np.array(
            [(self._names.index(name), at) for template in terms for name, at in template], np.int64
        ).reshape(-1, 2)
        self._ends = np.cumsum([len(template) for template in terms], dtype=np.int64)
        self._seeds = np.array([zlib.crc32(text.encode()) for text in self._plain], dtype=np.uint64)

    def hashes(self, words: Words) -> Hashes:
        """(words, features): one for each template, and then the runs of characters."""
        attributes = np.array([words.attribute(name) for name in self._names])
        plain = _combine(attributes, words.lengths, self._terms, self._ends, self._seeds)
        return np.hstack([plain, *map(words.folded.grams, self._gram_sizes)]) if self._gram_sizes else plain

    def features(self, words: Words) -> FeatureMatrix:
        return FeatureMatrix(self.hashes(words), None, lambda word, at: self.spelled(at, words, word), words.lengths)

    def check(self, looked_up: Sequence[str]) -> None:
        if missing := {name for name in self._names if name.startswith(("name", "class", "@"))} - set(looked_up):
            raise ValueError(f"unknown attribute {min(missing)!r}")

    def spelled(self, column: int, words: Words, word: int) -> str:
        """A word's feature as text, such as "word[-1]=the word[0]=dog"."""
        if (start := column - len(self._plain)) >= 0:
            for size in self._gram_sizes:
                if start < words.folded.count_grams(size):
                    return f"grams{size}={f'_{words.folded[word]}_'[start : start + size]}"
                start -= words.folded.count_grams(size)
        terms = [(term, *_parse(term, len(words.inputs))) for term in self._plain[column].split()]
        return " ".join(f"{term}={words.spelled(name, word, at)}" for term, name, at in terms) or "bias"


def tagging_templates(inputs: int, phrases: bool = False, names: bool = False, caseless: bool = False) -> list[str]:
    """Features for tagging in any language, from the words and any further input columns.

    Args:
        phrases: some tags mark syntactic phrases.
        names: all tags mark names or slots, in words so long that their first or last two letters are only noise.
        caseless: no capitals show where a name begins and ends, so a wider context has to.
    """
    texts = ["", "form[0]", "pattern[0]", *(f"word[{at}]" for at in range(-2, 3))]
    texts += ["word[-1] word[0]", "word[0] word[1]", *(["word[-2] word[-1]"] if names else [])]
    shortest = 3 if names else 1
    texts += [f"prefix{size}[0]" for size in range(shortest, 5)] + [f"suffix{size}[0]" for size in range(shortest, 6)]
    texts += ["shape[-1]", "shape[0]", "shape[1]", "shape[-1] shape[0] shape[1]"]
    if names and caseless:
        texts += ["word[-3]", "word[3]", "word[1] word[2]", "word[-1] word[1]"]
    if inputs == 1:
        texts += ["word[-1] shape[0]", "shape[0] word[1]"]
    if inputs == 1 and phrases:
        # The neighbours' endings stand in for the parts of speech that another column would give.
        texts += ["end3[-1]", "end3[1]", "end2[-1] end2[0]", "end2[0] end2[1]", "word[-1] end2[0]", "end2[0] word[1]"]
    for column in range(2, inputs + 1):
        window = [f"input{column}[{at}]" for at in range(-2, 3)]
        texts += [" ".join(window[first : first + size]) for size in (1, 2, 3) for first in range(6 - size)]
        texts += [f"word[0] {term}" for term in window[1:4]] + [f"word[-1] {window[2]}", f"word[1] {window[2]}"]
    return texts


def _parse(term: str, inputs: int) -> tuple[str, int]:
    match = _TERM.fullmatch(term)
    if not match or (term.startswith("input") and int(match[1][5:]) > inputs):
        raise ValueError(f"unknown feature {term!r}")
    return match[1], int(match[2])


@kernel
def _combine(attributes: Hashes, lengths: Ints, terms: Ints, ends: Ints, seeds: Hashes) -> Hashes:
    """`attributes` is (names, words)."""
    hashes, start = np.empty((attributes.shape[1], len(seeds)), dtype=np.uint64), 0
    for length in lengths:
        for position in range(length):
            first = 0
            for template, end in enumerate(ends):
                state = mix(seeds[template], BEYOND_THE_SENTENCE)
                for term in range(first, end):
                    other = position + terms[term, 1]
                    value = attributes[terms[term, 0], start + other] if 0 <= other < length else BEYOND_THE_SENTENCE
                    state = ABSENT if value == ABSENT or state == ABSENT else mix(state, value)
                hashes[start + position, template], first = state, end
        start += length
    return hashes

"""Features of a word in its sentence, written as templates such as "word[-1] word[0]".

A model file lists its templates, so the defaults can improve without changing what an old model predicts. What an
attribute's name means must never change.
"""

import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.features.hashing import ABSENT, Hashes, hash_gram, hash_part, mix
from plait.features.matrix import FeatureMatrix
from plait.features.words import BEYOND_THE_SENTENCE, Cut, Words
from plait.kernels import Ints, inline, kernel
from plait.kernels.threads import map_all, slices

_ATTRIBUTE = r"form|word|shape|pattern|name|(?:prefix|suffix|start|end|class)[1-9][0-9]?|input[1-9][0-9]*|@[a-z]+[0-9]*"
_TERM = re.compile(rf"({_ATTRIBUTE})\[(-?[0-9])\]")
_GRAMS = re.compile(r"grams([2-9])")
_NOT_SPELLED = ("name", "class", "@", "input")
# A longer word is read only so far, so that it does not widen the features of all others.
_MOST_GRAMS = 16
_NO_ATTRIBUTES = np.empty((0, 0), dtype=np.uint64)


class Program(NamedTuple):
    """Templates, for a kernel. The attributes that are `cuts` come first, and then those that are given."""

    cuts: Ints  # (attributes, 4): each a `Cut`
    terms: Ints  # (terms, 2): an attribute and an offset
    ends: Ints  # of each template's terms
    seeds: Hashes
    gram_sizes: Ints


class Text(NamedTuple):
    """Words, for a kernel."""

    codes: tuple[Ints, Ints, Ints]  # of their spellings
    ends: Ints  # of each word's characters
    given: Hashes  # (attributes, words)


class Templates:
    """The empty template is the bias, which fires at every word. A task supplies the attributes that start with @.

    A template such as "grams3" gives a feature for each run of that many characters in the word, its edges counted.
    """

    def __init__(self, texts: Sequence[str], inputs: int = 1) -> None:
        self.texts = list(texts)
        self._plain = [text for text in self.texts if not _GRAMS.fullmatch(text)]
        self._gram_sizes = [int(match[1]) for text in self.texts if (match := _GRAMS.fullmatch(text))]
        terms = [[_parse(term, inputs) for term in text.split()] for text in self._plain]
        names = {name for template in terms for name, _ in template}
        self._given = sorted(name for name in names if name.startswith(_NOT_SPELLED))
        spelled = sorted(names.difference(self._given))
        places = [((spelled + self._given).index(name), at) for template in terms for name, at in template]
        self.program = Program(
            np.array(list(map(Cut.of, spelled)), dtype=np.int64).reshape(-1, 4),
            np.array(places, dtype=np.int64).reshape(-1, 2),
            np.cumsum([len(template) for template in terms], dtype=np.int64),
            np.array([zlib.crc32(text.encode()) for text in self._plain], dtype=np.uint64),
            np.array(self._gram_sizes, dtype=np.int64),
        )

    def text(self, words: Words) -> Text:
        given = np.array(list(map(words.attribute, self._given))) if self._given else _NO_ATTRIBUTES
        forms, folded, shaped = words.spellings
        return Text((forms.codes, folded.codes, shaped.codes), forms.ends, given)

    def hashes(self, words: Words) -> Hashes:
        """(words, features): one for each template, and then the runs of characters."""
        text, longest = self.text(words), words.longest if self._gram_sizes else 0
        width = len(self._plain) + sum(count_grams(longest, size) for size in self._gram_sizes)
        hashes, starts, lengths = np.empty((len(text.ends), width), dtype=np.uint64), words.starts, words.lengths
        shards = slices(len(lengths), 20 * hashes.size / max(len(lengths), 1))
        map_all(lambda part: _hash_sentences(self.program, text, starts[part], lengths[part], longest, hashes), shards)
        return hashes

    def features(self, words: Words) -> FeatureMatrix:
        return FeatureMatrix(self.hashes(words), None, lambda word, at: self.spelled(at, words, word), words.lengths)

    def check(self, looked_up: Sequence[str]) -> None:
        if missing := {name for name in self._given if not name.startswith("input")} - set(looked_up):
            raise ValueError(f"unknown attribute {min(missing)!r}")

    def spelled(self, column: int, words: Words, word: int) -> str:
        """A word's feature as text, such as "word[-1]=the word[0]=dog"."""
        if (start := column - len(self._plain)) >= 0:
            for size in self._gram_sizes:
                if start < (count := count_grams(words.longest, size)):
                    return f"grams{size}={f'_{words.folded[word]}_'[start : start + size]}"
                start -= count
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
def count_grams(letters: int, size: int) -> int:
    return min(max(letters + 3 - size, 0), _MOST_GRAMS)


@kernel
def _hash_sentences(program: Program, text: Text, starts: Ints, lengths: Ints, longest: int, hashes: Hashes) -> None:
    for start, length in zip(starts, lengths):
        hash_sentence(program, text, start, longest, hashes[start : start + length])


@inline
def hash_sentence(program: Program, text: Text, start: int, longest: int, hashes: Hashes) -> None:
    """Fill `hashes` for the words from `start` on. It has room for the runs of a word of `longest` letters."""
    (cuts, terms, ends, seeds, gram_sizes), length = program, len(hashes)
    attributes = np.empty((len(cuts) + len(text.given), length), dtype=np.uint64)
    for name in range(len(cuts)):
        codes, size, skip_repeats, or_whole = text.codes[cuts[name, 0]], cuts[name, 1], cuts[name, 2], cuts[name, 3]
        for word in range(start, start + length):
            first, end = text.ends[word - 1] if word else 0, text.ends[word]
            attributes[name, word - start] = hash_part(codes, first, end, size, skip_repeats > 0, or_whole > 0)
    for name in range(len(text.given)):
        for position in range(length):
            attributes[len(cuts) + name, position] = text.given[name, start + position]
    for position in range(length):
        term = 0
        for template in range(len(ends)):
            state = mix(seeds[template], BEYOND_THE_SENTENCE)
            while term < ends[template]:
                other = position + terms[term, 1]
                value = attributes[terms[term, 0], other] if 0 <= other < length else BEYOND_THE_SENTENCE
                state, term = ABSENT if value == ABSENT or state == ABSENT else mix(state, value), term + 1
            hashes[position, template] = state
        word, column = start + position, len(ends)
        first, end = text.ends[word - 1] if word else 0, text.ends[word]
        for size in gram_sizes:
            for gram in range(count_grams(longest, size)):
                is_run = gram < end - first + 3 - size
                hashes[position, column] = hash_gram(text.codes[1], first, end, size, gram) if is_run else ABSENT
                column += 1

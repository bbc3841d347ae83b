"""Features of a word in its sentence, written as templates such as "word[-1] word[0]".

A model file lists its templates, so the defaults can improve without changing what an old model predicts. What an
attribute's name means must never change.
"""

import re
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from plait.kernels import Ints, kernel
from plait.learning.weights import Weights
from plait.tasks.features.hashing import ABSENT, Hashes, Strings, mix
from plait.tasks.features.index import FeatureIndex

_TERM = re.compile(r"(form|word|shape|pattern|(?:prefix|suffix|start|end|input)[1-9][0-9]?)\[(-?[0-9])\]")
_BEYOND_THE_SENTENCE = np.uint64(1)


class Words:
    """The words of many sentences end to end, with any other input columns, by number or `named`."""

    def __init__(
        self, columns: Sequence[Sequence[str]], lengths: Ints, named: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        self.inputs, self.lengths = columns, lengths
        self._columns = {f"input{number}": column for number, column in enumerate(columns, 1)} | dict(named or {})
        self.starts = np.cumsum(lengths) - lengths
        self._forms = Strings.of(columns[0])

    def sentence(self, number: int) -> list[Sequence[str]]:
        return [column[self.starts[number] : self.starts[number] + self.lengths[number]] for column in self.inputs]

    @cached_property
    def _folded(self) -> Strings:
        return self._forms.folded()

    @cached_property
    def _shaped(self) -> Strings:
        return self._forms.shaped()

    def attributes(self, names: Sequence[str]) -> Hashes:
        """(words, names). A name such as tag[-1] looks at a neighbour."""
        split = [name.removesuffix("]").partition("[") for name in names]
        own = {name: self.attribute(name) for name in {name for name, _, _ in split}}
        places = np.arange(self.lengths.sum())
        before = places - np.repeat(self.starts, self.lengths)
        after = np.repeat(self.lengths, self.lengths) - before
        table = np.empty((len(places), len(names)), dtype=np.uint64)
        for column, (name, _, offset) in enumerate(split):
            at = int(offset or 0)
            within = (-before <= at) & (at < after)
            table[:, column] = np.where(within, own[name].take(places + at, mode="clip"), _BEYOND_THE_SENTENCE)
        return table

    def attribute(self, name: str) -> Hashes:
        if name in self._columns:
            return Strings.of(self._columns[name]).whole()
        kind = name.rstrip("0123456789")
        number = int(name[len(kind) :] or 0)
        match kind:
            case "form":
                return self._forms.whole()
            case "word":
                return self._folded.whole()
            case "shape":
                return self._shaped.whole(skip_repeats=True)
            case "pattern":
                return self._shaped.whole()
            case "prefix" | "start":
                return self._folded.affix(number, or_whole=kind == "start")
            case "suffix" | "end":
                return self._folded.affix(-number, or_whole=kind == "end")
            case _:
                raise ValueError(f"unknown attribute {name!r}")


class Templates:
    """The empty template is the bias, which fires at every word."""

    def __init__(self, texts: Sequence[str], inputs: int = 1) -> None:
        self.texts = list(texts)
        terms = [[_parse(term, inputs) for term in text.split()] for text in self.texts]
        self._names = sorted({"word", *(name for each in terms for name, _ in each)})
        self._terms = np.array(
            [(self._names.index(name), at) for each in terms for name, at in each], np.int64
        ).reshape(-1, 2)
        self._ends = np.cumsum([len(each) for each in terms], dtype=np.int64)
        self._seeds = np.array([zlib.crc32(text.encode()) for text in self.texts], dtype=np.uint64)

    def hashes(self, words: Words) -> Hashes:
        """(words, templates)."""
        attributes = np.stack([words.attribute(name) for name in self._names], axis=1)
        return _combine(attributes, words.lengths, self._terms, self._ends, self._seeds)


class Features:
    """Templates, and the index of those of their features that a model has weights for."""

    def __init__(self, templates: Templates, index: FeatureIndex) -> None:
        self.templates, self.index = templates, index

    @classmethod
    def fit(cls, templates: Templates, words: Words, most: int) -> "Features":
        return cls(templates, FeatureIndex.of(templates.hashes(words), most))

    def __len__(self) -> int:
        return len(self.index)

    def prune(self, *weights: Weights) -> None:
        self.index = self.index.pruned(*weights)

    def rows(self, words: Words) -> Ints:
        """(words, templates): rows of the weights, and -1 for a feature that is not known."""
        return self.index.rows(self.templates.hashes(words))


def tagging_templates(inputs: int) -> list[str]:
    """Features for tagging in any language, from the words and any further input columns."""
    texts = ["", "form[0]", "pattern[0]", *(f"word[{at}]" for at in range(-2, 3))]
    texts += ["word[-1] word[0]", "word[0] word[1]"]
    texts += [f"prefix{size}[0]" for size in range(1, 5)] + [f"suffix{size}[0]" for size in range(1, 6)]
    texts += ["shape[-1]", "shape[0]", "shape[1]", "shape[-1] shape[0] shape[1]"]
    if inputs == 1:
        # The neighbours' endings stand in for the parts of speech that another column would give.
        texts += ["end3[-1]", "end3[1]", "end2[-1] end2[0]", "end2[0] end2[1]"]
        texts += ["word[-1] shape[0]", "shape[0] word[1]", "word[-1] end2[0]", "end2[0] word[1]"]
    for column in range(2, inputs + 1):
        window = [f"input{column}[{at}]" for at in range(-2, 3)]
        texts += [" ".join(window[first : first + size]) for size in (1, 2, 3) for first in range(6 - size)]
        texts += [f"word[0] {each}" for each in window[1:4]] + [f"word[-1] {window[2]}", f"word[1] {window[2]}"]
    return texts


def _parse(term: str, inputs: int) -> tuple[str, int]:
    match = _TERM.fullmatch(term)
    if not match or (term.startswith("input") and int(match[1][5:]) > inputs):
        raise ValueError(f"unknown feature {term!r}")
    return match[1], int(match[2])


@kernel
def _combine(attributes: Hashes, lengths: Ints, terms: Ints, ends: Ints, seeds: Hashes) -> Hashes:
    hashes, start = np.empty((len(attributes), len(seeds)), dtype=np.uint64), 0
    for length in lengths:
        for position in range(length):
            first = 0
            for template, end in enumerate(ends):
                state = mix(seeds[template], _BEYOND_THE_SENTENCE)
                for term in range(first, end):
                    other = position + terms[term, 1]
                    value = attributes[start + other, terms[term, 0]] if 0 <= other < length else _BEYOND_THE_SENTENCE
                    state = ABSENT if value == ABSENT or state == ABSENT else mix(state, value)
                hashes[start + position, template], first = state, end
        start += length
    return hashes

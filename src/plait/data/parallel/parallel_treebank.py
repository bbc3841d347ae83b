"""Two files of CoNLL-U whose sentences translate each other, in order, and any links between their words."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from plait.data.files import is_path, source_name
from plait.data.given import as_inputs
from plait.data.parallel.bitext import Pair, links_as_text
from plait.data.parallel.links import Gold, read_links, read_pharaoh
from plait.data.treebanks.conll import Sentence
from plait.data.treebanks.dependencies import FORM, UPOS, Treebank, read_treebank
from plait.errors import InputError


@dataclass(slots=True)
class SentencePair:
    """A pair with no words stands for a stray blank line of the target."""

    number: int
    source: Sentence
    target: Sentence

    def __len__(self) -> int:
        return len(self.source) + len(self.target)

    @property
    def words(self) -> Pair:
        return Pair(self.number, self.source.column(FORM), self.target.column(FORM))

    @property
    def tags(self) -> Pair:
        return Pair(self.number, self.source.column(UPOS), self.target.column(UPOS))


def read_sentence_pairs(source: Treebank, target: Treebank | None) -> Iterator[SentencePair]:
    if target is None:
        raise InputError("the target sentences are missing; give them as --target-text, or target_text in Python")
    sources, numbers = filter(len, read_treebank(source)), itertools.count(1)
    for sentence in read_treebank(target):
        if (partner := next(sources, None) if len(sentence) else Sentence(0)) is None:
            raise _unpaired(sentence, target, source)
        yield SentencePair(next(numbers) if len(sentence) else 0, partner, sentence)
    for sentence in sources:
        raise _unpaired(sentence, source, target)


def read_pair_links(links: Any, pairs: list[SentencePair], link_base: int | None, of_pairs: str) -> list[Gold]:
    """From a file, or from each pair's links as a program gives them. A pair with none is taken as not yet aligned."""
    words = [pair.words for pair in pairs]
    if is_path(links):
        return read_links(links, words, link_base, of_pairs)
    given = [None] * len(pairs) if links is None else list(as_inputs(links, "each pair's links"))
    if len(given) != len(pairs):
        raise InputError(f"there are links for {len(given):,} pairs, but {of_pairs} has {len(pairs):,}")
    texts = (links_as_text(each, pair.line) for each, pair in zip(given, words))
    return [read_pharaoh(text, pair, link_base or 0, "the given links", pair.line) for text, pair in zip(texts, words)]


def _unpaired(sentence: Sentence, own: Treebank, other: Treebank) -> InputError:
    cause = f"this sentence has no partner, because {source_name(other)} has ended"
    return InputError(cause, source_name(own), sentence.line_of(0))

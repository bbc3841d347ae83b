"""Tokens and sentences from raw text, as one chain: each unit may begin a token, end one, or end a sentence too."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from plait.data.analysis import AnalysedSentence, Token
from plait.data.tokens import LINE_BREAK, UNITS
from plait.data.treebanks.running_text import PARAGRAPH_BREAK
from plait.factors.chain import Chain
from plait.features.normalizer import Normalizer
from plait.features.resources import Resources
from plait.features.scorer import Head
from plait.features.template_scorer import TemplateScorer
from plait.features.templates import Templates
from plait.features.weights import saved_weights, to_arrays, zeros
from plait.features.words import Batch
from plait.inference.exact import exact
from plait.kernels import Bools, Floats, Ints
from plait.learning import batches
from plait.learning.likelihood import Lesson
from plait.store.model_file import ModelState
from plait.tasks.model import OnProgress, default_training
from plait.tasks.pipeline.typography import whole_tokens
from plait.tasks.pipeline.units import ATTRIBUTES, LINE, NOTHING, PARAGRAPH, KnownTokens, Units, bounds_of, within

_STATES = ["begin", "middle", "end", "single", "end of sentence", "single, end of sentence"]
_OPENS, _CLOSES, _STOPS = (np.isin(np.arange(6), each) for each in ([0, 3, 5], [2, 3, 4, 5], [4, 5]))
_POSSIBLE = np.where(_CLOSES[:, None] == _OPENS, 0.0, -np.inf)
# A sentence past either limit is cut where it is likeliest to end, within the first half of that limit.
MOST_TOKENS, _MOST_UNITS = 250, 2_000
# Runs of letters are the units unless more than this share of tokens end inside one.
_INSIDE_RUNS = 0.01
# In training, so many units make an example, and this share of the sentences that end in a mark lose their space.
_WINDOW, _RUN_ON = 40, 0.03
# A treebank that marks fewer paragraphs gets this many, or it would have next to no example of how a text begins.
_PARAGRAPHS = 0.05
# This share of the words before a number give way to an abbreviation.
_ABBREVIATED = 0.05
# In characters: an unfinished paragraph up to the first size is read again with the next block.
_SHORT_PARAGRAPH, _MOST_HELD = 20_000, 200_000

_NEAR = [f"word[{at}]" for at in range(-2, 3)] + [f"word[{at}] word[{at + 1}]" for at in range(-2, 2)]
_SHAPES = ["shape[-1] shape[0] shape[1]", "shape[0] shape[1] shape[2]", "@kind[-1] @kind[0] @kind[1]", "pattern[0]"]
_SHAPES += ["@kind[0] @kind[1]", "word[0] shape[1]", "shape[0] form[1]", "word[-1] shape[0] shape[1]"]
_SHAPES += [
    "shape[-1] word[0]",
    "pattern[-1] word[0] shape[1]",
    "@address[0] word[0]",
    "@address[0] @address[1] word[1]",
]
_KNOWN = ["@opens[0] @closes[0] @within[0]", "@closes[0] @opens[1] @within[0] @within[1]", "@alone[0] @alone[1]"]
_KNOWN += ["@closes[-1] @opens[0]", "@opens[0] @closes[0] word[0]", "@alone[-1] @alone[0] @closes[0] shape[0] shape[1]"]
_KNOWN += ["@alone[0] @opens[0] @closes[0] @alone[1] @opens[1] @closes[1]"]
_TEMPLATES = [
    *(f"{each} @gap[-1] @gap[0]".strip() for each in ["", "word[0]", *_SHAPES, *_KNOWN]),
    *(f"{each} @gap[0]" for each in _NEAR),
    *["word[-1] word[1]", "end3[-1] shape[0]", "end3[0] shape[1]", "shape[0] shape[1] word[2]", "shape[0] end2[1]"],
    *[
        "shape[-2] shape[-1] shape[0] shape[1] @gap[0]",
        "shape[0] shape[1] shape[2] shape[3]",
        "@gap[0] @gap[1] word[1]",
    ],
]


class Layout(NamedTuple):
    """What the user says of a text. Each implies those before it."""

    line_breaks: bool = False  # a line break ends a sentence
    presegmented: bool = False  # nothing else does
    tokenized: bool = False  # tokens are what stands between spaces


class Segmenter:
    def __init__(self, rule: str, joins_spaces: bool, known: KnownTokens, reader: TemplateScorer) -> None:
        self.rule, self.joins_spaces, self.known, self.reader = rule, joins_spaces, known, reader
        self.transition = zeros(len(_STATES), len(_STATES))

    @classmethod
    def fit(
        cls, sentences: Sequence[AnalysedSentence], normalizer: Normalizer, seed: int, progress: OnProgress
    ) -> Self:
        text, token_ends, sentence_ends = _training_text(sentences, np.random.default_rng(seed))
        for rule in UNITS:
            units = Units.of(text, rule, normalizer)
            if np.isin(token_ends, units.ends, invert=True).mean() <= _INSIDE_RUNS:
                break
        is_last = units.gaps == PARAGRAPH
        stops = np.isin(units.ends, sentence_ends) | is_last
        closes = np.isin(units.ends, token_ends) | stops
        gold = np.where(closes, 2 + 2 * stops + np.append(True, closes[:-1]), ~np.append(True, closes[:-1]))
        reader = TemplateScorer({"words": Templates(_TEMPLATES)}, Resources())
        known = KnownTokens.of(units.keys(), bounds_of(closes))
        model = cls(rule, bool((~closes & (units.gaps > NOTHING)).any()), known, reader)
        sizes = np.diff([*range(0, len(gold), _WINDOW), len(gold)])
        training = replace(default_training(len(sizes), False, 1_200, 4), seed=seed)
        training = replace(training, epochs=min(training.epochs, 20))
        score = reader.prepare([Head(_STATES)], units.words(is_last, known, closes), training)
        costs = 2.0 * (_CLOSES[:, None] != _CLOSES) + 2.0 * (_STOPS[:, None] != _STOPS) + (_STOPS[:, None] > _STOPS)

        def lesson(windows: Ints) -> Lesson:
            batch = Batch.among(sizes, windows)
            [scorer], states = score(batch), batch.take(gold)
            chain = Chain(scorer.scores + costs[states], model.transition.values + _POSSIBLE, batch.lengths)
            return Lesson(chain, states, [(scorer, chain), (model.transition, chain, "transition")])

        reader.learn(None, [model.transition], lesson, sizes, exact, training, None, progress)
        return model

    def stream(
        self, blocks: Iterable[str], normalizer: Normalizer, layout: Layout, is_eager: bool = False
    ) -> Iterator[list[AnalysedSentence]]:
        """The sentences of one text, whose tokens have no words yet.

        A paragraph waits for the next one, to learn all of the white space at its end, unless `is_eager`.
        """
        text, offset, is_new = "", 0, True
        for block in blocks:
            # A short text is read only once, at its end.
            if not is_eager and len(text) + len(block) < _SHORT_PARAGRAPH:
                text += block
                continue
            found = self.cut(text := text + block, normalizer, layout, offset, is_new)
            breaks = len(LINE_BREAK.findall(found[-1].tokens[-1].spaces_after)) if found else 0
            held = [] if is_eager and breaks >= (1 if any(layout) else 2) else _unfinished(found)
            if len(held) == len(found) and len(text) > _MOST_HELD:
                held = held[1:]
            if len(held) == len(found):
                continue
            found, is_new = found[: len(found) - len(held)], held[0].starts_paragraph if held else breaks >= 2
            done = found[-1].end + len(found[-1].tokens[-1].spaces_after)
            text, offset = text[done - offset :], done
            yield found
        yield self.cut(text, normalizer, layout, offset, is_new)

    def cut(
        self, text: str, normalizer: Normalizer, layout: Layout, offset: int = 0, is_new: bool = True
    ) -> list[AnalysedSentence]:
        """`offset` is where the text starts, and `is_new` whether a paragraph does."""
        units = Units.of(text, self.rule, normalizer)
        if not len(units.forms):
            return []
        closes, stops = self._boundaries(units, layout)
        firsts, lasts = np.flatnonzero(np.append(True, closes[:-1])), np.flatnonzero(closes)
        starts, ends = units.starts[firsts].tolist(), units.ends[lasts].tolist()
        tokens = [
            Token(text[start:end], offset + start, offset + end, text[end:following], [])
            for start, end, following in zip(starts, ends, [*starts[1:], len(text)])
        ]
        opens_paragraph = np.append(is_new, units.gaps[lasts] == PARAGRAPH).tolist()
        sentences = [AnalysedSentence(tokens[a:b], "", opens_paragraph[a]) for a, b in bounds_of(stops[lasts])]
        sentences[0].spaces_before = text[: starts[0]]
        return sentences

    def _boundaries(self, units: Units, layout: Layout) -> tuple[Bools, Bools]:
        """Whether each unit ends a token, and a sentence."""
        is_last, is_spaced = units.gaps >= (LINE if any(layout) else PARAGRAPH), units.gaps > NOTHING
        words = units.words(is_last, self.known)
        scores = self.reader.read(words)(Batch.of_words(np.arange(len(is_last))))[0].scores.astype(np.float64)
        keenness = scores[:, _STOPS].max(axis=1) - scores[:, ~_STOPS].max(axis=1)
        whole = [] if layout.tokenized else whole_tokens(units.text)
        ends_whole = np.isin(units.ends, [end for _, end in whole])
        goes_on = np.array([units.text[start].islower() for start in np.roll(units.starts, -1)[ends_whole]], dtype=bool)
        for where, forbidden in [
            (is_last, ~_STOPS),
            (np.append(True, is_last[:-1]), ~_OPENS),
            (is_spaced & (layout.tokenized or not self.joins_spaces), ~_CLOSES),
            (~is_spaced & layout.tokenized, _CLOSES),
            (within(units.starts, whole), _CLOSES),
            (np.isin(units.starts, [start for start, _ in whole]), ~_OPENS),
            (ends_whole, ~_CLOSES),
            (np.flatnonzero(ends_whole)[goes_on & ~is_last[ends_whole]], _STOPS),
            (~is_last & units.in_marker, _STOPS),
            (~is_last & (layout.presegmented or layout.tokenized), _STOPS),
        ]:
            scores[np.ix_(where, forbidden)] = -np.inf
        states = np.zeros(len(scores), dtype=np.int64)
        for group in batches.in_order(words.lengths):
            batch = Batch.of(words, group)
            best = Chain(batch.take(scores), self.transition.values + _POSSIBLE, batch.lengths).argmax
            states[batch.positions[best >= 0]] = best[best >= 0]
        closes, stops = _CLOSES[states], _STOPS[states]
        _cut_long_sentences(closes, stops, keenness)
        return closes, stops

    def to_saved(self) -> ModelState:
        settings = {"units": self.rule, "joins_spaces": self.joins_spaces, "known": self.known.counts}
        return ModelState("", settings, to_arrays({"transition": self.transition})).holding(
            "reader", self.reader.to_saved()
        )

    @classmethod
    def from_saved(cls, saved: ModelState) -> Self:
        if (rule := saved.settings["units"]) not in UNITS:
            raise ValueError(f"unknown units {rule!r}")
        known = KnownTokens({token: min(max(int(count), 0), 3) for token, count in saved.settings["known"].items()})
        reader = TemplateScorer.from_saved(saved.part("reader"), [Head(_STATES)], 1, Resources(), ATTRIBUTES)
        model = cls(rule, saved.flag("joins_spaces"), known, reader)
        model.transition = saved_weights(saved, "transition", len(_STATES), len(_STATES))
        return model


def _invented_abbreviations(sentences: Sequence[AnalysedSentence]) -> list[str]:
    """A treebank has few of its language's. If it has any, the rare starts of its long words stand for the others."""
    counts = Counter(token.text.lower() for sentence in sentences for token in sentence.tokens)
    if not any(each[-1] == "." and each[:-1].isalpha() for each in counts):
        return []
    starts = (word[:size] for word in counts if word.isalpha() for size in range(3, min(len(word) - 2, 8)))
    return [f"{each}." for each in dict.fromkeys(starts) if counts[each] < 2]


def _training_text(sentences: Sequence[AnalysedSentence], rng: np.random.Generator) -> tuple[str, Ints, Ints]:
    """With the offsets at which tokens and sentences end."""
    pieces: list[str] = []
    token_ends, sentence_ends, at, invented = [], [], 0, _invented_abbreviations(sentences)
    has_few = sum(each.starts_paragraph for each in sentences) < _PARAGRAPHS * len(sentences)
    for sentence, following in zip(sentences, [*sentences[1:], None]):
        spaces = [token.spaces_after for token in sentence.tokens]
        if following is None or following.starts_paragraph or (has_few and rng.random() < _PARAGRAPHS):
            spaces[-1] = PARAGRAPH_BREAK
        elif rng.random() < _RUN_ON and not sentence.tokens[-1].text[-1].isalnum():
            spaces[-1] = ""
        texts = [token.text for token in sentence.tokens]
        for text, after, later in zip(texts, spaces, [*texts[1:], ""]):
            if invented and after and text.isalpha() and later[:1].isdecimal() and rng.random() < _ABBREVIATED:
                text = invented[rng.integers(len(invented))]
            token_ends.append(at + len(text))
            pieces.append(text + after)
            at += len(pieces[-1])
        sentence_ends.append(token_ends[-1])
    return "".join(pieces), np.array(token_ends), np.array(sentence_ends)


def _unfinished(sentences: list[AnalysedSentence]) -> list[AnalysedSentence]:
    """Those that more text might change: the last paragraph or, of a long one, the last two sentences."""
    for count, sentence in enumerate(reversed(sentences), 1):
        if sentences[-1].end - sentence.start > _SHORT_PARAGRAPH:
            return sentences[-2:]
        if sentence.starts_paragraph:
            return sentences[-count:]
    return sentences


def _cut_long_sentences(closes: Bools, stops: Bools, keenness: Floats) -> None:
    tokens = np.append(0, closes.cumsum())
    for first, last in bounds_of(stops):
        while last - first > _MOST_UNITS or tokens[last] - tokens[first] > MOST_TOKENS:
            size = min(np.searchsorted(tokens, tokens[first] + MOST_TOKENS // 2) - first, _MOST_UNITS // 2)
            window = slice(first + size // 3, first + size)
            # Any end of a token is a better place than the inside of one.
            first = window.start + int((keenness[window] + 1e6 * closes[window]).argmax()) + 1
            closes[first - 1] = stops[first - 1] = True

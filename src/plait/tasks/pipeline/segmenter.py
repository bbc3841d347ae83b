"""Tokens and sentences from raw text, as one chain: each unit may begin a token, end one, or end a sentence too."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from plait.data.doc import Doc
from plait.data.tokens import LINE_BREAK, UNITS
from plait.data.treebanks.conllu import PARAGRAPH_BREAK
from plait.data.universal import valid_text
from plait.factors.chain import Chain
from plait.features.resources import Resources
from plait.features.scorer import Head, Scoring
from plait.features.template_scorer import TemplateScorer
from plait.features.templates import Templates
from plait.features.weights import zeros
from plait.features.words import Batch
from plait.kernels import Bools, Floats, Ints
from plait.learning.weights import Weights
from plait.store.model_file import ModelState
from plait.tasks.base.batch import Encoded, Evidence, TaskBatch, TaskGraph, TaskPosterior
from plait.tasks.base.options import Options
from plait.tasks.base.saving import require_shape
from plait.tasks.base.settings import learnt
from plait.tasks.base.training import TrainingData, default_training
from plait.tasks.pipeline.stage import Stage
from plait.tasks.pipeline.typography import whole_tokens
from plait.tasks.pipeline.units import ATTRIBUTES, LINE, NOTHING, PARAGRAPH, KnownTokens, Units, bounds_of, within

_STATES = ["begin", "middle", "end", "single", "end of sentence", "single, end of sentence"]
_HEAD = Head(_STATES, is_choice=True)
_OPENS, _CLOSES, _STOPS = (np.isin(np.arange(6), states) for states in ([0, 3, 5], [2, 3, 4, 5], [4, 5]))
_POSSIBLE = np.where(_CLOSES[:, None] == _OPENS, 0.0, -np.inf)
# In training, what a wrong state must lose by: for the end of a token, for that of a sentence, and for missing that.
_COSTS = np.where(_CLOSES[:, None] != _CLOSES, 2.0, 0.0) + np.where(_STOPS[:, None] != _STOPS, 2.0, 0.0)
_COSTS += np.where(_STOPS[:, None] & ~_STOPS, 1.0, 0.0)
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
    *(f"{text} @gap[-1] @gap[0]".strip() for text in ["", "word[0]", *_SHAPES, *_KNOWN]),
    *(f"{text} @gap[0]" for text in _NEAR),
    *["word[-1] word[1]", "end3[-1] shape[0]", "end3[0] shape[1]", "shape[0] shape[1] word[2]", "shape[0] end2[1]"],
    *[
        "shape[-2] shape[-1] shape[0] shape[1] @gap[0]",
        "shape[0] shape[1] shape[2] shape[3]",
        "@gap[0] @gap[1] word[1]",
    ],
]


class LineRole(IntEnum):
    """What the user says of the lines of a text. Past the first, each implies those before it."""

    WRAPPED = 0
    ENDS_SENTENCE = 1
    IS_SENTENCE = 2
    IS_TOKENIZED = 3

    @classmethod
    def of(cls, options: Options) -> "LineRole":
        said = True, options.line_breaks, options.presegmented, options.tokenized
        return max(role for role, holds in zip(cls, said) if holds)


@dataclass
class Passages(Encoded):
    """One text's units, in items of `sizes`. `added` to their scores are the margins, or -inf for what is ruled out."""

    units: Units
    scoring: Scoring
    added: Floats
    states: Ints


def _restored_scorer(_: Any, saved: ModelState) -> TemplateScorer:
    return TemplateScorer.from_saved(saved, [_HEAD], 1, Resources(), ATTRIBUTES)


@dataclass(eq=False)
class Segmenter(Stage):
    """Gives one text at a time its `sentences`, whose words are still its tokens."""

    task = "tokens"
    batch_cells = 20_000

    # The name of the `UNITS`, and whether a token may hold a space.
    rule: str = learnt("")
    joins_spaces: bool = learnt(False)
    known: KnownTokens = learnt(KnownTokens({}))
    scorer: TemplateScorer = learnt(load=_restored_scorer)
    transition: Weights = learnt()

    def initialize(self, docs: TrainingData) -> Passages:
        text, token_ends, sentence_ends = _training_text(docs, np.random.default_rng(self.training.seed))
        for rule in [self.rule] if self.is_trained else UNITS:
            self.rule, units = rule, Units.of(text, rule, self.normalizer)
            if np.isin(token_ends, units.ends, invert=True).mean() <= _INSIDE_RUNS:
                break
        is_last = units.gaps == PARAGRAPH
        stops = np.isin(units.ends, sentence_ends) | is_last
        closes = np.isin(units.ends, token_ends) | stops
        kinds = zip((np.append(True, closes[:-1]), closes, stops), (_OPENS, _CLOSES, _STOPS))
        gold = np.all([of_units[:, None] == of_states for of_units, of_states in kinds], axis=0).argmax(axis=1)
        if not self.is_trained:
            self.scorer = TemplateScorer({"words": Templates(_TEMPLATES)}, Resources())
            self.transition = zeros(len(_STATES), len(_STATES))
        self.known = self.known.joined(units.keys(), bounds_of(closes))
        self.joins_spaces |= bool((~closes & (units.gaps > NOTHING)).any())
        sizes = np.diff([*range(0, len(gold), _WINDOW), len(gold)])
        self.examples += len(sizes)
        training = default_training(self.examples, False, 1_200, 4)
        self.training = replace(training, epochs=min(training.epochs, 20), seed=self.training.seed)
        self.scorer.names_features = False
        scoring = self.scorer.prepare([_HEAD], units.words(is_last, self.known, closes), self.training)
        return Passages(docs, sizes, units, scoring, _COSTS[gold], gold)

    def encode(self, docs: list[Doc], options: Options) -> Passages:
        [doc], role = docs, LineRole.of(options)
        units = Units.of(doc.text, self.rule, self.normalizer)
        is_last = units.gaps >= (PARAGRAPH if role == LineRole.WRAPPED else LINE)
        words, added = units.words(is_last, self.known), self._ruled_out(units, is_last, role)
        return Passages(docs, words.lengths, units, self.scorer.read(words), added, np.zeros(len(added), np.int64))

    def _ruled_out(self, units: Units, is_last: Bools, role: LineRole) -> Floats:
        is_spaced, is_tokenized = units.gaps > NOTHING, role == LineRole.IS_TOKENIZED
        whole = [] if is_tokenized else whole_tokens(units.text)
        ends_whole = np.isin(units.ends, [end for _, end in whole])
        goes_on = np.array([units.text[start].islower() for start in np.roll(units.starts, -1)[ends_whole]], dtype=bool)
        added = np.zeros((len(is_last), len(_STATES)))
        for where, forbidden in [
            (is_last, ~_STOPS),
            (np.append(True, is_last[:-1]), ~_OPENS),
            (is_spaced & (is_tokenized or not self.joins_spaces), ~_CLOSES),
            (~is_spaced & is_tokenized, _CLOSES),
            (within(units.starts, whole), _CLOSES),
            (np.isin(units.starts, [start for start, _ in whole]), ~_OPENS),
            (ends_whole, ~_CLOSES),
            (np.flatnonzero(ends_whole)[goes_on & ~is_last[ends_whole]], _STOPS),
            (~is_last & (units.in_marker | (role >= LineRole.IS_SENTENCE)), _STOPS),
        ]:
            added[np.ix_(where, forbidden)] = -np.inf
        return added

    def build(self, batch: TaskBatch) -> TaskGraph:
        units = Batch.among(batch.encoded.sizes, batch.items)
        [scores] = batch.encoded.scoring(units)
        chain = Chain(
            scores.scores + units.take(batch.encoded.added), self.transition.values + _POSSIBLE, units.lengths
        )
        return TaskGraph({"states": chain}, [(scores, chain), (self.transition, chain, "transition")])

    def observe(self, graph: TaskGraph, batch: TaskBatch) -> Evidence:
        units = Batch.among(batch.encoded.sizes, batch.items)
        return {graph["states"]: units.take(batch.encoded.states)} if batch.is_training else {}

    def annotate(self, batch: TaskBatch, posterior: TaskPosterior) -> None:
        best, units = posterior.structure("states").argmax, Batch.among(batch.encoded.sizes, batch.items)
        batch.encoded.states[units.positions[best >= 0]] = best[best >= 0]

    def finish(self, docs: list[Doc], encoded: Any, options: Options) -> None:
        [doc], units, closes, stops = docs, encoded.units, _CLOSES[encoded.states], _STOPS[encoded.states]
        _cut_long_sentences(closes, stops, encoded.scoring)
        text, firsts, lasts = doc.text, np.flatnonzero(np.append(True, closes[:-1])), np.flatnonzero(closes)
        starts, ends = [*units.starts[firsts].tolist(), len(text)], units.ends[lasts].tolist()
        opens_paragraph = np.append(doc.starts_paragraph, units.gaps[lasts] == PARAGRAPH).tolist()
        sentences = []
        for first, stop in bounds_of(stops[lasts]):
            start, end, tokens = starts[first], ends[stop - 1], list(zip(starts[first:stop], ends[first:stop]))
            sentence = Doc(text[start:end], [valid_text(text[a:b]) for a, b in tokens], start=doc.start + start)
            sentence.offsets = [(a - start, b - start) for a, b in tokens]
            sentence.starts_paragraph, sentence.spaces_after = opens_paragraph[first], text[end : starts[stop]]
            sentences.append(sentence)
        sentences[0].spaces_before, doc.sentences = text[: starts[0]], sentences

    def cut(self, text: str, options: Options, start: int = 0, starts_paragraph: bool = True) -> list[Doc]:
        if not UNITS[self.rule].search(text):
            return []
        return self.process([Doc(text, start=start, starts_paragraph=starts_paragraph)], options)[0].sentences

    def sentences_of(self, blocks: Iterable[str], options: Options, is_eager: bool = False) -> Iterator[Doc]:
        """Of one text that comes in blocks.

        A paragraph waits for the next one, to learn all of the white space at its end, unless `is_eager`.
        """
        text, start, is_new = "", 0, True
        enough_breaks = 2 if LineRole.of(options) == LineRole.WRAPPED else 1
        for block in blocks:
            text += block
            # A short text is read only once, at its end.
            if not is_eager and len(text) < _SHORT_PARAGRAPH:
                continue
            sentences = self.cut(text, options, start, is_new)
            breaks = len(LINE_BREAK.findall(sentences[-1].spaces_after)) if sentences else 0
            held = [] if is_eager and breaks >= enough_breaks else _unfinished(sentences)
            if len(held) == len(sentences) and len(text) > _MOST_HELD:
                held = held[1:]
            if finished := sentences[: len(sentences) - len(held)]:
                done = finished[-1].end + len(finished[-1].spaces_after)
                text, start, is_new = text[done - start :], done, held[0].starts_paragraph if held else breaks >= 2
                yield from finished
        yield from self.cut(text, options, start, is_new)

    def check(self) -> None:
        require_shape(self.transition, len(_STATES), len(_STATES))
        if self.rule not in UNITS:
            raise ValueError(f"unknown units {self.rule!r}")


def _invented_abbreviations(tokens: Iterable[str]) -> list[str]:
    """A treebank has few of its language's. If it has any, the rare starts of its long words stand for the others."""
    counts = Counter(map(str.lower, tokens))
    if not any(token[-1] == "." and token[:-1].isalpha() for token in counts):
        return []
    starts = (word[:size] for word in counts if word.isalpha() for size in range(3, min(len(word) - 2, 8)))
    return [f"{start}." for start in dict.fromkeys(starts) if counts[start] < 2]


def _training_text(sentences: Sequence[Doc], rng: np.random.Generator) -> tuple[str, Ints, Ints]:
    """With the offsets at which tokens and sentences end."""
    rows = [[row[3:] for row in sentence.token_rows()] for sentence in sentences]
    invented = _invented_abbreviations(text for tokens in rows for text, _ in tokens)
    has_few = sum(sentence.starts_paragraph for sentence in sentences) < _PARAGRAPHS * len(sentences)
    pieces, token_ends, sentence_ends, at = list[str](), [], [], 0
    for tokens, following in zip(rows, [*sentences[1:], None]):
        texts, spaces = map(list, zip(*tokens))
        if following is None or following.starts_paragraph or (has_few and rng.random() < _PARAGRAPHS):
            spaces[-1] = PARAGRAPH_BREAK
        elif rng.random() < _RUN_ON and not texts[-1][-1].isalnum():
            spaces[-1] = ""
        for text, after, later in zip(texts, spaces, [*texts[1:], ""]):
            if invented and after and text.isalpha() and later[:1].isdecimal() and rng.random() < _ABBREVIATED:
                text = invented[rng.integers(len(invented))]
            token_ends.append(at + len(text))
            pieces.append(text + after)
            at += len(pieces[-1])
        sentence_ends.append(token_ends[-1])
    return "".join(pieces), np.array(token_ends), np.array(sentence_ends)


def _unfinished(sentences: list[Doc]) -> list[Doc]:
    """Those that more text might change: the last paragraph or, of a long one, the last two sentences."""
    for count, sentence in enumerate(reversed(sentences), 1):
        if sentences[-1].end - sentence.start > _SHORT_PARAGRAPH:
            return sentences[-2:]
        if sentence.starts_paragraph:
            return sentences[-count:]
    return sentences


def _cut_long_sentences(closes: Bools, stops: Bools, scoring: Scoring) -> None:
    tokens = np.append(0, closes.cumsum())
    for first, last in bounds_of(stops):
        while last - first > _MOST_UNITS or tokens[last] - tokens[first] > MOST_TOKENS:
            size = min(np.searchsorted(tokens, tokens[first] + MOST_TOKENS // 2) - first, _MOST_UNITS // 2)
            window = np.arange(first + size // 3, first + size)
            scores = scoring(Batch.of_words(window))[0].scores.astype(np.float64)
            keenness = scores[:, _STOPS].max(axis=1) - scores[:, ~_STOPS].max(axis=1)
            # Any end of a token is a better place than the inside of one.
            first = int(window[np.where(closes[window], keenness + 1e6, keenness).argmax()]) + 1
            closes[first - 1] = stops[first - 1] = True

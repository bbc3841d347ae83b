"""Spans that a model's own structure cannot hold, because they overlap others or are too long for it.

They are dealt into further layers, in each of which no two overlap. A layer is a chain of BIOES tags for just the types
that it has, so its cost does not grow with a span's length, and the first layer learns what it would without them.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from plait.data.spans import OUTSIDE, Span
from plait.errors import InputError
from plait.factors.chain import Chain
from plait.features.resources import Resources
from plait.features.scorer import Head, Scoring
from plait.features.template_scorer import TemplateScorer
from plait.features.templates import Templates, tagging_templates
from plait.features.weights import to_arrays
from plait.features.words import Batch, Words
from plait.inference.exact import exact
from plait.kernels import Bools, Floats, Ints
from plait.learning import batches
from plait.learning.likelihood import Lesson
from plait.learning.weights import Linear
from plait.store.model_file import ModelState
from plait.tasks.calibration import Calibration
from plait.tasks.model import OnProgress, default_training, in_stage
from plait.tasks.sequences.answers import Answers
from plait.tasks.sequences.chain_scorer import ChainScorer
from plait.tasks.sequences.confidence import Beliefs
from plait.tasks.sequences.margins import tag_costs
from plait.tasks.sequences.tagset import Tagset

# With the first. Each costs a pass over the text.
MOST_LAYERS = 16
# Whether a span lies in another shows in a wider context than whether it is one.
_CONTEXT = ["word[-3]", "word[3]", "word[1] word[2]", "word[-1] word[1]", "word[-2] word[-1] shape[0]"]
_MARGIN, _MISS_COST, _EDGE_MARGINS = 1.0, 1.0, 5.0
# A rare span is shown up to this many times in an epoch, until the examples with one are this share of all.
_MOST_REPEATS, _SHARE_WITH_SPANS = 8, 0.1
# Where spans cross sentences, an example is a run of sentences of about this many words.
_RUN_WORDS = 100
# A repeat is varied, so that what is learnt is the context: the words of its spans are hidden, and the inner words of
# one that is longer than this are swapped for others.
_LONG = 10
_SPELLS_WORD = re.compile(r"(?:form|word|pattern|prefix\d|suffix\d)\[(-?\d)\]")
_BATCH_WORDS = 20_000
# A marginal that was rounded up to 1 would pass for certain, and not be calibrated.
_MOST_SURE = 0.99995


class FoundSpan(NamedTuple):
    """Over the words of all sentences end to end."""

    start: int
    end: int
    type: str
    marginal: float


def flat_part(spans: Collection[Span], preferred: Sequence[str] = ()) -> tuple[list[Span], list[Span]]:
    """Spans of which no two overlap, and the rest.

    The choice must be alike wherever the same types meet, or no layer could learn it. An outer span comes before an
    inner one, and otherwise the `preferred` types in their order, and then a common type before a rare one.
    """
    in_order = sorted(spans)
    if all(before.end <= after.start for before, after in itertools.pairwise(in_order)):
        return in_order, []
    counts = Counter(span.type for span in spans)
    rank = {kind: ([*preferred, kind].index(kind), -count, kind) for kind, count in counts.items()}
    outer, inner, reach = list[Span](), list[Span](), 0
    for span in sorted(spans, key=lambda span: (span.start, -span.end, rank[span.type])):
        (outer if span.end > reach else inner).append(span)
        reach = max(reach, span.end)
    kept, rest, is_taken = list[Span](), list[Span](), bytearray(reach)
    for span in [*sorted(outer, key=lambda span: rank[span.type]), *inner]:
        if is_taken.find(1, span.start, span.end) >= 0:
            rest.append(span)
        else:
            kept.append(span)
            is_taken[span.start : span.end] = b"\1" * (span.end - span.start)
    return sorted(kept), rest


def deal(spans: Sequence[Span], fault: Callable[[Span, str], InputError]) -> list[list[Span]]:
    """What the first layer left over, as further layers."""
    layers = list[list[Span]]()
    while spans:
        if len(layers) + 1 == MOST_LAYERS:
            raise fault(spans[0], f"too many spans overlap here: the limit is {MOST_LAYERS} layers of them")
        layer, spans = flat_part(spans)
        layers.append(layer)
    return layers


class Layer(NamedTuple):
    """With `crosses`, a span may go on into the next sentence, and the chain runs over a whole text."""

    reader: TemplateScorer
    tags: ChainScorer
    crosses: bool

    def chain(self, words: Words, opens_text: Bools) -> Chain:
        """An item for each sentence. If the layer `crosses`, a text's first item has all of its words."""
        batch = Batch.among(self._lengths(words, opens_text), np.arange(len(opens_text)))
        return self._chain(self.reader.read(words), batch)

    def find(self, words: Words, opens_text: Bools) -> Iterator[FoundSpan]:
        """The spans of the likeliest tagging."""
        score, lengths = self.reader.read(words), self._lengths(words, opens_text)
        starts = lengths.cumsum() - lengths
        for group in batches.by_size(lengths, _BATCH_WORDS):
            has_spans = (self._chain(score, Batch.among(lengths, group, starts)).argmax > 0).any(axis=1)
            if has_spans.any():
                chain = self._chain(score, Batch.among(lengths, group[has_spans], starts))
                beliefs = Beliefs.of(chain, Calibration(), np.zeros(len(chain.lengths)))
                records = beliefs.labelled(self.tags.tagset, chain.argmax)
                for at, record in zip(starts[group[has_spans]].tolist(), records):
                    for span in record["spans"]:
                        marginal = min(span["probability"], _MOST_SURE)
                        yield FoundSpan(at + span["start"], at + span["end"], span["type"], marginal)

    def _chain(self, score: Scoring, batch: Batch) -> Chain:
        return self.tags.build(score(batch)[0], batch.lengths)[0]

    def _lengths(self, words: Words, opens_text: Bools) -> Ints:
        return _joined(words.lengths, opens_text) if self.crosses else words.lengths


class FurtherLayers(NamedTuple):
    layers: Sequence[Layer] = ()

    @property
    def types(self) -> list[str]:
        return sorted({kind for layer in self.layers for kind in layer.tags.tagset.describe()["labels"]})

    @property
    def crosses(self) -> bool:
        return any(layer.crosses for layer in self.layers)

    def trained(
        self,
        dealt: Sequence[Sequence[Span]],
        words: Words,
        opens_text: Bools,
        resources: Resources,
        seed: int,
        progress: OnProgress,
    ) -> "FurtherLayers":
        """Those that are here go on from their weights. `opens_text` says which sentences are the first of a text."""
        layers = list(self.layers)
        for number, spans in enumerate(dealt):
            earlier = layers[number] if number < len(layers) else None
            stage = in_stage(f"layer {number + 2}", progress)
            layers[number : number + 1] = [_trained(earlier, spans, words, opens_text, resources, seed, stage)]
        return FurtherLayers(layers)

    def find(self, words: Words, opens_text: Bools) -> list[FoundSpan]:
        """A span that two layers find is listed once."""
        found = (span for layer in self.layers for span in layer.find(words, opens_text))
        return list({span[:3]: span for span in sorted(found)}.values())

    def named(self, name: str, words: Words, opens_text: Bools) -> tuple[dict[str, Chain], dict[str, list[str]]]:
        """The chains and their labels, as parts of a graph whose first layer has this name."""
        layers = {f"{name} {number}": layer for number, layer in enumerate(self.layers, 2)}
        chains = {key: layer.chain(words, opens_text) for key, layer in layers.items()}
        return chains, {key: layer.tags.tagset.states for key, layer in layers.items()}

    def describe(self) -> dict[str, Any]:
        types = [layer.tags.tagset.describe()["labels"] for layer in self.layers]
        return {"further_layers": types} if types else {}

    def added_to(self, saved: ModelState) -> ModelState:
        for number, (reader, tags, crosses) in enumerate(self.layers):
            settings = {"states": tags.tagset.states, "crosses": crosses}
            part = ModelState("", settings, to_arrays({"transition": tags.transition})).holding(
                "reader", reader.to_saved()
            )
            saved = saved.holding(f"layer {number}", part)
        return saved

    @classmethod
    def from_saved(cls, saved: ModelState, resources: Resources) -> "FurtherLayers":
        layers = list[Layer]()
        while (name := f"layer {len(layers)}") in saved.settings:
            part = saved.part(name)
            tagset = Tagset(part.strings("states"), "BIOES")
            reader = TemplateScorer.from_saved(part.part("reader"), _heads(tagset), 1, resources)
            layers.append(Layer(reader, ChainScorer.from_saved(tagset, part, "transition"), part.flag("crosses")))
        return cls(layers)


def _trained(
    earlier: Layer | None,
    spans: Sequence[Span],
    words: Words,
    opens_text: Bools,
    resources: Resources,
    seed: int,
    progress: OnProgress,
) -> Layer:
    states = earlier.tags.tagset.states if earlier else [OUTSIDE]
    new_states = (f"{role}-{kind}" for kind in sorted({span.type for span in spans}) for role in "BIES")
    tagset = Tagset(list(dict.fromkeys([*states, *new_states])), "BIOES")
    gold = _states(spans, tagset, words.lengths.sum())
    goes_on = np.array([state[0] in "IE" for state in tagset.states])
    is_crossed = np.append(goes_on[gold], False)[words.starts]
    crosses = bool(is_crossed.any() or (earlier and earlier.crosses))
    opens_run = opens_text | (np.diff(words.starts // _RUN_WORDS, prepend=-1) > 0)
    lengths = _joined(words.lengths, opens_run & ~is_crossed) if crosses else words.lengths
    starts, (examples, unvaried) = lengths.cumsum() - lengths, _with_repeats(lengths, gold > 0)
    training = replace(default_training(len(examples), has_dev=False), seed=seed)

    texts = [*tagging_templates(1, names=True), *_CONTEXT, *resources.tagging_templates()]
    reader = earlier.reader if earlier else TemplateScorer({"words": Templates(texts)}, resources)
    tags = ChainScorer.for_training(tagset, earlier.tags if earlier else None)
    score = reader.prepare(_heads(tagset), words, training)
    costs, is_inner = _costs(spans, tagset, gold)
    templates, rng = reader.templates["words"], np.random.default_rng(seed)

    def lesson(chosen: Ints) -> Lesson:
        batch = Batch.among(lengths, examples[chosen], starts)
        right = batch.take(gold)
        is_varied = (right > 0) & (chosen >= unvaried)[:, None]
        elsewhere = (batch.positions + rng.integers(len(gold))) % len(gold)
        [scorer] = score(batch._replace(positions=np.where(is_varied & is_inner[right], elsewhere, batch.positions)))
        _hide_words(cast(Linear, scorer), templates, is_varied, is_varied & ~is_inner[right])
        chain, sources = tags.build(scorer, batch.lengths, costs[right])
        return Lesson(chain, right, sources)

    reader.learn(None, [tags.transition], lesson, lengths[examples], exact, training, None, progress)
    return Layer(reader, tags, crosses)


def _states(spans: Sequence[Span], tagset: Tagset, words: int) -> Ints:
    states, numbers = np.zeros(words, np.int64), {state: number for number, state in enumerate(tagset.states)}
    for start, end, kind in spans:
        roles = ["S"] if end - start == 1 else ["B", *"I" * (end - start - 2), "E"]
        states[start:end] = [numbers[f"{role}-{kind}"] for role in roles]
    return states


def _with_repeats(lengths: Ints, in_span: Bools) -> tuple[Ints, int]:
    """The examples of an epoch, and how many come before those that are varied. A rare one is twice as it is."""
    inside, ends = np.append(0, in_span.cumsum()), lengths.cumsum()
    examples, with_spans = np.flatnonzero(lengths), np.flatnonzero(inside[ends] > inside[ends - lengths])
    repeats = int(np.clip(_SHARE_WITH_SPANS * len(examples) / len(with_spans), 1, _MOST_REPEATS))
    return np.append(examples, np.tile(with_spans, repeats - 1)), len(examples) + len(with_spans)


def _costs(spans: Sequence[Span], tagset: Tagset, gold: Ints) -> tuple[Floats, Bools]:
    """[right state, rival], and which states are inside a long span.

    Words there are like any others. They cannot win by a margin, so the span's edges must win by more.
    """
    costs = tag_costs(Answers(gold, np.eye(len(tagset), dtype=bool)), _MARGIN, _MISS_COST)
    long_types = {span.type for span in spans if span.end - span.start > _LONG}
    is_inner = np.isin(tagset.states, [f"I-{kind}" for kind in long_types])
    is_edge = np.isin(tagset.states, [f"{role}-{kind}" for kind in long_types for role in "BE"])
    costs[is_inner, 0] = costs[0, is_inner] = 0.0
    costs[is_edge | is_edge[:, None]] *= _EDGE_MARGINS
    return costs, is_inner


def _hide_words(scorer: Linear, templates: Templates, hidden: Bools, readers: Bools) -> None:
    """Take from the words `readers` (B, T) the features that spell any of the words `hidden`."""
    item, word = np.nonzero(readers)
    if not len(item):
        return
    features, padded = scorer.features.reshape(*hidden.shape, -1), np.pad(hidden, [(0, 0), (9, 9)])
    for column, text in enumerate(templates.texts):
        for offset in _SPELLS_WORD.findall(text):
            spells = padded[item, word + 9 + int(offset)]
            features[item[spells], word[spells], column] = -1


def _joined(lengths: Ints, opens: Bools) -> Ints:
    """The length of each run of sentences at the one that `opens` it, and 0 at the others."""
    joined, firsts = np.zeros_like(lengths), np.flatnonzero(opens)
    joined[firsts] = np.add.reduceat(lengths, firsts)
    return joined


def _heads(tagset: Tagset) -> list[Head]:
    return [Head(tagset.states, groups=tagset.by_type, is_choice=True)]

"""Spans that a model's own structure cannot hold, because they overlap others or are too long for it.

They are dealt into further layers, in each of which no two overlap. A layer is a chain of BIOES tags for just the types
that it has, so its cost does not grow with a span's length, and the first layer learns what it would without them.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from plait.data.spans import OUTSIDE, Span, read_spans
from plait.errors import InputError
from plait.factors.chain import Chain
from plait.features.resources import Resources
from plait.features.scorer import Head, Scoring
from plait.features.template_scorer import TemplateScorer
from plait.features.templates import Templates, tagging_templates
from plait.features.weights import saved_weights, to_arrays, widened, zeros
from plait.features.words import Batch, Words
from plait.inference.exact import exact
from plait.kernels import Bools, Floats, Ints
from plait.learning import batches
from plait.learning.likelihood import Lesson
from plait.learning.settings import OnProgress
from plait.learning.weights import Linear, Weights
from plait.store.model_file import ModelState
from plait.tasks.base.training import default_training
from plait.tasks.calibration import Calibration
from plait.tasks.labeller.beliefs import ChainBeliefs
from plait.tasks.labeller.constraints import LabelConstraints
from plait.tasks.labeller.margins import tag_costs
from plait.tasks.labeller.tagset import Tagset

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

    scorer: TemplateScorer
    tagset: Tagset
    transition: Weights
    crosses: bool

    def chain(self, words: Words, opens_text: Bools) -> Chain:
        """An item for each sentence. If the layer `crosses`, a text's first item has all of its words."""
        batch = Batch.among(self._lengths(words, opens_text), np.arange(len(opens_text)))
        return self._chain(self.scorer.read(words), batch)

    def find(self, words: Words, opens_text: Bools) -> Iterator[tuple[int, int, str, float]]:
        """The spans of the likeliest tagging, over the words of all sentences end to end, with their marginals."""
        score, lengths = self.scorer.read(words), self._lengths(words, opens_text)
        starts = lengths.cumsum() - lengths
        for group in batches.by_size(lengths, _BATCH_WORDS):
            has_spans = (self._chain(score, Batch.among(lengths, group, starts)).argmax > 0).any(axis=1)
            if has_spans.any():
                chain = self._chain(score, Batch.among(lengths, group[has_spans], starts))
                beliefs = ChainBeliefs.of(chain, Calibration(), np.zeros(len(chain.lengths)))
                for at, (tags, sure) in zip(
                    starts[group[has_spans]].tolist(), beliefs.taggings(self.tagset, chain.argmax)
                ):
                    for (start, end, kind), marginal in zip(read_spans(tags), sure.span_probabilities or ()):
                        yield at + start, at + end, kind, min(marginal, _MOST_SURE)

    def _chain(self, score: Scoring, batch: Batch) -> Chain:
        return self.tagset.chain(score(batch)[0].scores, self.transition.values, batch.lengths)

    def _lengths(self, words: Words, opens_text: Bools) -> Ints:
        return _joined(words.lengths, opens_text) if self.crosses else words.lengths

    def to_saved(self) -> ModelState:
        settings = {"states": self.tagset.states, "crosses": self.crosses}
        return ModelState("", settings, to_arrays({"transition": self.transition})).holding(
            "scorer", self.scorer.to_saved()
        )

    @classmethod
    def from_saved(cls, saved: ModelState, resources: Resources) -> "Layer":
        tagset = Tagset(saved.strings("states"), "BIOES")
        scorer = TemplateScorer.from_saved(saved.part("scorer"), _heads(tagset), 1, resources)
        return cls(scorer, tagset, saved_weights(saved, "transition", len(tagset), len(tagset)), saved.flag("crosses"))


def trained_layer(
    earlier: Layer | None,
    spans: Sequence[Span],
    words: Words,
    opens_text: Bools,
    resources: Resources,
    seed: int,
    progress: OnProgress,
) -> Layer:
    states = earlier.tagset.states if earlier else [OUTSIDE]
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
    scorer = earlier.scorer if earlier else TemplateScorer({"words": Templates(texts)}, resources)
    transition = widened(earlier.transition if earlier else zeros(0, 0), len(tagset), len(tagset))
    score = scorer.prepare(_heads(tagset), words, training)
    costs, is_inner = _costs(spans, tagset, gold)
    templates, rng = scorer.templates["words"], np.random.default_rng(seed)

    def lesson(chosen: Ints) -> Lesson:
        batch = Batch.among(lengths, examples[chosen], starts)
        right = batch.take(gold)
        is_varied = (right > 0) & (chosen >= unvaried)[:, None]
        elsewhere = (batch.positions + rng.integers(len(gold))) % len(gold)
        [traced] = score(batch._replace(positions=np.where(is_varied & is_inner[right], elsewhere, batch.positions)))
        _hide_words(cast(Linear, traced), templates, is_varied, is_varied & ~is_inner[right])
        chain = tagset.chain(traced.scores + costs[right], transition.values, batch.lengths)
        return Lesson(chain, right, [(traced, chain), (transition, chain, "transition")])

    scorer.learn(None, [transition], lesson, lengths[examples], exact, training, None, progress)
    return Layer(scorer, tagset, transition, crosses)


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
    costs = tag_costs(LabelConstraints(gold, np.eye(len(tagset), dtype=bool)), _MARGIN, _MISS_COST)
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

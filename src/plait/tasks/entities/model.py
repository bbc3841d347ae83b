"""Entities from raw text: spans of characters, with their types and probabilities."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plait.data.annotations.rasa import Lexicon
from plait.data.doc import Doc
from plait.data.marks import Marks
from plait.data.spans import OUTSIDE, Span
from plait.data.streaming import chunks
from plait.data.tokens import composed
from plait.errors import InputError
from plait.features.scorer import Head
from plait.features.words import Batch, Words
from plait.kernels import Bools, Ints
from plait.learning import batches
from plait.metrics.report import Metric
from plait.metrics.texts import SpanMetric
from plait.store.model_file import ModelState
from plait.tasks.base.batch import Encoded, Evidence, TaskBatch, TaskPosterior
from plait.tasks.base.explanation import explained
from plait.tasks.base.options import MOST_STATES, Options, check_share
from plait.tasks.base.settings import learnt
from plait.tasks.base.training import TrainingData
from plait.tasks.base.words import EncodedWords
from plait.tasks.calibration import Outcomes
from plait.tasks.entities import answers
from plait.tasks.entities.constrained import constrained, keep_beliefs
from plait.tasks.entities.gold import GoldSpans, Label, check_types, opens_text
from plait.tasks.entities.shortlist import FEW_LABELS, shortlisted_scores, shortlisted_steps
from plait.tasks.entities.span_features import WholeSpanFeatures, span_templates
from plait.tasks.entities.span_scores import allowed_spans, span_scores
from plait.tasks.entities.splitter import MOST_LENGTH, Splitter, on_its_own
from plait.tasks.entities.structures import Flat, Nested, SpanGraph
from plait.tasks.entities.threshold import THRESHOLD, best_f1, best_threshold
from plait.tasks.labeller.constraints import LabelConstraints
from plait.tasks.labeller.fields import FieldConstraints
from plait.tasks.labeller.finding import recurring_weight
from plait.tasks.labeller.span_labeller import SpanLabeller, in_order
from plait.tasks.labeller.tagset import Tagset
from plait.tasks.settings import EntitySettings

_MOST_TYPES = (MOST_STATES - 1) // 4
# Further layers read no encoder. So with one, a tree is the better model where more than this share of spans overlap.
_MUCH_NESTING = 0.1
# The learner takes an example's size in words, and so many scores of spans cost about as much as a word.
_CELLS_A_WORD = 20


def _load_span_features(model: "EntityRecognizer", saved: ModelState) -> WholeSpanFeatures:
    no_words = model.resources.look_up(Words([[]], np.zeros(0, np.int64)))
    return WholeSpanFeatures.from_saved(saved, len(model.labels), no_words)


@dataclass(eq=False)
class EntityRecognizer(EntitySettings, SpanLabeller):
    """Finds names and other spans in raw text of any length.

    An input is a text, or a dict with a `text` whose other fields are carried along. An answer has the "text" and its
    "entities", each with its type, text, start, end and probability. `threshold` keeps the spans that are likelier
    than that; the model's own gave the best F1 in training.

    Args:
        nested: by default, entities overlap if those of training do. True puts those that nest in one `SpanTree`, and
            False leaves overlapping ones out.
        miss_cost, encoder, freeze, features, vectors, gazetteer, embedder: as for `Tagger`.

    Example:
        >>> texts = [{"text": f"We fly to {city} today.", "entities": [[10, 14, "city"]]} for city in ("Oslo", "Rome")]
        >>> [answer] = plait.tasks.EntityRecognizer().fit(texts).predict(["We fly to Lima today."])
        >>> [(span["type"], span["text"], span["start"], span["end"]) for span in answer["entities"]]
        [('city', 'Lima', 10, 14)]
    """

    layer = "spans"
    examples_are = "texts"
    batch_cells = 200_000
    chain_columns = ("tags",)
    part_names = ("spans",)

    labels: list[Label] = learnt([])
    has_tree: bool = learnt(False)
    # In words, of the spans of the first layer.
    longest: int = learnt(0)
    splitter: Splitter = learnt(Splitter())
    threshold: float = learnt(THRESHOLD)
    span_features: WholeSpanFeatures | None = learnt(load=_load_span_features)
    tagsets: list[Tagset] = learnt([], saved=False)

    @property
    def is_nested(self) -> bool:
        """Whether its entities may overlap."""
        return self.has_tree or bool(self.further)

    @property
    def types(self) -> list[str]:
        return sorted(set().union(*self.labels, self._further_types))

    @property
    def _further_types(self) -> set[str]:
        return {kind for layer in self.further for kind in layer.tagset.types}

    @property
    def transition_shapes(self) -> list[tuple[int, int]]:
        return [] if self.has_tree else [(1 + len(self.labels), 1 + len(self.labels))]

    def heads(self) -> list[Head]:
        tagset = _tagset(self.labels)
        return [Head(tagset.states, groups=tagset.by_type)]

    def training_words(self, docs: Any, lexicon: Lexicon | None = None) -> EncodedWords:
        for doc in docs:
            answers.drop_open_spans(doc, docs.options.marks)
        check_types(docs, self.types)
        self.splitter = self.splitter.having_seen(docs)
        return super().training_words(list(self._sentences(docs)), lexicon)

    def fit_labels(self, docs: TrainingData, encoded: EncodedWords, spans: bool | None = None) -> list[Tagset]:
        """Chooses the structure, the labels and the greatest length."""
        gold = GoldSpans(encoded)
        gold.open_partial_tags(docs, docs.options.marks)
        if not self.is_trained:
            needs_tree = bool(self.encoding) and gold.share_overlapping > _MUCH_NESTING and not gold.open
            self.has_tree = needs_tree if self.nested is None else self.nested
        if self.has_tree and gold.open:
            raise InputError("partial tags cannot go with a tree of nested entities", docs.name)
        self.longest = max(self.longest, gold.longest)
        gold.deal(self.longest, self.has_tree, self.nested is not False, self._further_types)
        labels = self.labels + sorted(gold.labels.difference(self.labels))
        # A structure needs a label, even if every span is too long for it.
        labels = labels or [(layer[0].type,) for layer in gold.further[:1]]
        if not labels:
            raise InputError(
                'there are no entities to learn from; a record lists them as "entities" or "spans"', docs.name
            )
        if len(labels) > _MOST_TYPES:
            raise InputError(f"{len(labels):,} different types, and the limit is {_MOST_TYPES:,}", docs.name)
        self.labels = self.labels if self.encoding and self.is_trained else labels
        encoded.given, encoded.spans = [gold.by_word(labels)], gold.numbered(labels)
        encoded.answers, encoded.classes = gold.whole_answers, np.where(gold.is_partial, -1, 0)
        return [_tagset(labels)]

    def fit_constraints(self, docs: TrainingData, encoded: EncodedWords) -> FieldConstraints | None:
        constraints = super().fit_constraints(docs, encoded)
        if self.has_tree and constraints is not None and constraints.stated:
            raise InputError("constraints cannot go with a tree of nested entities; leave out --nested")
        if constraints is not None and self.constraints and not self.is_trained and len(self.labels) > 1:
            constraints.other_type = recurring_weight(docs)
        return None if self.has_tree else constraints

    def field_names(self) -> list[str]:
        return self.types

    def initialize(self, docs: TrainingData) -> EncodedWords:
        encoded = super().initialize(docs)
        if not (self.encoding or self.is_trained):
            self.span_features = WholeSpanFeatures(span_templates(self.resources))
        if self.span_features:
            self.span_features.prepare(encoded.words, encoded.spans.segments, self.longest, len(self.labels))
        self._add_span_scores(encoded)
        encoded.sizes = encoded.sizes // _CELLS_A_WORD
        return encoded

    def relabel(self, encoded: EncodedWords, docs: list[Doc], marks: Marks) -> None:
        texts = np.cumsum(opens_text(encoded.docs)) - 1
        encoded.docs = [sentence.replace(spans=docs[text].spans) for sentence, text in zip(encoded.docs, texts)]
        (gold := GoldSpans(encoded)).open_partial_tags(docs, marks)
        gold.deal(self.longest, self.has_tree, True, self._further_types)
        gold.first = {bounds: label for bounds, label in gold.first.items() if label in self.labels}
        encoded.given, encoded.spans = [gold.by_word(self.labels)], gold.numbered(self.labels)

    def default_miss_cost(self, gold: LabelConstraints, encoded: EncodedWords) -> float:
        """Among nested spans, a cost for each word would favour every wrong span inside a right one."""
        return 0.0 if self.has_tree else super().default_miss_cost(gold, encoded)

    def trainable(self) -> list[Any]:
        return [*super().trainable(), *([self.span_features.weights] if self.span_features else [])]

    def further_gold(self, encoded: EncodedWords) -> Sequence[Sequence[Span]]:
        return encoded.spans.further

    def opens_text(self, encoded: EncodedWords) -> Bools:
        return opens_text(encoded.docs)

    def _sentences(self, docs: Iterable[Doc]) -> Iterator[Doc]:
        return itertools.chain.from_iterable(map(self.splitter.sentences, docs))

    def encode(self, docs: list[Doc], options: Options) -> EncodedWords:
        """An item for each sentence."""
        return self._encode_sentences(list(self._sentences(docs)), options)

    def _encode_sentences(self, sentences: list[Doc], options: Options) -> EncodedWords:
        encoded = self._add_span_scores(super().encode(sentences, options))
        encoded.spans = [None] * len(sentences)
        return encoded

    def _add_span_scores(self, encoded: EncodedWords) -> EncodedWords:
        """The scores of whole spans come after those of words. An item's size is that of its scores."""
        by_word, lengths = encoded.score, encoded.words.lengths
        if self.span_features:
            whole = self.span_features.read(self.resources.look_up(encoded.words), self.longest)
            encoded.score = lambda batch: [*by_word(batch), whole(batch)]
        widths = lengths if self.has_tree else np.minimum(lengths, self.longest)
        encoded.sizes = lengths * widths * (1 + len(self.labels))
        return encoded

    def kept_labels(self, encoded: EncodedWords) -> list[LabelConstraints]:
        """Of the spans that a flat first layer can hold. The others join the answer afterwards."""
        if self.has_tree:
            return []
        (gold := GoldSpans(encoded)).deal(self.longest, False, True, self._further_types)
        return [gold.to_keep(self.labels)]

    def labelled_tokens(self, doc: Doc) -> list[int]:
        tokens = enumerate(doc.offsets or ())
        return [token for token, (start, end) in tokens if any(s.start < end and start < s.end for s in doc.spans)]

    def batches(self, encoded: Encoded) -> Sequence[Ints]:
        """A shortlist is for one sentence, whose answer must not depend on its batch."""
        return batches.by_size(encoded.sizes, -1 if len(self.labels) > FEW_LABELS else self.batch_cells)

    def build(self, batch: TaskBatch, every_label: bool = False) -> SpanGraph:
        encoded, words = batch.encoded, Batch.of(batch.encoded.words, batch.items)
        (by_word, *whole), codes = encoded.score(words), [words.take(given.codes) for given in encoded.given]
        costs = encoded.costs[0][codes[0]] if batch.is_training else 0.0
        if encoded.by_role is not None:
            costs = costs + encoded.by_role[words.positions] @ self.tagsets[0].roles
        parts = by_word, costs, whole[0] if whole else None, words.lengths, self.longest
        labels: Ints = np.arange(1 + len(self.labels))
        steps: Sequence[Any] = self.transitions
        if every_label or len(self.labels) <= FEW_LABELS:
            spans = span_scores(*parts)
        else:
            needed = encoded.given[0].named_states(codes[0]) if codes else np.zeros(0, np.int64)
            spans, labels = shortlisted_scores(*parts, np.unique((needed[needed > 0] + 3) // 4))
            steps = [shortlisted_steps(transition, labels) for transition in self.transitions]
        graph = Nested.of(spans, words.lengths) if self.has_tree else Flat.of(spans, steps[0], words.lengths)
        graph.codes, graph.label_numbers = codes, labels
        return graph

    def observe(self, graph: Any, batch: TaskBatch) -> Evidence:
        gold = batch.encoded.spans if batch.is_training else None
        if gold and not gold.is_partial[batch.items].any():
            right = gold.of_items(batch.items)
            right[3] = np.searchsorted(graph.label_numbers, right[3])
            return {graph["spans"]: graph.holding(right)}
        if not graph.codes:
            return {}
        states = np.append(0, 4 * graph.label_numbers[1:, None] + np.arange(-3, 1))
        by_word = batch.encoded.given[0].allowed[:, states][graph.codes[0]]
        return {graph["spans"]: graph.within(allowed_spans(by_word, graph["spans"].lengths, self.longest))}

    def annotate(self, batch: TaskBatch, posterior: TaskPosterior) -> None:
        """Each sentence gets every candidate that fits beside the likelier ones."""
        if batch.options.n_best and self.has_tree:
            raise InputError("many trees hold the same entities, so a tree of nested ones has no list of the best")
        marginals = posterior.graph.marginals()
        if self.field_constraints and self.field_constraints.has_hard:
            answers.leave_open(batch.docs)
        else:
            answers.add_candidates(batch, posterior.graph, marginals, self.labels, self.calibrations["spans"])
        if self.field_constraints:
            keep_beliefs(self.field_constraints, batch, posterior.graph, marginals, 1 + len(self.labels))

    def finish(self, docs: list[Doc], encoded: Any, options: Options) -> None:
        for item, span in self.further_spans(encoded, self.calibrations["spans"]):
            answers.add_candidate(encoded.docs[item], span)

    def _by_text(self, docs: list[Doc], options: Options) -> Iterator[list[answers.Candidates]]:
        """For each text, its sentences' candidates. A long one is scored in chunks, unless it must be seen whole."""
        sentences, so_far = self._sentences(docs), list[answers.Candidates]()
        needs_whole = options.keep or any(layer.crosses for layer in self.further)
        for chunk in [list(sentences)] if needs_whole else chunks(sentences, len):
            self.decode(chunk, encoded := self._encode_sentences(chunk, options), options)
            for sentence, opens, *more in zip(chunk, opens_text(chunk), encoded.novelty.tolist(), encoded.spans):
                if opens and so_far:
                    yield constrained(self, so_far, options)
                    so_far = []
                so_far.append(answers.Candidates(sentence.spans, sentence.predicted["spans"], *more))
        yield constrained(self, so_far, options)

    def process(self, docs: list[Doc], options: Options) -> list[Doc]:
        threshold = check_share(self.threshold if options.threshold is None else options.threshold)
        for doc in docs if options.keep else ():
            answers.drop_open_spans(doc, options.marks)
        for doc, sentences in zip(docs, self._by_text(docs, options)):
            least = -1.0 if sentences[0].is_final else threshold
            found = [span for part in sentences for span in part.spans if (span.probability or 0.0) > least]
            doc.spans = in_order(answers.beside_kept(found, doc.spans, self.is_nested) if options.keep else found)
            self.details.add_to(doc)
            doubts = [share for part in sentences for share in part.confidence.probabilities]
            doc.annotate("spans", None, doubts, None, answers.best_readings(doc.text, sentences, options.n_best))
        return docs

    def add_outcomes(self, outcomes: Outcomes, gold: list[Doc], options: Options) -> None:
        """Of all candidates, unless spans must cover the text: then no threshold chooses among them."""
        is_covered = self.field_constraints and self.field_constraints.covers != "nothing"
        asked = Options(threshold=None if is_covered else answers.LEAST_MARGINAL)
        for doc, sentences in zip(gold, self._by_text(list(map(self.without_gold, gold)), asked)):
            wanted = {(span.start, span.end, composed(span.type)) for span in doc.spans}
            outcomes.wanted += len(wanted)
            for spans, _, novelty, *_ in sentences:
                outcomes.add(
                    "spans", (span.probability or 0.0 for span in spans), map(wanted.__contains__, spans), novelty
                )

    def check_held_out(self, outcomes: Outcomes, batch: TaskBatch) -> None:
        """A sentence that is held out of a longer text need not have the fields that the text must."""
        if (whole := self.field_constraints) and not opens_text(batch.encoded.docs).all():
            stated, found = (
                [rule for rule in rules if rule.kind != "at_least"] for rules in (whole.stated, whole.found)
            )
            self.field_constraints = replace(whole, stated=stated, found=found)
        try:
            super().check_held_out(outcomes, batch)
        finally:
            self.field_constraints = whole
        self.threshold = best_threshold(outcomes, THRESHOLD, is_from_training=True)

    def held_out_docs(self, batch: TaskBatch) -> list[Doc]:
        return list(map(on_its_own, batch.docs))

    def calibrate_on_dev(self, dev: list[Doc]) -> None:
        self.calibrations = self.calibrations.with_dev(outcomes := self.dev_outcomes(dev))
        self.threshold = best_threshold(outcomes, self.threshold, is_from_training=False)

    def dev_score(self, dev: list[Doc]) -> float:
        return 100 * best_f1(self.dev_outcomes(dev))

    def metrics(self, options: Options) -> Metric:
        return SpanMetric(options.confusion, options.errors)

    def whole_graph(self, batch: TaskBatch) -> SpanGraph:
        """With every label, and no shortlist."""
        graph = self.build(batch, every_label=True)
        graph.labels = {"spans": [OUTSIDE, *map("+".join, self.labels)]}
        graph.keep(self.observe(graph, batch))
        return graph

    def explanation(self, doc: Doc, options: Options) -> list[dict[str, Any]]:
        """For each word that is read: why it begins, continues or ends a span of the first layer, or is outside all."""
        encoded = self.encode([doc], options)
        graph, words, [tagset] = self.whole_graph(TaskBatch.of_all(encoded, options)), encoded.words, self.tagsets
        marginals = graph.state_marginals()[Batch.of(words, np.arange(len(words.lengths))).positions >= 0]
        return [
            {"word": doc.text[start:end], **explained(tagset.states, int(shares.argmax()), shares, reasons)}
            for (start, end), shares, reasons in zip(encoded.offsets, marginals, self.scorer.reasons(words))
        ]

    def summary(self) -> dict[str, Any]:
        design = {"types": self.types, "nested": self.is_nested, "longest_entity": self.longest}
        return design | {
            "threshold": self.threshold,
            **super().summary(),
            "strongest_features": self.scorer.strongest(),
        }

    def check(self) -> None:
        if not (self.labels and 1 <= self.longest <= MOST_LENGTH) or bool(self.span_features) == bool(self.encoding):
            raise ValueError("a setting is out of range")
        check_share(self.threshold)
        self.tagsets = [_tagset(self.labels)]
        super().check()


def _tagset(labels: Sequence[Label]) -> Tagset:
    return Tagset([OUTSIDE, *(f"{role}-{'+'.join(label)}" for label in labels for role in "BIES")], "BIOES")

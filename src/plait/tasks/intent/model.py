"""Query understanding: one intent variable, coupled to every position of a chain of slot tags (Jeong and Lee 2008)."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from plait.data.annotations.rasa import Lexicon
from plait.data.doc import Doc
from plait.data.marks import Marks
from plait.data.spans import OUTSIDE, AnnotatedSpan, Span, read_spans
from plait.errors import InputError
from plait.factors.chain.transitions import Transitions
from plait.features.embedding.embedder import text_vectors
from plait.features.normalizer import Normalizer
from plait.features.scorer import Head
from plait.features.templates import Templates
from plait.features.words import Batch, Words
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Mixture
from plait.inference.conditioning import NEGLIGIBLE
from plait.inference.exact import exact
from plait.inference.plans import Plan, plan
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Inference
from plait.learning.settings import Training
from plait.metrics.report import Metric
from plait.metrics.texts import IntentMetric
from plait.tasks.base.batch import FromPlan, TaskBatch, TaskGraph, TaskPosterior
from plait.tasks.base.options import MOST_STATES, Options, check_share
from plait.tasks.base.settings import learnt
from plait.tasks.base.training import UNLIKELY_CASE, TrainingData, default_training
from plait.tasks.base.words import EncodedWords
from plait.tasks.calibration import Outcomes
from plait.tasks.intent.names import add_names
from plait.tasks.intent.prototypes import THRESHOLD_BY_MEANING, Prototypes
from plait.tasks.intent.scope import THRESHOLD, OutOfScopeDetector
from plait.tasks.intent.self_training import guessed_by
from plait.tasks.intent.tokenizer import UNTRAINED, Tokenizer, over_words
from plait.tasks.labeller.beliefs import ChainBeliefs
from plait.tasks.labeller.constraints import LabelConstraints
from plait.tasks.labeller.layers import deal
from plait.tasks.labeller.margins import class_costs
from plait.tasks.labeller.span_labeller import SpanLabeller, in_order
from plait.tasks.labeller.tagset import Tagset
from plait.tasks.labeller.tokens import graph_on_tokens
from plait.tasks.settings import IntentSettings

_SLOTS, _INTENT = range(2)
# Beside those of any tagger, unless that has a wider context of its own.
_SLOT_TEMPLATES = ["word[-3]", "word[3]", "word[-2] word[-1]", "word[1] word[2]"]
# Each fires at every word, and the intent's score is their sum over the query.
_INTENT_TEMPLATES = ["word[0]", "word[-1] word[0]", "word[-1] word[1]", "start3[0]", "start4[0]", "start5[0]"]
_INTENT_TEMPLATES += ["grams3", "grams4"]
_EPOCHS_WITHOUT_SLOTS = 10
_MORE_MARGIN, _FEW_QUERIES = 6.0, 400
# The slots' probabilities leave out an intent that is less likely than this.
_UNLIKELY = 1e-4


@dataclass(eq=False)
class IntentModel(IntentSettings, SpanLabeller):
    """Finds what a query asks for, and the spans that fill its slots.

    An answer is a dict of the query's text, tokens, intent, tags and slots, with probabilities, and `in_scope`. Where
    slots overlap, `tags` has the outer or commoner ones and `slots` has all. With `keep`, each query is a dict with
    `text` or `tokens`, and whichever of `intent`, `tags` and `slots` to keep.

    Args:
        inference: "exact", "bp", "mean-field", or "independent" to leave the intent and the slots uncoupled.
        miss_cost: as for `Tagger`. Intents are trained with a margin too, unless this is 0.
        encoder, freeze, features, vectors, gazetteer, embedder: as for `Tagger`.

    Attributes:
        threshold: a query is `in_scope` if its typicality is at least this, which is also the share of queries like
            those of training that are not. It is saved with the model.
    """

    layer = "intent"
    examples_are = "queries"
    batch_cells = 1_000
    main_measures = ("joint_accuracy",)
    chain_columns = ("tags",)
    part_names = ("tags", "intent")

    tokenizer: Tokenizer = learnt(UNTRAINED)
    scope: OutOfScopeDetector | None = learnt()
    # With an embedder, these judge the scope.
    prototypes: Prototypes | None = learnt()
    threshold: float = learnt(THRESHOLD)
    # While it trains, how many of the last queries a first model has labelled.
    guessed: int = learnt(0, saved=False)
    # With the transitions and the couplings that it was made of.
    last_plan: tuple[Transitions, bytes, Plan] | None = learnt(saved=False)

    @property
    def coupled_pairs(self) -> Sequence[tuple[int, int]]:
        return () if self.inference == "independent" else [(_INTENT, _SLOTS)]

    def heads(self, classes: Ints | None = None) -> list[Head]:
        intents = Head(self.tagsets[_INTENT].states, "query", pooled=True, is_choice=True, classes=classes)
        return [super().heads()[_SLOTS], intents]

    def training_heads(self, encoded: EncodedWords) -> list[Head]:
        return self.heads(encoded.given[_INTENT].states)

    def templates(self, encoded: EncodedWords) -> Mapping[str, Templates]:
        for_slots = list(dict.fromkeys([*super().templates(encoded)["words"].texts, *_SLOT_TEMPLATES]))
        looked_up = [f"{attribute}[0]" for attribute in [*self.resources.classes[2:], *self.resources.matches]]
        return {"words": Templates(for_slots), "query": Templates(_INTENT_TEMPLATES + looked_up)}

    def default_training(self, docs: TrainingData) -> Training:
        defaults = super().default_training(docs)
        if self.encoding or not self.tagsets or len(self.tagsets[_SLOTS]) > 1:
            return defaults
        return replace(
            defaults, epochs=default_training(self.examples, bool(docs.dev), most_epochs=_EPOCHS_WITHOUT_SLOTS).epochs
        )

    def train(self, docs: TrainingData) -> None:
        """Guessed labels are the typical ones, so they set neither the calibration nor the scope."""
        if docs.options.unlabelled is None:
            return super().train(docs)
        teacher = copy.deepcopy(self)
        guesses = guessed_by(teacher, docs)
        docs.extend(guesses)
        self.guessed = len(guesses)
        super().train(docs)
        self.scope, self.prototypes, self.guessed = teacher.scope, teacher.prototypes, 0

    def algorithm(self) -> Inference:
        """A line search needs a smooth objective, so for L-BFGS no intent is left out."""
        return exact if (self.inference, self.training.optimizer) == ("exact", "lbfgs") else super().algorithm()

    def training_words(self, docs: Any, lexicon: Lexicon | None = None) -> EncodedWords:
        if not self.is_trained:
            # People type queries in any case. Only what knows more than the training data can gain by reading it.
            fitted = Normalizer.fit([word for doc in docs for word in doc.text.split()])
            knows_more = self.features is not None or self.encoder not in (None, "bilstm")
            self.normalizer = fitted if knows_more else fitted._replace(folds_case=True)
        self.tokenizer = self.tokenizer.having_seen(docs, self.normalizer, docs.options.marks)
        for doc in docs:
            self.tokenizer.add_tags(doc)
        encoded = self.read_words(docs, Options())
        self.read_resources(encoded.words.inputs[0], lexicon)
        return encoded

    def read_words(self, docs: Sequence[Doc], options: Options, normalizer: Normalizer | None = None) -> EncodedWords:
        forms: list[str] = []
        lengths, owners = [], {}
        for item, doc in enumerate(docs):
            if options.keep:
                self.tokenizer.add_tags(doc, options.tokenized, keep=True)
            else:
                self.tokenizer.tokenize(doc, options.tokenized)
            words, tokens = self.tokenizer.read(doc, self.normalizer, options.keep)
            forms += words
            lengths.append(len(words))
            if tokens != list(range(len(doc))):
                owners[item] = tokens
        return EncodedWords(docs, Words([forms], np.array(lengths)), owners, self.known_words)

    def word_labels(self, encoded: EncodedWords, head: int, marks: Marks) -> list[list[str]]:
        if head == _INTENT:
            return [[doc.intent or "?"] for doc in encoded.docs]
        return super().word_labels(encoded, head, marks)

    def fit_labels(self, docs: TrainingData, encoded: EncodedWords, spans: bool | None = True) -> list[Tagset]:
        marks, earlier = docs.options.marks, self.tagsets[_INTENT] if self.tagsets else None
        if len(names := {name for doc in docs for name in marks.options(doc.intent)}) > MOST_STATES:
            raise InputError(f"{len(names):,} different intents, and the limit is {MOST_STATES:,}", docs.name)
        labels, fault = self.word_labels(encoded, _INTENT, marks), partial(self.fault, encoded, _INTENT)
        intents, right = LabelConstraints.fit(labels, marks, fault, earlier, spans=False)
        labelled = len(docs) - self.guessed
        [slots], [tags] = super().fit_labels(docs, encoded, spans), encoded.given
        if self.scope or not (self.is_trained or self.resources.embedder):
            is_outside = tags.allowed[tags.codes, 0]
            self.scope = OutOfScopeDetector.fit(encoded.words, is_outside, right.allowed[right.codes], self.scope)
        encoded.given, encoded.answers = [tags, right], min(labelled, encoded.answers or labelled)
        add_names(encoded, intents.states, len(earlier or ()), self.normalizer)
        # A name is no query, and is never held out.
        encoded.classes = np.pad(right.states[:labelled], (0, len(encoded.sizes) - labelled), constant_values=-1)
        if embedder := self.resources.embedder:
            vectors, classes = text_vectors(embedder.of(encoded.words), embedder.width), encoded.given[_INTENT].states
            self.prototypes = Prototypes.fit(vectors, classes, len(docs), len(intents), self.prototypes)
            self.threshold = self.threshold if self.is_trained else THRESHOLD_BY_MEANING
        return [slots, intents]

    def relabel(self, encoded: EncodedWords, docs: list[Doc], marks: Marks) -> None:
        """A query that needs a tag that the model lacks keeps its likeliest labels."""
        encoded.docs, encoded.given = list(map(self.tokenizer.add_tags, docs)), list(encoded.given)
        for head, (tagset, best) in enumerate(zip(self.tagsets, encoded.given)):
            labels = self.word_labels(encoded, head, marks)
            drawn = LabelConstraints.fit(labels, marks, partial(self.fault, encoded, head), tagset)[1]
            allowed, items = drawn.allowed[:, : len(tagset)], np.repeat(np.arange(len(docs)), list(map(len, labels)))
            is_held = ~np.isin(items, items[(is_lacking := np.sum(allowed, axis=1) == 0)[drawn.codes]])
            codes = best.codes.copy()
            codes[np.flatnonzero(is_held)] = drawn.codes[is_held] + len(best.allowed)
            allowed[is_lacking] = True
            encoded.given[head] = LabelConstraints(codes, np.vstack([best.allowed, allowed]))

    def costs(self, encoded: EncodedWords) -> list[Floats]:
        # In a small corpus the slots are learnt by heart, and give the intent away. Its own features must still learn.
        has_slots = bool(self.coupled_pairs) and len(self.tagsets[_SLOTS]) > 1 and not self.is_trained
        more = _MORE_MARGIN * min(_FEW_QUERIES / len(encoded.docs), 1.0) ** 2 if has_slots else 0.0
        of_intents = class_costs(encoded.given[_INTENT], more)
        return [*super().costs(encoded), np.zeros_like(of_intents) if self.miss_cost == 0 else of_intents]

    def further_gold(self, encoded: EncodedWords) -> Sequence[Sequence[Span]]:
        queries = dict[Span, Doc]()
        for item, (doc, first) in enumerate(zip(encoded.docs, encoded.words.starts.tolist())):
            for slot in self.tokenizer.further_slots(doc):
                start, end, kind = over_words(slot, encoded.offsets_of(item))
                if start < end:
                    queries[Span(first + start, first + end, kind)] = doc
        return deal(list(queries), lambda slot, cause: queries[slot].location.fault(cause))

    def infer(self, batch: TaskBatch) -> TaskPosterior:
        if batch.options.keep or self.inference != "exact":
            return super().infer(batch)
        words, tagset = Batch.of(batch.encoded.words, batch.items), self.tagsets[_SLOTS]
        of_tags, of_intents = batch.encoded.score(words)
        scores = tagset.with_ends(self.with_word_constraints(of_tags.scores, tagset, batch, words), words.lengths)
        negligible = NEGLIGIBLE if self.training.optimizer == "lbfgs" else UNLIKELY_CASE
        answer = self._plan(batch).exact({"tags": scores, "intent": of_intents.scores}, words.lengths, negligible)
        return FromPlan(answer, partial(super().infer, batch))

    def _plan(self, batch: TaskBatch) -> Plan:
        steps, couplings = self.tagsets[_SLOTS].steps(self.transitions[0].values), self.couplings[0].values.tobytes()
        if (last := self.last_plan) is None or last[0] is not steps or last[1] != couplings:
            graph = self.build(batch._replace(items=batch.items[:1]))
            self.last_plan = last = steps, couplings, plan(graph.factor_graph._named(graph.parts))
        return last[2]

    def annotate(self, batch: TaskBatch, posterior: TaskPosterior) -> None:
        by_intent, novelty = posterior.marginals("intent")[:, 0], batch.encoded.novelty[batch.items]
        beliefs, intents = self._beliefs(posterior, by_intent, batch.options.n_best, novelty), self.tagsets[_INTENT]
        taggings = beliefs.taggings(self.tagsets[_SLOTS], states := posterior.decode("tags"), batch.options.n_best)
        self.write_taggings(batch, _SLOTS, taggings)
        constraints = self.field_constraints
        revision = constraints and self.constrain(batch, beliefs.rivals or beliefs, states)
        if constraints and revision and constraints.stated:
            by_intent, now = by_intent.copy(), revision.beliefs
            by_intent[revision.items] = 0.0
            by_intent[revision.items[now.owners], [intents.numbers[name] for name in now.intents]] = now.weights
        names, answers = intents.states, self.calibrations["intents"].likeliest(by_intent, novelty)
        for item, (doc, best, share) in enumerate(zip(batch.docs, *answers)):
            doc.intent, doc.intent_probability, doc.intent_marginals = names[best], share, (names, by_intent[item])
            doc.annotate("intent")

    def _beliefs(self, posterior: TaskPosterior, by_intent: Floats, n_best: int, novelty: Floats) -> ChainBeliefs:
        """Given its intent, a query's slots are one exact chain. This is their mixture, which `exact` has made."""
        if (mixture := posterior.mixture("tags")) is None:
            return self._mixed(self._mixture_by(by_intent, posterior.graph, n_best), novelty)
        if n_best <= 1:
            return self._mixed(mixture, novelty)
        of_all = exact((graph := posterior.graph).factor_graph).marginals(graph["intent"])[:, 0]
        return self._mixed(mixture, novelty, self._mixed(self._mixture_by(of_all, graph, n_best), novelty))

    def _mixed(self, mixture: Mixture, novelty: Floats, rivals: ChainBeliefs | None = None) -> ChainBeliefs:
        names = list(map(self.tagsets[_INTENT].states.__getitem__, mixture.cases.tolist()))
        calibration = self.calibrations.under(f"{_SLOTS}.")
        return ChainBeliefs(mixture.rows(), mixture.items, mixture.shares, calibration, novelty, names, rivals)

    def _mixture_by(self, by_intent: Floats, graph: TaskGraph, n_best: int) -> Mixture:
        is_counted, chain = by_intent > _UNLIKELY, graph.alone("tags")
        if n_best:
            is_counted |= (np.argsort(np.argsort(-by_intent, axis=1), axis=1) < n_best) & (by_intent > 0)
        items, intents = np.nonzero(is_counted)
        scores = chain.state_scores[items] + (self.couplings[0].values[intents, None] if self.couplings else 0.0)
        shares = by_intent[items, intents] / np.bincount(items, by_intent[items, intents])[items]
        return Mixture(items, intents, shares, lambda: chain._repeated(items, scores))

    def finish(self, docs: list[Doc], encoded: Any, options: Options) -> None:
        """From the tags to slots, with those of further layers; and whether each query is in scope."""
        more: dict[int, list[AnnotatedSpan]] = {}
        for item, slot in self.further_spans(encoded, self.calibrations[f"{_SLOTS}.spans"]):
            more.setdefault(item, []).append(slot)
        for item, doc in enumerate(docs):
            tagged = zip(read_spans(doc.columns["tags"]), doc.predicted["tags"].span_probabilities or ())
            offsets, kept = doc.offsets or [], self.tokenizer.further_slots(doc) if options.keep else ()
            slots = [
                AnnotatedSpan(offsets[start][0], offsets[end - 1][1], kind, None, None, None, share)
                for (start, end, kind), share in tagged
            ]
            others = [*more.get(item, ()), *(AnnotatedSpan(*slot, probability=1.0) for slot in kept)]
            doc.spans = in_order(slots + others) if others else slots
            self.details.add_to(doc)
        if self.scope or self.prototypes:
            threshold = check_share(self.threshold if options.threshold is None else options.threshold)
            for doc, share in zip(encoded.docs, self._typicality(encoded).tolist()):
                doc.typicality, doc.in_scope = share, share >= threshold
        elif options.threshold is not None:
            raise InputError("this model was trained with no measure of scope; train it again")

    def _typicality(self, encoded: EncodedWords) -> Floats:
        if self.prototypes and (embedder := self.resources.embedder):
            return self.prototypes.typicality(text_vectors(embedder.of(encoded.words), embedder.width))
        assert self.scope
        tags: list[str] = []
        for item, doc in enumerate(encoded.docs):
            of_doc = doc.column("tags")
            tags += map(of_doc.__getitem__, encoded.owners[item]) if item in encoded.owners else of_doc
        is_outside, numbers = np.fromiter(map(OUTSIDE.__eq__, tags), bool, len(tags)), self.tagsets[_INTENT].numbers
        return self.scope.typicality(encoded.words, is_outside, np.array([numbers[doc.intent] for doc in encoded.docs]))

    def add_outcomes(self, outcomes: Outcomes, gold: list[Doc], options: Options) -> None:
        super().add_outcomes(outcomes, [self.tokenizer.add_tags(doc.replace()) for doc in gold], options)

    def metrics(self, options: Options) -> Metric:
        return IntentMetric(self.tagsets[_SLOTS].scheme, options.strict, options.confusion, options.errors)

    def dev_score(self, dev: list[Doc]) -> float:
        report = self.report(dev, Options())
        return (report["intent_accuracy"] + report["f1"]) / 2

    def named_graph(self, batch: TaskBatch) -> FactorGraph:
        return graph_on_tokens(super().named_graph(batch), batch.encoded)

    def summary(self) -> dict[str, Any]:
        slots, intents = self.tagsets
        return {
            "intents": intents.states,
            "slots": slots.describe(),
            "inference": self.inference,
            **({"threshold": self.threshold} if self.scope or self.prototypes else {}),
            **super().summary(),
            "strongest_features": {"intents": self.scorer.strongest(_INTENT), "slots": self.scorer.strongest(_SLOTS)},
            "strongest_transitions": slots.strongest(self.transitions[0].values),
        }

    def check(self) -> None:
        super().check()
        check_share(self.threshold)
        self.tokenizer.check()
        if self.scope:
            self.scope.check(len(self.tagsets[_INTENT]))
        if self.prototypes:
            width = self.resources.embedder.width if self.resources.embedder else 0
            self.prototypes.check(len(self.tagsets[_INTENT]), 2 * width)
        if not self.tagsets[_SLOTS].scheme or self.tagsets[_INTENT].scheme:
            raise ValueError("slots need a scheme of span tags, and intents none")

"""Query understanding: one intent variable, coupled to every position of a chain of slot tags (Jeong and Lee 2008)."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import IO, Any, Self

import numpy as np

from plait.data.annotations import label_studio
from plait.data.annotations.rasa import read_lexicon
from plait.data.doc import Document
from plait.data.documents import Documents
from plait.data.files import PathLike, is_path, source_name
from plait.data.marks import Marks
from plait.data.queries import read_labelled, read_to_predict
from plait.data.spans import OUTSIDE
from plait.data.streaming import chunks
from plait.display.highlighting import Prediction, Predictions, check_one_form, write_records
from plait.errors import InputError
from plait.factors.chain import Chain
from plait.factors.table import Table
from plait.features.normalizer import Normalizer
from plait.features.resources import NameLists, Vectors
from plait.features.scorer import Head, Scoring
from plait.features.templates import Templates
from plait.features.user_features import FeatureFunction
from plait.features.weights import saved_weights, to_arrays, widened, zeros
from plait.features.words import Batch, Words
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Variables
from plait.kernels import Bools, Floats, Ints
from plait.learning import batches
from plait.learning.likelihood import Inference, Lesson, Source
from plait.learning.weights import Weights
from plait.metrics.queries import QueryScorer
from plait.metrics.report import Report
from plait.store.model_file import ModelState
from plait.tasks.calibration import Outcomes
from plait.tasks.intent.names import with_names
from plait.tasks.intent.scope import THRESHOLD, Scope
from plait.tasks.intent.tokenizer import UNTRAINED, Tokenized, Tokenizer, further_layers, texts_of
from plait.tasks.model import MOST_EPOCHS, OnProgress, check_choice, check_share, check_words, engine
from plait.tasks.sequences.answers import Answers, Fault
from plait.tasks.sequences.chain_scorer import ChainScorer
from plait.tasks.sequences.confidence import (
    Beliefs,
    add_outcomes,
    check_ranks,
    count_answers,
    explained,
    explained_words,
    rounded,
)
from plait.tasks.sequences.margins import class_costs
from plait.tasks.sequences.reading import ReadingModel
from plait.tasks.sequences.tagset import MOST_STATES, Tagset
from plait.tasks.sequences.tokens import explained_on_tokens, on_tokens, variables_on_tokens
from plait.tasks.spans.details import LabelledText, SpanDetails
from plait.tasks.spans.layers import FurtherLayers

# Beside those of any tagger.
_SLOT_TEMPLATES = ["word[-3]", "word[3]", "word[-2] word[-1]", "word[1] word[2]"]
# Each fires at every word, and the intent's score is their sum over the query.
_INTENT_TEMPLATES = ["word[0]", "word[-1] word[0]", "word[-1] word[1]", "start3[0]", "start4[0]", "start5[0]"]
_INTENT_TEMPLATES += ["grams3", "grams4"]
_ITERATIONS, _EPOCHS_WITHOUT_SLOTS = 2, 10
_BATCH_WORDS = 1_000
# The slots' probabilities leave out an intent that is less likely than this.
_UNLIKELY = 1e-4


class IntentModel(ReadingModel):
    """Finds what a query asks for, and the spans that fill its slots.

    Args:
        inference: "bp", "mean-field", "exact" (one pass over the chain for each intent), or "independent" to leave
            the intent and the slots uncoupled.
        miss_cost: as for `Tagger`. Intents are trained with a margin too, unless this is 0.
        encoder, freeze, features, vectors, gazetteer: as for `Tagger`.

    Attributes:
        threshold: a query is `in_scope` if its typicality is at least this, which is also the share of queries like
            those of training that are not. It is saved with the model.
    """

    task = "intent"
    _main_measures = ("joint_accuracy",)
    intents: Tagset
    slots: ChainScorer
    coupling: Weights
    tokenizer: Tokenizer
    further = FurtherLayers()
    details = SpanDetails()
    scope: Scope | None = None
    threshold = THRESHOLD

    def __init__(
        self,
        inference: str = "bp",
        miss_cost: float | None = None,
        encoder: PathLike | None = None,
        freeze: bool = False,
        features: FeatureFunction | None = None,
        vectors: Vectors = None,
        gazetteer: NameLists = None,
        **training: Any,
    ) -> None:
        super().__init__(**training)
        self.inference = check_choice("inference", inference, ("bp", "mean-field", "exact", "independent"))
        self._choose(miss_cost, encoder, freeze, features)
        self._want_resources(vectors, gazetteer)

    def fit(
        self,
        train: Documents,
        dev: Documents | None = None,
        progress: OnProgress = None,
        checkpoint: PathLike | None = None,
        unknown: str | None = None,
        either: str | None = None,
    ) -> Self:
        """As for `Tagger`. An intent may be partial, too."""
        marks = Marks.for_training(unknown, either)
        queries = _read_gold(train, "train on", marks)
        held_out = None if dev is None else _read_gold(dev, "score", Marks())
        if len(names := {name for query in queries for name in marks.options(query.intent or "")}) > MOST_STATES:
            raise InputError(f"{len(names):,} different intents, and the limit is {MOST_STATES:,}", source_name(train))
        if not self._continues:
            self.normalizer = self._fit_normalizer(queries)
            self.tokenizer, self.further, self.details = UNTRAINED, FurtherLayers(), SpanDetails()
        self.tokenizer = self.tokenizer.having_seen(queries, self.normalizer, marks)
        corpus = [self._tokenize(query) for query in queries]
        dealt, lexicon = further_layers(corpus, self.tokenizer), read_lexicon(train)
        old_intents, old_slots, coupling = (
            (self.intents, self.slots, self.coupling) if self._continues else (None, None, zeros(0, 0))
        )
        inside = "M" if any(tag[0] == "M" for query in queries for tag in query.tags or ()) else "I"
        tags, fault, words = [each.word_tags(marks, inside) for each in corpus], _fault(corpus), _words(corpus)
        intents, right = Answers.fit([[query.intent or ""] for query in queries], marks, fault, old_intents, False)
        tagset, gold = Answers.fit(tags, marks, fault, old_slots and old_slots.tagset, spans=True)
        self._read_resources(words.inputs[0], lexicon)
        for_intents = _INTENT_TEMPLATES + [
            f"{each}[0]" for each in [*self.resources.classes[2:], *self.resources.matches]
        ]
        for_slots = list(dict.fromkeys([*self._templates([tagset], [gold], words), *_SLOT_TEMPLATES]))
        templates = {"words": Templates(for_slots), "query": Templates(for_intents)}
        if self.scope or not self._continues:
            earlier = self.scope if self._continues else None
            self.scope = Scope.fit(words, gold.allowed[gold.codes, 0], right.allowed[right.codes], earlier)
        [slot_costs] = self._costs([tagset], [gold], words)
        words, gold, right = with_names(words, gold, right, intents.states, len(old_intents or ()), self.normalizer)
        self.resources.matched(words, texts_of(corpus))
        most_epochs = MOST_EPOCHS if len(tagset) > 1 else _EPOCHS_WITHOUT_SLOTS
        classes = np.where(right.allowed.sum(axis=1) == 1, right.allowed.argmax(axis=1), -1)[right.codes]
        score = self._prepare(_heads(tagset, intents, classes), templates, words, dev is not None, most_epochs)
        self.intents, self.slots = intents, ChainScorer.for_training(tagset, old_slots)
        self.coupling = widened(coupling, len(intents), len(tagset))
        slot_costs = np.pad(slot_costs, [(0, len(gold.allowed) - len(slot_costs)), (0, 0)])
        intent_costs = class_costs(right) * (self.miss_cost != 0)

        def lesson(chosen: Ints) -> Lesson:
            batch = Batch.of(words, chosen)
            of_query, of_words = right.codes[chosen, None], batch.take(gold.codes)
            if len(tagset) == 1:
                # With no slots there is nothing to couple, and this is a plain classifier.
                intent = Variables((bag := score(batch)[1]).scores + intent_costs[of_query])
                return Lesson(FactorGraph(intent), {intent: right.given(of_query)}, [(bag, intent)])
            graph, intent, chain, sources = self._graph(batch, score, intent_costs[of_query], slot_costs[of_words])
            return Lesson(graph, {intent: right.given(of_query), chain.variables: gold.given(of_words)}, sources)

        def dev_score() -> float:
            report = self._score(held_out or [])
            return (report["intent_accuracy"] + report["f1"]) / 2

        def check(examples: Ints, outcomes: Outcomes) -> None:
            self._check([queries[number] for number in examples], marks, outcomes)

        slots = count_answers(tagset, gold)
        of_queries = np.where(np.arange(len(classes)) < len(queries), classes, -1)
        calibrating = self._calibrating(check, min(len(queries), slots or len(queries)), words, of_queries)
        arguments = lesson, words.lengths, self._infer(), self.training, dev_score if held_out else None, progress
        self.is_trained = True
        self.reader.learn(checkpoint, list(self._tables().values()), *arguments, calibrating)
        self._calibrate_on_dev(partial(self._check, held_out or [], Marks()))
        self.further = self.further.trained(
            dealt, words, _each_alone(words), self.resources, self.training.seed, progress
        )
        texts = [LabelledText(query.text, query.spans, query.intent) for query in queries]
        self.details = self.details.trained(texts, lexicon.synonyms, self.training.seed)
        return self

    def _check(self, gold: Sequence[Document], marks: Marks, outcomes: Outcomes) -> None:
        """Add how the answers to some queries turn out, wherever their labels are known."""
        labelled = [self._tokenize(query) for query in gold]
        if not labelled:
            return
        texts = [read._replace(query=read.query._replace(intent=None, tags=None)) for read in labelled]
        novelty = self.known_words.novelty(_words(texts)).tolist()
        for read, reading, share_new in zip(labelled, self._understand(texts, n_best=1), novelty):
            tags = [tag if marks.options(tag) == (tag,) else None for tag in read.word_tags(marks)]
            [best] = reading.pop("n_best")
            add_outcomes(outcomes, reading, tags, share_new)
            if marks.options(intent := read.query.intent or "") == (intent,):
                outcomes.add("intents", [reading["intent_probability"]], [reading["intent"] == intent], share_new)
                if None not in tags:
                    is_right = (best["intent"], best["tags"]) == (intent, tags)
                    outcomes.add("taggings", [best["probability"]], [is_right], share_new)

    def _fit_normalizer(self, queries: Sequence[Document]) -> Normalizer:
        """People type queries in any case. Only what knows more than the training data can gain by reading it."""
        normalizer = Normalizer.fit([word for query in queries for word in query.text.split()])
        knows_more = self._function is not None or (self._encoding is not None and self._encoding.name != "bilstm")
        return normalizer if knows_more else normalizer._replace(folds_case=True)

    def predict(
        self,
        inputs: Iterable[Any],
        tokenized: bool = False,
        keep: bool = False,
        n_best: int = 0,
        threshold: float | None = None,
    ) -> Predictions:
        """For each query, a dict of its text, tokens, intent, tags and slots, with probabilities, and `in_scope`.

        Where slots overlap, `tags` has the outer or commoner ones and `slots` has all. If training had values,
        synonyms, roles or groups, a slot also has a "value", and any "role" and "group".

        Args:
            inputs: texts, or dicts with a `text`.
            tokenized: the tokens are what stands between spaces, and no slot begins or ends inside one.
            keep: each query is a dict with `text` or `tokens`, and whichever of `intent`, `tags` and `slots` to keep.
            n_best: also list this many of the likeliest readings.
            threshold: for `in_scope`, in place of the model's own.
        """
        self._require_training()
        if isinstance(inputs, str):
            raise TypeError("predict takes a list of queries, not one string")
        records = self._records(read_to_predict(inputs, keep), None, tokenized, n_best, threshold)
        return Predictions(record for chunk in records for record in chunk)

    def graph(self, inputs: Iterable[Any], tokenized: bool = False) -> FactorGraph:
        """The graph that `predict` decodes, with an item for each query.

        Returns:
            A graph with the `Variables` "intent" (B,) and "tags" (B, T), one for each of the `tokens` of `predict`.
            `labels` has both names, and there the tags are BIOES. A token that the model skips, such as a closing
            question mark, is padding. One that it reads as several words has the variable of the first. Any
            further layers of slots are "tags 2", "tags 3" and so on.

        Raises:
            InputError: as for `predict`, or there are no words.
        """
        self._require_training()
        if isinstance(inputs, str):
            raise TypeError("graph takes a list of queries, not one string")
        read = [self._tokenize(query, tokenized, keep=True) for query in read_to_predict(inputs)]
        check_words(size := max((len(each.query.forms) for each in read), default=0), inputs)
        batch = Batch.of(words := self._read(read), np.arange(len(read)))
        graph, intent, chain, _ = self._graph(batch, self.reader.read(words), 0, self._whole_tokens(read)(batch))
        chains, labels = self.further.named("tags", words, _each_alone(words))
        owners = [tokenized.owners for tokenized in read]
        tags = {
            name: variables_on_tokens(layer.variables, owners, size)
            for name, layer in {"tags": chain, **chains}.items()
        }
        labels |= {"intent": self.intents.states, "tags": self.slots.tagset.states}
        return FactorGraph(graph, *chains.values())._named({"intent": intent[:, 0], **tags}, labels)

    def evaluate(self, gold: Documents, strict: bool = False, confusion: bool = False, errors: bool = False) -> Report:
        """Of what `predict` says of each text: intent accuracy, slot F1, the share wholly right, and calibration."""
        self._require_training()
        return self._score(_read_gold(gold, "score", Marks()), strict, confusion, errors)

    def explain(self, query: str, tokenized: bool = False) -> list[dict[str, Any]]:
        """For the intent and then each token, what each feature adds to its label's lead over the likeliest rival."""
        [record], read = self.predict([query], tokenized), self._tokenize(Document(query), tokenized)
        batch, tagset = Batch.of(words := self._read([read]), np.arange(1)), self.slots.tagset
        graph, intent, chain, _ = self._graph(batch, self.reader.read(words), 0, self._whole_tokens([read])(batch))
        q = self._infer()(graph)
        by_intent, states, coupling = q.marginals(intent)[0, 0], q.decode(chain)[0], self.coupling.values
        best, (of_words, of_query) = int(by_intent.argmax()), (self.reader.reasons(words, head) for head in (0, 1))
        names = [*(name for own, _ in of_query for name in own), "the slots"]
        added = np.vstack([*(each for _, each in of_query), coupling[:, states[: len(read.words)]].sum(axis=1)])
        with_intent = f"with {self.intents.states[best]}"
        of_words = [([*own, with_intent], np.vstack([each, coupling[best]])) for own, each in of_words]
        by_word = explained_words(tagset, self.slots.transition.values, states, q.marginals(chain)[0], of_words)
        return [
            {"word": query, **explained(self.intents.states, best, by_intent, (names, added))},
            *explained_on_tokens(by_word, read.owners, record["tokens"], record),
        ]

    def _explanations(self, source: PathLike) -> Iterator[Callable[[], list[dict[str, Any]]]]:
        return (partial(self.explain, query.text) for query in read_to_predict(source))

    def _examples_in(self, source: Any) -> list[Any]:
        return _read_gold(source, "train on", Marks())

    def _pre_annotations(self, source: Any) -> Iterator[Any]:
        for record in (each for chunk in self._records(read_to_predict(source), source) for each in chunk):
            sure = rounded(record["intent_probability"] * math.prod(record["tag_probabilities"]))
            yield label_studio.as_task({"text": record["text"]}, record["slots"], sure, record["intent"])

    def _write_predictions(
        self,
        source: PathLike,
        out: IO[str],
        tokenized: bool = False,
        keep: bool = False,
        n_best: int = 0,
        html: bool = False,
        as_json: bool = False,
        probabilities: bool = False,
        threshold: float | None = None,
    ) -> None:
        """The output is JSON with probabilities whether or not they are asked for."""
        check_one_form(html, as_json, n_best)
        write_records(self._records(read_to_predict(source, keep), source, tokenized, n_best, threshold), out, html)

    def _graph(
        self, batch: Batch, score: Scoring, for_intents: Floats | float, for_slots: Floats | int
    ) -> tuple[FactorGraph, Variables, Chain, list[Source]]:
        words, bag = score(batch)
        chain, sources = self.slots.build(words, batch.lengths, for_slots)
        intent = Variables(bag.scores + for_intents)
        if self.inference == "independent":
            return FactorGraph(chain, intent), intent, chain, [*sources, (bag, intent)]
        agree = Table(self.coupling.values, intent, chain.variables)
        return FactorGraph(chain, agree), intent, chain, [*sources, (bag, intent), (self.coupling, agree)]

    def _infer(self) -> Inference:
        return engine(self.inference, _ITERATIONS)

    def _tokenize(self, query: Document, on_spaces: bool = False, keep: bool = False) -> Tokenized:
        return self.tokenizer.read(self.tokenizer.with_tokens(query, on_spaces, keep), self.normalizer, keep)

    def _read(self, chunk: Sequence[Tokenized]) -> Words:
        return self.resources.matched(_words(chunk), texts_of(chunk))

    def _whole_tokens(self, chunk: Sequence[Tokenized]) -> Callable[[Batch], Floats | int]:
        """Scores that keep a slot from beginning or ending between two words of one token."""
        joins = np.array([a == b for each in chunk for a, b in zip([-1, *each.owners], each.owners)], dtype=np.int64)
        if not joins.any():
            return lambda batch: 0
        return lambda batch: self.slots.tagset.without_boundaries(batch.take(joins) == 1)

    def _understand(self, chunk: Sequence[Tokenized], n_best: int = 0) -> list[dict[str, Any]]:
        words, tagset, names = self._read(chunk), self.slots.tagset, self.intents.states
        score, whole_tokens, kept, wanted = self.reader.read(words), self._whole_tokens(chunk), None, None
        if any(each.query.intent is not None for each in chunk):
            tags = [
                each.word_tags(Marks.for_keeping()) if each.query.tags else ["?"] * len(each.words) for each in chunk
            ]
            kept = Answers.to_keep(tags, tagset, _fault(chunk))
            wanted = Answers.to_keep([[each.query.intent or "?"] for each in chunk], self.intents, _fault(chunk))

        novelty = self.known_words.novelty(words)

        def decode(group: Ints) -> Iterator[dict[str, Any]]:
            batch = Batch.of(words, group)
            for_intents = np.where(wanted.allowed[wanted.codes[group, None]], 0.0, -np.inf) if wanted else 0
            for_slots = whole_tokens(batch) + (kept.scores(batch) if kept else 0)
            graph, intent, chain, _ = self._graph(batch, score, for_intents, for_slots)
            q = self._infer()(graph)
            by_intent = q.marginals(intent)[:, 0]
            sure = self.calibrations["intents"](by_intent.max(axis=1), novelty[group])
            beliefs, intents = self._by_intent(chain, by_intent, n_best, novelty[group])
            ranked = beliefs.ranked(tagset, n_best) if n_best else []
            for item, record in enumerate(beliefs.labelled(tagset, q.decode(chain))):
                if ranked:
                    record["n_best"] = [{"intent": names[intents[row]], **each} for row, each in ranked[item]]
                best = by_intent[item].argmax()
                yield {"intent": names[best], "intent_probability": rounded(sure[item]), **record}

        readings = batches.map_by_size(decode, words.lengths, _BATCH_WORDS)
        for start, end, kind, marginal in self.further.find(words, _each_alone(words)):
            query = int(np.searchsorted(words.starts, start, "right")) - 1
            offsets = chunk[query].offsets[start - words.starts[query] : end - words.starts[query]]
            probability = float(self.calibrations["spans"](marginal, novelty[query]))
            readings[query].setdefault("further", {})[offsets[0][0], offsets[-1][1], kind] = probability
        if self.scope:
            is_outside = np.array([tag == OUTSIDE for each in readings for tag in each["tags"]], dtype=bool)
            chosen = np.array([names.index(each["intent"]) for each in readings])
            for reading, share in zip(readings, self.scope.typicality(words, is_outside, chosen).tolist()):
                reading["typicality"] = share
        return readings

    def _by_intent(self, chain: Chain, by_intent: Floats, n_best: int, novelty: Floats) -> tuple[Beliefs, Ints]:
        """Given its intent, a query's slots are one exact chain. Returns their mixture, and each one's intent."""
        among_best = np.argsort(np.argsort(-by_intent, axis=1), axis=1) < n_best
        items, intents = np.nonzero((by_intent > _UNLIKELY) | (among_best & (by_intent > 0)))
        scores = chain.variables.scores[items] + self.coupling.values[intents, None]
        shares = by_intent[items, intents] / np.bincount(items, by_intent[items, intents])[items]
        chains = Chain(scores, chain._steps, chain.lengths[items])
        return Beliefs(chains, items, shares, self.calibrations, novelty), intents

    def _records(
        self,
        queries: Iterable[Document],
        source: PathLike | None,
        on_spaces: bool = False,
        n_best: int = 0,
        threshold: float | None = None,
    ) -> Iterator[Iterator[Prediction]]:
        """The one way from text to answers. Whatever labels a query has are kept."""
        read = (self._tokenize(query, on_spaces, keep=True) for query in queries)
        if threshold is not None and not self.scope:
            raise InputError("this model was trained with no measure of scope; train it again")
        least = check_share(self.threshold if threshold is None else threshold)
        parts = chunks(read, lambda each: len(each.words), source)
        for chunk, readings in self._over(IntentModel._understand, parts, n_best=check_ranks(n_best)):
            yield map(partial(self._record, least), chunk, readings)

    def _record(self, threshold: float, read: Tokenized, reading: dict[str, Any]) -> Prediction:
        text, offsets = read.query.text, read.query.offsets or []
        reading = on_tokens(reading, read.owners, len(offsets), self.slots.tagset.scheme)
        record = Prediction(text=text, tokens=read.query.forms, **reading)
        record["slots"] = record.pop("spans")
        for slot in record["slots"]:
            start, end = offsets[slot["start"]][0], offsets[slot["end"] - 1][1]
            slot.update(start=start, end=end, text=text[start:end])
        kept = {slot[:3]: 1.0 for slot in self.tokenizer.further_slots(read.query)}
        if further := record.pop("further", {}) | kept:
            record["slots"] = _with_further(record["slots"], further, text)
        self.details.add_to(record["slots"], text, record["intent"])
        if self.scope:
            record["in_scope"] = record["typicality"] >= threshold
        return record

    def _score(
        self, gold: list[Document], strict: bool = False, confusion: bool = False, errors: bool = False
    ) -> Report:
        scorer = QueryScorer(self.slots.tagset.scheme, strict, errors)
        texts = (Document(query.text, place=query.place) for query in gold)
        for query, record in zip(gold, (record for chunk in self._records(texts, None) for record in chunk)):
            scorer.add(record, query)
        return scorer.report(confusion)

    def _tables(self) -> dict[str, Weights]:
        return {"transition": self.slots.transition, "coupling": self.coupling}

    def describe(self) -> dict[str, Any]:
        self._require_training()
        return {
            "task": self.task,
            "intents": self.intents.states,
            "slots": self.slots.tagset.describe(),
            "inference": self.inference,
            **({"threshold": self.threshold} if self.scope else {}),
            **self.further.describe(),
            **self.details.describe(),
            **self.reader.describe(),
            "training": asdict(self.training) | self._cost_settings(),
            "strongest_features": {"intents": self.reader.strongest(1), "slots": self.reader.strongest(0)},
            "strongest_transitions": self.slots.tagset.strongest(self.slots.transition.values),
        }

    def _to_saved(self) -> ModelState:
        settings = {
            "inference": self.inference,
            "intents": self.intents.states,
            "tagset": self.slots.tagset.to_json(),
            "tokenizer": self.tokenizer.to_json(),
            "threshold": self.threshold,
            "training": asdict(self.training),
        }
        saved = self._with_reader(ModelState(self.task, settings, to_arrays(self._tables())))
        saved = self.details.added_to(self.further.added_to(saved))
        return saved.holding("scope", self.scope.to_saved()) if self.scope else saved

    @classmethod
    def _from_saved(cls, saved: ModelState) -> Self:
        settings, tagset = saved.settings, Tagset(**saved.settings["tagset"])
        if not tagset.scheme:
            raise ValueError("slots need a scheme of span tags")
        model = cls(settings["inference"], settings["miss_cost"], **settings["training"])
        model.intents, model.slots = (
            Tagset(saved.strings("intents"), None),
            ChainScorer.from_saved(tagset, saved, "transition"),
        )
        model.tokenizer = Tokenizer.from_json(settings["tokenizer"])
        model.coupling = saved_weights(saved, "coupling", len(model.intents), len(tagset))
        model.scope = Scope.from_saved(saved.part("scope"), len(model.intents)) if "scope" in settings else None
        model.threshold = check_share(settings["threshold"])
        model._restore_reader(saved, _heads(tagset, model.intents), 1)
        model.further, model.details = FurtherLayers.from_saved(saved, model.resources), SpanDetails.from_saved(saved)
        return model


def _read_gold(corpus: Documents, purpose: str, marks: Marks) -> list[Document]:
    queries = list(read_labelled(corpus, marks))
    if not any(query.text.strip() for query in queries):
        raise InputError(f"there are no queries to {purpose}", source_name(corpus) if is_path(corpus) else None)
    return queries


def _words(corpus: Sequence[Tokenized]) -> Words:
    return Words([[word for each in corpus for word in each.words]], np.array([len(each.words) for each in corpus]))


def _each_alone(words: Words) -> Bools:
    """No slot goes on into the next query."""
    return np.ones(len(words.lengths), dtype=bool)


def _with_further(
    slots: list[dict[str, Any]], further: dict[tuple[int, int, str], float], text: str
) -> list[dict[str, Any]]:
    """Each slot once, and before those inside it."""
    found = {(slot["start"], slot["end"], slot["type"]): slot for slot in slots}
    for (start, end, kind), probability in further.items():
        slot = {"type": kind, "start": start, "end": end, "probability": rounded(probability), "text": text[start:end]}
        found.setdefault((start, end, kind), slot)
    return sorted(found.values(), key=lambda slot: (slot["start"], -slot["end"]))


def _fault(corpus: Sequence[Tokenized]) -> Fault:
    return lambda cause, query, _: corpus[query].query.place.fault(cause)


def _heads(slots: Tagset, intents: Tagset, classes: Ints | None = None) -> list[Head]:
    return [
        Head(slots.states, groups=slots.by_type, is_choice=True),
        Head(intents.states, "query", pooled=True, is_choice=True, classes=classes),
    ]

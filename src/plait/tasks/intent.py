"""Query understanding: one intent variable, coupled to every position of a chain of slot tags (Jeong and Lee 2008)."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import IO, Any, NamedTuple, Self

import numpy as np

from plait.errors import InputError
from plait.factors.chain import Chain
from plait.factors.table import Table
from plait.formats.files import PathLike, display_name, read_lines
from plait.formats.metrics import Report, TagScorer, percent
from plait.formats.queries import Query, Tokenized, from_record, read_queries, tokenize
from plait.formats.spans import read_spans
from plait.formats.streaming import chunks
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Variables
from plait.kernels import Floats, Ints
from plait.learning import batches
from plait.learning.likelihood import Inference, Lesson, Source
from plait.learning.model_file import Saved
from plait.learning.weights import Weights
from plait.tasks.encoding import Encoding
from plait.tasks.features.templates import Templates, Words, tagging_templates
from plait.tasks.model import OnProgress, TaskModel, check_choice, default_training, engine
from plait.tasks.sequences.chain_scorer import Batch, ChainScorer, check_cost, miss_costs
from plait.tasks.sequences.readers import Head, Reader, Scoring
from plait.tasks.sequences.tagset import MOST_STATES, Tagset
from plait.tasks.weights import saved_weights, zeros

# A folder, a JSON Lines file, or the objects that such a file would hold.
Corpus = PathLike | Iterable[Mapping[str, Any]]

_SLOT_TEMPLATES = [*tagging_templates(1), "word[-3]", "word[3]", "word[-2] word[-1]", "word[1] word[2]"]
# Each fires at every word, and the intent's score is their sum over the query.
_INTENT_TEMPLATES = ["word[0]", "word[-1] word[0]", "start4[0]", "word[-1] word[1]"]
_ITERATIONS = 2
_BATCH_WORDS = 1_000


class Reading(NamedTuple):
    intent: str
    intent_probability: float
    tags: list[str]
    tag_probabilities: Floats
    state_probabilities: Floats  # of the chain's states, which also say where a span ends


class IntentModel(TaskModel):
    """Finds what a query asks for, and the spans that fill its slots.

    Args:
        inference: "bp", "mean-field", "exact" (one pass over the chain for each intent), or "independent" to leave
            the intent and the slots uncoupled.
        miss_cost: as for `Tagger`. Intents are trained with a margin too, unless this is 0.
        encoder, freeze: as for `Tagger`.
    """

    task = "intent"

    def __init__(
        self,
        inference: str = "bp",
        miss_cost: float | None = None,
        encoder: PathLike | None = None,
        freeze: bool = False,
        **training: Any,
    ) -> None:
        super().__init__(**training)
        self.inference = check_choice("inference", inference, ("bp", "mean-field", "exact", "independent"))
        self.miss_cost, self._encoding = check_cost(miss_cost), Encoding.of(encoder, freeze)

    def fit(
        self, train: Corpus, dev: Corpus | None = None, progress: OnProgress = None, checkpoint: PathLike | None = None
    ) -> Self:
        queries = _read(train, "train on")
        held_out = None if dev is None else _read(dev, "score")
        self.intents = sorted({query.intent for query in queries})
        if len(self.intents) > MOST_STATES:
            raise InputError(f"{len(self.intents):,} different intents, and the limit is {MOST_STATES:,}", _name(train))
        tagset, gold_states = Tagset.fit([query.tags for query in queries], spans=True)
        numbers = {intent: number for number, intent in enumerate(self.intents)}
        gold_intents = np.array([numbers[query.intent] for query in queries])

        words = _words([query.tokens for query in queries])
        training = self._settle_training(
            self._encoding.training(len(queries)) if self._encoding else default_training(len(queries), dev is not None)
        )
        self.slots = ChainScorer(tagset)
        views = {"words": Templates(_SLOT_TEMPLATES), "query": Templates(_INTENT_TEMPLATES)}
        self.reader = Reader.untrained(self._heads(), words, views, self._encoding, training)
        score = self.reader.read(words)
        self.coupling = zeros(len(self.intents), len(tagset))

        slot_costs = miss_costs(gold_states, self.miss_cost)
        intent_costs = _intent_costs(gold_intents) * (self.miss_cost != 0)

        def lesson(chosen: Ints) -> Lesson:
            batch = Batch.of(words, chosen)
            states = batch.take(gold_states)
            costs = batch.take(slot_costs), intent_costs[gold_intents[chosen, None]]
            graph, intent, chain, sources = self._graph(batch, score, *costs)
            return Lesson(graph, graph.observe(chain, states).observe(intent, gold_intents[chosen, None]), sources)

        def dev_score() -> float:
            report = self._score(held_out or [], strict=False)
            return (report["intent_accuracy"] + report["f1"]) / 2

        course = lesson, words.lengths, self._infer(), training, dev_score if held_out else None, progress
        self.reader.learn(checkpoint, list(self._tables().values()), *course)
        self.is_trained = True
        return self

    def predict(self, inputs: Iterable[str], tokenized: bool = False) -> list[dict[str, Any]]:
        """For each query, its text, tokens, intent, tags and slots, with probabilities.

        With `tokenized`, a query is split on spaces only.
        """
        self._require_training()
        if isinstance(inputs, str):
            raise TypeError("predict takes a list of queries, not one string")
        return [record for chunk in chunks(tokenize(inputs, tokenized), len) for record in self._records(chunk)]

    def evaluate(self, gold: Corpus, strict: bool = False) -> Report:
        """Intent accuracy, the slots' precision, recall and F1, and the share of queries that are wholly right."""
        self._require_training()
        return self._score(_read(gold, "score"), strict)

    def _write_predictions(self, source: PathLike, out: IO[str], tokenized: bool = False) -> None:
        for chunk in chunks(tokenize(read_lines(source), tokenized, display_name(source)), len, source):
            out.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in self._records(chunk))
            out.flush()

    def _graph(
        self,
        batch: Batch,
        score: Scoring,
        slot_costs: Floats | None = None,
        intent_costs: Floats | int = 0,
    ) -> tuple[FactorGraph, Variables, Chain, list[Source]]:
        words, bag = score(batch)
        chain, sources = self.slots.build(words, batch.lengths, slot_costs)
        intent = Variables(bag.scores + intent_costs)
        if self.inference == "independent":
            return FactorGraph(chain, intent), intent, chain, [*sources, (bag, intent)]
        agree = Table(self.coupling.values, intent, chain.variables)
        return FactorGraph(chain, agree), intent, chain, [*sources, (bag, intent), (self.coupling, agree)]

    def _infer(self) -> Inference:
        return engine(self.inference, _ITERATIONS)

    def _understand(self, queries: Sequence[Sequence[str]]) -> list[Reading]:
        words = _words(queries)
        score, tagset = self.reader.read(words), self.slots.tagset
        same_tag = tagset.same_tag()

        def decode(group: Ints) -> Iterator[Reading]:
            batch = Batch.of(words, group)
            graph, intent, chain, _ = self._graph(batch, score)
            q = self._infer()(graph)
            states, marginals, by_intent = q.decode(chain), q.marginals(chain), q.marginals(intent)[:, 0]
            of_tags = np.einsum("btk,btk->bt", marginals, same_tag[states])
            of_states = np.take_along_axis(marginals, states[..., None], axis=-1)[..., 0]
            for item, tags in enumerate(tagset.tags(states, batch.lengths)):
                best = by_intent[item].argmax()
                yield Reading(self.intents[best], by_intent[item, best], tags, of_tags[item], of_states[item])

        return batches.map_by_size(decode, words.lengths, _BATCH_WORDS)

    def _records(self, queries: list[Tokenized]) -> Iterator[dict[str, Any]]:
        for query, reading in zip(queries, self._understand([query.tokens for query in queries])):
            slots = []
            for first, end, slot_type in read_spans(reading.tags):
                start, stop = query.offsets[first][0], query.offsets[end - 1][1]
                probability = _rounded(reading.state_probabilities[first:end].min())
                text = query.text[start:stop]
                slots.append({"type": slot_type, "text": text, "start": start, "end": stop, "probability": probability})
            yield {
                "text": query.text,
                "tokens": query.tokens,
                "intent": reading.intent,
                "intent_probability": _rounded(reading.intent_probability),
                "tags": reading.tags,
                "tag_probabilities": [_rounded(each) for each in reading.tag_probabilities[: len(query)]],
                "slots": slots,
            }

    def _score(self, gold: list[Query], strict: bool) -> Report:
        slots, right_intents, all_right = TagScorer(self.slots.tagset.scheme, strict), 0, 0
        for chunk in chunks(gold, lambda query: len(query.tokens)):
            for query, reading in zip(chunk, self._understand([query.tokens for query in chunk])):
                slots.add(reading.tags, query.tags)
                right_intents += reading.intent == query.intent
                all_right += reading.intent == query.intent and read_spans(reading.tags) == read_spans(query.tags)
        return {
            "queries": len(gold),
            "intent_accuracy": percent(right_intents, len(gold)),
            "joint_accuracy": percent(all_right, len(gold)),
            **slots.report(),
        }

    def _heads(self) -> list[Head]:
        return [Head(len(self.slots.tagset)), Head(len(self.intents), "query", pooled=True)]

    def _tables(self) -> dict[str, Weights]:
        return {"transition": self.slots.transition, "coupling": self.coupling}

    def describe(self) -> dict[str, Any]:
        self._require_training()
        return {
            "task": self.task,
            "intents": self.intents,
            "slots": self.slots.tagset.describe(),
            "inference": self.inference,
            **self.reader.describe(),
            "training": {**asdict(self.training), "miss_cost": self.miss_cost},
        }

    def _to_saved(self) -> Saved:
        settings = {
            "inference": self.inference,
            "intents": self.intents,
            "miss_cost": self.miss_cost,
            "tagset": self.slots.tagset.to_json(),
            "training": asdict(self.training),
        }
        tables = {name: each.values for name, each in self._tables().items()}
        return Saved(self.task, settings, tables).holding("reader", self.reader.to_saved())

    @classmethod
    def from_saved(cls, saved: Saved) -> Self:
        settings, tagset = saved.settings, Tagset(**saved.settings["tagset"])
        model = cls(settings["inference"], settings["miss_cost"], **settings["training"])
        model.intents = saved.strings("intents")
        model.slots = ChainScorer(tagset, saved, "transition")
        model.reader = Reader.from_saved(saved.part("reader"), model._heads(), 1)
        model._encoding = model.reader.encoding
        model.coupling = saved_weights(saved, "coupling", len(model.intents), len(tagset))
        model.is_trained = True
        return model


def _intent_costs(gold: Ints) -> Floats:
    """[right, rival]: the margin by which an intent must win in training. A rare one must beat a common one by more."""
    log_counts = np.log(np.bincount(gold))
    return 3.0 * (1 - np.eye(len(log_counts))) + (log_counts - log_counts[:, None]) / 2


def _name(corpus: Corpus) -> str | None:
    return display_name(corpus) if isinstance(corpus, str | os.PathLike) else None


def _read(corpus: Corpus, purpose: str) -> list[Query]:
    queries = list(read_queries(corpus) if isinstance(corpus, str | os.PathLike) else map(from_record, corpus))
    if not any(query.tokens for query in queries):
        raise InputError(f"there are no queries to {purpose}", _name(corpus))
    return queries


def _words(queries: Sequence[Sequence[str]]) -> Words:
    return Words([[token for tokens in queries for token in tokens]], np.array([len(tokens) for tokens in queries]))


def _rounded(probability: float) -> float:
    return round(min(float(probability), 1.0), 4)

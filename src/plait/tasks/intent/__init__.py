"""Query understanding: one intent variable, coupled to every position of a chain of slot tags (Jeong and Lee 2008)."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import IO, Any, Self

import numpy as np

from plait.factors.chain import Chain
from plait.factors.table import Table
from plait.formats.files import PathLike, read_lines, source_name
from plait.formats.highlighting import Prediction, Predictions, check_one_form, write_records
from plait.formats.marks import Marks
from plait.formats.metrics import Calibration, Report, TagScorer, confusion_matrix, percent
from plait.formats.queries import (
    Query,
    Tokenized,
    read_to_keep,
    to_keep,
    tokenize,
)
from plait.formats.spans import read_spans
from plait.formats.streaming import chunks
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Variables
from plait.kernels import Floats, Ints
from plait.learning import batches
from plait.learning.likelihood import Inference, Lesson, Source
from plait.learning.model_file import Saved
from plait.learning.weights import Weights
from plait.tasks.features.known import FeatureFunction
from plait.tasks.features.templates import Templates, tagging_templates
from plait.tasks.features.words import Batch
from plait.tasks.intent.queries import Corpus, as_record, as_words, file_name, query_fault, read_corpus
from plait.tasks.model import OnProgress, check_choice, engine
from plait.tasks.sequences.answers import Answers
from plait.tasks.sequences.chain_scorer import ChainScorer, miss_costs
from plait.tasks.sequences.confidence import Beliefs, check_ranks, explained, explained_words, rounded
from plait.tasks.sequences.readers import Head, Scoring
from plait.tasks.sequences.reading import ReadingModel
from plait.tasks.sequences.tagset import Tagset
from plait.tasks.weights import saved_weights, widened, zeros

_SLOT_TEMPLATES = [*tagging_templates(1), "word[-3]", "word[3]", "word[-2] word[-1]", "word[1] word[2]"]
# Each fires at every word, and the intent's score is their sum over the query.
_INTENT_TEMPLATES = ["word[0]", "word[-1] word[0]", "start4[0]", "word[-1] word[1]"]
_ITERATIONS = 2
_BATCH_WORDS = 1_000
# The slots' probabilities leave out an intent that is less likely than this.
_UNLIKELY = 1e-4


class IntentModel(ReadingModel):
    """Finds what a query asks for, and the spans that fill its slots.

    Args:
        inference: "bp", "mean-field", "exact" (one pass over the chain for each intent), or "independent" to leave
            the intent and the slots uncoupled.
        miss_cost: as for `Tagger`. Intents are trained with a margin too, unless this is 0.
        encoder, freeze, features: as for `Tagger`.
    """

    task = "intent"
    intents: Tagset
    slots: ChainScorer
    coupling: Weights

    def __init__(
        self,
        inference: str = "bp",
        miss_cost: float | None = None,
        encoder: PathLike | None = None,
        freeze: bool = False,
        features: FeatureFunction | None = None,
        **training: Any,
    ) -> None:
        super().__init__(**training)
        self.inference = check_choice("inference", inference, ("bp", "mean-field", "exact", "independent"))
        self._choose(miss_cost, encoder, freeze, features)

    def fit(
        self,
        train: Corpus,
        dev: Corpus | None = None,
        progress: OnProgress = None,
        checkpoint: PathLike | None = None,
        unknown: str | None = None,
        either: str | None = None,
    ) -> Self:
        """As for `Tagger`. An intent may be partial, too."""
        marks, fault = Marks.for_training(unknown, either), partial(query_fault, file_name(train), 0)
        queries, held_out = read_corpus(train, "train on", marks), None if dev is None else read_corpus(dev, "score")
        old_intents, old_slots, coupling = (
            (self.intents, self.slots, self.coupling) if self._continues else (None, None, zeros(0, 0))
        )
        intents, right = Answers.fit([[query.intent] for query in queries], marks, fault, old_intents, spans=False)
        tagset, gold = Answers.fit([each.tags for each in queries], marks, fault, old_slots and old_slots.tagset, True)
        words = as_words([query.tokens for query in queries])
        templates = {"words": Templates(_SLOT_TEMPLATES), "query": Templates(_INTENT_TEMPLATES)}
        score = self._prepare(_heads(tagset, intents), templates, words, has_dev=dev is not None)
        self.intents, self.slots = intents, ChainScorer.for_training(tagset, old_slots)
        self.coupling = widened(coupling, len(intents), len(tagset))
        slot_costs, intent_costs = miss_costs(gold, self.miss_cost), _intent_costs(right) * (self.miss_cost != 0)

        def lesson(chosen: Ints) -> Lesson:
            batch, codes = Batch.of(words, chosen), right.codes[chosen, None]
            graph, intent, chain, sources = self._graph(batch, score, intent_costs[codes], batch.take(slot_costs))
            return Lesson(graph, gold.observe(graph, chain, batch).observe(intent, right.allowed[codes]), sources)

        def dev_score() -> float:
            report = self._score(held_out or [])
            return (report["intent_accuracy"] + report["f1"]) / 2

        course = lesson, words.lengths, self._infer(), self.training, dev_score if held_out else None, progress
        self.is_trained = True
        self.reader.learn(checkpoint, list(self._tables().values()), *course)
        return self

    def predict(
        self, inputs: Iterable[Any], tokenized: bool = False, keep: bool = False, n_best: int = 0
    ) -> Predictions:
        """For each query, a dict of its text, tokens, intent, tags and slots, with probabilities.

        Args:
            tokenized: split a query on spaces only.
            keep: each query is a dict with `text` or `tokens`, and whichever of `intent`, `tags` and `slots` to keep.
            n_best: also list this many of the likeliest readings.
        """
        self._require_training()
        if isinstance(inputs, str):
            raise TypeError("predict takes a list of queries, not one string")
        queries = (to_keep(each, tokenized) for each in inputs) if keep else tokenize(inputs, tokenized)
        return Predictions(record for chunk in self._records(queries, None, n_best) for record in chunk)

    def evaluate(self, gold: Corpus, strict: bool = False, confusion: bool = False) -> Report:
        """Intent accuracy, the slots' F1, the share of queries that are wholly right, and calibration."""
        self._require_training()
        return self._score(read_corpus(gold, "score"), strict, confusion)

    def explain(self, query: str, tokenized: bool = False) -> list[dict[str, Any]]:
        """For the intent and then each word, what each feature adds to its label's lead over the likeliest rival."""
        self._require_training()
        words, tagset = as_words([tokens := next(tokenize([query], tokenized)).tokens]), self.slots.tagset
        graph, intent, chain, _ = self._graph(Batch.of(words, np.arange(1)), self.reader.read(words))
        q = self._infer()(graph)
        by_intent, states, coupling = q.marginals(intent)[0, 0], q.decode(chain)[0], self.coupling.values
        best, (of_words, of_query) = int(by_intent.argmax()), (self.reader.reasons(words, head) for head in (0, 1))
        names = [*(name for own, _ in of_query for name in own), "the slots"]
        added = np.vstack([*(each for _, each in of_query), coupling[:, states[: len(tokens)]].sum(axis=1)])
        with_intent = f"with {self.intents.states[best]}"
        of_words = [([*own, with_intent], np.vstack([each, coupling[best]])) for own, each in of_words]
        return [
            {"word": query, **explained(self.intents.states, best, by_intent, (names, added))},
            *explained_words(tokens, tagset, self.slots.transition.values, states, q.marginals(chain)[0], of_words),
        ]

    def _explanations(self, source: PathLike) -> Iterator[Callable[[], list[dict[str, Any]]]]:
        return (partial(self.explain, line) for line in read_lines(source))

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
    ) -> None:
        """The output is JSON with probabilities whether or not they are asked for."""
        check_one_form(html, as_json, n_best)
        lines = read_lines(source)
        queries = read_to_keep(source, tokenized) if keep else tokenize(lines, tokenized, source_name(source))
        write_records(self._records(queries, source, n_best), out, html)

    def _graph(
        self,
        batch: Batch,
        score: Scoring,
        for_intents: Floats | float = 0,
        slot_costs: Floats | None = None,
        kept: Floats | None = None,
    ) -> tuple[FactorGraph, Variables, Chain, list[Source]]:
        words, bag = score(batch)
        chain, sources = self.slots.build(words, batch.lengths, slot_costs, kept)
        intent = Variables(bag.scores + for_intents)
        if self.inference == "independent":
            return FactorGraph(chain, intent), intent, chain, [*sources, (bag, intent)]
        agree = Table(self.coupling.values, intent, chain.variables)
        return FactorGraph(chain, agree), intent, chain, [*sources, (bag, intent), (self.coupling, agree)]

    def _infer(self) -> Inference:
        return engine(self.inference, _ITERATIONS)

    def _understand(
        self, chunk: Sequence[tuple[int, Tokenized | Query]], source: str | None = None, n_best: int = 0
    ) -> list[dict[str, Any]]:
        """For numbered queries."""
        words, tagset, names = as_words([query.tokens for _, query in chunk]), self.slots.tagset, self.intents.states
        given = [query.given for _, query in chunk if isinstance(query, Tokenized) and query.given]
        fault = partial(query_fault, source, chunk[0][0])
        score = self.reader.read(words)
        kept = Answers.to_keep([each.tags for each in given], tagset, fault) if given else None
        wanted = Answers.to_keep([[each.intent] for each in given], self.intents, fault) if given else None

        def decode(group: Ints) -> Iterator[dict[str, Any]]:
            batch = Batch.of(words, group)
            for_intents = np.where(wanted.allowed[wanted.codes[group, None]], 0.0, -np.inf) if wanted else 0
            graph, intent, chain, _ = self._graph(batch, score, for_intents, kept=kept and kept.scores(batch))
            q = self._infer()(graph)
            by_intent = q.marginals(intent)[:, 0]
            beliefs, intents = self._by_intent(chain, by_intent, n_best)
            ranked = beliefs.ranked(tagset, n_best) if n_best else []
            for item, record in enumerate(beliefs.labelled(tagset, q.decode(chain))):
                if ranked:
                    record["n_best"] = [{"intent": names[intents[row]], **each} for row, each in ranked[item]]
                best = by_intent[item].argmax()
                yield {"intent": names[best], "intent_probability": rounded(by_intent[item, best]), **record}

        return batches.map_by_size(decode, words.lengths, _BATCH_WORDS)

    def _by_intent(self, chain: Chain, by_intent: Floats, n_best: int) -> tuple[Beliefs, Ints]:
        """Given its intent, a query's slots are one exact chain. Returns their mixture, and each one's intent."""
        among_best = np.argsort(np.argsort(-by_intent, axis=1), axis=1) < n_best
        items, intents = np.nonzero((by_intent > _UNLIKELY) | (among_best & (by_intent > 0)))
        scores = chain.variables.scores[items] + self.coupling.values[intents, None]
        return Beliefs(Chain(scores, chain.transition, chain.lengths[items]), items, by_intent[items, intents]), intents

    def _records(
        self, queries: Iterable[Tokenized], source: PathLike | None, n_best: int
    ) -> Iterator[Iterator[Prediction]]:
        numbered = chunks(enumerate(queries), lambda each: len(each[1]), source)
        options = {"source": file_name(source), "n_best": check_ranks(n_best)}
        for chunk, readings in self._over(IntentModel._understand, numbered, **options):
            yield (as_record(query, reading) for (_, query), reading in zip(chunk, readings))

    def _score(self, gold: list[Query], strict: bool = False, confusion: bool = False) -> Report:
        slots, of_intents, all_right = TagScorer(self.slots.tagset.scheme, strict), Calibration(), 0
        intents: Counter[tuple[str, str]] = Counter()
        parts = chunks(enumerate(gold), lambda each: len(each[1].tokens))
        readings = (each for _, chunk in self._over(IntentModel._understand, parts) for each in chunk)
        for query, reading in zip(gold, readings):
            slots.add_record(reading, query.tags)
            intents[query.intent, reading["intent"]] += 1
            of_intents.add([reading["intent_probability"]], [is_right := reading["intent"] == query.intent])
            all_right += is_right and read_spans(reading["tags"]) == read_spans(query.tags)
        return {
            "queries": len(gold),
            "intent_accuracy": percent(sum(count for (a, b), count in intents.items() if a == b), len(gold)),
            "joint_accuracy": percent(all_right, len(gold)),
            **slots.report(confusion),
            **of_intents.report("intent_calibration_error"),
            **({"intent_confusion": confusion_matrix(intents)} if confusion else {}),
        }

    def _tables(self) -> dict[str, Weights]:
        return {"transition": self.slots.transition, "coupling": self.coupling}

    def describe(self) -> dict[str, Any]:
        self._require_training()
        return {
            "task": self.task,
            "intents": self.intents.states,
            "slots": self.slots.tagset.describe(),
            "inference": self.inference,
            **self.reader.describe(),
            "training": {**asdict(self.training), "miss_cost": self.miss_cost},
            "strongest_features": {"intents": self.reader.strongest(1), "slots": self.reader.strongest(0)},
            "strongest_transitions": self.slots.tagset.strongest(self.slots.transition.values),
        }

    def _to_saved(self) -> Saved:
        settings = {
            "inference": self.inference,
            "intents": self.intents.states,
            "miss_cost": self.miss_cost,
            "tagset": self.slots.tagset.to_json(),
            "training": asdict(self.training),
        }
        tables = {name: each.values for name, each in self._tables().items()}
        return Saved(self.task, settings, tables).holding("reader", self.reader.to_saved())

    @classmethod
    def _from_saved(cls, saved: Saved) -> Self:
        settings, tagset = saved.settings, Tagset(**saved.settings["tagset"])
        model = cls(settings["inference"], settings["miss_cost"], **settings["training"])
        model.intents, model.slots = (
            Tagset(saved.strings("intents"), None),
            ChainScorer.from_saved(tagset, saved, "transition"),
        )
        model.coupling = saved_weights(saved, "coupling", len(model.intents), len(tagset))
        model._restore_reader(saved, _heads(tagset, model.intents), 1)
        return model


def _heads(slots: Tagset, intents: Tagset) -> list[Head]:
    return [Head(slots.states), Head(intents.states, "query", pooled=True)]


def _intent_costs(right: Answers) -> Floats:
    """[answer, rival]: the margin by which an intent must win in training. A rare one must win by more."""
    shares = right.allowed / right.allowed.sum(axis=1, keepdims=True)
    log_counts = np.log(np.maximum(np.bincount(right.codes) @ shares, 1.0))
    return ~right.allowed * (3.0 + (log_counts - (shares @ log_counts)[:, None]) / 2)

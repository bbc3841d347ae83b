"""A linear-chain CRF for one target, and a factorial CRF (Sutton, McCallum and Rohanimanesh 2007) for several."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import IO, Any, Self

import numpy as np

from plait.errors import InputError
from plait.factors.chain import Chain
from plait.factors.table import Table
from plait.formats.conll import ConllFile, Sentence, in_memory
from plait.formats.files import PathLike
from plait.formats.metrics import Report, TagScorer, percent
from plait.formats.streaming import chunks
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Floats, Ints
from plait.learning import batches
from plait.learning.likelihood import Inference, Lesson, Source
from plait.learning.model_file import Saved
from plait.learning.weights import Weights
from plait.tasks.encoding import Encoding
from plait.tasks.features.templates import Templates, Words, tagging_templates
from plait.tasks.model import OnProgress, TaskModel, check_choice, default_training, engine
from plait.tasks.sequences.chain_scorer import Batch, ChainScorer, check_cost, miss_costs
from plait.tasks.sequences.columns import Column, Columns
from plait.tasks.sequences.readers import Head, Reader, Scoring
from plait.tasks.sequences.tagset import Tagset
from plait.tasks.weights import saved_weights, zeros

# A file, or sentences in which each word is its row of columns.
Corpus = PathLike | Iterable[Sequence[str | Sequence[str]]]

_ITERATIONS = 2
_BATCH_WORDS = 4_000


class Tagger(TaskModel):
    """Tags each word: parts of speech, chunks, named entities, or several such layers at once.

    Args:
        targets, inputs: 1-based column numbers or CoNLL-U field names. The first input holds the words. By default the
            target is the last column and the inputs are all others; for CoNLL-U, UPOS from FORM.
        inference: for several targets: "bp", "mean-field", or "independent" to leave them uncoupled.
        miss_cost: in training, a word inside a span must beat the tag O by this margin, which trades precision for
            recall (softmax-margin; Gimpel and Smith 2010). The default is 3 times the share of words tagged O, and
            with 0 the objective is plain likelihood.
        encoder: "bilstm", a Hugging Face model or a folder, in place of sparse features.
        freeze: leave a pretrained encoder as it is, and train a BiLSTM on its states.
    """

    task = "tagger"

    def __init__(
        self,
        targets: Column | Sequence[Column] = (),
        inputs: Column | Sequence[Column] = (),
        inference: str = "bp",
        miss_cost: float | None = None,
        encoder: PathLike | None = None,
        freeze: bool = False,
        **training: Any,
    ) -> None:
        super().__init__(**training)
        self._wanted = [[each] if isinstance(each, int | str) else list(each) for each in (inputs, targets)]
        self.inference = check_choice("inference", inference, ("bp", "mean-field", "independent"))
        self.miss_cost, self._encoding = check_cost(miss_cost), Encoding.of(encoder, freeze)

    def fit(
        self, train: Corpus, dev: Corpus | None = None, progress: OnProgress = None, checkpoint: PathLike | None = None
    ) -> Self:
        """With an encoder, the file `checkpoint` keeps the state of training. If it exists, training resumes."""
        words, tagsets, gold = self._read_training(train)
        held_out = None if dev is None else list(self._with_gold(dev))
        count, inputs = len(words.lengths), len(self.columns.inputs)
        training = self._settle_training(
            self._encoding.training(count) if self._encoding else default_training(count, has_dev=dev is not None)
        )
        self.scorers = [ChainScorer(tagset) for tagset in tagsets]
        views = {"words": Templates(tagging_templates(inputs), inputs)}
        self.reader = Reader.untrained(self._heads(), words, views, self._encoding, training)
        score = self.reader.read(words)
        self.couplings = {(a, b): zeros(len(tagsets[a]), len(tagsets[b])) for a, b in self._coupled_pairs()}

        costs = [miss_costs(states, self.miss_cost) for states in gold]

        def lesson(sentences: Ints) -> Lesson:
            batch = Batch.of(words, sentences)
            states = [batch.take(each) for each in gold]
            graph, chains, sources = self._graph(batch, score, [batch.take(each) for each in costs])
            observed = graph
            for chain, each in zip(chains, states):
                observed = observed.observe(chain, each)
            return Lesson(graph, observed, sources)

        def dev_score() -> float:
            reports = self._score(held_out or [], strict=False)["targets"].values()
            return float(np.mean([report.get("f1", report["accuracy"]) for report in reports]))

        course = lesson, words.lengths, self._infer(), training, dev_score if held_out else None, progress
        self.reader.learn(checkpoint, list(self._tables().values()), *course)
        self.is_trained = True
        return self

    def predict(self, inputs: Iterable[Sequence[str | Sequence[str]]]) -> list[list[Any]]:
        """For each sentence, each word's tag, or a tuple of tags if there are several targets.

        A word is a string, or a tuple of its input columns.
        """
        self._require_training()
        tagged = [layers for chunk in self._located(inputs, with_gold=False) for layers in self._tag(*chunk)]
        return [layers[0] if len(layers) == 1 else list(zip(*layers)) for layers in tagged]

    def evaluate(self, gold: Corpus, strict: bool = False) -> Report:
        """Accuracy, and precision, recall and F1. With `strict`, a gold span counts only if it is well formed."""
        self._require_training()
        report = self._score(self._with_gold(gold), strict)
        if len(self.scorers) == 1:
            del report["joint_accuracy"]
            report.update(*report.pop("targets").values())
        return report

    def _write_predictions(self, source: PathLike, out: IO[str]) -> None:
        for sentences, columns in self._located(source, with_gold=False):
            for sentence, layers in zip(sentences, self._tag(sentences, columns)):
                if columns.is_conllu:
                    out.write(sentence.with_fields(dict(zip(columns.targets, layers))))
                else:
                    out.write(sentence.with_appended(layers))
            out.flush()

    def _graph(
        self, batch: Batch, score: Scoring, costs: Sequence[Floats] | None = None
    ) -> tuple[FactorGraph, list[Chain], list[Source]]:
        chains, sources = [], []
        for target, (scorer, words) in enumerate(zip(self.scorers, score(batch))):
            chain, own = scorer.build(words, batch.lengths, costs[target] if costs else None)
            chains.append(chain)
            sources += own
        tables = [
            Table(each.values, chains[a].variables, chains[b].variables) for (a, b), each in self.couplings.items()
        ]
        return FactorGraph(*chains, *tables), chains, [*sources, *zip(self.couplings.values(), tables)]

    def _coupled_pairs(self) -> list[tuple[int, int]]:
        targets = range(len(self.columns.targets))
        return [] if self.inference == "independent" else list(itertools.combinations(targets, 2))

    def _infer(self) -> Inference:
        return engine(self.inference if self.couplings else "exact", _ITERATIONS)

    def _tag(self, sentences: list[Sentence], columns: Columns) -> list[Sequence[list[str]]]:
        """For each sentence, the tags of each target."""
        words = _words(sentences, columns)
        score = self.reader.read(words)

        def decode(group: Ints) -> Iterable[tuple[list[str], ...]]:
            batch = Batch.of(words, group)
            graph, chains, _ = self._graph(batch, score)
            states = map(self._infer()(graph).decode, chains) if self.couplings else (chain.argmax for chain in chains)
            return zip(*(scorer.tagset.tags(each, batch.lengths) for scorer, each in zip(self.scorers, states)))

        return batches.map_by_size(decode, words.lengths, _BATCH_WORDS)

    def _score(self, gold: Iterable[tuple[list[Sentence], Columns]], strict: bool) -> Report:
        scorers = [TagScorer(scorer.tagset.scheme, strict) for scorer in self.scorers]
        count = all_right = 0
        for sentences, columns in gold:
            for sentence, layers in zip(sentences, self._tag(sentences, columns)):
                wanted = [sentence.column(target) for target in columns.targets]
                for scorer, predicted, tags in zip(scorers, layers, wanted):
                    scorer.add(predicted, tags)
                count += len(sentence) > 0
                all_right += sum(a == b for a, b in zip(zip(*layers), zip(*wanted)))
        return {
            "sentences": count,
            "words": scorers[0].words,
            "joint_accuracy": percent(all_right, scorers[0].words),
            "targets": {
                self.columns.name(each): scorer.report() for each, scorer in zip(self.columns.targets, scorers)
            },
        }

    def _read_training(self, train: Corpus) -> tuple[Words, Sequence[Tagset], Sequence[Ints]]:
        name, is_conllu, stream = _open(train, expect_conllu=False)
        sentences = [sentence for sentence in stream if len(sentence)]
        if not sentences:
            raise InputError("there are no sentences to train on", name)
        inputs, targets = self._wanted
        self.columns = Columns.choose(inputs, targets, len(sentences[0].rows[0]), is_conllu, name)
        fitted = []
        for target in self.columns.targets:
            try:
                fitted.append(Tagset.fit([sentence.column(target) for sentence in sentences]))
            except InputError as error:
                raise InputError(f"{self.columns.name(target)} has {error}", name) from None
            if is_conllu and fitted[-1][0].states == ["_"]:
                raise InputError(
                    f"{self.columns.name(target)} is empty in every row, so there is nothing to learn", name
                )
        return _words(sentences, self.columns), [tagset for tagset, _ in fitted], [states for _, states in fitted]

    def _located(self, corpus: Corpus, with_gold: bool) -> Iterator[tuple[list[Sentence], Columns]]:
        """Chunks of sentences, and where the model's columns are in them."""
        name, is_conllu, stream = _open(corpus, self.columns.is_conllu)
        columns = self.columns._replace(is_conllu=is_conllu)
        for chunk in chunks(stream, len, corpus if isinstance(corpus, str | os.PathLike) else None):
            if first := next(filter(len, chunk), None):
                columns = self.columns.locate(len(first.rows[0]), is_conllu, with_gold, name, first.line_of(0))
            yield chunk, columns

    def _with_gold(self, corpus: Corpus) -> Iterator[tuple[list[Sentence], Columns]]:
        words = 0
        for chunk in self._located(corpus, with_gold=True):
            words += sum(map(len, chunk[0]))
            yield chunk
        if not words:
            raise InputError(
                "there are no sentences to score", corpus if isinstance(corpus, str | os.PathLike) else None
            )

    def _heads(self) -> list[Head]:
        return [Head(len(scorer.tagset)) for scorer in self.scorers]

    def _tables(self) -> dict[str, Weights]:
        transitions = {f"transition.{target}": scorer.transition for target, scorer in enumerate(self.scorers)}
        return transitions | {f"coupling.{a}.{b}": each for (a, b), each in self.couplings.items()}

    def describe(self) -> dict[str, Any]:
        self._require_training()
        return {
            "task": self.task,
            "inputs": [self.columns.name(each) for each in self.columns.inputs],
            "targets": {
                self.columns.name(each): scorer.tagset.describe()
                for each, scorer in zip(self.columns.targets, self.scorers)
            },
            "inference": self.inference if len(self.scorers) > 1 else "exact",
            **self.reader.describe(),
            "training": {**asdict(self.training), "miss_cost": self.miss_cost},
        }

    def _to_saved(self) -> Saved:
        settings = {
            "columns": self.columns._asdict(),
            "inference": self.inference,
            "miss_cost": self.miss_cost,
            "tagsets": [scorer.tagset.to_json() for scorer in self.scorers],
            "training": asdict(self.training),
        }
        tables = {name: each.values for name, each in self._tables().items()}
        return Saved(self.task, settings, tables).holding("reader", self.reader.to_saved())

    @classmethod
    def from_saved(cls, saved: Saved) -> Self:
        settings, columns = saved.settings, Columns(**saved.settings["columns"])
        inputs, targets = ([each + 1 for each in part] for part in columns[:2])
        model = cls(targets, inputs, settings["inference"], settings["miss_cost"], **settings["training"])
        model.columns = Columns.choose(inputs, targets, columns.width, columns.is_conllu, "its columns")
        tagsets = [Tagset(**settings["tagsets"][target]) for target in range(len(targets))]
        model.scorers = [ChainScorer(tagset, saved, f"transition.{target}") for target, tagset in enumerate(tagsets)]
        model.reader = Reader.from_saved(saved.part("reader"), model._heads(), len(inputs))
        model._encoding = model.reader.encoding
        model.couplings = {
            (a, b): saved_weights(saved, f"coupling.{a}.{b}", len(tagsets[a]), len(tagsets[b]))
            for a, b in model._coupled_pairs()
        }
        model.is_trained = True
        return model


def _open(corpus: Corpus, expect_conllu: bool) -> tuple[str, bool, Iterable[Sentence]]:
    if isinstance(corpus, str | os.PathLike):
        file = ConllFile(corpus, expect_conllu)
        return file.name, file.is_conllu, file
    return "the given sentences", False, in_memory(corpus)


def _words(sentences: list[Sentence], columns: Columns) -> Words:
    rows = [row for sentence in sentences for row in sentence.rows]
    lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
    return Words([[row[column] for row in rows] for column in columns.inputs], lengths)

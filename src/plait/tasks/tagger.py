"""A linear-chain CRF for one target, and a factorial CRF (Sutton, McCallum and Rohanimanesh 2007) for several."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, Self

import numpy as np

from plait.data.files import PathLike
from plait.data.marks import Marks
from plait.errors import InputError
from plait.factors.chain import Chain
from plait.factors.table import Table
from plait.features.resources import NameLists, Vectors
from plait.features.scorer import Head, Reasons, Scoring
from plait.features.templates import Templates
from plait.features.user_features import FeatureFunction
from plait.features.weights import saved_weights, to_arrays, widened, zeros
from plait.features.words import Batch, Words
from plait.graph.factor_graph import FactorGraph
from plait.inference.dual_decomposition import dual_decomposition
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Inference, Lesson, Source
from plait.learning.weights import Weights
from plait.store.model_file import ModelState
from plait.tasks.model import OnProgress, check_choice, engine
from plait.tasks.sequences.answers import Answers
from plait.tasks.sequences.chain_scorer import ChainScorer
from plait.tasks.sequences.column_model import Chunk, ColumnModel, Corpus, Decoder
from plait.tasks.sequences.columns import Column, Columns
from plait.tasks.sequences.reading import ReadingModel
from plait.tasks.sequences.tagset import Tagset

_ITERATIONS, _DUAL_ITERATIONS = 2, 50


class Tagger(ColumnModel, ReadingModel):
    """Tags each word: parts of speech, chunks, named entities, or several such layers at once.

    Args:
        targets, inputs: 1-based column numbers or CoNLL-U field names. The first input holds the words. By default the
            target is the last column and the inputs are all others; for CoNLL-U, UPOS from FORM.
        inference: for several targets: "bp", "mean-field", or "independent" to leave them uncoupled.
        miss_cost: in training, a word inside a span must beat the tag O by this much more than other tags, which
            trades precision for recall. The default is chosen from the data. With 0 there is no margin of any kind,
            and the objective is plain likelihood.
        encoder: "bilstm", a Hugging Face model or a folder, in place of sparse features.
        freeze: leave a pretrained encoder as it is, and train a BiLSTM on its states.
        features: a function from a sentence's words to more features for each, in any form that `plait.CRF` takes.
        vectors: a file of word vectors, as text. The model keeps what it needs of it.
        gazetteer: a file of names, or several: a name a line, with any type after a tab. The model keeps these too.
    """

    task = "tagger"
    scorers: list[ChainScorer]
    couplings: dict[tuple[int, int], Weights]

    def __init__(
        self,
        targets: Column | Sequence[Column] = (),
        inputs: Column | Sequence[Column] = (),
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
        self._wanted = [[each] if isinstance(each, int | str) else list(each) for each in (inputs, targets)]
        self.inference = check_choice("inference", inference, ("bp", "mean-field", "independent"))
        self._choose(miss_cost, encoder, freeze, features)
        self._want_resources(vectors, gazetteer)

    def fit(
        self,
        train: Corpus,
        dev: Corpus | None = None,
        progress: OnProgress = None,
        checkpoint: PathLike | None = None,
        unknown: str | None = None,
        either: str | None = None,
    ) -> Self:
        """
        Args:
            checkpoint: with an encoder, a file that keeps the state of training. If it exists, training resumes.
            unknown, either: the label that stands for any label, and the text that joins several allowed ones.
        """
        inputs, targets = self._wanted
        chunk = self._read_training(train, partial(Columns.choose, inputs, targets))
        tagsets, gold = zip(*(self._answers(chunk, each, unknown, either) for each in range(len(self.columns.targets))))
        words, dev_chunks = self._training_words(chunk), self._read_dev(dev, unknown)
        self._read_resources(words.inputs[0])
        lesson, tables = self._set_up(tagsets, gold, words, len(self.columns.inputs), dev is not None)
        held_out = self._held_out(chunk, words, Marks.for_training(unknown, either), gold)
        arguments = lesson, words.lengths, self._infer(), self.training, self._dev_score(dev_chunks), progress, held_out
        self.is_trained = True
        self.reader.learn(checkpoint, tables, *arguments)
        self._calibrate_on_dev(partial(self._check_dev, dev_chunks))
        return self

    def _set_up(
        self, tagsets: Sequence[Tagset], gold: Sequence[Answers], words: Words, width: int, has_dev: bool
    ) -> tuple[Callable[[Ints], Lesson], list[Weights]]:
        """What to learn from a batch, and the weights other than the reader's."""
        templates = {"words": Templates(self._templates(tagsets, gold, words), width)}
        heads = [Head(each.states, groups=each.by_type, is_choice=True) for each in tagsets]
        score = self._prepare(heads, templates, words, has_dev)
        scorers, couplings = (self.scorers, self.couplings) if self._continues else ([], {})
        self.tagsets = list(tagsets)
        self.scorers = [ChainScorer.for_training(*each) for each in itertools.zip_longest(tagsets, scorers)]
        self.couplings = {
            (a, b): widened(couplings.get((a, b), zeros(0, 0)), len(tagsets[a]), len(tagsets[b]))
            for a, b in self._coupled_pairs()
        }
        costs = self._costs(tagsets, gold, words)
        states = gold[0].states if len(gold) == 1 and gold[0].is_whole else None

        def lesson(sentences: Ints) -> Lesson:
            batch = Batch.of(words, sentences)
            added = [each[batch.take(answers.codes)] for each, answers in zip(costs, gold)]
            if states is not None:
                chain, sources = self.scorers[0].build(score(batch)[0], batch.lengths, added[0])
                return Lesson(chain, batch.take(states), sources)
            graph, chains, sources = self._graph(batch, score, added)
            observed: dict[Any, Any] = {
                chain.variables: each.given(batch.take(each.codes)) for chain, each in zip(chains, gold)
            }
            return Lesson(graph, observed, sources)

        return lesson, list(self._tables().values())

    def _answers(self, chunk: Chunk, target: int, unknown: str | None, either: str | None) -> tuple[Tagset, Answers]:
        marks, earlier = Marks.for_training(unknown, either), self.tagsets[target] if self._continues else None
        tagset, answers = Answers.fit(chunk.labels(target), marks, partial(chunk.fault, target), earlier)
        if chunk.columns.is_conllu and tagset.states == ["_"]:
            name = chunk.columns.name(chunk.columns.targets[target])
            raise InputError(f"{name} is empty in every row, so there is nothing to learn", chunk.source)
        return tagset, answers

    def _graph(
        self, batch: Batch, score: Scoring, added: Sequence[Floats | None]
    ) -> tuple[FactorGraph, list[Chain], list[Source]]:
        chains: list[Chain] = []
        sources: list[Source] = []
        for scorer, words, more in zip(self.scorers, score(batch), added):
            chain, own = scorer.build(words, batch.lengths, more)
            chains.append(chain)
            sources += own
        tables = [
            Table(each.values, chains[a].variables, chains[b].variables) for (a, b), each in self.couplings.items()
        ]
        return FactorGraph(*chains, *tables), chains, [*sources, *zip(self.couplings.values(), tables)]

    def _graph_of(self, words: Words, batch: Batch) -> tuple[FactorGraph, list[Chain]]:
        return self._graph(batch, self.reader.read(words), [None] * len(self.scorers))[:2]

    def _coupled_pairs(self) -> list[tuple[int, int]]:
        targets = range(len(self.columns.targets))
        return [] if self.inference == "independent" else list(itertools.combinations(targets, 2))

    def _infer(self) -> Inference:
        return engine(self.inference if self.couplings else "exact", _ITERATIONS)

    def _decoder(self, words: Words, use_dual: bool = False) -> Decoder:
        score = self.reader.read(words)

        def decode(batch: Batch, kept: Sequence[Floats | None]) -> list[tuple[Ints, Chain]]:
            graph, chains, _ = self._graph(batch, score, kept)
            if not self.couplings:
                return [(chain.argmax, chain) for chain in chains]
            q = self._infer()(graph)
            states = map((dual_decomposition(graph, _DUAL_ITERATIONS) if use_dual else q).decode, chains)
            return list(zip(states, (Chain(q._incoming(each), each._steps, each.lengths) for each in chains)))

        return decode

    def _reasons(self, words: Words, target: int, states: Sequence[Ints]) -> tuple[Floats, list[Reasons]]:
        reasons = self.reader.reasons(words, target)
        for pair, coupling in self.couplings.items():
            if target in pair:
                other, table = sum(pair) - target, coupling.values if target == pair[1] else coupling.values.T
                reasons = [
                    ([*names, f"with {self.tagsets[other].states[state]}"], np.vstack([added, table[state]]))
                    for (names, added), state in zip(reasons, states[other])
                ]
        return self.scorers[target].transition.values, reasons

    def _tables(self) -> dict[str, Weights]:
        transitions = {f"transition.{target}": scorer.transition for target, scorer in enumerate(self.scorers)}
        return transitions | {f"coupling.{a}.{b}": each for (a, b), each in self.couplings.items()}

    def describe(self) -> dict[str, Any]:
        self._require_training()
        names = [self.columns.name(each) for each in self.columns.targets]
        return {
            "task": self.task,
            "inputs": [self.columns.name(each) for each in self.columns.inputs],
            "targets": {name: tagset.describe() for name, tagset in zip(names, self.tagsets)},
            "inference": self.inference if len(self.scorers) > 1 else "exact",
            **self.reader.describe(),
            "training": asdict(self.training) | self._cost_settings(),
            "strongest_features": {name: self.reader.strongest(target) for target, name in enumerate(names)},
            "strongest_transitions": {
                name: tagset.strongest(transition.values) for name, (tagset, transition) in zip(names, self.scorers)
            },
        }

    def _to_saved(self) -> ModelState:
        settings = {
            "columns": self.columns._asdict(),
            "inference": self.inference,
            "tagsets": [tagset.to_json() for tagset in self.tagsets],
            "training": asdict(self.training),
        }
        return self._with_reader(ModelState(self.task, settings, to_arrays(self._tables())))

    @classmethod
    def _from_saved(cls, saved: ModelState) -> Self:
        settings, columns = saved.settings, Columns.from_json(saved.settings["columns"])
        inputs, targets = ([each + 1 for each in part] for part in columns[:2])
        model = cls(targets, inputs, settings["inference"], settings["miss_cost"], **settings["training"])
        model.columns = columns
        model.tagsets = tagsets = [Tagset(**settings["tagsets"][target]) for target in range(len(targets))]
        model.scorers = [ChainScorer.from_saved(each, saved, f"transition.{i}") for i, each in enumerate(tagsets)]
        model.couplings = {
            (a, b): saved_weights(saved, f"coupling.{a}.{b}", len(tagsets[a]), len(tagsets[b]))
            for a, b in model._coupled_pairs()
        }
        model._restore_reader(saved, [Head(each.states) for each in tagsets], len(inputs))
        return model

"""A labelled dependency parser: a tree factor, with sibling and grandparent factors, by belief propagation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.data.doc import Doc
from plait.data.views import Parse
from plait.errors import InputError, warn
from plait.features.normalizer import Normalizer
from plait.features.user_features import UserFeatures
from plait.features.words import Words
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Floats, Ints
from plait.learning import batches
from plait.learning.likelihood import Inference
from plait.metrics.trees import AttachmentMetric
from plait.tasks.base.batch import TaskBatch, TaskPosterior
from plait.tasks.base.options import Options, check_choice
from plait.tasks.base.settings import learnt
from plait.tasks.base.training import TrainingData, engine
from plait.tasks.calibration import Outcomes
from plait.tasks.parser.explanation import explained_arcs
from plait.tasks.parser.neural import NeuralScorer
from plait.tasks.parser.sentences import (
    INPUT_FIELDS,
    Sentences,
    column_of,
    common_features,
    input_words,
    present_fields,
)
from plait.tasks.parser.sparse import SparseScorer
from plait.tasks.parser.task import ITERATIONS, TreeData, TreeTask
from plait.tasks.settings import ParserSettings


@dataclass(eq=False)
class Parser(ParserSettings, TreeTask):
    """Finds each word's head, and names the relation. `predict` gives one tree with one root for each sentence.

    Args:
        order: 1 scores single arcs, and is exact. 2 also scores pairs of arcs, among those that a first pass keeps.
        projective: whether arcs may not cross. By default, they may if they do in a tenth of the training sentences.
        inputs: which of FORM, LEMMA, UPOS, XPOS and FEATS to read. By default all that the training data fills.
        encoder, freeze, vectors, gazetteer, features, embedder: as for `Tagger`.
    """

    layer = "dependencies"

    fields: list[str] = learnt([])

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.order not in (1, 2):
            raise InputError(f"order must be 1 or 2, not {self.order}")
        self._wanted_fields()

    def _wanted_fields(self) -> set[str]:
        names = [self.inputs] if isinstance(self.inputs, str) else self.inputs or INPUT_FIELDS
        return {"FORM", *(check_choice("an input", name.upper(), INPUT_FIELDS) for name in names)}

    def read(self, source: Any, options: Options, gold: bool = False) -> Iterable[Doc]:
        docs = self.read_sentences(source, options, gold, ("head", "deprel"))
        if gold:
            return (doc for doc in docs if max(doc.heads) >= 0)
        return map(_without_loose_relations, docs) if options.keep else docs

    def without_gold(self, doc: Doc) -> Doc:
        return doc.without("head", "deprel")

    def initialize(self, docs: TrainingData) -> TreeData:
        self.add_labels(docs, fallback="_")
        if not self.is_trained:
            self.fields = [field for field in present_fields(docs) if field in self._wanted_fields()]
            self.normalizer = Normalizer.fit(column_of(docs, "form"))
        words = input_words(docs, self.fields, self.normalizer)
        self.read_resources(words.inputs[0])
        if not self.is_trained and self.encoding:
            self.neural = NeuralScorer.untrained(self.encoding, words, self.training, len(self.labels), self.order)
        elif not self.is_trained:
            names = common_features(column_of(docs, "feats") if "FEATS" in self.fields else [])
            self.sparse = SparseScorer.untrained(words, self.fields, names, self.order, self.resources)
            self.sparse.user_features = UserFeatures(self.features)
            self.sparse.user_features.take_fingerprint(words)
        return self.gold_data(docs, self._sentences(words), self.projective)

    def encode(self, docs: list[Doc], options: Options) -> TreeData:
        return self.tree_data(docs, self._sentences(input_words(docs, self.fields, self.normalizer)), options.keep)

    def _sentences(self, words: Words) -> Sentences:
        return self.sparse.read(words, self.fields, self.resources) if self.sparse else Sentences.for_encoder(words)

    def algorithm(self) -> Inference:
        """A network's training graph has the relations too. Without pairs of arcs it has no loops, so BP is exact."""
        return engine("exact" if self.sparse and self.order == 1 else "bp", ITERATIONS)

    def annotate(self, batch: TaskBatch, posterior: TaskPosterior) -> None:
        self.annotate_trees(batch, posterior, posterior.graph.sentences, batch.options.keep)

    def metrics(self, options: Options) -> AttachmentMetric:
        return AttachmentMetric(confusion=options.confusion, errors=options.errors)

    def view(self, doc: Doc) -> Parse:
        return Parse(doc)

    def dev_score(self, dev: list[Doc]) -> float:
        """A sparse model's relations are settled before its arcs."""
        return self.report(dev, Options())["uas" if self.sparse else "las"]

    def add_outcomes(self, outcomes: Outcomes, gold: list[Doc], options: Options) -> None:
        for pair in self.compare(gold, Options(n_best=1)):
            self.add_sentence(outcomes, *pair)

    def annotated(self, docs: Iterable[Doc], options: Options, source: Any = None) -> Iterator[list[Doc]]:
        return map(self.warn_of_empty_fields, super().annotated(docs, options, source))

    def named_graph(self, batch: TaskBatch) -> FactorGraph:
        self.warn_of_empty_fields(batch.docs)
        return super().named_graph(batch)

    def warn_of_empty_fields(self, docs: list[Doc]) -> list[Doc]:
        words, present = sum(map(len, docs)), present_fields(docs)
        # A few words may well have no morphological features.
        empty = [field for field in self.fields if field not in present and (field != "FEATS" or words > 100)]
        if empty and words:
            cause = f"{docs[0].location.name or 'the input'} has no {', '.join(empty)}, which the model reads"
            warn(
                InputError(
                    f"{cause}: expect worse trees; tag the words first, or train with --input for the fields you have"
                )
            )
        return docs

    def explanation(self, doc: Doc, options: Options) -> list[dict[str, Any]]:
        scorer, data, posterior = self.inferred_alone(doc, options)
        by_word = explained_arcs(doc, scorer, data.sentences, posterior.marginals("tree")[0], self.calibrations["arcs"])
        return [decision for decisions in by_word for decision in decisions]

    def beliefs(self, docs: Sequence[Doc]) -> list[tuple[Floats, list[str]]]:
        """For a model built on this one: the marginals of each sentence's arcs, and its best tree's relations."""
        data = self.encode(list(docs), options := Options())

        def solve(items: Ints) -> Iterator[tuple[Floats, list[str]]]:
            posterior = self.infer(TaskBatch(data, items, options))
            relations = self.name_arcs(posterior.graph.sentences, posterior.decode("tree"))
            for arcs, names in zip(posterior.marginals("tree"), relations):
                yield arcs[: len(names) + 1, : len(names) + 1].astype(np.float32), names

        return batches.map_by_size(solve, data.sizes, self.batch_cells)

    def relations(self, docs: Sequence[Doc], heads: Sequence[Sequence[int]]) -> list[list[str]]:
        """For a model built on this one: the names of the arcs of its own trees."""
        data, by_word = self.encode(list(docs), Options()), np.array([head for tree in heads for head in (-1, *tree)])

        def solve(items: Ints) -> list[list[str]]:
            return self.name_arcs(data.sentences.select(items), data.sentences.pad(by_word, items))

        return batches.map_by_size(solve, data.sizes, self.batch_cells)

    @property
    def user_features(self) -> UserFeatures:
        return self.sparse.user_features if self.sparse else UserFeatures()

    def summary(self) -> dict[str, Any]:
        return {"inputs": self.fields, "order": self.order, **super().summary()}

    def check(self) -> None:
        super().check()
        if self.fields[0] != "FORM" or not set(self.fields) <= set(INPUT_FIELDS):
            raise ValueError("the inputs are not fields of CoNLL-U")
        if self.neural and len(self.neural.to_saved().settings["columns"]) != len(self.fields) - 1:
            raise ValueError("the encoder does not read the model's inputs")
        if self.sparse:
            # Fails now, and not in the middle of a file, if a template asks for something unknown.
            self.sparse.with_attributes(
                input_words([Doc(forms=["a"])], self.fields, self.normalizer), self.fields, self.resources
            )


def _without_loose_relations(doc: Doc) -> Doc:
    """A DEPREL is kept only with its HEAD."""
    pairs = zip(doc.column("head"), doc.column("deprel"))
    doc.columns["deprel"] = ["_" if head == "_" else relation for head, relation in pairs]
    return doc

"""From running text to full CoNLL-U: a segmenter, multiword tokens, tags and tree inferred together, and lemmas."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.data.doc import Doc
from plait.data.treebanks.conllu import as_running_text, check_labels
from plait.data.universal import valid_relation, valid_upos
from plait.errors import InputError, warn
from plait.factors.table import Table
from plait.features.normalizer import Normalizer
from plait.features.user_features import UserFeatures
from plait.features.words import Words
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Variables
from plait.kernels import Ints
from plait.kernels.compiler.memory import return_freed_memory
from plait.learning.likelihood import Inference
from plait.learning.weights import Weights
from plait.metrics.running_text import UDMetric
from plait.tasks.base.batch import TaskBatch, TaskPosterior
from plait.tasks.base.options import Options
from plait.tasks.base.saving import require_shape
from plait.tasks.base.settings import learnt
from plait.tasks.base.training import TrainingData, engine
from plait.tasks.calibration import Outcomes
from plait.tasks.parser.decoding import open_to_doubt
from plait.tasks.parser.explanation import PRUNED, explained_arcs, in_context
from plait.tasks.parser.neural import NeuralScorer
from plait.tasks.parser.sentences import Sentences, column_of, common_features
from plait.tasks.parser.sparse import SparseScorer
from plait.tasks.parser.task import ITERATIONS, TreeData, TreeTask
from plait.tasks.pipeline.inputs import read_texts, warn_of_invalid_labels, whole_text
from plait.tasks.pipeline.joint import Coupler, JointGraph, NeuralCoupler, SparseCoupler
from plait.tasks.pipeline.lemmatizer import Lemmatizer
from plait.tasks.pipeline.multiwords import Multiwords
from plait.tasks.pipeline.segmenter import Segmenter
from plait.tasks.pipeline.tagger import CascadeTagger
from plait.tasks.pipeline.tags import COLUMNS, Tags, triples_of
from plait.tasks.pipeline.typography import quotation_marks
from plait.tasks.settings import PipelineSettings


@dataclass(kw_only=True)
class TaggedData(TreeData):
    """`known` is what the coupler has read of the tags. `gold_tags` has an entry for each word and root."""

    known: Any
    gold_tags: Ints | None = None


@dataclass(eq=False)
class Pipeline(PipelineSettings, TreeTask):
    """Finds sentences, tokens, words, tags, lemmas and labelled trees, having learnt them all from one UD treebank.

    It is the parser with the tags in its graph, between the tasks of its other stages. The settings of `Training` are
    for tags and tree.

    Args:
        inference: how tags and tree inform each other: "bp", "mean-field", or "independent" for tags and then a tree.
        encoder, freeze, vectors, gazetteer, embedder: as for `Tagger`. They serve the tags and the tree.
        features: as for `Tagger`. They serve the tags.
    """

    layer = "text"

    segmenter: Segmenter = learnt(Segmenter())
    multiwords: Multiwords = learnt(Multiwords())
    lemmatizer: Lemmatizer = learnt(Lemmatizer())
    tags: Tags = learnt()
    # A sparse model has the first, and one with an encoder the second.
    tagger: CascadeTagger | None = learnt(
        load=lambda model, saved: CascadeTagger.from_saved(saved, model.tags, model.resources)
    )
    tables: dict[str, Weights] = learnt({})
    coupler: Coupler = learnt(saved=False)

    def __call__(self, text: str, *values: Any, **options: Any) -> Doc:
        """`predict` for one text."""
        return self.predict([text], *values, **options)[0]

    # Reading.

    def read(self, source: Any, options: Options, gold: bool = False) -> Iterable[Doc]:
        """Sentences. A text may be a dict with "text" and other fields; a list of words is one sentence."""
        if not gold:
            return (sentence for _, text in read_texts(source, self.segmenter, options) for sentence in text)
        sentences = list(as_running_text(self.read_sentences(source, options, gold, ("upos", "head", "deprel"))))
        return sentences if any(set(sentence.column("head")) != {"_"} for sentence in sentences) else []

    def stream(self, inputs: Any, *values: Any, **options: Any) -> Iterator[Doc]:
        """A `Doc` for each whole text."""
        self._require_training()
        chosen = self._options("predict", values, options)
        texts, queue = itertools.tee((text, list(parts)) for text, parts in read_texts(inputs, self.segmenter, chosen))
        done = itertools.chain.from_iterable(self.annotated((part for _, parts in queue for part in parts), chosen))
        return (whole_text(text, list(itertools.islice(done, len(parts)))) for text, parts in texts)

    def without_gold(self, doc: Doc) -> Doc:
        """Its words alone."""
        return doc.without("lemma", *COLUMNS, "head", "deprel")

    def overwrites(self, doc: Doc, options: Options) -> bool:
        return False

    def view(self, doc: Doc) -> Doc:
        return doc

    # Training.

    def initialize(self, docs: TrainingData) -> TaggedData:
        check_labels(docs, "upos", self.tags.upos_names if self.is_trained else ())
        self.add_labels(docs, fallback="dep")
        warn_of_invalid_labels(docs)
        if self.is_trained:
            self._check_new_tags(triples_of(docs), docs.name)
        else:
            self.normalizer, self.tags = Normalizer.fit(column_of(docs, "form")), Tags.fit(triples_of(docs))
        sentences, known, gold_tags = self._train_before_trees(docs)
        # Their text serves only explanations.
        sentences.words = None
        return_freed_memory()
        return TaggedData(**vars(self.gold_data(docs, sentences, projective=None)), known=known, gold_tags=gold_tags)

    def _train_before_trees(self, docs: TrainingData) -> tuple[Sentences, Any, Ints]:
        """Returns what the coupler reads, and each word's and root's gold tag. Tags need most memory, so go first."""
        words, gold, seed = self._words(docs), self.tags.numbers(triples_of(docs)), self.training.seed
        self.read_resources(words.inputs[0])
        if not self.is_trained:
            self._make_scorers(words, common_features(column_of(docs, "feats")))
        if isinstance(self.coupler, SparseCoupler):
            proposed = self.coupler.tagger.fit(words, gold, self.examples, seed, docs.progress)
            read = self.coupler.with_proposals(words, proposed)
        else:
            read = self.coupler.read(words, np.full((len(gold), len(COLUMNS)), -1))
        for stage in (self.segmenter, self.multiwords, self.lemmatizer):
            stage.train_within(docs, self.normalizer, seed)
        return *read, np.insert(gold, words.starts, len(self.tags))

    def _check_new_tags(self, triples: Sequence[tuple[str, str, str]], name: str) -> None:
        """Features know a tag by its number, so a model that goes on keeps those that it has."""
        new = {triple for triple in triples if triple[0] != "_"} - set(self.tags.triples)
        if kinds := {upos for upos, _, _ in new} - set(self.tags.upos_names):
            raise InputError(f"a trained pipeline cannot take a new UPOS, such as {min(kinds)!r}; train afresh", name)
        if new:
            warn(
                InputError(
                    f"{len(new):,} new sets of XPOS and FEATS are learnt as the nearest that the model has", name
                )
            )

    def _make_scorers(self, words: Words, feature_names: list[str]) -> None:
        # Mean field takes no factor that touches the tree twice.
        order = 1 if self.inference == "mean-field" else 2
        if self.encoding:
            sizes = len(self.labels), order, len(self.tags.atoms)
            self.neural = NeuralScorer.untrained(self.encoding, words, self.training, *sizes)
            self.tables = NeuralCoupler.untrained_tables(self.tags)
        else:
            filled = [name.upper() for name, values in zip(COLUMNS, zip(*self.tags.triples)) if set(values) != {"_"}]
            self.tagger = CascadeTagger.untrained(self.tags, words, feature_names, self.resources, self.features)
            self.sparse = SparseScorer.untrained(words, filled, feature_names, 2, self.resources)
            self.sparse.is_second_order = order == 2
        self._couple()

    def _couple(self) -> None:
        is_joint = self.inference != "independent"
        if self.neural:
            self.coupler = NeuralCoupler(self.tags, self.neural, self.tables, is_joint)
        elif self.tagger and self.sparse:
            self.coupler = SparseCoupler(self.tagger, self.sparse, is_joint)

    def trainable(self) -> list[Any]:
        used = ("steps",) if self.inference == "independent" else ("steps", "ends")
        return [*super().trainable(), *(self.tables[name] for name in used if self.neural)]

    # The graph of tags and tree, with the stages before and after it.

    def encode(self, docs: list[Doc], options: Options) -> TaggedData:
        """What the docs give is kept, whether or not that is asked for. One with no columns has only been cut."""
        self.multiwords.process([doc for doc in docs if not doc.columns], options)
        sentences, known = self.coupler.read(self._words(docs), self.tags.given(triples_of(docs)))
        return TaggedData(**vars(self.tree_data(docs, sentences, keep=True)), known=known)

    def _words(self, docs: Sequence[Doc]) -> Words:
        """A quotation is in double quotes, whichever it has."""
        forms, first = list(self.normalizer.words(column_of(docs, "form"))), 0
        for doc in docs:
            if self.normalizer.folds_marks and "'" in (plain := forms[first : first + len(doc)]):
                is_spaced = [
                    bool(spaces) and word == words[-1] for words, *_, spaces in doc.token_rows() for word in words
                ]
                for word, _ in quotation_marks(plain, is_spaced):
                    forms[first + word] = '"'
            first += len(doc)
        return Words([forms], np.array(list(map(len, docs)), dtype=np.int64))

    def algorithm(self) -> Inference:
        return engine("mean-field" if self.inference == "mean-field" else "bp", ITERATIONS)

    def build(self, batch: TaskBatch) -> JointGraph:
        data = batch.encoded
        gold = data.sentences.pad(data.gold_tags, batch.items) if batch.is_training else None
        graph = self.coupler.join(super().build(batch), data.known, data.sentences.places(batch.items), gold)
        if gold is not None:
            graph.answers[graph.chain] = self.tags.nearest(graph.lattice.tags, gold)
        return graph

    def annotate(self, batch: TaskBatch, posterior: TaskPosterior) -> None:
        graph = posterior.graph
        chosen, marginals = graph.decode_tags(posterior.result, self.tags.upos)
        tags = np.take_along_axis(graph.lattice.tags, chosen[..., None], axis=2)[..., 0].tolist()
        probabilities = self.calibrations["tags"](open_to_doubt(marginals, False)).tolist()
        for doc, numbers, shares in zip(batch.docs, tags, probabilities):
            columns = dict(zip(COLUMNS, map(list, zip(*(self.tags.written[tag] for tag in numbers[1 : len(doc) + 1])))))
            shares = [share if given == "_" else 1.0 for share, given in zip(shares[1:], doc.column("upos"))]
            for name in COLUMNS:
                labels = [label if given == "_" else given for label, given in zip(columns[name], doc.column(name))]
                doc.annotate(name, labels, shares if name == "upos" else ())
        self.annotate_trees(batch, posterior, graph.tagged(chosen), keep=True)

    def written_labels(self) -> list[str]:
        return list(map(valid_relation, self.labels))

    def finish(self, docs: list[Doc], encoded: Any, options: Options) -> None:
        self.lemmatizer.process(docs, options)

    def named_graph(self, batch: TaskBatch) -> FactorGraph:
        """Its part "tags" is `Variables` (B, n) over UPOS. Arcs and tags that a first pass prunes are forbidden."""
        graph, names = self.build(batch), self.tags.upos_names
        candidates = graph.chain.variables[:, 1:]
        upos = Variables(np.zeros((*candidates.shape, len(names))), candidates.mask)
        agree = np.where(self.tags.upos[graph.lattice.tags[:, 1:], None] == np.arange(len(names)), 0.0, -np.inf)
        joined = FactorGraph(graph.factor_graph, Table(agree, candidates, upos))
        return joined._named({"tree": graph["tree"], "tags": upos}, {"tags": names})

    # Scores and explanations.

    def metrics(self, options: Options) -> UDMetric:
        return UDMetric(options.confusion, options.errors)

    def compare(self, gold: Iterable[Doc], options: Options) -> Iterable[tuple[Doc, Doc]]:
        """The treebank as one text, and what `predict` makes of that text alone."""
        whole = whole_text(None, list(gold))
        return [(whole, self(whole.text))]

    def dev_score(self, dev: list[Doc]) -> float:
        """From the right words, since the segmenter is settled by now."""
        parsed = itertools.chain.from_iterable(self.annotated(map(self.without_gold, dev), Options()))
        return UDMetric().over([(whole_text(None, dev), whole_text(None, list(parsed)))])["las"]

    def add_outcomes(self, outcomes: Outcomes, gold: list[Doc], options: Options) -> None:
        (metric := UDMetric()).over(self.compare(gold, options))
        for kind, (marginals, right) in metric.outcomes.items():
            outcomes.add(kind, marginals, right)

    def add_sentence(self, outcomes: Outcomes, gold: Doc, predicted: Doc) -> None:
        super().add_sentence(outcomes, gold, predicted)
        for share, upos, right in zip(predicted.probabilities("upos"), predicted.column("upos"), gold.column("upos")):
            if right != "_":
                outcomes.add("tags", [share], [upos == valid_upos(right)])

    def explain(self, example: Any, *values: Any, **options: Any) -> list[dict[str, Any]]:
        """Of each sentence of one text."""
        self._require_training()
        chosen = self._options("predict", values, options)
        return [why for sentence in self.read([example], chosen) for why in self.explanation(sentence, chosen)]

    def explanation(self, doc: Doc, options: Options) -> list[dict[str, Any]]:
        """For each word: its whole tag, its head and its relation."""
        scorer, _, posterior = self.inferred_alone(doc, options)
        assert isinstance(self.coupler, SparseCoupler)
        graph, words, names = (
            posterior.graph,
            self._words([doc]),
            [" ".join(tag).replace(" _", "") for tag in self.tags.written],
        )
        chosen, _ = graph.decode_tags(posterior.result, self.tags.upos)
        candidates, marginals = graph.lattice.tags[0], posterior.result.marginals(graph.chain)[0]
        tags = np.take_along_axis(candidates, chosen.T, axis=1)[:, 0]
        sentence = self.coupler.attributes.encode(self.coupler.tagger.rooted(words), tags)
        sentence = scorer.with_vectors(sentence, words, self.resources)
        of_arcs = explained_arcs(doc, scorer, sentence, posterior.marginals("tree")[0], self.calibrations["arcs"])
        explanations = []
        for word, reasons in enumerate(self.coupler.tagger.reasons(words), 1):
            # Among the tags that were pruned, the classifier's own scores pick the rival.
            scores = reasons[1].sum(axis=0, dtype=np.float64)
            shares, is_live = PRUNED * np.exp(scores - scores.max()), candidates[word] >= 0
            shares[candidates[word, is_live]] = marginals[word, is_live]
            why = in_context(
                names, tags[word], shares, reasons, "the other tags and the tree", self.calibrations["tags"]
            )
            explanations += [{"word": doc.forms[word - 1], "target": "UPOS", **why}, *of_arcs[word - 1]]
        return explanations

    # The file.

    @property
    def user_features(self) -> UserFeatures:
        return self.tagger.proposer.user_features if self.tagger else UserFeatures()

    def summary(self) -> dict[str, Any]:
        return {
            "inference": self.inference,
            "units": self.segmenter.rule,
            "multiword_rules": len(self.multiwords.rules.rows),
            "upos": self.tags.upos_names,
            "whole_tags": len(self.tags),
            "lemma_edits": len(self.lemmatizer.dictionary.edits),
            **super().summary(),
        }

    def check(self) -> None:
        super().check()
        self._couple()
        if self.neural:
            for name, table in NeuralCoupler.untrained_tables(self.tags).items():
                require_shape(self.tables[name], *table.values.shape)
        # Fails now, and not in the middle of a file, if a template asks for something unknown.
        if not self.user_features.name:
            self("a")

"""From running text to full CoNLL-U, with tags and tree inferred together."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import IO, Any, Self

import numpy as np

from plait.data.analysis import AnalysedSentence, Analysis, Word
from plait.data.documents import Document
from plait.data.files import PathLike, is_path, source_name
from plait.data.treebanks.dependencies import DEPREL, UPOS, Treebank, check_labels
from plait.data.treebanks.running_text import running_text
from plait.data.universal import valid_relation
from plait.errors import InputError
from plait.factors.table import Table
from plait.features.encoding import Encoding
from plait.features.normalizer import Normalizer
from plait.features.resources import NameLists, Resources, Vectors
from plait.features.words import Batch, Words
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Variables
from plait.kernels import Ints
from plait.learning import batches
from plait.learning.likelihood import Inference
from plait.metrics.report import Calibration, Report
from plait.metrics.ud import score_analyses, word_outcomes
from plait.store.model_file import ModelState
from plait.tasks.base.options import MOST_STATES
from plait.tasks.calibration import Outcomes
from plait.tasks.model import OnProgress, TaskModel, check_choice, check_words, engine, in_stage
from plait.tasks.parser.decoding import add_arcs
from plait.tasks.parser.sparse import SparseModels
from plait.tasks.pipeline.inputs import as_texts, holds_documents, read_gold, read_sentences, warn_of_invalid_labels
from plait.tasks.pipeline.joint import Builder, Gold, JointGraph
from plait.tasks.pipeline.lemmatizer import Lemmatizer
from plait.tasks.pipeline.multiwords import Multiwords
from plait.tasks.pipeline.segmenter import Layout, Segmenter
from plait.tasks.pipeline.sparse import SparseSyntax
from plait.tasks.pipeline.tags import Tags, written
from plait.tasks.pipeline.typography import quotation_marks

_ITERATIONS, _BATCH_CELLS = 3, 20_000
_CALIBRATION_ERRORS = {"tags": "upos_calibration_error", "arcs": "arc_calibration_error"}


class Pipeline(TaskModel):
    """Finds sentences, tokens, words, tags, lemmas and labelled trees, having learnt them all from one UD treebank.

    Args:
        inference: how tags and tree inform each other: "bp", "mean-field", or "independent" for tags and then a tree.
        encoder, freeze, vectors, gazetteer: as for `Tagger`. They serve the tags and the tree.
    """

    task = "pipeline"
    syntax: Any
    _can_continue = False

    def __init__(
        self,
        inference: str = "bp",
        encoder: PathLike | None = None,
        freeze: bool = False,
        vectors: Vectors = None,
        gazetteer: NameLists = None,
        **training: Any,
    ) -> None:
        super().__init__(**training)
        self.inference = check_choice("inference", inference, ("bp", "mean-field", "independent"))
        self._encoding = Encoding.of(encoder, freeze)
        self._want_resources(vectors, gazetteer)

    def fit(self, train: Treebank, dev: Treebank | None = None, progress: OnProgress = None) -> Self:
        """The settings of `Training` are for the last stage, which learns tags and tree together."""
        pairs = read_gold(train, "train on")
        dev_sentences = [] if dev is None else [sentence for _, sentence in read_gold(dev, "score")]
        for field in (UPOS, DEPREL):
            check_labels([given for given, _ in pairs], field, source_name(train))
        warn_of_invalid_labels(pairs, source_name(train))
        sentences, count = [each for _, each in pairs], self._count_in(len(pairs))
        del pairs
        every = [word for sentence in sentences for word in sentence.words]
        labels = sorted({word.deprel for word in every} - {"_"}) or ["dep"]
        if len(labels) > MOST_STATES:
            raise InputError(
                f"{len(labels):,} different relations, and the limit is {MOST_STATES:,}", source_name(train)
            )
        encoding, self.normalizer = self._encoding, Normalizer.fit([word.form for word in every])
        defaults = encoding.training(count, count) if encoding else SparseModels.training(count, dev is not None)
        training, words = self._settle_training(defaults), self._words(sentences)
        self._read_resources(words.inputs[0])
        self.segmenter = Segmenter.fit(sentences, self.normalizer, training.seed, in_stage("tokens", progress))
        self.multiwords = Multiwords.fit(sentences, self.normalizer, training.seed, in_stage("words", progress))
        self.lemmatizer = Lemmatizer.fit(map(_as_written, every), training.seed, in_stage("lemmas", progress))
        (self.tags, tags), numbers = Tags.fit(every), {label: number for number, label in enumerate(labels)}
        relations = [numbers.get(word.deprel, -1) if word.head >= 0 else -1 for word in every]
        columns = (tags, len(self.tags)), ([word.head for word in every], -1), (relations, -1)
        gold = Gold(*(np.insert(values, words.starts, of_root) for values, of_root in columns))
        del sentences, every

        def dev_score() -> float:
            return score_analyses(dev_sentences, self._analyse(list(map(_bare, dev_sentences))))["las"]

        def check(chosen: Ints, outcomes: Outcomes) -> None:
            self._check(build, words.lengths, gold, chosen, outcomes)

        held_out = self._calibrating(check, int((gold.heads >= 0).sum()))
        how = self._infer(), training, dev_score if dev_sentences else None, progress, held_out
        if encoding:
            from plait.tasks.pipeline.neural import NeuralSyntax

            self.syntax = NeuralSyntax.untrained(self.tags, labels, words, self.inference, encoding, training)
            build = self.syntax.read(words, np.full((words.lengths.sum(), 3), -1))
            self.syntax.fit(words, gold, *how)
        else:
            design = self.inference, self.resources, training.seed, progress
            self.syntax, corpus, lattice = SparseSyntax.prepare(self.tags, labels, words, gold, *design)
            build = self.syntax.builder(corpus, lattice)
            self.syntax.fit(corpus, lattice, gold, *how)
        self.is_trained = True
        self._calibrate_on_dev(partial(self._check_dev, dev_sentences))
        return self

    def _check(self, build: Builder, lengths: Ints, gold: Gold, chosen: Ints, outcomes: Outcomes) -> None:
        """Add how the tags and arcs of some training sentences turn out."""
        for group in batches.by_size((lengths[chosen] + 1) ** 2, _BATCH_CELLS):
            batch = Batch.among(lengths + 1, chosen[group])
            model = build(batch.sentences, np.full(batch.positions.shape, -1), self.syntax.projective)
            found, tags = model.decode(self._infer()(model.graph), self.tags.upos), batch.take(gold.tags)
            is_tagged, is_right = (
                (tags >= 0) & (tags < len(self.tags)),
                self.tags.upos[found.tags] == self.tags.upos[tags],
            )
            outcomes.add("tags", found.upos_marginals[is_tagged], is_right[is_tagged])
            for marginals, heads, right, end in zip(
                found.arc_marginals, found.heads, batch.take(gold.heads), batch.lengths
            ):
                add_arcs(outcomes, marginals[1:end], heads[1:end], right[1:end])

    def _check_dev(self, gold: list[AnalysedSentence], outcomes: Outcomes) -> None:
        for kind, (marginals, right) in word_outcomes(gold, self(running_text(gold)).sentences).items():
            outcomes.add(kind, marginals, right)

    def __call__(
        self, text: str, line_breaks: bool = False, presegmented: bool = False, tokenized: bool = False
    ) -> Analysis:
        """`predict` for one text."""
        return self.predict([text], line_breaks, presegmented, tokenized)[0]

    def predict(
        self, inputs: Any, line_breaks: bool = False, presegmented: bool = False, tokenized: bool = False
    ) -> list[Analysis]:
        """An `Analysis` of each text.

        Args:
            inputs: a list of texts, or a file as `plait predict` takes it. A text may be a dict with "text" and other
                fields. A list of words is one sentence; a word is its form, or a dict of the CoNLL-U fields to keep.
            line_breaks: a line break always ends a sentence, as after a title.
            presegmented: each line is one sentence.
            tokenized: each line is one sentence, with spaces between its tokens.
        """
        inputs = list(as_texts(inputs)) if holds_documents(inputs) or not is_path(inputs) else inputs
        found = {number: list[AnalysedSentence]() for number in range(0 if is_path(inputs) else len(inputs))}
        for chunk in self._analysed(inputs, Layout(line_breaks, presegmented, tokenized)):
            for number, sentence in chunk:
                found.setdefault(number, []).append(sentence)
        return list(map(_analysis, [None] if is_path(inputs) else inputs, found.values()))

    def graph(
        self, inputs: Any, line_breaks: bool = False, presegmented: bool = False, tokenized: bool = False
    ) -> FactorGraph:
        """The graph that `predict` finds tags and heads in, with an item for each sentence.

        Returns:
            A graph whose part "tree" is a `DependencyTree` over arcs (B, n + 1, n + 1), and whose part "tags" is
            `Variables` (B, n) over the UPOS in `labels`. Arcs and tags that the first pass prunes are forbidden.

        Raises:
            InputError: as for `predict`, or there are no words.
        """
        parts = self._segmented(inputs, Layout(line_breaks, presegmented, tokenized))
        sentences = [sentence for part in parts for _, sentence in part]
        check_words(len(sentences), inputs)
        self.multiwords.expand([each for each in sentences if not each.tokens[0].words], self.normalizer)
        build, _ = self._read(sentences)
        model = build(np.arange(len(sentences)), self.syntax.projective)
        own, names = model.chain.variables[:, 1:], self.tags.upos_names
        upos = Variables(np.zeros((*own.shape, len(names))), own.mask)
        agree = np.where(self.tags.upos[model.lattice.tags[:, 1:], None] == np.arange(len(names)), 0.0, -np.inf)
        return FactorGraph(model.graph, Table(agree, own, upos))._named(
            {"tree": model.tree, "tags": upos}, {"tags": names}
        )

    def evaluate(self, gold: Treebank) -> Report:
        """The official scores of the CoNLL 2018 shared task, for what `predict` makes of the treebank's raw text.

        Also the calibration errors of UPOS and arcs, among the words that were cut rightly.
        """
        self._require_training()
        sentences = [each for _, each in read_gold(gold, "score")]
        predicted, errors = self(running_text(sentences)).sentences, dict[str, Any]()
        for kind, (probabilities, right) in word_outcomes(sentences, predicted).items():
            (gaps := Calibration()).add(probabilities, right)
            errors |= gaps.report(_CALIBRATION_ERRORS[kind])
        return score_analyses(sentences, predicted) | errors

    def _examples_in(self, source: Any) -> list[Any]:
        return [each for each, _ in read_gold(source, "train on")]

    def _write_predictions(
        self,
        source: PathLike,
        out: IO[str],
        line_breaks: bool = False,
        presegmented: bool = False,
        tokenized: bool = False,
        offsets: bool = False,
        probabilities: bool = False,
        as_json: bool = False,
        keep: bool = False,
    ) -> None:
        """What CoNLL-U gives is kept whether or not that is asked for."""
        for chunk in self._analysed(source, Layout(line_breaks, presegmented, tokenized)):
            out.writelines(_as_json(each) if as_json else each.to_conllu(offsets, probabilities) for _, each in chunk)
            out.flush()

    def _drawable(self, source: PathLike) -> Iterator[AnalysedSentence]:
        return (sentence for chunk in self._analysed(source, Layout()) for _, sentence in chunk)

    def _analysed(self, inputs: Any, layout: Layout) -> Iterator[list[tuple[int, AnalysedSentence]]]:
        return (done for _, done in self._over(Pipeline._analyse_numbered, self._segmented(inputs, layout)))

    def _segmented(self, inputs: Any, layout: Layout) -> Iterator[list[tuple[int, AnalysedSentence]]]:
        """Chunks of sentences, each with the number of its text."""
        self._require_training()
        return filter(
            None, read_sentences(inputs, partial(self.segmenter.stream, normalizer=self.normalizer, layout=layout))
        )

    def _analyse_numbered(self, chunk: list[tuple[int, AnalysedSentence]]) -> list[tuple[int, AnalysedSentence]]:
        self._analyse([sentence for _, sentence in chunk])
        return chunk

    def _analyse(self, sentences: list[AnalysedSentence]) -> list[AnalysedSentence]:
        """Fill in all that these lack."""
        self.multiwords.expand([each for each in sentences if not each.tokens[0].words], self.normalizer)
        (build, lengths), infer = self._read(sentences), self._infer()

        def solve(chosen: Ints, projective: bool = self.syntax.projective) -> Iterator[None]:
            model = build(chosen, projective)
            candidates, tags, heads, of_upos, of_arcs = model.decode(infer(model.graph), self.tags.upos)
            of_upos, of_arcs = self.calibrations["tags"](of_upos), self.calibrations["arcs"](of_arcs)
            columns = (each[:, 1:].tolist() for each in (tags, heads, model.label(heads, candidates), of_upos, of_arcs))
            for item, (number, *own) in enumerate(zip(chosen, *columns)):
                if projective and heads[item, 1] < 0:
                    # The user's own arcs cross.
                    yield from solve(chosen[item : item + 1], projective=False)
                else:
                    self._fill(sentences[number].words, *own)
                    yield None

        batches.map_by_size(solve, (lengths + 1) ** 2, _BATCH_CELLS)
        self.lemmatizer.lemmatize([word for sentence in sentences for word in sentence.words])
        return sentences

    def _fill(self, words: list[Word], *columns: list[Any]) -> None:
        for word, tag, head, relation, of_upos, of_arc in zip(words, *columns):
            word.upos_probability = of_upos if word.upos == "_" else 1.0
            word.arc_probability = of_arc if word.head < 0 else 1.0
            upos, xpos, feats = self.tags.written[tag]
            word.upos = upos if word.upos == "_" else word.upos
            word.xpos = xpos if word.xpos == "_" else word.xpos
            word.feats = feats if word.feats == "_" else word.feats
            word.head, word.deprel = head, valid_relation(relation) if word.deprel == "_" else word.deprel

    def _read(self, sentences: Sequence[AnalysedSentence]) -> tuple[Callable[[Ints, bool], JointGraph], Ints]:
        """A function that builds the graph of some of the sentences, under what they give; and their lengths."""
        words, every = self._words(sentences), [word for sentence in sentences for word in sentence.words]
        build, heads = self.syntax.read(words, self.tags.given(every)), np.array([word.head for word in every])

        def with_heads(chosen: Ints, projective: bool) -> JointGraph:
            return build(
                chosen, np.pad(Batch.of(words, chosen).take(heads), [(0, 0), (1, 0)], constant_values=-1), projective
            )

        return with_heads, words.lengths

    def _words(self, sentences: Sequence[AnalysedSentence]) -> Words:
        given = [[word.form for word in sentence.words] for sentence in sentences]
        forms, first = list(self.normalizer.words(list(itertools.chain(*given)))), 0
        for sentence, length in zip(sentences, lengths := list(map(len, given))):
            if self.normalizer.folds_marks and "'" in (plain := forms[first : first + length]):
                is_spaced = [
                    bool(token.spaces_after) and word is token.words[-1]
                    for token in sentence.tokens
                    for word in token.words
                ]
                for at, _ in quotation_marks(plain, is_spaced):
                    forms[first + at] = '"'
            first += length
        return Words([forms], np.array(lengths))

    def _infer(self) -> Inference:
        return engine("mean-field" if self.inference == "mean-field" else "bp", _ITERATIONS)

    def describe(self) -> dict[str, Any]:
        self._require_training()
        return {
            "task": self.task,
            "inference": self.inference,
            "units": self.segmenter.rule,
            "multiword_rules": len(self.multiwords.rules),
            "upos": self.tags.upos_names,
            "whole_tags": len(self.tags),
            "lemma_edits": len(self.lemmatizer.edits),
            "projective": self.syntax.projective,
            "labels": self.syntax.labeller.labels,
            **({"encoder": self._encoding._asdict()} if self._encoding else {}),
            **self.resources.describe(),
            "training": asdict(self.training),
        }

    def _to_saved(self) -> ModelState:
        settings = {key: self.describe()[key] for key in ("inference", "projective", "labels", "training")}
        saved = ModelState(self.task, settings | {"tags": self.tags.triples}, {"usage": self.syntax.labeller.usage})
        for name in ("segmenter", "multiwords", "lemmatizer", "syntax"):
            saved = saved.holding(name, getattr(self, name).to_saved())
        return saved

    @classmethod
    def _from_saved(cls, saved: ModelState) -> Self:
        model, labels = cls(saved.settings["inference"], **saved.settings["training"]), saved.strings("labels")
        model.tags = Tags([(str(upos), str(xpos), str(feats)) for upos, xpos, feats in saved.settings["tags"]])
        model.segmenter = Segmenter.from_saved(saved.part("segmenter"))
        model.multiwords = Multiwords.from_saved(saved.part("multiwords"))
        model.lemmatizer = Lemmatizer.from_saved(saved.part("lemmatizer"))
        model.resources, part = Resources.from_saved(saved), saved.part("syntax")
        if "network" in part.settings:
            from plait.tasks.pipeline.neural import NeuralSyntax

            model.syntax = NeuralSyntax.from_saved(part, model.tags, labels, model.inference)
            model._encoding = model.syntax.parser.encoding
        else:
            model.syntax = SparseSyntax.from_saved(part, model.tags, labels, model.inference, model.resources)
        model.syntax.projective = saved.flag("projective")
        model.syntax.labeller.usage = saved.array("usage", np.bool_, (2, len(labels)))
        model.is_trained = True
        # Fails now, and not in the middle of a file, if a template asks for something unknown.
        model("a")
        return model


def _as_written(word: Word) -> Word:
    """With the tags that a prediction would give it."""
    return Word(word.form, 0, 0, 0, word.lemma, *written((word.upos, word.xpos, word.feats)))


def _bare(sentence: AnalysedSentence) -> AnalysedSentence:
    """Its words alone."""
    return AnalysedSentence(
        [replace(token, words=[Word(each.form, 0, 0, each.id) for each in token.words]) for token in sentence.tokens]
    )


def _analysis(given: Any, sentences: list[AnalysedSentence]) -> Analysis:
    if isinstance(given, Document):
        return Analysis(given.text, sentences, given.fields)
    return Analysis(given if isinstance(given, str) else _text_of(sentences), sentences)


def _text_of(sentences: Sequence[AnalysedSentence]) -> str:
    """Between two sentences of CoNLL-U, offsets leave room for a blank line."""
    pieces, at = list[str](), 0
    for each in sentences:
        pieces += each.spaces_before or "\n" * (each.start - at), each.text, each.tokens[-1].spaces_after
        at = each.end + len(pieces[-1])
    return "".join(pieces)


def _as_json(sentence: AnalysedSentence) -> str:
    record: dict[str, Any] = {"id": sentence.id, "text": sentence.text, "start": sentence.start, "end": sentence.end}
    record |= {"document": sentence.document} if sentence.document else {}
    return json.dumps(record | {"words": list(map(asdict, sentence.words))}, ensure_ascii=False) + "\n"

"""A task whose scores come from the words of its docs, through one `Scorer` of sparse features or of an encoder."""

import itertools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from plait.caching import cached_property
from plait.data.annotations.rasa import Lexicon
from plait.data.doc import Doc
from plait.data.tokens import Offsets
from plait.features.embedding_scorer import scorer_class
from plait.features.encoder_scorer import EncoderScorer
from plait.features.normalizer import Normalizer
from plait.features.patterns import SentenceText
from plait.features.scorer import Head, Scorer, Scoring
from plait.features.template_scorer import TemplateScorer
from plait.features.templates import Templates, tagging_templates
from plait.features.user_features import UserFeatures
from plait.features.vocabulary import KnownWords
from plait.features.words import Batch, Words
from plait.kernels import Floats, Ints
from plait.learning.likelihood import TracedScores
from plait.store.model_file import ModelState
from plait.tasks.base.batch import Encoded, TaskBatch
from plait.tasks.base.explanation import explained
from plait.tasks.base.options import Options
from plait.tasks.base.settings import learnt
from plait.tasks.base.task import Task
from plait.tasks.base.training import TrainingData
from plait.tasks.calibration import Outcomes


class EncodedWords(Encoded):
    """The words that a model reads of some docs, and their scores.

    Attributes:
        owners: for each doc whose words are not just its tokens, each word's token. A token may have several, or none.
        given, costs: for each head, the labels that the docs give and the margins of training, as the task has them.
        spans: the gold of a task that learns spans; in prediction, what it believes of each doc's.
        by_role: what constraints add to each word's being outside a span, beginning one, and ending one.
    """

    score: Scoring
    given: Any = ()
    costs: Sequence[Floats] = ()
    spans: Any = None
    by_role: Floats | None = None

    def __init__(self, docs: Sequence[Doc], words: Words, owners: dict[int, list[int]], known: KnownWords) -> None:
        super().__init__(docs, words.lengths)
        self.words, self.owners, self._known = words, owners, known

    def scores(self, items: Ints) -> Sequence[TracedScores]:
        """For each head, (B, T, labels)."""
        return self.score(Batch.of(self.words, items))

    def owners_of(self, item: int) -> Sequence[int]:
        return self.owners.get(item, range(len(self.docs[item])))

    def offsets_of(self, item: int) -> Offsets:
        """Of each word's token."""
        offsets = self.docs[item].offsets or []
        return [offsets[token] for token in self.owners[item]] if item in self.owners else offsets

    @cached_property
    def offsets(self) -> Offsets:
        """Of all words, end to end."""
        return list(itertools.chain.from_iterable(map(self.offsets_of, range(len(self.docs)))))

    @cached_property
    def joins(self) -> Ints | None:
        """1 for each word that is of the same token as the one before. None if there is no such word."""
        if not self.owners or all(len(set(owners)) == len(owners) for owners in self.owners.values()):
            return None
        joins, starts = np.zeros(len(self.words.inputs[0]), dtype=np.int64), self.words.starts.tolist()
        for item, owners in self.owners.items():
            joins[[starts[item] + word for word in range(1, len(owners)) if owners[word] == owners[word - 1]]] = 1
        return joins

    @cached_property
    def novelty(self) -> Floats:
        """For each doc, the share of its words that training lacks."""
        return self._known.novelty(self.words) if self._known else np.ones(len(self.words.lengths))

    def text_of(self, item: int) -> SentenceText:
        """From its first token to its last."""
        doc = self.docs[item]
        start, end = (doc.offsets[0][0], doc.offsets[-1][1]) if doc.offsets else (0, 0)
        offsets = [(first - start, last - start) for first, last in self.offsets_of(item)]
        return SentenceText(doc.text[start:end], offsets, doc.location)


def _load_scorer(model: "WordTask", saved: ModelState) -> Scorer[Words]:
    if model.encoding:
        return EncoderScorer.from_saved(saved, model.heads())
    return scorer_class(model.resources).from_saved(saved, model.heads(), 1 + len(model.other_inputs), model.resources)


@dataclass(eq=False, kw_only=True)
class WordTask(Task):
    """It encodes the docs itself, and heeds `encoder`, `freeze`, `embedder`, `features`, `vectors` and `gazetteer`.

    A subclass names its `heads`, and ends `initialize` with `prepare`.
    """

    # Whether punctuation and symbols that training never had are hidden from the model.
    skips_marks: ClassVar[bool] = False

    known_words: KnownWords = learnt(KnownWords.none())
    scorer: Scorer[Words] = learnt(load=_load_scorer)

    @abstractmethod
    def heads(self) -> list[Head]:
        """The labels that the scorer rates."""

    @property
    def other_inputs(self) -> Sequence[str]:
        """The columns of a doc that are read beside its words."""
        return ()

    def templates(self, encoded: EncodedWords) -> Mapping[str, Templates]:
        """The sparse features of a new model, for each view that its heads name."""
        inputs = 1 + len(self.other_inputs)
        return {"words": Templates(tagging_templates(inputs) + self.resources.tagging_templates(), inputs)}

    def read_words(self, docs: Sequence[Doc], options: Options, normalizer: Normalizer | None = None) -> EncodedWords:
        normalizer = normalizer or self.normalizer
        columns = [normalizer.words([form for doc in docs for form in doc.forms])]
        for name in self.other_inputs:
            columns.append(normalizer.column([label for doc in docs for label in doc.column(name)]))
        lengths, owners = np.fromiter(map(len, docs), np.int64, len(docs)), {}
        if normalizer.marks is not None and not all(columns[0]):
            is_read, ends = np.fromiter(map(bool, columns[0]), bool), lengths.cumsum()
            for item in np.unique(ends.searchsorted(np.flatnonzero(~is_read), "right")).tolist():
                of_doc = is_read[ends[item] - lengths[item] : ends[item]]
                of_doc[self.labelled_tokens(docs[item]) if options.keep else []] = True
                owners[item] = np.flatnonzero(of_doc).tolist()
            lengths[list(owners)] = list(map(len, owners.values()))
            columns = [list(itertools.compress(column, is_read)) for column in columns]
        return EncodedWords(docs, Words(columns, lengths), owners, self.known_words)

    def labelled_tokens(self, doc: Doc) -> list[int]:
        """Those with a label to keep, which are read whatever they are."""
        return []

    def encode(self, docs: list[Doc], options: Options) -> EncodedWords:
        return self.scored(self.read_words(docs, options), options)

    def scored(self, encoded: EncodedWords, options: Options) -> EncodedWords:
        encoded.score = self.scorer.read(self._matched(encoded))
        return encoded

    def training_words(self, docs: Sequence[Doc], lexicon: Lexicon | None = None) -> EncodedWords:
        """Learn how the words are spelled, and read them. A trained model only learns the marks that are new."""
        fitted = Normalizer.fit([form for doc in docs for form in doc.forms], self.skips_marks)
        if not self.is_trained:
            self.normalizer = fitted
        elif self.normalizer.marks is not None:
            self.normalizer = self.normalizer._replace(marks=self.normalizer.marks.union(fitted.marks or ()))
        encoded = self.read_words(docs, Options())
        self.read_resources(encoded.words.inputs[0], lexicon)
        return encoded

    def prepare(
        self, docs: TrainingData, encoded: EncodedWords | None = None, heads: Sequence[Head] | None = None
    ) -> EncodedWords:
        """Make room in the scorer for the training words and the present labels."""
        encoded = encoded or self.training_words(docs)
        self.examples = docs.earlier + len(encoded.words.lengths)
        self.training = docs.training(self.default_training(docs))
        if encoding := self.encoding:
            self.scorer = self.scorer or EncoderScorer(encoding)
        elif not self.is_trained:
            function = getattr(self, "features", None)
            self.scorer = scorer_class(self.resources)(self.templates(encoded), self.resources, function)
        encoded.score = self.scorer.prepare(heads or self.heads(), self._matched(encoded), self.training)
        self.known_words = self.known_words.with_words(encoded.words)
        return encoded

    def check_held_out(self, outcomes: Outcomes, batch: TaskBatch) -> None:
        """Meanwhile, words that only these examples have count as new."""
        every_word, self.known_words = self.known_words, KnownWords.none().with_words(batch.encoded.words, batch.items)
        try:
            super().check_held_out(outcomes, batch)
        finally:
            self.known_words = every_word

    def explanation(self, doc: Doc, options: Options) -> list[dict[str, Any]]:
        """For a graph whose parts have a label for each word, one for each head."""
        encoded, explanations = self.encode([doc], options), []
        posterior = self.infer(TaskBatch.of_all(encoded, options))
        for number, (name, head) in enumerate(zip(posterior.graph.parts, self.heads())):
            by_word = zip(
                encoded.owners_of(0), posterior.marginals(name)[0], self.scorer.reasons(encoded.words, number)
            )
            for token, shares, reasons in by_word:
                explanations.append(
                    {"word": doc.forms[token], **explained(head.labels, shares.argmax(), shares, reasons)}
                )
        return explanations

    def summary(self) -> dict[str, Any]:
        return {**self.scorer.describe(), "strongest_features": self.scorer.strongest()}

    def _matched(self, encoded: EncodedWords) -> Words:
        if not self.resources.patterns:
            return encoded.words
        return self.resources.matched(encoded.words, map(encoded.text_of, range(len(encoded.docs))))

    @property
    def user_features(self) -> UserFeatures:
        return self.scorer.user_features if isinstance(self.scorer, TemplateScorer) else UserFeatures()

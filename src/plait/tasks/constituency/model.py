"""A constituency parser: a CRF over labelled spans, decoded by minimum risk."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from plait.data.doc import Doc
from plait.data.marks import Marks
from plait.data.tree import Node, Tree
from plait.errors import InputError
from plait.factors.spans.span_tree import SpanTree
from plait.features.embedding.dense import DenseScorer, with_reasons
from plait.features.embedding.embedder import word_vectors
from plait.features.linear import IndexedScorer
from plait.features.matrix import FeatureMatrix
from plait.features.normalizer import Normalizer
from plait.features.scorer import Head, Scoring
from plait.features.user_features import UserFeatures
from plait.features.weights import MOST_WEIGHTS
from plait.features.words import Batch
from plait.kernels import Bools, Floats, Ints
from plait.learning import batches
from plait.learning.likelihood import TracedScores, summed
from plait.learning.settings import OnProgress, Training
from plait.metrics.trees import BracketMetric
from plait.tasks.base.batch import Encoded, Evidence, TaskBatch, TaskGraph, TaskPosterior
from plait.tasks.base.explanation import explained
from plait.tasks.base.options import Options
from plait.tasks.base.settings import learnt
from plait.tasks.base.task import Task
from plait.tasks.base.training import TrainingData, default_training
from plait.tasks.calibration import Outcomes, rounded
from plait.tasks.constituency.features import SPAN_TEMPLATES, WORD_TEMPLATES, EncodedTrees, SpanTemplates
from plait.tasks.constituency.labels import PhraseLabels, chains_of, gold_labels, held_to, is_open
from plait.tasks.constituency.n_best import likeliest_trees
from plait.tasks.settings import ConstituencySettings

# A phrase is worth its probability less this. The best threshold for F1 is about half the F1 reached.
THRESHOLD = 0.35
# How often a feature must occur in training.
_FEWEST = 2
# The length of a word's vector from an embedder.
_NORM = 3.0


@dataclass
class SpanData(Encoded):
    """`by_word` scores the spans that start at each word, and those that end there. `gold` has each tree's spans."""

    corpus: EncodedTrees
    by_word: list[Scoring]
    gold: Sequence[Ints] = ()


@dataclass(eq=False, kw_only=True)
class SpanGraph(TaskGraph):
    """`allowed` is what the phrases to keep leave of the `scores` (B, n, n, L)."""

    scores: Floats
    allowed: Bools | None


@dataclass(eq=False)
class ConstituencyParser(ConstituencySettings, Task):
    """Parses tagged sentences into ordinary Penn trees, without traces or function tags.

    A span scores by the features of its first word, by those of its last, and by its own.
    """

    layer, output_format, examples_are = "tree", "trees", "trees"

    labels: PhraseLabels = learnt(PhraseLabels([()]))
    # The label of the outer bracket.
    wrapper: str | None = learnt()
    templates: SpanTemplates = learnt()
    function: UserFeatures = learnt(UserFeatures())
    first: IndexedScorer = learnt(IndexedScorer())
    last: IndexedScorer = learnt(IndexedScorer())
    span: IndexedScorer = learnt(IndexedScorer())
    # With an embedder, a head for a span's first word and one for its last.
    embedded: DenseScorer | None = learnt()

    def fit_with_labels(self, docs: Sequence[Doc], labels: PhraseLabels, progress: OnProgress = None) -> Self:
        """For a new model that is a part of another, whose copies must number their labels alike."""
        self.labels = labels
        return self._fit(docs, None, progress, Options(calibrate=False), self.choices)

    def without_gold(self, doc: Doc) -> Doc:
        return doc.replace(tree=Tree(doc.forms, doc.column("xpos")))

    def default_training(self, docs: TrainingData) -> Training:
        defaults = default_training(self.examples, bool(docs.dev), steps=1_000, fewest_epochs=3)
        return replace(defaults, batch_size=min(defaults.batch_size, 8), learning_rate=0.05)

    def initialize(self, docs: TrainingData) -> SpanData:
        trees = [doc.tree for doc in docs]
        if self.is_trained or len(self.labels) == 1:
            self.labels = PhraseLabels.fit(trees, self.labels.chains, docs.options.marks)
        if len(self.labels) == 1:
            raise InputError("the trees have no phrases to learn from", docs.name)
        if not self.is_trained:
            self.wrapper = Counter(tree.wrapper for tree in trees).most_common(1)[0][0]
            self.normalizer = Normalizer.fit([form for doc in docs for form in doc.forms])
            self.templates, self.function = SpanTemplates(WORD_TEMPLATES, SPAN_TEMPLATES), UserFeatures(self.features)
        corpus, gold = self.templates.encode(docs, self.normalizer), list(map(self.labels.spans, trees))
        self.user_features.take_fingerprint(corpus.words)
        heads, lengths, on_phrases = [Head(self.labels.names)], corpus.words.lengths, []
        # Of the spans' own features, only those that recur on gold phrases: nearly all others would be noise.
        for chosen in batches.in_order(lengths**2):
            positions, features = self.templates.span_features(corpus, chosen)
            grids = gold_labels([gold[sentence] for sentence in chosen], lengths[chosen].max())
            on_phrases.append(features.keys[grids[*positions] > 0])
        self.span.grow(heads, FeatureMatrix(np.concatenate(on_phrases)), _FEWEST, MOST_WEIGHTS // 4)
        features = self._word_features(corpus)._replace(spell=None)
        by_word = [end.prepare(heads, features, None, _FEWEST, MOST_WEIGHTS // 8) for end in (self.first, self.last)]
        if self.resources.embedder:
            self.embedded = self.embedded or DenseScorer(_NORM)
            self.embedded.prepare(2 * heads, self._vectors(corpus))
        return SpanData(docs, lengths**2, corpus, self._with_states(by_word, corpus), gold, answers=sum(map(len, gold)))

    def encode(self, docs: list[Doc], options: Options) -> SpanData:
        features = self._word_features(corpus := self.templates.encode(docs, self.normalizer))
        sizes = np.maximum(corpus.words.lengths, 1) ** 2
        return SpanData(
            docs, sizes, corpus, self._with_states([self.first.read(features), self.last.read(features)], corpus)
        )

    def _vectors(self, corpus: EncodedTrees) -> Floats:
        assert self.resources.embedder
        return word_vectors(self.resources.embedder.of(corpus.words), self.resources.embedder.width)

    def _with_states(self, by_word: list[Scoring], corpus: EncodedTrees) -> list[Scoring]:
        if not self.embedded:
            return by_word
        dense = self.embedded.read(self._vectors(corpus))
        return [partial(_beside, sparse, dense, end) for end, sparse in enumerate(by_word)]

    def _word_features(self, corpus: EncodedTrees) -> FeatureMatrix:
        return self.templates.words.features(corpus.words).beside(self.user_features.of(corpus.words))

    def build(self, batch: TaskBatch) -> SpanGraph:
        corpus, (starting, ending) = batch.encoded.corpus, batch.encoded.by_word
        words = Batch.of(corpus.words, batch.items)
        [of_first] = starting(words._replace(positions=words.positions[:, :, None]))
        [of_last] = ending(words._replace(positions=words.positions[:, None]))
        (positions, features), (count, size) = self.templates.span_features(corpus, batch.items), words.positions.shape
        rows = np.full((count, size, size, features.keys.shape[1]), -1, dtype=np.int32)
        rows[*positions] = self.span.index.rows(features.keys)
        scores = (of_span := self.span.weights[0].select(rows)).scores
        scores += of_first.scores
        scores += of_last.scores
        allowed = self._around_given(batch.docs, scores.shape) if batch.options.keep else None
        if allowed is not None:
            scores[~allowed] = -np.inf
        tree = SpanTree(scores, words.lengths)
        sources = [(part, tree) for part in (of_first, of_last, of_span)]
        return SpanGraph({"spans": tree}, sources, labels={"spans": self.labels.names}, scores=scores, allowed=allowed)

    def _around_given(self, docs: list[Any], shape: tuple[int, ...]) -> Bools:
        """A binary tree in which nothing crosses a span has that span."""
        allowed, marks = np.empty(shape, dtype=bool), Marks.for_keeping(self.labels.phrases)
        allowed[...] = gold_labels([self.labels.spans(doc.tree) for doc in docs], shape[1])[..., None] >= 0
        for item, doc in enumerate(docs):
            for span, chain in chains_of(doc.tree.nodes).items():
                allowed[item, *span] = self.labels.fitting(chain, marks)
        return allowed

    def observe(self, graph: Any, batch: TaskBatch) -> Evidence:
        """The gold is every binarisation of its tree. What is to be kept is in the graph already."""
        if not batch.is_training:
            return {}
        held = held_to(graph.scores, [batch.encoded.gold[sentence] for sentence in batch.items])
        for item, doc in enumerate(batch.docs if (marks := batch.options.marks) != Marks() else ()):
            for span, chain in chains_of(doc.tree.nodes).items():
                held[item, *span] = np.where(self.labels.fitting(chain, marks), graph.scores[item, *span], -np.inf)
        return {graph["spans"]: SpanTree(held, graph["spans"].lengths)}

    def annotate(self, batch: TaskBatch, posterior: TaskPosterior) -> None:
        graph, spans, options = posterior.graph, posterior.structure("spans"), batch.options
        decoded = self.labels.decode(
            spans.marginals, spans.lengths, THRESHOLD, graph.allowed, self.calibrations["phrases"]
        )
        for doc, nodes, scores in zip(batch.docs, decoded, graph.scores):
            n_best, given = None, self._whole_labels(doc.tree.nodes) if options.keep else []
            if options.n_best and len(doc):
                ranked = likeliest_trees(scores[None, : len(doc), : len(doc)], self.labels, nodes, options.n_best)
                n_best = [
                    {"tree": str(self.tree(doc, _with_given(rival, given))), "probability": rounded(share)}
                    for rival, share in ranked
                ]
            doc.tree = self.tree(doc, _with_given(nodes, given))
            doc.annotate("tree", None, [node.probability for node in doc.tree.nodes], n_best=n_best)

    def _whole_labels(self, given: list[Node]) -> list[Node]:
        marks, chains = Marks.for_keeping(self.labels.phrases), chains_of(given)
        return [Node(*node[:3]) for node in given if not is_open(chains[node[:2]], marks)]

    def tree(self, doc: Doc, nodes: list[Node]) -> Tree:
        return Tree(doc.forms, doc.column("xpos"), nodes, self.wrapper)

    def metrics(self, options: Options) -> BracketMetric:
        return BracketMetric(confusion=options.confusion, errors=options.errors)

    def view(self, doc: Doc) -> Tree | None:
        return doc.tree

    def add_outcomes(self, outcomes: Outcomes, gold: list[Doc], options: Options) -> None:
        for right, predicted in self.compare(gold, Options()):
            chains = chains_of(right.tree.nodes)
            known = [node for node in predicted.tree.nodes if not is_open(chains.get(node[:2], ()), options.marks)]
            are_right = (node.label in chains.get(node[:2], ()) for node in known)
            outcomes.add("phrases", (node.probability for node in known), are_right)

    def explanation(self, doc: Any, options: Options) -> list[dict[str, Any]]:
        """For each phrase, why it has its label and not the likeliest other."""
        batch = TaskBatch.of_all(data := self.encode([doc], options), options)
        self.annotate(batch, posterior := self.infer(batch))
        firsts, lasts = (end.reasons(self._word_features(data.corpus)) for end in (self.first, self.last))
        if self.embedded:
            of_states = partial(self.embedded.reasons, self._vectors(data.corpus))
            firsts, lasts = with_reasons(firsts, of_states(0)), with_reasons(lasts, of_states(1))
        positions, features = self.templates.span_features(data.corpus, batch.items)
        spans, labels = self.span.reasons(features), ["no phrase", *self.labels.names[1:]]
        parts, explanations = {(first, last): part for part, (_, first, last) in enumerate(positions.T.tolist())}, []
        for (first, last), chain in chains_of(doc.tree.nodes).items():
            groups = {"first word: ": firsts[first], "last word: ": lasts[last], "": spans[parts[first, last]]}
            names = [role + name for role, (group, _) in groups.items() for name in group]
            reasons = names, np.vstack([added for _, added in groups.values()])
            why = explained(labels, self.labels.nearest(chain), posterior.marginals("spans")[0, first, last], reasons)
            explanations.append({"word": " ".join(doc.forms[first : last + 1]), **why})
        return explanations

    def span_scores(self, docs: Sequence[Doc]) -> list[Floats]:
        """For a model built on this one: (n, n, L) for each sentence."""
        data = self.encode(list(docs), options := Options())

        def solve(items: Ints) -> Iterator[Floats]:
            scores = self.build(TaskBatch(data, items, options)).scores
            return (chart[:length, :length].copy() for chart, length in zip(scores, data.corpus.words.lengths[items]))

        return batches.map_by_size(solve, data.sizes, self.batch_cells)

    @property
    def user_features(self) -> UserFeatures:
        return self.function

    def summary(self) -> dict[str, Any]:
        features = sum(len(scorer.index) for scorer in (self.first, self.last, self.span))
        return {
            "labels": self.labels.phrases,
            "features": features,
            **self.user_features.describe(),
            **self.resources.describe(),
        }

    def check(self) -> None:
        if any(
            len(scorer.heads[0].labels) != len(self.labels) or scorer.heads[0].pooled
            for scorer in (self.first, self.last, self.span)
        ):
            raise ValueError("the weights are not those of the model's labels")
        if embedder := self.resources.embedder:
            (self.embedded or DenseScorer()).check(embedder.width, len(self.labels), len(self.labels))
        # Fails now, and not in the middle of a file, if a template asks for something unknown.
        self.templates.words.hashes(self.templates.encode([Doc(forms=["a"])], self.normalizer).words)


def _beside(sparse: Scoring, dense: Scoring, head: int, batch: Batch) -> list[TracedScores]:
    return [summed(*sparse(batch), dense(batch)[head])]


def _with_given(nodes: list[Node], given: list[Node]) -> list[Node]:
    """Given phrases keep their labels, also those that the model does not have."""
    if not given:
        return nodes
    spans = {node[:2] for node in given}
    return sorted(
        [*given, *(node for node in nodes if node[:2] not in spans)], key=lambda node: (node.first, -node.last)
    )

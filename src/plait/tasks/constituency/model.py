"""A constituency parser: a CRF over labelled spans, decoded by minimum risk."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import IO, Any, Self, TypeVar

import numpy as np

from plait.data.files import PathLike, source_name
from plait.data.streaming import chunks
from plait.data.treebanks.trees import BracketScorer, Node, Tree, Trees, read_trees
from plait.errors import InputError
from plait.factors.spans.span_tree import SpanTree
from plait.features.normalizer import Normalizer
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Floats, Ints
from plait.learning import batches
from plait.metrics.report import Report
from plait.store.model_file import ModelState
from plait.tasks.constituency.features import SPAN_TEMPLATES, WORD_TEMPLATES, SpanTemplates
from plait.tasks.constituency.labels import PhraseLabels
from plait.tasks.constituency.scorer import SpanScorer
from plait.tasks.model import OnProgress, TaskModel, check_words, default_training

_Result = TypeVar("_Result")

# A phrase is worth its probability less this. The best threshold for F1 is about half the F1 reached.
THRESHOLD = 0.35
_BATCH_CELLS = 4_000


class ConstituencyParser(TaskModel):
    """Parses tagged sentences into ordinary Penn trees, without traces or function tags."""

    task = "constituency"
    labels: PhraseLabels
    scorer: SpanScorer

    def __init__(self, **training: Any) -> None:
        super().__init__(**training)

    def fit(self, train: Trees, dev: Trees | None = None, progress: OnProgress = None) -> Self:
        trees = _read_gold(train, "train on")
        if not any(tree.nodes for tree in trees):
            raise InputError("the trees have no phrases to learn from", source_name(train))
        labels = PhraseLabels.fit(trees, self.labels.chains if self._continues else [()])
        return self._fit(trees, labels, None if dev is None else _read_gold(dev, "score"), progress)

    def _fit(
        self, trees: Sequence[Tree], labels: PhraseLabels, dev: Sequence[Tree] | None, progress: OnProgress
    ) -> Self:
        self.labels = labels
        if not self._continues:
            self.wrapper = Counter(tree.wrapper for tree in trees).most_common(1)[0][0]
            self.normalizer = Normalizer.fit([word for tree in trees for word in tree.words])
        templates = self.scorer.templates if self._continues else SpanTemplates(WORD_TEMPLATES, SPAN_TEMPLATES)
        corpus, gold = templates.encode(trees, self.normalizer), list(map(labels.spans, trees))
        scorer = SpanScorer.untrained(templates, corpus, gold, len(labels))
        self.scorer, self.is_trained = scorer.joined(self.scorer) if self._continues else scorer, True
        defaults = default_training(self._count_in(len(trees)), dev is not None, steps=1_000, fewest_epochs=3)
        training = self._settle_training(replace(defaults, batch_size=min(defaults.batch_size, 8), learning_rate=0.05))
        self.scorer.fit(corpus, gold, training, None if dev is None else lambda: self._score(dev)["f1"], progress)
        return self

    def predict(self, inputs: Trees) -> list[Tree]:
        """A tree for each sentence, from its words and tags alone. `str` of one is its brackets."""
        self._require_training()
        return [tree for chunk in self._stream(inputs) for tree in chunk]

    def graph(self, inputs: Trees) -> FactorGraph:
        """The graph whose marginals `predict` decodes, with an item for each sentence.

        Returns:
            A graph whose part "spans" is a `SpanTree` (B, n, n, L). In `labels`, a unary chain of phrases is one label,
            such as "S VP", and label 0 is "", for a span that is no phrase.

        Raises:
            InputError: as for `predict`, or there are no words.
        """
        self._require_training()
        sentences = list(read_trees(inputs, allow_tagged=True))
        check_words(sum(map(len, sentences)), inputs)
        corpus = self.scorer.templates.encode(sentences, self.normalizer)
        scores, _ = self.scorer.score(corpus, self.scorer.word_features(corpus), np.arange(len(sentences)))
        spans = SpanTree(scores, corpus.words.lengths)
        return FactorGraph(spans)._named({"spans": spans}, {"spans": self.labels.names})

    def evaluate(self, gold: Trees) -> Report:
        """Labelled precision, recall and F1, by EVALB's conventions."""
        self._require_training()
        return self._score(_read_gold(gold, "score"))

    def _examples_in(self, source: Any) -> list[Any]:
        return _read_gold(source, "train on")

    def _write_predictions(self, source: PathLike, out: IO[str]) -> None:
        for chunk in self._stream(source):
            out.writelines(f"{tree}\n" for tree in chunk)
            out.flush()

    def _drawable(self, source: PathLike) -> Iterator[Tree]:
        return (tree for chunk in self._stream(source) for tree in chunk if len(tree))

    def _stream(self, inputs: Trees) -> Iterator[list[Tree]]:
        parts = chunks(read_trees(inputs, allow_tagged=True), len, inputs)
        return (parsed for _, parsed in self._over(ConstituencyParser._parse, parts))

    def _map_scores(self, sentences: Sequence[Tree], use: Callable[[Floats, Ints], Iterable[_Result]]) -> list[_Result]:
        """Call `use` with the scores and lengths of each batch, and gather its results for the sentences."""
        corpus = self.scorer.templates.encode(sentences, self.normalizer)
        features, lengths = self.scorer.word_features(corpus), corpus.words.lengths

        def solve(chosen: Ints) -> Iterable[_Result]:
            return use(self.scorer.score(corpus, features, chosen)[0], lengths[chosen])

        return batches.map_by_size(solve, np.maximum(lengths, 1) ** 2, _BATCH_CELLS)

    def _parse(self, sentences: Sequence[Tree]) -> list[Tree]:
        def decode(scores: Floats, lengths: Ints) -> list[list[Node]]:
            return self.labels.decode(SpanTree(scores, lengths).marginals, lengths, THRESHOLD)

        return list(map(self._tree, sentences, self._map_scores(sentences, decode)))

    def _tree(self, sentence: Tree, nodes: list[Node]) -> Tree:
        return Tree(sentence.words, sentence.tags, nodes, self.wrapper)

    def _score(self, gold: Sequence[Tree]) -> Report:
        scorer = BracketScorer()
        for chunk, parsed in self._over(ConstituencyParser._parse, chunks(gold, len)):
            for predicted, tree in zip(parsed, chunk):
                scorer.add(predicted, tree)
        return scorer.report()

    def describe(self) -> dict[str, Any]:
        self._require_training()
        features = sum(map(len, self.scorer.indexes))
        return {
            "task": self.task,
            "labels": self.labels.phrases,
            "features": features,
            "training": asdict(self.training),
        }

    def _to_saved(self) -> ModelState:
        settings = {
            "chains": self.labels.chains,
            "wrapper": self.wrapper,
            "word_templates": self.scorer.templates.words.texts,
            "span_templates": self.scorer.templates.spans.texts,
            "training": asdict(self.training),
        }
        return ModelState(self.task, settings, self.scorer.arrays())

    @classmethod
    def _from_saved(cls, saved: ModelState) -> Self:
        model = cls(**saved.settings["training"])
        model.labels, model.wrapper = PhraseLabels(saved.settings["chains"]), saved.settings["wrapper"]
        if not isinstance(model.wrapper, str | None):
            raise ValueError("the outer bracket's label must be a string")
        model.scorer, model.is_trained = SpanScorer.from_saved(saved, len(model.labels)), True
        # Fails now, and not in the middle of a file, if a template asks for something unknown.
        model.scorer.templates.encode([Tree(["a"], ["A"])], model.normalizer)
        return model


def _read_gold(trees: Trees, purpose: str) -> list[Tree]:
    if not (gold := [tree for tree in read_trees(trees) if len(tree)]):
        raise InputError(f"there are no trees to {purpose}", source_name(trees))
    return gold

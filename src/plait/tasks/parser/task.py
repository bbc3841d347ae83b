"""What the parser and the pipeline share: a task whose graph holds a dependency tree, and that names its arcs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plait.data.doc import Doc
from plait.data.formats import read
from plait.data.marks import Marks
from plait.data.options import ReadOptions
from plait.data.treebanks.conllu import check_labels, given_heads
from plait.errors import InputError
from plait.features.weights import round_off
from plait.kernels import Bools, Ints
from plait.kernels.compiler.ahead import compile_ahead
from plait.learning import batches
from plait.learning.settings import Training
from plait.tasks.base import drills
from plait.tasks.base.batch import Encoded, Evidence, TaskBatch, TaskPosterior
from plait.tasks.base.options import MOST_STATES, Options
from plait.tasks.base.saving import require_shape
from plait.tasks.base.settings import learnt
from plait.tasks.base.task import Task
from plait.tasks.base.training import TrainingData, default_training, in_stage
from plait.tasks.calibration import Outcomes, rounded
from plait.tasks.parser import decoding
from plait.tasks.parser.gold import GoldTrees, reachable
from plait.tasks.parser.neural import NeuralScorer
from plait.tasks.parser.parts import consistent_arcs
from plait.tasks.parser.scorer import TreeScorer
from plait.tasks.parser.sentences import Sentences, column_of
from plait.tasks.parser.sparse import SparseScorer

ITERATIONS = 3


@dataclass
class TreeData(Encoded):
    """`given` has the head to keep for each word and root, or -1. Where those `cross`, no tree is projective."""

    sentences: Sentences
    given: Ints
    cross: Bools
    gold: GoldTrees | None = None


@dataclass(eq=False, kw_only=True)
class TreeTask(Task):
    """Its scorer is either `sparse` or `neural`."""

    output_format = "conllu"
    examples_are = "sentences with a HEAD"
    batch_cells = 50_000

    labels: list[str] = learnt([])
    # (2, labels): whether each may go on an arc from a word, and on one from the root.
    usage: np.ndarray = learnt(np.zeros((2, 0), dtype=bool))
    is_projective: bool = learnt(False)
    sparse: SparseScorer | None = learnt()
    neural: NeuralScorer | None = learnt()

    @property
    def scorer(self) -> TreeScorer:
        scorer = self.sparse or self.neural
        assert scorer
        return scorer

    def read_sentences(self, source: Any, options: Options, gold: bool, columns: Sequence[str]) -> Iterator[Doc]:
        """With "_" in these columns wherever a mark says that the label is not known."""
        unknown = set((Marks.for_keeping(self.labels) if options.keep else options.marks).unknown) - {"_", *self.labels}
        for doc in read(source, ReadOptions("dependencies", gold, options.keep, options.column)):
            for name in columns if unknown else ():
                doc.columns[name] = ["_" if label in unknown else label for label in doc.column(name)]
            yield doc

    def default_training(self, docs: TrainingData) -> Training:
        if self.encoding:
            return super().default_training(docs)
        defaults = default_training(self.examples, bool(docs.dev), steps=800, fewest_epochs=3, most_epochs=8)
        return replace(defaults, learning_rate=0.025)

    def train(self, docs: TrainingData) -> None:
        if docs.options.checkpoint is not None and not self.encoding:
            raise InputError("a checkpoint file is for a model with an encoder")
        self.learn(docs, self.initialize(docs), docs.progress if self.encoding else in_stage("arcs", docs.progress))
        if self.sparse:
            round_off(self.sparse.arcs.table)

    def add_labels(self, docs: TrainingData, fallback: str) -> None:
        """The `fallback` is the one label of a treebank that has none."""
        check_labels(docs, "deprel", self.labels)
        marks = docs.options.marks._replace(literal=self.labels)
        relations = {label for text in set(column_of(docs, "deprel")) for label in marks.options(text)}
        new = sorted(relations - {"_", *self.labels})
        if (count := len(self.labels) + len(new)) > MOST_STATES:
            raise InputError(f"{count:,} different relations, and the limit is {MOST_STATES:,}", docs.name)
        if self.neural and new:
            raise InputError(f"a trained model with an encoder cannot take a new label, such as {new[0]!r}")
        self.labels = [*self.labels, *new] or [fallback]

    def gold_data(self, docs: TrainingData, sentences: Sentences, projective: bool | None) -> TreeData:
        """Train what comes before the arcs, and encode the docs with their gold."""
        wanted = self.is_projective if self.is_trained else projective
        gold = GoldTrees.of(docs, sentences, self.labels, docs.options.marks, wanted)
        self.usage = gold.usage() | np.pad(self.usage, [(0, 0), (0, len(self.labels) - self.usage.shape[1])])
        self.usage[~self.usage.any(axis=1)] = True
        self.is_projective = gold.projective
        self._compile_ahead()
        self.scorer.prepare(gold, self.labels, self.examples, self.training.seed, docs.progress)
        return replace(
            self.tree_data(docs, sentences, keep=False), gold=gold, answers=int(np.count_nonzero(gold.heads >= 0))
        )

    def tree_data(self, docs: Sequence[Doc], sentences: Sentences, keep: bool) -> TreeData:
        given, cross = np.full(len(sentences.tags), -1), np.zeros(len(docs), dtype=bool)
        if keep and any("head" in doc.columns for doc in docs):
            given = np.array([head for doc in docs for head in (-1, *given_heads(doc))])
        if self.is_projective and given.max(initial=-1) >= 0:
            _, cross = reachable(sentences, given, projective=True)
        return TreeData(docs, (sentences.lengths + 1) ** 2, sentences, given, cross)

    def trainable(self) -> list[Any]:
        if not self.sparse:
            return [self.neural]
        return [self.sparse.arcs, *([self.sparse.embedded.arcs] if self.sparse.embedded else [])]

    def batches(self, encoded: Any) -> Sequence[Ints]:
        kinds = np.flatnonzero(~encoded.cross), np.flatnonzero(encoded.cross)
        return [items[group] for items in kinds for group in batches.by_size(encoded.sizes[items], self.batch_cells)]

    def build(self, batch: TaskBatch) -> Any:
        data, items = batch.encoded, batch.items
        if batch.is_training:
            return self.scorer.training_graph(data.gold, items)
        sentences, projective = data.sentences.select(items), self.is_projective and not data.cross[items].any()
        allowed = consistent_arcs(sentences.lengths, data.sentences.pad(data.given, items))
        return self.scorer.graph(sentences, projective, self.scorer.prune(sentences, projective, allowed))

    def observe(self, graph: Any, batch: TaskBatch) -> Evidence:
        """What is to be kept is in the graph already, since pruning must not lose it."""
        return graph.answers

    def annotate_trees(self, batch: TaskBatch, posterior: TaskPosterior, sentences: Sentences, keep: bool) -> None:
        """Relations are named from these `sentences`."""
        options, docs, tree = batch.options, batch.docs, posterior.graph["tree"]
        heads = decoding.best_heads(self.scorer, posterior, options.decode)
        given = batch.encoded.sentences.pad(batch.encoded.given, batch.items)
        probabilities = self.calibrations["arcs"](decoding.arc_marginals(posterior.result, tree, heads, given))
        kept = docs if keep else ()
        n_best = self._likeliest_trees(posterior, options.n_best, sentences, kept) if options.n_best else None
        for item, (doc, relations) in enumerate(zip(docs, self.name_arcs(sentences, heads, kept))):
            words = slice(1, len(doc) + 1)
            column = list(map(str, heads[item, words].tolist()))
            doc.annotate("head", column, probabilities[item, words].tolist(), n_best=n_best and n_best[item])
            doc.annotate("deprel", relations)

    def _likeliest_trees(
        self, posterior: TaskPosterior, count: int, sentences: Sentences, kept: Sequence[Doc]
    ) -> list[list[dict[str, Any]]]:
        """Under the scores that the tree factor is sent."""
        tree = posterior.structure("tree")
        heads, scores = tree.top_k(count)
        by_rank = [self.name_arcs(sentences, heads[:, rank], kept) for rank in range(count)]
        return [
            [
                {"heads": ranked[1 : length + 1].tolist(), "labels": relations[item], "probability": rounded(share)}
                for ranked, relations, share in zip(heads[item], by_rank, self.calibrations["trees"].ranking(shares))
                if (ranked[1 : length + 1] >= 0).all()
            ][: count if length else 1]
            for item, (length, shares) in enumerate(zip(tree.lengths, np.exp(scores - tree.log_partition[:, None])))
        ]

    def name_arcs(self, sentences: Sentences, heads: Ints, kept: Sequence[Doc] = ()) -> list[list[str]]:
        """The relations of padded trees. Any that the docs to be `kept` give stay, or limit the choice."""
        (item, head, word), traced = self.scorer.relation_scores(sentences, heads)
        scores, labels = np.where(self.usage[np.where(head == 0, 1, 0)], traced.scores, -np.inf), self.written_labels()
        names = np.full(heads.shape, "_", dtype=object)
        names[item, word] = np.array(labels, dtype=object)[scores.argmax(axis=1)]
        if any("deprel" in doc.columns for doc in kept):
            marks, given = Marks.for_keeping(set(self.labels) - {"_"}), [doc.column("deprel") for doc in kept]
            for arc, (sentence, dependent) in enumerate(zip(item.tolist(), word.tolist())):
                if choices := marks.options(given[sentence][dependent - 1]):
                    ratings = [scores[arc, labels.index(label)] if label in labels else -np.inf for label in choices]
                    names[sentence, dependent] = choices[ratings.index(max(ratings))]
        return [row[1 : length + 1] for row, length in zip(names.tolist(), sentences.lengths.tolist())]

    def written_labels(self) -> list[str]:
        return self.labels

    def check_held_out(self, outcomes: Outcomes, batch: TaskBatch) -> None:
        """From the sentences as training encoded them, since a pipeline's tagger has seen them all since."""
        docs, options = list(batch.encoded.docs), Options(n_best=1)
        for item in batch.items:
            docs[item] = self.without_gold(docs[item])
        encoded = replace(batch.encoded, docs=docs)
        for group in batches.by_size(encoded.sizes[batch.items], self.batch_cells):
            self.annotate(part := TaskBatch(encoded, batch.items[group], options), self.infer(part))
        for item, gold in zip(batch.items, batch.docs):
            self.add_sentence(outcomes, gold, docs[item])

    def add_sentence(self, outcomes: Outcomes, gold: Doc, predicted: Doc) -> None:
        """How its arcs and its likeliest tree turned out."""
        right, (probabilities, _, n_best) = gold.heads, predicted.predicted["head"]
        decoding.add_arcs(outcomes, probabilities, predicted.heads, right)
        if len(right) > 1 and -1 not in right and n_best:
            outcomes.add("trees", [n_best[0]["probability"]], [n_best[0]["heads"] == right])

    def inferred_alone(self, doc: Doc, options: Options) -> tuple[SparseScorer, Any, TaskPosterior]:
        """For an explanation: annotate one sentence, and give its encoding and its posterior."""
        if not self.sparse:
            raise InputError("a model with an encoder has no features to explain a prediction by")
        batch = TaskBatch.of_all(self.encode([doc], options), options)
        self.annotate(batch, posterior := self.infer(batch))
        return self.sparse, batch.encoded, posterior

    def summary(self) -> dict[str, Any]:
        encoder = {"encoder": self.encoding._asdict()} if self.encoding else {}
        extras = encoder | self.resources.describe() | self.user_features.describe()
        return {"projective": self.is_projective, "labels": self.labels, **extras}

    def _compile_ahead(self) -> None:
        wanted = drills.tree_sums, drills.best_trees, *([drills.loops] if self.scorer.is_second_order else [])
        compile_ahead(*((drill, self.is_projective) for drill in wanted))

    def check(self) -> None:
        if self.sparse and self.sparse.embedded:
            width = self.resources.embedder.width if self.resources.embedder else 0
            self.sparse.embedded.check(width, len(self.labels))
        require_shape(self.usage, 2, len(self.labels))
        named = (
            self.neural.outputs("labels") if self.neural else self.sparse and len(self.sparse.labeller.heads[0].labels)
        )
        if named != len(self.labels) or self.usage.dtype != bool or bool(self.neural) != bool(self.encoding):
            raise ValueError("the scorer is not that of the model's labels")
        self._compile_ahead()

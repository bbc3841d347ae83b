"""Joint parsing and alignment by structured mean field."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plait.data.doc import Doc
from plait.data.parallel.pair import DocPair, Link
from plait.data.tree import Tree
from plait.errors import InputError, warn
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Inference
from plait.learning.settings import OnProgress, Training
from plait.metrics.links import TreePairMetric
from plait.tasks.aligner.bispans import MOST_WORDS
from plait.tasks.aligner.graph import within
from plait.tasks.base.batch import Evidence, TaskBatch, TaskGraph, TaskPosterior
from plait.tasks.base.options import Options
from plait.tasks.base.settings import learnt
from plait.tasks.base.training import TrainingData
from plait.tasks.calibration import Outcomes
from plait.tasks.constituency.labels import PhraseLabels, gold_labels
from plait.tasks.constituency.model import THRESHOLD, ConstituencyParser
from plait.tasks.folds import jackknifed
from plait.tasks.joint.graph import infer, joint_graph
from plait.tasks.joint.parts import Parts
from plait.tasks.links import link_states
from plait.tasks.settings import JointSettings
from plait.tasks.stacking import SIDES, StackedPairs, StackedTask, padded, sentences_of

_LINK_THRESHOLD = 0.3


class JointParse(NamedTuple):
    source: Tree
    target: Tree
    links: list[Link]

    def to_svg(self) -> str:
        return self.target.to_svg()


@dataclass(eq=False)
class JointModel(JointSettings, StackedTask):
    """One model over a source tree, an ITG alignment and a target tree.

    `fit` first trains each part that it is not given. One that it is should not have seen the answers of `train`.
    Its `text` and `encoder` are for an aligner that is trained here, as for `Aligner`.

    Its `graph` has the `SpanTree`s "source" and "target", whose `labels` are as for `ConstituencyParser`, and the
    `Booleans` "links" (B, n, m). An empty row has no item.

    Args:
        inference: "mean-field", or "independent" for the same model without the factors across its three parts.
    """

    source_parser: ConstituencyParser = learnt()
    target_parser: ConstituencyParser = learnt()

    layer = output_format = "tree pairs"
    main_measures = ("parsing_f1",)
    parser_class, tag_column, folds, calibration_pairs = ConstituencyParser, "xpos", 5, 100

    def read(self, source: Any, options: Options, gold: bool = False) -> Iterator[DocPair]:
        pairs, long = super().read(source, options, gold), []
        for pair in self.with_links(filter(None, pairs), source) if gold else pairs:
            if max(map(len, pair.sides)) > MOST_WORDS:
                long.append(pair.location)
            yield pair
        if long:
            fault = (
                f"pairs with a side of more than {MOST_WORDS} words: {len(long):,}, the first on line {long[0].line}"
            )
            warn(InputError(f"{fault}; their ITG keeps to the aligner's own best guess", long[0].name))

    def without_gold(self, pair: DocPair) -> DocPair:
        source, target = (side.replace(tree=Tree(side.forms, side.column("xpos"))) for side in pair.sides)
        return DocPair(source, target, location=pair.location)

    # The parts.

    def has_tree(self, sentence: Doc) -> bool:
        return True

    def opinions_of(self, parser: ConstituencyParser, sentences: list[Doc]) -> list[Floats]:
        return parser.span_scores(sentences)

    def fit_parser(self, side: int, docs: TrainingData, folds: Ints) -> tuple[ConstituencyParser, list[Floats]]:
        sentences = sentences_of(docs, side)
        labels = PhraseLabels.fit([sentence.tree or Tree() for sentence in sentences])

        def fit(_: int, seen: Ints, progress: OnProgress) -> ConstituencyParser:
            parser = ConstituencyParser(seed=self.training.seed)
            return parser.fit_with_labels([sentences[at] for at in seen], labels, progress)

        def score(parser: ConstituencyParser, unseen: Ints) -> list[Floats]:
            return parser.span_scores([sentences[at] for at in unseen])

        return jackknifed(folds, fit, score, f"{SIDES[side]} parser", docs.progress)

    # Training.

    def default_training(self, docs: TrainingData) -> Training:
        return Training(epochs=4 if docs.dev else 2, batch_size=2, learning_rate=0.025, l2=1.0)

    def initialize(self, docs: TrainingData) -> StackedPairs:
        if len(docs) < self.folds and not self.is_trained:
            raise InputError(f"training needs at least {self.folds} pairs", docs.name)
        encoded = super().initialize(docs)
        held = sum(np.count_nonzero(_held_links(*pair) == 1) for pair in zip(docs, encoded.opinions))
        if held < (sure := sum(len(pair.sure) for pair in docs)):
            fault = f"{sure - held:,} of {sure:,} sure links are not one-to-one, or fit no ITG"
            warn(InputError(f"{fault}; the joint model trains without them"))
        return encoded

    def dev_figure(self, report: dict[str, Any]) -> float:
        return (report["parsing_f1"] + report["links_f1"]) / 2

    def add_outcome(self, outcomes: Outcomes, gold: DocPair, predicted: DocPair) -> None:
        """The phrases of each side are a kind of answer too."""
        super().add_outcome(outcomes, gold, predicted)
        for name, right, tree in zip(SIDES, self.view(gold)[:2], self.view(predicted)[:2]):
            phrases = {node[:3] for node in right.nodes}
            outcomes.add(name, (node.probability for node in tree.nodes), (node[:3] in phrases for node in tree.nodes))

    # The model.

    def build(self, batch: TaskBatch) -> TaskGraph:
        parts = []
        for pair, item in zip(batch.docs, batch.items):
            opinions = batch.encoded.opinions[item]
            given = [_held_links(pair, opinions) == 1] if batch.is_training or batch.options.keep else []
            parts.append(Parts.of(pair, opinions[:2], opinions.links, self.inference != "independent", *given))
        graph = joint_graph(self.weights, parts)
        graph.labels = {side: parser.labels.names for side, parser in zip(SIDES, self.parsers)}
        return graph

    def observe(self, graph: TaskGraph, batch: TaskBatch) -> Evidence:
        """Gold rules out all else. Links and phrases that are to be kept rule out only what cannot go with them."""
        links = [_held_links(pair, batch.encoded.opinions[item]) for pair, item in zip(batch.docs, batch.items)]
        states = padded(links, 0)
        evidence: dict[Any, Ints] = {graph.factors[0]: states if batch.is_training else np.where(states == 1, 1, -1)}
        for side, parser in enumerate(self.parsers):
            spans = graph[SIDES[side]].variables
            phrases = [parser.labels.spans(sentence.tree) for sentence in sentences_of(batch.docs, side)]
            labels = gold_labels(phrases, spans.shape[1])[..., None]
            # Ruling out every other labelled span leaves only the ways to binarise the given tree.
            is_open = labels == np.arange(spans.shape[-1])
            evidence[spans] = np.where(is_open if batch.is_training else is_open | (labels == 0), -1, 0)
        return evidence

    def algorithm(self) -> Inference:
        return infer

    def annotate(self, batch: TaskBatch, posterior: TaskPosterior) -> None:
        chosen = posterior.result.decode(posterior.graph.factors[0], _LINK_THRESHOLD) == 1
        self.annotate_links(batch, posterior.marginals("links").copy(), chosen)
        for side, (name, parser) in enumerate(zip(SIDES, self.parsers)):
            phrases = parser.labels.decode(posterior.marginals(name), posterior.graph[name].lengths, THRESHOLD)
            for sentence, nodes in zip(sentences_of(batch.docs, side), phrases):
                probabilities = self.calibrations[name]([min(node.probability, 1 - 1e-9) for node in nodes]).tolist()
                sentence.tree = parser.tree(
                    sentence, [node._replace(probability=p) for node, p in zip(nodes, probabilities)]
                )
                sentence.annotate("tree", None, probabilities)

    def metrics(self, options: Options) -> TreePairMetric:
        return TreePairMetric(options.confusion, options.errors)

    def view(self, pair: DocPair) -> JointParse:
        return JointParse(pair.source.tree or Tree(), pair.target.tree or Tree(), pair.links)


def _held_links(pair: DocPair, opinions: Any) -> Ints:
    """The states of its links, without the sure ones that no ITG can hold."""
    return within("itg", link_states([pair], opinions.links.shape), opinions.links[None])[0]

"""A strong parser teaches a weak one through the links between a sentence and its translation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plait.data.doc import Doc
from plait.data.files import PathLike, source_name, writing
from plait.data.options import WriteOptions
from plait.data.parallel.links import write_links
from plait.data.parallel.pair import Alignment, DocPair
from plait.data.treebanks.conllu import given_heads
from plait.data.views import Parse
from plait.errors import InputError
from plait.features.weights import zeros
from plait.kernels import Ints
from plait.learning.likelihood import Inference
from plait.learning.settings import Training
from plait.metrics.links import DependencyPairMetric
from plait.tasks.base.batch import Encoded, Evidence, TaskBatch, TaskGraph, TaskPosterior
from plait.tasks.base.explanation import explained
from plait.tasks.base.options import Options
from plait.tasks.base.ranking import product_of_probabilities
from plait.tasks.base.settings import learnt
from plait.tasks.base.training import TrainingData, engine
from plait.tasks.bilingual.beliefs import Beliefs, TreeBeliefs
from plait.tasks.bilingual.graph import FLOOR, Design, bilingual_graph
from plait.tasks.bilingual.parsers import beliefs_of, delexicalised, fit_parser, mirrored, with_tree
from plait.tasks.calibration import Calibration, Outcomes, Platt
from plait.tasks.folds import NEVER, dealt
from plait.tasks.links import WITHOUT_GOLD, link_states
from plait.tasks.parser import Parser
from plait.tasks.parser.decoding import add_arcs, arc_marginals
from plait.tasks.parser.gold import nearest_trees
from plait.tasks.settings import BilingualSettings
from plait.tasks.stacking import BITS, SIDES, StackedPairs, StackedTask, padded, sentences_of

_ITERATIONS = 3
_LINK_THRESHOLD = 0.4
# Beside real trees, the target parser learns from the heads that have this probability, and sums over the others.
_CONFIDENT = 0.7
# Of self-training: with some target trees, and with none.
_ROUNDS, _ROUNDS_WITHOUT_TREES = 1, 4
# With no target trees there is nothing to hold out. This map of arcs is fitted to the dev trees of three languages.
_WITHOUT_TREES = Platt(slope=0.3, bias=-0.5)


class BilingualParse(NamedTuple):
    target: Parse
    alignment: Alignment
    source_heads: list[int]

    def to_svg(self) -> str:
        return self.target.to_svg()


@dataclass(eq=False)
class BilingualParser(BilingualSettings, StackedTask):
    """One model over a source tree, the links, and a target tree.

    Its methods take the source sentences, and the others as `target_text`. On either side, trees may be partial or
    absent. `links` are a file, or each pair's links; a pair with none counts as not yet aligned. Its `graph` has the
    `DependencyTree`s "source" and "target", and the `Booleans` "links" (B, n, m).

    Args:
        inference: "bp", "mean-field", or "independent" for the same model without the factors across its parts.
        encoder: for the aligner, as for `Aligner`.

    Attributes:
        target_parser: a plain `Parser`, which needs no translation. It has also learnt from the joint model's trees.
    """

    source_parser: Parser = learnt()
    target_parser: Parser = learnt()

    layer, output_format, batch_cells, main_measures = "dependency pairs", "target conllu", 20_000, ("las",)
    parser_class, tag_column, folds, roots, calibration_pairs = Parser, "upos", 3, 1, 200

    def read(self, source: Any, options: Options, gold: bool = False) -> Any:
        pairs = super().read(source, options, gold)
        if gold and not self.have_trees(pairs := list(filter(None, pairs))).any():
            raise InputError("there are no sentences with a HEAD to score", source_name(options.target_text))
        return pairs

    def read_training(self, source: Any, options: Options) -> list[DocPair]:
        return list(filter(None, super().read(source, options, gold=True)))

    def read_dev(self, source: Any, options: Options) -> list[DocPair]:
        if options.dev_target_text is None:
            raise InputError("dev data needs both sides: give --dev with --dev-target-text")
        return self.read(source, Options(target_text=options.dev_target_text), gold=True)

    def without_gold(self, pair: DocPair) -> DocPair:
        source, target = (side.without("head", "deprel") for side in pair.sides)
        return DocPair(source, target, location=pair.location)

    # The parts.

    def has_tree(self, sentence: Doc) -> bool:
        return max(sentence.heads) >= 0

    def opinions_of(self, parser: Parser, sentences: list[Doc]) -> list[TreeBeliefs]:
        parser.warn_of_empty_fields(sentences)
        return beliefs_of(parser, sentences)

    def fit_parser(self, side: int, docs: TrainingData, folds: Ints) -> tuple[Parser, list[TreeBeliefs]]:
        if self.have_trees(docs, side).any():
            return fit_parser(
                sentences_of(docs, side), folds, self.training.seed, f"{SIDES[side]} parser", docs.progress
            )
        if side == 0:
            raise InputError(
                "there are no trees to train the source parser on; give them, or --source-parser", docs.name
            )
        # With no target trees, a parser of the source's tags alone makes the first guess.
        has_tags = any(tag != "_" for pair in docs for tag in pair.target.column("upos"))
        parsed = self.source_parser.process([pair.source.without("head", "deprel") for pair in docs], Options())
        trees = [with_tree(delexicalised(tree, has_tags), tree.heads, tree.column("deprel")) for tree in parsed]
        # The target's word order is unknown, so the first guess must not be sure of the source's.
        trees[::3] = map(mirrored, trees[::3])
        how = self.training.seed, "delexicalised parser", docs.progress, self.source_parser
        parser, _ = fit_parser(trees, np.full(len(trees), NEVER), *how)
        return parser, beliefs_of(parser, [delexicalised(pair.target) for pair in docs])

    # Training.

    def default_training(self, docs: TrainingData) -> Training:
        if docs.options.dev_target_text is not None and not docs.dev:
            raise InputError("dev data needs both sides: give --dev with --dev-target-text")
        epochs = min(max(500 // max(int(self.have_trees(docs).sum()), 1), 2), 5)
        return Training(epochs=epochs, batch_size=4, learning_rate=0.1, l2=1.0)

    def fit_together(self, docs: TrainingData, encoded: StackedPairs) -> StackedPairs:
        """Then the target parser is trained again, with the joint model's heads wherever the data has none."""
        super().fit_together(docs, encoded)
        have_trees = self.have_trees(docs)
        folds = np.where(have_trees, dealt(have_trees, self.folds), dealt(~have_trees, self.folds))
        rounds = _ROUNDS if have_trees.any() else _ROUNDS_WITHOUT_TREES
        for _ in range(rounds if any(-1 in pair.target.heads for pair in docs) else 0):
            how = self.training.seed, "target parser, again", docs.progress, self.target_parser
            self.target_parser, of_target = fit_parser(self.sentences_to_learn(encoded, 1), folds, *how)
            encoded.opinions = [old._replace(target=new) for old, new in zip(encoded.opinions, of_target)]
            self.weights = zeros(2**BITS)
            self.fit_joint(docs, encoded, "joint, again")
        return encoded

    def sentences_to_learn(self, encoded: StackedPairs, side: int) -> list[Doc]:
        """The target's gaps are filled by the joint model."""
        if side == 0:
            return super().sentences_to_learn(encoded, side)
        sentences = sentences_of(encoded.docs, side)
        if not len(gaps := np.flatnonzero([-1 in sentence.heads for sentence in sentences])):
            return sentences
        incomplete, knows_trees = encoded.among(gaps), self.is_trained or self.have_trees(encoded.docs).any()
        incomplete.docs = [DocPair(pair.source.without("head"), pair.target.replace()) for pair in incomplete.docs]
        guesses = sentences_of(self.decode(incomplete.docs, incomplete, Options(keep=True)), side)
        named = [guess.column("deprel") for guess in guesses]
        if not knows_trees:
            named = self.target_parser.relations(list(map(delexicalised, guesses)), [guess.heads for guess in guesses])
        for at, guess, relations in zip(gaps, guesses, named):
            marginals = guess.probabilities("head")
            least = min(_CONFIDENT, max(marginals)) if knows_trees else 0.0
            heads = [head if marginal >= least else -1 for head, marginal in zip(guess.heads, marginals)]
            sentences[at] = with_tree(sentences[at], heads, relations)
        return sentences

    def dev_figure(self, report: dict[str, Any]) -> float:
        """Relations are named afterwards, by the target parser alone."""
        return report["uas"]

    def add_outcome(self, outcomes: Outcomes, gold: DocPair, predicted: DocPair) -> None:
        super().add_outcome(outcomes, gold, predicted)
        add_arcs(outcomes, predicted.target.probabilities("head"), predicted.target.heads, gold.target.heads)

    def calibrate(self, docs: TrainingData, encoded: StackedPairs) -> None:
        """The target parser is calibrated too, for use by itself. Fixed maps stand in where there is no gold."""
        super().calibrate(docs, encoded)
        stand_ins = {"links": WITHOUT_GOLD} | ({} if docs.dev else {"arcs": _WITHOUT_TREES})
        self.calibrations, outcomes = Calibration(stand_ins | self.calibrations), Outcomes()
        for pair, opinions in zip(docs, encoded.opinions):
            arcs = opinions.target.arcs[:, 1:]
            add_arcs(outcomes, arcs.max(axis=0).tolist(), arcs.argmax(axis=0).tolist(), pair.target.heads)
        self.target_parser.calibrations = Calibration.fit(outcomes) or Calibration(arcs=_WITHOUT_TREES)

    # The model.

    def encode(self, docs: list[DocPair], options: Options) -> StackedPairs:
        """A pair whose kept arcs cross gets a batch to itself, in which they may."""
        encoded = super().encode(docs, options)
        for item, pair in enumerate(encoded.docs if options.keep else ()):
            if _cross(list(map(given_heads, pair.sides))):
                encoded.sizes[item] = max(encoded.sizes[item], self.batch_cells)
        return encoded

    def build(self, batch: TaskBatch) -> TaskGraph:
        source, target = (
            parser.is_projective
            and not (batch.options.keep and _cross([doc.heads for doc in sentences_of(batch.docs, side)]))
            for side, parser in enumerate(self.parsers)
        )
        design = Design(self.inference != "independent", (source, target), self.aligner.weights is not None)
        return bilingual_graph(Beliefs.of([batch.encoded.opinions[item] for item in batch.items]), self.weights, design)

    def observe(self, graph: TaskGraph, batch: TaskBatch) -> Evidence:
        """Known heads are changed as little as it takes for this kind of tree to hold them."""
        evidence: dict[Any, Ints] = {}
        if batch.is_training:
            links: Any = graph.factors[0]
            evidence[links] = np.ones(links.shape, dtype=np.int64)
            evidence[links][:, 1:, 1:] = link_states(batch.docs, graph["links"].shape[1:])
        for side, tree in enumerate(graph[name] for name in SIDES):
            if (known := _with_roots([sentence.heads for sentence in sentences_of(batch.docs, side)])).max() >= 0:
                evidence[tree] = np.where(known >= 0, nearest_trees(known, tree.lengths, tree.projective), -1)
        return evidence

    def algorithm(self) -> Inference:
        return engine("bp" if self.inference == "bp" else "mean-field", _ITERATIONS)

    def annotate(self, batch: TaskBatch, posterior: TaskPosterior) -> None:
        marginals, of_source, heads = posterior.marginals("links").copy(), *map(posterior.decode, SIDES)
        self.annotate_links(batch, marginals, marginals > _LINK_THRESHOLD)
        given = _with_roots([pair.target.heads for pair in batch.docs]) if batch.options.keep else -1
        probabilities = self.calibrations["arcs"](
            arc_marginals(posterior.result, posterior.graph["target"], heads, given)
        )
        for item, pair in enumerate(batch.docs):
            source, target = (slice(1, len(side) + 1) for side in pair.sides)
            for side in pair.sides:
                rows = zip(side.column("head"), side.column("deprel"))
                side.annotate("deprel", [label if batch.options.keep and head != "_" else "_" for head, label in rows])
            pair.source.annotate("head", list(map(str, of_source[item, source].tolist())))
            pair.target.annotate(
                "head", list(map(str, heads[item, target].tolist())), probabilities[item, target].tolist()
            )

    def finish(self, docs: list[DocPair], encoded: Encoded, options: Options) -> None:
        super().finish(docs, encoded, options)
        targets = sentences_of(encoded.docs, 1)
        named = self.target_parser.relations(targets, [target.heads for target in targets]) if targets else []
        for target, relations in zip(targets, named):
            kept = zip(target.column("deprel"), relations)
            target.annotate("deprel", [relation if given == "_" else given for given, relation in kept])

    def metrics(self, options: Options) -> DependencyPairMetric:
        return DependencyPairMetric(options.confusion, options.errors)

    # Using it.

    def has_answer(self, pair: DocPair) -> bool:
        return bool(pair)

    def view(self, pair: DocPair) -> BilingualParse:
        return BilingualParse(Parse(pair.target), Alignment.of(pair), pair.source.heads)

    def to_write(self, source: PathLike, options: Options) -> Iterator[list[DocPair]]:
        if options.links_out is None:
            yield from super().to_write(source, options)
            return
        with writing(options.links_out) as out:
            for pairs in super().to_write(source, options):
                out.writelines(write_links(filter(None, pairs), WriteOptions(options.probabilities)))
                yield pairs

    def certainty(self, pair: DocPair) -> float:
        return product_of_probabilities(pair.target)

    def explanation(self, pair: DocPair, options: Options) -> list[dict[str, Any]]:
        """For each word of the target, how much of its head's lead is the parser's, and how much the translation's."""
        batch = TaskBatch.of_all(self.encode([pair], options), options)
        self.annotate(batch, posterior := self.infer(batch))
        joint, alone = posterior.marginals("target")[0], np.log(batch.encoded.opinions[0].target.arcs + FLOOR)
        names, explanations = ["the root", *(f"{word.form} ({word.id})" for word in pair.target.words)], []
        for word in pair.target.words:
            added = np.stack([alone[:, word.id], np.log(joint[:, word.id] + FLOOR) - alone[:, word.id]])
            reasons = ["the target parser alone", "the translation, and the joint weights"], added
            explanations.append({"word": word.form, **explained(names, word.head, joint[:, word.id], reasons)})
        return explanations


def _with_roots(heads: Sequence[list[int]]) -> Ints:
    return padded([np.array([-1, *of_words]) for of_words in heads], -1)


def _cross(heads: Sequence[list[int]]) -> bool:
    """Whether the known heads of any of these sentences fit no projective tree."""
    known = _with_roots(heads)
    return bool(((known >= 0) & (nearest_trees(known, np.array(list(map(len, heads))), True) != known)).any())

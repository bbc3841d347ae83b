"""Tags and tree as one graph.

    p(tags, tree) ∝ Chain(tags) · Tree(arcs) · ∏_{arcs h → d that are on} exp( s(h, d, tag_h, tag_d) - s(h, d) )

s(h, d) is the arc's score in the tree, which takes each word's likeliest tag for granted. So an arc needs a factor only
if one of its ends has another candidate.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plait.factors.chain import Chain
from plait.factors.table import Table
from plait.features.parts import PartTemplates
from plait.features.weights import zeros
from plait.features.words import Words
from plait.graph.posterior import Posterior
from plait.graph.variables import Variables
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Derived, Source, TracedScores, scattered
from plait.learning.weights import Weights
from plait.tasks.base.batch import TaskGraph
from plait.tasks.parser.neural import NeuralScorer
from plait.tasks.parser.scorer import TreeGraph
from plait.tasks.parser.sentences import Sentences
from plait.tasks.parser.sparse import SparseScorer
from plait.tasks.pipeline.lattice import STANDING, Lattice, likeliest
from plait.tasks.pipeline.tagger import CascadeTagger
from plait.tasks.pipeline.tags import TagAttributes, Tags

CANDIDATES = 3
# They let training weigh the tagger against the tree.
_STANDING_TEMPLATES = ["x.rank x.odds", "x.odds", "x.rank", "x.rank d.tag"]
# Of a network's tags, those within this of the best are candidates.
_LOG_RATIO = 4.0
# With a network, an arc has a factor with the tags if the tree alone gives it this probability.
_PLAUSIBLE = 0.01


@dataclass(eq=False, kw_only=True)
class JointGraph(TaskGraph):
    """`tagged` gives the batch's sentences under a choice of candidates (B, n + 1), to name the relations from."""

    answers: dict[Any, Any]
    lattice: Lattice
    chain: Chain
    tagged: Callable[[Ints], Sentences]

    @classmethod
    def of(cls, trees: TreeGraph, lattice: Lattice, tagged: Callable[[Ints], Sentences]) -> "JointGraph":
        chain = lattice.chain(trees.sentences.lengths)
        arguments = trees.parts, list(trees.sources), [*trees.factors, chain]
        return cls(*arguments, answers=trees.answers, lattice=lattice, chain=chain, tagged=tagged)

    def add(self, source: Source, *factors: Any) -> None:
        self.sources, self.factors = [*self.sources, source], [*self.factors, *factors]

    def couple(self, offered: Ints, score: Callable[..., Derived], with_likeliest: bool) -> None:
        """Give a factor to those of the `offered` arcs (3, P) that have an ambiguous end.

        `score` takes, for each pair of candidates: its arc's number, and the places of both in the lattice.
        """
        tags, variables, is_open = self.lattice.tags, self.chain.variables, self.lattice.is_ambiguous
        arcs = np.flatnonzero(is_open[offered[0], offered[1]] | is_open[offered[0], offered[2]])
        if not len(arcs):
            return
        item, h, d = offered[:, arcs]
        live = (tags[item, h, :, None] >= 0) & (tags[item, d, None] >= 0)
        live[:, 0, 0] = with_likeliest
        row, of_head, of_word = np.nonzero(live)
        scores = score(arcs[row], (item[row], h[row], of_head), (item[row], d[row], of_word))
        tables = np.zeros((len(arcs), 2, variables.states, variables.states))
        source = scattered(scores, (row, np.ones_like(row), of_head, of_word), tables)
        table = Table(tables, self["tree"].variables[item, h, d], variables[item, h], variables[item, d])
        self.add((source, table), table)

    def decode_tags(self, q: Posterior, upos: Ints) -> tuple[Ints, Floats]:
        """(B, n + 1): the likeliest candidate with the likeliest UPOS, and the probability of that UPOS."""
        marginals, kinds = q.marginals(self.chain), upos[self.lattice.tags]
        shares = np.einsum("btc,btcd->btd", marginals, kinds[..., None] == kinds[..., None, :])
        shares[self.lattice.tags < 0] = 0.0
        chosen = np.where(shares >= shares.max(axis=2, keepdims=True) - 1e-9, marginals, -1.0).argmax(axis=2)
        return chosen, np.take_along_axis(shares, chosen[..., None], axis=2)[..., 0]


class Coupler(ABC):
    """Adds the tags to a parser's graph."""

    @abstractmethod
    def read(self, words: Words, given: Ints) -> tuple[Sentences, Any]:
        """The sentences for the parser, and for `join` all that is known of each word's and root's tag."""

    @abstractmethod
    def join(self, trees: TreeGraph, known: Any, places: Ints, gold: Ints | None) -> JointGraph:
        """`places` (B, n + 1) pick the batch from what is `known`. In training, `gold` are its whole tags."""


class SparseCoupler(Coupler):
    """An arc's features are the parser's, with a candidate's tags at each end."""

    def __init__(self, tagger: CascadeTagger, scorer: SparseScorer, is_joint: bool) -> None:
        self.tagger, self.scorer, self.candidates = tagger, scorer, CANDIDATES if is_joint else 1
        self.attributes = TagAttributes(tagger.tags, scorer.attributes)
        self._of_standing = PartTemplates(_STANDING_TEMPLATES, "d", scorer.attributes, {"x": STANDING})

    def read(self, words: Words, given: Ints) -> tuple[Sentences, Lattice]:
        return self.with_proposals(words, self.tagger.propose(words, given))

    def with_proposals(self, words: Words, proposed: Lattice) -> tuple[Sentences, Lattice]:
        lattice = self.tagger.rescore(rooted := self.tagger.rooted(words), proposed, self.candidates)
        sentences = self.attributes.encode(rooted, lattice.tags[:, 0])
        return self.scorer.with_vectors(sentences, words, self.tagger.proposer.resources), lattice

    def join(self, trees: TreeGraph, known: Lattice, places: Ints, gold: Ints | None) -> JointGraph:
        batch, lattice, table = trees.sentences, known.at(places), self.scorer.arcs
        attributes, rows = self.attributes.of_candidates(batch, lattice)

        def tagged(chosen: Ints) -> Sentences:
            settled = np.take_along_axis(rows, chosen[..., None], axis=2)[..., 0][places >= 0]
            return replace(batch, attributes=attributes[settled])

        def gain(arcs: Ints, heads: tuple[Ints, ...], words: tuple[Ints, ...]) -> Derived:
            roles = np.column_stack([rows[heads], rows[words], trees.roles[arcs, 2:]])
            others = self.scorer.score("arcs", replace(batch, attributes=attributes), trees.positions, roles)

            def pull_back(gradient: Floats) -> list[tuple[TracedScores, Floats]]:
                return [(others, gradient), (trees.arc_scores, -1.0 * np.bincount(arcs, gradient, len(trees.roles)))]

            return Derived(others.scores - trees.arc_scores.scores[arcs], pull_back)

        rivals = np.nonzero((lattice.tags >= 0) & lattice.is_ambiguous[..., None])
        roles = np.stack([rows[rivals], lattice.standing[rivals]], axis=1)
        standing = scattered(self._of_standing.scores(table, attributes, roles), rivals, lattice.scores)
        graph = JointGraph.of(trees, lattice, tagged)
        graph.add((standing, graph.chain))
        graph.couple(trees.positions, gain, with_likeliest=False)
        return graph


class NeuralCoupler(Coupler):
    """The parser's network scores the tags. Two tables over UPOS score neighbours, and the ends of an arc."""

    def __init__(self, tags: Tags, scorer: NeuralScorer, tables: dict[str, Weights], is_joint: bool) -> None:
        self.tags, self.scorer, self.tables, self.is_joint = tags, scorer, tables, is_joint

    @staticmethod
    def untrained_tables(tags: Tags) -> dict[str, Weights]:
        size = len(tags.upos_names) + 1
        return {"steps": zeros(size, size), "ends": zeros(2 * size, size)}

    def read(self, words: Words, given: Ints) -> tuple[Sentences, Ints]:
        return Sentences.for_encoder(words), np.insert(given, words.starts, -1, axis=0)

    def join(self, trees: TreeGraph, known: Ints, places: Ints, gold: Ints | None) -> JointGraph:
        is_word = (places >= 0) & (np.arange(places.shape[1]) > 0)
        scores = self.tags.scores(self.scorer.score("tags", trees.sentences, np.argwhere(is_word).T))
        evidence = self.tags.evidence(known[places[is_word]])
        lattice = Lattice.of(~is_word, *likeliest(scores.scores + evidence, CANDIDATES, _LOG_RATIO), len(self.tags))
        upos = self.tags.upos[lattice.tags]
        steps = _entries(self.tables["steps"], upos[:, :-1, :, None], upos[:, 1:, None])
        lattice.steps[:, 1:] = steps.scores

        def of_ends(_: Ints, heads: tuple[Ints, ...], words: tuple[Ints, ...]) -> Derived:
            return _entries(self.tables["ends"], 2 * upos[heads] + np.where(heads[1] < words[1], 1, 0), upos[words])

        graph = JointGraph.of(trees, lattice, lambda _: trees.sentences)
        graph.add((steps, graph.chain, "transition"))
        if self.is_joint:
            graph.couple(np.argwhere(trees["tree"].marginals > _PLAUSIBLE).T, of_ends, with_likeliest=True)
        if gold is not None:
            # The network learns the tags among all of them, and not among its own candidates.
            by_word = scattered(scores, np.nonzero(is_word), np.zeros((*gold.shape, len(self.tags))))
            whole = Variables(by_word.scores, is_word & (gold >= 0))
            graph.add((by_word, whole), whole)
            graph.answers[whole] = np.where(is_word, gold, -1)
        return graph


def _entries(table: Weights, rows: Ints, columns: Ints) -> Derived:
    places = rows * table.values.shape[1] + columns

    def pull_back(gradient: Floats) -> list[tuple[TracedScores, Floats]]:
        return [(table.whole(), np.bincount(places.ravel(), gradient.ravel(), table.values.size).astype(np.float64))]

    return Derived(table.values.reshape(-1)[places], pull_back)

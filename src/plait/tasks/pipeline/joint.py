"""Tags and tree as one graph.

    p(tags, tree) ∝ Chain(tags) · Tree(arcs) · ∏_{arcs h → d that are on} exp( s(h, d, tag_h, tag_d) - s(h, d) )

s(h, d) is the arc's score in the tree, which takes each word's likeliest tag for granted. So an arc needs a factor only
if one of its ends has another candidate.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from plait.factors.chain import Chain
from plait.factors.dependency_tree import DependencyTree
from plait.factors.table import Table
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Posterior
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Derived, Source
from plait.tasks.parser.decoding import arc_marginals, open_to_doubt
from plait.tasks.pipeline.lattice import Lattice


class Gold(NamedTuple):
    """Each has an entry for each root and word, and -1 where it is unknown."""

    tags: Ints
    heads: Ints
    relations: Ints


class TaggedArcs(NamedTuple):
    """The arcs that have a factor, and every pair of candidates at their ends."""

    positions: Ints  # (3, R): item, head and dependent
    arcs: Ints  # (R,): which of those that were offered
    pairs: tuple[Ints, ...]  # each (P,): a row, the head's candidate and the dependent's

    @classmethod
    def of(cls, lattice: Lattice, offered: Ints, with_likeliest: bool) -> "TaggedArcs":
        item, h, d = offered
        arcs = np.flatnonzero(lattice.is_ambiguous[item, h] | lattice.is_ambiguous[item, d])
        item, h, d = positions = offered[:, arcs]
        live = (lattice.tags[item, h, :, None] >= 0) & (lattice.tags[item, d, None] >= 0)
        live[:, 0, 0] = with_likeliest
        return cls(positions, arcs, np.nonzero(live))

    def ends(self, by_candidate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From an array (B, n + 1, C), the entries of each pair's head and dependent."""
        row, of_head, of_word = self.pairs
        item, h, d = self.positions[:, row]
        return by_candidate[item, h, of_head], by_candidate[item, d, of_word]

    def factor(self, scores: Derived, tree: DependencyTree, chain: Chain) -> tuple[Table, Source]:
        """From the scores (P,) of the pairs."""
        (item, h, d), (row, of_head, of_word), tags = self.positions, self.pairs, chain.variables
        tables = np.zeros((len(item), 2, tags.states, tags.states))
        tables[row, 1, of_head, of_word] = scores.scores
        table = Table(tables, tree.variables[item, h, d], tags[item, h], tags[item, d])
        return table, (Derived(tables, lambda gradient: scores.pull_back(gradient[row, 1, of_head, of_word])), table)


class Decoded(NamedTuple):
    """Each is (B, n + 1)."""

    candidates: Ints
    tags: Ints
    heads: Ints
    upos_marginals: Floats
    arc_marginals: Floats


class JointGraph(NamedTuple):
    graph: FactorGraph
    tree: DependencyTree
    chain: Chain
    lattice: Lattice
    sources: list[Source]
    # From heads and chosen candidates (B, n + 1) to relations.
    label: Callable[[Ints, Ints], np.ndarray]

    def decode(self, q: Posterior, upos: Ints) -> Decoded:
        heads, (candidates, of_upos) = q.decode(self.tree), self._decode_tags(q, upos)
        tags = np.take_along_axis(self.lattice.tags, candidates[..., None], axis=2)[..., 0]
        return Decoded(candidates, tags, heads, open_to_doubt(of_upos, False), arc_marginals(q, self.tree, heads))

    def _decode_tags(self, q: Posterior, upos: Ints) -> tuple[Ints, Floats]:
        """(B, n + 1): the likeliest candidate with the likeliest UPOS, and the probability of that UPOS."""
        marginals, own = q.marginals(self.chain), upos[self.lattice.tags]
        shares = np.einsum("btc,btcd->btd", marginals, own[..., None] == own[..., None, :]) * (self.lattice.tags >= 0)
        chosen = np.where(shares >= shares.max(axis=2, keepdims=True) - 1e-9, marginals, -1.0).argmax(axis=2)
        return chosen, np.take_along_axis(shares, chosen[..., None], axis=2)[..., 0]


# From sentence numbers, the heads that are given (B, n + 1), and whether arcs may not cross.
Builder = Callable[[Ints, Ints, bool], JointGraph]

"""The trees of training, which may have gaps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plait.data.doc import Doc
from plait.data.marks import Marks
from plait.errors import InputError, warn
from plait.factors.dependency_tree import DependencyTree
from plait.kernels import Bools, Ints
from plait.tasks.parser.parts import arcs_of, every_arc
from plait.tasks.parser.scorer import Candidates
from plait.tasks.parser.sentences import Sentences

# Where fewer sentences than this have crossing arcs, ruling them out gains more than it loses.
_FEW_CROSSINGS = 0.1


def nearest_trees(heads: Ints, lengths: Ints, projective: bool) -> Ints:
    """Trees that keep as many known heads as they can. A word that must move prefers its grandparent."""
    grandparents = np.where(heads > 0, np.take_along_axis(heads, heads, axis=1), -1)
    scores = arcs_of(heads) + arcs_of(grandparents) / (2 * heads.shape[1])
    return DependencyTree(scores, lengths, projective).argmax


def reachable(sentences: Sentences, heads: Ints, projective: bool) -> tuple[Ints, Bools]:
    """The known heads, changed as little as a model needs; and whether each sentence's have changed."""

    def nearest(chosen: Ints) -> Ints:
        return nearest_trees(sentences.pad(heads, chosen), sentences.lengths[chosen], projective)

    repaired = np.where(heads >= 0, sentences.gather(nearest), -1)
    return repaired, np.logical_or.reduceat(repaired != heads, sentences.starts)


@dataclass
class GoldTrees:
    """The arrays have an entry for each word and root, and -1 where it is unknown.

    Attributes:
        heads: as the model can build them. `given_heads` are the treebank's.
        relations: rows of `label_sets`, each of which says which labels are right. The first are the single labels.
        candidates: what a first pass keeps, as `likely_heads` has it, and then the head in a tree with the gold.
    """

    sentences: Sentences
    projective: bool
    heads: Ints
    given_heads: Ints
    relations: Ints
    label_sets: Bools
    candidates: Ints | None = None

    @classmethod
    def of(
        cls, docs: Sequence[Doc], sentences: Sentences, labels: Sequence[str], marks: Marks, projective: bool | None
    ) -> "GoldTrees":
        """`projective` is chosen from the data if it is None."""
        given = np.array([head for doc in docs for head in (-1, *doc.heads)])
        repaired, changed = {}, {}
        for kind in (False, True) if projective is None else (projective,):
            repaired[kind], is_changed = reachable(sentences, given, kind)
            changed[kind] = np.count_nonzero(is_changed)
        if projective is None:
            projective = bool(changed[True] - changed[False] < _FEW_CROSSINGS * len(docs))
        if count := changed[projective]:
            fault = "crossing arcs or several roots" if projective else "several roots"
            warn(
                InputError(
                    f"{count:,} of {len(docs):,} training trees have {fault}; the nearest possible trees stand in"
                )
            )
        written = [relation for doc in docs for relation in ("_", *doc.column("deprel"))]
        names = [*labels, *sorted(set(written) - {"_", *labels})]
        numbers = {name: number for number, name in enumerate(names)}
        relations = np.where(given >= 0, [numbers.get(relation, -1) for relation in written], -1)
        label_sets = np.array([np.isin(labels, marks._replace(literal=labels).options(name)) for name in names])
        return cls(sentences, projective, repaired[projective], given, relations, label_sets)

    def candidates_of(self, chosen: Ints) -> Candidates:
        if self.candidates is None:
            return Candidates(every_arc(self.sentences.lengths[chosen]))
        heads = self.sentences.pad(self.candidates, chosen)
        return Candidates.of(heads[..., :-1], heads[..., 0, -1])

    def observed(self, relations: Ints) -> Ints | Bools:
        """As evidence for variables over the labels: numbers if those will do, since they are faster than sets."""
        if relations.max(initial=0) < self.label_sets.shape[1]:
            return relations
        return self.label_sets[relations] | (relations < 0)[..., None]

    def usage(self) -> Bools:
        """(2, labels): whether each label is on an arc from a word, and on one from the root."""
        kinds = (self.relations[on & (self.relations >= 0)] for on in (self.given_heads > 0, self.given_heads == 0))
        return np.array([self.label_sets[np.unique(relations)].any(axis=0) for relations in kinds])

"""The parser of each side: trained on the trees that there are, and on those that the joint model supplies."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from plait.data.given import FilePart
from plait.data.treebanks.conll import Sentence
from plait.data.treebanks.dependencies import DEPREL, HEAD, UPOS
from plait.errors import InputWarning
from plait.kernels import Ints
from plait.tasks.bilingual.beliefs import TreeBeliefs
from plait.tasks.calibration import Calibration, Outcomes
from plait.tasks.model import OnProgress
from plait.tasks.parser import Parser
from plait.tasks.parser.decoding import add_arcs
from plait.tasks.stacking import NEVER, jackknifed


class Side(NamedTuple):
    """One language of the training pairs."""

    sentences: list[Sentence]
    heads: list[Ints]  # with -1 first, and where unknown
    name: str

    @property
    def has_heads(self) -> np.ndarray:
        return np.array([each.max() >= 0 for each in self.heads])


def beliefs_of(parser: Parser, sentences: list[Sentence]) -> list[TreeBeliefs]:
    return [TreeBeliefs.of(sentence, *each) for sentence, each in zip(sentences, parser._beliefs(sentences))]


def fit_parser(
    side: Side, folds: Ints, seed: int, stage: str, progress: OnProgress
) -> tuple[Parser, list[TreeBeliefs]]:
    """With what it believes of each sentence, not having seen its fold."""

    def fit(fold: int, seen: Ints, progress: OnProgress) -> Parser:
        # One fold may have every tree.
        own = seen if side.has_heads[seen].any() else range(len(folds))
        with warnings.catch_warnings(action=None if fold == NEVER else "ignore", category=InputWarning):
            return _as_part(Parser(seed=seed)).fit(
                FilePart((side.sentences[each] for each in own), side.name), None, progress
            )

    answer = partial(_beliefs_among, side.sentences)
    return jackknifed(np.where(side.has_heads, folds, NEVER), fit, answer, stage, progress)


def fit_to_guesses(
    sentences: Sequence[Sentence], folds: Ints, projective: bool, seed: int, stage: str, progress: OnProgress
) -> tuple[Parser, list[TreeBeliefs]]:
    """As `fit_parser`. What a warning would say of these trees is no fault of the user's."""

    def fit(_: int, seen: Ints, progress: OnProgress) -> Parser:
        trees = FilePart((sentences[each] for each in seen), "the parallel text")
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            return _as_part(Parser(projective=projective, seed=seed)).fit(trees, None, progress)

    return jackknifed(folds, fit, partial(_beliefs_among, sentences), stage, progress)


def _as_part(parser: Parser) -> Parser:
    """The folds that it is trained in tell how well it is calibrated, so it needs none of its own."""
    parser._calibrates = False
    return parser


def calibration_of(side: Side, beliefs: Sequence[TreeBeliefs]) -> Calibration:
    """For a side's parser, from what copies that had not seen each tree believe of it."""
    outcomes = Outcomes()
    for heads, (arcs, _, _) in zip(side.heads, beliefs):
        add_arcs(outcomes, arcs.max(axis=0)[1:].tolist(), arcs.argmax(axis=0)[1:].tolist(), heads[1:].tolist())
    return Calibration.fit(outcomes)


def _beliefs_among(sentences: Sequence[Sentence], parser: Parser, chosen: Ints) -> list[TreeBeliefs]:
    return beliefs_of(parser, [sentences[each] for each in chosen])


def with_tree(sentence: Sentence, heads: Sequence[int], relations: Sequence[str]) -> Sentence:
    """Where the sentence has no HEAD of its own, it gets the one here, unless that is -1."""
    rows = [row.copy() for row in sentence.rows]
    for row, head, relation in zip(rows, heads, relations):
        if row[HEAD] == "_" and head >= 0:
            row[HEAD], row[DEPREL] = str(head), relation
    return replace(sentence, rows=rows)


def mirrored(sentence: Sentence) -> Sentence:
    """A whole tree, with its words in the opposite order."""
    rows, end = [row.copy() for row in reversed(sentence.rows)], len(sentence) + 1
    for row in rows:
        row[0], row[HEAD] = str(end - int(row[0])), str(-int(row[HEAD]) % end)
    return replace(sentence, rows=rows)


def delexicalised(sentence: Sentence, keeps_tags: bool = True) -> Sentence:
    """With nothing but its universal tags, which any language shares (McDonald, Petrov and Hall 2011)."""
    tags = sentence.column(UPOS) if keeps_tags else "_" * len(sentence)
    return replace(sentence, rows=[[row[0], tag, "_", tag, *"______"] for row, tag in zip(sentence.rows, tags)])

"""The parser of each side: trained on the trees that there are, and on those that the joint model supplies."""

import warnings
from collections.abc import Sequence

import numpy as np

from plait.data.doc import Doc
from plait.data.given import FilePart
from plait.errors import InputWarning
from plait.kernels import Ints
from plait.learning.settings import OnProgress
from plait.tasks.bilingual.beliefs import TreeBeliefs
from plait.tasks.folds import NEVER, jackknifed
from plait.tasks.parser import Parser


def has_heads(sentence: Doc) -> bool:
    return any(head != "_" for head in sentence.column("head"))


def beliefs_of(parser: Parser, sentences: list[Doc]) -> list[TreeBeliefs]:
    return [TreeBeliefs.of(sentence, *beliefs) for sentence, beliefs in zip(sentences, parser.beliefs(sentences))]


def fit_parser(
    sentences: Sequence[Doc], folds: Ints, seed: int, stage: str, progress: OnProgress, like: Parser | None = None
) -> tuple[Parser, list[TreeBeliefs]]:
    """With what it believes of each sentence, not having seen its fold.

    If the trees are guesses, it is `like` the parser that made them, and a warning of them is no fault of the user's.
    """
    projective = like.is_projective if like else None
    have_heads = np.array(list(map(has_heads, sentences)))

    def fit(fold: int, seen: Ints, progress: OnProgress) -> Parser:
        # One fold may have every tree.
        chosen = seen if have_heads[seen].any() else range(len(folds))
        trees = FilePart((sentences[at] for at in chosen), str(sentences[0].location.name))
        with warnings.catch_warnings(action="ignore" if like or fold != NEVER else None, category=InputWarning):
            return Parser(projective=projective, seed=seed).fit(trees, None, progress, calibrate=False)

    def believe(parser: Parser, unseen: Ints) -> list[TreeBeliefs]:
        return beliefs_of(parser, [sentences[at] for at in unseen])

    return jackknifed(np.where(have_heads, folds, NEVER), fit, believe, stage, progress)


def with_tree(sentence: Doc, heads: Sequence[int], relations: Sequence[str]) -> Doc:
    """Where the sentence has no HEAD of its own, it gets the one here, unless that is -1."""
    columns = {name: list(sentence.column(name)) for name in ("head", "deprel")}
    for word, (head, relation) in enumerate(zip(heads, relations)):
        if columns["head"][word] == "_" and head >= 0:
            columns["head"][word], columns["deprel"][word] = str(head), relation
    return sentence.replace(columns=sentence.columns | columns, predicted={})


def mirrored(sentence: Doc) -> Doc:
    """A whole tree, with its words in the opposite order."""
    columns = {name: labels[::-1] for name, labels in sentence.columns.items()}
    columns["head"] = [str(-int(head) % (len(sentence) + 1)) for head in columns["head"]]
    return Doc(None, sentence.forms[::-1], columns, sentence.location._replace(lines=()))


def delexicalised(sentence: Doc, keeps_tags: bool = True) -> Doc:
    """With nothing but its universal tags, which any language shares (McDonald, Petrov and Hall 2011)."""
    tags = sentence.column("upos") if keeps_tags else ["_"] * len(sentence)
    return Doc(None, tags, {"upos": tags}, sentence.location._replace(lines=()))

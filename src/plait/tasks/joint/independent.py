"""The two parsers and the aligner that the joint model starts from, and what each says of a pair by itself."""

from collections.abc import Sequence

from plait.data.treebanks.trees import Tree
from plait.kernels import Floats, Ints
from plait.tasks.constituency import ConstituencyParser
from plait.tasks.constituency.labels import PhraseLabels
from plait.tasks.model import OnProgress
from plait.tasks.stacking import jackknifed

FOLDS = 5


def span_scores(parser: ConstituencyParser, trees: Sequence[Tree]) -> list[Floats]:
    """(n, n, L) for each sentence."""
    return parser._map_scores(trees, lambda scores, lengths: [own[:n, :n].copy() for own, n in zip(scores, lengths)])


def fit_parser(
    trees: Sequence[Tree], folds: Ints, name: str, seed: int, progress: OnProgress
) -> tuple[ConstituencyParser, list[Floats]]:
    labels = PhraseLabels.fit(trees)

    def fit(_: int, seen: Ints, stage: OnProgress) -> ConstituencyParser:
        return ConstituencyParser(seed=seed)._fit([trees[each] for each in seen], labels, None, stage)

    return jackknifed(
        folds, fit, lambda parser, own: span_scores(parser, [trees[each] for each in own]), name, progress
    )

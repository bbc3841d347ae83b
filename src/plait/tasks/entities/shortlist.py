"""Among hundreds of types, a batch is segmented with only the few that its words speak for.

A step between segments costs the square of the number of types, and nearly all of them have no chance in any one
sentence. In training the right types are kept too, so their rivals are the strongest wrong ones.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from plait.kernels import Floats, Ints
from plait.learning.likelihood import Derived, TracedScores
from plait.learning.weights import Weights
from plait.tasks.entities.span_scores import span_scores

# With no more labels than this, all of them are kept.
FEW_LABELS = 100
# For one sentence, and for each further one in its batch.
_RIVALS, _MORE_RIVALS = 40, 4


def shortlisted_scores(
    words: TracedScores, costs: Floats | float, whole: TracedScores | None, lengths: Ints, longest: int, right: Ints
) -> tuple[Derived, Ints]:
    """`span_scores` for some labels, and those labels in order, from 0. `right` are among them."""
    by_word = words.scores + costs
    live = by_word[np.arange(by_word.shape[1]) < lengths[:, None]]
    leads = (live[:, 1:] - live[:, :1]).max(axis=0, initial=-np.inf).reshape(-1, 4).max(axis=1)
    # A long sentence may have a type for each word.
    strongest = np.argsort(-leads, kind="stable")[: max(_RIVALS + _MORE_RIVALS * (len(lengths) - 1), lengths.max())]
    types = np.union1d(strongest, right - 1)
    sources = [(words, by_word, np.append(0, 1 + 4 * types[:, None] + np.arange(4)))]
    if whole is not None:
        sources.append((whole, whole.scores, types))
    narrow: list[Any] = [SimpleNamespace(scores=scores.take(columns, axis=-1)) for _, scores, columns in sources]
    spans = span_scores(narrow[0], 0.0, None if whole is None else narrow[1], lengths, longest)

    def pull_back(gradient: Floats) -> list[tuple[Any, Floats]]:
        gradients = []
        for (scorer, scores, columns), (_, part) in zip(sources, spans.pull_back(gradient)):
            gradients.append((scorer, wide := np.zeros_like(scores)))
            wide[..., columns] = part
        return gradients

    return Derived(spans.scores, pull_back), np.append(0, types + 1)


def shortlisted_steps(transition: Weights, labels: Ints) -> Derived:
    """The scores of the steps between these labels."""

    def pull_back(gradient: Floats) -> list[tuple[Any, Floats]]:
        rows = np.zeros((len(labels), len(transition.values)), dtype=transition.values.dtype)
        rows[:, labels] = gradient
        return [(transition.select(labels[:, None]), rows)]

    return Derived(transition.values[np.ix_(labels, labels)], pull_back)

"""Sequences of similar length with their attributes: their `Chain`, and their share of the loss and its gradient."""

from typing import NamedTuple

import numpy as np

from plait.factors.chain import Chain
from plait.formats.attributes import Attributes
from plait.kernels import Floats, Ints, inline, kernel
from plait.kernels.compiler.memory import flat, prefetch
from plait.kernels.compiler.products import add_multiple
from plait.learning.likelihood import excess_counts
from plait.tasks.crf.layout import WeightLayout, ranges

_AHEAD = 24


class Terms(NamedTuple):
    """Each adds `values` times the weight at `places` to the score at `cells`, counting both as flat."""

    places: Ints
    cells: Ints
    values: Floats


class SparseBatch(NamedTuple):
    sequences: Ints
    lengths: Ints
    words: Ints  # their numbers in the corpus
    cells: Ints  # each word's place in the padded (B, T)
    rows: Terms  # of attributes with a weight for every label. A term stands for the whole row
    singles: Terms  # of all others, label by label, so that no loop has a length that the processor must guess

    @classmethod
    def of(cls, corpus: Attributes, starts: Ints, layout: WeightLayout, sequences: Ints) -> "SparseBatch":
        """`starts` has the first word of each sequence, and then the number of words."""
        lengths, words = corpus.lengths[sequences], ranges(starts, sequences)
        cells = np.flatnonzero(np.arange(max(lengths.max(), 1)) < lengths[:, None])
        entries = corpus.bounds, corpus.numbers, corpus.values, layout.starts, layout.labels, layout.states
        rows, singles = (Terms(*_gather(*entries, words, cells, whole)) for whole in (True, False))
        return cls(sequences, lengths, words, cells, rows, singles)

    def chain(self, layout: WeightLayout, weights: Floats) -> Chain:
        scores = np.zeros((len(self.lengths), max(self.lengths.max(), 1), layout.states))
        _score(self.rows, self.singles, weights, scores)
        return Chain(scores, layout.transitions(weights), self.lengths)

    def add_loss(
        self, layout: WeightLayout, weights: Floats, gold: Ints, importance: Floats, gradient: Floats
    ) -> float:
        """Add expected minus observed counts. `gold` has a label for each word, `importance` for each sequence."""
        chain = self.chain(layout, weights)
        states = np.full(chain.variables.shape, -1)
        states.reshape(-1)[self.cells] = gold
        losses, gradients = excess_counts(chain, states, importance)
        layout.transitions(gradient)[...] += gradients["transition"]
        _count(self.rows, self.singles, gradients["scores"], gradient)
        return float((importance * losses).sum())

    def add_curvature(self, layout: WeightLayout, weights: Floats, importance: Floats, curvature: Floats) -> None:
        """Add the diagonal of the loss's Hessian, as it would be if the words' labels were independent."""
        marginals = np.asarray(self.chain(layout, weights).marginals)
        for sign, chances in ((1, marginals), (-1, marginals**2)):
            before, after = chances[:, :-1] * importance[:, None, None], chances[:, 1:]
            layout.transitions(curvature)[...] += sign * np.tensordot(before, after, ((0, 1), (0, 1)))
        rows, singles = (terms._replace(values=terms.values**2) for terms in (self.rows, self.singles))
        _count(rows, singles, marginals * (1 - marginals) * importance[:, None, None], curvature)


@kernel
def _gather(
    bounds: Ints,
    numbers: Ints,
    values: Floats,
    starts: Ints,
    labels: Ints,
    states: int,
    words: Ints,
    cells: Ints,
    whole: bool,
) -> tuple[Ints, Ints, Floats]:
    """The first sweep counts the terms, and the second writes them."""
    count = 0
    for is_writing in (False, True):
        places, targets, own = np.empty(count, dtype=np.uint32), np.empty(count, dtype=np.uint32), np.empty(count)
        count = 0
        for word, cell in zip(words, cells):
            for entry in range(bounds[word], bounds[word + 1]):
                first, end = starts[numbers[entry]], starts[numbers[entry] + 1]
                if (end - first == states) == whole and values[entry] != 0.0:
                    for place in range(first, first + 1 if whole else end):
                        if is_writing:
                            places[count], targets[count] = place, cell * states + labels[place]
                            own[count] = values[entry]
                        count += 1
    return places, targets, own


@inline
def _fetch(vector: Floats, terms: Terms, term: int) -> None:
    prefetch(vector, terms.places[min(term + _AHEAD, len(terms.places) - 1)])


@kernel
def _score(rows: Terms, singles: Terms, weights: Floats, scores: Floats) -> None:
    out = flat(scores)
    for i in range(len(rows.places)):
        _fetch(weights, rows, i)
        add_multiple(out, rows.cells[i], weights, rows.places[i], scores.shape[2], rows.values[i])
    for i in range(len(singles.places)):
        _fetch(weights, singles, i)
        out[singles.cells[i]] += singles.values[i] * weights[singles.places[i]]


@kernel
def _count(rows: Terms, singles: Terms, excess: Floats, gradient: Floats) -> None:
    source = flat(excess)
    for i in range(len(rows.places)):
        _fetch(gradient, rows, i)
        add_multiple(gradient, rows.places[i], source, rows.cells[i], excess.shape[2], rows.values[i])
    for i in range(len(singles.places)):
        _fetch(gradient, singles, i)
        gradient[singles.places[i]] += singles.values[i] * source[singles.cells[i]]

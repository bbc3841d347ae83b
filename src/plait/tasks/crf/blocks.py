"""Sequences of similar length with their attributes: their `Chain`, and their share of the loss and its gradient."""

from typing import NamedTuple

import numpy as np

from plait.factors.chain import Chain
from plait.formats.attributes import Attributes
from plait.kernels import Floats, Ints, inline, kernel
from plait.kernels.memory import flat, prefetch
from plait.kernels.products import add_multiple
from plait.tasks.crf.layout import Layout, ranges

_AHEAD = 24


class Block(NamedTuple):
    sequences: Ints
    lengths: Ints
    words: Ints  # their numbers in the corpus
    cells: Ints  # each word's place in the padded (B, T)
    bounds: Ints
    firsts: Ints  # for each attribute of each word, its first place in the weights
    sizes: Ints
    values: Floats

    @classmethod
    def of(cls, corpus: Attributes, starts: Ints, layout: Layout, sequences: Ints) -> "Block":
        """`starts` has the first word of each sequence, and then the number of words."""
        lengths, words = corpus.lengths[sequences], ranges(starts, sequences)
        cells = np.flatnonzero(np.arange(max(lengths.max(), 1)) < lengths[:, None])
        entries = _gather(corpus.bounds, corpus.numbers, corpus.values, layout.starts, layout.states, words)
        return cls(sequences, lengths, words, cells, *entries)

    def chain(self, layout: Layout, weights: Floats) -> Chain:
        scores = np.zeros((len(self.lengths), max(self.lengths.max(), 1), layout.states))
        _score(*self[3:], layout.labels, weights, scores)
        return Chain(scores, layout.transitions(weights), self.lengths)

    def add_loss(self, layout: Layout, weights: Floats, gold: Ints, importance: Floats, gradient: Floats) -> float:
        """Add expected minus observed counts. `gold` has a label for each word, `importance` for each sequence."""
        chain, states = self.chain(layout, weights), layout.states
        log_z, excess, counts = chain._solve(chain._unary, importance)
        by_word, within = np.repeat(importance, self.lengths), self.cells[1:] % excess.shape[1] > 0
        observed = np.bincount((gold[:-1] * states + gold[1:])[within], by_word[1:][within], states * states)
        layout.transitions(gradient)[...] += counts["transition"] - observed.reshape(states, states)
        right = self.cells * states + gold
        excess.reshape(-1)[right] -= 1.0
        _count(*self[3:], layout.labels, excess, by_word, gradient)
        score = (by_word * chain._unary.reshape(-1)[right]).sum() + (observed * chain.transition.reshape(-1)).sum()
        return float((importance * log_z).sum() - score)


@kernel
def _gather(
    bounds: Ints, numbers: Ints, values: Floats, starts: Ints, states: int, words: Ints
) -> tuple[Ints, Ints, Ints, Floats]:
    most = 0
    for word in words:
        most += bounds[word + 1] - bounds[word]
    own_bounds, own_values = np.zeros(len(words) + 1, dtype=np.uint32), np.empty(most)
    firsts, sizes, used = np.empty(most, dtype=np.uint32), np.empty(most, dtype=np.uint16), 0
    for place, word in enumerate(words):
        # Full rows come first, so that the processor can guess which kind is next.
        for kind in range(2):
            for entry in range(bounds[word], bounds[word + 1]):
                first, end = starts[numbers[entry]], starts[numbers[entry] + 1]
                if (end - first < states) == kind and end > first and values[entry] != 0.0:
                    firsts[used], sizes[used], own_values[used] = first, end - first, values[entry]
                    used += 1
        own_bounds[place + 1] = used
    return own_bounds, firsts[:used], sizes[:used], own_values[:used]


@inline
def _fetch(weights: Floats, labels: Ints, firsts: Ints, entry: int) -> None:
    ahead = firsts[min(entry + _AHEAD, len(firsts) - 1)]
    prefetch(weights, ahead)
    prefetch(labels, ahead)


@kernel
def _score(
    cells: Ints, bounds: Ints, firsts: Ints, sizes: Ints, values: Floats, labels: Ints, weights: Floats, scores: Floats
) -> None:
    states, out = np.uint64(scores.shape[2]), flat(scores)
    for word, cell in enumerate(cells):
        row = np.uint64(cell) * states
        for entry in range(bounds[word], bounds[word + 1]):
            first, size, value = np.uint64(firsts[entry]), np.uint64(sizes[entry]), values[entry]
            _fetch(weights, labels, firsts, entry)
            if size == states:
                add_multiple(out, row, weights, first, states, value)
            else:
                for place in range(first, first + size):
                    out[row + labels[place]] += value * weights[place]


@kernel
def _count(
    cells: Ints,
    bounds: Ints,
    firsts: Ints,
    sizes: Ints,
    values: Floats,
    labels: Ints,
    excess: Floats,
    importance: Floats,
    gradient: Floats,
) -> None:
    states, source = np.uint64(excess.shape[2]), flat(excess)
    for word, cell in enumerate(cells):
        row = np.uint64(cell) * states
        for entry in range(bounds[word], bounds[word + 1]):
            first, size, value = np.uint64(firsts[entry]), np.uint64(sizes[entry]), values[entry] * importance[word]
            _fetch(gradient, labels, firsts, entry)
            if size == states:
                add_multiple(gradient, first, source, row, states, value)
            else:
                for place in range(first, first + size):
                    gradient[place] += value * source[row + labels[place]]

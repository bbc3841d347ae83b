"""Sequences of similar length with their attributes: their `Chain`, and their share of the loss and its gradient."""

from typing import Any, NamedTuple

import numpy as np

from plait.factors.chain import Chain
from plait.features.attributes import Attributes
from plait.kernels import Floats, Ints, kernel
from plait.kernels.compiler.memory import prefetch
from plait.kernels.compiler.products import add_multiple, sum_gathered
from plait.learning.likelihood import excess_counts
from plait.tasks.crf.layout import WeightLayout, ranges

_AHEAD = 24


class Terms(NamedTuple):
    """Each adds `values` times the number at `sources` to the one at `targets`, counting in flat arrays."""

    sources: Ints
    targets: Ints
    values: Floats


class Runs(NamedTuple):
    """Terms that each stand for a whole row. Those from `bounds[i]` to `bounds[i + 1]` share `targets[i]`."""

    sources: Ints
    targets: Ints
    values: Floats
    bounds: Ints

    @classmethod
    def of(cls, sources: Ints, targets: Ints, values: Floats) -> "Runs":
        """From terms in which equal targets are neighbours."""
        starts = np.flatnonzero(np.diff(targets, prepend=-1))
        return cls(sources, targets[starts], values, np.append(starts, len(targets)).astype(np.uint32))


class SparseBatch(NamedTuple):
    """For training, which goes over the same words many times. A run is summed in registers, in either direction."""

    sequences: Ints
    lengths: Ints
    words: Ints  # their numbers in the corpus
    cells: Ints  # each word's place in the padded (B, T)
    by_word: Runs  # from weights to scores, for attributes with a weight for every label
    by_attribute: Runs  # the same terms, from scores to weights
    singles: Terms  # from weights to scores for all others, so that no loop has a length that the processor must guess

    @classmethod
    def of(cls, corpus: Attributes, starts: Ints, layout: WeightLayout, sequences: Ints) -> "SparseBatch":
        """`starts` has the first word of each sequence, and then the number of words."""
        lengths, words = corpus.lengths[sequences], ranges(starts, sequences)
        cells = np.flatnonzero(np.arange(max(lengths.max(), 1)) < lengths[:, None])
        entries = corpus.bounds, corpus.numbers, corpus.values, layout.starts, layout.labels, layout.states
        rows, singles = (Terms(*_gather(*entries, words, cells, whole)) for whole in (True, False))
        # Sorting numbers that hold their own positions is several times faster than a stable `argsort`.
        order = np.sort(rows.sources.astype(np.int64) << 32 | np.arange(len(rows.sources))) & (2**32 - 1)
        back = Runs.of(rows.targets[order], rows.sources[order], rows.values[order])
        parts: list[Any] = [Runs.of(*rows), back, singles]
        if all((each.values == 1).all() for each in parts):
            # Reading the terms from memory is much of the work, and most features have no value of their own.
            parts = [each._replace(values=np.broadcast_to(1.0, len(each.values))) for each in parts]
        return cls(sequences, lengths, words, cells, *parts)

    def chain(self, layout: WeightLayout, weights: Floats) -> Chain:
        scores = np.zeros((len(self.lengths), max(self.lengths.max(), 1), layout.states))
        _multiply(self.by_word, self.singles, layout.states, weights, scores.reshape(-1))
        return Chain(scores, layout.transitions(weights), self.lengths)

    def _add_counts(self, by_cell: Floats, total: Floats, power: int = 1) -> None:
        rows, singles = self.by_attribute, Terms(self.singles.targets, self.singles.sources, self.singles.values)
        if power != 1:
            rows, singles = rows._replace(values=rows.values**power), singles._replace(values=singles.values**power)
        _multiply(rows, singles, by_cell.shape[2], by_cell.reshape(-1), total)

    def add_loss(
        self, layout: WeightLayout, weights: Floats, gold: Ints, importance: Floats, gradient: Floats
    ) -> float:
        """Add expected minus observed counts. `gold` has a label for each word, `importance` for each sequence."""
        chain = self.chain(layout, weights)
        states = np.full(chain.variables.shape, -1)
        states.reshape(-1)[self.cells] = gold
        losses, gradients = excess_counts(chain, states, importance)
        layout.transitions(gradient)[...] += gradients["transition"]
        self._add_counts(gradients["scores"], gradient)
        return float((importance * losses).sum())

    def add_curvature(self, layout: WeightLayout, weights: Floats, importance: Floats, curvature: Floats) -> None:
        """Add the diagonal of the loss's Hessian, as it would be if the words' labels were independent."""
        marginals = np.asarray(self.chain(layout, weights).marginals)
        for sign, chances in ((1, marginals), (-1, marginals**2)):
            before, after = chances[:, :-1] * importance[:, None, None], chances[:, 1:]
            layout.transitions(curvature)[...] += sign * np.tensordot(before, after, ((0, 1), (0, 1)))
        self._add_counts(marginals * (1 - marginals) * importance[:, None, None], curvature, power=2)


def chain_of(corpus: Attributes, layout: WeightLayout, weights: Floats, sequences: Ints) -> Chain:
    """`SparseBatch.chain` for words that are scored once, whose terms are not worth laying out."""
    lengths = corpus.lengths[sequences]
    scores = np.zeros((len(lengths), max(lengths.max(), 1), layout.states))
    firsts = corpus.lengths.cumsum()[sequences] - lengths
    _score(corpus.bounds, corpus.numbers, corpus.values, layout.starts, layout.labels, firsts, lengths, weights, scores)
    return Chain(scores, layout.transitions(weights), lengths)


@kernel
def _score(
    bounds: Ints,
    numbers: Ints,
    values: Floats,
    starts: Ints,
    labels: Ints,
    firsts: Ints,
    lengths: Ints,
    weights: Floats,
    scores: Floats,
) -> None:
    (_, longest, states), last = scores.shape, len(numbers) - 1
    for item in range(len(lengths)):
        for t in range(lengths[item]):
            for entry in range(bounds[firsts[item] + t], bounds[firsts[item] + t + 1]):
                prefetch(starts, numbers[min(entry + _AHEAD, last)])
                ahead = starts[numbers[min(entry + _AHEAD // 2, last)]]
                prefetch(weights, ahead)
                prefetch(labels, ahead)
                if numbers[entry] < 0:
                    continue
                first, end = starts[numbers[entry]], starts[numbers[entry] + 1]
                if end - first == states:
                    add_multiple(scores, (item * longest + t) * states, weights, first, states, values[entry])
                else:
                    for place in range(first, end):
                        scores[item, t, labels[place]] += values[entry] * weights[place]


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


@kernel
def _multiply(rows: Runs, singles: Terms, width: int, source: Floats, total: Floats) -> None:
    """Add the sparse matrix that these terms make, times `source`, to `total`."""
    row, last = np.empty(width), len(singles.values) - 1
    for run in range(len(rows.targets)):
        first, end = rows.bounds[run], rows.bounds[run + 1]
        ahead = rows.targets[min(run + 4, len(rows.targets) - 1)]
        for line in range(0, width, 8):
            prefetch(total, ahead + line)
        sum_gathered(rows.values[first:end], source, row, rows.sources[first:end])
        add_multiple(total, rows.targets[run], row, 0, width, 1.0)
    weights, places = (source, singles.sources) if len(source) > len(total) else (total, singles.targets)
    for term in range(last + 1):
        prefetch(weights, places[min(term + _AHEAD, last)])
        total[singles.targets[term]] += singles.values[term] * source[singles.sources[term]]

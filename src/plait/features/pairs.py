"""Scores from named attributes, with a weight only for some pairs of attribute and label, as in CRFsuite.

Most attributes occur with one or two labels, so the weights are far fewer than those of a full table.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from plait.features.attributes import Attributes, Numbering
from plait.features.scorer import Head, Reasons, Scorer, Scoring
from plait.features.words import Batch
from plait.kernels import Floats, Ints, kernel
from plait.kernels.compiler.memory import flat, prefetch
from plait.kernels.compiler.products import add_multiple, sum_gathered
from plait.learning.likelihood import Derived
from plait.learning.settings import Training
from plait.learning.weights import Weights
from plait.store.model_file import ModelState

# In training, an attribute with this share of the labels has a full row, since that is one vector operation.
_CROWDED = 0.2
_AHEAD = 24


class PairWeights(NamedTuple):
    """A sparse matrix. Row r has the places `starts[r]` to `starts[r + 1]`, in the order of their labels."""

    starts: Ints
    labels: Ints
    values: Floats
    curvatures: Floats  # how firmly the data so far holds each value

    @classmethod
    def empty(cls) -> "PairWeights":
        return cls(np.zeros(1, np.int64), np.zeros(0, np.uint16), np.zeros(0), np.zeros(0))

    @property
    def rows(self) -> Ints:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def with_pairs(self, keys: Ints, shape: tuple[int, int], curvatures: Floats | None = None) -> "PairWeights":
        """Each of `keys` is a flat place in the new shape. One that is new gets its row's entry of `curvatures`."""
        earlier = self.rows * shape[1] + self.labels
        # `union1d` would hash, which takes ten times as long.
        keys = np.sort(np.append(keys, earlier))
        rows, labels = np.divmod(keys := keys[np.diff(keys, prepend=-1) > 0], shape[1])
        values, held = np.zeros(len(keys)), np.zeros(len(keys)) if curvatures is None else curvatures[rows]
        places = np.searchsorted(keys, earlier)
        values[places], held[places] = self.values, self.curvatures
        return PairWeights(np.searchsorted(rows, np.arange(shape[0] + 1)), labels.astype(np.uint16), values, held)

    def places(self, rows: Ints, width: int) -> Ints:
        """(rows, width), with -1 for a pair that has no weight."""
        table, (places, owners) = np.full((len(rows), width), -1), _ranges(self.starts, rows)
        table[owners, self.labels[places]] = places
        return table

    def to_saved(self) -> ModelState:
        return ModelState("", {}, self._asdict())

    @classmethod
    def from_saved(cls, saved: ModelState, rows: int, width: int) -> "PairWeights":
        starts, labels = saved.array("starts", np.int64, (rows + 1,)), saved.array("labels", np.uint16)
        if starts[0] or starts[-1] != len(labels) or (np.diff(starts) < 0).any() or (labels >= width).any():
            raise ValueError("the pairs do not fit the attributes and labels")
        values = saved.numbers("values", labels.shape, np.float64)
        return cls(starts, labels, values, saved.array("curvatures", np.float64, labels.shape))


def frequent_pairs(rows: Ints, labels: Ints, values: Floats, shape: tuple[int, int], least: float, every: bool) -> Ints:
    """CRFsuite's rule: a pair has a weight if it occurs, or if `every`, and its values sum to at least `least`."""
    sums = csr_array((values, (rows, labels)), shape).tocoo()
    if every:
        return np.flatnonzero(sums.toarray() >= least)
    return (sums.row.astype(np.int64) * shape[1] + sums.col)[sums.data >= least]


class TrainablePairs(Weights):
    """A copy of some `places` of a table, for the learner. Where a place is -1, the gradient must be 0."""

    def __init__(self, table: PairWeights, places: Ints) -> None:
        super().__init__(np.append(table.values, 0.0)[places])
        self.table, self.places, self.is_used = table, places, places >= 0
        self.squared_gradients = np.append(table.curvatures, 0.0)[places].reshape(self.matrix.shape)

    def put_back(self) -> None:
        self.table.values[self.places[self.is_used]] = self.values[self.is_used]


class PairScorer(Scorer[Attributes]):
    """For one head. Its inputs are numbered by `names`."""

    def __init__(self, head: Head, names: Numbering, table: PairWeights) -> None:
        self.heads, self.names, self.table = [head], names, table
        self._trainable: Sequence[TrainablePairs] = ()

    @property
    def weights(self) -> Sequence[TrainablePairs]:
        """While it is trained: full rows for crowded attributes, and single weights for the rest."""
        return self._trainable

    def prepare(self, heads: Sequence[Head], inputs: Attributes, training: Training | None = None) -> Scoring:
        scoring = self.prepare_batches(heads, inputs)
        return lambda batch: [scoring(batch)()]

    def prepare_batches(self, heads: Sequence[Head], inputs: Attributes) -> Callable[[Batch], Callable[[], Derived]]:
        """Lays a batch out once, for scores under any later weights. Only these inputs' attributes are trained."""
        table, width = self.table, len(heads[0].labels)
        sizes, occurs = np.diff(table.starts), np.bincount(inputs.numbers, minlength=len(table.starts) - 1) > 0
        is_crowded = occurs & (sizes >= _CROWDED * width)
        is_rare = occurs & ~is_crowded
        crowded = TrainablePairs(table, table.places(np.flatnonzero(is_crowded), width))
        rare = TrainablePairs(table, np.flatnonzero(is_rare.repeat(sizes)))
        self._trainable, full_rows = (crowded, rare), np.where(is_crowded, is_crowded.cumsum() - 1, -1)
        rare_starts, rare_labels = np.append(0, np.where(is_rare, sizes, 0).cumsum()), table.labels[rare.places]

        def lay_out(batch: Batch) -> _Terms:
            cells = np.flatnonzero(batch.positions >= 0)
            entries, words = _ranges(inputs.bounds, batch.positions.take(cells))
            cells, attributes, values = cells[words], inputs.numbers[entries], inputs.values[entries]
            rows, (places, owners) = full_rows[attributes], _ranges(rare_starts, attributes)
            full = np.flatnonzero((rows >= 0) & (values != 0))
            # Sorting numbers that hold their own positions is several times faster than a stable `argsort`.
            by_row = np.sort(rows[full] << 32 | full) & (2**32 - 1)
            is_read = np.zeros(len(rare_labels), dtype=bool)
            is_read[places] = True
            distinct, numbers = np.flatnonzero(is_read), np.empty(len(is_read), dtype=np.uint32)
            numbers[distinct] = np.arange(len(distinct))
            return _Terms(
                _Runs.of(cells[full], rows[full] * width, values[full]),
                _Runs.of(rows[by_row], cells[by_row] * width, values[by_row]),
                distinct.astype(np.int32),
                numbers[places],
                (cells[owners] * width + rare_labels[places]).astype(np.uint32),
                _thin(values[owners]),
            )

        return lambda batch: partial(lay_out(batch).scores, crowded, rare, (*batch.positions.shape, width))

    @contextmanager
    def learning(self) -> Iterator[None]:
        try:
            yield
        finally:
            for weights in self._trainable:
                weights.put_back()
            self._trainable = ()

    def read(self, inputs: Attributes) -> Scoring:
        return lambda batch: [Derived(self.scores(inputs, batch), lambda _: [])]

    def scores(self, inputs: Attributes, batch: Batch) -> Floats:
        scores = np.zeros((*batch.positions.shape, len(self.heads[0].labels)))
        add_scores(inputs.bounds, inputs.numbers, inputs.values, *self.table[:3], batch.positions.reshape(-1), scores)
        return scores

    def add_curvatures(self, inputs: Attributes, batch: Batch, variances: Floats, total: Floats) -> None:
        """For each pair, Σ value² · variance over the words that have its attribute. `variances` are like scores."""
        by_cell, positions = variances.reshape(batch.positions.size, -1), batch.positions.reshape(-1)
        _add_squares(inputs.bounds, inputs.numbers, inputs.values, *self.table[:2], positions, by_cell, total)

    def reasons(self, inputs: Attributes, head: int = 0) -> list[Reasons]:
        reasons, values = [], np.append(self.table.values, 0.0)
        for numbers, strengths in zip(*(np.split(array, inputs.bounds[1:-1]) for array in inputs[2:4])):
            known = numbers[numbers >= 0]
            added = values[self.table.places(known, len(self.heads[0].labels))] * strengths[numbers >= 0, None]
            reasons.append(([self.names.names[number] for number in known], added))
        return reasons

    def describe(self) -> dict[str, Any]:
        return {"features": len(self.table.values)}

    def to_saved(self) -> ModelState:
        return self.table.to_saved()._replace(settings={"names": self.names.names})

    @classmethod
    def from_saved(cls, saved: ModelState, head: Head) -> "PairScorer":
        names = Numbering(saved.settings["names"])
        return cls(head, names, PairWeights.from_saved(saved, len(names.names), len(head.labels)))


class _Runs(NamedTuple):
    """A sparse matrix, by those of its rows that have terms. `sources` are where rows start in a flat array."""

    rows: Ints
    bounds: Ints
    sources: Ints
    values: Floats

    @classmethod
    def of(cls, rows: Ints, sources: Ints, values: Floats) -> "_Runs":
        """From terms in which equal rows are neighbours."""
        starts = np.flatnonzero(np.diff(rows, prepend=-1))
        return cls(
            rows[starts].astype(np.int32), np.append(starts, len(rows)), sources.astype(np.uint32), _thin(values)
        )


class _Terms(NamedTuple):
    """The scores of a batch as sparse products, with no loop whose length the processor must guess."""

    by_cell: _Runs  # from the rows of crowded attributes to those of the scores
    by_attribute: _Runs  # its transpose
    places: Ints  # of the weights of its rare attributes
    # For each term of those: which of `places` it has, its place in the flat scores, and its value.
    sources: Ints
    targets: Ints
    values: Floats

    def scores(self, crowded: TrainablePairs, rare: TrainablePairs, shape: tuple[int, ...]) -> Derived:
        scores, rows = np.zeros(shape), self.by_attribute.rows
        _multiply(self.by_cell, crowded.values.reshape(-1), self.by_cell.rows, scores.reshape(-1, shape[-1]))
        _add_singles(self.targets, self.sources, self.values, rare.values.take(self.places), scores.reshape(-1))

        def pull_back(gradient: Floats) -> list[tuple[Any, Floats]]:
            by_row = np.empty((len(rows), shape[-1]))
            _multiply(self.by_attribute, gradient.reshape(-1), np.arange(len(rows), dtype=np.int32), by_row)
            by_row *= crowded.is_used.take(rows, axis=0)
            by_place = np.zeros(len(self.places))
            _add_singles(self.sources, self.targets, self.values, gradient.reshape(-1), by_place)
            return [(crowded.select(rows[:, None]), by_row), (rare.select(self.places[:, None]), by_place)]

        return Derived(scores, pull_back)


def _ranges(bounds: Ints, chosen: Ints) -> tuple[Ints, Ints]:
    """`bounds[i]` up to `bounds[i + 1]` for each chosen i in turn, and for each of those, its i's place in `chosen`."""
    sizes = bounds[chosen + 1] - bounds[chosen]
    owners = np.arange(len(chosen)).repeat(sizes)
    return (bounds[chosen] - sizes.cumsum() + sizes)[owners] + np.arange(len(owners)), owners


def _thin(values: Floats) -> Floats:
    """Reading the terms from memory is much of the work, and most features have no value but 1."""
    return np.broadcast_to(1.0, len(values)) if (values == 1).all() else values


@kernel
def _multiply(runs: _Runs, source: Floats, targets: Ints, out: Floats) -> None:
    for run, target in enumerate(targets):
        first, end = runs.bounds[run], runs.bounds[run + 1]
        sum_gathered(runs.values[first:end], source, out[target], runs.sources[first:end])


@kernel
def _add_singles(targets: Ints, sources: Ints, values: Floats, source: Floats, total: Floats) -> None:
    for term in range(len(targets)):
        total[targets[term]] += values[term] * source[sources[term]]


@kernel
def add_scores(
    bounds: Ints, numbers: Ints, values: Floats, starts: Ints, labels: Ints, weights: Floats, words: Ints, out: Floats
) -> None:
    width, last, scores = out.shape[-1], len(numbers) - 1, flat(out)
    for cell, word in enumerate(words):
        for entry in range(bounds[word], bounds[word + 1] if word >= 0 else 0):
            prefetch(starts, numbers[min(entry + _AHEAD, last)])
            ahead = starts[numbers[min(entry + _AHEAD // 2, last)]]
            prefetch(weights, ahead)
            prefetch(labels, ahead)
            if numbers[entry] < 0:
                continue
            first, end = starts[numbers[entry]], starts[numbers[entry] + 1]
            if end - first == width:
                add_multiple(scores, cell * width, weights, first, width, values[entry])
            else:
                # Unsigned places need no test for counting from the end.
                value, row = values[entry], np.uint64(cell * width)
                for place in range(np.uint64(first), np.uint64(end)):
                    scores[row + labels[place]] += value * weights[place]


@kernel
def _add_squares(
    bounds: Ints, numbers: Ints, values: Floats, starts: Ints, labels: Ints, words: Ints, by_cell: Floats, total: Floats
) -> None:
    for cell, word in enumerate(words):
        for entry in range(bounds[word], bounds[word + 1] if word >= 0 else 0):
            square, variances = values[entry] ** 2, by_cell[cell]
            for place in range(np.uint64(starts[numbers[entry]]), np.uint64(starts[numbers[entry] + 1])):
                total[place] += square * variances[labels[place]]

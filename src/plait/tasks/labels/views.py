"""What the sources say of each position, as sparse matrices, and how much each of them should count."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from plait.caching import cached_property
from plait.kernels import Bools, Floats, Ints

# The overlap of two sources' spans, to this power, is how far one repeats the other: 0.85 gives a half, 0.55 a tenth.
_SHARPNESS = 4
# Sources are taken for rules above these values of kappa: of all together, and of the one.
_ALL_CONSISTENT, _ONE_CONSISTENT = 0.8, 0.6
_SPANS_OF_A_SPECIALIST, _AGREEMENT_OF_RULES = 5, 1 / 3


def tally(rows: Ints, columns: Ints, shape: tuple[int, int], weights: Any = 1.0) -> csr_array:
    return csr_array((np.broadcast_to(weights, len(rows)).astype(float), (rows, columns)), shape=shape)


def ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """All the numbers of these ranges, and which range each is from."""
    owners = np.repeat(np.arange(len(starts)), stops - starts)
    return np.arange(len(owners)) + (stops - np.cumsum(stops - starts))[owners], owners


def numbered(*columns: Ints) -> Ints:
    """The same number for rows that are the same."""
    numbers = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        numbers = np.unique(numbers * (column.max(initial=0) + 1) + column, return_inverse=True)[1]
    return numbers


class Marked(NamedTuple):
    """Spans of positions, in the order of their annotations and then of the text. Types count from 1."""

    annotations: Ints
    starts: Ints
    stops: Ints
    types: Ints


class Pairs(NamedTuple):
    """For two sources, on the texts that both saw: how many spans they share, and how many they have between them."""

    first: Ints
    second: Ints
    shared: Floats
    total: Floats


@dataclass
class Views:
    """The positions of all texts lie end to end. An annotation is what one source said of one text.

    Attributes:
        lengths: of the texts.
        texts, sources: of each annotation.
    """

    lengths: Ints
    texts: Ints
    sources: Ints
    marked: Marked
    source_count: int
    type_count: int

    @cached_property
    def text_at(self) -> Ints:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def is_marked(self) -> Bools:
        return np.bincount(ranges(self.marked.starts, self.marked.stops)[0], minlength=len(self.text_at)) > 0

    @cached_property
    def saw(self) -> csr_array:
        """(texts, sources)."""
        return tally(self.texts, self.sources, (len(self.lengths), self.source_count))

    @cached_property
    def pairs(self) -> Pairs:
        """Those that have marked a span alike, in both orders."""
        annotations, *spans = self.marked
        sources = self.sources[annotations]
        by_span = tally(numbered(*spans), sources, (len(sources), self.source_count))
        shared = (by_span.T @ by_span).tocoo()
        first, second, counts = (array[shared.row != shared.col] for array in (shared.row, shared.col, shared.data))
        beside = (tally(self.texts[annotations], sources, self.saw.shape).T @ self.saw).tocsr()
        return Pairs(first, second, counts, (beside + beside.T)[first, second] if len(first) else counts)

    def weights(self) -> Floats:
        """For each annotation, 1 over the number of sources of its text that say much the same. Copies count once."""
        first, second, shared, total = self.pairs
        # With two spans more that differ, a few agreements do not make a copy.
        likeness = tally(first, second, (self.source_count,) * 2, (shared / (total - shared + 2)) ** _SHARPNESS)
        return 1 / (1 + (self.saw @ likeness)[self.texts, self.sources])

    def look_like_rules(self, words: Ints) -> Bools:
        """Rules keep to one type each, or else the words tell whether they will fire. People miss names at random.

        The second is Fleiss's kappa, 1 - variance within names / total variance, of whether a source marks a name,
        over the texts where some source does.
        """
        annotations, types = self.marked.annotations, self.marked.types
        used = tally(self.sources[annotations], types, (self.source_count, self.type_count + 1))
        is_specialist = ((used > 0).sum(axis=1) == 1) & (used.sum(axis=1) >= _SPANS_OF_A_SPECIALIST)
        if self.type_count > 1 and is_specialist.mean() > 0.5:
            return ((used > 0).sum(axis=1) <= 1) | self._are_consistent(words)
        return self._are_consistent(words)

    def _are_consistent(self, words: Ints) -> Bools:
        # A word that is seldom marked is somebody's slip, and it says nothing that the others always pass over it.
        is_name = self.is_marked & (np.bincount(words, self.is_marked) > np.bincount(words) / 2)[words]
        in_spans = np.where(self.is_marked, words + 1, 0)
        names = numbered(np.roll(in_spans, 1), in_spans, np.roll(in_spans, -1))
        positions, spans = ranges(self.marked.starts, self.marked.stops)
        shape = len(self.texts), len(names)
        held = tally(self.text_at[is_name], names[is_name], (len(self.lengths), len(names)))[self.texts] > 0
        found = tally(self.marked.annotations[spans], names[positions], shape, is_name[positions]) > 0
        by_source = tally(self.sources, np.arange(len(self.texts)), (self.source_count, len(self.texts)))
        chances = (by_source @ held).tocoo()
        sources, recurring, texts = (array[chances.data > 1] for array in (chances.row, chances.col, chances.data))
        hits = (by_source @ found)[sources, recurring] if len(texts) else texts
        within, all_hits, all_texts = (
            np.bincount(sources, values, self.source_count)
            for values in (hits * (texts - hits) / (texts - 1), hits, texts)
        )
        total = all_hits * (all_texts - all_hits) / np.maximum(all_texts, 1)
        # Where few names recur, the guess is that sources which seldom agree are rules.
        unexplained = (within.sum() + (0 if self._seldom_agree() else 1)) / (total.sum() + 1)
        return (1 - unexplained > _ALL_CONSISTENT) & (1 - (within + unexplained) / (total + 1) > _ONE_CONSISTENT)

    def proposed_tags(self) -> Bools:
        """(positions, K). A type may hold a word that some source gave it, and begin where any source's span does."""
        positions, spans = ranges(self.marked.starts, self.marked.stops)
        inside, begins = np.zeros((len(self.text_at), self.type_count), bool), np.zeros((len(self.text_at), 1), bool)
        inside[positions, self.marked.types[spans] - 1] = begins[self.marked.starts] = True
        return np.hstack([np.ones_like(begins), begins & inside, inside])

    def _seldom_agree(self) -> bool:
        """Of the others that saw a span's first word, how many marked it too."""
        markers = np.bincount(ranges(self.marked.starts, self.marked.stops)[0])[self.marked.starts]
        readers = np.bincount(self.texts)[self.text_at[self.marked.starts]]
        return bool(((markers - 1).sum() + 1) / ((readers - 1).sum() + 1) < _AGREEMENT_OF_RULES)

    def events(self) -> tuple[Ints, Ints, Ints, Ints]:
        """Wherever a source is in a span or has just left one: annotation, position, previous type, and what it says.

        It says 0 for nothing, a type to begin a span, or one more than the last type to go on with one.
        """
        annotations, starts, stops, types = self.marked
        positions, spans = ranges(starts, stops)
        abuts = (annotations == np.roll(annotations, 1)) & (starts == np.roll(stops, 1))
        is_first = positions == starts[spans]
        previous = np.where(is_first, np.where(abuts, np.roll(types, 1), 0)[spans], types[spans])
        inside = annotations[spans], positions, previous, np.where(is_first, types[spans], self.type_count + 1)
        leaves = ~np.roll(abuts, -1) & (stops < np.cumsum(self.lengths)[self.texts[annotations]])
        after = annotations[leaves], stops[leaves], types[leaves], np.zeros(leaves.sum(), dtype=np.int64)
        return tuple(map(np.concatenate, zip(inside, after)))  # type: ignore[return-value]

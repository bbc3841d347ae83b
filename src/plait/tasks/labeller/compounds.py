"""Cutting words where the spans of training begin or end inside them, as `Apfel` does in `Apfelsaft`."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from plait.data.spans import Span
from plait.data.tokens import Offsets, composed
from plait.features.normalizer import fold_case

# A word that is whole this many times as often as it is cut is cut only between the same neighbours.
_MOSTLY_WHOLE = 5
# A piece is cut off new words if it was cut off this share of the words that have it,
_LEAST_SHARE = 1 / 3
# and if it has this many letters or was cut off several. What is left of a new word must have some letters, too.
_TELLING_PIECE, _LEAST_REST = 4, 3
_LONGEST_NEW_WORD = 100


class Compounds(NamedTuple):
    """All of its strings are in one letter case and NFC.

    Attributes:
        cuts: the places at which to cut a word of training, or that word between two neighbours. None keep it whole.
        heads, tails: the beginnings and endings to cut off any other word, the longest first.
    """

    cuts: Mapping[str, Sequence[int]] = {}
    heads: tuple[str, ...] = ()
    tails: tuple[str, ...] = ()

    def having_seen(self, texts: Sequence[tuple[str, Offsets, Sequence[Span]]]) -> "Compounds":
        """Each text comes with its tokens and its spans."""
        by_word, times_cut = defaultdict[str, set[int]](set), Counter[str]()
        in_context = defaultdict[tuple[str, str], set[int]](set)
        for text, offsets, spans in texts:
            for token, places in _edges_inside(text, offsets, spans).items():
                word = _folded(text[slice(*offsets[token])])
                by_word[word] |= places
                in_context[word, _with_neighbours(text, offsets, token)] |= places
                times_cut[word] += 1
        if not by_word:
            return self
        counts = Counter(_folded(text[start:end]) for text, offsets, _ in texts for start, end in offsets)
        cuts = {word: at for word, at in by_word.items() if counts[word] <= (1 + _MOSTLY_WHOLE) * times_cut[word]}
        heads = _productive([word[:place] for word, at in cuts.items() for place in at], counts)
        backwards = [word[place:][::-1] for word, at in cuts.items() for place in at]
        tails = [tail[::-1] for tail in _productive(backwards, (word[::-1] for word in counts))]
        rules = Compounds({}, _longest_first(*self.heads, *heads), _longest_first(*self.tails, *tails))
        pieces = [word[a:b] for word, at in cuts.items() for a, b in itertools.pairwise([0, *sorted(at), len(word)])]
        whole = {word: list[int]() for word in (*counts, *pieces) if rules._in_new_word(word)}
        cuts |= {key: at for (word, key), at in in_context.items() if word not in cuts}
        joined = {key: sorted({*at, *self.cuts.get(key, ())}) for key, at in cuts.items()}
        return rules._replace(cuts={**whole, **self.cuts, **joined})

    def cut(self, text: str, offsets: Offsets) -> Offsets:
        """The pieces of these tokens."""
        return [piece for pieces in self.pieces(text, offsets) for piece in pieces] if self.cuts else offsets

    def pieces(self, text: str, offsets: Offsets) -> Iterator[Offsets]:
        words = [_folded(text[start:end]) for start, end in offsets]
        padded = ["", *words, ""]
        for token, ((start, end), word) in enumerate(zip(offsets, words)):
            places = self.cuts.get(" ".join(padded[token : token + 3]), self.cuts.get(word))
            if not (places := self._in_new_word(word) if places is None else places):
                yield [(start, end)]
                continue
            # Folding may change a word's length. A letter keeps the marks that compose with it.
            unfolded = {len(_folded(text[start:at])): at for at in range(start, end + 1)}
            yield list(itertools.pairwise(sorted({start, end, *(unfolded.get(place, end) for place in places)})))

    def _in_new_word(self, word: str) -> list[int]:
        if len(word) > _LONGEST_NEW_WORD:
            return []
        if (rest := word[_LEAST_REST:]).endswith(self.tails):
            return [len(word) - len(next(filter(rest.endswith, self.tails)))]
        if (rest := word[:-_LEAST_REST]).startswith(self.heads):
            return [len(next(filter(rest.startswith, self.heads)))]
        return []


def _folded(word: str) -> str:
    return word.lower() if word.isascii() else composed(fold_case(composed(word)))


def _with_neighbours(text: str, offsets: Offsets, token: int) -> str:
    around = (offsets[at] if 0 <= at < len(offsets) else (0, 0) for at in range(token - 1, token + 2))
    return " ".join(_folded(text[start:end]) for start, end in around)


def _edges_inside(text: str, offsets: Offsets, spans: Iterable[Span]) -> dict[int, set[int]]:
    """For each token in which a span begins or ends, the places in its folded form."""
    inside = defaultdict(set)
    for edge in (edge for span in spans for edge in (span.start, span.end)):
        token = bisect.bisect_left(offsets, (edge,)) - 1
        if token >= 0 and edge < offsets[token][1]:
            start, end = offsets[token]
            if (place := len(_folded(text[start:edge]))) < len(_folded(text[start:end])):
                inside[token].add(place)
    return inside


def _productive(beginnings: Iterable[str], vocabulary: Iterable[str]) -> Iterator[str]:
    """Those that say enough of a new word. There is one in `beginnings` for each word that it was cut off."""
    words = sorted(vocabulary)
    for piece, count in Counter(beginnings).items():
        having = bisect.bisect_left(words, piece + "\U0010ffff") - bisect.bisect_right(words, piece)
        if count >= _LEAST_SHARE * having and (len(piece) >= _TELLING_PIECE or count > 1):
            yield piece


def _longest_first(*pieces: str) -> tuple[str, ...]:
    return tuple(sorted(set(pieces), key=lambda piece: (-len(piece), piece)))

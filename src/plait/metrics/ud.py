"""Scores of CoNLL-U that was made from raw text, as in the CoNLL 2018 shared task (Zeman et al. 2018).

The two sides may cut the text differently, so words are first aligned by the characters that they cover. Each figure
is then an F1: twice the aligned words that are right, over the words of both sides.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from plait.data.analysis import AnalysedSentence, Word
from plait.metrics.report import LabelCounts, Report, percent

# Features of one language only are not scored.
_UNIVERSAL = frozenset(
    """Abbr Animacy Aspect Case Definite Degree Evident Foreign Gender Mood NumType Number Person Polarity Polite Poss
    PronType Reflex Tense VerbForm Voice""".split()  # noqa: SIM905
)


class _Placed(NamedTuple):
    start: int  # of its token, in characters other than spaces
    end: int
    is_part: bool  # of a multiword token
    head: int | None  # among all words
    word: Word


class _Side(NamedTuple):
    words: list[_Placed]
    tokens: set[tuple[int, int]]
    sentences: set[tuple[int, int]]

    @classmethod
    def of(cls, sentences: Sequence[AnalysedSentence]) -> "_Side":
        side, at = cls([], set(), set()), 0
        for sentence in sentences:
            first_character, before = at, len(side.words) - 1
            for token in sentence.tokens:
                side.tokens.add(span := (at, at := at + len(token.form.replace(" ", ""))))
                for word in token.words:
                    head = before + word.head if word.head > 0 else None
                    side.words.append(_Placed(*span, len(token.words) > 1, head, word))
            side.sentences.add((first_character, at))
        return side


def score_analyses(gold: Sequence[AnalysedSentence], predicted: Sequence[AnalysedSentence]) -> Report:
    """Both must have the same characters, apart from spaces."""
    theirs, ours = _Side.of(gold), _Side.of(predicted)
    pairs = _paired(theirs, ours)
    attached = [(a, b) for a, b, has_head in pairs if has_head and a.head >= 0]

    def f1(right: int) -> float:
        return percent(2 * right, len(theirs.words) + len(ours.words))

    def agreeing(value: Callable[[Word], Any]) -> float:
        return f1(sum(value(a) == value(b) for a, b, _ in pairs))

    counts = LabelCounts()
    counts.gold.update(_relation(each.word) for each in theirs.words)
    counts.predicted.update(_relation(each.word) for each in ours.words)
    counts.correct.update(_relation(a) for a, b in attached if _relation(a) == _relation(b))
    return {
        "sentences": len(gold),
        "words": len(theirs.words),
        "token_f1": _span_f1(theirs.tokens, ours.tokens),
        "sentence_f1": _span_f1(theirs.sentences, ours.sentences),
        "word_f1": f1(len(pairs)),
        "upos": agreeing(lambda word: word.upos),
        "xpos": agreeing(lambda word: word.xpos),
        "feats": agreeing(_features),
        "all_tags": agreeing(lambda word: (word.upos, word.xpos, _features(word))),
        "lemmas": f1(sum(a.lemma in ("_", b.lemma) for a, b, _ in pairs)),
        "uas": f1(len(attached)),
        "las": f1(counts.correct.total()),
        "labels": counts.by_label(),
    }


def word_outcomes(
    gold: Sequence[AnalysedSentence], predicted: Sequence[AnalysedSentence]
) -> dict[str, tuple[list[float], list[bool]]]:
    """For the "tags" and "arcs" of the words that both sides have: their probabilities, and whether each is right."""
    pairs = _paired(_Side.of(gold), _Side.of(predicted))
    tagged, attached = [pair for pair in pairs if pair[0].upos != "_"], [pair for pair in pairs if pair[0].head >= 0]
    return {
        "tags": ([b.upos_probability for _, b, _ in tagged], [a.upos == b.upos for a, b, _ in tagged]),
        "arcs": ([b.arc_probability for _, b, _ in attached], [has_head for _, _, has_head in attached]),
    }


def _paired(theirs: _Side, ours: _Side) -> list[tuple[Word, Word, bool]]:
    """Each gold word that was found, the word found, and whether that has the right head."""
    to_gold: dict[int | None, int | None] = {None: None} | {b: a for a, b in _aligned(theirs.words, ours.words)}
    pairs = [(theirs.words[a], ours.words[b]) for b, a in to_gold.items() if a is not None and b is not None]
    return [(a.word, b.word, to_gold.get(b.head, -1) == a.head) for a, b in pairs]


def _span_f1(gold: set[tuple[int, int]], predicted: set[tuple[int, int]]) -> float:
    return percent(2 * len(gold & predicted), len(gold) + len(predicted))


def _relation(word: Word) -> str:
    return word.deprel.partition(":")[0]


def _features(word: Word) -> set[str]:
    return {each for each in word.feats.split("|") if each.partition("=")[0] in _UNIVERSAL}


def _aligned(gold: list[_Placed], ours: list[_Placed]) -> Iterator[tuple[int, int]]:
    """Plain words must cover the same characters. Around a multiword token, they are matched by their forms."""
    g = s = 0
    while g < len(gold) and s < len(ours):
        a, b = gold[g], ours[s]
        if a.is_part or b.is_part:
            # A plain word that began before the multiword token is not in its stretch.
            first_g, first_s = g + (not a.is_part and a.start < b.start), s + (not b.is_part and b.start < a.start)
            g, s = _end_of_stretch(gold, ours, first_g, first_s, (a if a.is_part else b).end)
            forms = [[_form(each) for each in side] for side in (gold[first_g:g], ours[first_s:s])]
            yield from ((first_g + i, first_s + j) for i, j in _common_subsequence(*forms))
        elif a[:2] == b[:2]:
            yield g, s
            g, s = g + 1, s + 1
        else:
            g, s = (g + 1, s) if a.start <= b.start else (g, s + 1)


def _form(placed: _Placed) -> str:
    return (placed.word.form if placed.is_part else placed.word.form.replace(" ", "")).lower()


def _end_of_stretch(gold: list[_Placed], ours: list[_Placed], g: int, s: int, end: int) -> tuple[int, int]:
    """The stretch grows with each multiword token that it meets."""

    def is_within(side: list[_Placed], at: int) -> bool:
        return at < len(side) and (side[at].start < end if side[at].is_part else side[at].end <= end)

    while is_within(gold, g) or is_within(ours, s):
        is_gold = g < len(gold) and (s == len(ours) or gold[g].start <= ours[s].start)
        taken, g, s = (gold[g], g + 1, s) if is_gold else (ours[s], g, s + 1)
        end = max(end, taken.end) if taken.is_part else end
    return g, s


def _common_subsequence(first: list[str], second: list[str]) -> Iterator[tuple[int, int]]:
    longest = [[0] * (len(second) + 1) for _ in range(len(first) + 1)]
    for i in reversed(range(len(first))):
        for j in reversed(range(len(second))):
            both = (longest[i + 1][j + 1] + 1) * (first[i] == second[j])
            longest[i][j] = max(both, longest[i + 1][j], longest[i][j + 1])
    i = j = 0
    while i < len(first) and j < len(second):
        if first[i] == second[j]:
            yield i, j
            i, j = i + 1, j + 1
        else:
            i, j = (i + 1, j) if longest[i][j] == longest[i + 1][j] else (i, j + 1)

"""Scores of CoNLL-U that was made from raw text, as in the CoNLL 2018 shared task (Zeman et al. 2018).

The two sides may cut the text differently, so words are first aligned by the characters that they cover. Each figure
is then an F1: twice the aligned words that are right, over the words of both sides.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from plait.data.doc import Doc
from plait.data.universal import valid_text
from plait.data.words import Word
from plait.metrics import mistakes
from plait.metrics.report import Calibration, LabelCounts, Metric, Report, confusion_matrix, percent
from plait.metrics.trees import relation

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
    def of(cls, text: Doc) -> "_Side":
        side, at = cls([], set(), set()), 0
        for sentence in text.sentences:
            first_character, before = at, len(side.words) - 1
            for indices, _, _, token, _ in sentence.token_rows():
                side.tokens.add(span := (at, at := at + len(valid_text(token).replace(" ", ""))))
                for word in (Word(sentence, index) for index in indices):
                    head = before + word.head if word.head > 0 else None
                    side.words.append(_Placed(*span, len(indices) > 1, head, word))
            side.sentences.add((first_character, at))
        return side


class UDMetric(Metric):
    """Over whole texts, which must have the same characters apart from spaces.

    Attributes:
        outcomes: for the "tags" and "arcs" of the words that both sides have, their probabilities and whether each is
            right.
    """

    def __init__(self, confusion: bool = False, errors: bool = False) -> None:
        super().__init__(confusion, errors)
        self.gold, self.predicted, self.right = Counter[str](), Counter[str](), Counter[str]()
        self.counts, self.pairs = LabelCounts(), Counter[tuple[str, str]]()
        self.outcomes: dict[str, tuple[list[float], list[bool]]] = {"tags": ([], []), "arcs": ([], [])}

    def add(self, gold: Doc, predicted: Doc) -> None:
        theirs, ours = _Side.of(gold), _Side.of(predicted)
        for side, sizes, labels in (theirs, self.gold, self.counts.gold), (ours, self.predicted, self.counts.predicted):
            sizes.update(word=len(side.words), token=len(side.tokens), sentence=len(side.sentences))
            labels.update(relation(placed.word.deprel) for placed in side.words)
        self.right.update(token=len(theirs.tokens & ours.tokens), sentence=len(theirs.sentences & ours.sentences))
        partners = dict(_aligned(theirs.words, ours.words))
        to_gold: dict[int | None, int | None] = {None: None} | {ours_at: at for at, ours_at in partners.items()}
        for at, wanted in enumerate(theirs.words):
            if at in partners:
                answer = ours.words[partners[at]]
                self._add_word(wanted.word, answer.word, to_gold.get(answer.head, -1) == wanted.head)
            elif self.errors:
                self.mistakes.append(mistakes.of_word("wrong cut", wanted.word, wanted.word.form, None))

    def _add_word(self, gold: Word, answer: Word, has_head: bool) -> None:
        tags = {"upos": gold.upos == answer.upos, "xpos": gold.xpos == answer.xpos}
        tags["feats"] = gold.feats == answer.feats or _features(gold) == _features(answer)
        is_attached, labels = has_head and gold.head >= 0, (relation(gold.deprel), relation(answer.deprel))
        right = {"word": True, "all_tags": all(tags.values()), "lemmas": gold.lemma in ("_", answer.lemma), **tags}
        self.right.update(name for name, is_right in (right | {"uas": is_attached}).items() if is_right)
        self.pairs[labels] += 1
        if is_attached and labels[0] == labels[1]:
            self.counts.correct[labels[0]] += 1
        elif self.errors and gold.head >= 0:
            self.mistakes.append(mistakes.of_arc(gold.sentence, gold.index, answer.sentence, answer.index, is_attached))
        if self.errors and not tags["upos"] and gold.upos != "_":
            self.mistakes.append(mistakes.of_word("wrong tag", gold, gold.upos, answer.upos))
        if gold.upos != "_" and "upos" in answer.sentence.predicted:
            self._add_outcome("tags", answer.upos_probability, tags["upos"])
        if gold.head >= 0 and "head" in answer.sentence.predicted:
            self._add_outcome("arcs", answer.arc_probability, has_head)

    def _add_outcome(self, kind: str, probability: float, is_right: bool) -> None:
        self.outcomes[kind][0].append(probability)
        self.outcomes[kind][1].append(is_right)

    def figures(self) -> Report:
        sizes, of_tags, of_arcs = self.gold + self.predicted, Calibration(), Calibration()
        of_tags.add(*self.outcomes["tags"])
        of_arcs.add(*self.outcomes["arcs"])
        of_words = ("upos", "xpos", "feats", "all_tags", "lemmas", "uas")
        return {
            "sentences": self.gold["sentence"],
            "words": self.gold["word"],
            **{f"{unit}_f1": percent(2 * self.right[unit], sizes[unit]) for unit in ("token", "sentence", "word")},
            **{name: percent(2 * self.right[name], sizes["word"]) for name in of_words},
            "las": percent(2 * self.counts.correct.total(), sizes["word"]),
            "labels": self.counts.by_label(),
            **of_tags.report("upos_calibration_error"),
            **of_arcs.report("arc_calibration_error"),
            **({"confusion": confusion_matrix(self.pairs)} if self.confusion else {}),
        }


def _features(word: Word) -> set[str]:
    return {feature for feature in word.feats.split("|") if feature.partition("=")[0] in _UNIVERSAL}


def _aligned(gold: list[_Placed], ours: list[_Placed]) -> Iterator[tuple[int, int]]:
    """Plain words must cover the same characters. Around a multiword token, they are matched by their forms."""
    g = s = 0
    while g < len(gold) and s < len(ours):
        a, b = gold[g], ours[s]
        if a.is_part or b.is_part:
            # A plain word that began before the multiword token is not in its stretch.
            first_g = g + 1 if not a.is_part and a.start < b.start else g
            first_s = s + 1 if not b.is_part and b.start < a.start else s
            g, s = _end_of_stretch(gold, ours, first_g, first_s, (a if a.is_part else b).end)
            forms = [list(map(_form, side)) for side in (gold[first_g:g], ours[first_s:s])]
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
            both = longest[i + 1][j + 1] + 1 if first[i] == second[j] else 0
            longest[i][j] = max(both, longest[i + 1][j], longest[i][j + 1])
    i = j = 0
    while i < len(first) and j < len(second):
        if first[i] == second[j]:
            yield i, j
            i, j = i + 1, j + 1
        else:
            i, j = (i + 1, j) if longest[i][j] == longest[i + 1][j] else (i, j + 1)

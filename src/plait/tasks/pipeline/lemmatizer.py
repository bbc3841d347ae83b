"""Lemmas: from a dictionary for a word that training had with these tags, and otherwise by a learnt choice of edit."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np

from plait.data.doc import Doc
from plait.data.universal import valid_text
from plait.features.templates import Templates
from plait.features.words import Words
from plait.tasks.base.options import Options
from plait.tasks.base.settings import learnt
from plait.tasks.base.training import TrainingData
from plait.tasks.pipeline.stage import Choices, Chooser
from plait.tasks.pipeline.tags import triples_of, written

# The inputs are the form, UPOS, and XPOS with FEATS.
_FOR_ALL = ["", "input2[0]", "input2[0] input3[0]", "input2[0] shape[0]"]
_TEMPLATES = [*_FOR_ALL, "word[0]", "start3[0]", *(f"end{size}[0] input2[0]" for size in range(1, 8))]
_TEMPLATES += [f"end{size}[0] input3[0]" for size in (1, 2, 3, 4)]
_CASES: dict[str, Callable[[str], str]] = {"keep": str, "lower": str.lower, "capital": str.capitalize}
_MOST_CANDIDATES, _LONGEST_ENDING = 12, 12

# A form, its UPOS, and its other tags.
Key = tuple[str, str, str]


class Edit(NamedTuple):
    """Both ends of a word are replaced. The stem between them is copied, whatever its letters."""

    start: str
    new_start: str
    ending: str
    new_ending: str

    @classmethod
    def between(cls, form: str, lemma: str) -> "Edit":
        """Both are in lower case."""
        shifts = [(0, 0)] if form[:3] == lemma[:3] else [(i, j) for i in range(6) for j in range(3)]
        size, i, j = max(((len(commonprefix([form[i:], lemma[j:]])), -i, -j) for i, j in shifts))  # noqa: RUF071
        return cls(form[: -i or 0], lemma[: -j or 0], form[size - i :], lemma[size - j :])

    def apply(self, form: str) -> str:
        return self.new_start + form[len(self.start) : len(form) - len(self.ending)] + self.new_ending


_COPY = Edit("", "", "", "")
# For each lemma that a word may have, the letter case and the edit that give it.
Candidates = dict[str, tuple[str, Edit]]


@dataclass(eq=False)
class Dictionary:
    """`entries` are each a key and its lemma. `edits` are each a UPOS and an `Edit`, the commonest first."""

    entries: list[list[str]]
    edits: list[list[str]]
    templates: list[str]

    def __post_init__(self) -> None:
        self.known = {(form, upos, tags): valid_text(lemma) for form, upos, tags, lemma in self.entries}
        self._templates, self._by_ending = Templates(self.templates, 3), dict[str, dict[str, list[Edit]]]()
        self._templates.check([])
        for upos, *parts in self.edits:
            by_ending, edit = self._by_ending.setdefault(upos, {}), Edit(*parts)
            # The shorter endings are listed too, so that a search can stop at the first that is not.
            for start in range(len(edit.ending) + 1):
                by_ending.setdefault(edit.ending[start:], [])
            by_ending[edit.ending].append(edit)
        self._in_any_case = {(form.lower(), upos, tags): lemma for (form, upos, tags), lemma in self.known.items()}
        self._with_any_tags = {(form, upos): lemma for (form, upos, _), lemma in self._in_any_case.items()}
        self._lemmas = Counter(self.known.values())
        self._pairs = Counter((form.lower(), lemma) for (form, _, _), lemma in self.known.items())

    def joined(self, lemmas: Mapping[Key, str]) -> "Dictionary":
        known = {**self.known, **lemmas}
        pairs = dict.fromkeys((form.lower(), upos, lemma.lower()) for (form, upos, _), lemma in known.items())
        edits = Counter((upos, *Edit.between(form, lemma)) for form, upos, lemma in pairs)
        recurring = [list(edit) for edit, count in edits.most_common() if count > 1]
        return Dictionary([[*key, lemma] for key, lemma in known.items()], recurring, self.templates)

    def candidates_of_new(self, form: str, upos: str, tags: str) -> Candidates:
        """If training had the word in other capitals or with other features, at most the lemma's case is open."""
        candidates, lower = self.candidates(form, upos), form.lower()
        if not (lemma := self._in_any_case.get((lower, upos, tags)) or self._with_any_tags.get((lower, upos))):
            return candidates
        alike = {candidate: how for candidate, how in candidates.items() if candidate.lower() == lemma.lower()}
        return alike or {lemma: ("keep", _COPY)}

    def candidates(self, form: str, upos: str) -> Candidates:
        lower, edits, by_ending = form.lower(), [_COPY], self._by_ending.get(upos, {})
        is_spelled = lower != form.upper() or any(map(str.isalpha, form))
        for size in range(min(len(lower), _LONGEST_ENDING + 1) if is_spelled else 0):
            if (fitting := by_ending.get(lower[len(lower) - size :])) is None:
                break
            if fitting:
                stem = lower[: len(lower) - size - 1]
                edits[1:1] = [edit for edit in fitting if stem.startswith(edit.start)]
        cases = ["lower"] if form == lower else ["lower", "keep", "capital"] if len(lower) == len(form) else ["keep"]
        candidates: Candidates = {}
        for edit in edits[:_MOST_CANDIDATES]:
            for case in cases:
                candidates.setdefault(_CASES[case](edit.apply(form)), (case, edit))
        return candidates

    def choices(self, words: Mapping[Key, Candidates]) -> Choices:
        """A word of training is treated as new: its own entry does not count."""
        columns = [[key[column] for key in words] for column in range(3)]
        features = self._templates.hashes(Words(columns, np.ones(len(words), dtype=np.int64)))
        names: list[str] = []
        for key, lemmas in words.items():
            own, lower = self.known.get(key), key[0].lower()
            for lemma, (case, edit) in lemmas.items():
                count, itself = self._lemmas.get(lemma, 0), lemma == own
                has_pair = count > 0 and self._pairs.get((lower, lemma), 0) > itself
                familiar = _familiarity(min(count - itself, 2), has_pair, edit == _COPY, min(len(lemma), 4))
                names += "\t".join(edit), case, familiar, f"…{lemma[-3:]}"
        general = features[:, : len(_FOR_ALL)]
        with_names = features, features[:, :6], general, general[:, :2]
        groups = ((part, names[group :: len(with_names)]) for group, part in enumerate(with_names))
        return Choices.of(list(words.items()), list(map(len, words.values())), *groups)


@cache
def _familiarity(count: int, has_pair: bool, is_copy: bool, size: int) -> str:
    return f"{count, has_pair} {is_copy} {size}"


@dataclass(eq=False)
class Lemmatizer(Chooser):
    """Fills the lemmas that are missing, unless training had none."""

    task = "lemmas"

    dictionary: Dictionary = learnt()

    def initialize(self, docs: TrainingData) -> Choices:
        """From the tags that a prediction would write."""
        pairs = (pair for doc in docs for pair in zip(_keys(doc, written), doc.column("lemma")))
        counts = Counter((key, lemma) for key, lemma in pairs if lemma != "_")
        known = {key: lemma for (key, lemma), _ in reversed(counts.most_common())}
        self.dictionary = (self.dictionary or Dictionary([], [], _TEMPLATES)).joined(known)
        every = {key: self.dictionary.candidates(key[0], key[1]) for key in known}
        words = {key: lemmas for key, lemmas in every.items() if known[key] in lemmas and len(lemmas) > 1}
        gold = [list(lemmas).index(known[key]) for key, lemmas in words.items()]
        return self.with_gold(self.dictionary.choices(words), gold)

    def encode(self, docs: list[Doc], options: Options) -> Choices:
        known = self.dictionary.known
        wanted = (key for doc in docs for key, lemma in zip(_keys(doc), doc.column("lemma")) if lemma == "_")
        new = [key for key in dict.fromkeys(wanted) if key not in known] if known else []
        return self.dictionary.choices({key: self.dictionary.candidates_of_new(*key) for key in new})

    def finish(self, docs: list[Doc], encoded: Any, options: Options) -> None:
        known = self.dictionary.known
        new = {
            key: valid_text(list(lemmas)[rank]) for (key, lemmas), rank in zip(encoded.docs, encoded.chosen.tolist())
        }
        for doc in docs:
            pairs = zip(_keys(doc), doc.column("lemma"))
            doc.annotate(
                "lemma", [new.get(key) or known.get(key, "_") if given == "_" else given for key, given in pairs]
            )


def _keys(doc: Doc, spelled: Callable[[Any], Any] = tuple) -> list[Key]:
    pairs = zip(doc.forms, map(spelled, triples_of([doc])))
    return [(form.replace("’", "'"), upos, f"{xpos} {feats}") for form, (upos, xpos, feats) in pairs]

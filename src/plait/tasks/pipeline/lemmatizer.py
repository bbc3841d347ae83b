"""Lemmas: from a dictionary for a word that training had with these tags, and otherwise by a learnt choice of edit."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from os.path import commonprefix
from typing import NamedTuple, Self

import numpy as np

from plait.data.analysis import Word
from plait.data.universal import valid_text
from plait.features.templates import Templates
from plait.features.weights import hashed_weights, to_arrays, zeros
from plait.features.words import Words
from plait.learning.weights import Weights
from plait.store.model_file import ModelState
from plait.tasks.model import OnProgress
from plait.tasks.pipeline.chooser import Choices, choose, fit_chooser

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


class Lemmatizer:
    def __init__(
        self, known: Mapping[Key, str], edits: Iterable[tuple[str, Edit]], templates: Sequence[str], weights: Weights
    ) -> None:
        """`edits` go with a UPOS, the commonest first."""
        self.known, self.edits, self.templates, self.weights = (
            dict(known),
            list(edits),
            Templates(templates, 3),
            weights,
        )
        self._by_ending: dict[tuple[str, str], list[Edit]] = {}
        for upos, edit in self.edits:
            self._by_ending.setdefault((upos, edit.ending), []).append(edit)
        self._in_any_case = {(form.lower(), upos, tags): lemma for (form, upos, tags), lemma in self.known.items()}
        self._with_any_tags = {(form, upos): lemma for (form, upos, _), lemma in self._in_any_case.items()}
        self._lemmas = Counter(self.known.values())
        self._pairs = Counter((form.lower(), lemma) for (form, _, _), lemma in self.known.items())

    @classmethod
    def fit(cls, words: Iterable[Word], seed: int, progress: OnProgress) -> Self:
        counts = Counter((_key(word), word.lemma) for word in words if word.lemma != "_")
        known = {key: lemma for (key, lemma), _ in reversed(counts.most_common())}
        pairs = dict.fromkeys((form.lower(), upos, lemma.lower()) for (form, upos, _), lemma in known.items())
        edits = Counter((upos, Edit.between(form, lemma)) for form, upos, lemma in pairs)
        model = cls(known, [each for each, count in edits.most_common() if count > 1], _TEMPLATES, zeros(1))
        options = {key: own for key in known if known[key] in (own := model._options(key[0], key[1])) and len(own) > 1}
        gold = np.array([list(own).index(known[key]) for key, own in options.items()], dtype=np.int64)
        model.weights = fit_chooser(model._choices(options), gold, seed, progress)
        return model

    def lemmatize(self, words: Sequence[Word]) -> None:
        """Fill the lemmas that are missing, unless training had none."""
        wanted = [(word, _key(word)) for word in words if word.lemma == "_" and self.known]
        options = {
            key: self._options_of_new(*key) for key in dict.fromkeys(key for _, key in wanted) if key not in self.known
        }
        chosen = choose(self.weights, self._choices(options))
        new = {key: valid_text(list(own)[each]) for (key, own), each in zip(options.items(), chosen)}
        for word, key in wanted:
            word.lemma = new.get(key) or self.known[key]

    def _options_of_new(self, form: str, upos: str, tags: str) -> dict[str, tuple[str, Edit]]:
        """If training had the word in other capitals or with other features, at most the lemma's case is open."""
        options, lower = self._options(form, upos), form.lower()
        if not (lemma := self._in_any_case.get((lower, upos, tags)) or self._with_any_tags.get((lower, upos))):
            return options
        alike = {option: how for option, how in options.items() if option.lower() == lemma.lower()}
        return alike or {lemma: ("keep", _COPY)}

    def _options(self, form: str, upos: str) -> dict[str, tuple[str, Edit]]:
        """For each lemma that the word may have, the letter case and the edit that give it."""
        lower, edits = form.lower(), [_COPY]
        if lower != form.upper() or any(map(str.isalpha, form)):
            for size in range(min(len(lower) - 1, _LONGEST_ENDING), -1, -1):
                own = self._by_ending.get((upos, lower[len(lower) - size :]), ())
                edits += (each for each in own if lower.startswith(each.start) and len(each.start) + size < len(lower))
        cases = ["lower"] if form == lower else ["lower", "keep", "capital"] if len(lower) == len(form) else ["keep"]
        options: dict[str, tuple[str, Edit]] = {}
        for edit in edits[:_MOST_CANDIDATES]:
            for case in cases:
                options.setdefault(_CASES[case](edit.apply(form)), (case, edit))
        return options

    def _choices(self, options: Mapping[Key, Mapping[str, tuple[str, Edit]]]) -> Choices:
        """A word of training is treated as new: its own entry of the dictionary does not count."""
        columns = [[key[column] for key in options] for column in range(3)]
        features = self.templates.hashes(Words(columns, np.ones(len(options), dtype=np.int64)))

        def familiarity(key: Key, lemma: str, edit: Edit) -> str:
            own = self.known.get(key) == lemma
            seen = min(self._lemmas[lemma] - own, 2), self._pairs[key[0].lower(), lemma] > own
            return f"{seen} {edit == _COPY} {min(len(lemma), 4)}"

        edits = [["\t".join(edit) for _, edit in own.values()] for own in options.values()]
        cases = [[case for case, _ in own.values()] for own in options.values()]
        familiar = [[familiarity(key, lemma, edit) for lemma, (_, edit) in own.items()] for key, own in options.items()]
        endings = [[f"…{lemma[-3:]}" for lemma in own] for own in options.values()]
        general = features[:, : len(_FOR_ALL)]
        return Choices.of((features, edits), (features[:, :6], cases), (general, familiar), (general[:, :2], endings))

    def to_saved(self) -> ModelState:
        known = [[*key, lemma] for key, lemma in self.known.items()]
        settings = {"known": known, "edits": self.edits, "templates": self.templates.texts}
        return ModelState("", settings, to_arrays({"weights": self.weights}))

    @classmethod
    def from_saved(cls, saved: ModelState) -> Self:
        known = {(str(a), str(b), str(c)): valid_text(lemma) for a, b, c, lemma in saved.settings["known"]}
        edits = [(str(upos), Edit(*map(str, edit))) for upos, edit in saved.settings["edits"]]
        model = cls(known, edits, saved.strings("templates"), hashed_weights(saved, "weights"))
        model.templates.check([])
        return model


def _key(word: Word) -> Key:
    return word.form.replace("’", "'"), word.upos, f"{word.xpos} {word.feats}"

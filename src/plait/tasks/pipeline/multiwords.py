"""Tokens that are several words: by a list ("du" is "de le") or by what stands around a stem ("…n't" is "… n't")."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from plait.data.analysis import AnalysedSentence, Token, Word
from plait.data.treebanks.running_text import place_words
from plait.data.universal import valid_text
from plait.features.normalizer import Normalizer
from plait.features.templates import Templates
from plait.features.weights import hashed_weights, to_arrays, zeros
from plait.features.words import Words
from plait.learning.weights import Weights
from plait.store.model_file import ModelState
from plait.tasks.model import OnProgress
from plait.tasks.pipeline.chooser import Choices, choose, fit_chooser

_TEMPLATES = ["", "word[0]", "shape[0]", "word[-1]", "word[1]", "word[-2]", "word[-2] word[-1]", "shape[-1] shape[1]"]
_TEMPLATES += [f"end{size}[{at}]" for at in (-1, 0, 1) for size in (1, 2, 3, 4)] + ["start2[0]", "start4[0]"]
_STEM = "\t"
# A rule is tried on new stems if training had it with so many.
_FEWEST_STEMS = 3
_MOST_CANDIDATES = 8


class Rule(NamedTuple):
    """A token in lower case and its words. Both may hold `_STEM`, which stands for the same text."""

    token: str
    words: tuple[str, ...]


class Multiwords:
    def __init__(self, rules: Iterable[Rule], templates: Sequence[str], weights: Weights) -> None:
        self.rules, self.templates, self.weights = list(rules), Templates(templates), weights
        self._by_token: dict[str, list[Rule]] = {}
        for rule in self.rules:
            self._by_token.setdefault(rule.token, []).append(rule)
        affixes = (each.split(_STEM) for each in self._by_token if _STEM in each)
        self._sizes = sorted({(len(before), len(after)) for before, after in affixes}, key=sum, reverse=True)

    @classmethod
    def fit(
        cls, sentences: Sequence[AnalysedSentence], normalizer: Normalizer, seed: int, progress: OnProgress
    ) -> Self:
        tokens = [token for sentence in sentences for token in sentence.tokens]
        keys = _keys([each.form for each in tokens])
        spelled = [tuple(_keys([word.form for word in each.words])) if len(each.words) > 1 else () for each in tokens]
        seen = [each for each, _ in Counter(map(Rule, keys, spelled)).most_common() if each.words]
        stems = Counter(map(_with_stem, seen))
        rules = dict.fromkeys(general if stems[general := _with_stem(each)] >= _FEWEST_STEMS else each for each in seen)
        model = cls(rules, _TEMPLATES, zeros(1))
        places, options, choices = model._choices(sentences, keys, normalizer)
        results = ([tuple(_keys(_apply(rule, keys[at]))) for rule in own] for at, own in zip(places, options))
        gold = [own.index(spelled[at]) + 1 if spelled[at] in own else 0 for at, own in zip(places, results)]
        model.weights = fit_chooser(choices, np.array(gold, dtype=np.int64), seed, progress)
        return model

    def expand(self, sentences: Sequence[AnalysedSentence], normalizer: Normalizer) -> None:
        """Give each token its words."""
        tokens = [token for sentence in sentences for token in sentence.tokens]
        for token in tokens:
            token.words = [Word(token.form, token.start, token.end)]
        places, options, choices = self._choices(sentences, _keys([each.words[0].form for each in tokens]), normalizer)
        for at, own, chosen in zip(places, options, choose(self.weights, choices)):
            if chosen:
                _split(tokens[at], own[chosen - 1])
        for sentence in sentences:
            for number, word in enumerate(sentence.words, 1):
                word.id = number

    def _choices(
        self, sentences: Sequence[AnalysedSentence], keys: Sequence[str], normalizer: Normalizer
    ) -> tuple[list[int], list[list[Rule]], Choices]:
        """The tokens that any rule fits, and those rules. The first candidate of each is to leave it whole."""
        fitting = {key: self._fitting(key) for key in set(keys)} if self.rules else {}
        places = [at for at, key in enumerate(keys) if fitting.get(key)]
        forms = normalizer.words([token.text for sentence in sentences for token in sentence.tokens if places])
        lengths = np.array([len(each.tokens) for each in sentences if places], dtype=np.int64)
        options = [fitting[keys[at]] for at in places]
        names = [[f"whole {own[0].token}", *map(repr, own)] for own in options]
        return places, options, Choices.of((self.templates.hashes(Words([forms], lengths))[places], names))

    def _fitting(self, key: str) -> list[Rule]:
        around = (
            key[:before] + _STEM + key[len(key) - after :] for before, after in self._sizes if before + after < len(key)
        )
        rules = (rule for each in (key, *around) for rule in self._by_token.get(each, ()))
        return [] if " " in key else list(itertools.islice(rules, _MOST_CANDIDATES))

    def to_saved(self) -> ModelState:
        return ModelState(
            "", {"rules": self.rules, "templates": self.templates.texts}, to_arrays({"weights": self.weights})
        )

    @classmethod
    def from_saved(cls, saved: ModelState) -> Self:
        rules = [Rule(str(token), tuple(map(str, words))) for token, words in saved.settings["rules"]]
        if any(len(each.words) < 2 for each in rules):
            raise ValueError("a multiword token needs several words")
        model = cls(rules, saved.strings("templates"), hashed_weights(saved, "weights"))
        model.templates.check([])
        return model


def _keys(forms: Iterable[str]) -> list[str]:
    """Each letter stays one character, so that a place in the key is that place in the form."""
    lowered = ((form, form.lower().replace("’", "'")) for form in forms)
    return [key if len(key) == len(form) else "".join(each.lower()[0] for each in form) for form, key in lowered]


def _with_stem(rule: Rule) -> Rule:
    """The stem is the first of the longest words that the token holds as they are, but an opening word if it can be."""
    token, words = rule
    if not (held := [word for word in words if word in token and word != token]):
        return rule
    stem = words[0] if words[0] in held and 2 * len(words[0]) >= len(max(held, key=len)) else max(held, key=len)
    at = words.index(stem)
    return Rule(token.replace(stem, _STEM, 1), (*words[:at], _STEM, *words[at + 1 :]))


def _apply(rule: Rule, form: str) -> list[str]:
    before, _, after = rule.token.partition(_STEM)
    return [form[len(before) : len(form) - len(after)] if each == _STEM else each for each in rule.words]


def _split(token: Token, rule: Rule) -> None:
    """The words take the token's own letters if they spell it, and otherwise its capitals."""
    forms = _apply(rule, form := token.form)
    if _keys(["".join(forms)]) == _keys([form]):
        forms = [form[a:b] for a, b in itertools.pairwise(itertools.accumulate(map(len, forms), initial=0))]
    elif form.isupper() and len(form) > 1:
        forms = [each.upper() for each in forms]
    elif form[0].isupper():
        forms[0] = forms[0][:1].upper() + forms[0][1:]
    token.words = [Word(valid_text(each), 0, 0) for each in forms]
    place_words(token)

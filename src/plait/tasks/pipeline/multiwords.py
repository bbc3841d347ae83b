"""Tokens that are several words: by a list ("du" is "de le") or by what stands around a stem ("…n't" is "… n't")."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plait.data.doc import Doc, Multiword
from plait.data.treebanks.conllu import word_offsets
from plait.data.universal import valid_text
from plait.features.normalizer import Normalizer
from plait.features.templates import Templates
from plait.features.words import Words
from plait.tasks.base.options import Options
from plait.tasks.base.settings import learnt
from plait.tasks.base.training import TrainingData
from plait.tasks.pipeline.stage import Choices, Chooser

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


@dataclass(eq=False)
class Rules:
    """`rows` are each a `Rule`'s token and then its words."""

    rows: list[list[str]]
    templates: list[str]

    def __post_init__(self) -> None:
        self._templates, self._by_token = Templates(self.templates), dict[str, list[Rule]]()
        self._templates.check([])
        for token, first, second, *others in self.rows:
            self._by_token.setdefault(token, []).append(Rule(token, (first, second, *others)))
        affixes = (token.split(_STEM) for token in self._by_token if _STEM in token)
        self._sizes = sorted({(len(before), len(after)) for before, after in affixes}, key=sum, reverse=True)

    def joined(self, seen: Sequence[Rule]) -> "Rules":
        stems = Counter(map(_with_stem, seen))
        rules = (general if stems[general := _with_stem(rule)] >= _FEWEST_STEMS else rule for rule in seen)
        rows = dict.fromkeys([*map(tuple, self.rows), *((token, *words) for token, words in rules)])
        return Rules(list(map(list, rows)), self.templates)

    def choices(self, sentences: Sequence[Sequence[str]], normalizer: Normalizer) -> Choices:
        """An item is a sentence's number, a token's, and the rules that fit. Candidate 0 leaves the token whole."""
        tokens = [token for sentence in sentences for token in sentence] if self.rows else []
        fitting = dict(zip(forms := set(tokens), map(self._fitting, _keys(forms))))
        places = [place for place, token in enumerate(tokens) if fitting[token]]
        lengths = np.array(list(map(len, sentences)) if places else [], dtype=np.int64)
        words = Words([normalizer.words(tokens if places else [])], lengths)
        owners = (np.searchsorted(words.starts, places, "right") - 1).tolist()
        items = [(owner, place - words.starts[owner], fitting[tokens[place]]) for owner, place in zip(owners, places)]
        names = [name for _, _, rules in items for name in (f"whole {rules[0].token}", *map(repr, rules))]
        counts = [1 + len(rules) for _, _, rules in items]
        return Choices.of(items, counts, (self._templates.hashes(words)[places], names))

    def _fitting(self, key: str) -> list[Rule]:
        around = (
            key[:before] + _STEM + key[len(key) - after :] for before, after in self._sizes if before + after < len(key)
        )
        rules = (rule for token in (key, *around) for rule in self._by_token.get(token, ()))
        return [] if " " in key else list(itertools.islice(rules, _MOST_CANDIDATES))


@dataclass(eq=False)
class Multiwords(Chooser):
    """Splits the tokens of docs that a segmenter has just cut."""

    task = "words"

    rules: Rules = learnt()

    def initialize(self, docs: TrainingData) -> Choices:
        rows = [list(doc.token_rows()) for doc in docs]
        tokens = [[valid_text(text) for _, _, _, text, _ in sentence] for sentence in rows]
        splits = {
            (number, place): Rule(_keys([tokens[number][place]])[0], tuple(_keys(doc.forms[words.start : words.stop])))
            for number, doc in enumerate(docs)
            for place, (words, *_) in enumerate(rows[number])
            if len(words) > 1
        }
        seen = [rule for rule, _ in Counter(splits.values()).most_common()]
        self.rules = (self.rules or Rules([], _TEMPLATES)).joined(seen)
        choices, gold = self.rules.choices(tokens, self.normalizer), []
        for number, place, rules in choices.docs:
            token, words = splits.get((number, place), ("", ()))
            results = [tuple(_keys(_apply(rule, token))) for rule in rules] if words else []
            gold.append(results.index(words) + 1 if words in results else 0)
        return self.with_gold(choices, gold)

    def encode(self, docs: list[Doc], options: Options) -> Choices:
        return self.rules.choices([doc.forms for doc in docs], self.normalizer)

    def finish(self, docs: list[Any], encoded: Any, options: Options) -> None:
        tokens = list(map(len, docs))
        for (number, place, rules), rank in zip(encoded.docs, encoded.chosen.tolist()):
            if rank:
                doc = docs[number]
                # Earlier splits have moved the token along.
                word = int(place) + len(doc) - tokens[number]
                forms, (start, end) = _split(doc.forms[word], rules[rank - 1]), doc.offsets[word]
                doc.forms[word : word + 1] = forms
                doc.offsets[word : word + 1] = word_offsets(forms, doc.text[start:end], start)
                doc.multiwords = {**doc.multiwords, word: Multiword(word + len(forms))}


def _keys(forms: Iterable[str]) -> list[str]:
    """Each letter stays one character, so that a place in the key is that place in the form."""
    lowered = ((form, form.lower().replace("’", "'")) for form in forms)
    return [key if len(key) == len(form) else "".join(letter.lower()[0] for letter in form) for form, key in lowered]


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
    return [form[len(before) : len(form) - len(after)] if word == _STEM else word for word in rule.words]


def _split(token: str, rule: Rule) -> list[str]:
    """The words take the token's own letters if they spell it, and otherwise its capitals."""
    forms = _apply(rule, token)
    if _keys(["".join(forms)]) == _keys([token]):
        forms = [token[a:b] for a, b in itertools.pairwise(itertools.accumulate(map(len, forms), initial=0))]
    elif token.isupper() and len(token) > 1:
        forms = [form.upper() for form in forms]
    elif token[0].isupper():
        forms[0] = forms[0][:1].upper() + forms[0][1:]
    return list(map(valid_text, forms))

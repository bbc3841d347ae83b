"""The rules that labelled a model's training data. As features they would only be copied, so it learns without them."""

from collections.abc import Iterable, Sequence

import numpy as np
import regex

from plait.data.annotations.rasa import Lexicon
from plait.features.patterns import SentenceText
from plait.features.resources import Resources
from plait.features.rules import Rules, is_acronym, with_rules
from plait.features.scorer import Head, Scoring
from plait.features.words import Batch, Words
from plait.learning.likelihood import Derived, TracedScores

# For any label of a match's type, and more for the very role. The model may still widen it, or choose a rival.
_OF_TYPE, _OF_ROLE = 25.0, 3.0


def as_teachers(rules: Rules) -> Resources:
    lexicon = with_rules(Lexicon({}, {}, {}), rules)
    for kind, names in lexicon.lookups.items():
        if acronyms := [regex.escape(name) for name in names if is_acronym(name)]:
            lexicon.regexes.setdefault(kind, []).append(rf"(?<!\w)(?:{'|'.join(acronyms)})(?!\w)")
            names[:] = [name for name in names if not is_acronym(name)]
    return Resources.read(None, None, (), lexicon._replace(lookups={k: v for k, v in lexicon.lookups.items() if v}))


def favouring_matches(
    score: Scoring, teachers: Resources, heads: Sequence[Head], words: Words, texts: Iterable[SentenceText]
) -> Scoring:
    """For prediction."""
    matched = teachers.look_up(teachers.matched(Words(words.inputs, words.lengths), texts)).looked_up.values()
    bonuses = [np.zeros((len(words.inputs[0]) + 1, len(head.labels)), np.float32) for head in heads]
    for numbers, labels in matched:
        for number in np.unique(numbers[numbers >= 0]).tolist():
            (role, _, kinds), places = labels[number].partition("-"), np.flatnonzero(numbers == number)
            for head, bonus in zip(heads, bonuses) if role != "part" else ():
                row = [_bonus(label, role, kinds.split("|"), head.pooled) for label in head.labels]
                bonus[places] = np.maximum(bonus[places], row)

    def scoring(batch: Batch) -> list[TracedScores]:
        added = (bonus[batch.positions] for bonus in bonuses)
        return [
            Derived(part.scores + (more.max(axis=1, keepdims=True) if head.pooled else more), lambda _: [])
            for head, part, more in zip(heads, score(batch), added)
        ]

    return scoring


def _bonus(label: str, role: str, kinds: Sequence[str], is_intent: bool) -> float:
    if (label if is_intent else label[2:]) not in kinds:
        return 0.0
    return _OF_TYPE + (_OF_ROLE if not is_intent and label[0] == role else 0.0)

"""An intent's name says what it means, so where examples are few it is one more: "card_arrival", "PlayMusic"."""

from collections.abc import Sequence

import numpy as np
import regex

from plait.features.normalizer import Normalizer
from plait.features.words import Words
from plait.tasks.sequences.answers import Answers

# With this many examples, an intent's name adds nothing.
_ENOUGH = 20
_WORD = regex.compile(r"\p{Lu}?[\p{Ll}\p{M}]+|\p{Lu}+(?!\p{Ll})|\p{Lo}\p{M}*")


def with_names(
    words: Words, tags: Answers, intents: Answers, names: Sequence[str], first_new: int, normalizer: Normalizer
) -> tuple[Words, Answers, Answers]:
    """The training queries, and then the names of rare intents from `first_new` on. Their tags are left open."""
    counts = np.bincount(intents.codes, minlength=len(intents.allowed)) @ intents.allowed
    spelled = {number: _WORD.findall(names[number]) for number in range(first_new, len(names))}
    rare = [number for number, parts in spelled.items() if parts and counts[number] < _ENOUGH]
    if not rare:
        return words, tags, intents
    added = normalizer.words([word for number in rare for word in spelled[number]])
    lengths = np.append(words.lengths, [len(spelled[number]) for number in rare])
    any_tag = np.ones((1, tags.allowed.shape[1]), dtype=bool)
    return (
        Words([[*words.inputs[0], *added]], lengths),
        _extended(tags, np.zeros(len(added), dtype=np.int64), any_tag),
        _extended(intents, np.arange(len(rare)), np.eye(len(names), dtype=bool)[rare]),
    )


def _extended(answers: Answers, codes: np.ndarray, allowed: np.ndarray) -> Answers:
    return Answers(np.append(answers.codes, codes + len(answers.allowed)), np.vstack([answers.allowed, allowed]))

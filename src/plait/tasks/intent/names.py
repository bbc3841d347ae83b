"""An intent's name says what it means, so where examples are few it is one more: "card_arrival", "PlayMusic"."""

from collections.abc import Sequence

import numpy as np
import regex

from plait.features.normalizer import Normalizer
from plait.features.words import Words
from plait.tasks.base.words import EncodedWords
from plait.tasks.labeller.constraints import LabelConstraints

# With this many examples, an intent's name adds nothing.
_ENOUGH = 20
_WORD = regex.compile(r"\p{Lu}?[\p{Ll}\p{M}]+|\p{Lu}+(?!\p{Ll})|\p{Lo}\p{M}*")


def add_names(encoded: EncodedWords, names: Sequence[str], first_new: int, normalizer: Normalizer) -> None:
    """After the training queries, add the names of rare intents from `first_new` on. Their tags are left open."""
    (tags, intents), words = encoded.given, encoded.words
    counts = np.bincount(intents.codes, minlength=len(intents.allowed)) @ intents.allowed
    spelled = {number: _WORD.findall(names[number]) for number in range(first_new, len(names))}
    if rare := [number for number, parts in spelled.items() if parts and counts[number] < _ENOUGH]:
        added = normalizer.words([word for number in rare for word in spelled[number]])
        encoded.sizes = np.append(words.lengths, [len(spelled[number]) for number in rare])
        encoded.words = Words([[*words.inputs[0], *added]], encoded.sizes)
        encoded.given = [
            _extended(tags, np.zeros(len(added), dtype=np.int64), np.ones((1, tags.allowed.shape[1]), dtype=bool)),
            _extended(intents, np.arange(len(rare)), np.eye(len(names), dtype=bool)[rare]),
        ]


def _extended(given: LabelConstraints, codes: np.ndarray, allowed: np.ndarray) -> LabelConstraints:
    return LabelConstraints(np.append(given.codes, codes + len(given.allowed)), np.vstack([given.allowed, allowed]))

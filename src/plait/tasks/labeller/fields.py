"""What holds of a whole text's spans: how often each type occurs, in what order, and with which intents."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from plait.inference.constrained.product import UNLIMITED, Limits
from plait.kernels import Bools, Floats
from plait.tasks.base.words import EncodedWords

# These two are finite, so that a text with too few words, or with labels to keep, still has an answer.
MISSING, _UNLABELLED = -1_000.0, -40.0


class Constraint(NamedTuple):
    """`others` are the types that this one comes before or occurs without, or its intents.

    Breaking it adds `weight`; None is hard.
    """

    kind: Literal["at_most", "at_least", "before", "without", "intents"]
    type: str
    times: int = 1
    others: tuple[str, ...] = ()
    weight: float | None = None

    def __str__(self) -> str:
        times, others = "once" if self.times == 1 else f"{self.times} times", ", ".join(self.others)
        says = {"at_most": f"occurs at most {times}", "at_least": f"occurs at least {times}"}
        says |= {"before": f"comes before {others}", "intents": f"belongs only to {others}"}
        says |= {"without": f"never occurs with {others}"}
        return f"{self.type} {says[self.kind]}"

    def is_broken_by(self, types: Sequence[str], intent: str | None) -> bool:
        """`types` are those of a text's spans, in order."""
        if self.kind == "before":
            last = max((place for place, kind in enumerate(types) if kind == self.type), default=0)
            return not set(self.others).isdisjoint(types[:last])
        if self.kind == "without":
            return self.type in types and not set(self.others).isdisjoint(types)
        if self.kind == "intents":
            return self.type in types and intent is not None and intent not in self.others
        if self.kind == "at_most":
            return types.count(self.type) > self.times
        return types.count(self.type) < self.times


@dataclass
class FieldConstraints:
    """Those that were stated are hard, and hold of any text. Those that were found hold of texts like training's.

    Attributes:
        covers: what no answer leaves outside its spans: "nothing", "words" with a letter or a digit, or all "tokens".
        at_spaces: the weight of such a span's beginning or ending anywhere but at white space.
        most_sentences, most_characters: of a text that is like training's.
        other_type: the weight of a name that recurs in a text with another type.
    """

    stated: list[Constraint] = field(default_factory=list)
    found: list[Constraint] = field(default_factory=list)
    covers: Literal["nothing", "words", "tokens"] = "nothing"
    at_spaces: float = 0.0
    most_sentences: int = 1
    most_characters: int = 0
    other_type: float = 0.0

    def __post_init__(self) -> None:
        if max(self.other_type, self.at_spaces) > 0 or any(
            (rule.weight or 0) > 0 or rule.times < 0 for rule in self.stated + self.found
        ):
            raise ValueError("a constraint is out of range")
        self._limits: dict[tuple[bool, str | None], Limits] = {}

    def __bool__(self) -> bool:
        return bool(self.has_hard or self.found or self.other_type)

    @property
    def has_hard(self) -> bool:
        return bool(self.stated) or self.covers != "nothing"

    def is_usual(self, text: str, sentences: int = 1) -> bool:
        return len(text) <= self.most_characters and sentences <= self.most_sentences

    def hard(self, intent: str | None) -> list[Constraint]:
        """A type need not occur with an intent that it does not belong to."""
        barred = {rule.type for rule in self.stated if rule.kind == "intents" and intent not in rule.others}
        return [rule for rule in self.stated if not (rule.kind == "at_least" and rule.type in barred)]

    def limits(self, opened: Sequence[str | None], is_usual: bool = True, intent: str | None = None) -> Limits:
        """`opened` has, for each of the model's labels, the type of the span that it begins."""
        if (is_usual, intent) not in self._limits:
            rules = (self.found if is_usual else []) + self.hard(intent)
            self._limits[is_usual, intent] = _as_limits(rules, opened, intent)
        return self._limits[is_usual, intent]

    def word_scores(self, encoded: EncodedWords) -> Floats | None:
        """(words, 3): what is added to each word's being outside, beginning a span, and ending one."""
        if self.covers == "nothing":
            return None
        scores = np.zeros((len(forms := encoded.words.inputs[0]), 3))
        scores[slice(None) if self.covers == "tokens" else list(map(is_word, forms)), 0] = _UNLABELLED
        if self.at_spaces:
            is_joined = joined_words(encoded)
            scores[is_joined, 1] = scores[:-1][is_joined[1:], 2] = self.at_spaces
        return scores

    def describe(self) -> dict[str, Any]:
        hard = [*map(str, self.stated), *([f"spans cover all {self.covers}"] if self.covers != "nothing" else [])]
        weighted = [[str(rule), rule.weight] for rule in self.found]
        weighted += [["spans begin and end at white space", self.at_spaces]] if self.at_spaces else []
        weighted += [["a name that recurs keeps its type", self.other_type]] if self.other_type else []
        listed = {name: rules for name, rules in [("hard", hard), ("weighted", weighted)] if rules}
        return {"constraints": listed} if listed else {}


def is_word(form: str) -> bool:
    return any(map(str.isalnum, form))


def joined_words(encoded: EncodedWords) -> Bools:
    """Which words follow another with no white space between."""
    pairs = itertools.pairwise([(-1, -1), *encoded.offsets])
    return np.array([end == start for (_, end), (start, _) in pairs], dtype=bool)


def _as_limits(rules: Sequence[Constraint], opened: Sequence[str | None], intent: str | None) -> Limits:
    """Where a type has both, a later rule takes the place of an earlier one."""
    numbers = {kind: number for number, kind in enumerate(sorted({kind for kind in opened if kind is not None}))}
    size = len(numbers)
    each, after, missing = np.zeros(size), np.zeros((size, size)), np.zeros(size)
    most, least = np.full(size, UNLIMITED), np.zeros(size, dtype=np.int64)
    for rule in (rule for rule in rules if rule.type in numbers):
        number, weight = numbers[rule.type], -np.inf if rule.weight is None else rule.weight
        others = [numbers[other] for other in rule.others if other in numbers]
        if rule.kind == "before":
            after[number, others] = weight
        elif rule.kind == "without":
            after[number, others] = after[others, number] = weight
        elif rule.kind == "intents":
            each[number] += 0.0 if intent in rule.others else weight
        elif rule.kind == "at_least":
            least[number], missing[number] = rule.times, max(weight, MISSING)
        elif rule.weight is None:
            most[number] = rule.times
        else:
            after[number, number] = weight
    return Limits.of(np.array([numbers.get(kind, -1) for kind in opened]), each, after, most, least, missing)  # type: ignore[arg-type]

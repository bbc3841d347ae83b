"""The states of one chain, and how they stand for the tags of a file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.caching import cached_property
from plait.data.spans import OUTSIDE, SCHEMES, join_tag, parse_tag
from plait.errors import InputError
from plait.factors.chain import Chain
from plait.factors.chain.transitions import Transitions
from plait.features.scorer import Reasons
from plait.graph.arrays import clean_scores
from plait.kernels import Bools, Floats, Ints, kernel
from plait.tasks.base.options import MOST_STATES


class Tagset:
    """Plain tags are their own states. Span tags, in whatever scheme, become BIOES states and are written back in it.

    Knowing where a span ends is worth a few tenths of F1, and one set of constraints then keeps every scheme valid.
    """

    _last: tuple[bytearray, Transitions] | None = None

    def __init__(self, states: Sequence[str], scheme: str | None) -> None:
        if not states or not all(isinstance(state, str) for state in states):
            raise ValueError("a tag set needs tags")
        if len(states) > MOST_STATES:
            raise InputError(f"{len(states):,} different tags, and the limit is {MOST_STATES:,}")
        self.states, self.scheme_name = list(states), scheme
        self.scheme = SCHEMES[scheme] if scheme else None
        size = len(self.states)
        self.transition: Floats = np.zeros((size, size))
        self.first: Floats = np.zeros(size)
        self.last: Floats = np.zeros(size)
        self._written = np.array([self.states] * 3, dtype=object)
        self._types = np.zeros(size, dtype=np.int64)
        if self.scheme:
            self._constrain_spans()

    def __len__(self) -> int:
        return len(self.states)

    def _constrain_spans(self) -> None:
        assert self.scheme
        roles, types = zip(*map(parse_tag, self.states))
        goes_on, came_in = np.isin(roles, ["B", "I"]), np.isin(roles, ["I", "E"])
        self._types = np.where(np.isin(roles, [OUTSIDE]), -1, np.unique(types, return_inverse=True)[1])
        same_type = self._types[:, None] == self._types
        allowed = np.where(goes_on[:, None], came_in & same_type, ~came_in)
        if self.scheme_name == "IO":
            allowed &= ~(same_type & ~came_in & (self._types >= 0))
        self.transition[~allowed], self.first[came_in], self.last[goes_on] = -np.inf, -np.inf, -np.inf

        prefixes = dict(zip("BIES", self.scheme))
        for state, (role, span_type) in enumerate(zip(roles, types)):
            if role != OUTSIDE:
                after = self.scheme.after_same_type if role in "BS" else ""
                before = self.scheme.before_same_type if role in "ES" else ""
                self._written[:, state] = [join_tag(mark or prefixes[role], span_type) for mark in ("", after, before)]

    @cached_property
    def written(self) -> set[str]:
        return set(self._written.flat)

    @property
    def types(self) -> list[str]:
        return sorted({parse_tag(state)[1] for state in self.states[1:]})

    @cached_property
    def opened(self) -> list[str | None]:
        """For each state, the type of the span that it begins, if any."""
        return [kind if role in "BS" else None for role, kind in map(parse_tag, self.states)]

    @cached_property
    def continued(self) -> Ints:
        """For each state, the place among the `types` of the span that it goes on with, or -1."""
        places = {kind: place for place, kind in enumerate(self.types)}
        return np.array([places[kind] if role in "IE" else -1 for role, kind in map(parse_tag, self.states)])

    @cached_property
    def roles(self) -> Floats:
        """(3, K): 1 for the states that are outside, that begin a span, and that end one."""
        return np.array([[parse_tag(state)[0] in roles for state in self.states] for roles in ("O", "BS", "ES")], float)

    @property
    def by_type(self) -> Bools:
        """(span types, K): the states of each."""
        return np.unique(self._types[self._types >= 0] if self.scheme else [])[:, None] == self._types

    def chain(self, scores: Floats, transition: Floats | float, lengths: Ints) -> Chain:
        """A chain in which only valid spans are possible. It changes `scores`."""
        return Chain(self.with_ends(scores, lengths), self.steps(transition), lengths)

    def with_ends(self, scores: Floats, lengths: Ints) -> Floats:
        if self.scheme:
            _add_at_ends(scores, lengths, self.first, self.last)
        return scores

    def steps(self, transition: Floats | float) -> Transitions:
        """Out of training the scores stay the same, and comparing them costs less than preparing them again."""
        given, last = np.ascontiguousarray(transition).data, self._last
        if last is None or last[0] != given:
            constrained = clean_scores(transition + self.transition, "transition", None)
            self._last = last = bytearray(given), Transitions(constrained)
        return last[1]

    def without_boundaries(self, joins: Bools) -> Floats:
        """Scores (B, T, K) under which no span ends before, or begins at, a word that `joins` (B, T) the one before."""
        may_join = (self._types < 0) | np.isinf(self.first)
        may_be_joined = (self._types < 0) | np.isinf(self.last)
        is_joined = np.pad(joins[:, 1:], [(0, 0), (0, 1)])
        return np.where((joins[..., None] & ~may_join) | (is_joined[..., None] & ~may_be_joined), -np.inf, 0.0)

    def strongest(self, transition: Floats, count: int = 20) -> list[list[Any]]:
        """The possible steps with the highest scores."""
        scores = transition + self.transition
        best = zip(*np.unravel_index(np.argsort(-scores, axis=None, kind="stable")[:count], scores.shape))
        steps = [(f"{self.states[a]} → {self.states[b]}", float(scores[a, b])) for a, b in best]
        return [[name, round(score, 3)] for name, score in steps if score > -np.inf]

    def tags(self, states: Ints, lengths: Ints) -> list[list[str]]:
        """The tags of a padded batch of states (B, T)."""
        if self.scheme and (self.scheme.after_same_type or self.scheme.before_same_type):
            context = np.zeros_like(states)
            same = (self._types[states[:, 1:]] == self._types[states[:, :-1]]) & (states[:, 1:] >= 0)
            if self.scheme.after_same_type:
                context[:, 1:][same] = 1
            else:
                context[:, :-1][same] = 2
            tags = self._written[context, states]
        else:
            tags = self._written[0].take(states)
        return [row[:length] for row, length in zip(tags.tolist(), lengths.tolist())]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {state: number for number, state in enumerate(self.states)}

    @cached_property
    def continues(self) -> Bools:
        """Which states are in a span that began before."""
        return np.isinf(self.first)

    @cached_property
    def same_tag(self) -> Floats:
        """(K, K): 1 where two states are written as the same tag."""
        return (self._written[0][:, None] == self._written[0]).astype(np.float64)

    def reasons_from_neighbours(self, transition: Floats, states: Ints) -> list[Reasons]:
        """For each word of one sentence, what the states on either side add to each of its own."""
        reasons = []
        for word in range(len(states)):
            steps = {f"after {self.states[state]}": transition[state] for state in states[max(word - 1, 0) : word]}
            steps |= {f"before {self.states[state]}": transition[:, state] for state in states[word + 1 : word + 2]}
            reasons.append((list(steps), np.reshape(list(steps.values()), (-1, len(self)))))
        return reasons

    def describe(self) -> dict[str, Any]:
        return {"scheme": self.scheme_name, "labels": self.types} if self.scheme else {"labels": self.states}

    def to_json(self) -> dict[str, Any]:
        return {"states": self.states, "scheme": self.scheme_name}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Tagset":
        return cls(**fields)


@kernel
def _add_at_ends(scores: Floats, lengths: Ints, first: Floats, last: Floats) -> None:
    for item, length in enumerate(lengths):
        for k in range(len(first) if length else 0):
            scores[item, 0, k] += first[k]
            scores[item, length - 1, k] += last[k]

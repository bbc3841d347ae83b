"""Given labels, whole or partial, as the states that each word may take."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from plait.caching import cached_property
from plait.data.marks import Marks
from plait.data.spans import (
    OUTSIDE,
    SCHEMES,
    Scheme,
    are_meant_as_spans,
    detect_scheme,
    is_span_tag,
    join_tag,
    parse_tag,
)
from plait.data.spellings import check_spellings
from plait.errors import InputError, warn
from plait.features.words import Batch
from plait.kernels import Bools, Floats, Ints
from plait.learning import batches
from plait.tasks.labeller.tagset import Tagset

Sentences = Sequence[Sequence[str]]
# Makes the error for a cause, a sentence and a word.
Fault = Callable[[str, int, int], InputError]
# Whether a span's word goes on from the one before, and into the one after.
_ROLES = {(False, True): "B", (True, True): "I", (True, False): "E", (False, False): "S"}
_NO_SPAN_TAG = "is no span tag such as O, B-PER or I-PER"


@dataclass
class LabelConstraints:
    codes: Ints  # for each word, a row of `allowed`
    allowed: Bools  # (codes, K)

    @classmethod
    def fit(
        cls, sentences: Sentences, marks: Marks, fault: Fault, earlier: Tagset | None = None, spans: bool | None = None
    ) -> tuple[Tagset, "LabelConstraints"]:
        """The labels' tag set, in which `earlier` states keep their numbers. `spans` may say if they are span tags."""
        tags: Counter[str] = Counter()
        for text, count in Counter(itertools.chain.from_iterable(sentences)).items():
            tags.update(dict.fromkeys(marks.options(text), count))
        if padded := {tag for tag in tags if tag != tag.strip() and tag.strip() in tags}:
            raise _at_first(padded, "has white space that the same label lacks elsewhere", sentences, marks, fault)
        scheme = earlier.scheme_name if earlier else None
        if not earlier and spans is not False:
            scheme = _scheme(sentences, tags, marks, fault) or ("IOB2" if spans else None)
        _check_spellings(sentences, tags, marks, fault, earlier.states if earlier else [], scheme is not None)
        codes, names = _named_states(sentences, marks, scheme)
        states = set().union(*names)
        if scheme:
            _require(names, is_span_tag, "is not a span tag, as the model's are", codes, sentences, fault)
            # Where labels are hidden, a span of any type may have any length.
            types = {parse_tag(state)[1] for state in states - {OUTSIDE} if not all(names)}
            # With O, a sentence of any length has a valid tagging.
            states |= {OUTSIDE, *(join_tag(role, kind) for kind in types for role in "BIES")}
        old = earlier.states if earlier else []
        if not states and not old:
            raise fault("every label is unknown, so there is nothing to learn", 0, 0)
        try:
            tagset = Tagset(old + sorted(states - set(old), key=lambda state: (state != OUTSIDE, state)), scheme)
        except InputError as error:
            raise fault(str(error), 0, 0) from None
        return tagset, cls._checked(tagset, codes, names, sentences, fault)

    @classmethod
    def to_keep(cls, sentences: Sentences, tagset: Tagset, fault: Fault) -> "LabelConstraints":
        codes, names = _named_states(sentences, Marks.for_keeping(tagset.written), tagset.scheme_name)
        known = set(tagset.states)
        _require(names, known.__contains__, "is not a label that the model can give here", codes, sentences, fault, any)
        return cls._checked(tagset, codes, names, sentences, fault)

    @classmethod
    def _checked(
        cls, tagset: Tagset, codes: Ints, names: list[frozenset[str]], sentences: Sentences, fault: Fault
    ) -> "LabelConstraints":
        allowed = [[state in named or not named for state in tagset.states] for named in names]
        constraints = cls(codes, np.array(allowed, dtype=bool).reshape(len(names), len(tagset)))
        lengths = np.array(list(map(len, sentences)), dtype=np.int64)
        for group in batches.in_order(lengths) if tagset.scheme and not constraints.is_whole else ():
            batch = Batch.among(lengths, group)
            log_z = tagset.chain(constraints.scores(batch), 0.0, batch.lengths).log_partition
            if log_z.min() == -np.inf:
                raise fault("no valid spans fit all of the labels that start here", group[log_z.argmin()], 0)
        return constraints

    @cached_property
    def _only_states(self) -> Ints:
        """For each code, its one state, or -1 if it allows several."""
        return np.where(self.allowed.sum(axis=1) == 1, self.allowed.argmax(axis=1), -1)

    @cached_property
    def is_whole(self) -> bool:
        return bool((self._only_states >= 0).all())

    @property
    def states(self) -> Ints:
        """Each word's state, or -1 if it may have several."""
        return self._only_states[self.codes]

    def named_states(self, codes: Ints) -> Ints:
        """Those that any of these codes allows, unless it allows all."""
        rows = self.allowed[np.unique(codes[codes >= 0])]
        return np.flatnonzero(rows[~rows.all(axis=1)].any(axis=0))

    def count_answers(self, tagset: Tagset) -> int:
        """How many tags are known or, if they mark spans, how many spans are known to begin."""
        counts = np.bincount(self.codes, minlength=len(self.allowed))
        if not tagset.scheme:
            return int(counts @ (self._only_states >= 0))
        begins = np.array([state[0] in "BS" for state in tagset.states])
        return int(counts @ ~self.allowed[:, ~begins].any(axis=1))

    def outside_and_inside(self, among: Bools | slice = slice(None)) -> tuple[int, int]:
        """For span tags, how many words are known to be outside a span, and how many to be inside one."""
        counts = np.bincount(self.codes[among], minlength=len(self.allowed))
        return int(counts @ ~self.allowed[:, 1:].any(axis=1)), int(counts @ ~self.allowed[:, 0])

    @property
    def share_outside(self) -> float:
        outside, inside = self.outside_and_inside()
        return outside / max(outside + inside, 1)

    def scores(self, batch: Batch) -> Floats:
        """(B, T, K): 0 for a state that is allowed, and -inf for the others."""
        return np.where(np.vstack([self.allowed, np.ones(self.allowed.shape[1], bool)]), 0.0, -np.inf)[
            batch.take(self.codes)
        ]

    def observation(self, codes: Ints) -> Ints | Bools:
        """For some of `codes`, with -1 for padding: states if they are whole, or else sets of them."""
        states = self._only_states[codes]
        return states if self.is_whole or (states[codes >= 0] >= 0).all() else self.allowed[codes]


def warn_of_unread_spans(sentences: Sentences, fault: Fault) -> None:
    """For gold labels that a model of spans is scored on."""
    if others := {tag for tag in set(itertools.chain.from_iterable(sentences)) if not is_span_tag(tag)}:
        warn(_at_first(others, f"{_NO_SPAN_TAG}, so it is scored as outside any span", sentences, Marks(), fault))


def _at_first(tags: set[str], cause: str, sentences: Sentences, marks: Marks, fault: Fault) -> InputError:
    return _first_place(tags, sentences, marks, fault, lambda tag: f"{tag!r} {cause}")


def _first_place(
    tags: set[str], sentences: Sentences, marks: Marks, fault: Fault, cause: Callable[[str], str]
) -> InputError:
    return next(
        fault(cause(tag), number, word)
        for number, texts in enumerate(sentences)
        for word, text in enumerate(texts)
        for tag in marks.options(text)
        if tag in tags
    )


def _check_spellings(
    sentences: Sentences, tags: Counter[str], marks: Marks, fault: Fault, known: Sequence[str], are_spans: bool
) -> None:
    """Span tags are compared by their types. A type's commonest tag stands in for the number of its spans."""

    def label_of(tag: str) -> str:
        return parse_tag(tag)[1] if are_spans else tag

    def at_first(label: str, cause: str) -> InputError:
        return _first_place({tag for tag in tags if label_of(tag) == label}, sentences, marks, fault, lambda _: cause)

    counts = {label_of(tag): count for tag, count in reversed(tags.most_common())}
    check_spellings(counts, at_first, set(map(label_of, known)))


def _check_strays(sentences: Sentences, tags: Counter[str], marks: Marks, fault: Fault) -> None:
    """One tag that is no span tag makes all of them plain labels. A rare one is a slip; a common one may be meant."""
    others = {tag for tag in tags if not is_span_tag(tag)}
    if len(others) == 1 < len(tags) - 1 and others < {"?", "_"}:
        advice = f"if it marks an unknown label, say so with --unknown '{min(others)}'"
    elif not others or not are_meant_as_spans(tags):
        return
    elif sum(tags[tag] for tag in others) <= max(1, tags.total() // 100):
        raise _at_first(others, f"{_NO_SPAN_TAG}, as nearly all the others are", sentences, marks, fault)
    else:
        advice = "each tag is learnt and scored as a plain label"
    warn(_at_first(others, f"{_NO_SPAN_TAG}, so no spans are read; {advice}", sentences, marks, fault))


def _scheme(sentences: Sentences, tags: Counter[str], marks: Marks, fault: Fault) -> str | None:
    _check_strays(sentences, tags, marks, fault)
    if not marks.unknown and not marks.either:
        return detect_scheme(sentences, tags)
    # Only a stretch from one O to the next shows how the scheme begins and ends a span.
    runs = (list(run) for labels in sentences for _, run in itertools.groupby(labels, OUTSIDE.__eq__))
    return detect_scheme([run for run in runs if all(marks.options(text) == (text,) for text in run)], tags)


def _named_states(sentences: Sentences, marks: Marks, scheme: str | None) -> tuple[Ints, list[frozenset[str]]]:
    """For each word, a code for the set of states that it may take, which is empty if it may take any."""
    labels = list(itertools.chain.from_iterable(sentences))
    numbers = {label: number for number, label in enumerate(dict.fromkeys([OUTSIDE, *labels]))}
    keys, size = np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels)), len(numbers)
    if scheme and labels:
        # A word's key then has its neighbours' labels too, with O beyond the sentence.
        ends = np.fromiter(map(len, sentences), np.int64, len(sentences)).cumsum()
        before, after = np.roll(keys, 1), np.roll(keys, -1)
        before[ends % len(keys)] = after[ends - 1] = 0
        keys = (before * size + keys) * size + after
    distinct, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    options, codes, names = list(map(marks.options, numbers)), np.empty_like(distinct), dict[frozenset[str], int]()
    for place in firsts.argsort().tolist():
        window = [options[number] for number in np.unravel_index(distinct[place], (size,) * (3 if scheme else 1))]
        states = _span_states(SCHEMES[scheme], *window) if scheme else frozenset(*window)
        codes[place] = names.setdefault(states, len(names))
    return codes[places], list(names)


def _span_states(scheme: Scheme, before: Sequence[str], tags: Sequence[str], after: Sequence[str]) -> frozenset[str]:
    """A known neighbour says whether a span goes on, as conlleval reads it. With none, only the scheme can say."""

    def states(tag: str) -> Iterator[str]:
        role, span_type = parse_tag(tag)
        if role == OUTSIDE:
            yield tag
            return
        roles = {name for name, prefix in zip("BIES", scheme) if prefix == tag[0]}
        roles |= set("BS" * (scheme.after_same_type == tag[0]) + "ES" * (scheme.before_same_type == tag[0]))
        for came_in, goes_on in (joins for joins in _ROLES if _ROLES[joins] in (roles or role)):
            came_in = _joins(before[0], tag) if len(before) == 1 else came_in
            yield join_tag(_ROLES[came_in, _joins(tag, after[0]) if len(after) == 1 else goes_on], span_type)

    return frozenset(state for tag in tags for state in states(tag))


def _joins(first: str, second: str) -> bool:
    (role, span_type), (next_role, next_type) = parse_tag(first), parse_tag(second)
    return role in "BI" and next_role in "IE" and span_type == next_type


def _require(
    names: list[frozenset[str]],
    suits: Callable[[str], bool],
    cause: str,
    codes: Ints,
    sentences: Sentences,
    fault: Fault,
    enough: Callable[..., bool] = all,
) -> None:
    if wrong := [code for code, named in enumerate(names) if named and not enough(map(suits, named))]:
        places = [(number, word) for number, tags in enumerate(sentences) for word in range(len(tags))]
        number, word = places[np.isin(codes, wrong).argmax()]
        raise fault(f"{sentences[number][word]!r} {cause}", number, word)

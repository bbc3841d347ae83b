"""Span tags: reading spans from any of the usual schemes, and writing them in a given one."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

OUTSIDE = "O"
_SPAN_TAG = re.compile(r"([BIESLUM])(?:-(.+))?", re.DOTALL)
_LIKE_A_SPAN_TAG = re.compile(r"\s*([O0]|[BIESLUM]([\W_].*)?|.+[-_][BIES])\s*", re.IGNORECASE)
_LIKE_A_TYPED_TAG = re.compile(r"[BI][\W_]\w.*|.+[-_][BI]", re.IGNORECASE)
_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}


class Span(NamedTuple):
    start: int
    end: int  # one past the last word
    type: str


class AnnotatedSpan(Span):
    """A span of characters, with what else its annotator said. It compares and unpacks as (start, end, type).

    Attributes:
        value: what the text stands for, as "New York" does for "NYC".
        role: its part in the query, such as "destination".
        group: shared by spans that belong together, such as one pizza's size and topping.
        probability: if a model found it.
    """

    # Most spans have none of these, and then cost no more than a tuple.
    value: str | None = None
    role: str | None = None
    group: str | None = None
    probability: float | None = None

    def __new__(
        cls,
        start: int,
        end: int,
        type: str,
        value: str | None = None,
        role: str | None = None,
        group: str | None = None,
        probability: float | None = None,
    ) -> Self:
        span = tuple.__new__(cls, (start, end, type))
        if value is not None or role is not None or group is not None or probability is not None:
            span.value, span.role, span.group, span.probability = value, role, group, probability
        return span

    def moved(self, start: int, end: int) -> "AnnotatedSpan":
        return AnnotatedSpan(start, end, self.type, self.value, self.role, self.group, self.probability)


class Scheme(NamedTuple):
    """The prefixes of a span's first, inner and last words, and of a span of one word."""

    begin: str
    inside: str
    end: str
    single: str
    # IOB1 and IOE1 mark a boundary only where it parts two spans of one type.
    after_same_type: str = ""
    before_same_type: str = ""


SCHEMES = {
    "IOB2": Scheme("B", "I", "I", "B"),
    "BIOES": Scheme("B", "I", "E", "S"),
    "BILOU": Scheme("B", "I", "L", "U"),
    "BMES": Scheme("B", "M", "E", "S"),
    "IO": Scheme("I", "I", "I", "I"),
    "IOB1": Scheme("I", "I", "I", "I", after_same_type="B"),
    "IOE2": Scheme("I", "I", "E", "E"),
    "IOE1": Scheme("I", "I", "I", "I", before_same_type="E"),
}


@lru_cache(maxsize=4096)
def parse_tag(tag: str) -> tuple[str, str]:
    """The role (B, I, E, S or O) and the type. Only the first hyphen separates: B-ARG-TMP has type ARG-TMP."""
    match = _SPAN_TAG.fullmatch(tag)
    return (_ROLES[match[1]], match[2] or "") if match else (OUTSIDE, "")


@lru_cache(maxsize=4096)
def is_span_tag(tag: str) -> bool:
    return tag == OUTSIDE or parse_tag(tag)[0] != OUTSIDE


def are_meant_as_spans(counts: Mapping[str, int]) -> bool:
    """Whether tags with these counts mark spans, however spelled. Parts of speech may hold O, I, S or B too."""
    share = sum(count for tag, count in counts.items() if _LIKE_A_SPAN_TAG.fullmatch(tag)) / (sum(counts.values()) or 1)
    if any(map(_LIKE_A_TYPED_TAG.fullmatch, counts)):
        return share > 0.5
    return share > 0.9 and "B" in counts and not counts.keys().isdisjoint("IEM")


def join_tag(prefix: str, span_type: str) -> str:
    return f"{prefix}-{span_type}" if span_type else prefix


def read_spans(tags: Sequence[str], strict: Scheme | None = None) -> list[Span]:
    """The spans as conlleval sees them, where I-X with no B-X starts one. `strict` drops the ill-formed ones."""
    spans, start, open_type = [], 0, None
    for position, tag in enumerate(tags):
        if open_type is None and tag == OUTSIDE:
            continue
        role, span_type = parse_tag(tag)
        if open_type is not None and (role in "BSO" or span_type != open_type):
            spans.append(Span(start, position, open_type))
            open_type = None
        if role != OUTSIDE and open_type is None:
            start, open_type = position, span_type
        if role in "ES":
            spans.append(Span(start, position + 1, span_type))
            open_type = None
    if open_type is not None:
        spans.append(Span(start, len(tags), open_type))
    if strict:
        proper = write_tags(spans, len(tags), strict)
        return [span for span in spans if proper[span.start : span.end] == list(tags[span.start : span.end])]
    return spans


def write_tags(spans: Sequence[Span], length: int, scheme: Scheme) -> list[str]:
    """The tags of a sentence that holds these spans, which are in order and do not overlap."""
    tags, previous = [OUTSIDE] * length, Span(-1, -1, "")
    for span in spans:
        start, end, span_type = span
        if end - start == 1:
            tags[start] = join_tag(scheme.single, span_type)
        else:
            tags[start:end] = [join_tag(scheme.inside, span_type)] * (end - start)
            tags[start], tags[end - 1] = join_tag(scheme.begin, span_type), join_tag(scheme.end, span_type)
        if previous.end == start and previous.type == span_type:
            if scheme.after_same_type:
                tags[start] = join_tag(scheme.after_same_type, span_type)
            if scheme.before_same_type:
                tags[start - 1] = join_tag(scheme.before_same_type, span_type)
        previous = span
    return tags


def detect_scheme(sentences: Sequence[Sequence[str]], tags: Iterable[str]) -> str | None:
    """The scheme that writes the most sentences back as they are, or None if `tags` are not span tags."""
    used = set(tags) - {OUTSIDE}
    if not used or not all(map(is_span_tag, used)):
        return None
    prefixes = {tag[0] for tag in used}
    sample = [(list(sentence), read_spans(sentence)) for sentence in sentences[:: len(sentences) // 500 + 1]]

    def fit(name: str) -> int:
        return sum(write_tags(spans, len(sentence), SCHEMES[name]) == sentence for sentence, spans in sample)

    return max((name for name, scheme in SCHEMES.items() if prefixes <= set(scheme)), key=fit, default="BIOES")


def allowed_steps(tags: Sequence[str], scheme: str | None) -> tuple[list[bool], list[list[bool]], list[bool]]:
    """Which tags may come first, which may follow each other, and which may come last."""
    prefixes = {tag[0] for tag in tags if tag != OUTSIDE}
    fitting = [name for name, known in SCHEMES.items() if prefixes <= set(known)]
    if not all(map(is_span_tag, tags)) or not fitting or (scheme is not None and scheme.upper() not in fitting):
        raise ValueError(
            f"the labels are not span tags of {scheme or 'any'} scheme; the schemes are {', '.join(SCHEMES)}"
        )

    def step(before: str, after: str) -> tuple[str, str, bool]:
        return before[0], after[0], parse_tag(before)[1] == parse_tag(after)[1] and OUTSIDE not in (before, after)

    # Three neighbouring spans of up to four words show every step that a scheme ever writes.
    name, seen = scheme.upper() if scheme else "IO" if prefixes == {"I"} else fitting[0], {step(OUTSIDE, OUTSIDE)}
    for sizes, types in itertools.product(itertools.product((1, 2, 4), repeat=3), itertools.product("ab", repeat=3)):
        edges = list(itertools.accumulate(sizes, initial=1))
        written = write_tags(list(map(Span, edges, edges[1:], types)), edges[-1] + 1, SCHEMES[name])
        seen.update(itertools.starmap(step, itertools.pairwise(written)))
    follows = [[step(before, after) in seen for after in tags] for before in tags]
    return [step(OUTSIDE, tag) in seen for tag in tags], follows, [step(tag, OUTSIDE) in seen for tag in tags]

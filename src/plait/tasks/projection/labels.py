"""The labels that a translation's words get from their partners (Yarowsky, Ngai and Wicentowski 2001).

`links[i, j]` is the probability that source word i and target word j are linked.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.data.spans import SCHEMES, Span, detect_scheme, read_spans, write_tags
from plait.errors import InputError
from plait.kernels import Floats

UNKNOWN, THRESHOLD = "_", 0.3
# What a word with no link costs a span, so that a span takes in a few, as in "banque de France", but ends in none.
_GAP = 0.2


class Projected(NamedTuple):
    tags: list[str]
    probabilities: list[float]


def project_tags(tags: Sequence[str], links: Any, threshold: float = THRESHOLD) -> Projected:
    """Tags for a sentence's translation.

    Args:
        tags: (n,), of the source words. Span tags such as B-PER cross as whole spans.
        links: (n, m), probabilities such as those of an `Alignment`, or 1 for each link.
        threshold: a less likely span is left out, and a less likely tag is "_".

    Returns:
        `tags` and `probabilities`, each (m,).

    Raises:
        InputError: the links do not fit the tags.

    >>> project_tags(["DET", "ADJ", "NOUN"], [[1, 0, 0], [0, 0, 0.8], [0, 1, 0]])
    Projected(tags=['DET', 'NOUN', 'ADJ'], probabilities=[1.0, 1.0, 0.8])
    """
    grid = np.asarray(links, dtype=float)
    if grid.ndim != 2 or len(grid) != len(tags) or not ((grid >= 0) & (grid <= 1)).all():
        raise InputError(f"links must be probabilities, with a row for each of the {len(tags)} tags")
    scheme = detect_scheme([tags], tags) or ("IOB2" if set(tags) == {"O"} else None)
    return carried_tags(tags, grid, scheme, threshold)


def carried_tags(tags: Sequence[str], links: Floats, scheme: str | None, threshold: float) -> Projected:
    """P(word j has the tag t) = Σ_{i with t} links[i, j] / max(1, Σ_i links[i, j])."""
    if scheme:
        return _as_span_tags(read_spans(tags), links, scheme, threshold)
    names = [UNKNOWN, *sorted(set(tags) - {UNKNOWN})]
    has_tag = np.array([[tag == name != UNKNOWN for tag in tags] for name in names], dtype=float)
    votes = has_tag @ links / np.maximum(links.sum(axis=0), 1)
    best = np.where(votes.max(axis=0) >= threshold, votes.argmax(axis=0), 0)
    votes[0] = 1 - votes.sum(axis=0)
    return Projected([names[each] for each in best], votes[best, np.arange(len(best))].clip(0).tolist())


def _as_span_tags(spans: Sequence[Span], links: Floats, scheme: str, threshold: float) -> Projected:
    carried = sorted((span, share) for _, span, share in carried_spans(spans, links, threshold))
    inside = [word for span in spans for word in range(span.start, span.end)]
    shares = (1 - links[inside]).prod(axis=0)
    for span, share in carried:
        shares[span.start : span.end] = share
    return Projected(write_tags([span for span, _ in carried], len(shares), SCHEMES[scheme]), shares.tolist())


def carried_spans(spans: Sequence[Span], links: Floats, threshold: float) -> list[tuple[int, Span, float]]:
    """Which span, its image, and how likely that is. Of two that overlap only in the target, the likelier stays."""
    images = [(at, *_image(span, links)) for at, span in enumerate(spans)] if links.size else []
    kept: list[tuple[int, Span, float]] = []
    for at, image, share in sorted(images, key=lambda each: -each[2]):
        clashes = any(_overlap(image, own) and not _overlap(spans[at], spans[other]) for other, own, _ in kept)
        if share > 0 and share >= threshold and not clashes:
            kept.append((at, image, share))
    return kept


def _image(span: Span, links: Floats) -> tuple[Span, float]:
    """The run of target words with the most links into the span, less those that lead only out of it.

    Its probability is that of a source word having a link into the run, on average, times that of no word in the run
    belonging elsewhere.
    """
    own, others = links[span.start : span.end], np.delete(links, np.s_[span.start : span.end], axis=0)
    misses = (1 - own).prod(axis=0)
    strays = misses * (1 - (1 - others).prod(axis=0))
    totals = np.cumsum([0, *(1 - misses * (1 + _GAP) - strays)])
    end = int((totals[1:] - np.minimum.accumulate(totals[:-1])).argmax()) + 1
    start = int(totals[:end].argmin())
    covered = (1 - (1 - own[:, start:end]).prod(axis=1)).mean() if len(own) else 0.0
    return Span(start, end, span.type), float(covered * (1 - strays[start:end].mean()))


def _overlap(first: Span, second: Span) -> bool:
    return first.start < second.end and second.start < first.end

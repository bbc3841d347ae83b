"""Texts as HTML, with their spans shaded by probability and their trees drawn."""

from __future__ import annotations

import heapq
import zlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from plait.display.showing import escaped

if TYPE_CHECKING:
    from plait.data.doc import Doc
    from plait.data.spans import AnnotatedSpan

PAGE_OPENING = '<!doctype html>\n<html lang="und">\n<meta charset="utf-8">\n<title>Predictions</title>\n<body>\n'
# Each element carries its own style, because a notebook may drop a style sheet or apply it to the whole page.
_LINE = "font:16px/2.3 sans-serif;margin:0;padding:.2em .6em;color:#111;background:#fff;border-bottom:1px solid #eee"
_LABEL = "font-size:70%;font-weight:600;margin:0 .3em;white-space:nowrap"
_RIVALS = 5


def as_html(doc: Doc) -> str:
    """What a model has said of it; or, if none has, its tree, its spans or its last column."""
    layers = doc.predicted or doc.label_columns()
    if "head" in layers or (doc.tree is not None and doc.tree.nodes and ("tree" in layers or not doc.predicted)):
        return "".join(f'<div style="overflow-x:auto">{sentence.to_svg()}</div>\n' for sentence in doc.sentences)
    if "spans" in layers or "intent" in layers or "tags" in layers or not layers:
        return _paragraph(_intent(doc), doc.text, doc.spans if "tags" not in doc.predicted else _slots(doc))
    names = list(layers) if doc.predicted else ["upos" if "upos" in layers else list(layers)[-1]]
    headings = [name if " " in name else name.upper() for name in names] if len(names) > 1 else [""]
    return "".join(_paragraph(heading, doc.text, doc.spans_of(name)) for heading, name in zip(headings, names))


def intent_table(doc: Doc) -> str:
    """The intent and its likeliest rivals."""
    rows = [
        f'<tr><th><bdi>{escaped(name)}</bdi><td><meter value="{share}"></meter><td>{share:.2f}'
        for name, share in list(doc.cats.items())[:_RIVALS]
    ]
    return f"<table>{''.join(rows)}</table>\n" if rows else ""


def _slots(doc: Doc) -> Iterable[AnnotatedSpan]:
    return doc.spans if "intent" in doc.predicted or "spans" in doc.predicted else doc.spans_of("tags")


def _intent(doc: Doc) -> str:
    probability = "" if doc.intent_probability is None else f" {doc.intent_probability:.2f}"
    return f"{doc.intent or ''}{probability}{' (out of scope)' if doc.in_scope is False else ''}"


def _paragraph(heading: str, text: str, spans: Iterable[AnnotatedSpan]) -> str:
    heading = heading and f'<bdi style="{_LABEL}">{escaped(heading)}:</bdi> '
    return f'<p dir="auto" style="{_LINE};white-space:pre-wrap">{heading}{_with_spans(text, spans)}</p>\n'


def _with_spans(text: str, spans: Iterable[AnnotatedSpan]) -> str:
    """Elements must nest, so a span that crosses the end of another is marked in two parts."""
    waiting = sorted((span.start, -span.end, *_mark(span, text)) for span in spans)
    pieces, closing, done = [], list[tuple[int, str]](), 0
    while waiting or closing:
        if closing and (not waiting or closing[-1][0] <= waiting[0][0]):
            at, tags = closing.pop()
        else:
            at, minus_end, tags, closing_tags = heapq.heappop(waiting)
            end = min(-minus_end, closing[-1][0]) if closing else -minus_end
            if end < -minus_end:
                heapq.heappush(waiting, (end, minus_end, tags, closing_tags))
            closing.append((end, closing_tags))
        pieces += [_with_lines(text[done:at]), tags]
        done = at
    return "".join([*pieces, _with_lines(text[done:])])


def _with_lines(text: str) -> str:
    return "\n".join(escaped(line.replace("\t", "    ")) for line in text.replace("\r\n", "\n").split("\n"))


def _mark(span: AnnotatedSpan, text: str) -> tuple[str, str]:
    """The tags before and after it."""
    label = " ".join(filter(None, [span.type, span.role, span.group]))
    if span.value not in (None, text[span.start : span.end]):
        label += f" = {span.value}"
    probability, shown = (1.0, "") if span.probability is None else (span.probability, f" {span.probability:.2f}")
    hue = zlib.crc32(label.encode(errors="replace")) % 360
    shade = f"background:hsla({hue},80%,65%,{0.7 * probability**2:.2f});border:1px solid hsl({hue},50%,55%)"
    style = f"{shade};color:inherit;border-radius:.3em;padding:.15em .1em .15em .3em"
    return f'<mark style="{style}">', f'<bdi style="{_LABEL}">{escaped(label)}{shown}</bdi></mark>'

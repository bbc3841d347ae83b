"""Predictions as records that write themselves as JSON, or as HTML with spans shaded by their probability."""

import heapq
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from plait.data.spans import read_spans
from plait.display.showing import escaped
from plait.errors import InputError

_PAGE = '<!doctype html>\n<html lang="und">\n<meta charset="utf-8">\n<title>Predictions</title>\n<body>\n'
# Each element carries its own style, because a notebook may drop a style sheet or apply it to the whole page.
_LINE = "font:16px/2.3 sans-serif;margin:0;padding:.2em .6em;color:#111;background:#fff;border-bottom:1px solid #eee"
_LABEL = "font-size:70%;font-weight:600;margin:0 .3em;white-space:nowrap"
_MOST_SHOWN = 200


class Prediction(dict[str, Any]):
    def _repr_html_(self) -> str:
        if "entities" in self or "slots" in self:
            marked = _with_spans(self["text"], self["slots"] if "slots" in self else self["entities"])
            return f'<p dir="auto" style="{_LINE};white-space:pre-wrap">{_heading(self._intent())}{marked}</p>\n'
        return "".join(
            f'<p dir="auto" style="{_LINE}">{_heading(name)}{" ".join(_pieces(self["tokens"], layer))}</p>\n'
            for name, layer in self.get("targets", {"": self}).items()
        )

    def _intent(self) -> str:
        if "intent_probability" not in self:
            return ""
        scope = "" if self.get("in_scope", True) else " (out of scope)"
        return f"{self['intent']} {self['intent_probability']:.2f}{scope}"


class Predictions(list[Prediction]):
    def _repr_html_(self) -> str:
        more = f"<p>and {len(self) - _MOST_SHOWN:,} more</p>" * (len(self) > _MOST_SHOWN)
        return "".join(each._repr_html_() for each in self[:_MOST_SHOWN]) + more


def write_records(chunks: Iterable[Iterable[Prediction]], out: IO[str], html: bool) -> None:
    out.write(_PAGE if html else "")
    for chunk in chunks:
        out.writelines(each._repr_html_() if html else json.dumps(each, ensure_ascii=False) + "\n" for each in chunk)
        out.flush()


def check_one_form(html: bool, as_json: bool, n_best: int) -> None:
    if html and (as_json or n_best):
        raise InputError("--html cannot go with --json or --n-best")


def _heading(name: str) -> str:
    return f'<bdi style="{_LABEL}">{escaped(name)}:</bdi> ' if name else ""


def _pieces(tokens: list[str], layer: Mapping[str, Any]) -> Iterator[str]:
    scored = layer.get("spans")
    if scored is None:
        yield from map(_marked, tokens, layer["tags"], layer["tag_probabilities"])
        return
    done = 0
    for (start, end, span_type), span in zip(read_spans(layer["tags"]), scored):
        yield from map(escaped, tokens[done:start])
        yield _marked(" ".join(tokens[start:end]), span_type, span["probability"])
        done = end
    yield from map(escaped, tokens[done:])


def _with_spans(text: str, spans: Iterable[Mapping[str, Any]]) -> str:
    """Elements must nest, so a span that crosses the end of another is marked in two parts."""
    waiting = sorted((span["start"], -span["end"], _label(span), span["probability"]) for span in spans)
    pieces, closing, done = [], list[tuple[int, str]](), 0
    while waiting or closing:
        if closing and (not waiting or closing[-1][0] <= waiting[0][0]):
            at, tags = closing.pop()
        else:
            at, minus_end, label, probability = heapq.heappop(waiting)
            end = min(-minus_end, closing[-1][0]) if closing else -minus_end
            if end < -minus_end:
                heapq.heappush(waiting, (end, minus_end, label, probability))
            tags, closing_tags = _mark(label, probability)
            closing.append((end, closing_tags))
        pieces += [_with_lines(text[done:at]), tags]
        done = at
    return "".join([*pieces, _with_lines(text[done:])])


def _label(span: Mapping[str, Any]) -> str:
    label = " ".join(str(span[key]) for key in ("type", "role", "group") if span.get(key))
    return label if span.get("value") in (None, span.get("text")) else f"{label} = {span['value']}"


def _with_lines(text: str) -> str:
    return "\n".join(escaped(line.replace("\t", "    ")) for line in text.replace("\r\n", "\n").split("\n"))


def _marked(text: str, label: str, probability: float) -> str:
    return escaped(text).join(_mark(label, probability))


def _mark(label: str, probability: float) -> tuple[str, str]:
    hue = zlib.crc32(label.encode(errors="replace")) % 360
    shade = f"background:hsla({hue},80%,65%,{0.7 * probability**2:.2f});border:1px solid hsl({hue},50%,55%)"
    style = f"{shade};color:inherit;border-radius:.3em;padding:.15em .1em .15em .3em"
    return f'<mark style="{style}">', f'<bdi style="{_LABEL}">{escaped(label)} {probability:.2f}</bdi></mark>'

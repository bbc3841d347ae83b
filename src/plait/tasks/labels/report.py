"""How each source does against the posterior, how far the sources agree, and which texts are in doubt."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from plait.caching import cached_property
from plait.data.doc import Doc, LabelPosterior
from plait.data.sources import GOLD, AnnotatedText, shown_id
from plait.data.spans import Span
from plait.display.pages import PAGE_OPENING, as_html
from plait.display.showing import escaped
from plait.tasks.labels.layers import Said, intents_said
from plait.tasks.labels.views import Pairs

_MOST_PAIRS, _MOST_TEXTS, _MOST_SOURCES_OF_A_TEXT = 100, 30, 12
# A text with fewer expected errors is not worth a look.
_LEAST_DOUBT = 0.05
RULES_NOTE = "Nothing but gold or a rival can show that a rule is wrong, so its figures are upper bounds."


@dataclass
class SourceReport:
    """`docs` are the combined `texts`. Shares are in percent."""

    texts: Sequence[AnnotatedText]
    docs: list[Doc]
    is_rule: Mapping[str, bool]
    _pairs: Pairs | None

    @cached_property
    def sources(self) -> dict[str, dict[str, Any]]:
        """`coverage` is the share of all texts in which it says anything, and `agreement` its F1 against the others."""
        seen = Counter(name for text in self.texts for name in text.annotations)
        annotated = sum(not text.annotations.keys() <= {GOLD} for text in self.texts)
        used = Counter(name for text in self.texts for name, doc in text.annotations.items() if doc.spans or doc.intent)
        rows = {
            name: {
                "kind": "rule" if is_rule else "annotator",
                "texts": seen[name],
                "coverage": _percent(used[name], annotated),
            }
            for name, is_rule in self.is_rule.items()
        }
        spans = [{span: span.probability or 0.0 for span in _posterior(doc).spans} for doc in self.docs]
        intents = [{Span(0, 1, name): share for name, share in _posterior(doc).intents.items()} for doc in self.docs]
        marked = ({name: doc.spans for name, doc in text.annotations.items()} for text in self.texts)
        layers: list[Any] = [
            ("", "spans", marked, spans),
            ("intent_", "intents", map(intents_said, self.texts), intents),
        ]
        for prefix, noun, said, truth in layers:
            sums = self._sums(said, truth) if any(truth) else {}
            for name, row in rows.items() if sums else ():
                row[noun] = round((count := sums[name])["said"])
                row[f"{prefix}precision"] = _percent(count["right"], count["said"])
                row[f"{prefix}recall"] = (
                    _percent(count["right"], count["true"]) if count["said"] or not prefix else None
                )
                row[f"{prefix}agreement"] = _percent(2 * count["shared"], count["compared"])
        return rows

    def _sums(self, said: Iterable[Said], truth: Sequence[Mapping[Any, float]]) -> Mapping[Any, Any]:
        sums: dict[Any, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for text, by_source, shares in zip(self.texts, said, truth):
            answers = {name: set(spans) for name, spans in by_source.items() if name is not GOLD}
            voters, true = Counter(span for spans in answers.values() for span in spans), sum(shares.values())
            votes = voters.total()
            for name in text.annotations:
                sums[name]["true"] += true
            for name, spans in answers.items():
                sums[name]["said"] += len(spans)
                sums[name]["right"] += sum(shares.get(span, 0.0) for span in spans)
                sums[name]["shared"] += sum(voters[span] - 1 for span in spans)
                sums[name]["compared"] += votes + (len(answers) - 2) * len(spans)
        return sums

    @cached_property
    def pairs(self) -> list[dict[str, Any]]:
        """The sources that share any answer, with their F1 against each other. Those that share the most come first."""
        names, rows = list(self.is_rule), zip(*(column.tolist() for column in self._pairs or ()))
        return [
            {
                "first": names[first],
                "second": names[second],
                "shared": round(shared),
                "agreement": _percent(2 * shared, total),
            }
            for first, second, shared, total in sorted(rows, key=lambda row: (-row[2], row))
            if first < second
        ]

    @cached_property
    def _doubts(self) -> list[tuple[float, int]]:
        doubts = ((round(_expected_errors(doc), 2), number) for number, doc in enumerate(self.docs))
        return sorted((pair for pair in doubts if pair[0] >= _LEAST_DOUBT), key=lambda pair: -pair[0])

    @property
    def doubtful(self) -> list[dict[str, Any]]:
        """The texts most worth a second look: those whose combined labels are expected to hold the most errors."""
        return [
            {
                "id": shown_id(self.docs[at], at),
                "place": str(self.docs[at].location),
                "expected_errors": doubt,
                "text": self.docs[at].text,
            }
            for doubt, at in self._doubts
        ]

    def tables(self, most: int) -> dict[str, list[list[str]]]:
        """By title, each with its header. All sources are there, and the `most` first of the pairs and of the texts."""
        doubtful = [row | {"text": _opening(row["text"])} for row in self.doubtful[:most]]
        parts = {
            "Sources, estimated": [{"source": name, **row} for name, row in self.sources.items()],
            "Agreement": self.pairs[:most],
            "Worth a second look": doubtful,
        }
        return {
            title: [[key.replace("_", " ") for key in rows[0]], *(list(map(_cell, row.values())) for row in rows)]
            for title, rows in parts.items()
            if rows
        }

    @property
    def note(self) -> str:
        return RULES_NOTE if any(self.is_rule.values()) else ""

    def _repr_html_(self) -> str:
        parts = [f"<p>{len(self.docs):,} texts. {self.note}</p>"]
        for title, (header, *rows) in self.tables(_MOST_PAIRS).items():
            lines = [_row("th", header), *(_row("td", row) for row in rows)]
            parts.append(
                f'<h2>{title}</h2>\n<table style="border-spacing:1em .2em;text-align:left">{"".join(lines)}</table>'
            )
        for _, number in self._doubts[:_MOST_TEXTS]:
            doc, annotations = self.docs[number], self.texts[number].annotations
            views = [
                (name, said)
                for name, said in annotations.items()
                if said.spans or said.intent or not self.is_rule.get(name or "")
            ]
            parts.append(f"<h3>{escaped(str(shown_id(doc, number)))}</h3>\n{as_html(doc)}")
            for name, said in views[:_MOST_SOURCES_OF_A_TEXT]:
                parts.append(f"<details><summary>{escaped(name or 'gold')}</summary>{as_html(said)}</details>")
        return "\n".join(parts) + "\n"

    def to_html(self) -> str:
        return (
            PAGE_OPENING.replace("Predictions", "Sources")
            + f'<div style="font-family:sans-serif">{self._repr_html_()}</div>\n'
        )


def _posterior(doc: Doc) -> LabelPosterior:
    return doc.posterior or LabelPosterior([], {})


def _expected_errors(doc: Doc) -> float:
    shares = [span.probability or 0.0 for span in _posterior(doc).spans]
    return sum(min(share, 1 - share) for share in shares) + 1 - max(_posterior(doc).intents.values(), default=1)


def _percent(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 2) if whole else None


def _opening(text: str) -> str:
    return text if len(text := " ".join(text.split())) <= 60 else f"{text[:59]}…"


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)


def _row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f'<{tag} dir="auto">{escaped(cell)}</{tag}>' for cell in cells) + "</tr>\n"

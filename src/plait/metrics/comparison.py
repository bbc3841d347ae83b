"""Scoring any tool's output file against a gold file."""

import itertools
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from plait.data.doc import Doc
from plait.data.files import PathLike, Source, extension, read_lines, source_name
from plait.data.formats import format_of, read
from plait.data.layers import with_intents
from plait.data.options import ReadOptions
from plait.data.parallel.links import links_in
from plait.data.parallel.pair import DocPair
from plait.data.spans import SCHEMES, are_meant_as_spans
from plait.data.tokens import composed
from plait.data.treebanks.conllu import as_running_text, running_text
from plait.errors import InputError, warn
from plait.metrics.links import LinkMetric
from plait.metrics.report import Report
from plait.metrics.running_text import UDMetric
from plait.metrics.tags import TagMetric
from plait.metrics.texts import IntentMetric, SpanMetric
from plait.metrics.trees import AttachmentMetric, BracketMetric

_Item = TypeVar("_Item")


def score(
    gold: PathLike, predicted: PathLike, confusion: bool = False, errors: bool = False, labels: Sequence[str] = ()
) -> Report:
    """The report that `evaluate` would give. The files hold entities, queries, columns, CoNLL-U, trees or links.

    Entities and queries are paired by their text, whatever its spacing, so the two files may be in different formats.

    Raises:
        InputError: the files are not about the same texts.
    """
    paths, wanted = (gold, predicted), {"confusion": confusion, "errors": errors}
    kinds = [_kind(path) for path in paths]
    if "texts" in kinds:
        right, answers = _read_texts(gold, labels, False), _read_texts(predicted, labels, True)
        if all(any(doc.intent for doc in side) for side in (right, answers)):
            return IntentMetric(None, False, **wanted).over(_by_text(with_intents(right), answers, predicted))
        return SpanMetric(**wanted).over(_by_text(right, answers, predicted))
    if kinds[0] != kinds[1]:
        raise InputError(f"this holds {kinds[1]}, but the gold holds {kinds[0]}", predicted)
    if kinds[0] == "links":
        if confusion or errors:
            raise InputError("--confusion and --errors have no meaning for links")
        return LinkMetric().over(_in_step(_read_links(gold), _read_links(predicted), predicted))
    right, answers = (list(read(path, ReadOptions("tree" if kinds[0] == "trees" else "columns"))) for path in paths)
    if kinds[0] == "trees":
        return BracketMetric(**wanted).over(_with_same_words(right, answers, predicted))
    if kinds[0] == "CoNLL-U":
        return _score_other_cuts(right, answers, wanted) or _score_fields(right, answers, predicted, wanted)
    return _score_tags(_with_same_words(right, answers, predicted), -1, wanted)


def _kind(path: PathLike) -> str:
    if str(path) == "-" or (Path(path).exists() and not (Path(path).is_file() or Path(path).is_dir())):
        raise InputError("this is read twice, so it must be a file and not a pipe", source_name(path))
    name = format_of(source := Source(path), ReadOptions("spans" if extension(path) == ".csv" else "columns"))
    if name not in ("brat", "rasa", "seq.in") and not source.first_line():
        raise InputError("there is nothing to score", path)
    if name == "columns" and (links := links_in(source.first_line())) is not None and links.links:
        return "links"
    return {"columns": "columns", "conllu": "CoNLL-U", "trees": "trees"}.get(name, "texts")


def _read_texts(path: PathLike, labels: Sequence[str], is_predicted: bool) -> list[Doc]:
    """A spreadsheet may have intents and no spans."""
    layer = None if format_of(Source(path), ReadOptions("spans")) == "table" else "spans"
    return list(read(path, ReadOptions(layer, tag_names=labels, predicted=is_predicted)))


def _in_step(gold: Iterable[_Item], predicted: Iterable[_Item], name: object) -> Iterator[tuple[_Item, _Item]]:
    for number, (wanted, answer) in enumerate(itertools.zip_longest(gold, predicted)):
        if wanted is None or answer is None:
            first, second = ("the gold", "this") if wanted is None else ("this", "the gold")
            raise InputError(f"{first} ends after {number:,} sentences, but {second} has more", name)
        yield wanted, answer


def _with_same_words(gold: Iterable[Doc], predicted: Iterable[Doc], name: object) -> list[tuple[Doc, Doc]]:
    pairs = list(_in_step(gold, predicted, name))
    for wanted, answer in pairs:
        if len(answer) == len(wanted) and 1 in (answer.location.width, wanted.location.width):
            answer.forms = wanted.forms  # one column is the tags alone
        for right, word in itertools.zip_longest(wanted.forms, answer.forms, fillvalue=""):
            if composed(right) != composed(word):
                ours, theirs = (repr(form) if form else "the sentence's end" for form in (word, right))
                raise answer.location.fault(f"this sentence has {ours} where the gold has {theirs}")
    return pairs


def _by_text(gold: Iterable[Doc], answers: Iterable[Doc], name: object) -> Iterator[tuple[Doc, Doc]]:
    waiting: dict[str, deque[Doc]] = {}
    for answer in answers:
        waiting.setdefault("".join(answer.text.split()), deque()).append(answer)
    for doc in (doc for doc in gold if doc.text.strip()):
        if not (same := waiting.get("".join(doc.text.split()))):
            raise doc.location.fault(f"{name} has no answer for this text")
        yield doc, _spaced_as(doc.text, same.popleft())
    if left := [answer for text, same in waiting.items() if text for answer in same]:
        warn(left[0].location.fault(f"texts that the gold lacks are not scored: {len(left):,}, such as this"))


def _spaced_as(text: str, answer: Doc) -> Doc:
    """`text` is that of the answer, but for its spacing."""
    if text == answer.text:
        return answer
    kept = ([at for at, character in enumerate(side) if not character.isspace()] for side in (answer.text, text))
    places = dict(zip(*kept))
    spans = [span.moved(places.get(span.start, 0), places.get(span.end - 1, 0) + 1) for span in answer.spans]
    return Doc(text, spans=spans, intent=answer.intent)


def _score_other_cuts(gold: list[Doc], predicted: list[Doc], wanted: dict[str, bool]) -> Report:
    """The official scores, if the two cut the same characters into different words or sentences. Otherwise none."""
    first, second = ([list(map(composed, doc.forms)) for doc in side] for side in (gold, predicted))
    if first == second:
        return Report()
    sides = (list(as_running_text(side)) for side in (gold, predicted))
    right, answer = (Doc.of_sentences(running_text(side), side) for side in sides)
    has_same_characters = "".join(right.text.split()) == "".join(answer.text.split())
    return UDMetric(**wanted).over([(right, answer)]) if has_same_characters else Report()


def _score_fields(gold: list[Doc], predicted: list[Doc], name: object, wanted: dict[str, bool]) -> Report:
    """The first field that both fill gives the report, to which the others add their accuracy."""
    pairs = _with_same_words(gold, predicted, name)

    def is_filled(column: str) -> bool:
        return all(any(set(doc.column(column)) != {"_"} for doc in side) for side in (gold, predicted))

    report = AttachmentMetric(**wanted).over(pairs) if is_filled("head") else Report()
    for column in filter(is_filled, ("upos", "xpos", "feats", "lemma")):
        tags = _score_tags(pairs, column, {} if report else wanted)
        accuracy = tags.pop("accuracy")
        report = (report or tags) | {column: accuracy}
    if not report:
        raise InputError("no field is filled both here and in the gold", name)
    return report


def _score_tags(pairs: list[tuple[Doc, Doc]], column: str | int, wanted: dict[str, bool]) -> Report:
    tagged = [
        (gold.replace(tags=gold.column(column)), answer.replace(tags=answer.column(column))) for gold, answer in pairs
    ]
    are_spans = are_meant_as_spans(Counter(tag for gold, _ in tagged for tag in gold.column("tags")))
    return TagMetric({"tags": SCHEMES["IOB2"] if are_spans else None}, **wanted).over(tagged)


def _read_links(path: PathLike) -> Iterator[DocPair]:
    for number, line in enumerate(read_lines(path), 1):
        if (links := links_in(line)) is None:
            raise InputError("expected links such as 0-1 2?3 at the end of the line", path, number)
        yield links

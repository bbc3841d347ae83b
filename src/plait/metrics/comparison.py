"""Scoring any tool's output file against a gold file."""

import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from plait.data.documents import Document, read_annotated, reader_for
from plait.data.files import PathLike, read_lines, source_name
from plait.data.parallel.links import Gold, links_in, score_links
from plait.data.queries import with_intents
from plait.data.records import Place, holds_records, opens_json, with_first_line
from plait.data.spans import SCHEMES, are_meant_as_spans
from plait.data.treebanks.conll import CONLLU_FIELDS, ConllFile, Sentence
from plait.data.treebanks.dependencies import DEPREL, FORM, HEAD, AttachmentScorer, read_heads
from plait.data.treebanks.running_text import as_analysed
from plait.data.treebanks.trees import BracketScorer, read_trees
from plait.errors import InputError, warn
from plait.metrics import mistakes
from plait.metrics.queries import QueryScorer
from plait.metrics.report import Report, TagScorer, composed
from plait.metrics.spans import SpanScorer, as_answer
from plait.metrics.ud import score_analyses

_Item = TypeVar("_Item")

_OPENS_TREE = re.compile(r"\s*\((\s*\([^\s()]|[^\s()]+\s*(\(|$)|\s*$)")


def score(
    gold: PathLike, predicted: PathLike, confusion: bool = False, errors: bool = False, labels: Sequence[str] = ()
) -> Report:
    """The report that `evaluate` would give. The files hold entities, queries, columns, CoNLL-U, trees or links.

    Entities and queries are paired by their text, whatever its spacing, so the two files may be in different formats.

    Raises:
        InputError: the files are not about the same texts.
    """
    for path in (gold, predicted):
        if str(path) == "-" or (Path(path).exists() and not (Path(path).is_file() or Path(path).is_dir())):
            raise InputError("this is read twice, so it must be a file and not a pipe", source_name(path))
    kinds = {_kind(gold), _kind(predicted)}
    if "documents" in kinds:
        return _score_documents(gold, predicted, confusion, errors, labels)
    if len(kinds) > 1:
        raise InputError(f"this holds {_kind(predicted)}, but the gold holds {_kind(gold)}", predicted)
    if kinds == {"columns"}:
        return _score_columns(ConllFile(gold), ConllFile(predicted), confusion, errors)
    if confusion or errors:
        raise InputError(f"--confusion and --errors have no meaning for {min(kinds)}")
    if kinds == {"links"}:
        pairs = list(_in_step(_read_links(gold), _read_links(predicted), predicted))
        return score_links((found.possible for _, found in pairs), (wanted for wanted, _ in pairs))
    brackets = BracketScorer()
    for right, tree in _in_step(filter(len, read_trees(gold)), filter(len, read_trees(predicted)), predicted):
        _check_words(right.words, tree.words, Place(predicted, tree.line))
        brackets.add(tree, right)
    return brackets.report()


def _kind(path: PathLike) -> str:
    if Path(path).is_dir() or reader_for(path):
        return "documents"
    if not (first := with_first_line(path)[0]).strip():
        raise InputError("there is nothing to score", path)
    if holds_records(path) or opens_json(first):
        return "documents"
    links = links_in(first)
    return "trees" if _OPENS_TREE.match(first) else "links" if links and links.possible else "columns"


def _in_step(gold: Iterable[_Item], predicted: Iterable[_Item], name: object) -> Iterator[tuple[_Item, _Item]]:
    for number, (wanted, found) in enumerate(itertools.zip_longest(gold, predicted)):
        if wanted is None or found is None:
            first, second = ("the gold", "this") if wanted is None else ("this", "the gold")
            raise InputError(f"{first} ends after {number:,} sentences, but {second} has more", name)
        yield wanted, found


def _check_words(gold: Sequence[str], found: Sequence[str], place: Place) -> None:
    for wanted, word in itertools.zip_longest(gold, found, fillvalue=""):
        if composed(wanted) != composed(word):
            ours, theirs = (repr(each) if each else "the sentence's end" for each in (word, wanted))
            raise place.fault(f"this sentence has {ours} where the gold has {theirs}")


def _score_documents(
    gold: PathLike, predicted: PathLike, confusion: bool, errors: bool, labels: Sequence[str]
) -> Report:
    """As queries if both have intents, and otherwise as entities."""
    right, answers = (list(read_annotated(path, labels)) for path in (gold, predicted))
    if not all(any(document.intent for document in side) for side in (right, answers)):
        entities = SpanScorer(errors)
        for wanted, found in _by_text(right, answers, predicted):
            entities.add(wanted, _spans_onto(wanted.text, found))
        return entities.report(confusion)
    queries = QueryScorer(errors=errors)
    for wanted, found in _by_text(with_intents(right), answers, predicted):
        queries.add({"intent": found.intent or "", "slots": _spans_onto(wanted.text, found)}, wanted)
    return queries.report(confusion)


def _by_text(
    gold: Iterable[Document], answers: Iterable[Document], name: object
) -> Iterator[tuple[Document, Document]]:
    waiting: dict[str, deque[Document]] = {}
    for answer in answers:
        waiting.setdefault("".join(answer.text.split()), deque()).append(answer)
    for document in (document for document in gold if document.text.strip()):
        if not (same := waiting.get("".join(document.text.split()))):
            raise document.place.fault(f"{name} has no answer for this text")
        yield document, same.popleft()
    if left := [answer for text, same in waiting.items() if text for answer in same]:
        warn(left[0].place.fault(f"texts that the gold lacks are not scored: {len(left):,}, such as this"))


def _spans_onto(text: str, answer: Document) -> list[dict[str, Any]]:
    """`text` is that of the answer, but for its spacing."""
    spans = answer.spans
    if text != answer.text:
        kept = ([at for at, character in enumerate(side) if not character.isspace()] for side in (answer.text, text))
        places = dict(zip(*kept))
        spans = [span.moved(places.get(span.start, 0), places.get(span.end - 1, 0) + 1) for span in spans]
    return [as_answer(span) for span in spans]


def _score_columns(gold: ConllFile, predicted: ConllFile, confusion: bool, errors: bool) -> Report:
    if gold.is_conllu != predicted.is_conllu:
        raise InputError("one of the two files is CoNLL-U, and the other is not", predicted.name)
    sides, words = [list(filter(len, each)) for each in (gold, predicted)], FORM if gold.is_conllu else 0
    if gold.is_conllu and not (confusion or errors) and (report := _score_other_cuts(sides, gold.name, predicted.name)):
        return report
    pairs = list(_in_step(sides[0], sides[1], predicted.name))
    for wanted, found in pairs:
        # One column is the tags alone.
        forms = (
            wanted.column(words)
            if len(found) == len(wanted) and 1 in (found.width, wanted.width)
            else found.column(words)
        )
        _check_words(wanted.column(words), forms, Place(predicted.name, found.line_of(0)))
    if not gold.is_conllu:
        return _score_tags(pairs, words, -1, gold.name, confusion, errors)
    trees, report = AttachmentScorer(errors), Report()
    for wanted, found in pairs:
        trees.add(wanted, gold.name, read_heads(found, predicted.name)[1:], found.column(DEPREL))

    def is_filled(at: int) -> bool:
        return all(any(row[at] != "_" for each in side for row in each.rows) for side in zip(*pairs))

    if is_filled(HEAD):
        report = trees.report(confusion)
    for at in filter(is_filled, map(CONLLU_FIELDS.index, ("UPOS", "XPOS", "FEATS", "LEMMA"))):
        tags = _score_tags(pairs, words, at, gold.name, confusion and not report, errors and not report)
        accuracy = {CONLLU_FIELDS[at].lower(): tags.pop("accuracy")}
        report = (report or tags) | accuracy
    if not report:
        raise InputError("no field is filled both here and in the gold", predicted.name)
    return report


def _score_other_cuts(sides: Sequence[list[Sentence]], *names: str) -> Report:
    """The official scores, if the two cut the same characters into different words or sentences. Otherwise none."""
    first, second = ([list(map(composed, each.column(FORM))) for each in side] for side in sides)
    if first == second:
        return Report()
    gold, predicted = ([each for _, each in as_analysed(*side)] for side in zip(sides, names))
    texts = {"".join(token.form for each in own for token in each.tokens).replace(" ", "") for own in (gold, predicted)}
    return score_analyses(gold, predicted) if len(texts) == 1 else Report()


def _score_tags(
    pairs: Sequence[tuple[Sentence, Sentence]], words: int, tags: int, name: str, confusion: bool, errors: bool
) -> Report:
    are_spans = are_meant_as_spans(Counter(row[tags] for wanted, _ in pairs for row in wanted.rows))
    scorer, found = TagScorer(SCHEMES["IOB2"] if are_spans else None), []
    for wanted, predicted in pairs:
        if not scorer.add({"tags": predicted.column(tags)}, wanted.column(tags)) and errors:
            columns = wanted.column(words), predicted.column(tags), wanted.column(tags)
            found += mistakes.of_tags(*columns, are_spans, Place(name, wanted.line_of(0)))
    sizes = {"sentences": len(pairs), "words": sum(len(each) for each, _ in pairs)}
    return mistakes.listed(found if errors else None) | sizes | scorer.report(confusion)


def _read_links(path: PathLike) -> Iterator[Gold]:
    for number, line in enumerate(read_lines(path), 1):
        if (links := links_in(line)) is None:
            raise InputError("expected links such as 0-1 2?3 at the end of the line", path, number)
        yield links

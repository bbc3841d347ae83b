"""Scoring any tool's output file against a gold file."""

import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from plait.errors import InputError, warn
from plait.formats import mistakes
from plait.formats.conll import CONLLU_FIELDS, ConllFile, Sentence
from plait.formats.dependencies import DEPREL, FORM, HEAD, AttachmentScorer, read_heads
from plait.formats.documents import Document, read_annotated
from plait.formats.entity_scores import EntityScorer
from plait.formats.files import PathLike, read_lines, source_name
from plait.formats.links import Gold, links_in, score_links
from plait.formats.metrics import Report, TagScorer, composed, confusion_matrix, percent
from plait.formats.queries import holds_rasa, is_query_folder, read_labelled
from plait.formats.records import Place, holds_records, opens_json, read_records, with_first_line
from plait.formats.running_text import as_analysed
from plait.formats.spans import SCHEMES, Span, are_meant_as_spans
from plait.formats.trees import BracketScorer, read_trees
from plait.formats.ud_scores import score_analyses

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
    if kinds == {"queries"}:
        return _score_queries(gold, predicted, confusion, errors)
    if kinds & {"queries", "entities"}:
        scorer = EntityScorer(errors)
        for wanted, found in _by_text(read_annotated(gold, labels), read_annotated(predicted, labels), predicted):
            scorer.add(wanted, [each._asdict() for each in _moved(found.spans, found.text, wanted.text)])
        return scorer.report(confusion)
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
    if Path(path).is_dir() or holds_rasa(path):
        return "queries" if is_query_folder(Path(path)) or holds_rasa(path) else "entities"
    if Path(path).suffix in (".ann", ".txt") and Path(path).with_suffix(".ann").is_file():
        return "entities"
    if not (first := with_first_line(path)[0]).strip():
        raise InputError("there is nothing to score", path)
    if holds_records(path) or opens_json(first):
        records = (each for each, _ in read_records(path, "text") if isinstance(each, Mapping))
        return "queries" if any("intent" in each for each in itertools.islice(records, 100)) else "entities"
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


def _by_text(gold: Iterable[Any], predicted: Iterable[Any], name: object) -> Iterator[tuple[Any, Any]]:
    waiting: dict[str, deque[Any]] = {}
    for each in predicted:
        waiting.setdefault("".join(each.text.split()), deque()).append(each)
    for each in (each for each in gold if each.text.strip()):
        if not (same := waiting.get("".join(each.text.split()))):
            raise each.place.fault(f"{name} has no answer for this text")
        yield each, same.popleft()
    if left := [each for text, same in waiting.items() if text for each in same]:
        warn(left[0].place.fault(f"texts that the gold lacks are not scored: {len(left):,}, such as this"))


def _moved(spans: Sequence[Span], text: str, other: str) -> Sequence[Span]:
    """Onto the same text with other spacing."""
    if text == other:
        return spans
    places = dict(zip(*([at for at, each in enumerate(own) if not each.isspace()] for own in (text, other))))
    return [Span(places.get(start, 0), places.get(end - 1, 0) + 1, kind) for start, end, kind in spans]


def _score_queries(gold: PathLike, predicted: PathLike, confusion: bool, errors: bool) -> Report:
    slots, intents, all_right = EntityScorer(errors), Counter[tuple[str, str]](), 0
    for wanted, found in _by_text(read_labelled(gold), read_labelled(predicted), predicted):
        right, intent = composed(wanted.intent), composed(found.intent)
        intents[right, intent] += 1
        if slots.mistakes is not None:
            slots.mistakes += mistakes.of_intent(wanted.text, intent, right, wanted.place)
        spans = [each._asdict() for each in _moved(found.spans, found.text, wanted.text)]
        all_right += slots.add(Document(wanted.text, wanted.spans, wanted.place), spans) and right == intent
    report = slots.report(confusion)
    return {
        "queries": (total := report.pop("texts")),
        "intent_accuracy": percent(sum(count for (a, b), count in intents.items() if a == b), total),
        "joint_accuracy": percent(all_right, total),
        **report,
        **({"intent_confusion": confusion_matrix(intents)} if confusion else {}),
    }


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

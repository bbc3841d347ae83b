"""CoNLL-U as sentences, and as the running text that they annotate."""

import itertools
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from plait.data.conllu_rows import (
    CONLLU_COLUMNS,
    CONLLU_FIELDS,
    comment_key,
    conllu_of,
    document_comments,
    starts_paragraph,
)
from plait.data.doc import Doc, Multiword
from plait.data.files import is_path, read_lines, source_name
from plait.data.given import FilePart, as_inputs
from plait.data.location import SourceLocation
from plait.data.options import WriteOptions
from plait.data.spellings import check_spellings
from plait.data.tokens import Offsets, composed
from plait.data.treebanks.blocks import read_blocks
from plait.data.universal import valid_text
from plait.errors import InputError

MOST_WORDS = 1_000
PARAGRAPH_BREAK = "\n\n"

_RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+[-.][0-9]+")
_FIRST_ROW = re.compile(r"(1|1-[0-9]+|0\.1)\t")
_FIELDS_WITH_HEAD = re.compile(r"([^\t]*\t){6}[0-9_ -]*(\t[^\t]*){3}")
_SENTENCE_ID = re.compile(r"#\s*sent_id\s*=\s*(\S+)\s*")


def opens_conllu(row: str, is_expected: bool) -> bool:
    """Whether it is word 1, with ten fields and a possible HEAD; or, if CoNLL-U is expected, with half of them."""
    has_fields = row.rstrip().count("\t") >= 4 if is_expected else _FIELDS_WITH_HEAD.fullmatch(row.rstrip())
    return bool(_FIRST_ROW.match(row) and has_fields)


def read_conllu(lines: Iterable[str], name: str) -> Iterator[Doc]:
    for first_line, block, size in read_blocks(lines, name):
        rows, places = list[list[str]](), list[int]()
        for place, line in enumerate(block[:size]):
            if line[0] == "#":
                continue
            row = line.split("\t")
            if len(row) != 10 and (len(row) < 10 or "".join(row[10:]).strip()):
                cause = f"CoNLL-U has 10 tab-separated fields, but this row has {len(row)}"
                raise InputError(cause, name, first_line + place)
            if " " in line:
                row[3:10] = [field.strip(" ") for field in row[3:10]]
            if row[0] == str(len(rows) + 1):
                places.append(place)
                rows.append(row)
            elif not _RANGE_OR_EMPTY_NODE.fullmatch(row[0]):
                hint = "; is a blank line missing?" if row[0] == "1" else ""
                raise InputError(f"ID is {row[0]!r}, but word {len(rows) + 1} is next{hint}", name, first_line + place)
        columns = dict(zip(CONLLU_COLUMNS, map(list, zip(*rows) if rows else [()] * 10)))
        yield Doc(None, columns["form"], columns, SourceLocation(name, first_line, "conllu", block, places, 10))


def given_words(sentences: Iterable[Sequence[str | Mapping[str, Any]]]) -> Iterator[Doc]:
    """Sentences in which a word is its form, or a mapping from the names of fields, in either case, to values."""
    for sentence in read_conllu(_as_lines(sentences), source_name(None)):
        # An empty list is an input like any other, and no blank line of a file.
        yield sentence if sentence.forms else sentence.replace(location=sentence.location._replace(lines=()))


def read_treebank(source: Any) -> Iterator[Doc]:
    """A file of CoNLL-U, or a program's sentences, within the limit of the parsers."""
    if is_path(source):
        return map(within_limit, read_conllu(read_lines(source), source_name(source)))
    given = source if isinstance(source, FilePart) else list(as_inputs(source, "sentences"))
    are_docs = all(isinstance(sentence, Doc) for sentence in given)
    return map(within_limit, map(Doc.replace, given) if are_docs else given_words(given))


def within_limit(sentence: Doc) -> Doc:
    if len(sentence) > MOST_WORDS:
        raise sentence.location.fault(f"this sentence has {len(sentence):,} words, and the limit is {MOST_WORDS:,}")
    return sentence


def write_conllu(docs: Iterable[Doc], options: WriteOptions) -> Iterator[str]:
    for number, doc in enumerate(docs, 1):
        if doc.location.format != "conllu" and "id" not in vars(doc) and len(doc.sentences) < 2:
            if unnamed := [name for name in doc.predicted if name in doc.columns and name not in CONLLU_COLUMNS]:
                raise InputError(f"CoNLL-U has no field for {unnamed[0]}; end the name in .conll")
            fields = {name: value for name, value in doc.fields.items() if name != "text"}
            comments = document_comments({"id": number, **fields}) if fields else []
            doc = doc.tokenized().replace(id=str(number), spaces_after=" ", comments=comments)
        for sentence in [doc] if doc.location.format == "conllu" and doc.is_filler else doc.sentences:
            yield conllu_of(sentence, options.offsets, options.probabilities)


def given_heads(sentence: Doc) -> list[int]:
    """Its `heads`, where a prediction must keep them."""
    heads = sentence.heads
    if heads.count(0) > 1:
        second = heads.index(0, heads.index(0) + 1)
        raise sentence.location.fault("a second word with HEAD 0, but a tree has one root", second)
    return heads


def check_labels(sentences: Sequence[Doc], column: str, known: Collection[str] = ()) -> None:
    """That no label of a column is a second spelling of another."""

    def fault(label: str, cause: str) -> InputError:
        first = next(sentence for sentence in sentences if label in sentence.column(column))
        return first.location.fault(cause, first.column(column).index(label))

    labels = itertools.chain.from_iterable(sentence.column(column) for sentence in sentences)
    check_spellings(Counter(labels), fault, known)


def as_running_text(sentences: Iterable[Doc]) -> Iterator[Doc]:
    """Those that have words, each with its place in `running_text` and an ID that no earlier one has.

    Their fields are made valid, and they are written anew, not from their lines.
    """
    at, taken = 0, set[str]()
    for number, given in enumerate(filter(len, sentences), 1):
        columns = {name: [sys.intern(label or "_") for label in given.column(name)] for name in CONLLU_COLUMNS[2:]}
        columns |= {name: list(map(valid_text, columns[name])) for name in ("lemma", "misc")}
        sentence = with_text(given.replace(forms=list(map(valid_text, given.forms)), columns=columns), valid_text)
        sentence.location = given.location._replace(lines=())
        sentence.id = vars(sentence).get("id", str(number))
        while sentence.id in taken:
            sentence.id += f"-{number}"
        taken.add(sentence.id)
        sentence.start = at + len(PARAGRAPH_BREAK) if sentence.starts_paragraph and number > 1 else at
        at = sentence.end + len(sentence.spaces_after)
        yield sentence


def running_text(sentences: Iterable[Doc]) -> str:
    return "".join(
        (PARAGRAPH_BREAK if sentence.starts_paragraph and number else "") + sentence.text + sentence.spaces_after
        for number, sentence in enumerate(sentences)
    )


def with_text(sentence: Doc, clean: Callable[[str], str] = str) -> Doc:
    """Set the text, tokens, comments and ID that its lines give. Its heads are checked, since it is now a tree."""
    sentence.check_heads()
    comments = [composed(line) for line in sentence.location.lines if line.startswith("#")] or sentence.comments
    multiwords = _read_ranges(sentence, clean)
    tokens, spaces, words, first, misc = list[str](), list[str](), list[list[str]](), 0, sentence.column("misc")
    while first < len(sentence):
        stop, notes = sentence.multiwords.get(first) or (first + 1, misc[first])
        tokens.append(multiwords.get(first) or sentence.forms[first])
        spaces.append("" if "SpaceAfter=No" in notes else " ")
        words.append(sentence.forms[first:stop])
        first = stop
    text = next((line.partition("=")[2] for line in comments if comment_key(line) == "text"), "")
    spaces[:-1] = _spaces_in(" ".join(text.split()), tokens) or spaces[:-1]
    offsets, at = list[tuple[int, int]](), 0
    for token, forms, after in zip(tokens, words, spaces):
        offsets += word_offsets(forms, token, at) if len(forms) > 1 else [(at, at + len(token))]
        at += len(token) + len(after)
    sentence.text, sentence.offsets = "".join(map(str.__add__, tokens, [*spaces[:-1], ""])), offsets
    sentence.spaces_after, sentence.comments = "".join(spaces[-1:]), comments
    sentence.starts_paragraph = sentence.starts_paragraph or starts_paragraph(comments)
    if match := next(filter(None, map(_SENTENCE_ID.fullmatch, comments)), None):
        sentence.id = match[1]
    return sentence


def word_offsets(forms: Sequence[str], token: str, start: int) -> Offsets:
    """Words that spell their token each get their own part of it. Any others all get the whole."""
    if "".join(forms).lower() != token.lower() or sum(map(len, forms)) != len(token):
        return [(start, start + len(token))] * len(forms)
    return list(itertools.pairwise(itertools.accumulate(map(len, forms), initial=start)))


def _read_ranges(sentence: Doc, clean: Callable[[str], str]) -> dict[int, str]:
    """Set its multiword tokens and empty nodes. Returns the text of each such token, by its first word."""
    location = sentence.location
    if not location.lines:
        rows = sentence.token_rows() if sentence.multiwords else ()
        return {words.start: text for words, _, _, text, _ in rows if len(words) > 1}
    texts, multiwords, empty_nodes, covered = {}, {}, dict[int, list[str]](), 0
    for number, line in enumerate(location.lines, location.line or 1):
        if not _RANGE_OR_EMPTY_NODE.fullmatch(name := line.partition("\t")[0]):
            continue
        if "." in name:
            empty_nodes.setdefault(int(name.partition(".")[0]), []).append(line)
            continue
        (first, last), row = map(int, name.split("-")), line.split("\t")
        if not covered < first <= last <= len(sentence):
            raise InputError(f"the range {name} is not of words that no other range has", location.name, number)
        if first < (covered := last):
            texts[first - 1], multiwords[first - 1] = clean(row[1]), Multiword(last, clean(row[9]))
    sentence.multiwords, sentence.empty_nodes = multiwords, empty_nodes
    return texts


def _spaces_in(text: str, tokens: Sequence[str]) -> list[str]:
    """Those between the tokens, if they spell the text. Many files say only in their `text` comments where they are."""
    spaces, at = list[str](), 0
    for token in tokens:
        if not text.startswith(token, at):
            return []
        spaces.append(" " if text.startswith(" ", at + len(token)) else "")
        at += len(token) + len(spaces[-1])
    return spaces[:-1] if at == len(text) else []


def _as_lines(sentences: Iterable[Sequence[str | Mapping[str, Any]]]) -> Iterator[str]:
    for place, words in enumerate(as_inputs(sentences, "sentences")):
        for number, word in enumerate(as_inputs(words, f"words as sentence {place}"), 1):
            if not isinstance(word, str) and not hasattr(word, "keys"):
                raise InputError(f"sentence {place} has the word {word!r}, but each is a string or a dict of fields")
            fields = {"FORM": word} if isinstance(word, str) else {str(key).upper(): word[key] for key in word.keys()}  # noqa: SIM118
            if unknown := fields.keys() - set(CONLLU_FIELDS):
                raise InputError(f"{min(unknown)} is not a CoNLL-U field")
            for name, value in fields.items():
                if "\t" in value if isinstance(value, str) else _is_lost(name, value):
                    cause = "a field is text with no tab, and any but FORM may be left out or None"
                    raise InputError(f"sentence {place} has {value!r} as the {name} of word {number}; {cause}")
            values = ("_" if fields.get(name) is None else str(fields[name]) for name in CONLLU_FIELDS[1:])
            yield "\t".join([str(number), *values])
        yield ""


def _is_lost(name: str, value: Any) -> bool:
    """A data frame has NaN for an empty cell, but also for words such as "null", so it is not taken for either."""
    return name == "FORM" if value is None else str(value) in ("nan", "<NA>")

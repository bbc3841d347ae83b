"""Sentence pairs: `source ||| target`, tab-separated, or two parallel files. One line is one pair, even if blank."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from plait.data.doc import Doc
from plait.data.files import PathLike, read_lines, source_name
from plait.data.given import as_inputs, as_strings
from plait.data.location import SourceLocation
from plait.data.options import WriteOptions
from plait.data.parallel.links import OPENS_LINKS, as_pharaoh
from plait.data.parallel.pair import DocPair
from plait.data.tokens import split_on_spaces
from plait.errors import InputError, warn

# A file, or pairs whose sides are strings or lists of words, with their links as a third part if they have any.
Bitext = PathLike | Iterable[Sequence[Any] | DocPair]
# Pairs, each with its links as they were written. Those are parsed only if they are wanted.
Rows = Iterator[tuple[DocPair, str]]

_BARS = re.compile(r"(?<![^ \t])\|\|\|(?![^ \t])")
_NAACL_SENTENCE = re.compile(r'\s*<s snum="?([0-9]{1,9})"?>(.*)</s>\s*')
_QUOTED = re.compile(r'"[^ ].*"')
_ID_COLUMN = re.compile(r"[0-9]+\t(?!\|\|\|)")
_LANGUAGES = (
    "afrikaans albanian amharic arabic armenian basque belarusian bengali bosnian bulgarian burmese catalan "
    "chinese croatian czech danish dutch english esperanto estonian farsi filipino finnish french galician "
    "georgian german greek gujarati hausa hebrew hindi hungarian icelandic igbo indonesian irish italian "
    "japanese kannada kazakh khmer korean latin latvian lithuanian macedonian malay malayalam maltese mandarin "
    "marathi mongolian nepali norwegian pashto persian polish portuguese punjabi romanian russian serbian "
    "sinhala slovak slovene slovenian somali spanish swahili swedish tagalog tamil telugu thai turkish "
    "ukrainian urdu uzbek vietnamese welsh xhosa yoruba zulu español français deutsch italiano português "
    "русский 中文 日本語 source src target tgt trg original translation"
)
_SIDE_NAME = re.compile(rf"({_LANGUAGES.replace(' ', '|')})([ _]?(text|sentence)s?)?|(text|sentence)[ _]?[12]", re.I)
_LANGUAGE_CODE = re.compile(r"[a-z]{2}([-_][A-Za-z]{2,4})?|[A-Z]{2}")
_LINKS_NAME = re.compile(r"(gold[ _]?)?(link|alignment|align)s?|gold|", re.IGNORECASE)


def given_pair(given: Any, location: SourceLocation) -> tuple[DocPair, str]:
    """From (source, target) or (source, target, links), or from a record with those keys."""
    number = location.line or 0
    if isinstance(given, Mapping) and {"source", "target"} <= given.keys():
        links = as_pharaoh(given.get("links"), number).split()
        uncertain = as_pharaoh(given.get("uncertain"), number).split()
        marked = (link.replace("-", "?") if link in uncertain else link for link in links)
        given = given["source"], given["target"], " ".join(marked)
    parts = [] if isinstance(given, str) else list(as_inputs(given, f"two sides as pair {number}"))
    if len(parts) not in (2, 3) or not OPENS_LINKS.match(text := as_pharaoh((*parts, None)[2], number)):
        raise InputError(f"pair {number} must be (source, target) or (source, target, links)")
    source, target = (
        split_on_spaces(side) if isinstance(side, str) else as_strings(side, f"the words of a side of pair {number}")
        for side in parts[:2]
    )
    return DocPair(Doc(None, source), Doc(None, target), location=location), text


def write_bitext(pairs: Iterable[DocPair], options: WriteOptions) -> Iterator[str]:
    for pair in pairs:
        sides = (" ".join(form.replace(" ", "\N{NO-BREAK SPACE}") for form in side.forms) for side in pair.sides)
        yield "" if pair.is_filler else "\t".join([*sides, pair.pharaoh(options.probabilities)]) + "\n"


def _pair(name: str, line: int, source: str, target: str, links: str = "") -> tuple[DocPair, str]:
    number = None
    if "<s snum" in source or "<s snum" in target:
        first, second = _NAACL_SENTENCE.fullmatch(source), _NAACL_SENTENCE.fullmatch(target)
        if not (first and second and int(first[1]) == int(second[1])):
            raise InputError("both sides must be inside <s snum=N> and </s>, with the same N", name, line)
        number, source, target = int(first[1]), first[2], second[2]
    sides = Doc(None, split_on_spaces(source)), Doc(None, split_on_spaces(target))
    return DocPair(*sides, location=SourceLocation(name, line, "bitext"), number=number), links


def _fields(line: str, has_bars: bool) -> list[str]:
    fields = _BARS.split(line) if has_bars else line.split("\t")
    while len(fields) > 3 and not fields[-1].strip():
        fields.pop()
    return fields


def _is_pair(fields: list[str]) -> bool:
    return len(fields) == 2 or (len(fields) == 3 and bool(OPENS_LINKS.match(fields[2])))


def _is_header(line: str) -> bool:
    """Names of languages or of sides. A code of two letters is also a word, so it counts only beside `en`."""
    fields = [field.strip(' \t"') for field in _fields(line, "\t" not in line)]
    if len(fields) not in (2, 3) or fields[0] == fields[1] or not _LINKS_NAME.fullmatch("".join(fields[2:])):
        return False
    sides = fields[:2]
    are_codes = all(map(_LANGUAGE_CODE.fullmatch, sides)) and any(side[:2].lower() == "en" for side in sides)
    return are_codes or all(map(_SIDE_NAME.fullmatch, sides))


def _has_bars(first: str, name: str, number: int) -> bool:
    """The first line that has any text decides between bars and tabs, so that the other may occur in a sentence."""
    by_bars, by_tabs = _fields(first, True), _fields(first.rstrip(), False)
    has_links_after_tab = len(by_tabs) == 3 and _is_pair(by_tabs) and by_tabs[1].strip() != "|||"
    has_bars = len(by_bars) > 1 and not has_links_after_tab and (_is_pair(by_bars) or not _is_pair(by_tabs))
    if has_bars and _ID_COLUMN.match(first):
        raise InputError("a number and a tab come before the pair; remove that column", name, number)
    if len(fields := by_bars if has_bars else by_tabs) > 1 and all(_QUOTED.fullmatch(field) for field in fields):
        cause = "every field is in quotes, which are read as part of the words; if an export added them, remove them"
        warn(InputError(cause, name, number))
    return has_bars


def read_bitext(lines: Iterable[str], name: str) -> Rows:
    """A header, and any copy of it in files that were joined, is as a blank line, so that lines keep their numbers."""
    has_bars = header = None
    for number, line in enumerate(lines, 1):
        if number == 1 and _is_header(line):
            header = line
        if not line.strip() or line == header:
            yield _pair(name, number, "", "")
            continue
        if has_bars is None:
            has_bars = _has_bars(line, name, number)
        if _is_pair(fields := _fields(line, has_bars)):
            pair, links = _pair(name, number, *fields)
            if header and pair.number is None:
                pair.number = number - 1
            yield pair, links
        elif len(fields) == 3:
            cause = f"a pair is two sides and then any links, but the third field starts with {fields[2].split()[0]!r}"
            raise InputError(f"{cause}, which is no link such as 3-4", name, number)
        else:
            separator = '" ||| "' if has_bars else "a tab" if number > 1 else '" ||| " or a tab'
            found = "none" if len(fields) == 1 else len(fields) - 1
            cause = f"a pair has {separator} between its sides, and one more before any links, but this has {found}"
            raise InputError(cause, name, number)


def read_parallel_texts(*paths: PathLike) -> Rows:
    name = " and ".join(map(source_name, paths))
    for number, (source, target) in enumerate(itertools.zip_longest(*map(read_lines, paths)), 1):
        if source is not None and target is not None:
            yield _pair(name, number, source, target)
        elif (source or target or "").strip():
            short, long = map(source_name, paths if source is None else paths[::-1])
            raise InputError(f"this sentence has no partner, because {short} has ended", long, number)

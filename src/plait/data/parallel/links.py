"""Word alignments in Pharaoh or NAACL form."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from plait.data.doc import Doc
from plait.data.files import is_path, read_lines, source_name
from plait.data.given import as_inputs
from plait.data.location import SourceLocation
from plait.data.options import WriteOptions
from plait.data.parallel.pair import DocPair, Link, translation_score
from plait.errors import InputError

# How a field of links starts.
OPENS_LINKS = re.compile(r"\s*($|[0-9]+[-?pP][0-9]+)")

_PHARAOH = re.compile(r"([0-9]{1,9})([-?pP])([0-9]{1,9})(?::(1(?:\.0*)?|0(?:\.[0-9]*)?))?")
_PAIR_SCORE = re.compile(r"^[01]\.[0-9]+(\t|$)")
_NAACL = re.compile(r"\s*([0-9]{1,9})\s+([0-9]{1,9})\s+([0-9]{1,9})(?:\s+([SPsp]))?(?:\s+[0-9.]+)?\s*")


def as_pharaoh(links: Any, number: int) -> str:
    """The links that a program gives for a pair."""
    try:
        return links if isinstance(links, str) else " ".join(f"{i}-{k}" for i, k in (() if links is None else links))
    except (TypeError, ValueError):
        cause = f'the links of pair {number} must be as "0-1 2-2" or [(0, 1), (2, 2)], not {links!r}'
        raise InputError(cause) from None


def read_pharaoh(text: str, pair: DocPair, base: int | None, location: SourceLocation) -> None:
    """Give the pair these links. If any has a probability, the pair's are a dict, in which the others are certain."""
    base, links = base or 0, dict[Link, re.Match[str]]()
    for token in text.split():
        if not (match := _PHARAOH.fullmatch(token)):
            raise location.fault(f"{token!r} is not a link such as 3-4, or 3?4 or 3p4 for a possible one")
        link = _within(pair, int(match[1]), int(match[3]), base, location, f"; should the link base be {1 - base}?")
        links[link] = links.get(link, match) if match[2] != "-" else match
    pair.links, pair.uncertain = sorted(links), frozenset(link for link, match in links.items() if match[2] != "-")
    if ":" in text:
        pair.probabilities = {link: float(match[4] or 1) for link, match in links.items()}


def links_in(line: str) -> DocPair | None:
    """A pair without words, from a line of links or one that ends in them. None if it ends in something else."""
    matches = [_PHARAOH.fullmatch(token.partition(":")[0]) for token in re.split(r"\t|\|\|\|", line)[-1].split()]
    marks = {(int(match[1]), int(match[3])): match[2] for match in matches if match}
    uncertain = frozenset(link for link, mark in marks.items() if mark != "-")
    return DocPair(Doc(), Doc(), sorted(marks), uncertain) if all(matches) else None


def add_links(pairs: Sequence[DocPair], links: Any, base: int | None, of_pairs: str) -> None:
    """From a file, or from a program's list with the links of each pair. NAACL counts from 1, and Pharaoh from 0."""
    if is_path(links):
        name, lines = source_name(links), [_PAIR_SCORE.sub("", line) for line in read_lines(links)]
        if not (first := next(filter(str.strip, lines), None)):
            raise InputError("there are no links", name)
        if _NAACL.fullmatch(first):
            return _read_naacl(lines, pairs, 1 if base is None else base, name)
    else:
        name, given = "the given links", enumerate(as_inputs(links, "each pair's links"), 1)
        lines = [as_pharaoh(of_pair, number) for number, of_pair in given]
    # Empty pairs at the end need no line.
    if any(pairs[len(lines) :]) or any(map(str.strip, lines[len(pairs) :])):
        raise InputError(f"{len(lines):,} lines of links, but {of_pairs} has {len(pairs):,} pairs", name)
    for number, (line, pair) in enumerate(zip(lines, pairs), 1):
        read_pharaoh(line, pair, base, SourceLocation(name, number))


def write_links(pairs: Iterable[DocPair], options: WriteOptions) -> Iterator[str]:
    for pair in pairs:
        score = f"{translation_score(pair.marginals):.4f}\t" if options.scores else ""
        yield "" if pair.is_filler else f"{score}{pair.pharaoh(options.probabilities)}\n"


def _read_naacl(lines: Sequence[str], pairs: Sequence[DocPair], base: int, name: str) -> None:
    numbered = [(pair.number, place) for place, pair in enumerate(pairs) if pair.number is not None]
    if len(places := dict(numbered)) < len(numbered):
        raise InputError("two sentences of the text have the same snum, so a link cannot name either", name)
    places = places or dict(enumerate(range(len(pairs)), 1))
    sure, possible = ([set[Link]() for _ in pairs] for _ in range(2))
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if not (match := _NAACL.fullmatch(line)):
            raise InputError("a NAACL link is a sentence number, two word numbers, and S or P", name, number)
        sentence, i, k = map(int, match.groups()[:3])
        if (place := places.get(sentence)) is None:
            raise InputError(f"there is no sentence {sentence}: the text has {len(pairs):,} pairs", name, number)
        # Word 0 is the empty word, so such a line says that the other is unlinked.
        if min(i, k) >= base:
            link = _within(pairs[place], i, k, base, SourceLocation(name, number))
            (possible if match[4] in ("P", "p") else sure)[place].add(link)
    for pair, sure_links, possible_links in zip(pairs, sure, possible):
        pair.links, pair.uncertain = sorted(sure_links | possible_links), frozenset(possible_links - sure_links)


def _within(pair: DocPair, i: int, k: int, base: int, location: SourceLocation, hint: str = "") -> Link:
    if not (0 <= i - base < len(pair.source) and 0 <= k - base < len(pair.target)):
        sizes = f"{len(pair.source)} and {len(pair.target)} words, counted from {base}"
        raise location.fault(f"the link {i}-{k} is out of range for {sizes}{hint}")
    return i - base, k - base

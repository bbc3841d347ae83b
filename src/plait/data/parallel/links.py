"""Gold word alignments in Pharaoh or NAACL form, and the alignment error rate (Och and Ney 2003)."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from plait.data.files import PathLike, is_path, read_lines, source_name
from plait.data.parallel.bitext import Bitext, Pair, read_bitext
from plait.errors import InputError
from plait.metrics.report import Report, percent

Link = tuple[int, int]

_PHARAOH = re.compile(r"([0-9]{1,9})([-?pP])([0-9]{1,9})")
_PROBABILITY, _PAIR_SCORE = re.compile(r":(1(?:\.0*)?|0(?:\.[0-9]*)?)(?!\S)"), re.compile(r"^[01]\.[0-9]+(\t|$)")
_NAACL = re.compile(r"\s*([0-9]{1,9})\s+([0-9]{1,9})\s+([0-9]{1,9})(?:\s+([SPsp]))?(?:\s+[0-9.]+)?\s*")


class Gold(NamedTuple):
    """0-based (source, target) links. Every sure link is also possible."""

    sure: set[Link]
    possible: set[Link]

    def __str__(self) -> str:
        return " ".join(f"{i}{'-' if (i, k) in self.sure else '?'}{k}" for i, k in sorted(self.possible))

    def add(self, pair: Pair, link: Link, base: int, is_sure: bool) -> None:
        i, k = link[0] - base, link[1] - base
        if not (0 <= i < len(pair.source) and 0 <= k < len(pair.target)):
            sizes = f"{len(pair.source)} and {len(pair.target)} words, counted from {base}"
            raise InputError(f"the link {link[0]}-{link[1]} is out of range for {sizes}")
        self.possible.add((i, k))
        if is_sure:
            self.sure.add((i, k))


def write_pharaoh(links: Iterable[Link], probabilities: Iterable[float] | None = None) -> str:
    if probabilities is None:
        return " ".join(f"{i}-{k}" for i, k in links)
    return " ".join(f"{i}-{k}:{probability:.4f}" for (i, k), probability in zip(links, probabilities))


def read_pharaoh(text: str, pair: Pair, base: int, source: object, line: int) -> Gold:
    gold = Gold(set(), set())
    for token in text.split():
        if not (match := _PHARAOH.fullmatch(token)):
            raise InputError(f"{token!r} is not a link such as 3-4, or 3?4 or 3p4 for a possible one", source, line)
        try:
            gold.add(pair, (int(match[1]), int(match[3])), base, match[2] == "-")
        except InputError as error:
            raise InputError(f"{error}; should the link base be {1 - base}?", source, line) from None
    return gold


def links_in(line: str) -> Gold | None:
    """From a line of Pharaoh links, or a pair that ends in them, with any probabilities. None if there are others."""
    matches = [_PHARAOH.fullmatch(each.partition(":")[0]) for each in re.split(r"\t|\|\|\|", line)[-1].split()]
    links = {(int(each[1]), int(each[3])): each[2] for each in matches if each}
    return Gold({each for each in links if links[each] == "-"}, set(links)) if all(matches) else None


def read_gold(
    bitext: Bitext, target_text: PathLike | None = None, links: PathLike | None = None, link_base: int | None = None
) -> tuple[list[Pair], list[Gold]]:
    """The links are the bitext's third field, or in a file of their own. NAACL counts from 1, and Pharaoh from 0."""
    if link_base not in (None, 0, 1):
        raise InputError(f"the link base must be 0 or 1, not {link_base}")
    if links is not None and not is_path(links):
        raise InputError("links can be given apart only as a file; or make each pair (source, target, links)")
    pairs, name = list(read_bitext(bitext, target_text)), source_name(bitext)
    if links is None:
        if not any(pair.links and pair.links.strip() for pair in pairs):
            where = "a third field" if is_path(bitext) else "the third part of each (source, target, links)"
            raise InputError(f"there are no links; give them as {where}, or in a file of their own", name)
        return pairs, [read_pharaoh(pair.links or "", pair, link_base or 0, name, pair.line) for pair in pairs]
    golds = read_links(links, pairs, link_base, name)
    return pairs[: len(golds)], golds


def read_links(links: PathLike, pairs: Sequence[Pair], link_base: int | None, of_pairs: str) -> list[Gold]:
    """Empty pairs at the end need no line."""
    return _golds_in(list(read_lines(links)), source_name(links), pairs, link_base, of_pairs)


def read_weighted_links(
    links: PathLike, pairs: Sequence[Pair], link_base: int | None, of_pairs: str
) -> list[dict[Link, float]]:
    """As `plait align` writes them, with any scores and probabilities. A link with no probability is certain."""
    lines, base = [_PAIR_SCORE.sub("", line) for line in read_lines(links)], link_base or 0
    golds = _golds_in([_PROBABILITY.sub("", line) for line in lines], source_name(links), pairs, link_base, of_pairs)
    weighted = [dict.fromkeys(gold.possible, 1.0) for gold in golds] + [{} for _ in pairs[len(golds) :]]
    for own, line in zip(weighted, lines):
        for i, _, k, share in re.findall(_PHARAOH.pattern + _PROBABILITY.pattern, line):
            own[int(i) - base, int(k) - base] = float(share)
    return weighted


def _golds_in(lines: list[str], name: str, pairs: Sequence[Pair], link_base: int | None, of_pairs: str) -> list[Gold]:
    if not (first := next(filter(str.strip, lines), None)):
        raise InputError("there are no links", name)
    if _NAACL.fullmatch(first):
        return _read_naacl(lines, pairs, 1 if link_base is None else link_base, name)
    if any(map(len, pairs[len(lines) :])) or any(map(str.strip, lines[len(pairs) :])):
        raise InputError(f"{len(lines):,} lines of links, but {of_pairs} has {len(pairs):,} pairs", name)
    return [read_pharaoh(line, pair, link_base or 0, name, pair.line) for line, pair in zip(lines, pairs)]


def _read_naacl(lines: Sequence[str], pairs: Sequence[Pair], base: int, name: str) -> list[Gold]:
    golds = [Gold(set(), set()) for _ in pairs]
    numbered = [(pair.number, place) for place, pair in enumerate(pairs) if pair.number is not None]
    if len(places := dict(numbered)) < len(numbered):
        raise InputError("two sentences of the text have the same snum, so a link cannot name either", name)
    places = places or dict(enumerate(range(len(pairs)), 1))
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
            try:
                golds[place].add(pairs[place], (i, k), base, match[4] not in ("P", "p"))
            except InputError as error:
                raise InputError(str(error), name, number) from None
    return golds


def score_links(predictions: Iterable[Iterable[Link]], golds: Iterable[Gold]) -> Report:
    """Precision is against the possible links, and recall against the sure ones."""
    pairs = predicted = sure = found_sure = found_possible = 0
    for links, gold in zip(map(set, predictions), golds):
        pairs, predicted, sure = pairs + 1, predicted + len(links), sure + len(gold.sure)
        found_sure += len(links & gold.sure)
        found_possible += len(links & gold.possible)
    precision, recall = percent(found_possible, predicted), percent(found_sure, sure)
    return {
        "pairs": pairs,
        "aer": 100 - percent(found_sure + found_possible, predicted + sure),
        "precision": precision,
        "recall": recall,
        "f1": 2 * precision * recall / (precision + recall or 1),
    }

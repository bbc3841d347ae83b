"""What the look of a text says in any language: its lists and headings, its addresses, and which way a quote faces."""

import itertools
import re
from collections.abc import Iterator, Sequence

from plait.data.tokens import LINE_BREAK

# A country's code is left out if it is also a common word, as in a run-on "ready.it is".
_TOP_DOMAINS = "com org net edu gov info biz io app dev uk eu fr hu ru cn jp nl ch pl br cz dk fi ca au de"
_DOMAIN = rf"(?:[A-Za-z0-9-]{{1,63}}\.){{1,8}}(?:{'|'.join(_TOP_DOMAINS.split())})(?![\w@-])"
_PATH = r"[\w!#-&(-/:;=?@~]{0,500}[\w/=#]"
_ADDRESS = re.compile(
    rf"""(?<![\w@./:+-]) (?:
        (?: https?:// | www\. ) {_PATH}
        | (?: mailto: )? \w [\w.+-]{{0,63}} @ [A-Za-z0-9-]{{1,63}} (?: \. [A-Za-z0-9-]{{1,63}} ){{1,8}}
        | {_DOMAIN} (?: (?=/) {_PATH} )?
    )""",
    re.VERBOSE | re.ASCII,
)
# Between two letters it may be part of an abbreviation, as in Hebrew.
_DOUBLE_QUOTE = re.compile(r'["“”„«»](?:(?!\w)|(?<!\w.))')
# Beside a quote, these stand where a space would.
_OPENING, _CLOSING = frozenset("(["), frozenset(".,;:!?)]")
# In Markdown: a heading, a rule or the line under a heading, and a row of a table.
_LINE_APART = re.compile(r" {0,3}(#{1,6}[ \t]|(?:[-=*_]{3,}|\|.*\|)\s*$)")
_LIST_ITEM = re.compile(r"[ \t]*(?:[-*+•◦▪‣]|\d{1,2}[.)])[ \t]")


def whole_tokens(text: str) -> list[tuple[int, int]]:
    """The offsets of what is one token, even to a model whose treebank had no such thing."""
    return [match.span() for pattern in (_ADDRESS, _DOUBLE_QUOTE) for match in pattern.finditer(text)]


def markdown_blocks(text: str) -> Iterator[tuple[int, int]]:
    """Where each block starts that no blank line need come before, and where its marker ends."""
    starts = [0, *(match.end() for match in LINE_BREAK.finditer(text))]
    lines = [(start, text[start:end]) for start, end in zip(starts, [*starts[1:], len(text)])]
    for _, group in itertools.groupby(lines, lambda line: line[1].isspace()):
        paragraph, previous = list(group), ":"
        # One line of wrapped prose may well begin with a dash, or with the number that ends a sentence.
        is_list = sum(bool(_LIST_ITEM.match(line)) for _, line in paragraph) > 1
        for start, line in paragraph:
            if marker := _LINE_APART.match(line):
                yield from [(start, start + marker.end()), (start + len(line),) * 2]
            elif (marker := _LIST_ITEM.match(line)) and (
                is_list or previous.rstrip().endswith(":") or _LINE_APART.match(previous)
            ):
                yield start, start + marker.end()
            previous = line


def quotation_marks(forms: Sequence[str], is_spaced: Sequence[bool]) -> Iterator[tuple[int, bool]]:
    """The place of each in a passage, and whether it opens. An apostrophe is none.

    Args:
        forms: with plain quotes only.
        is_spaced: whether white space follows each form.
    """
    places, is_open = [at for at, form in enumerate(forms) if form in ("'", '"')], {"'": False, '"': False}
    for at in places:
        mark, is_first, is_last = forms[at], at == 0, at == len(forms) - 1
        space_before = is_first or is_spaced[at - 1] or forms[at - 1] in _OPENING
        space_after = is_last or is_spaced[at] or forms[at + 1] in _CLOSING
        if mark == "'" and not is_first and forms[at - 1][-1].isalnum():
            is_inside_word = not space_before and not space_after and forms[at + 1][0].isalnum()
            could_open = space_before and (not space_after or at != places[-1])
            if is_inside_word or not (is_open[mark] or could_open):
                continue
        if is_first or is_last:
            is_open[mark] = is_first
        else:
            is_open[mark] = not is_open[mark] if space_before == space_after else space_before
        yield at, is_open[mark]

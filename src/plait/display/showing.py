"""The user's text as it can safely be shown: in a terminal, in HTML, in SVG and in a spreadsheet."""

import html
import json

import regex

# Control codes, line and paragraph separators, half surrogates, non-characters, and what reorders the text after it:
# bidirectional embeddings, overrides and isolates. Joiners, direction marks and unassigned code points are all text.
_HARMFUL = regex.compile(r"[\p{Cc}\p{Zl}\p{Zp}\p{Cs}\p{Noncharacter_Code_Point}\u202a-\u202e\u2066-\u2069]")
_FORMULA, _NUMBER = regex.compile(r"'*\s*[-=+@]"), regex.compile(r"\s*[-+][0-9]+([.,][0-9]+)?(e[-+]?[0-9]+)?\s*")


def printable(text: str) -> str:
    """With line breaks, control codes and bidirectional overrides spelled out."""
    return _HARMFUL.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """`printable`, but tabs and line feeds stay, and the spelling is JSON's, so that JSON is still valid."""
    return _HARMFUL.sub(lambda match: match[0] if match[0] in "\t\n" else json.dumps(match[0])[1:-1], text)


def as_text_cell(text: str) -> str:
    """A spreadsheet runs a cell that starts as a formula does, unless an apostrophe comes first. A number is safe."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def from_text_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and as_text_cell(cell[1:]) == cell else cell


def escaped(text: str) -> str:
    """For HTML, and for XML, which cannot hold control codes even as entities."""
    return html.escape(printable(text))

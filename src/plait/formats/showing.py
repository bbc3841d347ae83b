"""The user's text as it can safely be shown: in a terminal, in HTML and in SVG."""

import html

import regex

# Control codes, line and paragraph separators, half surrogates, non-characters, and what reorders the text after it:
# bidirectional embeddings, overrides and isolates. Joiners, direction marks and unassigned code points are all text.
_HARMFUL = regex.compile(r"[\p{Cc}\p{Zl}\p{Zp}\p{Cs}\p{Noncharacter_Code_Point}\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With line breaks, control codes and bidirectional overrides spelled out."""
    return _HARMFUL.sub(lambda found: ascii(found[0])[1:-1], text)


def escaped(text: str) -> str:
    """For HTML, and for XML, which cannot hold control codes even as entities."""
    return html.escape(printable(text))

import unicodedata

import pytest
from hypothesis import given, strategies

from plait.data.spans import Span
from plait.data.tokens import RULES, at_ends, by_kind, over_tokens


def tokens(text, rule=by_kind):
    return [text[start:end] for start, end in rule(text)]


@pytest.mark.parametrize(
    "wanted",
    [
        "Adele|'|s| song",
        "$|20|,| €|1,200.50| at| 7:30|pm",
        "pizza|🍕|👩‍👩‍👧|🇫🇷|1️⃣",
        "播|放|Adele|的|歌",
        "می\u200cخواهم| हिन्दी",
        unicodedata.normalize("NFD", "Győr|-|ben"),
    ],
)
def test_a_cut_wherever_the_kind_of_character_changes(wanted):
    assert tokens(wanted.replace("|", "")) == [each.strip() for each in wanted.split("|")]


def test_the_rule_of_format_1_splits_punctuation_from_the_ends_of_words():
    assert tokens("“It's 7:30,” Angeles?", at_ends) == ["“", "It's", "7:30", ",", "”", "Angeles", "?"]


@given(strategies.text(), strategies.sampled_from(sorted(RULES)))
def test_only_white_space_is_left_out(text, rule):
    assert "".join("".join(tokens(text, RULES[rule])).split()) == "".join(text.split())


def test_a_span_takes_the_tokens_that_it_touches():
    spans = [Span(1, 2, "a"), Span(2, 3, "b"), Span(4, 9, "c")]
    assert over_tokens(spans, by_kind("one two six")) == [(0, 1, "a"), (1, 3, "c")]

import conlleval
import pytest
from hypothesis import given, strategies

from plait.data.doc import Doc
from plait.data.spans import SCHEMES, Span, detect_scheme, read_spans, write_tags
from plait.metrics.tags import TagMetric

SPANS = [Span(0, 2, "ARG-TMP"), Span(2, 3, "ARG-TMP"), Span(4, 7, "地名")]


@pytest.mark.parametrize("name", sorted(SCHEMES.keys() - {"IO"}))
def test_each_scheme_is_read_written_and_recognised(name):
    tags = write_tags(SPANS, 8, SCHEMES[name])
    assert read_spans(tags) == read_spans(tags, strict=SCHEMES[name]) == SPANS
    assert detect_scheme([tags], tags) == name


def test_plain_tags_have_no_scheme():
    assert detect_scheme([["NN", "IN", "O"]], ["NN", "IN", "O"]) is None


def test_an_inside_tag_starts_a_span_unless_strict():
    tags = ["O", "I-X", "I-X", "B-Y", "I-X"]
    assert read_spans(tags) == [(1, 3, "X"), (3, 4, "Y"), (4, 5, "X")]
    assert read_spans(tags, SCHEMES["IOB2"]) == [(3, 4, "Y")]


TAGS = strategies.sampled_from(["O", *(f"{role}-{kind}" for role in "BIES" for kind in "XY")])


@given(strategies.lists(strategies.tuples(TAGS, TAGS), min_size=1, max_size=30))
def test_scores_equal_conlleval(pairs):
    scorer = TagMetric({"tags": SCHEMES["BIOES"]})
    predicted, gold = zip(*pairs)
    scorer.add(*(Doc(forms=["w"] * len(pairs), tags=list(tags)) for tags in (gold, predicted)))
    theirs = conlleval.evaluate([f"w {gold} {predicted}" for predicted, gold in pairs])["overall"]["chunks"]["stats"]
    report = scorer.report()
    assert (report["gold"], report["predicted"], report["correct"]) == (
        theirs["gold"],
        theirs["pred"],
        theirs["correct"],
    )

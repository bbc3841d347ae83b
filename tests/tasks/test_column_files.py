"""Column files with flaws, or that are not what the model was trained on."""

from pathlib import Path

import conlleval
import pytest
from corpora import clauses, columns, write

import plait
from plait.errors import InputError, InputWarning
from plait.tasks import HMM, Tagger

pytestmark = pytest.mark.filterwarnings("error::plait.errors.InputWarning")
CLAUSES = clauses(30)
CHUNKS = [[[word, chunk] for word, _, chunk in rows] for rows in CLAUSES]
SPACED = [[["New York", "NAME"], ["has", "VERB"], ["1 000", "NUM"], [".", "."]]] * 4


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[Tagger, HMM])
def fit(request):
    return lambda train, **columns: request.param(epochs=2, **columns).fit(train)


def output(model, text):
    model.predict_file(write("in", text), "out")
    return Path("out").read_text("utf-8")


def scheme(model):
    return model.describe()["targets"]["column 2"].get("scheme")


def test_a_heading_changes_nothing(fit):
    text = columns(CHUNKS, separator="\t")
    model, clean = fit(write("headed", "word\ttag\n" + text)), fit(write("clean", text))
    assert model.describe() == clean.describe()
    assert model.predict("headed") == model.predict("clean")
    assert output(model, "word\ttag\n" + text) == "word\ttag\tpredicted\n" + output(model, text)


@pytest.mark.parametrize("tag", ["o", "0", "O\xa0", "B-NP\xa0", "B_NP", "b-NP", "Klasse"])
def test_a_slip_among_span_tags_is_located(fit, tag):
    with pytest.raises(InputError) as caught:
        fit(write("train", f"a\tO\nb\t{tag}\n\n" + columns(CHUNKS, separator="\t")))
    assert str(caught.value).startswith(f"train, line 2: in column 2, {tag!r} ")


@pytest.mark.parametrize(("old", "new"), [("-", "_"), ("B-VP", "V"), (" O", " o"), (" O", " ?")])
def test_spans_never_turn_off_without_a_word(fit, old, new):
    with pytest.warns(InputWarning, match=r"train, line \d+: in column 2, '.+' is no span tag.*no spans are read"):
        assert scheme(fit(write("train", columns(CHUNKS).replace(old, new)))) is None


@pytest.mark.parametrize("tags", ["O V D N S L E U , ^", "S B E V A", "O I N", "I-ADJ N V DET", "H E L", "0 1"])
def test_plain_tags_may_look_like_span_tags(fit, tags):
    assert scheme(fit([[("word", tag) for tag in tags.split()]])) is None


def test_a_gold_tag_that_is_no_span_tag_gets_a_warning(fit):
    with pytest.warns(InputWarning, match="gold, line 2: in column 2, 'I_NP' is no span tag"):
        fit(CHUNKS).evaluate(write("gold", "the B-NP\ndog I_NP\n"))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("the dog sees a cat .\n", "do not match training: .*running text"),
        ("The dog barks\nA cat sleeps\n", "do not match training: .*running text"),
        ("the dog sees\na cat\n", "line 2: .*not running text"),
        ("1\tthe\n2\tdog\n\n1\tcat\n", "do not match training: column 1 only counts"),
        ("7 the B-NP\n7 dog I-NP\n", "do not match training: column 1 only counts"),
    ],
)
def test_columns_that_do_not_match_training(fit, text, complaint):
    for model in (fit(CHUNKS), fit(CLAUSES, inputs=1), HMM(states=2, epochs=1).fit(CHUNKS)):
        with pytest.raises(InputError, match=complaint):
            output(model, text)


def test_gold_labels_in_another_column(fit):
    for use in (fit(CHUNKS).evaluate, fit(CHUNKS).fit_more):
        with pytest.raises(InputError, match="labels are in column 3, not 2"):
            use(write("gold", columns(CLAUSES)))


@pytest.mark.parametrize("more", [" B-NP", " _", " NN", " B-other", "\tgloss", " the", " gloss B-NP", " B-NP I-NP 0.9"])
def test_other_columns_pass_through(fit, more):
    model = fit(CHUNKS)
    assert output(model, f"the{more}\n").split() == ["the", *more.split(), *model.predict([["the"]])[0]]


@pytest.mark.parametrize("text", ["the det\ndog noun\n\n" * 16, "1999 CD\n\n7 LS\n", "1 CD\n2 CD\n"], ids=range(3))
def test_columns_that_only_look_like_text_or_ids(fit, text):
    assert [line.split()[:2] for line in output(fit(CHUNKS), text).splitlines()] == [
        line.split() for line in text.splitlines()
    ]


def test_columns_that_training_did_not_read_may_hold_anything(fit):
    lemmas = [[[word, word, chunk] for word, chunk in rows] for rows in CHUNKS]
    model = fit(lemmas, inputs=1)
    for text in ("is be\n", "is be _\n"):
        assert output(model, text).split() == [*text.split(), *model.predict([["is"]])[0]]
    assert output(HMM(states=1).fit(CHUNKS), "the det\n") == "the det 0\n"


def test_ids_in_training_get_a_warning(fit):
    numbered = [[[str(number), *row] for number, row in enumerate(rows, 1)] for rows in CHUNKS]
    with pytest.warns(InputWarning, match="column 1 is read as the words, but only counts"):
        fit(numbered)
    assert fit(numbered, inputs=2).evaluate(numbered) == fit(CHUNKS).evaluate(CHUNKS)


@pytest.mark.parametrize("rows", [SPACED[0][:3], SPACED[0][:1], SPACED[0][::2]])
def test_one_column_of_words_with_spaces(fit, rows):
    fit(write("train", columns(SPACED, separator="\t"))).save("model")
    text = output(plait.load("model"), columns([rows], slice(1)))
    assert [line.split("\t")[:-1] for line in text.strip().splitlines()] == [row[:1] for row in rows]


def test_a_model_of_words_with_spaces_still_knows_columns_and_text(fit):
    model = fit(SPACED)
    assert output(model, "has VERB\n") == "has VERB VERB\n"
    for text in ("New York has 1 000 .\n", "1 it\n2 has\n"):
        with pytest.raises(InputError, match="do not match training"):
            output(model, text)


@pytest.mark.parametrize("start", ["-DOCSTART- -X- O", "-DOCSTART-"])
def test_conlleval_reads_the_output(fit, start):
    model = fit(CLAUSES)
    lines = output(model, f"{start}\n\n{columns(CLAUSES)}" * 2).splitlines()
    assert lines[0].split() == [*start.split(), "O", "O", "O"][:4]
    assert 100 * conlleval.evaluate(lines)["overall"]["chunks"]["evals"]["f1"] == pytest.approx(
        model.evaluate("in")["f1"]
    )


def test_more_than_a_hundred_columns():
    rows = [[["w"] * 100 + [tag.lower()] * 100 + [tag] for tag in tags] for tags in ("XY", "YX", "YY", "XX")]
    Tagger(epochs=4).fit(rows).save("model")
    assert plait.load("model").evaluate(rows)["accuracy"] == 100

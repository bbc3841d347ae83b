import pytest

import plait
from plait.data.spellings import check_spellings
from plait.errors import InputError, InputWarning


def check(counts, known=()):
    check_spellings(counts, lambda label, cause: InputError(cause, label), known)


@pytest.mark.parametrize(
    ("counts", "known"),
    [({"ZipCode": 9, "Zipcode": 1}, ()), ({"ZipCode": 900, "zip_code": 9}, ()), ({"Zipcode": 50}, ["ZipCode"])],
)
def test_a_slip_is_refused_with_both_spellings(counts, known):
    with pytest.raises(InputError, match=r"'(Zipcode|zip_code)' is spelt 'ZipCode'"):
        check(counts, known)


@pytest.mark.parametrize("counts", [{"Ng": 40, "ng": 30}, {"Ng": 40, "ng": 30, "Vg": 900, "vg": 1}])
def test_a_tag_set_may_tell_labels_apart_by_case(counts):
    with pytest.warns(InputWarning, match="two labels"):
        check(counts)


@pytest.mark.filterwarnings("error")
def test_other_labels_pass_in_silence():
    check({"-LRB-": 90, "LRB": 1, "-": 90, "_": 1, "NN": 90, "NN-": 1})
    check({"Ng": 90, "ng": 1}, ["Ng", "ng"])


@pytest.mark.parametrize("build", [plait.tasks.Tagger, plait.tasks.HMM])
def test_a_tagger_names_the_line(build, tmp_path):
    (tmp_path / "in").write_text("in O\nRome B-LOC\n\n" * 9 + "in O\nNew B-loc\nYork I-loc\n")
    with pytest.raises(InputError, match=r"line 29: .*'loc' is spelt 'LOC'"):
        build().fit(tmp_path / "in")


def test_intents_and_slots_are_checked_against_the_model():
    def queries(intent, slot):
        return [{"tokens": ["to", "10001"], "tags": ["O", f"B-{slot}"], "intent": intent}]

    model = plait.tasks.IntentModel(epochs=1).fit(queries("Send", "ZipCode") + queries("ask", "ZipCode"))
    for more in (queries("send", "ZipCode"), queries("Send", "Zipcode")):
        with pytest.raises(InputError, match=r"query 1: .* in the model"):
            model.fit_more(more)

import csv
import json
import random

import pytest

import plait
from plait.errors import InputError, InputWarning
from plait.tasks import EntityRecognizer, IntentModel, Tagger

STREETS, CITIES = ["Oak", "Elm", "Main", "High", "Mill"], ["Oslo", "Rome", "Pune", "Lima", "Kiev"]
REPEATS = "12 Oak Oslo 10001 Rome 10002 7 Elm"
RULES = {"zip": {"at_most": 1, "after": ["city"]}, "city": {"at_most": 1, "at_least": 1}}


def record(*fields, **more):
    text, spans = "", []
    for words, kind in fields:
        spans += [[len(text), len(text) + len(words), kind]] if kind else []
        text += words + " "
    return {"text": text.strip(), "entities": spans, **more}


def fields(seed):
    pick = random.Random(seed)
    number, code = str(pick.randrange(1, 99)), str(pick.randrange(10_000, 99_999))
    return [(number, "number"), (pick.choice(STREETS), "street"), (pick.choice(CITIES), "city"), (code, "zip")]


def trained(task, prefix=(), **settings):
    rows = [[*prefix, *fields(seed)] for seed in range(24)]
    if task is Tagger:
        return Tagger(epochs=4, **settings).fit(
            [[(w, f"B-{kind}" if kind else "O") for w, kind in row] for row in rows]
        )
    return task(epochs=4, **settings).fit([record(*row, intent="visit") for row in rows])


def details(model, text, **options):
    return model.predict_details([text.split() if isinstance(model, Tagger) else text], **options)[0]


def types_in(answer):
    if "tags" in answer:
        return [tag[2:] for tag in answer["tags"] if tag.startswith("B-")]
    return [span["type"] for span in answer["entities"]]


@pytest.fixture(scope="module", params=[EntityRecognizer, IntentModel, Tagger])
def task(request):
    return request.param


@pytest.fixture(scope="module")
def found(task):
    return trained(task)


@pytest.fixture(scope="module")
def stated(task):
    return trained(task, [("to", None)], rules=RULES, constraints=False)


def test_what_training_bears_out_is_found_listed_and_saved(found, tmp_path):
    listed = found.describe()["constraints"]
    assert listed["hard"] == ["spans cover all tokens"]
    weights = dict(listed["weighted"])
    for rule in ("zip occurs at most once", "zip occurs at least once", "city comes before zip"):
        assert weights[rule] < -1
    assert "zip comes before city" not in weights
    found.save(tmp_path / "model.plait")
    loaded = plait.load(tmp_path / "model.plait")
    assert loaded.describe()["constraints"] == listed
    assert details(loaded, "3 Oak 10001 10002") == details(found, "3 Oak 10001 10002")


def test_found_constraints_keep_a_field_from_repeating(task, found):
    text = "12 Oak Elm 10001"
    answers = [details(model, text, n_best=20)["n_best"] for model in (found, trained(task, constraints=False))]
    ours, plain = (
        sum(a["probability"] for a in ranked if len(set(types_in(a))) < len(types_in(a))) for ranked in answers
    )
    assert ours < plain


def test_every_word_is_labelled_where_training_labels_all(found):
    answer = details(found, text := "please 12 Oak somewhere Oslo 10001 thanks")
    if "tags" in answer:
        assert "O" not in answer["tags"]
    else:
        assert " ".join(span["text"] for span in answer["entities"]) == text


@pytest.mark.parametrize(
    "text",
    [REPEATS, "to 10001 Oslo", "to 12 Oak", "***\n\nto Oslo Rome", "to 10001. To Rome 10002. To Lima 10003 " * 20],
)
def test_no_answer_breaks_a_hard_constraint(stated, text):
    answer = details(stated, text, n_best=4)
    plain = stated.predict([text.split() if isinstance(stated, Tagger) else text])[0]
    for types in map(types_in, [answer, {"tags": plain} if isinstance(stated, Tagger) else plain, *answer["n_best"]]):
        assert [kind for kind in types if kind in RULES] in (["city"], ["city", "zip"])
    assert len(answer["n_best"]) == 4


def test_probabilities_are_those_of_the_constrained_model():
    """They are the plain model's, over the answers that obey."""
    rows = [record(("to", None), *fields(seed)) for seed in range(24)]
    ours, plain = (
        EntityRecognizer(epochs=2, constraints=False, rules=r).fit(rows, calibrate=False) for r in (RULES, None)
    )
    readings = details(plain, text := "Oslo 10001 Rome", n_best=1000)["n_best"]
    kept = [a for a in readings if [kind for kind in types_in(a) if kind in RULES] in (["city"], ["city", "zip"])]
    total = sum(reading["probability"] for reading in kept)
    assert total < 0.9
    for span in details(ours, text)["entities"]:
        holding = (a for a in kept if any(other.items() <= span.items() for other in a["entities"]))
        assert span["probability"] == pytest.approx(sum(a["probability"] for a in holding) / total, abs=0.02)


def test_labels_to_keep_cannot_break_one():
    model = trained(EntityRecognizer, rules=RULES)
    with pytest.raises(InputError, match="keep break a hard constraint"):
        model.predict([record(("Oslo", "city"), ("Rome", "city"))], keep=True)


def test_a_text_too_short_for_its_fields_is_reported():
    model = trained(EntityRecognizer, rules={"city": {"at_least": 1}, "zip": {"at_least": 1}})
    with pytest.warns(InputWarning, match="no room"):
        assert [types_in(answer) for answer in model.predict(["Oslo", ""])] == [["city"], []]


def queries():
    trips = [record(("fly to", None), (city, "city"), intent="fly") for city in CITIES * 4]
    return trips + [record(("play", None), (street, "song"), intent="play") for street in STREETS * 4]


@pytest.mark.parametrize("inference", ["exact", "bp", "independent"])
def test_a_slot_belongs_only_to_its_intents(inference):
    rules = {"city": {"intents": ["fly"], "at_least": 1}, "song": {"intents": "play"}}
    model = IntentModel(epochs=3, inference=inference, rules=rules).fit(queries())
    assert "city belongs only to fly" in dict(model.describe()["constraints"]["weighted"])
    for answer in model.predict(["play to Oslo", "fly play Oak", "play Oak fly to Rome", "fly", "play"]):
        assert set(types_in(answer)) in ([{"city"}] if answer["intent"] == "fly" else [set(), {"song"}])


def test_a_name_that_recurs_keeps_its_type():
    pick, names = (
        random.Random(0),
        [a + b for a in ("Kar", "Mel", "Tor", "Vin", "Sal") for b in ("a", "on", "ek", "um")],
    )
    texts = []
    for name in names * 2:
        kind, before = pick.choice([("person", "Thanks to Mr"), ("place", "We flew into")])
        texts.append(record((before, None), (name, kind), (". They like", None), (name, kind), (".", None)))
    model = EntityRecognizer(epochs=5).fit(texts)
    assert "a name that recurs keeps its type" in dict(model.describe()["constraints"]["weighted"])
    answers = model.predict([f"{before} Zork . They like Zork ." for before in ("Thanks to Mr", "We flew into")], 0.1)
    assert list(map(types_in, answers)) == [["person"] * 2, ["place"] * 2]


def test_found_constraints_leave_a_longer_text_alone():
    rows = [record(("We fly to", None), (city, "city"), (".", None)) for city in CITIES * 5]
    model = EntityRecognizer(epochs=4).fit(rows)
    assert types_in(details(model, "We fly to Oslo . We fly to Rome . We fly to Lima .")) == ["city"] * 3
    model.fit_more([record(("We fly to", None), ("Oslo", "city"), ("or", None), ("Rome", "city"))])
    assert "constraints" not in model.describe()


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ("zip: {at_most: 1}\ncity: {at_most: 1, at_least: 2}", "rules.yml, line 2: city cannot occur at least 2"),
        ("zip: {after: city}\ncity: {after: street}\nstreet: {after: zip}", r"rules.yml, line \d: these contradict"),
        ("zip: {before: [zip]}", "line 1: these contradict each other: zip before zip"),
        ("zip: {after: [town]}", "line 1: no span of training has the type town"),
        ("zip: {intents: [visit]}", "line 1: .* only an intent model has intents"),
        ("zip: {before: [city]}", r'train.jsonl, line 1: .*"zip comes before city" \(.*rules.yml, line 1\).* 24 of 24'),
    ],
)
def test_contradictions_get_one_line_with_their_place(tmp_path, rules, cause):
    (tmp_path / "rules.yml").write_text(rules)
    (tmp_path / "train.jsonl").write_text("".join(json.dumps(record(*fields(seed))) + "\n" for seed in range(24)))
    with pytest.raises(InputError, match=cause):
        EntityRecognizer(rules=tmp_path / "rules.yml").fit(tmp_path / "train.jsonl")


def test_one_slip_among_many_texts_is_only_a_warning():
    rows = [record(*fields(seed)) for seed in range(60)] + [record(*fields(0), ("10001", "zip"))]
    with pytest.warns(InputWarning, match="broken by 1 of 61"):
        EntityRecognizer(epochs=1, rules=RULES).fit(rows, calibrate=False)


def test_fields_are_one_row_a_text(task, found, tmp_path):
    texts = ["12 Oak Oslo 10001", "=1+1 Elm Rome 10002"]
    lines = [text.replace(" ", "\n") + "\n" for text in texts] if task is Tagger else texts
    (tmp_path / "in.txt").write_text("\n".join(lines) + "\n")
    found.predict_file(tmp_path / "in.txt", tmp_path / "out.csv", fields=True)
    header, first, second = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["text", "city", "number", "street", "zip", *["intent"] * (task is IntentModel)]
    assert first[:5] == [texts[0], "Oslo", "12", "Oak", "10001"]
    assert second[0] == "'" + texts[1]
    assert not any(cell.startswith("=") for cell in second)


def test_evaluate_gives_the_share_of_records_that_are_wholly_right():
    gold = [record(*fields(seed)) for seed in range(4)]
    gold[0]["entities"].pop()
    assert trained(EntityRecognizer).evaluate(gold)["record_accuracy"] == 75

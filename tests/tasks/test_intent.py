import pytest

import plait
from plait.tasks import IntentModel

PLACES = ["Rome", "New York", "Oslo", "San Remo", "Lima", "Cape Town"]


def queries(places):
    """The slot's type shows only in a word too far away for its features, so only the intent can tell it."""
    for place in places:
        for opening, intent, slot in [("Drive", "go", "destination"), ("Weather", "forecast", "area")]:
            text = f"{opening} now please if you would for {place}?"
            yield {
                "text": text,
                "intent": intent,
                "slots": [{"type": slot, "start": text.index(place), "end": len(text) - 1}],
            }


@pytest.mark.parametrize(
    ("inference", "whole"), [("bp", 100), ("exact", 100), ("mean-field", 100), ("independent", 50)]
)
def test_the_intent_informs_the_slots(inference, whole):
    model, unseen = IntentModel(inference, epochs=10).fit(queries(PLACES)), list(queries(["Bern", "Los Angeles"]))
    report = model.evaluate(unseen)
    assert model.score([each | {"intent": "go"} for each in unseen]) <= 0.5
    assert report["intent_accuracy"] == 100
    assert report["joint_accuracy"] == whole


def test_records(tmp_path):
    IntentModel(epochs=10).fit(queries(PLACES)).save(tmp_path / "model")
    model, text = plait.load(tmp_path / "model"), " Drive now please if you would for  Los Angeles?"
    record, empty = model.predict([text, ""])
    assert (record["text"], record["intent"], record["tokens"][-2:]) == (text, "go", ["Angeles", "?"])
    assert record["tags"][-3:] == ["B-destination", "I-destination", "O"]
    [slot] = record["slots"]
    assert slot["text"] == text[slot["start"] : slot["end"]] == "Los Angeles"
    assert 0.5 < slot["probability"] <= min(record["tag_probabilities"][-3:-1]) <= 1
    assert 0.5 < record["intent_probability"] <= 1
    assert empty["tokens"] == empty["tags"] == empty["slots"] == []
    assert model.predict([text], tokenized=True)[0]["tokens"][-1] == "Angeles?"
    assert model.predict([text]) == [record]
    assert model.predict([""]) == [empty]


def test_queries_with_no_slots():
    model = IntentModel(epochs=5).fit([{"text": "hello", "intent": "greet"}, {"text": "bye", "intent": "leave"}])
    assert [(each["intent"], each["slots"]) for each in model.predict(["bye", "hello"])] == [
        ("leave", []),
        ("greet", []),
    ]

"""Labels that are unknown or one of several, in training and in prediction."""

import itertools

import numpy as np
import pytest
from corpora import clauses, hidden

import plait
from plait.data.marks import Marks
from plait.data.spans import SCHEMES, Span, write_tags
from plait.features.words import Batch
from plait.tasks import IntentModel, Tagger
from plait.tasks.labeller.constraints import LabelConstraints
from plait.tasks.labeller.tagset import Tagset

TRAIN, TEST = clauses(80), clauses(20, seed=1)


@pytest.mark.parametrize("name", SCHEMES)
def test_the_states_allowed_hold_every_tagging_that_fits(name):
    tagset = Tagset(["O", *(f"{role}-{kind}" for kind in "ab" for role in "BIES")], name)
    paths = plait.Chain(tagset.chain(np.zeros((1, 4, 9)), 0.0, np.array([4])).variables.scores, tagset.transition)
    paths = paths.top_k(200)[0][0]
    paths = paths[paths[:, 0] >= 0]
    written = tagset.tags(paths, np.full(len(paths), 4))
    for spans, hide in itertools.product([[Span(0, 3, "a")], [Span(1, 2, "a"), Span(2, 4, "b")]], range(16)):
        tags = ["?" if hide >> t & 1 else tag for t, tag in enumerate(write_tags(spans, 4, SCHEMES[name]))]
        scores = LabelConstraints.to_keep([tags], tagset, None).scores(Batch.among(np.array([4]), np.arange(1)))[0]
        allowed = scores[np.arange(4), paths].sum(axis=1) == 0
        fits = np.array([all(tag in ("?", own) for tag, own in zip(tags, each)) for each in written])
        # Where only a neighbour's type decides a prefix, an unknown neighbour leaves more open than it need.
        assert (allowed >= fits).all() if name in ("IOB1", "IOE1") and hide else (allowed == fits).all()


@pytest.mark.parametrize("targets", [[2], [3], [2, 3]])
def test_half_of_the_labels_are_enough(targets):
    model = Tagger(targets, 1, epochs=6).fit(hidden(TRAIN, 0.5), unknown="?")
    assert model.predict([[row[0] for row in TEST[0]]]) == Tagger(targets, 1).fit(TRAIN).predict(
        [[r[0] for r in TEST[0]]]
    )
    assert "?" not in str(model.describe()["targets"])


def test_sets_of_labels_meet():
    model = Tagger(epochs=20).fit([[("x", "A|B")], [("x", "B|C")], [("y", "A")], [("z", "C")]], either="|")
    assert model.predict([["x"]]) == [["B"]]
    assert Marks.for_keeping({"A|B", "_"}).options("A|B") == ("A|B",)


def test_kept_labels_move_their_neighbours():
    model = Tagger(3, 1, epochs=4).fit(TRAIN)
    rows = [["the", "_", "_"], ["dog", "_", "B-NP"], ["sees", "_", "I-NP|O"], ["cat", "_", "?"]]
    [record] = model.predict_details([rows], keep=True)
    assert record["tags"][1] == "B-NP"
    assert record["tags"][2] in ("I-NP", "O")
    assert record["tag_probabilities"][1] == 1
    with pytest.raises(plait.InputError, match="line 2: in column 3, 'B-NEW' is not a label"):
        model.predict([[["a", "_", "_"], ["b", "_", "B-NEW"]]], keep=True)


def test_labels_that_cannot_all_hold_are_refused():
    with pytest.raises(plait.InputError, match=r"line 3: .*no valid spans"):
        Tagger().fit([[("a", "B-X")], [("a", "O|B-X"), ("b", "I-Y")]], either="|")
    with pytest.raises(plait.InputError, match="every label is unknown"):
        Tagger().fit([[("a", "?")]], unknown="?")
    with pytest.warns(UserWarning, match="--unknown"):
        Tagger(3, 1, epochs=1).fit(hidden(TRAIN, 0.5))


def test_queries():
    records = [
        {"tokens": [verb, place], "tags": ["O", "?" if place == "Oslo" else f"B-{slot}"], "intent": intent}
        for place in ("Rome", "Oslo", "Lima")
        for verb, slot, intent in [("fly", "to", "go"), ("rain", "in", "?" if place == "Rome" else "weather")]
    ]
    model = IntentModel(epochs=20).fit(records, unknown="?")
    assert model.describe()["intents"] == ["go", "weather"]
    free, told, tagged, slotted = model.predict(
        [
            {"text": "fly Oslo"},
            {"text": "fly Oslo", "intent": "weather"},
            {"tokens": ["fly", "Oslo"], "tags": ["?", "O"]},
            {"text": "fly Oslo", "slots": [{"type": "in", "start": 0, "end": 3}]},
        ],
        keep=True,
    )
    assert (free["intent"], free["tags"]) == ("go", ["O", "B-to"])
    assert (told["intent"], told["intent_probability"]) == ("weather", 1)
    assert tagged["tags"][1] == "O"
    assert slotted["slots"][0] == {"type": "in", "start": 0, "end": 3, "text": "fly", "probability": 1}

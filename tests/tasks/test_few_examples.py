"""Intents from a few examples each."""

import numpy as np

import plait
from plait.features.templates import Templates
from plait.features.words import Words

FILLERS = ["please can you", "i would like to", "can you tell me how to", "i need to", "help me"]


def test_a_rare_word_outweighs_the_common_ones_around_it():
    """Each intent has its own favourite filler, and the test queries borrow another's."""
    verbs = np.random.default_rng(0).choice(list("abcdefghijklmnop"), (40, 7)).view("U7").ravel().tolist()
    train = [
        {"text": f"{FILLERS[(number + shift) % 5]} {verb}", "intent": str(number)}
        for number, verb in enumerate(verbs)
        for shift in (0, 0, 1)
    ]
    queries = [f"{FILLERS[(number + 2) % 5]} re{verb}ing" for number, verb in enumerate(verbs)]
    answers = plait.tasks.IntentModel().fit(train).predict(queries)
    assert [answer["intent"] for answer in answers] == list(map(str, range(40)))


def test_an_intent_s_name_is_an_example_of_it_but_none_of_its_words_is_taught_to_be_outside_a_slot():
    train = [
        {"text": "where is my money", "intent": "refund_status"},
        {"text": "put on jazz", "intent": "PlayMusic", "slots": [[7, 11, "genre"]]},
        {"text": "is it cold", "intent": "weather"},
    ]
    model = plait.tasks.IntentModel().fit(train)
    answers = model.predict(["any refund", "some music", "the weather", "put on music"])
    assert [answer["intent"] for answer in answers] == ["refund_status", "PlayMusic", "weather", "PlayMusic"]
    assert [slot["text"] for slot in answers[3]["slots"]] == ["music"]
    assert "grams4=refu" in dict(model.explain("refunds")[0]["reasons"])


def test_runs_of_characters_are_the_same_in_any_batch():
    templates = Templates(["word[0]", "grams3"])
    alone, among = (
        templates.hashes(Words([words], np.array([len(words)])))[0] for words in (["cat"], ["cat", "x" * 99])
    )
    assert len(set(alone)) == 4 and set(among) - {0} == set(alone)

from importlib.resources import files

import numpy as np
import pytest
from corpora import saved_model

import plait
from plait.features.words import Words
from plait.tasks.intent.scope import OutOfScopeDetector

OWN = ["How far is Sacramento from Lake Tahoe?", "Is there much traffic on Highway 17?"]
FOREIGN = [
    "Add this song to my running playlist please",
    "Transfer twenty euros into my savings account",
    "",
    "zzz qqq",
]


@pytest.fixture(scope="module")
def model():
    return plait.tasks.IntentModel(epochs=5).fit(files("plait.cli") / "map_queries.jsonl")


def test_foreign_queries_are_out_of_scope_at_an_adjustable_threshold(model, tmp_path):
    assert [each["in_scope"] for each in model.predict(OWN + FOREIGN)] == [True] * 2 + [False] * 4
    assert all(each["in_scope"] for each in model.predict(FOREIGN, threshold=0))
    assert model.predict(OWN[:1]) == model.predict(OWN + FOREIGN)[:1]
    model.save(tmp_path / "model")
    loaded = plait.load(tmp_path / "model")
    assert loaded.predict(OWN) == model.predict(OWN)
    loaded.threshold = 1.0
    loaded.save(tmp_path / "model")
    assert not any(each["in_scope"] for each in plait.load(tmp_path / "model").predict(OWN))


def test_going_on_widens_the_scope(model, tmp_path):
    model.save(tmp_path / "model")
    more = [{"text": f"{FOREIGN[0]} {each}", "intent": "music"} for each in "abcdefgh"]
    answers = plait.load(tmp_path / "model").fit_more(more).predict([*OWN, *FOREIGN[:2]])
    assert [each["in_scope"] for each in answers] == [True, True, True, False]


def test_the_threshold_is_the_share_of_new_queries_that_it_turns_away(rng):
    def sample(count):
        lengths, intents = rng.integers(1, 9, count), rng.integers(3, size=count)
        numbers = rng.zipf(1.5, lengths.sum()) + intents.repeat(lengths)
        return Words([["x" * (each % 300) for each in numbers]], lengths), numbers % 4 > 0, intents

    words, is_outside, intents = sample(2_000)
    scope = OutOfScopeDetector.fit(words, is_outside, np.eye(3, dtype=bool)[intents], None)
    shares = scope.typicality(*sample(2_000))
    assert [(shares < each).mean() for each in (0.03, 0.5)] == [
        pytest.approx(0.03, abs=0.015),
        pytest.approx(0.5, abs=0.05),
    ]


def test_a_model_of_format_1_does_not_say(tmp_path):
    model = plait.load(saved_model("intent-1", tmp_path))
    assert "in_scope" not in model.predict(["a"])[0]
    with pytest.raises(plait.InputError, match="train it again"):
        model.predict(["a"], threshold=0.1)


ASSISTANT = {
    "weather": "what's the weather like|what's the weather in Oslo|will it rain tomorrow|is it sunny today|"
    "what's the forecast for Friday|how cold is it outside|do I need an umbrella|what's the temperature|"
    "is it going to snow|how hot will it be in Rome",
    "music": "play some jazz|play the next song|turn the volume up|put on my playlist|skip this track|"
    "I want to hear Adele|pause the music|play something by Queen|shuffle my songs|stop the radio",
    "alarm": "set an alarm for seven|wake me up at six|cancel my alarm|set a timer for ten minutes|snooze the alarm|"
    "what alarms do I have|remind me at noon|delete the timer|wake me in an hour|turn off the alarm",
    "greeting": "hello|hi there|good morning|how are you|hey|good evening|nice to meet you|what's up|who are you|hi",
}


def test_new_words_and_function_words_are_no_evidence():
    train = [{"text": text, "intent": name} for name, texts in ASSISTANT.items() for text in texts.split("|")]
    model = plait.tasks.IntentModel().fit(train)
    foreign = [
        "what's the capital of Australia",
        "asdf qwer",
        "jjjjkkk",
        "how do I bake a cake",
        "who is the president",
    ]
    own = ["what's the weather in Lima", "is it raining", "play Nirvana", "set an alarm for eight", "how are you?"]
    assert [answer["in_scope"] for answer in model.predict(foreign + own)] == [False] * 5 + [True] * 5
    assert model.predict(foreign[:1])[0]["intent_probability"] < 0.8

"""A way of typing that training never had changes no answer, and `evaluate` scores what `predict` says."""

import itertools
import json
import unicodedata
from functools import partial

import pytest
from corpora import bitext, bracketed, clauses, columns, conllu, translations

import plait
from plait.errors import InputError
from plait.tasks import HMM, Aligner, ConstituencyParser, IntentModel, Parser, Tagger

decomposed = partial(unicodedata.normalize, "NFD")


def query(intent, pattern, **slots):
    text, spans = pattern.format(**slots), []
    for name, value in slots.items():
        spans.append({"type": name, "start": text.index(value), "end": text.index(value) + len(value)})
    return {"text": text, "intent": intent, "slots": spans}


ARTISTS, CITIES = ["adele", "björk", "the clash", "prince"], ["győr", "new york", "lyon", "santa barbara"]
QUERIES = [
    *(query("play", each, artist=name) for name in ARTISTS for each in ("play {artist}", "play {artist}'s hits")),
    *(query("weather", each, city=name) for name in CITIES for each in ("rain in {city}", "is {city} cold")),
    *(query("pay", "send {currency}{amount} now", currency=a, amount=b) for a in "$€" for b in ("20", "7", "150")),
    *(
        query("play", each, artist=name)
        for name in ("王菲", "周杰伦")
        for each in ("播放{artist}的歌", "我想听{artist}")
    ),
]


@pytest.fixture(scope="module")
def model():
    return IntentModel().fit(QUERIES * 2)


def reading(record):
    return record["intent"], [(each["start"], each["end"], each["type"]) for each in record["slots"]]


def test_slots_inside_words_are_found(model):
    assert list(map(reading, model.predict([each["text"] for each in QUERIES]))) == list(map(reading, QUERIES))
    assert model.evaluate(QUERIES)["f1"] == 100


@pytest.mark.parametrize(
    "typed", [*(f"{{}}{end}".format for end in ("?", ".", " ?!", "…", "🙂", " 👍🏽")), str.title, str.upper]
)
def test_punctuation_case_and_emoji_change_nothing(model, typed):
    texts = [*(each["text"] for each in QUERIES), "rain in oslo", "play me something"]
    for plain, other in zip(model.predict(texts), model.predict(map(typed, texts))):
        assert reading(other) == reading(plain)
        assert other["intent_probability"] == plain["intent_probability"]
        assert len(other["tags"]) == len(other["tokens"])


def test_offsets_count_the_characters_that_the_user_typed(model):
    [record] = model.predict([text := decomposed("🙂  «Rain in Győr»")])
    [slot] = record["slots"]
    assert (record["text"], slot["text"], text[slot["start"] : slot["end"]]) == (text, *[decomposed("Győr")] * 2)


def test_a_mark_that_ends_a_slot_in_training_is_kept():
    queries = [
        *QUERIES,
        *(query("weather", each, city="washington d.c.") for each in ("rain in {city}", "is {city} cold")),
    ]
    found = IntentModel().fit(queries * 2).predict(["Rain in Washington D.C.?", "Rain in Lyon."])
    assert [record["slots"][0]["text"] for record in found] == ["Washington D.C.", "Lyon"]


def test_a_slot_may_end_inside_a_word():
    queries = [query("go", "{city}ban", city=each) for each in ("budapest", "pécs")]
    assert IntentModel().fit(queries).evaluate(queries)["f1"] == 100


def test_evaluate_never_sees_the_gold_tokens(model):
    whole = {"tokens": ["play", "adele's", "hits"], "tags": ["O", "B-artist", "O"], "intent": "play"}
    assert reading(model.predict(["play adele's hits"])[0]) == ("play", [(5, 10, "artist")])
    assert model.evaluate([whole])["f1"] == 0


def test_given_tokens_stay_whole(model):
    [record] = model.predict(["play adele's hits ?"], tokenized=True)
    assert (record["tokens"], len(record["tags"])) == (["play", "adele's", "hits", "?"], 4)
    assert all(slot["text"] in record["tokens"] for slot in record["slots"])


def test_a_saved_model_keeps_its_tokenizer(model, tmp_path):
    model.save(tmp_path / "model")
    texts = ["PLAY ADELE'S HITS!", "send €20 now 🙂", "?", ""]
    assert plait.load(tmp_path / "model").predict(texts) == model.predict(texts)


def test_too_many_intents_are_refused_with_the_limit():
    with pytest.raises(InputError, match="2,001 different intents, and the limit is 2,000"):
        IntentModel().fit({"text": "a", "intent": str(number)} for number in range(2001))


@pytest.mark.parametrize("task", [Tagger, HMM])
def test_a_tagger_reads_past_marks_and_case_that_it_never_saw(task):
    fitted = task().fit([[[word, tag] for word, _, tag in rows[:-1]] for rows in clauses(60)])
    sentences = [[row[0] for row in rows[:-1]] for rows in clauses(10, seed=1)]
    plain = fitted.predict(sentences)
    assert fitted.predict([[*words, "?"] for words in sentences]) == [[*tags, "O"] for tags in plain]
    assert fitted.predict([[f"{word.upper()}🙂" for word in words] for words in sentences]) == plain


def accented(text):
    return text.replace("dog", "kőszívű").replace("sees", "néz")


CORPORA = {
    "tagger": (Tagger, columns(clauses(40)), {"probabilities": True}),
    "hmm": (HMM, columns(clauses(40)), {"probabilities": True}),
    "parser": (Parser, conllu(clauses(40)), {"probabilities": True}),
    "constituency": (ConstituencyParser, "\n".join(bracketed(clauses(40))), {}),
    "aligner": (Aligner, bitext(translations(40)), {}),
    "intent": (IntentModel, "\n".join(json.dumps(each, ensure_ascii=False) for each in QUERIES), {}),
}


@pytest.mark.parametrize("name", ["tagger", "hmm", "parser", "constituency", "aligner"])
def test_any_style_of_a_mark_gets_the_same_answers_in_its_own_characters(name, tmp_path):
    task, text, options = CORPORA[name]
    (tmp_path / "train").write_text(text := text.replace("dog", '"').replace("sees", "..."), "utf-8")
    fitted, outputs = task().fit(tmp_path / "train"), []
    for form in (text, text.replace('"', "«").replace("...", "…")):
        (tmp_path / "input").write_text(form, "utf-8")
        fitted.predict_file(tmp_path / "input", tmp_path / "output", **options)
        outputs.append((tmp_path / "output").read_text("utf-8"))
    assert outputs[1] == outputs[0].replace('"', "«").replace("...", "…")


@pytest.mark.parametrize("name", CORPORA)
def test_decomposed_text_gets_the_same_answers_in_its_own_characters(name, tmp_path):
    task, text, options = CORPORA[name]
    (tmp_path / "train").write_text(text := accented(text), "utf-8")
    fitted, outputs = task().fit(tmp_path / "train"), []
    for form in (text, decomposed(text)):
        (tmp_path / "input").write_text(form, "utf-8")
        fitted.predict_file(tmp_path / "input", tmp_path / "output", **options)
        outputs.append((tmp_path / "output").read_text("utf-8"))
    if name == "intent":
        # Offsets move with the characters.
        outputs = ["".join(itertools.filterfalse(str.isdigit, each)) for each in outputs]
    assert outputs[1] == decomposed(outputs[0])

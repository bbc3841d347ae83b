"""A few spans that overlap, are long or lie inside a word, among many plain ones, must come back from `predict`."""

import random
import re

import pytest
from corpora import news

import plait
from plait.data.spans import Span
from plait.data.tokens import by_kind
from plait.errors import InputWarning
from plait.tasks import EntityRecognizer, IntentModel
from plait.tasks.labeller.compounds import Compounds
from plait.tasks.labeller.layers import MOST_LAYERS, flat_part

pytestmark = pytest.mark.filterwarnings("error::plait.errors.InputWarning")

FILLER = "the goods shall be sent by ship or rail and paid for within a month unless both parties agree on other terms"


def marked(text, **pieces):
    """A record in which each type has the first place of its piece."""
    spans = [[text.index(piece), text.index(piece) + len(piece), kind] for kind, piece in pieces.items()]
    return {"text": text, "entities": spans}


def spans_of(found):
    return sorted([span["start"], span["end"], span["type"]] for span in found)


def assert_found(model, records):
    for record, answer in zip(records, model.predict([record["text"] for record in records])):
        assert spans_of(answer["entities"]) == sorted(record["entities"]), record["text"]


def prose(words, seed):
    return " ".join(random.Random(seed).choices(FILLER.split(), k=words))


def nested(city):
    return marked(f"She studied at University of {city} once.", ORG=f"University of {city}", LOC=city)


def crossing(city):
    return marked(f"Take the North {city} Express tonight.", LOC=f"North {city}", TRAIN=f"{city} Express")


def twice(country):
    return marked(f"They sued {country} again.", LOC=country, ORG=country)


def juice(fruit):
    return marked(f"Bitte einen {fruit}saft bringen.", FRUIT=fruit)


def clause(body):
    return marked(f"The contract says « {body} » and no more.", CLAUSE=body)


HARD = [
    *map(nested, ["Oslo", "Lima", "Pune"]),
    *map(crossing, ["Oslo", "Rome", "Kyoto"]),
    *map(twice, ["Wales", "Peru", "Chad"]),
    *map(juice, ["Apfel", "Orangen", "Trauben"]),
    marked("Der Hustensaft ist leer."),
]
LIKE = [nested("Quito"), crossing("Quito"), twice("Nepal"), juice("Birnen")]


@pytest.fixture(scope="module")
def recognizer():
    return EntityRecognizer().fit([*news(300), *HARD])


def test_entities_that_overlap_or_lie_in_a_word(recognizer, tmp_path):
    recognizer.save(tmp_path / "model")
    for model in (recognizer, plait.load(tmp_path / "model")):
        assert_found(model, [*HARD, *LIKE, *news(40, seed=1)])


def test_further_layers_are_parts_of_the_graph(recognizer):
    graph = recognizer.graph([nested("Oslo")["text"]])
    assert isinstance(graph["spans"], plait.SemiMarkov)
    states = plait.exact(graph).decode(graph["spans 2"])[0]
    assert [graph.labels["spans 2"][state] for state in states] == [*"OOOOO", "S-LOC", *"OO"]


def test_a_single_overlap_is_learnt_by_a_model_that_goes_on(tmp_path):
    EntityRecognizer(epochs=4).fit(news(100)).save(tmp_path / "model")
    more = [nested("Oslo"), juice("Apfel")]
    assert_found(plait.load(tmp_path / "model").fit_more(more * 3 + news(10), epochs=10), more)


def test_a_further_layer_that_goes_on_forgets_nothing(recognizer, tmp_path):
    recognizer.save(tmp_path / "model")
    assert_found(plait.load(tmp_path / "model").fit_more([nested("Bern"), *news(10, seed=3)]), HARD)


def test_an_encoder_has_further_layers_too():
    model = EntityRecognizer(encoder="bilstm", epochs=1).fit([*news(40), *HARD[:3]], news(3))
    assert [29, 33, "LOC"] in spans_of(model.predict([HARD[0]], threshold=0.1)[0]["entities"])


def test_a_tree_leaves_spans_that_cross_to_a_further_layer():
    model = EntityRecognizer(nested=True).fit([*news(60, nested=True), *HARD[:6]])
    assert isinstance(model.graph(["a b"])["spans"], plait.SpanTree)
    assert_found(model, HARD[:6])


@pytest.mark.parametrize(
    "body",
    [
        lambda seed: prose(150, seed),
        lambda seed: prose(450, seed),
        lambda seed: f"{prose(4, seed)}. The {prose(3, seed + 50)}",
        lambda seed: f"{prose(5, seed)}\n\n{prose(5, seed + 50)}",
    ],
    ids=["long", "longer than a passage", "two sentences", "blank line"],
)
def test_a_long_entity_costs_the_others_nothing(body, monkeypatch):
    model = EntityRecognizer().fit([*news(150), *(clause(body(seed)) for seed in range(3))])
    assert model.describe()["longest_entity"] == 8
    monkeypatch.setattr("plait.data.streaming._CHUNK", 5)
    assert_found(model, [*(clause(body(seed)) for seed in range(5)), *news(20, seed=1)])


@pytest.mark.parametrize("plain", [0, 150])
def test_one_long_entity(plain):
    record = clause(prose(150, 0))
    assert_found(EntityRecognizer().fit([*news(plain), record]), [record])


def test_too_many_layers_are_refused_at_once():
    record = {"text": "Oslo", "entities": [[0, 4, f"type {number}"] for number in range(MOST_LAYERS + 1)]}
    with pytest.raises(plait.InputError, match=f"text 1: .*the limit is {MOST_LAYERS} layers"):
        EntityRecognizer().fit([record])


def test_the_flat_part_is_flat_and_leaves_out_only_what_it_must(rng):
    for _ in range(200):
        starts, lengths, kinds = rng.integers([0, 1, 0], [12, 5, 3], (6, 3)).T.tolist()
        spans = {Span(start, start + length, str(kind)) for start, length, kind in zip(starts, lengths, kinds)}
        kept, rest = flat_part(spans)
        taken = [word for span in kept for word in range(span.start, span.end)]
        assert sorted([*kept, *rest]) == sorted(spans)
        assert len(taken) == len(set(taken))
        assert all(set(taken) & set(range(span.start, span.end)) for span in rest)


@pytest.mark.parametrize(
    ("training", "expected"),
    [
        ("[Apfel]saft Hustensaft", "APFEL|SAFT Birnen|saft Apfel|kuchen Hustensaft Saft Apfels"),
        ("[Soßen]rest [Kürbis]kern", "Soßen|rest SOSSEN|REST Ku\u0308rbis|kern"),
        ("[Peter]s das Haus als Glas", "Peter|s Annas Haus"),
        ("in [Osl]o today" + " to Oslo" * 9, "in Osl|o today , to Oslo"),
        ("Bio[apfel]saft", "Bio|apfel|saft"),
    ],
)
def test_where_words_are_cut(training, expected):
    text, found = re.sub(r"[][]", "", training), enumerate(re.finditer(r"\[.*?\]", training))
    spans = [Span(match.start() - 2 * number, match.end() - 2 * number - 2, "x") for number, match in found]
    compounds, new = Compounds().having_seen([(text, by_kind(text), spans)]), expected.replace("|", "")
    assert [new[start:end] for start, end in compounds.cut(new, by_kind(new))] == re.split("[ |]", expected)


def as_queries(records):
    return [record | {"intent": "tell"} for record in records]


def assert_filled(model, records):
    for record, answer in zip(records, model.predict([record["text"] for record in records])):
        assert spans_of(answer["slots"]) == sorted(record["entities"]), record["text"]


@pytest.fixture(scope="module")
def assistant():
    return IntentModel().fit(as_queries([*news(300), *HARD]))


def test_slots_that_overlap_or_lie_in_a_word(assistant, tmp_path):
    assistant.save(tmp_path / "model")
    for model in (assistant, plait.load(tmp_path / "model")):
        assert_filled(model, [*HARD, *LIKE])
    assert assistant.evaluate(as_queries(HARD))["joint_accuracy"] == 100


def test_tags_are_the_first_layer(assistant):
    [answer], graph = assistant.predict([text := nested("Oslo")["text"]]), assistant.graph([text])
    assert answer["tags"] == [*"OOO", "B-ORG", "I-ORG", "I-ORG", *"OO"]
    assert graph.labels["tags 2"][plait.exact(graph).decode(graph["tags 2"])[0, 5]] == "S-LOC"


def test_slots_that_overlap_are_kept_and_given_tokens_stay_whole(assistant):
    record = marked("Nobody came to town.", ORG="came to town", LOC="to town")
    assert spans_of(assistant.predict([record], keep=True)[0]["slots"]) == sorted(record["entities"])
    [answer] = assistant.predict(["Bitte einen Apfelsaft bringen ."], tokenized=True)
    assert answer["tokens"][2] == "Apfelsaft"
    assert all(slot["text"] in answer["tokens"] for slot in answer["slots"])


def test_slots_with_a_rare_mark_at_an_edge(monkeypatch):
    monkeypatch.setattr("plait.tasks.intent.tokenizer._OFTEN", 0.1)
    rare = [
        marked("posts about #rust today", TOPIC="#rust"),
        marked("books on c++", TOPIC="c++"),
        marked("courses on .net please", TOPIC=".net"),
        marked("play songs by ?", BAND="?"),
        marked("play songs by Wham!!", BAND="Wham!!"),
    ]
    model = IntentModel(epochs=10).fit(as_queries([*news(100), *rare * 2]))
    assert_filled(
        model, [*rare, marked("posts about #go today", TOPIC="#go"), marked("It rains in # Oslo?", LOC="Oslo")]
    )


CITIES = ["Oslo", "Rome", "Lima", "Pune", "Kyoto", "Quito"]
FROM, TO = '[{}]{{"entity": "city", "role": "from"}}', '[{}]{{"entity": "city", "role": "to"}}'
SIZE, TOPPING = '[{}]{{"entity": "size", "group": "{}"}}', '[{}]{{"entity": "topping", "group": "{}"}}'


def rasa_file(path, **lists):
    """Each of `lists` is named for its kind of item, and then for the item."""
    lines = ["nlu:"]
    for name, examples in lists.items():
        lines += [f"- {name.replace('_', ': ', 1)}", "  examples: |", *(f"    - {example}" for example in examples)]
    path.write_text("\n".join(lines))
    return path


def details(model, text):
    [answer] = model.predict([text])
    found = answer.get("slots", answer.get("entities"))
    return [(span["type"], span["value"], span.get("role"), span.get("group")) for span in found]


@pytest.mark.parametrize("task", [IntentModel, EntityRecognizer])
def test_values_roles_and_groups(task, tmp_path):
    pairs = list(zip(CITIES, CITIES[1:] + CITIES[:1]))
    orders = [("small", "ham", "large", "olives"), ("large", "olives", "small", "tuna"), ("big", "tuna", "big", "ham")]
    path = rasa_file(
        tmp_path / "nlu.yml",
        intent_fly=[
            *(f"fly from {FROM.format(a)} to {TO.format(b)}" for a, b in pairs),
            *(f"get me to {TO.format(a)} from {FROM.format(b)}" for a, b in pairs),
        ],
        intent_weather=[*(f"weather in [{city}](city)" for city in CITIES), "weather in [NYC](city:New York)"],
        intent_order=[
            f"a {SIZE.format(a, 1)} with {TOPPING.format(b, 1)} and a {SIZE.format(c, 2)} with {TOPPING.format(d, 2)}"
            for a, b, c, d in orders
        ],
        synonym_large=["big"],
    )
    task().fit(path).save(tmp_path / "model")
    model = plait.load(tmp_path / "model")
    assert details(model, "get me to Bern from NYC") == [
        ("city", "Bern", "to", None),
        ("city", "New York", "from", None),
    ]
    assert details(model, "weather in Rome") == [("city", "Rome", None, None)]
    assert details(model, "a big with olives and a small with ham") == [
        ("size", "large", None, "1"),
        ("topping", "olives", None, "1"),
        ("size", "small", None, "2"),
        ("topping", "ham", None, "2"),
    ]
    model.fit_more(rasa_file(tmp_path / "more.yml", intent_weather=["weather in [LA](city:Los Angeles)"]))
    assert details(model, "fly from LA to NYC") == [
        ("city", "Los Angeles", "from", None),
        ("city", "New York", "to", None),
    ]


def test_a_model_without_values_gives_none(assistant, recognizer):
    text = "It rains in Oslo!"
    for [span] in (assistant.predict([text])[0]["slots"], recognizer.predict([text])[0]["entities"]):
        assert span.keys() == {"type", "text", "start", "end", "probability"}


@pytest.mark.parametrize("task", [IntentModel, EntityRecognizer])
def test_lookups_and_regexes_tell_apart_what_nothing_else_can(task, tmp_path, rng):
    names = ["".join(rng.choice(list("abcdefghiklmnop"), 6)) for _ in range(64)]
    codes = [str(code) for code in rng.choice(range(10_000, 100_000), 32, replace=False)]
    kinds = {
        "band": names[:16],
        "dish": names[16:32],
        "odd": [code[:2] + "7" + code[3:] for code in codes[:16]],
        "even": [code[:2] + "4" + code[3:] for code in codes[16:]],
    }
    examples = {f"intent_{kind}": [f"find [{word}]({kind})" for word in words[:13]] for kind, words in kinds.items()}
    lexicon = {"lookup_band": kinds["band"], "lookup_dish": kinds["dish"], "regex_odd": [r"\b\d\d[13579]\d\d\b"]}
    task().fit(rasa_file(tmp_path / "nlu.yml", **examples, **lexicon)).save(tmp_path / "model")
    model = plait.load(tmp_path / "model")
    for kind, words in kinds.items():
        for answer in model.predict([f"find {word}" for word in words[13:]]):
            assert [span["type"] for span in answer.get("slots", answer.get("entities"))] == [kind]
            assert answer.get("intent", kind) == kind
    assert model.predict([""])[0]["text"] == ""
    model.fit_more(tmp_path / "nlu.yml", epochs=1)
    with pytest.warns(InputWarning, match="keeps its lists of names"):
        model.fit_more(rasa_file(tmp_path / "more.yml", **examples, lookup_band=["Abba"]), epochs=1)


def test_a_regex_that_backtracks_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr("plait.features.patterns.MOST_SECONDS", 0.05)
    model = IntentModel(epochs=1).fit(rasa_file(tmp_path / "nlu.yml", intent_hi=["hi"], regex_slow=["(a|aa)+$"]))
    with pytest.raises(plait.InputError, match=r"query 1: the regex .* takes over 0.05 s"):
        model.predict(["a" * 80 + "b"])
    with pytest.raises(plait.InputError, match="counted repeats"):
        IntentModel().fit(rasa_file(tmp_path / "nlu.yml", intent_hi=["hi"], regex_large=["(a{200}){200}"]))


def test_plain_text_is_cut_as_any_other(rng):
    for letters in rng.choice(list("ab19 .,:'-_$Z"), (300, 8)):
        text = "".join(letters)
        assert by_kind(text) == by_kind(text + "\n")

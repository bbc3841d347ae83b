"""A few spans that overlap, are long or lie inside a word, among many plain ones, must come back from `predict`."""

import random
import re

import pytest
from corpora import news

import plait
from plait.formats.spans import Span
from plait.formats.tokens import by_kind
from plait.tasks import EntityRecognizer
from plait.tasks.spans.compounds import Compounds
from plait.tasks.spans.layers import MOST_LAYERS, flat_part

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
    monkeypatch.setattr("plait.formats.streaming._CHUNK", 5)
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

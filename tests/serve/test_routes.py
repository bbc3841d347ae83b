import asyncio
import base64
import json
import threading

import pytest
from corpora import FIXTURES, saved_model
from fastapi.testclient import TestClient

import plait
from plait.serve import batcher
from plait.serve.app import make_app
from plait.serve.guard import MOST_BYTES
from plait.serve.models import ServedModel

NAMES = ["intent-3", "pipeline-2", "entities-2", "tagger-3", "parser-2", "aligner-2", "constituency-2", "hmm-2"]
QUERIES = (FIXTURES / "queries.txt").read_text("utf-8").splitlines()[:5]
STORY = "The dog saw a cat. It ran."
CONFIG = """<View><Header value="Mark"/><Text name="note" value="$source"/><Text name="body" value="$content"/>
<Labels name="ner" toName="body"><Label value="X"/></Labels><Choices name="kind" toName="body"/></View>"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {name: ServedModel(str(saved_model(name, folder)), plait.load) for name in NAMES}


def client_of(served, **how):
    return TestClient(make_app(list(served.values()), **how), "http://localhost:8000")


@pytest.fixture(scope="module")
def client(served):
    with client_of(served) as client:
        yield client


def as_json(value):
    return json.loads(json.dumps(value))


def test_answers_are_those_of_predict(client, served):
    wanted = as_json(served["intent-3"].model.predict(QUERIES))
    assert client.post("/predict", json={"texts": QUERIES}).json() == wanted
    assert client.post("/predict", json={"text": QUERIES[0]}).json() == wanted[0]
    assert client.post("/predict", json={"texts": []}).json() == []


def test_a_model_is_chosen_in_the_body_the_query_or_the_path(client, served):
    name, wanted = served["entities-2"].name, as_json(served["entities-2"].model.predict([STORY]))[0]
    assert client.post("/predict", json={"text": STORY, "model": name}).json() == wanted
    assert client.post(f"/predict?model={name}", json={"text": STORY}).json() == wanted
    assert client.post(f"/models/{name}/predict", json={"text": STORY}).json() == wanted
    assert client.post("/predict", json={"text": STORY, "model": "other"}).status_code == 404


@pytest.mark.parametrize(
    ("name", "body", "key"),
    [
        ("pipeline-2", {"texts": [STORY]}, "sentences"),
        ("hmm-2", {"inputs": [[["the", "DET"], ["dog", "NOUN"]]]}, "tags"),
        ("parser-2", {"inputs": [[{"form": "dogs", "upos": "NOUN"}, {"form": "ran", "upos": "VERB"}]]}, "heads"),
        ("constituency-2", {"inputs": [[["the", "DT"], ["dog", "NN"]]]}, "tree"),
        ("aligner-2", {"texts": ["the dog ||| le chien"]}, "links"),
    ],
)
def test_every_kind_of_task(client, served, name, body, key):
    reply = client.post("/predict", json=body | {"model": served[name].name})
    assert reply.status_code == 200, reply.text
    assert key in reply.json()[0]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "body",
    [
        *({"text": text} for text in ["", " \n", "\ud800", "\x00", "a " * 60_000]),
        *({"inputs": inputs} for inputs in [[None], [1], [[]], [{}], [[[]]], ["a", ["b"]], [{"text": 1}], [[1, 2]]]),
        *[{}, {"text": 1}, {"text": "a", "texts": []}, []],
    ],
    ids=lambda body: ascii(body)[:30],
)
def test_odd_input_gets_an_answer_or_one_line(client, served, name, body):
    headers = {"content-type": "application/json"}
    reply = client.post(f"/predict?model={served[name].name}", content=json.dumps(body), headers=headers)
    assert reply.status_code == 200 or (reply.status_code == 422 and "\n" not in reply.json()["error"]), reply.text


@pytest.mark.parametrize("name", NAMES)
def test_an_input_is_never_taken_for_the_name_of_a_file(client, served, name, tmp_path):
    (path := tmp_path / "private.txt").write_text("zebra\tzebra\n")
    for inputs in ([str(path)], [[str(path), str(path)]]):
        assert "zebra" not in client.post("/predict", json={"inputs": inputs, "model": served[name].name}).text


def test_a_parser_that_reads_tags_takes_no_plain_text(client, served):
    assert "UPOS" in client.post("/predict", json={"text": STORY, "model": served["parser-2"].name}).json()["error"]


def test_limits(client):
    assert client.post("/predict", json={"texts": ["a"] * 1_001}).status_code == 413
    assert client.post("/predict", json={"text": "a" * MOST_BYTES}).status_code == 413
    assert client.post("/predict", content=iter([b" " * MOST_BYTES, b"{}"])).status_code == 413


def test_other_hosts_and_origins_are_refused(client, served):
    def status(client, **headers):
        return client.post("/predict", json={"text": "a"}, headers=headers).status_code

    assert status(client, host="rebound.example") == 421
    assert status(client, host="127.0.0.1:8000") == status(client, host="[::1]:8000") == 200
    assert status(client_of(served, hosts=["Models.example"]), host="models.example:80") == 200
    assert status(client, origin="http://localhost:8000") == 200
    assert {status(client, origin=origin) for origin in ("http://site.example", "null", "http://localhost:9")} == {403}
    assert client.get("/process?data=a&tokenizer", headers={"sec-fetch-site": "cross-site"}).status_code == 403
    assert "access-control-allow-origin" not in client.options("/predict").headers


def test_a_token_in_each_client_s_way(served):
    client, body = client_of(served, token="sesame"), {"text": "a"}
    basic = f"Basic {base64.b64encode(b'anyone:sesame').decode()}"
    for header in ("Bearer sesame", basic):
        assert client.post("/predict", json=body, headers={"authorization": header}).status_code == 200
    assert client.post("/model/parse?token=sesame", json=body).status_code == 200
    assert client.post("/model/parse", json=body | {"token": "sesame"}).status_code == 200
    for header in ("", "Bearer sesam", "Basic !", "Bearer "):
        assert client.post("/predict", json=body, headers={"authorization": header}).status_code == 401
    assert client.post("/model/parse", json=body | {"token": None}).status_code == 401
    assert [client.get(path).status_code for path in ("/", "/metrics", "/models", "/health")] == [401, 401, 401, 200]


def test_rasa(client, served):
    [wanted] = served["intent-3"].model.predict(QUERIES[:1])
    answer = client.post("/model/parse", json={"token": None, "text": QUERIES[0], "message_id": "7"}).json()
    ranking = [intent for intent in answer["intent_ranking"] if intent["name"] != "nlu_fallback"]
    assert ranking[0] == {"name": wanted["intent"], "confidence": wanted["intent_probability"]}
    assert answer["intent"]["name"] == (wanted["intent"] if wanted["in_scope"] else "nlu_fallback")
    assert len(ranking) > 1
    assert sum(intent["confidence"] for intent in ranking) == pytest.approx(1, abs=0.01)
    assert [(entity["entity"], entity["start"], entity["end"], entity["value"]) for entity in answer["entities"]] == [
        (slot["type"], slot["start"], slot["end"], slot["text"]) for slot in wanted["slots"]
    ]


def test_udpipe(client, served):
    def rows(**form):
        result = client.post("/process", data=form).json()["result"]
        return [line.split("\t") for line in result.splitlines() if line[:1].isdigit()]

    pipeline = served["pipeline-2"]
    assert client.get("/models").json()["default_model"] == pipeline.name
    whole = {"data": STORY, "tokenizer": "", "tagger": "", "parser": ""}
    wanted = {"model": pipeline.name, "acknowledgements": [], "result": pipeline.model(STORY).to_conllu()}
    assert client.get("/process", params=whole).json() == client.post("/process", data=whole).json() == wanted
    assert client.post("/process", data=whole | {"data": ""}, files={"data": STORY.encode()}).json() == wanted
    assert {value for row in rows(data=STORY, tokenizer="") for value in row[2:8]} == {"_"}
    assert [row[1] for row in rows(data="The dog.\nIt\n", input="horizontal", tagger="")] == ["The", "dog.", "It"]
    assert [row[0] for row in rows(data="The\ndog\n\nIt\n", input="vertical")] == ["1", "2", "1"]
    parsed = rows(data="1\tdogs\tmine\tVERB\t_\t_\t_\t_\t_\t_\n\n" * 2, parser="")
    assert [row[:4] + row[6:7] for row in parsed] == [["1", "dogs", "mine", "VERB", "0"]] * 2
    for form in ({}, {"data": STORY}, whole | {"output": "epe"}, whole | {"tokenizer": "joint_with_parsing"}):
        assert client.post("/process", data=form).status_code == 400


def test_label_studio(client, served):
    version = client.post("/setup", json={"project": "1.2", "schema": CONFIG}).json()["model_version"]
    tasks = [{"id": number, "data": {"content": text, "source": "mail"}} for number, text in enumerate(QUERIES)]
    results = client.post("/predict", json={"tasks": tasks, "label_config": CONFIG, "params": {}}).json()["results"]
    for prediction, wanted in zip(results, served["intent-3"].model.predict(QUERIES), strict=True):
        *spans, choice = prediction["result"]
        assert prediction["model_version"] == version
        assert (choice["from_name"], choice["to_name"], choice["value"]) == (
            "kind",
            "body",
            {"choices": [wanted["intent"]]},
        )
        assert [(span["from_name"], span["value"]["text"]) for span in spans] == [
            ("ner", slot["text"]) for slot in wanted["slots"]
        ]
    for config in ("<View", "<View/>", '<!DOCTYPE a [<!ENTITY b "c">]><View/>', CONFIG.replace("$content", "$other")):
        assert client.post("/predict", json={"tasks": tasks, "label_config": config}).status_code == 422


def test_metrics_and_openapi_hold_no_text(client):
    client.post("/models/zebra/predict", json={"text": "zebra"}), client.get("/zebra")
    client.post("/predict", json={"text": "zebra"})
    metrics = client.get("/metrics").text
    assert 'plait_responses_total{route="/predict",status="200"}' in metrics
    assert "zebra" not in metrics
    assert {"/predict", "/health", "/model/parse", "/process"} <= client.get("/openapi.json").json()["paths"].keys()


def test_a_failure_is_logged_without_its_text(client, monkeypatch, caplog):
    def fail(doc):
        raise KeyError(doc.text)

    monkeypatch.setattr("plait.serve.app.record_of", fail)
    assert client.post("/predict", json={"text": "zebra"}).status_code == 500
    assert "KeyError" in caplog.text
    assert "zebra" not in caplog.text


def test_requests_share_a_batch_a_bad_one_fails_alone_and_the_queue_is_bounded(monkeypatch):
    monkeypatch.setattr(batcher, "MOST_WAITING", 4)
    sizes, may_go_on = [], threading.Event()

    def invert(numbers):
        may_go_on.wait(10)
        return [1 / number for number in numbers]

    async def run():
        queue = batcher.Batcher(sizes.append)
        requests = [asyncio.create_task(queue(invert, numbers, 1)) for numbers in ([1], [2, 4], [0], [5], [8])]
        await asyncio.sleep(0)
        requests[0].cancel()
        may_go_on.set()
        return await asyncio.gather(*requests[1:], return_exceptions=True)

    pair, bad, good, late = asyncio.run(run())
    assert (pair, good, sizes) == ([0.5, 0.25], [0.2], [5])
    assert isinstance(bad, ZeroDivisionError)
    assert isinstance(late, batcher.QueueFull)

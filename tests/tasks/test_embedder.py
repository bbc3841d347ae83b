import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import pytest
import test_every_task as every
from corpora import json_lines, write
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime.quantization import quantize_dynamic
from tiny_embedder import ALIKE, WIDTH, save_tiny_embedder, tiny_model

import plait
from plait.features.embedding.embedder import Embedder
from plait.features.words import Words
from plait.store import model_file
from plait.tasks import EntityRecognizer, IntentModel
from plait.tasks.parser.embedded import EmbeddedArcs
from plait.tasks.parser.sentences import Sentences

CITIES, WEATHER, MUSIC = ALIKE
FRAMES = ["{}", "{} now", "any {}", "{} then", "so {}", "a {}"]
QUERIES = [
    {"text": frame.format(word), "intent": intent}
    for intent, group in [("x", WEATHER), ("y", MUSIC)]
    for word in group[:2]
    for frame in FRAMES
]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """In 8 bits, so that its activations are scaled by the largest in a batch."""
    folder = Path(save_tiny_embedder(tmp_path_factory.mktemp("tiny")))
    quantize_dynamic(folder / "model.onnx", folder / "model_quantized.onnx")
    return str(folder)


@pytest.fixture(scope="module")
def intents(tiny):
    return IntentModel(embedder=tiny).fit(QUERIES)


class WithEmbedder:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def choose(cls, tiny):
        cls.settings = cls.settings | {"embedder": tiny}

    def test_the_embedder_has_learnt_and_explains(self, model, gold):
        assert model.describe()["embedder"] == model.embedder
        [doc, *_] = filter(None, model.read(gold, every.Options()))
        reasons = [
            reason for why in model.explanation(doc, every.Options(probabilities=True)) for reason in why["reasons"]
        ]
        assert any("the e" in name and weight for name, weight in reasons)

    # These have nothing to do with the scorer.
    test_it_writes_every_general_format_and_ranks = test_an_output_replaces_its_input_only_if_nothing_is_lost = None
    test_an_untrained_model_says_so = test_evaluate_scores_what_predict_writes = None


class TestTagger(WithEmbedder, every.TestTagger): ...


class TestEntities(WithEmbedder, every.TestEntities): ...


class TestIntent(WithEmbedder, every.TestIntent): ...


class TestParser(WithEmbedder, every.TestParser): ...


class TestPipeline(WithEmbedder, every.TestPipeline): ...


class TestConstituency(WithEmbedder, every.TestConstituency): ...


class TestAligner(WithEmbedder, every.TestAligner): ...


def test_new_words_get_the_intent_of_those_that_mean_the_same(intents):
    answers = intents.predict([*WEATHER[2:], *MUSIC[2:]])
    assert [(answer["intent"], answer["in_scope"]) for answer in answers] == [("x", True)] * 2 + [("y", True)] * 2
    assert not any(answer["in_scope"] for answer in intents.predict([*CITIES, "", "zzzq wvk"]))
    assert {"the embedder", "the nearest examples"} <= {name for name, _ in intents.explain("hail")[0]["reasons"]}


def test_new_words_get_the_type_of_those_that_mean_the_same(tiny):
    def record(word, kind):
        return {"text": f"we like {word} a lot", "entities": [[8, 8 + len(word), kind]]}

    train, new = (
        [record(word, kind) for kind, group in zip("ABC", ALIKE) for word in group[part]]
        for part in (slice(2), slice(2, 4))
    )
    assert EntityRecognizer(embedder=tiny).fit(4 * train).evaluate(new)["f1"] == 100
    assert EntityRecognizer().fit(4 * train).evaluate(new)["f1"] < 70


def test_going_on_learns_a_new_intent_and_its_scope(intents, tmp_path):
    intents.save(tmp_path / "model")
    more = [{"text": frame.format(word), "intent": "z"} for word in CITIES[:2] for frame in FRAMES]
    answers = plait.load(tmp_path / "model").fit_more(more).predict(["hanoi", "fog", "funk"])
    assert [(answer["intent"], answer["in_scope"]) for answer in answers] == [("z", True), ("x", True), ("y", True)]


@pytest.mark.parametrize("queries", [QUERIES[:1], QUERIES[::12], [*QUERIES[::6], {"text": "", "intent": "w"}]])
def test_the_least_data(tiny, queries):
    assert IntentModel(embedder=tiny).fit(queries).predict(["rain"])[0]["intent"] == "x"


def test_an_answer_does_not_depend_on_its_batch(intents):
    texts = ["hail", "any opera then", "", "rain or funk " * 40, "\x01", "河 fog"]
    assert intents.predict(texts) == [intents.predict([text])[0] for text in texts]


def test_a_long_text_goes_through_windows_that_overlap(tiny):
    embedder, words = Embedder.named(tiny), list(np.random.default_rng(0).choice(list("abcdefgh"), 75))
    assert len(embedder.layers) > 1
    whole, first, second, last = embedder([words, words[:30], words[15:45], words[45:]])
    assert whole.shape == (75, 2, WIDTH) and not np.array_equal(whole[:, 0], whole[:, 1])
    for part, wanted in [(whole[:23], first[:23]), (whole[23:38], second[8:23]), (whole[53:], last[8:])]:
        assert_array_equal(part, wanted)
    [[word]], [pieces] = embedder([["a-b"]]), embedder([["a", "-", "b"]])
    assert_allclose(word, pieces.mean(axis=0), atol=1e-2)


def test_training_embeds_each_sentence_once(tiny, monkeypatch):
    embedder, seen, embed = Embedder.named(tiny), [], Embedder._embed
    monkeypatch.setattr(Embedder, "_embed", lambda self, words: seen.append(words) or embed(self, words))
    IntentModel(embedder=embedder).fit(QUERIES, [*QUERIES[:3], {"text": "fog", "intent": "x"}])
    assert len(seen) == len(set(seen)) > len(QUERIES)


def test_the_gradient_of_arcs(tiny, rng):
    embedder, words = Embedder.named(tiny), Words([list("abcde")], np.array([2, 3]))
    scorer, batch = EmbeddedArcs.untrained(embedder, words), Sentences.for_encoder(words)
    batch.vectors, positions = scorer.vectors(embedder, words), np.array([[0, 0, 1, 1], [0, 2, 1, 3], [1, 1, 3, 2]])
    scorer.arcs.values[...], upstream = rng.normal(size=scorer.arcs.values.shape), rng.normal(size=4)
    traced = scorer.arc_scores(batch, positions)
    [(_, gradient)] = traced.pull_back(upstream)
    # The scores are linear in the weights.
    assert_allclose((gradient * scorer.arcs.values).sum(), traced.scores @ upstream, rtol=1e-4)


def test_the_file_needs_nothing_else_and_no_torch(tmp_path):
    folder = save_tiny_embedder(tmp_path / "tiny", save_as_external_data=True, location="data", size_threshold=0)
    (model := IntentModel(embedder=folder).fit(QUERIES)).save(tmp_path / "model")
    shutil.rmtree(folder)
    code = "import plait, sys; print(plait.load('model').predict(['fog'])[0]['intent'], 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split() == ["x", "False"]
    assert pickle.loads(pickle.dumps(model)).predict(["fog"]) == model.predict(["fog"])


def test_loading_reads_no_other_file(intents, tmp_path, monkeypatch):
    save_tiny_embedder(tmp_path, save_as_external_data=True, location="data", size_threshold=0)
    monkeypatch.chdir(tmp_path)
    saved = intents._saved()
    saved.settings["resources"]["embedder"]["layers"] = [onnx.load("model.onnx").graph.output[0].name]
    for content, cause in [(Path("model.onnx").read_bytes(), "another file"), (b"no model", "damaged")]:
        saved.arrays["resources/embedder/model"] = np.frombuffer(content, np.uint8)
        model_file.write("model", saved)
        with pytest.raises(plait.InputError, match=cause):
            plait.load("model")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "model.onnx").unlink(), "no ONNX file; make a folder"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer.json; make a folder"),
        (lambda folder: write(folder / "model.onnx", "version https://git-lfs"), "cannot serve as an embedder"),
        (lambda folder: write(folder / "tokenizer.json", "{"), "cannot serve as an embedder"),
        (lambda folder: save_tiny_embedder(folder, tiny_model(["pixel_values"])), "pixel_values; name a text encoder"),
        (lambda folder: save_tiny_embedder(folder, tiny_model(pooled=True)), "without pooling"),
        (lambda folder: save_tiny_embedder(folder, tiny_model(pieces=40)), "cannot serve as an embedder"),
    ],
)
def test_a_bad_folder_gets_one_line(spoil, cause, command, tmp_path):
    spoil(Path(save_tiny_embedder(tmp_path / "tiny")))
    write("train.jsonl", json_lines(QUERIES))
    message = command("train", "intent", "train.jsonl", "-o", "model", "--embedder", "tiny", fails=True)
    assert message.startswith("plait: tiny: ") and cause in message and not command.errors.strip()


class Refused(Exception):
    response = type("Response", (), {"status_code": 404})


@pytest.mark.parametrize(
    ("error", "remedy"), [(Refused, "check the embedder's name"), (ConnectionError, "connect, or")]
)
def test_a_failed_download_gets_one_line(error, remedy, monkeypatch):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(huggingface_hub, "list_repo_files", fail)
    with pytest.raises(plait.InputError, match=remedy):
        IntentModel(embedder="nobody/nothing").fit(QUERIES)


def test_only_one_model_is_downloaded(tiny, monkeypatch):
    asked = []
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _: ["onnx/model.onnx", "onnx/model_quantized.onnx"])
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda _, allow_patterns: asked.extend(allow_patterns) or tiny
    )
    assert Embedder.named("somebody/tiny").name == "somebody/tiny"
    assert [name for name in asked if name.endswith(".onnx")] == ["onnx/model_quantized.onnx"]


def test_a_missing_extra_is_named(tiny, intents, tmp_path, monkeypatch):
    intents.save(tmp_path / "model")
    monkeypatch.setattr("plait.errors.find_spec", lambda _: None)
    for use in (lambda: IntentModel(embedder=tiny).fit(QUERIES), lambda: plait.load(tmp_path / "model")):
        with pytest.raises(ImportError, match=r"plait\[embed\]"):
            use()


def test_the_command_says_what_an_embedder_would_gain(tiny, command):
    train = ["train", "intent", write("train.jsonl", json_lines(QUERIES)), "-o", "model"]
    command(*train)
    assert command.errors.count("--embedder") == 1
    command(*train, "--embedder", tiny)
    assert "--embedder" not in command.errors
    assert "cannot go with an encoder" in command(*train, "--embedder", tiny, "--encoder", "bilstm", fails=True)


def test_unlabelled_queries_teach_new_words(tiny, command):
    """Only the unlabelled queries have "qq", always beside music."""
    write(
        "more.txt",
        "".join(f"{frame.format(word)}\n" for word in ["funk qq", "opera qq", "fog", "hail"] for frame in FRAMES),
    )
    train = [record | {"text": record["text"].replace("then", "abcdefg")} for record in QUERIES]
    command(
        "train",
        "intent",
        write("train.jsonl", json_lines(train)),
        "-o",
        "model",
        "--embedder",
        tiny,
        "--unlabelled",
        "more.txt",
    )
    model, alone = plait.load("model"), IntentModel(embedder=tiny).fit(train)
    assert dict(model.explain("funk qq")[0]["reasons"])["word[0]=qq"] > 0
    assert "word[0]=qq" not in dict(alone.explain("funk qq")[0]["reasons"])
    assert_array_equal(model.prototypes.quantiles, alone.prototypes.quantiles)
    write("empty.txt", "\n")
    assert "no queries" in command(
        "train", "intent", "train.jsonl", "-o", "model", "--unlabelled", "empty.txt", fails=True
    )

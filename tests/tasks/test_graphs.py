"""Inference on `model.graph(x)` gives what `model.predict(x)` does, and such graphs join."""

from functools import partial

import numpy as np
import pytest
from corpora import FIXTURES, saved_model
from numpy.testing import assert_allclose, assert_array_equal

import plait
from plait.data.spans import read_spans
from plait.tasks.constituency.model import THRESHOLD
from plait.tasks.joint.graph import infer

SENTENCES = [["the", "dog", "sees", "a", "cat"], [], ["cat"], ["a", "bird", "likes"]]


def bp(graph, iterations):
    """As the task models run it."""
    return plait.belief_propagation(graph, iterations, tolerance=0.05)


@pytest.fixture
def load(tmp_path):
    def load(name):
        if any(each in name for each in ("encoder", "bilstm", "frozen")):
            pytest.importorskip("torch" if "bilstm" in name else "transformers")
        return plait.load(saved_model(f"{name}-1", tmp_path))

    return load


def labelled(graph, result, name):
    return [[graph.labels[name][k] for k in row if k >= 0] for row in result.decode(graph[name])]


@pytest.mark.parametrize("name", ["hmm", "states", "encoder"])
def test_one_chain(load, name):
    model = load(name)
    for inputs in (SENTENCES, FIXTURES / "columns.txt"):
        graph = model.graph(inputs)
        assert labelled(graph, plait.exact_map(graph), "tags") == model.predict(inputs)


def test_several_targets_have_a_part_each(load):
    model = load("tagger")
    graph = model.graph(SENTENCES)
    assert list(graph.parts) == list(model.describe()["targets"]) == ["column 2", "column 3"]
    found = zip(*(labelled(graph, bp(graph, 2), name) for name in graph.parts), model.predict(SENTENCES), strict=True)
    for tags, spans, predicted in found:
        assert tags == [each[0] for each in predicted]
        assert read_spans(spans) == read_spans([each[1] for each in predicted])
    with pytest.raises(KeyError, match="'column 2', 'column 3'"):
        graph["tags"]


@pytest.mark.parametrize("task", ["Tagger", "HMM"])
def test_a_skipped_token_keeps_its_place(task):
    model = getattr(plait.tasks, task)().fit([[("the", "D"), ("dog", "N"), ("runs", "V")]])
    graph = model.graph([["🙂", "the", "🙂", "dog", "runs"], ["🙂"], ["dog"]])
    assert graph.labels == {"tags": ["D", "N", "V"]}
    assert plait.exact_map(graph).decode(graph["tags"]).tolist() == [[-1, 0, -1, 1, 2], [-1] * 5, [1, -1, -1, -1, -1]]
    assert model.graph([["🙂"]])["tags"].mask.tolist() == [[False]]


@pytest.mark.parametrize("name", ["intent", "frozen-intent"])
def test_intents(load, name):
    model, texts = load(name), list(map(" ".join, SENTENCES))
    graph, predicted = model.graph(texts), model.predict(texts)
    q = bp(graph, 2)
    assert [graph.labels["intent"][k] for k in q.decode(graph["intent"])] == [each["intent"] for each in predicted]
    assert_allclose(q.marginals(graph["intent"]).max(axis=1), [each["intent_probability"] for each in predicted], 1e-3)
    assert list(map(read_spans, labelled(graph, q, "tags"))) == [read_spans(each["tags"]) for each in predicted]


def test_a_query_has_a_variable_for_each_token():
    record = {"intent": "go", "tokens": ["to", "new", "york", "now"], "tags": ["O", "B-TO", "I-TO", "O"]}
    model = plait.tasks.IntentModel(epochs=9).fit([record])
    graph = model.graph(["🙂 to new-york now ?"], tokenized=True)
    states = bp(graph, 2).decode(graph["tags"])[0]
    assert [graph.labels["tags"][k] if k >= 0 else None for k in states] == [None, "O", "B-TO", "O", None]


@pytest.mark.filterwarnings("ignore:.*which the model reads")
@pytest.mark.parametrize("name", ["parser", "first-order", "bilstm-parser"])
def test_dependencies(load, name):
    model = load(name)
    for inputs in (SENTENCES, FIXTURES / "trees.conllu"):
        graph = model.graph(inputs)
        q, tree = bp(graph, 3), graph["tree"]
        for heads, marginals, parse in zip(q.decode(tree), q.marginals(tree), model.predict(inputs), strict=True):
            assert heads[heads >= 0].tolist() == parse.heads
            of_arcs = np.minimum(marginals[parse.heads, range(1, len(parse.heads) + 1)], 1 - 1e-9)
            assert_allclose(model.calibrations["arcs"](of_arcs), parse.probabilities, atol=1e-4)


def assert_same_phrases(graph, q, name, parser, trees):
    marginals = q.marginals(graph[name])
    for nodes, tree in zip(parser.labels.decode(marginals, graph[name].lengths, THRESHOLD), trees, strict=True):
        assert [each[:3] for each in nodes] == [each[:3] for each in tree.nodes]
    for own, tree in zip(marginals, trees):
        for first, last, phrase, probability in tree.nodes:
            holds = [phrase in label.split() for label in graph.labels[name]]
            assert own[first, last, holds].sum() == pytest.approx(probability, abs=1e-4)


def test_constituents(load):
    model = load("constituency")
    for inputs in (FIXTURES / "trees.ptb", [[], [("a", "DET"), ("dog", "NOUN")]]):
        graph = model.graph(inputs)
        assert_same_phrases(graph, plait.exact(graph), "spans", model, model.predict(inputs))


@pytest.mark.parametrize("name", ["aligner", "text-aligner", "encoder-aligner"])
def test_links(load, name):
    model = load(name)
    pairs = [(each.source, each.target) for each in model.predict(FIXTURES / "bitext.tsv")]
    pairs.insert(1, (["alone"], []))
    graph = model.graph(pairs)
    q = (partial(bp, iterations=3) if name == "aligner" else plait.exact)(graph)
    for marginals, alignment in zip(q.marginals(graph["links"]), model.predict(pairs), strict=True):
        assert_allclose(marginals[*map(slice, alignment.marginals.shape)], alignment.marginals, atol=1e-4)
        assert list(map(tuple, np.argwhere(marginals > model.threshold))) == alignment.links


def test_the_joint_model(load):
    model, path = load("joint"), FIXTURES / "parallel.tsv"
    graph, parses = model.graph(path), model.predict(path)
    q = infer(graph)
    for side, name in enumerate(["source", "target"]):
        assert_same_phrases(graph, q, name, model.parsers[side], [each[side] for each in parses])
    links = [list(map(tuple, np.argwhere(each == 1))) for each in q.decode(graph["links"], 0.3)]
    assert links == [each.links for each in parses]


@pytest.mark.parametrize("name", ["hmm", "intent", "parser", "constituency", "aligner", "joint"])
def test_no_words_or_no_training(load, name):
    model = load(name)
    with pytest.raises(plait.InputError, match="no words"):
        model.graph([])
    with pytest.raises(ValueError, match="not trained"):
        type(model)().graph([])


def test_graphs_join_with_their_evidence_and_names(load):
    path = FIXTURES / "trees.conllu"
    parser = load("first-order")
    words = [each.words for each in parser.predict(path)]
    g, t = parser.graph(path), load("hmm").graph(words)
    tags, arcs = t["tags"], g["tree"].variables
    t = t.observe(tags[:, 0], [1] * len(words))
    joined = plait.FactorGraph(g, t, g, g["tree"])
    assert (joined.parts, joined.labels) == ({"tree": g["tree"], "tags": tags}, t.labels)
    assert_allclose(plait.exact(joined).log_partition, plait.exact(g).log_partition + plait.exact(t).log_partition)

    ban = plait.AllOn(-np.inf, arcs[:, 2, 1], tags[:, 0].equals(1))
    assert plait.exact(g).marginals(arcs[:, 2, 1]).max() > 0.1
    assert_array_equal(plait.belief_propagation(plait.FactorGraph(joined, ban)).marginals(arcs[:, 2, 1]), 0)


def test_a_join_takes_the_evidence_of_all_and_drops_a_name_that_clashes(load):
    model = load("hmm")
    first, second = (model.graph(SENTENCES[:1]) for _ in "12")
    tags = first["tags"]
    joined = plait.FactorGraph(first.observe(tags[:, 0], [2]), first.observe(tags[:, 1], [0]), second)
    assert plait.exact(joined).decode(tags)[0, :2].tolist() == [2, 0]
    assert (joined.parts, joined.labels) == ({}, {})
    with pytest.raises(ValueError, match="batch size"):
        plait.FactorGraph(first, model.graph(SENTENCES))

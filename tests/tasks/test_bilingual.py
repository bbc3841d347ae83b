import json
from pathlib import Path

import numpy as np
import pytest
from corpora import parallel_treebank, write

import plait
from plait.tasks import BilingualParser


def files(folder, name, *arguments, **named):
    texts = parallel_treebank(*arguments, **named)
    return [write(folder / f"{name}.{kind}", text) for kind, text in zip(("source", "target", "links"), texts)]


@pytest.fixture(scope="module")
def test(tmp_path_factory):
    return files(tmp_path_factory.mktemp("test"), "test", 15, seed=1)


@pytest.fixture(scope="module")
def english(test):
    return plait.tasks.Parser(1, epochs=2).fit(files(test[0].parent, "english", 40, seed=2)[0])


@pytest.fixture(scope="module")
def model(english, test):
    source, target, links = files(test[0].parent, "train", 24)
    return BilingualParser().fit(source, target_text=target, links=links, source_parser=english)


def test_it_parses_and_aligns(model, test):
    report = model.evaluate(*test)
    assert min(report["uas"], report["las"], report["links_f1"]) > 95
    assert max(report["calibration_error"], report["links"]["calibration_error"]) < 5


def test_the_targets_own_trees_are_not_read(model, test, tmp_path):
    bare = files(tmp_path, "bare", 15, seed=1, trees=slice(0))[1]
    for one, other in zip(model.predict(test[0], test[1]), model.predict(test[0], bare), strict=True):
        assert one.target.probabilities == other.target.probabilities


def test_its_graph_lets_a_source_tree_move_the_target(model, test):
    graph = model.graph(*test[:2])
    flat = np.where(np.arange(graph["source"].variables.shape[1]) == 1, 0, np.ones((graph.items, 1), int))
    before, after = (plait.belief_propagation(each, 3) for each in (graph, graph.observe(graph["source"], flat)))
    assert np.abs(before.marginals(graph["target"]) - after.marginals(graph["target"])).max() > 1e-6


def test_with_no_trees_it_learns_the_targets_order_by_projection(english, test, tmp_path):
    source, target, _ = files(tmp_path, "text", 60, trees=slice(0))
    taught = BilingualParser().fit(source, target_text=target, source_parser=english).target_parser
    assert taught.evaluate(test[1])["uas"] > 90 > english.evaluate(test[1])["uas"]


@pytest.mark.parametrize("inference", ["mean-field", "independent"])
def test_the_commands(command, test, inference):
    source, target, links = files(Path(), "train", 9, trees=slice(4))
    dev = "--dev", test[0], "--dev-target-text", test[1]
    command(
        "train",
        "bilingual",
        source,
        "--target-text",
        target,
        "--links",
        links,
        *dev,
        "--inference",
        inference,
        "-o",
        "m",
    )
    command("predict", "m", test[0], "--target-text", test[1], "--links-out", "links", "-o", "out.conllu")
    report = json.loads(command("evaluate", "m", test[0], "--target-text", test[1], "--links", test[2], "--json"))
    assert report["las"] == plait.score(test[1], "out.conllu")["las"]
    assert report["links_f1"] == pytest.approx(plait.score(test[2], "links")["f1"])
    command("export", "m", "-o", "parser")
    assert plait.load("parser").evaluate(test[1])["uas"] > 70


def test_bad_input_gets_one_line(command, test):
    source, target, _ = files(Path(), "short", 3)
    train = "train", "bilingual", source, "-o", "m", "--target-text"
    assert "test.target, line" in command(*train, test[1], fails=True)
    assert "out of range" in command(*train, target, "--links", write("far", "0-0\n0-99\n\n"), fails=True)
    assert "2 lines of links" in command(*train, target, "--links", write("few", "0-0\n0-1\n"), fails=True)
    assert "--target-text" in command(*train[:-1], fails=True)


def test_given_heads_are_kept_even_if_they_cross(model):
    source = [{"form": form, "upos": "NOUN"} for form in "abcd"]
    target = [word | given for word, given in zip(source, [{"head": 3, "deprel": "own"}, {"head": 4}, {}, {}])]
    [(parse, _, _)] = model.predict([source], [target], keep=True)
    assert (parse.heads[:2], parse.labels[0], parse.probabilities[:2]) == ([3, 4], "own", [1, 1])
    assert parse.heads.count(0) == 1
    assert parse.labels[1] != "_"


def test_an_explanation_parts_the_parser_from_the_translation(model, test):
    [(parse, _, _), *_] = model.predict(*test[:2])
    source, target = (plait.read(path)[0] for path in test[:2])
    explanations = model.explain(source, [target])
    assert [explanation["word"] for explanation in explanations] == parse.words
    assert all(len(explanation["reasons"]) == 2 for explanation in explanations)
    assert all(f"({head})" in told["label"] for head, told in zip(parse.heads, explanations) if head)


def test_it_goes_on_from_pairs_with_no_target_trees(model, test, tmp_path):
    model.save(tmp_path / "model")
    source, target, _ = files(tmp_path, "text", 6, seed=3, trees=slice(0))
    further = plait.load(tmp_path / "model").fit_more(source, target_text=target)
    assert further.target_parser.examples == model.target_parser.examples + 6
    assert further.evaluate(*test)["las"] > 95

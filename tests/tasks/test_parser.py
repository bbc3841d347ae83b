import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
from corpora import clauses, conllu

import plait
from plait.errors import InputWarning
from plait.tasks import Parser


def treebank(count, seed=0):
    """Sentences of words as mappings."""
    blocks = conllu(clauses(count, seed)).strip().split("\n\n")
    rows = [[line.split("\t") for line in block.splitlines()[1:]] for block in blocks]
    return [[{"form": r[1], "upos": r[3], "head": int(r[6]), "deprel": r[7]} for r in each] for each in rows]


def with_heads(sentence, heads):
    return [{**word, "head": head, "deprel": None} for word, head in zip(sentence, heads)]


def is_tree(heads):
    tree = plait.DependencyTree(np.zeros((1, len(heads) + 1, len(heads) + 1)))
    return tree.log_prob([[-1, *heads]])[0] > -np.inf


TRAIN, TEST = treebank(60), treebank(10, seed=1)


@pytest.fixture(scope="module", params=itertools.product([1, 2], [False, True]), ids=str)
def parser(request):
    return Parser(*request.param, epochs=3).fit(TRAIN)


@pytest.mark.parametrize("decode", ["min-risk", "map", "dual"])
def test_learns_the_grammar(parser, decode):
    assert parser.evaluate(TEST, decode)["las"] == 100
    for parse, gold in zip(parser.predict(TEST, decode), TEST):
        assert parse.labels == [word["deprel"] for word in gold]
        assert all(0.5 < each <= 1 for each in parse.probabilities)


@pytest.mark.parametrize("decode", ["min-risk", "map", "dual"])
def test_nonsense_gets_one_tree_with_one_root(parser, decode, rng):
    tags = ["VERB", "NOUN", "DET", "unseen"]
    sentences = [[{"form": "x", "upos": rng.choice(tags)} for _ in range(length)] for length in (0, 1, 2, 9, 60)]
    for parse, sentence in zip(parser.predict(sentences, decode), sentences):
        assert len(parse.heads) == len(sentence)
        assert is_tree(parse.heads)
        assert [label == "root" for label in parse.labels] == [head == 0 for head in parse.heads]


def test_given_arcs_are_kept_even_if_they_cross(parser):
    sentence = next(each for each in TEST if len(each) >= 6)
    given = with_heads(sentence, [3, 4, *[None] * len(sentence)])
    given[0]["deprel"] = "mine"
    (parse,) = parser.predict([given], keep=True)
    assert (parse.heads[:2], parse.labels[0]) == ([3, 4], "mine")
    assert parse.probabilities[:2] == pytest.approx([1, 1])
    assert is_tree(parse.heads)
    assert parser.predict([given]) == parser.predict([sentence])


def test_two_given_roots_are_refused(parser):
    with pytest.raises(plait.InputError, match="line 2: a second word with HEAD 0"):
        parser.predict([with_heads(TEST[0], [0, 0])], keep=True)


def test_saving_batching_and_threads_change_nothing(parser, tmp_path, on_threads):
    parser.save(tmp_path / "model")
    loaded = plait.load(tmp_path / "model")
    assert loaded.describe() == parser.describe()
    assert on_threads(3, lambda: loaded.predict(TEST)) == [parser.predict([each])[0] for each in TEST]


@pytest.mark.parametrize("order", [1, 2])
def test_trains_on_trees_with_missing_heads(order, rng):
    partial = [[word if rng.random() < 0.5 else {**word, "head": None} for word in each] for each in TRAIN]
    assert Parser(order, epochs=4).fit(partial).evaluate(TEST)["las"] > 95


def test_the_treebank_decides_on_projectivity():
    crossing = with_heads(next(each for each in TRAIN if len(each) == 4), [3, 4, 0, 3])
    assert not Parser(1, epochs=1).fit([*TRAIN[:5], crossing]).is_projective
    with pytest.warns(InputWarning, match="1 of 61 training trees have crossing arcs"):
        assert Parser(1, epochs=1).fit([*TRAIN, crossing]).is_projective


def test_missing_tags_are_pointed_out(parser):
    with pytest.warns(InputWarning, match="has no UPOS"):
        parser.predict([["the", "dog"]])


def test_words_stay_text_in_a_drawing(parser):
    (parse,) = parser.predict([[{"form": "<b>&", "upos": "NOUN"}, {"form": "\x1b", "upos": "VERB"}]])
    assert {"<b>&", r"\x1b", "nsubj"} <= set(ElementTree.fromstring(parse._repr_svg_()).itertext())

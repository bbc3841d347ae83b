"""What the two parsers and the pipeline offer beside one best answer."""

import csv
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from corpora import bracketed, clauses, conllu, treebank, write

import plait
from plait.errors import InputWarning
from plait.tasks import ConstituencyParser, Parser, Pipeline
from plait.tasks.calibration import Calibration

TAGGED = [("the", "DET"), ("dog", "NOUN"), ("sees", "VERB"), ("cat", "NOUN")]
WORDS = [{"form": form, "upos": upos} for form, upos in TAGGED]
UNSURE = {"epochs": 1, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("trees")


@pytest.fixture(scope="module")
def parser(folder):
    return Parser(**UNSURE).fit(write(folder / "few.conllu", conllu(clauses(3))))


@pytest.fixture(scope="module")
def bracketer():
    return ConstituencyParser(epochs=2, learning_rate=0.02).fit(bracketed(clauses(12)))


@pytest.fixture(scope="module")
def pipeline(folder):
    return Pipeline(epochs=1).fit(write(folder / "train.conllu", treebank(18)))


def test_the_likeliest_constituent_trees_add_up_to_each_phrase(bracketer):
    [record] = bracketer.predict_details([TAGGED[:2]], n_best=1_000)
    shares = [tree["probability"] for tree in record["n_best"]]
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(1, abs=0.02)
    assert len({tree["tree"] for tree in record["n_best"]}) == len(shares) > 10
    [longer], graph = bracketer.predict_details([TAGGED], n_best=3), bracketer.graph([TAGGED])
    drawn = [str(bracketer.labels.nodes(grid)) for grid in graph["spans"].sample(20_000, seed=1)[0]]
    commonest = np.unique(drawn, return_counts=True)[1].max() / len(drawn)
    assert longer["n_best"][0]["probability"] == pytest.approx(commonest, abs=0.01)


def test_given_brackets_are_kept_and_the_rest_is_parsed_around_them(bracketer):
    given = "(ROOT (DET the) ({} (NOUN dog) (VERB sees)) (NOUN cat))"
    labels = ["NP", "MINE", "?", "VP|S"]
    for label, tree in zip(labels, bracketer.predict(map(given.format, labels), keep=True)):
        [node, *_] = (node for node in tree.nodes if node[:2] == (1, 2))
        assert node.label in (bracketer.labels.phrases if label == "?" else label.split("|"))
        assert node.probability == 1 or label not in ("NP", "MINE")
        assert not {(0, 1), (2, 3)} & {node[:2] for node in tree.nodes}
    assert bracketer.predict([given.format("MINE")])[0].nodes == bracketer.predict([TAGGED])[0].nodes


@pytest.mark.parametrize(
    ("task", "text", "label", "partial"),
    [
        (Parser, conllu, "\tobj\t", "\tobj|det\t"),
        (Parser, conllu, "\t0\troot", "\t?\t?"),
        (ConstituencyParser, lambda sentences: "\n".join(bracketed(sentences)), "(VP", "(?"),
        (ConstituencyParser, lambda sentences: "\n".join(bracketed(sentences)), "(VP", "(S|VP"),
    ],
)
def test_partial_labels_are_summed_over(task, text, label, partial, tmp_path):
    train = write(tmp_path / "train", text(clauses(60)).replace(label, partial, 15))
    model = task(epochs=4).fit(train, unknown="?", either="|")
    assert not re.search(r"[?|]", "".join(model.describe()["labels"]))
    assert model.score(write(tmp_path / "test", text(clauses(10, 1)))) > 0.95


def test_the_pipeline_sums_over_what_is_marked_unknown(tmp_path):
    text = treebank(40).replace("\tNOUN\t", "\t?\t", 10).replace("\t0\troot", "\t?\t?", 10)
    model = Pipeline(epochs=2).fit(write(tmp_path / "train", text), unknown="?")
    assert "?" not in [*model.describe()["upos"], *model.describe()["labels"]]
    assert model.score(write(tmp_path / "test", treebank(10, 1))) > 0.95


def test_a_kept_relation_may_be_one_of_several(parser):
    given = [WORDS[0] | {"head": 2, "deprel": "obj|nsubj"}, WORDS[1] | {"head": "?", "deprel": "mine"}, *WORDS[2:]]
    [parse] = parser.predict([given], keep=True, n_best=2)
    for tree in (vars(parse), *parse.n_best):
        assert tree["heads"][0] == 2 and tree["labels"][0] in ("obj", "nsubj") and tree["labels"][1] != "mine"


def test_the_pipeline_lists_its_likeliest_trees(pipeline):
    first, _ = pipeline.predict_details(["The fish walked du cat. The dog looked."], n_best=3)
    assert first["n_best"][0]["heads"] == [word["head"] for word in first["words"]]
    assert 0.5 < sum(tree["probability"] for tree in first["n_best"]) <= 1.001


def test_the_reasons_for_an_arc_and_for_a_phrase_sum_to_their_log_odds(parser, bracketer):
    [parse], of_words, of_phrases = parser.predict([WORDS]), parser.explain(WORDS), bracketer.explain(TAGGED)
    assert [why["probability"] for why in of_words[::2]] == pytest.approx(parse.probabilities, abs=1e-4)
    assert [why["label"] for why in of_words[1::2]] == parse.labels
    assert "h.tag=NOUN d.tag=DET x.dir=0" in dict(of_words[0]["reasons"])
    assert (of_phrases[0]["word"], of_phrases[0]["label"]) == ("the dog", "NP")
    for why in [*of_words, *of_phrases]:
        if why["rival_probability"] > 0.01:
            odds = why["probability"] / why["rival_probability"]
            assert sum(gap for _, gap in why["reasons"]) == pytest.approx(math.log(odds), abs=0.06)


def test_the_pipeline_explains_each_word_of_a_text(pipeline):
    words, explanations = (
        pipeline("The dog walked. The cat looked.").words,
        pipeline.explain("The dog walked. The cat looked."),
    )
    assert [why["label"].split()[0] for why in explanations[::3]] == [word.upos for word in words]
    assert [why["label"] for why in explanations[2::3]] == [word.deprel for word in words]
    assert any("word[0]=dog" in name for name, _ in explanations[3]["reasons"])


def parity(words):
    """No template can tell this of a new word."""
    return [{"is_odd": int(word if isinstance(word, str) else word[0]) % 7 % 2 == 1} for word in words]


def numbers(count, seed):
    forms = [str(number) for number in np.random.default_rng(seed).integers(10**7, 10**8, count)]
    return [(form, features["is_odd"]) for form, features in zip(forms, parity(forms))]


def odd_arcs(count, seed):
    def sentence(form, head, relation):
        rows = [("1", "VERB", 0, "root"), ("2", "NOUN", 1, "obj"), (form, "NUM", head, relation)]
        return [dict(zip(("form", "upos", "head", "deprel"), row)) for row in rows]

    return [sentence(form, *((1, "obl") if is_odd else (2, "nmod"))) for form, is_odd in numbers(count, seed)]


def odd_phrases(count, seed):
    return [f"(S ({'ODD' if is_odd else 'EVEN'} (N {form})) (V 1))" for form, is_odd in numbers(count, seed)]


def odd_tags(count, seed):
    return [
        [{"form": form, "head": 0, "deprel": "root", "upos": "NUM" if is_odd else "SYM"}]
        for form, is_odd in numbers(count, seed)
    ]


@pytest.mark.parametrize(
    ("task", "data", "figure"),
    [(Parser, odd_arcs, "las"), (ConstituencyParser, odd_phrases, "f1"), (Pipeline, odd_tags, "upos")],
)
def test_a_feature_function_tells_what_the_templates_cannot(task, data, figure, tmp_path):
    task(features=parity, epochs=4).fit(data(120, 0)).save(tmp_path / "model")
    assert plait.load(tmp_path / "model", parity).evaluate(data(40, 1))[figure] > 97
    with pytest.raises(plait.InputError, match="trained with the feature function parity"):
        plait.load(tmp_path / "model").evaluate(data(2, 1))


def test_a_pipeline_goes_on_with_new_words_lemmas_and_relations(pipeline, tmp_path):
    pipeline.save(tmp_path / "model")
    more = treebank(30, 3).replace("\twalk\t", "\tstroll\t").replace("\tadvmod\t", "\tadvmod:neg\t")
    model = plait.load(tmp_path / "model").fit_more(write(tmp_path / "more", more.replace("dog", "yak")))
    words = model("The yak walkedn't du cat.").words
    assert (words[1].upos, words[2].lemma, words[3].deprel) == ("NOUN", "stroll", "advmod:neg")
    assert model.evaluate(write(tmp_path / "test", treebank(10, 1)))["las"] > 95
    with pytest.warns(InputWarning, match="1 new sets of XPOS and FEATS"):
        model.fit_more(write(tmp_path / "more", more.replace("Tense=Past", "Tense=Pres")), epochs=1)
    with pytest.raises(plait.InputError, match="cannot take a new UPOS, such as 'INTJ'"):
        model.fit_more(write(tmp_path / "more", more.replace("\tDET\t", "\tINTJ\t")))


def test_a_spreadsheet_goes_through_the_pipeline(pipeline, command):
    pipeline.save("model")
    write("in.csv", 'id,note,review\nA7,x,"The dog walked, du cat."\n')
    output = command("predict", "model", "in.csv", "--column", "review")
    assert output.startswith("# newdoc id = A7\n# meta::note = x\n") and "\tdog\tdog\tNOUN\t" in output
    command("predict", "model", "in.csv", "--column", "review", "-o", "out.csv")
    assert "A7" in next(csv.DictReader(Path("out.csv").read_text("utf-8").splitlines())).values()


def test_mistakes_and_confusions_are_listed(pipeline, bracketer, command):
    pipeline.save("pipeline"), bracketer.save("bracketer")
    write("gold.conllu", treebank(3, 1).replace("\tnsubj\t", "\tiobj\t"))
    write("gold.ptb", "\n".join(bracketed(clauses(3, 1))).replace("(VP", "(XP"))
    for model, gold, label in [("pipeline", "gold.conllu", "iobj"), ("bracketer", "gold.ptb", "XP")]:
        report = json.loads(command("evaluate", model, gold, "--json", "--errors", "--confusion"))
        assert label in report["confusion"] and label in str(report["errors"])


def test_ranked_sentences_show_their_relations_and_phrases(parser, bracketer):
    for model, sentence, label in [(parser, WORDS, "root"), (bracketer, TAGGED, "NP")]:
        [task] = model.rank([sentence])
        assert [label] in [region["value"]["labels"] for region in task["predictions"][0]["result"]]


def test_calibration_lowers_the_error_of_phrases_and_changes_none():
    """A coin decides the label, and the words are easy to learn by heart."""

    def noisy(count, seed):
        rng = np.random.default_rng(seed)
        words = ("".join(rng.choice(list("abcdefgh"), 2)) for _ in range(count))
        return [f"({rng.choice(['A', 'B'])} (N {word}) (V {word}))" for word in words]

    model, test = ConstituencyParser().fit(noisy(200, 0)), noisy(400, 1)
    report = model.evaluate(test)
    model.calibrations = Calibration()
    plain = model.evaluate(test)
    assert report.pop("calibration_error") < min(plain.pop("calibration_error"), 6)
    assert report == plain

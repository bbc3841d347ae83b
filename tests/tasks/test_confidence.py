"""Probabilities and n-best lists against each other and against enumeration; explanations; the HTML view."""

import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
from corpora import clauses, conllu, write

import plait
from plait.data.spans import read_spans
from plait.metrics.report import Calibration
from plait.tasks import HMM, IntentModel, Parser, Tagger

WORDS = ["small", "sees", "zebra", "a"]
QUERIES = [
    {"tokens": [row[0] for row in rows], "tags": [row[2] for row in rows], "intent": rows[0][1]} for rows in clauses(12)
]
UNSURE = {"epochs": 1, "learning_rate": 0.02}


@pytest.mark.parametrize("scale", [1, 400])
def test_stretches_of_a_chain_against_enumeration(rng, scale):
    chain = plait.Chain(scale * rng.normal(size=(1, 4, 3)), scale * rng.normal(size=(3, 3)))
    paths, tags = np.array(list(itertools.product(range(3), repeat=4))), chain.argmax
    shares = np.exp([chain.log_prob(path[None])[0] for path in paths])
    found = chain._stretches(tags, np.ones(3, dtype=bool))[0, 3]
    assert found == pytest.approx(shares[(paths == tags[0]).all(axis=1)].sum())
    found = chain._stretches(np.array([[0, 1, 2, 2]]), np.array([False, False, True]))[0, 3]
    assert found == pytest.approx(shares[(paths[:, 1:] == [1, 2, 2]).all(axis=1)].sum(), rel=1e-9, abs=1e-300)


@pytest.mark.parametrize(
    "predict",
    [
        lambda: Tagger(3, 1, **UNSURE).fit(clauses(12)).predict_details([WORDS], n_best=1000)[0],
        lambda: HMM(prior=50).fit(clauses(3)).predict_details([WORDS], n_best=1000)[0],
        *(
            lambda kind=kind: (
                Tagger([2, 3], inference=kind, **UNSURE)
                .fit(clauses(12))
                .predict_details([WORDS], n_best=1000)[0]["targets"]["column 3"]
            )
            for kind in ("bp", "mean-field")
        ),
        *(
            lambda kind=kind: IntentModel(kind, **UNSURE).fit(QUERIES).predict([" ".join(WORDS)], n_best=1000)[0]
            for kind in ("bp", "exact")
        ),
    ],
)
def test_probabilities_are_sums_over_all_taggings(predict):
    record = predict()
    shares = [each["probability"] for each in record["n_best"]]
    assert shares == sorted(shares, reverse=True)
    assert shares[0] < 0.95

    def total(holds):
        return pytest.approx(sum(each["probability"] for each in record["n_best"] if holds(each)), abs=3e-3)

    assert total(lambda each: True) == 1
    for t, (tag, probability) in enumerate(zip(record["tags"], record["tag_probabilities"])):
        assert probability == total(lambda each, t=t, tag=tag: each["tags"][t] == tag)
    for span, scored in zip(read_spans(record["tags"]), record.get("spans", record.get("slots")), strict=True):
        assert scored["probability"] == total(lambda each, span=span: span in read_spans(each["tags"]))
    if "intent" in record:
        assert record["intent_probability"] == total(lambda each: each["intent"] == record["intent"])


@pytest.mark.parametrize("order", [1, 2])
def test_arcs_are_sums_over_all_trees(tmp_path, order):
    model = Parser(order, False, ["FORM"], **UNSURE).fit(write(tmp_path / "train", conllu(clauses(6))))
    [parse] = model.predict([WORDS], n_best=100)
    assert len({tuple(each["heads"]) for each in parse.n_best}) == len(parse.n_best) <= 4**3
    for t, (head, probability) in enumerate(zip(parse.heads, parse.probabilities)):
        assert probability == pytest.approx(
            sum(e["probability"] for e in parse.n_best if e["heads"][t] == head), abs=3e-3
        )


def test_calibration():
    calibration = Calibration()
    calibration.add([0.75] * 4 + [1.0] * 4, [True, True, True, False, True, True, False, False])
    assert calibration.report() == {"calibration_error": 25}


def test_the_reasons_sum_to_the_log_odds():
    model = Tagger(2, 1, dropout=0, **UNSURE).fit(clauses(12))
    [one] = model.explain(["Dog"])
    assert sum(gap for _, gap in one["reasons"]) == pytest.approx(
        np.log(one["probability"] / one["rival_probability"]), abs=0.02
    )
    names = [name for name, _ in model.explain(["the", "dog"])[1]["reasons"]]
    assert {"word[-1]=the shape[0]=x", "suffix2[0]=og", "shape[0]=x", "after DET", "bias"} <= set(names)


def test_html_keeps_text_as_text():
    model = Tagger(epochs=3).fit([[("<b>", 'B-<i>"'), ("&\x00", "O")]])
    page = ElementTree.fromstring(f"<div>{model.predict_details([['<b>', '&' + chr(0)]])._repr_html_()}</div>")
    assert {each.tag for each in page.iter()} == {"div", "p", "mark", "bdi"}
    assert page.find(".//mark").text == "<b>"

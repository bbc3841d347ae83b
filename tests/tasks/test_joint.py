import numpy as np
import pytest
from corpora import parallel_trees, read_pairs

import plait
from plait.tasks import JointModel
from plait.tasks.joint import parts


def test_only_the_likeliest_nodes_are_paired(rng, monkeypatch):
    pair = max(read_pairs(parallel_trees(10), layer="tree pairs"), key=len)
    lengths = list(map(len, pair.sides))
    scores, posteriors = [rng.normal(size=(n, n, 3)) for n in lengths], np.eye(*lengths)

    def paired_nodes():
        factor = parts.Parts.of(pair, scores, posteriors, synchronised=True).cross_factors[-1]
        return set(map(tuple, factor.members["source"].T))

    every = paired_nodes()
    monkeypatch.setattr(parts, "_MOST_NODES", 8)
    assert 0 < len(paired_nodes()) <= 8 < len(every)
    assert paired_nodes() < every


@pytest.fixture(scope="module")
def model():
    # Half of the pairs are not yet aligned, which must not teach that words have no links.
    return JointModel(epochs=1).fit([row[: 2 + number % 2] for number, row in enumerate(parallel_trees(20))])


def test_it_learns_from_pairs_without_links_and_gives_probabilities(model):
    rows = parallel_trees(5, seed=1)
    report, [record, *_] = model.evaluate(rows), model.predict_details(rows)
    assert report["links_f1"] > 80
    assert 0 < report["links"]["calibration_error"] < 20
    assert len(record["probabilities"]) == len(record["links"]) > 0
    assert record["target_parse"]["tree"] == str(model.predict(rows)[0].target)


def test_it_keeps_the_phrases_and_links_that_are_given(model):
    source = "(ROOT (DET the) (VP (NOUN cat) (VERB sees)) (NOUN dog))"
    row = source, "(ROOT (NOUN DOG) (VERB SEES) (NOUN CAT) (DET THE))", "0-0"
    free, kept = (model.predict([row], keep=keep)[0] for keep in (False, True))
    assert "(VP (NOUN cat) (VERB sees))" in str(kept.source) != str(free.source)
    assert (0, 0) in set(kept.links) - set(free.links)


def test_its_mistakes_are_listed_together(model):
    source, target, links = parallel_trees(1, seed=1)[0]
    errors = model.evaluate([(source.replace("(NP", "(XP", 1), target, f"{links} 0-0")], errors=True)["errors"]
    assert {"wrong type", "missed link"} <= {error["kind"] for error in errors}


def test_it_goes_on_with_its_own_parts(model, tmp_path):
    model.save(tmp_path / "model")
    further = plait.load(tmp_path / "model")
    with pytest.raises(plait.InputError, match="keeps its parts"):
        further.fit_more(parallel_trees(3, seed=2), aligner=model.aligner)
    further.fit_more(parallel_trees(3, seed=2))
    assert further.target_parser.examples == model.target_parser.examples + 3
    assert not np.array_equal(further.weights.values, model.weights.values)

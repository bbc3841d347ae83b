"""A program that was written against a release works in every later one."""

import json

import numpy as np
import pytest
import surface
from corpora import FIXTURES, saved_model

import plait

RELEASES = [json.loads(path.read_text("utf-8")) for path in sorted(FIXTURES.glob("surface/*.json"))]
NAMES, COMMANDS = ([each for release in RELEASES for each in release[part].items()] for part in ("names", "commands"))


@pytest.mark.parametrize(("path", "released"), NAMES, ids=[path for path, _ in NAMES])
def test_a_name_takes_what_it_took(path, released):
    now = surface.parameters(surface.find(path))
    assert (now is None) == (released is None)
    by_place = [each for each in released or () if each[1].startswith("POSITIONAL")]
    assert (now or [])[: len(by_place)] == by_place
    assert all(each in now for each in released or ())
    assert all(each in released or each[2] is not None or "VAR" in each[1] for each in now or ())


@pytest.mark.parametrize(("path", "released"), COMMANDS, ids=[path for path, _ in COMMANDS])
def test_a_command_takes_what_it_took(path, released):
    now = surface.commands()[path]
    for spelling, old in released.items():
        assert set(now[spelling]["takes"]) >= set(old["takes"])
        assert now[spelling]["required"] <= old["required"]
        assert now[spelling] | {"takes": old["takes"], "required": old["required"]} == old
    assert not any(each["required"] for spelling, each in now.items() if spelling not in released)


@pytest.mark.parametrize(
    ("name", "source", "attributes"),
    [
        ("parser-1", "trees.conllu", "words heads labels probabilities n_best to_svg"),
        ("constituency-1", "trees.ptb", "words tags nodes to_svg"),
        ("aligner-1", "bitext.tsv", "source target links probabilities to_svg"),
        ("joint-1", "parallel.tsv", "source target links"),
    ],
)
def test_predictions_keep_their_attributes(name, source, attributes, tmp_path):
    prediction = plait.load(saved_model(name, tmp_path)).predict(FIXTURES / source)[0]
    assert set(attributes.split()) <= set(dir(prediction))
    assert all({"first", "last", "label", "probability"} <= set(dir(each)) for each in getattr(prediction, "nodes", ()))


def test_objects_keep_their_attributes():
    grid, weights = plait.Grid(np.zeros((1, 2, 2, 2)), 1.0), plait.Weights(np.zeros(2))
    for thing, attributes in [
        (grid, "variables across down"),
        (weights, "values"),
        (weights.select([[0]]), "scores"),
        (plait.ITG(np.zeros((1, 1, 1)), bispans=[[[0, 0, 0, 0]]]), "bispan_variables"),
        (plait.belief_propagation(grid), "log_partition converged iterations marginals decode"),
        (plait.gibbs(grid, 8), "r_hat marginals"),
        (plait.dual_decomposition(grid), "decode score bound certified"),
        (plait.tasks.denoise(np.eye(4)), "image uncertainty noise"),
        (plait.tasks.HMM().fit([[("a", "A")]]), "objectives vocabulary"),
        (plait.CRF().fit([[["a"], ["b"]]], [["A", "B"]]), "classes_ objective_ n_iter_"),
    ]:
        assert [name for name in attributes.split() if not hasattr(thing, name)] == []

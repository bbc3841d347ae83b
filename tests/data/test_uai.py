import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import plait

MODEL = "BAYES\n3\n2 3 1\n3\n1 0\n2 1 0\n1 2\n\n2\n0.5 1.5\n\n6\n1 2\n3 4\n0 6e0\n\n1\n1\n"


def read(folder, model=MODEL, evidence=""):
    (folder / "m.uai").write_text(model)
    (folder / "m.evid").write_text(evidence)
    return plait.MarkovNetwork.from_uai(folder / "m.uai", folder / "m.evid")


@pytest.mark.parametrize(("evidence", "z"), [("", 20), ("0", 20), ("1\n0", 20), ("1 1 2", 9), ("1\n2 1 0 0 0\n", 0.5)])
def test_tables_are_used_as_given(tmp_path, evidence, z):
    assert_allclose(np.exp(plait.exact(read(tmp_path, evidence=evidence)).log_partition), z)


def test_a_network_comes_back_from_its_files(tmp_path):
    read(tmp_path, evidence="1 1 2").to_uai(tmp_path / "out.uai.gz", tmp_path / "out.evid")
    again = plait.MarkovNetwork.from_uai(tmp_path / "out.uai.gz", tmp_path / "out.evid")
    assert again.kind == "BAYES"
    assert_allclose(np.exp(plait.exact(again).log_partition), 9)


@pytest.mark.parametrize(
    ("model", "evidence", "message"),
    [
        ("", "", "ends before the word MARKOV"),
        (MODEL.replace("3 4", "3 -4"), "", "line 14: an entry of table 1"),
        (MODEL.replace("2 1 0", "2 1 3"), "", "line 6: a variable of table 1"),
        (MODEL.replace("2 1 0", "2 1 1"), "", "line 6: table 1 names one variable twice"),
        (MODEL.replace("\n6\n", "\n5\n"), "", "line 12: table 1 claims 5 entries"),
        (MODEL + "7", "", "comes after the last table"),
        (MODEL, "1 1 3", "m.evid, line 1: the state of variable 1"),
        (MODEL, "2 0 0 0 1", "observed in two states"),
    ],
)
def test_faults_are_located(tmp_path, model, evidence, message):
    with pytest.raises(plait.InputError, match=message):
        read(tmp_path, model, evidence)


@pytest.mark.parametrize(
    "model",
    [
        "MARKOV 2 99999 99999 1 2 0 1 9999800001 1",
        "MARKOV 1 99999999999 0",
        "MARKOV 9999999 2",
        "MARKOV 1 2 9999999999",
    ],
)
def test_a_huge_claim_allocates_nothing(tmp_path, model):
    read(tmp_path)
    tracemalloc.start()
    with pytest.raises(plait.InputError):
        read(tmp_path, model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, 22), st.sampled_from(["", "0", "1", "2", "-1", "nan", "1e999", "²", "9" * 30])))
)
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, changes):
    words = MODEL.split()
    for place, word in changes:
        words[place] = word
    try:
        network = read(tmp_path_factory.getbasetemp(), " ".join(words))
    except plait.InputError as error:
        assert "m.uai" in str(error)
    else:
        assert not np.isnan(plait.exact(network).log_partition[0])

import itertools
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plait
from plait.errors import InputWarning

pytestmark = pytest.mark.filterwarnings("error::plait.errors.InputWarning")

EDGES = [("A", "B"), ("B", "C"), ("C", "D"), ("D", "A")]


@pytest.fixture
def ring():
    return plait.MarkovNetwork(dict.fromkeys(EDGES, ((5, 1), (1, 10))))


def test_the_ring_of_four(ring):
    q = plait.exact(ring)
    assert_allclose(np.exp(q.log_partition), 11_327)
    assert_allclose(ring.marginals(q)["C"], [0.0795, 0.9205], atol=1e-4)
    assert ring.decode(plait.exact_map(ring.given({"A": 0, "C": 0}))) == dict.fromkeys("ABCD", 0)


def test_questions_about_the_graph(ring):
    assert ring.independent("A", "C", given=["B", "D"])
    assert not ring.independent("A", {"C"}, given="B")
    assert ring.markov_blanket("A") == ring.markov_blanket(["A", "C"]) == {"B", "D"}
    assert ring.maximal_cliques() == [("A", "B"), ("A", "D"), ("B", "C"), ("C", "D")]
    with pytest.raises(KeyError, match="no variable named 'E'"):
        ring.markov_blanket("E")


def test_states_have_names():
    states = {"sky": ["clear", "grey"], "coat": ["none", "light", "heavy"], "alone": 2}
    network = plait.MarkovNetwork({"sky": [3, 1], ("coat", "sky"): [[8, 0], [1, 2], [1, 8]], (): 2.0}, states)
    assert_allclose(np.exp(plait.exact(network).log_partition), 40 * 2 * 2)
    assert network.decode(plait.exact_map(network.given({"sky": "grey"})))["coat"] == "heavy"
    assert network.decode(plait.exact(network.given({"sky": "grey", "coat": "none"})))["sky"] is None
    with pytest.raises(ValueError, match="no state 'blue'"):
        network.given({"sky": "blue"})


@pytest.mark.parametrize("table", [[1, -1], [[1, 1]], [1, np.nan], [1, 1, 1]])
def test_a_wrong_table_is_named(table):
    with pytest.raises(ValueError, match=r"table over \('x',\)"):
        plait.MarkovNetwork({"x": table}, {"x": 2})


def draw(network, rng, count):
    joint = [dict(zip(network.states, each)) for each in itertools.product((0, 1), repeat=4)]
    weights = np.exp([plait.exact(network.given(each)).log_partition[0] for each in joint])
    return [joint[each] for each in rng.choice(16, count, p=weights / weights.sum())]


def test_fitted_tables_match_the_counts(ring, rng):
    samples = draw(ring, rng, 500)
    fitted = plait.MarkovNetwork(dict.fromkeys(EDGES, np.ones((2, 2)))).fit(samples, l2=1e-6)
    both_on = np.exp(plait.exact(fitted.given({"A": 1, "B": 1})).log_partition - plait.exact(fitted).log_partition)
    assert_allclose(both_on, np.mean([each["A"] & each["B"] for each in samples]), atol=2e-3)


@pytest.mark.parametrize("inference", [plait.exact, plait.belief_propagation, plait.tree_reweighted])
def test_tied_tables_are_learned_from_partial_samples(rng, inference):
    truth = plait.MarkovNetwork(dict.fromkeys(EDGES, ((2, 1), (1, 2))))
    samples = [{name: state for name, state in each.items() if rng.random() < 0.7} for each in draw(truth, rng, 3000)]
    fitted = plait.MarkovNetwork(dict.fromkeys(EDGES, np.ones((2, 2)))).fit(samples, [EDGES], inference=inference)
    first, *others = (table for _, table in fitted.potentials)
    assert all((table == first).all() for table in others)
    assert first[0, 0] * first[1, 1] / (first[0, 1] * first[1, 0]) == pytest.approx(4, rel=0.5)


def test_zeros_are_kept_and_the_prior_shrinks():
    network = plait.MarkovNetwork({("a", "b"): [[1, 0], [1, 1]]})
    weak, strong = (network.fit([{"a": 0, "b": 0}] * 5, l2=l2).potentials[0][1] for l2 in (0.1, 10))
    assert weak[0, 1] == strong[0, 1] == 0
    assert weak[0, 0] > strong[0, 0] > 1
    with pytest.raises(ValueError, match="rules out sample 1"):
        network.fit([{"a": 0}, {"a": 0, "b": 1}])


def test_a_grid_is_its_edges(rng):
    scores, pairwise = rng.normal(size=(1, 2, 3, 3)), rng.normal(size=(3, 3))
    cells = list(np.ndindex(2, 3))
    edges = [(a, b) for a in cells for b in cells if np.subtract(b, a).tolist() in ([0, 1], [1, 0])]
    network = plait.MarkovNetwork({(c,): np.exp(scores[0][c]) for c in cells} | dict.fromkeys(edges, np.exp(pairwise)))
    assert_allclose(plait.exact(plait.Grid(scores, pairwise)).log_partition, plait.exact(network).log_partition)


def test_names_stay_text_in_a_drawing():
    network = plait.MarkovNetwork({("<script>", "a&b"): [[1, 2], [3, 4]]})
    texts = "".join(ElementTree.fromstring(network.to_svg(plait.exact(network))).itertext())
    assert "<script>" in texts
    assert "a&b" in texts
    assert "0.70" in texts


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"inference": plait.mean_field, "max_iterations": 10}, "try another inference"),
        ({"inference": plait.belief_propagation}, "a true frequency is"),
        ({"max_iterations": 1}, "raise max_iterations"),
    ],
)
def test_a_failed_fit_is_reported(ring, rng, settings, cause):
    with pytest.warns(InputWarning, match=f"the fit failed: .*{cause}"):
        plait.MarkovNetwork(dict.fromkeys(EDGES, np.ones((2, 2)))).fit(draw(ring, rng, 500), [EDGES], **settings)


def test_d_separation_is_independence_for_random_tables(rng):
    scopes = [("a",), ("b",), ("a", "b", "c"), ("c", "d"), ("b", "e")]
    network = plait.MarkovNetwork({each: rng.dirichlet([1, 1], [2] * (len(each) - 1)) for each in scopes})
    joint = np.einsum("a,b,abc,cd,be->abcde", *(table for _, table in network.potentials))
    for first, second, *given in (each for size in (2, 3, 4) for each in itertools.permutations("abcde", size)):
        table = np.einsum(f"abcde->{first}{second}{''.join(given)}", joint)
        is_product = np.allclose(table * table.sum(axis=(0, 1)), table.sum(axis=0) * table.sum(axis=1, keepdims=True))
        assert network.d_separated(first, second, given) == is_product
    with pytest.raises(ValueError, match="does not sum to 1"):
        plait.MarkovNetwork({"a": [1, 1]}).d_separated("a", "a")


@pytest.mark.parametrize("method", [(), ("--method", "bp")])
def test_marginal_map_is_not_part_of_the_map(command, method):
    plait.MarkovNetwork({(0, 1): [[4, 0.1], [3, 3]]}).to_uai("m.uai")
    Path("query").write_text("1 0\n")
    assert command("infer", "m.uai", "--task", "MMAP", "--query", "query", *method) == "MMAP\n1 0 1\n"
    assert "go together" in command("infer", "m.uai", "--task", "MMAP", fails=True)


def test_a_saved_network_keeps_its_names_its_zeros_and_its_evidence(tmp_path):
    tables = [((("x", 1), 7), [[5, 0], [1, 10], [2, 3]]), ((7, "sky"), [[1, 2], [3, 4]]), ("sky", [1, 3]), ((), 2.0)]
    network = plait.MarkovNetwork(tables, {"sky": ["wet", ("dry", 0)], "alone": 4}).given({"sky": ("dry", 0)})
    network.save(tmp_path / "network")
    loaded = plait.load(tmp_path / "network")
    assert plait.exact(loaded).log_partition == plait.exact(network).log_partition
    assert loaded.decode(plait.exact_map(loaded)) == {"sky": ("dry", 0), "alone": 0, ("x", 1): 1, 7: 1}

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plait

ALGORITHMS = [plait.exact, plait.belief_propagation, plait.mean_field]


def variables(*shape):
    return plait.Variables(np.zeros(shape))


@pytest.mark.parametrize("infer", ALGORITHMS)
def test_padding_is_never_read(rng, infer):
    mask = np.array([[1, 0, 1, 1], [0, 0, 0, 0]])
    scores, tables = rng.normal(size=(2, 4, 2)), rng.normal(size=(2, 3, 2, 2))
    scores[mask == 0], tables[0, :2], tables[1] = np.nan, np.nan, np.nan
    y = plait.Variables(scores, mask)
    table = plait.Table(tables, y[:, :-1], y[:, 1:])
    q = infer(plait.FactorGraph(table).observe(y, np.where(mask, -1, -100)))

    z = plait.Variables(scores[:1, [0, 2, 3]])
    alone = infer(plait.FactorGraph(plait.Table(tables[0, 2], z[:, 1], z[:, 2])))
    assert_allclose(q.log_partition, [alone.log_partition[0], 0])
    assert_allclose(q.marginals(y)[mask == 1], alone.marginals(z)[0])
    assert not q.marginals(y)[mask == 0].any()
    assert not q.marginals(table)[np.isnan(tables)].any()
    assert (q.decode(y)[mask == 0] == -1).all()


def test_views_index_like_arrays(rng):
    y = plait.Variables(rng.normal(size=(2, 3, 4)), [[1, 1, 1], [1, 1, 0]])
    q = plait.exact(plait.FactorGraph(y))
    for index in [np.s_[:, ::-1], np.s_[1], np.s_[1, 0], np.s_[[1, 0, 1], [2, 2, 0]], np.s_[:, None, 1]]:
        assert_array_equal(q.marginals(y[index]), q.marginals(y)[index])
        assert_array_equal(q.decode(y[index]), q.decode(y)[index])


def test_observing_makes_a_new_graph():
    y = variables(1, 2, 3)
    graph = plait.FactorGraph(y)
    observed = graph.observe(y, [[2, -1]])
    assert_allclose(plait.exact(observed).marginals(y), [[[0, 0, 1], [1 / 3] * 3]])
    assert_allclose(plait.exact(graph).log_partition, [np.log(9)])


def test_observing_a_set_of_states():
    y = variables(1, 3)
    q = plait.exact(plait.FactorGraph(y).observe(y, np.array([[True, False, True]])))
    assert_allclose(q.marginals(y), [[0.5, 0, 0.5]])


@pytest.mark.parametrize("infer", ALGORITHMS)
def test_evidence_of_probability_zero(infer):
    y = variables(2, 2, 2)
    same = plait.Table(np.where(np.eye(2), 0, -np.inf), y[:, 0], y[:, 1])
    q = infer(plait.FactorGraph(same).observe(y, [[0, 1], [1, 1]]))
    assert_array_equal(q.log_partition, [-np.inf, 0])
    assert_array_equal(q.marginals(y), [[[0, 0], [0, 0]], [[0, 1], [0, 1]]])
    assert_array_equal(q.marginals(same), [[0, 0], [0, 1]])
    assert_array_equal(q.decode(y), [[-1, -1], [1, 1]])


def test_booleans_decode_by_threshold():
    flags = plait.Booleans(np.log([[1 / 4, 2 / 3, 4]]))
    q = plait.exact(plait.FactorGraph(flags))
    assert_allclose(q.marginals(flags), [[0.2, 0.4, 0.8]])
    assert_array_equal(q.decode(flags), [[0, 0, 1]])
    assert_array_equal(q.decode(flags, threshold=0.3), [[0, 1, 1]])


@pytest.mark.parametrize("shape", [(2, 3), (1, 1, 2, 3), (2, 1, 2, 3), (1, 4, 2, 3), (2, 4, 1, 3)])
def test_a_table_sums_its_marginals_over_shared_axes(rng, shape):
    a, b = plait.Variables(rng.normal(size=(2, 1, 2))), plait.Variables(rng.normal(size=(2, 4, 3)))
    scores = rng.normal(size=shape)
    shared, full = plait.Table(scores, a, b), plait.Table(np.broadcast_to(scores, (2, 4, 2, 3)), a, b)
    axes = tuple(axis for axis, size in enumerate((1,) * (4 - len(shape)) + shape) if size == 1)
    for infer in ALGORITHMS:
        expected = infer(plait.FactorGraph(full)).marginals(full).sum(axis=axes).reshape(shape)
        assert_allclose(infer(plait.FactorGraph(shared)).marginals(shared), expected)


y, chain = variables(2, 2, 3), plait.Chain(np.zeros((2, 2, 3)), np.zeros((3, 3)))
square = np.zeros((3, 3))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: plait.Table(square, y[:, 0], chain.variables), "equal rank"),
        (lambda: plait.Table(np.zeros((2, 3, 3)), y, chain.variables), "give every axis or none"),
        (lambda: plait.Table(np.zeros((3, 2)), y, chain.variables), r"ends in \(3, 3\)"),
        (lambda: plait.Table(square, y[:, 0], y[::-1, 1]), "two different items"),
        (lambda: plait.Table(square, y[:, 0], y[:, 0]), "one variable twice"),
        (lambda: plait.Table(np.full((3, 3), np.inf), y[:, 0], y[:, 1]), r"scores\[0, 0\] is inf"),
        (lambda: plait.FactorGraph(plait.Table(square, y, chain.variables)), "must hold that Chain"),
        (lambda: plait.FactorGraph(y, variables(3, 2)), "same batch size"),
        (lambda: plait.FactorGraph(chain, chain), "listed twice"),
        (lambda: plait.FactorGraph(y).observe(y, [[0, 3], [0, 0]]), r"\[0, 1\] is 3"),
        (lambda: plait.FactorGraph(y).observe(y, [0, 1]), "must have shape"),
        (lambda: plait.FactorGraph(chain).observe(y, np.zeros((2, 2))), "not in the graph"),
        (lambda: plait.exact(plait.FactorGraph(y)).marginals(chain), "not in the graph"),
        (lambda: plait.Variables(np.zeros((2, 2, 3)), mask=[1, 0]), "mask has shape"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()

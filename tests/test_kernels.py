import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from plait.kernels import elementary, kernel
from plait.kernels.compiler import products
from plait.kernels.compiler.reductions import largest
from plait.kernels.threads import map_all


@kernel
def exp_and_log(exponents, positives):
    return np.array([elementary.exp(x) for x in exponents]), np.array([elementary.log(x) for x in positives])


@kernel
def both_products(vector, matrix):
    summed, maximised = np.empty(matrix.shape[1]), np.empty(matrix.shape[1])
    products.sum_product(vector, matrix, summed)
    products.max_sum(vector, matrix, maximised)
    return summed, maximised


def test_exp_and_log_are_accurate(rng):
    exponents = np.concatenate([rng.uniform(-707, 709, 5000), rng.normal(size=5000), [0, -np.inf, -1e300]])
    positives = np.concatenate([np.exp(rng.uniform(-700, 700, 5000)), rng.uniform(0.5, 2, 5000), [1.0]])
    powers, logs = exp_and_log(exponents, np.append(positives, 0.0))
    assert_allclose(powers, np.exp(exponents), rtol=1e-15)
    assert_allclose(logs, np.append(np.log(positives), -np.inf), rtol=1e-15)


@pytest.mark.parametrize("height", [1, 7])
def test_products_at_every_width(rng, height):
    for width in range(1, 80):
        vector, matrix = rng.normal(size=2 * height)[::2], rng.normal(size=(height, width))
        summed, maximised = both_products(vector, matrix)
        assert_allclose(summed, vector @ matrix, atol=1e-14)
        assert_array_equal(maximised, (vector[:, None] + matrix).max(axis=0))


@kernel
def outer(left, right):
    out = np.empty((left.shape[1], right.shape[1]))
    products.matrix_product(left.T, right, out)
    return out


@kernel
def largest_and_exp(values):
    return largest(values), np.array([elementary.exp_single(np.float32(x)) for x in values])


def test_matrix_products_at_every_size(rng):
    for height, width in np.ndindex(11, 60):
        left, right = rng.normal(size=(3, height)), rng.normal(size=(3, width))
        assert_allclose(outer(left, right), left.T @ right, atol=1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_largest_is_found_in_every_place(rng, dtype):
    for size in range(20):
        for values in np.where(np.eye(size + 1, size), rng.uniform(-80, 80, size), -np.inf).astype(dtype):
            top, powers = largest_and_exp(values)
            assert top == values.max(initial=-np.inf)
            assert_allclose(powers, np.exp(values.astype(np.float32)), rtol=5e-7)


@kernel
def gathered_and_by_rows(left, right, places):
    together, alone, gathered = (
        np.empty((len(left), right.shape[1])),
        np.empty(right.shape[1]),
        np.empty(right.shape[1]),
    )
    products.matrix_product(left, right, together)
    products.sum_product(left[0], right, alone)
    products.sum_gathered(left[0], right.reshape(-1), gathered, places)
    return together[0], alone, gathered


def test_a_row_rounds_the_same_in_every_product(rng):
    for width in range(1, 60):
        left, right = rng.normal(size=(5, 7)), rng.normal(size=(7, width))
        together, alone, gathered = gathered_and_by_rows(left, right, width * np.arange(7, dtype=np.uint32))
        assert_array_equal(together, alone)
        assert_array_equal(gathered, alone)


def test_threads_keep_the_order_of_results_and_of_errors(on_threads):
    def checked(number):
        if number >= 30:
            raise ValueError(number)
        return -number

    assert on_threads(3, lambda: map_all(checked, range(30))) == [-number for number in range(30)]
    with pytest.raises(ValueError, match=r"^30$"):
        on_threads(3, lambda: map_all(checked, range(60)))


def test_a_users_own_numba_code_keeps_its_compiler():
    exp_and_log(np.ones(1), np.ones(1))
    own = numba.njit(lambda values: np.array([2 * value for value in values]).sum())
    assert own(np.ones(3)) == 6
    assert type(own.overloads[own.signatures[0]].library) is numba.core.codegen.JITCodeLibrary

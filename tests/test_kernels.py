import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from plait.kernels import elementary, kernel
from plait.kernels.compiler import products
from plait.kernels.compiler.reductions import largest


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

import pytest
from numpy.testing import assert_allclose

from plait.learning.vectors import dot, plus


@pytest.mark.parametrize("length", [0, 5, 2**20 + 3])
def test_long_vectors_add_up_the_same_on_any_threads(length, rng, on_threads):
    a, b = rng.normal(size=(2, length))
    assert on_threads(1, lambda: dot(a, b)) == on_threads(3, lambda: dot(a, b)) == pytest.approx(a @ b)
    expected = a - 0.5 * b
    assert_allclose(on_threads(3, lambda: plus(a, -0.5, b)), expected)
    assert plus(a, -0.5, b, out=a) is a
    assert_allclose(a, expected)

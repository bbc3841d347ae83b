import pytest
from numpy.testing import assert_allclose

from plait.learning.vectors import add_then_dot, dot, plus, times


@pytest.mark.parametrize("length", [0, 5, 2**20 + 3])
def test_long_vectors_add_up_the_same_on_any_threads(length, rng, on_threads):
    a, b = rng.normal(size=(2, length))
    assert on_threads(1, lambda: dot(a, b)) == on_threads(3, lambda: dot(a, b)) == pytest.approx(a @ b)
    expected = a - 0.5 * b
    assert_allclose(on_threads(3, lambda: plus(a, -0.5, b)), expected)
    assert_allclose(on_threads(3, lambda: times(a, b)), a * b)
    assert on_threads(3, lambda: add_then_dot(a, -0.5, b, b, 2.0)) == pytest.approx(2 * expected @ b)
    assert_allclose(a, 2 * expected)

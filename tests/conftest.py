import numpy as np
import pytest
from hypothesis import settings

import plait

# The first call of a kernel compiles it, so no deadline makes sense.
settings.register_profile("plait", deadline=None, derandomize=True, max_examples=40, database=None)
settings.load_profile("plait")
pytest.register_assert_rewrite("structure_suite")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def on_threads():
    """Calls a function under a given thread count."""

    def call(count, function):
        previous = plait.set_threads(count)
        try:
            return function()
        finally:
            plait.set_threads(previous)

    return call

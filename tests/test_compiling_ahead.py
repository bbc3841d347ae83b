"""Other processes compile what a program is about to need, and only when it has to compile something itself."""

import os
import subprocess
import sys

import pytest

from plait.tasks.base import drills

MODULE = """
from plait.kernels import kernel, subroutine

@subroutine
def double(x):
    return 2 * x

@kernel
def early(x):
    return x + 1

@kernel
def late(x):
    return double(x)

def drill(x):
    late(x)
"""
PROGRAM = """
import sys, plait
sys.path.append(sys.argv[1])
import work
from plait.kernels.compiler import ahead
plait.set_threads(int(sys.argv[2]))
ahead.compile_ahead((work.drill, 1))
work.early(1)
for process in ahead._helpers.processes:
    process.wait()
print(len(ahead._helpers.processes), work.late(3), len(work.late.stats.cache_hits))
"""


def test_a_helper_fills_the_cache_if_there_is_a_spare_thread_and_something_to_compile(tmp_path):
    def run(threads, cache):
        """How many helpers there were, the result, and whether its kernel was loaded."""
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / cache)}
        return subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path, threads], env=environment).split()

    (tmp_path / "work.py").write_text(MODULE)
    assert run("1", "alone") == [b"0", b"6", b"0"]
    assert run("2", "helped") == [b"1", b"6", b"1"]
    assert run("2", "helped") == [b"0", b"6", b"1"]


@pytest.mark.parametrize("projective", [False, True])
def test_the_drills_run(projective):
    """A helper fails in silence."""
    assert drills.chain_sums().sum() == drills.tree_sums(projective).sum().round(9) == 6
    assert drills.chain_cases()._cases.marginals.sum().round(9) == 6
    assert drills.best_chains()[1].shape == (2, 3)
    assert drills.best_trees(projective).shape == (2, 4)
    assert drills.loops(projective).iterations > 1

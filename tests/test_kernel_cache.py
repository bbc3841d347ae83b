"""A kernel is loaded from disk only if it is whole, and is what compiling would give now."""

import errno
import importlib
import os
import shutil
import subprocess
import sys

import pytest

SOURCES = {
    "far": """
import numpy as np
from numba.extending import intrinsic, overload
from plait.kernels import inline

SHIFT, TABLE, UNUSED = 1, np.array([10]), 0

@inline
def shifted(x, more=100):
    return x + SHIFT + TABLE[0] + more

def overloaded(x): ...

def constant(value):
    return intrinsic(lambda _, x: (x(x), lambda context, *_: context.get_constant(x, value)))

thousand = constant(1000)
overload(overloaded)(lambda x: lambda x: thousand(x) + 10000)
""",
    "near": """
from typing import NamedTuple
from cached import far
from plait.kernels import inline

class Pair(NamedTuple):
    first: int; second: int

@inline
def helper(x):
    return far.shifted(x) + far.overloaded(x) + 0
""",
    "top": """
from cached.near import helper
from plait.kernels import kernel

@kernel
def total(pair):
    return helper(pair.first)
""",
}


class Package:
    """Each `run` imports it anew, as another process would."""

    def __init__(self, folder):
        self.folder = folder

    def edit(self, module, old, new):
        path = self.folder / f"{module}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def load(self):
        importlib.invalidate_caches()
        modules = [importlib.import_module(f"cached.{name}") for name in ("top", "near")]
        return modules[0].total, modules[1].Pair(0, 5)

    def forget(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "cached"]:
            del sys.modules[name]

    def run(self):
        self.forget()
        total, pair = self.load()
        return total(pair), "loaded" if total.stats.cache_hits else "compiled"

    def files(self):
        return sorted((self.folder / "__pycache__").iterdir())


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "cached").mkdir()
    for name, text in SOURCES.items():
        (tmp_path / "cached" / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setattr("plait.kernels._notice.advice", "")
    package = Package(tmp_path / "cached")
    assert package.run() == (11111, "compiled")
    yield package
    package.forget()


def test_an_edit_to_anything_that_a_kernel_reaches_takes_effect(package):
    for module, old, new, result in [
        ("near", "+ 0", "+ 100000", 111111),
        ("far", "= 1,", "= 2,", 111112),
        ("far", "[10]", "[20]", 111122),
        ("far", "more=100", "more=200", 111222),
        ("far", "constant(1000)", "constant(2000)", 112222),
        ("far", "+ 10000", "+ 20000", 122222),
        ("near", "first: int; second: int", "second: int; first: int", 122227),
    ]:
        assert len(package.files()) == 1
        package.edit(module, old, new)
        assert package.run() == (result, "compiled")
    assert package.run() == (122227, "loaded")


def test_other_edits_compile_nothing(package):
    package.edit("far", "), 0\n", "), 1\n# A comment.\ndef unrelated(): ...\n")
    package.edit("top", "@kernel", "\n\n@kernel")
    assert package.run() == (11111, "loaded")


@pytest.mark.parametrize(("name", "value"), [("plait.kernels._FAST_MATH", {"nsz"}), ("numba.config.BOUNDSCHECK", 1)])
def test_compiler_flags_count(package, monkeypatch, name, value):
    monkeypatch.setattr(name, value)
    assert package.run() == (11111, "compiled")


def test_files_that_nothing_can_use_are_removed(package):
    (path,) = package.files()
    for name in (path.name.replace("top", "gone"), path.name.replace("total", "gone"), "top.total-5.py311.1.nbc"):
        shutil.copy(path, path.with_name(name))
    neighbour = path.rename(path.with_name(path.name.replace("top", "near")))
    package.run()
    assert package.files() == [neighbour, path]


def test_a_damaged_file_is_replaced(package):
    (path,) = package.files()
    whole = path.read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], whole[:300] + bytes(2000) + whole[2300:]):
        path.write_bytes(damaged)
        assert package.run() == (11111, "compiled")
    assert package.run() == (11111, "loaded")


def test_a_full_disk_only_loses_the_cache(package, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    package.edit("far", "= 1,", "= 2,")
    monkeypatch.setattr("os.fsync", fail)
    assert package.run() == (11112, "compiled")
    assert package.files() == []
    assert "NUMBA_CACHE_DIR" in sys.modules["plait.kernels"]._notice.advice


def test_every_kernel_has_the_same_key_in_another_process():
    """One that reached an address, or the order of a set, would be compiled on every run."""
    script = """
import importlib, pathlib, plait
from numba.extending import is_jitted
from plait.kernels.compiler.cache import fingerprint
root = pathlib.Path(plait.__file__).parent
for path in sorted(root.rglob("*.py")):
    if "@kernel" in path.read_text("utf-8"):
        name = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
        for key, value in vars(importlib.import_module(name)).items():
            if is_jitted(value):
                print(name, key, fingerprint(value))
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed}).splitlines()
        for seed in "12"
    )
    assert len(first) > 100
    assert first == second


def test_a_new_process_loads_kernels_without_the_compiler_and_can_still_compile():
    script = """
import sys, numba, plait
print(plait.Chain([[[0.0, 0.0]] * 3], [[0.0, 0.0]] * 2).marginals.sum(), "numba.np.arraymath" in sys.modules)
print(numba.njit(lambda size: len([0.0] * size))(4))
"""
    outputs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert outputs[1].split() == ["3.0", "False", "4"]

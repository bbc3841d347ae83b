"""Compiled kernels on disk. This and `passes` reach into Numba's private parts, and bound its version.

Numba's own cache looks only at a kernel's file, though the machine code holds every helper and constant that the kernel
reaches. It also hands damaged code to LLVM, which aborts, and lets a full disk end the program.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import EnumMeta
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.runtime import rtsys
from numba.core.typing.templates import builtin_registry

from plait.caching import cached_property
from plait.data.files import replacing
from plait.kernels.compiler import passes

# Their versions stand for their code.
_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}
_VERSIONS = sys.version, llvmlite.__version__, numba.__version__, np.__version__
_SETTINGS = "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE", "USING_SVML"
_PASSES = [member for member in vars(passes.Library).values() if isinstance(member, FunctionType)]
_ENDING = f"{sys.implementation.cache_tag}.kernel"
_SEAL_SIZE = hashlib.sha256().digest_size


def compile_once_for_constants(compiled: Any) -> None:
    """Numba would compile the function again for each constant that another kernel passes to it."""
    resolve = compiled.get_call_template
    compiled.get_call_template = lambda kinds, named: resolve(tuple(map(numba.types.unliteral, kinds)), named)


class KernelCache(caching.NullCache):
    """A file for each signature and processor, named `module.kernel.fingerprint.variant.python.kernel`."""

    def __init__(self, compiled: Any, on_unwritable: Callable[[], None]) -> None:
        self.compiled, self.function, self.on_unwritable = compiled, compiled.py_func, on_unwritable
        self.source = Path(self.function.__code__.co_filename)

    def attach(self) -> None:
        self.compiled._cache = self

    @cached_property
    def _store(self) -> Any:
        try:
            return caching.CompileResultCacheImpl(self.function)
        except RuntimeError:
            # Numba can write neither beside the source nor in the user's own cache.
            self.on_unwritable()
            return None

    @property
    def cache_path(self) -> str | None:
        return self._store and self._store.locator.get_cache_path()

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Machine code needs only the runtime. Numba's own cache imports the whole compiler too, which takes a third of
        # a short command's time. No kernel may hash a string, since one of those imports defines the seed for that.
        rtsys.initialize(context)
        if self._store is None:
            return None
        path = self._path(signature, context.codegen())
        try:
            content = path.read_bytes()
        except OSError:
            return None
        seal, payload = content[:_SEAL_SIZE], content[_SEAL_SIZE:]
        return self._store.rebuild(context, pickle.loads(payload)) if seal == _seal(path, payload) else None

    def save_overload(self, signature: Any, result: Any) -> None:
        if self._store is None or not self._store.check_cachable(result):
            return
        path, payload = self._path(signature, result.codegen), serialize.dumps(self._store.reduce(result))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._remove_stale(path)
            with replacing(path) as file:
                file.write(_seal(path, payload) + payload)
        except OSError:
            self.on_unwritable()

    def _path(self, signature: Any, codegen: Any) -> Path:
        settings = [getattr(numba.config, name) for name in _SETTINGS]
        code = fingerprint(self.compiled, compile_once_for_constants, _VERSIONS, _PASSES)
        variant = fingerprint(signature, codegen.magic_tuple(), settings)
        return Path(f"{self.cache_path}/{self.source.stem}.{self.function.__name__}.{code}.{variant}.{_ENDING}")

    def _remove_stale(self, fresh: Path) -> None:
        """This kernel's earlier code, that of kernels and modules that are gone, and what Numba's own cache left."""
        own_module, own_name, own_code = fresh.name.split(".")[:3]
        stale = list(fresh.parent.glob(f"{own_module}.*.nb[ic]"))
        for path in fresh.parent.glob(f"*.*.*.*.{_ENDING}"):
            module, name, code = path.name.split(".")[:3]
            if module != own_module:
                is_current = self.source.with_stem(module).exists()
            else:
                is_current = code == own_code if name == own_name else name in self.function.__globals__
            if not is_current:
                stale.append(path)
        for path in stale:
            with suppress(OSError):
                path.unlink()


def _seal(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def fingerprint(*roots: Any) -> str:
    """A hash of these values and of all that they reach. Comments, line numbers and paths do not count."""
    words: list[str] = []
    # It holds the functions too, so that no other object can be given one's id.
    seen: dict[int, tuple[int, Any]] = {}

    def visit(value: Any) -> None:
        if isinstance(value, FunctionType):
            if id(value) in seen:
                words.append(f"function {seen[id(value)][0]}")
                return
            seen[id(value)] = len(seen), value
        name, parts = _described(value)
        words.append(f"{name} {len(parts)}")
        for part in parts:
            visit(part)

    visit(roots)
    return hashlib.sha256("\n".join(words).encode()).hexdigest()[:16]


def _described(value: Any) -> tuple[str, list[Any]]:
    """What the compiler takes from a value: some text, and further values."""
    if value is None or isinstance(value, str | bytes | int | float):
        return repr(value), []
    if isinstance(value, tuple | list):
        return "sequence", [type(value), *value]
    if isinstance(value, set | frozenset):
        return "set", sorted(value, key=repr)
    if isinstance(value, dict):
        return "dict", list(value.items())
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape} {value.strides}", [hashlib.sha256(value.tobytes()).digest()]
    if isinstance(value, CodeType):
        arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
        return "code", [value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, *arguments]
    if isinstance(value, Dispatcher):
        return "compiled", [value.py_func, value.targetoptions, value.locals]
    if isinstance(value, _Intrinsic):
        return "intrinsic", [value._defn]
    if isinstance(value, numba.types.BaseTuple):
        return "tuple type", [getattr(value, "instance_class", None), *value.types]
    if isinstance(value, numba.types.Dispatcher):
        return "function type", [value.dispatcher]
    if isinstance(value, ModuleType):
        return value.__name__, []
    if not hasattr(value, "__qualname__"):
        return repr(value), []
    name = f"{getattr(value, '__module__', '')}.{value.__qualname__}"
    if _is_library(name):
        return name, []
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        named = _named(value.__globals__, sorted(set(_names(value.__code__))), ())
        return name, [value.__code__, value.__defaults__, value.__kwdefaults__, cells, *named, *_overloads(value)]
    if isinstance(value, EnumMeta):
        return name, list(value.__members__.values())
    return name, [getattr(value, "_fields", None), getattr(value, "_field_defaults", None)]


def _is_library(name: str) -> bool:
    return name.partition(".")[0] in _LIBRARIES


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _named(scope: dict[str, Any], names: list[str], within: tuple[ModuleType, ...]) -> Iterator[tuple[str, Any]]:
    """The globals with these names, and through a module, as in `elementary.exp`, its own."""
    for name in filter(scope.__contains__, names):
        yield name, (value := scope[name])
        if isinstance(value, ModuleType) and not _is_library(value.__name__) and value not in within:
            yield from _named(vars(value), names, (*within, value))


def _overloads(function: FunctionType) -> Iterator[tuple[Any, Any]]:
    """What is compiled in a plain function's place."""
    for overloaded, kind in builtin_registry.globals:
        if overloaded is function:
            yield from ((template._overload_func, template._jit_options) for template in kind.templates)

"""The model file: safetensors arrays, one of which holds the settings as JSON. Reading one runs no code."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from plait.data.files import PathLike, replacing
from plait.errors import InputError
from plait.store.migrate import migrate, migrate_header
from plait.store.packages import model_path
from plait.store.packing import pack, unpack

FORMAT_VERSION = 4
_SETTINGS = "settings.json"
# In place of a task, for the state of an encoder's unfinished training.
CHECKPOINT = "checkpoint"
# No training makes a weight or a count this large, and sums of larger ones could overflow.
_LARGEST = 1e12


class ModelState(NamedTuple):
    task: str
    settings: dict[str, Any]
    arrays: Mapping[str, np.ndarray]

    def array(self, name: str, dtype: type, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """An array, checked: kernels do not test bounds, so they must never see a shape that a file made up."""
        array = self.arrays[name]
        if array.dtype != dtype or array.shape != (shape if shape is not None else (array.size,)):
            raise ValueError(f"array {name} has the wrong type or shape")
        return array

    def part(self, name: str) -> "ModelState":
        """A model that this one holds, by `holding`."""
        prefix = f"{name}/"
        arrays = {key.removeprefix(prefix): array for key, array in self.arrays.items() if key.startswith(prefix)}
        return ModelState(self.task, self.settings[name], arrays)

    def holding(self, name: str, part: "ModelState") -> "ModelState":
        arrays = {f"{name}/{key}": array for key, array in part.arrays.items()}
        return ModelState(self.task, {**self.settings, name: part.settings}, {**self.arrays, **arrays})

    def amounts(self, name: str, shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
        return self.numbers(name, shape, dtype, least=0.0)

    def numbers(
        self, name: str, shape: tuple[int, ...], dtype: type = np.float32, least: float = -_LARGEST
    ) -> np.ndarray:
        array = self.array(name, dtype, shape)
        if not least <= array.min(initial=0) <= array.max(initial=0) <= _LARGEST:
            raise ValueError(f"array {name} has a number out of range")
        return array

    def flag(self, name: str) -> bool:
        if not isinstance(self.settings[name], bool):
            raise ValueError(f"{name} must be true or false")
        return self.settings[name]

    def strings(self, name: str) -> list[str]:
        values = self.settings[name]
        if not isinstance(values, list) or not values or not all(isinstance(value, str) for value in values):
            raise ValueError(f"{name} must be a list of strings")
        return values


def to_json(name: Any) -> Any:
    """A user's name for a label, a variable or a state."""
    if isinstance(name, np.generic):
        return to_json(name.item())
    if isinstance(name, tuple):
        return list(map(to_json, name))
    if name is not None and type(name) not in (str, int, float, bool):
        raise InputError(f"a model file holds strings, numbers and tuples of them, so it cannot hold {name!r}")
    return name


def from_json(name: Any) -> Any:
    return tuple(map(from_json, name)) if isinstance(name, list) else name


def write(path: PathLike, saved: ModelState) -> None:
    settings = {_SETTINGS: np.frombuffer(json.dumps(saved.settings).encode(), dtype=np.uint8)}
    arrays, packed = pack({name: np.asarray(array, order="C") for name, array in saved.arrays.items()} | settings)
    header = json.dumps(
        {"format_version": FORMAT_VERSION, "task": saved.task, "crc32": _checksum(arrays), "packed": packed}
    )
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, metadata={"plait": header}))


def read(path: PathLike) -> ModelState:
    path = model_path(path)
    # safetensors would report a folder or a missing file as a fault of its own.
    path.open("rb").close()
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {})["plait"])
            if (version := header["format_version"]) not in range(1, FORMAT_VERSION + 1):
                cause = f"the model has format version {version!r}, and this plait reads up to {FORMAT_VERSION}"
                raise InputError(f"{cause}; upgrade plait", path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        header, arrays = migrate_header(header, arrays)
        if header["crc32"] is not None and header["crc32"] != _checksum(arrays):
            raise InputError("the model file is damaged: its checksum is wrong; copy or train it again", path)
        with reporting_damage(path):
            arrays = unpack(arrays, dict(header["packed"]))
        task, settings = str(header["task"]), json.loads(arrays.pop(_SETTINGS).tobytes())
    except safetensors.SafetensorError as error:
        raise InputError(f"not a plait model, or one that is cut off ({error})", path) from None
    except (KeyError, TypeError, RecursionError, UnicodeDecodeError, json.JSONDecodeError):
        raise InputError("a safetensors file, but not a plait model", path) from None
    if version < FORMAT_VERSION:
        with reporting_damage(path):
            migrate(task, settings, arrays)
    return ModelState(task, settings, arrays)


@contextmanager
def reporting_damage(path: PathLike) -> Iterator[None]:
    """A loader takes a file at its word, so whatever goes wrong in one is the file's fault."""
    try:
        yield
    except (AttributeError, LookupError, OverflowError, RuntimeError, TypeError, ValueError, zlib.error) as error:
        raise InputError(f"the model file is damaged ({type(error).__name__}: {error})", path) from None


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    """Over each array's name and then its bytes, in the order of the names."""
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].reshape(-1).data, zlib.crc32(name.encode(), total))
    return total

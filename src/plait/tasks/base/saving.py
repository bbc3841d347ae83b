"""A value as JSON and arrays, and back by its declared type. The type is the code's, so a file can choose no class.

Numbers and strings are JSON, as are lists, sets, dicts with string keys, named tuples and dataclasses of any values.
An array, `Weights` or a `FeatureIndex` is the name of an array. A class may have its own `to_saved` and `from_saved`,
or `to_json` and `from_json`.
"""

import math
import os
from collections.abc import Iterable, Mapping, Set
from dataclasses import fields, is_dataclass
from itertools import chain
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from plait.features.index import FeatureIndex
from plait.features.weights import saved_weights, to_arrays
from plait.learning.weights import Weights
from plait.store.model_file import ModelState


def stored(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """The value's JSON. Its arrays are added to `arrays`, under names that begin with `name`."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.generic | os.PathLike):
        return value.item() if isinstance(value, np.generic) else os.fspath(value)
    if isinstance(value, Weights):
        arrays |= to_arrays({name: value})
        return name
    if isinstance(value, np.ndarray | FeatureIndex):
        arrays[name] = value.keys if isinstance(value, FeatureIndex) else value
        return name
    if hasattr(value, "to_saved") or hasattr(value, "_saved"):
        part = value.to_saved() if hasattr(value, "to_saved") else value._saved()
        arrays |= {f"{name}/{key}": array for key, array in part.arrays.items()}
        return part.settings
    if hasattr(value, "to_json"):
        return value.to_json()
    if members := _members(type(value)):
        value = {member: getattr(value, member) for member in members}
    if isinstance(value, Mapping):
        return {key: stored(member, f"{name}/{key}", arrays) for key, member in value.items()}
    values = sorted(value) if isinstance(value, Set) else list(value)
    return values if _are_strings(values) else [stored(item, f"{name}/{at}", arrays) for at, item in enumerate(values)]


def restored(kind: Any, value: Any, name: str, saved: ModelState) -> Any:
    """The reverse of `stored`. Raises an error of a value, a type or a look-up if the file is damaged."""
    cls, arguments = get_origin(kind) or kind, get_args(kind)
    if cls in (Union, UnionType):
        [kind] = (option for option in arguments if option is not NoneType)
        return None if value is None else restored(kind, value, name, saved)
    if kind is Any:
        return value
    if cls in (bool, int, float, str, Literal):
        return _checked(cls, value, name, arguments)
    if issubclass(cls, Weights):
        return saved_weights(saved, value, *saved.arrays[value].shape)
    if issubclass(cls, FeatureIndex):
        return cls(saved.array(value, np.uint64))
    if cls is np.ndarray:
        array = saved.arrays[value]
        return saved.numbers(value, array.shape, array.dtype.type) if array.dtype.kind == "f" else array
    if hasattr(cls, "to_saved") or hasattr(cls, "_saved"):
        part = part_at(name, value, saved)
        return cls.from_saved(part) if hasattr(cls, "from_saved") else cls._restored(part)
    if hasattr(cls, "from_json"):
        return cls.from_json(value)
    if members := _members(cls):
        kinds = get_type_hints(cls)
        return cls(**{key: restored(kinds[key], value.get(key), f"{name}/{key}", saved) for key in members})
    if issubclass(cls, Mapping):
        return {key: restored(arguments[1], member, f"{name}/{key}", saved) for key, member in value.items()}
    items = _checked(list, value, name)
    if not (_are_strings(items) if arguments[0] is str else arguments[0] == list[str] and _are_rows(items)):
        of_items = arguments if cls is tuple and ... not in arguments else arguments[:1] * len(items)
        pairs = enumerate(zip(of_items, items, strict=True))
        items = [restored(kind, item, f"{name}/{at}", saved) for at, (kind, item) in pairs]
    return cls(items) if cls in (tuple, set, frozenset) else items


def part_at(name: str, settings: Any, saved: ModelState) -> ModelState:
    """What a value's own `to_saved` gave."""
    return saved._replace(settings={name: settings}).part(name)


def require_shape(array: Any, *shape: int, least: float | None = None) -> None:
    """For `Model.check`: an array, or `Weights`, must have the size that the other fields imply."""
    if (found := getattr(array, "values", array).shape) != shape:
        raise ValueError(f"an array has the shape {found}, where {shape} is needed")
    if least is not None and array.min(initial=least) < least:
        raise ValueError("an array has a number out of range")


def _members(cls: Any) -> tuple[str, ...]:
    if is_dataclass(cls):
        return tuple(member.name for member in fields(cls) if member.init)
    return getattr(cls, "_fields", ())


def _are_strings(values: Iterable[Any]) -> bool:
    return set(map(type, values)) <= {str}


def _are_rows(values: list[Any]) -> bool:
    return set(map(type, values)) <= {list} and _are_strings(chain.from_iterable(values))


def _checked(cls: Any, value: Any, name: str, choices: tuple[Any, ...] = ()) -> Any:
    if cls is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if cls is not float and (value in choices if cls is Literal else type(value) is cls):
        return value
    raise ValueError(f"{name} has a value of the wrong kind")

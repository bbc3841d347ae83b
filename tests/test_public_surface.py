"""The API reference is a promise, so it must say what the code has."""

import inspect
import re
from functools import reduce
from pathlib import Path

import pytest

import plait
from plait.tasks.protocol import Task

REFERENCE = Path(__file__).parent.parent / "docs/api.md"
# Each entry, such as `Chain(scores, transition, lengths)`, and the text beside it.
ROWS = re.findall(r"^\| `plait\.(.*?)` \|(.*)\|$", REFERENCE.read_text("utf-8"), re.MULTILINE)


def member(owner, entry):
    """What an entry such as `top_k(k)` names, if it has those parameters."""
    path, is_call, listed = entry.removesuffix(")").partition("(")
    found = reduce(getattr, path.split("."), owner)
    if is_call:
        assert parameters(found, owner) == re.findall(r"\w+", listed)
    return found


def parameters(function, owner):
    """A task over text has the settings of training as one, and its options by their names."""
    names = [name for name in inspect.signature(function).parameters if name != "self"]
    if isinstance(function, type) and issubclass(function, Task):
        return [*(name for name in names if name not in Task.training_settings), "training"]
    if names[-2:] == ["values", "options"]:
        method = function.__name__ if function.__name__ in ("fit", "evaluate") else "predict"
        return names[:-2] + [name for name in owner.options_of(method) if name not in ("probabilities", "column")]
    return names


def test_it_lists_every_export():
    exported = [
        *plait.__all__,
        "CRF",
        *(f"{each}.{name}" for each in ("tasks", "nn") for name in getattr(plait, each).__all__),
    ]
    assert sorted(entry.partition("(")[0] for entry, _ in ROWS) == sorted(
        [*exported, "protocol", "tasks.protocol", "testing"]
    )


@pytest.mark.parametrize(("entry", "members"), ROWS, ids=[entry.partition("(")[0] for entry, _ in ROWS])
def test_an_entry_is_as_listed(entry, members):
    owner = member(plait, entry)
    assert owner.__doc__
    for each in re.findall(r"`(.*?)`", members):
        member(owner, each)

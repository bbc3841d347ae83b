"""The public surface as plain data, so that a release's can be stored and later code held to it."""

import inspect
import re
from functools import reduce
from pathlib import Path
from typing import get_args, get_type_hints

import typer

import plait
from plait.cli.commands import app

REFERENCE = Path(__file__).parent.parent / "docs/api.md"
OF_STRUCTURES = "variables log_partition marginals argmax entropy log_prob sample top_k sum_over max_over"
# What the reference promises in its prose, and not in a row of its own.
SHARED = {
    "Chain SemiMarkov DependencyTree SpanTree CFG ITG Fertility AtMostOne ExactlyOne Structure": OF_STRUCTURES,
    "CFG": "to_svg",
    "Structure": "boolean",
    "Booleans": "shape states mask scores where",
    "tasks.HMM": "predict predict_details evaluate explain",
    "tasks.Tagger tasks.HMM tasks.IntentModel tasks.Parser tasks.ConstituencyParser": "fit_more",
    "tasks.Tagger tasks.HMM tasks.IntentModel tasks.Parser tasks.ConstituencyParser tasks.Aligner tasks.JointModel": (
        "predict_file describe save"
    ),
}


def rows():
    """Each entry of the reference, such as `Chain(scores, transition, lengths)`, and the text beside it."""
    return re.findall(r"^\| `plait\.(.*?)` \|(.*)\|$", REFERENCE.read_text("utf-8"), re.MULTILINE)


def find(path):
    return reduce(getattr, path.split("."), plait)


def parameters(thing):
    """[name, kind, default] for each, or None if it is no function or class."""
    if not callable(thing):
        return None

    def default(value):
        return None if value is inspect.Parameter.empty else getattr(value, "__name__", repr(value))

    return [[each.name, each.kind.name, default(each.default)] for each in inspect.signature(thing).parameters.values()]


def names():
    paths = [f"{owner}.{name}" for owners, own in SHARED.items() for owner in owners.split() for name in own.split()]
    for entry, members in rows():
        owner = entry.partition("(")[0]
        paths += [owner, *(f"{owner}.{each}" for each in re.findall(r"`(\w+)", members))]
    return {path: parameters(find(path)) for path in sorted(set(paths))}


def leaves(annotation):
    """The types, or the very words, that a flag takes."""
    inner = [each for each in get_args(annotation) if each is not type(None)]
    return set().union(*map(leaves, inner)) if inner else {getattr(annotation, "__name__", annotation)}


def commands(command=None, path="plait"):
    """For each command: its arguments by their place, and its flags by every spelling."""
    command, found, place = command or typer.main.get_command(app), {}, 0
    for each in command.params:
        is_argument = each.param_type_name == "argument"
        place += is_argument
        for spelling in [f"argument {place}"] if is_argument else [*each.opts, *each.secondary_opts]:
            found[spelling] = {
                "takes": sorted(leaves(get_type_hints(command.callback)[each.name])),
                "repeats": each.multiple or each.nargs == -1,
                "required": each.required,
                "default": each.default,
            }
    below = (commands(each, f"{path} {name}") for name, each in getattr(command, "commands", {}).items())
    return reduce(dict.__or__, below, {path: found})

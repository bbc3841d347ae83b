"""Rasa's YAML training data: intents with examples, whose entities are marked in the text."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from plait.errors import InputError, warn
from plait.formats.files import PathLike, read_lines, source_name
from plait.formats.records import Place

# [text](entity), [text](entity:value), [text]{"entity": …} or [text][{"entity": …}, …]
_MARKED = re.compile(r"\[([^\][]+)\](?:\(([^):]+)(?::[^)]*)?\)|(\{[^{}]*\}|\[\s*\{[^\][]*\]))")


def read_rasa(paths: Sequence[PathLike]) -> Iterator[tuple[dict[str, Any], Place]]:
    """A record for each example. Files without examples, such as stories, add nothing."""
    unread: dict[str, Place] = {}
    for path in paths:
        name = source_name(path)
        for item in _items(_field(_parsed(path), "nlu")):
            intent, place = _field(item, "intent"), Place(name, item.start_mark.line + 1)
            if not isinstance(intent, yaml.ScalarNode):
                kind = next((each for each in ("synonym", "regex", "lookup") if _field(item, each)), None)
                if kind is None:
                    raise place.fault('an item of "nlu" needs an intent, a synonym, a regex or a lookup')
                unread.setdefault(kind, place)
                continue
            for example, place in _examples(_field(item, "examples"), name):
                text, entities = _unmarked(example, place)
                for kind in {"role", "group"}.intersection(key for each in entities for key in each):
                    unread.setdefault(kind, place)
                yield {"text": text, "intent": intent.value, "entities": entities}, place
    if unread:
        advice = "; give a lookup's names as --gazetteer" * ("lookup" in unread)
        warn(next(iter(unread.values())).fault(f"these have no effect here: {', '.join(sorted(unread))}{advice}"))


def _parsed(path: PathLike) -> Any:
    """As nodes, which know their lines, and in which an intent named `yes` stays a string."""
    try:
        return yaml.compose("\n".join(read_lines(path)), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", "a bad character, or too deep")
        raise InputError(f"not YAML ({cause})", source_name(path), mark and mark.line + 1) from None


def _field(node: Any, name: str) -> Any:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((value for key, value in pairs if key.value == name), None)


def _items(node: Any) -> list[Any]:
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _examples(node: Any, name: str) -> Iterator[tuple[str, Place]]:
    for item in _items(node):
        text, place = _field(item, "text") or item, Place(name, item.start_mark.line + 1)
        if not isinstance(text, yaml.ScalarNode):
            raise place.fault('an example needs a "text"; or write "examples: |" above lines that start with -')
        yield text.value.strip(), place
    if isinstance(node, yaml.ScalarNode):
        for number, line in enumerate(map(str.strip, node.value.split("\n")), node.start_mark.line + 2):
            if line.startswith("-"):
                yield line[1:].strip(), Place(name, number)
            elif line and not line.startswith("#"):
                raise InputError("an example must start with -", name, number)


def _unmarked(example: str, place: Place) -> tuple[str, list[dict[str, Any]]]:
    text, entities, done = "", [], 0
    for match in _MARKED.finditer(example):
        text, done = text + example[done : match.start()] + match[1], match.end()
        try:
            fields = {"entity": match[2]} if match[2] else json.loads(match[3])
        except (ValueError, RecursionError):
            raise place.fault(f'{match[3]} is not JSON such as {{"entity": "city"}}') from None
        offsets = {"start": len(text) - len(match[1]), "end": len(text)}
        entities += [each | offsets for each in (fields if isinstance(fields, list) else [fields])[:1]]
    return text + example[done:], entities

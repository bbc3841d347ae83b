"""Rasa's training data, in YAML or JSON: intents with examples, and synonyms, lookup tables and regexes."""

import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from plait.data.files import PathLike, extension, files_in, is_path, read_lines, source_name
from plait.data.given import FilePart
from plait.data.location import SourceLocation
from plait.data.records import read_records
from plait.data.tokens import are_strings
from plait.errors import InputError

_YAML = (".yml", ".yaml")
_JSON_KEY = "rasa_nlu_data"
# [text](entity), [text](entity:value), [text]{"entity": …} or [text][{"entity": …}, …]
_MARKED = re.compile(r"\[([^\][]+)\](?:\(([^):]+)(?::([^)]*))?\)|(\{[^{}]*\}|\[\s*\{[^\][]*\]))")
# For each kind of entry: its list in the JSON, and there the keys of its name and of its members.
_JSON_ENTRIES = {
    "synonym": ("entity_synonyms", "value", "synonyms"),
    "lookup": ("lookup_tables", "name", "elements"),
    "regex": ("regex_features", "name", "pattern"),
}


class Lexicon(NamedTuple):
    """What the training data lists beside its examples.

    Attributes:
        synonyms: the value that each text stands for.
        lookups: the texts of each table, by its name.
        regexes: the patterns of each name, all of which `re` compiles.
    """

    synonyms: dict[str, str]
    lookups: dict[str, list[str]]
    regexes: dict[str, list[str]]

    def add(self, kind: str, name: str, member: str, location: SourceLocation) -> None:
        if kind == "synonym":
            self.synonyms[member] = name
        elif kind == "lookup":
            self.lookups.setdefault(name, []).append(member)
        else:
            try:
                re.compile(member)
            except (re.error, OverflowError, RecursionError) as error:
                raise location.fault(f"{member} is no regular expression: {error}") from None
            self.regexes.setdefault(name, []).append(member)


class RasaData(NamedTuple):
    examples: list[tuple[Any, SourceLocation]]
    lexicon: Lexicon


def rasa_files(source: PathLike) -> list[Path]:
    """Those of a folder, or the file itself. None if this is not Rasa's data."""
    paths = files_in(source, *_YAML, ".json") if Path(source).is_dir() else [Path(source)]
    return [path for path in paths if extension(path) in _YAML or _is_rasa_json(path)]


def read_lexicon(source: object) -> Lexicon:
    """From whatever a model is trained on. It is empty unless that is Rasa's data, or a fold of it."""
    source = source.source if isinstance(source, FilePart) else source
    return read_rasa(source).lexicon if is_path(source) else Lexicon({}, {}, {})


def read_rasa(source: PathLike) -> RasaData:
    """A record for each example. Files without examples, such as stories, add nothing."""
    data = RasaData([], Lexicon({}, {}, {}))
    for path in rasa_files(source):
        (_add_yaml if extension(path) in _YAML else _add_json)(path, data)
    return data


def _is_rasa_json(path: Path) -> bool:
    if extension(path) != ".json" or not path.is_file():
        return False
    return any(f'"{_JSON_KEY}"' in line for line in itertools.islice(read_lines(path), 10))


def _add_json(path: Path, data: RasaData) -> None:
    for whole, _ in read_records(path):
        if not (isinstance(whole, Mapping) and isinstance(lists := whole.get(_JSON_KEY), Mapping)):
            raise InputError(f'expected one object, with an object "{_JSON_KEY}"', path)
        data.examples.extend(_listed(lists, "common_examples", path))
        for kind, (key, name_key, members_key) in _JSON_ENTRIES.items():
            for entry, location in _listed(lists, key, path):
                name, members = entry.get(name_key), entry.get(members_key)
                if isinstance(members, str):
                    members = _lookup_file(path, members, location) if kind == "lookup" else [members]
                if not (isinstance(name, str) and are_strings(members)):
                    raise location.fault(f'a {kind} needs a string "{name_key}", and its "{members_key}"')
                for member in filter(str.strip, members):
                    data.lexicon.add(kind, name, member, location)


def _listed(lists: Mapping[str, Any], key: str, path: Path) -> Iterator[tuple[Mapping[str, Any], SourceLocation]]:
    entries = lists.get(key) or []
    if not (isinstance(entries, list) and all(isinstance(entry, Mapping) for entry in entries)):
        raise InputError(f'"{key}" must be a list of objects', path)
    return ((entry, SourceLocation(f"{path}, record {number} of {key}")) for number, entry in enumerate(entries, 1))


def _lookup_file(path: Path, name: str, location: SourceLocation) -> list[str]:
    """Rasa counts the name from the project's folder. Only what lies in or below that of the JSON file is read."""
    parts = [part for part in re.split(r"[/\\:]", name) if part not in ("", "..")]
    for start in range(len(parts)):
        if os.path.isfile(table := path.parent.joinpath(*parts[start:])):  # noqa: PTH113
            return [line.strip() for line in read_lines(table)]
    raise location.fault(f"the lookup table {name} is not beside this file")


def _add_yaml(path: Path, data: RasaData) -> None:
    name = source_name(path)
    for item in _items(_field(parse_yaml(path), "nlu")):
        kinds = [kind for kind in ("intent", *_JSON_ENTRIES) if isinstance(_field(item, kind), yaml.ScalarNode)]
        if not kinds:
            cause = 'an item of "nlu" needs an intent, a synonym, a regex or a lookup'
            raise InputError(cause, name, item.start_mark.line + 1)
        heading = _field(item, kinds[0]).value
        for example, location in _examples(_field(item, "examples"), name):
            if kinds[0] == "intent":
                data.examples.append(({"intent": heading, **_unmarked(example, location)}, location))
            elif example:
                data.lexicon.add(kinds[0], heading, example, location)


def parse_yaml(path: PathLike) -> Any:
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


def _examples(node: Any, name: str) -> Iterator[tuple[str, SourceLocation]]:
    for item in _items(node):
        text, location = _field(item, "text") or item, SourceLocation(name, item.start_mark.line + 1)
        if not isinstance(text, yaml.ScalarNode):
            raise location.fault('an example needs a "text"; or write "examples: |" above lines that start with -')
        yield text.value.strip(), location
    if isinstance(node, yaml.ScalarNode):
        for number, line in enumerate(map(str.strip, node.value.split("\n")), node.start_mark.line + 2):
            if line.startswith("-"):
                yield line[1:].strip(), SourceLocation(name, number)
            elif line and not line.startswith("#"):
                raise InputError("an example must start with -", name, number)


def _unmarked(example: str, location: SourceLocation) -> dict[str, Any]:
    text, entities, done = "", [], 0
    for match in _MARKED.finditer(example):
        text, done = text + example[done : match.start()] + match[1], match.end()
        try:
            fields = {"entity": match[2], "value": match[3]} if match[2] else json.loads(match[4])
            offsets = {"start": len(text) - len(match[1]), "end": len(text), "text": match[1]}
            entities += [entity | offsets for entity in (fields if isinstance(fields, list) else [fields])]
        except (ValueError, TypeError, RecursionError):
            raise location.fault(f'{match[4]} is not JSON such as {{"entity": "city"}}') from None
    return {"text": text + example[done:], "entities": entities}

"""A file of rules: patterns and lists of names for each type of span or intent, and constraints on the types."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from plait.data.annotations.rasa import Lexicon, parse_yaml
from plait.data.doc import Doc
from plait.data.files import PathLike, read_lines, source_name
from plait.data.location import SourceLocation
from plait.data.spans import AnnotatedSpan
from plait.errors import InputError
from plait.features.gazetteer import Gazetteer
from plait.features.patterns import compiled, matches

_LONGEST_ACRONYM = 4
_KEYS = ("patterns", "names", "kind", "at_most", "at_least", "before", "after", "intents")


@dataclass
class TypeRules:
    """What the file says of one type. With `is_intent`, a match anywhere in a text gives the text that intent."""

    location: SourceLocation
    patterns: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    is_intent: bool = False
    at_most: int | None = None
    at_least: int | None = None
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    intents: list[str] = field(default_factory=list)


Rules = dict[str, TypeRules]
GivenRules = PathLike | Mapping[str, Any] | None


def read_rules(source: Any) -> Rules:
    """From a YAML file, or the same as a dict.

    Raises:
        InputError: with the line of a rule that is not well formed.
    """
    if source is None:
        return {}
    is_given = isinstance(source, Mapping)
    root = yaml.compose(yaml.safe_dump(dict(source), sort_keys=False)) if is_given else parse_yaml(source)

    def place(node: Any) -> SourceLocation:
        return (
            SourceLocation("the rules") if is_given else SourceLocation(source_name(source), node.start_mark.line + 1)
        )

    def entries(node: Any, example: str) -> Iterator[tuple[str, Any, SourceLocation]]:
        if not isinstance(node, yaml.MappingNode) or not node.value:
            raise place(node).fault(f"expected {example}")
        seen = set[str]()
        for key, value in node.value:
            if (name := text(key)) in seen:
                raise place(key).fault(f"{name} is here twice; put all that belongs to it in one place")
            seen.add(name)
            yield name, value, place(key)

    def text(node: Any) -> str:
        if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
            raise place(node).fault("expected some text; put a pattern in single quotes")
        return node.value

    if root is None:
        raise InputError("there are no rules", source_name(source))
    rules: Rules = {}
    for name, body, location in entries(root, "each type with its rules, such as city: {names: [Paris, Rome]}"):
        rules[name] = of_type = TypeRules(location)
        for key, node, location in entries(body, f"the rules of {name}, such as {{patterns: [...], names: [...]}}"):
            nodes = node.value if isinstance(node, yaml.SequenceNode) else [node]
            if key not in _KEYS:
                raise location.fault(f"{key} is not known; a type may have {', '.join(_KEYS)}")
            if key == "patterns":
                of_type.patterns = list(dict.fromkeys(_checked(text(item), place(item)) for item in nodes))
            elif key == "names" and isinstance(node, yaml.ScalarNode):
                of_type.names = _names_in(Path(text(node)) if is_given else Path(source).parent / text(node), location)
            elif key == "kind":
                if text(node) not in ("span", "intent"):
                    raise location.fault(f"kind is {node.value}, but must be span or intent")
                of_type.is_intent = node.value == "intent"
            elif key in ("at_most", "at_least"):
                if not (text(node).isdecimal() and len(node.value) < 9):
                    raise location.fault(f"{key} is {node.value}, but must be a whole number")
                setattr(of_type, key, int(node.value))
            else:
                setattr(of_type, key, list(map(text, nodes)))
    return rules


def _checked(pattern: str, location: SourceLocation) -> str:
    if "\b" in pattern:
        raise location.fault(r"in double quotes \b is a backspace; put the pattern in single quotes")
    compiled(pattern, location)
    return pattern


def _names_in(path: Path, location: SourceLocation) -> list[str]:
    if not path.is_file():
        raise location.fault(f"there is no file {path}; give a file with a name a line, or a list in [brackets]")
    if not (names := [line.partition("\t")[0].strip() for line in read_lines(path) if line.strip()]):
        raise InputError("there are no names", path)
    return names


def with_rules(lexicon: Lexicon, rules: Rules) -> Lexicon:
    """It is changed."""
    for name, rule in rules.items():
        for table, members in [(lexicon.lookups, rule.names), (lexicon.regexes, rule.patterns)]:
            if members:
                table[name] = [*table.get(name, ()), *members]
    return lexicon


def is_acronym(name: str) -> bool:
    return name.isupper() and len(name) <= _LONGEST_ACRONYM


def apply_rules(rules: Rules, docs: Sequence[Doc]) -> Iterator[tuple[str, str, list[list[AnnotatedSpan]]]]:
    """For each pattern and each list of names: what it is called, its type, and its matches in each doc."""
    tokenized = [Doc(doc.text).tokenized() for doc in docs] if any(rule.names for rule in rules.values()) else []
    for name, rule in rules.items():
        for text in rule.patterns:
            pattern = compiled(text, rule.location)
            found = [
                [_trimmed(doc.text, *match, name) for match in matches(pattern, doc.text, doc.location)] for doc in docs
            ]
            yield f"{name}: {text}", name, [[span for span in spans if span.start < span.end] for spans in found]
        if rule.names:
            yield f"{name}: names", name, _listed(name, rule.names, tokenized)


def _trimmed(text: str, start: int, end: int, kind: str) -> AnnotatedSpan:
    return AnnotatedSpan(end - len(text[start:end].lstrip()), start + len(text[start:end].rstrip()), kind)


def _listed(kind: str, names: Sequence[str], docs: Sequence[Doc]) -> list[list[AnnotatedSpan]]:
    """In any letter case, but OR is not "or" in a text that has capitals."""
    acronyms = {name.lower() for name in names if is_acronym(name)} - set(names)
    lengths = np.array(list(map(len, docs)), dtype=np.int64)
    labels = Gazetteer.read([], {kind: names}).of([form for doc in docs for form in doc.forms], lengths)
    found = []
    for doc, roles in zip(docs, np.split(labels, np.cumsum(lengths))):
        offsets, is_cased = doc.offsets or [], not doc.text.islower()
        edges = zip(np.flatnonzero((roles == 0) | (roles == 3)), np.flatnonzero(roles >= 2))
        spans = (AnnotatedSpan(offsets[first][0], offsets[last][1], kind) for first, last in edges)
        found.append([span for span in spans if not (is_cased and doc.text[span.start : span.end] in acronyms)])
    return found

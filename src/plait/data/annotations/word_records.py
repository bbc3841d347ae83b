"""Records that have a list for each column of their words, as plait writes a treebank in JSON."""

from collections.abc import Mapping
from typing import Any

from plait.data.annotations.exports import tokens_of
from plait.data.conllu_rows import CONLLU_COLUMNS
from plait.data.doc import Doc
from plait.data.location import SourceLocation
from plait.data.spans import is_span_tag
from plait.data.tokens import are_strings, with_offsets
from plait.data.treebanks.brackets import read_one_tree

_COLUMNS = {name: name for name in (*CONLLU_COLUMNS[2:], "tags")}
_COLUMNS |= {"pos": "xpos", "pos_tags": "xpos", "lemmas": "lemma", "heads": "head", "tag": "tags"}


def has_word_columns(record: Any) -> bool:
    """Beyond span tags, which are read as spans are."""
    if not isinstance(record, Mapping) or tokens_of(record) is None or "intent" in record or "ner_tags" in record:
        return False
    columns = _columns(record)
    return "tree" in record or any(name != "tags" or not all(map(is_span_tag, columns[name])) for name in columns)


def of_word_record(record: Any, location: SourceLocation) -> Doc:
    if not isinstance(record, Mapping) or (forms := tokens_of(record)) is None:
        raise location.fault('this record needs "tokens", a list of strings, as the first has')
    columns = _columns(record)
    for name, labels in columns.items():
        if len(labels) != len(forms):
            raise location.fault(f"{len(labels)} labels of {name} for {len(forms)} tokens")
    text, offsets = with_offsets(forms, record["text"] if isinstance(record.get("text"), str) else None)
    fields = {
        key: value for key, value in record.items() if key not in ("text", "tree") and not isinstance(value, list)
    }
    tree = read_one_tree(record["tree"], location).tree if isinstance(record.get("tree"), str) else None
    if "tags" in columns and not all(map(is_span_tag, columns["tags"])):
        columns["xpos" if tree else "column 2"] = columns.pop("tags")
    doc = Doc(text, forms, columns, location, offsets=offsets, fields=fields, tree=tree)
    doc.check_heads()
    return doc


def _columns(record: Mapping[str, Any]) -> dict[str, list[str]]:
    names = _COLUMNS | {"labels": "deprel"} if "heads" in record else _COLUMNS
    lists = {names[key]: value for key, value in record.items() if key in names and isinstance(value, list)}
    return {name: list(map(str, labels)) for name, labels in lists.items() if name == "head" or are_strings(labels)}

"""Label Studio's tasks: those that it exports with annotations, and those that it imports with predictions.

Its JSON has a task's imported fields under "data", and each annotation's results by the name of their control. Its
JSON-MIN has a row for each annotation: the imported fields, the "id", the results, and then who made them and when.
Neither says which field is the text or which choice the intent, so the tasks of a file settle that together.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

from plait.data.annotations.offsets import SPAN_KEYS, is_whole, same_text
from plait.data.doc import Doc
from plait.data.location import SourceLocation
from plait.data.parallel.pair import DocPair
from plait.data.records import is_record, json_array
from plait.data.spans import AnnotatedSpan
from plait.data.tokens import are_strings

# The key that the annotations of one task share.
TASK = "_task"
# The names that its template for named entities gives to the text and to the control for spans.
_TEXT, _SPANS, _INTENT = "text", "label", "intent"
_BOOKKEEPING = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement")
_LINK = re.compile(r"([a-z][a-z0-9-]*://|/data/)\S+")


class _Annotation(NamedTuple):
    regions: list[Mapping[str, Any]]
    choices: dict[str, list[str]]  # by control
    annotator: Any = None


class _Task(NamedTuple):
    id: object
    data: Mapping[str, Any]
    annotations: list[_Annotation]
    # The tags of the interface that were annotated, which need not have the names of their fields.
    targets: Sequence[Any] = ()


def annotations_of(records: Sequence[tuple[Any, SourceLocation]]) -> Iterator[tuple[Any, SourceLocation]]:
    """In place of each task or row, a plain record for each of its annotations that counts. Other records stay."""
    if not any(is_record(record) and ("data" in record or "annotation_id" in record) for record, _ in records):
        yield from records
        return
    tasks = _tasks(records)
    field = _text_field(list(tasks.values()))
    choices = [annotation.choices for task in tasks.values() for annotation in task.annotations]
    controls = _narrowed(
        {control for chosen in choices for control in chosen} - {field},
        lambda control: control == _INTENT,
        lambda control: 2 * sum(control in chosen for chosen in choices) > len(choices),
    )
    are_links = field is not None and all(_LINK.fullmatch(str(task.data.get(field))) for task in tasks.values())
    turns = Counter[tuple[str, ...]]()
    are_shared = sum(len(task.annotations) for task in tasks.values()) > len(
        {str(task.id) for task in tasks.values() if task.annotations}
    )
    for number, (record, location) in enumerate(records):
        if (task := tasks.get(number)) is None:
            yield record, location
        elif not task.annotations:
            yield {"answer": "ignore"}, location
        else:
            text, regions = _text(task, field, location), _regions([task])
            if _LINK.fullmatch(text) and (are_links or regions) and not any(_is_in(span, text) for span in regions):
                raise location.fault(f'"{field}" is a link to the text, {text}; put the text itself in its place')
            fields: dict[str, Any] = {
                key: value for key, value in task.data.items() if isinstance(value, str | int | float)
            }
            for regions, chosen, annotator in task.annotations:
                intent = (
                    chosen.get(controls[0], []) if len(controls) == 1 else None if controls else task.data.get(_INTENT)
                )
                name = _name_of(annotator)
                turns[turn := (str(task.id), text, name)] += 1
                if are_shared:
                    fields = {
                        "id": task.id,
                        **fields,
                        "annotator": name if turns[turn] == 1 else f"{name} ({turns[turn]})",
                    }
                yield {**fields, "text": text, "slots": regions, "intent": intent, TASK: task.id}, location


def _name_of(annotator: Any) -> str:
    """An export has a user's number, address or whole record."""
    name = annotator.get("email") or annotator.get("id") if isinstance(annotator, Mapping) else annotator
    return "annotator" if name is None else str(name)


def texts_of(records: Iterable[tuple[Any, SourceLocation]]) -> Iterator[tuple[Any, SourceLocation]]:
    """In place of each task or row, its imported fields with the "text". They are read ahead only to find that."""
    for record, location in (records := iter(records)):
        task = _tasks([(record, location)]).get(0) if _is_task(record) or _is_row(record) else None
        if task is None:
            yield record, location
            continue
        if isinstance(task.data.get(_TEXT), str):
            yield task.data, location
            continue
        tasks = _tasks(rest := [(record, location), *records])
        field = _text_field(list(tasks.values()))
        for number, (record, location) in enumerate(rest):
            yield (
                {**task.data, "text": _text(task, field, location)} if (task := tasks.get(number)) else record,
                location,
            )


def _is_task(record: Any) -> bool:
    return is_record(record) and "text" not in record and is_record(record.get("data"))


def _is_row(record: Any) -> bool:
    return is_record(record) and "annotation_id" in record and ("annotator" in record or "id" in record)


def _tasks(records: Sequence[tuple[Any, SourceLocation]]) -> dict[int, _Task]:
    """By the number of their record."""
    tasks = {number: _from_task(record, number) for number, (record, _) in enumerate(records) if _is_task(record)}
    rows = {number: record for number, (record, _) in enumerate(records) if _is_row(record)}
    are_exported = any("lead_time" in row or any(map(_has_regions, row.values())) for row in rows.values())
    if not are_exported and any(isinstance(row.get(key), list) for row in rows.values() for key in SPAN_KEYS):
        return tasks  # another tool may number its annotations too
    results = _result_fields(list(rows.values()))
    return tasks | {number: _from_row(row, results, number) for number, row in rows.items()}


def _from_task(task: Mapping[str, Any], number: int) -> _Task:
    """A ground truth overrules the other annotations."""
    given = _objects(task.get("annotations") or task.get("completions"))
    given = [annotation for annotation in given if not (annotation.get("was_cancelled") or annotation.get("skipped"))]
    annotations, targets = [], []
    for annotation in [annotation for annotation in given if annotation.get("ground_truth")] or given:
        results = [result for result in _objects(annotation.get("result")) if isinstance(result.get("value"), Mapping)]
        values = ((str(result.get("from_name")), result["value"]) for result in results)
        annotations.append(_annotation(values, annotation.get("completed_by")))
        targets += [result.get("to_name") for result in results]
    return _Task(task.get("id", f"task {number + 1}"), task["data"], annotations, targets)


def _from_row(row: Mapping[str, Any], results: set[str], number: int) -> _Task:
    values = [(key, value) for key in row if key in results for value in _values(row[key])]
    annotations = [] if row["annotation_id"] in (None, "") else [_annotation(values, row.get("annotator"))]
    data = {key: value for key, value in row.items() if key not in _BOOKKEEPING[1:] and not _has_regions(value)}
    return _Task(row.get("id", f"row {number}"), data, annotations)


def _result_fields(rows: Sequence[Mapping[str, Any]]) -> set[str]:
    """Those that annotators filled. Imported ones come before the "id", and are in rows without an annotation too."""
    filled = {key for row in rows for key in row if key not in _BOOKKEEPING and _values(row[key])}
    of_regions = {key for row in rows for key in row if _has_regions(row[key])}
    imported = {key for row in rows if row["annotation_id"] is None for key in row if row[key]}
    after_id = {key for row in rows for key in itertools.dropwhile(lambda key: key != "id", row)}
    if "annotation_id" not in after_id:  # a program has put the keys in another order
        after_id = filled - {"entities", "spans"}
    # A result takes the place of an imported field of its name, so neither sign rules out the last of a kind.
    signs = after_id.__contains__, lambda key: key not in imported
    return {*_narrowed(of_regions, *signs), *_narrowed((filled - of_regions) & after_id, *signs)}


def _values(field: Any) -> list[Mapping[str, Any]]:
    """A row's field as the values of the full JSON. A single choice is shortened to its name."""
    return (
        [{"choices": [field]}] if isinstance(field, str) else _objects([field] if isinstance(field, Mapping) else field)
    )


def _has_regions(field: Any) -> bool:
    return any("start" in value and _labels(value) is not None for value in _objects(field))


def _labels(value: Mapping[str, Any]) -> Any:
    """A taxonomy's label is its whole path, since two branches may have leaves of one name."""
    if isinstance(paths := value.get("taxonomy"), list):
        return ["/".join(path) if are_strings(path) else path for path in paths]
    return value.get("labels", value.get("hypertextlabels"))


def _annotation(values: Iterable[tuple[str, Mapping[str, Any]]], annotator: Any) -> _Annotation:
    annotation = _Annotation([], {}, annotator)
    for control, value in values:
        if "start" in value and _labels(value):
            annotation.regions.append({**value, "labels": _labels(value)})
        elif "start" not in value and are_strings(names := value.get("choices", _labels(value))):
            annotation.choices[control] = names
    return annotation


def _regions(tasks: Iterable[_Task]) -> list[Mapping[str, Any]]:
    return [region for task in tasks for annotation in task.annotations for region in annotation.regions]


def _is_in(region: Mapping[str, Any], text: Any) -> bool:
    if not (is_whole(region["start"]) and is_whole(region.get("end")) and are_strings([region.get("text"), text])):
        return False
    return same_text(region["text"], text[int(region["start"]) : int(region["end"])])


def _text_field(tasks: Sequence[_Task]) -> str | None:
    """The one that the regions quote, or else that is named so, or else that alone has several words."""
    strings = {key for task in tasks for key, value in task.data.items() if isinstance(value, str)}
    quotes = {
        key: sum(_is_in(region, task.data.get(key)) for task in tasks for region in _regions([task])) for key in strings
    }
    fields = _narrowed(
        strings,
        lambda key: quotes[key] == max(quotes.values()),
        lambda key: key == _TEXT,
        lambda key: any(key in task.targets for task in tasks),
        lambda key: key != "id" and not any(key in marked.choices for task in tasks for marked in task.annotations),
        lambda key: any(" " in str(task.data.get(key, "")).strip() for task in tasks),
    )
    return fields[0] if len(fields) == 1 else None


def _text(task: _Task, field: str | None, location: SourceLocation) -> str:
    if field is None or not isinstance(text := task.data.get(field), str):
        names = ", ".join(f'"{key}"' for key, value in task.data.items() if isinstance(value, str))
        raise location.fault(
            f'nothing tells which field holds the text; name it "text". The strings are: {names or "none"}'
        )
    return text


def _narrowed(names: Iterable[str], *preferences: Callable[[str], bool]) -> list[str]:
    """Each preference in turn keeps the names that meet it, if any do."""
    kept = sorted(names)
    for is_preferred in preferences:
        kept = list(filter(is_preferred, kept)) or kept
    return kept


def to_task(doc: Doc, score: float | None = None) -> dict[str, Any]:
    """With a model's answer as a prediction, or else with what the text has as an annotation.

    `score` is how sure the model is of all of its answer. Where labels are not spans, each word is one.
    """
    columns = [name for name in doc.predicted if name in doc.columns]
    labelled = [name for name in columns if name != "head"]
    spans = doc.spans if doc.predicted.keys() & {"spans", "intent"} or not labelled else doc.spans_of(labelled[0])
    if "tree" in doc.predicted and doc.tree is not None and (offsets := doc.offsets):
        spans = [
            AnnotatedSpan(offsets[node.first][0], offsets[node.last][1], node.label, probability=node.probability)
            for node in doc.tree.nodes
        ]
    results: list[dict[str, Any]] = []
    for number, span in enumerate(spans, 1):
        region = {"start": span.start, "end": span.end, "text": doc.text[span.start : span.end], "labels": [span.type]}
        results.append(
            {"id": f"span{number}", "from_name": _SPANS, "to_name": _TEXT, "type": "labels", "value": region}
        )
        results[-1] |= {} if span.probability is None else {"score": span.probability}
    if doc.intent is not None:
        choice = {"from_name": _INTENT, "to_name": _TEXT, "type": "choices", "value": {"choices": [doc.intent]}}
        results.append({"id": "intent", **choice})
    data = {**doc.fields, _TEXT: doc.text}
    if not doc.predicted:
        is_annotated = results or doc.location.format not in ("text", "table")
        return {"data": data, "annotations": [{"result": results}]} if is_annotated else {"data": data}
    if score is None:
        score = math.prod(probability for name in columns for probability in doc.probabilities(name))
    return {"data": data, "predictions": [{"model_version": "plait", "score": score, "result": results}]}


def pair_to_task(pair: DocPair, score: float) -> dict[str, Any]:
    """Its links are the text of a box, to be corrected there."""
    links = {
        "id": "links",
        "from_name": "links",
        "to_name": _TEXT,
        "type": "textarea",
        "value": {"text": [pair.pharaoh()]},
    }
    prediction = {"model_version": "plait", "score": score, "result": [links]}
    return {"data": {_TEXT: pair.source.text, "translation": pair.target.text}, "predictions": [prediction]}


def write_tasks(tasks: Iterable[Any], out: IO[str]) -> None:
    out.writelines(json_array(tasks))


def _objects(value: Any) -> list[Mapping[str, Any]]:
    return [item for item in value if isinstance(item, Mapping)] if isinstance(value, list) else []

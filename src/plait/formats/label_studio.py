"""Label Studio's tasks: those that it exports with annotations, and those that it imports with predictions."""

import json
from collections.abc import Iterable, Mapping
from typing import IO, Any

# The names that its template for named entities gives to the text and to the control for spans.
_TEXT, _SPANS, _INTENT = "text", "label", "intent"


def read_task(task: Mapping[str, Any]) -> dict[str, Any]:
    """As a record with "text", "entities" and any "intent". The ground truth counts, or the last annotation."""
    data = dict(task["data"])
    annotations = [each for each in _objects(task.get("annotations")) if not each.get("was_cancelled")]
    chosen: Any = max(reversed(annotations), key=lambda each: bool(each.get("ground_truth")), default={})
    results = _objects(chosen.get("result"))
    if not isinstance(data.get("text"), str):
        # The annotations name a tag of the interface, which need not have the name of its field.
        texts = {key: value for key, value in data.items() if isinstance(value, str)}
        named = [value for key, value in texts.items() if any(each.get("to_name") == key for each in results)]
        if len(candidates := named or list(texts.values())) == 1:
            data["text"] = candidates[0]
    if not annotations:
        return data | {"answer": "ignore"}
    values = [each["value"] for each in results if isinstance(each.get("value"), Mapping)]
    choices = [each["choices"] for each in values if "start" not in each and isinstance(each.get("choices"), list)]
    intent = {"intent": choices[0][0]} if len(choices) == 1 == len(choices[0]) else {}
    spans = [each for each in values if "labels" in each or "hypertextlabels" in each]
    return {"text": data.get("text"), "entities": spans, **intent}


def as_task(
    data: Mapping[str, Any], spans: Iterable[Mapping[str, Any]], score: float, intent: str | None = None
) -> Any:
    """`data` has the "text", and `score` is how sure the model is of all of its answer."""
    results: list[dict[str, Any]] = [
        {
            "id": f"span{number}",
            "from_name": _SPANS,
            "to_name": _TEXT,
            "type": "labels",
            "value": {
                "start": span["start"],
                "end": span["end"],
                "text": data["text"][span["start"] : span["end"]],
                "labels": [span["type"]],
            },
            "score": span["probability"],
        }
        for number, span in enumerate(spans, 1)
    ]
    if intent is not None:
        choice = {"from_name": _INTENT, "to_name": _TEXT, "type": "choices", "value": {"choices": [intent]}}
        results.append({"id": "intent", **choice})
    return {"data": dict(data), "predictions": [{"model_version": "plait", "score": score, "result": results}]}


def write_tasks(tasks: Iterable[Any], out: IO[str]) -> None:
    out.write("[\n" + ",\n".join(json.dumps(each, ensure_ascii=False) for each in tasks) + "\n]\n")


def _objects(value: Any) -> list[Mapping[str, Any]]:
    return [each for each in value if isinstance(each, Mapping)] if isinstance(value, list) else []

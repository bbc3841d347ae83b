"""The protocol of Label Studio's machine learning backends."""

from typing import Any
from xml.etree import ElementTree

from fastapi import APIRouter
from pydantic import BaseModel

from plait.data.annotations.label_studio import to_task
from plait.errors import InputError
from plait.serve.service import Service

_LAYERS = "intent", "spans", "columns"
# From the type of a result to the tag that takes it.
_CONTROLS = {"labels": "Labels", "choices": "Choices"}


class Task(BaseModel):
    data: dict[str, Any]


def add_routes(router: APIRouter, service: Service) -> None:
    @router.post("/setup")
    async def setup(model: str | None = None) -> dict[str, str]:
        """For Label Studio. The address and the token that it sends are not used."""
        return {"model_version": service.find(model, *_LAYERS).version}

    @router.post("/webhook", include_in_schema=False)
    async def webhook() -> dict[str, str]:
        """Label Studio tells of each new annotation, and gives up on a backend that fails to answer."""
        return {"status": "this server does not train; replace its model file"}


async def predict(service: Service, name: str | None, tasks: list[Task], config: str | None, size: int) -> Any:
    """Predictions that name the project's own tags, since Label Studio shows no others."""
    served, (field, controls) = service.find(name, *_LAYERS), _read_config(config)
    if not all(isinstance(task.data.get(field), str) for task in tasks):
        raise InputError(f"the data of each task needs a text under {field!r}")
    predictions = []
    for doc in await service.annotate(served, [{"text": task.data[field]} for task in tasks], size):
        [prediction] = to_task(doc, served.model.certainty(doc))["predictions"]
        results = [result | controls[result["type"]] for result in prediction["result"] if result["type"] in controls]
        predictions.append(prediction | {"result": results, "model_version": served.version})
    return {"results": predictions, "model_version": served.version}


def _read_config(config: str | None) -> tuple[str, dict[str, dict[str, str]]]:
    """The field of a task that holds its text, and for each type of result the names of its tags."""
    if not config:
        return "text", {kind: {} for kind in _CONTROLS}
    if "<!DOCTYPE" in config:
        raise InputError("label_config may not have a DOCTYPE")
    try:
        view = ElementTree.fromstring(config)
    except ElementTree.ParseError as error:
        raise InputError(f"label_config is not XML: {error}") from None
    for text in view.iter("Text"):
        controls = {}
        for kind, tag in _CONTROLS.items():
            names = [node.get("name", "") for node in view.iter(tag) if node.get("toName") == text.get("name")]
            if names:
                # Of several choices the intent is the one of that name, as in an export.
                controls[kind] = {
                    "from_name": "intent" if "intent" in names else names[0],
                    "to_name": text.get("name", ""),
                }
        if controls:
            if text.get("valueType") == "url":
                raise InputError("the project's texts are links, which this server does not follow")
            return text.get("value", "").removeprefix("$"), controls
    raise InputError("label_config has no Text with Labels or Choices")

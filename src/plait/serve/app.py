"""plait's own routes, and the application that holds all of them."""

import asyncio
import base64
import hashlib
import json
import re
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

import plait
from plait.data.doc import Doc
from plait.display.pages import intent_table
from plait.errors import InputError
from plait.serve import label_studio, rasa, udpipe
from plait.serve.guard import Guard, Refusal
from plait.serve.models import ServedModel, record_of
from plait.serve.service import Service

_PAGE = files("plait.serve").joinpath("page.html").read_text("utf-8")
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(re.split("</?script>", _PAGE)[1].encode()).digest()).decode()
_POLICY = (
    f"default-src 'none'; script-src 'sha256-{_SCRIPT_HASH}'; style-src 'unsafe-inline'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
)


class Text(BaseModel):
    text: str


class Texts(BaseModel):
    """One of `text`, `texts` and `inputs`; or Label Studio's `tasks`."""

    text: str | None = None
    texts: list[str] | None = None
    inputs: list[Any] | None = Field(None, description="What the model's `predict` takes, such as lists of words.")
    model: str | None = Field(None, description="Its name. By default the first.")
    tasks: list[label_studio.Task] | None = None
    label_config: str | None = None


def make_app(models: Sequence[ServedModel], token: str | None = None, hosts: Collection[str] = ()) -> FastAPI:
    service = Service(models)

    @asynccontextmanager
    async def following_files(_: FastAPI) -> AsyncIterator[None]:
        def count(outcome: str) -> None:
            service.reloads.labels(outcome).inc()

        followers = [asyncio.create_task(served.follow(count)) for served in models]
        yield
        for follower in followers:
            follower.cancel()

    # FastAPI's pages about the API load their scripts from other sites.
    app = FastAPI(title="plait", version=plait.__version__, docs_url=None, redoc_url=None, lifespan=following_files)
    app.state.service = service
    for_any_model = _prediction_routes(service)
    label_studio.add_routes(for_any_model, service)
    rasa.add_routes(for_any_model, service)
    app.include_router(for_any_model)
    # Some clients can be given only the start of an address.
    app.include_router(for_any_model, prefix="/models/{model}", include_in_schema=False)
    udpipe.add_routes(app.router, service)

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(_PAGE, headers={"Content-Security-Policy": _POLICY})

    @app.get("/metrics")
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(service.metrics(), media_type=CONTENT_TYPE_LATEST)

    for kind in (Refusal, InputError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _as_response)
    app.add_middleware(Guard, token=token, hosts=hosts, on_response=service.count_response)
    return app


def _prediction_routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.post("/predict")
    async def predict(body: Texts, request: Request, model: str | None = None) -> Response:
        """For `text`, the object that `plait predict --json` writes. For `texts` or `inputs`, a list of them."""
        if [body.text, body.texts, body.inputs, body.tasks].count(None) != 3:
            raise InputError('give one of "text", "texts" and "inputs"')
        name, size = model or body.model, len(await request.body())
        if body.tasks is not None:
            answer = await label_studio.predict(service, name, body.tasks, body.label_config, size)
        else:
            served, texts = service.find(name), body.texts or [] if body.text is None else [body.text]
            inputs = body.inputs or [_as_input(served, text) for text in texts]
            records = list(map(record_of, await service.annotate(served, inputs, size)))
            answer = records if body.text is None else records[0]
        return Response(json.dumps(answer, default=str), media_type="application/json")

    @router.post("/render")
    async def render(body: Text, model: str | None = None) -> dict[str, str]:
        """The answer as a piece of HTML, as the page at / shows it."""
        served = service.find(model)
        [doc] = await service.annotate(served, [_as_input(served, body.text)], len(body.text))
        parts = doc.sentences if served.model.layer == "text" else [doc]
        return {
            "html": "".join(part._repr_html_() for part in parts) + (intent_table(doc) if isinstance(doc, Doc) else "")
        }

    @router.get("/health")
    async def health() -> dict[str, str]:
        """It answers once the models are loaded and their kernels are warm."""
        return {"status": "UP"}

    return router


def _as_input(served: ServedModel, text: str) -> Any:
    """A model of two languages takes a line of its bitext."""
    if served.model.layer == "dependencies" and (tags := set(served.model.fields) - {"FORM"}):
        raise InputError(f'this parser reads {", ".join(sorted(tags))}; give them in "inputs", or serve a pipeline')
    if "pairs" not in served.model.layer:
        return {"text": text}
    sides = text.split("\t" if "\t" in text else "|||")
    if len(sides) != 2:
        raise InputError("give a sentence and its translation, with ||| or a tab between them")
    return [side.strip() for side in sides]


async def _as_response(request: Request, error: Exception) -> Response:
    """Every fault is one line, under "error"."""
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        is_json = "json" in request.headers.get("content-type", "")
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        error = Refusal(422, cause if is_json else "send JSON, with the header Content-Type: application/json")
    elif isinstance(error, HTTPException):
        error = Refusal(error.status_code, error.detail)
    return (error if isinstance(error, Refusal) else Refusal(422, str(error))).response()

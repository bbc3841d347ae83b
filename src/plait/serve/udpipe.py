"""UDPipe's `/process` and `/models`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import APIRouter, Request

from plait.data.doc import Doc
from plait.data.treebanks.conllu import read_conllu
from plait.errors import InputError
from plait.serve.guard import Refusal
from plait.serve.service import Service

# The columns that each stage fills.
_STAGES = {"tagger": ("lemma", "upos", "xpos", "feats"), "parser": ("head", "deprel")}
_TOKENIZER_OPTIONS = {"", "presegmented", "ranges", "normalized_spaces"}


def add_routes(router: APIRouter, service: Service) -> None:
    @router.get("/models")
    async def models() -> dict[str, Any]:
        """Each model's name, with those of UDPipe's stages that it has."""
        stages = {
            name: ["tokenizer", *_STAGES] if served.model.layer == "text" else []
            for name, served in service.models.items()
        }
        return {"models": stages, "default_model": max(stages, key=lambda name: len(stages[name]))}

    @router.post("/process")
    @router.get("/process")
    async def process(request: Request) -> dict[str, Any]:
        """CoNLL-U, for UDPipe's parameters data, model, tokenizer, input, tagger, parser and output."""
        given = dict(request.query_params)
        try:
            async with request.form() as form:
                for name, value in form.items():
                    given[name] = value if isinstance(value, str) else (await value.read()).decode("utf-8-sig")
            served = service.find(given.get("model"), "text")
            return {"model": served.name, "acknowledgements": [], "result": await _process(service, served, given)}
        except (InputError, UnicodeDecodeError) as error:
            raise Refusal(400, str(error)) from None


async def _process(service: Service, served: Any, given: Mapping[str, str]) -> str:
    if "data" not in given:
        raise InputError("the parameter data is missing")
    if given.get("output", "conllu") != "conllu":
        raise InputError("the only output is conllu")
    data, choices = given["data"].removeprefix("\ufeff"), set(given.get("tokenizer", "").split(";"))
    if not choices <= _TOKENIZER_OPTIONS:
        raise InputError("the options of the tokenizer are presegmented, ranges and normalized_spaces")
    unasked = [name for stage, names in _STAGES.items() if given.get(stage, "none") == "none" for name in names]
    form, sentences = None if "tokenizer" in given else given.get("input", "conllu"), list[Doc]()
    if form == "conllu":
        asked = [name for names in _STAGES.values() for name in names if name not in unasked]
        sentences = [doc.without(*asked) for doc in read_conllu(re.split("\r?\n", data), "data") if doc]
        texts = await service.annotate(served, sentences, len(data))
    else:
        has_words = form in ("horizontal", "vertical")
        options = {"presegmented": has_words or "presegmented" in choices, "tokenized": has_words}
        texts = await service.annotate(served, [_as_text(data, form)], len(data), **options)
    parsed = [sentence for text in texts for sentence in text.sentences]
    _restore(parsed, sentences, unasked)
    return "".join(sentence.to_conllu(offsets="ranges" in choices) for sentence in parsed)


def _as_text(data: str, form: str | None) -> str:
    if form in (None, "horizontal", "generic_tokenizer"):
        return data
    if form != "vertical":
        raise InputError("the inputs are conllu, horizontal, vertical and generic_tokenizer")
    words = (line.partition("\t")[0].strip().replace(" ", "\N{NO-BREAK SPACE}") for line in data.splitlines())
    return "".join(f"{word} " if word else "\n" for word in words)


def _restore(parsed: Sequence[Doc], given: Sequence[Doc], columns: Sequence[str]) -> None:
    """Tags and tree are inferred together, but a stage that was not asked for leaves its columns as they came."""
    for number, sentence in enumerate(parsed):
        for name in columns:
            sentence.columns[name] = given[number].column(name) if given else ["_"] * len(sentence)

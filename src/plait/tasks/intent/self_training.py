"""Learning from unlabelled queries: a first model labels them, and a second learns from those that it is sure of."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from plait.data.doc import Doc
from plait.data.files import is_path, source_name
from plait.errors import InputError
from plait.tasks.base.options import Options
from plait.tasks.base.task import Task
from plait.tasks.base.training import TrainingData, in_stage

_SHARE_KEPT = 0.8


def guessed_by(teacher: Task, docs: TrainingData) -> list[Doc]:
    """Train the teacher on the docs, and return the surest of their `unlabelled` queries with its answers as gold."""
    source = Path(docs.options.unlabelled) if is_path(docs.options.unlabelled) else docs.options.unlabelled
    if not (texts := [doc for doc in teacher.read(source, Options(column=docs.options.column)) if doc.text.strip()]):
        raise InputError("there are no queries to learn from", source_name(source))
    options = replace(docs.options, unlabelled=None, calibrate=False, checkpoint=None)
    progress = in_stage("first model", docs.progress)
    teacher.train(TrainingData(docs, docs.source, docs.dev, options, progress, docs.choices, docs.earlier))
    answers = chain.from_iterable(teacher.annotated(texts, Options(probabilities=True)))
    return list(teacher.read(_surest(answers, teacher.certainty), Options(), gold=True))


def _surest(docs: Iterable[Doc], certainty: Callable[[Doc], float]) -> list[dict[str, Any]]:
    """As training records. Each intent keeps the same share of its queries, or the easy ones would take over."""
    by_intent = defaultdict(list)
    for doc in docs:
        if doc.in_scope:
            by_intent[doc.intent].append(doc)
    return [
        {"text": doc.text, "intent": intent, "slots": [[slot.start, slot.end, slot.type] for slot in doc.spans]}
        for intent, queries in by_intent.items()
        for doc in sorted(queries, key=certainty, reverse=True)[: round(_SHARE_KEPT * len(queries))]
    ]

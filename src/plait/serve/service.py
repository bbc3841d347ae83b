"""What the routes share: the models, the queue before them, and the metrics."""

import os
from collections.abc import Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import Scope

from plait.errors import InputError
from plait.serve.batcher import Batcher, QueueFull
from plait.serve.guard import Refusal
from plait.serve.models import Annotate, ServedModel

MOST_TEXTS = 1_000
# Where several workers keep their metrics, so that any of them can report the sums.
METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


class Service:
    def __init__(self, models: Sequence[ServedModel]) -> None:
        self.models = {model.name: model for model in models}
        if len(self.models) < len(models):
            raise InputError("two models have the same name, which is the file's without .plait; rename one")
        self.registry = registry = CollectorRegistry()
        self.responses = Counter("plait_responses", "Responses.", ["route", "status"], registry=registry)
        self.reloads = Counter("plait_reloads", "Replaced model files.", ["outcome"], registry=registry)
        self.seconds = Histogram("plait_prediction_seconds", "Waiting and predicting.", registry=registry)
        sizes = Histogram("plait_batch_texts", "Texts in a batch.", buckets=[4**n for n in range(6)], registry=registry)
        self.batcher = Batcher(sizes.observe)

    def find(self, name: str | None, *layers: str) -> ServedModel:
        """By name, or else the first that works on one of the layers, in their order."""
        if name and name not in self.models:
            raise Refusal(404, f"there is no such model; this server has {', '.join(self.models)}")
        candidates = [self.models[name]] if name else list(self.models.values())
        fitting = (served for layer in layers for served in candidates if served.model.layer == layer)
        if (served := next(fitting, None) if layers else candidates[0]) is None:
            raise Refusal(400, f"this route has no meaning for a model whose task is {candidates[0].model.task}")
        return served

    async def annotate(self, served: ServedModel, inputs: list[Any], size: int, **options: Any) -> Sequence[Any]:
        """`size` is that of the request, in characters."""
        if len(inputs) > MOST_TEXTS:
            raise Refusal(413, f"{len(inputs):,} texts, and the limit is {MOST_TEXTS:,}")
        if not inputs:
            return []
        are_texts = all(isinstance(given, dict) and given.keys() == {"text"} for given in inputs)
        try:
            with self.seconds.time():
                return await self.batcher(
                    Annotate(served, tuple(options.items()), None if are_texts else object()), inputs, size
                )
        except QueueFull:
            raise Refusal(503, "too many requests are waiting; try again") from None

    def count_response(self, scope: Scope, status: int) -> None:
        """By the route's pattern, since a path is the client's text."""
        self.responses.labels(getattr(scope.get("route"), "path", "other"), status).inc()

    def metrics(self) -> bytes:
        if METRICS_FOLDER not in os.environ:
            return generate_latest(self.registry)
        MultiProcessCollector(registry := CollectorRegistry())
        return generate_latest(registry)

"""A spaCy component that runs a model of entities: `nlp.add_pipe("plait", config={"model": "names.plait"})`."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from spacy.language import Language
from spacy.tokens import Doc, SpanGroup
from spacy.util import filter_spans, minibatch

import plait
from plait.errors import InputError

_FILE_NAME = "model.plait"
# Where spaCy's own span categoriser puts its spans.
_USUAL_KEY = "sc"


class EntityComponent:
    """Sets `doc.ents`, keeping any that are there; or with `spans_key`, `doc.spans[spans_key]` with its "scores".

    A nested model sets both, and `doc.ents` then has the outermost. A span grows to spaCy's whole tokens.
    """

    def __init__(self, path: str, spans_key: str | None, threshold: float | None) -> None:
        self.path, self.spans_key, self.threshold = Path(path), spans_key, threshold

    @cached_property
    def model(self) -> Any:
        """Loaded late, since a saved pipeline names a file that only its own copy replaces."""
        if (model := plait.load(self.path)).task != "entities":
            raise InputError(f"the model's task is {model.task}, not entities", self.path)
        return model

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], batch_size: int = 1_000) -> Iterator[Doc]:
        key = self.spans_key or (_USUAL_KEY if self.model.is_nested else None)
        for batch in minibatch(docs, batch_size):
            for doc, answer in zip(batch, self.model.stream([each.text for each in batch], self.threshold)):
                found = answer["entities"]
                spans = [
                    doc.char_span(each["start"], each["end"], each["type"], alignment_mode="expand") for each in found
                ]
                if key:
                    doc.spans[key] = SpanGroup(
                        doc, name=key, attrs={"scores": [each["probability"] for each in found]}, spans=spans
                    )
                if not self.spans_key:
                    free = [span for span in spans if not any(token.ent_type for token in span)]
                    doc.set_ents([*doc.ents, *filter_spans(free)])
                yield doc

    def to_disk(self, path: Path, exclude: Iterable[str] = ()) -> None:
        Path(path).mkdir(exist_ok=True)
        self.model.save(Path(path, _FILE_NAME))

    def from_disk(self, path: Path, exclude: Iterable[str] = ()) -> Self:
        self.path = Path(path, _FILE_NAME)
        vars(self).pop("model", None)
        return self


@Language.factory("plait", assigns=["doc.ents", "doc.spans"], default_config={"spans_key": None, "threshold": None})
def make_component(
    nlp: Language, name: str, model: str, spans_key: str | None, threshold: float | None
) -> EntityComponent:
    return EntityComponent(model, spans_key, threshold)

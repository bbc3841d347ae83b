"""A spaCy component that runs entities or a pipeline: `nlp.add_pipe("plait", config={"model": "names.plait"})`."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from spacy.language import Language
from spacy.tokens import Doc, SpanGroup
from spacy.util import filter_spans, minibatch

import plait
from plait.errors import InputError
from plait.formats.analysis import Analysis, Word

_FILE_NAME = "model.plait"
# Where spaCy's own span categoriser puts its spans.
_USUAL_KEY = "sc"
_SPACE = Word("", 0, 0, upos="SPACE", xpos="_SP", deprel="dep")


class EntityComponent:
    """Sets `doc.ents`, keeping any that are there; or with `spans_key`, `doc.spans[spans_key]` with its "scores".

    A nested model sets both, and `doc.ents` then has the outermost. A span grows to spaCy's whole tokens.

    With a pipeline's model, it returns a new `Doc` of the same text, with plait's own tokens, tags, lemmas and trees.
    """

    def __init__(self, path: str, spans_key: str | None, threshold: float | None) -> None:
        self.path, self.spans_key, self.threshold = Path(path), spans_key, threshold

    @cached_property
    def _loaded(self) -> Any:
        """Loaded late, since a saved pipeline names a file that only its own copy replaces.

        It must not be called `model`, which spaCy looks for before that.
        """
        if (model := plait.load(self.path)).task not in ("entities", "pipeline"):
            raise InputError(f"the model's task is {model.task}, not entities or pipeline", self.path)
        return model

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], batch_size: int = 1_000) -> Iterator[Doc]:
        if self._loaded.task == "pipeline":
            for batch in minibatch(docs, batch_size):
                yield from map(_as_doc, batch, self._loaded.predict([each.text for each in batch]))
            return
        key = self.spans_key or (_USUAL_KEY if self._loaded.is_nested else None)
        for batch in minibatch(docs, batch_size):
            for doc, answer in zip(batch, self._loaded.stream([each.text for each in batch], self.threshold)):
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
        self._loaded.save(Path(path, _FILE_NAME))

    def from_disk(self, path: Path, exclude: Iterable[str] = ()) -> Self:
        self.path = Path(path, _FILE_NAME)
        vars(self).pop("_loaded", None)
        return self


def _as_doc(given: Doc, analysis: Analysis) -> Doc:
    """Entities, categories and user data carry over."""
    text, pieces, places = analysis.text, list[tuple[int, int, Word, Word | None]](), dict[int, int]()

    def add_space(end: int, beside: Word | None) -> None:
        """spaCy keeps one space with the token before, and makes a token of any more."""
        start = pieces[-1][1] + text.startswith(" ", pieces[-1][1]) if pieces else 0
        pieces.extend([(start, end, _SPACE, beside)] * (start < end))

    for sentence in analysis.sentences:
        heads = [None, *sentence.words]
        for token in sentence.tokens:
            add_space(token.start, pieces[-1][2] if pieces else token.words[0])
            # A Doc must spell its text. Where a token's words do not, the one nearest the root stands for all.
            is_spelled = token.words[0].end < token.end
            places |= {id(word): len(pieces) + at * is_spelled for at, word in enumerate(token.words)}
            kept = token.words if is_spelled else [min(token.words, key=partial(_depth, sentence.words))]
            pieces += [(word.start, word.end, word, heads[word.head]) for word in kept]
    add_space(len(text), pieces[-1][2] if pieces else None)

    def column(name: str) -> list[str]:
        return [value if (value := getattr(word, name)) != "_" else "" for _, _, word, _ in pieces]

    doc = Doc(
        given.vocab,
        words=[text[start:end] for start, end, _, _ in pieces],
        spaces=[own[1] < following for own, following in zip(pieces, [*(each[0] for each in pieces[1:]), len(text)])],
        user_data=given.user_data,
        tags=column("xpos"),
        pos=column("upos"),
        morphs=column("feats"),
        lemmas=column("lemma"),
        heads=[at if head is None else places[id(head)] for at, (*_, head) in enumerate(pieces)],
        deps=["ROOT" if head is None else word.deprel for _, _, word, head in pieces],
    )
    spans = (doc.char_span(each.start_char, each.end_char, each.label, alignment_mode="expand") for each in given.ents)
    doc.cats, doc._context = given.cats, given._context
    doc.set_ents(filter_spans(spans), default="unmodified")
    return doc


def _depth(words: list[Word], word: Word) -> int:
    return word.head and 1 + _depth(words, words[word.head - 1])


@Language.factory("plait", assigns=["doc.ents", "doc.spans"], default_config={"spans_key": None, "threshold": None})
def make_component(
    nlp: Language, name: str, model: str, spans_key: str | None, threshold: float | None
) -> EntityComponent:
    return EntityComponent(model, spans_key, threshold)

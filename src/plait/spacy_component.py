"""A spaCy component that runs entities or a pipeline: `nlp.add_pipe("plait", config={"model": "names.plait"})`."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from spacy.language import Language
from spacy.scorer import Scorer, get_ner_prf
from spacy.tokens import Doc, Span, SpanGroup, Token
from spacy.training import Example
from spacy.util import filter_spans, minibatch

import plait
from plait.data.doc import Doc as PlaitDoc
from plait.data.words import Word
from plait.errors import InputError

_FILE_NAME = "model.plait"
# Where spaCy's own span categoriser puts its spans.
_USUAL_KEY = "sc"
[_SPACE] = PlaitDoc(forms=[" "], columns={"upos": ["SPACE"], "xpos": ["_SP"], "deprel": ["dep"]}).words


class Component:
    """Sets `doc.ents`, keeping any that are there; or with `spans_key`, `doc.spans[spans_key]` with its "scores".

    A nested model sets both, and `doc.ents` then has the outermost. A span grows to spaCy's whole tokens.

    With a pipeline's model, it returns a new `Doc` of the same text, with plait's own tokens, tags, lemmas and trees.
    """

    def __init__(self, path: str, spans_key: str | None, threshold: float | None) -> None:
        self.path, self.spans_key, self.threshold = path, spans_key, threshold

    @cached_property
    def _loaded(self) -> Any:
        """Loaded late, since a saved pipeline names a file that only its own copy replaces.

        It must not be called `model`, which spaCy looks for before that.
        """
        if (model := plait.tasks.load_task(self.path)).task not in ("entities", "pipeline"):
            raise InputError(f"the model's task is {model.task}, not entities or pipeline", self.path)
        return model

    @property
    def labels(self) -> tuple[str, ...]:
        """The types of entities, or a pipeline's tags and relations. spaCy asks before a saved copy is in place too."""
        try:
            model = self._loaded
        except (FileNotFoundError, IsADirectoryError):
            return ()
        if model.task == "entities":
            return tuple(model.types)
        tags = {tag for upos, xpos, _ in model.tags.written for tag in (upos, xpos)} - {"_"}
        relations = set(model.written_labels()) - {"root"}
        return (*sorted(tags), "ROOT", *sorted(relations))

    @property
    def _key(self) -> str | None:
        return self.spans_key or (_USUAL_KEY if self._loaded.is_nested else None)

    def score(self, examples: Iterable[Example], **_: Any) -> dict[str, Any]:
        """For `nlp.evaluate`: the figures that spaCy's own components give for the same annotations."""
        examples = list(examples)
        if self._loaded.task == "pipeline":
            return _pipeline_scores(examples)
        scores = {} if self.spans_key else get_ner_prf(examples)
        if key := self._key:
            scores |= Scorer.score_spans(
                examples,
                f"spans_{key}",
                getter=lambda doc, _: doc.spans.get(key, []),
                has_annotation=lambda doc: key in doc.spans,
                allow_overlap=True,
            )
        return scores

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], batch_size: int = 1_000) -> Iterator[Doc]:
        if self._loaded.task == "pipeline":
            for batch in minibatch(docs, batch_size):
                yield from map(_as_doc, batch, self._loaded.predict([doc.text for doc in batch]))
            return
        key = self._key
        for batch in minibatch(docs, batch_size):
            for doc, answer in zip(batch, self._loaded.stream([doc.text for doc in batch], self.threshold)):
                entities = answer["entities"]
                spans = [
                    doc.char_span(entity["start"], entity["end"], entity["type"], alignment_mode="expand")
                    for entity in entities
                ]
                if key:
                    doc.spans[key] = SpanGroup(
                        doc, name=key, attrs={"scores": [entity["probability"] for entity in entities]}, spans=spans
                    )
                if not self.spans_key:
                    free = [span for span in spans if not any(token.ent_type for token in span)]
                    doc.set_ents([*doc.ents, *filter_spans(free)])
                yield doc

    def to_disk(self, path: Path, exclude: Iterable[str] = ()) -> None:
        Path(path).mkdir(exist_ok=True)
        self._loaded.save(Path(path, _FILE_NAME))

    def from_disk(self, path: Path, exclude: Iterable[str] = ()) -> Self:
        self.path = str(Path(path, _FILE_NAME))
        vars(self).pop("_loaded", None)
        return self


class _Piece(NamedTuple):
    """One of spaCy's tokens. `head` is the word that it hangs from."""

    start: int
    end: int
    word: Word
    head: Word | None


def _as_doc(given: Doc, analysis: PlaitDoc) -> Doc:
    text, pieces, places = analysis.text, list[_Piece](), dict[tuple[int, int], int]()

    def add_space(end: int, beside: Word | None) -> None:
        """spaCy keeps one space with the token before, and makes a token of any more."""
        start = pieces[-1].end if pieces else 0
        if (start := start + 1 if pieces and text.startswith(" ", start) else start) < end:
            pieces.append(_Piece(start, end, _SPACE, beside))

    for token in analysis.tokens:
        add_space(token.start, pieces[-1].word if pieces else token.words[0])
        # A Doc must spell its text. Where a token's words do not, the one nearest the root stands for all.
        is_spelled = token.words[0].end < token.end
        places |= {_key(word): len(pieces) + (at if is_spelled else 0) for at, word in enumerate(token.words)}
        kept = token.words if is_spelled or len(token.words) == 1 else [min(token.words, key=_depth)]
        pieces += [_Piece(word.start, word.end, word, word.parent) for word in kept]
    add_space(len(text), pieces[-1].word if pieces else None)

    def column(name: str) -> list[str]:
        return [value if (value := getattr(piece.word, name)) != "_" else "" for piece in pieces]

    next_starts = [*(piece.start for piece in pieces[1:]), len(text)]
    doc = Doc(
        given.vocab,
        words=[text[piece.start : piece.end] for piece in pieces],
        spaces=[piece.end < start for piece, start in zip(pieces, next_starts)],
        tags=column("xpos"),
        pos=column("upos"),
        morphs=column("feats"),
        lemmas=column("lemma"),
        heads=[at if piece.head is None else places[_key(piece.head)] for at, piece in enumerate(pieces)],
        deps=["ROOT" if piece.head is None else piece.word.deprel for piece in pieces],
    )
    _carry_over(given, doc)
    return doc


def _key(word: Word) -> tuple[int, int]:
    return word.sentence.start, word.index


def _carry_over(given: Doc, doc: Doc) -> None:
    """What earlier components set, unless plait has its own. A span grows to whole tokens."""

    def moved(span: Span) -> Span:
        grown = doc.char_span(span.start_char, span.end_char, alignment_mode="expand") or doc[:0]
        return Span(doc, grown.start, grown.end, span.label, kb_id=span.kb_id, span_id=span.id)

    for name in ("cats", "user_data", "user_hooks", "user_token_hooks", "user_span_hooks", "sentiment", "_context"):
        setattr(doc, name, getattr(given, name))
    doc.set_ents(
        filter_spans(map(moved, given.ents)), default="outside" if given.has_annotation("ENT_IOB") else "unmodified"
    )
    for key, group in given.spans.items():
        doc.spans[key] = SpanGroup(doc, name=group.name, attrs=group.attrs, spans=list(map(moved, group)))
    starts = [token.idx for token in given]
    earlier = [bisect_right(starts, token.idx) - 1 for token in doc]
    if given.tensor.size:
        doc.tensor = given.tensor[earlier]
    for token, old in zip(doc, map(given.__getitem__, earlier)):
        if (token.idx, token.text) == (old.idx, old.text):
            token.norm_, token.tag, token.lemma = old.norm_, token.tag or old.tag, token.lemma or old.lemma
            if not len(token.morph):
                token.set_morph(old.morph)


def _pipeline_scores(examples: list[Example]) -> dict[str, Any]:
    def relation(token: Token, _: str) -> str:
        return token.dep_.lower()

    def features(token: Token, _: str) -> int:
        return token.morph.key

    scores = Scorer.score_spans(examples, "sents", has_annotation=lambda doc: doc.has_annotation("SENT_START"))
    del scores["sents_per_type"]
    for name in ("tag", "pos", "lemma"):
        scores |= Scorer.score_token_attr(examples, name)
    scores |= Scorer.score_token_attr(examples, "morph", getter=features)
    return scores | Scorer.score_deps(examples, "dep", getter=relation, ignore_labels=("p", "punct"))


def _depth(word: Word) -> int:
    return 0 if word.parent is None else 1 + _depth(word.parent)


@Language.factory("plait", assigns=["doc.ents", "doc.spans"], default_config={"spans_key": None, "threshold": None})
def make_component(nlp: Language, name: str, model: str, spans_key: str | None, threshold: float | None) -> Component:
    return Component(model, spans_key, threshold)

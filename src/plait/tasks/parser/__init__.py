"""A labelled dependency parser: a tree factor, with sibling and grandparent factors, by belief propagation."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import IO, Any, Self

import numpy as np

from plait.errors import InputError, InputWarning
from plait.formats.conll import CONLLU_FIELDS, Sentence
from plait.formats.dependencies import (
    DEPREL,
    FORM,
    HEAD,
    MISC,
    AttachmentScorer,
    Treebank,
    read_heads,
    read_treebank,
    source_name,
    with_note,
)
from plait.formats.drawing import draw_arcs
from plait.formats.files import PathLike
from plait.formats.metrics import Report
from plait.formats.streaming import chunks
from plait.kernels import Ints
from plait.learning import batches
from plait.learning.model_file import Saved
from plait.tasks.encoding import Encoding
from plait.tasks.model import OnProgress, TaskModel, check_choice
from plait.tasks.parser import decoding
from plait.tasks.parser.sentences import INPUT_FIELDS, Encoded, present_fields
from plait.tasks.parser.sparse import SparseModels
from plait.tasks.parser.training import GoldTrees
from plait.tasks.sequences.tagset import MOST_STATES

_BATCH_CELLS = 20_000


@dataclass(frozen=True)
class Parse:
    """One entry a word. Heads count words from 1, with 0 for the root; a probability is that of the word's arc."""

    words: list[str]
    heads: list[int]
    labels: list[str]
    probabilities: list[float]

    def to_svg(self) -> str:
        return draw_arcs(
            self.words, list(zip(self.heads, range(1, len(self.words) + 1), self.labels, self.probabilities))
        )

    _repr_svg_ = to_svg


class Parser(TaskModel):
    """
    Args:
        order: 1 scores single arcs, and is exact. 2 also scores pairs of arcs, among those that a first pass keeps.
        projective: whether arcs may not cross. By default, they may if they do in a tenth of the training sentences.
        inputs: which of FORM, LEMMA, UPOS, XPOS and FEATS to read. By default all that the training data fills.
        encoder, freeze: as for `Tagger`.
    """

    task = "parser"

    def __init__(
        self,
        order: int = 2,
        projective: bool | None = None,
        inputs: Sequence[str] = (),
        encoder: PathLike | None = None,
        freeze: bool = False,
        **training: Any,
    ) -> None:
        super().__init__(**training)
        if order not in (1, 2):
            raise InputError(f"order must be 1 or 2, not {order}")
        self.order, self._wants_projective, self._encoding = order, projective, Encoding.of(encoder, freeze)
        names = [inputs] if isinstance(inputs, str) else inputs
        self._wanted = {
            "FORM",
            *(check_choice("an input", name.upper(), INPUT_FIELDS) for name in names or INPUT_FIELDS),
        }

    def fit(
        self,
        train: Treebank,
        dev: Treebank | None = None,
        progress: OnProgress = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        sentences, heads = _read_gold(train, "train on")
        held_out = None if dev is None else _read_gold(dev, "score")
        self.fields = [field for field in present_fields(sentences) if field in self._wanted]
        relations = [each for sentence in sentences for each in ("_", *sentence.column(DEPREL))]
        labels = sorted(set(relations) - {"_"}) or ["_"]
        if len(labels) > MOST_STATES:
            raise InputError(
                f"{len(labels):,} different relations, and the limit is {MOST_STATES:,}", source_name(train)
            )
        if self._encoding:
            from plait.tasks.parser.neural import NeuralModel

            training = self._settle_training(self._encoding.training(len(heads)))
            rows = [row for sentence in sentences for row in sentence.rows]
            columns = [[row[CONLLU_FIELDS.index(field)] for row in rows] for field in self.fields]
            self.models: Any = NeuralModel.untrained(self._encoding, columns, self.order, labels, training)
        elif checkpoint is not None:
            raise InputError("a checkpoint file is for a model with an encoder")
        else:
            training = self._settle_training(SparseModels.training(len(heads), has_dev=dev is not None))
            self.models = SparseModels.untrained(sentences, self.fields, self.order, labels)

        corpus, flat_heads = Encoded.of(sentences, self.fields, self.models.attributes), np.concatenate(heads)
        del sentences
        gold = GoldTrees.reachable(corpus, flat_heads, self._wants_projective)
        self.projective = gold.projective
        numbers = {label: number for number, label in enumerate(labels)}
        gold_labels = np.where(flat_heads >= 0, [numbers.get(each, -1) for each in relations], -1)
        dev_score = None if held_out is None else lambda: self._score(*held_out)["las" if self._encoding else "uas"]
        more = [checkpoint] if self._encoding else []
        self.models.fit(gold, flat_heads, gold_labels, training, dev_score, progress, *more)
        self.is_trained = True
        return self

    def predict(self, inputs: Treebank, decode: str = "min-risk", keep_arcs: bool = False) -> list[Parse]:
        """One tree with one root for each sentence.

        Args:
            decode: "min-risk" gives the tree with the most heads expected right; "map" the likeliest whole tree, which
                at order 2 is approximate.
            keep_arcs: keep each HEAD that the input gives, with its DEPREL if that is given too.
        """
        self._require_training()
        from_file = isinstance(inputs, str | os.PathLike)
        pairs = (pair for chunk in self._stream(inputs, decode, keep_arcs) for pair in chunk)
        return [parse for sentence, parse in pairs if len(sentence) or not from_file]

    def evaluate(self, gold: Treebank, decode: str = "min-risk") -> Report:
        """UAS and LAS, and precision and recall by relation."""
        self._require_training()
        sentences, heads = _read_gold(gold, "score")
        self._warn_of_empty_fields(sentences, source_name(gold))
        return self._score(sentences, heads, _is_map(decode))

    def _write_predictions(
        self,
        source: PathLike,
        out: IO[str],
        decode: str = "min-risk",
        keep_arcs: bool = False,
        probabilities: bool = False,
    ) -> None:
        for chunk in self._stream(source, decode, keep_arcs):
            for sentence, parse in chunk:
                columns = {HEAD: list(map(str, parse.heads)), DEPREL: parse.labels}
                if probabilities:
                    pairs = zip(sentence.column(MISC), parse.probabilities)
                    columns[MISC] = [with_note(misc, "ArcProb", f"{probability:.4f}") for misc, probability in pairs]
                out.write(sentence.with_fields(columns))
            out.flush()

    def _drawable(self, source: PathLike) -> Iterator[Parse]:
        return (parse for chunk in self._stream(source, "min-risk", False) for _, parse in chunk if parse.words)

    def _stream(self, inputs: Treebank, decode: str, keep_arcs: bool) -> Iterator[Iterable[tuple[Sentence, Parse]]]:
        name, use_map = source_name(inputs), _is_map(decode)
        for chunk in chunks(read_treebank(inputs), len, inputs if isinstance(inputs, str | os.PathLike) else None):
            self._warn_of_empty_fields(chunk, name)
            given = [_given_heads(sentence, name) for sentence in chunk] if keep_arcs else None
            yield zip(chunk, self._parse(chunk, use_map, given))

    def _parse(self, sentences: list[Sentence], use_map: bool, given: list[list[int]] | None = None) -> list[Parse]:
        models = self.models
        corpus = Encoded.of(sentences, self.fields, models.attributes)
        constraints = np.full(len(corpus.tags), -1) if given is None else np.concatenate(given)

        def parse(chosen: Ints, projective: bool = self.projective) -> Iterator[Parse]:
            batch, known = corpus.select(chosen), corpus.pad(constraints, chosen)
            heads, marginals = decoding.decode(models.scorer, models.pruner, batch, known, projective, use_map)
            labels = models.labeller.predict(batch, heads)
            for item, number in enumerate(chosen):
                sentence = sentences[number]
                words = slice(1, len(sentence) + 1)
                if projective and (heads[item, words] < 0).any():
                    # The user's own arcs cross.
                    yield from parse(chosen[item : item + 1], projective=False)
                    continue
                names = labels[item, words].tolist()
                for word in np.flatnonzero(known[item, words] >= 0):
                    names[word] = names[word] if sentence.rows[word][DEPREL] == "_" else sentence.rows[word][DEPREL]
                yield Parse(sentence.column(FORM), heads[item, words].tolist(), names, marginals[item, words].tolist())

        return batches.map_by_size(parse, (corpus.lengths + 1) ** 2, _BATCH_CELLS)

    def _score(self, sentences: list[Sentence], heads: list[list[int]], use_map: bool = False) -> Report:
        scorer = AttachmentScorer()
        parses = (parse for chunk in chunks(sentences, len) for parse in self._parse(chunk, use_map))
        for sentence, gold, parse in zip(sentences, heads, parses):
            scorer.add(parse.heads, parse.labels, gold[1:], sentence.column(DEPREL))
        return scorer.report()

    def _warn_of_empty_fields(self, sentences: list[Sentence], source: str) -> None:
        words = sum(map(len, sentences))
        # A few words may well have no morphological features.
        empty = [
            each for each in self.fields if each not in present_fields(sentences) and (each != "FEATS" or words > 100)
        ]
        if empty and words:
            advice = "expect worse trees; tag the words first, or train with --input for the fields you have"
            warnings.warn(
                f"{source} has no {', '.join(empty)}, which the model reads: {advice}", InputWarning, stacklevel=2
            )

    def describe(self) -> dict[str, Any]:
        self._require_training()
        return {
            "task": self.task,
            "inputs": self.fields,
            "order": self.order,
            "projective": self.projective,
            "labels": self.models.labeller.labels,
            **({"encoder": self._encoding._asdict()} if self._encoding else {}),
            "training": asdict(self.training),
        }

    def _to_saved(self) -> Saved:
        settings = {key: value for key, value in self.describe().items() if key != "task"}
        saved = Saved(self.task, settings, {"usage": self.models.labeller.usage})
        return saved.holding("scorers", self.models.to_saved())

    @classmethod
    def from_saved(cls, saved: Saved) -> Self:
        settings, labels = saved.settings, saved.strings("labels")
        model = cls(settings["order"], saved.flag("projective"), saved.strings("inputs"), **settings["training"])
        model.fields, model.projective = settings["inputs"], settings["projective"]
        if "encoder" in settings:
            from plait.tasks.parser.neural import NeuralModel

            model.models = NeuralModel.from_saved(saved.part("scorers"), model.order, labels)
            model._encoding = model.models.encoding
        else:
            model.models = SparseModels.from_saved(saved.part("scorers"), model.order, labels)
        model.models.labeller.usage = saved.array("usage", np.bool_, (2, len(labels)))
        # Fails now, and not in the middle of a file, if a template asks for something unknown.
        Encoded.of([Sentence(1)], model.fields, model.models.attributes)
        model.is_trained = True
        return model


def _is_map(decode: str) -> bool:
    return check_choice("decode", decode, ("min-risk", "map")) == "map"


def _read_gold(treebank: Treebank, purpose: str) -> tuple[list[Sentence], list[list[int]]]:
    """The sentences that have at least one head."""
    name = source_name(treebank)
    pairs = [(sentence, read_heads(sentence, name)) for sentence in read_treebank(treebank)]
    pairs = [(sentence, heads) for sentence, heads in pairs if max(heads) >= 0]
    if not pairs:
        raise InputError(f"there are no sentences with a HEAD to {purpose}", name)
    return [sentence for sentence, _ in pairs], [heads for _, heads in pairs]


def _given_heads(sentence: Sentence, source: str) -> list[int]:
    heads = read_heads(sentence, source)
    if heads.count(0) > 1:
        second = heads.index(0, heads.index(0) + 1)
        raise InputError("a second word with HEAD 0, but a tree has one root", source, sentence.line_of(second - 1))
    return heads

"""A labelled dependency parser: a tree factor, with sibling and grandparent factors, by belief propagation."""

import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import IO, Any, Self

import numpy as np

from plait.data.files import PathLike, is_path, source_name
from plait.data.streaming import chunks
from plait.data.treebanks.conll import Sentence
from plait.data.treebanks.dependencies import (
    DEPREL,
    FEATS,
    FORM,
    HEAD,
    AttachmentScorer,
    Treebank,
    check_labels,
    read_given_heads,
    read_heads,
    read_treebank,
)
from plait.errors import InputError, InputWarning
from plait.features.encoding import Encoding
from plait.features.normalizer import Normalizer
from plait.features.resources import NameLists, Resources, Vectors
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Floats, Ints
from plait.learning import batches
from plait.metrics.report import Report
from plait.store.model_file import ModelState
from plait.tasks.base.options import MOST_STATES
from plait.tasks.calibration import Outcomes, rounded
from plait.tasks.model import OnProgress, TaskModel, check_choice, check_ranks, check_words
from plait.tasks.parser import decoding
from plait.tasks.parser.parse import Parse
from plait.tasks.parser.sentences import INPUT_FIELDS, Encoded, common_features, input_columns, present_fields
from plait.tasks.parser.sparse import SparseModels
from plait.tasks.parser.training import GoldTrees

_BATCH_CELLS = 20_000


class Parser(TaskModel):
    """Finds each word's head, and names the relation.

    Args:
        order: 1 scores single arcs, and is exact. 2 also scores pairs of arcs, among those that a first pass keeps.
        projective: whether arcs may not cross. By default, they may if they do in a tenth of the training sentences.
        inputs: which of FORM, LEMMA, UPOS, XPOS and FEATS to read. By default all that the training data fills.
        encoder, freeze, vectors, gazetteer: as for `Tagger`.
    """

    task = "parser"
    models: Any
    projective: bool
    # A parser that is part of another model hands over its marginals, and need not spend time on calibration.
    _calibrates = True

    def __init__(
        self,
        order: int = 2,
        projective: bool | None = None,
        inputs: Sequence[str] = (),
        encoder: PathLike | None = None,
        freeze: bool = False,
        vectors: Vectors = None,
        gazetteer: NameLists = None,
        **training: Any,
    ) -> None:
        super().__init__(**training)
        if order not in (1, 2):
            raise InputError(f"order must be 1 or 2, not {order}")
        self.order, self._wants_projective, self._encoding = order, projective, Encoding.of(encoder, freeze)
        self._want_resources(vectors, gazetteer)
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
        dev_sentences, dev_heads = ([], []) if dev is None else _read_gold(dev, "score")
        relations = [relation for sentence in sentences for relation in ("_", *sentence.column(DEPREL))]
        old = self.models.labeller.labels if self._continues else []
        check_labels(sentences, DEPREL, source_name(train), old)
        labels = old + sorted(set(relations) - {"_", *old}) or ["_"]
        if len(labels) > MOST_STATES:
            cause = f"{len(labels):,} different relations, and the limit is {MOST_STATES:,}"
            raise InputError(cause, source_name(train))
        if checkpoint is not None and not self._encoding:
            raise InputError("a checkpoint file is for a model with an encoder")
        count, encoding = self._count_in(len(heads)), self._encoding
        defaults = encoding.training(count, len(heads)) if encoding else SparseModels.training(count, dev is not None)
        training = self._settle_training(defaults)
        if not self._continues:
            self.fields = [field for field in present_fields(sentences) if field in self._wanted]
            self.normalizer = Normalizer.fit(forms := [row[FORM] for sentence in sentences for row in sentence.rows])
            self._read_resources(self.normalizer.words(forms))
            self.models = self._untrained(sentences, labels)
        elif self._encoding and labels != old:
            raise InputError(f"a trained model with an encoder cannot take a new label, such as {labels[-1]!r}")
        self.models.labeller.labels = labels

        corpus, flat_heads = self._encode(sentences), np.concatenate(heads)
        gold = GoldTrees.reachable(corpus, flat_heads, self.projective if self._continues else self._wants_projective)
        self.projective = gold.projective
        numbers = {label: number for number, label in enumerate(labels) if label != "_" or len(labels) == 1}
        gold_labels = np.where(flat_heads >= 0, [numbers.get(each, -1) for each in relations], -1)

        def dev_score() -> float:
            return self._score(dev_sentences, source_name(dev))["las" if encoding else "uas"]

        def check(chosen: Ints, outcomes: Outcomes) -> None:
            self._check([sentences[at] for at in chosen], [heads[at] for at in chosen], outcomes)

        held_out = self._calibrating(check, int((flat_heads >= 0).sum())) if self._calibrates else None
        how = training, dev_score if dev_sentences else None, progress, held_out
        self.is_trained = True
        self.models.fit(gold, flat_heads, gold_labels, *how, checkpoint if encoding else count)
        self._calibrate_on_dev(partial(self._check, dev_sentences, dev_heads))
        return self

    def _check(self, sentences: list[Sentence], heads: list[list[int]], outcomes: Outcomes) -> None:
        """Add how the arcs and the likeliest trees of these sentences turn out."""
        parses = (parse for chunk in chunks(sentences, len) for parse in self._parse(chunk, "min-risk", n_best=1))
        for parse, (_, *gold) in zip(parses, heads):
            decoding.add_arcs(outcomes, parse.probabilities, parse.heads, gold)
            if len(gold) > 1 and -1 not in gold and parse.n_best:
                outcomes.add("trees", [parse.n_best[0]["probability"]], [parse.n_best[0]["heads"] == gold])

    def _untrained(self, sentences: list[Sentence], labels: list[str]) -> Any:
        if not self._encoding:
            feats = (row[FEATS] for sentence in sentences for row in sentence.rows if "FEATS" in self.fields)
            words = sum(map(len, sentences)) + len(sentences)
            return SparseModels.untrained(
                words, self.fields, common_features(feats), self.order, labels, self.resources
            )
        from plait.tasks.parser.neural import NeuralModel

        columns = input_columns([row for sentence in sentences for row in sentence.rows], self.fields, self.normalizer)
        return NeuralModel.untrained(self._encoding, columns, self.order, labels, self.training)

    def _encode(self, sentences: Sequence[Sentence]) -> Encoded:
        return Encoded.of(sentences, self.fields, self.models.attributes, self.normalizer, self.resources)

    def predict(self, inputs: Treebank, decode: str = "min-risk", keep: bool = False, n_best: int = 0) -> list[Parse]:
        """One tree with one root for each sentence.

        Args:
            decode: "min-risk" gives the tree with the most heads expected right; "map" the likeliest whole tree, which
                at order 2 is approximate; "dual" seeks that tree by dual decomposition.
            keep: keep each HEAD that the input gives, with its DEPREL if that is given too.
            n_best: also list this many of the likeliest trees.
        """
        self._require_training()
        pairs = (pair for chunk in self._stream(inputs, decode, keep, n_best) for pair in zip(*chunk))
        return [parse._of(sentence) for sentence, parse in pairs if len(sentence) or not is_path(inputs)]

    def graph(self, inputs: Treebank) -> FactorGraph:
        """The graph that `predict` finds heads in, with an item for each sentence. Relations are named afterwards.

        Returns:
            A graph whose part "tree" is a `DependencyTree` over arcs (B, n + 1, n + 1), where position 0 is the root.
            In a sparse model of order 2, the arcs that the first pass prunes are forbidden.

        Raises:
            InputError: as for `predict`, or there are no words.
        """
        self._require_training()
        sentences = [each for each in read_treebank(inputs) if len(each) or not is_path(inputs)]
        check_words(sum(map(len, sentences)), inputs)
        batch = self._encode(self._warn_of_empty_fields(sentences, source_name(inputs)))
        graph, tree, *_ = decoding.build(self.models.scorer, self.models.pruner, batch, self.projective)
        return graph._named({"tree": tree})

    def evaluate(
        self, gold: Treebank, decode: str = "min-risk", confusion: bool = False, errors: bool = False
    ) -> Report:
        """UAS and LAS, the calibration of arcs, and precision and recall by relation."""
        self._require_training()
        sentences = self._warn_of_empty_fields(_read_gold(gold, "score")[0], name := source_name(gold))
        return self._score(sentences, name, check_choice("decode", decode, decoding.METHODS), confusion, errors)

    def _examples_in(self, source: Any) -> list[Any]:
        return _read_gold(source, "train on")[0]

    def _write_predictions(
        self,
        source: PathLike,
        out: IO[str],
        decode: str = "min-risk",
        keep: bool = False,
        probabilities: bool = False,
        n_best: int = 0,
        as_json: bool = False,
    ) -> None:
        for sentences, parses in self._stream(source, decode, keep, n_best):
            if as_json or n_best:
                out.writelines(json.dumps(vars(each), ensure_ascii=False) + "\n" for each in parses if each.words)
            else:
                out.writelines(parse._as_conllu(each, probabilities) for each, parse in zip(sentences, parses))
            out.flush()

    def _drawable(self, source: PathLike) -> Iterator[Parse]:
        return (parse for _, parses in self._stream(source, "min-risk", False, 0) for parse in parses if parse.words)

    def _stream(
        self, inputs: Treebank, decode: str, keep: bool, n_best: int
    ) -> Iterator[tuple[list[Sentence], list[Parse]]]:
        name, method = source_name(inputs), check_choice("decode", decode, decoding.METHODS)
        parts = (self._warn_of_empty_fields(chunk, name) for chunk in chunks(read_treebank(inputs), len, inputs))
        return self._over(Parser._parse, parts, method=method, kept_from=name * keep, n_best=check_ranks(n_best))

    def _parse(self, sentences: list[Sentence], method: str, kept_from: str = "", n_best: int = 0) -> list[Parse]:
        """With the name of their source as `kept_from`, the sentences' own heads are kept."""
        models = self.models
        corpus = self._encode(sentences)
        given = (
            [read_given_heads(each, kept_from) for each in sentences] if kept_from else [np.full(len(corpus.tags), -1)]
        )
        constraints = np.concatenate(given)

        def parse(chosen: Ints, projective: bool = self.projective) -> Iterator[Parse]:
            batch, known = corpus.select(chosen), corpus.pad(constraints, chosen)
            heads, q, tree = decoding.decode(models.scorer, models.pruner, batch, known, projective, method)
            marginals = self.calibrations["arcs"](decoding.arc_marginals(q, tree, heads, known))
            others, shares = decoding.ranked(q, tree, n_best) if n_best else (heads[:, None][:, :0], marginals)
            trees = [heads, *others.transpose(1, 0, 2)]
            labels = [models.labeller.predict(batch, each) for each in trees]
            for item, number in enumerate(chosen):
                sentence = sentences[number]
                words = slice(1, len(sentence) + 1)
                if projective and (heads[item, words] < 0).any():
                    # The user's own arcs cross.
                    yield from parse(chosen[item : item + 1], projective=False)
                    continue
                best, *ranked = [
                    (each[item, words].tolist(), _with_given(names[item, words].tolist(), sentence, bool(kept_from)))
                    for each, names in zip(trees, labels)
                ]
                listed = [
                    {"heads": own, "labels": names, "probability": rounded(share)}
                    for (own, names), share in zip(
                        ranked, self.calibrations["trees"].ranking(shares[item, : len(ranked)])
                    )
                    if -1 not in own
                ]
                yield Parse(sentence.column(FORM), *best, marginals[item, words].tolist(), listed)

        return batches.map_by_size(parse, (corpus.lengths + 1) ** 2, _BATCH_CELLS)

    def _beliefs(self, sentences: list[Sentence]) -> list[tuple[Floats, list[str]]]:
        """For a model built on this one: the marginals of each sentence's arcs, and its best tree's relations."""
        models, corpus = self.models, self._encode(sentences)

        def solve(chosen: Ints) -> Iterator[tuple[Floats, list[str]]]:
            batch, unknown = corpus.select(chosen), np.full(corpus.places(chosen).shape, -1)
            heads, q, tree = decoding.decode(models.scorer, models.pruner, batch, unknown, self.projective, "min-risk")
            for arcs, names, end in zip(q.marginals(tree), models.labeller.predict(batch, heads), batch.lengths + 1):
                yield arcs[:end, :end].astype(np.float32), names[1:end].tolist()

        return batches.map_by_size(solve, (corpus.lengths + 1) ** 2, _BATCH_CELLS)

    def _relations(self, sentences: list[Sentence], heads: Sequence[Sequence[int]]) -> list[list[str]]:
        corpus, flat_heads = self._encode(sentences), np.array([head for each in heads for head in (-1, *each)])

        def solve(chosen: Ints) -> Iterator[list[str]]:
            names = self.models.labeller.predict(corpus.select(chosen), corpus.pad(flat_heads, chosen))
            return (each[1 : length + 1].tolist() for each, length in zip(names, corpus.lengths[chosen]))

        return batches.map_by_size(solve, (corpus.lengths + 1) ** 2, _BATCH_CELLS)

    def _score(
        self,
        sentences: list[Sentence],
        source: str,
        method: str = "min-risk",
        confusion: bool = False,
        errors: bool = False,
    ) -> Report:
        scorer = AttachmentScorer(errors)
        parses = (
            each for _, chunk in self._over(Parser._parse, chunks(sentences, len), method=method) for each in chunk
        )
        for sentence, parse in zip(sentences, parses):
            scorer.add(sentence, source, parse.heads, parse.labels, parse.probabilities)
        return scorer.report(confusion)

    def _warn_of_empty_fields(self, sentences: list[Sentence], source: str) -> list[Sentence]:
        words, present = sum(map(len, sentences)), present_fields(sentences)
        # A few words may well have no morphological features.
        empty = [each for each in self.fields if each not in present and (each != "FEATS" or words > 100)]
        if empty and words:
            advice = "expect worse trees; tag the words first, or train with --input for the fields you have"
            warnings.warn(
                f"{source} has no {', '.join(empty)}, which the model reads: {advice}", InputWarning, stacklevel=2
            )
        return sentences

    def describe(self) -> dict[str, Any]:
        self._require_training()
        return {
            "task": self.task,
            "inputs": self.fields,
            "order": self.order,
            "projective": self.projective,
            "labels": self.models.labeller.labels,
            **({"encoder": self._encoding._asdict()} if self._encoding else {}),
            **self.resources.describe(),
            "training": asdict(self.training),
        }

    def _to_saved(self) -> ModelState:
        settings = {key: value for key, value in self.describe().items() if key not in ("task", *Resources._fields)}
        saved = ModelState(self.task, settings, {"usage": self.models.labeller.usage})
        return saved.holding("scorers", self.models.to_saved())

    @classmethod
    def _from_saved(cls, saved: ModelState) -> Self:
        settings, labels = saved.settings, saved.strings("labels")
        model = cls(settings["order"], saved.flag("projective"), saved.strings("inputs"), **settings["training"])
        model.fields, model.projective = settings["inputs"], settings["projective"]
        model.resources = Resources.from_saved(saved)
        if "encoder" in settings:
            from plait.tasks.parser.neural import NeuralModel

            model.models = NeuralModel.from_saved(saved.part("scorers"), model.order, labels)
            model._encoding = model.models.encoding
            if len(saved.part("scorers").settings["columns"]) != len(model.fields) - 1:
                raise ValueError("the encoder does not read the model's inputs")
        else:
            model.models = SparseModels.from_saved(saved.part("scorers"), model.order, labels)
        model.models.labeller.usage = saved.array("usage", np.bool_, (2, len(labels)))
        # Fails now, and not in the middle of a file, if a template asks for something unknown.
        model._encode([Sentence(1)])
        model.is_trained = True
        return model


def _with_given(labels: list[str], sentence: Sentence, keep: bool) -> list[str]:
    rows = zip(labels, sentence.rows)
    return [label if "_" in (row[HEAD], row[DEPREL]) else row[DEPREL] for label, row in rows] if keep else labels


def _read_gold(treebank: Treebank, purpose: str) -> tuple[list[Sentence], list[list[int]]]:
    """The sentences that have at least one head."""
    name = source_name(treebank)
    pairs = [(sentence, read_heads(sentence, name)) for sentence in read_treebank(treebank)]
    pairs = [(sentence, heads) for sentence, heads in pairs if max(heads) >= 0]
    if not pairs:
        raise InputError(f"there are no sentences with a HEAD to {purpose}", name)
    return [sentence for sentence, _ in pairs], [heads for _, heads in pairs]

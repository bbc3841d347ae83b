"""Entities from raw text: spans of characters, with their types and probabilities."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import IO, Any, NamedTuple, Self

import numpy as np

from plait.data.annotations import label_studio
from plait.data.annotations.rasa import read_lexicon
from plait.data.documents import Document, Documents, read_annotated, read_texts
from plait.data.files import PathLike, is_path, source_name
from plait.data.spans import OUTSIDE
from plait.data.spellings import check_spellings
from plait.data.streaming import chunks
from plait.display.highlighting import Prediction, Predictions, check_one_form, write_records
from plait.errors import InputError
from plait.features.resources import NameLists, Vectors
from plait.features.scorer import Head, Scoring
from plait.features.templates import Templates
from plait.features.user_features import FeatureFunction
from plait.features.weights import saved_weights, to_arrays, widened, zeros
from plait.features.words import Batch, Words
from plait.graph.factor_graph import FactorGraph
from plait.inference.exact import exact
from plait.kernels import Floats, Ints
from plait.learning import batches
from plait.learning.likelihood import Derived, Lesson
from plait.metrics.report import Report, composed
from plait.metrics.spans import EntityScorer
from plait.store.model_file import ModelState
from plait.tasks.calibration import Outcomes
from plait.tasks.entities.gold import GoldSpans, Label
from plait.tasks.entities.shortlist import FEW_LABELS, shortlisted_scores
from plait.tasks.entities.span_features import WholeSpanFeatures, span_templates
from plait.tasks.entities.span_scores import span_scores
from plait.tasks.entities.splitter import MOST_LENGTH, Passage, Sentences, Splitter, held_out, opens_text, tokens_of
from plait.tasks.entities.structures import Flat, Nested
from plait.tasks.entities.threshold import THRESHOLD, Ranking
from plait.tasks.model import OnProgress, check_share, check_words
from plait.tasks.sequences.confidence import rounded
from plait.tasks.sequences.reading import ReadingModel
from plait.tasks.sequences.tagset import MOST_STATES, Tagset
from plait.tasks.spans.compounds import Compounds
from plait.tasks.spans.details import LabelledText, SpanDetails
from plait.tasks.spans.layers import FurtherLayers

_MOST_TYPES = (MOST_STATES - 1) // 4
_BATCH_CELLS = 200_000
# A span with a smaller marginal is no candidate, whatever the threshold.
_LEAST_MARGINAL = 0.01
# Further layers read no encoder. So with one, a tree is the better model where more than this share of spans overlap.
_MUCH_NESTING = 0.1
_NO_LABELS = np.zeros(0, dtype=np.int64)


class Candidate(NamedTuple):
    start: int
    end: int
    types: Label
    marginal: float
    novelty: float
    probability: float
    # Whether it fits beside all of its layer that are likelier.
    fits: bool


class Scored(NamedTuple):
    """A batch's spans, under the labels that are worth considering for it."""

    structure: Flat | Nested
    spans: Derived
    labels: Ints


class EntityRecognizer(ReadingModel):
    """Finds names and other spans in raw text of any length.

    Args:
        nested: by default, entities overlap if those of training do. True puts those that nest in one `SpanTree`, and
            False leaves overlapping ones out.
        miss_cost, encoder, freeze, features, vectors, gazetteer: as for `Tagger`.

    Example:
        >>> texts = [{"text": f"We fly to {city} today.", "entities": [[10, 14, "city"]]} for city in ("Oslo", "Rome")]
        >>> [answer] = plait.tasks.EntityRecognizer().fit(texts).predict(["We fly to Lima today."])
        >>> [(each["type"], each["text"], each["start"], each["end"]) for each in answer["entities"]]
        [('city', 'Lima', 10, 14)]
    """

    task = "entities"
    labels: list[Label]
    longest: int
    splitter: Splitter
    structure: Flat | Nested
    span_features: WholeSpanFeatures | None
    further = FurtherLayers()
    details = SpanDetails()
    threshold = THRESHOLD

    def __init__(
        self,
        nested: bool | None = None,
        miss_cost: float | None = None,
        encoder: PathLike | None = None,
        freeze: bool = False,
        features: FeatureFunction | None = None,
        vectors: Vectors = None,
        gazetteer: NameLists = None,
        **training: Any,
    ) -> None:
        super().__init__(**training)
        self._wants_nested = nested
        self._choose(miss_cost, encoder, freeze, features)
        self._want_resources(vectors, gazetteer)

    def fit(
        self,
        train: Documents,
        dev: Documents | None = None,
        progress: OnProgress = None,
        checkpoint: PathLike | None = None,
        labels: Sequence[str] = (),
    ) -> Self:
        """Train from scratch, stopping early if `dev` is given.

        Args:
            checkpoint: as for `Tagger`.
            labels: the names of tags that are given as numbers.
        """
        documents = _read_gold(train, "train on", labels)
        tuning = [] if dev is None else _read_gold(dev, "score", labels)
        _check_types(documents, self._types if self._continues else ())
        lexicon = read_lexicon(train)
        self.splitter = (self.splitter if self._continues else Splitter()).having_seen(documents)
        passages = [passage for document in documents for passage in self.splitter.passages(document)]
        self._learn_spelling(tokens_of(passages))
        gold = GoldSpans(passages, sentences := Sentences.of(passages, self.normalizer))
        self._design_for(gold, source_name(train))
        self._read_resources(gold.words.inputs[0], lexicon)
        self.resources.matched(gold.words, sentences.texts(passages))
        dev_score = (lambda: 100 * self._rank(tuning).best_f1) if tuning else None
        self._learn(gold, passages, dev_score, progress, checkpoint)
        self.further = self.further.trained(
            gold.further, gold.words, opens_text(passages), self.resources, self.training.seed, progress
        )
        if tuning:
            ranking = Ranking()
            self._calibrate_on_dev(lambda outcomes: self._check(tuning, ranking, outcomes))
            self.threshold = ranking.threshold(self.threshold, is_from_training=False)
        texts = [LabelledText(document.text, document.spans) for document in documents]
        self.details = self.details.trained(texts, lexicon.synonyms, self.training.seed)
        return self

    def _design_for(self, gold: GoldSpans, source: str) -> None:
        """The structure, the labels and the greatest length."""
        if self._continues:
            self.longest = max(self.longest, gold.longest)
        else:
            in_tree = self._wants_nested
            if in_tree is None:
                in_tree = bool(self._encoding) and gold.share_overlapping > _MUCH_NESTING
            self.structure, self.threshold = Nested() if in_tree else Flat(zeros(0, 0)), THRESHOLD
            self.labels, self.longest, self.further, self.details = [], gold.longest, FurtherLayers(), SpanDetails()
        gold.deal(self.longest, self._has_tree, self._wants_nested is not False, self.further.types)
        labels = self.labels + sorted(set(gold.first.values()).difference(self.labels))
        # A structure needs a label, even if every span is too long for it.
        labels = labels or [(layer[0].type,) for layer in gold.further[:1]]
        if not labels:
            raise InputError(
                'there are no entities to learn from; a record lists them as "entities" or "spans"', source
            )
        if len(labels) > _MOST_TYPES:
            raise InputError(f"{len(labels):,} different types, and the limit is {_MOST_TYPES:,}", source)
        self.labels = labels

    def _learn(
        self,
        gold: GoldSpans,
        passages: Sequence[Passage],
        dev_score: Callable[[], float] | None,
        progress: OnProgress,
        checkpoint: Any,
    ) -> None:
        words, segments, answers, tagset = (
            gold.words,
            gold.segments(self.labels),
            gold.by_word(self.labels),
            self._tagset,
        )
        templates = {"words": Templates(self._templates([tagset], [answers], words))}
        by_word = self._prepare(self._heads, templates, words, has_dev=dev_score is not None)
        if isinstance(self.structure, Flat):
            earlier = self.structure.transition if self._continues else zeros(0, 0)
            self.structure = Flat(widened(earlier, *[1 + len(self.labels)] * 2))
        if not self._continues:
            self.span_features = None if self._encoding else WholeSpanFeatures(span_templates(self.resources))
        if self.span_features:
            self.span_features.prepare(words, segments, self.longest, len(self.labels))
        [costs], score = self._costs([tagset], [answers], words), self._scoring(words, by_word)
        by_sentence = np.split(segments, np.searchsorted(segments[:, 0], np.arange(1, len(words.lengths))))

        def lesson(examples: Ints) -> Lesson:
            batch = Batch.of(words, examples)
            own = [by_sentence[each] for each in batch.sentences]
            right = np.concatenate(own).T
            right[0] = np.repeat(np.arange(len(own)), list(map(len, own)))
            structure, spans, labels = score(batch, costs[batch.take(answers.codes)], right[3])
            right[3] = np.searchsorted(labels, right[3])
            return structure.lesson(spans, batch.lengths, right)

        tables = [*self._tables().values(), *([self.span_features.weights] if self.span_features else [])]
        self.is_trained, sizes = True, self._cells(words) // 20
        ranking = Ranking()

        def check(examples: Ints, outcomes: Outcomes) -> None:
            self._check([held_out(passages[number]) for number in examples], ranking, outcomes)
            self.threshold = ranking.threshold(THRESHOLD, is_from_training=True)

        calibrating = self._calibrating(check, len(gold.first), words)
        self.reader.learn(checkpoint, tables, lesson, sizes, exact, self.training, dev_score, progress, calibrating)

    def _check(self, gold: Sequence[Document], ranking: Ranking, outcomes: Outcomes) -> None:
        """Add how the candidates for some texts turn out."""
        for document, candidates in self._candidates(gold):
            wanted = {(span.start, span.end, composed(span.type)) for span in document.spans}
            ranking.gold += len(wanted)
            for start, end, types, marginal, novelty, _, fits in candidates:
                for kind in types if fits else ():
                    ranking.candidates.append((marginal, is_right := (start, end, kind) in wanted))
                    outcomes.add("spans", [marginal], [is_right], novelty)

    def _rank(self, gold: Sequence[Document]) -> Ranking:
        self._check(gold, ranking := Ranking(), Outcomes())
        return ranking

    def predict(self, inputs: Iterable[Any], threshold: float | None = None) -> Predictions:
        """For each text, a dict of its "text" and "entities", each with its type, text, start, end and probability.

        If training had values, synonyms, roles or groups, an entity also has a "value", and any "role" and "group".

        Args:
            inputs: texts, or dicts with a `text`, whose other fields are carried along. Or a file or folder of them.
            threshold: keep the spans that are likelier than this. The model's own gave the best F1 in training.
        """
        return Predictions(self.stream(inputs, threshold))

    def stream(self, inputs: Iterable[Any], threshold: float | None = None) -> Iterator[Prediction]:
        """As `predict`, but one answer at a time, so that the input may be of any size."""
        return (self._record(*each, threshold) for each in self._candidates(_read_inputs(inputs), inputs))

    def graph(self, inputs: Iterable[Any]) -> FactorGraph:
        """The graph whose marginals `predict` chooses from, with an item for each sentence of each text.

        Returns:
            A graph whose part "spans" is a `SemiMarkov`, or with `nested` a `SpanTree`, over the words. Any further
            layers are the chains "spans 2", "spans 3" and so on. In one whose spans cross sentences, a text's first
            item has all of its words.

        Raises:
            InputError: as for `predict`, or there are no words.
        """
        self._require_training()
        passages = [each for document in _read_inputs(inputs) for each in self.splitter.passages(document)]
        check_words((words := self._read(passages).words).lengths.sum(), inputs)
        score, every_label = self._scoring(words, self.reader.read(words)), np.arange(1, len(self.labels) + 1)
        spans = score(Batch.of(words, np.arange(len(passages))), 0.0, every_label).spans
        structure = self.structure.build(spans.scores, words.lengths)
        chains, labels = self.further.named("spans", words, opens_text(passages))
        graph = FactorGraph(structure, *chains.values())
        return graph._named({"spans": structure, **chains}, {"spans": [OUTSIDE, *self._names], **labels})

    def evaluate(
        self,
        gold: Documents,
        threshold: float | None = None,
        confusion: bool = False,
        errors: bool = False,
        labels: Sequence[str] = (),
    ) -> Report:
        """Of what `predict` says of each text: precision, recall and F1 of exact spans, and their calibration."""
        documents, scorer = _read_gold(gold, "score", labels), EntityScorer(errors)
        texts = (Document(each.text, place=each.place) for each in documents)
        for document, record in zip(documents, self.stream(texts, threshold)):
            scorer.add(document, record["entities"])
        return scorer.report(confusion)

    def _examples_in(self, source: Any, labels: Sequence[str] = ()) -> list[Any]:
        return _read_gold(source, "train on", labels)

    def _write_predictions(
        self,
        source: PathLike,
        out: IO[str],
        threshold: float | None = None,
        document: bool = False,
        html: bool = False,
        as_json: bool = False,
        probabilities: bool = False,
    ) -> None:
        """The output is JSON with probabilities whether or not they are asked for."""
        check_one_form(html, as_json, 0)
        parts = self._in_chunks(read_texts(source, document), source)
        write_records(((self._record(*each, threshold) for each in part) for part in parts), out, html)

    def _pre_annotations(self, source: Any) -> Iterator[Any]:
        for document, candidates in self._candidates(read_texts(source), source):
            sure = math.prod(max(each.probability, 1 - each.probability) for each in candidates)
            entities = self._record(document, candidates, None)["entities"]
            yield label_studio.as_task({**document.fields, "text": document.text}, entities, rounded(sure))

    def _record(self, document: Document, candidates: list[Candidate], threshold: float | None) -> Prediction:
        text, least = document.text, self.threshold if threshold is None else check_share(threshold)
        kept = sorted(
            (each for each in candidates if each.fits and each.probability > least),
            key=lambda each: (each.start, -each.end),
        )
        found: dict[tuple[int, int, str], float] = {}
        for start, end, types, _, _, probability, _ in kept:
            for kind in types:
                found[start, end, kind] = max(probability, found.get((start, end, kind), 0.0))
        entities = [
            {"type": kind, "text": text[start:end], "start": start, "end": end, "probability": rounded(probability)}
            for (start, end, kind), probability in found.items()
        ]
        self.details.add_to(entities, text)
        return Prediction({**document.fields, "text": text, "entities": entities})

    def _candidates(
        self, documents: Iterable[Document], source: Any = None
    ) -> Iterator[tuple[Document, list[Candidate]]]:
        self._require_training()
        return (each for part in self._in_chunks(documents, source) for each in part)

    def _in_chunks(
        self, documents: Iterable[Document], source: Any
    ) -> Iterator[list[tuple[Document, list[Candidate]]]]:
        """The one way from text to answers. A long document spreads over several chunks, and ends in one."""
        so_far = list[Candidate]()
        for chunk, found in self._over(EntityRecognizer._find, self._passages_in_chunks(documents, source)):
            finished = []
            for passage, candidates in zip(chunk, found):
                so_far += candidates
                if passage.is_last:
                    finished.append((passage.document, so_far))
                    so_far = []
            yield finished

    def _passages_in_chunks(self, documents: Iterable[Document], source: Any) -> Iterator[list[Passage]]:
        by_text = map(self.splitter.passages, documents)
        if not self.further.crosses:
            return chunks(itertools.chain.from_iterable(by_text), lambda passage: len(passage.offsets), source)
        texts = chunks(map(list, by_text), lambda text: sum(len(passage.offsets) for passage in text), source)
        return (list(itertools.chain.from_iterable(chunk)) for chunk in texts)

    def _read(self, passages: list[Passage]) -> Sentences:
        sentences = Sentences.of(passages, self.normalizer)
        self.resources.matched(sentences.words, sentences.texts(passages))
        return sentences

    def _find(self, passages: list[Passage]) -> list[list[Candidate]]:
        words, offsets = self._read(passages)
        score, novelty = self._scoring(words, self.reader.read(words)), self.known_words.novelty(words)
        calibrated = self.calibrations["spans"]

        def solve(group: Ints) -> list[list[Candidate]]:
            batch, found = Batch.of(words, group), [list[Candidate]() for _ in group]
            structure, spans, labels = score(batch, 0.0, _NO_LABELS)
            marginals = structure.marginals(spans.scores, batch.lengths)
            marginals[..., 0] = 0.0
            places = np.flatnonzero(marginals > _LEAST_MARGINAL)
            places = places[np.argsort(-marginals.flat[places], kind="stable")]
            (item, first, more, label), own = np.unravel_index(places, marginals.shape), marginals.flat[places]
            word = batch.positions[item, first]
            columns = (
                item,
                offsets[word, 0],
                offsets[word + more, 1],
                labels[label] - 1,
                own,
                novelty[group][item],
                calibrated(own, novelty[group][item]),
            )
            for number, start, end, kind, marginal, share_new, share in zip(*(each.tolist() for each in columns)):
                fits = all(self.structure.can_hold((start, end), other[:2]) for other in found[number] if other.fits)
                found[number].append(Candidate(start, end, self.labels[kind], marginal, share_new, share, fits))
            return found

        # A shortlist is for one sentence, whose answer must not depend on its batch.
        found = batches.map_by_size(solve, self._cells(words), -1 if len(self.labels) > FEW_LABELS else _BATCH_CELLS)
        for first, end, kind, marginal in self.further.find(words, opens_text(passages)):
            bounds = int(offsets[first, 0]), int(offsets[end - 1, 1])
            sentence = np.searchsorted(words.starts, first, "right") - 1
            probability = float(calibrated(marginal, novelty[sentence]))
            found[sentence].append(Candidate(*bounds, (kind,), marginal, novelty[sentence], probability, True))
        return found

    def _scoring(self, words: Words, by_word: Scoring) -> Callable[[Batch, Floats | float, Ints], Scored]:
        """The function takes the costs of training, and labels that must be considered."""
        whole = self.span_features.read(self.resources.look_up(words), self.longest) if self.span_features else None

        def score(batch: Batch, costs: Floats | float, needed: Ints) -> Scored:
            parts = by_word(batch)[0], costs, whole(batch) if whole else None, batch.lengths, self.longest
            if len(self.labels) <= FEW_LABELS:
                return Scored(self.structure, span_scores(*parts), np.arange(1 + len(self.labels)))
            spans, labels = shortlisted_scores(*parts, needed)
            return Scored(self.structure.among(labels), spans, labels)

        return score

    def _cells(self, words: Words) -> Ints:
        """The size of each sentence's scores."""
        widths = words.lengths if self._has_tree else np.minimum(words.lengths, self.longest)
        return words.lengths * widths * (1 + len(self.labels))

    def _default_miss_cost(self, answers: Any, words: Words) -> float:
        """Among nested spans, a cost for each word would favour every wrong span inside a right one."""
        return 0.0 if self._has_tree else super()._default_miss_cost(answers, words)

    @property
    def is_nested(self) -> bool:
        """Whether its entities may overlap."""
        return self._has_tree or bool(self.further.layers)

    @property
    def _has_tree(self) -> bool:
        return isinstance(self.structure, Nested)

    @property
    def _types(self) -> list[str]:
        return sorted({kind for label in self.labels for kind in label}.union(self.further.types))

    @property
    def _names(self) -> list[str]:
        return ["+".join(label) for label in self.labels]

    @property
    def _tagset(self) -> Tagset:
        return Tagset([OUTSIDE, *(f"{role}-{name}" for name in self._names for role in "BIES")], "BIOES")

    @property
    def _heads(self) -> list[Head]:
        return [Head((tagset := self._tagset).states, groups=tagset.by_type)]

    def _tables(self) -> dict[str, Any]:
        return {"transition": self.structure.transition} if isinstance(self.structure, Flat) else {}

    def describe(self) -> dict[str, Any]:
        self._require_training()
        return {
            "task": self.task,
            "types": self._types,
            "nested": self.is_nested,
            "longest_entity": self.longest,
            **self.further.describe(),
            **self.details.describe(),
            "threshold": self.threshold,
            **self.reader.describe(),
            "training": asdict(self.training) | self._cost_settings(),
            "strongest_features": self.reader.strongest(0),
        }

    def _to_saved(self) -> ModelState:
        settings = {
            "nested": self._has_tree,
            "drops_overlaps": self._wants_nested is False,
            "labels": self.labels,
            "longest": self.longest,
            "unbroken": sorted(self.splitter.unbroken),
            "compounds": self.splitter.compounds._asdict(),
            "threshold": self.threshold,
            "training": asdict(self.training),
        }
        saved = self._with_reader(ModelState(self.task, settings, to_arrays(self._tables())))
        saved = self.details.added_to(self.further.added_to(saved))
        return saved.holding("spans", self.span_features.to_saved()) if self.span_features else saved

    @classmethod
    def _from_saved(cls, saved: ModelState) -> Self:
        settings = saved.settings
        nested = saved.flag("nested") or (False if saved.flag("drops_overlaps") else None)
        model = cls(nested, settings["miss_cost"], **settings["training"])
        model.labels, model.longest = [tuple(map(str, each)) for each in settings["labels"]], int(settings["longest"])
        if "calibration" in settings:
            *platt, settings["threshold"] = settings["calibration"]
            settings["calibrations"] = {"spans": platt}
        model.threshold = check_share(settings["threshold"])
        if not (model.labels and 1 <= model.longest <= MOST_LENGTH):
            raise ValueError("a setting is out of range")
        compounds = Compounds.from_json(settings["compounds"])
        model.splitter, size = Splitter(frozenset(map(str, settings["unbroken"])), compounds), 1 + len(model.labels)
        model.structure = Nested() if settings["nested"] else Flat(saved_weights(saved, "transition", size, size))
        model._restore_reader(saved, model._heads, 1)
        model.further, model.details = FurtherLayers.from_saved(saved, model.resources), SpanDetails.from_saved(saved)
        sample = model.resources.look_up(Words([[]], np.zeros(0, np.int64)))
        model.span_features = (
            None if model._encoding else WholeSpanFeatures.from_saved(saved.part("spans"), size - 1, sample)
        )
        return model


def _read_gold(corpus: Documents, purpose: str, labels: Sequence[str]) -> list[Document]:
    documents = list(read_annotated(corpus, labels))
    if not any(each.text.strip() for each in documents):
        raise InputError(f"there are no texts to {purpose}", source_name(corpus) if is_path(corpus) else None)
    return documents


def _check_types(documents: Sequence[Document], known: Sequence[str]) -> None:
    def fault(kind: str, cause: str) -> InputError:
        having = (document for document in documents if any(composed(span.type) == kind for span in document.spans))
        return next(having).place.fault(cause)

    check_spellings(Counter(composed(span.type) for document in documents for span in document.spans), fault, known)


def _read_inputs(inputs: Any) -> Iterator[Document]:
    if isinstance(inputs, str):
        raise TypeError("give a list of texts, not one string; a file is given as a pathlib.Path")
    return read_texts(inputs)

"""Reading, labelling and scoring column files, for any model that gives a chain for each target."""

import dataclasses
import itertools
import math
import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np

from plait.data.annotations import label_studio
from plait.data.files import PathLike, is_path, source_name
from plait.data.given import FilePart
from plait.data.marks import Marks
from plait.data.records import Place
from plait.data.streaming import chunks
from plait.data.tokens import with_offsets
from plait.data.treebanks.conll import ConllFile, OneColumn, Sentence, in_memory
from plait.data.treebanks.dependencies import MISC, with_note
from plait.display.highlighting import Prediction, Predictions, check_one_form, write_records
from plait.errors import InputError
from plait.factors.chain import Chain
from plait.features.normalizer import Normalizer
from plait.features.scorer import Reasons
from plait.features.words import Batch, Words
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Floats, Ints
from plait.learning import batches
from plait.learning.held_out import HeldOut
from plait.metrics import mistakes
from plait.metrics.report import Report, TagScorer, percent
from plait.tasks.calibration import Outcomes
from plait.tasks.model import TaskModel, check_choice, check_words
from plait.tasks.sequences.answers import Answers, warn_of_unread_spans
from plait.tasks.sequences.columns import Columns, with_labels
from plait.tasks.sequences.confidence import Beliefs, add_outcomes, check_ranks, count_answers, explained_words, rounded
from plait.tasks.sequences.tagset import Tagset
from plait.tasks.sequences.tokens import explained_on_tokens, on_tokens, variables_on_tokens

# A file, or sentences in which each word is its row of columns.
Corpus = PathLike | Iterable[Sequence[str | Sequence[str]]]
# From a batch, and any scores that keep labels fixed, to each target's best states and the chain that is believed.
Decoder = Callable[[Batch, Sequence[Floats | None]], Sequence[tuple[Ints, Chain]]]

_BATCH_WORDS = 4_000


class Chunk(NamedTuple):
    """Some sentences of a corpus, and where the model's columns are in them."""

    sentences: list[Sentence]
    columns: Columns
    source: str

    def words(self, normalizer: Normalizer) -> Words:
        rows = [row for sentence in self.sentences for row in sentence.rows]
        lengths = np.fromiter(map(len, self.sentences), np.int64, len(self.sentences))
        forms, *others = ([row[column] for row in rows] for column in self.columns.inputs)
        return Words([normalizer.words(forms), *map(normalizer.column, others)], lengths)

    def labels(self, target: int) -> list[list[str]]:
        return [sentence.column(self.columns.targets[target]) for sentence in self.sentences]

    def fault(self, target: int, cause: str, sentence: int, word: int) -> InputError:
        name = self.columns.name(self.columns.targets[target])
        return InputError(f"in {name}, {cause}", self.source, self.sentences[sentence].line_of(word))


class Request(NamedTuple):
    keep: bool
    use_dual: bool
    probabilities: bool
    n_best: int

    @classmethod
    def of(
        cls, keep: bool = False, decode: str | None = None, probabilities: bool = False, n_best: int = 0
    ) -> "Request":
        use_dual = decode is not None and check_choice("decode", decode, ("dual",)) == "dual"
        return cls(keep, use_dual, probabilities, check_ranks(n_best))


class ColumnModel(TaskModel):
    """A word is a string, or a tuple of its input columns. With `keep`, it is its whole row, in which a target holds a
    label to keep, several joined by "|", or "_" or "?" for the model to choose. With several coupled targets,
    `decode="dual"` seeks the likeliest labels of all together, by dual decomposition. One target always gets those.
    """

    columns: Columns
    tagsets: list[Tagset]

    @abstractmethod
    def _decoder(self, words: Words, use_dual: bool = False) -> Decoder: ...

    @abstractmethod
    def _graph_of(self, words: Words, batch: Batch) -> tuple[FactorGraph, list[Chain]]:
        """The graph that `_decoder` decodes, and each target's chain."""

    @abstractmethod
    def _reasons(self, words: Words, target: int, states: Sequence[Ints]) -> tuple[Floats, list[Reasons]]:
        """A target's transition scores, and the other reasons at each word of one sentence."""

    def predict(self, inputs: Corpus, keep: bool = False, decode: str | None = None) -> list[list[Any]]:
        """For each sentence, each word's tag, or a tuple of tags if there are several targets."""
        labelled = self._labelled(inputs, Request.of(keep, decode))
        sentences = (pair for chunk, each in labelled for pair in zip(chunk.sentences, each))
        tags = ([layer["tags"] for layer in layers] for own, layers in sentences if len(own) or not is_path(inputs))
        return [each[0] if len(each) == 1 else list(zip(*each)) for each in tags]

    def graph(self, inputs: Corpus) -> FactorGraph:
        """The graph that `predict` decodes, with an item for each sentence.

        Returns:
            A graph whose part "tags" is `Variables` (B, T), one for each token; with several targets, a part for each,
            named as in `describe`. `labels` has the same names, and there span tags are BIOES, whatever the file's
            scheme. A token that the model skips, such as an emoji that training never had, is padding.

        Raises:
            InputError: as for `predict`, or there are no words.
        """
        self._require_training()
        parts = list(self._chunks(inputs, with_gold=False))
        sentences = [each for part in parts for each in part.sentences if len(each) or not is_path(inputs)]
        check_words(size := max(map(len, sentences), default=0), inputs)
        _, words, places = self._read(parts[-1]._replace(sentences=sentences))
        graph, chains = self._graph_of(words, Batch.of(words, np.arange(len(sentences))))
        owners = [places.get(number, range(len(each))) for number, each in enumerate(sentences)]
        names = ["tags"] if len(chains) == 1 else list(map(self.columns.name, self.columns.targets))
        tags = {name: variables_on_tokens(chain.variables, owners, size) for name, chain in zip(names, chains)}
        return graph._named(tags, {name: tagset.states for name, tagset in zip(names, self.tagsets)})

    def predict_details(
        self, inputs: Corpus, keep: bool = False, decode: str | None = None, n_best: int = 0
    ) -> Predictions:
        """For each sentence, a dict of its tokens, tags and spans with their probabilities. A notebook shows them."""
        return Predictions(itertools.chain.from_iterable(self._records(inputs, Request.of(keep, decode, True, n_best))))

    def evaluate(
        self,
        gold: Corpus,
        strict: bool = False,
        confusion: bool = False,
        decode: str | None = None,
        errors: bool = False,
    ) -> Report:
        """Accuracy, F1 and calibration. With `strict`, a gold span counts only if it is well formed."""
        self._require_training()
        report = self._score(
            map(self._warned, self._with_gold(gold)), Request.of(False, decode, True), strict, confusion, errors
        )
        if len(self.tagsets) == 1:
            del report["joint_accuracy"]
            report.update(*report.pop("targets").values())
        return report

    def explain(self, sentence: Sequence[str | Sequence[str]]) -> list[dict[str, Any]]:
        """For each word and target, what each feature adds to its label's lead over the likeliest rival."""
        self._require_training()
        whole, explanations = next(self._chunks([sentence], with_gold=False)), []
        [layers], (_, words, unread) = self._label(whole, Request.of(probabilities=True)), self._read(whole)
        owners, tokens = unread.get(0, range(len(sentence))), whole.sentences[0].column(whole.columns.inputs[0])
        decoded = self._decoder(words)(Batch.of(words, np.arange(1)), [None] * len(self.tagsets))
        for target, (tagset, (states, chain)) in enumerate(zip(self.tagsets, decoded)):
            transition, reasons = self._reasons(words, target, [each[0] for each, _ in decoded])
            by_word = explained_words(tagset, transition, states[0], chain.marginals[0], reasons)
            explanations += explained_on_tokens(by_word, owners, tokens, layers[target])
        return explanations

    def _explanations(self, source: PathLike) -> Iterator[Callable[[], list[dict[str, Any]]]]:
        for sentences, columns, _ in self._chunks(source, with_gold=False):
            for sentence in filter(len, sentences):
                yield partial(self.explain, [[row[each] for each in sorted(columns.inputs)] for row in sentence.rows])

    def _examples_in(self, source: Any) -> list[Any]:
        return list(filter(len, _open(source, False, None)[2]))

    def _pre_annotations(self, source: Any) -> Iterator[Any]:
        """Of the first target. Where tags are not spans, each word is one."""
        for record in itertools.chain.from_iterable(self._records(source, Request.of(probabilities=True))):
            (text, offsets), (layer, *_) = with_offsets(record["tokens"]), record.get("targets", {"": record}).values()
            tags = enumerate(zip(layer["tags"], shares := layer["tag_probabilities"]))
            by_word = [{"type": tag, "start": t, "end": t + 1, "probability": share} for t, (tag, share) in tags]
            spans = [
                each | {"start": offsets[each["start"]][0], "end": offsets[each["end"] - 1][1]}
                for each in layer.get("spans", by_word)
            ]
            yield label_studio.as_task({"text": text}, spans, rounded(math.prod(shares)))

    def _write_predictions(
        self,
        source: PathLike,
        out: IO[str],
        keep: bool = False,
        decode: str | None = None,
        probabilities: bool = False,
        n_best: int = 0,
        as_json: bool = False,
        html: bool = False,
    ) -> None:
        check_one_form(html, as_json, n_best)
        if n_best or as_json or html:
            write_records(self._records(source, Request.of(keep, decode, True, n_best)), out, html)
            return
        for chunk, labelled in self._labelled(source, Request.of(keep, decode, probabilities)):
            out.writelines(map(partial(_text, chunk.columns), chunk.sentences, labelled))
            out.flush()

    def _records(self, corpus: Corpus, request: Request) -> Iterator[Iterator[Prediction]]:
        def record(columns: Columns, sentence: Sentence, layers: Sequence[dict[str, Any]]) -> Prediction:
            tokens = sentence.column(columns.inputs[0])
            for span in (span for layer in layers for span in layer.get("spans", ())):
                span["text"] = " ".join(tokens[span["start"] : span["end"]])
            by_name = {"targets": dict(zip(map(self.columns.name, self.columns.targets), layers))}
            return Prediction(tokens=tokens, **(layers[0] if len(layers) == 1 else by_name))

        for chunk, labelled in self._labelled(corpus, request):
            pairs = zip(chunk.sentences, labelled)
            yield (record(chunk.columns, *each) for each in pairs if len(each[0]) or not is_path(corpus))

    def _labelled(self, corpus: Corpus, request: Request) -> Iterator[tuple[Chunk, list[Sequence[dict[str, Any]]]]]:
        self._require_training()
        return self._over(ColumnModel._label, self._chunks(corpus, with_gold=request.keep), request=request)

    def _read(self, chunk: Chunk, keep: bool = False) -> tuple[Chunk, Words, dict[int, list[int]]]:
        """Without the tokens that are only marks unknown to the model, unless they have a label to `keep`.

        Also, for each sentence that loses any, the places of those that are left.
        """
        words = chunk.words(self.normalizer)
        if self.normalizer.marks is None or all(words.inputs[0]):
            return chunk, words, {}
        sentences, places = chunk.sentences.copy(), {}
        for number, sentence in enumerate(sentences):
            if all(forms := words.sentence(number)[0]):
                continue
            labels = [{row[each] for each in chunk.columns.targets if keep} for row in sentence.rows]
            own = places[number] = [t for t, form in enumerate(forms) if form or labels[t] - {"_", "?"}]
            lines, rows = [sentence.places[t] for t in own], [sentence.rows[t] for t in own]
            sentences[number] = dataclasses.replace(sentence, places=lines, rows=rows)
        chunk = chunk._replace(sentences=sentences)
        return chunk, chunk.words(self.normalizer), places

    def _label(self, chunk: Chunk, request: Request) -> list[Sequence[dict[str, Any]]]:
        """For each sentence, a record for each target."""
        read, words, places = self._read(chunk, request.keep)
        labelled = self._decode(read, words, request)
        if not places:
            return labelled
        # Outside spans, an unknown mark needs a label of its own, which its shape and its neighbours suggest.
        marked = chunk._replace(sentences=[chunk.sentences[number] for number in places])
        with_marks = self._decode(marked, marked.words(self.normalizer._replace(marks=None)), request)
        for (number, owners), sentence, alone in zip(places.items(), marked.sentences, with_marks):
            labelled[number] = [
                on_tokens(record, owners, len(sentence), tagset.scheme, other)
                for record, tagset, other in zip(labelled[number], self.tagsets, alone)
            ]
        return labelled

    def _decode(self, chunk: Chunk, words: Words, request: Request) -> list[Sequence[dict[str, Any]]]:
        keep, use_dual, probabilities, n_best = request
        decode = self._decoder(words, use_dual)
        kept = [
            Answers.to_keep(chunk.labels(target), tagset, partial(chunk.fault, target)) if keep else None
            for target, tagset in enumerate(self.tagsets)
        ]

        novelty = self.known_words.novelty(words) if probabilities else np.zeros(len(words.lengths))

        def records(target: int, group: Ints, states: Ints, chain: Chain) -> list[dict[str, Any]]:
            tagset = self.tagsets[target]
            if not probabilities:
                return [{"tags": tags} for tags in tagset.tags(states, chain.lengths)]
            beliefs = Beliefs.of(chain, self.calibrations.under(f"{target}."), novelty[group])
            found = beliefs.labelled(tagset, states)
            for record, ranked in zip(found, beliefs.ranked(tagset, n_best) if n_best else ()):
                record["n_best"] = [tagging for _, tagging in ranked]
            return found

        def solve(group: Ints) -> Iterable[Sequence[dict[str, Any]]]:
            batch = Batch.of(words, group)
            decoded = decode(batch, [each and each.scores(batch) for each in kept])
            return zip(*(records(target, group, states, chain) for target, (states, chain) in enumerate(decoded)))

        return batches.map_by_size(solve, words.lengths, _BATCH_WORDS)

    def _training_words(self, chunk: Chunk) -> Words:
        self._learn_spelling(chunk.words(Normalizer()).inputs[0])
        return chunk.words(self.normalizer)

    def _score(
        self,
        gold: Iterable[Chunk],
        request: Request,
        strict: bool = False,
        confusion: bool = False,
        errors: bool = False,
    ) -> Report:
        found: list[mistakes.Mistake] = []
        scorers = [TagScorer(tagset.scheme, strict) for tagset in self.tagsets]
        sentences = words = all_right = 0
        for chunk, labelled in self._over(ColumnModel._label, gold, request=request):
            for sentence, layers, *wanted in zip(chunk.sentences, labelled, *map(chunk.labels, range(len(scorers)))):
                for scorer, layer, tags in zip(scorers, layers, wanted):
                    if not scorer.add(layer, tags) and errors:
                        forms, place = (
                            sentence.column(chunk.columns.inputs[0]),
                            Place(chunk.source, sentence.line_of(0)),
                        )
                        found += mistakes.of_tags(forms, layer["tags"], tags, bool(scorer.scheme), place)
                sentences, words = sentences + bool(wanted[0]), words + len(wanted[0])
                all_right += sum(a == b for a, b in zip(zip(*(layer["tags"] for layer in layers)), zip(*wanted)))
        names = map(self.columns.name, self.columns.targets)
        targets = {name: scorer.report(confusion) for name, scorer in zip(names, scorers)}
        sizes = {**mistakes.listed(found if errors else None), "sentences": sentences, "words": words}
        return {**sizes, "joint_accuracy": percent(all_right, words), "targets": targets}

    def _check(self, gold: Chunk, marks: Marks, outcomes: Outcomes) -> None:
        """Add how the answers to some sentences turn out, wherever their labels are known."""
        labelled = self._label(gold, Request.of(probabilities=True, n_best=1))
        novelty = self.known_words.novelty(self._read(gold)[1]).tolist()
        for target in range(len(self.tagsets)):
            for layers, labels, share_new in zip(labelled, gold.labels(target), novelty):
                known = [label if marks.options(label) == (label,) else None for label in labels]
                add_outcomes(outcomes, layers[target], known, share_new, f"{target}.")

    def _held_out(self, train: Chunk, words: Words, marks: Marks, gold: Sequence[Answers]) -> HeldOut | None:
        def check(sentences: Ints, outcomes: Outcomes) -> None:
            self._check(train._replace(sentences=[train.sentences[number] for number in sentences]), marks, outcomes)

        return self._calibrating(check, min(map(count_answers, self.tagsets, gold)), words)

    def _check_dev(self, dev: Sequence[Chunk], outcomes: Outcomes) -> None:
        for chunk in dev:
            self._check(chunk, Marks(), outcomes)

    def _read_dev(self, dev: Corpus | None, unknown: str | None) -> list[Chunk]:
        held_out = [] if dev is None else list(self._with_gold(dev))
        for chunk, target in ((chunk, target) for chunk in held_out for target in range(len(self.columns.targets))):
            for number, labels in enumerate(chunk.labels(target)):
                if unknown in labels:
                    raise chunk.fault(target, "an unknown label cannot be scored", number, labels.index(unknown))
        return held_out

    def _dev_score(self, dev: Sequence[Chunk]) -> Callable[[], float] | None:
        def score() -> float:
            reports = self._score(dev, Request.of())["targets"].values()
            return float(np.mean([report.get("f1", report["accuracy"]) for report in reports]))

        return score if dev else None

    def _read_training(
        self, train: Corpus, choose: Callable[[int, bool, str], Columns], with_gold: bool = True
    ) -> Chunk:
        """`choose` takes the file's width, whether it is CoNLL-U, and its name. A trained model keeps its columns."""
        is_one_column = self._one_column(with_gold) if self._continues else None
        name, is_conllu, stream = _open(train, self._continues and self.columns.is_conllu, is_one_column)
        if not (sentences := [sentence for sentence in stream if len(sentence)]):
            raise InputError("there are no sentences to train on", name)
        width, line = len(sentences[0].rows[0]), sentences[0].line_of(0)
        if self._continues:
            columns = self.columns.locate(width, is_conllu, with_gold, name, line)
            self.columns.check(sentences, columns, self._known_labels(), with_gold or width > 1, name)
        else:
            try:
                self.columns = columns = choose(width, is_conllu, name)
            except InputError as error:
                raise InputError(f"{error}; {with_labels(name)}") if width == 1 else error from None
        self.columns = self.columns.trained_on(sentences, columns.inputs[0], name)
        return Chunk(sentences, columns, name)

    def _chunks(self, corpus: Corpus, with_gold: bool) -> Iterator[Chunk]:
        name, is_conllu, stream = _open(corpus, self.columns.is_conllu, self._one_column(with_gold))
        columns, is_located = self.columns._replace(is_conllu=is_conllu), False
        for chunk in chunks(stream, len, corpus):
            if not is_located and (own := list(filter(len, chunk))):
                columns = self.columns.locate(len(own[0].rows[0]), is_conllu, with_gold, name, own[0].line_of(0))
                self.columns.check(own, columns, self._known_labels(), with_gold, name)
                is_located = True
            yield Chunk(chunk, columns, name)

    def _known_labels(self) -> set[str]:
        return {label for tagset in self.tagsets for label in tagset.written} if self.is_trained else set()

    def _one_column(self, with_gold: bool) -> OneColumn | None:
        return None if with_gold else partial(self.columns.is_one_column, self._known_labels())

    def _warned(self, gold: Chunk) -> Chunk:
        for target, tagset in enumerate(self.tagsets):
            if tagset.scheme:
                warn_of_unread_spans(gold.labels(target), partial(gold.fault, target))
        return gold

    def _with_gold(self, corpus: Corpus) -> Iterator[Chunk]:
        words = 0
        for chunk in self._chunks(corpus, with_gold=True):
            words += sum(map(len, chunk.sentences))
            yield chunk
        if not words:
            raise InputError("there are no sentences to score", corpus if is_path(corpus) else None)


def _open(corpus: Corpus, expect_conllu: bool, is_one_column: OneColumn | None) -> tuple[str, bool, Iterable[Sentence]]:
    if isinstance(corpus, str | os.PathLike):
        file = ConllFile(corpus, expect_conllu, is_one_column)
        return file.name, file.is_conllu, file
    if isinstance(corpus, FilePart):
        # Only a file of plain columns gives its sentences a width.
        return corpus.source, bool(corpus[0].lines) and not corpus[0].width, corpus
    return source_name(corpus), False, in_memory(corpus)


def _text(columns: Columns, sentence: Sentence, layers: Sequence[dict[str, Any]]) -> str:
    shares = [[f"{each:.4f}" for each in layer["tag_probabilities"]] for layer in layers if len(layer) > 1]
    if not columns.is_conllu:
        return sentence.with_appended([*(layer["tags"] for layer in layers), *shares])
    fields = {target: layer["tags"] for target, layer in zip(columns.targets, layers)}
    for target, own in zip(columns.targets, shares):
        key = f"{columns.name(target).title()}Prob"
        fields[MISC] = [
            with_note(misc, key, each) for misc, each in zip(fields.get(MISC) or sentence.column(MISC), own)
        ]
    return sentence.with_fields(fields)

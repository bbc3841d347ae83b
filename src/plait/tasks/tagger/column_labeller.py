"""A labeller of files of columns, which finds its inputs and targets in each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from plait.data.doc import Doc
from plait.data.files import source_name
from plait.data.formats import read
from plait.data.options import ReadOptions
from plait.data.streaming import chunks
from plait.errors import InputError
from plait.graph.factor_graph import FactorGraph
from plait.metrics.report import Metric
from plait.metrics.tags import TagMetric
from plait.tasks.base.batch import TaskBatch
from plait.tasks.base.options import Options
from plait.tasks.base.settings import learnt
from plait.tasks.base.training import TrainingData
from plait.tasks.base.words import EncodedWords
from plait.tasks.labeller.constraints import warn_of_unread_spans
from plait.tasks.labeller.model import Labeller
from plait.tasks.labeller.tagset import Tagset
from plait.tasks.labeller.tokens import graph_on_tokens
from plait.tasks.labels.teaching import combined
from plait.tasks.settings import ColumnSettings
from plait.tasks.tagger.columns import Columns, with_labels


@dataclass(eq=False, kw_only=True)
class ColumnLabeller(Labeller):
    """A word is a string, or a tuple of its input columns. With `keep`, it is its whole row, in which a target holds a
    label to keep, several joined by "|", or "_" or "?" for the model to choose. With several coupled targets,
    `decode="dual"` seeks the likeliest labels of all together, by dual decomposition. One target always gets those.
    """

    columns: Columns = learnt()

    @property
    def chain_columns(self) -> Sequence[str]:
        return list(map(self.columns.key, self.columns.targets))

    @property
    def other_inputs(self) -> Sequence[str]:
        return list(map(self.columns.key, self.columns.inputs[1:]))

    @property
    def part_names(self) -> Sequence[str]:
        return ["tags"] if len(self.columns.targets) == 1 else list(map(self.columns.name, self.columns.targets))

    def choose_columns(self, width: int, is_conllu: bool, source: str) -> Columns:
        assert isinstance(self, ColumnSettings)
        return Columns.choose(self.inputs, self.targets, width, is_conllu, source)

    def read_training(self, source: Any, options: Options, needs_labels: bool = True) -> list[Doc]:
        """A new model chooses its columns here."""
        docs, name = list(self._sentences(source, options, True, needs_labels)), source_name(source)
        if not docs:
            return docs
        width, is_conllu = docs[0].location.width, "form" in docs[0].columns
        if self.is_trained:
            found = self.columns.locate(docs[0], needs_labels)
            self.columns.check(docs, found, self._known_labels, needs_labels or width > 1)
        else:
            try:
                self.columns = found = self.choose_columns(width, is_conllu, name)
            except InputError as error:
                raise InputError(f"{error}; {with_labels(name)}") if width == 1 else error from None
        self.columns = self.columns.trained_on(docs, found.inputs[0], name)
        return self.columns.arranged(docs, found)

    def read(self, source: Any, options: Options, gold: bool = False) -> Iterator[Doc]:
        found, needs_labels = None, gold or options.keep
        for docs in chunks(self._sentences(source, options, gold, needs_labels), len, source):
            if found is None and (sentences := list(filter(len, docs))):
                found = self.columns.locate(sentences[0], needs_labels)
                self.columns.check(sentences, found, self._known_labels, needs_labels)
            docs = self.columns.arranged(docs, found) if found else docs
            for head, (column, tagset) in enumerate(zip(self.chain_columns, self.tagsets) if gold else ()):
                if tagset.scheme:
                    warn_of_unread_spans([doc.column(column) for doc in docs], partial(self._fault_in, docs, head))
            yield from docs

    def read_dev(self, source: Any, options: Options) -> list[Doc]:
        docs = list(super().read_dev(source, options))
        for head, column in enumerate(self.chain_columns):
            for item, labels in enumerate(doc.column(column) for doc in docs):
                if options.unknown in labels:
                    cause = "an unknown label cannot be scored"
                    raise self._fault_in(docs, head, cause, item, labels.index(options.unknown))
        return docs

    def _sentences(self, source: Any, options: Options, gold: bool, needs_labels: bool) -> Iterable[Doc]:
        asked = ReadOptions(
            self.layer, gold, options.keep, options.column, options.labels, options.marks, combine=combined
        )
        if self.columns is None:
            return read(source, asked)
        is_one_column = None if needs_labels else partial(self.columns.is_one_column, self._known_labels)
        return read(source, asked._replace(is_one_column=is_one_column, expect_conllu=self.columns.is_conllu))

    @property
    def _known_labels(self) -> set[str]:
        return set().union(*(tagset.written for tagset in self.tagsets))

    def fault(self, encoded: EncodedWords, head: int, cause: str, item: int, word: int) -> InputError:
        return super().fault(encoded, head, f"in {self.columns.name(self.columns.targets[head])}, {cause}", item, word)

    def _fault_in(self, docs: Sequence[Doc], head: int, cause: str, item: int, token: int) -> InputError:
        return docs[item].location.fault(f"in {self.columns.name(self.columns.targets[head])}, {cause}", token)

    def fit_labels(self, docs: TrainingData, encoded: EncodedWords, spans: bool | None = None) -> list[Tagset]:
        tagsets = super().fit_labels(docs, encoded, spans)
        for target, tagset in zip(self.columns.targets, tagsets):
            if self.columns.is_conllu and tagset.states == ["_"]:
                cause = f"{self.columns.name(target)} is empty in every row, so there is nothing to learn"
                raise InputError(cause, docs.name)
        return tagsets

    def decode(self, docs: list[Doc], encoded: Any, options: Options) -> list[Doc]:
        """Outside spans, a skipped mark needs a label of its own. A first pass takes one from its shape and context."""
        if encoded.owners and not all(tagset.scheme for tagset in self.tagsets):
            marked = [docs[item] for item in encoded.owners]
            with_marks = self.scored(self.read_words(marked, options, self.normalizer._replace(marks=None)), options)
            super().decode(marked, with_marks, options)
        return super().decode(docs, encoded, options)

    def view(self, doc: Doc) -> list[Any]:
        """Each word's tag, or a tuple of tags if there are several targets."""
        tags = [doc.columns[name] for name in doc.predicted]
        return tags[0] if len(tags) == 1 else list(zip(*tags))

    def without_gold(self, doc: Doc) -> Doc:
        return self.tokens_alone(doc)

    def metrics(self, options: Options) -> Metric:
        schemes = {column: tagset.scheme for column, tagset in zip(self.chain_columns, self.tagsets)}
        return TagMetric(schemes, options.strict, options.confusion, options.errors)

    def dev_score(self, dev: list[Doc]) -> float:
        report = self.report(dev, Options())
        figures = [part.get("f1", part["accuracy"]) for part in report.get("targets", {"": report}).values()]
        return sum(figures) / len(figures)

    def named_graph(self, batch: TaskBatch) -> FactorGraph:
        return graph_on_tokens(super().named_graph(batch), batch.encoded)

    def summary(self) -> dict[str, Any]:
        name = self.columns.name
        targets = {name(target): tagset.describe() for target, tagset in zip(self.columns.targets, self.tagsets)}
        return {"inputs": list(map(name, self.columns.inputs)), "targets": targets, **super().summary()}

"""What the tagger and the intent model have in common: their scores come from a `Reader` of either kind."""

from collections.abc import Mapping, Sequence
from typing import Any

from plait.errors import InputError
from plait.formats.files import PathLike
from plait.learning.model_file import Saved
from plait.tasks.encoding import Encoding
from plait.tasks.features.known import FeatureFunction
from plait.tasks.features.templates import Templates
from plait.tasks.features.words import Words
from plait.tasks.model import TaskModel, default_training
from plait.tasks.sequences.chain_scorer import check_cost
from plait.tasks.sequences.readers import Head, NeuralReader, Reader, Scoring
from plait.tasks.sequences.sparse_reader import SparseReader


class ReadingModel(TaskModel):
    reader: Reader

    def _choose(
        self, miss_cost: float | None, encoder: PathLike | None, freeze: bool, features: FeatureFunction | None
    ) -> None:
        if encoder is not None and features is not None:
            raise InputError("a feature function adds to the sparse features, so it cannot go with an encoder")
        self.miss_cost, self._encoding, self._function = check_cost(miss_cost), Encoding.of(encoder, freeze), features

    def _prepare(
        self, heads: Sequence[Head], templates: Mapping[str, Templates], words: Words, has_dev: bool
    ) -> Scoring:
        count, encoding = self._count_in(new := len(words.lengths)), self._encoding
        self._settle_training(encoding.training(count, new) if encoding else default_training(count, has_dev))
        if not self._continues:
            self.reader = NeuralReader(encoding) if encoding else SparseReader(templates, self._function)
        return self.reader.prepare(heads, words, self.training)

    def _restore_reader(self, saved: Saved, heads: Sequence[Head], inputs: int) -> None:
        part = saved.part("reader")
        is_sparse = "templates" in part.settings
        self.reader = (
            SparseReader.from_saved(part, heads, inputs) if is_sparse else NeuralReader.from_saved(part, heads)
        )
        self._encoding, self.is_trained = self.reader.encoding, True

    def _use_features(self, function: Any) -> None:
        if not isinstance(self.reader, SparseReader) or not self.reader.function_name:
            super()._use_features(function)
        else:
            self.reader.use(function)
            self._function = function

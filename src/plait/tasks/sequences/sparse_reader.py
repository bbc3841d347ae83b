"""Scores as sums of the weights of sparse features."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from plait.errors import InputError, InputWarning
from plait.formats.files import PathLike
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Scorer
from plait.learning.settings import Training
from plait.learning.training import learn
from plait.learning.weights import TiedLinear, Weights, untied
from plait.store.model_file import ModelState
from plait.tasks.features.fingerprint import Fingerprint
from plait.tasks.features.index import FeatureIndex, by_first_use
from plait.tasks.features.known import FeatureFunction, Found, OwnFeatures
from plait.tasks.features.resources import Resources
from plait.tasks.features.templates import Templates
from plait.tasks.features.tf_idf import TfIdf
from plait.tasks.features.words import Batch, Words
from plait.tasks.sequences.readers import Head, Reader, Reasons, Scoring
from plait.tasks.weights import (
    MOST_WEIGHTS,
    add_shared_columns,
    coarsen,
    move_rows,
    saved_weights,
    to_arrays,
    widened,
    zeros,
)

# Features are hashed. A model keeps the text of this many for each label, the strongest.
_NAMED = 10


class SparseReader(Reader):
    def __init__(
        self, templates: Mapping[str, Templates], resources: Resources, function: FeatureFunction | None = None
    ) -> None:
        self.templates, self.resources, self.function = templates, resources, function
        self.function_name = None if function is None else _name_of(function)
        self.fingerprint: Fingerprint | None = None
        self.indexes = {view: FeatureIndex(np.zeros(0, dtype=np.uint64)) for view in templates}
        self.weights: list[Weights] = []
        self.tf_idf: dict[str, TfIdf] = {}
        self.names: dict[str, str] = {}
        self._in_training: dict[str, Found] = {}
        # Only while training runs. After it, each group's weights are added into those of its members.
        self._groups: dict[Weights, Floats] = {}
        # Only while training runs: for each view, where the weights of each row of its index are.
        self._places: dict[str, Ints] = {}

    @classmethod
    def from_saved(
        cls, saved: ModelState, heads: Sequence[Head], inputs: int, resources: Resources, supplied: Sequence[str] = ()
    ) -> "SparseReader":
        reader = cls({view: Templates(texts, inputs) for view, texts in saved.settings["templates"].items()}, resources)
        # Fails now, and not in the middle of a file, if a template asks for something that the file lacks.
        no_words = resources.look_up(Words([[]] * inputs, np.zeros(0, np.int64)))
        for templates in reader.templates.values():
            templates.check([*no_words.looked_up, *supplied])
        reader.heads, reader.function_name = heads, str(saved.settings["function"] or "") or None
        if fields := saved.settings["fingerprint"]:
            reader.fingerprint = Fingerprint.from_json(fields)
        reader.names = {f"{int(key, 16):x}": str(name) for key, name in saved.settings["names"].items()}
        reader.indexes = {view: FeatureIndex(saved.array(f"features.{view}", np.uint64)) for view in reader.templates}
        for view, index in reader.indexes.items():
            if f"rarity.{view}" in saved.arrays:
                reader.tf_idf[view] = TfIdf.from_saved(saved, f"rarity.{view}", len(index))
        sizes = [(len(reader.indexes[head.view]), len(head.labels)) for head in heads]
        reader.weights = [saved_weights(saved, f"head.{number}", *each) for number, each in enumerate(sizes)]
        return reader

    def to_saved(self) -> ModelState:
        arrays = {f"features.{view}": index.keys for view, index in self.indexes.items()}
        arrays |= to_arrays({f"head.{number}": each for number, each in enumerate(self.weights)})
        arrays |= {f"rarity.{view}": tf_idf.rarity for view, tf_idf in self.tf_idf.items()}
        templates = {view: each.texts for view, each in self.templates.items()}
        function = {"function": self.function_name, "fingerprint": self.fingerprint and self.fingerprint._asdict()}
        return ModelState("", {"templates": templates, "names": self.names, **function}, arrays)

    def use(self, function: FeatureFunction) -> None:
        """Give a loaded model its feature function back."""
        if self.fingerprint and not self.fingerprint.matches(function):
            cause = f"the feature function {_name_of(function)} gives other features than {self.function_name} gave"
            raise InputError(f"{cause} in training; give that function, with the same data, or train again")
        if not self.fingerprint and _name_of(function) != self.function_name:
            cause = f"the model was trained with the feature function {self.function_name}, not {_name_of(function)}"
            warnings.warn(f"{cause}; its answers hold only if the two agree", InputWarning, stacklevel=4)
        self.function = function

    def describe(self) -> dict[str, Any]:
        own = {"feature_function": self.function_name} if self.function_name else {}
        return {"features": sum(map(len, self.indexes.values())), **own, **self.resources.describe()}

    def prepare(self, heads: Sequence[Head], words: Words, training: Training, fewest: int = 1) -> Scoring:
        """A feature must occur `fewest` times."""
        self.resources.look_up(words, in_training=True)
        self._in_training, self.heads, is_new = self._find(words), heads, not self.weights
        if self.function is not None:
            self.fingerprint = self.fingerprint or Fingerprint.of(self.function, words)
        earlier = zip(heads, self.weights or [zeros(0, 0)] * len(heads))
        self.weights = [widened(each, len(each.values), len(head.labels)) for head, each in earlier]
        for head, each in zip(heads, self.weights):
            if head.groups is not None and len(head.groups):
                self._groups[each] = head.groups.astype(np.float32)
                add_shared_columns(each, len(head.groups))
        for view, found in self._in_training.items():
            most = MOST_WEIGHTS // sum(each.values.shape[1] for each in self._weights_of(view))
            index = FeatureIndex.of(found.hashes, most, fewest)
            index = index.joined(self.indexes[view], *self._weights_of(view))
            if view in self.tf_idf:
                self.tf_idf[view] = self.tf_idf[view].extended(self.indexes[view], index)
            self.indexes[view] = index
        rows = self._rows(self._in_training)
        for head in heads:
            if is_new and head.classes is not None:
                by_word = head.classes.repeat(words.lengths)
                self.tf_idf[head.view] = TfIdf.fit(rows[head.view], by_word, len(self.indexes[head.view]))
        for view, own in rows.items():
            self._places[view] = places = by_first_use(own.reshape(-1), len(self.indexes[view]))
            for each in self._weights_of(view):
                move_rows(each, slice(None), places[:-1], len(each.values))
        return self._scoring(self._in_training, rows)

    def learn(self, checkpoint: PathLike | None, tables: Sequence[Weights], *arguments: Any) -> None:
        if checkpoint is not None:
            raise InputError("a checkpoint file is for a model with an encoder")
        with self.learning():
            learn([*self.weights, *tables], *arguments)

    @contextmanager
    def learning(self) -> Iterator[None]:
        """For training `weights` after `prepare`. At its end they take the form in which they are kept."""
        in_training, self._in_training = self._in_training, {}
        try:
            yield
        finally:
            while self._groups:
                each, groups = self._groups.popitem()
                each.values = untied(each.values, groups)
            while self._places:
                view, places = self._places.popitem()
                for each in self._weights_of(view):
                    move_rows(each, places[:-1], slice(None), len(each.values))
        names: dict[str, str] = {}
        for view, found in in_training.items():
            weights = self._weights_of(view)
            # Small weights add up in a score that sums over a sentence, or on a feature with large values.
            if found.own is None and not any(head.pooled for head in self.heads if head.view == view):
                self.indexes[view] = self.indexes[view].pruned(*weights)
            for head, each in zip(self.heads, self.weights):
                if head.view == view and head.is_choice and found.own is None:
                    coarsen(each)
            keys = self.indexes[view].keys[np.unique(np.hstack([_strongest_rows(each.values) for each in weights]))]
            names |= {name: self.names[name] for key in keys.tolist() if (name := f"{key:x}") in self.names}
            names |= found.names(keys)
        self.names = names

    def read(self, words: Words) -> Scoring:
        return self._scoring(found := self._find(words), self._rows(found))

    def strongest(self, head: int) -> dict[str, Any]:
        """For each label, [feature, weight] pairs."""
        values, keys = self.weights[head].values, self.indexes[self.heads[head].view].keys
        return {
            label: [
                [self.names[f"{keys[row]:x}"], round(float(values[row, number]), 3)]
                for row in rows
                if values[row, number] > 0 and f"{keys[row]:x}" in self.names
            ]
            for number, (label, rows) in enumerate(zip(self.heads[head].labels, _strongest_rows(values).T))
        }

    def reasons(self, words: Words, head: int) -> list[Reasons]:
        found = self._find(words)[view := self.heads[head].view]
        by_word = self.indexes[view].rows(found.hashes)
        strengths, reasons = self._strengths(view, found, by_word), []
        for word, rows in enumerate(by_word):
            known = np.flatnonzero(rows >= 0)
            added = self.weights[head].values[rows[known]] * (1 if strengths is None else strengths[word, known, None])
            reasons.append(([found.spelled(word, column) for column in known.tolist()], added))
        return reasons

    def _weights_of(self, view: str) -> list[Weights]:
        return [each for head, each in zip(self.heads, self.weights) if head.view == view]

    def _find(self, words: Words) -> dict[str, Found]:
        if self.function_name and self.function is None:
            advice = "give it as --features FILE.py:NAME, or as plait.load(path, features=...)"
            raise InputError(f"the model was trained with the feature function {self.function_name}; {advice}")
        own = None if self.function is None else OwnFeatures.of(self.function, words)
        return {
            view: Found.of(templates, self.resources.look_up(words), own) for view, templates in self.templates.items()
        }

    def _rows(self, found: Mapping[str, Found]) -> dict[str, Ints]:
        return {view: self.indexes[view].rows(each.hashes) for view, each in found.items()}

    def _strengths(self, view: str, found: Found, rows: Ints) -> Floats | None:
        given = found.strengths()
        if view not in self.tf_idf:
            return given
        by_rarity = self.tf_idf[view].strengths(found.hashes, rows, found.words.lengths)
        return by_rarity if given is None else by_rarity * given

    def _scoring(self, found: Mapping[str, Found], known: Mapping[str, Ints]) -> Scoring:
        placed = {view: self._places[view][rows] if self._places else rows for view, rows in known.items()}
        columns = {view: (placed[view], self._strengths(view, found[view], known[view])) for view in found}

        def select(batch: Batch, head: Head, weights: Weights) -> Scorer:
            rows, *strengths = (batch.take(each) for each in columns[head.view] if each is not None)
            shape = (len(rows), 1, -1) if head.pooled else rows.shape
            features = rows.reshape(shape), strengths[0].reshape(shape) if strengths else None
            groups = self._groups.get(weights)
            return weights.select(*features) if groups is None else TiedLinear(weights, *features, groups)

        return lambda batch: [select(batch, *each) for each in zip(self.heads, self.weights)]


def _name_of(function: FeatureFunction) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _strongest_rows(values: Floats) -> Ints:
    """(at most _NAMED, labels), the strongest first."""
    # The strongest rows of a sample give a floor, and few rows are above it.
    sample = np.sort(values[:: len(values) // 5_000 + 1], axis=0)[-_NAMED:]
    above = np.ascontiguousarray((values >= sample.min(axis=0, initial=np.inf)).T)
    rows = [np.flatnonzero(each) for each in above]
    return np.stack([each[np.argsort(-values[each, k], kind="stable")[:_NAMED]] for k, each in enumerate(rows)], axis=1)

"""The first look at each word: a classifier over whole tags, which proposes the candidates of the lattice.

What is trained on its proposals must see it make mistakes. So each part of the training data gets them from a
classifier that was trained on the other parts (jackknifing), and the mean of those classifiers is the one that is kept.
"""

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from plait.features.index import FeatureIndex
from plait.features.resources import Resources
from plait.features.scorer import Head, Scoring
from plait.features.template_scorer import TemplateScorer
from plait.features.templates import Templates, tagging_templates
from plait.features.words import Batch, LookedUp, Words
from plait.graph.variables import Variables
from plait.kernels import Floats, Ints
from plait.kernels.threads import ordered_map
from plait.learning.likelihood import Derived, Lesson, TracedScores
from plait.learning.training import learn
from plait.store.model_file import ModelState
from plait.tasks.model import OnProgress, default_training, in_stage
from plait.tasks.pipeline.lattice import likeliest
from plait.tasks.pipeline.tags import Tags

CANDIDATES, _LOG_RATIO = 6, 6.0
_FOLDS, _BLOCK_WORDS = 4, 2_000
# From the lexicon: a word's commonest tag, and the set of UPOS that it has.
_ATTRIBUTES = ("@usual", "@kinds")
_TEMPLATES = ["suffix6[0]", "end3[-1]", "end3[1]", "end2[-1] end2[0]", "end2[0] end2[1]", "end3[0] shape[0]"]
_TEMPLATES += ["@usual[0]", "@usual[-1]", "@usual[1]", "@kinds[0] shape[-1] shape[0]", "@kinds[-1] @kinds[0]"]
_TEMPLATES += ["@kinds[0] @kinds[1]", "@kinds[-1] word[0]", "word[0] @kinds[1]", "@kinds[1] @kinds[2]"]
_TEMPLATES += ["@kinds[0] end2[0]"]


class Lexicon:
    def __init__(self, index: FeatureIndex, entries: Ints) -> None:
        self.index, self.entries = index, entries

    @classmethod
    def of(cls, hashes: np.ndarray, gold: Ints, tags: Tags) -> Self:
        keys, types = np.unique(hashes[gold >= 0], return_inverse=True)
        pairs, counts = np.unique(types * len(tags) + gold[gold >= 0], return_counts=True)
        (word, tag), entries = np.divmod(pairs, len(tags)), np.zeros((len(keys), 2), dtype=np.int32)
        by_count = np.argsort(counts, kind="stable")
        entries[word[by_count], 0] = tag[by_count]
        is_common = 20 * counts >= np.bincount(types, minlength=len(keys))[word]
        np.bitwise_or.at(entries[:, 1], word[is_common], 1 << (tags.upos[tag[is_common]] % 31).astype(np.int32))
        return cls(FeatureIndex(keys), entries)

    def look_up(self, hashes: np.ndarray) -> Ints:
        return np.vstack([self.entries, [-1, -1]])[self.index.rows(hashes)]


class Proposer:
    def __init__(self, tags: Tags, lexicon: Lexicon, reader: TemplateScorer) -> None:
        self.tags, self.lexicon, self.reader = tags, lexicon, reader

    @classmethod
    def fit(
        cls, tags: Tags, words: Words, gold: Ints, resources: Resources, seed: int, progress: OnProgress
    ) -> tuple[Self, Ints, Floats]:
        """With the proposals for the training data."""
        count, hashes = len(words.lengths), words.attribute("word")
        # Neighbouring sentences share rare words, so they share a fold.
        sentence_folds = np.arange(count) // min(count // (5 * _FOLDS) + 1, 50) % _FOLDS
        folds, entries = np.repeat(sentence_folds, words.lengths), np.zeros((len(gold), 2), dtype=np.int64)
        for fold in range(_FOLDS):
            entries[folds == fold] = Lexicon.of(hashes, np.where(folds == fold, -1, gold), tags).look_up(
                hashes[folds == fold]
            )
        templates = Templates(tagging_templates(1) + _TEMPLATES + resources.tagging_templates())
        model = cls(tags, Lexicon.of(hashes, gold, tags), reader := TemplateScorer({"words": templates}, resources))
        training = replace(default_training(count, False, 1_000, 3), seed=seed)
        training = replace(training, epochs=min(training.epochs, 6), batch_size=2 * training.batch_size)
        score = reader.prepare([Head(tags.atoms)], _with_entries(words, entries), training, fewest=2)
        [weights], total = reader.weights, np.zeros_like(reader.weights[0].values)
        found, logs = np.zeros((len(gold), CANDIDATES), dtype=np.int64), np.zeros((len(gold), CANDIDATES))

        def lesson(others: Ints, chosen: Ints) -> Lesson:
            places = Batch.of(words, others[chosen]).positions
            places = places[(places >= 0) & (gold[places] >= 0)]
            scorer = by_whole_tag(score(Batch.of_words(places))[0], tags)
            whole = Variables(scorer.scores)
            return Lesson(whole, gold[places], [(scorer, whole)])

        with reader.learning():
            weights.squared_gradients = None
            for fold in range(used := len(set(sentence_folds.tolist()))):
                others, own = np.flatnonzero((sentence_folds != fold) | (used == 1)), np.flatnonzero(folds == fold)
                weights.values[...], stage = 0, in_stage(f"tags, fold {fold + 1}", progress)
                learn([weights], partial(lesson, others), len(others), training=training, progress=stage)
                found[own], logs[own] = model._proposals(score, own, np.full((len(own), 3), -1))
                total += weights.values
            weights.values[...] = total / used
        return model, found, logs

    def propose(self, words: Words, given: Ints) -> tuple[Ints, Floats]:
        """(words, CANDIDATES) tags and their log probabilities."""
        score = self.reader.read(_with_entries(words, self.lexicon.look_up(words.attribute("word"))))
        return self._proposals(score, np.arange(len(given)), given)

    def _proposals(self, score: Scoring, places: Ints, given: Ints) -> tuple[Ints, Floats]:
        def solve(part: Ints) -> tuple[Ints, Floats]:
            scores = by_whole_tag(score(Batch.of_words(places[part]))[0], self.tags).scores
            return likeliest(scores + self.tags.evidence(given[part]), CANDIDATES, _LOG_RATIO)

        found, logs = zip(*ordered_map(solve, np.array_split(np.arange(len(places)), len(places) // _BLOCK_WORDS + 1)))
        return np.concatenate(found), np.concatenate(logs)

    def to_saved(self) -> ModelState:
        arrays = {"words": self.lexicon.index.keys, "entries": self.lexicon.entries}
        return ModelState("", {}, arrays).holding("reader", self.reader.to_saved())

    @classmethod
    def from_saved(cls, saved: ModelState, tags: Tags, resources: Resources) -> Self:
        index = FeatureIndex(saved.array("words", np.uint64))
        reader = TemplateScorer.from_saved(saved.part("reader"), [Head(tags.atoms)], 1, resources, _ATTRIBUTES)
        return cls(tags, Lexicon(index, saved.array("entries", np.int32, (len(index), 2))), reader)


def by_whole_tag(of_atoms: TracedScores, tags: Tags) -> Derived:
    def pull_back(gradient: Floats) -> list[tuple[TracedScores, Floats]]:
        return [(of_atoms, gradient.astype(np.float32) @ tags.membership.T)]

    return Derived(of_atoms.scores.astype(np.float32, copy=False) @ tags.membership, pull_back)


def _with_entries(words: Words, entries: Ints) -> Words:
    words.looked_up |= dict(zip(_ATTRIBUTES, map(LookedUp, entries.T)))
    return words

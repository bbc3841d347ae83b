"""The sparse tagger, a cascade (Müller, Schmid and Schütze 2013): a classifier over whole tags proposes a few for each
word, and a chain over those rescores them.

What is trained on the proposals must see the classifier make mistakes. So each part of the training data gets them from
one that was trained on the other parts (jackknifing), and the mean of those classifiers is the one that is kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from plait.factors.chain import Chain
from plait.features.embedding_scorer import scorer_class
from plait.features.hashing import Hashes
from plait.features.index import FeatureIndex
from plait.features.linear import HashedScorer
from plait.features.parts import PartTemplates, attributes_in
from plait.features.resources import Resources
from plait.features.scorer import Head, Reasons, Scoring
from plait.features.template_scorer import TemplateScorer
from plait.features.templates import Templates, tagging_templates
from plait.features.user_features import FeatureFunction
from plait.features.weights import hash_table_size, round_off, zeros
from plait.features.words import Batch, LookedUp, Words
from plait.graph.variables import Variables
from plait.kernels import Floats, Ints
from plait.kernels.threads import ordered_map
from plait.learning import batches
from plait.learning.likelihood import Lesson, Source, scattered
from plait.learning.settings import OnProgress, Training
from plait.learning.training import learn
from plait.store.model_file import ModelState
from plait.tasks.base.training import default_training, in_stage
from plait.tasks.parser.sentences import Sentences, with_roots
from plait.tasks.pipeline.lattice import STANDING, Lattice, likeliest
from plait.tasks.pipeline.tags import TagAttributes, Tags

_PROPOSALS, _LOG_RATIO = 6, 6.0
# After the chain, a word keeps the candidates within this factor of its best.
_RATIO = 50.0
_FOLDS, _BLOCK_WORDS = 4, 2_000
# From the lexicon: a word's commonest tag, and the set of UPOS that it has.
_ATTRIBUTES = ("@usual", "@kinds")
_TEMPLATES = ["suffix6[0]", "end3[-1]", "end3[1]", "end2[-1] end2[0]", "end2[0] end2[1]", "end3[0] shape[0]"]
_TEMPLATES += ["@usual[0]", "@usual[-1]", "@usual[1]", "@kinds[0] shape[-1] shape[0]", "@kinds[-1] @kinds[0]"]
_TEMPLATES += ["@kinds[0] @kinds[1]", "@kinds[-1] word[0]", "word[0] @kinds[1]", "@kinds[1] @kinds[2]"]
_TEMPLATES += ["@kinds[0] end2[0]"]
# The chain's: d is a candidate, p one of the word before, and x the standing of d. Other words have their likeliest
# tags. They name no word, so the chain cannot learn the training data by heart.
_OF_WORDS = ["x.rank x.odds", "x.rank d.tag", "d.tag d.xpos d.feats", "d.tag d.tag[-2]", "d.tag d.tag[2]"]
_OF_WORDS += ["d.tag d.xpos d.tag[1] d.tag[2]", "d.feats d.feats[-2]", "d.feats d.feats[2]", "d.xpos d.xpos[-2]"]
_OF_STEPS = ["p.tag d.tag", "p.xpos d.xpos", "p.tag p.feats d.tag d.feats", "p.tag p.feats d.tag"]
_OF_STEPS += ["p.tag d.tag d.feats", "p.tag[-1] p.tag d.tag", "p.tag d.tag d.tag[1]", "p.xpos[-1] p.xpos d.xpos"]
_OF_STEPS += ["p.xpos d.xpos d.xpos[1]"]


@dataclass
class Lexicon:
    index: FeatureIndex
    entries: Ints

    @classmethod
    def of(cls, hashes: Hashes, gold: Ints, tags: Tags) -> Self:
        keys, types = np.unique(hashes[gold >= 0], return_inverse=True)
        pairs, counts = np.unique(types * len(tags) + gold[gold >= 0], return_counts=True)
        (word, tag), entries = np.divmod(pairs, len(tags)), np.zeros((len(keys), 2), dtype=np.int32)
        by_count = np.argsort(counts, kind="stable")
        entries[word[by_count], 0] = tag[by_count]
        is_common = 20 * counts >= np.bincount(types, minlength=len(keys))[word]
        np.bitwise_or.at(entries[:, 1], word[is_common], 1 << (tags.upos[tag[is_common]] % 31).astype(np.int32))
        return cls(FeatureIndex(keys), entries)

    def joined(self, other: "Lexicon") -> "Lexicon":
        """With the words that only the other has."""
        keys, firsts = np.unique(np.append(self.index.keys, other.index.keys), return_index=True)
        return Lexicon(FeatureIndex(keys), np.vstack([self.entries, other.entries])[firsts])

    def look_up(self, hashes: Hashes) -> Ints:
        return np.vstack([self.entries, [-1, -1]])[self.index.rows(hashes)]


@dataclass(eq=False)
class CascadeTagger:
    tags: Tags
    lexicon: Lexicon
    proposer: TemplateScorer
    templates: dict[str, list[str]]
    chain: HashedScorer

    def __post_init__(self) -> None:
        names = attributes_in([*self.templates["words"], *self.templates["steps"]], "pd")
        self._attributes = TagAttributes(self.tags, names)
        self._of_words = PartTemplates(self.templates["words"], "d", names, {"x": STANDING})
        self._of_steps = PartTemplates(self.templates["steps"], "pd", names, {})

    @classmethod
    def untrained(
        cls,
        tags: Tags,
        words: Words,
        feature_names: Sequence[str],
        resources: Resources,
        function: FeatureFunction | None,
    ) -> Self:
        """For these training words, these names in FEATS, and any feature `function`."""
        templates = Templates(tagging_templates(1) + _TEMPLATES + resources.tagging_templates())
        steps = [*_OF_STEPS, *(f"p.tag d.tag p.feat:{name} d.feat:{name}" for name in feature_names)]
        chain = HashedScorer(zeros(hash_table_size(4 * int((words.lengths + 1).sum()), most_bits=20)))
        no_words = Lexicon(FeatureIndex(np.zeros(0, np.uint64)), np.zeros((0, 2), np.int32))
        proposer = scorer_class(resources)({"words": templates}, resources, function)
        return cls(tags, no_words, proposer, {"words": _OF_WORDS, "steps": steps}, chain)

    def fit(self, words: Words, gold: Ints, examples: int, seed: int, progress: OnProgress) -> Lattice:
        """Returns the proposals for the training data. `examples` counts those of earlier runs too."""
        training = default_training(examples, False, 1_000, 3)
        training = replace(training, epochs=min(training.epochs, 6), batch_size=2 * training.batch_size, seed=seed)
        self.proposer.names_features = False
        fit_proposer = self._continue_proposer if self.proposer.heads else self._jackknife_proposer
        lattice = self._lattice(words, *fit_proposer(words, gold, training, progress))
        round_off(self.proposer.weights[0])
        self.lexicon = self.lexicon.joined(Lexicon.of(words.attribute("word"), gold, self.tags))
        corpus = self._attributes.encode(self.rooted(words), lattice.tags[:, 0])
        right = self.tags.nearest(lattice.tags, np.insert(gold, words.starts, len(self.tags)))

        def lesson(chosen: Ints) -> Lesson:
            chain, _, sources = self._chain(corpus, lattice, chosen)
            return Lesson(chain, corpus.pad(right, chosen), sources)

        brief = replace(training, epochs=2, learning_rate=0.05, l2=1.0)
        learn(self.chain.weights, lesson, corpus.lengths, training=brief, progress=in_stage("tags", progress))
        round_off(self.chain.table)
        return lattice

    def _jackknife_proposer(
        self, words: Words, gold: Ints, training: Training, progress: OnProgress
    ) -> tuple[Ints, Floats]:
        count, hashes = len(words.lengths), words.attribute("word")
        # Neighbouring sentences share rare words, so they share a fold.
        sentence_folds = np.arange(count) // min(count // (5 * _FOLDS) + 1, 50) % _FOLDS
        folds, entries = np.repeat(sentence_folds, words.lengths), np.zeros((len(gold), 2), dtype=np.int64)
        for fold in range(used := sentence_folds.max() + 1):
            of_others = Lexicon.of(hashes, np.where(folds == fold, -1, gold), self.tags)
            entries[folds == fold] = of_others.look_up(hashes[folds == fold])
        score = self.proposer.prepare([Head(self.tags.atoms)], _with_entries(words, entries), training, fewest=2)
        tables = self.proposer.weights
        # These are the largest arrays of a pipeline's training, and the mean is rounded anyway.
        means = [np.zeros(table.values.shape, dtype=np.float16) for table in tables]
        proposed, logs = np.zeros((len(gold), _PROPOSALS), dtype=np.int64), np.zeros((len(gold), _PROPOSALS))
        with self.proposer.learning():
            for fold in range(used):
                others, held_out = np.flatnonzero((sentence_folds != fold) | (used == 1)), np.flatnonzero(folds == fold)
                for table in tables:
                    table.values[...], table.squared_gradients = 0, None
                learn(
                    tables,
                    partial(self._lesson, score, words, gold, others),
                    len(others),
                    training=training,
                    progress=in_stage(f"tags, fold {fold + 1}", progress),
                )
                proposed[held_out], logs[held_out] = self._proposals(score, held_out, np.full((len(held_out), 3), -1))
                for table, mean in zip(tables, means):
                    table.values /= used
                    mean += table.values
            del mean
            for table in tables:
                table.values[...] = means.pop(0)
        for table in tables:
            table.forget_gradients()
        return proposed, logs

    def _continue_proposer(
        self, words: Words, gold: Ints, training: Training, progress: OnProgress
    ) -> tuple[Ints, Floats]:
        """It has not seen the new data yet, so it needs no folds."""
        proposals = self._proposals(self._scoring(words), np.arange(len(gold)), np.full((len(gold), 3), -1))
        score, count = self.proposer.prepare(self.proposer.heads, words, training, fewest=2), len(words.lengths)
        lesson = partial(self._lesson, score, words, gold, np.arange(count))
        with self.proposer.learning():
            learn(self.proposer.weights, lesson, count, training=training, progress=in_stage("tags", progress))
        return proposals

    def _lesson(self, score: Scoring, words: Words, gold: Ints, sentences: Ints, chosen: Ints) -> Lesson:
        places = Batch.of(words, sentences[chosen]).positions
        places = places[(places >= 0) & (gold[places] >= 0)]
        scores = self.tags.scores(score(Batch.of_words(places))[0])
        whole = Variables(scores.scores)
        return Lesson(whole, gold[places], [(scores, whole)])

    def propose(self, words: Words, given: Ints) -> Lattice:
        return self._lattice(words, *self._proposals(self._scoring(words), np.arange(len(given)), given))

    def rescore(self, rooted: Words, lattice: Lattice, most: int) -> Lattice:
        """The lattice with the chain's scores, pruned by its marginals."""
        corpus = self._attributes.encode(rooted, lattice.tags[:, 0])
        kept = Lattice._make(np.empty((len(whole), *[most] * (whole.ndim - 1)), whole.dtype) for whole in lattice)

        def solve(chosen: Ints) -> None:
            (chain, part, _), places = self._chain(corpus, lattice, chosen), corpus.places(chosen)
            is_live = places >= 0
            pruned = Lattice._make(padded[is_live] for padded in part).pruned(chain.marginals[is_live], most, _RATIO)
            for whole, values in zip(kept, pruned):
                whole[places[is_live]] = values

        list(ordered_map(solve, batches.by_size(corpus.lengths + 1, 2_000)))
        return kept

    def rooted(self, words: Words) -> Words:
        return self.proposer.resources.look_up(Words([with_roots(words.inputs[0], words)], words.lengths + 1))

    def reasons(self, words: Words) -> list[Reasons]:
        """For each word, what the classifier's features add to each whole tag."""
        self._scoring(words)
        return [(names, added @ self.tags.membership) for names, added in self.proposer.reasons(words)]

    def _scoring(self, words: Words) -> Scoring:
        return self.proposer.read(_with_entries(words, self.lexicon.look_up(words.attribute("word"))))

    def _proposals(self, score: Scoring, places: Ints, given: Ints) -> tuple[Ints, Floats]:
        """(words, _PROPOSALS) tags and their log probabilities."""

        def solve(part: Ints) -> tuple[Ints, Floats]:
            scores = self.tags.scores(score(Batch.of_words(places[part]))[0]).scores
            return likeliest(scores + self.tags.evidence(given[part]), _PROPOSALS, _LOG_RATIO)

        tags, logs = zip(*ordered_map(solve, np.array_split(np.arange(len(places)), len(places) // _BLOCK_WORDS + 1)))
        return np.concatenate(tags), np.concatenate(logs)

    def _lattice(self, words: Words, tags: Ints, logs: Floats) -> Lattice:
        return Lattice.of(np.insert(np.zeros(len(tags), dtype=bool), words.starts, True), tags, logs, len(self.tags))

    def _chain(self, corpus: Sentences, whole: Lattice, chosen: Ints) -> tuple[Chain, Lattice, list[Source]]:
        batch, lattice = corpus.select(chosen), whole.at(corpus.places(chosen))
        attributes, rows = self._attributes.of_candidates(batch, lattice)
        live, is_open = lattice.tags >= 0, lattice.is_ambiguous
        places = np.nonzero(live & is_open[..., None])
        roles = np.stack([rows[places], lattice.standing[places]], axis=1)
        of_words = self._of_words.scores(self.chain, attributes, roles)
        matters = (is_open[:, :-1] | is_open[:, 1:])[..., None, None]
        item, t, a, b = steps = np.nonzero(live[:, :-1, :, None] & live[:, 1:, None] & matters)
        roles = np.stack([rows[item, t, a], rows[item, t + 1, b]], axis=1)
        of_steps = self._of_steps.scores(self.chain, attributes, roles)
        emission, transition = (
            scattered(of_words, places, lattice.scores),
            scattered(of_steps, steps, lattice.steps[:, 1:]),
        )
        chain = lattice.chain(batch.lengths)
        return chain, lattice, [(emission, chain), (transition, chain, "transition")]

    def to_saved(self) -> ModelState:
        arrays = {"words": self.lexicon.index.keys, "entries": self.lexicon.entries}
        saved = ModelState("", {"templates": self.templates}, arrays)
        return saved.holding("proposer", self.proposer.to_saved()).holding("chain", self.chain.to_saved())

    @classmethod
    def from_saved(cls, saved: ModelState, tags: Tags, resources: Resources) -> Self:
        index = FeatureIndex(saved.array("words", np.uint64))
        lexicon = Lexicon(index, saved.array("entries", np.int32, (len(index), 2)))
        proposer = scorer_class(resources).from_saved(
            saved.part("proposer"), [Head(tags.atoms)], 1, resources, _ATTRIBUTES
        )
        return cls(tags, lexicon, proposer, saved.settings["templates"], HashedScorer.from_saved(saved.part("chain")))


def _with_entries(words: Words, entries: Ints) -> Words:
    words.looked_up |= dict(zip(_ATTRIBUTES, map(LookedUp, entries.T)))
    return words

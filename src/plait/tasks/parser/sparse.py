"""Scores from sparse features: a first pass that prunes arcs, the arcs and their pairs, and then the relations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plait.features.embedding.dense import REASON, with_reasons
from plait.features.hashing import ABSENT
from plait.features.linear import HashedScorer, IndexedScorer
from plait.features.matrix import FeatureMatrix, conjoin
from plait.features.parts import PartTemplates, attributes_in
from plait.features.resources import Resources
from plait.features.scorer import Head, Reasons
from plait.features.user_features import UserFeatures
from plait.features.weights import MOST_WEIGHTS, hash_table_size, round_off, zeros
from plait.features.words import Batch, Words
from plait.graph.variables import Variables
from plait.kernels import Bools, Ints
from plait.learning.likelihood import Lesson, TracedScores, summed
from plait.learning.settings import OnProgress, Training
from plait.learning.training import learn
from plait.tasks.base.training import default_training, in_stage
from plait.tasks.parser import parts
from plait.tasks.parser.embedded import EmbeddedArcs, ends
from plait.tasks.parser.gold import GoldTrees
from plait.tasks.parser.scorer import Candidates, TreeScorer, likely_heads
from plait.tasks.parser.sentences import Sentences, morphology, with_roots
from plait.tasks.parser.templates import choose_templates

_ROLES = {
    "pruner": ("hd", parts.ARC_CODES),
    "arcs": ("hd", parts.ARC_CODES),
    "siblings": ("hds", parts.SIBLING_CODES),
    "grandparents": ("ghd", parts.GRANDPARENT_CODES),
    "labels": ("hdglmrpn", parts.ARC_CODES),
}
_LABEL_MARGIN = 2.0
# At 100, dev LAS falls by 0.25 on English and on Hungarian, and arcs are overconfident.
_PRUNING_RATIO = 300.0


@dataclass(eq=False)
class SparseScorer(TreeScorer):
    """Arcs and their pairs share one table. Each relation is named by itself, from the finished tree around it."""

    templates: dict[str, list[str]]
    is_second_order: bool
    arcs: HashedScorer
    pruner: HashedScorer | None
    labeller: IndexedScorer
    user_features: UserFeatures
    embedded: EmbeddedArcs | None = None
    pruning_ratio: float = _PRUNING_RATIO

    def __post_init__(self) -> None:
        self.attributes = attributes_in([text for texts in self.templates.values() for text in texts], "hdsglmrpn")
        self._parts = {
            kind: PartTemplates(self.templates[kind], roles, self.attributes, codes)
            for kind, (roles, codes) in _ROLES.items()
        }

    @classmethod
    def untrained(
        cls, words: Words, fields: Sequence[str], feature_names: Sequence[str], order: int, resources: Resources
    ) -> "SparseScorer":
        """For these training words, with these fields and these names in FEATS."""
        looked_up = [*resources.classes[1::2], *(["name"] if resources.gazetteer else [])]
        size = hash_table_size(100 * int((words.lengths + 1).sum()), most_bits=23)
        tables = HashedScorer(zeros(size)), HashedScorer(zeros(size // 8)) if order == 2 else None
        templates = choose_templates(fields, feature_names, looked_up)
        embedded = EmbeddedArcs.untrained(resources.embedder, words) if resources.embedder else None
        return cls(templates, order == 2, *tables, IndexedScorer(), UserFeatures(), embedded)

    def read(self, words: Words, fields: Sequence[str], resources: Resources) -> Sentences:
        sentences = self.with_attributes(words, fields, resources)
        if features := self.user_features.of(words):
            sentences.add_user_features(features)
        return self.with_vectors(sentences, words, resources)

    def with_vectors(self, sentences: Sentences, words: Words, resources: Resources) -> Sentences:
        if self.embedded and resources.embedder:
            sentences.vectors = self.embedded.vectors(resources.embedder, words)
        return sentences

    def with_attributes(self, words: Words, fields: Sequence[str], resources: Resources) -> Sentences:
        """Attributes are those of `Words`, fields in lower case, `tag` (UPOS or else XPOS), and such as `feat:Case`."""
        columns = {field.lower(): with_roots(column, words) for field, column in zip(fields, words.inputs)}
        columns["tag"] = columns.get("upos") or columns.get("xpos") or [form[-2:] for form in columns["form"]]
        for name in {name.partition("[")[0] for name in self.attributes if name.startswith("feat:")}:
            values = {feats: morphology(feats).get(name.removeprefix("feat:"), "") for feats in set(columns["feats"])}
            columns[name] = list(map(values.__getitem__, columns["feats"]))
        rooted = resources.look_up(Words([columns.pop("form")], words.lengths + 1, columns))
        return Sentences.of(rooted, self.attributes)

    def score(self, kind: str, batch: Sentences, positions: Ints, roles: Ints) -> TracedScores:
        table = self.pruner if kind == "pruner" and self.pruner else self.arcs
        of_user = map(table.scores, _user_features(batch, roles) if kind in ("pruner", "arcs") else ())
        return summed(self._parts[kind].scores(table, batch.attributes, roles), *of_user)

    def relation_scores(self, batch: Sentences, heads: Ints) -> tuple[Ints, TracedScores]:
        positions, features = self._relation_features(batch, heads)
        if not self.embedded:
            return positions, self.labeller.scores(features)
        return positions, summed(
            self.labeller.scores(features), *self.embedded.relations.scores(ends(batch, positions))
        )

    def more_arc_scores(self, batch: Sentences, positions: Ints) -> list[TracedScores]:
        return [self.embedded.arc_scores(batch, positions)] if self.embedded else []

    def prune(self, batch: Sentences, projective: bool, allowed: Bools) -> Candidates:
        if not self.pruner:
            return Candidates(allowed)
        tree = self.graph(batch, projective, Candidates(allowed), kind="pruner")["tree"]
        return Candidates.of(likely_heads(tree, self.pruning_ratio), tree.argmax)

    def arc_reasons(self, sentence: Sentences, head: int, word: int) -> Reasons:
        """For an arc of a lone sentence."""
        allowed = np.zeros((1, sentence.lengths[0] + 1, sentence.lengths[0] + 1), dtype=bool)
        allowed[0, head, word] = True
        positions, roles = parts.arcs(allowed, sentence)
        of_templates = self._parts["arcs"].features(sentence.attributes, roles, len(self.arcs), sentence.words)
        features = [of_templates, *_user_features(sentence, roles)]
        more = (([REASON], traced.scores[None]) for traced in self.more_arc_scores(sentence, positions))
        names, added = zip(*(self.arcs.reasons(group)[0] for group in features), *more)
        return [name for group in names for name in group], np.concatenate(added)

    def relation_reasons(self, sentence: Sentences, heads: Ints) -> list[Reasons]:
        """For each word of a lone sentence."""
        positions, features = self._relation_features(sentence, heads)
        reasons = self.labeller.reasons(features)
        if self.embedded:
            reasons = with_reasons(reasons, self.embedded.relations.reasons(ends(sentence, positions)))
        return [reasons[arc] for arc in np.argsort(positions[2])]

    def _relation_features(self, batch: Sentences, heads: Ints) -> tuple[Ints, FeatureMatrix]:
        positions, roles = parts.arcs(parts.arcs_of(heads), batch)
        item, _, word = positions
        relatives = parts.relatives(heads)[item, word] + batch.starts[item, None]
        roles = np.hstack([roles[:, :2], relatives, roles[:, 2:]])
        features = self._parts["labels"].features(batch.attributes, roles, None, batch.words)
        return positions, features.beside(batch.user_features and batch.user_features.in_role("d", roles[:, 1]))

    def prepare(self, gold: GoldTrees, labels: Sequence[str], examples: int, seed: int, progress: OnProgress) -> None:
        batch_size = 16 * default_training(examples, False).batch_size
        by_words = Training(epochs=4, batch_size=batch_size, learning_rate=0.1, seed=seed)
        self._fit_labeller(gold, labels, by_words, in_stage("labels", progress))
        # A pruner that knew its treebank by heart would leave no rivals to learn from, and prune right arcs later.
        brief = default_training(examples, False, 400, fewest_epochs=1, most_epochs=4)
        self._fit_pruner(gold, replace(brief, learning_rate=0.03, l2=3.0, seed=seed), in_stage("pruner", progress))

    def _fit_labeller(self, gold: GoldTrees, labels: Sequence[str], training: Training, progress: OnProgress) -> None:
        sentences, known = gold.sentences, np.flatnonzero(gold.relations >= 0)

        def keys_of(chosen: Ints) -> np.ndarray:
            heads = sentences.pad(gold.given_heads, chosen)
            (item, _, word), features = self._relation_features(sentences.select(chosen), heads)
            keys = np.zeros((*heads.shape, features.keys.shape[1]), dtype=np.uint64)
            keys[item, word] = features.keys
            return keys

        # The words with no relation stay, with no features, since a copy without them would set the peak of memory.
        keys, strengths = sentences.gather(keys_of), None
        keys[gold.relations < 0] = ABSENT
        if (user := sentences.user_features) and user.strengths is not None:
            strengths = np.hstack([np.ones((len(keys), len(self.templates["labels"])), np.float32), user.strengths])
        heads = [Head(labels, is_choice=True)]
        scorings = [(self.labeller.prepare(heads, FeatureMatrix(keys, strengths), most=MOST_WEIGHTS // 2), known)]
        weights = list(self.labeller.weights)
        del keys
        if self.embedded:
            item = np.arange(len(sentences.lengths)).repeat(sentences.lengths + 1)[known]
            positions = np.stack([item, gold.given_heads[known], known - sentences.starts[item]])
            of_vectors = self.embedded.relations.prepare([Head(labels)], ends(sentences, positions))
            scorings.append((of_vectors, np.arange(len(known))))
            weights += self.embedded.relations.weights

        def lesson(arcs: Ints) -> Lesson:
            scores = summed(*(scoring(Batch.of_words(rows[arcs]))[0] for scoring, rows in scorings))
            relations = gold.relations[known[arcs]]
            choice = Variables(scores.scores + np.where(gold.label_sets[relations], 0.0, _LABEL_MARGIN))
            right: Any = gold.observed(relations)
            return Lesson(choice, right if right.ndim == 1 else {choice: right}, [(scores, choice)])

        with self.labeller.learning():
            if len(known):
                learn(weights, lesson, len(known), training=training, progress=progress)
            # Their rows make room for the copies of the weights that follow.
            scorings.clear()

    def _fit_pruner(self, gold: GoldTrees, training: Training, progress: OnProgress) -> None:
        """And leave its candidates in the `gold`. They are found without it."""
        if not self.pruner:
            return
        sentences = gold.sentences

        def lesson(chosen: Ints) -> Lesson:
            batch, heads = sentences.select(chosen), sentences.pad(gold.heads, chosen)
            graph = self.graph(batch, gold.projective, gold.candidates_of(chosen), heads, kind="pruner")
            return graph.lesson({graph["tree"]: heads})

        def candidates(chosen: Ints) -> Ints:
            batch, right = sentences.select(chosen), sentences.pad(gold.heads, chosen)
            tree = self.graph(batch, gold.projective, gold.candidates_of(chosen), kind="pruner")["tree"]
            if np.count_nonzero(right >= 0) < batch.lengths.sum():
                around_gold = Candidates(parts.consistent_arcs(batch.lengths, right))
                right = self.graph(batch, gold.projective, around_gold, kind="pruner")["tree"].argmax
            at_both_levels = np.stack([right, right], axis=2)[..., None]
            return np.concatenate([likely_heads(tree, _PRUNING_RATIO), at_both_levels], axis=3).astype(np.int16)

        learn(self.pruner.weights, lesson, sentences.lengths**2, training=training, progress=progress)
        round_off(self.pruner.table)
        gold.candidates = sentences.gather(candidates)


def _user_features(batch: Sentences, roles: Ints) -> list[FeatureMatrix]:
    """Those of each end of an arc, joined with its direction and the other end's tag."""
    if not batch.user_features:
        return []
    head, word = roles[:, 0], roles[:, 1]
    return [
        batch.user_features.in_role("h", head, conjoin(batch.tags[word], head < word)),
        batch.user_features.in_role("d", word, conjoin(batch.tags[head], head < word)),
    ]

"""A product of latent-state CRFs, decoded by expectation propagation (Petrov 2010; Hall and Klein 2012).

Each expert splits every tag into latent states, and is trained alone. They differ in their random start and in the
feature templates that they see (Sutton, Sindelar and McCallum 2006), so they make different mistakes.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np

from plait.errors import InputError
from plait.factors.chain import Chain
from plait.factors.latent_chain import LatentChain
from plait.features.resources import NameLists, Vectors
from plait.features.scorer import Head, Reasons, Scoring
from plait.features.templates import Templates
from plait.features.user_features import FeatureFunction
from plait.features.weights import saved_weights, zeros
from plait.features.words import Batch, Words
from plait.graph.factor_graph import FactorGraph
from plait.inference.expectation_propagation import expectation_propagation
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Lesson, Source
from plait.learning.weights import Weights
from plait.store.model_file import ModelState
from plait.tasks.sequences.answers import Answers
from plait.tasks.sequences.column_model import Decoder
from plait.tasks.sequences.columns import Column, Columns
from plait.tasks.sequences.tagset import Tagset
from plait.tasks.tagger import Tagger

_SUBSTATES, _ROUNDS, _MOST_EXPERTS, _MOST_TAGS = 2, 1, 16, 200
_SHARE_OF_TEMPLATES, _SPREAD = 0.7, 0.5
# Of scores for pairs of latent states in one batch of inference.
_MOST_CELLS = 4_000_000


class ProductTagger(Tagger):
    """A `Tagger` of one target, as a product of experts. It is many times slower and larger.

    Args:
        experts: how many latent CRFs to multiply. The other arguments are as for `Tagger`.
    """

    task = "product-tagger"
    transitions: list[Weights]
    _can_continue = False

    def __init__(
        self,
        targets: Column | Sequence[Column] = (),
        inputs: Column | Sequence[Column] = (),
        experts: int = 4,
        miss_cost: float | None = None,
        features: FeatureFunction | None = None,
        vectors: Vectors = None,
        gazetteer: NameLists = None,
        **training: Any,
    ) -> None:
        super().__init__(targets, inputs, "bp", miss_cost, None, False, features, vectors, gazetteer, **training)
        if experts not in range(1, _MOST_EXPERTS + 1):
            raise InputError(f"experts must be a whole number from 1 to {_MOST_EXPERTS}, not {experts}")
        self.experts, self.couplings = int(experts), {}

    def _heads(self) -> list[Head]:
        """A tag's latent states share part of their weights."""
        [tagset], each = self.tagsets, range(_SUBSTATES)
        groups = np.vstack([tagset.by_type, np.eye(len(tagset), dtype=bool)]).repeat(_SUBSTATES, axis=1)
        labels = [f"{tag}/{state}" for tag in tagset.states for state in each]
        return [Head(labels, f"expert {number}", groups=groups, is_choice=True) for number in range(self.experts)]

    def _set_up(
        self, tagsets: Sequence[Tagset], gold: Sequence[Answers], words: Words, width: int, has_dev: bool
    ) -> tuple[Callable[[Ints], Lesson], list[Weights]]:
        if len(tagsets) > 1 or len(tagsets[0]) > _MOST_TAGS:
            raise InputError(f"a product of experts takes one target, with at most {_MOST_TAGS} tags")
        self.tagsets, rng = list(tagsets), np.random.default_rng(self.training.seed)
        texts, views = self._templates(tagsets, gold, words), {}
        for head in self._heads():
            kept = np.sort(rng.permutation(len(texts))[: round(_SHARE_OF_TEMPLATES * len(texts))])
            views[head.view] = Templates([texts[each] for each in kept], width)
        score, size = self._prepare(self._heads(), views, words, has_dev), _SUBSTATES * len(tagsets[0])
        self.transitions, [costs] = [zeros(size, size) for _ in views], self._costs(tagsets, gold, words)
        # Latent states that started alike would stay alike.
        for each in self.transitions:
            each.values += _SPREAD * rng.normal(size=(size, size))

        def lesson(sentences: Ints) -> Lesson:
            batch = Batch.of(words, sentences)
            codes = batch.take(gold[0].codes)
            chains, sources = self._experts(batch, score, costs[codes])
            allowed = gold[0].allowed[codes].repeat(_SUBSTATES, axis=2)
            return Lesson(FactorGraph(*chains), {chain.variables: allowed for chain in chains}, sources)

        return lesson, self.transitions

    def _experts(self, batch: Batch, score: Scoring, added: Floats | None) -> tuple[list[Chain], list[Source]]:
        """Each expert as a chain over its latent states, within the constraints on spans."""
        [tagset], chains, sources = self.tagsets, list[Chain](), list[Source]()
        for scorer, transition in zip(score(batch), self.transitions):
            shape = (*scorer.scores.shape[:2], len(tagset))
            rules = tagset.chain(np.zeros(shape) + (0.0 if added is None else added), 0.0, batch.lengths)
            steps = transition.values + rules.transition.repeat(_SUBSTATES, axis=0).repeat(_SUBSTATES, axis=1)
            chains.append(Chain(scorer.scores + rules.state_scores.repeat(_SUBSTATES, axis=2), steps, batch.lengths))
            sources += [(scorer, chains[-1]), (transition, chains[-1], "transition")]
        return chains, sources

    def _product(self, scores: Sequence[Floats], steps: Sequence[Floats], lengths: Ints) -> FactorGraph:
        [tagset] = self.tagsets
        tags = tagset.chain(np.zeros((*scores[0].shape[:2], len(tagset))), 0.0, lengths)
        return FactorGraph(tags, *(LatentChain(tags.variables, *each) for each in zip(scores, steps)))

    def _graph_of(self, words: Words, batch: Batch) -> tuple[FactorGraph, list[Chain]]:
        chains = self._experts(batch, self.reader.read(words), None)[0]
        graph = self._product(
            [each.state_scores for each in chains], [each.transition for each in chains], batch.lengths
        )
        return graph, list(graph.structures[:1])  # type: ignore[arg-type]

    def _decoder(self, words: Words, use_dual: bool = False) -> Decoder:
        score = self.reader.read(words)

        def decode(batch: Batch, kept: Sequence[Floats | None]) -> list[tuple[Ints, Chain]]:
            chains, parts = self._experts(batch, score, kept[0])[0], []
            run = _MOST_CELLS // max(chains[0].transition.size * chains[0].variables.shape[1], 1) + 1
            for own in (slice(at, at + run) for at in range(0, len(batch.lengths), run)):
                scores, steps = [each.state_scores[own] for each in chains], [each.transition for each in chains]
                q: Any = expectation_propagation(self._product(scores, steps, batch.lengths[own]), _ROUNDS)
                parts.append((q.chain.state_scores, q.chain.transition))
            # The experts have seen the same evidence, so their product is too sure, and its root is not.
            labels, pairs = (np.concatenate(each) / len(chains) for each in zip(*parts))
            return [((chain := Chain(labels, pairs, batch.lengths)).argmax, chain)]

        return decode

    def _reasons(self, words: Words, target: int, states: Sequence[Ints]) -> tuple[Floats, list[Reasons]]:
        raise InputError("a product's choice is no sum of features, so it has no explanation")

    def _tables(self) -> dict[str, Weights]:
        return {f"transition.{number}": each for number, each in enumerate(self.transitions)}

    def describe(self) -> dict[str, Any]:
        self._require_training()
        inputs, [target] = (list(map(self.columns.name, each)) for each in self.columns[:2])
        own = {"inputs": inputs, "targets": {target: self.tagsets[0].describe()}, "experts": self.experts}
        return {"task": self.task, **own, **self.reader.describe(), "training": asdict(self.training)}

    def _to_saved(self) -> ModelState:
        return (saved := super()._to_saved())._replace(
            settings=saved.settings | {"experts": self.experts, "miss_costs": []}
        )

    @classmethod
    def _from_saved(cls, saved: ModelState) -> Self:
        settings, columns = saved.settings, Columns.from_json(saved.settings["columns"])
        inputs, [target] = ([each + 1 for each in part] for part in columns[:2])
        model = cls(target, inputs, settings["experts"], settings["miss_cost"], **settings["training"])
        model.columns, model.tagsets = columns, [Tagset(**settings["tagsets"][0])]
        size = _SUBSTATES * len(model.tagsets[0])
        model.transitions = [saved_weights(saved, f"transition.{each}", size, size) for each in range(model.experts)]
        model._restore_reader(saved, model._heads(), len(inputs))
        return model

"""A product of latent-state CRFs, decoded by expectation propagation (Petrov 2010; Hall and Klein 2012).

Each expert splits every tag into latent states, and is trained alone. They differ in their random start and in the
feature templates that they see (Sutton, Sindelar and McCallum 2006), so they make different mistakes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from plait.data.doc import Doc
from plait.errors import InputError
from plait.factors.chain import Chain
from plait.factors.latent_chain import LatentChain
from plait.features.scorer import Head
from plait.features.templates import Templates
from plait.features.words import Batch
from plait.inference.expectation_propagation import expectation_propagation
from plait.kernels import Ints
from plait.learning import batches
from plait.learning.likelihood import Source
from plait.tasks.base.batch import Encoded, Evidence, TaskBatch, TaskGraph, TaskPosterior
from plait.tasks.base.options import Options
from plait.tasks.base.words import EncodedWords
from plait.tasks.labeller.model import LabelGraph
from plait.tasks.settings import ProductTaggerSettings
from plait.tasks.tagger.column_labeller import ColumnLabeller

_SUBSTATES, _ROUNDS, _MOST_EXPERTS, _MOST_TAGS = 2, 1, 16, 200
_SHARE_OF_TEMPLATES, _SPREAD = 0.7, 0.5
# Of scores for pairs of latent states in one batch of inference.
_MOST_CELLS = 4_000_000


@dataclass(eq=False)
class ProductTagger(ProductTaggerSettings, ColumnLabeller):
    """A `Tagger` of one target, as a product of experts. It is many times slower and larger.

    Args:
        experts: how many latent CRFs to multiply. The other arguments are as for `Tagger`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.experts not in range(1, _MOST_EXPERTS + 1):
            raise InputError(f"experts must be a whole number from 1 to {_MOST_EXPERTS}, not {self.experts}")

    def heads(self) -> list[Head]:
        """A tag's latent states share part of their weights."""
        [tagset] = self.tagsets
        groups = np.vstack([tagset.by_type, np.eye(len(tagset), dtype=bool)]).repeat(_SUBSTATES, axis=1)
        labels = [f"{tag}/{state}" for tag in tagset.states for state in range(_SUBSTATES)]
        return [Head(labels, f"expert {number}", groups=groups, is_choice=True) for number in range(int(self.experts))]

    @property
    def transition_shapes(self) -> list[tuple[int, int]]:
        size = _SUBSTATES * len(self.tagsets[0])
        return [(size, size)] * int(self.experts)

    def grow_tables(self) -> None:
        if len(self.tagsets) > 1 or len(self.tagsets[0]) > _MOST_TAGS:
            raise InputError(f"a product of experts takes one target, with at most {_MOST_TAGS} tags")
        known = len(self.transitions[0].values) if self.transitions else 0
        super().grow_tables()
        # Latent states that started alike would stay alike.
        rng = np.random.default_rng(self.training.seed)
        for transition in self.transitions:
            noise = _SPREAD * rng.normal(size=transition.values.shape)
            noise[:known, :known] = 0.0
            transition.values += noise

    def templates(self, encoded: EncodedWords) -> Mapping[str, Templates]:
        texts, rng = super().templates(encoded)["words"].texts, np.random.default_rng(self.training.seed)
        views = {}
        for head in self.heads():
            kept = np.sort(rng.permutation(len(texts))[: round(_SHARE_OF_TEMPLATES * len(texts))])
            views[head.view] = Templates([texts[number] for number in kept], len(encoded.words.inputs))
        return views

    def batches(self, encoded: Encoded) -> Sequence[Ints]:
        return batches.by_size(encoded.sizes, min(self.batch_cells, _MOST_CELLS // self.transitions[0].values.size))

    def build(self, batch: TaskBatch) -> TaskGraph:
        """In training, each expert is a chain over its latent states. Afterwards they share the chain of tags."""
        [tagset], encoded, words = self.tagsets, batch.encoded, Batch.of(batch.encoded.words, batch.items)
        codes, shape = [words.take(given.codes) for given in encoded.given], (*words.positions.shape, len(tagset))
        costs = encoded.costs[0][codes[0]].astype(float) if batch.is_training else np.zeros(shape)
        tags = tagset.chain(costs, 0.0, words.lengths)
        by_state = tags.state_scores.repeat(_SUBSTATES, axis=2)
        by_step = tags.transition.repeat(_SUBSTATES, axis=0).repeat(_SUBSTATES, axis=1)
        experts: dict[str, Any] = {}
        sources: list[Source] = []
        for number, (traced, transition) in enumerate(zip(encoded.score(words), self.transitions)):
            scores = traced.scores + by_state, transition.values + by_step
            expert = Chain(*scores, words.lengths) if batch.is_training else LatentChain(tags.variables, *scores)
            experts[f"expert {number}"] = expert
            sources += [(traced, expert), (transition, expert, "transition")]
        if batch.is_training:
            return LabelGraph(experts, sources, codes=codes)
        return LabelGraph({"tags": tags}, (), list(experts.values()), {"tags": tagset.states}, codes)

    def observe(self, graph: Any, batch: TaskBatch) -> Evidence:
        if not batch.is_training:
            return super().observe(graph, batch)
        allowed = batch.encoded.given[0].allowed[graph.codes[0]].repeat(_SUBSTATES, axis=2)
        return {expert.variables: allowed for expert in graph.parts.values()}

    def infer(self, batch: TaskBatch) -> TaskPosterior:
        return TaskPosterior(super().infer(batch).graph, partial(expectation_propagation, max_iterations=_ROUNDS))

    def decoded(self, batch: TaskBatch, posterior: Any) -> list[tuple[Ints, Chain]]:
        """The experts have seen the same evidence, so their product is too sure, and its root is not."""
        product = posterior.result.chain
        root = Chain(product.state_scores / self.experts, product.transition / self.experts, product.lengths)
        return [(root.argmax, root)]

    def explanation(self, doc: Doc, options: Options) -> list[dict[str, Any]]:
        raise InputError("a product's choice is no sum of features, so it has no explanation")

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"experts": self.experts}

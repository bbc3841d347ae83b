"""The tagger of the cascade: a CRF over the lattice of proposals (Müller, Schmid and Schütze 2013)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from plait.factors.chain import Chain
from plait.features.parts import PartTemplates, attributes_in
from plait.features.weights import hash_table_size, hashed_weights, to_arrays, zeros
from plait.features.words import Words
from plait.kernels import Ints
from plait.kernels.threads import ordered_map
from plait.learning import batches
from plait.learning.likelihood import Lesson, Source, scattered
from plait.learning.training import learn
from plait.learning.weights import Weights
from plait.store.model_file import ModelState
from plait.tasks.model import OnProgress, default_training
from plait.tasks.parser.sentences import Encoded
from plait.tasks.pipeline.lattice import STANDING, Lattice
from plait.tasks.pipeline.tagged_words import TagAttributes
from plait.tasks.pipeline.tags import Tags


def _templates(morphology: Sequence[str]) -> dict[str, list[str]]:
    """d is a candidate, p one of the word before, and x the standing of d. Other words have their likeliest tags."""
    words = ["x.rank x.odds", "x.rank d.tag", "d.tag d.xpos d.feats", "d.tag d.tag[-2]", "d.tag d.tag[2]"]
    words += ["d.tag d.xpos d.tag[1] d.tag[2]", "d.feats d.feats[-2]", "d.feats d.feats[2]", "d.xpos d.xpos[-2]"]
    steps = [
        "p.tag d.tag",
        "p.xpos d.xpos",
        "p.tag p.feats d.tag d.feats",
        "p.tag p.feats d.tag",
        "p.tag d.tag d.feats",
    ]
    steps += ["p.tag[-1] p.tag d.tag", "p.tag d.tag d.tag[1]", "p.xpos[-1] p.xpos d.xpos", "p.xpos d.xpos d.xpos[1]"]
    steps += [f"p.tag d.tag p.feat:{name} d.feat:{name}" for name in morphology]
    return {"words": words, "steps": steps}


class FirstPass:
    def __init__(self, tags: Tags, templates: Mapping[str, list[str]], weights: Weights) -> None:
        self.tags, self.templates, self.weights = tags, templates, weights
        names = attributes_in([*templates["words"], *templates["steps"]], "pd")
        self.attributes = TagAttributes(tags, names)
        self.of_words = PartTemplates(templates["words"], "d", names, {"x": STANDING})
        self.of_steps = PartTemplates(templates["steps"], "pd", names, {})

    @classmethod
    def fit(
        cls,
        tags: Tags,
        morphology: Sequence[str],
        words: Words,
        lattice: Lattice,
        gold: Ints,
        seed: int,
        progress: OnProgress,
    ) -> Self:
        """Its features name no word, so it cannot learn the training data by heart."""
        model = cls(tags, _templates(morphology), zeros(hash_table_size(4 * len(gold), most_bits=20)))
        corpus, right = model.attributes.encode(words, lattice.tags[:, 0]), tags.nearest(lattice.tags, gold)

        def lesson(chosen: Ints) -> Lesson:
            chain, _, sources = model._build(corpus, lattice, chosen)
            return Lesson(chain, corpus.pad(right, chosen), sources)

        training = default_training(len(corpus.lengths), False)
        training = replace(
            training, epochs=2, batch_size=2 * training.batch_size, learning_rate=0.05, l2=1.0, seed=seed
        )
        learn([model.weights], lesson, corpus.lengths, training=training, progress=progress)
        return model

    def rescore(self, words: Words, lattice: Lattice, most: int, ratio: float) -> Lattice:
        """The lattice with this chain's scores, pruned by its marginals."""
        corpus = self.attributes.encode(words, lattice.tags[:, 0])
        scored = lattice._replace(scores=lattice.scores.copy(), steps=lattice.steps.copy())
        marginals = np.zeros(lattice.scores.shape)

        def solve(chosen: Ints) -> None:
            (chain, own, _), places = self._build(corpus, lattice, chosen), corpus.places(chosen)
            for whole, part in [(marginals, chain.marginals), (scored.scores, own.scores), (scored.steps, own.steps)]:
                whole[places[places >= 0]] = part[places >= 0]

        list(ordered_map(solve, batches.by_size(corpus.lengths + 1, 2_000)))
        return scored.pruned(marginals, most, ratio)

    def _build(self, corpus: Encoded, lattice: Lattice, chosen: Ints) -> tuple[Chain, Lattice, list[Source]]:
        batch, own, size = corpus.select(chosen), lattice.at(corpus.places(chosen)), len(self.weights.values)
        attributes, rows = self.attributes.of_candidates(batch, own)
        live, is_open = own.tags >= 0, own.is_ambiguous
        places = np.nonzero(live & is_open[..., None])
        roles = np.stack([rows[places], own.standing[places]], axis=1)
        of_words = scattered(self.weights.select(self.of_words.rows(attributes, roles, size)), places, own.scores)
        matters = (is_open[:, :-1] | is_open[:, 1:])[..., None, None]
        item, t, a, b = places = np.nonzero(live[:, :-1, :, None] & live[:, 1:, None] & matters)
        roles = np.stack([rows[item, t, a], rows[item, t + 1, b]], axis=1)
        of_steps = scattered(self.weights.select(self.of_steps.rows(attributes, roles, size)), places, own.steps[:, 1:])
        chain = own.chain(batch.lengths)
        return chain, own, [(of_words, chain), (of_steps, chain, "transition")]

    def to_saved(self) -> ModelState:
        return ModelState("", {"templates": self.templates}, to_arrays({"weights": self.weights}))

    @classmethod
    def from_saved(cls, saved: ModelState, tags: Tags) -> Self:
        return cls(tags, saved.settings["templates"], hashed_weights(saved, "weights"))

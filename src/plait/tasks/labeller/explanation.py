"""Why a labeller chose each label of one text: its features, its neighbours, and the labels of the other heads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.data.doc import Doc
from plait.factors.chain import Chain
from plait.features.scorer import Reasons
from plait.kernels import Ints
from plait.tasks.base.batch import TaskPosterior
from plait.tasks.base.explanation import explained
from plait.tasks.base.words import EncodedWords
from plait.tasks.labeller.tokens import on_tokens


def explain_labels(model: Any, encoded: EncodedWords, posterior: TaskPosterior) -> list[dict[str, Any]]:
    """For the one doc that is encoded, which has its answers."""
    [doc], explanations = encoded.docs, list[dict[str, Any]]()
    states = [_best_states(posterior, name)[0] for name in model.part_names]
    for head, (name, tagset) in enumerate(zip(model.part_names, model.tagsets)):
        features, marginals = model.scorer.reasons(encoded.words, head), posterior.marginals(name)[0]
        coupled = _from_other_heads(model, head, states, len(features))
        if head < len(model.transitions):
            steps = tagset.reasons_from_neighbours(model.transitions[head].values, states[head][: len(features)])
            of_words = [
                explained(tagset.states, state, shares, _together(*reasons), tagset.same_tag[state] > 0)
                for state, shares, *reasons in zip(states[head], marginals, features, coupled, steps)
            ]
            explanations += _for_tokens(doc, model.chain_columns[head], of_words, encoded.owners_of(0))
        else:
            from_slots = sum((added.sum(axis=0) for _, added in coupled), np.zeros(len(tagset)))
            reasons = _together(*features, (["the slots"], from_slots[None]))
            explanations.insert(
                0, {"word": doc.text, **explained(tagset.states, states[head][0], marginals[0], reasons)}
            )
    return explanations


def _best_states(posterior: TaskPosterior, name: str) -> Ints:
    is_alone = isinstance(posterior.graph[name], Chain) and not posterior.graph.factors
    return posterior.graph.alone(name).argmax if is_alone else posterior.decode(name)


def _from_other_heads(model: Any, head: int, states: Sequence[Ints], words: int) -> list[Reasons]:
    reasons: list[Reasons] = [([], np.zeros((0, len(model.tagsets[head]))))] * words
    for pair, coupling in zip(model.coupled_pairs, model.couplings):
        if head in pair:
            other, table = sum(pair) - head, coupling.values if head == pair[1] else coupling.values.T
            names, chosen = model.tagsets[other].states, np.resize(states[other], words)
            reasons = [_together(old, ([f"with {names[at]}"], table[at, None])) for old, at in zip(reasons, chosen)]
    return reasons


def _for_tokens(doc: Doc, column: str, of_words: list[Any], owners: Sequence[int]) -> list[dict[str, Any]]:
    """A token that was not read has its label, and no reasons."""
    unread = [
        {"label": tag, "probability": share, "rival": tag, "rival_probability": share, "reasons": []}
        for tag, share in zip(doc.column(column), doc.probabilities(column))
    ]
    return [{"word": form, **why} for form, why in zip(doc.forms, on_tokens(of_words, owners, unread))]


def _together(*reasons: Reasons) -> Reasons:
    return [name for names, _ in reasons for name in names], np.vstack([added for _, added in reasons])

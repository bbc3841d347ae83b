"""How sure a model is of its tags, of its whole spans and of the next best taggings."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.data.doc import Predicted
from plait.data.spans import OUTSIDE, read_spans
from plait.factors.chain import Chain
from plait.kernels import Bools, Floats, Ints, kernel
from plait.tasks.calibration import Calibration, Outcomes, calibrated, rounded
from plait.tasks.labeller.tagset import Tagset

Tagging = tuple[list[str], Predicted]


class ChainBeliefs(NamedTuple):
    """A mixture of chains for each sentence: row r of `chain` has the share `weights[r]` of sentence `owners[r]`."""

    chain: Chain
    owners: Ints  # in order
    weights: Floats
    calibration: Calibration
    novelty: Floats  # of each sentence
    intents: Sequence[str] = ()  # of each row
    # For the n best, a mixture that has less likely rows too.
    rivals: "ChainBeliefs | None" = None

    @classmethod
    def of(cls, chain: Chain, calibration: Calibration, novelty: Floats) -> "ChainBeliefs":
        return cls(chain, chain.row_items, np.ones(len(chain.lengths)), calibration, novelty)

    def taggings(self, tagset: Tagset, states: Ints, n_best: int = 0) -> list[Tagging]:
        """For each sentence, the tags of `states` (B, T) with their probabilities and those of their spans."""
        chain, lengths, rates = self.chain, np.empty(len(states), dtype=np.int64), np.zeros((2, *states.shape))
        lengths[self.owners] = chain.lengths
        rows = self.owners, self.weights, chain._sums[1], chain._stretches(states[self.owners], tagset.continues)
        # The miss cost tilts O and the other tags apart, so each has a map of its own.
        maps = np.array([self.calibration[kind] for kind in ("outside", "tags", "spans")], dtype=np.float64)
        _rate(*rows, states, lengths, tagset.same_tag, tagset.continues, bool(tagset.scheme), maps, self.novelty, rates)
        tags, ranked = tagset.tags(states, lengths), (self.rivals or self)._ranked(tagset, n_best) if n_best else None
        taggings = []
        for item, (sentence, of_tags, at_ends) in enumerate(zip(tags, rates[0].round(4).tolist(), rates[1].tolist())):
            of_spans = [rounded(share) for share in at_ends[: len(sentence)] if share >= 0] if tagset.scheme else None
            taggings.append((sentence, Predicted(of_tags[: len(sentence)], of_spans, ranked[item] if ranked else None)))
        return taggings

    def _ranked(self, tagset: Tagset, count: int) -> list[list[dict[str, Any]]]:
        """For each sentence, its likeliest taggings."""
        paths, scores = self.chain.top_k_over(self.chain.state_scores, count)
        logs = scores + (np.log(self.weights) - self.chain._sums[0])[:, None]
        ranked: list[list[dict[str, Any]]] = []
        for rows, novelty in zip(
            np.split(self.chain.row_items, np.flatnonzero(np.diff(self.owners)) + 1), self.novelty
        ):
            order = np.argsort(-logs[rows], axis=None, kind="stable")[: min(count, np.isfinite(logs[rows]).sum())]
            row, rank = rows[order // count], order % count
            shares = self.calibration["taggings"].ranking(np.exp(logs[row, rank]), novelty)
            intents = [{"intent": self.intents[r]} if self.intents else {} for r in row.tolist()]
            best = zip(intents, tagset.tags(paths[row, rank], self.chain.lengths[row]), shares)
            ranked.append([{**intent, "tags": tags, "probability": rounded(share)} for intent, tags, share in best])
        return ranked


@kernel
def _rate(
    owners: Ints,
    weights: Floats,
    marginals: Floats,
    stretches: Floats,
    states: Ints,
    lengths: Ints,
    same_tag: Floats,
    continues: Bools,
    has_spans: bool,
    maps: Floats,
    novelty: Floats,
    rates: Floats,
) -> None:
    """Mix the rows and calibrate. `rates` gets each tag's probability, and each span's at its last word or else -1."""
    for row, item in enumerate(owners):
        for t in range(lengths[item]):
            of_tag, alike = 0.0, same_tag[states[item, t]]
            for k in range(len(alike)):
                of_tag += marginals[row, t, k] * alike[k]
            rates[0, item, t] += weights[row] * of_tag
            rates[1, item, t] += weights[row] * stretches[row, t]
    for item, length in enumerate(lengths):
        of_span = 0.0
        for t in range(length - 1, -1, -1):
            kind = 0 if has_spans and states[item, t] == 0 else 1
            of_tag = calibrated(rates[0, item, t], novelty[item], maps[kind, 0], maps[kind, 1], maps[kind, 2])
            in_span = has_spans and states[item, t] != 0
            is_last = in_span and (t + 1 == length or not continues[states[item, t + 1]])
            if is_last:
                of_span = calibrated(rates[1, item, t], novelty[item], maps[2, 0], maps[2, 1], maps[2, 2])
            # Where a span is right, so are its tags.
            rates[0, item, t] = max(of_tag, of_span) if in_span else of_tag
            rates[1, item, t] = of_span if is_last else -1.0


def add_tagging(
    outcomes: Outcomes, prefix: str, tagging: Tagging, gold: Sequence[str | None], read: Collection[int], novelty: float
) -> None:
    """How a sentence's tags and spans turn out. A gold tag is None where it is not known. Only tokens `read` count."""
    tags, (of_tags, of_spans, _) = tagging
    for token in read:
        if gold[token] is not None:
            kind = "outside" if tags[token] == OUTSIDE and of_spans is not None else "tags"
            outcomes.add(prefix + kind, [of_tags[token]], [tags[token] == gold[token]], novelty)
    right = set(read_spans([tag or OUTSIDE for tag in gold])) if of_spans else set()
    for span, share in zip(read_spans(tags), of_spans) if of_spans else ():
        # A span is told by its own tags, and those on either side.
        if None not in gold[max(span.start - 1, 0) : span.end + 1]:
            outcomes.add(f"{prefix}spans", [share], [span in right], novelty)

"""How sure a model is of its tags, of its whole spans and of the next best taggings."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.data.doc import Predicted
from plait.data.spans import OUTSIDE, read_spans
from plait.factors.chain import Chain
from plait.kernels import Bools, Floats, Ints, inline_in_order, kernel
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
        chain, maps = self.chain, self.calibration
        stretches = chain._stretches(states.take(self.owners, axis=0), tagset.continues)
        rows = self.owners, self.weights, chain.lengths, chain._sums[1], stretches
        # The miss cost tilts O and the other tags apart, so each has a map of its own.
        numbers = np.array([*maps["outside"], *maps["tags"], *maps["spans"]], dtype=np.float64)
        of_tagset = tagset.same_tag, tagset.continues, bool(tagset.scheme)
        lengths, ends = np.zeros(len(states), dtype=np.int64), np.empty(len(states), dtype=np.int64)
        of_tags: Floats = np.zeros(states.shape)
        of_spans: Floats = np.zeros(states.size)
        used = _rate(*rows, states, *of_tagset, numbers, self.novelty, lengths, ends, of_tags, of_spans)
        ranked = (self.rivals or self)._ranked(tagset, n_best) if n_best else itertools.repeat(None)
        shares, first, taggings = list(map(rounded, of_spans[:used].tolist())), 0, []
        for tags, by_word, end, best in zip(tagset.tags(states, lengths), of_tags.tolist(), ends.tolist(), ranked):
            taggings.append((tags, Predicted(by_word[: len(tags)], shares[first:end] if tagset.scheme else None, best)))
            first = end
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
    row_lengths: Ints,
    marginals: Floats,
    stretches: Floats,
    states: Ints,
    same_tag: Floats,
    continues: Bools,
    has_spans: bool,
    maps: Floats,
    novelty: Floats,
    lengths: Ints,
    ends: Ints,
    of_tags: Floats,
    of_spans: Floats,
) -> int:
    """Mix the rows and calibrate. Each item's spans stop at its place of `ends`. Returns how many there are in all."""
    # Until it takes the spans, `of_spans` has the stretch up to each word. No span is ahead of its last word.
    used, longest = 0, states.shape[1]
    for row, item in enumerate(owners):
        lengths[item] = row_lengths[row]
        for t in range(lengths[item]):
            of_tag, alike = 0.0, same_tag[states[item, t]]
            for k in range(len(alike)):
                of_tag += marginals[row, t, k] * alike[k]
            of_tags[item, t] += weights[row] * of_tag
            of_spans[item * longest + t] += weights[row] * stretches[row, t]
    for item, length in enumerate(lengths):
        first = 0
        for t in range(length):
            at = 0 if has_spans and states[item, t] == 0 else 3
            of_tags[item, t] = calibrated(of_tags[item, t], novelty[item], maps[at], maps[at + 1], maps[at + 2])
            if t + 1 < length and continues[states[item, t + 1]]:
                continue
            if has_spans and states[item, t] != 0:
                of_span = calibrated(of_spans[item * longest + t], novelty[item], maps[6], maps[7], maps[8])
                of_spans[used], used = of_span, used + 1
                for word in range(first, t + 1):
                    # Where a span is right, so are its tags.
                    of_tags[item, word] = max(of_tags[item, word], of_span)
            first = t + 1
        for t in range(length):
            of_tags[item, t] = _to_four_places(of_tags[item, t])
        ends[item] = used
    return used


@inline_in_order
def _to_four_places(share: float) -> float:
    return np.rint(share * 1e4) / 1e4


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

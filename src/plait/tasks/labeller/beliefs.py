"""How sure a model is of its tags, of its whole spans and of the next best taggings."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.data.doc import Predicted
from plait.data.spans import OUTSIDE, read_spans
from plait.factors.chain import Chain
from plait.kernels import Floats, Ints
from plait.tasks.calibration import Calibration, Outcomes, rounded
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

    @classmethod
    def of(cls, chain: Chain, calibration: Calibration, novelty: Floats) -> "ChainBeliefs":
        return cls(chain, chain.row_items, np.ones(len(chain.lengths)), calibration, novelty)

    def taggings(self, tagset: Tagset, states: Ints, n_best: int = 0) -> list[Tagging]:
        """For each sentence, the tags of `states` (B, T) with their probabilities and those of their spans."""
        firsts = np.searchsorted(self.owners, np.arange(len(states) + 1))
        by_row, marginals = states[self.owners], self._marginals() * self.weights[:, None, None]
        of_tags = np.add.reduceat(np.einsum("btk,btk->bt", marginals, tagset.same_tag[by_row]), firsts[:-1])
        # The miss cost tilts O and the other tags apart, so each has a map of its own.
        maps = (self.calibration[kind](of_tags, self.novelty[:, None]) for kind in ("outside", "tags"))
        of_tags = np.where((states == 0) & (tagset.scheme is not None), *maps)
        tags = tagset.tags(states, self.chain.lengths[firsts[:-1]])
        shares = [row[: len(sentence)] for sentence, row in zip(tags, of_tags.round(4).tolist())]
        nothing: Any = [None] * len(tags)
        of_spans = self._of_spans(tags, shares, by_row, marginals, firsts.tolist()) if tagset.scheme else nothing
        return list(zip(tags, map(Predicted, shares, of_spans, self._ranked(tagset, n_best) if n_best else nothing)))

    def _marginals(self) -> Floats:
        """`chain.marginals` would count the transitions too."""
        return self.chain.solve(self.chain.state_scores, np.ones(len(self.chain.lengths)), "marginals").marginals

    def _of_spans(
        self, tags: list[list[str]], of_tags: list[list[float]], states: Ints, marginals: Floats, firsts: list[int]
    ) -> list[list[float]]:
        """P(span) = P(its last state) · Π P(state | the next state). Where a span is right, so are its tags."""
        of_states = marginals[self.chain.row_items[:, None], np.arange(states.shape[1]), states].tolist()
        steps = self.chain._steps_back(states).tolist()
        spans = [(item, start, end) for item, sentence in enumerate(tags) for start, end, _ in read_spans(sentence)]
        exact = [0.0] * len(spans)
        for number, (item, start, end) in enumerate(spans):
            for row in range(firsts[item], firsts[item + 1]):
                exact[number] += of_states[row][end - 1] * math.prod(steps[row][start : end - 1])
        shares = self.calibration["spans"](exact, self.novelty[[item for item, _, _ in spans]])
        of_spans: list[list[float]] = [[] for _ in tags]
        for (item, start, end), share in zip(spans, shares.tolist()):
            of_spans[item].append(rounded(share))
            if min(of_tags[item][start:end]) < (least := round(share, 4)):
                of_tags[item][start:end] = [max(of_tag, least) for of_tag in of_tags[item][start:end]]
        return of_spans

    def _ranked(self, tagset: Tagset, count: int) -> list[list[dict[str, Any]]]:
        """For each sentence, its likeliest taggings."""
        paths, scores = self.chain.top_k(count)
        logs = scores + (np.log(self.weights) - self.chain.log_partition)[:, None]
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

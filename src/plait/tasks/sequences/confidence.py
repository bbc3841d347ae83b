"""How sure a model is of its tags, of its whole spans and of the next best taggings, and why."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.data.spans import OUTSIDE, read_spans
from plait.errors import InputError
from plait.factors.chain import Chain
from plait.features.scorer import Reasons
from plait.kernels import Floats, Ints
from plait.tasks.calibration import Calibration, Outcomes, Platt
from plait.tasks.sequences.answers import Answers
from plait.tasks.sequences.tagset import Tagset

MOST_RANKS = 1_000
# The miss cost tilts the two apart, so each has a map of its own.
_OF_TAGS = "outside", "tags"


class Beliefs(NamedTuple):
    """A mixture of chains for each sentence: row r of `chain` has the share `weights[r]` of sentence `owners[r]`."""

    chain: Chain
    owners: Ints  # in order
    weights: Floats
    calibration: Calibration
    novelty: Floats  # of each sentence

    @classmethod
    def of(cls, chain: Chain, calibration: Calibration, novelty: Floats) -> "Beliefs":
        return cls(chain, chain.row_items, np.ones(len(chain.lengths)), calibration, novelty)

    def labelled(self, tagset: Tagset, states: Ints) -> list[dict[str, Any]]:
        """For each sentence, the tags of `states` (B, T) and their probabilities, and its spans with theirs."""
        firsts = np.searchsorted(self.owners, np.arange(len(states) + 1))
        own, marginals = states[self.owners], self._marginals() * self.weights[:, None, None]
        of_tags = np.add.reduceat(np.einsum("btk,btk->bt", marginals, tagset.same_tag[own]), firsts[:-1])
        is_outside = (states == 0) & (tagset.scheme is not None)
        of_tags = np.where(is_outside, *(self.calibration[kind](of_tags, self.novelty[:, None]) for kind in _OF_TAGS))
        tags = tagset.tags(states, self.chain.lengths[firsts[:-1]])
        records: list[dict[str, Any]] = [
            {"tags": each, "tag_probabilities": row[: len(each)]} for each, row in zip(tags, of_tags.round(4).tolist())
        ]
        if tagset.scheme:
            of_states = marginals[self.chain.row_items[:, None], np.arange(own.shape[1]), own].tolist()
            steps = self.chain._steps_back(own).tolist()
            for record, first, last in zip(records, firsts, firsts[1:]):
                record["spans"] = []
                for start, end, span_type in read_spans(record["tags"]):
                    shares = (of_states[r][end - 1] * math.prod(steps[r][start : end - 1]) for r in range(first, last))
                    record["spans"].append({"type": span_type, "start": start, "end": end, "probability": sum(shares)})
            _calibrate_spans(records, self.calibration["spans"], self.novelty)
        return records

    def _marginals(self) -> Floats:
        """`chain.marginals` would count the transitions too."""
        return self.chain.solve(self.chain.state_scores, np.ones(len(self.chain.lengths)), "marginals").marginals

    def ranked(self, tagset: Tagset, count: int) -> list[list[tuple[int, dict[str, Any]]]]:
        """For each sentence, its likeliest taggings, each with the row that it is from."""
        paths, scores = self.chain.top_k(count)
        logs = scores + (np.log(self.weights) - self.chain.log_partition)[:, None]
        ranked: list[list[tuple[int, dict[str, Any]]]] = []
        for rows in np.split(self.chain.row_items, np.flatnonzero(np.diff(self.owners)) + 1):
            order = np.argsort(-logs[rows], axis=None, kind="stable")[: min(count, np.isfinite(logs[rows]).sum())]
            row, rank = rows[order // count], order % count
            shares = self.calibration["taggings"].ranking(np.exp(logs[row, rank]), self.novelty[len(ranked)])
            found = zip(row.tolist(), tagset.tags(paths[row, rank], self.chain.lengths[row]), shares)
            ranked.append([(r, {"tags": tags, "probability": rounded(each)}) for r, tags, each in found])
        return ranked


def _calibrate_spans(records: Sequence[dict[str, Any]], calibrated: Platt, novelty: Floats) -> None:
    spans = [(span, record["tag_probabilities"]) for record in records for span in record["spans"]]
    by_span = novelty.repeat([len(record["spans"]) for record in records])
    for (span, of_tags), share in zip(spans, calibrated([span["probability"] for span, _ in spans], by_span).tolist()):
        span["probability"] = rounded(share)
        # The two have maps of their own, but where a span is right, so are its tags.
        for word in range(span["start"], span["end"]):
            of_tags[word] = max(of_tags[word], round(share, 4))


def add_outcomes(
    outcomes: Outcomes, record: Mapping[str, Any], gold: Sequence[str | None], novelty: float, prefix: str = ""
) -> None:
    """How a record of `labelled` turns out, with any `n_best`. A gold tag is None where it is not known."""
    for tag, share, wanted in zip(record["tags"], record["tag_probabilities"], gold):
        if wanted is not None:
            kind = "outside" if tag == OUTSIDE and "spans" in record else "tags"
            outcomes.add(prefix + kind, [share], [tag == wanted], novelty)
    right = set(read_spans([tag or OUTSIDE for tag in gold])) if "spans" in record else set()
    for span in record.get("spans", ()):
        # A span is told by its own tags, and those on either side.
        if None not in gold[max(span["start"] - 1, 0) : span["end"] + 1]:
            is_right = (span["start"], span["end"], span["type"]) in right
            outcomes.add(f"{prefix}spans", [span["probability"]], [is_right], novelty)
    if record.get("n_best") and None not in gold:
        best = record["n_best"][0]
        outcomes.add(f"{prefix}taggings", [best["probability"]], [best["tags"] == list(gold)], novelty)


def count_answers(tagset: Tagset, gold: Answers) -> int:
    """How many tags are known or, if they mark spans, how many spans are known to begin."""
    counts = np.bincount(gold.codes, minlength=len(gold.allowed))
    if not tagset.scheme:
        return int(counts @ (gold.allowed.sum(axis=1) == 1))
    begins = np.array([state[0] in "BS" for state in tagset.states])
    return int(counts @ ~gold.allowed[:, ~begins].any(axis=1))


def check_ranks(n_best: int) -> int:
    if not 0 <= n_best <= MOST_RANKS:
        raise InputError(f"n_best must be from 0 to {MOST_RANKS:,}, not {n_best}")
    return n_best


def rounded(probability: float) -> float:
    """To 4 places, or to 2 digits if it is smaller than that."""
    return round(min(float(probability), 1.0), 4) if probability > 1e-3 else float(f"{probability:.2g}")


def explained(
    labels: Sequence[str], chosen: int, probabilities: Floats, reasons: Reasons, alike: Any = None
) -> dict[str, Any]:
    """How much more each reason gives the chosen label than its likeliest rival, which is none of those `alike`."""
    rivalry = probabilities.copy()
    rivalry[chosen if alike is None else alike] = -1.0
    rival = int(rivalry.argmax()) if rivalry.max() >= 0 else chosen
    names, added = reasons
    gaps = (added[:, chosen] - added[:, rival]).tolist()
    return {
        "label": labels[chosen],
        "probability": rounded(probabilities[chosen]),
        "rival": labels[rival],
        "rival_probability": rounded(probabilities[rival]),
        "reasons": [[name, round(gap, 3)] for name, gap in sorted(zip(names, gaps), key=lambda each: -abs(each[1]))],
    }


def explained_words(
    tagset: Tagset, transition: Floats, states: Ints, marginals: Floats, reasons: list[Reasons]
) -> list[dict[str, Any]]:
    """`explained` for each word of one sentence, with its neighbours' labels among the reasons."""
    explanations, alike = [], tagset.same_tag > 0
    for t, (names, added) in enumerate(reasons):
        steps = {f"after {tagset.states[states[t - 1]]}": transition[states[t - 1]]} if t else {}
        if t + 1 < len(reasons):
            steps[f"before {tagset.states[states[t + 1]]}"] = transition[:, states[t + 1]]
        everything = [*names, *steps], np.vstack([added, *steps.values()])
        explanations.append(explained(tagset.states, states[t], marginals[t], everything, alike[states[t]]))
    return explanations

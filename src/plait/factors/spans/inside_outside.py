"""Inside-outside for a grammar, in logs.

    inside(i, j, A) = φ(i, j, A) Σ_{A → B C} rule(A, B, C) Σ_m inside(i, m, B) inside(m + 1, j, C)      (Baker 1979)

A span first sums over its splits for each pair of children that some rule has, and then over the rules. That takes
n ** 3 steps a pair and only n ** 2 a rule.
"""

from typing import NamedTuple

import numpy as np

from plait.kernels import Bools, Floats, Ints, inline, kernel
from plait.kernels.charts import choose
from plait.kernels.compiler.reductions import largest
from plait.kernels.elementary import exp, log
from plait.kernels.logspace import log_sum, softmax


class RuleIndex(NamedTuple):
    children: Ints  # (pairs, 2), ordered by the left child
    pair_starts: Ints  # (L + 1,): where each left child's pairs begin
    rules: Ints  # (usable rules, 2): each one's number and pair, ordered by parent
    rule_starts: Ints  # (L + 1,)

    @classmethod
    def of(cls, rules: Ints, usable: Bools, symbols: int) -> "RuleIndex":
        numbers = np.flatnonzero(usable)[np.argsort(rules[usable, 0], kind="stable")]
        keys, pairs = np.unique(rules[numbers, 1] * symbols + rules[numbers, 2], return_inverse=True)
        children, bounds = np.stack(np.divmod(keys, symbols), axis=1), np.arange(symbols + 1)
        pair_starts, rule_starts = np.searchsorted(children[:, 0], bounds), np.searchsorted(rules[numbers, 0], bounds)
        return cls(children, pair_starts, np.stack([numbers, pairs], axis=1), rule_starts)


@kernel
def _sum_splits(grammar: RuleIndex, inner: Floats, first: int, last: int, maximise: bool, pairs: Floats) -> None:
    pairs[:] = -np.inf
    totals = np.zeros(len(pairs))
    for summing in range(1 if maximise else 2):
        for split in range(first, last):
            right = inner[split + 1, last]
            for symbol, left in enumerate(inner[first, split]):
                if left == -np.inf:
                    continue
                for pair in range(grammar.pair_starts[symbol], grammar.pair_starts[symbol + 1]):
                    term = left + right[grammar.children[pair, 1]]
                    if not summing:
                        pairs[pair] = max(pairs[pair], term)
                    else:
                        totals[pair] += exp(term - pairs[pair]) if term > -np.inf else 0.0
    for pair in range(0 if maximise else len(pairs)):
        pairs[pair] += log(totals[pair])


@inline
def _rule_terms(
    grammar: RuleIndex, rule_scores: Floats, pairs: Floats, parent: int, terms: Floats
) -> tuple[Ints, Floats]:
    rules = grammar.rules[grammar.rule_starts[parent] : grammar.rule_starts[parent + 1]]
    for i in range(len(rules)):
        terms[i] = rule_scores[rules[i, 0]] + pairs[rules[i, 1]]
    return rules, terms[: len(rules)]


@kernel
def _inside(grammar: RuleIndex, scores: Floats, rule_scores: Floats, length: int, maximise: bool) -> Floats:
    inner = scores[:length, :length].copy()
    pairs, scratch = np.empty(len(grammar.children)), np.empty(len(grammar.rules))
    for width in range(1, length):
        for first in range(length - width):
            _sum_splits(grammar, inner, first, first + width, maximise, pairs)
            for parent in range(scores.shape[2]):
                _, terms = _rule_terms(grammar, rule_scores, pairs, parent, scratch)
                inner[first, first + width, parent] += largest(terms) if maximise else log_sum(terms)
    return inner


@inline
def _share_down(
    grammar: RuleIndex, inner: Floats, rule_scores: Floats, first: int, last: int, mass: Floats, counts: Floats
) -> None:
    """Pass a span's probability to its rules, and on to their children."""
    pairs, by_pair = np.empty(len(grammar.children)), np.zeros(len(grammar.children))
    scratch = np.empty(len(grammar.rules))
    _sum_splits(grammar, inner, first, last, False, pairs)
    for parent, probability in enumerate(mass[first, last]):
        if probability > 0.0:
            rules, terms = _rule_terms(grammar, rule_scores, pairs, parent, scratch)
            softmax(terms, terms)
            for i in range(len(rules)):
                counts[rules[i, 0]] += probability * terms[i]
                by_pair[rules[i, 1]] += probability * terms[i]
    for split in range(first, last):
        for pair in range(len(pairs)):
            if by_pair[pair] > 0.0:
                left, right = grammar.children[pair, 0], grammar.children[pair, 1]
                share = by_pair[pair] * exp(inner[first, split, left] + inner[split + 1, last, right] - pairs[pair])
                mass[first, split, left] = min(mass[first, split, left] + share, 1.0)
                mass[split + 1, last, right] = min(mass[split + 1, last, right] + share, 1.0)


@kernel
def marginals(
    grammar: RuleIndex,
    scores: Floats,
    rule_scores: Floats,
    root: Floats,
    lengths: Ints,
    items: Ints,
    log_z: Floats,
    out: Floats,
    rule_counts: Floats,
    root_counts: Floats,
) -> None:
    for item in items:
        length = lengths[item]
        if length == 0:
            continue
        inner = _inside(grammar, scores[item], rule_scores[item], length, False)
        log_z[item] = softmax(inner[0, length - 1] + root[item], root_counts[item])
        for symbol, probability in enumerate(root_counts[item]):
            out[item, 0, length - 1, symbol] = probability
        for width in range(length - 1, 0, -1):
            for first in range(length - width):
                _share_down(grammar, inner, rule_scores[item], first, first + width, out[item], rule_counts[item])


@kernel
def trees(
    grammar: RuleIndex,
    scores: Floats,
    rule_scores: Floats,
    root: Floats,
    lengths: Ints,
    items: Ints,
    uniforms: Floats,
    totals: Floats,
    labels: Ints,
) -> None:
    pairs, scratch = np.empty(len(grammar.children)), np.empty(len(grammar.rules) + scores.shape[1])
    for item in items:
        length, maximise = lengths[item], uniforms[item, 0, 0] < 0.0
        if length == 0:
            continue
        inner = _inside(grammar, scores[item], rule_scores[item], length, maximise)
        at_root = inner[0, length - 1] + root[item]
        totals[item] = largest(at_root) if maximise else log_sum(at_root)
        for draw in range(labels.shape[1] if totals[item] > -np.inf else 0):
            pending, used = [(0, length - 1, choose(at_root, uniforms[item, draw, 0]))], 1
            while pending:
                first, last, parent = pending.pop()
                labels[item, draw, first, last] = parent
                if first < last:
                    _sum_splits(grammar, inner, first, last, maximise, pairs)
                    rules, terms = _rule_terms(grammar, rule_scores[item], pairs, parent, scratch)
                    left, right = grammar.children[rules[choose(terms, uniforms[item, draw, used]), 1]]
                    for split in range(first, last):
                        scratch[split - first] = inner[first, split, left] + inner[split + 1, last, right]
                    split = first + choose(scratch[: last - first], uniforms[item, draw, used + 1])
                    pending += [(first, split, left), (split + 1, last, right)]
                    used += 2

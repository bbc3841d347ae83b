"""Sums and single derivations of one sentence pair. Finding the rules costs more than a log, so all is in logs.

    inside(bispan) = φ(bispan) Σ_splits inside(one part) inside(the other)

The grammar lists the ways to split each bispan, in straight or inverted order (Wu 1997).
"""

import numpy as np

from plait.factors.itg.grammar import Grammar, expand, new_expansions
from plait.kernels import Floats, Ints, inline, kernel
from plait.kernels.charts import choose
from plait.kernels.compiler.reductions import largest
from plait.kernels.logspace import log_sum, softmax


@kernel
def _options(grammar: Grammar, node: int, inside: Floats, pairs: Ints, terms: Floats) -> int:
    """Write a node's possible expansions and their log weights, and return their number."""
    count = 0
    for option in range(expand(grammar, node, pairs)):
        pairs[count, 0], pairs[count, 1] = pairs[option, 0], pairs[option, 1]
        terms[count] = inside[pairs[option, 0]] + inside[pairs[option, 1]]
        count += 1 if terms[count] > -np.inf else 0
    return count


@inline
def _scratch(grammar: Grammar) -> tuple[Ints, Floats]:
    pairs = new_expansions(grammar)
    return pairs, np.empty(len(pairs))


@kernel
def inside_of(grammar: Grammar, scores: Floats, maximise: bool) -> Floats:
    """Each node's log weight. The root's is last."""
    inside, (pairs, terms) = np.zeros(grammar.root + 1), _scratch(grammar)
    for terminal in range(grammar.empty):
        inside[terminal] = scores[terminal]
    for node in range(grammar.empty + 1, grammar.root + 1):
        count = _options(grammar, node, inside, pairs, terms)
        inside[node] = largest(terms[:count]) if maximise or count < 2 else log_sum(terms[:count])
    return inside


@kernel
def marginals_of(grammar: Grammar, inside: Floats) -> Floats:
    """Each node shares its probability among its expansions, so the total stays 1 however sharp the scores."""
    mass, (pairs, terms) = np.zeros(grammar.root + 1), _scratch(grammar)
    mass[grammar.root] = 1.0
    for node in range(grammar.root, grammar.empty, -1):
        if mass[node] > 0.0:
            count = _options(grammar, node, inside, pairs, terms)
            softmax(terms[:count], terms[:count])
            for option in range(count):
                mass[pairs[option, 0]] += mass[node] * terms[option]
                mass[pairs[option, 1]] += mass[node] * terms[option]
    return mass[: grammar.empty]


@kernel
def expansions_of(grammar: Grammar) -> tuple[Ints, Ints]:
    """The pairs (E, 2) that the nodes after `empty` expand into, in order, and how many each one has."""
    pairs, counts = new_expansions(grammar), np.zeros(grammar.root - grammar.empty, dtype=np.int64)
    for place in range(len(counts)):
        counts[place] = expand(grammar, grammar.empty + 1 + place, pairs)
    every, used = np.empty((counts.sum(), 2), dtype=np.int64), 0
    for place in range(len(counts)):
        for option in range(expand(grammar, grammar.empty + 1 + place, pairs)):
            every[used, 0], every[used, 1], used = pairs[option, 0], pairs[option, 1], used + 1
    return every, counts


@kernel
def trace(grammar: Grammar, inside: Floats, uniforms: Floats, is_on: Ints) -> None:
    """Mark the terminals of the derivation that each row of `uniforms` draws, or of the best if they are negative."""
    pairs, terms = _scratch(grammar)
    for draw in range(len(uniforms)):
        pending, used = [grammar.root], 0
        while pending:
            node = pending.pop()
            if node < grammar.empty:
                is_on[draw, node] = 1
            elif node > grammar.empty:
                count = _options(grammar, node, inside, pairs, terms)
                option, used = choose(terms[:count], uniforms[draw, used]), used + 1
                pending += [pairs[option, 0], pairs[option, 1]]

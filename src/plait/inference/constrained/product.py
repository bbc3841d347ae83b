"""The product of a lattice of labelled segments and a memory of the fields so far, built only where it has weight.

A node is a position, the last label, and how often each field has occurred. No constraint raises a score, so

    P(a path takes this edge and is kept) ≤ α(tail) · weight(edge) · β(segment) / Z

with α from the product, and β and Z from the lattice alone. An edge whose bound is below a floor is never made. So a
constraint that the likely paths obey anyway adds no node.
"""

from typing import NamedTuple

import numpy as np

from plait.kernels import Bools, Floats, Ints, inline, kernel, subroutine
from plait.kernels.compiler.memory import flat
from plait.kernels.elementary import exp
from plait.kernels.logspace import log_add

UNLIMITED = 2**30


class Limits(NamedTuple):
    """Scores, none above 0, on the occurrences of F fields."""

    fields: Ints  # (K,): the field of which each label is one more occurrence, or -1
    each: Floats  # (F,): for each occurrence
    after: Floats  # (F, F): for each occurrence of f, if g has occurred before. The diagonal is for repeats.
    most: Ints  # (F,): any more are forbidden
    least: Ints  # (F,)
    missing: Floats  # (F,): for each occurrence short of the least
    caps: Ints  # (F,): a larger count changes no score, and is not told apart
    salts: Ints  # (F,): random, so that the counts are known by their weighted sum

    @classmethod
    def of(cls, fields: Ints, each: Floats, after: Floats, most: Ints, least: Ints, missing: Floats) -> "Limits":
        caps = np.maximum.reduce([np.where(most < UNLIMITED, most, 0), least, np.where(after.any(axis=0), 1, 0)])
        salts = np.random.default_rng(0).integers(2**44, size=len(caps))
        return cls(fields, each, after, most, least, missing, caps, salts)


class Segments(NamedTuple):
    """In the order of their ends. No transition leads into a position that `opens` a sentence."""

    starts: Ints
    ends: Ints
    labels: Ints
    scores: Floats
    opens: Bools  # (T + 1,)
    transition: Floats


class Product(NamedTuple):
    """Edges are in topological order, from node 0 to the last. Those into the last have the segment -1."""

    edges: Ints  # (E, 3): tail, head and segment
    weights: Floats
    shares: Floats  # each edge's marginal
    log_z: float
    log_z_alone: float  # of the lattice
    lost: float  # at most this share of the lattice's Z was pruned
    is_crowded: bool  # some edges above the floor had no room


@inline
def _backward(segments: Segments) -> tuple[Floats, float]:
    """log β of each segment, and log Z."""
    starts, ends, labels, scores, opens, transition = segments
    # For each position, a list of the segments that start there.
    first_from, next_from, beta = np.full(len(opens), -1), np.empty(len(ends), np.int64), np.empty(len(ends))
    known_at, after_label = np.zeros(len(transition), np.int64), np.empty(len(transition))
    for segment in range(len(ends) - 1, -1, -1):
        start, end, label = starts[segment], ends[segment], labels[segment]
        if known_at[label] != end:
            total, following = 0.0 if end + 1 == len(opens) else -np.inf, first_from[end]
            while following >= 0:
                step = 0.0 if opens[end] else transition[label, labels[following]]
                total, following = log_add(total, step + scores[following] + beta[following]), next_from[following]
            known_at[label], after_label[label] = end, total
        beta[segment], next_from[segment], first_from[start] = after_label[label], first_from[start], segment
    log_z, segment = 0.0 if len(opens) == 1 else -np.inf, first_from[0]
    while segment >= 0:
        log_z, segment = log_add(log_z, scores[segment] + beta[segment]), next_from[segment]
    return beta, log_z


@inline
def _occurrence(limits: Limits, field: int, counts: Ints) -> float:
    score = limits.each[field] if counts[field] < limits.most[field] else -np.inf
    for earlier in range(len(counts)):
        score += limits.after[field, earlier] if counts[earlier] else 0.0
    return score


@inline
def _thinned(edges: Ints, weights: Floats, bounds: Floats, first: int, stop: int) -> tuple[int, float, float]:
    """Keep the edges whose bounds are at least their mean. Returns where those end, that mean, and what was lost."""
    total, highest, lost = 0.0, -np.inf, 0.0
    for edge in range(first, stop):
        total, highest = total + bounds[edge], max(highest, bounds[edge])
    floor, kept = min(total / (stop - first), highest), first
    for edge in range(first, stop):
        if bounds[edge] >= floor:
            edges[kept, 0], edges[kept, 2] = edges[edge, 0], edges[edge, 2]
            weights[kept], bounds[kept], kept = weights[edge], bounds[edge], kept + 1
        else:
            lost += exp(bounds[edge])
    return kept, floor, lost


@kernel
def multiply(
    segments: Segments, limits: Limits, multipliers: Floats, log_floor: float, width: int
) -> tuple[Ints, Floats, Floats, float, float, float, bool]:
    """The fields of `Product`, with at most `width` edges into a position.

    The segments' scores include their fields' `multipliers`, which are paid back: they change only what is pruned.
    """
    starts, ends, labels, scores, opens, transition = segments
    (beta, log_z), size, caps = _backward(segments), len(opens) * width + 2, limits.caps
    edges, weights, bounds = np.empty((size, 3), np.int64), np.empty(size), np.empty(size)
    alpha, last_labels, keys = np.empty(size), np.empty(size, np.int64), np.empty(size, np.int64)
    counts, first_nodes = np.empty((size, len(caps)), np.int32), np.zeros(len(opens) + 1, np.int64)
    alpha[0], last_labels[0], keys[0], counts[0], first_nodes[1] = 0.0, 0, 0, 0, 1
    slots, nodes, used, segment, lost, is_crowded = np.zeros(2 * width, np.int32), 1, 0, 0, 0.0, False
    for end in range(1, len(opens)):
        first, floor = used, log_floor
        while segment < len(ends) and ends[segment] == end:
            start, label = starts[segment], labels[segment]
            field = limits.fields[label]
            for tail in range(first_nodes[start], first_nodes[start + 1]):
                weight = scores[segment] + (0.0 if opens[start] else transition[last_labels[tail], label])
                ahead = alpha[tail] + beta[segment] - log_z if log_z > -np.inf else -np.inf
                if field >= 0 and weight + ahead > floor:
                    weight += _occurrence(limits, field, counts[tail])
                    weight -= multipliers[field] if counts[tail, field] == caps[field] else 0.0
                if weight + ahead > floor and used - first == width:
                    used, floor, dropped = _thinned(edges, weights, bounds, first, used)
                    lost, is_crowded = lost + dropped, True
                if weight + ahead > floor and used - first < width:
                    edges[used, 0], edges[used, 2], weights[used], bounds[used] = tail, segment, weight, weight + ahead
                    used += 1
                else:
                    lost += exp(weight + ahead)
            segment += 1
        for edge in range(first, used):
            tail, label = edges[edge, 0], labels[edges[edge, 2]]
            field = limits.fields[label]
            is_counted = field >= 0 and counts[tail, field] < caps[field]
            key = keys[tail] + (limits.salts[field] if is_counted else 0)
            # A slot that holds a node of an earlier position is free.
            slot = (key + 31 * label) % len(slots)
            while slots[slot] >= first_nodes[end] and (keys[slots[slot]] != key or last_labels[slots[slot]] != label):
                slot = (slot + 1) % len(slots)
            if slots[slot] < first_nodes[end]:
                slots[slot], alpha[nodes], last_labels[nodes], keys[nodes] = nodes, -np.inf, label, key
                for other in range(len(caps)):
                    counts[nodes, other] = counts[tail, other] + (1 if is_counted and other == field else 0)
                nodes += 1
            edges[edge, 1] = head = slots[slot]
            alpha[head] = log_add(alpha[head], alpha[tail] + weights[edge])
        first_nodes[end + 1] = nodes
    for tail in range(first_nodes[-2], nodes):
        edges[used, 0], edges[used, 1], edges[used, 2], weights[used] = tail, nodes, -1, 0.0
        for field in range(len(caps)):
            lacking = max(limits.least[field] - counts[tail, field], 0)
            weights[used] += lacking * limits.missing[field] - multipliers[field] * counts[tail, field]
        used += 1
    to_end, shares = np.full(nodes + 1, -np.inf), np.zeros(used)
    to_end[nodes] = 0.0
    for edge in range(used - 1, -1, -1):
        to_end[edges[edge, 0]] = log_add(to_end[edges[edge, 0]], weights[edge] + to_end[edges[edge, 1]])
    if to_end[0] == -np.inf:
        return edges[:0], weights[:0], shares[:0], -np.inf, log_z, lost, is_crowded
    for edge in range(used):
        shares[edge] = exp(alpha[edges[edge, 0]] + weights[edge] + to_end[edges[edge, 1]] - to_end[0])
    return edges[:used], weights[:used], shares, to_end[0], log_z, lost, is_crowded


@kernel
def risks(marginals: Floats, rows: Ints, limits: Limits) -> Floats:
    """For some rows of a lattice's marginals (B, T, D, K), a bound on the probability that any score applies."""
    out, (_, length, longest, _) = np.empty(len(rows)), marginals.shape
    for place, row in enumerate(rows):
        starting, going_on = np.zeros((length, len(limits.caps))), np.zeros((length + longest, len(limits.caps)))
        for start in range(length):
            for more in range(longest):
                _add_by_field(marginals[row, start, more], limits.fields, starting[start])
                for later in range(start + 1, start + more + 1):
                    _add_by_field(marginals[row, start, more], limits.fields, going_on[later])
        out[place] = _risk(starting, going_on, limits)
    return out


@kernel
def add_mixture_risks(
    owners: Ints,
    weights: Floats,
    marginals: Floats,
    rows: Ints,
    states: Ints,
    continued: Ints,
    limits: Limits,
    totals: Floats,
) -> None:
    """For some `rows` of a mixture of chains, add to their owners' `totals`. A state may have `continued` a field.

    The likeliest row adds 1 or more if its owner's `states` break a limit. Any `marginals` add their share of `risks`.
    """
    shape = states.shape[1], len(limits.caps)
    for row in rows:
        item, is_likeliest, first = owners[row], True, row
        while first > 0 and owners[first - 1] == item:
            first -= 1
        while first < len(owners) and owners[first] == item:
            is_likeliest, first = is_likeliest and weights[first] <= weights[row], first + 1
        starting, going_on = np.zeros(shape), np.zeros(shape)
        if is_likeliest:
            for t, state in enumerate(states[item]):
                if state >= 0 and limits.fields[state] >= 0:
                    starting[t, limits.fields[state]] = 1.0
            totals[item] += _risk(starting, going_on, limits)
        if len(marginals):
            flat(starting)[:] = 0.0
            for t in range(len(starting)):
                _add_by_field(marginals[row, t], limits.fields, starting[t])
                _add_by_field(marginals[row, t], continued, going_on[t])
            totals[item] += weights[row] * _risk(starting, going_on, limits)


@inline
def _add_by_field(by_label: Floats, fields: Ints, by_field: Floats) -> None:
    for label, field in enumerate(fields):
        if field >= 0:
            by_field[field] += by_label[label]


@subroutine
def _risk(starting: Floats, going_on: Floats, limits: Limits) -> float:
    """From the probabilities (T, F) that an occurrence starts at a position, and that an earlier one goes on there.

    One that starts can clash only with those that are over. Doubt about where a span begins is thus no risk.
    """
    risk, size = 0.0, starting.shape[1]
    so_far, likeliest = np.zeros(size), np.zeros(size)
    for t in range(len(starting)):
        for field in range(size):
            if starting[t, field] > 1e-6:
                is_barred = limits.each[field] < 0 or limits.most[field] == 0
                clash = 1.0 if is_barred else (so_far[field] - going_on[t, field]) / limits.most[field]
                for earlier in range(0 if is_barred else size):
                    clash += so_far[earlier] - going_on[t, earlier] if limits.after[field, earlier] < 0 else 0.0
                risk += min(starting[t, field], clash)
        for field in range(size):
            here = starting[t, field]
            so_far[field], likeliest[field] = so_far[field] + here, max(likeliest[field], here)
    for field in range(size):
        risk += max(limits.least[field] - likeliest[field], 0.0)
    return risk


@kernel
def likely_segments(scores: Floats, marginals: Floats, labels: Ints, first: int, floor: float) -> tuple:
    """The first four fields of `Segments` for a lattice (T, D, K) from position `first`, and the marginals left out."""
    count, left_out, cells = 0, 0.0, flat(marginals)
    for i in range(len(cells)):
        count, left_out = count + (1 if cells[i] > floor else 0), left_out + (0.0 if cells[i] > floor else cells[i])
    places, kept, count = np.empty((3, count), dtype=np.int64), np.empty(count), 0
    for last in range(len(marginals)):
        for more in range(min(last + 1, marginals.shape[1]) - 1, -1, -1):
            for label in range(marginals.shape[2]):
                if marginals[last - more, more, label] > floor:
                    places[0, count], places[1, count] = first + last - more, first + last + 1
                    places[2, count], kept[count], count = labels[label], scores[last - more, more, label], count + 1
    return (places[0, :count], places[1, :count], places[2, :count], kept[:count]), left_out


@kernel
def viterbi(edges: Ints, gains: Floats) -> tuple[Floats, Ints]:
    """The most that a path to each node gains, and the segments of the best path to the last."""
    node = edges[-1, 1]
    best, came_by, path = np.full(node + 1, -np.inf), np.zeros(node + 1, np.int64), np.empty(node + 1, np.int64)
    best[0], first = 0.0, len(path)
    for edge in range(len(edges)):
        if best[edges[edge, 0]] + gains[edge] > best[edges[edge, 1]]:
            best[edges[edge, 1]], came_by[edges[edge, 1]] = best[edges[edge, 0]] + gains[edge], edge
    while node > 0:
        first -= 1
        path[first], node = edges[came_by[node], 2], edges[came_by[node], 0]
    return best, path[first:-1]


@kernel
def runs(edges: Ints, shares: Floats, is_given: Bools, continues: Bools) -> Floats:
    """For each given segment, the probability of it and all given ones back to the last that `continues` none."""
    through, of_run, of_segments = np.zeros(edges[-1, 1] + 1), np.zeros(edges[-1, 1] + 1), np.zeros(len(is_given))
    for edge in range(len(edges)):
        tail, head, segment = edges[edge, 0], edges[edge, 1], edges[edge, 2]
        through[head] += shares[edge]
        if segment >= 0 and is_given[segment] and shares[edge] > 0:
            share = shares[edge] * (of_run[tail] / max(through[tail], 1e-300) if continues[segment] else 1.0)
            of_run[head] += share
            of_segments[segment] += share
    return of_segments

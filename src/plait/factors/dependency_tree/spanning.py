"""The best non-projective tree, in quadratic time (Chu and Liu 1965; Edmonds 1967; Tarjan 1977)."""

import numpy as np

from plait.kernels import Floats, Ints, kernel
from plait.kernels.logspace import first_largest


@kernel
def best_tree(arcs: Floats, single_root: bool, heads: Ints) -> bool:
    """Write the heads, or return False if there is no tree.

    Each node takes its best incoming arc, and a cycle becomes a new node. Under a single root, a node turns to the root
    only when it has no other arc, which is what an infinite penalty on the root's arcs would do.
    """
    size = len(arcs)
    incoming = np.empty((2 * size, size))  # [node, head]
    entry = np.empty((2 * size, size), dtype=np.int32)  # the word of the node that this arc enters
    chosen, container = np.full(2 * size, -1), np.full(2 * size, -1)
    outermost = np.arange(size)  # the node that now holds each word
    for word in range(1, size):
        for head in range(size):
            incoming[word, head], entry[word, head] = arcs[head, word], word

    node, nodes, roots = 1, size, 0
    while node < nodes:
        head = first_largest(incoming[node, 1:]) + 1 if single_root else first_largest(incoming[node])
        if incoming[node, head] == -np.inf:
            head, roots = 0, roots + 1
            if incoming[node, 0] == -np.inf or roots > 1:
                return False
        chosen[node], member = head, outermost[head]
        while member != node and chosen[member] >= 0:
            member = outermost[chosen[member]]
        if member == node:
            incoming[nodes] = -np.inf
            while container[member] < 0:
                container[member], given_up = nodes, incoming[member, chosen[member]]
                for other in range(size):
                    gain = incoming[member, other] - given_up
                    if gain > incoming[nodes, other]:
                        incoming[nodes, other], entry[nodes, other] = gain, entry[member, other]
                member = outermost[chosen[member]]
            for word in range(1, size):
                if container[outermost[word]] == nodes:
                    outermost[word], incoming[nodes, word] = nodes, -np.inf
            nodes += 1
        node += 1

    # From the outside in: the arc that enters a cycle replaces the choices of the nodes that hold its word.
    for node in range(nodes - 1, 0, -1):
        if chosen[node] >= 0:
            member = entry[node, chosen[node]]
            heads[member] = chosen[node]
            while member != node:
                chosen[member], member = -1, container[member]
    return True

"""Small random graphs, each with the enumeration of its items."""

import numpy as np
from oracle import Enumeration, all_states, one_hot, path_score, random_scores

import plait

SIZES = [2, 2, 2, 3, 3, 1]


class Tables:
    """Six variables in three blocks, joined by tables of one to three variables, their scopes in any order."""

    items = 2

    def __init__(self, seed, scale=1.0, forbidden=0.0, loopy=True):
        rng = np.random.default_rng(seed)
        shapes = [(3, 2), (2, 3), (1, 1)]
        self.arrays = [random_scores(rng, (self.items, *shape), scale, forbidden / 2) for shape in shapes]
        self.scopes, order = [(rng.integers(6),)], list(rng.permutation(6))
        reached = [order.pop()]
        while order:
            fresh = [order.pop() for _ in range(min(rng.integers(1, 3), len(order)))]
            # Leaving a variable out now and then makes a graph in several parts.
            if rng.random() < 0.85:
                self.scopes.append(tuple(rng.permutation([rng.choice(reached), *fresh])))
            reached += fresh
        self.scopes += [tuple(rng.permutation(6)[:arity]) for arity in ([2, 2, 3] if loopy else [])]
        for scope in self.scopes:
            self.arrays.append(random_scores(rng, (self.items, *(SIZES[v] for v in scope)), scale, forbidden))
        self.graph, self.parts = self.build(self.arrays)
        self.truths = [
            Enumeration(all_states(*SIZES), lambda y, i=item: self.score(i, y)) for item in range(self.items)
        ]

    def build(self, arrays):
        blocks = [plait.Variables(array) for array in arrays[:3]]
        single = [block[:, place] for block in blocks for place in range(block.shape[1])]
        tables = [plait.Table(array, *(single[v] for v in scope)) for array, scope in zip(arrays[3:], self.scopes)]
        return plait.FactorGraph(*blocks, *tables), blocks + tables

    def indicators(self, y):
        unary = [one_hot(y[:3], 2), one_hot(y[3:5], 3), one_hot(y[5:], 1)]
        joint = [np.zeros([SIZES[v] for v in scope]) for scope in self.scopes]
        for table, scope in zip(joint, self.scopes):
            table[tuple(y[v] for v in scope)] = 1
        return unary + joint

    def score(self, item, y):
        return sum(array[item][used > 0].sum() for array, used in zip(self.arrays, self.indicators(y)))

    def decode(self, result):
        return np.hstack(result.decode(self.parts[:3]))

    @property
    def log_z(self):
        return np.array([truth.log_z for truth in self.truths])

    def assert_is_exact(self, q):
        np.testing.assert_allclose(q.log_partition, self.log_z, rtol=1e-10, atol=1e-8)
        for index, part in enumerate(self.parts):
            for item, truth in enumerate(self.truths):
                expected = truth.mean(lambda y, index=index: self.indicators(y)[index])
                np.testing.assert_allclose(q.marginals(part)[item], expected, atol=1e-7)


class Factorial:
    """Two chains of three positions, coupled at each."""

    lengths = (3, 2)

    def __init__(self, seed, scale=1.0, forbidden=0.0):
        rng = np.random.default_rng(seed)
        shapes = [(2, 3, 2), (2, 2), (2, 3, 3), (3, 3), (2, 3)]
        self.arrays = [random_scores(rng, shape, scale, forbidden * (len(shape) == 2)) for shape in shapes]
        self.graph, self.parts = self.build(self.arrays)
        self.truths = [
            Enumeration(all_states(*[2] * length, *[3] * length), lambda y, i=item: self.score(i, y))
            for item, length in enumerate(self.lengths)
        ]
        self.log_z = np.array([truth.log_z for truth in self.truths])

    def build(self, arrays):
        first, second = plait.Chain(*arrays[:2], self.lengths), plait.Chain(*arrays[2:4], self.lengths)
        table = plait.Table(arrays[4], first.variables, second.variables)
        return plait.FactorGraph(first, second, table), [first, second, table]

    def gradients(self, q):
        first, second, table = self.parts
        chains = [q.marginals(chain, name) for chain in (first, second) for name in ("scores", "transition")]
        return [*chains, q.marginals(table)]

    def score(self, item, y):
        first, second = y[: len(y) // 2], y[len(y) // 2 :]
        chains = path_score(first, self.arrays[0][item], self.arrays[1]) + path_score(
            second, self.arrays[2][item], self.arrays[3]
        )
        return chains + sum(self.arrays[4][pair] for pair in zip(first, second))


def ring(pairwise, size=4, unary=None):
    y = plait.Variables(np.zeros((1, size, len(pairwise))) if unary is None else unary)
    table = plait.Table(pairwise, y, y[:, np.roll(np.arange(size), -1)])
    return plait.FactorGraph(table), y, table

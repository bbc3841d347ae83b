"""A treebank PCFG over gold tags, by relative frequency, decoded with `plait.CFG`.

Unary chains are one symbol. A wide rule is binarised from the left, remembering only its parent and the last child.
"""

import itertools
from collections import Counter

import numpy as np

import plait
from plait.data.tree import Node, Tree


def rules_of(tree):
    """The root's symbol and the binary rules. A symbol is (phrases, tag or None, last child or None)."""
    covering, rules = [(word, ((), tag, None)) for word, tag in enumerate(tree.tags)], []
    for first, last, label, _ in reversed([Node(0, len(tree) - 1, ""), *tree.nodes]):
        children = [symbol for _, symbol in dict.fromkeys(covering[first : last + 1])]
        top = children[0]
        if len(children) == 1:
            renamed = ((label, *top[0]), *top[1:])
            if top[1] is None:
                owner = next(i for i in reversed(range(len(rules))) if rules[i][0] == (first, last))
                rules[owner] = ((first, last), renamed, *rules[owner][2:])
            top = renamed
        for place, child in enumerate(children[1:], 2):
            done = place == len(children)
            parent = ((label,), None, None if done else (child[0] or (child[1],))[0])
            rules.append(((first, last) if done else None, parent, top, child))
            top = parent
        covering[first : last + 1] = [(first, top)] * (last + 1 - first)
    return covering[0][1], [rule[1:] for rule in rules]


def train(trees):
    """A function from a tagged sentence to its likeliest tree."""
    roots, rules = zip(*map(rules_of, trees))
    roots, rules = Counter(roots), Counter(itertools.chain(*rules))
    symbols = list(dict.fromkeys(itertools.chain(roots, *rules)))
    numbers = {symbol: number for number, symbol in enumerate(symbols)}
    listed, counts = np.array([[numbers[each] for each in rule] for rule in rules]), np.array(list(rules.values()))
    scores = np.log(counts / np.bincount(listed[:, 0], counts)[listed[:, 0]])
    root = [np.log(roots[each]) if each in roots else -np.inf for each in symbols]
    tags = np.array([each[1] or "" for each in symbols])

    def parse(sentence):
        size = len(sentence)
        spans = np.zeros((1, size, size, len(symbols)), dtype=np.float32)
        spans[0, range(size), range(size)] = np.where(np.array(sentence.tags)[:, None] == tags, 0.0, -np.inf)
        best = plait.CFG(spans, scores, root=root, rules=listed).argmax[0]
        found = [(*span, symbols[best[*span]]) for span in np.argwhere(best >= 0).tolist()]
        nodes = [Node(i, j, label) for i, j, symbol in found if symbol[2] is None for label in symbol[0] if label]
        return Tree(sentence.words, sentence.tags, nodes)

    return parse

"""A skip-chain CRF (Sutton and McCallum 2004): a word that comes twice should get the same tag both times."""

import numpy as np

import plait

rng, length, cue = np.random.default_rng(0), 12, 0
# A name follows the cue word at its first mention. At its second, nothing but the repetition gives it away.
words = np.array([rng.permutation(500)[:length] + 1 for _ in range(400)])
is_name = rng.random(400) < 0.5
words[:, 9], words[is_name, 1] = words[:, 2], cue
tags = np.isin(np.arange(length), [2, 9]) * is_name[:, None].astype(int)

emission, transition, skip = (plait.Weights(np.zeros(shape)) for shape in [(2, 2), (2, 2), (2, 2)])


def model(batch):
    scorer = emission.select((np.roll(words[batch], 1, axis=1) == cue).astype(int)[..., None])
    chain = plait.Chain(scorer.scores, transition.values)
    item, first, second = np.nonzero(np.triu(words[batch, :, None] == words[batch, None], k=2))
    repeats = plait.Table(skip.values, chain.variables[item, first], chain.variables[item, second])
    sources = [(scorer, chain), (transition, chain, "transition"), (skip, repeats)]
    return plait.FactorGraph(chain, repeats), chain, sources


def lesson(batch):
    graph, chain, sources = model(batch)
    return plait.Lesson(graph, graph.observe(chain, tags[batch]), sources)


plait.learn([emission, transition, skip], lesson, 300, plait.belief_propagation, plait.Training(epochs=10))
graph, chain, _ = model(np.arange(300, 400))
for infer in (plait.mean_field, plait.belief_propagation, plait.exact):
    accuracy = (infer(graph).decode(chain)[:, 9] == tags[300:, 9]).mean()
    print(f"{infer.__name__}: {accuracy:.0%} of second mentions are right, where a plain chain would get half")

"""Names in a sentence and in its translation: two chains, tied wherever two words are aligned."""

import numpy as np

import plait

rng, names = np.random.default_rng(0), np.arange(400) % 4 == 0  # which of 400 word types are names
source, links = rng.integers(400, size=(600, 8)), np.argsort(rng.random((600, 8)), axis=1)
aligned = np.arange(600)[:, None], links  # target word j translates source word links[j]
target = rng.integers(50, size=(600, 8))  # which says nothing of names by itself
words, tags = (source, target), (names[source], names[source][aligned])

emissions = [plait.Weights(np.zeros((400, 2))), plait.Weights(np.zeros((50, 2)))]
transition, agreement = plait.Weights(np.zeros((2, 2))), plait.Weights(np.zeros((2, 2)))


def model(batch):
    scorers = [weights.select(side[batch, :, None]) for weights, side in zip(emissions, words)]
    chains = [plait.Chain(scorer.scores, transition.values) for scorer in scorers]
    linked = chains[0].variables[np.arange(len(batch))[:, None], links[batch]]
    tie = plait.Table(agreement.values, linked, chains[1].variables)
    sources = [*zip(scorers, chains), *((transition, chain, "transition") for chain in chains), (agreement, tie)]
    return plait.FactorGraph(*chains, tie), chains, sources


def lesson(batch):
    graph, chains, sources = model(batch)
    return plait.Lesson(graph, graph.observe(chains[0], tags[0][batch]).observe(chains[1], tags[1][batch]), sources)


plait.learn([*emissions, transition, agreement], lesson, 500, plait.belief_propagation, plait.Training(epochs=8))
graph, chains, _ = model(np.arange(500, 600))
accuracy = (plait.belief_propagation(graph).decode(chains[1]) == tags[1][500:]).mean()
print(f"{accuracy:.1%} of unseen target words are tagged right, where no name at all would get 75%")

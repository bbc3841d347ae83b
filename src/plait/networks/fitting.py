"""Maximum likelihood for a network's tables. All samples share one model, so its expected counts are found once."""

from collections.abc import Sequence

import numpy as np

from plait.graph.factor_graph import FactorGraph
from plait.inference.observed import point_mass
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Inference, Loss
from plait.learning.settings import Training
from plait.learning.weights import Weights
from plait.learning.whole_passes import minimise
from plait.networks.layout import Layout


def fit_tables(
    layout: Layout,
    scores: Sequence[Floats],
    owners: Sequence[int],
    samples: Ints,
    l2: float,
    inference: Inference,
    max_iterations: int,
) -> list[Floats]:
    """New scores. Table i has the weights of table `owners[i]`, and `samples` has -1 for what is unobserved."""
    if not len(samples):
        raise ValueError("there are no samples to learn from")
    distinct, firsts, repeats = np.unique(samples, axis=0, return_index=True, return_counts=True)
    weights = {each: Weights(np.where(scores[each] > -np.inf, scores[each], 0.0).reshape(1, -1)) for each in owners}
    if not weights:
        return []
    if (samples < 0).all(axis=0).any():
        # A hidden variable's states are interchangeable, so equal tables would be a saddle point.
        rng = np.random.default_rng(0)
        for each in weights.values():
            each.values += rng.normal(scale=0.1, size=each.values.shape)

    def present_scores() -> list[Floats]:
        pairs = zip(scores, owners)
        return [np.where(old > -np.inf, weights[owner].values.reshape(old.shape), -np.inf) for old, owner in pairs]

    def term(states: Ints, signed_repeats: Floats) -> Loss:
        blocks, tables = layout.build(present_scores(), len(states))
        graph = layout.observe(FactorGraph(*blocks.values(), *tables), blocks, states)
        q = point_mass(graph) or inference(graph)
        if (q.log_partition == -np.inf).any():
            raise ValueError(f"a zero in the tables rules out sample {firsts[q.log_partition.argmin()]}")
        counts = layout.counts(blocks, tables, q, signed_repeats)
        gradients = [(weights[owners[table]].whole(), np.reshape(each, (1, -1))) for table, each in counts.items()]
        return Loss(float(q.log_partition @ signed_repeats), gradients)

    def loss_of(_: Ints) -> Loss:
        observed = term(distinct, -repeats.astype(np.float64))
        expected = term(np.full((1, samples.shape[1]), -1), np.array([float(len(samples))]))
        return Loss(observed.value + expected.value, observed.gradients + expected.gradients)

    training = Training("lbfgs", epochs=max_iterations, l2=l2)
    minimise(list(weights.values()), loss_of, [np.arange(len(distinct))], training, lambda *_: False)
    return present_scores()

"""Maximum likelihood for a network's tables. All samples share one model, so its expected counts are found once."""

import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from plait.errors import InputWarning
from plait.graph.factor_graph import FactorGraph
from plait.inference.exact import exact
from plait.inference.observed import point_mass
from plait.inference.settings import TooLarge
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Inference, Loss
from plait.learning.settings import Training
from plait.learning.weights import Weights
from plait.learning.whole_passes import lbfgs_iterations
from plait.networks.block_index import BlockIndex

# Gaps in frequency that call for a warning: by the fit's own inference, and in truth if that is approximate.
_UNFINISHED, _MISLED = 0.01, 0.1
_cheaply_exact = partial(exact, memory_limit=2**22)


def fit_tables(
    index: BlockIndex,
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
    weights = {owner: Weights(np.where(scores[owner] > -np.inf, scores[owner], 0.0).reshape(1, -1)) for owner in owners}
    if not weights:
        return []
    if (samples < 0).all(axis=0).any():
        # A hidden variable's states are interchangeable, so equal tables would be a saddle point.
        rng = np.random.default_rng(0)
        for shared in weights.values():
            shared.values += rng.normal(scale=0.1, size=shared.values.shape)

    def present_scores() -> list[Floats]:
        pairs = zip(scores, owners)
        return [np.where(old > -np.inf, weights[owner].values.reshape(old.shape), -np.inf) for old, owner in pairs]

    def term(states: Ints, signed_repeats: Floats, infer: Inference) -> Loss:
        blocks, tables = index.build(present_scores(), len(states))
        graph = index.observe(FactorGraph(*blocks.values(), *tables), blocks, states)
        q = point_mass(graph) or infer(graph)
        if (q.log_partition == -np.inf).any():
            raise ValueError(f"a zero in the tables rules out sample {firsts[q.log_partition.argmin()]}")
        counts = index.counts(blocks, tables, q, signed_repeats)
        gradients = [(weights[owners[table]].whole(), np.reshape(count, (1, -1))) for table, count in counts.items()]
        return Loss(float(q.log_partition @ signed_repeats), gradients)

    def loss_under(infer: Inference) -> Loss:
        expected = term(np.full((1, samples.shape[1]), -1), np.array([float(len(samples))]), infer)
        observed = term(distinct, -repeats.astype(np.float64), infer)
        return Loss(observed.value + expected.value, observed.gradients + expected.gradients)

    def mismatch(loss: Loss) -> float:
        """The largest gap between a frequency in the model and in the samples that the prior does not explain."""
        slopes = {shared: l2 * shared.values for shared in weights.values()}
        for linear, upstream in loss.gradients:
            slopes[linear.weights] += upstream
        uses = Counter(owners)
        return max(np.abs(slopes[shared]).max() / (len(samples) * uses[owner]) for owner, shared in weights.items())

    def fault() -> str:
        """L-BFGS also stops where no step gains, and an estimate of the likelihood may peak far from the true one."""
        loss = loss_under(inference)
        if loss.value < -_UNFINISHED * len(samples):
            return "its estimate of log Z is so low that the samples have probabilities above 1; try another inference"
        if (gap := mismatch(loss)) > _UNFINISHED:
            return f"a frequency is still {gap:.2f} from the samples'; raise max_iterations or try another inference"
        with suppress(TooLarge):
            if inference is not exact and (gap := mismatch(loss_under(_cheaply_exact))) > _MISLED:
                return f"a true frequency is {gap:.2f} from the samples'; use inference=plait.exact"
        return ""

    training = Training("lbfgs", epochs=max_iterations, l2=l2)
    list(lbfgs_iterations(list(weights.values()), [lambda: loss_under(inference)], training))
    if cause := fault():
        warnings.warn(f"the fit failed: {cause}", InputWarning, stacklevel=3)
    return present_scores()

"""A chain's answers under the constraints. Those that would obey them anyway are left as they are."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from plait.data.doc import Doc
from plait.errors import warn
from plait.factors.chain import Chain
from plait.inference.constrained.product import Limits, risks
from plait.inference.constrained.segmentation import TOLERANCE, ConstrainedChains
from plait.kernels import Floats, Ints
from plait.tasks.base.batch import TaskBatch
from plait.tasks.labeller.beliefs import ChainBeliefs
from plait.tasks.labeller.fields import MISSING, FieldConstraints
from plait.tasks.labeller.tagset import Tagset

# A list of the best answers reaches far into the unlikely.
FOR_LISTS = 1e-12
# The weight of a row that hardly changes the mixture.
_UNLIKELY = 0.01


class Revision(NamedTuple):
    """For some `items` of a batch: what is now believed of them, and their states."""

    items: Ints
    beliefs: ChainBeliefs
    states: Ints


def revised(
    constraints: FieldConstraints, tagset: Tagset, beliefs: ChainBeliefs, states: Ints, batch: TaskBatch, is_rated: bool
) -> Revision | None:
    """The likeliest row of the mixture gives the answer.

    With hard constraints, each row is weighed anew by how much of it they keep. Found ones alone leave the weights:
    they would count against an intent for every doubt about its slots.
    """
    owners, chain = beliefs.owners, beliefs.chain
    is_list = batch.options.n_best > (0 if constraints.stated else 1)
    intents: Sequence[str | None] = beliefs.intents or [None] * len(owners)
    is_open = _risks(constraints, tagset, beliefs, states, is_rated) > (-1 if is_list else TOLERANCE)
    if not is_open.any():
        return None
    least = 0.0 if constraints.stated or is_list else min(_UNLIKELY, 0.5 / np.bincount(owners).max())
    if not len(rows := np.flatnonzero(is_open[owners] & (chain.lengths > 0) & (beliefs.weights > least))):
        return None
    docs = batch.docs
    limits = [
        constraints.limits(tagset.opened, constraints.is_usual(docs[owners[r]].text), intents[r]) for r in rows.tolist()
    ]
    chains = ConstrainedChains(chain, rows, limits, FOR_LISTS if is_list else TOLERANCE)
    items, numbers = np.unique(owners[rows], return_inverse=True)
    logs, answers = (
        np.log(beliefs.weights[rows]) + [row.log_kept if constraints.stated else 0 for row in chains.rows],
        [],
    )
    for number, item in enumerate(items):
        best = (of_item := np.flatnonzero(numbers == number))[logs[of_item].argmax()]
        require_feasible(logs[best], docs[item])
        # As without constraints, slots have the least risk, and a tagger's tags are the likeliest.
        gains = chains.rows[best].marginals if beliefs.intents else None
        answers.append(chains.states(best, chains.rows[best].best(gains)))
        check_room(answers[-1][: chains.lengths[best]], limits[best], docs[item])
        logs[of_item] -= np.logaddexp.reduce(logs[of_item])
    names = [beliefs.intents[row] for row in rows.tolist()] if beliefs.intents else ()
    weights = np.exp(logs).clip(np.finfo(np.float64).tiny)
    now = ChainBeliefs(cast(Chain, chains), numbers, weights, beliefs.calibration, beliefs.novelty[items], names)
    return Revision(items, now, np.array(answers))


def _risks(
    constraints: FieldConstraints, tagset: Tagset, beliefs: ChainBeliefs, states: Ints, is_rated: bool
) -> Floats:
    """For each item: 1 or more if its `states` break a constraint, and if it `is_rated` a bound on all that do."""
    owners, weights = beliefs.owners, beliefs.weights
    answers = (states[:, :, None, None] == np.arange(len(tagset))).astype(np.float64)
    by_intent, total = defaultdict[str | None, list[int]](list), np.zeros(len(states))
    for row, name in enumerate(beliefs.intents):
        by_intent[name].append(row)
    is_likeliest = weights == np.maximum.reduceat(weights, owners.searchsorted(np.arange(len(states))))[owners]
    for intent, listed in by_intent.items() or [(None, range(len(owners)))]:
        rows, limits = np.array(listed), constraints.limits(tagset.opened, True, intent)
        of_rows = np.where(is_likeliest[rows], risks(answers, owners[rows], limits), 0.0)
        if is_rated:
            of_rows += weights[rows] * risks(beliefs.chain._sums[1][:, :, None], rows, limits)
        total[owners[rows]] += of_rows
    return total


def require_feasible(log_z: float, doc: Doc) -> None:
    if log_z == -np.inf:
        raise doc.location.fault("the labels to keep break a hard constraint of the model")


def check_room(labels: Ints, limits: Limits, doc: Doc) -> None:
    if (is_needed := limits.missing == MISSING).any():
        counts = np.bincount(limits.fields[labels] + 1, minlength=len(limits.least) + 1)[1:]
        if (counts < limits.least)[is_needed].any():
            warn(doc.location.fault("this text has no room for all of the fields that must occur"))

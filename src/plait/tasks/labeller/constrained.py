"""A chain's answers under the constraints. Those that would obey them anyway are left as they are."""

import math
import sys
from collections import defaultdict
from typing import NamedTuple, cast

import numpy as np

from plait.data.doc import Doc
from plait.errors import warn
from plait.factors.chain import Chain
from plait.inference.constrained.product import Limits, add_mixture_risks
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
_NO_MARGINALS = np.empty((0, 0, 0))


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
    risks, limit = _risks(constraints, tagset, beliefs, states, is_rated), -1 if is_list else TOLERANCE
    if max(risks.tolist()) <= limit:
        return None
    least = 0.0 if constraints.stated or is_list else min(_UNLIKELY, 0.5 / max(np.bincount(owners).tolist()))
    rows = ((risks > limit)[owners] & (chain.lengths > 0) & (beliefs.weights > least)).nonzero()[0]
    if not len(rows):
        return None
    docs, names = batch.docs, [beliefs.intents[row] for row in rows.tolist()] if beliefs.intents else ()
    by_item = defaultdict(list)
    for place, item in enumerate(owners[rows].tolist()):
        by_item[item].append(place)
    limits = [
        constraints.limits(tagset.opened, constraints.is_usual(docs[item].text), names[place] if names else None)
        for item, places in by_item.items()
        for place in places
    ]
    chains, weights = ConstrainedChains(chain, rows, limits, FOR_LISTS if is_list else TOLERANCE), beliefs.weights[rows]
    logs = [math.log(w) + (row.log_kept if constraints.stated else 0) for w, row in zip(weights.tolist(), chains.rows)]
    numbers, answers = np.empty_like(rows), np.empty((len(by_item), states.shape[1]), dtype=states.dtype)
    for number, (item, places) in enumerate(by_item.items()):
        best = max(places, key=logs.__getitem__)
        require_feasible(logs[best], docs[item])
        # As without constraints, slots have the least risk, and a tagger's tags are the likeliest.
        answers[number] = chains.states(best, chains.rows[best].best(chains.rows[best].marginals if names else None))
        if constraints.stated:
            check_room(answers[number, : chains.lengths[best]], limits[best], docs[item])
        total = sum(math.exp(logs[place] - logs[best]) for place in places)
        for place in places:
            numbers[place], weights[place] = number, max(math.exp(logs[place] - logs[best]) / total, sys.float_info.min)
    items = np.array(list(by_item))
    now = ChainBeliefs(cast(Chain, chains), numbers, weights, beliefs.calibration, beliefs.novelty[items], names)
    return Revision(items, now, answers)


def _risks(
    constraints: FieldConstraints, tagset: Tagset, beliefs: ChainBeliefs, states: Ints, is_rated: bool
) -> Floats:
    """For each item: 1 or more if its `states` break a constraint, and if it `is_rated` a bound on all that do."""
    mixture = beliefs.owners, beliefs.weights, beliefs.chain._sums[1] if is_rated else _NO_MARGINALS
    by_intent, totals = defaultdict(list), np.zeros(len(states))
    for row, name in enumerate(beliefs.intents or [None] * len(beliefs.owners)):
        by_intent[name].append(row)
    for intent, rows in by_intent.items():
        limits = constraints.limits(tagset.opened, True, intent)
        add_mixture_risks(*mixture, np.array(rows), states, tagset.continued, limits, totals)
    return totals


def require_feasible(log_z: float, doc: Doc) -> None:
    if log_z == -np.inf:
        raise doc.location.fault("the labels to keep break a hard constraint of the model")


def check_room(labels: Ints, limits: Limits, doc: Doc) -> None:
    if (is_needed := limits.missing == MISSING).any():
        counts = np.bincount(limits.fields[labels] + 1, minlength=len(limits.least) + 1)[1:]
        if (counts < limits.least)[is_needed].any():
            warn(doc.location.fault("this text has no room for all of the fields that must occur"))

"""Why each word of a sentence has its head and its relation."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.data.doc import Doc
from plait.features.scorer import Reasons
from plait.kernels import Floats
from plait.tasks.base.explanation import explained
from plait.tasks.calibration import Platt, rounded
from plait.tasks.parser.sentences import ROOT, Sentences
from plait.tasks.parser.sparse import SparseScorer

# Stands for the marginal of an answer that was pruned.
PRUNED = 1e-9


def in_context(
    labels: Sequence[str], chosen: int, marginals: Floats, reasons: Reasons, context: str, calibration: Platt
) -> dict[str, Any]:
    """`explained`, with one more reason: all of the log odds that the features leave is due to the `context`."""
    (names, added), logs = reasons, np.log(np.maximum(marginals, PRUNED))
    names = [name.replace(ROOT, "<root>") for name in names]
    everything = [*names, context], np.vstack([added, logs - added.sum(axis=0)])
    explanation = explained(labels, chosen, marginals, everything)
    if (of_rival := marginals[list(labels).index(explanation["rival"])]) <= PRUNED:
        # Inference never weighed this rival, so the context has no say.
        explanation = explained(labels, chosen, marginals, (names, added))
    shares = calibration.ranking([marginals[chosen], of_rival])
    return explanation | {"probability": rounded(shares[0]), "rival_probability": rounded(shares[1])}


def explained_arcs(
    doc: Doc, scorer: SparseScorer, sentence: Sentences, marginals: Floats, calibration: Platt
) -> list[list[dict[str, Any]]]:
    """For each word of a parsed doc, its head and its relation. `marginals` are (n + 1, n + 1)."""
    heads, labels = np.array([-1, *doc.heads]), list(scorer.labeller.heads[0].labels)
    places = ["the root", *(f"{form} ({number})" for number, form in enumerate(doc.forms, 1))]
    by_word = []
    for word, (names, added) in enumerate(scorer.relation_reasons(sentence, heads[None]), 1):
        others = [head for head in np.argsort(-marginals[:, word], kind="stable") if head not in (word, heads[word])]
        rivals = [heads[word], *others[:1]]
        weights = defaultdict[str, Any](lambda: np.zeros(2))
        for column, head in enumerate(rivals):
            for name, [weight] in zip(*scorer.arc_reasons(sentence, head, word)):
                weights[name][column] += weight
        reasons = list(weights), np.array(list(weights.values()))[:, : len(rivals)]
        choices = [places[head] for head in rivals], 0, marginals[rivals, word]
        decisions = {"HEAD": in_context(*choices, reasons, "the rest of the tree", calibration)}
        if (relation := doc.column("deprel")[word - 1]) in labels:
            shares = np.exp(added.sum(axis=0) - np.logaddexp.reduce(added.sum(axis=0)))
            spelled = [name.replace(ROOT, "<root>") for name in names]
            decisions["DEPREL"] = explained(labels, labels.index(relation), shares, (spelled, added))
        by_word.append([{"word": doc.forms[word - 1], "target": target, **why} for target, why in decisions.items()])
    return by_word

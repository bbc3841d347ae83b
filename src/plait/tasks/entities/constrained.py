"""A text's entities under the constraints, which join its sentences."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.data.doc import Doc, Predicted
from plait.data.spans import AnnotatedSpan
from plait.factors.table import Table
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Variables
from plait.inference.constrained.product import risks
from plait.inference.constrained.segmentation import TOLERANCE, Constrained, Lattice
from plait.inference.exact import exact
from plait.kernels import Floats, Ints
from plait.tasks.base.batch import TaskBatch
from plait.tasks.base.options import Options
from plait.tasks.entities.answers import LEAST_MARGINAL, Candidates
from plait.tasks.entities.structures import SpanGraph
from plait.tasks.labeller.constrained import FOR_LISTS, check_room, require_feasible
from plait.tasks.labeller.fields import FieldConstraints


class Beliefs(NamedTuple):
    """What is kept of a sentence until its text is whole.

    Attributes:
        first_layer: how many of its candidates are not of further layers.
        lattice: if a constraint on the fields may apply.
        by_label: for each candidate's offsets, the marginals of all labels, if names keep their types.
    """

    doc: Doc
    offsets: Sequence[tuple[int, int]]
    first_layer: int
    lattice: Lattice | None
    by_label: dict[tuple[int, int], Floats]


def keep_beliefs(
    constraints: FieldConstraints, batch: TaskBatch, graph: SpanGraph, marginals: Floats, size: int
) -> None:
    """For a model with `size` labels, O included."""
    for row, (item, doc) in enumerate(zip(batch.items.tolist(), batch.docs)):
        offsets, lattice, by_label = batch.encoded.offsets_of(item), None, dict[tuple[int, int], Floats]()
        if constraints.has_hard or (constraints.found and constraints.is_usual(doc.text)):
            lattice = Lattice(
                graph.spans.scores[row, : len(offsets)], marginals[row, : len(offsets)], graph.label_numbers
            )
        if constraints.other_type and doc.spans:
            for first, more in np.argwhere((marginals[row, :, :, 1:] > LEAST_MARGINAL).any(axis=2)).tolist():
                by_label[offsets[first][0], offsets[first + more][1]] = shares = np.zeros(size)
                shares[graph.label_numbers] = marginals[row, first, more]
        batch.encoded.spans[item] = Beliefs(doc, offsets, len(doc.spans), lattice, by_label)


def constrained(model: Any, sentences: list[Candidates], options: Options) -> list[Candidates]:
    """One text's candidates. If the constraints bear on them, there is one whole answer in their place."""
    constraints, beliefs = model.field_constraints, [sentence.beliefs for sentence in sentences]
    if not sentences or beliefs[0] is None or not any(part.offsets for part in beliefs):
        return sentences
    doc, opened, lattices = beliefs[0].doc, [None, *map("+".join, model.labels)], [part.lattice for part in beliefs]
    is_usual = constraints.is_usual(doc.text, len(sentences))
    limits = constraints.limits(opened, is_usual)
    is_needed = constraints.has_hard or (lattices[0] is not None and is_usual)
    if is_needed and not (constraints.has_hard or options.n_best or lattices[1:]):
        within = limits._replace(fields=limits.fields[lattices[0].labels])
        is_needed = risks(lattices[0].marginals[None], np.zeros(1, np.int64), within)[0] > TOLERANCE
    if not is_needed:
        return _with_names_agreeing(model, sentences) if constraints.other_type else sentences

    transition = np.asarray(model.transitions[0].values, dtype=np.float64)
    joined = Constrained(lattices, transition, limits, FOR_LISTS if options.n_best else TOLERANCE)
    require_feasible(joined.log_kept, doc)
    starts, ends, labels = joined.segments[:3]
    offsets = [word for part in beliefs for word in part.offsets]
    novelty = sum(sentence.novelty * len(part.offsets) for sentence, part in zip(sentences, beliefs)) / len(offsets)
    shares = model.calibrations["spans"](joined.marginals, novelty)
    threshold = model.threshold if options.threshold is None else options.threshold
    answer = joined.best(np.where(labels > 0, shares - threshold, 0.0))
    check_room(labels[answer], limits, doc)

    def spans(segments: Ints, of_segments: Floats | None = None) -> list[AnnotatedSpan]:
        rated = itertools.repeat(None) if of_segments is None else of_segments[segments].tolist()
        return [
            AnnotatedSpan(offsets[start][0], offsets[end - 1][1], opened[label], probability=share)
            for start, end, label, share in zip(
                *(column[segments].tolist() for column in (starts, ends, labels)), rated
            )
            if label
        ]

    found = spans(answer, shares)
    if options.threshold is not None:
        needed = {rule.type for rule in constraints.stated if rule.kind == "at_least"}
        found = [span for span in found if (span.probability or 0.0) > threshold or span.type in needed]
    further = [span for part, of_part in zip(sentences, beliefs) for span in part.spans[of_part.first_layer :]]
    for span in sorted(further, key=lambda span: -(span.probability or 0.0)):
        types = [other.type for other in sorted([*found, span])]
        is_barred = any(rule.kind != "at_least" and rule.is_broken_by(types, None) for rule in constraints.stated)
        found += [] if is_barred or (span.probability or 0.0) <= threshold else [span]
    doubtful = shares[(labels > 0) & (joined.marginals > LEAST_MARGINAL)]
    ranked = itertools.islice(joined.ranked(), options.n_best)
    readings = [{"probability": np.exp(score), "spans": spans(segments)} for segments, score in ranked]
    return [
        Candidates(found, Predicted(np.maximum(doubtful, 1 - doubtful).tolist(), None, readings), novelty, None, True)
    ]


def _with_names_agreeing(model: Any, sentences: list[Candidates]) -> list[Candidates]:
    """A name has a type of its own, and each of its mentions pays for having another. That is a tree for each name.

    Only the types change: a mention is as likely to be some entity as it was.
    """
    mentions = defaultdict[str, list[tuple[Any, int, Floats]]](list)
    for sentence in sentences:
        for place, (start, end, _) in enumerate(sentence.spans[: sentence.beliefs.first_layer]):
            name = sentence.beliefs.doc.text[start:end].casefold()
            mentions[name].append((sentence, place, sentence.beliefs.by_label[start, end]))
    groups = [group for group in mentions.values() if len(group) > 1]
    # Names of a like frequency share a batch, so that one very common name pads no others.
    for _, alike in itertools.groupby(sorted(groups, key=len), lambda group: len(group).bit_length()):
        batch, size = list(alike), len(model.labels)
        is_live = np.arange(len(batch[-1])) < np.array(list(map(len, batch)))[:, None]
        shares = np.ones((*is_live.shape, 1 + size))
        shares[is_live] = [by_label for group in batch for _, _, by_label in group]
        shares[..., 0] = 1 - shares[..., 1:].sum(axis=2)
        labels, types = Variables(np.log(shares.clip(1e-12)), is_live), Variables(np.zeros((len(batch), 1, size)))
        agreement = np.pad(model.field_constraints.other_type * (1 - np.eye(size)), [(0, 0), (1, 0)])
        marginals = exact(FactorGraph(Table(agreement, types, labels))).marginals(labels)[is_live][:, 1:]
        marginals *= (1 - shares[is_live][:, :1]) / marginals.sum(axis=1, keepdims=True)
        for (sentence, place, _), row in zip(itertools.chain(*batch), marginals):
            share = float(model.calibrations["spans"](row.max(), sentence.novelty))
            (start, end, _), [kind] = sentence.spans[place], model.labels[row.argmax()]
            sentence.spans[place] = AnnotatedSpan(start, end, kind, probability=share)
    return sentences

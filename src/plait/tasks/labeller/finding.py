"""Constraints from the rules file, checked against the training texts; and those that these texts bear out.

A found constraint's weight is the log of the smoothed share of texts that break it, among those that could.
"""

import graphlib
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from plait.data.doc import Doc
from plait.data.location import SourceLocation
from plait.errors import warn
from plait.features.rules import Rules
from plait.features.words import Words
from plait.kernels import Bools, Ints, kernel
from plait.tasks.base.words import EncodedWords
from plait.tasks.labeller.fields import Constraint, FieldConstraints, is_word, joined_words

# Fewer texts bear nothing out, and a constraint needs so many that could have broken it.
_FEWEST_TEXTS, _FEWEST_CHANCES = 20, 6
# The share of those that may break it. For a stated one, so many are taken for slips of the annotator.
_MOST_BROKEN, _MOST_SLIPS = 0.05, 0.02
# A rare type repeats about as often as all do, with the weight of this many texts.
_POOLED = 10
# A span out of place breaks several orders at once.
_SHARE_OF_ORDER = 0.5
# Where words may be outside all spans, a full weight loses more right spans than it removes wrong ones.
_SHARE_IN_PROSE = 0.5


class Record(NamedTuple):
    """A training text whose labels are all known, with its spans' types in order."""

    doc: Doc
    types: list[str]
    intent: str | None
    sentences: int
    outside: list[str]  # the words in no span


def records_of(
    docs: Sequence[Doc],
    opens_text: Bools,
    words: Words,
    states: Ints,
    opened: Sequence[str | None],
    intents: Collection[str],
) -> list[Record]:
    """`states` has each word's, or -1. Texts whose labels are partial, or only likely, are left out."""
    firsts = np.flatnonzero(opens_text)
    bounds = np.append(words.starts, len(states))[np.append(firsts, len(opens_text))].tolist()
    sentences, numbers, forms = np.diff(firsts, append=len(opens_text)).tolist(), states.tolist(), words.inputs[0]
    records = []
    for doc, count, (start, end) in zip(docs, sentences, itertools.pairwise(bounds)):
        if start < end and -1 not in (of_text := numbers[start:end]) and not doc.posterior:
            types = [kind for state in of_text if (kind := opened[state]) is not None]
            intent = doc.intent if doc.intent in intents else None
            records.append(
                Record(doc, types, intent, count, [form for form, state in zip(forms[start:end], of_text) if not state])
            )
    return records


def stated_in(rules: Rules, types: Collection[str], intents: Collection[str]) -> dict[Constraint, SourceLocation]:
    """Raises InputError if they name what the model lacks, or contradict each other."""
    stated: dict[Constraint, SourceLocation] = {}
    for name, rule in rules.items():
        listed = [Constraint("before", name, others=(later,)) for later in rule.before]
        listed += [Constraint("before", earlier, others=(name,)) for earlier in rule.after]
        listed += [Constraint("at_most", name, rule.at_most)] if rule.at_most is not None else []
        listed += [Constraint("at_least", name, rule.at_least)] if rule.at_least else []
        listed += [Constraint("intents", name, others=tuple(rule.intents))] if rule.intents else []
        if listed and (unknown := {name, *rule.before, *rule.after}.difference(types)):
            raise rule.location.fault(f"no span of training has the type {min(unknown)}; they have {_some(types)}")
        if unknown := set(rule.intents).difference(intents):
            known = f"they have {_some(intents)}" if intents else "only an intent model has intents"
            raise rule.location.fault(f"no text of training has the intent {min(unknown)}; {known}")
        if rule.at_most is not None and (rule.at_least or 0) > rule.at_most:
            raise rule.location.fault(f"{name} cannot occur at least {rule.at_least} and at most {rule.at_most} times")
        stated |= dict.fromkeys(listed, rule.location)
    order = graphlib.TopologicalSorter[str]()
    for constraint in (constraint for constraint in stated if constraint.kind == "before"):
        order.add(constraint.others[0], constraint.type)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        location = stated[Constraint("before", cycle[0], others=(cycle[1],))]
        raise location.fault(f"these contradict each other: {' before '.join(cycle)}") from None
    return stated


def _some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:12]) + (", …" if len(names) > 12 else "")


def check_against(stated: dict[Constraint, SourceLocation], records: Sequence[Record]) -> None:
    """An error if the texts contradict a constraint, and a warning if only a few do."""
    constraints, breaking = FieldConstraints(list(stated)), defaultdict[Constraint, list[Doc]](list)
    for doc, types, intent, _, _ in records if stated else ():
        for rule in constraints.hard(intent):
            if rule.is_broken_by(types, intent):
                breaking[rule].append(doc)
    for rule, docs in sorted(breaking.items(), key=lambda entry: -len(entry[1])):
        source = f" ({stated[rule]})" if str(stated[rule]) else ""
        count = f"{len(docs):,} of {len(records):,} training texts"
        fault = docs[0].location.fault(f'the constraint "{rule}"{source} is broken by {count}, first by this one')
        if len(docs) > _MOST_SLIPS * len(records):
            raise fault
        warn(fault)


def found_in(records: Sequence[Record]) -> FieldConstraints:
    covers = _covered(records)
    if len(records) < _FEWEST_TEXTS:
        return FieldConstraints(covers=covers)
    found = [
        *_counts(records, covers != "nothing"),
        *_orders(records),
        *_intents([record for record in records if record.intent]),
    ]
    if covers == "nothing":
        found = [rule._replace(weight=round(_SHARE_IN_PROSE * (rule.weight or 0.0), 2)) for rule in found]
    sentences, longest = max(record.sentences for record in records), max(len(record.doc.text) for record in records)
    return FieldConstraints([], sorted(found), covers, most_sentences=sentences, most_characters=2 * longest)


def still_holding(earlier: FieldConstraints, records: Sequence[Record]) -> FieldConstraints:
    """A few more texts can find no constraint, but they can speak against one."""

    def holds(rule: Constraint) -> bool:
        broken = sum(rule.is_broken_by(record.types, record.intent) for record in records)
        return broken <= _MOST_BROKEN * sum(rule.kind == "at_least" or rule.type in record.types for record in records)

    outside = [form for record in records for form in record.outside if earlier.covers == "tokens" or is_word(form)]
    return replace(earlier, found=list(filter(holds, earlier.found)), covers="nothing" if outside else earlier.covers)


def _covered(records: Sequence[Record]) -> Literal["nothing", "words", "tokens"]:
    """Texts that are each one span are a list of names, and say nothing of what lies between them."""
    has_fields = sum(len(record.types) for record in records) > len(records)
    if not has_fields or any(is_word(form) for record in records for form in record.outside):
        return "nothing"
    return "words" if any(record.outside for record in records) else "tokens"


def _weight(broken: float, chances: float, share: float = 1.0) -> float:
    """0 if the constraint is not borne out."""
    if chances < _FEWEST_CHANCES or broken > _MOST_BROKEN * chances:
        return 0.0
    return round(share * math.log((broken + 0.5) / (chances + 1)), 2)


def _counts(records: Sequence[Record], are_forms: bool) -> Iterator[Constraint]:
    """Only in a text that is all fields must one occur, or rule out another: any other text may be about anything."""
    counts = [entry for record in records for entry in Counter(record.types).items()]
    having, repeating = Counter(kind for kind, _ in counts), Counter(kind for kind, count in counts if count > 1)
    pooled = _POOLED * repeating.total() / max(having.total(), 1)
    for kind, count in having.items():
        if weight := _weight(repeating[kind] + pooled, count + _POOLED):
            yield Constraint("at_most", kind, weight=weight)
        if are_forms and (weight := _weight(len(records) - count, len(records))):
            yield Constraint("at_least", kind, weight=weight)
    pairs = (itertools.combinations(sorted(set(record.types)), 2) for record in records if are_forms)
    together = Counter(itertools.chain.from_iterable(pairs))
    for first, second in itertools.combinations(sorted(having), 2) if are_forms else ():
        if weight := _weight(together[first, second], having[first] * having[second] / len(records)):
            yield Constraint("without", first, others=(second,), weight=weight)


def _orders(records: Sequence[Record]) -> Iterator[Constraint]:
    kinds = {kind: number for number, kind in enumerate({kind for record in records for kind in record.types})}
    both, late = np.zeros((2, len(kinds), len(kinds)), dtype=np.int64)
    spans = np.array([kinds[kind] for record in records for kind in record.types], dtype=np.int64)
    _count_orders(spans, np.array([len(record.types) for record in records]), both, late)
    for (earlier, later), (a, b) in zip(itertools.permutations(kinds, 2), itertools.permutations(kinds.values(), 2)):
        if both[a, b] and (weight := _weight(int(late[a, b]), int(both[a, b]), _SHARE_OF_ORDER)):
            yield Constraint("before", earlier, others=(later,), weight=weight)


@kernel
def _count_orders(spans: Ints, sizes: Ints, both: Ints, late: Ints) -> None:
    """For each two types: how many texts have both, and in how many the first comes after the second."""
    first, last, present = np.full(len(both), -1), np.full(len(both), -1), np.empty(len(both), dtype=np.int64)
    end = 0
    for size in sizes:
        start, end, count = end, end + size, 0
        for place in range(start, end):
            if last[spans[place]] < start:
                first[spans[place]], present[count], count = place, spans[place], count + 1
            last[spans[place]] = place
        for a in present[:count]:
            for b in present[:count]:
                both[a, b], late[a, b] = both[a, b] + 1, late[a, b] + (1 if first[b] < last[a] else 0)


def _intents(records: Sequence[Record]) -> Iterator[Constraint]:
    """An intent that lacks a slot speaks against it only if the two would often have met by chance."""
    sizes, by_type = Counter(record.intent or "" for record in records), defaultdict[str, Counter[str]](Counter)
    for record in records:
        for kind in set(record.types):
            by_type[kind][record.intent or ""] += 1
    for kind, seen in by_type.items():
        chances = {intent: seen.total() * size / len(records) for intent, size in sizes.items() if intent not in seen}
        barred = {intent: count for intent, count in chances.items() if count >= _FEWEST_CHANCES}
        if weight := _weight(0, sum(barred.values())):
            yield Constraint("intents", kind, others=tuple(sorted(sizes.keys() - barred)), weight=weight)


def spaces_weight(encoded: EncodedWords, begins: Bools) -> float:
    """Of a span that begins, or ends, at no white space. `begins` marks the words that follow a boundary."""
    is_joined = joined_words(encoded)
    return _weight(int(begins[: len(is_joined)][is_joined].sum()), int(is_joined.sum()))


def recurring_weight(docs: Sequence[Doc]) -> float:
    """Of a name that recurs in a text with another type than it first had."""
    again = differ = 0
    for doc in (doc for doc in docs if not doc.posterior):
        first: dict[str, tuple[int, str]] = {}
        for start, end, kind in doc.spans:
            place, earlier = first.setdefault(doc.text[start:end].casefold(), (start, kind))
            if place != start:
                again, differ = again + 1, differ + (1 if kind != earlier else 0)
    return _weight(differ, again) if again >= _FEWEST_TEXTS else 0.0

"""Features of parts that join several words, such as an arc or a span, written as templates like "h.tag d.word x.dir".

Each term is a role and an attribute. A role is filled by a word, or by a *code*: one number that packs a few small
facts about the part, such as its direction and length. All that a template asks of one role is hashed once for each
word or code. A feature is then the XOR of one entry for each role (tabulation hashing), and a part's features are a few
vector operations.
"""

import math
import zlib
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from plait.features.hashing import Hashes, mix
from plait.features.linear import HashedScorer
from plait.features.matrix import FeatureMatrix
from plait.features.words import Words
from plait.kernels import Floats, Ints, inline, kernel
from plait.kernels.compiler.memory import prefetch
from plait.learning.likelihood import Derived

# For each fact of a code, most significant first, how many values it has.
Code = Mapping[str, int]
# A row of entries for each word and code in each role, and then one of zeros; and where each of those starts.
_Entries = tuple[Ints, Ints]
_AHEAD = 512


@inline
def size_class(size: int) -> int:
    """One of 8: 0 or 1, 2, 3, 4, 5, 6 to 9, 10 to 19, and more."""
    return max(size - 1, 0) if size < 6 else 5 if size < 10 else 6 if size < 20 else 7


def attributes_in(texts: Sequence[str], roles: str) -> list[str]:
    return sorted({term[2:] for text in texts for term in text.split() if term[0] in roles})


class PartTemplates:
    """
    Args:
        word_roles: a letter for each role that a word fills.
        attributes: names the columns of the matrices of word attributes that it will be given.
        codes: the further roles.
    """

    def __init__(
        self, texts: Sequence[str], word_roles: str, attributes: Sequence[str], codes: Mapping[str, Code]
    ) -> None:
        self.texts = list(texts)
        if any(term[0] not in (*word_roles, *codes) for text in self.texts for term in text.split()):
            raise ValueError("a feature template has an unknown role")
        self._word_terms = [self._terms(role, list(attributes)) for role in word_roles]
        self._word_roles, self._codes = word_roles, codes
        self._code_sizes = [math.prod(code.values()) for code in codes.values()]
        self._code_entries = np.zeros((sum(self._code_sizes) + 1, len(self.texts)), dtype=np.uint32)
        for (role, code), entries in zip(codes.items(), np.split(self._code_entries, np.cumsum(self._code_sizes))):
            facts = np.indices(tuple(code.values()), dtype=np.uint64).reshape(len(code), -1)
            _hash_role(np.ascontiguousarray(facts.T), *self._terms(role, list(code)), entries)

    def _terms(self, role: str, names: list[str]) -> tuple[Ints, Hashes]:
        """The template and the column of each term. All first terms come first, so that none waits for the last."""
        terms = sorted(
            (place, template, names.index(name))
            for template, text in enumerate(self.texts)
            for place, name in enumerate(attributes_in([text], role))
        )
        seeds = np.array([zlib.crc32(f"{role} {text}".encode()) for text in self.texts], dtype=np.uint64)
        return np.array([term[1:] for term in terms], dtype=np.uint32).reshape(-1, 2), seeds

    def _entries(self, attributes: Hashes) -> _Entries:
        firsts = [*accumulate([*[len(attributes)] * len(self._word_roles), *self._code_sizes], initial=0)]
        table = np.empty((firsts[-1] + 1, len(self.texts)), dtype=np.uint32)
        for first, terms in zip(firsts, self._word_terms):
            _hash_role(attributes, *terms, table[first : first + len(attributes)])
        table[firsts[len(self._word_roles)] :] = self._code_entries
        return table, np.array(firsts)

    def scores(self, scorer: HashedScorer, attributes: Hashes, parts: Ints) -> Derived:
        """(P,), for parts of two to four roles: words, then codes. Only a gradient needs a table of their features."""
        assert 2 <= parts.shape[1] <= 4
        entries, sums = self._entries(attributes), np.empty(len(parts), dtype=np.float32)
        _sum_weights(*entries, parts := np.ascontiguousarray(parts), scorer.table.values, sums)
        return Derived(sums, lambda gradient: [(scorer.table.select(_rows(entries, parts, len(scorer))), gradient)])

    def features(
        self, attributes: Hashes, parts: Ints, size: int | None = None, words: Words | None = None
    ) -> FeatureMatrix:
        """For a `HashedScorer` of this `size`, or else for an index. With the `words` themselves, they have names."""
        rows = _rows(self._entries(attributes), np.ascontiguousarray(parts), size or 2**31)
        spell = None if words is None else lambda part, column: self.spelled(column, words, parts[part])
        return FeatureMatrix(rows if size else rows.astype(np.uint64) << np.uint64(33), None, spell)

    def spelled(self, column: int, words: Words, part: Ints) -> str:
        """A part's feature as text, such as "h.tag=VERB d.word[-1]=the x.dir=1"."""
        fillers, terms = dict(zip([*self._word_roles, *self._codes], part.tolist())), []
        for term in self.texts[column].split():
            role, name = term[0], term[2:]
            if code := self._codes.get(role):
                value = str(np.unravel_index(fillers[role], tuple(code.values()))[list(code).index(name)])
            else:
                name, _, offset = name.removesuffix("]").partition("[")
                value = words.spelled(name, fillers[role], int(offset or 0))
            terms.append(f"{term}={value}")
        return " ".join(terms)


def _rows(entries: _Entries, parts: Ints, size: int) -> Ints:
    """(P, templates) numbers below `size`, a power of 2."""
    rows = np.empty((len(parts), entries[0].shape[1]), dtype=np.uint32)
    _combine(*entries, parts, size, rows)
    return rows.view(np.int32)


@kernel
def _hash_role(attributes: Hashes, terms: Ints, seeds: Hashes, entries: Ints) -> None:
    starts, states = np.empty(len(seeds), dtype=np.uint64), np.empty(len(seeds), dtype=np.uint64)
    for template in range(len(seeds)):
        starts[template] = mix(seeds[template], seeds[template] << np.uint64(32))
    for row in range(len(attributes)):
        for template in range(len(seeds)):
            states[template] = starts[template]
        for term in range(len(terms)):
            states[terms[term, 0]] = mix(states[terms[term, 0]], attributes[row, terms[term, 1]])
        for template in range(len(seeds)):
            entries[row, template] = states[template] >> np.uint64(33)


@inline
def _four_fillers(firsts: Ints, parts: Ints, part: int, role: int) -> tuple[np.uint64, ...]:
    """The rows of entries for a part's roles from this one on. Any that it lacks get the zeros."""
    roles, zeros = parts.shape[1], firsts[-1]
    return (
        np.uint64(firsts[role] + parts[part, role]),
        np.uint64(firsts[role + 1] + parts[part, role + 1] if role + 1 < roles else zeros),
        np.uint64(firsts[role + 2] + parts[part, role + 2] if role + 2 < roles else zeros),
        np.uint64(firsts[role + 3] + parts[part, role + 3] if role + 3 < roles else zeros),
    )


@kernel
def _combine(entries: Ints, firsts: Ints, parts: Ints, size: int, rows: Ints) -> None:
    mask = np.uint32(size - 1)
    for part in range(len(parts)):
        for role in range(0, parts.shape[1], 4):
            a, b, c, d = _four_fillers(firsts, parts, part, role)
            for i in range(rows.shape[1]):
                more = (entries[a, i] ^ entries[b, i] ^ entries[c, i] ^ entries[d, i]) & mask
                rows[part, i] = rows[part, i] ^ more if role else more


@kernel
def _sum_weights(entries: Ints, firsts: Ints, parts: Ints, weights: Floats, sums: Floats) -> None:
    """Most weights come from main memory, so each is asked for some parts before it is added."""
    lead, mask = _AHEAD // entries.shape[1] + 1, np.uint32(len(weights) - 1)
    waiting, slot = np.zeros((lead, entries.shape[1]), dtype=np.uint32), 0
    for step in range(len(parts) + lead if len(parts) else 0):
        total, (a, b, c, d) = np.float32(0), _four_fillers(firsts, parts, min(step, len(parts) - 1), 0)
        for i in range(entries.shape[1]):
            total += weights[waiting[slot, i]]
            waiting[slot, i] = row = (entries[a, i] ^ entries[b, i] ^ entries[c, i] ^ entries[d, i]) & mask
            prefetch(weights, np.int64(row))
        if step >= lead:
            sums[step - lead] = total
        slot = slot + 1 if slot + 1 < lead else 0

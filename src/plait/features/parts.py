"""Features of parts that join several words, such as an arc or a span, written as templates like "h.tag d.word x.dir".

Each term is a role and an attribute. A role is filled by a word, or by a *code*: one number that packs a few small
facts about the part, such as its direction and length. All that a template asks of one role is hashed once for each
word or code. A feature is then the XOR of one entry for each role (tabulation hashing), and a part's features are a few
vector operations.
"""

import itertools
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from plait.features.hashing import Hashes, mix
from plait.features.matrix import FeatureMatrix
from plait.features.words import Words
from plait.kernels import Ints, inline, kernel

# For each fact of a code, most significant first, how many values it has.
Code = Mapping[str, int]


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
        attributes: names the columns of the matrices of word attributes that `rows` will be given.
        codes: the further roles.
    """

    def __init__(
        self, texts: Sequence[str], word_roles: str, attributes: Sequence[str], codes: Mapping[str, Code]
    ) -> None:
        self.texts = list(texts)
        if any(term[0] not in (*word_roles, *codes) for text in self.texts for term in text.split()):
            raise ValueError("a feature template has an unknown role")
        self._word_terms = [self._terms(role, list(attributes)) for role in word_roles]
        self._word_roles, self._codes, self._code_tables = word_roles, codes, []
        for role, code in codes.items():
            facts = np.indices(tuple(code.values()), dtype=np.uint64).reshape(len(code), -1)
            self._code_tables.append(_hash_role(np.ascontiguousarray(facts.T), *self._terms(role, list(code))))

    def _terms(self, role: str, names: list[str]) -> tuple[Ints, Ints, Hashes]:
        columns = [[names.index(name) for name in attributes_in([text], role)] for text in self.texts]
        seeds = np.array([zlib.crc32(f"{role} {text}".encode()) for text in self.texts], dtype=np.uint64)
        return np.fromiter(itertools.chain(*columns), np.int64), np.cumsum(list(map(len, columns))), seeds

    def rows(self, attributes: Hashes, parts: Ints, size: int) -> Ints:
        """(P, templates) numbers below `size`, a power of 2. A row of `parts` is words, then codes."""
        tables = [_hash_role(attributes, *terms) for terms in self._word_terms] + self._code_tables
        return _combine(tuple(tables), parts, np.int32(size - 1))

    def features(
        self, attributes: Hashes, parts: Ints, size: int | None = None, words: Words | None = None
    ) -> FeatureMatrix:
        """For a `HashedScorer` of this `size`, or else for an index. With the `words` themselves, they have names."""
        rows = self.rows(attributes, parts, size or 2**31)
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


@kernel
def _hash_role(attributes: Hashes, columns: Ints, ends: Ints, seeds: Hashes) -> Ints:
    table = np.empty((len(attributes), len(seeds)), dtype=np.int32)
    for row in range(len(attributes)):
        first = 0
        for template, end in enumerate(ends):
            state = mix(seeds[template], seeds[template] << np.uint64(32))
            for term in range(first, end):
                state = mix(state, attributes[row, columns[term]])
            table[row, template], first = np.int32(state >> np.uint64(33)), end
    return table


@kernel
def _combine(tables: tuple[Ints, ...], parts: Ints, mask: np.int32) -> Ints:
    rows = np.empty((len(parts), tables[0].shape[1]), dtype=np.int32)
    for part in range(len(parts)):
        row = rows[part]
        row[:] = 0
        for role, table in enumerate(tables):
            entries = table[parts[part, role]]
            for template in range(len(row)):
                row[template] ^= entries[template] & mask
    return rows

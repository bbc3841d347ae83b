"""The whole tags of a treebank: each a UPOS, an XPOS and FEATS that some word has together."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from plait.caching import cached_property
from plait.data.analysis import Word
from plait.data.universal import valid_feats, valid_upos, valid_xpos
from plait.kernels import Floats, Ints
from plait.tasks.base.options import MOST_STATES
from plait.tasks.parser.sentences import ROOT, morphology

Triple = tuple[str, str, str]
_MOST_ATOMS = 200
# For each given column that a tag disagrees with. It is finite, since training may not have had what is given.
_DISAGREEMENT = (60.0, 20.0, 20.0)


class Tags:
    """A tag's score is the sum of those of its atoms, such as UPOS=NOUN and Case=Acc, so rare tags learn from others.

    The root's tag has the number `len(tags)`.
    """

    def __init__(self, triples: Sequence[Triple]) -> None:
        """The commonest come first."""
        if not 0 < len(triples) <= MOST_STATES:
            raise ValueError("there are no tags, or too many")
        self.triples = list(triples)
        counts = Counter(atom for each in self.triples for atom in _atoms(each))
        self.atoms = sorted(counts, key=lambda atom: not atom.startswith("UPOS="))[:_MOST_ATOMS]
        self.written = list(map(written, self.triples))
        self.membership = self._membership(self.triples)
        self.upos_names = sorted({upos for upos, _, _ in self.triples})
        self.upos = np.array([*(self.upos_names.index(upos) for upos, _, _ in self.triples), len(self.upos_names)])

    def __len__(self) -> int:
        return len(self.triples)

    @classmethod
    def fit(cls, words: Sequence[Word]) -> tuple["Tags", Ints]:
        """With each word's number, or -1 if it has no UPOS. A tag past the limit counts as the one most like it."""
        own = [(word.upos, word.xpos, word.feats) for word in words]
        counts = Counter(each for each in own if each[0] != "_") or Counter(own)
        seen = [each for each, _ in counts.most_common()]
        tags = cls(seen[:MOST_STATES])
        nearest = _likeness(tags._membership(seen[MOST_STATES:]), tags.membership).argmax(axis=1)
        numbers = dict(zip(seen, [*range(len(tags)), *nearest.tolist()]))
        return tags, np.array([numbers.get(each, -1) for each in own])

    def column(self, name: str) -> Ints:
        """A number for each tag's "tag" (UPOS), "xpos", "feats", or such as "feat:Case"."""
        with_root = [*self.triples, (ROOT,) * 3]
        if name.startswith("feat:"):
            values = [morphology(feats).get(name[5:], "") for _, _, feats in with_root]
        else:
            values = [each[("tag", "xpos", "feats").index(name)] for each in with_root]
        return np.unique(values, return_inverse=True)[1]

    def nearest(self, candidates: Ints, gold: Ints) -> Ints:
        """Which of each word's candidates (words, C) is most like its gold tag, or -1 if that is unknown."""
        likeness = np.where(candidates >= 0, self._likeness[gold[:, None], candidates], -np.inf)
        return np.where(gold >= 0, likeness.argmax(axis=1), -1)

    def given(self, words: Sequence[Word]) -> Ints:
        """(words, 3): the first tag with each column's value; `len(self)` if none has it, and -1 if none is given."""
        own = [(word.upos, word.xpos, word.feats) for word in words]
        found = {
            each: [-1 if value == "_" else firsts.get(value, len(self)) for value, firsts in zip(each, self._firsts)]
            for each in set(own)
        }
        return np.array([found[each] for each in own], dtype=np.int64).reshape(-1, 3)

    def evidence(self, given: Ints) -> Floats | float:
        """(words, tags): scores that favour the tags that agree with what is `given`."""
        total: Floats | float = 0.0
        for own, firsts, cost in zip(given.T, self._first_of_each, _DISAGREEMENT):
            if own.max(initial=-1) >= 0:
                total = total - np.float32(cost) * ((own[:, None] != firsts) & (own[:, None] >= 0))
        return total

    @cached_property
    def _firsts(self) -> list[dict[str, int]]:
        return [{value: number for number, value in reversed(list(enumerate(each)))} for each in zip(*self.written)]

    @cached_property
    def _first_of_each(self) -> Ints:
        return np.array([[own[value] for value in each] for own, each in zip(self._firsts, zip(*self.written))])

    @cached_property
    def _likeness(self) -> Floats:
        among_words = np.pad(_likeness(self.membership, self.membership), (0, 1))
        return among_words + np.float32(100) * (self.upos[:, None] == self.upos)

    def _membership(self, triples: Sequence[Triple]) -> Floats:
        """(atoms, triples)."""
        numbers = {atom: number for number, atom in enumerate(self.atoms)}
        membership = np.zeros((len(self.atoms), len(triples)), dtype=np.float32)
        for column, each in enumerate(triples):
            membership[[numbers[atom] for atom in _atoms(each) if atom in numbers], column] = 1
        return membership


def written(triple: Triple) -> Triple:
    """As Universal Dependencies allows it."""
    return valid_upos(triple[0]), valid_xpos(triple[1]), valid_feats(triple[2])


def _atoms(triple: Triple) -> list[str]:
    upos, xpos, feats = triple
    return [
        f"UPOS={upos}",
        *[f"XPOS={xpos}"] * (xpos != "_"),
        *(f"{upos} _" if feats == "_" else each for each in feats.split("|")),
    ]


def _likeness(first: Floats, second: Floats) -> Floats:
    """Minus the number of atoms that only one of two tags has."""
    return 2 * first.T @ second - first.sum(axis=0)[:, None] - second.sum(axis=0)

"""The whole tags of a treebank: each a UPOS, an XPOS and FEATS that some word has together."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from plait.caching import cached_property
from plait.data.doc import Doc
from plait.data.universal import valid_feats, valid_upos, valid_xpos
from plait.features.hashing import Hashes
from plait.features.words import LookedUp, Words
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Derived, TracedScores
from plait.tasks.base.options import MOST_STATES
from plait.tasks.parser.sentences import LANDMARKS, ROOT, Sentences, morphology
from plait.tasks.pipeline.lattice import Lattice

Triple = tuple[str, str, str]
COLUMNS = "upos", "xpos", "feats"
_MOST_ATOMS = 200
# For each given column that a tag disagrees with. It is finite, since training may not have had what is given.
_DISAGREEMENT = (60.0, 20.0, 20.0)
# Of two tags, those with one UPOS are more alike than any others.
_SAME_UPOS = np.float32(100)


def triples_of(docs: Iterable[Doc]) -> list[Triple]:
    return [triple for doc in docs for triple in zip(doc.column("upos"), doc.column("xpos"), doc.column("feats"))]


def written(triple: Triple) -> Triple:
    """As Universal Dependencies allows it."""
    return valid_upos(triple[0]), valid_xpos(triple[1]), valid_feats(triple[2])


@dataclass(eq=False)
class Tags:
    """A tag's score is the sum of those of its atoms, such as UPOS=NOUN and Case=Acc, so rare tags learn from others.

    The commonest come first. The root's tag has the number `len(tags)`.
    """

    triples: list[Triple]

    def __post_init__(self) -> None:
        if not 0 < len(self.triples) <= MOST_STATES:
            raise ValueError("there are no tags, or too many")
        atoms = dict.fromkeys(atom for triple in self.triples for atom in _atoms(triple))
        self.atoms = sorted(atoms, key=lambda atom: not atom.startswith("UPOS="))[:_MOST_ATOMS]
        self.written = list(map(written, self.triples))
        self.membership = self._membership(self.triples)
        self.upos_names = sorted({upos for upos, _, _ in self.triples})
        self.upos = np.array([*(self.upos_names.index(upos) for upos, _, _ in self.triples), len(self.upos_names)])

    def __len__(self) -> int:
        return len(self.triples)

    @classmethod
    def fit(cls, triples: Sequence[Triple]) -> "Tags":
        counts = Counter(triple for triple in triples if triple[0] != "_") or Counter(triples)
        return cls([triple for triple, _ in counts.most_common(MOST_STATES)])

    def numbers(self, triples: Sequence[Triple]) -> Ints:
        """-1 for a word with no UPOS. A tag that is not among these counts as the one most like it."""
        numbers = {triple: number for number, triple in enumerate(self.triples)}
        others = [triple for triple in set(triples) if triple not in numbers and triple[0] != "_"]
        has_upos = np.array([upos for upos, _, _ in others], dtype=str)[:, None] == np.array(self.triples)[:, 0]
        likeness = _likeness(self._membership(others), self.membership) + np.where(has_upos, _SAME_UPOS, 0)
        numbers |= dict(zip(others, likeness.argmax(axis=1).tolist()))
        return np.array([numbers.get(triple, -1) for triple in triples], dtype=np.int64)

    def column(self, name: str) -> LookedUp:
        """Each tag's "tag" (UPOS), "xpos", "feats", or such as "feat:Case"."""
        with_root = [*self.triples, (ROOT,) * 3]
        if name.startswith("feat:"):
            values = [morphology(feats).get(name.removeprefix("feat:"), "") for _, _, feats in with_root]
        else:
            values = [triple[("tag", "xpos", "feats").index(name)] for triple in with_root]
        labels, numbers = np.unique(values, return_inverse=True)
        return LookedUp(numbers, labels.tolist())

    def scores(self, of_atoms: TracedScores) -> Derived:
        def pull_back(gradient: Floats) -> list[tuple[TracedScores, Floats]]:
            return [(of_atoms, gradient.astype(np.float32) @ self.membership.T)]

        return Derived(of_atoms.scores.astype(np.float32, copy=False) @ self.membership, pull_back)

    def nearest(self, candidates: Ints, gold: Ints) -> Ints:
        """Which of each word's candidates (..., C) is most like its gold tag, or -1 if that is unknown."""
        likeness = np.where(candidates >= 0, self._likeness[gold[..., None], candidates], -np.inf)
        return np.where(gold >= 0, likeness.argmax(axis=-1), -1)

    def given(self, triples: Sequence[Triple]) -> Ints:
        """(words, 3): the first tag with each column's value; `len(self)` if none has it, and -1 if none is given."""
        rows = {
            triple: [
                -1 if value == "_" else firsts.get(value, len(self)) for value, firsts in zip(triple, self._firsts)
            ]
            for triple in set(triples)
        }
        return np.array([rows[triple] for triple in triples], dtype=np.int64).reshape(-1, 3)

    def evidence(self, given: Ints) -> Floats | float:
        """(words, tags): scores that favour the tags that agree with what is `given`."""
        total: Floats | float = 0.0
        for column, firsts, cost in zip(given.T, self._as_given.T, _DISAGREEMENT):
            if column.max(initial=-1) >= 0:
                total = total - np.where((column[:, None] != firsts) & (column[:, None] >= 0), np.float32(cost), 0)
        return total

    @cached_property
    def _firsts(self) -> list[dict[str, int]]:
        return [{value: number for number, value in reversed(list(enumerate(column)))} for column in zip(*self.written)]

    @cached_property
    def _as_given(self) -> Ints:
        return np.array([[firsts[value] for value, firsts in zip(triple, self._firsts)] for triple in self.written])

    @cached_property
    def _likeness(self) -> Floats:
        among_words = np.pad(_likeness(self.membership, self.membership), (0, 1))
        return among_words + np.where(self.upos[:, None] == self.upos, _SAME_UPOS, 0)

    def _membership(self, triples: Sequence[Triple]) -> Floats:
        """(atoms, triples)."""
        numbers = {atom: number for number, atom in enumerate(self.atoms)}
        membership = np.zeros((len(self.atoms), len(triples)), dtype=np.float32)
        for column, triple in enumerate(triples):
            membership[[numbers[atom] for atom in _atoms(triple) if atom in numbers], column] = 1
        return membership


class TagAttributes:
    """Words whose tags are not settled, as templates with these attribute `names` see them."""

    def __init__(self, tags: Tags, names: Sequence[str]) -> None:
        self.names, kinds = list(names), {name.partition("[")[0] for name in names} | {"tag"}
        self.columns = {name: tags.column(name) for name in kinds if name.startswith(("tag", "xpos", "feat"))}
        by_upos = np.array([[upos in members for members in LANDMARKS.values()] for upos in [*tags.upos_names, ""]])
        self._landmarks = by_upos[tags.upos]

    def encode(self, rooted: Words, tags: Ints) -> Sentences:
        rooted.looked_up |= {name: LookedUp(numbers[tags], labels) for name, (numbers, labels) in self.columns.items()}
        landmarks = self._landmarks[tags].cumsum(axis=0, dtype=np.int32)
        return Sentences(rooted.lengths - 1, rooted.attributes(self.names), rooted.attribute("tag"), landmarks, rooted)

    def of_candidates(self, batch: Sentences, lattice: Lattice) -> tuple[Hashes, Ints]:
        """The batch's rows and more, and (B, n + 1, C) the row of each candidate. Neighbours keep their tags."""
        item, word, _ = where = np.nonzero(lattice.tags[..., 1:] >= 0)
        rows = np.zeros(lattice.tags.shape, dtype=np.int64)
        rows[..., 0] = batch.starts[:, None] + np.arange(lattice.tags.shape[1])
        rows[..., 1:][where] = len(batch.attributes) + np.arange(len(item))
        others, tags = batch.attributes[rows[item, word, 0]], lattice.tags[..., 1:][where]
        for place, name in enumerate(self.names):
            if name in self.columns:
                others[:, place] = LookedUp(self.columns[name].numbers[tags]).hashes
        return np.concatenate([batch.attributes, others]), rows


def _atoms(triple: Triple) -> list[str]:
    upos, xpos, feats = triple
    fine = [] if xpos == "_" else [f"XPOS={xpos}"]
    return [f"UPOS={upos}", *fine, *([f"{upos} _"] if feats == "_" else feats.split("|"))]


def _likeness(first: Floats, second: Floats) -> Floats:
    """Minus the number of atoms that only one of two tags has."""
    return 2 * first.T @ second - first.sum(axis=0)[:, None] - second.sum(axis=0)

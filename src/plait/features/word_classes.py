"""Word vectors as classes of like words, which a linear model uses better than the numbers (Guo et al. 2014)."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.data.files import PathLike, source_name
from plait.data.tokens import composed
from plait.data.word_vectors import read_vectors
from plait.errors import InputError, warn
from plait.features.hashing import Strings
from plait.features.index import FeatureIndex
from plait.kernels import Floats, Ints
from plait.store.model_file import ModelState

# The number of classes in each clustering.
SIZES = (32, 128, 256, 512, 1024, 2048)
_SAMPLE, _DIRECTIONS, _ROUNDS, _BLOCK = 20_000, 100, 8, 5_000


class WordClasses(NamedTuple):
    words: FeatureIndex
    classes: Ints  # (words, clusterings)

    @classmethod
    def read(cls, path: PathLike, training: Sequence[str]) -> "WordClasses":
        wanted = {spelling for word in set(training) for spelling in _spellings(word)}
        words, vectors = read_vectors(path, wanted)
        words = list(map(composed, words))
        keys, firsts = np.unique(Strings.of(words).whole(), return_index=True)
        classes = cls(FeatureIndex(keys), _clustered(vectors)[firsts])
        if (share := (classes.of(training)[:, 0] >= 0).mean()) < 0.2:
            warn(InputError(f"only {share:.0%} of the words of training have a vector here", source_name(path)))
        return classes

    def of(self, words: Sequence[str]) -> Ints:
        """(words, clusterings), with -1 for a word that has no vector in any letter case."""
        numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
        spellings = Strings.of([spelling for word in numbers for spelling in _spellings(word)])
        rows = self.words.rows(spellings.whole()).reshape(-1, len(_spellings("")))
        rows = rows[np.arange(len(rows)), (rows >= 0).argmax(axis=1)]
        return np.where(rows[:, None] >= 0, self.classes[rows], -1)[list(map(numbers.__getitem__, words))]

    def to_saved(self) -> ModelState:
        return ModelState("", {}, {"words": self.words.keys, "classes": self.classes})

    @classmethod
    def from_saved(cls, saved: ModelState) -> "WordClasses":
        index = FeatureIndex(saved.array("words", np.uint64))
        return cls(index, saved.array("classes", np.int16, (max(len(index), 1), saved.arrays["classes"].shape[-1])))


def _spellings(word: str) -> tuple[str, ...]:
    return word, word.lower(), word.title(), word.upper()


def _clustered(vectors: Floats) -> Ints:
    """k-means on the leading principal directions, learnt from the commonest words and a sample of the others."""
    from scipy.cluster.vq import kmeans2, vq

    rng = np.random.default_rng(0)
    chosen = np.concatenate([vectors[:_SAMPLE], vectors[_SAMPLE :: len(vectors) // _SAMPLE + 1]])
    distinct = np.unique(chosen.view(f"V{chosen[0].nbytes}")).view(chosen.dtype)
    sample = distinct.reshape(-1, chosen.shape[1]).astype(np.float32)
    mean = sample.mean(axis=0)
    directions = np.linalg.eigh((sample - mean).T @ (sample - mean))[1][:, -_DIRECTIONS:]

    def projected(rows: Floats) -> Floats:
        points = (rows - mean) @ directions
        return points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-20)

    points, centres = projected(sample), []
    for size in SIZES:
        # A class of one word would say no more than the word does.
        starts = rng.permutation(points)[: min(size, max(len(points) // 4, 2))]
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of empty classes
            centres.append(kmeans2(points, starts, _ROUNDS, minit="matrix")[0])
    blocks = (projected(vectors[first : first + _BLOCK]) for first in range(0, len(vectors), _BLOCK))
    classes = [np.stack([vq(block, means)[0] for means in centres], axis=1) for block in blocks]
    return np.concatenate(classes).astype(np.int16)

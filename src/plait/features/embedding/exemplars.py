"""A second opinion on a text's class, from the training texts' words (late interaction; Khattab and Zaharia 2020).

    match(text, class) = Σ_words max_{u a word of the class} state(word) · u / |u|   /   Σ_words |state(word)|

A linear model of the mean state cannot see that one word of a text is just like one word of an example. The match
is not trained, and counts for new texts alone: a training text would only find itself.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plait.features.embedding.embedder import LAST, unit
from plait.kernels import Floats, Ints
from plait.store.model_file import ModelState

# The states keep so many principal components, and all classes together about so many words.
_COMPONENTS, _MOST_WORDS = 64, 16_000
_WORDS_AT_ONCE = 256


@dataclass(eq=False)
class Exemplars:
    """`words` (W, components) have length 1, and are in the order of their `classes`. `texts` tell whose they are."""

    centre: Floats
    components: Floats
    words: Floats
    classes: Ints
    texts: Ints

    def __post_init__(self) -> None:
        self._present, self._starts = np.unique(self.classes, return_index=True)

    @classmethod
    def fit(cls, states: Sequence[Floats], classes: Ints, earlier: "Exemplars | None") -> "Exemplars | None":
        """From each text's states, and its class or -1. A class that has too many words keeps a sample of texts."""
        order = [text for text in np.random.default_rng(0).permutation(len(states)) if classes[text] >= 0]
        room = np.full(classes.max(initial=0) + 1, _MOST_WORDS // (classes.max(initial=0) + 1))
        kept, known = list[int](), set(earlier.texts.tolist() if earlier else ())
        for text in order:
            if room[classes[text]] > 0 and len(states[text]) and (key := _key(states[text])) not in known:
                kept.append(text)
                known.add(key)
                room[classes[text]] -= len(states[text])
        if not kept:
            return earlier
        by_text = [states[text][:_WORDS_AT_ONCE, LAST] for text in kept]
        words, lengths = np.concatenate(by_text, dtype=np.float32), list(map(len, by_text))
        centre = earlier.centre if earlier else words.mean(axis=0)
        words -= centre
        components = earlier.components if earlier else np.linalg.eigh(words.T @ words)[1][:, -_COMPONENTS:].copy()
        parts = [
            unit(words @ components),
            classes[kept].repeat(lengths),
            np.repeat([_key(states[text]) for text in kept], lengths),
        ]
        if earlier:
            parts = list(map(np.concatenate, zip((earlier.words, earlier.classes, earlier.texts), parts)))
        by_class = np.argsort(parts[1], kind="stable")
        return cls(centre, components, *(part[by_class] for part in parts))

    def match(self, states: Floats, classes: int, leave_out: bool) -> Floats:
        """(classes,) for one text, less their mean. With `leave_out`, a training text does not count for itself."""
        words, totals = (states[:, LAST] - self.centre) @ self.components, np.zeros(len(self._starts))
        for start in range(0, len(words), _WORDS_AT_ONCE):
            products = words[start : start + _WORDS_AT_ONCE] @ self.words.T
            if leave_out:
                products[:, self.texts == _key(states)] = 0.0
            totals += np.maximum.reduceat(products, self._starts, axis=1).sum(axis=0)
        matches = np.zeros(classes, dtype=np.float32)
        matches[self._present] = (totals - totals.mean()) / max(np.linalg.norm(words, axis=1).sum(), 1e-6)
        return matches

    def to_saved(self) -> ModelState:
        return ModelState("", {}, {name: array for name, array in vars(self).items() if not name.startswith("_")})

    @classmethod
    def from_saved(cls, saved: ModelState, width: int, classes: int) -> "Exemplars":
        count, size = saved.arrays["words"].shape
        numbers = saved.array("classes", np.int64, (count,)), saved.array("texts", np.int64, (count,))
        if not 0 <= numbers[0].min() <= numbers[0].max() < classes:
            raise ValueError("an exemplar's class is out of range")
        shapes = {"centre": (width,), "components": (width, size), "words": (count, size)}
        return cls(*map(saved.numbers, shapes, shapes.values()), *numbers)  # type: ignore[call-arg]


def _key(states: Floats) -> int:
    return zlib.crc32(states.tobytes())

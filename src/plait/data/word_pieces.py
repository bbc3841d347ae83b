"""Words as the pieces that a transformer reads, in overlapping windows of the length that it can take."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np


class WordPieces:
    """From the text of a `tokenizer.json`. A word that it drops, such as a control character, becomes `unknown`."""

    def __init__(self, tokenizer: str, window: int, unknown: int) -> None:
        import tokenizers

        try:
            self.tokenizer = tokenizers.Tokenizer.from_str(tokenizer)
        except Exception as error:  # it raises nothing narrower
            raise ValueError(f"the tokenizer cannot be read: {error}") from None
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        # A word that is spelled like [SEP] is still a word.
        self.tokenizer.encode_special_tokens = True
        sample = self.tokenizer.encode("a")
        inner = [place for place, sentence in enumerate(sample.sequence_ids) if sentence is not None]
        self.opening, self.closing = sample.ids[: inner[0]], sample.ids[inner[-1] + 1 :]
        self.size, self.unknown = int(window) - len(self.opening) - len(self.closing), int(unknown)
        if self.size < 2:
            raise ValueError("the encoder's window is too short")

    def windows(self, words: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each window's pieces, and the word that each counts for, or -1.

        Windows overlap by half, and a piece counts in the one whose middle is nearest.
        """
        # The space makes a word start as it would inside a text.
        pieces = [self.tokenizer.encode(f" {word}", add_special_tokens=False).ids or [self.unknown] for word in words]
        ids = [piece for of_word in pieces for piece in of_word]
        owners = np.arange(len(words)).repeat(list(map(len, pieces)))
        starts = [*range(0, len(ids) - self.size, self.size // 2), max(len(ids) - self.size, 0)]
        cuts = [0, *((first + second + self.size) // 2 + 1 for first, second in pairwise(starts)), len(ids)]
        for start, first, end in zip(starts if ids else [], cuts, cuts[1:]):
            window = np.array([*self.opening, *ids[start : start + self.size], *self.closing], dtype=np.int64)
            counted, shift = np.full(len(window), -1), len(self.opening) - start
            counted[first + shift : end + shift] = owners[first:end]
            yield window, counted

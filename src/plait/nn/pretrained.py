"""A Hugging Face transformer that gives one state for each word, in a sentence of any length."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from plait.errors import InputError, require
from plait.learning.batches import by_size

require("transformers", "a pretrained encoder")

import tokenizers  # noqa: E402
import transformers  # noqa: E402

_LONGEST_WINDOW = 512
_PIECES_AT_ONCE = 8_192


class Pretrained(nn.Module):
    """`settings` hold the configuration and the whole tokenizer, so a saved model needs nothing from the hub."""

    def __init__(self, settings: dict[str, Any], model: Any = None) -> None:
        super().__init__()
        self.settings = settings
        if model is None:
            config = transformers.AutoConfig.for_model(**_harmless(settings["config"]))
            model = transformers.AutoModel.from_config(config, trust_remote_code=False).float()
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model
        # They are a third or more of all parameters, and pieces that training never sees would be left behind.
        self.model.get_input_embeddings().requires_grad_(False)
        self.width: int = self.model.config.hidden_size
        try:
            self.tokenizer = tokenizers.Tokenizer.from_str(settings["tokenizer"])
        except Exception as error:  # it raises nothing narrower
            raise ValueError(f"the tokenizer cannot be read: {error}") from None
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        # A word that is spelled like [SEP] is still a word.
        self.tokenizer.encode_special_tokens = True
        sample = self.tokenizer.encode("a")
        own = [place for place, sentence in enumerate(sample.sequence_ids) if sentence is not None]
        self.opening, self.closing = sample.ids[: own[0]], sample.ids[own[-1] + 1 :]
        self.window = int(settings["window"]) - len(self.opening) - len(self.closing)
        self.unknown = int(settings["unknown"])
        if self.window < 2:
            raise ValueError("the encoder's window is too short")

    @classmethod
    def named(cls, name: str) -> Self:
        """From the hub, or from a folder."""
        try:
            with _quiet():
                model = transformers.AutoModel.from_pretrained(name, trust_remote_code=False).float()
                tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            cause = str(error).strip().splitlines()[0]
            raise InputError(f"this is not bilstm, and no encoder can be loaded from it: {cause}", name) from None
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError("this encoder's tokenizer has no tokenizer.json form, so it could not be saved", name)
        # RoBERTa and its kin spend two positions on an offset.
        positions = getattr(model.config, "max_position_embeddings", _LONGEST_WINDOW + 2) - 2
        settings = {
            "config": _harmless(json.loads(model.config.to_json_string(use_diff=False))),
            "tokenizer": tokenizer.backend_tokenizer.to_str(),
            "unknown": tokenizer.unk_token_id or 0,
            "window": min(positions, tokenizer.model_max_length, _LONGEST_WINDOW),
        }
        return cls(settings, model)

    def forward(self, sentences: Sequence[Sequence[str]], depths: Sequence[float] = (1.0,)) -> list[Tensor]:
        """For each sentence (words, depths, width): the mean of each word's pieces, that far up the layers."""
        # The space makes a word start as it would inside a text.
        spaced = [f" {word}" for words in sentences for word in words]
        pieces = [each.ids or [self.unknown] for each in self.tokenizer.encode_batch(spaced, add_special_tokens=False)]
        windows, owners, first = [], [], 0
        for words in sentences:
            own = pieces[first : first + len(words)]
            ids, word_of = np.concatenate([[], *own]), first + np.repeat(np.arange(len(own)), list(map(len, own)))
            for start, used in _windows(len(ids), self.window):
                inside = slice(start, start + self.window)
                windows.append(np.concatenate([self.opening, ids[inside], self.closing]).astype(np.int64))
                owner = np.where(used, word_of[inside], len(pieces))
                owners.append(np.pad(owner, (len(self.opening), len(self.closing)), constant_values=len(pieces)))
            first += len(words)

        # The last row takes what belongs to no word.
        totals = torch.zeros(len(pieces) + 1, len(depths), self.width, device=self.model.device)
        for group in by_size(np.array(list(map(len, windows)), dtype=np.int64), _PIECES_AT_ONCE):
            padded, words_of = (
                nn.utils.rnn.pad_sequence([torch.from_numpy(rows[i]) for i in group], True, -1).to(totals.device)
                for rows in (windows, owners)
            )
            layers = self.model(
                input_ids=padded.clamp(min=0), attention_mask=(padded >= 0).long(), output_hidden_states=True
            ).hidden_states
            states = torch.stack([layers[round(depth * (len(layers) - 1))] for depth in depths], dim=2)
            totals = totals.index_add(0, words_of.flatten() % len(totals), states.flatten(0, 1))
        counts = torch.tensor(list(map(len, pieces)), device=totals.device)
        return list((totals[:-1] / counts[:, None, None]).split(list(map(len, sentences))))


def _windows(length: int, size: int) -> Iterator[tuple[int, np.ndarray]]:
    """Windows that overlap by half: each one's start, and the pieces that are nearer its middle than another's."""
    starts = np.array([*range(0, length - size, size // 2), max(length - size, 0)])
    nearest = np.searchsorted((starts[1:] + starts[:-1] + size) / 2, np.arange(length))
    for number, start in enumerate(starts.tolist() if length else []):
        yield start, nearest[start : start + size] == number


def _harmless(config: dict[str, Any]) -> dict[str, Any]:
    """Without the settings that can name code to fetch and run."""
    return {
        key: _harmless(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_") and "implementation" not in key and key not in ("auto_map", "quantization_config")
    }


@contextmanager
def _quiet() -> Iterator[None]:
    """Loading a checkpoint without its head would print a table of the weights that are left over."""
    previous = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(previous)

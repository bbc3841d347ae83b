"""A Hugging Face transformer that gives one state for each word, in a sentence of any length."""

import json
from collections.abc import Sequence
from inspect import signature
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from plait.data.word_pieces import WordPieces
from plait.errors import require
from plait.learning.batches import by_size

require("transformers", "a pretrained encoder")

import transformers  # noqa: E402

from plait.nn import hub  # noqa: E402

_LONGEST_WINDOW = 512
_PIECES_AT_ONCE = 8_192


class Pretrained(nn.Module):
    """`settings` hold the configuration and the whole tokenizer, so a saved model needs nothing from the hub."""

    def __init__(self, settings: dict[str, Any], model: Any = None) -> None:
        super().__init__()
        self.settings = settings
        if model is None:
            config = transformers.AutoConfig.for_model(**_sanitised(settings["config"]))
            model = transformers.AutoModel.from_config(config, trust_remote_code=False).float()
        # A T5 that was saved without its decoder says that it has none, and is built with one all the same.
        has_decoder = model.config.is_encoder_decoder or "decoder_input_ids" in signature(model.forward).parameters
        self.model = model.get_encoder() if has_decoder else model
        # They are a third or more of all parameters, and pieces that training never sees would be left behind.
        self.model.get_input_embeddings().requires_grad_(False)
        self.width: int = self.model.config.hidden_size
        self.pieces = WordPieces(settings["tokenizer"], settings["window"], settings["unknown"])

    @classmethod
    def named(cls, name: str) -> Self:
        """From the hub, or from a folder."""
        with hub.quiet():
            model, unloaded = hub.read_model(name)
            tokenizer = hub.read_tokenizer(name)
            with hub.as_input_error(name, f"a model of type {model.config.model_type} cannot serve as an encoder"):
                encoder = cls(_settings(model, tokenizer), model)
                hub.check_weights(name, encoder.model, unloaded)
                hub.check_vocabulary(name, tokenizer, encoder.model)
                encoder._dry_run()
        return encoder

    def _dry_run(self) -> None:
        """What would fail in training, or on loading the saved model, fails now."""
        with torch.no_grad():
            self([["a"], ["a"] * 7])
        with torch.device("meta"):
            type(self)(self.settings)

    def forward(self, sentences: Sequence[Sequence[str]], depths: Sequence[float] = (1.0,)) -> list[Tensor]:
        """For each sentence (words, depths, width): the mean of each word's pieces, that far up the layers."""
        windows, owners, count = [], [], 0
        for words in sentences:
            for ids, word_of in self.pieces.windows(words):
                windows.append(ids)
                owners.append(np.where(word_of < 0, -1, count + word_of))
            count += len(words)

        # The last row takes what belongs to no word.
        totals = torch.zeros(count + 1, len(depths), self.width, device=self.model.device)
        for group in by_size(np.array(list(map(len, windows)), dtype=np.int64), _PIECES_AT_ONCE):
            padded, words_of = (
                nn.utils.rnn.pad_sequence([torch.from_numpy(rows[i]) for i in group], True, -1).to(totals.device)
                for rows in (windows, owners)
            )
            layers = self.model(
                input_ids=padded.clamp(min=0), attention_mask=(padded >= 0).long(), output_hidden_states=True
            ).hidden_states
            if any(layer.shape[1] < padded.shape[1] for layer in layers):
                raise ValueError("its layers do not keep a state for each word piece")
            states = torch.stack([layers[round(depth * (len(layers) - 1))] for depth in depths], dim=2)
            totals = totals.index_add(0, words_of.flatten() % len(totals), states.flatten(0, 1))
        counts = np.bincount(np.concatenate([[-1], *owners]) + 1, minlength=count + 1)[1:]
        return list(
            (totals[:-1] / torch.from_numpy(counts).to(totals.device)[:, None, None]).split(list(map(len, sentences)))
        )


def _settings(model: Any, tokenizer: Any) -> dict[str, Any]:
    # RoBERTa and its kin spend two positions on an offset. XLNet, which has no limit, says -1.
    positions = getattr(model.config, "max_position_embeddings", None) or -1
    return {
        "config": _sanitised(json.loads(model.config.to_json_string(use_diff=False))),
        "tokenizer": tokenizer.backend_tokenizer.to_str(),
        "unknown": tokenizer.unk_token_id or 0,
        "window": min(positions - 2 if positions > 0 else _LONGEST_WINDOW, tokenizer.model_max_length, _LONGEST_WINDOW),
    }


def _sanitised(config: dict[str, Any]) -> dict[str, Any]:
    """Without the settings that can name code to fetch and run."""
    return {
        key: _sanitised(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_") and "implementation" not in key and key not in ("auto_map", "quantization_config")
    }

"""From sentences to a state for each word: a BiLSTM over words and characters, or a pretrained transformer."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from plait.nn.modules import best_device

# A sentence's columns, with the words first.
Columns = Sequence[Sequence[str]]

_WORD_WIDTH, _CHARACTER_WIDTH, _COLUMN_WIDTH, _STATE_WIDTH = 100, 32, 50, 200
_MOST_CHARACTERS, _MOST_TYPES = 24, 200_000
# A frozen transformer's last layer alone is too close to its pretraining task.
_FROZEN_DEPTHS = (0.5, 0.67, 0.83, 1.0)


class Lookup(nn.Embedding):
    """Row 0 stands for every unknown string."""

    def __init__(self, known: Sequence[str], width: int) -> None:
        super().__init__(len(known) + 1, width)
        self.numbers = {text: number for number, text in enumerate(known, 1)}
        nn.init.normal_(self.weight, std=0.3)

    def of(self, texts: Iterable[str], forget: float = 0.0) -> Tensor:
        rows = torch.tensor([self.numbers.get(text, 0) for text in texts], dtype=torch.long, device=self.weight.device)
        return self(rows * (torch.rand(len(rows), device=rows.device) >= forget) if forget else rows)


class Spelling(nn.Module):
    """A convolution over each word's characters (Ma and Hovy 2016)."""

    def __init__(self, characters: Sequence[str]) -> None:
        super().__init__()
        self.characters = Lookup(characters, _CHARACTER_WIDTH)
        self.filters = nn.Conv1d(_CHARACTER_WIDTH, _WORD_WIDTH, kernel_size=4)

    def forward(self, words: Sequence[str]) -> Tensor:
        """The distinct words lie end to end, so that nothing is spent on padding."""
        half, types = _MOST_CHARACTERS // 2, {word: number for number, word in enumerate(dict.fromkeys(words))}
        texts = [f"\t{word if len(word) <= 2 * half else word[:half] + word[-half:]}\n\n" for word in types]
        filtered = self.filters(self.characters.of("".join(texts) + "\n" * 3).T[None])[0].T
        owners = [owner for n, text in enumerate(texts) for owner in [n] * (len(text) - 3) + [len(texts)] * 3]
        index = torch.tensor(owners, device=filtered.device)[:, None].expand_as(filtered)
        strongest = filtered.new_zeros(len(texts) + 1, _WORD_WIDTH).scatter_reduce(0, index, filtered, "amax")
        return strongest[[types[word] for word in words]]


class BiLSTM(nn.Module):
    """Each direction is an LSTM of its own over a padded batch, which on a CPU is far faster than a packed one."""

    def __init__(self, inputs: int, layers: int, dropout: float) -> None:
        super().__init__()
        widths = [inputs, *[2 * _STATE_WIDTH] * (layers - 1)]
        self.ahead, self.back = (
            nn.ModuleList(nn.LSTM(width, _STATE_WIDTH, batch_first=True) for width in widths) for _ in range(2)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, states: Tensor, lengths: Sequence[int]) -> Tensor:
        items, steps = (torch.arange(size, device=states.device) for size in states.shape[:2])
        turned = items[:, None], (torch.tensor(lengths, device=states.device)[:, None] - 1 - steps) % len(steps)
        for ahead, back in zip(self.ahead, self.back):
            states = self.dropout(states)
            states = torch.cat([ahead(states)[0], back(states[turned])[0][turned]], dim=2)
        return states


class Encoder(nn.Module):
    """A BiLSTM also runs over a frozen transformer's states. Further columns add embeddings of their own."""

    def __init__(self, settings: dict[str, Any], pretrained: Any = None) -> None:
        super().__init__()
        self.settings, dropout = settings, settings["dropout"]
        self.columns = nn.ModuleList(Lookup(known, _COLUMN_WIDTH) for known in settings["columns"])
        self.pretrained: Any = pretrained
        if "pretrained" in settings and pretrained is None:
            from plait.nn.pretrained import Pretrained

            self.pretrained = Pretrained(settings["pretrained"])
        if self.pretrained is None:
            self.words, self.spelling = Lookup(settings["words"], _WORD_WIDTH), Spelling(settings["characters"])
        elif settings["freeze"]:
            self.pretrained.requires_grad_(False)
        self.is_tuned = self.pretrained is not None and not settings["freeze"]
        inputs = (self.pretrained.width if self.pretrained else 2 * _WORD_WIDTH) + _COLUMN_WIDTH * len(self.columns)
        self.lstm = None if self.is_tuned else BiLSTM(inputs, 2, dropout)
        self.width = inputs if self.is_tuned else 2 * _STATE_WIDTH
        self.dropout = nn.Dropout(dropout)
        # A frozen transformer's states, by sentence. They are kept only while training.
        self.kept: dict[tuple[str, ...], Tensor] | None = None

    @classmethod
    def untrained(cls, name: str, freeze: bool, dropout: float, columns: Columns) -> Self:
        """`columns` hold all of the training data."""
        settings = {"name": name, "freeze": freeze, "dropout": dropout, "columns": list(map(_known, columns[1:]))}
        if name == "bilstm":
            words = _known(map(str.lower, columns[0]))
            return cls({**settings, "words": words, "characters": ["\t", "\n", *_known("".join(columns[0]))]})
        from plait.nn.pretrained import Pretrained

        pretrained = Pretrained.named(name)
        return cls({**settings, "pretrained": pretrained.settings}, pretrained)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.pretrained:
            self.pretrained.train(mode and self.is_tuned and self.dropout.p > 0)
        return self

    def forward(self, sentences: Sequence[Columns]) -> Tensor:
        """(B, T, width), with T at least 1."""
        lengths, forget = [len(sentence[0]) for sentence in sentences], self.dropout.p / 4 if self.training else 0.0
        if not any(lengths):
            return torch.zeros(len(sentences), 1, self.width, device=best_device())
        words, *others = ([text for sentence in column for text in sentence] for column in zip(*sentences))
        if self.pretrained is None:
            parts = [self.words.of(map(str.lower, words), forget), self.spelling(words)]
        else:
            transformed = self._transformed([tuple(sentence[0]) for sentence in sentences])
            parts = [torch.cat(transformed).to(best_device()).float()]
        parts += [lookup.of(column, forget / 2) for lookup, column in zip(self.columns, others)]  # type: ignore[operator]
        states = pad_sequence(list(torch.cat(parts, dim=1).split(lengths)), batch_first=True)
        return self.dropout(self.lstm(states, lengths) if self.lstm else states)

    def _transformed(self, sentences: list[tuple[str, ...]]) -> list[Tensor]:
        if self.is_tuned:
            return [states[:, 0] for states in self.pretrained(sentences)]
        kept = {} if self.kept is None else self.kept
        missing = [sentence for sentence in dict.fromkeys(sentences) if sentence not in kept]
        for sentence, states in zip(missing, self.pretrained(missing, _FROZEN_DEPTHS) if missing else ()):
            kept[sentence] = nn.functional.layer_norm(states, states.shape[2:]).mean(dim=1).half().cpu()
        return [kept[sentence] for sentence in sentences]


def _known(texts: Iterable[str]) -> list[str]:
    """What occurs once is left unknown, so that training learns what to do with the unknown."""
    return [text for text, count in Counter(texts).most_common(_MOST_TYPES) if count > 1]

"""A semi-Markov CRF that cuts unspaced text into words, with a BiLSTM to score each segment."""

import numpy as np
import torch
from torch import nn

import plait

torch.manual_seed(0)
rng, longest, size = np.random.default_rng(0), 6, 30
lexicon = ["a", "the", "cat", "sat", "on", "mat", "hat", "then", "ate", "at", "tomato", "ham"]


def sample(count):
    """Letters (B, T), their number, and the configuration: label 0 at [first letter, length - 1] of each word."""
    letters, gold, lengths = torch.zeros(count, size, dtype=int), torch.full((count, size, longest), -1), [0] * count
    for item in range(count):
        for word in rng.choice(lexicon, 5):
            gold[item, lengths[item], len(word) - 1] = 0
            letters[item, lengths[item] :][: len(word)] = torch.tensor(list(word.encode()))
            lengths[item] += len(word)
    return letters, lengths, gold


embed, lstm, head = nn.Embedding(128, 16), nn.LSTM(16, 32, batch_first=True, bidirectional=True), nn.Linear(64, 1)
inside, widths = nn.Linear(128, 64), nn.Embedding(longest, 64)


def segments(letters, lengths):
    states = lstm(embed(letters))[0]
    lasts = states[:, (torch.arange(size)[:, None] + torch.arange(longest)).clamp(max=size - 1)]
    hidden = inside(torch.cat([states[:, :, None].expand_as(lasts), lasts], dim=3)) + widths.weight
    return plait.SemiMarkov(head(hidden.relu()), torch.zeros(1, 1), lengths)


optimizer = torch.optim.Adam(nn.ModuleList([embed, lstm, head, inside, widths]).parameters(), lr=0.02)
for _ in range(100):
    letters, lengths, gold = sample(16)
    optimizer.zero_grad()
    (-segments(letters, lengths).log_prob(gold).mean()).backward()
    optimizer.step()

letters, lengths, gold = sample(200)
accuracy = (segments(letters, lengths).argmax[gold == 0] == 0).double().mean().item()
print(f"{accuracy:.1%} of the words are found")

"""Networks from sentences to the scores that a task's graph needs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from plait.kernels import Ints
from plait.nn.encoder import Columns, Encoder
from plait.nn.modules import Output

_ARC_WIDTH, _PAIR_RANK, _LABEL_WIDTH = 300, 64, 200
# A few rounds of belief propagation follow only moderate couplings. Past them its gradient is wrong, in a way that
# makes them grow without end.
_MOST_COUPLING = 3.0


class TaggingNetwork(nn.Module):
    """`heads` are (size, pooled). One scores each word, (B, T, size); or if pooled, each sentence, (B, 1, size)."""

    def __init__(self, encoder: Encoder, heads: Sequence[tuple[int, bool]]) -> None:
        super().__init__()
        self.encoder, self.pooled = encoder, [pooled for _, pooled in heads]
        self.heads = nn.ModuleList(nn.Linear(encoder.width, size) for size, _ in heads)

    def forward(self, sentences: Sequence[Columns]) -> list[Output]:
        with torch.set_grad_enabled(self.training):
            states = self.encoder(sentences)
            lengths = torch.tensor([len(sentence[0]) for sentence in sentences], device=states.device)[:, None, None]
            live = torch.arange(states.shape[1], device=states.device)[:, None] < lengths
            mean = (states * live).sum(dim=1, keepdim=True) / lengths.clamp(min=1)
            return [Output(head(mean if pooled else states)) for head, pooled in zip(self.heads, self.pooled)]


class Product(nn.Module):
    """Scores parts of several words: a vector for each word in its role, multiplied out and then projected.

    With two roles this is a biaffine scorer (Dozat and Manning 2017), and with three a low-rank trilinear one (Wang,
    Huang and Tu 2019).
    """

    def __init__(self, inputs: int, roles: int, rank: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.roles = nn.ModuleList(
            nn.Sequential(nn.Linear(inputs, rank), nn.LeakyReLU(0.1), nn.Dropout(dropout), nn.Linear(rank, rank))
            for _ in range(roles)
        )
        self.output = nn.Linear(rank, outputs)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, states: Tensor, positions: Tensor) -> Tensor:
        """`positions` is (1 + roles, P): the item, then each role's word."""
        first, *others = (
            role(states).flatten(0, 1).index_select(0, positions[0] * states.shape[1] + words)
            for role, words in zip(self.roles, positions[1:])
        )
        for vectors in others:
            first = first * vectors
        return self.output(first)

    def every_pair(self, states: Tensor) -> Tensor:
        """(B, n, n), for two roles and one output."""
        first, second = (role(states) for role in self.roles)
        return (first * self.output.weight) @ second.mT


class ParsingNetwork(nn.Module):
    def __init__(self, encoder: Encoder, labels: int, order: int, tags: int = 0) -> None:
        super().__init__()
        self.encoder, self.root = encoder, nn.Parameter(torch.randn(encoder.width) / 4)
        shapes = {"arcs": (2, _ARC_WIDTH, 1), "labels": (2, _LABEL_WIDTH, labels)}
        shapes |= dict.fromkeys(("siblings", "grandparents") if order == 2 else (), (3, _PAIR_RANK, 1))
        shapes |= {"tags": (1, _LABEL_WIDTH, tags)} if tags else {}
        self.parts = {name: Product(encoder.width, *shape, encoder.dropout.p) for name, shape in shapes.items()}
        self.products = nn.ModuleDict(self.parts)
        # Products of zero-mean vectors start with almost no gradient, so arcs begin with weight on every term.
        nn.init.constant_(self.parts["arcs"].output.weight, _ARC_WIDTH**-0.25)

    def forward(self, sentences: Sequence[Columns]) -> Tensor:
        """(B, n + 1, width), with the root first."""
        with torch.set_grad_enabled(self.training):
            states = self.encoder(sentences)
            return torch.cat([self.root.expand(len(states), 1, -1), states], dim=1)

    def outputs(self, kind: str) -> int:
        return self.parts[kind].output.out_features

    def score(self, kind: str, states: Tensor, positions: Ints) -> Output:
        """(P,) for arcs and pairs of them, (P, labels) for labels, and (P, tags) for the tags of words."""
        with torch.set_grad_enabled(self.training):
            places, product = torch.from_numpy(positions).to(states.device), self.parts[kind]
            if kind == "arcs":
                return Output(product.every_pair(states)[*places])
            scores = product(states, places)
            if kind in ("labels", "tags"):
                return Output(scores)
            return Output(_MOST_COUPLING * (scores[:, 0] / _MOST_COUPLING).tanh())

"""A linear-chain CRF layer with the interface and the `state_dict` of pytorch-crf."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from plait.caching import cached_property
from plait.data.spans import allowed_steps
from plait.factors.chain import Chain
from plait.graph.autograd import Leaves, Solved
from plait.graph.ports import Port
from plait.graph.structure.second_order import StructureDerivatives
from plait.graph.tensors import is_traced, make_traceable, plain
from plait.kernels import Floats, Ints
from plait.learning.likelihood import excess_counts

IGNORED, UNKNOWN = -100, -1
_TAG_RANGE = "a tag must be from 0 to {}, -1 for unknown, or -100 to be ignored"


class _LivePositions(NamedTuple):
    """Where the live positions are. With gaps in the mask, `order` (B, T) lists them first."""

    lengths: Any  # an array, or a tensor if traced
    order: Tensor | None

    def closed(self, values: Tensor) -> Tensor:
        return values if self.order is None else values[torch.arange(len(values))[:, None], self.order]

    def reopened(self, values: Tensor) -> Tensor:
        return _LivePositions(self.lengths, None if self.order is None else self.order.argsort(dim=1)).closed(values)


def _randomised(values: Tensor) -> Tensor:
    """Not by `nn.init`, which transformers turns off while it builds a model."""
    with torch.no_grad():
        return values.uniform_(-0.1, 0.1)


class _Placeholder(nn.Parameter):
    """A parameter on the meta device, whose storage comes initialised.

    transformers' `from_pretrained` makes what a checkpoint lacks by `empty_like`, and fills only layers that it knows.
    """

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Any:
        return super().__new__(cls, data, requires_grad) if data.is_meta else nn.Parameter(data, requires_grad)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_function__(function, types, args, kwargs or {})
        if function is torch.empty_like and result.is_floating_point():
            return _randomised(result)
        # `state_dict` detaches.
        return cls(result, requires_grad=False) if function is Tensor.detach else result


class CRF(nn.Module):
    """Emissions are (T, B, K), or (B, T, K) with `batch_first`. A masked position counts as deleted, wherever it is.

    Args:
        labels: the tags' names. Given these, sequences that break their span scheme are forbidden.
        scheme: "IO", "IOB1", "IOB2", "IOE2", "BIOES" or "BILOU". By default it follows from the names, with B and I
            read as IOB2.
    """

    def __init__(
        self, num_tags: int, batch_first: bool = False, labels: Sequence[str] | None = None, scheme: str | None = None
    ) -> None:
        if num_tags <= 0:
            raise ValueError(f"invalid number of tags: {num_tags}")
        if (scheme is not None or labels is not None) and len(labels or ()) != num_tags:
            raise ValueError(f"constraints need `labels` to name each of the {num_tags} tags")
        super().__init__()
        self.num_tags, self.batch_first = num_tags, batch_first
        self.start_transitions = nn.Parameter(torch.empty(num_tags))
        self.end_transitions = nn.Parameter(torch.empty(num_tags))
        self.transitions = nn.Parameter(torch.empty(num_tags, num_tags))
        self._allowed = None if labels is None else allowed_steps(labels, scheme)
        self.reset_parameters()
        if self.transitions.is_meta:
            self._parameters.update({name: _Placeholder(parameter.data) for name, parameter in self.named_parameters()})

    def reset_parameters(self) -> None:
        for parameter in (self.start_transitions, self.end_transitions, self.transitions):
            _randomised(parameter)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"

    def forward(
        self,
        emissions: Tensor,
        tags: Tensor,
        mask: Tensor | None = None,
        reduction: str = "sum",
        weights: Tensor | None = None,
    ) -> Tensor:
        """The log likelihood of `tags`.

        Args:
            tags: -100 masks a position, and -1 leaves its tag unknown. Or Booleans in the shape of `emissions`, for the
                tags that each position may have. Whatever is left open is summed over.
            reduction: "none", "sum", "mean" over sentences, or "token_mean".
            weights: (B,) for sentences, or in the shape of `mask` for tokens. A token's weight multiplies the log
                probability of its tag given the tags before it, which costs a pass for each change of weight.
        """
        if reduction not in ("none", "sum", "mean", "token_mean"):
            raise ValueError(f"invalid reduction: {reduction}")
        are_sets = tags.ndim == 3
        self._require_shape(tags, "tags", emissions.shape if are_sets else emissions.shape[:2])
        positions = self._live_positions(emissions, mask, None if are_sets else tags)
        emissions, given = (positions.closed(self._batched(values)) for values in (emissions, tags))
        if weights is not None and weights.ndim == 2:
            self._require_shape(weights, "weights", tags.shape[:2])
            by_token = positions.closed(self._batched(weights))
            likelihoods = self._by_prefixes(emissions, positions.lengths, given, by_token)
        else:
            likelihoods = _log_likelihoods(emissions, *self._constrained(), given, positions.lengths)
            if weights is not None:
                self._require_shape(weights, "weights", likelihoods.shape)
                likelihoods = torch.where(weights == 0, 0.0, likelihoods) * weights
        if reduction == "none":
            return likelihoods
        if reduction == "sum":
            return likelihoods.sum()
        count = len(likelihoods) if reduction == "mean" else positions.lengths.sum()
        return likelihoods.sum() / torch.as_tensor(count).clamp(min=1)

    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """The best tags for each sentence's live positions."""
        chain = self._plain_chain(emissions, mask)
        return [tags[:length] for tags, length in zip(chain.argmax.tolist(), chain.lengths.tolist())]

    def n_best(self, emissions: Tensor, n: int, mask: Tensor | None = None) -> list[list[tuple[list[int], float]]]:
        """For each sentence, up to `n` sequences with their log probabilities, the best first."""
        chain = self._plain_chain(emissions, mask)
        return [
            [
                (tags[:length].tolist(), min(score - log_z, 0.0))
                for tags, score in zip(paths, scores.tolist())
                if score > -np.inf
            ]
            for paths, scores, length, log_z in zip(*chain.top_k(n), chain.lengths, chain.log_partition.tolist())
        ]

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Each tag's probability, in the shape of `emissions`, and 0 at masked positions. It has gradients."""
        positions = self._live_positions(emissions, mask)
        marginals = self._chain(positions.closed(self._batched(emissions)), positions.lengths).marginals
        return self._batched(positions.reopened(marginals))

    def _batched(self, values: Tensor) -> Tensor:
        return values if self.batch_first else values.transpose(0, 1)

    @staticmethod
    def _require_shape(values: Tensor, name: str, shape: Sequence[int]) -> None:
        if values.shape != shape:
            raise ValueError(f"{name} must have shape {tuple(shape)}, got {tuple(values.shape)}")

    def _live_positions(self, emissions: Tensor, mask: Tensor | None, tags: Tensor | None = None) -> _LivePositions:
        if emissions.ndim != 3 or emissions.shape[2] != self.num_tags:
            raise ValueError(
                f"emissions must have 3 axes, the last of size {self.num_tags}, got {tuple(emissions.shape)}"
            )
        # NumPy is the quicker, where the values can be read.
        traced = is_traced([emissions])
        read: Any = (lambda tensor: tensor.to(emissions.device)) if traced else plain
        if mask is not None:
            self._require_shape(mask, "mask", emissions.shape[:2])
        live = read(torch.ones(emissions.shape[:2]) if mask is None else mask) != 0
        live = live if tags is None else live & (read(tags) != IGNORED)
        live = live if self.batch_first else live.T
        may_have_gaps = traced or (live[:, 1:] > live[:, :-1]).any()
        order = torch.as_tensor(~live, device=emissions.device).argsort(dim=1, stable=True) if may_have_gaps else None
        return _LivePositions(live.sum(1), order)

    def _constrained(self) -> list[Tensor]:
        parameters: list[Tensor] = [self.start_transitions, self.transitions, self.end_transitions]
        for place, allowed in enumerate(self._allowed or ()):
            parameters[place] = parameters[place].where(torch.tensor(allowed, device=parameters[place].device), -np.inf)
        return parameters

    def _chain(self, emissions: Tensor, lengths: Tensor) -> Any:
        start, transitions, end = self._constrained()
        return Chain(emissions, transitions, lengths, start, end)

    def _plain_chain(self, emissions: Tensor, mask: Tensor | None) -> Chain:
        positions = self._live_positions(emissions, mask)
        tensors = positions.lengths, positions.closed(self._batched(emissions)), *self._constrained()
        return _in_numpy(*map(plain, tensors))

    def _by_prefixes(self, emissions: Tensor, lengths: Tensor, tags: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum of log p(tag | tags before) telescopes into one of log p(prefix), where weights change."""
        positions, allowed = torch.arange(emissions.shape[1], device=emissions.device), _as_sets(tags, self.num_tags)
        lengths = torch.as_tensor(lengths, device=emissions.device)
        live = positions < lengths[:, None]
        if tags.ndim == 2 and not is_traced([emissions]) and (live & ~allowed.any(dim=2)).any():
            raise ValueError(_TAG_RANGE.format(self.num_tags - 1))
        weights, log_z = weights.where(live, 0), self._chain(emissions, lengths).log_partition
        drops = weights - nn.functional.pad(weights[:, 1:], (0, 1))
        items, lasts = drops.nonzero(as_tuple=True)
        prefixes = allowed[items] | (positions > lasts[:, None])[..., None]
        within = self._chain(emissions[items].where(prefixes, -np.inf), lengths[items]).log_partition
        # Forbidden tags give -inf, and no gradient.
        terms = (within - log_z[items]).where(within > -np.inf, -np.inf)
        weighted = (terms * drops[items, lasts]).to(log_z.dtype).where(terms > -np.inf, -np.inf)
        return (0 * log_z.nan_to_num(neginf=0.0)).index_add(0, items, weighted)


def _in_numpy(lengths: Ints, emissions: Floats, start: Floats, transitions: Floats, end: Floats) -> Chain:
    """At these sizes, a `Chain`'s bookkeeping for its ends would cost more than its sums."""
    scores = emissions.astype(np.result_type(emissions, start, np.float32), order="C")
    if scores.size:
        scores[:, 0] += start
        scores[np.arange(len(scores)), lengths - 1] += end
    return Chain(scores, transitions, lengths)


def _as_sets(tags: Tensor, count: int) -> Tensor:
    if tags.ndim == 3:
        return tags != 0
    return (tags[..., None] == torch.arange(count, device=tags.device)) | (tags[..., None] == UNKNOWN)


@make_traceable
def _log_likelihoods(*tensors: Tensor) -> Tensor:
    """log Z(tags) - log Z, from the emissions, start, transitions and end; the tags; and the lengths."""
    if is_traced(tensors):
        from plait.graph.operator import traced_call

        return traced_call(_log_likelihoods, *tensors)
    *scores, tags, lengths = tensors
    free = _in_numpy(plain(lengths), *map(plain, scores))
    likelihood = _Likelihood(free, tags)
    return Solved(Leaves({}, [], scores), scores, likelihood.value, likelihood.first, likelihood.second, 2).tensor()


class _Likelihood:
    def __init__(self, free: Chain, tags: Tensor) -> None:
        self.free, live = free, free.variables.mask
        self.tags = plain(tags).copy() if tags.ndim == 3 else np.where(live, plain(tags), -1).astype(np.int64)
        if (
            tags.ndim == 2
            and not UNKNOWN <= self.tags.min(initial=0) <= self.tags.max(initial=0) < free.variables.states
        ):
            raise ValueError(_TAG_RANGE.format(free.variables.states - 1))
        self.is_whole = tags.ndim == 2 and 0 < np.count_nonzero(self.tags >= 0) == np.count_nonzero(live)
        if self.is_whole:
            losses, self.excess = excess_counts(free, self.tags, np.ones(len(live)))
            self.value = -np.maximum(losses, 0.0)
        else:
            within = self.given.log_partition
            self.value = within - np.where(within > -np.inf, free.log_partition, 0.0)

    @cached_property
    def given(self) -> Chain:
        allowed = _as_sets(torch.from_numpy(self.tags), self.free.variables.states).numpy()
        return Chain(np.where(allowed, self.free.state_scores, -np.inf), self.free.transition, self.free.lengths)

    def first(self, weights: Floats) -> list[Floats]:
        if not self.is_whole:
            given, free = (StructureDerivatives(c).gradients(_ports(c), weights) for c in (self.given, self.free))
            return self._with_ends(*map(np.subtract, given, free))
        excess, share = self.excess, -weights[0]
        if (weights != weights[0]).any():
            excess, share = excess_counts(self.free, self.tags, weights)[1], -1.0
        return self._with_ends(excess["scores"] * share, excess["transition"] * share)

    def second(self, weights: Floats, directions: Sequence[Floats]) -> tuple[Floats, list[Floats]]:
        moved = _in_numpy(self.free.lengths, *directions)
        (of_given, given), (of_free, free) = (
            StructureDerivatives(c).changes(
                [*zip(_ports(c), (moved.state_scores, moved.transition))], _ports(c), weights
            )
            for c in (self.given, self.free)
        )
        return of_given - of_free, self._with_ends(*map(np.subtract, given, free))

    def _with_ends(self, of_tags: Floats, of_transitions: Floats) -> list[Floats]:
        items = self.free.lengths.nonzero()[0]
        of_last = of_tags[items, self.free.lengths[items] - 1]
        return [of_tags, of_tags[:, :1].sum(axis=(0, 1)), of_transitions, of_last.sum(axis=0)]


def _ports(chain: Chain) -> list[Port]:
    return [Port(chain), Port(chain, "transition")]

"""A linear-chain CRF layer with the interface and the `state_dict` of pytorch-crf."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from plait.data.spans import allowed_steps
from plait.factors.chain import Chain
from plait.graph.autograd import Leaves, doubles
from plait.graph.tensors import plain
from plait.kernels import Ints
from plait.learning.likelihood import excess_counts

IGNORED, UNKNOWN = -100, -1


class _LivePositions(NamedTuple):
    """Where the live positions are. With gaps in the mask, `order` (B, T) lists them first."""

    lengths: Ints
    order: Tensor | None

    def closed(self, values: Tensor) -> Tensor:
        return values if self.order is None else values[torch.arange(len(values))[:, None], self.order]

    def reopened(self, values: Tensor) -> Tensor:
        return self._replace(order=None if self.order is None else self.order.argsort(dim=1)).closed(values)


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
        live = np.arange(emissions.shape[1]) < positions.lengths[:, None]
        known = plain(given).astype(bool) | ~live[..., None] if are_sets else np.where(live, plain(given), 0)
        if not are_sets and not UNKNOWN <= known.min(initial=0) <= known.max(initial=0) < self.num_tags:
            raise ValueError(f"a tag must be from 0 to {self.num_tags - 1}, -1 for unknown, or -100 to be ignored")
        if weights is not None and weights.ndim == 2:
            self._require_shape(weights, "weights", tags.shape[:2])
            by_token = positions.closed(self._batched(weights)).where(torch.as_tensor(live, device=weights.device), 0)
            likelihoods = self._by_prefixes(emissions, positions.lengths, self._as_sets(known), by_token)
        else:
            if are_sets or known.min(initial=0) == UNKNOWN or not live.any():
                log_z = self._chain(emissions, positions.lengths).log_partition
                likelihoods = self._log_share(emissions, positions.lengths, self._as_sets(known), log_z)
            else:
                states = np.where(live, known.astype(np.int64), -1)
                likelihoods = _LogLikelihood.apply(states, positions.lengths, emissions, *self._constrained())
            if weights is not None:
                self._require_shape(weights, "weights", likelihoods.shape)
                likelihoods = torch.where(weights == 0, 0.0, likelihoods) * weights
        if reduction == "none":
            return likelihoods
        if reduction == "sum":
            return likelihoods.sum()
        return likelihoods.sum() / max(len(live) if reduction == "mean" else int(live.sum()), 1)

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

    def _as_sets(self, known: np.ndarray) -> np.ndarray:
        return known if known.ndim == 3 else (known[..., None] == np.arange(self.num_tags)) | (known[..., None] < 0)

    @staticmethod
    def _require_shape(values: Tensor, name: str, shape: Sequence[int]) -> None:
        if values.shape != shape:
            raise ValueError(f"{name} must have shape {tuple(shape)}, got {tuple(values.shape)}")

    def _live_positions(self, emissions: Tensor, mask: Tensor | None, tags: Tensor | None = None) -> _LivePositions:
        if emissions.ndim != 3 or emissions.shape[2] != self.num_tags:
            raise ValueError(
                f"emissions must have 3 axes, the last of size {self.num_tags}, got {tuple(emissions.shape)}"
            )
        live = np.ones(emissions.shape[:2], dtype=bool)
        if mask is not None:
            self._require_shape(mask, "mask", emissions.shape[:2])
            live &= plain(mask) != 0
        if tags is not None:
            live &= plain(tags) != IGNORED
        live = live if self.batch_first else live.T
        has_gaps = (live[:, 1:] > live[:, :-1]).any()
        order = torch.as_tensor(np.argsort(~live, axis=1, kind="stable"), device=emissions.device) if has_gaps else None
        return _LivePositions(live.sum(axis=1), order)

    def _constrained(self) -> list[Tensor]:
        parameters: list[Tensor] = [self.start_transitions, self.transitions, self.end_transitions]
        for place, allowed in enumerate(self._allowed or ()):
            parameters[place] = parameters[place].where(torch.tensor(allowed, device=parameters[place].device), -np.inf)
        return parameters

    def _chain(self, emissions: Tensor, lengths: Ints) -> Any:
        start, transitions, end = self._constrained()
        return Chain(emissions, transitions, lengths, start, end)

    def _plain_chain(self, emissions: Tensor, mask: Tensor | None) -> Chain:
        positions = self._live_positions(emissions, mask)
        return _in_numpy(positions.lengths, positions.closed(self._batched(emissions)), *self._constrained())

    def _log_share(self, emissions: Tensor, lengths: Ints, allowed: np.ndarray, log_z: Tensor) -> Tensor:
        """The log probability that every tag is `allowed`. Forbidden tags give -inf, and no gradient."""
        scores = emissions.where(torch.as_tensor(allowed, device=emissions.device), -np.inf)
        within = self._chain(scores, lengths).log_partition
        return (within - log_z).where(within > -np.inf, -np.inf)

    def _by_prefixes(self, emissions: Tensor, lengths: Ints, allowed: np.ndarray, weights: Tensor) -> Tensor:
        """The weighted sum of log p(tag | tags before) telescopes into one of log p(prefix), where weights change."""
        log_z = self._chain(emissions, lengths).log_partition
        drops = weights - nn.functional.pad(weights[:, 1:], (0, 1))
        item, last = np.nonzero(plain(drops))
        prefixes = allowed[item] | (np.arange(emissions.shape[1]) > last[:, None])[..., None]
        items, lasts = (torch.as_tensor(numbers, device=emissions.device) for numbers in (item, last))
        terms = self._log_share(emissions[items], lengths[item], prefixes, log_z[items])
        weighted = (terms * drops[items, lasts]).to(log_z.dtype).where(terms > -np.inf, -np.inf)
        return (0 * log_z.nan_to_num(neginf=0.0)).index_add(0, items, weighted)


def _in_numpy(lengths: Ints, *tensors: Tensor) -> Chain:
    emissions, start, transitions, end = map(plain, tensors)
    scores = emissions.astype(np.result_type(emissions, start, np.float32), order="C")
    if scores.size:
        scores[:, 0] += start
        scores[np.arange(len(scores)), lengths - 1] += end
    return Chain(scores, transitions, lengths)


class _LogLikelihood(torch.autograd.Function):
    """`Chain.log_prob` of whole tags. At these sizes, its general bookkeeping would cost more than its sums."""

    @staticmethod
    def forward(context: Any, states: Ints, lengths: Ints, *tensors: Tensor) -> Tensor:
        chain = _in_numpy(lengths, *tensors)
        losses, excess = excess_counts(chain, states, np.ones(len(states)))
        context.state = chain, states, losses < np.inf, excess
        context.save_for_backward(*tensors)
        return Leaves({}, [], tensors).tensor(-np.maximum(losses, 0.0))

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:
        (chain, states, is_possible, excess), tensors = context.state, context.saved_tensors
        if torch.is_grad_enabled():
            emissions, start, transitions, end = tensors
            again: Any = Chain(emissions, transitions, chain.lengths, start, end).log_prob(states)
            of_trained = iter(
                torch.autograd.grad(again, [t for t in tensors if t.requires_grad], upstream, create_graph=True)
            )
            return None, None, *(next(of_trained) if tensor.requires_grad else None for tensor in tensors)
        weights = np.where(is_possible, doubles(upstream), 0.0)
        share = -weights[0]
        if (weights != weights[0]).any():
            share, excess = -1.0, excess_counts(chain, states, weights)[1]
        of_tags = excess["scores"]
        at_ends = of_tags[:, 0].sum(axis=0), of_tags[np.arange(len(states)), chain.lengths - 1].sum(axis=0)
        gradients = zip((of_tags, at_ends[0], excess["transition"], at_ends[1]), tensors)
        return None, None, *(torch.from_numpy(array * share).to(like.device, like.dtype) for array, like in gradients)

"""A linear-chain CRF layer with the interface and the `state_dict` of pytorch-crf."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from plait.factors.chain import Chain
from plait.formats.spans import allowed_steps
from plait.graph.tensors import plain
from plait.kernels import Floats, Ints

IGNORED, UNKNOWN = -100, -1


class _Layout(NamedTuple):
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
            self._parameters.update({name: _Placeholder(each.data) for name, each in self.named_parameters()})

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
        layout = self._layout(emissions, mask, None if are_sets else tags)
        emissions, given = (layout.closed(self._batched(each)) for each in (emissions, tags))
        live = np.arange(emissions.shape[1]) < layout.lengths[:, None]
        known = plain(given).astype(bool) | ~live[..., None] if are_sets else np.where(live, plain(given), 0)
        if not are_sets and not UNKNOWN <= known.min(initial=0) <= known.max(initial=0) < self.num_tags:
            raise ValueError(f"a tag must be from 0 to {self.num_tags - 1}, -1 for unknown, or -100 to be ignored")
        scores, transitions = self._scores(emissions, layout.lengths)
        log_z: Any = Chain(scores, transitions, layout.lengths).log_partition
        if weights is not None and weights.ndim == 2:
            self._require_shape(weights, "weights", tags.shape[:2])
            by_token = torch.where(torch.as_tensor(live, device=log_z.device), layout.closed(self._batched(weights)), 0)
            likelihoods = _by_prefixes(scores, transitions, layout.lengths, self._as_sets(known), by_token, log_z)
        else:
            if are_sets or (known == UNKNOWN).any():
                score = _log_z_within(scores, transitions, layout.lengths, self._as_sets(known))
            else:
                score = _path_score(scores, transitions, known, live)
            likelihoods = _log_ratio(score, log_z)
            if weights is not None:
                self._require_shape(weights, "weights", likelihoods.shape)
                likelihoods = torch.where(weights == 0, 0.0, likelihoods) * weights
        if reduction == "none":
            return likelihoods
        return likelihoods.sum() / max({"sum": 1, "mean": len(live), "token_mean": int(live.sum())}[reduction], 1)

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
        layout = self._layout(emissions, mask)
        scores, transitions = self._scores(layout.closed(self._batched(emissions)), layout.lengths)
        marginals: Any = Chain(scores, transitions, layout.lengths).marginals
        return self._batched(layout.reopened(marginals))

    def _batched(self, values: Tensor) -> Tensor:
        return values if self.batch_first else values.transpose(0, 1)

    def _as_sets(self, known: np.ndarray) -> np.ndarray:
        return known if known.ndim == 3 else (known[..., None] == np.arange(self.num_tags)) | (known[..., None] < 0)

    @staticmethod
    def _require_shape(values: Tensor, name: str, shape: Sequence[int]) -> None:
        if values.shape != shape:
            raise ValueError(f"{name} must have shape {tuple(shape)}, got {tuple(values.shape)}")

    def _layout(self, emissions: Tensor, mask: Tensor | None, tags: Tensor | None = None) -> _Layout:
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
        return _Layout(live.sum(axis=1), order)

    def _constrained(self) -> list[Tensor]:
        parameters: list[Tensor] = [self.start_transitions, self.transitions, self.end_transitions]
        for place, allowed in enumerate(self._allowed or ()):
            parameters[place] = parameters[place].where(torch.tensor(allowed, device=parameters[place].device), -np.inf)
        return parameters

    def _scores(self, emissions: Tensor, lengths: Ints) -> tuple[Tensor, Tensor]:
        """The emissions with the scores of starting and ending, in at least float32; and the transitions."""
        start, transitions, end = self._constrained()
        dtype = torch.promote_types(torch.promote_types(emissions.dtype, start.dtype), torch.float32)
        return _WithEnds.apply(emissions.to(dtype), start.to(dtype), end.to(dtype), lengths), transitions.to(dtype)

    def _plain_chain(self, emissions: Tensor, mask: Tensor | None) -> Chain:
        layout, (start, transitions, end) = self._layout(emissions, mask), map(plain, self._constrained())
        scores: Floats = plain(layout.closed(self._batched(emissions))).astype(np.result_type(start, np.float32))
        if scores.size:
            scores[:, 0] += start
            scores[np.arange(len(scores)), layout.lengths - 1] += end
        return Chain(scores, transitions, layout.lengths)


class _WithEnds(torch.autograd.Function):
    """One step for autograd, where indexed assignments would each copy the whole gradient."""

    @staticmethod
    def forward(context: Any, emissions: Tensor, start: Tensor, end: Tensor, lengths: Ints) -> Tensor:
        scores = emissions.clone(memory_format=torch.contiguous_format)
        items = np.flatnonzero(lengths)
        context.lasts = [torch.as_tensor(each, device=scores.device) for each in (items, lengths[items] - 1)]
        scores[:, :1] += start
        scores[*context.lasts] += end
        return scores

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:
        return upstream, upstream[:, :1].sum(dim=(0, 1)), upstream[*context.lasts].sum(dim=0), None


def _path_score(scores: Tensor, transitions: Tensor, tags: Ints, live: np.ndarray) -> Tensor:
    chosen, present = (torch.as_tensor(each, device=scores.device) for each in (tags.astype(np.int64), live))
    steps = transitions.take(chosen[:, :-1] * len(transitions) + chosen[:, 1:]).where(present[:, 1:], 0.0)
    return scores.gather(2, chosen[..., None])[..., 0].where(present, 0.0).sum(dim=1) + steps.sum(dim=1)


def _log_z_within(scores: Tensor, transitions: Tensor, lengths: Ints, allowed: np.ndarray) -> Any:
    return Chain(
        scores.where(torch.as_tensor(allowed, device=scores.device), -np.inf), transitions, lengths
    ).log_partition


def _log_ratio(part: Tensor, whole: Tensor) -> Tensor:
    """Forbidden tags give -inf, and no gradient."""
    return (part - whole).where(part > -np.inf, -np.inf)


def _by_prefixes(
    scores: Tensor, transitions: Tensor, lengths: Ints, allowed: np.ndarray, weights: Tensor, log_z: Tensor
) -> Tensor:
    """The weighted sum of log p(tag | tags before) telescopes into one of log p(prefix), at each change of weight."""
    drops = weights - nn.functional.pad(weights[:, 1:], (0, 1))
    item, last = np.nonzero(plain(drops))
    prefixes = allowed[item] | (np.arange(scores.shape[1]) > last[:, None])[..., None]
    items, lasts = (torch.as_tensor(each, device=scores.device) for each in (item, last))
    terms = _log_ratio(_log_z_within(scores[items], transitions, lengths[item], prefixes), log_z[items])
    weighted = (terms * drops[items, lasts]).to(log_z.dtype).where(terms > -np.inf, -np.inf)
    return (0 * log_z.nan_to_num(neginf=0.0)).index_add(0, items, weighted)

"""A chain whose states refine the visible labels."""

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.factors.chain import Chain
from plait.graph.arrays import expectation
from plait.graph.structure import Solution, Structure, Wanted
from plait.graph.variables import Variables
from plait.kernels import Floats


class LatentChain(Structure):
    """Each of K labels has L latent states, which are summed over. State s belongs to label s // L.

    Several on the same labels are a product of experts, for `expectation_propagation`. The best labels are NP-hard to
    find even for one, so it has no `argmax`; and `entropy` is that of the latent states.

    Args:
        labels: `Variables` (B, T) with K states, such as a `Chain`'s; or their scores (B, T, K).
        latent_scores: (B, T, K L).
        transition: between latent states, as for `Chain`.

    Raises:
        ValueError: for a wrong shape, or NaN or +inf outside the padding.
    """

    parameter_names = ("latent_scores", "transition")
    has_exact_messages = declares_all_scores = True
    latent_scores: Floats
    transition: Floats

    def __init__(self, labels: Variables | ArrayLike, latent_scores: ArrayLike, transition: ArrayLike) -> None:
        super().__init__(labels)
        view, shape = self.variables, tuple(np.shape(latent_scores))
        if len(shape) != 3 or shape[:2] != view.shape or not shape[2] or shape[2] % view.states:
            raise ValueError(
                f"latent_scores must have shape {view.shape} + (a multiple of {view.states},), not {shape}"
            )
        self.set_parameter("latent_scores", latent_scores, view.mask)
        checked = Chain(Variables(self.latent_scores, view.mask), self.as_array("transition", transition))
        self.transition, self.lengths, self.substates = checked.transition, checked.lengths, shape[2] // view.states

    @cached_property
    def _chain(self) -> Chain:
        return Chain(self.latent_scores, self.transition, self.lengths)

    def refined(self, scores: Floats) -> Floats:
        """The scores of the latent states, when the labels have these."""
        return self.latent_scores + scores.repeat(self.substates, axis=2)

    def visible(self, marginals: Floats) -> Floats:
        return marginals.reshape(*marginals.shape[:2], self.variables.states, self.substates).sum(axis=3).clip(max=1)

    def solve(self, incoming: Floats, weights: Floats, wanted: Wanted = "counts") -> Solution:
        if wanted == "log_marginals":
            log_z, logs, _ = self._chain.solve(self.refined(incoming), weights, wanted)
            return Solution(log_z, np.logaddexp.reduce(logs.reshape(*incoming.shape, self.substates), axis=3), {})
        log_z, marginals, counts = self._chain.solve(self.refined(incoming), weights)
        return Solution(log_z, self.visible(marginals), counts | {"latent_scores": marginals * weights[:, None, None]})

    def expected_inner_score(self, parameters: dict[str, Floats]) -> Floats:  # type: ignore[override]
        chain = self._chain._under(self.refined(self.state_scores))
        return expectation(chain.marginals, parameters["latent_scores"]) + chain.expected_inner_score(parameters)

    def sample_over(self, scores: Floats, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._chain.sample_over(self.refined(scores), count, rng) // self.substates

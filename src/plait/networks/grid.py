"""A Markov random field over the pixels of an image."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plait.factors.table import Table
from plait.graph.factor_graph import FactorGraph
from plait.graph.tensors import is_tensor
from plait.graph.variables import Variables


class Grid(FactorGraph):
    """Each variable is joined to its four neighbours, by the tables `across` and `down`.

    Args:
        scores: (B, H, W, K), or `Variables` or `Booleans` of shape (B, H, W).
        pairwise: (K, K), with the left or upper variable first; or one number, the score of two equal states (Potts).
    """

    def __init__(self, scores: ArrayLike | Variables, pairwise: Any) -> None:
        self.variables = pixels = scores if isinstance(scores, Variables) else Variables(scores)
        if len(pixels.shape) != 3:
            raise ValueError(f"a Grid's variables must have shape (B, H, W), not {pixels.shape}")
        if np.ndim(pairwise) == 0:
            same = np.eye(pixels.states, dtype=bool)
            pairwise = (
                pairwise.expand(pixels.states).diag_embed() if is_tensor(pairwise) else np.where(same, pairwise, 0.0)
            )
        self.across = Table(pairwise, pixels[:, :, :-1], pixels[:, :, 1:])
        self.down = Table(pairwise, pixels[:, :-1], pixels[:, 1:])
        super().__init__(self.across, self.down)

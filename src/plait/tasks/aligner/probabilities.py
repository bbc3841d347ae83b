"""From the marginals of a pair's links to the share of such links that are right."""

from collections.abc import Iterable

import numpy as np

from plait.data.parallel.links import Gold, Link
from plait.kernels import Floats
from plait.tasks.calibration import Outcomes, Platt

# With no gold there is nothing to hold out. This map is fitted to the dev links of six language pairs.
WITHOUT_GOLD = Platt(slope=0.25, bias=1.36, doubt=6.15)
# A map is fitted to the links that are chosen, and says nothing of marginals far below this.
_LOWEST_CHOSEN = 0.4


def calibrated(marginals: Floats, platt: Platt) -> Floats:
    """For a pair's grid. Unlikely links are only scaled down, so that the order of all links is kept."""
    if platt == Platt():
        return marginals
    doubt, is_likely = _hesitation(marginals), marginals > _LOWEST_CHOSEN
    probabilities = marginals * min(float(platt(_LOWEST_CHOSEN, doubt)) / _LOWEST_CHOSEN, 1.0)
    probabilities[is_likely] = platt(_open_to_doubt(marginals[is_likely]), doubt)
    return probabilities


def add_links(outcomes: Outcomes, marginals: Floats, links: Iterable[Link], gold: Gold) -> None:
    """How the chosen links of a pair turned out, if it has been aligned."""
    if gold.possible and (chosen := list(links)):
        shares = _open_to_doubt(marginals[*zip(*chosen)])
        outcomes.add("links", shares, (link in gold.possible for link in chosen), _hesitation(marginals))


def _hesitation(marginals: Floats) -> float:
    """Σ m (1 - m) / Σ m. The more a model wavers over a pair, the less even its surest links are to be trusted."""
    return float((marginals * (1 - marginals)).sum() / max(marginals.sum(), 1e-9))


def _open_to_doubt(marginals: Floats) -> Floats:
    """No link is certain, though its marginal may round to 1."""
    return np.minimum(marginals.astype(np.float64), 1 - 1e-9)

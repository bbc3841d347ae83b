"""Why a model chose a label."""

from collections.abc import Sequence
from typing import Any

from plait.features.scorer import Reasons
from plait.kernels import Floats
from plait.tasks.calibration import rounded


def explained(
    labels: Sequence[str], chosen: int, probabilities: Floats, reasons: Reasons, alike: Any = None
) -> dict[str, Any]:
    """How much more each reason gives the chosen label than its likeliest rival, which is none of those `alike`."""
    rivalry = probabilities.copy()
    rivalry[chosen if alike is None else alike] = -1.0
    rival = int(rivalry.argmax()) if rivalry.max() >= 0 else chosen
    names, added = reasons
    gaps = sorted(zip(names, (added[:, chosen] - added[:, rival]).tolist()), key=lambda reason: -abs(reason[1]))
    return {
        "label": labels[chosen],
        "probability": rounded(probabilities[chosen]),
        "rival": labels[rival],
        "rival_probability": rounded(probabilities[rival]),
        "reasons": [[name, round(gap, 3)] for name, gap in gaps],
    }

"""Labels that are one label in two spellings, such as `loc` and `LOC`, or `zip_code` and `ZipCode`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

from plait.errors import InputError, warn

_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[-_ ](?=[^\W\d_])")
# A slip is at most this many, or this share of the usual spelling's count, and is well outnumbered.
_FEW, _SHARE, _OUTNUMBERED = 3, 0.02, 5


def check_spellings(
    counts: Mapping[str, int], fault: Callable[[str, str], InputError], known: Collection[str] = ()
) -> None:
    """Refuse a rare second spelling of a label, and a new spelling of one that the model has.

    Some tag sets tell labels apart by case. Two spellings that are both common show that, and get only a warning.

    Args:
        counts: how often the training data has each label.
        fault: from a label and a cause, the error at the label's first place.
        known: the labels of a model that goes on training.
    """
    groups = defaultdict(list)
    for label in sorted({*counts, *known}, key=lambda label: (label not in known, -counts.get(label, 0), label)):
        groups[_BETWEEN_WORDS.sub("", unicodedata.normalize("NFKC", label)).casefold()].append(label)
    twins = [(usual, other) for usual, *others in groups.values() for other in others]
    new = [(usual, other) for usual, other in twins if other not in known]
    if not new:
        return

    def is_slip(usual: str, other: str) -> bool:
        many, few = counts.get(usual, 0), counts[other]
        is_rare = few <= max(_FEW, _SHARE * many)
        return (is_rare or not many) if usual in known else (is_rare and _OUTNUMBERED * few <= many)

    usual, other = next((pair for pair in new if is_slip(*pair)), new[0])
    where = "in the model" if usual in known else f"elsewhere ({counts[usual]:,} against {counts[other]:,})"
    cause = f"{other!r} is spelt {usual!r} {where}"
    if new == twins and all(is_slip(*pair) for pair in new):
        raise fault(other, f"{cause}; use one spelling, or a different name if they are two labels")
    warn(fault(other, f"{cause}; they are learnt as two labels"))

"""Expectation maximisation (Dempster, Laird and Rubin 1977), for any model that is estimated from counts.

E: counts = Σ_examples E_{p(y | x, model)}[ counts(x, y) ]            M: model = estimate(counts)
"""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

from plait.kernels.shards import Shards, place


class Accumulator(Protocol):
    def add(self, part: Any) -> None: ...


_Model = TypeVar("_Model")
_Counts = TypeVar("_Counts", bound=Accumulator)


def expectation_maximisation(
    model: _Model,
    shards: Shards[Any],
    context: Any,
    expect: Callable[[tuple[Any, _Model], Any], tuple[Any, float]],
    no_counts: Callable[[], _Counts],
    estimate: Callable[[_Counts], _Model],
    report: Callable[[float, float], None] = lambda share, log_z: None,
) -> Iterator[tuple[_Model, _Counts, float]]:
    """Without end: each new model, the counts behind it, and the examples' log Z under the model before.

    Args:
        context: whatever else `expect` needs, from `place`.
        expect: a function of a module, from (context, model) and a shard to the shard's counts and log Z.
        report: takes the share of the pass that is done, and log Z so far.
    """
    while True:
        counts, total = no_counts(), 0.0
        for done, (part, log_z) in enumerate(shards.map(expect, (context, place(model))), 1):
            counts.add(part)
            report(done / len(shards), total := total + log_z)
        model = estimate(counts)
        yield model, counts, total

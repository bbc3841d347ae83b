"""A model file for the weights of a user's own graph."""

from collections.abc import Mapping

from plait.data.files import PathLike
from plait.learning.weights import Weights
from plait.store import model_file
from plait.store.model_file import ModelState


def save(weights: Mapping[str, Weights], path: PathLike) -> None:
    """Write `Weights` by name. `plait.load` gives the same dict back, and runs no code.

    Raises:
        TypeError: `weights` is no dict from strings to `Weights`.
    """
    if not isinstance(weights, Mapping) or not all(
        isinstance(name, str) and isinstance(table, Weights) for name, table in weights.items()
    ):
        raise TypeError("save takes a dict from names to Weights; a model or a network has a save method of its own")
    arrays = {str(number): table.values for number, table in enumerate(weights.values())}
    model_file.write(path, ModelState("weights", {"names": list(weights)}, arrays))


def restored(saved: ModelState) -> dict[str, Weights]:
    return {str(name): Weights(saved.arrays[str(number)]) for number, name in enumerate(saved.settings["names"])}

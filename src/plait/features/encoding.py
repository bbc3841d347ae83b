"""A user's choice of encoder, and the training that goes with it. PyTorch is imported only when one is built."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from plait.errors import InputError
from plait.features.embedding.exported import ExportedNetwork
from plait.learning.settings import Training
from plait.store.model_file import ModelState


class Encoding(NamedTuple):
    """`name` is "bilstm", a Hugging Face model, or a folder that holds one."""

    name: str
    freeze: bool

    @classmethod
    def of(cls, name: object, freeze: bool) -> Self | None:
        if freeze and name in (None, "bilstm"):
            raise InputError("only a pretrained encoder can be frozen; name one")
        return None if name is None else cls(str(name), bool(freeze))

    def training(self, examples: int, new: int) -> Training:
        """A network that starts from nothing needs many more steps than one that is only tuned.

        Where only some of the examples are `new`, shorter steps keep what the others taught.
        """
        is_tuned = self.name != "bilstm" and not self.freeze
        steps, fewest, rate, dropout = (1_000, 3, 1e-3, 0.1) if is_tuned else (6_000, 20, 3e-3, 0.4)
        rate *= new / examples
        batch_size = min(max(examples // 100, 4), 32)
        epochs = min(max(math.ceil(steps * batch_size / examples), fewest), 20 if is_tuned else 60)
        # The rate falls to nothing over the epochs, and the last ones gain most, so dev data rarely cuts them short.
        return Training("adamw", epochs, batch_size, rate, l2=0.01, patience=max(epochs // 2, 3), dropout=dropout)

    def network(self, build: Callable[[Any], Any], columns: Sequence[Sequence[str]], training: Training) -> Any:
        """`build` makes a task's network around the encoder, and `columns` hold all of the training data."""
        from plait.nn.encoder import Encoder
        from plait.nn.modules import best_device, seeded

        with seeded(training.seed):
            return build(Encoder.untrained(self.name, self.freeze, training.dropout, columns)).to(best_device()).eval()


def network_to_saved(network: Any) -> ModelState:
    if isinstance(network, ExportedNetwork):
        return network.saved
    from plait.nn.modules import arrays_of

    return ModelState("", network.encoder.settings, arrays_of(network))


def network_from_saved(build: Callable[[Any], Any], saved: ModelState) -> tuple[Encoding, Any]:
    if "embedder" in saved.settings:
        return Encoding(str(saved.settings["name"]), False), ExportedNetwork(saved)
    from plait.nn.encoder import Encoder
    from plait.nn.modules import restored

    network = restored(lambda: build(Encoder(saved.settings)), saved)
    return Encoding(str(saved.settings["name"]), saved.flag("freeze")), network

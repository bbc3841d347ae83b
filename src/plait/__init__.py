"""Variational inference in structured models, where a dynamic program is just a factor."""

import lazy_loader

__version__ = "0.1.0"

# The names in `__init__.pyi` are imported on first use, so that `plait --help` does not wait for Numba.
__getattr__, _, _EXPORTS = lazy_loader.attach_stub(__name__, __file__)
# `import *` must work without the extras that some of them need.
__all__ = [name for name in _EXPORTS if name not in ("CRF", "nn", "protocol", "tasks", "testing")]


def __dir__() -> list[str]:
    return [*__all__, "nn", "tasks"]

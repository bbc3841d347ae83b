"""The error for input that the user can correct."""

import warnings
from importlib.util import find_spec


class InputError(ValueError):
    """A file or a setting is at fault. The message is one line: file, line number and cause, as far as known."""

    def __init__(self, cause: str, source: object = None, line: int | None = None) -> None:
        places = [] if source is None else [str(source)]
        if line is not None:
            places.append(f"line {line}")
        super().__init__(f"{', '.join(places)}: {cause}" if places else cause)


class InputWarning(UserWarning):
    """The input can be used, but the user should know how."""


def warn(fault: InputError) -> None:
    """Report a fault that the work can go on without."""
    warnings.warn(str(fault), InputWarning, stacklevel=3)


class MissingExtra(ImportError):
    """An optional package is not installed. The message says how to get it."""


def require(package: str, user: str, extra: str | None = None) -> None:
    """`extra` installs the package, and by default has its name."""
    if find_spec(package) is None:
        extra = extra or package
        raise MissingExtra(f"{user} needs {extra}; install it with: pip install 'plait[{extra}]'", name=package)

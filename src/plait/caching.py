"""A cached property that threads do not queue for."""

import functools
from typing import TYPE_CHECKING, Any, TypeVar

_Value = TypeVar("_Value")


class cached_property(functools.cached_property[_Value]):
    """Before Python 3.12, the library's holds one lock for all instances, so two chains could not be solved at once.

    Two threads may both work out one instance's value, and get equal ones.
    """

    if not TYPE_CHECKING:

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))

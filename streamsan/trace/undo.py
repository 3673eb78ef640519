"""Changes to the process that last only for a while."""

from contextlib import ExitStack
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

ABSENT = object()


class Undo(ExitStack):
    """Takes its changes back when it is closed, the latest first."""

    def set(self, owner: Any, name: str, value: object) -> None:
        """Sets an item of a dict, or an attribute of anything else."""
        if isinstance(owner, dict):
            old, put, remove = owner.get(name, ABSENT), owner.__setitem__, owner.pop
        else:
            is_namespace = isinstance(owner, type | ModuleType) or _is_method(owner, name)
            old = vars(owner).get(name, ABSENT) if is_namespace else getattr(owner, name)
            put, remove = partial(setattr, owner), partial(delattr, owner)
        put(name, value)
        if old is ABSENT:
            self.callback(remove, name)
        else:
            self.callback(put, name, old)


def _is_method(owner: object, name: str) -> bool:
    """An object's own attribute hides such a one, and is removed to bring it back."""
    return isinstance(getattr(type(owner), name, None), FunctionType)

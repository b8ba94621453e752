"""Adds behaviour to a module of any class, in place."""

from functools import cache
from typing import Any

from torch.nn import Module


class Mixin(Module):
    """Comes before the module's own class, whose name it takes, since transformers and peft go by names."""

    @classmethod
    def add_to(cls, module: Module) -> None:
        if not isinstance(module, cls):
            module.__class__ = _mixed(cls, type(module))  # type: ignore[arg-type]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return empty_module, type(self).__bases__, self.__getstate__()  # type: ignore[no-untyped-call]


@cache
def _mixed(mixin: type, own: type) -> Any:
    return type(own.__name__, (mixin, own), {"__module__": own.__module__, "__qualname__": own.__qualname__})


def empty_module(mixin: type, own: type) -> Any:
    """Pickles hold this name."""
    return object.__new__(_mixed(mixin, own))

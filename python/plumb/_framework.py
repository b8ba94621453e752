"""What an operation needs from the library that owns its arrays, and how that library is found."""

import sys
from abc import ABC, abstractmethod
from functools import cache
from typing import Any

from plumb._native import Function


class Framework(ABC):
    """The shim's functions take a stream, then `arrays`, then `options`.

    `arrays` starts with the output and the workspace, and an entry may also be None or a float. `names` has the
    argument name of each entry.
    """

    array_type: type[Any]
    dtype_example: str

    @abstractmethod
    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        """A new array on the device of `like`, and of its type if `dtype` is None."""

    @abstractmethod
    def clear(self, array: Any) -> None:
        """Fills the array with zeros, on the current stream."""

    @abstractmethod
    def as_dtype(self, dtype: Any) -> Any:
        """The framework's own object for the type, or None if it does not name one."""

    @abstractmethod
    def query(
        self, function: Function, names: tuple[str, ...], arrays: tuple[Any, ...], options: tuple[Any, ...]
    ) -> Any:
        """Returns the answer of a function that writes nothing."""

    @abstractmethod
    def launch(
        self,
        function: Function,
        names: tuple[str, ...],
        arrays: tuple[Any, ...],
        options: tuple[Any, ...],
        result: Any,
        in_place: bool,
    ) -> Any:
        """Runs a function and returns `result`, its output or a list of them: the caller's own if `in_place`."""

    def plain_product(self, a: Any, b: Any, offs: Any, bias: Any, rest: tuple[Any, ...]) -> Any:
        """A short cut for the commonest eager calls. None leaves the call, and its errors, to the general path.

        The product is dense if `offs` is None. `rest` holds the shim's arguments from alpha on.
        """
        return None

    def checked(self, name: str, value: Any) -> Any:
        if not isinstance(value, self.array_type):
            raise self.wrong_kind(name, value)
        return value

    def wrong_kind(self, name: str, value: object) -> TypeError:
        return TypeError(f"{name} is a {_type_name(type(value))}; it must be a {_type_name(self.array_type)}, as a is")


def _type_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


@cache
def framework_of(kind: type, name: str = "a") -> Framework:
    """The framework of an argument, from its type. No framework is imported that the caller has not."""
    if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor):
        from plumb._torch import Torch

        return Torch()
    if (numpy := sys.modules.get("numpy")) and issubclass(kind, numpy.ndarray):
        from plumb._ndarray import NumPy

        return NumPy(numpy)
    if (cupy := sys.modules.get("cupy")) and issubclass(kind, cupy.ndarray):
        from plumb._ndarray import CuPy

        return CuPy(cupy)
    raise TypeError(f"{name} is a {_type_name(kind)}; it must be a torch, CuPy or NumPy array")

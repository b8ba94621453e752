"""What an operation needs from the library that owns its arrays, and how that library is found."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from plumb._base.native import Function

Names = tuple[str, ...]
Values = tuple[Any, ...]
WRITTEN = ("out", "workspace", "status")
"""How the names begin of the caller's arrays that a call writes."""


class Framework(ABC):
    """The shim's functions take a stream, then `arrays`, then `options`.

    `arrays` starts with the output and the workspace, and an entry may also be None, a float or a Quantized.
    `names` has the argument name of each entry.
    """

    array_type: type[Any]
    dtype_example: str

    @abstractmethod
    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        """A new array on the device of `like`, and of its type if `dtype` is None."""

    @abstractmethod
    def fill(self, array: Any, value: float) -> None:
        """On the current stream, and without a copy from the host, which a graph could not capture."""

    def clear(self, array: Any) -> None:
        self.fill(array, 0)

    @abstractmethod
    def copy(self, array: Any) -> Any:
        """A contiguous one, made on the current stream."""

    @abstractmethod
    def host_values(self, array: Any) -> list[Any]:
        """The elements, if the host can read them at no cost. Otherwise none."""

    def keep_for_graph(self, *arrays: Any) -> None:  # noqa: B027
        """Says that work on the current stream uses these, for a framework whose allocator cannot see a capture."""

    @abstractmethod
    def as_dtype(self, dtype: Any) -> Any:
        """The framework's own object for the type, or None if it does not name one."""

    @abstractmethod
    def named_dtype(self, name: str) -> Any:
        """The type that PyTorch knows by this name."""

    @abstractmethod
    def query(self, function: Function, names: Names, arrays: Values, options: Values) -> Any:
        """Returns the answer of a function that writes nothing."""

    @abstractmethod
    def launch(
        self, function: Function, names: Names, arrays: Values, options: Values, result: Any, in_place: bool
    ) -> Any:
        """Runs a function and returns `result`, its output or a list of them: the caller's own if `in_place`.

        It knows nothing of gradients.
        """

    def plain_product(
        self, a: Any, b: Any, out: Any, dtype: Any, terms: Values, groups: Values, options: Values
    ) -> Any:
        """A short cut for eager calls without a gradient. None leaves the call, and its errors, to the general path.

        `terms` holds workspace, bias, c, alpha and beta. `groups` holds offs, counts and status, or nothing if the
        product is dense. A grouped product has `offs`, or else `counts` and `out`.
        """
        return None

    def as_planned(self, call: Any) -> Any:
        """The call in the types that it would run in. What has to be cast holds no values."""
        return call

    # A framework that traces or differentiates steps in through these four. `run` does the work on plain memory.

    def products(self, calls: list[Any], run: Callable[["Framework", list[Any]], list[Any]]) -> list[Any]:
        return run(self, calls)

    def quantize(self, x: Any, recipe: Any, run: Callable[..., Any]) -> Any:
        return run(self, x, recipe)

    def dequantize(self, operand: Any, dtype: Any, run: Callable[..., Any]) -> Any:
        return run(self, operand, dtype)

    def moe(self, layer: Any, options: Values, out: Any, run: Callable[..., Any]) -> Any:
        return run(self, layer, options, out)

    def checked(self, name: str, value: Any, first: str = "a") -> Any:
        if not isinstance(value, self.array_type):
            raise self.wrong_kind(name, value, first)
        return value

    def checked_dtype(self, name: str, given: Any) -> Any:
        dtype = self.as_dtype(given)
        if dtype is None:
            raise TypeError(f"{name} is {given!r}; it must be a type such as {self.dtype_example}")
        return dtype

    def wrong_kind(self, name: str, value: object, first: str = "a") -> TypeError:
        kind = _type_name(self.array_type)
        return TypeError(f"{name} is a {_type_name(type(value))}; it must be a {kind}, as {first} is")


def _type_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


_known: dict[type, Framework] = {}


def framework_of(kind: type, name: str = "a") -> Framework:
    """The framework of an argument, from its type. No framework is imported that the caller has not.

    The imports here are the only ones in the package that run upward.
    """
    # Not through `sys.modules`: PyTorch's compiler would walk over it, and fail if anything were imported meanwhile.
    of_torch = hasattr(kind, "__torch_dispatch__")
    if of_torch:
        import torch
    compiling = of_torch and torch.compiler.is_dynamo_compiling()  # It would recompile as the cache grows.
    if not compiling and (found := _known.get(kind)) is not None:
        return found
    if of_torch and issubclass(kind, torch.Tensor):
        from plumb._torch.framework import TORCH

        found = TORCH
    elif (numpy := sys.modules.get("numpy")) and issubclass(kind, numpy.ndarray):
        from plumb._arrays import NumPy

        found = NumPy(numpy)
    elif (cupy := sys.modules.get("cupy")) and issubclass(kind, cupy.ndarray):
        from plumb._arrays import CuPy

        found = CuPy(cupy)
    else:
        raise TypeError(f"{name} is a {_type_name(kind)}; it must be a torch, CuPy or NumPy array")
    return found if compiling else _known.setdefault(kind, found)

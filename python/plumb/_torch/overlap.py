"""Overlap among the arguments of a traced call. The operators never see `out` or `status`, so the library cannot tell.

The answer comes from the tensors that the tracer holds, since a compiler is free to place those of the finished graph.
"""

from collections import defaultdict
from typing import Any

import torch
import tvm_ffi
from torch import Tensor

from plumb._base.call import Call
from plumb._base.native import load_function
from plumb._torch.modes import PLAIN, tensors_in
from plumb._torch.private import example_of, is_fake, never_traced, storage_identity

SCHEMA = "overlap(Tensor[] tensors, int written, int[] twins) -> Tensor"
_READ = ("a", "b", "bias", "c", "alpha", "beta", "offs", "counts")


def refuse_overlap(calls: list[Call]) -> None:
    """For one product, or those of a list, as an eager call would."""
    names: list[str] = []
    tensors: list[Tensor] = []
    twins: list[int] = []

    def add(name: str, value: Any, twin: int = -1) -> int:
        place = -1
        for tensor in tensors_in([value]):
            if type(tensor) in PLAIN or is_fake(tensor):  # Other subclasses hide their memory.
                place = len(tensors)
                names.append(name)
                tensors.append(tensor)
                twins.append(twin)
        return place

    suffixes = [f"[{index}]" if len(calls) > 1 else "" for index in range(len(calls))]
    outs = [add("out" + suffixes[index], call.out) for index, call in enumerate(calls)]
    add("status", calls[0].status)
    written = len(tensors)
    if not written:
        return
    for index, call in enumerate(calls):
        for name in _READ:
            if name != "c" or isinstance(call.beta, Tensor) or call.beta != 0:
                add(name + suffixes[index], getattr(call, name), outs[index] if name == "c" else -1)
    _, found, first, second = torch.ops.plumb.overlap(tensors, written, twins).shape
    if found:
        other = "itself" if first == second else names[second]
        raise ValueError(
            f"{names[first]} overlaps {other}; what is written must share no memory with anything else, "
            "except that c may be out itself"
        )


@never_traced  # After a graph break it would be traced itself.
def find_overlap(tensors: list[Tensor], written: int, twins: list[int]) -> Tensor:
    """Looks for a tensor that overlaps one of the first `written`, other than by being the very view of its twin.

    A tracer knows nothing of a result but its shape, so that is the answer: `[0, found, one place, the other]`.
    """
    views = [_view(tensor) for tensor in tensors]
    places_in = defaultdict(list)
    for place, view in enumerate(views):
        if view is not None and (twins[place] < 0 or view != views[twins[place]]):
            places_in[view[0]].append((place, view[1]))
    for members in places_in.values():
        places, fields = zip(*members, strict=True)
        if found := load_function("overlap")(fields, sum(place < written for place in places)):
            return tensors[0].new_empty((0, 1, places[found[0]], places[found[1]]), dtype=torch.bool)
    return tensors[0].new_empty((0, 0, 0, 0), dtype=torch.bool)


def _view(x: Tensor) -> tuple[Any, tuple[Any, ...]] | None:
    """The space in which a tensor's addresses count, and the shim's fields. None if its sizes depend on data."""
    numbers = [example_of(n) for n in (x.storage_offset(), *x.shape, *x.stride())]
    if None in numbers:
        return None
    size, shape = x.element_size(), numbers[1 : 1 + x.ndim]
    strides = [0 if extent == 1 else stride * size for extent, stride in zip(shape, numbers[1 + x.ndim :], strict=True)]
    storage = x.untyped_storage()
    space, address = (
        (storage_identity(storage), numbers[0] * size) if storage.device.type == "meta" else (x.device, x.data_ptr())
    )
    return space, (address, tvm_ffi.dtype(f"uint{8 * size}"), 0, *shape, *strides)

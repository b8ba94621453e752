"""Every hook of PyTorch that Plumb uses and PyTorch does not promise to keep. Check these with each new release."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.utils import _pytree

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

# ---- Modes. They are aliases and not wrappers, since every eager call asks them.

dispatch_mode_count = torch._C._len_torch_dispatch_stack
is_jit_tracing = torch._C._is_tracing
is_any_autocast_enabled = torch._C._is_any_autocast_enabled
is_in_transform = torch._C._are_functorch_transforms_active
is_graph_retained = torch._C._autograd._get_current_graph_task_keep_graph


def is_in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def without_transforms(function: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """Its `apply`, less the Python that serves torch.func."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc, no-any-return]


# ---- Tensors

current_gpu: Any = getattr(torch._C, "_cuda_getDevice", None)  # A build without CUDA lacks it.
empty_on_current_gpu = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
"""What compiled code allocates with. It skips the dispatcher."""
is_wrapped_by_transform = torch._C._functorch.is_functorch_wrapped_tensor
is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor
shares_storage = torch._C._is_alias_of  # type: ignore[attr-defined]


def is_zeros_without_storage(x: Tensor) -> bool:
    return x._is_zerotensor()


def version_of(x: Tensor) -> int:
    return x._version


def is_fake(x: Tensor) -> bool:
    return isinstance(x, FakeTensor)


def storage_identity(storage: torch.UntypedStorage) -> Any:
    return storage._cdata


# ---- Tracing

check_value: Callable[..., None] = torch._check_value
never_traced = _disable_dynamo
"""As torch.compiler.disable, without importing the compiler."""


def constant_when_traced(function: FunctionT) -> FunctionT:
    """As torch.compiler.assume_constant_result, without importing the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def example_of(size: Any) -> Any:
    """The value that a symbolic size was traced with, without a guard on it. None if it depends on data."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def is_recording_graph() -> bool:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return get_proxy_mode() is not None


def flop_counter_mode() -> Any:
    """The class of the dispatch mode that a FlopCounterMode enters, if there is one."""
    from torch.utils import flop_counter

    return getattr(flop_counter, "_FlopCounterMode", None)


def is_dtensor_spec(x: object) -> bool:
    from torch.distributed.tensor._dtensor_spec import DTensorSpec

    return isinstance(x, DTensorSpec)


# ---- Subclasses

make_wrapper_subclass = Tensor._make_wrapper_subclass
refuse_data_pointer = torch._C._set_throw_on_mutable_data_ptr
without_subclass_overrides = torch._C.DisableTorchFunctionSubclass
converting_copy = torch.ops.aten._to_copy.default
tree_leaves = _pytree.tree_leaves
tree_map_only = _pytree.tree_map_only


def written_arguments(operator: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[Any]:
    for place, argument in enumerate(operator._schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            yield args[place] if place < len(args) else kwargs.get(argument.name)

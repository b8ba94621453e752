"""vLLM's kernels, without the rest of vLLM, which needs a PyTorch of its own and dozens of other packages.

Its binaries use PyTorch's stable ABI. Its Python functions are run unchanged from the files where they lie.
"""

import __future__

import ast
import functools
import importlib.util
import sys
from importlib.metadata import distribution
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, overload

import torch

from bench.serving.rivals import vllm_files


def path(name: str) -> Path:
    return Path(str(distribution("vllm").locate_file(name)))


@functools.cache
def operators() -> Any:
    """`torch.ops`, with vLLM's in `_C` and `_moe_C`."""
    for library in vllm_files.LIBRARIES:
        torch.ops.load_library(path(library))
    return torch.ops


@functools.cache
def functions() -> Any:
    ops = operators()._moe_C
    import triton
    from torch._subclasses.fake_tensor import FakeTensor

    capability = torch.cuda.get_device_capability()
    platform = SimpleNamespace(
        is_cuda=lambda: True,
        is_rocm=lambda: False,
        get_device_capability=lambda _: capability,
        is_device_capability=lambda number: divmod(number, 10) == capability,
        is_device_capability_family=lambda number: number // 10 == capability[0],
    )
    module = ModuleType("vllm_functions")
    names = vars(module)  # These stand for the files' imports.
    names |= {"functools": functools, "overload": overload, "torch": torch, "FakeTensor": FakeTensor}
    names |= {"triton": triton, "tl": triton.language, "next_power_of_2": triton.next_power_of_2}
    names |= {"ops": ops, "current_platform": platform, "envs": SimpleNamespace(VLLM_BATCH_INVARIANT=False)}
    for unused in ("warn_if_moe_use_td_ineffective", "set_triton_allocator", "resolve_moe_use_td"):
        names[unused] = lambda *_, **__: False
    for file, wanted in vllm_files.FUNCTIONS.items():
        tree = ast.parse(path(file).read_bytes())
        tree.body = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name in wanted]
        exec(compile(tree, path(file), "exec", __future__.annotations.compiler_flag), names)
    return module


@functools.cache
def import_triton_kernels() -> None:
    """vLLM's copy, since the package of that name on PyPI is another project."""
    spec = importlib.util.spec_from_file_location("triton_kernels", path(vllm_files.TRITON_KERNELS) / "__init__.py")
    assert spec
    assert spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])

import pytest

from tools.check_imports import check

HEADERS = ["include/plumb/core/a.hpp", "include/plumb/tile/a.hpp", "src/runtime/a.hpp", "src/plan/a.hpp"]


def findings(root, path, text):
    for name in [*HEADERS, path]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text if name == path else "")
    return check(root)


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("include/plumb/core/x.hpp", '#include "plumb/tile/a.hpp"', "core may not include tile"),
        ("include/plumb/core/x.hpp", '#include "../tile/a.hpp"', "core may not include tile"),
        ("src/plan/x.cpp", "#include <cuda_runtime.h>", "plan may not include cuda"),
        ("src/kernels/x.cu", '#include "runtime/a.hpp"', "kernels may not include runtime"),
        ("src/kernels/x.cu", "#include <cutlass/cutlass.h>", "may not include a peer library"),
        ("check/x.cpp", "#include <plumb/core/a.hpp>", "check may not include core"),
        ("include/plumb/tile/x.cuh", '/* two\nlines */ asm volatile("trap;");', "x.cuh:2: inline assembly"),
        ("src/kernels/x.cu", "*reinterpret_cast<const uint4*>(p)", "a pointer cast"),
        ("src/kernels/x.cu", "reinterpret_cast<Words<4>&>(x)", "a pointer cast"),
        ("src/kernels/x.cu", "__builtin_bit_cast(float4*, p)", "a pointer cast"),
        ("src/kernels/x.cu", "const int* __restrict__ in", "belongs nowhere"),
        ("include/plumb/ptx/x.cuh", "__ldg(p)", "belongs nowhere"),
        ("include/plumb/ptx/x.cuh", 'asm("ld.global.nc.u32 %0, [%1];")', "belongs nowhere"),
        ("src/kernels/x.cu", '#include "plan/a.hpp"', "kernels may not include plan"),
        ("src/cpu/x.cpp", '#include "plan/a.hpp"', "cpu may not include plan"),
        ("src/plan/x.cpp", "format >= Format::nvfp4", "order means nothing"),
        ("python/shim/x.cpp", "PLUMB_E4M3 <= dtype", "order means nothing"),
        ("src/kernels/x.cu", "GridAccess::unopened(x)", "only the typed core"),
        ("include/plumb/gemm/x.cuh", "ptx::ld_global<16>(x)", "typed pointers"),
        ("src/kernels/x.cu", "ptx::cp_async_if(a, b, c)", "typed pointers"),
        ("src/kernels/x.cu", "unsafe_assume<T, Space::global,\n 16>(x)", "claims an alignment"),
        ("src/kernels/x.cu", "x.align_down<16>()", "claims an alignment"),
        ("src/kernels/copy/chunk_reader.cuh", "x.align_down<16>(); y.align_down<16>();", "claims an alignment"),
        ("src/new/x.cpp", "", "belongs to no part"),
    ],
)
def test_refuses(tmp_path, path, text, message):
    [finding] = findings(tmp_path, path, text)
    assert message in finding


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("include/plumb/tile/x.hpp", '#include "plumb/core/a.hpp"\n#include <cuda.h>\n#include <vector>'),
        ("include/plumb/ptx/x.cuh", 'asm("trap;"); reinterpret_cast<int*>(p);'),
        ("src/cpu/x.cpp", "reinterpret_cast<const void*>(a * b); reinterpret_cast<std::uintptr_t>(&x);"),
        ("src/kernels/x.cu", "unsafe_assume<T, Space::global>(x); ptx::cp_async_wait<1>(); f<DType::bf16, 2>(a > b);"),
        ("src/kernels/x.cu", "// No asm or __ldg here."),
    ],
)
def test_accepts(tmp_path, path, text):
    assert findings(tmp_path, path, text) == []


def python_findings(root, text):
    modules = {"__init__": "from plumb.sub import f", "sub/__init__": "from .a import f", "sub/a": text, "sub/b": ""}
    (root / "python/plumb/sub").mkdir(parents=True)
    for name, source in modules.items():
        (root / f"python/plumb/{name}.py").write_text(source)
    return check(root)


@pytest.mark.parametrize(
    "text",
    [
        *("import plumb", "from plumb import f", "from .. import sub", "from . import f"),
        *("if True:\n import plumb.sub", "if TYPE_CHECKING:\n import plumb"),
        *("def f():\n import plumb", "class C:\n def f():\n  import plumb", "def framework_of():\n import plumb"),
    ],
)
def test_refuses_an_import_cycle(tmp_path, text):
    [finding] = python_findings(tmp_path, text)
    assert "plumb.sub imports plumb.sub.a" in finding


@pytest.mark.parametrize("text", ["from . import b", "from plumb.sub import b", "def f():\n from . import b"])
def test_accepts_imports_that_run_one_way(tmp_path, text):
    assert python_findings(tmp_path, text) == []


@pytest.mark.parametrize(("function", "cycles"), [("framework_of", 0), ("other", 1)])
def test_only_framework_of_may_import_what_depends_on_it(tmp_path, function, cycles):
    (tmp_path / "python/plumb/_base").mkdir(parents=True)
    (tmp_path / "python/plumb/_base/framework.py").write_text(f"def {function}():\n import plumb.sub.a")
    assert len(python_findings(tmp_path, "import plumb._base.framework")) == cycles

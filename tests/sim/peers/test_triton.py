"""Products that Triton compiles are exact in the simulator, which so reads the hardware as Triton does."""

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from simulator import (
    CAPABILITY,
    expect_exact,
    integers,
    launch,
    on_device,
    pointer,
    scaled_operand,
    tensor_map,
    unwritten,
)
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def plain(a, b, d, m, n, k, rows: tl.constexpr, depth: tl.constexpr, m_major: tl.constexpr, n_major: tl.constexpr):
    i = tl.program_id(0) * rows + tl.arange(0, rows)[:, None]
    j = tl.program_id(1) * rows + tl.arange(0, rows)[None, :]
    sums = tl.zeros((rows, rows), tl.float32)
    for first in range(0, k, depth):
        steps = first + tl.arange(0, depth)
        x = tl.load(a + i + steps[None, :] * m) if m_major else tl.load(a + i * k + steps[None, :])
        y = tl.load(b + j + steps[:, None] * n) if n_major else tl.load(b + j * k + steps[:, None])
        sums = tl.dot(x, y, sums)
    tl.store(d + i * n + j, sums)


@triton.jit
def persistent(a, b, d, m, n, k, cols: tl.constexpr, specialised: tl.constexpr):
    across = tl.cdiv(n, cols)
    tiles = tl.cdiv(m, 128) * across
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True, warp_specialize=specialised):
        row, col = tile // across * 128, tile % across * cols
        sums = tl.zeros((128, cols), tl.float32)
        for step in range(tl.cdiv(k, 64)):
            sums = tl.dot(a.load([row, step * 64]), b.load([col, step * 64]).T, sums)
        d.store([row, col], sums.to(tl.bfloat16))


@triton.jit
def load_scales(scales, first_row, step, rows: tl.constexpr, blocks: tl.constexpr):
    tiled = scales.load([0, first_row // 128, step * (blocks // 4), 0, 0])
    return tiled.reshape(rows // 128, blocks // 4, 32, 4, 4).trans(0, 3, 2, 1, 4).reshape(rows, blocks)


@triton.jit
def scaled(
    a, a_scales, b, b_scales, d, steps, cols: tl.constexpr, blocks: tl.constexpr, of_a: tl.constexpr, of_b: tl.constexpr
):
    row, col = tl.program_id(0) * 128, tl.program_id(1) * cols
    sums = tl.zeros((128, cols), tl.float32)
    for step in range(steps):
        x, x_scales = a.load([row, step * 128]), load_scales(a_scales, row, step, 128, blocks)
        y, y_scales = b.load([col, step * 128]), load_scales(b_scales, col, step, cols, blocks)
        sums = tl.dot_scaled(x, x_scales, of_a, y.T, y_scales, of_b, sums)
    d.store([row, col], sums.to(tl.bfloat16))


def launcher(function, blocks, arguments, constants, **options):
    """`arguments` has each one's type and value: an integer, or an array, which a tensordesc gets a map of."""
    signature = {name: arguments[name][0] if name in arguments else "constexpr" for name in function.arg_names}
    divisible = [(i,) for i, kind in enumerate(signature.values()) if kind.startswith(("*", "i32"))]
    source = ASTSource(function, signature, constants, {index: [["tt.divisibility", 16]] for index in divisible})
    kernel = triton.compile(source, target=GPUTarget("cuda", CAPABILITY, 32), options=options)
    maps = iter(kernel.metadata.tensordesc_meta or [])
    values = []
    for kind, value in arguments.values():
        if kind.startswith("tensordesc"):
            layout = next(maps)
            values += [tensor_map(value, layout["block_size"], layout["swizzle"]), *value.shape]
            values += [stride // value.itemsize for stride in value.strides]
        else:
            values.append(value if isinstance(value, int) else pointer(value))
    scratch_pointers = [0, 0]
    threads = 32 * kernel.metadata.num_warps
    return lambda: launch(kernel.asm["ptx"], blocks, threads, kernel.metadata.shared, values + scratch_pointers)


def in_bf16(values):
    return on_device(np.ascontiguousarray(values).astype(ml_dtypes.bfloat16))


def sizes(m, n, k):
    return {"m": ("i32", m), "n": ("i32", n), "k": ("i32", k)}


@pytest.mark.parametrize(
    ("rows", "depth", "m_major", "n_major"), [(128, 64, False, False), (128, 64, True, True), (64, 32, False, True)]
)
def test_plain(random, rows, depth, m_major, n_major):
    m, n, k = 128, 256, 320
    a, b, d = integers(random, m, k), integers(random, n, k), unwritten((m, n), np.float32)
    arguments = {
        "a": ("*bf16", in_bf16(a.T if m_major else a)),
        "b": ("*bf16", in_bf16(b.T if n_major else b)),
        "d": ("*fp32", d),
    }
    constants = {"rows": rows, "depth": depth, "m_major": m_major, "n_major": n_major}
    run = launcher(plain, (m // rows, n // rows), arguments | sizes(m, n, k), constants, num_warps=4, num_stages=3)
    expect_exact(run, d, a @ b.T)


def test_persistent_with_ragged_tiles(random):
    m, n, k, cols = 304, 400, 208, 256 if CAPABILITY == 100 else 128
    a, b, d = integers(random, m, k), integers(random, n, k), unwritten((m, n))
    arguments = {
        "a": ("tensordesc<bf16[128,64]>", in_bf16(a)),
        "b": (f"tensordesc<bf16[{cols},64]>", in_bf16(b)),
        "d": (f"tensordesc<bf16[128,{cols}]>", d),
    }
    constants = {"cols": cols, "specialised": CAPABILITY != 90}
    stages = 3 if CAPABILITY == 100 else 2
    run = launcher(persistent, (2, 1), arguments | sizes(m, n, k), constants, num_warps=4, num_stages=stages)
    expect_exact(run, d, a @ b.T)


CODE_TYPES = {"e2m1": "u8", "e4m3": "fp8e4nv", "e5m2": "fp8e5"}


@pytest.mark.parametrize(
    ("of_a", "of_b", "block"),
    [("e2m1", "e2m1", 16), ("e2m1", "e2m1", 32), ("e4m3", "e4m3", 32), ("e5m2", "e4m3", 32), ("e4m3", "e5m2", 32)],
)
def test_block_scaled(random, of_a, of_b, block):
    depth, cols = 256 if of_a == "e2m1" else 128, 256 if CAPABILITY == 100 else 128
    m, n, steps = 128, 256, 16
    a, a_codes, a_scales = scaled_operand(random, m, steps * depth, of_a, block)
    b, b_codes, b_scales = scaled_operand(random, n, steps * depth, of_b, block)
    d = unwritten((m, n))
    scale, blocks = "fp8e4nv" if block == 16 else "u8", depth // block
    arguments = {
        "a": (f"tensordesc<{CODE_TYPES[of_a]}[128,128]>", a_codes),
        "a_scales": (f"tensordesc<{scale}[1,1,{blocks // 4},2,256]>", a_scales),
        "b": (f"tensordesc<{CODE_TYPES[of_b]}[{cols},128]>", b_codes),
        "b_scales": (f"tensordesc<{scale}[1,{cols // 128},{blocks // 4},2,256]>", b_scales),
        "d": (f"tensordesc<bf16[128,{cols}]>", d),
        "steps": ("i32", steps),
    }
    options = {"num_warps": 4, "num_stages": 3} if CAPABILITY == 100 else {"num_warps": 8, "num_stages": 2}
    constants = {"cols": cols, "blocks": blocks, "of_a": of_a, "of_b": of_b}
    expect_exact(launcher(scaled, (1, n // cols), arguments, constants, **options), d, a @ b.T)

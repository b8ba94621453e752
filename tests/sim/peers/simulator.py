"""The simulated GPU from Python, and operands whose products are exact."""

import ctypes
import os
import re

import ml_dtypes
import numpy as np

LIBRARY = ctypes.CDLL(os.environ["PLUMB_SIM_CONTROLS"])
LIBRARY.take_reports.restype = LIBRARY.forms_run.restype = ctypes.c_char_p
CAPABILITY = int(re.search(r"\d+", os.environ["PLUMB_SIM_GPU"])[0])
SCHEDULES = (0, 1, 2)

DYNAMIC_SHARED_BYTES = 8
MAP_TYPE_BY_BYTES = {1: 0, 2: 1, 4: 2}
SWIZZLE_128 = 3
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def call(name, *arguments):
    status = getattr(LIBRARY, name)(*arguments)
    assert status == 0, f"{name} returned {status}\n{LIBRARY.take_reports().decode()}"


def on_device(values):
    """The simulated GPU's memory is the host's, so this is an ordinary array."""
    address = ctypes.c_void_p()
    call("cudaMalloc", ctypes.byref(address), ctypes.c_size_t(values.nbytes))
    call("cudaMemset", address, 0, ctypes.c_size_t(values.nbytes))
    array = np.frombuffer((ctypes.c_char * values.nbytes).from_address(address.value), values.dtype)
    array[:] = values.ravel()
    return array.reshape(values.shape)


def pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


def tensor_map(array, box, swizzle):
    def innermost_first(kind, numbers):
        return (kind * len(numbers))(*reversed(numbers))

    room = (ctypes.c_char * 256)()
    encoded = (ctypes.c_char * 128).from_buffer(room, -ctypes.addressof(room) % 128)
    shape = (
        innermost_first(ctypes.c_uint64, array.shape),
        innermost_first(ctypes.c_uint64, array.strides[:-1]),
        innermost_first(ctypes.c_uint32, box),
        innermost_first(ctypes.c_uint32, [1] * array.ndim),
    )
    kind = MAP_TYPE_BY_BYTES[array.itemsize]
    call("cuTensorMapEncodeTiled", encoded, kind, array.ndim, pointer(array), *shape, 0, swizzle, 0, 0)
    return encoded


def launch(ptx, blocks, threads, shared_bytes, arguments, name=r"\w+"):
    """Runs the text's first kernel whose name matches. An integer serves as a parameter of 32 or 64 bits."""
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    call("cuModuleLoadData", ctypes.byref(module), ptx.encode())
    call("cuModuleGetFunction", ctypes.byref(function), module, re.search(rf"\.entry ({name})", ptx)[1].encode())
    call("cuFuncSetAttribute", function, DYNAMIC_SHARED_BYTES, shared_bytes)
    values = [ctypes.c_int64(value) if isinstance(value, int) else value for value in arguments]
    addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    call("cuLaunchKernel", function, *blocks, 1, threads, 1, 1, shared_bytes, None, addresses, None)


def expect_exact(run, output, expected):
    for schedule in SCHEDULES:
        LIBRARY.use_schedule(schedule)
        output[...] = np.nan
        run()
        reports = LIBRARY.take_reports().decode()
        assert not reports, f"schedule {schedule}\n{reports}"
        np.testing.assert_array_equal(output.astype(np.float32), expected.astype(output.dtype).astype(np.float32))


def integers(random, *shape):
    return random.integers(-4, 5, shape).astype(np.float32)


def unwritten(shape, dtype=ml_dtypes.bfloat16):
    return on_device(np.full(shape, np.nan, dtype))


def scaled_operand(random, rows, depth, element, block):
    """Its values, and on the device its codes and its scales in blocks of 128 x 4."""
    if element == "e2m1":
        nibbles = random.integers(0, 16, (rows, depth), np.uint8)
        values, codes = E2M1[nibbles], nibbles[:, ::2] | nibbles[:, 1::2] << 4
    else:
        values = integers(random, rows, depth)
        codes = values.astype(ml_dtypes.float8_e4m3fn if element == "e4m3" else ml_dtypes.float8_e5m2).view(np.uint8)
    factors = random.choice([0.5, 1, 1.5, 2] if block == 16 else [0.5, 1, 2], (rows, depth // block))
    scales = factors.astype(ml_dtypes.float8_e4m3fn if block == 16 else ml_dtypes.float8_e8m0fnu).view(np.uint8)
    tiled = scales.reshape(rows // 128, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4).reshape(1, rows // 128, -1, 2, 256)
    return values * np.repeat(factors, block, 1).astype(np.float32), on_device(codes), on_device(tiled)

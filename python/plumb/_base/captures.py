"""Memory that must live as long as a captured CUDA graph. CuPy's pool knows nothing of graphs, and would reuse it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from plumb._base.native import load_function

_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED


class Holdings(NamedTuple):
    """What one graph uses."""

    allocations: dict[int, Any]
    """By their `id`."""
    workspaces: dict[int, Any]
    """The largest so far on each stream, whose calls can share it."""


_by_capture: dict[int, Holdings] = {}


def holdings_of(stream: int) -> Holdings:
    """Those of the graph that the stream is capturing."""
    capture = load_function("capture_id")(stream)
    if capture not in _by_capture:
        load_function("watch_capture")(stream)
    return _by_capture.setdefault(capture, Holdings({}, {}))


def release_destroyed() -> None:
    """Lets go of the holdings of graphs that can no longer run."""
    if _by_capture and (captures := load_function("destroyed_captures")()):
        with allowing_allocation():
            for capture in captures:
                _by_capture.pop(capture, None)


@contextmanager
def allowing_allocation() -> Iterator[None]:
    """In the stricter modes of capture, cudaMalloc and cudaFree would spoil the graph."""
    exchange = load_function("exchange_capture_mode")
    before = exchange(_RELAXED)
    try:
        yield
    finally:
        exchange(before)

"""Rows of ones on a GPU, kept from call to call, since filling one costs a launch and breaks a chain of PDL."""

from dataclasses import dataclass

import torch
from torch import Tensor

from plumb._torch.modes import needs_dispatcher

_SHORTEST = 1 << 14


@dataclass
class _Row:
    values: Tensor
    stream: torch.cuda.Stream
    filling: torch.cuda.Event | None
    """None once other streams may read it."""


_rows: dict[tuple[torch.device, torch.dtype, int], _Row] = {}
"""By lengths that are powers of two. None is ever freed, since a graph may read it."""


def row_of_ones(like: Tensor, length: int) -> Tensor:
    """`[1, length]`, for the current stream to read. Nothing waits: if no row is ready, it is a new one."""
    if needs_dispatcher([like]) or torch.is_grad_enabled() or like.get_device() != torch.cuda.current_device():
        return like.new_ones(1, length)
    size = max(_SHORTEST, 1 << (length - 1).bit_length())
    row = _rows.get(key := (like.device, like.dtype, size))
    if row is None or row.filling is not None:
        stream, capturing = torch.cuda.current_stream(), torch.cuda.is_current_stream_capturing()
        if row is None and not capturing:
            row = _rows.setdefault(key, _Row(like.new_ones(1, size), stream, stream.record_event()))
        if row is not None and (event := row.filling) is not None and not capturing and event.query():
            row.filling = None
        if row is None or (row.filling is not None and row.stream != stream):
            return like.new_ones(1, length)
    return row.values[:, :length]

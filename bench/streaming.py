"""The yardstick for work that memory bounds."""

import math

import torch

from bench.model import Rival, Settings

COPY_BYTES = 2**30  # Read, and as many written. So many that starting and ending the kernel do not count.


def copy_of(moved_bytes: float, settings: Settings) -> Rival:
    """The time that these bytes would take at the rate of a long streaming copy."""
    source = torch.randn(64 if settings.smoke else COPY_BYTES // 4, device=settings.device)
    target = torch.empty_like(source)
    return Rival(
        "copy",
        lambda _: torch.mul(source, 1, out=target),  # A kernel: in a graph, copy_() would be a memcpy node.
        1,
        lambda outputs: 0 if torch.equal(outputs[0], source) else math.inf,
        time_scale=moved_bytes / (2 * source.nbytes),
    )

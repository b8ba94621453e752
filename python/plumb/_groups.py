"""Which rows belong to which group, worked out on the device as the kernels do."""

import torch
from torch import Tensor


def bounds(offs: Tensor) -> Tensor:
    """The G + 1 edges of the groups. An offset that decreases is raised to the largest before it."""
    return torch.cat([offs.new_zeros(1), offs]).cummax(0).values


def live_rows(counts: Tensor, rows: int) -> Tensor:
    """`[..., rows, 1]`: whether a row lies before its count."""
    return (torch.arange(rows, device=counts.device) < counts[..., None])[..., None]

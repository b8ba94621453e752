"""GPT-2's linear layer. Importing this imports transformers."""

from torch import Tensor
from transformers import pytorch_utils

from plumb._nn.layer import LinearLayer


class Conv1D(LinearLayer, pytorch_utils.Conv1D):
    """transformers' `Conv1D`, whose `weight` is `[inputs, outputs]`. In all else it is like `plumb.nn.Linear`."""

    __module__ = "plumb.nn"  # Pickles hold this name, so it is the public one.

    _transposed = True

    def _operand_shape(self) -> tuple[int, int]:
        return self.nf, self.nx

    def forward(self, x: Tensor) -> Tensor:  # Its argument has another name than Linear's.
        return super().forward(x)

    def __repr__(self) -> str:
        return f"Conv1D(nf={self.nf}, nx={self.nx}{self.extra_repr()})"

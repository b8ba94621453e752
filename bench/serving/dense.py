"""Four-bit weights by BF16 activations, or by FP8 ones that the call itself quantises."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor

import plumb
from bench.formats import BLOCK_K, Format, decode
from bench.model import Rival, Settings
from bench.serving.problems import SMOKE_ROWS, Projection
from bench.serving.race import HOT_ROWS, MAX_INPUT_SETS, Weights, checked, current_weights, normal
from bench.timing import MIN_CALLS, input_set_count

INT4_GROUP = BLOCK_K["int4"]
TOLERANCE, FP8_TOLERANCE = 0.03, 0.08
SMOKE_PROJECTION = Projection(256, 256)

Product = Callable[[Tensor], Tensor]
"""Multiplies x by one copy of the weights."""


class Matrix(Weights):
    def __init__(self, shape: Projection, settings: Settings) -> None:
        super().__init__()
        self.n, self.k, self.settings = shape.n, shape.k, settings
        self.values = normal(shape.n, shape.k, device=settings.device, std=shape.k**-0.5)

    def copies(self, bits: int = 4) -> range:
        """Each entry rotates through copies of its own weights, so that L2 cannot hold them."""
        return range(min(MAX_INPUT_SETS, input_set_count(self.n * self.k * bits // 8, 1, self.settings)))

    def clones(self, *tensors: Tensor) -> list[list[Tensor]]:
        return [[tensor.clone() for tensor in tensors] for _ in self.copies()]

    def quantized(self, form: Format) -> plumb.Quantized:
        return self.prepared(_quantize, form)


def _quantize(matrix: Matrix, form: Format) -> plumb.Quantized:
    return plumb.quantize(matrix.values, form, group_size=INT4_GROUP if form == "int4" else None)


class Rows:
    def __init__(self, shape: Projection, rows: int, settings: Settings) -> None:
        if settings.smoke:
            shape, rows = SMOKE_PROJECTION, min(rows, SMOKE_ROWS)
        self.matrix: Matrix = current_weights(Matrix, shape, Settings(smoke=settings.smoke, device=settings.device))
        self.x = normal(rows, shape.k, device=settings.device)
        self._references: dict[Format | None, Tensor] = {}

    def reference(self, form: Format | None) -> Tensor:
        """In FP32, on the dequantised weights."""
        if form not in self._references:
            values = decode(self.matrix.quantized(form)) if form else self.matrix.values.float()
            self._references[form] = self.x.float() @ values.T
        return self._references[form]

    def rival(
        self, products: Sequence[Product], form: Format | None, fp8_input: bool = False, x: Tensor | None = None
    ) -> Rival:
        x = self.x if x is None else x
        calls = [partial(product, x) for product in products[: MIN_CALLS if len(x) >= HOT_ROWS else None]]
        return checked(calls, partial(self.reference, form), FP8_TOLERANCE if fp8_input else TOLERANCE)


def _transposed_copies(matrix: Matrix, form: Format) -> list[plumb.Quantized]:
    return [_quantize(matrix, form).mT for _ in matrix.copies()]


def with_plumb(rows: Rows, form: Format, fp8_rows: bool = False) -> Rival:
    def product(weights: plumb.Quantized, x: Tensor) -> Tensor:
        y: Tensor = plumb.matmul(plumb.quantize(x, "fp8_row") if fp8_rows else x, weights)
        return y

    copies = rows.matrix.prepared(_transposed_copies, form)
    return rows.rival([partial(product, weights) for weights in copies], form, fp8_rows)
